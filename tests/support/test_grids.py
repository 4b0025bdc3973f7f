"""Images and volumes give the bits of the flat call: as NumPy's arrays, as xarray's, and lazily."""

import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv._api._fitting._engine import FitEngine
from fastinv._api._fitting._images import fit_pixels
from fastinv._api._images import gathered
from fastinv._planning._planner import Planner

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.any_path

MODEL = Model.random((3, 8, 5), last="identity")
INPUTS, BANDS, SHAPE = ["a", "b", "c"], ["blue", "green", "red", "near", "far"], (4, 6)
NET = MODEL.net.with_names(inputs=INPUTS, outputs=BANDS)
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-0.6, 0.6, (*SHAPE, 3))
EXACT = MODEL(X.reshape(-1, 3)).reshape(*SHAPE, 5)
NOISE = RANDOM.uniform(0.01, 0.03, EXACT.shape)
Y = EXACT + NOISE * RANDOM.normal(size=EXACT.shape)
COORDS = {"lat": [50.0, 49.5, 49.0, 48.5], "lon": np.arange(6) * 10 + 5}
FIT_FIELDS = ("x", "x_std", "chi2", "dof", "p_value", "noise", "verdict", "success", "on_bound", "steps", "stop", "y")
RESULT_FIELDS = ("x", "y", "status", "success", "residual", "stage", "steps", "stop", "cost", "converged", "layer")


def flat(values, shape=SHAPE):
    return values.reshape(-1, *values.shape[len(shape) :])


def image(values, **columns):
    return xr.DataArray(values, COORDS | columns, (*COORDS, *columns))


CUBE = image(Y, band=BANDS)


def assert_same(found, expected, shape=SHAPE):
    names = FIT_FIELDS if isinstance(expected, fi.Fit) else RESULT_FIELDS
    for name, own in zip(
        names, dask.compute(*(getattr(found, name) for name in names), scheduler="synchronous"), strict=True
    ):
        wanted = getattr(expected, name)
        np.testing.assert_array_equal(np.asarray(own), wanted.reshape(shape + wanted.shape[1:]), name, strict=True)


@pytest.fixture
def fitted_rows(monkeypatch):
    """The size of each batch that is fitted."""
    real, sizes = FitEngine._on_cpu, []
    monkeypatch.setattr(FitEngine, "_on_cpu", lambda *given: sizes.append(given[-1].n_rows) or real(*given))
    return sizes


def never_computes():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed"))


