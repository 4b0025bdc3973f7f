import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import Model, same_rows

import fastinv as fi

pytestmark = pytest.mark.any_path

MODEL = Model.random((3, 6, 2), last="identity")
NET = MODEL.net.with_names(inputs=["a", "b", "c"], outputs=["heat", "cost"])
Y = MODEL(MODEL.inputs(5, 0.5))
each_library = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@each_library
def test_columns_match_by_name_and_the_rest_is_carried(frame):
    targets = frame({"id": list("vwxyz"), "COST ": Y[:, 1], "a": np.arange(5) / 9, "heat": Y[:, 0]})
    table = fi.invert(NET, targets).to_frame()
    assert type(table) is frame
    assert list(table.columns)[:9] == ["id", "COST ", "a_given", "heat", "a", "b", "c", "status", "residual"]
    assert list(table.columns)[9:] == [*(f"{name}_reached" for name in NET.output_names), "out_of_reach"]
    np.testing.assert_array_equal(table[["a", "b", "c"]].to_numpy(), fi.invert(NET, Y, fixed={"a": np.arange(5) / 9}).x)
    assert list(table["status"]) == ["SOLVED"] * 5


@each_library
def test_a_bad_cell_marks_only_its_row(frame):
    cells = [str(Y[0, 0]), "oops", None, str(Y[3, 0]), str(Y[4, 0])]
    assert fi.invert(NET, frame({"heat": cells, "cost": Y[:, 1]})).status.tolist() == [0, 4, 4, 0, 0]


@each_library
def test_wrong_names_are_never_matched_by_position(frame):
    with pytest.raises(ValueError, match="found no 'heat' among 'warmth', 'cost'"):
        fi.invert(NET, frame({"warmth": Y[:, 0], "cost": Y[:, 1]}))


@each_library
def test_without_names_columns_match_by_position(frame):
    assert fi.invert(MODEL.net, frame({"id": list("vwxyz"), "p": Y[:, 0], "q": Y[:, 1]})).success.all()
    assert fi.invert(NET, frame(Y)).success.all()


def test_an_index_a_labelled_row_and_named_bounds():
    targets = pd.DataFrame({"cost": Y[:, 1], "heat": Y[:, 0]}, index=[9, 7, 7, 1, 0])
    assert fi.invert(NET, targets).to_frame().index.equals(targets.index)
    for row in (targets.iloc[0], dict(targets.iloc[0])):
        np.testing.assert_array_equal(fi.invert(NET, row).x, fi.invert(NET, Y[0]).x)
    x = fi.invert(NET, targets, bounds={"B": (0.25, 0.25), 2: (None, -0.1)}).x
    assert np.all(x[:, 1] == 0.25) and np.all(x[:, 2] <= -0.1)
    outputs = ["y0_wanted", "y1_wanted", "y0_reached", "y1_reached", "out_of_reach"]
    assert list(fi.invert(MODEL.net, Y).to_frame().columns) == ["x0", "x1", "x2", "status", "residual", *outputs]


@each_library
def test_an_unnamed_network_takes_the_names_of_its_data(frame, tmp_path):
    x = MODEL.inputs(20, 0.5)
    columns = dict(zip("pqr", x.T, strict=True))
    fi.load(MODEL.net, data=frame({"id": ["row"] * 20, **columns})).save(tmp_path / "net.npz")
    for net in (MODEL.net.with_data(frame(columns)), fi.load(tmp_path / "net.npz")):
        assert net.input_names == ("p", "q", "r")
        np.testing.assert_array_equal(net(frame({name: columns[name] for name in "rpq"})), net(x))
        np.testing.assert_array_equal(net(frame(x)), net(x))
        np.testing.assert_array_equal(net(frame({f"x{i}": x[:, i] for i in (2, 0, 1)})), net(x))
        assert np.all(fi.invert(net, Y, fixed={"x1": 0.25, "R": 0.5}).x[:, 1:] == [0.25, 0.5])
        for labels in ("uvw", "pvr", "rvp"):
            with pytest.raises(ValueError, match=r"found no .*'q'"):
                net(frame(dict(zip(labels, x.T, strict=True))))
    assert MODEL.net.with_data(frame(x)).input_names is None
    assert NET.with_data(frame(dict(zip("cba", x.T, strict=True)))).input_names == ("a", "b", "c")


