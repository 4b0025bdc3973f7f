"""Counts, relative noise and linear constraints."""

import numpy as np
import pytest
from likelihoods import coverage, lowest, normal, poisson, relative
from reference import Model
from scipy import optimize

import fastinv as fi
from fastinv import Verdict

MODEL = Model.random((3, 12, 24), "tanh", "exp")
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.uniform(-0.6, 0.6, (4000, 3))
FLAT = fi.Network.from_arrays([np.ones((10, 1))], None, "identity")


def counting(counts):
    return MODEL.net.then(lambda y: counts * y)


@pytest.mark.parametrize("counts", [0.5, 20, 1e6])
def test_counts_agree_with_the_likelihood_that_scipy_minimises(counts):
    y = RANDOM.poisson(counts * MODEL(TRUTH[:10])).astype(float)
    fit = fi.fit(counting(counts), y, noise="poisson", bounds=(-1, 1))
    assert fit.success.all()
    for row, x, errors in zip(y, fit.x, fit.x_std, strict=True):

        def cost(step, row=row, x=x, errors=errors):
            return poisson(counts * MODEL(x + errors * step), row)

        step, their_cost = lowest(cost, np.zeros(3), (-1 - x) / errors, (1 - x) / errors)
        assert cost(0) < their_cost + 1e-3 and np.abs(step).max() < 0.03


def test_at_20_counts_the_intervals_hold_and_the_test_is_fair():
    fit = fi.fit(counting(20), RANDOM.poisson(20 * MODEL(TRUTH)), noise="poisson", bounds=(-2, 2))
    assert np.all(np.abs(coverage(fit, TRUTH) - 0.95) < 0.015) and 0.035 < np.mean(fit.p_value < 0.05) < 0.065


def test_a_flux_is_the_mean_of_its_counts_even_if_there_are_none():
    y = np.vstack([RANDOM.poisson(3, (50, 10)), np.zeros(10), [-1] + 9 * [2]])
    fit = fi.fit(FLAT, y, noise="Poisson", bounds=(0, 100))
    np.testing.assert_allclose(fit.x[:-1, 0], y[:-1].mean(axis=1), atol=1e-3)
    np.testing.assert_allclose(fit.x_std[:50, 0], np.sqrt(y[:50].mean(axis=1) / 10), rtol=1e-3)
    assert fit.success[:-1].all() and fit.verdict[-1] == Verdict.INVALID
    # No counts at all still allow a flux of about 3 over the number of channels.
    assert 0.15 < fit.interval()[1][50, 0] < 0.5


@pytest.mark.parametrize(("share", "floor"), [(0.02, 0.002), (0.2, 0), (np.linspace(0, 0.1, 24), 0.05)])
def test_relative_noise_agrees_with_scipy_and_its_intervals_hold(share, floor):
    exact = MODEL(TRUTH)
    y = exact + (floor + share * exact) * RANDOM.normal(size=exact.shape)
    fit = fi.fit(MODEL.net, y, noise=fi.relative(share, floor), bounds=(-2, 2))
    assert np.all(np.abs(coverage(fit, TRUTH) - 0.95) < 0.015) and np.mean(fit.verdict == Verdict.GOOD) > 0.99
    for k in range(8):
        theirs, _ = lowest(lambda x, k=k: relative(share, floor)(MODEL(x), y[k]), TRUTH[k], -2, 2)
        assert np.all(np.abs(fit.x[k] - theirs) < 0.01 * fit.x_std[k])


@pytest.mark.parametrize(
    ("noise", "text"),
    [
        ("gaussian", "'poisson' or relative"),
        (fi.relative(-0.1, 1), "must not be negative"),
        (fi.relative(0), "nor both zero"),
        (fi.relative([0.1, 0.2]), "one for each of the 10 outputs"),
        (fi.relative(np.nan), "share"),
    ],
)
def test_an_impossible_law(noise, text):
    with pytest.raises(ValueError, match=text):
        fi.fit(FLAT, np.ones(10), noise=noise)


@pytest.mark.parametrize("wanted", [(0.3, 0.3), (-np.inf, 0.1), (0, 0.2)], ids=["equal", "at most", "between"])
def test_constraints_hold_and_the_optimum_is_slsqps(wanted):
    y, sums = MODEL(TRUTH[:20]) + RANDOM.normal(0, 0.3, (20, 24)), optimize.LinearConstraint([[1, 1, -2]], *wanted)
    fit = fi.fit(MODEL.net, y, noise=0.3, bounds=(-1, 1), constraints=sums)
    values, slack = fit.x @ [1, 1, -2], 1e-9 * (wanted[0] == wanted[1])
    assert np.all((wanted[0] - slack <= values) & (values <= wanted[1] + slack)) and np.all(fit.verdict != 3)
    for k in range(20):
        _, their_cost = lowest(lambda x, k=k: normal(0.3)(MODEL(x), y[k]), TRUTH[k], -1, 1, [sums])
        assert fit.chi2[k] == pytest.approx(their_cost, abs=1e-4)


def test_an_equality_narrows_the_errors_and_adds_a_degree_of_freedom():
    net = fi.Network.from_arrays([np.eye(3)], None, "identity")
    fit = fi.fit(net, [0.2, 0.3, 0.8], noise=0.1, constraints=[(1, 1)], covariance=True)
    np.testing.assert_allclose(fit.x, [0.1, 0.2, 0.7], atol=1e-8)
    np.testing.assert_allclose(fit.covariance, 0.01 * (np.eye(3) - 1 / 3), atol=1e-8)
    assert fit.dof == 1 and fit.chi2 == pytest.approx(3)


def test_constraints_that_cannot_hold():
    net, sums = fi.Network.from_arrays([np.eye(2)], None, "identity"), [([1, 1], 3)]
    with pytest.raises(ValueError, match="contradict"):
        fi.fit(net, [1, 1], noise=1, bounds=(0, 1), constraints=sums)
    fit = fi.fit(net, np.ones((2, 2)), noise=1, bounds=(0, [[1], [2]]), constraints=sums)
    assert fit.verdict.tolist() == [Verdict.INVALID, Verdict.GOOD]
