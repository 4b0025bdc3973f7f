"""Labels are matched, or the call is refused: in every container, for rows and columns, and in every argument."""

from collections import namedtuple

import dask.array
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import Model

import fastinv as fi

pytestmark = pytest.mark.any_path

MODEL = Model.random((3, 6, 2), last="identity")
INPUTS, OUTPUTS = ["a", "b", "c"], ["heat", "cost"]
NET = MODEL.net.with_names(inputs=INPUTS, outputs=OUTPUTS)
INVERTER = fi.Inverter(NET)
SQUARE = Model.random((3, 3)).net.with_names(inputs=INPUTS)
SUM = fi.Network.from_arrays([[[1, 1]]], activations="identity").with_names(inputs=["a", "b"], outputs=["y"])


def xarray():
    return pytest.importorskip("xarray")


def data_array(frame):
    return xarray().DataArray(frame.rename_axis(index="who", columns="what"))


def named_tuples(frame):
    return list(frame.itertuples(index=False))


# These keep the labels of the rows.
INDEXED = {
    "pandas": lambda frame: frame,
    "arrow with an index": lambda frame: pa.table(frame),
    "dask": lambda frame: dd.from_pandas(frame, 2, sort=False),
    "data array": data_array,
    "transposed": lambda frame: data_array(frame).T,
    "lazy data array": lambda frame: data_array(frame).chunk(),
    "dataset": lambda frame: frame.rename_axis(index="who").to_xarray() if xarray() else None,
}
PLAIN = {
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "lazy polars": lambda frame: pl.LazyFrame(frame.to_dict("list")),
    "polars struct": lambda frame: pl.DataFrame(frame.to_dict("list")).to_struct(),
    "arrow": lambda frame: pa.table(frame.to_dict("list")),
    "record batch": lambda frame: pa.record_batch(frame.to_dict("list")),
    "structured": lambda frame: np.asarray(frame.to_records(index=False)),
    "record array": lambda frame: frame.to_records(index=False),
    "named tuples": named_tuples,
    "dicts": lambda frame: frame.to_dict("records"),
    "series in a list": lambda frame: [row for _, row in frame.iterrows()],
}
CONTAINERS = INDEXED | PLAIN
VECTORS = {
    "series": lambda series: series,
    "data array": lambda series: xarray().DataArray(series.rename_axis("what")),
    "other coordinate": lambda series: xarray().DataArray(series.values, {"n": ("what", list(series.index))}, "what"),
    "named tuple": lambda series: namedtuple("Row", series.index)(*series),
    "record": lambda series: series.to_frame().T.to_records(index=False)[0],
    "one row": lambda series: series.to_frame().T,
    "one row of arrow": lambda series: pa.table(series.to_frame().T.to_dict("list")),
}


def calls(x, y):
    """`first` wraps the argument whose order the answers have, and `t` any other."""
    low, high, held = x - 0.3, x + 0.3, x[["b"]]
    many = pd.DataFrame(MODEL.inputs(12, 0.5, seed=3), [f"v{k}" for k in range(12)], INPUTS)
    seen = pd.DataFrame(NET(many) + 0.01 * many.to_numpy()[:, :2], many.index, OUTPUTS)
    return {
        "forward": lambda first, t: NET(first(x)),
        "jacobian": lambda first, t: NET.jacobian(first(x)),
        "with_data": lambda first, t: NET.with_data(first(x)).data,
        "load": lambda first, t: fi.load(NET, data=first(x)).data,
        "near and x0": lambda first, t: fi.invert(NET, first(y), near=t(x / 2), x0=t(x / 3)).x,
        "bounds": lambda first, t: fi.invert(NET, first(y), bounds=(t(low), t(high))).x,
        "ranges": lambda first, t: fi.invert(NET, fi.between(first(y), t(y + 0.1)), near=t(x / 2)).x,
        "held column": lambda first, t: fi.invert(NET, first(y.join(held))).x,
        "named in fixed": lambda first, t: fi.invert(NET, first(y), near=t(x), fixed=["a"]).x,
        "inverter": lambda first, t: INVERTER(first(y)).x,
        "several": lambda first, t: fi.several(NET, first(y.join(held)), 2, near=t(x / 2)).x,
        "follow": lambda first, t: fi.follow(NET, first(y.join(held)), x0=t(x)).x,
        "refine": lambda first, t: fi.refine(NET, lambda at: NET(at) + 0.01, first(y.join(held)), x0=t(x)).x,
        "fit": lambda first, t: fi.fit(NET, first(y.join(held)), noise=t(abs(y) + 0.1), x0=t(x / 2)).x_std,
        "validation": lambda first, t: fi.fit(NET, first(y.join(held)), validation=(first(many), t(seen))).x_std,
        "iterate": lambda first, t: fi.iterate(SQUARE, first(x), 3).radius,
    }


