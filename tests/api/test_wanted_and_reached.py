"""What a result's tables and summary say of the targets."""

import numpy as np
import pandas as pd
import pytest

import fastinv as fi

pytestmark = pytest.mark.any_path

NET = fi.Network.from_arrays([[[1, 2], [1, -1]]], activations="identity")
NET = NET.with_names(inputs=["a", "b"], outputs=["sum", "gap"])
ABOVE = "sum is wanted above {}, the highest found within the bounds"


def wanted_in(frame):
    names = frame.columns[frame.columns.str.contains("_wanted|_at_")]
    return {name: frame[name].tolist() for name in names}


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([[1, 0], [2, 0.5]], {"sum_wanted": [1, 2], "gap_wanted": [0, 0.5]}),
        ({"sum": [1, 2], "gap": fi.at_most(0)}, {"sum_wanted": [1, 2], "gap_at_most": [0, 0]}),
        ({"gap": fi.between([0, 0.5], 0.5)}, {"gap_at_least": [0, 0.5], "gap_at_most": [0.5, 0.5]}),
        (fi.at_least([-np.inf, 0.5]), {"gap_at_least": [0.5]}),
        (pd.DataFrame({"sum": [1.0], "gap": 0.0}), {}),
    ],
)
def test_a_frame_has_what_was_wanted_and_what_was_reached(targets, expected):
    result = fi.invert(NET, targets, bounds=(0, 1))
    frame = result.to_frame()
    assert wanted_in(frame) == expected and set(frame["out_of_reach"]) == {""}
    np.testing.assert_array_equal(frame[["sum_reached", "gap_reached"]], np.atleast_2d(result.y))


def test_each_of_several_answers_has_its_own_target():
    frame = fi.several(NET, {"sum": [1, 9]}, 2, bounds=(0, 1)).to_frame()
    assert frame["sum_wanted"].tolist() == [1, 1, 9, 9] and frame["out_of_reach"][2] == ABOVE.format(3)
    np.testing.assert_allclose(frame["sum_reached"], [1, 1, 3, np.nan], atol=1e-5)


def test_a_probability_is_set_beside_a_probability():
    result = fi.invert(NET, fi.probability("gap", at_least=0.8, logits=True), near=[0, 0])
    row = result.to_frame().iloc[0]
    assert row["gap_probability_at_least"] == 0.8 and abs(row["gap_probability_reached"] - 0.8) < 1e-4
    assert row["gap_reached"] == result.y[1] and "<td>≥ 0.8</td><td>0.8" in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "highest"),
    [
        ({}, 3),
        ({"fixed": {"b": 0.25}}, 1.5),
        ({"constraints": [([1, 1], fi.at_most(1))]}, 2),
        ({"step": {"b": 0.4}}, 2.6),
        ({"near": [0, 0], "max_changes": 1, "metric": "l1"}, 3),
    ],
)
def test_a_proved_miss_says_how_far_the_output_goes(options, highest):
    result = fi.invert(NET, {"sum": fi.between([0.5, 8, 9, -5], [1, 9, 9, -4])}, bounds=(0, 1), **options)
    texts = result.to_frame()["out_of_reach"].tolist()
    assert texts[:3] == ["", *[ABOVE.format(highest)] * 2] and texts[3].startswith("sum is wanted below 0")
    assert f"in 2, {texts[1]}" in repr(result)


def test_no_limit_is_blamed_that_is_not_the_cause():
    jointly = fi.invert(NET, [[2.9, 0.9]], bounds=(0, 1))
    by_row = fi.invert(NET, {"sum": [9, 9]}, bounds=(0, [[1, 1], [2, 2]]))
    for result in (jointly, by_row):
        assert np.all(result.status == fi.Status.UNREACHABLE) and set(result.to_frame()["out_of_reach"]) == {""}


@pytest.mark.parametrize(
    ("sums", "advice"),
    [
        ([1, 1, 1, 9], []),
        ([1, 9, 9, 9, 9], ["many targets were missed"]),
        ([9, 9], ["every target was missed"]),
        ([9], ["the target was missed"]),
    ],
)
def test_advice_fits_the_number_of_misses(sums, advice):
    text = repr(fi.invert(NET, {"sum": sums}, bounds=(0, 1)))
    assert [line.split(":")[0].strip() for line in text.splitlines() if "missed" in line] == advice
    assert "order of the columns" not in text
