"""fastinv_control gives Python's bits, in a workspace of exactly the stated size."""

import ctypes
import struct
import zlib

import numpy as np
import pytest
from c_requests import BAD_ARGUMENT, DAMAGED, NOT_PLANNED, SMALL_WORKSPACE, STOPPED, TRACE, run
from plants import random_case
from reference import Model

import fastinv as fi
from fastinv.capi import ControlAnswer, ControlRequest, PerRow, Plan, library

GUARD = 256


def exported(case, folder):
    case.controller().export(folder / "plan")
    return Plan(folder / "plan")


def steer(plan, case, states, last=None, missing=0, **changes):
    """The last answer's arrays are also this one's. The workspace holds litter, and lies between guards."""
    horizon, n_rows = case.options["horizon"], len(states)
    u, y = last or (np.empty((n_rows, horizon, width)) for width in (len(case.previous), case.net.n_outputs))
    cost, status, trace = np.empty(n_rows), np.empty(n_rows, np.uint8), np.empty(n_rows, TRACE)
    references, known = (np.array([*by_name.values()]).T.copy() for by_name in (case.references, case.known))
    given = {"references": PerRow(references.ctypes.data), "known": PerRow(known.ctypes.data)}
    if last:
        given |= {"start_u": PerRow(u.ctypes.data, u[0].size), "start_y": PerRow(y.ctypes.data, y[0].size)}
    else:
        given["previous"] = PerRow(case.previous.ctypes.data)
    given |= {"n_rows": n_rows, "n_states": states.shape[1], "horizon": horizon, "state": states.ctypes.data}
    arrays = {"u": u, "y": y, "cost": cost, "status": status, "trace": trace}
    request, answer = ControlRequest(**given | changes), ControlAnswer(**{k: a.ctypes.data for k, a in arrays.items()})
    size = library.fastinv_control_workspace_size(plan.handle, n_rows) - missing
    memory = np.random.default_rng(0).choice(np.array([0, 127, 255], np.uint8), size + 2 * GUARD + 1)
    before = memory.copy()
    error = library.fastinv_control(
        plan.handle, ctypes.byref(request), ctypes.byref(answer), memory[GUARD + 1 :].ctypes.data, size
    )
    assert np.array_equal(memory[:GUARD], before[:GUARD]) and np.array_equal(memory[-GUARD:], before[-GUARD:])
    return error, arrays


@pytest.mark.parametrize("n_rows", [1, 11])
@pytest.mark.parametrize("seed", range(20))
def test_cold_and_warm_plans(tmp_path, seed, n_rows):
    case = random_case(seed)
    plan, c, last, expected = exported(case, tmp_path), case.controller(), None, None
    for states in case.state + np.random.default_rng(seed).normal(0, 0.2, (2, n_rows, len(case.state))):
        previous = None if last else case.previous
        expected = c(states, case.references, known=case.known, previous=previous, start=expected)
        error, found = steer(plan, case, states, last)
        found |= {"stop": found["trace"]["stop"], "steps": found["trace"]["steps"]}
        assert error == 0
        for name in ("u", "y", "cost", "status", "stop", "steps"):
            np.testing.assert_array_equal(found[name], getattr(expected, name))
        last = found["u"], found["y"]


def test_a_plan_is_small_and_its_workspace_linear_in_the_horizon(tmp_path):
    net, sizes = Model.random((3, 16, 16, 2), "tanh", "identity").net, []
    for horizon in (40, 400):
        c = fi.Controller(net, horizon, track={0: 1}, bounds=(-1, 1), limits={1: fi.between(-1, 1)})
        c.export(tmp_path / "plan")
        plan = Plan(tmp_path / "plan")
        sizes.append(library.fastinv_control_workspace_size(plan.handle, 1))
        assert (tmp_path / "plan").stat().st_size < 8 * 370 + 2000
    assert sizes[0] < 100_000 and sizes[1] < 10 * sizes[0]


def test_bad_requests(tmp_path):
    case = random_case(4)
    plan, states = exported(case, tmp_path), case.state[None]
    wrong = [{"horizon": 99}, {"n_states": 9}, {"state": None}, {"references": PerRow()}, {"known": PerRow()}]
    wrong += [{"time_limit": -1}, {"previous": PerRow(states.ctypes.data, 99)}, {"start_y": PerRow(states.ctypes.data)}]
    assert [steer(plan, case, states, **changes)[0] for changes in wrong] == [BAD_ARGUMENT] * len(wrong)
    assert steer(plan, case, states, missing=1)[0] == SMALL_WORKSPACE
    assert steer(Plan(fi.Inverter(case.net)), case, states)[0] == NOT_PLANNED
    assert run(plan, 1, targets=np.zeros((1, case.net.n_outputs)))[0] == NOT_PLANNED


def test_a_controllers_plan_runs_its_network_forward(tmp_path):
    case = random_case(4)
    plan, x, y = exported(case, tmp_path), np.ones((1, case.net.n_inputs)), np.empty((1, case.net.n_outputs))
    workspace, status = plan.workspace(), np.empty(1, np.uint8)
    assert library.fastinv_forward(plan.handle, 1, x.ctypes.data, y.ctypes.data, workspace.ctypes.data) == 0
    assert np.array_equal(y, case.net(x))
    arguments = y.ctypes.data, x.ctypes.data, 0, 0, x.ctypes.data, status.ctypes.data, 0, workspace.ctypes.data
    assert library.fastinv_invert(plan.handle, 1, *arguments) == NOT_PLANNED


def test_a_callback_ends_a_long_call(tmp_path):
    case, stop = random_case(0), ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 1)
    states = np.tile(case.state, (100_000, 1))
    assert steer(exported(case, tmp_path), case, states, should_stop=ctypes.cast(stop, ctypes.c_void_p))[0] == STOPPED


def test_no_changed_number_gets_past_the_reader_to_do_harm(tmp_path):
    net = fi.Network.from_arrays([[[1, 1, 0.5], [0, 2, 0]]], activations="tanh")
    fi.Controller(net, 3, track={1: 1}, known=[2], limits={0: fi.at_most(0.5)}).export(tmp_path / "plan")
    stored, n_refused = (tmp_path / "plan").read_bytes(), 0
    state, series, status = np.zeros(1), np.zeros(64), np.empty(1, np.uint8)
    for place in range(len(stored) // 8 - 4):
        for value in (-1, 0, 2, np.nan):
            body = np.frombuffer(stored[32:]).copy()
            body[place] = value
            changed, handle = stored[:24] + struct.pack("<Q", zlib.crc32(body)) + body.tobytes(), ctypes.c_void_p()
            if error := library.fastinv_plan_read(changed, len(changed), ctypes.byref(handle)):
                n_refused += error == DAMAGED
                continue
            rows, u, y = PerRow(series.ctypes.data), np.empty(64), np.empty(64)
            request = ControlRequest(
                n_rows=1, n_states=1, horizon=3, state=state.ctypes.data, references=rows, known=rows
            )
            answer = ControlAnswer(u=u.ctypes.data, y=y.ctypes.data, status=status.ctypes.data)
            workspace = np.empty(library.fastinv_control_workspace_size(handle, 1), np.uint8)
            arguments = ctypes.byref(request), ctypes.byref(answer), workspace.ctypes.data, len(workspace)
            assert library.fastinv_control(handle, *arguments) in (0, BAD_ARGUMENT)
            library.fastinv_plan_free(handle)
    assert n_refused > 500
