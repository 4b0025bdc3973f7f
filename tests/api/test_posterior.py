"""Posteriors against what is known exactly: closed forms, quadrature and simulation."""

import time

import numpy as np
import pytest
from likelihoods import coverage
from random_fits import Case
from reference import SHARED, Model, needs_shared
from scipy import special, stats

import fastinv as fi
from fastinv import Verdict

RANDOM = np.random.default_rng(0)


def formula(n_inputs, function):
    return fi.Network.from_arrays([np.eye(n_inputs)], None, "identity").then(function)


def midpoints(low, high, count):
    axes = [a + (b - a) * (np.arange(count) + 0.5) / count for a, b in zip(low, high, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def assert_matches(p, points, log_likelihood, log_prior=0.0, has_evidence=True):
    """Those of one row, by the midpoint rule."""
    log_prior = log_prior - special.logsumexp(np.broadcast_to(log_prior, len(points)))
    evidence = special.logsumexp(log_likelihood + log_prior)
    weights = np.exp(log_likelihood + log_prior - evidence)
    mean = weights @ points
    std = np.sqrt(weights @ (points - mean) ** 2)
    assert (
        p.success
        and p.ess > 500
        and (abs(p.log_evidence - evidence) < 0.2 if has_evidence else np.isnan(p.log_evidence))
    )
    assert np.all(np.abs(p.mean - mean) <= 4 * std / p.ess**0.5 + 1e-12)
    np.testing.assert_allclose(p.std, std, rtol=0.12, atol=1e-12)
    for i in range(points.shape[1]):
        for value in np.quantile(p.draws[:, i], [0.05, 0.3, 0.5, 0.7, 0.95]):
            assert abs(weights[points[:, i] <= value].sum() - np.mean(p.draws[:, i] <= value)) < 0.06


SHAPES = {
    "two modes of unequal mass": (1, lambda x: [x[0] ** 2, 0.04 * x[0]], [0.49, 0.02], 0.03),
    "a narrow and a broad mode": (1, lambda x: [np.maximum(8 * x[0], -0.5 * x[0]), 0.02 * x[0]], [0.3, 0.0], 0.01),
    "a thin ring": (2, lambda x: [x[0] ** 2 + x[1] ** 2, 0.01 * x[0]], [0.5, 0.005], 0.008),
    "a thin parabola": (2, lambda x: [x[1] - 2 * x[0] ** 2 + 0.8], [0.0], 0.01),
    "mass against two bounds": (2, lambda x: [x[0], x[0] + x[1]], [1.2, 2.2], 0.1),
    "four modes": (2, lambda x: [x[0] ** 2, x[1] ** 2, 0.02 * (x[0] + 2 * x[1])], [0.3, 0.6, 0.01], 0.03),
    "a curved sheet": (3, lambda x: [x[0] * x[1] + x[2] ** 2, 0.1 * x[2]], [0.3, 0.03], 0.06),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_hard_shapes_agree_with_quadrature(shape):
    n, function, y, noise = SHAPES[shape]
    net, points = formula(n, function), midpoints([-1] * n, [1] * n, [20_000, 900, 100][n - 1])
    p = fi.posterior(net, y, noise=noise, bounds=(-1, 1), draws=1000)
    assert_matches(p, points, stats.norm.logpdf(y, net(points), noise).sum(axis=1))


@pytest.mark.parametrize(("noise", "n"), [(0.5, 1), (0.5, 12), (1e-9, 3), ("covariance", 3), ("masked covariance", 3)])
def test_a_linear_model_with_normal_priors_has_the_closed_form(noise, n):
    random = np.random.default_rng(n)
    matrix, root, scales = random.normal(size=(n + 2, n)), random.normal(size=(n + 2, n + 2)), random.uniform(1, 2, n)
    errors = root @ root.T + np.eye(n + 2) if isinstance(noise, str) else noise**2 * np.eye(n + 2)
    y, seen = matrix @ random.normal(1, scales) + np.linalg.cholesky(errors) @ random.normal(size=n + 2), slice(None)
    if noise == "masked covariance":
        y[0], seen = np.nan, slice(1, None)
    options = {"noise": errors if isinstance(noise, str) else noise, "skip_nan": noise == "masked covariance"}
    net = fi.Network.from_arrays([matrix], None, "identity")
    p = fi.posterior(net, y, prior={i: stats.norm(1, scale) for i, scale in enumerate(scales)}, draws=2000, **options)

    matrix, y, errors = matrix[seen], y[seen], errors[seen, seen]
    weighted = np.linalg.solve(errors, matrix)
    covariance = np.linalg.inv(matrix.T @ weighted + np.diag(scales**-2))
    mean, std = covariance @ (weighted.T @ y + scales**-2), np.sqrt(np.diag(covariance))
    at_mean = stats.multivariate_normal(matrix @ mean, errors).logpdf(y) + stats.norm(1, scales).logpdf(mean).sum()
    assert p.success and p.steps < 3000 and np.all(np.abs(p.mean - mean) < 0.1 * std)
    assert p.log_evidence == pytest.approx(at_mean + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2, abs=0.05)
    np.testing.assert_allclose(p.std, std, rtol=0.07)
    assert np.all(np.abs(p.quantiles[2:-2] - (mean + std * special.ndtri(p.shares)[2:-2, None])) < 0.2 * std)


@pytest.mark.parametrize("law", ["poisson", "relative", "unknown"])
@pytest.mark.parametrize("prior", [stats.lognorm(0.8, scale=0.5), stats.laplace(0.3, 0.2), stats.beta(2, 5)])
def test_laws_and_priors_agree_with_quadrature(law, prior):
    net = formula(2, lambda x: 4 * np.exp(-x[0] * np.arange(6)) * (1 + x[1]))
    y, points = np.array([7.0, 3, 3, 1, 0, 1]), midpoints([0, 0], [1, 2], 400)
    model = net(points)
    noise, log_likelihood = {
        "poisson": ("poisson", stats.poisson.logpmf(y, model).sum(axis=1)),
        "relative": (fi.relative(0.2, 0.5), stats.norm.logpdf(y, model, 0.5 + 0.2 * model).sum(axis=1)),
        "unknown": (None, -3 * np.log(((model - y) ** 2).sum(axis=1))),
    }[law]
    p = fi.posterior(net, y, noise=noise, prior={0: prior}, bounds=(0, [1, 2]), draws=1000)
    assert_matches(p, points, log_likelihood, prior.logpdf(points[:, 0]), has_evidence=law != "unknown")


def test_a_joint_prior_within_an_inequality():
    joint, points = stats.multivariate_normal([0.3, 0], [[0.3, 0.2], [0.2, 0.3]]), midpoints([-1, -1], [1, 1], 500)
    net, points = formula(2, lambda x: [x[0] + x[1] ** 2]), points[points.sum(axis=1) <= 0.201]
    limit = [([1, 1], fi.at_most(0.2))]
    p = fi.posterior(net, [0.4], noise=0.1, prior=joint, bounds=(-1, 1), constraints=limit, draws=1000)
    assert_matches(p, points, stats.norm.logpdf(0.4, net(points)[:, 0], 0.1), joint.logpdf(points))
    assert p.draws.sum(axis=1).max() <= 0.2


def test_fractions_that_add_up_to_one():
    net, pairs = formula(3, lambda x: [x[0] + 2 * x[1], x[2] ** 2]), midpoints([0, 0], [1, 1], 500)
    points = np.column_stack([pairs, 1 - pairs.sum(axis=1)])[pairs.sum(axis=1) < 1]
    p = fi.posterior(net, [0.5, 0.3], noise=0.15, bounds=(0, 1), constraints=[(1, 1)], draws=1000)
    assert_matches(p, points, stats.norm.logpdf([0.5, 0.3], net(points), 0.15).sum(axis=1))
    assert np.abs(p.draws.sum(axis=1) - 1).max() < 1e-9


def test_each_allowed_level_counts_by_its_mass_beside_a_fixed_input():
    net = fi.Network.from_arrays([[[1, 1, 0, 0.3, 0.1, 0.5], [1, 0, 0, -0.1, 0.1, 0.2]]], None, "identity")
    net = net.with_categories({"kind": {"p": 2, "q": 3, "r": 4, "s": 5}})
    line = midpoints([-1], [1], 2000)[:, 0]
    points = np.array([(x, 0.1, level) for level in (0, 1, 3) for x in line])
    bounds = {0: (-1, 1), "kind": ["p", "q", "s"]}
    p = fi.posterior(net, [0.4, 0.1], noise=0.15, bounds=bounds, fixed={1: 0.1}, draws=1000)
    assert_matches(p, points, stats.norm.logpdf([0.4, 0.1], net(points), 0.15).sum(axis=1))
    assert set(p.draws[:, 2]) == {0, 1, 3} and np.all(p.draws[:, 1] == 0.1)


@pytest.mark.parametrize(("hidden", "n_rows"), [("tanh", 1500), ("relu", 500)])
def test_intervals_hold_and_the_effective_size_is_honest(hidden, n_rows):
    net, truth = Model.random((3, 16, 8), hidden, "identity", gain=1.3).net, RANDOM.uniform(-1, 1, (n_rows, 3))
    y = net(truth) + RANDOM.normal(0, 0.05, (n_rows, 8))
    p, again = (fi.posterior(net, y, noise=0.05, bounds=(-1, 1), draws=0, seed=seed) for seed in (0, 1))
    assert p.success.mean() > 0.99 and abs(coverage(p, truth).mean() - 0.95) < 0.02
    assert abs(coverage(p, truth, 0.5).mean() - 0.5) < 0.045
    assert np.mean((p.mean - again.mean) ** 2 / (p.std**2 / p.ess[:, None] + again.std**2 / again.ess[:, None])) < 1.3


def test_no_wrong_sample_of_a_very_thin_ridge_is_called_a_success():
    net = formula(2, lambda x: [np.sqrt(x[0] ** 2 + x[1] ** 2 + 1e-12)])
    noise, verdicts = 10 ** np.linspace(-2, -7, 16)[:, None], set()
    p = fi.posterior(net, np.full((16, 1), 0.8) + noise, noise=noise, bounds=(-1, 1))
    for row in range(16):
        angles = np.arctan2(*p.draws[row].T)
        assert not p.success[row] or stats.kstest(angles, stats.uniform(-np.pi, 2 * np.pi).cdf).statistic < 0.2
        verdicts.add(p.verdict[row])
    assert verdicts == {Verdict.GOOD, Verdict.NOT_CONVERGED}


def test_rows_that_cannot_be_explained_or_have_no_posterior():
    net = fi.Network.from_arrays([[[1, 0], [1, 0]]], None, "identity")
    p = fi.posterior(net, [[0, 0], [0, 5], [0, np.nan]], noise=0.1, bounds=(-9, 9))
    assert p.verdict.tolist() == [Verdict.GOOD, Verdict.POOR, Verdict.INVALID] and np.isnan(p.draws[2]).all()
    unbounded = fi.posterior(net, [0, 0], noise=0.1)
    assert unbounded.verdict is Verdict.NOT_CONVERGED and np.isnan(unbounded.mean).all()
    improper = fi.posterior(net, [0, 0], noise=0.1, fixed={1: 0})
    assert improper.success and np.isnan(improper.log_evidence) and improper.std[0] == pytest.approx(0.0707, rel=0.15)
    held = fi.posterior(net, [0, 0], noise=0.1, fixed={0: 0.1, 1: 0})
    assert held.success and held.log_evidence == pytest.approx(2 * stats.norm.logpdf(0, 0.1, 0.1), abs=1e-4)


def test_draws_depend_on_the_row_and_the_seed_alone():
    net, y = formula(2, lambda x: [x[0] ** 2, x[1]]), RANDOM.uniform(0, 0.8, (40, 2))
    fitter = fi.Fitter(net, noise=0.05, bounds=(-1, 1), threads=2)
    whole, summaries = fitter.posterior(y), fitter.posterior(y[::-3], draws=0)
    assert np.array_equal(fi.posterior(net, y[7], noise=0.05, bounds=(-1, 1)).draws, whole.draws[7])
    assert np.array_equal(summaries.quantiles, whole.quantiles[::-3]) and summaries.draws.shape == (14, 0, 2)
    assert not np.array_equal(fi.posterior(net, y[7], noise=0.05, bounds=(-1, 1), seed=1).draws, whole.draws[7])


def test_a_time_limit_leaves_whole_rows_or_none():
    net, y = formula(2, lambda x: [x[0] ** 2 + x[1] ** 2]), RANDOM.uniform(0.2, 0.8, (20_000, 1))
    started = time.monotonic()
    p = fi.posterior(net, y, noise=0.01, bounds=(-1, 1), draws=1, time_limit=1.5)
    is_cut = p.stop == fi.Stop.TIME_LIMIT
    assert time.monotonic() - started < 8 and is_cut.any() and not p.success[is_cut].any()
    assert np.isnan(p.mean[is_cut]).all() and np.isfinite(p.draws[p.success]).all()


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"shared": [0]}, "does not take.*shared"),
        ({"keep": 2}, "does not take.*keep"),
        ({"draws": -1}, "draws must be a whole number from 0 to 100000"),
        ({}, "up to 64 free inputs, but this one has 65"),
    ],
)
def test_what_is_refused(options, text):
    with pytest.raises(ValueError, match=text):
        fi.posterior(fi.Network.from_arrays([np.eye(65)], None, "identity"), np.zeros(65), noise=1, **options)


