"""Posteriors with device="cuda", against quadrature and the CPU path. Without a GPU, the kernels run on the host."""

import pickle

import numpy as np
import pytest
from gpu_stand_in.backend import IS_REAL, cupy  # noqa: F401
from gpu_stand_in.compiled import nvrtc_compiles_every_kernel_that_ran
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv._cli import main
from fastinv._cuda import _chunks, _fit_plan

pytestmark = pytest.mark.any_path

# ruff: noqa: F811
SMOOTH = Model.random([2, 6, 14], last="identity", gain=0.8).net
FOLDED = fi.Network.from_arrays([np.eye(2)], activations="identity").then(lambda x: [x[0] ** 2 + x[1] / 2, x[1]])
BOX = {"bounds": (-1, 1), "device": "cuda"}
AXIS = (np.arange(600) + 0.5) / 300 - 1
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)


def simulated(net, n_rows, noise):
    random = np.random.default_rng(1)
    truth = random.uniform(-1, 1, (n_rows, 2))
    return truth, random.normal(net(truth), noise)


def assert_matches_quadrature(p, log_densities):
    """`log_densities` has each row's likelihood times the prior, on the grid."""
    assert p.on_gpu.all() and p.success.all()
    for row, logs in enumerate(log_densities):
        weights = np.exp(logs - logs.max())
        mean = np.average(GRID, axis=0, weights=weights)
        std = np.average((GRID - mean) ** 2, axis=0, weights=weights) ** 0.5
        error = 4.5 / p.ess[row] ** 0.5
        assert (np.abs(p.mean[row] - mean) < error * std).all() and np.allclose(p.std[row], std, rtol=error)
        assert (np.abs(p.draws[row].mean(axis=0) - mean) < 0.4 * std).all()
        shares = np.array([np.average(end > GRID, axis=0, weights=weights) for end in p.quantiles[row]])
        assert np.abs(shares - np.array(p.shares)[:, None]).max() < error / 2 + 0.02
        if not np.isnan(p.log_evidence).all():
            assert p.log_evidence[row] == pytest.approx(logs.max() + np.log(4 * weights.mean()), abs=0.25)


def normal_logs(net, y, noise):
    values = net(GRID)
    return np.array([np.nansum(stats.norm.logpdf(row, values, noise), axis=1) for row in y]) - np.log(4)


def test_importance_sampling_matches_quadrature():
    y = simulated(SMOOTH, 8, 0.05)[1]
    y[2, 1] = np.nan
    p = fi.posterior(SMOOTH, y, noise=0.05, skip_nan=True, **BOX)
    assert_matches_quadrature(p, normal_logs(SMOOTH, y, 0.05))
    assert np.median(p.steps) < 600 and "settled on the GPU: 8" in repr(p)
    assert len(np.unique(p.draws[0], axis=0)) > 190


def test_a_rare_row_that_needs_tempering_goes_to_the_cpu():
    """The first measurement lies where the cube is flat."""
    net = fi.Network.from_arrays([np.eye(2)], activations="identity").then(lambda x: [x[0] ** 3, x[1]])
    ours, theirs = (fi.posterior(net, [[0, 0], [0.5, 0]], noise=1e-4, **BOX | {"device": on}) for on in ("cuda", "cpu"))
    assert ours.on_gpu.tolist() == [False, True] and np.array_equal(ours.draws[0], theirs.draws[0])


def test_tempering_weighs_two_modes_by_their_mass():
    y = np.array([[0.5, 0.2], [0.05, -0.3], [0.02, 0.0]])
    p = fi.posterior(FOLDED, y, noise=0.05, bounds=([-1, -1], [1, 1]), prior={0: stats.norm(0.3, 0.6)}, device="cuda")
    prior = stats.truncnorm(-1.3 / 0.6, 0.7 / 0.6, 0.3, 0.6).logpdf(GRID[:, 0]) + np.log(2)
    assert_matches_quadrature(p, normal_logs(FOLDED, y, 0.05) + prior)
    assert p.steps.min() > 2000 and 0.6 < np.mean(p.draws[0, :, 0] > 0) < 0.85


@pytest.mark.slow
def test_counts_under_a_correlated_prior_match_quadrature():
    net, prior = SMOOTH.then(lambda y: 30 * np.exp(y)), stats.multivariate_normal([0, 0.2], [[0.3, 0.2], [0.2, 0.3]])
    y = np.random.default_rng(0).poisson(net(simulated(net, 3, 1)[0] / 2)).astype(float)
    logs = prior.logpdf(GRID) - np.log(4 * prior.pdf(GRID).mean())
    p = fi.posterior(net, y, noise="poisson", prior=prior, **BOX)
    assert_matches_quadrature(p, [stats.poisson.logpmf(row, net(GRID)).sum(axis=1) + logs for row in y])


def test_inputs_that_the_measurement_leaves_undetermined_are_sampled_too():
    """Both outputs read the same sum."""
    net = fi.Network.from_arrays([[[1, 0.5]], [[1], [-2]]], activations=["tanh", "identity"])
    y = simulated(net, 4, 0.05)[1]
    y[3] += 0.3
    ours, theirs = (fi.posterior(net, y, noise=0.05, **BOX | {"device": device}) for device in ("cuda", "cpu"))
    assert_matches_quadrature(ours[:3], normal_logs(net, y[:3], 0.05))
    np.testing.assert_allclose([ours.chi2, ours.dof], [theirs.chi2, theirs.dof], atol=1e-5)
    assert ours.verdict[3] == fi.Verdict.POOR and not ours.on_gpu[3]