@each_library
def test_numbered_columns_match_by_their_numbers(frame):
    x = MODEL.inputs(5, 0.5)
    np.testing.assert_array_equal(MODEL.net(frame({f"x{i}": x[:, i] for i in (2, 0, 1)})), MODEL.net(x))
    assert np.array_equal(fi.invert(MODEL.net, frame({"y1": Y[:, 1], "y0": Y[:, 0]})).x, fi.invert(MODEL.net, Y).x)


def test_a_series_of_fixed_values_acts_as_the_dict():
    for values in ({"c": 1}, {"c": 0}, {"C": 0.25, "a": 1}, {"c": True}, {2: 0.5}):
        assert same_rows(fi.invert(NET, Y, fixed=pd.Series(values)), fi.invert(NET, Y, fixed=values))
    with pytest.raises(ValueError, match="found no 'flag'"):
        fi.invert(NET, Y, fixed=pd.Series({"flag": 1}), near=np.zeros(3))
    named = fi.invert(NET, Y, fixed=["c"], near=np.zeros(3))
    for keys in (["c"], [2], [False, False, True], {"c": True, "a": False, "b": False}):
        assert same_rows(fi.invert(NET, Y, fixed=pd.Series(keys), near=np.zeros(3)), named)


@pytest.mark.parametrize("net", [NET, MODEL.net])
def test_options_in_a_series_go_by_their_labels(net):
    first, _, last = net.input_names or ["x0", "x1", "x2"]
    for option, values in (("step", {last: 0.5}), ("cost", {last: 1.0, first: -2.0}), ("metric", {last: 9.0})):
        given = {"near": np.zeros(3), "bounds": (-2, 2)}
        by_dict = fi.invert(net, Y, **given, **{option: values})
        assert same_rows(fi.invert(net, Y, **given, **{option: pd.Series(values)}), by_dict)
    backwards = pd.Series([0.5, 0.25], (net.output_names or ["y0", "y1"])[::-1])
    assert fi.invert(net, Y, tol=backwards).tol.tolist() == [0.25, 0.5]
    assert np.array_equal(net.with_scaling(output_scale=backwards)(np.ones(3)), net(np.ones(3)) * [0.25, 0.5])


@pytest.mark.parametrize("labels", [list("vwxyz"), range(5), [3, 1, 4, 9, 5]])
def test_rows_are_paired_by_their_labels(labels):
    x, order = MODEL.inputs(5, 0.5, seed=7), [4, 1, 0, 2, 3]
    targets, rows = pd.DataFrame(Y, labels, ["heat", "cost"]), pd.DataFrame(x, labels, list("abc"))
    mixed = rows.iloc[order]
    for wanted in (targets, fi.at_least(targets), {"heat": targets["heat"]}, {"cost": fi.at_most(targets["cost"])}):
        for ask in (
            lambda x: {"near": x},
            lambda x: {"x0": x},
            lambda x: {"fixed": {"a": x["a"]}},
            lambda x: {"fixed": x[["b"]]},
            lambda x: {"bounds": (x - 1, x + 1)},
            lambda x: {"bounds": {"c": (x["c"], None)}},
        ):
            result = fi.invert(NET, wanted, **ask(mixed))
            assert same_rows(result, fi.invert(NET, wanted, **ask(rows)))
            assert list(result.to_frame().index) == list(labels)
    fits = [fi.fit(NET, targets, noise=0.1, fixed={"a": given["a"]}).x for given in (rows, mixed)]
    assert np.array_equal(fits[0], fits[1]) and np.array_equal(fits[1][:, 0], x[:, 0])
    assert same_rows(fi.invert(NET, targets, near=rows.reset_index(drop=True)), fi.invert(NET, Y, near=x))


def test_a_table_keeps_the_index_of_near():
    near = pd.DataFrame(MODEL.inputs(3, 0.5), ["ann", "bo", "cy"], list("abc"))
    for wanted in (Y[:3], Y[0], {"heat": fi.at_least(0.1)}):
        assert list(fi.invert(NET, wanted, near=near).to_frame().index) == ["ann", "bo", "cy"]
    assert list(fi.several(NET, Y[:3], 2, near=near).to_frame().index) == ["ann", "ann", "bo", "bo", "cy", "cy"]
    assert list(fi.invert(NET, Y[:3], near=near.iloc[0]).to_frame().index) == [0, 1, 2]
