"""The closest points of the rows that the solver has missed: the order of the kernels in kernels/closest.hpp.

The descents have the paces and the numbers of starts that _native/driver/strategy.cpp gives the CPU's.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._graph._network import output_scaling
from .._planning import _comparison
from .._planning._domain import spread_of
from .._planning._misses import N_GROUPS
from .._planning._planner import Planner
from .._planning._sections import Section
from .._problem._problem import Problem
from .._problem._targets import Ranges
from .._support._watch import Watch
from ._gpu import DeviceArray
from ._kernel import Kernel
from ._plan import DevicePlan

# A rough descent need only tell which valley is the deepest, and a heat lasts as long as its longest one.
_ROUGH, _MOST_ROUGH_STEPS = {"radius": 2, "patience": 3, "precision": 1e-2}, 40
# The fine one goes a digit further than the CPU's, in place of the least squares that follow there.
_FINE = {"radius": 0.25, "patience": 10, "precision": 1e-5}
# Within this share of tol a miss costs nothing, in the last descent. The rest is room for rounding.
_DEAD_ZONE = 0.98
# The turns that a row has had after each heat. Later heats give up early on what cannot beat the earlier ones.
# The first two go on from where the solver has ended.
_N_RESUMED, _HEATS = 2, (6, 14, 34, 130, 1602)
# A row stops taking random starts once so many descents have ended within this share of its least squares.
_RANDOM_STARTS, _QUORUM, _SAME_DISTANCE = 32, 6, 4e-3
# In roundings of an output's spread. A row that misses by less may lack only digits, so the CPU searches it again.
_ROUNDINGS = 4096
# A descent keeps three matrices of the inputs and two Jacobians in its thread's local memory, which the driver sets
# aside for every thread that the GPU can hold. With more inputs, one descent outlasts hundreds on the CPU.
_MOST_INPUTS, _MOST_BYTES = 16, 16_000
_ENDLESS = 2**31
# Of the kernel's source.
CONSTANTS = {"n_groups": N_GROUPS, "n_resumed": _N_RESUMED}


def finds_closest_points(planner: Planner) -> bool:
    n, m = planner.network.n_inputs, planner.network.n_outputs
    n_bytes = (3 * n * n + 2 * m * n + 15 * n + 6 * m) * planner.dtype.itemsize
    return n <= _MOST_INPUTS and n_bytes <= _MOST_BYTES and not planner.methods.jacobians


def _descent(plan: DevicePlan) -> Kernel:
    planner, domain = plan.planner, plan.planner.domain
    finest, options = planner.tolerance.finest, planner.options
    spread = spread_of(domain.outputs, finest) / np.abs(output_scaling(planner.network).scale)
    model = _comparison.closest_model(domain, finest)
    kernel = plan.on_standard_network("Closest", model, **CONSTANTS)
    with np.errstate(over="ignore"):
        rounding = (_ROUNDINGS * np.finfo(planner.dtype).eps * spread).astype(planner.dtype)
    return kernel.given(
        **plan.aims,
        rounding=rounding,
        seed=np.uint64(options.seed).astype(np.int64),
        same_distance=_SAME_DISTANCE,
        most_steps=_ENDLESS if options.restarts is None else (1 + options.restarts) * options.max_iter,
    )


def _boundary(plan: DevicePlan) -> dict[str, Any] | None:
    """The job's fields for the plan's starts, if it has any."""
    fields: list[Any] = plan.planner.fields(Section.BOUNDARY, 0, Watch())
    if not fields[0]:
        return None
    n_starts, _, group_size, *arrays = fields
    with np.errstate(over="ignore"):
        points, values = (plan.gpu.upload(array, plan.planner.dtype) for array in arrays)
    plan.gpu.wait()
    sizes = {"n_on_boundary": min(n_starts, N_GROUPS), "group_size": group_size}
    return sizes | {"boundary_points": points, "boundary_values": values}


def _is_hard(plan: DevicePlan) -> bool:
    return bool(plan.planner.fields(Section.DIFFICULTY, 0, Watch())[0])


class ClosestSearch:
    """For one chunk. `job` holds what its rows ask for, and their answers."""

    def __init__(self, plan: DevicePlan, problem: Problem, job: dict[str, Any], watch: Watch, patience: Watch) -> None:
        self._plan, self._watch, self._patience, planner = plan, watch, patience, plan.planner
        has_own_box = problem.box is not None or bool(problem.fixed)
        xp, x = plan.gpu.xp, job["x"]
        # For the solver's later turns to fill.
        self.nearest = {"nearest": xp.empty(x.shape, x.dtype), "nearest_costs": xp.full(len(x), np.inf, x.dtype)}
        self._job: dict[str, Any] = (
            job | self.nearest | {"has_box_units": has_own_box and planner.domain.units_are_guessed}
        )
        # What the plan has rehearsed holds for points in its own box.
        self._is_rehearsed = (
            not (has_own_box or isinstance(problem.wanted, Ranges)) and planner.options.restarts is None
        )

    @property
    def follows_early_attempts(self) -> bool:
        """Where those seldom fail, a row that they leave is most likely out of reach, and descents solve the others."""
        return self._is_rehearsed and not self._plan.part(_is_hard, self._patience)

    def come_closest(self, rows: DeviceArray, most_bytes: int) -> None:
        """Each row is then MISSED, or waits for the judge, or keeps its status if no descent has found it a point."""
        kernel, xp, x = self._plan.part(_descent, self._patience), self._plan.gpu.xp, self._job["x"]
        n_starts, starts = self._starts()
        heats = list(self._heats(_N_RESUMED + n_starts))
        most_items = max(len(x), 0 if kernel.is_staged else most_bytes // (x[:1].nbytes + 16))
        size = max(most_items // max(map(len, heats)), 1)
        for first in range(0, len(rows), size):
            own = rows[first : first + size]
            best = {"rivals": xp.full(len(own), np.inf, x.dtype), "n_agreed": xp.zeros(len(own), np.uint32)}
            for turns in heats:
                if self._watch.seconds_left > 0:
                    self._run_heat(kernel, own, turns, starts | best)
        self._finish(rows)

    def step_into_tol(self, rows: DeviceArray) -> None:
        """For the rows that the judge has refused. Each is then MISSED, or waits for the judge again."""
        self._finish(rows, dead_zone=_DEAD_ZONE)

    def _starts(self) -> tuple[int, dict[str, Any]]:
        """Their number, and the job's fields for them."""
        if self._is_rehearsed and (boundary := self._plan.part(_boundary, self._patience)):
            return boundary["n_on_boundary"], boundary | {"quorum": _ENDLESS}
        restarts = self._plan.planner.options.restarts
        return (_RANDOM_STARTS, {"quorum": _QUORUM}) if restarts is None else (restarts, {"quorum": _ENDLESS})

    @staticmethod
    def _heats(n_turns: int) -> Iterator[range]:
        return (range(done, min(end, n_turns)) for done, end in pairwise((0, *_HEATS)) if done < n_turns)

    def _run_heat(self, kernel: Kernel, rows: DeviceArray, turns: range, fields: dict[str, Any]) -> None:
        xp, x, n_items = self._plan.gpu.xp, self._job["x"], len(turns) * len(rows)
        job = self._job | fields | _ROUGH | {"listed": rows, "n_listed": len(rows), "first_turn": turns.start}
        job |= {"max_iter": min(self._plan.planner.options.max_iter, _MOST_ROUGH_STEPS)}
        job |= {"costs": xp.empty(n_items, x.dtype), "steps": xp.empty(n_items, np.uint32)}
        job |= {"candidates": xp.empty((n_items, x.shape[1]), x.dtype)}
        kernel.launch("place_starts", len(rows), job | {"n_items": n_items})
        kernel(n_items, self._watch, len(x), **job)
        kernel.launch("pick_closest", len(rows), job | {"n_items": n_items})

    def _finish(self, rows: DeviceArray, **fields: Any) -> None:
        """Past the deadline it takes no step, and only hands on the points that the rows have."""
        job: dict[str, Any] = self._job | _FINE | fields | {"listed": rows, "n_listed": len(rows)}
        job |= {} if self._watch.seconds_left > 0 else {"max_iter": 0}
        self._plan.part(_descent, self._patience)(len(rows), self._watch, len(job["x"]), **job)
