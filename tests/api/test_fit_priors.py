"""With a prior, a fit is the most probable point."""

import numpy as np
import pandas as pd
import pytest
from likelihoods import coverage, lowest, normal, prior_cost
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv import Verdict

MODEL = Model.random((3, 12, 6), "tanh", "identity")
NET = MODEL.net.with_names(inputs=["a", "b", "c"])
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.uniform(0.2, 0.8, (8, 3))
Y = MODEL(TRUTH) + RANDOM.normal(0, 0.1, (8, 6))
LINE = fi.Network.from_arrays([[[1.0]]], None, "identity")
DISTRIBUTIONS = [
    *(
        stats.norm(0.3, 0.1),
        stats.halfnorm(0.1, 0.2),
        stats.truncnorm(-1, 0.5, 0.4, 0.2),
        stats.lognorm(0.5, scale=0.4),
    ),
    *(
        stats.gamma(3, scale=0.1),
        stats.expon(scale=0.2),
        stats.beta(4, 2),
        stats.uniform(0.3, 0.2),
        stats.t(3, 0.5, 0.1),
    ),
    *(stats.cauchy(0.4, 0.1), stats.loguniform(0.1, 2), stats.chi2(5, scale=0.1), stats.logistic(0.4, 0.05)),
    *(stats.laplace(0.5, 0.1), stats.weibull_min(2, scale=0.5), stats.triang(0.3), stats.skewnorm(4, 0.2, 0.3)),
    *(stats.invgamma(4), stats.gumbel_r(0.4, 0.1), stats.rayleigh(scale=0.3)),
]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS, ids=lambda own: own.dist.name)
def test_the_most_probable_point_is_scipys(distribution):
    fit = fi.fit(NET, Y, noise=0.1, prior={"b": distribution}, bounds=(-1, 1))
    least, most = np.clip(distribution.support(), -1, 1)
    assert fit.success.all() and least <= fit.interval()[0][:, 1].min() and fit.interval()[1][:, 1].max() <= most
    for y, x, errors, chi2 in zip(Y, fit.x, fit.x_std, fit.chi2, strict=True):

        def cost(x, y=y):
            return normal(0.1)(MODEL(x), y) + prior_cost({1: distribution}, x)

        theirs, their_cost = lowest(cost, np.full(3, 0.45), [-1, least + 1e-9, -1], [1, most - 1e-9, 1])
        assert cost(x) < their_cost + 0.03 and np.all(np.abs(x - theirs) < 0.05 * errors)
        assert chi2 == pytest.approx(normal(0.1)(MODEL(x), y), rel=1e-5)


@pytest.mark.parametrize("key", [None, ("c", "a")])
def test_a_linear_model_with_a_normal_prior_has_the_closed_form(key):
    matrix, mean, root = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=3), RANDOM.normal(size=(3, 3))
    net, y = fi.Network.from_arrays([matrix], None, "identity").with_names(inputs=list("abc")), RANDOM.normal(size=4)
    places, precision = [2, 0] if key else [0, 1, 2], np.zeros((3, 3))
    joint = stats.multivariate_normal(mean[places], (root @ root.T)[np.ix_(places, places)])
    precision[np.ix_(places, places)] = np.linalg.inv(joint.cov)
    covariance = np.linalg.inv(precision + matrix.T @ matrix / 4)
    fit = fi.fit(net, y, noise=2, prior={key: joint} if key else joint, covariance=True)
    np.testing.assert_allclose(fit.x, covariance @ (precision @ mean + matrix.T @ y / 4), atol=1e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-6)
    assert fit.dof == pytest.approx(4 - np.trace(covariance @ matrix.T @ matrix / 4))


