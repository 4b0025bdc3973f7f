"""Targets out of reach with device="cuda": the GPU's closest points against the CPU's and SciPy's, and their proofs."""

import copy
import pickle
import time

import numpy as np
import pytest
from gpu_stand_in import nvrtc
from gpu_stand_in.backend import cupy, stage_everything, tile_everything  # noqa: F401
from reference import Model, same_rows
from scipy.optimize import least_squares

import fastinv as fi
from fastinv._api import _on_gpu
from fastinv._api._result import outcome_of
from fastinv._cuda import _chunks, _closest, _gpu, _pass_writer, _source, _stages
from fastinv._cuda._blocks import blocks_for
from fastinv._graph._network import graph_of

pytestmark = pytest.mark.any_path

# ruff: noqa: F811
# Steep weights fold the box, so the distance to a target has several valleys.
ARM = Model.random([4, 12, 12, 2], last="identity", gain=2)
SPECTRA = Model.random([3, 10, 12], last="identity")
FURTHER = 1.01


def inside(n_rows, width=4, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (n_rows, width))


def noisy(n_rows, dtype=np.float32, model=ARM, deviations=1.5):
    y = model(inside(n_rows, model.net.n_inputs))
    return (y + deviations * y.std(axis=0) * np.random.default_rng(2).standard_normal(y.shape)).astype(dtype)


def on_both(model, *asked, **options):
    return (fi.invert(model.net, *asked, device=on, **{"bounds": (-1, 1)} | options) for on in ("cuda", "cpu"))


def misses(model, result, least, most):
    y = model(result.x.astype(float))
    return y - np.clip(y, least, most)


def assert_as_good(model, ours, theirs, least, most=None):
    """The same verdicts, and closest points that are further off about as often as they are nearer."""
    most, are_missed = least if most is None else most, ~ours.success & ~theirs.success
    assert are_missed.sum() >= 30 and np.mean(ours.status != theirs.status) <= 0.02
    own, other = (np.linalg.norm(misses(model, each, least, most) / theirs.tol, axis=1) for each in (ours, theirs))
    ratios = own[are_missed] / other[are_missed]
    assert np.sum(ratios > FURTHER) <= np.sum(ratios < 1 / FURTHER) + 2 and np.median(ratios) < 1.0001
    np.testing.assert_allclose(ours.residual, np.abs(misses(model, ours, least, most)).max(axis=1), atol=1e-12)
    is_alike = ours.status == theirs.status
    assert np.array_equal(ours.stage[is_alike], theirs.stage[is_alike])
    assert np.mean(ours.stop[is_alike] == theirs.stop[is_alike]) > 0.95


@pytest.fixture
def searched_again(monkeypatch):
    """The rows that the CPU searches from scratch."""
    rows, search = [], _on_gpu._search_on_cpu
    monkeypatch.setattr(_on_gpu, "_search_on_cpu", lambda *given: (rows.extend(given[-1]), search(*given)))
    return rows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noisy_targets_get_the_cpus_verdicts_and_points_as_close(searched_again, dtype):
    y = noisy(400, dtype)
    y[7, 0] = np.nan
    ours, theirs = on_both(ARM, y)
    assert ours.status[7] == fi.Status.INVALID and 7 in searched_again and len(searched_again) <= 3
    ours, theirs, y = ours[8:], theirs[8:], y[8:]
    ARM.assert_honest(ours, y)
    assert_as_good(ARM, ours, theirs, y)
    assert ours.x.dtype == dtype and np.abs(ours.x).max() == 1 and ours.steps[~ours.success].min() > 5
    proved = np.flatnonzero(ours.status == fi.Status.UNREACHABLE)
    assert len(proved) > 100 and not ours.on_gpu[proved].any() and all(ours.proof(i).check() for i in proved[:3])


def test_scipy_finds_no_closer_point_from_many_starts():
    y = noisy(40)
    result = fi.invert(ARM.net, y, bounds=(-1, 1), device="cuda")
    missed = np.flatnonzero(~result.success)[:10]
    assert len(missed) == 10
    for row in missed:

        def in_tols(x, row=row):
            return (ARM(x[None])[0] - y[row]) / result.tol

        least = min(least_squares(in_tols, start, bounds=(-1, 1), max_nfev=40).cost for start in inside(8, seed=row))
        assert np.linalg.norm(in_tols(result.x[row].astype(float))) <= 1.001 * np.sqrt(2 * least)


def test_a_missed_rows_bits_depend_neither_on_its_batch_nor_on_where_its_arrays_are(cupy, monkeypatch):
    inverter, y = fi.Inverter(ARM.net, bounds=(-1, 1), device="cuda"), noisy(300)
    whole = inverter(y)
    assert same_rows(whole, inverter(y[::-3]), slice(None, None, -3))
    row = int(np.flatnonzero(~whole.success)[0])
    assert whole.x[row].tobytes() == inverter(y[row]).x.tobytes()
    monkeypatch.setattr(_chunks, "_MOST_ROWS", 256)
    monkeypatch.setattr(_stages, "_CANDIDATE_BYTES", 0)
    for again in (pickle.loads(pickle.dumps(inverter(cupy.asarray(y)))), inverter(y, time_limit=600)):
        assert same_rows(whole, again) and np.array_equal(whole.steps, again.steps)


def test_ranges_fixed_inputs_starts_and_bounds_by_row(searched_again):
    x, y = inside(100).astype(np.float32), noisy(100)
    ours, theirs = on_both(ARM, fi.between(y, y + 0.1), fixed={2: x[:, 2]})
    assert_as_good(ARM, ours, theirs, y, y + 0.1)
    assert np.array_equal(ours.x[:, 2], x[:, 2])
    low, high = x - 0.7, x + 0.3
    ours, theirs = on_both(ARM, y, bounds=(low, high), x0=x)
    assert_as_good(ARM, ours, theirs, y)
    assert ((ours.x >= low) & (ours.x <= high)).all() and len(searched_again) <= 3


