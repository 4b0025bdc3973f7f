"""The order of the kernels on a chunk of rows. Rows that they do not decide get the status MISSED, GIVEN_UP or OPEN."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from .._problem._box import Box
from .._problem._problem import Problem
from .._problem._status import Status
from .._problem._targets import Ranges
from .._support._watch import OutOfTime, Watch
from ._closest import ClosestSearch, finds_closest_points
from ._gpu import DeviceArray, Gpu
from ._kernel import Kernel, open_rows
from ._plan import DevicePlan
from ._source import GIVEN_UP, OPEN

# The CPU is quicker on fewer rows than stages that leave the GPU all but empty.
_FEWEST_STAGED_SHARE = 5e-3
# For the results of the attempts in one launch.
_CANDIDATE_BYTES = 2**27


def _ends(gpu: Gpu, wanted: Any, n_rows: int) -> dict[str, DeviceArray]:
    if not isinstance(wanted, Ranges):
        return dict.fromkeys(("least", "most"), gpu.matrix(wanted))
    if len(wanted.parts) == 1 and np.array_equal((only := wanted.parts[0]).outputs, np.arange(wanted.n_outputs)):
        return {"least": gpu.matrix(only.least), "most": gpu.matrix(only.most)}
    shape = n_rows if wanted.row_counts else 1, wanted.n_outputs
    ends = {"least": gpu.xp.full(shape, -np.inf), "most": gpu.xp.full(shape, np.inf)}
    for part in wanted.parts:
        # A part is one output, which may differ by row.
        is_named = gpu.upload(part.outputs) == gpu.xp.arange(wanted.n_outputs)
        ends = {name: gpu.xp.where(is_named, gpu.matrix(getattr(part, name)), ends[name]) for name in ends}
    return ends


def _box(gpu: Gpu, box: Box, problem: Problem, n_inputs: int) -> dict[str, DeviceArray]:
    """A fixed input may leave the data's range. Past a stated bound it leaves an empty box, for the CPU to judge."""
    low, high, stated = gpu.matrix(box.low), gpu.matrix(box.high), box.stated or box
    if not problem.fixed:
        return {"low": low, "high": high}
    floor, ceiling, xp = gpu.matrix(stated.low), gpu.matrix(stated.high), gpu.xp
    held = xp.zeros((problem.n_rows, n_inputs))
    for i, values in problem.fixed.items():
        held[:, i : i + 1] = gpu.matrix(values)
    is_held = gpu.upload([i in problem.fixed for i in range(n_inputs)])
    return {
        "low": xp.where(is_held, xp.maximum(held, floor), low),
        "high": xp.where(is_held, xp.minimum(held, ceiling), high),
    }


def asked_of(plan: DevicePlan, problem: Problem, patience: Watch) -> dict[str, Any]:
    gpu, planner = plan.gpu, plan.planner
    if problem.box or problem.fixed:
        box = _box(gpu, problem.box or planner.box, problem, planner.network.n_inputs)
    else:
        box = plan.part(DevicePlan.box, patience)
    x0 = None if problem.x0 is None else gpu.matrix(problem.x0)
    return _ends(gpu, problem.wanted, problem.n_rows) | box | {"inputs": x0}


