"""fastinv_run gives Python's bits for everything that Python can ask."""

import ctypes
import struct
import zlib

import numpy as np
import pytest
from c_requests import (
    BAD_ARGUMENT,
    DAMAGED,
    FIT,
    FOLLOW,
    NOT_PLANNED,
    SEVERAL,
    SMALL_WORKSPACE,
    STOPPED,
    assert_same,
    exported,
    run,
)
from reference import Model

import fastinv as fi
from fastinv._cli import main
from fastinv.capi import Answer, Plan, Request, library

COST = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.POINTER(ctypes.c_double)] * 3)

MODEL = Model.random((4, 12, 2), "tanh", "identity")
NET = MODEL.net.with_data(MODEL.inputs(200, 0.6, seed=9))
X, NEAR = MODEL.inputs(40, 0.4), MODEL.inputs(40, 0.4, seed=3)
Y = NET(X)
Y[3], Y[4] = np.nan, 50
OPEN = np.full(2, np.inf)
LEAST = np.column_stack([Y[:, 0], np.full(40, -np.inf)])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cost": [1, -1, 2, 0.5], "starts": 40},
        {"maximize": 1},
        {"metric": "mahalanobis", "restarts": 2},
        {"constraints": [([1, 1, 1, 0], 0.2), ([1, 0, 0, -1], fi.at_most(0.3))]},
        {"step": {0: 0.1, 2: 0.25}, "bounds": {1: (-0.5, None)}},
        {"max_changes": 2, "fixed": [3]},
        {"max_changes": 3, "metric": "l1", "change": {0: (0, None), 1: 0.1}},
        {"fixed": {1: 0.125}, "bounds": (-1, 1), "time_limit": 1000},
    ],
    ids=lambda options: "-".join(options),
)
def test_ranges_near_several_and_paths(tmp_path, options):
    plan, wanted = exported(tmp_path, NET, **options), fi.between(LEAST, OPEN)
    ranges = {"least": LEAST, "most": OPEN, "near": NEAR}
    expected = fi.invert(NET, wanted, near=NEAR, **options)
    assert 0.5 < expected.success.mean() < 1
    assert_same(run(plan, 40, **ranges), expected)
    assert_same(run(plan, 40, ("trace",), **ranges), expected)
    few = fi.several(NET, fi.between(LEAST[:6], OPEN), 3, near=NEAR[:6], **options)
    assert_same(run(plan, 6, task=SEVERAL, count=3, apart=0.1, **ranges), few)
    paths = fi.follow(NET, Y, x0=NEAR[0], path=np.arange(40) // 25, **options)
    ends = np.array([25, 40], np.uintp)
    assert_same(run(plan, 40, task=FOLLOW, targets=Y, x0=NEAR[0], n_paths=2, path_ends=ends), paths)


def test_several_near_the_data(tmp_path):
    few = fi.several(NET, Y[:8], 6)
    assert few.success[:3].all()
    assert_same(
        run(exported(tmp_path, NET), 8, ("trace", "residual"), task=SEVERAL, count=6, apart=0.1, targets=Y), few
    )


def test_float32_with_bounds_and_fixed_inputs_by_row(tmp_path):
    plan, y, held = exported(tmp_path, NET, dtype=np.float32), Y.astype(np.float32), X[:, [2]].astype(np.float32)
    known = {"n_fixed": 1, "fixed_inputs": np.array([2], np.uintp), "fixed": held.astype(float)}
    expected = fi.invert(NET, y, bounds=(X - 1, X + 1), fixed={2: held})
    assert_same(run(plan, 40, ("trace", "residual"), targets=y, low=X - 1, high=X + 1, **known), expected)


def test_many_blocks_of_rows_need_no_more_workspace(tmp_path):
    plan, y = exported(tmp_path, NET), NET(MODEL.inputs(9000, 0.4))
    assert_same(run(plan, 9000, (), targets=y, near=NEAR[0]), fi.invert(NET, y, near=NEAR[0]))
    sizes = [
        library.fastinv_run_workspace_size(
            plan.handle, ctypes.byref(Request(n_rows=rows, targets=1)), ctypes.byref(Answer())
        )
        for rows in (1, 10**4, 10**9)
    ]
    assert 0 < sizes[0] < sizes[1] == sizes[2]


def test_a_function_as_the_cost(tmp_path):
    def cost(x):
        return (x**2).sum(axis=1), 2 * x

    @COST
    def in_c(_, count, x, costs, gradients):
        view = np.ctypeslib.as_array
        view(costs, (count,))[:], view(gradients, (count, 4))[:] = cost(view(x, (count, 4)))
        return 0

    plan, failing = exported(tmp_path, NET, cost=cost), COST(lambda *_: 1)
    assert_same(run(plan, 40, targets=Y, cost=ctypes.cast(in_c, ctypes.c_void_p)), fi.invert(NET, Y, cost=cost))
    assert run(plan, 40, targets=Y, cost=ctypes.cast(failing, ctypes.c_void_p))[0] == STOPPED
    assert run(plan, 40, targets=Y)[0] == BAD_ARGUMENT


SENSOR = Model.random((3, 10, 9), "tanh", "identity")
SEEN = SENSOR.inputs(60, 0.5)
MEASURED = SENSOR(SEEN) + np.random.default_rng(0).normal(0, 0.02, (60, 9))
MEASURED[2, 2], MEASURED[5:9, 4] = np.nan, 3
FIT_FIELDS = ("trace", "x_std", "chi2", "dof", "p_value", "noise", "covariance", "on_bound", "identifiable")


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"noise": 4e-4 * np.eye(9) + 1e-4},
        {"validation": (SEEN[10:], MEASURED[10:]), "robust": True, "skip_nan": True},
    ],
    ids=range(3),
)
def test_fits(tmp_path, how):
    plan = exported(tmp_path, SENSOR.net, np.float32, how, bounds=(-1, 1))
    fields, options = (*FIT_FIELDS, *["spikes"] * ("robust" in how)), {"bounds": (-1, 1), "covariance": True, **how}
    assert_same(run(plan, 60, fields, task=FIT, targets=MEASURED), fi.fit(SENSOR.net, MEASURED, **options))
    deviations = np.full((60, 9), 0.02)
    by_row = run(plan, 60, fields, task=FIT, targets=MEASURED, noise=deviations, time_limit=1000)
    if "noise" in how:
        assert by_row[0] == BAD_ARGUMENT
    else:
        assert_same(by_row, fi.fit(SENSOR.net, MEASURED, noise=deviations, **options))