def test_an_unknown_noise_is_integrated_out():
    y = simulated(SMOOTH, 3, 0.1)[1]
    p = fi.posterior(SMOOTH, y, **BOX)
    assert_matches_quadrature(p, [-7 * np.log(np.sum((SMOOTH(GRID) - row) ** 2, axis=1)) for row in y])
    assert (p.verdict == fi.Verdict.UNTESTED).all() and np.isnan(p.log_evidence).all()


def test_fixed_inputs_bad_rows_and_arrays_on_the_device(cupy, monkeypatch):
    truth, y = simulated(SMOOTH, 12, 0.05)
    y[3, 0], y[4, 1] = np.nan, y[4, 1] + 1
    fitter, fixed = fi.Fitter(SMOOTH, noise=0.05, skip_nan=False, **BOX), {0: truth[:, 0]}
    ours = fitter.posterior(y, fixed=fixed, draws=30)
    theirs = fi.posterior(SMOOTH, y, noise=0.05, bounds=(-1, 1), fixed=fixed, draws=30)
    assert np.flatnonzero(~ours.on_gpu).tolist() == [3] and np.array_equal(ours.verdict, theirs.verdict)
    assert ours.verdict[3:5].tolist() == [fi.Verdict.INVALID, fi.Verdict.POOR]
    assert np.array_equal(ours.draws[5:, 0, 0], truth[5:, 0]) and not ours.std[5:, 0].any()
    np.testing.assert_allclose(ours.log_evidence, theirs.log_evidence, atol=0.2)
    np.testing.assert_allclose(ours.chi2, theirs.chi2, rtol=1e-6)

    monkeypatch.setattr(_chunks, "_MOST_ROWS", 5)
    there = fitter.posterior(cupy.asarray(y[::-1].copy()), fixed={0: cupy.asarray(truth[::-1, 0].copy())}, draws=30)
    assert isinstance(there, fi.Posterior)
    for name in ("draws", "mean", "std", "quantiles", "ess", "log_evidence", "success", "steps"):
        np.testing.assert_array_equal(getattr(there, name).get()[::-1], getattr(ours, name))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(there)).draws[::-1], ours.draws)
    assert fitter.posterior(y[0], draws=0).interval(0.9)[0].shape == (2,)


@pytest.mark.slow
def test_a_posterior_too_narrow_for_float32_is_sampled_in_float64():
    truth, y = simulated(SMOOTH, 4, 1e-7)
    p, fit = (call(SMOOTH, y, noise=1e-7, **BOX) for call in (fi.posterior, fi.fit))
    assert p.on_gpu.all() and p.success.all() and (np.abs(p.mean - truth) < 5 * p.std).all()
    np.testing.assert_allclose(p.std, fit.x_std, rtol=0.2)


def test_what_the_gpu_cannot_sample_goes_to_the_cpu(monkeypatch):
    y = simulated(SMOOTH, 2, 0.05)[1]
    ours, theirs = (fi.posterior(SMOOTH, y, noise=0.05, draws=5000, **BOX | {"device": on}) for on in ("cuda", "cpu"))
    assert np.array_equal(ours.draws, theirs.draws) and "at most 4,096 draws" in repr(ours)
    late = fi.posterior(SMOOTH, y, noise=0.05, time_limit=0, **BOX)
    assert not late.success.any() and np.isnan(late.draws).all()
    monkeypatch.setattr(_fit_plan, "arena_bytes", lambda _: 2**20)
    assert "as wide as these" in repr(fi.posterior(pickle.loads(pickle.dumps(SMOOTH)), y, noise=0.05, **BOX))


def test_the_command(tmp_path, capsys):
    truth, y = simulated(SMOOTH, 4, 0.05)
    SMOOTH.with_data(GRID[::101]).save(model := tmp_path / "net.npz")
    np.save(rows := tmp_path / "rows.npy", y)
    words = ["posterior", model, rows, "-o", tmp_path / "out.npz", "--noise", "0.05", "--device", "cuda"]
    assert main(list(map(str, words))) == 0 and "settled on the GPU: 4" in capsys.readouterr().err
    assert np.abs(np.load(tmp_path / "out.npz")["draws"].mean(axis=1) - truth).max() < 0.3


@pytest.mark.skipif(not IS_REAL, reason="too many rows for the stand-in: ./dev gpu")
@pytest.mark.parametrize("net", [SMOOTH, FOLDED, Model.random([2, 12, 12, 4], "relu", "identity").net])
def test_intervals_hold_as_often_as_they_say(net):
    truth, y = simulated(net, 10_000, 0.05)
    p = fi.posterior(net, y, noise=0.05, **BOX)
    assert p.on_gpu.mean() > 0.97 and p.success.mean() > 0.99
    for level in (0.5, 0.95):
        low, high = p.interval(level)
        assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(level, abs=0.015)


test_nvrtc_compiles_every_kernel_that_ran = nvrtc_compiles_every_kernel_that_ran