def check_random_options(seed):
    case = Case(seed)
    options = {
        name: own for name, own in case.options.items() if name not in ("shared", "groups", "keep", "covariance")
    }
    p = fi.posterior(case.net, case.y, draws=50, **options)
    draws, (low, high) = p.draws[p.success], p.interval(0.99)
    assert p.success.mean() > 0.7 and np.mean(((low <= case.truth) & (case.truth <= high))[p.success]) > 0.75
    assert np.all((case.low[p.success, None] <= draws) & (draws <= case.high[p.success, None]))
    assert all(np.all(draws @ own.A[0] <= own.ub) for own in case.sums)
    assert options["noise"] is None or np.isfinite(p.log_evidence[p.success]).mean() > 0.9


def test_random_options():
    for seed in range(30):
        check_random_options(seed)


@needs_shared
@pytest.mark.slow
def test_a_canopy_model_is_calibrated():
    net, runs = fi.load(SHARED / "emulators/canopy.npz"), np.load(SHARED / "emulators/canopy_runs.npz")
    truth = RANDOM.uniform(runs["low"], runs["high"], (600, 8))
    y, bounds = RANDOM.normal(net(truth), 0.002 + 0.02 * np.abs(net(truth))), (runs["low"], runs["high"])
    p = fi.posterior(net, y, noise=fi.relative(0.02, 0.002), bounds=bounds, fixed={"sza": truth[:, 7]}, draws=0)
    assert p.success.mean() > 0.98 and abs(coverage(p, truth)[:7].mean() - 0.95) < 0.02