def table(n_rows, seed):
    x = pd.DataFrame(MODEL.inputs(n_rows, 0.5, seed=seed), [f"p{k}" for k in range(n_rows)], INPUTS)
    return x, pd.DataFrame(NET(x), x.index, OUTPUTS)


def positional(frame):
    """The reference: a plain array, unless a column holds an input."""
    return frame.reset_index(drop=True) if "b" in frame and "heat" in frame else frame.to_numpy()


@pytest.mark.parametrize("seed", range(len(CONTAINERS)))
def test_any_order_in_any_container_gives_the_same_answers(seed):
    random, names = np.random.default_rng(seed), list(CONTAINERS)
    # With 2 or 3 rows, some tables are square.
    x, y = table(2 + seed % 3, seed)
    # After a first call, arrays take a quicker path.
    INVERTER(np.zeros(2))

    def shuffled(frame, name):
        return CONTAINERS[name](frame.iloc[:, random.permutation(frame.shape[1])])

    def other(frame):
        name = random.choice(names if names[seed] in INDEXED else list(PLAIN))
        return shuffled(frame.iloc[random.permutation(len(frame))] if name in INDEXED else frame, name)

    for name, call in calls(x, y).items():
        try:
            found = call(lambda frame: shuffled(frame, names[seed]), other)
        except TypeError as error:
            assert names[seed] == "dask" and ("map_partitions" in str(error) or "in memory" in str(error))
            continue
        np.testing.assert_array_equal(found, call(positional, positional), name)


