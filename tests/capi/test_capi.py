import ctypes
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from reference import Model, each_dtype

import fastinv as fi
from fastinv.capi import Plan, library

MODELS = {"narrowing": Model.random((8, 6, 3), gain=1.5), "widening": Model.random((3, 12, 12, 2), "relu", "softmax")}


def call(function, plan, y, *by_row, checked=True):
    x, status = np.empty((len(y), library.fastinv_plan_inputs(plan.handle)), y.dtype), np.empty(len(y), np.uint8)
    residual = np.full(len(y), np.nan)
    arrays = [y, *by_row, x, status, residual if checked else None, plan.workspace()]
    assert function(plan.handle, len(y), *(None if array is None else array.ctypes.data for array in arrays)) == 0
    return x, status, residual


def assert_same(found, result):
    for ours, theirs in zip(found, (result.x, result.status, result.residual), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@each_dtype
@pytest.mark.parametrize(
    "options", [{}, {"verify": False}, {"bounds": (-1, 1), "restarts": 6, "seed": 2**63 + 5}], ids=range(3)
)
@pytest.mark.parametrize("name", MODELS)
def test_every_function_gives_pythons_bits(name, options, dtype):
    model = MODELS[name]
    net, x = model.net.with_scaling(input_scale=0.9, output_offset=1), model.inputs(4200, 0.5).astype(dtype)
    inverter, y, x0 = fi.Inverter(net, **options), net(x), model.inputs(4200, seed=5)
    plan, y[5], y[6] = Plan(inverter, dtype), np.nan, 5
    for start in (None, x0):
        for box in ([None, None], [x0 - 2, x0 + 2]):
            expected = inverter(y, x0=start, bounds=box if box[0] is not None else None)
            assert_same(call(library.fastinv_invert, plan, y, start, *box), expected)
    for checked in (False, True):
        expected = fi.invert(net, y, method="closed_form", verify=checked, bounds=options.get("bounds"))
        assert_same(call(library.fastinv_closed_form, plan, y, checked=checked), expected)
    workspace = plan.workspace()
    assert library.fastinv_forward(plan.handle, len(x), x.ctypes.data, y.ctypes.data, workspace.ctypes.data) == 0
    assert np.array_equal(y, net(x)) and library.fastinv_plan_tol(plan.handle)[1] == expected.tol[1]


def test_threads_share_a_plan():
    model = MODELS["widening"]
    plan, y = Plan(fi.Inverter(model.net)), model(model.inputs(3000))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: call(library.fastinv_invert, plan, y, None, None, None), range(8)):
            assert_same(found, fi.invert(model.net, y))


def test_errors_have_codes(tmp_path):
    net = MODELS["narrowing"].net
    plan = Plan(fi.Inverter(net))
    assert library.fastinv_forward(plan.handle, 1, None, None, None) == 1 and library.fastinv_api_version() == 3
    with pytest.raises(ValueError, match="cannot be read"):
        Plan(tmp_path / "absent")
    with pytest.raises(ValueError, match="export for float64"):
        fi.Inverter(net, step=1).export(tmp_path / "plan", np.float32)
    with pytest.raises(ValueError, match="go in the request"):
        fi.Inverter(net, fixed={0: [1.0, 2.0]}).export(tmp_path / "plan")
    with pytest.raises(ValueError, match="but not 'x0'"):
        fi.Inverter(net).export(tmp_path / "plan", fit={"x0": 0})
    assert not (tmp_path / "plan").exists()


def small_plan(tmp_path):
    fi.Inverter(Model.random((3, 3, 2)).net, restarts=2, proof_budget=8).export(tmp_path / "plan")
    return (tmp_path / "plan").read_bytes()


def read(stored):
    handle = ctypes.c_void_p()
    error = library.fastinv_plan_read(stored, len(stored), ctypes.byref(handle))
    assert (handle.value is None) == (error != 0)
    return error, handle


def test_damaged_files_are_refused(tmp_path):
    whole, random = small_plan(tmp_path), np.random.default_rng(0)
    for place in [*range(40), *random.integers(len(whole), size=200)]:
        assert read(whole[:place])[0] == 4
        assert read(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])[0] == (5 if 8 <= place < 16 else 4)
    for stored in (whole + b"\0", whole[:-8], b""):
        (tmp_path / "plan").write_bytes(stored)
        with pytest.raises(ValueError, match="damaged"):
            Plan(tmp_path / "plan")


def test_fuzzed_plans_of_version_1_are_refused_or_run_safely():
    stored = Path(__file__).with_name("plan_v1.bin").read_bytes()
    body, random, outcomes = np.frombuffer(stored[32:]), np.random.default_rng(0), set()
    counts = np.flatnonzero((body == np.round(body)) & (np.abs(body) < 1e6))
    strange = [-1, 0, 1, 2, 3, 4, 7, 14, 16, 99, 0.5, 2**31, 2**53, 1e300, -1e300, np.inf, -np.inf, np.nan]
    for _ in range(600):
        changed = body.copy()
        changed[random.choice(counts, random.integers(1, 3))] = random.choice(strange)
        error, handle = read(
            struct.pack("<8s3Q", b"FINVPLAN", 1, 32 + body.nbytes, zlib.crc32(changed)) + changed.tobytes()
        )
        outcomes.add(error)
        if not error:
            plan = object.__new__(Plan)
            plan.handle, dtype = handle.value, [np.float32, np.float64][library.fastinv_plan_dtype(handle)]
            y = np.array([[0.1, 0.2], [0.99, -0.99], [3, 0]], dtype)
            assert call(library.fastinv_invert, plan, y, None, None, None)[1].max() <= 5
            library.fastinv_plan_free(handle)
    assert outcomes == {0, 4}


def test_a_plan_of_version_1_still_runs():
    """It was exported from Model.random((3, 3, 2)), with restarts=2."""
    model = Model.random((3, 3, 2))
    y = np.vstack([model(model.inputs(50, 2)), [0.9999, -0.9999]])
    x, status, _ = call(library.fastinv_invert, Plan(Path(__file__).with_name("plan_v1.bin")), y, None, None, None)
    assert status.tolist() == [0] * 50 + [2] and np.abs(model(x) - y)[:50].max() < 1e-6
