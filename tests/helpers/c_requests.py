"""Runs requests through the C interface, and compares the answers with those from Python."""

import ctypes

import numpy as np

import fastinv as fi
from fastinv.capi import Answer, PerRow, Plan, Request, library

SEVERAL, FOLLOW, FIT, POSTERIOR = 1, 2, 3, 4
BAD_ARGUMENT, DAMAGED, NOT_PLANNED, SMALL_WORKSPACE, STOPPED = 1, 4, 7, 8, 9
TRACE = np.dtype([("steps", "u4"), ("stage", "u1"), ("stop", "u1"), ("broken", "u2")])


def exported(folder, net, dtype=np.float64, fit=None, **options):
    fi.Inverter(net, **options).export(folder / "plan", dtype, fit=fit)
    return Plan(folder / "plan")


def run(
    plan, n_rows, outputs=("trace", "residual", "cost"), workspace_share=1.0, litter_seed=None, sizes=None, **given
):
    """Returns the error, and the answer's arrays. The workspace lies between guards.

    `sizes` are those that the request and the answer state, as an older program's would.
    """
    n, m = library.fastinv_plan_inputs(plan.handle), library.fastinv_plan_outputs(plan.handle)
    task, count = given.get("task"), given.get("count", 0)
    request, rows = Request(n_rows=n_rows), n_rows if task == POSTERIOR else n_rows * (count or 1)
    for name, value in given.items():
        if isinstance(getattr(request, name), PerRow):
            value = PerRow(value.ctypes.data, value.shape[1] if value.ndim == 2 else 0)
        setattr(request, name, value.ctypes.data if isinstance(value, np.ndarray) else value)
    is_double = library.fastinv_plan_dtype(plan.handle) or task in (FIT, POSTERIOR)
    kinds = {"x": ((n,), "f8" if is_double else "f4"), "status": ((), "u1"), "trace": ((), TRACE)}
    kinds |= {"covariance": ((n, n), "f8"), "spikes": ((m,), "?")}
    kinds |= {"quantiles": ((len(fi.Posterior.shares), n), "f8"), "draws": ((count, n), "f8")}
    kinds |= dict.fromkeys(["x_std", "below", "above", "mean"], ((n,), "f8"))
    kinds |= dict.fromkeys(["on_bound", "identifiable"], ((n,), "?"))
    shapes = {name: kinds.get(name, ((), "f8")) for name in ("x", "status", *outputs)}
    arrays = {name: np.zeros((rows, *shape), kind) for name, (shape, kind) in shapes.items()}
    answer = Answer(**{name: array.ctypes.data for name, array in arrays.items()})
    request.size, answer.size = sizes or (request.size, answer.size)
    both = plan.handle, ctypes.byref(request), ctypes.byref(answer)
    size = int(library.fastinv_run_workspace_size(*both) * workspace_share)
    memory = np.full(size + 130, 0xA5, np.uint8)
    if litter_seed is not None:
        memory[65:-65] = np.random.default_rng(litter_seed).integers(256, size=size, dtype=np.uint8)
    error = library.fastinv_run(*both, memory[65:].ctypes.data, size)
    assert np.all(memory[:65] == 0xA5) and np.all(memory[-65:] == 0xA5)
    return error, arrays


def assert_same(outcome, result):
    error, arrays = outcome
    assert error == 0
    trace = arrays.pop("trace", None)
    arrays |= {} if trace is None else {name: trace[name] for name in ("steps", "stop")}
    renamed = {fi.Fit: {"status": "verdict"}, fi.Posterior: {"status": "verdict", "x_std": "std"}}.get(type(result), {})
    for name, ours in arrays.items():
        theirs = getattr(result, renamed.get(name, name))
        np.testing.assert_array_equal(ours, np.reshape(theirs, ours.shape), name, strict=True)
