"""A fit finds the best optimum, and says when it is not alone."""

import numpy as np
import pytest
from likelihoods import coverage
from reference import SHARED, Model, needs_shared

import fastinv as fi
from fastinv import Verdict

ABS = fi.Network.from_arrays([[[1], [-1]], [[1, 1]] * 4], None, ["relu", "identity"])
# The first input has a mirror image, and the second has none.
HALF_ABS = fi.Network.from_arrays([np.eye(2)], None, "identity").then(lambda x: [np.abs(x[0]), x[1], 2 * x[1]])
TIMES = np.linspace(0, 6, 12)
WAVE = fi.Network.from_arrays([TIMES[:, None]], None, "identity").then(np.sin)


def measured(net, x, noise, seed=0):
    return net(x) + np.random.default_rng(seed).normal(0, noise, (len(x), net.n_outputs))


@pytest.mark.parametrize("noise", [0.05, None])
def test_a_mirror_image_is_reported_and_the_intervals_hold(noise):
    truth = np.random.default_rng(1).uniform(-1, 1, (4000, 1))
    fit, is_clear = fi.fit(ABS, measured(ABS, truth, 0.05), noise=noise, bounds=(-1, 1)), np.abs(truth[:, 0]) > 0.2
    assert np.mean(fit.verdict[is_clear] == Verdict.AMBIGUOUS) > 0.99 and fit.success.mean() > 0.99
    assert 0.94 < coverage(fit, truth)[0] < 0.99 and fit.identifiable[is_clear].mean() < 0.01
    assert np.mean(np.abs(fit.x - truth) < 1.96 * fit.x_std) > 0.93 and "AMBIGUOUS" in repr(fit)


def test_only_the_inputs_in_which_the_optima_differ_lose_their_errors():
    fit = fi.fit(HALF_ABS, [0.7, 0.2, 0.4], noise=0.01, bounds=(-1, 1), covariance=True)
    assert fit.verdict is Verdict.AMBIGUOUS and fit.identifiable.tolist() == [False, True]
    np.testing.assert_allclose(np.array(fit.interval()).T, [[-0.7196, 0.7196], [0.19123, 0.20877]], atol=1e-4)
    np.testing.assert_allclose(np.diag(fit.covariance), fit.x_std**2)
    assert fi.fit(HALF_ABS, [0.7, 0.2, 0.4], noise=0.01, bounds=(0, 1)).verdict is Verdict.GOOD


def test_intervals_stay_inside_each_rows_bounds():
    net, high = fi.Network.from_arrays([[[1, 0], [1, 0]]], None, "identity"), np.array([[1.0, 3], [0.5, 4]])
    low, upper = fi.fit(net, [[0.1, 0.1]] * 2, noise=1, bounds=(0, high)).interval()
    assert not low.any() and np.array_equal(upper, high)


def test_the_best_of_many_optima_is_that_of_a_fine_grid():
    truth, grid = np.random.default_rng(0).uniform(0.2, 5, (500, 1)), np.linspace(0.2, 5, 20001)[:, None]
    y, table = measured(WAVE, truth, 0.6), WAVE(grid)
    least = ((y**2).sum(axis=1)[:, None] - 2 * y @ table.T + (table**2).sum(axis=1)).min(axis=1) / 0.36
    fit = fi.fit(WAVE, y, noise=0.6, bounds=(0.2, 5))
    assert np.mean(fit.chi2 < least + 1e-3) > 0.995 and coverage(fit, truth)[0] > 0.92


def test_kept_optima_are_the_grids_lowest_minima_in_order():
    y, grid = measured(WAVE, np.array([[2.0], [3.3]]), 0.3), np.linspace(0.2, 5, 48001)
    fit = fi.fit(WAVE, y, noise=0.3, bounds=(0.2, 5), keep=4)
    assert fit.x.shape == (2, 4, 1) and fit.verdict.tolist() == [[Verdict.GOOD] + 3 * [Verdict.POOR]] * 2
    for row in range(2):
        misfits = np.pad((((WAVE(grid[:, None]) - y[row]) / 0.3) ** 2).sum(axis=1), 1, constant_values=np.inf)
        minima = np.flatnonzero((misfits[1:-1] < misfits[:-2]) & (misfits[1:-1] < misfits[2:]))
        best = minima[np.argsort(misfits[minima + 1])][:4]
        np.testing.assert_allclose(fit.x[row, :, 0], grid[best], atol=2e-3)
        np.testing.assert_allclose(fit.chi2[row], misfits[best + 1], atol=1e-3)


