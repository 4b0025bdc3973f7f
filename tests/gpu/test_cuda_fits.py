"""Fits with device="cuda", against the CPU path and SciPy. Without a GPU, the kernels run on the host."""

import pickle
import time

import numpy as np
import pytest
from gpu_stand_in.backend import cupy, stage_everything  # noqa: F401
from gpu_stand_in.compiled import nvrtc_compiles_every_kernel_that_ran
from likelihoods import lowest, poisson, prior_cost
from random_fits import Case
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv._cuda import _chunks, _fits
from fastinv._planning import _fit_trial

pytestmark = pytest.mark.any_path

# ruff: noqa: F811
SPECTRA = Model.random([3, 10, 12], last="identity")
COUNTS = Model.random([3, 10, 12], last="exp", gain=0.8).net.with_scaling(output_scale=200.0)
BOX = {"bounds": (-1, 1), "device": "cuda"}
COVARIANCE = 1e-4 * (np.eye(12) + 0.2)


def inside(n_rows, width=3, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (n_rows, width))


def measured(n_rows, net=SPECTRA.net, noise=0.01):
    exact = net(inside(n_rows, net.n_inputs))
    return exact + np.random.default_rng(2).normal(0, noise, exact.shape)


def on_both(net, y, **options):
    return (fi.fit(net, y, **BOX | options | {"device": device}) for device in ("cuda", "cpu"))


def assert_agree(ours, theirs, rows=slice(None)):
    for name in ("verdict", "on_bound", "identifiable", "stop"):
        np.testing.assert_array_equal(getattr(ours, name)[rows], getattr(theirs, name)[rows])
    for name in (
        "x",
        "x_std",
        "chi2",
        "cost",
        "dof",
        "p_value",
        "noise",
        *["covariance"] * (ours.covariance is not None),
    ):
        np.testing.assert_allclose(
            getattr(ours, name)[rows], getattr(theirs, name)[rows], rtol=2e-3, atol=1e-5 * (name == "x") + 1e-8
        )


@pytest.mark.parametrize(
    "options",
    [
        {"noise": 0.01, "covariance": True},
        {"covariance": True},
        {"noise": np.linspace(0.01, 0.02, 200)[:, None], "skip_nan": True, "fixed": {1: inside(200)[:, 1]}},
        {"noise": 0.01, "x0": inside(200, seed=3), "bounds": (inside(200) - 0.3, 1), "restarts": 2},
        pytest.param({"noise": COVARIANCE}, marks=pytest.mark.slow),
    ],
    ids=["known", "unknown", "by row", "own starts", "correlated"],
)
def test_fits_agree_with_the_cpus(cupy, options):
    y = measured(200)
    y[3, 4], y[4] = np.nan, y[4] + np.arange(12) % 2
    ours, theirs = on_both(SPECTRA.net, y, **options)
    assert ours.on_gpu.mean() > 0.98 and "settled on the GPU" in repr(ours) and theirs.on_bound.any()
    assert_agree(ours, theirs)
    options = {name: cupy.asarray(value) if isinstance(value, np.ndarray) else value for name, value in options.items()}
    there = fi.fit(SPECTRA.net, cupy.asarray(y), **BOX | options)
    np.testing.assert_array_equal(there.interval()[0].get(), ours.interval()[0])
    for name in ("success", "cost"):
        np.testing.assert_array_equal(getattr(there, name).get(), getattr(ours, name))


