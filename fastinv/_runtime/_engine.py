"""Holds an inverter's options and planners, poses its problems, and spreads their rows over threads."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from enum import IntEnum
from numbers import Real
from typing import Any

from .._graph._heads import with_probabilities
from .._graph._network import Network, input_column, levels_of, require_numbers
from .._kernels import TRACE, Call
from .._planning._domain import domain_of
from .._planning._folding import FEWEST_HELD, held_values, is_worth_folding
from .._planning._planner import Planner
from .._problem._box import Barred, Box
from .._problem._options import Options
from .._problem._pose import pose
from .._problem._problem import Problem
from .._problem._status import Stop
from .._problem._targets import Ranges, asks_for_logits
from .._support._arrays import FLOAT64, DType, working_dtype
from .._support._containers import is_series
from .._support._lazy import cached_property
from .._support._threads import run_chunks, runs_inline
from .._support._watch import Watch
from ._progress import Progress

# About what lowering a cost takes, in searches for an inverse.
_SEARCHES_PER_DESCENT = 16
_DESCENTS_FOR_FEW_CHANGES = 8
_MOST_LISTS_OF_LEVELS = 16
# Runs the call that was made for a chunk of rows.
Task = Callable[[Call, slice], None]


class Effort(IntEnum):
    """fastinv_effort"""

    NONE = 0
    GLANCE = 1
    EARLY = 2
    USUAL = 3
    FULL = 4


class Engine:
    def __init__(
        self, network: Network, bounds: Box | None, options: Options, fixed: Any, threads: int | None, progress: bool
    ) -> None:
        self.network, self.bounds, self.options, self.fixed, self.threads = network, bounds, options, fixed, threads
        # The command line puts its own bar here, which spans many calls.
        self.progress: bool | Progress = progress
        self.planners: dict[DType | tuple[DType, DType], Planner] = {}
        self._by_barred: dict[Barred, Engine] = {}
        # A GPU's name, and the kernels for each planner on each GPU.
        self.device: str | None = None
        self.device_plans: dict[Any, Any] = {}

    def planner(self, dtype: DType, resolution: DType) -> Planner:
        key = dtype if dtype == resolution else (dtype, resolution)
        return self.planners.get(key) or self.planners.setdefault(
            key, Planner(self.network, self.bounds, self.options, dtype, resolution, threads=self.threads)
        )

    @cached_property
    def _for_logits(self) -> "Engine":
        """Plans for the network that gives probabilities."""
        return Engine(with_probabilities(self.network), self.bounds, self.options, self.fixed, self.threads, False)

    def barring(self, barred: Barred) -> "Engine":
        """The levels that are left out belong to the plan, so a call's own list needs another."""
        if barred == (self.bounds.barred if self.bounds else frozenset()):
            return self
        if (engine := self._by_barred.get(barred)) is None:
            if len(self._by_barred) >= _MOST_LISTS_OF_LEVELS:
                self._by_barred.clear()
            box = replace(self.bounds or domain_of(self.network, None).box, barred=barred)
            engine = self._by_barred[barred] = Engine(self.network, box, self.options, self.fixed, self.threads, False)
        return engine

    def pose(
        self, targets: Any, *, fixed: Any, needs_search: bool = False, follows: bool = False, **per_row: Any
    ) -> tuple[Planner, Problem, tuple[int, ...]]:
        options = self.options
        problem, shape = pose(self.network, targets, fixed=self.fixed if fixed is None else fixed, **per_row)
        has_origin = problem.near is not None or (follows and (problem.x0 is not None or options.max_changes is None))
        if not has_origin and options.measures_changes:
            raise ValueError("metric, change and max_changes measure from a point; pass it as near")
        if options.gap is not None and (follows or needs_search):
            raise ValueError("gap certifies the best answer of a row by itself, so it goes with invert only")
        if options.gap is not None and not (options.cost or has_origin):
            raise ValueError("gap needs a cost: pass maximize, minimize, cost or near")
        if targets is None and not (options.cost or has_origin):
            raise ValueError("there are no targets; pass some, or name an output to maximize or minimize")
        if options.safeguards:
            options.safeguards.require_a_use(problem.wanted, options.cost)
        needs_search |= isinstance(problem.wanted, Ranges) or problem.x0 is not None or has_origin
        self.require_method(needs_search or bool(problem.fixed))
        resolution = problem.wanted.dtype if isinstance(problem.wanted, Ranges) else working_dtype(problem.wanted)
        # float32 could not return these values bit for bit.
        is_fine = options.is_discrete or any(values.dtype == FLOAT64 for values in problem.fixed.values())
        is_fine |= options.change is not None
        engine = self._for_logits if asks_for_logits(targets) else self
        engine = engine.barring(problem.box.barred) if problem.box else engine
        planner = engine.planner(FLOAT64 if is_fine else resolution, resolution)
        if problem.fixed or not options.is_plain:
            planner.contradictions.require_none(problem)
        return planner, problem, shape

    @cached_property
    def _fixed_numbers(self) -> list[Any]:
        """The keys of `fixed` that come with one number for all rows."""
        is_keyed = isinstance(self.fixed, Mapping) or (is_series(self.fixed) and self.fixed.dtype.kind == "f")
        return [key for key, value in self.fixed.items() if isinstance(value, Real)] if is_keyed else []

    @cached_property
    def _own_fixed(self) -> list[int]:
        return [input_column(self.network, key, "fixed") for key in self._fixed_numbers]

    @property
    def may_fold(self) -> bool:
        network = self.network
        if network.n_inputs <= FEWEST_HELD or self.device or not is_worth_folding(network, self.fixed is not None):
            return False
        box = self.bounds
        return len(self._fixed_numbers) + (int((box.low == box.high).sum()) if box else 0) >= FEWEST_HELD

    def mark_held(self, planner: Planner, problem: Problem, fixed: Any) -> None:
        """Only the engine's own values are folded. A call's may change too often to plan for."""
        if self.may_fold and (fixed is None or fixed is self.fixed):
            problem.held = held_values(planner, problem, self._own_fixed)

    def require_method(self, needs_search: bool) -> None:
        if not self.options.searches:
            require_numbers(self.network, "the closed form")
        if not self.options.searches and (needs_search or not self.options.is_plain):
            raise ValueError(
                "the closed form has no start, range, cost or constraint; leave those out, or use method='auto'"
            )

    def bar(self, n_rows: int) -> AbstractContextManager[Progress | None]:
        return Progress(n_rows) if self.progress is True else nullcontext(self.progress or None)

    def run(
        self,
        planner: Planner,
        problem: Problem,
        watch: Watch,
        answers: Any,
        repeats: int = 1,
        task: Task | None = None,
        rows_fill_lanes: bool = True,
    ) -> None:
        """Fills `answers` a chunk at a time, by default with one inverse a row. A time limit needs their trace."""
        n_rows, row_cost = problem.n_rows, repeats * row_cost_of(planner, problem.near is not None)
        width = planner.network.n_outputs + planner.network.n_inputs * max(len(problem.arrays()) - 1, 0)

        def is_due(effort: Effort | None, chunk: slice) -> bool:
            if not effort:
                return True
            stops = answers.trace.view(TRACE).reshape(n_rows, -1)["stop"][chunk]
            return watch.seconds_left > 0 and Stop.TIME_LIMIT.value in stops

        def spread(effort: Effort | None, progress: Progress | None) -> None:
            def work(chunk: slice) -> None:
                if is_due(effort, chunk):
                    call = planner.call(problem[chunk], watch)
                    if effort is not None:
                        call.set_effort(effort)
                    if task:
                        task(call, chunk)
                    else:
                        call.run(answers, chunk.start)
                if progress:
                    progress.advance(chunk.stop - chunk.start)

            if not runs_inline(n_rows, row_cost):
                abandoned = watch.abandoned if planner.searches else None
                run_chunks(work, n_rows, row_cost, width, self.threads, abandoned, rows_fill_lanes=rows_fill_lanes)
            elif n_rows:
                work(slice(0, n_rows))

        with self.bar(n_rows) as progress:
            if not watch.is_timed or runs_inline(n_rows, row_cost):
                return spread(None, progress)
            # All rows get each effort before any gets the next.
            for effort in Effort:
                if is_due(effort, slice(None)):
                    spread(effort, progress if effort is Effort.GLANCE else None)


def row_cost_of(planner: Planner, has_near: bool) -> float:
    is_choice = planner.options.cost_of(has_near) or planner.options.is_discrete
    n_levels = sum(map(len, levels_of(planner.network).values()))
    descents = 1 if planner.options.max_changes is None else _DESCENTS_FOR_FEW_CHANGES
    return planner.row_cost * descents * (_SEARCHES_PER_DESCENT if is_choice else 1) * max(1, n_levels // 4)
