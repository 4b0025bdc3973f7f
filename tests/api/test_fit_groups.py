"""Inputs that the rows of a group have in common."""

import numpy as np
import pandas as pd
import pytest
from likelihoods import coverage
from reference import Model
from scipy import optimize, stats

import fastinv as fi
from fastinv import Verdict

MODEL = Model.random((4, 16, 8), "tanh", "identity")
NET = MODEL.net.with_names(inputs=list("abcd"))
OPTIONS = {"shared": ["d", "b"], "bounds": (-2, 2)}


def measured(groups, noise=0.05, seed=0):
    random = np.random.default_rng(seed)
    truth = random.uniform(-0.6, 0.6, (len(groups), 4))
    truth[:, 1::2] = random.uniform(-0.6, 0.6, (max(groups) + 1, 2))[groups]
    return truth, MODEL(truth) + random.normal(0, noise, (len(groups), 8))


def jointly(y, start, prior=None):
    """One group by SciPy: x, its errors and chi-square. `prior` is the mean and the deviation of b."""

    def unpacked(values):
        x = np.empty((len(y), 4))
        x[:, 1::2], x[:, ::2] = values[:2], values[2:].reshape(-1, 2)
        return x

    def residuals(values):
        return np.append((MODEL(unpacked(values)) - y) / 0.05, (values[0] - prior[0]) / prior[1] if prior else [])

    found = optimize.least_squares(residuals, np.append(start[0, 1::2], start[:, ::2]), "3-point", xtol=1e-14)
    errors = np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac)))
    return unpacked(found.x), unpacked(errors), np.sum(found.fun[: y.size] ** 2)


@pytest.mark.parametrize("prior", [None, (0.1, 0.03)])
def test_the_optimum_and_the_errors_are_those_of_one_joint_fit(prior):
    groups = np.random.default_rng(1).permutation(np.repeat([0, 1, 2], [1, 6, 25]))
    truth, y = measured(groups)
    fit = fi.fit(NET, y, noise=0.05, groups=groups, prior=prior and {"b": stats.norm(*prior)}, **OPTIONS)
    for rows in (groups == number for number in range(3)):
        x, errors, chi2 = jointly(y[rows], truth[rows], prior)
        assert np.all(np.abs(fit.x[rows] - x) < 0.02 * errors) and np.ptp(fit.x[rows, 1::2], axis=0).max() == 0
        np.testing.assert_allclose(fit.x_std[rows], errors, rtol=0.01)
        assert fit.chi2[rows].sum() == pytest.approx(chi2, abs=0.2 if prior else 1e-3)
        assert prior or fit.dof[rows].sum() == pytest.approx(6 * rows.sum() - 2)


@pytest.mark.parametrize("noise", [0.05, None])
def test_intervals_hold(noise):
    truth, y = measured(groups := np.arange(6000) // 5)
    fit = fi.fit(NET, y, noise=noise, groups=groups, **OPTIONS)
    assert np.all(np.abs(coverage(fit, truth) - 0.95) < 0.02) and fit.success.mean() > 0.995


def test_a_group_depends_on_no_other_and_on_no_thread():
    _, y = measured(groups := np.arange(3000) % 7)
    whole = fi.fit(NET, y, noise=0.05, groups=groups, threads=2, **OPTIONS)
    part = fi.fit(NET, y[groups == 3], noise=0.05, **OPTIONS)
    assert np.array_equal(whole.x[groups == 3], part.x) and np.array_equal(whole.x_std[groups == 3], part.x_std)


def test_a_bad_row_leaves_its_group_as_it_would_be_without_it():
    _, y = measured(np.zeros(12, int))
    without, y[4, 2] = fi.fit(NET, np.delete(y, 4, axis=0), noise=0.05, **OPTIONS), np.nan
    fit = fi.fit(NET, y, noise=0.05, **OPTIONS)
    assert fit.verdict[4] == Verdict.INVALID and np.array_equal(np.delete(fit.x, 4, axis=0), without.x)


def test_labels_are_paired_with_the_rows_and_a_missing_one_stands_alone():
    _, y = measured(np.array([0, 1, 0, 1, 2, 3]))
    frame, labels = pd.DataFrame(y, index=list("uvwxyz")), pd.Series(["p", "q", "p", "q", None, None], list("uvwxyz"))
    expected = fi.fit(NET, y, noise=0.05, groups=[5, 7, 5, 7, 8, 9], **OPTIONS)
    assert np.array_equal(fi.fit(NET, frame, noise=0.05, groups=labels[::-1], **OPTIONS).x, expected.x)


def test_a_shared_mirror_image_makes_every_row_ambiguous():
    net = fi.Network.from_arrays([np.eye(2)], None, "identity").then(lambda x: [x[0] ** 2 + x[1], x[1], 2 * x[1]])
    truth = np.column_stack([np.full(10, 0.7), np.linspace(-1, 1, 10)])
    fit = fi.fit(net, net(truth), noise=0.01, shared=[0], bounds=(-2, 2))
    low, high = fit.interval()
    assert np.all(fit.verdict == Verdict.AMBIGUOUS) and low[:, 0].max() < -0.7 and high[:, 0].min() > 0.7
    assert fit.identifiable[:, 1].all() and not fit.identifiable[:, 0].any()


def test_sharing_pins_down_what_no_row_can():
    net = fi.Network.from_arrays([np.eye(3)], None, "identity").then(lambda x: [x[0] + x[1] * x[2]])
    times = np.linspace(0, 1, 30)
    fit = fi.fit(net, y := 2 + 3 * times + np.sin(40 * times) / 10, noise=0.1, shared=[0, 1], fixed={2: times})
    line, covariance = np.polyfit(times, y, 1, w=np.full(30, 10), cov="unscaled")
    np.testing.assert_allclose(fit.x[7, :2], line[::-1], atol=1e-3)
    np.testing.assert_allclose(fit.x_std[7, :2], np.sqrt(np.diag(covariance))[::-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"groups": [0, 0, 1]}, "name those with shared="),
        ({"shared": ["a"], "groups": [0, 1]}, "one label for each of the 3 rows"),
        ({"shared": ["e"]}, "shared.*'e'"),
        ({"shared": "a", "groups": [0, "p", 1]}, "all be of one kind"),
    ],
)
def test_impossible_groups(options, text):
    with pytest.raises(ValueError, match=text):
        fi.fit(NET, np.zeros((3, 8)), noise=1, **options)