@pytest.mark.parametrize(
    "prior",
    [
        {0: stats.norm(0.2, 0.05), 1: stats.logistic(0, 0.1), 2: stats.gamma(3, -0.5, 0.2)},
        {0: stats.t(3, inside(60)[:, 0], 0.1), 1: stats.beta(2, 3, -1, 2), 2: stats.lognorm(0.5, -1)},
        stats.multivariate_normal(np.zeros(3), 0.05 * np.eye(3) + 0.02),
    ],
    ids=["shared", "by row", "correlated"],
)
@pytest.mark.parametrize("noise", [0.1, None])
def test_priors_agree_with_the_cpus(prior, noise):
    ours, theirs = on_both(SPECTRA.net, measured(60, noise=0.1), noise=noise, prior=prior)
    assert ours.on_gpu.mean() > 0.9 and np.abs(theirs.dof - np.round(theirs.dof)).max() > 0.05
    assert np.array_equal(ours.verdict, theirs.verdict)
    assert (np.abs(ours.x - theirs.x) < 0.01 * theirs.x_std).all()
    np.testing.assert_allclose([ours.cost, ours.dof], [theirs.cost, theirs.dof], rtol=1e-3)
    np.testing.assert_allclose(ours.x_std, theirs.x_std, rtol=0.01)


def test_counts_under_a_prior_reach_scipys_optimum():
    prior, y = {1: stats.norm(0, 0.1)}, np.random.default_rng(0).poisson(COUNTS(inside(40) / 3)).astype(float)
    y[7, 0] = -1
    ours, theirs = on_both(COUNTS, y, noise="poisson", prior=prior)
    assert np.flatnonzero(~ours.on_gpu).tolist() == [7] and ours.verdict[7] == fi.Verdict.INVALID
    assert_agree(ours, theirs)
    for x, counts in zip(ours.x[:5], y, strict=False):
        cost = lambda x, counts=counts: poisson(COUNTS(x), counts) + prior_cost(prior, x)  # noqa: E731
        assert cost(x) <= lowest(cost, np.zeros(3), -np.ones(3), np.ones(3))[1] + 1e-5


@pytest.mark.slow
def test_relative_noise_agrees_with_the_cpus():
    exact = COUNTS(inside(60))
    y = np.random.default_rng(0).normal(exact, 1 + 0.03 * exact)
    y[::7, 2] = np.nan
    ours, theirs = on_both(COUNTS, y, noise=fi.relative(0.03, 1), skip_nan=True)
    assert ours.on_gpu.all()
    assert_agree(ours, theirs)


def test_rivals_widen_the_errors_and_poor_fits_stay_on_the_gpu():
    """The first input's sign cannot be told."""
    net = fi.Network.from_arrays([np.eye(2)], activations="identity").then(
        lambda x: [x[0] ** 2, x[1], x[0] ** 2 - x[1]]
    )
    y = np.random.default_rng(0).normal(net(0.6 + 0.2 * inside(50, 2)), 0.01)
    y[0, 2] += 0.3
    ours, theirs = on_both(net, y, noise=0.01)
    assert ours.on_gpu.all() and ours.verdict[0] == fi.Verdict.POOR and (ours.verdict[1:] == fi.Verdict.AMBIGUOUS).all()
    low, high = ours.interval()
    assert (
        (low[:, 0] < -0.4).all() and (high[:, 0] > 0.4).all() and np.array_equal(ours.identifiable, theirs.identifiable)
    )
    np.testing.assert_allclose([ours.chi2, ours.x_std[:, 0]], [theirs.chi2, theirs.x_std[:, 0]], rtol=1e-4)


def test_a_projection_serves_the_first_search(monkeypatch):
    model, widths, project = Model.random([2, 6, 40], last="identity"), [], _fits.Fitting._projected
    monkeypatch.setattr(_fits.Fitting, "_projected", lambda own, f: widths.append(f["width"]) or project(own, f))
    ours, theirs = on_both(model.net, measured(80, model.net), noise=0.01)
    assert widths and max(widths) <= 8 and ours.on_gpu.all()
    assert_agree(ours, theirs)


def test_a_larger_rehearsal_spares_a_costly_network_its_further_starts(monkeypatch):
    monkeypatch.setattr(_fit_trial, "_BUDGET", 0)
    ours, theirs = on_both(pickle.loads(pickle.dumps(SPECTRA.net)), measured(50), noise=0.01)
    assert ours.steps.mean() < theirs.steps.mean() / 2
    assert_agree(ours, theirs)