@pytest.mark.parametrize("container", VECTORS)
def test_options_go_by_their_labels(container):
    def backwards(values, names=INPUTS):
        return VECTORS[container](pd.Series(values, names, float)[::-1])

    y, point = NET([0.1, 0.2, 0.3]), [0.2, -0.1, 0.4]
    asks = [
        lambda v: fi.invert(NET, v(y, OUTPUTS), near=v(point), metric=v([1, 9, 4])).x,
        lambda v: fi.invert(NET, y, bounds=(v([-1, 0.1, -2]), v([1, 2, 0.35])), cost=v([1, -2, 3])).x,
        lambda v: fi.invert(NET, y, step=v([0, 0.25, 0.0]), tol=v([1e-3, 1e-2], OUTPUTS)).tol,
        lambda v: fi.invert(NET, y, step=v([0.25, 0, 0]), x0=v(point)).x,
        lambda v: fi.invert(NET, y, near=point, change=(v([-0.01, -1, -2]), v([0.01, 1, 2]))).x,
        lambda v: fi.invert(NET, y, constraints=[(v([1, 2, -1]), 0.2)]).x,
        lambda v: fi.invert(NET, fi.at_least(v(y, OUTPUTS)), near=point, input_error=v([0.05, 0, 0.01])).x,
        lambda v: fi.fit(NET, y, noise=v([0.1, 0.3], OUTPUTS), fixed={"a": 0.1}).x_std,
        lambda v: fi.null_space(NET, at=v(point)),
        lambda v: fi.iterate(SQUARE, point, 2, centre=v([1, 2, 3])).radius,
        lambda v: fi.contraction_sweep(SQUARE, v([1, 2, 3]), [1.0], centre=v(point)).norms,
        lambda v: NET.with_scaling(input_offset=v(point), output_scale=v([2, 3], OUTPUTS))(point),
    ]
    for ask in asks:
        expected = ask(lambda values, *_: np.array(values))
        np.testing.assert_allclose(np.ravel(ask(backwards)), np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow", "structured", "transposed"])
def test_matrices_go_by_their_labels(container):
    wrap, y = CONTAINERS[container], NET([0.1, 0.2, 0.3])
    matrix = pd.DataFrame([[1.0, 2, -1], [0, 1, 3]], ["mass", "heat"], INPUTS)
    ends = pd.Series({"heat": 5.0, "mass": 0.1}) if container in INDEXED else [0.1, 5]
    found = fi.invert(NET, y, constraints=[(wrap(matrix[["c", "a", "b"]]), fi.at_most(ends))])
    assert np.array_equal(found.x, fi.invert(NET, y, constraints=[(matrix.values, fi.at_most([0.1, 5]))]).x)
    assert fi.invert(NET, y, constraints=[(wrap(matrix[["c"]][:1]), -0.5)]).x[2] == pytest.approx(0.5)
    assert np.array_equal(fi.invert(NET, [y, y], fixed=wrap(matrix[["c"]])).x[:, 2], [-1, 3])
    assert np.array_equal(fi.diagnose(NET, wrap(pd.DataFrame([y[::-1]], ["p"], OUTPUTS[::-1]))).targets, [y])
    # With as many measurements as outputs, a covariance whose rows stayed would pass for a noise by row.
    covariance = pd.DataFrame([[0.04, 0.01], [0.01, 0.09]], OUTPUTS, OUTPUTS)
    options = {"measurements": pd.DataFrame([y, y], ["p", "q"], OUTPUTS), "fixed": {"a": 0.1}}
    expected = fi.fit(NET, noise=covariance.values, **options).x_std
    for given in [covariance.iloc[::-1, ::-1], *[covariance[::-1], covariance.T[::-1].T] * (container == "pandas")]:
        assert np.array_equal(fi.fit(NET, noise=wrap(given), **options).x_std, expected)


PEOPLE = pd.DataFrame({"a": [10.0, 20, 30], "b": 0.0}, ["ann", "bob", "cy"])
WANTED = pd.DataFrame({"y": [1.0, 2, 3]}, PEOPLE.index)
BY_ROW = {
    "near": lambda rows: fi.invert(SUM, WANTED, near=rows, fixed=["a"]),
    "x0 beside near": lambda rows: fi.invert(SUM, WANTED.values, near=PEOPLE, x0=rows),
    "fixed": lambda rows: fi.invert(SUM, WANTED["y"], fixed={"a": rows["a"]}),
    "bounds": lambda rows: fi.invert(SUM, {"y": WANTED["y"]}, bounds={"a": (rows["a"], None)}),
    "range": lambda rows: fi.invert(SUM, {"y": fi.between(WANTED["y"], rows["a"])}),
    "path": lambda rows: fi.follow(SUM, WANTED, path=rows["a"] > 10, x0=[0, 9]),
    "fit": lambda rows: fi.fit(SUM, WANTED, noise=0.1, fixed=rows[["a"]]),
    "noise": lambda rows: fi.fit(SUM, WANTED, noise=rows["a"].rename("y"), fixed={"a": 0}),
    "lazy": lambda rows: fi.invert(SUM, dask.array.ones((3, 1)), near=PEOPLE, x0=rows),
    "forward": lambda rows: namedtuple("Outputs", "x")(SUM({"b": WANTED["y"], "a": rows["a"]})),
}


@pytest.mark.parametrize("argument", BY_ROW)
def test_rows_with_other_labels_are_refused(argument):
    ask = BY_ROW[argument]
    for same in (PEOPLE[::-1], PEOPLE.reset_index(drop=True)):
        np.testing.assert_array_equal(ask(same).x, ask(PEOPLE).x)
    with pytest.raises(ValueError, match=r"cannot be paired: only .* has 'Ann', and only .* has 'ann'|'ann', and only"):
        ask(PEOPLE.rename({"ann": "Ann"})[::-1])
    with pytest.raises(ValueError, match="cannot be paired"):
        ask(PEOPLE.set_axis([7, 8, 9]))


def test_a_repeated_label_pairs_only_where_that_leaves_no_doubt():
    wanted, people = WANTED.set_axis(["ann", "bob", "ann"]), PEOPLE.set_axis(["ann", "bob", "ann"])
    assert fi.invert(SUM, wanted, near=people, fixed=["a"]).x[:, 0].tolist() == [10, 20, 30]
    assert fi.invert(SUM, wanted, near=PEOPLE.iloc[[1, 0, 0]], fixed=["a"]).x[:, 0].tolist() == [10, 20, 10]
    with pytest.raises(ValueError, match="several rows have the label 'ann'"):
        fi.invert(SUM, wanted, near=people.iloc[[2, 0, 1]])


def test_one_row_serves_all_whatever_its_label():
    for near in (PEOPLE.iloc[[1]], PEOPLE.iloc[1]):
        assert fi.invert(SUM, WANTED, near=near, fixed=["a"]).x[:, 0].tolist() == [20] * 3
    # As many rows as inputs must not make a labelled row pass for a column.
    assert fi.invert(SUM, WANTED[:2], near=PEOPLE.iloc[1][::-1], fixed=["a"]).x[:, 0].tolist() == [20] * 2


def test_without_names_the_arguments_still_agree_with_each_other():
    x, y = table(4, 0)
    expected = fi.fit(MODEL.net, y.values, noise=abs(y.values), fixed={0: 0.1}).x_std
    assert np.array_equal(fi.fit(MODEL.net, y, noise=abs(y)[OUTPUTS[::-1]], fixed={0: 0.1}).x_std, expected)
    ends = x.min(), x.max()[::-1]
    assert np.array_equal(*(fi.invert(MODEL.net, y, bounds=b).x for b in (ends, (x.min().values, x.max().values))))
    for labelled in (pd.DataFrame(x.values)[[2, 0, 1]], pd.Series([1.0, 2, 3])[::-1]):
        with pytest.raises(ValueError, match="positions in another order"):
            MODEL.net(labelled)


def test_a_table_of_answers_is_read_back_by_its_outputs():
    net = fi.Network.from_arrays([np.diag([2.0, 4])], activations="identity")
    record = pd.DataFrame({"x0": [7.0], "x1": 7.0, "y1": 8.0, "y0": 2.0})
    assert fi.invert(net, record).x.tolist() == [[1, 2]] and net(record).tolist() == [[14, 28]]


def test_xarray_s_dimensions_are_told_apart_or_refused():
    xr, (x, y) = xarray(), table(2, 0)
    measured, noise = xr.DataArray(y.values, dims=("pixel", "band")), np.array([[0.1, 0.2], [0.7, 0.4]])
    expected = fi.fit(NET, y, noise=noise, fixed={"a": 0}).x_std
    assert np.array_equal(fi.fit(NET, measured, noise=measured.copy(data=noise).T, fixed={"a": 0}).x_std, expected)
    by_pixel = fi.fit(NET, measured, noise=xr.DataArray([0.1, 0.2], dims="pixel"), fixed={"a": 0})
    assert np.array_equal(by_pixel.x_std, fi.fit(NET, y, noise=[[0.1], [0.2]], fixed={"a": 0}).x_std)
    with pytest.raises(ValueError, match="lies along 'pixel'"):
        fi.several(NET, measured, 2, near=xr.DataArray([0.1, 0.2], dims="pixel"))
    with pytest.raises(ValueError, match="cannot tell whether 'band' or 'pixel'"):
        fi.invert(NET, measured.assign_coords(band=["warmth", "price"]).T)
    with pytest.raises(ValueError, match="found no 'cost'"):
        fi.invert(NET, measured.assign_coords(band=["heat", "price"]).T)
    with pytest.raises(ValueError, match="along one dimension"):
        NET.with_data(xr.Dataset({"a": ("i", [1, 2]), "b": ("j", [1, 2]), "c": 0}))
    assert np.array_equal(fi.invert(NET, y[["cost"]].to_xarray()).x, fi.invert(NET, {"cost": y["cost"]}).x)
    assert np.array_equal(NET(x.to_xarray().isel(index=0)), NET(x)[0])


def test_labels_that_cannot_be_read_are_refused():
    class Sheet:
        columns = ("b", "a")

        def __array__(self, dtype=None, copy=None):
            return np.array([[1.0, 2]])

    class Streaming(Sheet):
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table({"b": [1.0], "a": [2.0]}).__arrow_c_stream__(requested_schema)

    assert SUM.with_formulas({"first": "a"})(Streaming()).tolist() == [[3, 2]]
    with pytest.raises(TypeError, match="cannot match the labels of a Sheet"):
        SUM(Sheet())
    with pytest.raises(TypeError, match="read_all"):
        SUM(pa.table(PEOPLE).to_reader())
    with pytest.raises(ValueError, match="same labels"):
        SUM([{"a": 1, "b": 2}, [1, 2]])
    with pytest.raises(ValueError, match="pass a pair"):
        fi.invert(SUM, [1], bounds=pd.DataFrame([[-5, -5], [5, 5]]))
    found = fi.invert(SUM, [9], bounds=pd.Series({"b": (4, 4), "a": (0, 9)}))
    assert found.x.round(3).tolist() == [5, 4]


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "structured", "data array"])
def test_editing_what_was_passed_leaves_the_table_alone(library):
    values, near = np.array([1.0, 2.0]), np.zeros((2, 2))
    given = {
        "pandas": lambda: pd.DataFrame({"y": values}, pd.Index(values, copy=False), copy=False),
        "polars": lambda: pl.DataFrame({"y": values}),
        "arrow": lambda: pa.table({"y": values}),
        "structured": lambda: values.view([("y", float)]),
        "data array": lambda: xarray().DataArray(values[:, None], {"band": ["y"]}, ("pixel", "band")),
    }[library]()
    results = [
        fi.invert(SUM, given, near=near),
        fi.several(SUM, given, 2, near=near),
        fi.follow(SUM, given, x0=near),
        fi.refine(SUM, SUM, given, near=near),
        fi.fit(SUM, given, noise=1, fixed={"a": 0}),
    ]
    before = [str(result.to_frame()) for result in results]
    values[:], near[:] = 99, 99
    if library == "pandas":
        given["more"], given.index.name = 0, "renamed"
    assert [str(result.to_frame()) for result in results] == before and "y" in results[0].to_frame().columns


