"""A `Posterior` as a frame, a cube, Dask's arrays, ArviZ's draws and a figure. The sampler is tested elsewhere."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from reference import Model

import fastinv as fi

INPUTS, OUTPUTS, RANDOM = ["a", "b", "c"], [f"band{k}" for k in range(7)], np.random.default_rng(0)
NET = Model.random((3, 10, 7), "tanh", "identity").net.with_names(inputs=INPUTS, outputs=OUTPUTS)
X = RANDOM.uniform(-0.7, 0.7, (6, 3))
Y = NET(X) + RANDOM.normal(0, 0.02, (6, 7))
Y[4, 2] = np.nan
HOW = {"noise": 0.02, "bounds": (-1, 1), "draws": 40}
FIELDS = ("draws", "mean", "std", "quantiles", "ess", "log_evidence", "x", "y", "verdict", "success", "chi2", "steps")
# The outputs are a, b and c, with a small shift for each kind.
SHIFTS = np.array([[0, 0.1, 0.2], [0, 0.1, -0.1], [0, 0, 0]])
KINDS = (
    fi.Network.from_arrays([np.hstack([np.eye(3), SHIFTS])], activations="identity")
    .with_names(inputs=[*INPUTS, "p", "q", "r"])
    .with_categories({"kind": {"clay": "p", "sand": "q", "$1 & $2": "r"}})
)


@pytest.fixture(scope="module")
def flat():
    found = fi.posterior(NET, Y, **HOW)
    assert found.success.sum() >= 3 and found.verdict[4] == fi.Verdict.INVALID
    return found


@pytest.fixture(scope="module")
def mixed():
    y = [[0.3, 0.2, 0.5], [np.nan, 0, 0]]
    return fi.posterior(KINDS, y, noise=0.2, bounds=dict.fromkeys(INPUTS, (-1, 1)), fixed={"c": 0.5}, draws=400)


@pytest.fixture
def cube():
    xarray = pytest.importorskip("xarray")
    coords = {"lat": [10, 20], "lon": [1, 2, 3], "band": OUTPUTS}
    return xarray.DataArray(Y.reshape(2, 3, 7), coords, ("lat", "lon", "band"))


def assert_same(found, expected, rows=slice(None)):
    for name in FIELDS:
        theirs = np.asarray(getattr(expected, name))[rows]
        np.testing.assert_array_equal(np.asarray(getattr(found, name)).reshape(theirs.shape), theirs, name)


def test_a_frame_begins_with_the_measurements(flat):
    given = pd.DataFrame(Y, pd.Index(list("uvwxyz"), name="site"), OUTPUTS)
    found = fi.posterior(NET, given, **HOW)
    frame = found.to_frame()
    ends = [f"{name}_{end}" for name in INPUTS for end in ("std", "2.5%", "50%", "97.5%")]
    test = ["verdict", "chi2", "dof", "p_value", "noise"]
    assert list(frame) == [*OUTPUTS, *INPUTS, *ends, *test, "ess", "log_evidence"]
    pd.testing.assert_frame_equal(frame[OUTPUTS], given)
    np.testing.assert_array_equal(frame[INPUTS], flat.mean)
    np.testing.assert_array_equal(frame[["b_2.5%", "b_97.5%"]].T, np.array(flat.interval())[..., 1])
    pd.testing.assert_frame_equal(found[[3, 1]].to_frame(), frame.iloc[[3, 1]])


def test_a_category_has_a_level_and_no_moments(mixed):
    frame = mixed.to_frame()
    assert frame["kind"][0] in ("clay", "sand", "$1 & $2") and pd.isna(frame["kind"][1]) and "kind_std" not in frame
    assert frame.loc[0, ["c", "c_std", "c_2.5%"]].tolist() == [0.5, 0, 0.5]
    assert f"kind = {frame['kind'][0]!r}" in repr(mixed[0]) and "nan" not in repr(mixed[1])
    ends = [mixed[0].interval(level) for level in np.arange(1, 400, 2) / 401]
    assert set(np.array(ends)[..., 3].flat) == {0, 1, 2}


def test_inputs_may_be_named_like_other_columns_and_dimensions():
    pytest.importorskip("xarray")
    found = fi.posterior(NET.with_names(inputs=["ess", "draw", "chain"]), Y, **HOW)
    np.testing.assert_array_equal(found.to_frame()[["ess", "draw", "chain"]], found.mean)
    np.testing.assert_array_equal(found.to_dataset()["ess"], found.mean[:, 0])
    draws = found.to_draws()
    assert draws["ess"].dims == ("chain", "draw", "row")
    np.testing.assert_array_equal(draws.to_dataarray()[:, 0].T, found.draws)


@pytest.mark.parametrize("rows", [0, -1, slice(1, 4), [3, 0], np.arange(6) % 2 == 0, slice(0)], ids=str)
def test_rows_are_picked_as_numpy_picks_them(flat, rows):
    assert_same(flat[rows], flat, rows)
    assert flat[rows].draws.shape == flat.draws[rows].shape
    for level in (0.9, 0.7):
        np.testing.assert_array_equal(flat[rows].interval(level), np.array(flat.interval(level))[:, rows])


def test_measurements_along_draws_cannot_go_to_arviz(cube):
    with pytest.raises(ValueError, match="rename those of the measurements"):
        fi.posterior(NET, cube.rename(lon="draw"), **HOW).to_draws()


def test_a_vector_has_no_batch_axis(flat):
    one = fi.posterior(NET, Y[1], **HOW)
    assert_same(one, flat, 1)
    assert one.draws.shape == (40, 3) and isinstance(one.verdict, fi.Verdict) and len(one.to_frame()) == 1


def test_pickles_keep_everything(flat):
    back = pickle.loads(pickle.dumps(flat))
    assert_same(back, flat)
    pd.testing.assert_frame_equal(back.to_frame(), flat.to_frame())
    assert repr(back) == repr(flat)


def test_repr(flat):
    assert repr(flat).startswith("Posterior: 6 measurements, 40 draws each") and "INVALID" in repr(flat)
    assert f"b = {flat.mean[0, 1]:.6g} +- {flat.std[0, 1]:.2g}, 95% from {flat.interval()[0][0, 1]:.4g}" in repr(
        flat[0]
    )
    assert repr(flat[:0]) == "Posterior: 0 measurements, 40 draws each"


def test_what_needs_draws_says_so():
    found = fi.posterior(NET, Y[0], **HOW | {"draws": 0})
    assert np.all(np.less(*found.interval(0.68)))
    with pytest.raises(ValueError, match=r"only at the levels 0\.99, 0\.95, 0\.9, 0\.8, 0\.68, 0\.5"):
        found.interval(0.7)
    for method in (found.plot, found.to_draws):
        with pytest.raises(ValueError, match="no draws were kept"):
            method()


def test_a_cube_gives_labelled_fields(flat, cube):
    found = fi.posterior(NET, cube, **HOW)
    assert_same(found, flat)
    assert found.draws.dims == ("lat", "lon", "draw", "input")
    pixel = {"lat": 10, "lon": 3, "input": "b"}
    np.testing.assert_array_equal(found.draws.sel(pixel), flat.draws[2, :, 1])
    assert found.quantiles.sel(pixel).sel(quantile=0.025) == flat.interval()[0][2, 1]
    assert found.interval(0.7)[1].sel(pixel) == flat.interval(0.7)[1][2, 1]
    dataset = found.to_dataset()
    assert dataset["b_50%"].dims == ("lat", "lon") and dataset["success"].sum() == flat.success.sum()
    np.testing.assert_array_equal(dataset["log_evidence"], flat.log_evidence.reshape(2, 3))
    assert found.to_frame().loc[(10, 3), "b"] == flat.mean[2, 1]
    assert_same(found[0, 2], flat, 2)
    assert_same(found[found.success], flat, flat.success)
    assert_same(pickle.loads(pickle.dumps(found)), flat)
    assert found.to_draws()["b"].dims == ("chain", "draw", "lat", "lon")
    np.testing.assert_array_equal(found[0, 2].to_draws()["b"], flat.draws[None, 2, :, 1])


@pytest.mark.parametrize("draws", [0, 40])
@pytest.mark.parametrize("uses_fitter", [False, True])
def test_dask_stays_lazy_and_equals_the_flat_call(cube, draws, uses_fitter):
    dask = pytest.importorskip("dask")
    lazy_cube, how = cube.chunk(lat=1, lon=2), HOW | {"draws": draws}
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        if uses_fitter:
            lazy = fi.Fitter(NET, noise=0.02, bounds=(-1, 1)).posterior(lazy_cube, draws=draws)
        else:
            lazy = fi.posterior(NET, lazy_cube, **how)
        dataset, ends = lazy.to_dataset(), lazy.interval(0.9)
        assert all(array.chunks for array in (lazy.draws, lazy.quantiles, dataset["a_std"], *ends))
    eager = fi.posterior(NET, cube, **how)
    with dask.config.set(scheduler="synchronous"):
        assert_same(lazy, fi.posterior(NET, Y, **how))
        assert lazy.draws.compute().identical(eager.draws) and lazy.quantiles.compute().identical(eager.quantiles)
        assert dataset.compute().identical(eager.to_dataset()) and ends[0].compute().identical(eager.interval(0.9)[0])
        pd.testing.assert_frame_equal(lazy.to_frame(), eager.to_frame())
        assert_same(lazy.compute(), eager)
        if draws:
            assert lazy.interval(0.7)[1].compute().identical(eager.interval(0.7)[1])
    assert repr(lazy).startswith("<LazyPosterior")


def test_arviz_reads_the_draws(flat):
    arviz = pytest.importorskip("arviz")
    summary = arviz.summary(flat[0].to_draws(), kind="stats", round_to=8)
    assert list(summary.index) == INPUTS
    np.testing.assert_allclose(summary["mean"], flat.draws[0].mean(axis=0), atol=1e-6)
    assert len(arviz.summary(flat[:2].to_draws(), kind="stats")) == 6


def test_a_corner_plot_shows_each_pair(flat):
    pytest.importorskip("matplotlib")
    panels = flat[1].plot().axes
    assert [panel.get_xlabel() for panel in panels] == ["", "", "", "a", "b", "c"]
    assert [panel.get_ylabel() for panel in panels] == ["", "b", "", "c", "", ""]
    np.testing.assert_array_equal(panels[4].lines[0].get_xydata(), flat.draws[1, :, 1:])
    with pytest.raises(ValueError, match="pick it first"):
        flat.plot()
    with pytest.raises(ValueError, match="no draws"):
        flat[4].plot()


def test_a_corner_plot_says_when_it_is_cut():
    pytest.importorskip("matplotlib")
    net = fi.Network.from_arrays([np.eye(13)], activations="identity")
    assert "the first 12 of 13" in fi.posterior(net, np.zeros(13), noise=1).plot().texts[0].get_text()


def test_a_corner_plot_names_levels_and_leaves_out_what_is_held(mixed):
    pytest.importorskip("matplotlib")
    (figure := mixed[0].plot()).savefig(io.BytesIO())
    assert [panel.get_xlabel() for panel in figure.axes[3:]] == ["a", "b", "kind"]
    assert [label.get_text() for label in figure.axes[-1].get_xticklabels()] == ["clay", "sand", "$1 & $2"]
