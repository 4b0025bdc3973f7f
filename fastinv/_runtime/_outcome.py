"""The answers of one call, with what was asked."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._graph._network import summary_of
from .._kernels import TRACE, Answers
from .._planning._planner import Planner
from .._problem._box import rows_of
from .._problem._handover import Handover
from .._problem._problem import Problem
from .._problem._status import Stage, Status, Stop
from .._support._arrays import Array, Floats
from .._support._frames import frame_rows
from .._support._images._coordinates import Coordinates


def picked(answers: Answers, chosen: Array) -> Answers:
    """A copy of some of them."""
    kind, arguments, arrays = answers.__reduce__()
    copied = kind(*arguments)
    copied.__setstate__(tuple(None if array is None else array[chosen] for array in arrays))
    return copied


def asking_for(problem: Problem, places: Array, per_row: int) -> tuple[Problem, Array]:
    """The problem that has the answers at these places, and its rows in the whole."""
    # Answers that share a row along the last axis go on sharing it.
    rows = np.atleast_1d(places // per_row)
    rows = (rows[..., :1] if per_row > 1 and np.all(rows == rows[..., :1]) else rows).reshape(-1)
    part = problem[rows]
    part.index = None if problem.index is None else problem.index[rows]
    return part, rows


@dataclass(eq=False, slots=True)
class Outcome:
    answers: Answers
    planner: Planner
    _asked: Problem | Array | Callable[[], Problem]  # a quick call poses its problem only if someone looks
    given: object  # the targets, in the user's own form
    shape: tuple[int, ...]
    handover: Handover | None = None
    simulated: Floats | None = None  # the outputs, where a simulator and not the network was the judge
    coordinates: Coordinates | None = None
    paths: Array | None = None  # from `follow`, each answer's path

    @staticmethod
    def empty(
        planner: Planner,
        problem: Problem,
        given: object,
        shape: tuple[int, ...],
        is_timed: bool,
        reused: Answers | None = None,
    ) -> "Outcome":
        size = math.prod(shape), planner.network.n_inputs
        if reused and (reused.x.shape != size or reused.x.dtype != planner.dtype):
            raise ValueError(
                f"out holds {reused.x.dtype} inputs of shape {reused.x.shape}, "
                f"but this call gives {planner.dtype} and {size}"
            )
        if reused:
            problem.detach_from(reused.x)
        answers = reused or Answers(*size, planner.dtype)
        has_cost = planner.options.cost_of(problem.near is not None) is not None
        has_gap = planner.options.gap is not None
        answers.keep(planner.keeps_residuals or is_timed, planner.searches or is_timed, has_cost, has_gap)
        return Outcome(answers, planner, problem, given, shape)

    def __len__(self) -> int:
        return len(self.answers.status)

    @property
    def problem(self) -> Problem:
        if not isinstance(self._asked, Problem):
            self._asked = self._asked() if callable(self._asked) else Problem(len(self._asked), self._asked)
        return self._asked

    @property
    def origins(self) -> Array:
        """For each answer, the row that asked for it."""
        return np.arange(len(self)) // self.per_row

    @property
    def per_row(self) -> int:
        """How many answers each row has."""
        return max(1, len(self) // max(1, self.problem.n_rows))

    def near(self, places: Array) -> Array:
        """For these answers, in their dtype."""
        assert self.problem.near is not None
        near = rows_of(self.problem.near, places // self.per_row).astype(self.answers.x.dtype)
        return np.broadcast_to(near, (len(places), near.shape[-1]))

    def row_labels(self, rows: Array) -> list[str]:
        return list(map(str, rows if self.problem.index is None else self.problem.index[rows]))

    def part(self, places: Array) -> "Outcome":
        """A copy of these answers, in the shape of `places`."""
        chosen = places.reshape(-1)
        problem, rows = asking_for(self.problem, places, self.per_row)
        simulated = None if self.simulated is None else self.simulated[chosen]
        given, handover = frame_rows(self.given, rows), self.handover and self.handover.part(chosen)
        part = Outcome(picked(self.answers, chosen), self.planner, problem, given, places.shape, handover, simulated)
        part.paths = None if self.paths is None else self.paths[chosen]
        return part

    @property
    def costs(self) -> Floats:
        return np.full(len(self), np.nan) if self.answers.cost is None else self.answers.cost

    @property
    def residuals(self) -> Floats:
        return np.broadcast_to(np.nan, len(self)) if self.answers.residual is None else self.answers.residual

    @property
    def trace(self) -> Array:
        if self.answers.trace is not None:
            return self.answers.trace.view(TRACE)
        # The closed form alone spends no memory traffic on this: it follows from the status.
        status, trace = self.answers.status, np.zeros(len(self), TRACE)
        trace["stage"][status == Status.INVALID.value] = Stage.NONE
        trace["stop"][status != Status.SOLVED.value] = Stop.NO_SEARCH
        return trace

    @property
    def is_unbounded(self) -> bool:
        planner, problem = self.planner, self.problem
        return (
            summary_of(planner.network) is None and problem.box is None and problem.near is None and planner.box.is_open
        )