class TestNumpy:
    @pytest.mark.parametrize("shape", [(4, 6), (2, 2, 6), (24, 1), (1, 24, 1)], ids=str)
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_every_call_takes_any_leading_axes(self, shape, dtype):
        x, y, exact = (flat(own).astype(dtype) for own in (X, Y, EXACT))
        for forward in (NET, NET.jacobian):
            found, expected = forward(x.reshape(*shape, 3)), forward(x)
            np.testing.assert_array_equal(found, expected.reshape(shape + expected.shape[1:]), strict=True)
        assert_same(fi.fit(NET, y.reshape(*shape, 5), noise=0.02), fi.fit(NET, y, noise=0.02), shape)
        inverter = fi.Inverter(NET, bounds=(-1, 1))
        expected = inverter(exact)
        assert_same(inverter(exact.reshape(*shape, 5)), expected, shape)
        assert_same(fi.invert(NET, exact.reshape(*shape, 5), bounds=(-1, 1)), expected, shape)

    def test_lists_records_masks_and_dicts(self):
        expected, records = NET(X), np.rec.fromarrays(X.transpose(2, 0, 1)[::-1], names=INPUTS[::-1])
        for given in (X.tolist(), records, np.asarray(records), dict(zip(INPUTS, X.transpose(2, 0, 1), strict=True))):
            assert np.array_equal(NET(given), expected)
        masked = np.ma.masked_greater(X, 0.5)
        np.testing.assert_array_equal(NET(masked), NET(masked.filled(np.nan)))

    def test_no_pixels_and_one(self):
        for rows in (slice(0), slice(1)):
            found = fi.fit(NET, Y[rows, :1], noise=NOISE[rows, :1], bounds=(X[rows, :1] - 1, 2))
            assert found.x.shape == X[rows, :1].shape and found.success.all()
            assert fi.invert(NET, EXACT[rows, :1]).y.shape == NET(X[rows, :1]).shape == Y[rows, :1].shape

    @pytest.mark.parametrize(
        "options",
        [
            lambda f: {"noise": f(NOISE), "x0": f(X / 2)},
            lambda f: {"noise": f(NOISE[..., :1]), "fixed": {"b": f(X[..., 1]), "c": 0.1}},
            lambda f: {"noise": f(NOISE[:, :1]), "fixed": ["a"], "x0": f(X[:1])},
            lambda f: {"bounds": (f(X - 0.01), 1), "fixed": {"a": f(X[:, :1, 0] * 0 + 0.9)}},
            lambda f: {"bounds": {"a": (f(X[..., 0]), None), "c": (-1, 1)}, "noise": NOISE[0, 0]},
            lambda f: {"noise": np.eye(5) * 4e-4 + 1e-4, "x0": {"a": f(X[..., 0]), "b": 0, "c": f(X[0, :, 2])}},
        ],
    )
    def test_options_broadcast(self, options):
        def full(values):
            has_columns = values.ndim == 3
            return flat(np.broadcast_to(values, SHAPE + values.shape[2:] * has_columns))

        assert_same(fi.fit(NET, Y, **options(lambda own: own)), fi.fit(NET, flat(Y), **options(full)))

    def test_a_map_is_one_number_for_each_pixel(self):
        assert_same(fi.fit(NET, Y, noise=NOISE[..., 0]), fi.fit(NET, flat(Y), noise=flat(NOISE[..., :1])))

    @pytest.mark.parametrize(
        "targets",
        [
            lambda f: fi.at_least(f(EXACT)),
            lambda f: fi.between(f(EXACT - 0.1), 9),
            lambda f: {"red": f(EXACT[..., 2]), "far": fi.at_most(f(EXACT[..., 4]))},
            lambda f: dict(zip(BANDS, map(f, EXACT.transpose(2, 0, 1)), strict=True)),
            lambda f: {"red": 0.1},
            lambda f: EXACT[0, 0],
        ],
    )
    @pytest.mark.parametrize("wrap", [np.asarray, lambda own: da.from_array(own, 3)], ids=["numpy", "dask"])
    def test_every_kind_of_target(self, targets, wrap):
        assert_same(fi.invert(NET, targets(wrap), near=wrap(X / 2)), fi.invert(NET, targets(flat), near=flat(X / 2)))

    def test_classes_and_levels_by_pixel(self):
        net = fi.Network.from_arrays([[[1.0, 1, -1]]], activations="sigmoid").with_names(inputs=["t", "p", "q"])
        net, classes = net.with_categories({"soil": {"clay": "p", "sand": "q"}}), (X[..., 0] > 0).astype(int)
        soil = np.where(X[..., 1] > 0, "clay", "sand")
        found, expected = (
            fi.invert(net, fi.probability(f(classes), at_least=0.9), near=[0, 0], fixed={"soil": f(soil)})
            for f in (np.asarray, flat)
        )
        assert_same(found, expected)
        assert np.array_equal(found.to_dataset()["soil"], soil) and found.to_dataset()["soil"].dtype == "U4"

    @pytest.mark.parametrize(
        ("y", "options", "message"),
        [
            (Y[:4, :4], {"fixed": {"a": np.zeros(4)}}, "several ways"),
            (Y[:3, :3], {"x0": np.zeros((3, 3))}, "several ways"),
            (Y[:, :5], {"noise": np.ones((1, 5))}, "several ways"),
            (Y, {"fixed": {"a": np.zeros(4)}}, r"shape \(4,\), which cannot be paired with pixels of shape \(4, 6\)"),
            (Y, {"x0": flat(X)}, "cannot be paired"),
            (Y, {"x0": X.transpose(1, 0, 2)}, "cannot be paired"),
            (Y, {"x0": pd.DataFrame(flat(X), columns=INPUTS)}, "is a table"),
            (Y[..., :4], {}, "got 4 columns but the network has 5 outputs"),
            (da.from_array(Y[:, :5]), {"noise": da.ones((5, 5))}, "if it is a covariance"),
        ],
    )
    def test_what_is_ambiguous_is_refused(self, y, options, message):
        with pytest.raises(ValueError, match=message):
            fi.fit(NET, y, **options)

    @pytest.mark.parametrize("wrap", [np.asarray, lambda own: da.from_array(own, (1, 1, -1))], ids=["numpy", "dask"])
    def test_a_bad_pixel_fails_alone(self, wrap):
        y, noise, low = Y.copy(), NOISE.copy(), X - 1
        y[0, 1, 2], noise[1, 2, 0], low[2, 3, 1] = np.nan, -1, 5
        verdicts = np.asarray(fi.fit(NET, wrap(y), noise=noise, bounds=(low, 2)).verdict)
        assert np.argwhere(verdicts == fi.Verdict.INVALID).tolist() == [[0, 1], [1, 2], [2, 3]]

    @pytest.mark.parametrize("wrap", [np.asarray, lambda own: xr.DataArray(own, {"band": BANDS}, ("y", "x", "band"))])
    def test_an_image_is_not_copied(self, wrap):
        x, y = np.zeros((100, 200, 3)), np.zeros((100, 200, 5))
        assert np.shares_memory(gathered(NET, targets=wrap(y)).flat()["targets"], y)
        tracemalloc.start()
        outputs = NET(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.5 * outputs.nbytes

    def test_out_is_reused(self):
        first = fi.invert(NET, EXACT)
        x = first.x
        assert fi.invert(NET, EXACT[::-1], out=first) is first and np.shares_memory(first.x, x)
        assert_same(first, fi.invert(NET, flat(EXACT[::-1])))


class TestXarray:
    def test_fields_have_the_coordinates(self):
        cube = CUBE.assign_coords(height=(("lat", "lon"), X[..., 0]), day=3).transpose("lat", "band", "lon")
        fit = fi.fit(NET, cube, noise=0.02, covariance=True, robust=True)
        for field in (fit.x, fit.x_std, fit.on_bound, *fit.interval(), fi.invert(NET, cube).x):
            assert field.dims == ("lat", "lon", "input") and list(field["input"].values) == INPUTS
            xr.testing.assert_identical(field["height"], cube["height"])
        assert fit.verdict.dims == fit.success.dims == fit.on_gpu.dims == ("lat", "lon") and fit.chi2["day"] == 3
        assert fit.covariance.dims == ("lat", "lon", "input", "input_") and fit.spikes.dims[-1] == "band"
        assert abs(cube - fit.y).max() < 0.1 and (cube - fit.y).dims == cube.dims and "24 measurements" in repr(fit)
        assert np.array_equal(NET(fit.x), fit.y) and list(NET(fit.x)["output"].values) == BANDS
        assert NET.jacobian(fit.x).dims == ("lat", "lon", "output", "input")

    def test_a_single_spectrum(self):
        fit, expected = fi.fit(NET, CUBE[1, 2, ::-1], noise=0.02), fi.fit(NET, Y[1, 2], noise=0.02)
        assert fit.verdict is expected.verdict and np.array_equal(fit.x, expected.x) and fit.x["lon"] == 25
        assert repr(fit) == repr(expected) and fit.to_dataset()["a"].shape == () and len(fit.to_frame()) == 1
        assert fi.invert(NET, image(EXACT, band=BANDS)[0, 0]).status is fi.Status.SOLVED
        assert np.array_equal(fi.fit(NET, CUBE[1, 2].chunk(), noise=0.02).x, expected.x)

    def test_variables_and_coordinates_hold_inputs(self):
        angle = xr.DataArray(X[:, 0, 1], {"lat": COORDS["lat"]})
        expected = fi.fit(NET, flat(Y), noise=0.02, fixed={"b": np.repeat(X[:, 0, 1], 6)})
        dataset = CUBE.to_dataset("band").assign(other=("time", [1, 2]))
        for given in (CUBE.assign_coords(b=angle), dataset.assign(B=angle), dataset.assign_coords(b=angle).chunk(2)):
            assert_same(fi.fit(NET, given, noise=0.02), expected)
        for fixed in (xr.Dataset({"b": angle}), angle.expand_dims(input=["b"]), {"b": angle[::-1]}):
            assert_same(fi.fit(NET, CUBE, noise=0.02, fixed=fixed), expected)
        record = dataset.merge(image(X, input=INPUTS).to_dataset("input"))
        assert_same(fi.fit(NET, record), fi.fit(NET, flat(Y)))
        with pytest.raises(ValueError, match="'b' at different values"):
            fi.fit(NET, CUBE.assign_coords(b=angle), fixed={"b": 0})

    def test_a_dataset_broadcasts_its_variables(self):
        found = NET(xr.Dataset({"a": ("i", [1.0, 2]), "b": ("j", [1.0, 2, 3]), "c": 0}))
        assert found.dims == ("i", "j", "output") and np.array_equal(found[1, 2], NET([2.0, 3, 0]))
        some = image(EXACT, band=BANDS).to_dataset("band")[["red"]]
        assert_same(fi.invert(NET, some), fi.invert(NET, {"red": flat(EXACT[..., 2])}))

    def test_an_image_of_starts_gives_the_axes(self):
        target, near = image(EXACT, band=BANDS)[0, 0].assign_coords(c=X[0, 0, 2]), image(X, input=INPUTS)
        found = fi.invert(NET, target, near=near)
        assert_same(found, fi.invert(NET, EXACT[0, 0], near=flat(X), fixed={"c": X[0, 0, 2]}))
        assert found.status.dims == ("lat", "lon")

    def test_without_names_the_bands_follow_the_measurements(self):
        waves = [400, 450, 500, 550, 600]
        cube, noise = image(Y, wave=waves).transpose("wave", ...), image(NOISE, wave=waves)[..., ::-1]
        fit = fi.fit(MODEL.net, cube, noise=noise)
        assert_same(fit, fi.fit(MODEL.net, flat(Y), noise=flat(NOISE)))
        assert list(fit.y["wave"].values) == waves
        shared = fi.fit(MODEL.net, flat(Y), noise=NOISE[0, 0])
        for vector in (noise[0, 0], noise[0, 0].to_pandas(), noise[0, 0].to_dataset("wave")):
            assert_same(fi.fit(MODEL.net, cube, noise=vector), shared)
        with pytest.raises(ValueError, match="found no 400"):
            fi.fit(MODEL.net, cube, noise=noise.assign_coords(wave=np.add(waves, 1)))

    def test_a_covariance_goes_by_its_labels(self):
        matrix = np.diag(NOISE[0, 0] ** 2) + 1e-4
        labelled = xr.DataArray(matrix, {"band": BANDS, "other": BANDS})[::-1, [1, 0, 2, 4, 3]]
        for noise in (labelled, labelled.to_pandas(), matrix):
            assert_same(fi.fit(NET, CUBE.chunk(lat=1, lon=5), noise=noise), fi.fit(NET, flat(Y), noise=matrix))
            lone, expected = fi.fit(NET, CUBE[1, 2], noise=noise), fi.fit(NET, Y[1, 2], noise=matrix)
            assert lone.x.dims == ("input",) and np.array_equal(lone.x, expected.x)
            assert np.array_equal(fi.fit(NET, Y[1, 2], noise=noise).x, expected.x)

    @pytest.mark.parametrize(
        ("cube", "options", "message"),
        [
            (CUBE, {"noise": CUBE.assign_coords(lon=range(6))}, "coordinate 'lon' differs, and only the latter has 15"),
            (CUBE, {"noise": CUBE[:2]}, "'lat' has lengths 2 and 4"),
            (CUBE, {"fixed": {"a": CUBE[..., 0].rename(lat="y")}}, "lie along 'y', 'lon' and along 'lat', 'lon'"),
            (CUBE, {"noise": CUBE.rename(lat="y")}, "noise lies along 'y', 'lon', 'band'"),
            (CUBE, {"noise": CUBE[..., 0].rename(lat="y")}, "noise lies along 'y', 'lon', and the pixels along"),
            (CUBE, {"fixed": CUBE[..., 0]}, "which input this array holds"),
            (CUBE[..., 1:], {}, "found no 'blue'"),
            (CUBE.to_dataset("band"), {"noise": CUBE.to_dataset("band").drop_vars("red").chunk()}, "found no 'red'"),
            (CUBE.drop_vars("band")[..., 1:], {}, "no dimension of .* has that length"),
            (xr.DataArray(Y[:, :5], dims=("i", "j", "k")), {}, "cannot tell whether 'j' or 'k'"),
            (xr.DataArray(np.ones((5, 5, 5)), dims=("band", "j", "k")), {"noise": np.ones((5, 5, 5))}, "either order"),
            (
                CUBE.assign_coords(h=CUBE[..., 0].variable),
                {"noise": CUBE.assign_coords(h=CUBE[..., 1].variable)},
                "'h'",
            ),
        ],
    )
    def test_what_cannot_be_paired_is_refused(self, cube, options, message):
        with pytest.raises(ValueError, match=message):
            fi.fit(NET, cube, **options)


class TestViews:
    FIT, FLAT = fi.fit(NET, CUBE, noise=0.02, bounds=(-0.5, 0.5)), fi.fit(NET, flat(Y), noise=0.02, bounds=(-0.5, 0.5))

    @pytest.mark.parametrize(
        ("rows", "dims"),
        [
            (1, ("lon",)),
            ((1, -1), ()),
            (np.s_[1:, ::2], ("lat", "lon")),
            (np.s_[..., 2], ("lat",)),
            ([2, 0], ("lat", "lon")),
            ([], ("lat", "lon")),
            (np.s_[:, np.arange(6) > 3], ("lat", "lon")),
            (X[..., 0] > 0, ("pixel",)),
            (([0, 3], [1, 2]), ("pixel",)),
            (None, ("pixel_0", "pixel_1", "pixel_2")),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_rows_are_picked_as_numpy_picks_them(self, rows, dims):
        places = np.arange(24).reshape(SHAPE)[rows]
        result = fi.invert(NET, image(EXACT, band=BANDS))
        for whole, names in ((self.FIT, FIT_FIELDS), (fi.fit(NET, Y), FIT_FIELDS), (result, RESULT_FIELDS)):
            assert len(whole.x) == len(whole.y) == 4, "what was read from the whole must not stay in the part"
            part = whole[rows]
            for name in names:
                expected = flat(np.asarray(getattr(whole, name)))[places]
                np.testing.assert_array_equal(getattr(part, name), expected, name)
            pd.testing.assert_frame_equal(
                part.to_frame().reset_index(drop=True),
                whole.to_frame().iloc[np.ravel(places)].reset_index(drop=True),
                check_dtype=False,
            )
        part = self.FIT[rows]
        assert part.x.dims == (*dims, "input") == result[rows].x.dims and part.to_dataset()["a"].dims == dims
        lon = part.x["lon"].variable.set_dims(dict(zip(dims, places.shape, strict=True)))
        assert np.array_equal(lon, COORDS["lon"][places % 6])

    def test_a_labelled_mask_goes_by_name(self):
        mask = image(X[..., 0] > 0)
        xr.testing.assert_identical(self.FIT[mask.T].x, self.FIT[mask.values].x)
        with pytest.raises(IndexError, match="the mask lies along"):
            self.FIT[mask.rename(lat="y")]
        with pytest.raises(ValueError, match="lat"):
            self.FIT[mask[::-1]]

    def test_a_flat_fit_keeps_its_table_and_its_box(self):
        table = pd.DataFrame(flat(Y), [f"p{k}" for k in range(24)], BANDS)
        whole = fi.fit(NET, table, noise=flat(NOISE))
        pd.testing.assert_frame_equal(whole[3:6].to_frame(), whole.to_frame()[3:6])
        assert whole[2].verdict is fi.Verdict.GOOD and np.array_equal(
            whole[2].interval(), np.array(whole.interval())[:, 2]
        )
        assert np.array_equal(pickle.loads(pickle.dumps(whole[2:])).y, NET(whole.x[2:]))
        assert list(whole.to_dataset()["row"].values) == list(table.index)
        for bad, message in ((lambda: whole[0][0], "single measurement"), (lambda: whole["a"], "to_frame")):
            with pytest.raises(TypeError, match=message):
                bad()

    def test_a_frame_has_the_coordinates_for_its_index(self):
        expected = self.FLAT.to_frame().set_axis(pd.MultiIndex.from_product(COORDS.values(), names=list(COORDS)))
        for cube in (CUBE, CUBE.chunk(3)):
            pd.testing.assert_frame_equal(fi.fit(NET, cube, noise=0.02, bounds=(-0.5, 0.5)).to_frame(), expected)

    @pytest.mark.parametrize("given", [Y, CUBE, CUBE.chunk(3), da.from_array(Y, 3)], ids=range(4))
    @pytest.mark.parametrize("call", [fi.fit, fi.invert])
    def test_a_dataset_has_the_frame_s_columns_and_can_be_written(self, given, call, tmp_path):
        dataset, frame = (
            call(NET, given, bounds=(-0.5, 0.5)).to_dataset(),
            call(NET, flat(Y), bounds=(-0.5, 0.5)).to_frame(),
        )
        frame = frame.drop(columns=frame.filter(regex="_wanted$|_reached$|^out_of_reach$").columns)
        assert list(dataset) == [*frame, "success"] and object not in {own.dtype for own in dataset.variables.values()}
        dataset.to_netcdf(tmp_path / "answers.nc", engine="scipy")
        with xr.open_dataset(tmp_path / "answers.nc", engine="scipy") as stored:
            for name, column in frame.items():
                values = flat(stored[name].values)
                if "flag_meanings" in stored[name].attrs:
                    values = np.array(stored[name].flag_meanings.split())[values]
                elif values.ndim == 2:
                    values = [" ".join(np.array(INPUTS)[flags]) for flags in values]
                np.testing.assert_array_equal(values, np.asarray(column), name)

    def test_names_that_clash(self):
        net = NET.with_names(inputs=["lat", "height", "verdict"])
        cube = CUBE.assign_coords(height=image(X[..., 1]), input=0)
        fit = fi.fit(net, cube, noise=0.02, fixed={"verdict": 0}, bounds=(-99, 99))
        dataset = fit.to_dataset()
        assert {"lat_", "height", "verdict", "verdict_"} < set(dataset) and fit.x.dims[-1] == "input_"
        assert np.array_equal(dataset["height_given"], X[..., 1]) and not dataset["verdict"].attrs

    def test_several_answers_make_a_dataset(self):
        dataset = fi.several(NET, {"red": flat(EXACT)[:3, 2]}, 2, bounds=(-1, 1)).to_dataset()
        assert dataset["a"].dims == ("row", "answer") and dataset["success"].all()

    def test_the_plot_shows_measurement_model_and_residual(self):
        covariance = np.diag(NOISE[0, 0] ** 2) + 1e-4
        for noise, errors in ((NOISE, NOISE[1, 2]), (covariance, np.diag(covariance) ** 0.5), (None, None)):
            fit = fi.fit(NET, Y, noise=noise)[1, 2]
            above, below = fit.plot().axes
            points, _, bars = above.containers[0].lines
            assert np.array_equal(points.get_ydata(), Y[1, 2]) and np.array_equal(above.lines[-1].get_ydata(), fit.y)
            assert (
                np.allclose([np.ptp(ends[:, 1]) / 2 for ends in bars[0].get_segments()], errors) if bars else not noise
            )
            assert np.allclose(below.lines[0].get_ydata(), (Y[1, 2] - fit.y) / (1 if noise is None else errors))
            assert [label.get_text() for label in below.get_xticklabels()] == BANDS

    def test_the_plot_of_many_and_of_none(self):
        y = np.where(X[..., :1] > 0.4, np.nan, Y)
        fit = fi.fit(MODEL.net, image(y, wave=[600, 400, 450, 500, 550]), noise=0.02)
        above, below = fit.plot().axes
        assert np.allclose(above.lines[0].get_ydata(), np.roll(np.nanmedian(flat(y), axis=0), -1))
        assert below.get_xlabel() == "wave" and len(fit[0, :3].plot().axes[0].containers) == 3
        for part in (fit, fit[[]], fit[~fit.success], fi.fit(NET, np.full((9, 5), np.nan))):
            assert part.plot()._repr_png_().startswith(b"\x89PNG")


def with_two_optima(measurements, **per_row):
    """Each fit, and then the same with x negated."""
    fit = fi.fit(NET, measurements, **per_row)
    rows = fit._rows[np.arange(len(fit)).repeat(2)]
    rows.x[1::2] *= -1
    return fi.Fit(NET, measurements, fit._problem, np.ndim(fit.x) == 1, rows, fit._measurement, keep=2)


class TestHook:
    BEST = fi.fit(NET, flat(Y), noise=0.02)

    def test_kept_optima_have_an_axis(self):
        fit = with_two_optima(pd.DataFrame(flat(Y), columns=BANDS), noise=0.02)
        assert np.array_equal(fit.x, np.stack([self.BEST.x, -self.BEST.x], axis=1)) and fit.verdict.shape == (24, 2)
        assert_same(fit[:, 0], self.BEST, (24,))
        assert np.array_equal(np.array(fit.interval())[:, :, 0], self.BEST.interval()) and fit.y.shape == (24, 2, 5)
        assert np.array_equal(fit.to_frame()["red"], flat(Y)[:, 2].repeat(2)) and len(fit[3].to_frame()) == 2
        assert "24 measurements, up to 2 optima each" in repr(fit) and "a = " in repr(fit[3])
        assert fit.to_dataset()["a"].dims == ("row", "optimum") and len(fit[3].plot().axes[0].containers) == 2
        assert np.array_equal(with_two_optima(Y[0, 0], noise=0.02).x, fit.x[0])

    @pytest.mark.parametrize("cube", [CUBE, CUBE.chunk(3)], ids=["memory", "lazy"])
    def test_kept_optima_have_a_dimension(self, cube):
        fit = fit_pixels(with_two_optima, NET, gathered(NET, measurements=cube, noise=0.02))
        assert fit.x.dims == fit.interval()[0].dims == ("lat", "lon", "optimum", "input")
        assert fit.y.dims == ("lat", "lon", "optimum", "band") and fit.to_dataset()["a"].dims == fit.verdict.dims
        assert np.array_equal(flat(fit.x.sel(optimum=1).values), -self.BEST.x)
        assert np.array_equal(fit.to_frame()["a"][::2], self.BEST.x[:, 0]) and fit.to_frame().index[1] == (50, 5)

    @pytest.mark.parametrize("in_one_block", [False, True])
    def test_groups_and_priors_come_by_row(self, in_one_block):
        seen, joint, opaque = [], stats.multivariate_normal([0, 0]), object()

        def call(rows, groups, prior, noise):
            assert noise is opaque and prior["b", "c"] is joint
            seen.append((rows[:, 0], groups, prior["a"].mean(), prior["a"].std()))
            return fi.fit(NET, rows)

        groups = image(np.char.add("field ", np.arange(24).reshape(SHAPE).astype(str))).T
        prior = {"a": stats.norm(image(X[..., 0]).chunk(lon=2), scale=NOISE[:, :1, 0]), ("b", "c"): joint}
        pixels = gathered(NET, measurements=CUBE.chunk(lat=2), groups=groups, prior=prior, noise=opaque)
        assert pixels.varies("prior") and not pixels.varies("noise")
        fit_pixels(call, NET, pixels, in_one_block=in_one_block).x.compute(scheduler="synchronous")
        assert [len(own[0]) for own in seen] == ([0, 24] if in_one_block else [0, 12, 12])
        y, labels, means, scales = map(np.concatenate, zip(*seen, strict=True))
        rows = [int(label.split()[1]) for label in labels]
        assert np.array_equal(y, flat(Y)[rows, 0]) and np.array_equal(means, flat(X)[rows, 0])
        assert np.allclose(scales, NOISE[:, 0, 0].repeat(6)[rows]) and sorted(rows) == list(range(24))


class TestDask:
    @pytest.mark.parametrize("is_labelled", [False, True])
    def test_nothing_is_computed_at_the_call_and_each_block_once(self, is_labelled, fitted_rows):
        loads = []
        y = da.from_array(Y, (2, 3, 5)).map_blocks(lambda block: loads.append(1) or block, meta=Y[:0])
        noise, held = abs(y).mean(axis=(0, 1)) / 50, da.from_array(X[..., 0], 5)
        if is_labelled:
            y, noise, held = image(y, band=BANDS), xr.DataArray(noise, {"band": BANDS}), image(held)
        with never_computes():
            fit = fi.fit(NET, y, noise=noise, fixed={"a": held})
            wanted = fit.x, fit.verdict, fit.y, *fit.interval(0.5), *[fit.to_dataset()] * is_labelled
            others = fi.invert(NET, y, fixed={"a": held}).to_dataset(), NET(fit.x), NET.jacobian(fit.x), repr(fit)
        assert sum(fitted_rows) == len(loads) == 0 and others[2].shape == (4, 6, 5, 3) and fit.covariance is None
        found = dask.compute(*wanted, scheduler="synchronous")
        assert sorted(fitted_rows) == [0, 6, 6, 6, 6] and len(loads) == 4
        expected = fi.fit(NET, Y, noise=np.asarray(noise), fixed={"a": X[..., 0]})
        assert all(map(np.array_equal, found, (expected.x, expected.verdict, expected.y, *expected.interval(0.5))))
        assert np.array_equal(fit.compute()[1].x, expected.x[1]) and np.array_equal(others[1].compute(), expected.y)

    def test_an_inversion_is_planned_once(self, monkeypatch):
        plans, sizes, make, call = [], [], Planner.__init__, fi.Inverter.__call__
        monkeypatch.setattr(Planner, "__init__", lambda *given, **more: plans.append(1) or make(*given, **more))
        monkeypatch.setattr(
            fi.Inverter, "__call__", lambda own, y, **more: sizes.append(len(y)) or call(own, y, **more)
        )
        fi.invert(NET, image(EXACT, band=BANDS).chunk(lat=2, lon=2), bounds=(-1, 1)).to_dataset().compute(
            scheduler="synchronous"
        )
        assert len(plans) == 1 and sum(sizes) == 24

    def test_a_square_block_of_deviations_is_no_covariance(self):
        noise = np.tile(np.eye(5) * 0.02 + 0.01, (2, 1))
        lazy = fi.fit(NET, da.from_array(flat(Y)[:10], 5), noise=noise)
        assert_same(lazy, fi.fit(NET, flat(Y)[:10], noise=noise), (10,))

    def test_blocks_of_unknown_size_and_empty_ones(self):
        y, kept = da.from_array(Y, (1, 4, 5)), np.array([True, False, True, True])
        lazy = fi.fit(NET, y[da.from_array(kept, 1)], noise=NOISE[:1])
        expected = fi.fit(NET, flat(Y[kept]), noise=np.tile(NOISE[0], (3, 1)))
        assert_same(lazy, expected, (3, 6))
        assert_same(lazy.compute(), expected, (3, 6))

    def test_what_a_lazy_call_refuses(self):
        y = da.from_array(Y, 2)
        for ask, error, message in [
            (lambda: fi.fit(NET, y, time_limit=1), ValueError, "no time_limit"),
            (lambda: fi.invert(NET, y, time_limit=1), ValueError, "no time_limit"),
            (lambda: fi.invert(NET, y, out=fi.invert(NET, Y)), ValueError, "leave out `out`"),
            (lambda: fi.fit(NET, y, noise=-1), ValueError, "must be positive"),
            (lambda: fi.fit(NET, y).interval(2), ValueError, "between 0 and 1"),
            (lambda: fi.fit(NET, y).plot, AttributeError, r"compute\(\)"),
            (lambda: fi.fit(NET, y)[0], TypeError, r"compute\(\)"),
            (lambda: bool(fi.fit(NET, y)), TypeError, "neither true nor false"),
        ]:
            with never_computes(), pytest.raises(error, match=message):
                ask()

    @pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
    def test_on_a_cluster(self, processes):
        cube, options = CUBE.assign_coords(c=image(X[..., 2])), {"x0": image(X / 2, input=INPUTS)}
        expected = [call(NET, cube, **options).to_dataset() for call in (fi.fit, fi.invert)]
        local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=2, threads_per_worker=1, processes=processes, **local):
            found = dask.compute(*(call(NET, cube.chunk(2), **options).to_dataset() for call in (fi.fit, fi.invert)))
        for own, wanted in zip(found, expected, strict=True):
            xr.testing.assert_identical(own, wanted)


@pytest.mark.parametrize("seed", range(40))
def test_any_order_chunks_labels_and_options_give_the_flat_call_s_bits(seed):
    random = np.random.default_rng(seed)
    # Lengths of 3 and 5 are also those of the columns.
    sizes = {dim: int(random.choice([1, 2, 3, 5])) for dim in ["t", "y", "x"][: random.integers(1, 4)]}
    coords, shape = {dim: 10 + random.permutation(n) for dim, n in sizes.items()}, tuple(sizes.values())
    x = random.uniform(-0.6, 0.6, (*shape, 3))

    def both(values, labels=(), is_first=False):
        """As the call gets it, and as flat rows."""
        array = xr.DataArray(values, coords | ({"column": list(labels)} if labels else {}))
        if not is_first:
            array = array.isel({dim: 0 for dim in list(sizes)[1:] if random.random() < 0.3}, drop=True)
        rows = array.variable.set_dims(sizes | ({"column": len(labels)} if labels else {})).values
        if labels and random.random() < 0.5:
            array = array.reindex(column=[*labels, "spare"])
        array = array.isel(
            {dim: random.permutation(n) for dim, n in array.sizes.items() if not (is_first and dim in sizes)}
        )
        order = list(random.permutation(array.dims))
        own = iter(sizes)
        array = array.transpose(*(next(own) if is_first and dim in sizes else dim for dim in order))
        if random.random() < 0.4:
            array = array.chunk({dim: int(random.integers(1, 4)) for dim in array.dims})
        return array.to_dataset("column") if labels and random.random() < 0.3 else array, flat(rows, shape)

    y = NET(x) + (is_fit := seed % 2) * random.normal(0, 0.02, (*shape, 5))
    y[random.random(shape) < 0.1] = np.nan
    makers = {
        "x0": lambda: both(x / 2, INPUTS),
        "noise" if is_fit else "near": lambda: both(abs(y) / 50 + 0.01, BANDS) if is_fit else both(x / 3, INPUTS),
        "fixed": lambda: [{"b": own} for own in both(x[..., 1])],
        "bounds": lambda: [(own, 1) for own in both(x - 0.3, INPUTS)],
    }
    pairs = {name: make() for name, make in makers.items() if random.random() < 0.6}
    targets, call = both(y.astype(random.choice(["f4", "f8"])), BANDS, is_first=True), (fi.invert, fi.fit)[is_fit]
    with never_computes():
        found = call(NET, targets[0], **{name: pair[0] for name, pair in pairs.items()})
    assert_same(found, call(NET, targets[1], **{name: pair[1] for name, pair in pairs.items()}), shape)
    assert found.x.dims == (*sizes, "input") and all(np.array_equal(found.x[dim], coords[dim]) for dim in sizes)