def test_places_for_which_there_is_no_optimum_are_empty():
    fit = fi.fit(ABS, [0.5] * 4, noise=0.01, bounds=(-1, 1), keep=3)
    np.testing.assert_allclose(np.sort(fit.x[:, 0]), [-0.5, 0.5, np.nan])
    assert fit.success.tolist() == [True, True, False]


def test_restarts_are_made_whatever_the_p_value():
    options = {"noise": 0.05, "bounds": (-1, 1), "x0": [0.4]}
    fits = [fi.fit(ABS, [0.5] * 4, restarts=count, **options) for count in (0, 8, 200)]
    assert [fit.verdict for fit in fits] == [Verdict.GOOD, Verdict.AMBIGUOUS, Verdict.AMBIGUOUS]
    assert fits[0].x == pytest.approx(0.5) and fits[2].steps > 200 > fits[1].steps > 8


def test_the_rehearsal_gives_more_starts_only_where_they_are_needed():
    for hidden, is_easy in (("tanh", True), ("relu", False)):
        net = Model.random((4, 24, 24, 30), hidden, "identity", gain=1.4).net
        truth = np.random.default_rng(0).uniform(-1, 1, (1500, 4))
        y = measured(net, truth, 0.1 - 0.08 * is_easy)
        fit = fi.fit(net, y, noise=0.1 - 0.08 * is_easy, bounds=(-1, 1))
        assert (fit.steps.mean() < 8) == is_easy and 0.93 < coverage(fit, truth).mean() < 0.97
        assert (np.mean(fit.verdict == Verdict.AMBIGUOUS) < 0.002) == is_easy


def test_levels_that_fit_alike_are_rivals_and_a_barred_one_is_not():
    net = fi.Network.from_arrays([[[1, 0, 0.01, 5], [2, 0, 0.01, -5], [1, 0, 0, 0]]], None, "identity")
    net, y = net.with_categories({"kind": {"p": 1, "q": 2, "r": 3}}), np.tile([0.3, 0.6, 0.3], (2, 1))
    fit = fi.fit(net, y, noise=0.1, keep=3)
    assert fit.x[0, :, 1].tolist() == [0, 1, 2] and fit.verdict[0].tolist() == [Verdict.AMBIGUOUS] * 2 + [Verdict.POOR]
    assert fit.identifiable[0, 0].tolist() == [True, False]
    for bounds in ({"kind": ["p", "r"]}, {"kind": ["p", "r"], 0: (np.zeros(2), 1)}):
        assert np.all(fi.Fitter(net, noise=0.1)(y, bounds=bounds).verdict == Verdict.GOOD)
        assert np.all(fi.fit(net, y, noise=0.1, bounds=bounds).verdict == Verdict.GOOD)


@pytest.mark.parametrize("keep", [0, -1, 1.5, True, 1001])
def test_an_impossible_keep(keep):
    with pytest.raises(ValueError, match="keep must be a whole number from 1 to 1000"):
        fi.fit(ABS, [1] * 4, keep=keep)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.5, 0.1, 0.02])
def test_a_published_emulator_is_fitted_at_least_as_well_as_by_the_truth(noise):
    net = fi.load(SHARED / "emulators/21cm_emulator.h5").then(fi.load(SHARED / "emulators/21cm_decoder.h5"))
    truth = np.random.default_rng(7).uniform(-1, 1, (60, 7))
    fit = fi.fit(net, y := measured(net, truth, noise), noise=noise, bounds=(-1, 1))
    assert np.all(fit.chi2 < (((y - net(truth)) / noise) ** 2).sum(axis=1) + 10) and fit.success.mean() > 0.9
    assert coverage(fit, truth).mean() > 0.93