class Inversion:
    """Of one chunk. `patience` is for the parts of the plan that are not yet made."""

    def __init__(
        self, plan: DevicePlan, problem: Problem, answers: dict[str, DeviceArray], watch: Watch, patience: Watch
    ) -> None:
        self._plan, self._problem, self._watch, self._patience = plan, problem, watch, patience
        failure = OPEN if plan.planner.searches else Status.APPROXIMATE.value
        self._job: dict[str, Any] = asked_of(plan, problem, patience) | answers | {"failure": failure}
        # The rows that are open. None stands for all.
        self._rows: DeviceArray | None = None
        self._count = problem.n_rows

    def run(self) -> None:
        plan, problem, planner = self._plan, self._problem, self._plan.planner
        is_plain = problem.x0 is None and not isinstance(problem.wanted, Ranges)
        has_plans_box = problem.box is None and not problem.fixed
        is_direct, is_exact = self._part(DevicePlan.shortcut) if is_plain and planner.searches else (is_plain, True)
        if is_direct:
            is_open = has_plans_box and planner.box.is_open
            is_checked = planner.options.verify or (planner.searches and not (is_exact and is_open))
            own = {"is_checked": is_checked} | ({"low": None} if is_open else {})
            self._launch(self._part(DevicePlan.closed_form), **own)
            if not planner.searches:
                if is_checked:
                    self._check()
                return
            self._decide(is_checked)
        else:
            self._job["status"].fill(OPEN)
            self._job["layer"].fill(-1)
        if self._count and is_plain and has_plans_box and self._part(DevicePlan.first_guess):
            self._launch(self._part(DevicePlan.first_guess))
            self._decide()
        if not self._count:
            return
        solver = self._part(DevicePlan.solver)
        self._launch(solver)
        self._decide()
        fewest = _FEWEST_STAGED_SHARE * problem.n_rows if solver.is_staged else 0
        if (unsolved := self._rows) is None or self._count <= fewest:
            return
        rounds = plan.rounds(self._patience)
        closest = None
        if finds_closest_points(planner):
            closest = ClosestSearch(plan, problem, self._job, self._watch, self._patience)
        with suppress(OutOfTime):
            if closest and closest.follows_early_attempts:
                rounds = islice(rounds, 1)
            while self._count > fewest and self._watch.seconds_left > 0 and (fields := next(rounds, None)):
                self._restart(self._part(DevicePlan.restarter), **fields, **(closest.nearest if closest else {}))
                self._decide()
            if closest and self._watch.seconds_left > 0:
                self._come_closest(closest, unsolved, fewest)

    def _part(self, make: Callable[[DevicePlan], Any]) -> Any:
        return self._plan.part(make, self._patience)

    def _launch(self, kernel: Kernel, **fields: Any) -> None:
        job = self._job | {"listed": self._rows, "n_listed": self._count} | fields
        kernel(self._count, self._watch, self._problem.n_rows, **job)

    def _check(self) -> None:
        self._launch(self._part(DevicePlan.judge), inputs=self._job["x"])

    def _decide(self, is_checked: bool = True) -> None:
        if is_checked:
            self._check()
        self._rows = open_rows(self._plan.gpu, self._job["status"], OPEN, self._rows)
        self._count = len(self._rows)

    def _come_closest(self, closest: ClosestSearch, among: DeviceArray, fewest: float) -> None:
        """Also for the rows that the solver has given up."""
        self._rows = open_rows(self._plan.gpu, self._job["status"], GIVEN_UP, among)
        self._count = len(self._rows)
        if self._count <= fewest:
            return
        closest.come_closest(self._rows, _CANDIDATE_BYTES)
        self._decide()
        if self._count:
            closest.step_into_tol(self._rows)
            self._check()

    def _restart(self, solver: Kernel, n_turns: int, **fields: Any) -> None:
        """A round of later turns. It takes so many rows at a time that it needs little more memory than the first."""
        assert self._rows is not None
        xp, x = self._plan.gpu.xp, self._job["x"]
        most_items = max(len(x), 0 if solver.is_staged else _CANDIDATE_BYTES // (x[:1].nbytes + 16))
        for first in range(0, self._count, size := max(most_items // n_turns, 1)):
            rows = self._rows[first : first + size]
            n_items = n_turns * len(rows)
            job = self._job | fields | {"listed": rows, "n_listed": len(rows)}
            job |= {"winners": xp.full(len(rows), 2**32 - 1, np.uint32), "steps": xp.zeros(n_items, np.uint32)}
            job |= {"costs": xp.full(n_items, np.inf, x.dtype), "candidates": xp.empty((n_items, x.shape[1]), x.dtype)}
            solver(n_items, self._watch, len(x), **job)
            solver.launch("pick", len(rows), job | {"n_items": n_items})