def test_a_stiff_fit(tmp_path):
    deviations = np.where(np.arange(9) == 4, 1e-11, 0.02)
    plan = exported(tmp_path, SENSOR.net, fit={"noise": deviations})
    expected = fi.fit(SENSOR.net, MEASURED, noise=deviations, covariance=True)
    assert expected.success.mean() > 0.5
    assert_same(run(plan, 60, FIT_FIELDS, task=FIT, targets=MEASURED), expected)


@pytest.mark.parametrize("options", [{}, {"maximize": 1, "fixed": [0]}], ids=["plain", "with a cost"])
def test_a_missed_deadline_keeps_the_starts(tmp_path, options):
    plan, options = exported(tmp_path, NET, bounds=(-9, 9), **options), options | {"bounds": (-9, 9)}
    expected = fi.invert(NET, Y, x0=X, time_limit=0, **options)
    assert expected.success.sum() == 38
    assert_same(run(plan, 40, ("trace", "residual"), targets=Y, x0=X, time_limit=1e-12), expected)


def test_the_command_exports_them_all(tmp_path):
    NET.save(tmp_path / "net.npz")
    start = ["export", str(tmp_path / "net.npz"), "-o", str(tmp_path / "plan")]
    assert (
        main([*start, "--cost", "x0=1,x1=-1", "--constraint", "x0+x2=:0.1", "--step", "x1=0.1", "--fixed", "x3"]) == 0
    )
    options = {"cost": {0: 1, 1: -1}, "constraints": [([1, 0, 1, 0], fi.at_most(0.1))], "step": {1: 0.1}, "fixed": [3]}
    assert_same(run(Plan(tmp_path / "plan"), 40, targets=Y, x0=NEAR), fi.invert(NET, Y, x0=NEAR, **options))
    assert main([*start, "--noise", "0.01"]) == 0
    assert_same(run(Plan(tmp_path / "plan"), 40, ("x_std",), task=FIT, targets=Y), fi.fit(NET, Y, noise=0.01))


def test_bad_requests_have_codes(tmp_path):
    plan, inputs = exported(tmp_path, NET, restarts=1), np.array([4], np.uintp)
    for wrong in (
        {},
        {"targets": Y, "least": Y, "most": Y},
        {"least": Y},
        {"targets": Y, "low": X},
        {"targets": Y, "near": Y},
        {"targets": Y, "task": 5},
        {"targets": Y, "time_limit": -1},
        {"targets": Y, "n_fixed": 1, "fixed_inputs": inputs, "near": X},
        {"targets": Y, "n_fixed": 1, "fixed_inputs": inputs - 1},
        {"targets": Y, "task": SEVERAL, "count": 2},
        {"targets": Y, "task": FOLLOW, "n_paths": 1, "path_ends": inputs},
    ):
        assert run(plan, 40, **wrong)[0] == BAD_ARGUMENT, wrong
    assert run(plan, 40, (), targets=Y, time_limit=1)[0] == BAD_ARGUMENT
    assert run(plan, 40, targets=Y, task=FIT)[0] == NOT_PLANNED
    assert run(plan, 1, targets=Y, task=SEVERAL, count=31, apart=0.1)[0] == NOT_PLANNED


def test_a_small_workspace_is_refused_as_soon_as_a_row_needs_more(tmp_path):
    plan, errors = exported(tmp_path, NET, restarts=1), []
    whole = run(plan, 40, targets=Y, near=NEAR)[1]
    for share in (0, 0.01, 0.1, 0.5, 0.9):
        error, arrays = run(plan, 40, workspace_share=share, targets=Y, near=NEAR)
        assert error == SMALL_WORKSPACE or (error == 0 and arrays["x"].tobytes() == whole["x"].tobytes())
        errors.append(error)
    assert errors[:2] == [SMALL_WORKSPACE] * 2


