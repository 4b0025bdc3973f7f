"""A Fitter plans once, and answers as `fit` does."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv._planning._planner import Planner

MODEL = Model.random((3, 16, 20), "tanh", "exp")
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.uniform(-0.6, 0.6, (12, 3))
Y = MODEL(TRUTH) + RANDOM.normal(0, 0.02, (12, 20))
FIELDS = ("x", "x_std", "chi2", "cost", "dof", "p_value", "noise", "verdict", "identifiable", "y")
SHARED_OPTIONS = {
    "plain": {"noise": 0.02},
    "unknown noise": {},
    "relative": {"noise": fi.relative(0.01, 0.01), "prior": {0: stats.logistic(0, 0.3)}, "covariance": True},
    "kept": {"noise": 0.02, "keep": 2, "robust": True, "skip_nan": True},
    "limited": {"noise": 0.02, "fixed": {1: 0.1}, "constraints": [([1, 0, 1], fi.at_most(0))], "time_limit": 60},
}
BY_ROW = {
    "noise": np.linspace(0.01, 0.03, 12)[:, None],
    "prior": {2: stats.norm(TRUTH[:, 2], 0.01)},
    "bounds": (TRUTH - 0.01, 1),
    "fixed": {0: TRUTH[:, 0]},
}


def assert_same(found, expected):
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name, strict=True)
    np.testing.assert_array_equal(found.interval(), expected.interval())


@pytest.mark.parametrize("options", SHARED_OPTIONS.values(), ids=SHARED_OPTIONS)
def test_one_row_a_batch_and_a_pickle_all_give_the_bits_of_fit(options):
    fitter, expected = fi.Fitter(MODEL.net, bounds=(-1, 1), **options), fi.fit(MODEL.net, Y, bounds=(-1, 1), **options)
    assert_same(fitter(Y), expected)
    assert_same(pickle.loads(pickle.dumps(fitter))(Y), expected)
    with ThreadPoolExecutor(3) as pool:
        for k, fit in enumerate(pool.map(fitter, Y)):
            assert_same(fit, expected[k])


@pytest.mark.parametrize("name", BY_ROW)
def test_what_differs_by_row_may_come_early_or_with_the_call(name):
    options, own = {"noise": 0.02, "bounds": (-1, 1)}, {name: BY_ROW[name]}
    expected = fi.fit(MODEL.net, Y, **options | own)
    assert_same(fi.Fitter(MODEL.net, **options | own)(Y), expected)
    found = fi.Fitter(MODEL.net, **options)(Y, **own)
    assert np.all(np.abs(found.x - expected.x) <= 0.01 * expected.x_std)


def test_no_call_after_the_first_of_its_kind_plans(monkeypatch):
    fitter = fi.Fitter(MODEL.net, noise=0.02, bounds=(-1, 1))

    def calls(k):
        prior = {2: stats.norm(TRUTH[k, 2], 1e-4)}
        return fitter(Y[k]), fitter(Y[k], noise=0.02 * (k + 1)), fitter(Y[k], prior=prior)

    calls(0)
    fi.fit(MODEL.net, Y)
    monkeypatch.setattr(Planner, "fields", lambda *_: pytest.fail("it planned"))
    plain, noisier, pinned = calls(1)
    np.testing.assert_allclose(noisier.x_std, 2 * plain.x_std, rtol=1e-3)
    assert pinned.x[2] == pytest.approx(TRUTH[1, 2], abs=1e-5)


def test_later_changes_to_the_callers_arrays_change_nothing():
    noise, y = np.full(20, 0.02), Y[0].copy()
    fitter = fi.Fitter(MODEL.net, noise=noise)
    noise *= 10
    fit = pickle.loads(pickle.dumps(fitter))(y)
    y *= 2
    assert_same(fit, fi.fit(MODEL.net, Y[0], noise=0.02))
    assert np.array_equal(fit.plot().axes[0].containers[0][0].get_ydata(), Y[0])


def test_a_cube_with_a_prior_for_each_pixel_stays_lazy():
    dask_array = pytest.importorskip("dask.array")
    fitter, centres = fi.Fitter(MODEL.net, noise=0.02, keep=2), TRUTH[:, 2].reshape(3, 4)
    lazy = fitter(dask_array.from_array(Y.reshape(3, 4, 20), 2), prior={2: stats.norm(centres, 0.01)})
    assert isinstance(lazy.x, dask_array.Array)
    np.testing.assert_array_equal(lazy.x.compute().reshape(12, 2, 3), fitter(Y, prior=BY_ROW["prior"]).x)


def test_a_call_takes_no_other_law():
    with pytest.raises(ValueError, match="a call takes deviations only"):
        fi.Fitter(MODEL.net)(Y, noise="poisson")


@pytest.mark.parametrize("keep", [None, 2])
def test_only_rows_with_gaps_pay_for_skipping_them(keep):
    options, y = {"noise": 4e-4 * (np.eye(20) + 0.3), "bounds": (-1, 1), "keep": keep}, Y.copy()
    y[::3, 4] = np.nan
    fitter, is_whole = fi.Fitter(MODEL.net, skip_nan=True, **options), ~np.isnan(y).any(axis=1)
    fits = fitter(y)
    assert_same(fits[is_whole], fi.fit(MODEL.net, y[is_whole], **options))
    assert np.all(fits.dof.reshape(12, -1)[:, 0] == 16 + is_whole)
    for k in range(3):
        assert_same(fitter(y[k]), fits[k])
