"""A quick call gives what the general one does. A time limit that is never reached forces the general one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import Model, each_dtype

import fastinv as fi
from fastinv._api._fitting._engine import FitEngine
from fastinv._runtime._engine import Engine

MODEL = Model.random((3, 12, 2), last="identity")
NET = MODEL.net.with_names(inputs=list("abc"), outputs=list("uv")).with_data(MODEL.inputs(50))
U, V = MODEL([0.1, 0.2, 0.3]).tolist()
ROW = pd.DataFrame({"u": [U], "v": [V]}, index=["first"])
PLAIN = [[U, V], (U, 0), [9, 9], [U, np.nan], {"v": V, "u": U}, ROW.iloc[0], ROW, pl.from_pandas(ROW)]
OTHERS = [
    *([U], [U, None], [U, "v"], [True, False], np.zeros(3), np.float32([U, V]), [np.float32(U), np.float32(V)]),
    *({"u": U}, {"u": U, "w": V}, {"u": U, "v": fi.at_least(V)}, {"u": [U], "v": V}, ROW.iloc[0][::-1]),
    *(ROW[["v", "u"]], ROW.astype("float32"), ROW.assign(v=0), ROW.assign(a=0.1), ROW.assign(a=0.1).set_index("a")),
    *(pl.DataFrame({"u": [U], "v": [None]}, {"u": pl.Float64, "v": pl.Float64}), pl.DataFrame({"u": [U], "v": [0]})),
]
KNOWN = [{}, {"x0": [0, 0.1, 0]}, {"fixed": {"a": 0.1, "c": 0.3}}, {"x0": {"c": 0.3, "a": 0, "b": 1}, "fixed": ["c"]}]
FAULTY = [
    *({"x0": [0, 1]}, {"x0": [0, np.nan, 0]}, {"x0": [1, 0, 0], "fixed": ["a"]}, {"fixed": {"a": 0, 0: 0}}),
    *({"fixed": {"a": value}} for value in (9.0, 2.0000001, np.nan, np.inf, 1, True, "1")),
    *({"fixed": {"z": 0.0}}, {"fixed": ["a"]}, {"fixed": {}}),
]


def seen(call, *arguments, **options):
    try:
        result = call(*arguments, **options)
    except (ValueError, TypeError) as error:
        return repr(error)
    table = result.to_frame()
    return result.x.shape, result.x.tobytes(), repr(result), type(table), repr(table), repr(table.dtypes)


@pytest.mark.parametrize("options", [*KNOWN, {"near": [1, 0, 0]}, *FAULTY], ids=str)
@pytest.mark.parametrize("bounds", [None, (-2, 2)])
def test_inverting_one_row(options, bounds):
    inverter = fi.Inverter(NET, bounds=bounds)
    for targets in (np.array([U, V]), np.float32([U, V])):
        inverter(targets), inverter(targets, fixed={0: 0.0})
    for targets in [[U, V], ROW, np.float32([U, V])] if options in FAULTY else PLAIN + OTHERS:
        assert seen(inverter, targets, **options) == seen(inverter, targets, time_limit=1e6, **options), targets


@pytest.mark.parametrize("options", KNOWN + FAULTY, ids=str)
@pytest.mark.parametrize("planned", [{}, {"bounds": (-2, 2), "fixed": {"b": 0.2}, "keep": 2}])
def test_fitting_one_row(options, planned):
    fitter = fi.Fitter(NET, noise=0.01, **planned)
    for measured in [[U, V]] if options else PLAIN + OTHERS:
        assert seen(fitter, measured, **options) == seen(fitter, measured, time_limit=1e6, **options), measured


@pytest.mark.parametrize("options", KNOWN, ids=str)
def test_plain_rows_are_not_posed(options, monkeypatch):
    fitter = fi.Fitter(NET, noise=0.01)
    fi.invert(NET, [U, V])
    monkeypatch.setattr(Engine, "pose", None)
    monkeypatch.setattr(FitEngine, "__call__", None)
    assert all(fi.invert(NET, targets, **options).success for targets in [PLAIN[0], *PLAIN[4:]])
    assert fitter({"u": U, "v": V}, **options).success


def test_labels_of_levels_are_not_taken_for_positions():
    inverter = fi.Inverter(NET.with_data([[1, 0, 0], [0, 1, 1]]).with_categories({"k": {1: "a", 0: "b"}}))
    for options in 2 * [{"fixed": {"k": 1}}, {"near": {"k": 1, "c": 0.5}}]:
        assert seen(inverter, [U, V], **options) == seen(inverter, [U, V], time_limit=1e6, **options)


def test_a_result_keeps_its_own_frame():
    inverter, row = fi.Inverter(NET), ROW.reset_index(drop=True)
    expected, result = inverter(row).to_frame(), inverter(row)
    row.iloc[0, 0], row.index.name = 5, "edited"
    pd.testing.assert_frame_equal(result.to_frame(), expected)


@each_dtype
@pytest.mark.parametrize("count", [None, 2])
def test_rows_are_picked_as_numpy_picks_them(count, dtype):
    y = MODEL(MODEL.inputs(7)).astype(dtype)
    result = fi.several(NET, y, count) if count else fi.invert(NET, y)
    for key in (0, -2, np.uint8(6), True, slice(None, None, -2), slice(2, 99), slice(5, 1)):
        np.testing.assert_array_equal(result[key].x, result.x[key], strict=True)
    with pytest.raises(IndexError, match="index -8 is out of bounds for axis 0 with size 7"):
        result[-8]
