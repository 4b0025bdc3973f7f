"""Turns a call's arguments into a problem, and refuses one that contradicts itself in every row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ._arrays import Array, as_rows
from ._box import Box, parse_bounds, per_row, require_room
from ._constraints import require_consistent
from ._names import column_index
from ._network import Network
from ._plan import Plan
from ._problem import Problem
from ._targets import Ranges, are_ranges, column_of, parse_ranges


def parse_fixed(fixed: Any, network: Network, source: Array | None) -> dict[int, Array]:
    """`source` has the values of the inputs that are only named."""

    def index(key: Any) -> int:
        return column_index(key, network.input_names, network.n_inputs, "fixed", "x")

    if isinstance(fixed, Mapping) or hasattr(fixed, "columns"):
        keys = fixed if isinstance(fixed, Mapping) else fixed.columns
        return {index(key): column_of(fixed[key], f"the fixed value of {key!r}") for key in keys}
    keys = [] if fixed is None else [fixed] if np.ndim(fixed) == 0 and not isinstance(fixed, set) else list(fixed)
    if len(keys) == network.n_inputs and all(isinstance(key, bool | np.bool) for key in keys):
        keys = list(np.flatnonzero(keys))
    if keys and source is None:
        raise ValueError("fixed inputs take their values from near or x0; pass one, or give fixed={name: values}")
    return {(i := index(key)): np.asarray(source)[..., i : i + 1] for key in keys}


def pose(
    network: Network, targets: Any, *, x0: Any, bounds: Any, near: Any, fixed: Any
) -> tuple[Problem, tuple[int, ...]]:
    """Also returns the shape of the result's status: () if nothing was given by row."""
    wanted: Array | Ranges
    if are_ranges(targets):
        wanted = parse_ranges(targets, network)
        counts = wanted.row_counts
    else:
        wanted, single = as_rows(targets, network.n_outputs, "targets", "outputs", network.output_names)
        counts = [] if single else [len(wanted)]
    known = counts[0] if counts else None
    box = None if bounds is None else parse_bounds(bounds, network, known)
    starts, origin = (
        None if given is None else per_row(given, network, known, what) for given, what in ((x0, "x0"), (near, "near"))
    )
    problem = Problem(1, wanted, box, starts, origin, parse_fixed(fixed, network, starts if origin is None else origin))
    counts += [len(array) for array in problem.arrays() if array.ndim == 2 and array is not wanted]
    # A matrix with one row gives a result with one row.
    counts = counts or [1 for given in (x0, near) if np.ndim(given) == 2]
    if len(set(counts)) > 1:
        raise ValueError(f"the targets and the values given by row differ in length: {sorted(set(counts))}")
    problem.n_rows = counts[0] if counts else 1
    if not isinstance(wanted, Ranges) and len(wanted) != problem.n_rows:
        problem.wanted = np.broadcast_to(wanted, (problem.n_rows, network.n_outputs))
    return problem, tuple(counts[:1])


def require_possible(plan: Plan, problem: Problem) -> None:
    """Looks at what all rows share. A row that contradicts itself fails alone."""
    network, options, box = plan.network, plan.options, problem.box or plan.box
    if not box.is_shared:
        return
    stated, shared = box.stated or box, {i: values for i, values in problem.fixed.items() if values.ndim == 1}
    for i, (value,) in shared.items():
        if not stated.low[i] <= value <= stated.high[i]:
            label = network._input_labels[i]
            raise ValueError(
                f"{label} is fixed at {value}, outside its bounds: lower {stated.low[i]}, upper {stated.high[i]}"
            )
    if options.grid and problem.near is None:
        require_room(options.grid.inside(box), network, "its bounds and on its step")
    # Fixed inputs and `near` may lie beyond the data's range.
    is_loose = np.isin(np.arange(network.n_inputs), list(problem.fixed)) | (problem.near is not None)
    widest = Box(np.where(is_loose, stated.low, box.low), np.where(is_loose, stated.high, box.high))
    settled = replace(problem, n_rows=1, box=widest, near=None, fixed=shared).settled(widest, None)
    limits = (settled.box or widest).rows(0)
    # A linear program takes milliseconds, and a loop asks the same again and again.
    if plan.last_checked != (key := limits.low.tobytes() + limits.high.tobytes()):
        require_consistent(options.constraints, limits, plan.stages.domain.units, network._input_labels)
        plan.last_checked = key