def test_restarts_bound_the_steps_and_the_budget_bounds_the_proofs():
    y = noisy(120)
    for restarts in (0, 2):
        result = fi.invert(ARM.net, y, bounds=(-1, 1), restarts=restarts, max_iter=12, device="cuda")
        assert result.steps.max() == 12 * (1 + restarts) and np.isfinite(result.x).all()
    ours, theirs = on_both(ARM, y, restarts=8, proof_budget=0)
    assert_as_good(ARM, ours, theirs, y)
    assert np.sum(ours.status == fi.Status.APPROXIMATE) > 10


def test_a_point_within_tol_is_found_where_the_least_squares_are_not(searched_again, monkeypatch):
    """With more outputs than inputs, each target lies within tol of the outputs that it was made from."""
    y = SPECTRA(0.8 * inside(60, 3)) + 0.0095 * np.sign(inside(60, 12, seed=2))
    inverter = fi.Inverter(SPECTRA.net, bounds=(-1, 1), tol=0.01, device="cuda")
    result = inverter(y)
    SPECTRA.assert_honest(result, y)
    assert result.success.all() and result.on_gpu.mean() > 0.9
    # These are as near in their squares, and yet no point is within tol. They keep their least squares.
    searched_again.clear()
    y[:, 0] += 0.02 * np.sign(inside(60, 12, seed=2))[:, 0]
    ours, theirs = on_both(SPECTRA, y, tol=0.01)
    assert_as_good(SPECTRA, ours, theirs, y)
    assert len(searched_again) <= 3
    monkeypatch.setattr(_closest.ClosestSearch, "step_into_tol", lambda *_: None)
    assert inverter(SPECTRA(0.8 * inside(60, 3)) + 0.0095 * np.sign(inside(60, 12, seed=2))).on_gpu.mean() < 0.3


def test_a_miss_that_rounding_may_explain_is_searched_again_in_float64(searched_again):
    y = ARM(inside(40)).astype(np.float32)
    ours, theirs = on_both(ARM, y, tol=3e-8, proof_budget=0)
    assert len(searched_again) > 10 and same_rows(ours, theirs[searched_again], searched_again)


def test_rows_with_too_many_inputs_go_to_the_cpu_whole(monkeypatch):
    monkeypatch.setattr(_closest, "_MOST_INPUTS", 3)
    ours, theirs = on_both(ARM, noisy(40))
    assert len(rows := np.flatnonzero(~ours.on_gpu)) > 10 and same_rows(ours, theirs[rows], rows)


def test_a_deadline_between_the_heats_leaves_judged_points(monkeypatch):
    inverter, y = fi.Inverter(ARM.net, bounds=(-1, 1), device="cuda"), noisy(40)
    wanted, run = inverter(y), _closest.ClosestSearch._run_heat
    monkeypatch.setattr(
        _closest.ClosestSearch, "_run_heat", lambda own, *given: (run(own, *given), time.sleep(own._watch.seconds_left))
    )
    result = inverter(y, time_limit=1)
    assert (is_cut := ~result.success).sum() > 10 and (result.stop[is_cut] == fi.Stop.TIME_LIMIT).all()
    assert (result.status[is_cut] == fi.Status.APPROXIMATE).all()
    np.testing.assert_allclose(result.residual, np.abs(misses(ARM, result, y, y)).max(axis=1), atol=1e-12)
    assert np.median(result.residual[is_cut] / wanted.residual[is_cut]) < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [tile_everything, stage_everything])
def test_closest_points_in_tiles_and_stages(searched_again, monkeypatch, arrange):
    arrange(monkeypatch)
    y = noisy(100)
    assert_as_good(ARM, *on_both(copy.deepcopy(ARM), y), y)
    assert len(searched_again) <= 3


@pytest.mark.slow
def test_closest_points_behind_a_link_and_along_kinks(searched_again):
    model = Model.random([6, 12, 12, 4], "relu", "sigmoid")
    y = noisy(150, model=model, deviations=3)
    assert_as_good(model, *on_both(model, y), y)
    assert len(searched_again) <= 5


@pytest.mark.slow
def test_where_near_misses_cannot_be_proved_the_far_ones_still_are():
    model = Model.random([10, 16, 16, 5], last="identity", gain=2)
    y = noisy(90, model=model)
    y[::3] *= np.geomspace(2, 100, 30, dtype=np.float32)[:, None]
    ours, theirs = on_both(model, y)
    assert_as_good(model, ours, theirs, y)
    assert outcome_of(ours).planner.provable_distance > 0 and np.sum(ours.status == fi.Status.APPROXIMATE) > 10
    assert len(proved := np.flatnonzero(ours.status == fi.Status.UNREACHABLE)) > 10 and ours.proof(proved[0]).check()


@pytest.mark.skipif(not nvrtc.library(), reason="pip install nvidia-cuda-nvrtc-cu12")
@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[4, 64, 64, 2], [9, 125, 125, 5]], ids=["fused", "tiled"])
def test_a_descent_spills_few_registers(sizes):
    written = _pass_writer.graph_pass(graph_of(Model.random(sizes, last="identity").net), np.dtype("f"), True)
    blocks = blocks_for(written, "Closest", 227 * 1024)
    log = nvrtc.compile_source(
        _source.kernel_source(written, "Closest", blocks, _closest.CONSTANTS), _gpu.COMPILER_OPTIONS
    )
    assert "warning" not in log and nvrtc.usage(log)["spills"] < 200