def test_a_deadline_leaves_no_half_finished_fit(monkeypatch):
    fitter, y, polish = fi.Fitter(SPECTRA.net, noise=0.01, **BOX), measured(40), _fits.Fitting._polish
    y[5, ::2] += 0.1
    wanted = fitter(y)
    monkeypatch.setattr(_fits.Fitting, "_polish", lambda *given: (polish(*given), time.sleep(0.5))[0])
    late, is_sure = fitter(y, time_limit=0.5), wanted.p_value > 0.01
    # The rows that needed no further wave keep their fits.
    assert late.verdict[5] == fi.Verdict.NOT_CONVERGED and late.stop[5] == fi.Stop.TIME_LIMIT
    assert is_sure.sum() > 35 and late.success[is_sure].all() and np.array_equal(late.x[is_sure], wanted.x[is_sure])


def test_a_rows_bits_depend_neither_on_its_batch_nor_on_chunks(monkeypatch):
    fitter, y = fi.Fitter(SPECTRA.net, noise=0.008, **BOX), measured(600)
    whole, part = fitter(y), fitter(y[::-3])
    monkeypatch.setattr(_chunks, "_MOST_ROWS", 256)
    assert whole.steps.max() > 3 * whole.steps.min()
    for name in ("x", "x_std", "chi2", "steps"):
        assert np.array_equal(getattr(whole, name)[::-3], getattr(part, name))
        assert np.array_equal(getattr(whole, name), getattr(fitter(y), name))


@pytest.mark.slow
def test_staged_fits_with_several_starts(monkeypatch):
    stage_everything(monkeypatch)
    y = np.random.default_rng(0).poisson(COUNTS(inside(40))).astype(float)
    ours, theirs = on_both(pickle.loads(pickle.dumps(COUNTS)), y, noise="poisson", restarts=3)
    assert ours.on_gpu.all()
    assert_agree(ours, theirs)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))])
def test_random_options_fit_as_well_as_on_the_cpu(seed):
    case = Case(seed)
    for name in ("shared", "groups", "constraints", "robust", "validation", "keep"):
        case.options.pop(name, None)
    ours, theirs = on_both(case.net, case.y, **case.options)
    assert ours.on_gpu.any() and np.array_equal(ours.verdict, theirs.verdict)
    np.testing.assert_allclose(ours.cost, theirs.cost, rtol=1e-3, atol=1e-3)
    assert np.all((case.low <= ours.x) & (ours.x <= case.high))


@pytest.mark.parametrize("odd", ["units", "weights"])
def test_an_ill_conditioned_fit_goes_to_the_cpu(cupy, odd):
    matrix, noise = np.vander(np.linspace(0, 1, 12), 3), np.full((2, 12), 0.1)
    y = matrix @ [1, 2, 3] + np.random.default_rng(0).normal(0, 0.05, (2, 12))
    if odd == "units":
        matrix[:, 1] *= 1e-12
    else:
        noise[1, 5] = 1e-8
    net = fi.Network.from_arrays([matrix], None, "identity")
    ours, theirs = (fi.fit(net, y, noise=noise, device=device) for device in ("cuda", "cpu"))
    assert ours.on_gpu.tolist() == [odd == "weights", False] and ours.success.all()
    np.testing.assert_allclose([ours.x, ours.x_std], [theirs.x, theirs.x_std], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"robust": True}, "makes no robust"),
        ({"keep": 2}, "keeps only the best"),
        ({"shared": [0]}, "no shared inputs"),
        ({"constraints": [([1, 1, 0], 0)]}, "no constraints"),
    ],
)
def test_what_only_the_cpu_fits_goes_there_whole(cupy, options, reason):
    y = measured(30)
    ours = fi.fit(SPECTRA.net, cupy.asarray(y), noise=0.01, **BOX, **options)
    assert np.array_equal(ours.x.get(), fi.fit(SPECTRA.net, y, noise=0.01, bounds=(-1, 1), **options).x, equal_nan=True)
    assert "CPU: 30, as the GPU" in repr(ours) and reason in repr(ours)


test_nvrtc_compiles_every_kernel_that_ran = nvrtc_compiles_every_kernel_that_ran
