"""Picking a result's rows, and showing it."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastinv as fi

pytestmark = pytest.mark.any_path

ODD = "<b>$\\debt_$</b>"
NET = fi.Network.from_arrays([[[1, 0.9, 0, 0.8], [0, 1, 0, 0]]], None, ["identity"])
NET = NET.with_names(inputs=["net_pay", ODD, "p", "q"], outputs=["score", "<i>$\\y$"])
NET = NET.with_categories({"job": {"none": "p", "<script>": "q"}})
PEOPLE = pd.DataFrame({"net_pay": [0.0, 0.5, 0.1], ODD: 0.0, "job": "none"}, index=["ann", "<bo>", "cy"])
BOUNDS = {0: (0, 1), 1: (0, 1)}
WANTED = pd.DataFrame({"score": [1.0, 9.0, 0.5], "<i>$\\y$": 0.25, "note": list("abc")}, index=[7, 8, 9])


def explained():
    return fi.several(NET, {0: fi.at_least(0.85)}, 3, near=PEOPLE, max_changes=1, bounds=BOUNDS)


@pytest.mark.parametrize("rows", [1, -1, slice(1, None), [2, 0, 2], np.array([True, False, True]), []], ids=str)
def test_rows_are_picked_as_numpy_picks_them(rows):
    whole = fi.invert(NET, WANTED, bounds=BOUNDS)
    part = whole[rows]
    for name in ("x", "y", "status", "residual", "stop", "steps", "cost", "success"):
        np.testing.assert_array_equal(getattr(part, name), getattr(whole, name)[rows], strict=name in "xy")
    pd.testing.assert_frame_equal(
        part.to_frame(), whole.to_frame().iloc[np.atleast_1d(np.arange(3)[rows])], check_dtype=False
    )
    assert "<table>" in part._repr_html_() and len(pickle.loads(pickle.dumps(part))) == len(part)


def test_a_picked_row_keeps_its_proof_and_its_origin():
    assert fi.invert(NET, pl.DataFrame(WANTED.to_dict("list")), bounds=BOUNDS)[1].proof().check()
    result = explained()
    assert result[1].x.shape == (3, 3) and result[:, 0].x.shape == (3, 3) and len(list(result)) == 3
    assert (
        result[1, 2].changes() == result[1].changes(2) == result.changes(5) and result[1, 2].status is fi.Status.SOLVED
    )
    assert result[result.success].to_frame().index.tolist() == ["ann"] * 2 + ["<bo>"] * 3 + ["cy"] * 3


def test_bad_indexes_are_refused():
    result = explained()
    for rows, error in [(3, IndexError), ("job", TypeError), ((0, 0, 0), IndexError)]:
        with pytest.raises(error):
            result[rows]
    with pytest.raises(TypeError, match="single target"):
        result[0, 0][0]


def test_the_table_shows_changes_and_keeps_text_as_text():
    page = explained()._repr_html_()
    assert set(re.findall(r"</?(\w+)", page)) == {"pre", "table", "tr", "th", "td"}
    assert "<td>none → &lt;script&gt;</td>" in page and "<th>net_pay</th>" in page and "&lt;bo&gt;" in page


def test_a_large_result_shows_its_beginning():
    wide = fi.Network.from_arrays([np.ones((1, 100))], None, ["identity"])
    page = fi.invert(wide, np.ones((5000, 1)))._repr_html_()
    assert page.count("<tr>") == 21 and "20 of 5,000 answers and 16 of 100 inputs" in page


def test_places_left_empty_are_not_called_failures():
    text = repr(fi.several(NET, {0: fi.at_least(0.95)}, 4, near=PEOPLE[:1], max_changes=1, bounds=BOUNDS))
    assert "1 target, up to 4 answers each" in text and "3 places are empty" in text and "missed" not in text


def drawn(result):
    figure = result.plot()
    figure.set_dpi(20)
    assert figure._repr_png_().startswith(b"\x89PNG")
    return figure.axes[0]


def test_the_plot_suits_the_question():
    one = drawn(explained()[1])
    np.testing.assert_allclose([bar.get_width() for bar in one.patches], [0.35, 0.35 / 0.9, 1], rtol=1e-3)
    assert " none → <script> " in [text.get_text() for text in one.texts]
    many = drawn(fi.invert(NET, {0: np.linspace(0.1, 0.5, 30)}, near=PEOPLE[:1], max_changes=1))
    assert [label.get_text() for label in many.get_yticklabels()] == ["net_pay (100%)"]


def panels(result):
    return {own.get_ylabel() or own.get_title("left"): own for own in drawn(result).figure.axes}


def test_a_few_answers_are_drawn_in_the_users_units():
    net = NET.with_data([[0, 0, 0], [1, 1, 1], [0.2, 0.1, 0]])
    result = fi.several(net, {0: 1.0}, 3)
    strips = panels(result)
    assert list(strips) == ["score", "net_pay", ODD, "job"] and np.ptp(strips["score"].get_xlim()) > 1e-3
    assert [line.get_xdata()[0] for line in strips["net_pay"].lines] == [*result.x[:, 0], 0, 1]
    assert [label.get_text() for label in strips["job"].get_xticklabels()] == ["none", "<script>"]
    missed = panels(fi.invert(NET, WANTED, bounds=BOUNDS))["score"].lines
    assert missed[1].get_label() == "row 8, UNREACHABLE" and missed[3].get_xdata().tolist() == [1, 9, 0.5]


def test_many_answers_are_drawn_against_their_target():
    scores = np.linspace(0.1, 0.7, 30)
    result = fi.invert(NET, {0: scores}, bounds=BOUNDS, cost={"net_pay": 2, ODD: 1})
    shown = panels(result)
    np.testing.assert_array_equal(shown["cost"].collections[0].get_offsets(), np.c_[scores, result.cost])
    np.testing.assert_array_equal(shown[ODD].collections[0].get_offsets(), np.c_[scores, result.x[:, 1]])


def test_paths_are_drawn_step_by_step():
    result = fi.follow(NET, {0: [0.1, 0.7, 0.2, 0.6, 9, 0.5]}, path=[0, 1] * 3, x0=[0, 0, 0], bounds=BOUNDS)
    first, second = panels(result)["net_pay"].lines[:2]
    np.testing.assert_array_equal(first.get_xydata(), np.c_[[0, 1], result.x[[0, 2], 0]])
    np.testing.assert_array_equal(second.get_xydata(), np.c_[[0, 1, 2], result.x[1::2, 0]])
    np.testing.assert_array_equal(panels(result[1::2])["net_pay"].lines[0].get_xydata(), second.get_xydata())


def test_results_with_little_to_show_are_drawn():
    assert drawn(fi.invert(NET, {0: fi.at_least(-1)}, near=PEOPLE)).get_title() == "No change is needed"
    assert drawn(fi.invert(NET, np.full((2, 2), np.nan))).get_title() == "No answers"
    assert drawn(fi.invert(NET, np.empty((0, 2)))).get_title() == "No answers"
    assert "score, maximised" in panels(fi.invert(NET, maximize=0, bounds=BOUNDS))