def test_intervals_hold_for_truths_from_a_prior_that_differs_by_row():
    centres = RANDOM.uniform(-0.5, 0.5, 4000)
    prior = {"a": stats.norm(centres, 0.05), "b": stats.norm(0, 0.1), "c": stats.norm(0.2, 0.1)}
    truth = np.column_stack([own.rvs(4000, random_state=k) for k, own in enumerate(prior.values())])
    fit = fi.fit(NET, MODEL(truth) + RANDOM.normal(0, 0.1, (4000, 6)), noise=0.1, prior=prior)
    assert np.all(np.abs(coverage(fit, truth) - 0.95) < 0.012) and np.mean(fit.verdict == Verdict.GOOD) > 0.995


def test_a_prior_is_never_taken_for_a_spike():
    net, y = fi.Network.from_arrays([np.ones((9, 1))], None, "identity"), np.append(np.zeros(8), 50)
    fit = fi.fit(net, y, noise=1, prior={0: stats.norm(1, 0.1)}, robust=True)
    assert fit.x == pytest.approx(100 / 108) and fit.spikes.tolist() == [False] * 8 + [True]


def test_a_prior_settles_a_mirror_image():
    net = fi.Network.from_arrays([[[1], [-1]], [[1, 1]]], None, ["relu", "identity"])
    fit = fi.fit(net, [0.8], noise=0.01, prior={0: stats.norm(-1, 0.3)}, bounds=(-2, 2))
    assert fit.verdict is Verdict.GOOD and fit.x == pytest.approx(-0.8, abs=1e-3)


def test_an_unknown_noise_is_estimated_before_the_prior_counts():
    net, y = fi.Network.from_arrays([np.ones((20, 1))], None, "identity"), RANDOM.normal(3, 2, 20)
    fit, weight = fi.fit(net, y, prior={0: stats.norm(0, 0.5)}), 20 / y.var(ddof=1)
    assert fit.noise == pytest.approx(y.std(ddof=1)) and fit.x == pytest.approx(weight * y.mean() / (weight + 4))


def test_a_histogram_is_a_prior():
    histogram = stats.rv_histogram(([1, 0, 20, 1], [0.0, 1, 2, 3, 4]), density=False)
    fit = fi.fit(LINE, [[1.5], [2.5], [9]], noise=1, prior={0: histogram})
    np.testing.assert_allclose(fit.x[:, 0], [2, 2.5, 4], atol=0.03)


def test_parameters_by_row_follow_their_labels_and_a_bad_one_spoils_its_row_alone():
    y = pd.DataFrame({"y0": [0.0, 0, 0]}, index=list("pqr"))
    prior = {0: stats.norm(pd.Series({"r": 6.0, "q": np.nan, "p": 2.0}), 1)}
    fit = fi.fit(LINE, y, noise=1, prior=prior)
    np.testing.assert_allclose(fit.x[:, 0], [1, np.nan, 3], atol=1e-6)
    assert fit.verdict[1] == Verdict.INVALID


@pytest.mark.parametrize(
    ("prior", "error", "text"),
    [
        ({"a": stats.poisson(3)}, TypeError, "prior of 'a' must be a frozen, continuous distribution"),
        ({"a": (3, 1)}, TypeError, "such as scipy.stats.norm"),
        ("normal", TypeError, "prior must be a dict"),
        ({"d": stats.norm()}, ValueError, "prior.*'d'"),
        ({"a": stats.norm(0, -1)}, ValueError, "impossible parameters"),
        ({"a": stats.norm(np.zeros(5))}, ValueError, r"loc of the prior of 'a' has shape \(5,\)"),
        ({"a": stats.norm(), 0: stats.norm()}, ValueError, "'a' has two priors"),
        ({"a": stats.weibull_min(np.ones(8))}, ValueError, "only loc and scale"),
        ({"a": stats.uniform(5, 1)}, ValueError, "no value of input 'a' lies within its bounds and the support"),
        (stats.multivariate_normal([0, 0]), ValueError, "2 dimensions, for 3 inputs"),
        (stats.multivariate_normal([0] * 3, np.ones((3, 3)), allow_singular=True), ValueError, "singular"),
    ],
)
def test_an_impossible_prior(prior, error, text):
    with pytest.raises(error, match=text):
        fi.fit(NET, Y, noise=0.1, prior=prior, bounds=(-1, 1))
