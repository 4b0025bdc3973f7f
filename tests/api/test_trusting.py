"""What the summary says of answers far from the data, and where `several` looks."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import folder, run  # noqa: F401
from reference import Model, each_dtype
from scipy.spatial.distance import cdist, pdist

import fastinv as fi
from fastinv._api import _extrapolation
from fastinv._planning import _data_distance
from fastinv._planning._data_distance import data_distance
from fastinv._support._threads import run_chunks

pytestmark = pytest.mark.any_path

RANDOM = np.random.default_rng(0)
# A band along the diagonal, so the corners of its box are empty.
BAND = RANDOM.uniform(0, 1, (800, 1)) + RANDOM.uniform(0, 0.2, (800, 2))
SAME = fi.Network.from_arrays([np.eye(2)], activations="identity").with_data(BAND)
CLOUD = RANDOM.normal(size=(3000, 4))
MODEL = Model.random([4, 16, 2], last="identity", gain=0.6)
NET = MODEL.net.with_data(CLOUD)


def distances(points, data):
    return cdist(points / data.std(axis=0), data / data.std(axis=0))


def test_far_answers_are_counted_against_the_rows_own_spacing():
    targets = RANDOM.uniform(0.1, 1.1, (200, 2))
    spacing = np.quantile(np.sort(distances(BAND, BAND))[:, 1], 0.95)
    result, count = fi.invert(SAME, targets), np.count_nonzero(distances(targets, BAND).min(axis=1) > spacing)
    assert result.data_spacing == pytest.approx(spacing) and 50 < count < 200
    assert f"\n  {count} of 200 solved answers lie further from the data" in repr(result)
    assert "within_data=0.95" in repr(result) and "beyond" not in repr(result)


def test_one_far_answer_among_many_is_mentioned_and_ordinary_ones_are_not():
    assert "data" not in repr(fi.invert(SAME, BAND[:100] * 0.999 + 0.0005))
    assert "1 of 101 solved answers lies further" in repr(fi.invert(SAME, np.vstack([BAND[:100], [0.1, 1]])))


def test_outputs_beyond_any_seen():
    net = fi.Network.from_arrays([[[1.0, -1]]], activations="identity").with_names(outputs=["gap"]).with_data(BAND)
    gaps, text = BAND @ [1, -1], repr(fi.invert(net, [[0.0], [0.5], [-0.6], [9]]))
    assert f"2 of 3 solved answers lie beyond any outputs seen on the data (gap {gaps.min():.4g} to " in text
    assert "beyond" not in repr(fi.invert(net, [[gaps.max()]]))


def test_the_remedy_works():
    assert "within_data=0.95" in repr(fi.invert(SAME, {1: 0.2}, maximize=0))
    for share in (0.95, 1):
        held = fi.invert(SAME, {1: 0.2}, maximize=0, within_data=share)
        assert held.success and "data" not in repr(held)
        assert fi.several(SAME, {1: 0.5}, 3, within_data=share).success.all()


def test_without_data_there_is_no_scale():
    result = fi.invert(MODEL.net, [0.1, 0.1], bounds=(-3, 3))
    assert np.isnan(result.data_spacing) and "data" not in repr(result)


def test_many_answers_are_sampled(monkeypatch):
    measured, result = [], fi.invert(SAME, np.repeat([BAND[0], [0.1, 1]], [300_000, 100_000], axis=0))
    monkeypatch.setattr(_extrapolation, "data_distance", lambda net, x: measured.append(x) or data_distance(net, x))
    estimate = int(repr(result).split("about ")[1].split()[0].replace(",", ""))
    assert estimate == pytest.approx(100_000, rel=0.05) and sum(map(len, measured)) < 20_000


def test_the_command_counts_over_all_blocks(capsys):
    SAME.save("band.npz", data=True)
    np.save("wanted.npy", np.repeat([BAND[0], [0.1, 1]], [230, 70], axis=0))
    run("invert band.npz --json", Path("wanted.npy"))
    summary = json.loads(capsys.readouterr().out)
    assert (summary["far_from_data"], summary["beyond_seen_outputs"]) == (70, 0)
    assert summary["data_spacing"] == fi.invert(SAME, BAND[0]).data_spacing and "--within-data" in summary["advice"][-1]


def test_measurements_are_pointed_to_fit(capsys):
    tall = Model.random([2, 8, 5], last="identity")
    y = tall(BAND[:20]) + RANDOM.normal(0, 0.01, (20, 5))
    assert "fi.fit" in repr(fi.invert(tall.net, y, bounds=(0, 1.2)))
    assert "fi.fit" in repr(fi.invert(tall.net, dict(enumerate(y.T[:3])), bounds=(0, 1.2)))
    assert "fi.fit" not in repr(fi.invert(tall.net, {0: y[:, 0] + 50}, bounds=(0, 1.2)))
    tall.net.with_data(BAND).save("tall.npz")
    run("invert tall.npz", "\n".join(",".join(map(str, row)) for row in y), code=3)
    assert "fastinv fit" in capsys.readouterr().err


@each_dtype
@pytest.mark.parametrize("count", [3, 20])
def test_several_stays_near_the_data_and_still_spreads(dtype, count):
    targets = MODEL(RANDOM.normal(0, 0.8, (40, 4))).astype(dtype)
    result = fi.several(NET, targets, count)
    assert result.success.all() and (np.abs(MODEL(result.x.astype(float)) - targets[:, None]) <= result.tol).all()
    assert np.mean(result.data_distance > result.data_spacing) < 0.05
    gaps = np.array([pdist(x / CLOUD.std(axis=0)).min() for x in result.x])
    assert gaps.min() >= 0.1 and np.median(gaps) > (1 if count == 3 else 0.25)
    np.testing.assert_array_equal(result.x[:, 0], fi.invert(NET, targets).x)
    np.testing.assert_array_equal(fi.several(NET, targets[5], count).x, result.x[5])


def test_several_stays_near_the_data_with_ranges_fixed_inputs_and_constraints():
    sums = [([1, 1, 0, 0], fi.at_least(0.5))]
    result = fi.several(NET, {0: fi.at_least(-0.1)}, 5, fixed={3: CLOUD[:30, 3] / 2}, constraints=sums)
    assert result.success.all() and (CLOUD[:30, 3] / 2 == result.x[..., 3].T).all()
    assert result.x[..., :2].sum(axis=2).min() >= 0.5
    assert np.mean(result.data_distance[:, 1:] > result.data_spacing) < 0.05


def test_inverses_far_from_the_data_come_last():
    # |x|, trained on positive inputs only
    net = Model([[[1], [-1]], [[1, 1]]], [[0, 0], [0]], ["relu", "identity"]).net.with_data(BAND[:, :1])
    result = fi.several(net, [0.5], 3, bounds=(-2, 2))
    np.testing.assert_allclose(result.x[:, 0], [0.5, -0.5, np.nan], atol=1e-6)


def test_a_glance_at_the_data_says_what_a_full_look_does(monkeypatch):
    net = MODEL.net.with_data(data := MODEL.inputs(3000))
    results = [fi.invert(net, MODEL(x), x0=x, bounds=(-9, 9)) for x in data[:30] * np.linspace(1, 3, 30)[:, None]]
    texts = list(map(repr, results))
    monkeypatch.setattr(_extrapolation, "ordinary_spacing", lambda _: 0)
    monkeypatch.setattr(_extrapolation, "_GLANCE", 1)
    assert texts == list(map(repr, results)) and 0 < sum("further from the data" in text for text in texts) < 30


def test_distances_heed_threads(monkeypatch):
    net, workers = MODEL.net.with_data(data := MODEL.inputs(2000)), []
    monkeypatch.setattr(_data_distance, "run_chunks", lambda *given: workers.append(given[-1]) or run_chunks(*given))
    fi.invert(net, MODEL(data), threads=1).to_frame()
    assert workers == [1]
