"""Dask arrays in, Dask arrays out. Dask is imported only when one is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph._network import Network
from .._planning._sections import Section
from .._problem._alignment import aligned
from .._problem._box import per_row
from .._problem._status import Status
from .._runtime._engine import Engine
from .._support._arrays import Array, DType, Floats
from .._support._containers import is_xarray
from ._result import outcome_of, outputs_at

_FIELDS = ("status", "residual", "stage", "steps", "stop", "cost", "bound")


def is_lazy(values: object) -> bool:
    """xarray's objects have the attribute even where they are in memory."""
    return hasattr(values, "__dask_graph__") and not is_xarray(values)


@dataclass(frozen=True, eq=False)
class LazyResult:
    """The fields of `Result`, as Dask arrays. Compute them together, and each block is inverted once."""

    x: Any
    y: Any
    status: Any
    residual: Any
    stage: Any
    steps: Any
    stop: Any
    cost: Any
    bound: Any
    tol: Floats

    @property
    def success(self) -> Any:
        return self.status == Status.SOLVED.value


def _invert_block(
    inverter: Callable[..., Any], record: DType, shared: dict[str, Any], targets: Array, *by_row: Array
) -> Array:
    names = [name for name, value in shared.items() if value is Ellipsis]
    n_rows = len(targets)
    if n_rows == 1:
        # One row of values would count as shared, and a fault in it would raise an error where it should mark the row.
        targets, by_row = targets.repeat(2, axis=0), tuple(rows.repeat(2, axis=0) for rows in by_row)
    given: dict[str, Any] = shared | dict(zip(names, by_row, strict=True))
    result, rows = inverter(targets, **given), np.empty(n_rows, record)
    for name in ("x", *_FIELDS):
        rows[name] = getattr(result, name)[:n_rows]
    return rows


def _block_outputs(network: Network, threads: int, rows: Array) -> Floats:
    return outputs_at(network, rows["x"], threads)


def _points(values: Any, network: Network, targets: Any, what: str) -> Any:
    """One vector of inputs for all the targets, or a Dask array with a row for each, in the targets' blocks."""
    import dask.array

    n_rows = targets.shape[0]
    if isinstance(values, dask.array.Array) and values.ndim == network.n_inputs == 1:
        values = values[:, None]
    if not (isinstance(values, dask.array.Array) and values.ndim == 2 and values.shape[0] != 1):
        values = per_row(values.compute() if is_lazy(values) else values, network, None, what)
        if values.ndim == 1:
            return values
    if math.isnan(n_rows) != math.isnan(values.shape[0]):
        raise ValueError(f"{what} cannot be paired with the targets; call compute_chunk_sizes() on the Dask array")
    if not math.isnan(n_rows) and values.shape[0] != n_rows:
        raise ValueError(f"{what} has {values.shape[0]:,} rows for {n_rows:,} targets; pass one, or one for each")
    return dask.array.asarray(values).rechunk((targets.chunks[0], -1))


def invert_lazily(engine: Engine, worker: Callable[..., Any], targets: Any, **given: Any) -> LazyResult:
    import dask
    import dask.array

    if not isinstance(targets, dask.array.Array):
        raise TypeError("for a Dask frame, use frame.map_partitions(lambda part: inverter(part).to_frame())")
    targets = (targets[:, None] if targets.ndim == 1 and engine.network.n_outputs == 1 else targets).rechunk({-1: -1})
    if targets.ndim != 2:
        raise ValueError(f"a Dask array of targets needs a row for each, but has shape {targets.shape}")
    given["near"], given["x0"] = aligned(engine.network, near=given["near"], x0=given["x0"])
    for name in ("x0", "near"):
        if given[name] is not None:
            given[name] = _points(given[name], engine.network, targets, name)
    by_row = {name: given[name] for name in ("x0", "near") if is_lazy(given[name])}
    # An empty batch checks the arguments now, and takes the SVD once, to travel with the network.
    empty: dict[str, Any] = given | {name: np.empty((0, rows.shape[1]), rows.dtype) for name, rows in by_row.items()}
    sample = worker(np.empty((0, *targets.shape[1:]), targets.dtype), **empty)
    outcome = outcome_of(sample)
    outcome.planner.section(Section.SHORTCUT if outcome.planner.searches else Section.CLOSED_FORM, 0, None)
    record = np.dtype(
        [("x", sample.x.dtype, sample.x.shape[1:]), *((name, getattr(sample, name).dtype) for name in _FIELDS)]
    )
    arrays = [targets, *by_row.values()]
    constants = [dask.delayed(value, traverse=False) for value in (worker, record, given | dict.fromkeys(by_row, ...))]
    operands = [part for value in constants for part in (value, None)]
    operands += [part for array, axis in zip(arrays, "abc", strict=False) for part in (array, "i" + axis)]
    rows = dask.array.blockwise(
        _invert_block, "i", *operands, concatenate=True, meta=np.empty(0, record), token="fastinv"
    )
    network = dask.delayed(engine.network, traverse=False)
    axis, meta = {"o": engine.network.n_outputs}, np.empty((0, 0))
    y = dask.array.blockwise(
        _block_outputs, "io", network, None, engine.threads or 1, None, rows, "i", new_axes=axis, meta=meta
    )
    return LazyResult(y=y, **{name: rows[name] for name in ("x", *_FIELDS)}, tol=outcome.planner.tolerance.widest)