def test_a_loop_may_reuse_its_point():
    inverter, near, results = fi.Inverter(SUM), np.zeros(2), []
    for _ in range(3):
        results.append(inverter(np.array([near.sum() + 2]), near=near))
        near[:] = results[-1].x
    assert [round(result.to_frame()["a_change"][0], 4) for result in results] == [1, 1, 1]


FLAGS = [True, None, False]


@pytest.mark.parametrize(
    "column",
    [
        pd.arrays.SparseArray([1, np.nan, 0], fill_value=0),
        pd.arrays.SparseArray(np.float32([1, np.nan, 0])),
        *(pd.array(FLAGS, dtype) for dtype in ("boolean", "bool[pyarrow]", object, "category")),
        *(pd.array([1, None, 0], dtype) for dtype in ("Int8", "Float32", "int64[pyarrow]", "category")),
        *(pd.array(["1", None, " 0"], dtype) for dtype in ("string", "string[pyarrow]", object, "category")),
        pd.array([np.True_, pd.NA, "0"], object),
        pd.array([1, [2], False], object),
        pd.array(["1", "2020_01", "0"], object),
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_kind_of_column_is_read_as_its_numbers(column):
    frame, expected = pd.DataFrame({"a": column, "b": 2.0}), [[3], [np.nan], [2]]
    for given in (frame, {"a": frame["a"], "b": 2}):
        np.testing.assert_array_equal(SUM(given), expected)
    np.testing.assert_array_equal(fi.invert(SUM, [5], fixed={"a": frame["a"]}).x[:, 0], [1, np.nan, 0])
    assert fi.invert(SUM, frame.rename(columns={"a": "y"})).to_frame()["status"].tolist()[1:] == ["INVALID", "SOLVED"]


def test_flags_and_gaps_of_other_libraries():
    masked = np.ma.array([(1, 2.0), (5, 2), (0, 2)], [("a", int), ("b", float)], mask=[(0, 0), (1, 0), (0, 0)])
    coded = pa.table({"a": pa.array([1.0, None, 0]).dictionary_encode(), "b": [2] * 3})
    for given in (pl.DataFrame({"a": FLAGS, "b": 2}), pa.table({"a": FLAGS, "b": [2] * 3}), coded, masked):
        np.testing.assert_array_equal(SUM(given), [[3], [np.nan], [2]])
    unnamed = fi.Network.from_arrays([[[1, 10]]], activations="identity")
    assert unnamed(pd.DataFrame({"name": ["ann"], "smokes": True, "age": 3})).tolist() == [[31]]


YEARS = pd.period_range("2020", periods=2, freq="Y")
TIMES = [YEARS, YEARS.to_timestamp(), pd.to_timedelta([1, 2], "s"), pd.CategoricalIndex(YEARS)]


@pytest.mark.parametrize("times", [*TIMES, YEARS.to_timestamp().tz_localize("UTC")], ids=lambda own: str(own.dtype))
def test_times_are_no_numbers_but_are_carried(times):
    frame = pd.DataFrame({"a": times, "b": 1.0})
    for given in (frame, {"a": frame["a"], "b": 1}, *([] if times.dtype == "category" else [pa.table(frame)])):
        with pytest.raises(ValueError, match="'a' holds times"):
            SUM(given)
    carried = frame.set_axis(["when", "y"], axis=1)
    pd.testing.assert_series_equal(fi.invert(SUM, carried).to_frame()["when"], carried["when"])


def test_a_pipeline_reads_flags_with_gaps_and_dates_as_it_does_itself():
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    people = pd.DataFrame({"smokes": [True, False, np.nan, False] * 5, "age": np.linspace(-1, 1, 20)})
    people["year"], people["seen"] = YEARS.take([0, 1] * 10), pd.date_range("2020", periods=20)
    columns = make_column_transformer((SimpleImputer(), ["smokes", "age"]), (OneHotEncoder(), ["year"]))
    model = make_pipeline(columns, MLPRegressor(hidden_layer_sizes=(3,), solver="lbfgs", tol=1, random_state=0))
    model.fit(people, people["age"])
    backwards = people.iloc[:, ::-1]
    nullable = backwards.astype({"smokes": "boolean"})
    for data in (backwards, nullable, dd.from_pandas(nullable)):
        net = fi.load(model, data=data)
        np.testing.assert_allclose(net(people.astype({"smokes": "boolean"}))[:, 0], model.predict(people), atol=1e-9)
        assert np.array_equal(net.data[:, 1], people["age"])
    with pytest.raises(ValueError, match="found no"):
        fi.load(model, data=people.set_axis(list("pqrs"), axis=1))


def test_a_date_is_one_label_however_it_is_written():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"])
    net = SUM.with_categories({"day": dict(zip(days.values.astype("M8[ns]"), "ab", strict=True))})
    for column in (days, days.as_unit("ns"), days.date, days.strftime("%Y-%m-%d")):
        assert net.with_data(pd.DataFrame({"day": column[::-1]})).data.tolist() == [[1], [0]]