def test_structs_of_earlier_and_later_versions(tmp_path):
    plan, x, status, workspace = (
        exported(tmp_path, NET, restarts=1),
        np.empty(4),
        np.empty(1, "u1"),
        np.empty(10**6, "u1"),
    )
    answer = Answer(x=x.ctypes.data, status=status.ctypes.data, trace=1)
    answer.size = Answer.trace.offset
    for later_field, expected in ((0, 0), (1, BAD_ARGUMENT)):
        request = Request(n_rows=1, targets=Y.ctypes.data)
        request.size += 8
        longer = bytes(request) + struct.pack("Q", later_field)
        error = library.fastinv_run(plan.handle, longer, ctypes.byref(answer), workspace.ctypes.data, len(workspace))
        assert error == expected
    assert status[0] == fi.Status.SOLVED and np.allclose(NET(x), Y[0], atol=1e-5)


def test_a_plan_holds_wide_layers_once(tmp_path):
    net = Model.random((2, 300, 300, 2)).net
    exported(tmp_path, net, restarts=1, method="iterative")
    stored = np.frombuffer((tmp_path / "plan").read_bytes())
    net.save(tmp_path / "net.npz")
    assert np.sum(stored == np.load(tmp_path / "net.npz")["weights_1"][7, 7]) == 1


def test_fuzzed_plans_are_refused_or_run_safely(tmp_path):
    net, random, outcomes = Model.random((3, 3, 2)).net, np.random.default_rng(0), set()
    efforts = {"restarts": 4, "proof_budget": 8, "max_iter": 9, "starts": 2, "bounds": (-1, 1)}
    kinds = [{"fit": {"noise": np.eye(2) + 0.5}}, {"step": 0.5, "max_changes": 1, "constraints": [([1, 1, 0], 0)]}]
    strange = [-1, 0, 1, 2, 3, 4, 7, 14, 16, 99, 0.5, 2**31, 2**53, 1e300, -1e300, np.inf, -np.inf, np.nan]
    y, near = np.array([[0.1, 0.2], [0.99, -0.99], [3, 0]]), np.zeros(3)
    for kind in kinds:
        exported(tmp_path, net, **efforts, **kind)
        whole = (tmp_path / "plan").read_bytes()
        body = np.frombuffer(whole[32:])
        # Short arrays, lengths and the sections at the end; not the tables' points.
        places, at = [], 1
        for _ in range(int(body[0])):
            places += range(at, at + 1 + min(int(body[at]), 3))
            at += 1 + int(body[at])
        places += range(at, len(body))
        for _ in range(250):
            changed = body.copy()
            changed[random.choice(places, random.integers(1, 3))] = random.choice(strange)
            stored = whole[:24] + struct.pack("<Q", zlib.crc32(changed)) + changed.tobytes()
            plan, handle = object.__new__(Plan), ctypes.c_void_p()
            outcomes.add(error := library.fastinv_plan_read(stored, len(stored), ctypes.byref(handle)))
            if not error:
                plan.handle = handle.value
                for task in ({"near": near}, {"task": SEVERAL, "count": 2, "apart": 0.1, "near": near}, {"task": FIT}):
                    error, arrays = run(plan, 3, targets=y, **task)
                    assert error in (0, BAD_ARGUMENT, NOT_PLANNED) and arrays["status"].max() <= 5
                library.fastinv_plan_free(handle)
    assert outcomes == {0, DAMAGED}


@pytest.mark.parametrize(("sizes", "megabytes"), [((1, 3, 1), 2), ((6, 8, 1), 6), ((4, 64, 64, 2), 25)])
def test_a_small_network_needs_a_small_workspace(sizes, megabytes):
    inverter = fi.Inverter(Model.random(sizes, "tanh", "identity").net, bounds=(-1, 1))
    assert Plan(inverter).workspace().nbytes < megabytes * 1e6


@pytest.mark.parametrize("seed", range(2))
def test_what_the_workspace_held_changes_no_answer(tmp_path, seed):
    # The search is so weak that the prover starts many at once. Their answers are compared, though they have no cost.
    random = np.random.default_rng(seed)
    weights = [random.normal(size=(6, 4)), random.normal(size=(2, 6))]
    net = fi.Network.from_arrays(weights, [random.normal(size=6), None], ["sin", "identity"])
    plan = exported(tmp_path, net, bounds=(-1, 1), input_error=0.02, restarts=0, max_iter=2, proof_budget=64)
    y = net(random.uniform(-1, 1, (12, 4)))
    ranges = {"least": y - 0.2, "most": y + 0.2}
    first, *others = (run(plan, 12, ("trace",), litter_seed=k, **ranges)[1] for k in range(3))
    assert np.any(first["status"] == 0) and all(other["x"].tobytes() == first["x"].tobytes() for other in others)
