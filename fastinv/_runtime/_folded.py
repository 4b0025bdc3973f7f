"""Runs rows on a plan without their fixed inputs, and gives the answers for the whole network."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._graph._network import packed_network
from .._kernels import Answers, Call, Fits
from .._planning._folding import FoldedPlanner, folded_planner
from .._planning._planner import Planner
from .._problem._cost import Distance
from .._problem._pose import pose
from .._problem._problem import Problem
from .._problem._status import Status
from .._support._arrays import FLOAT64, Array, as_rows
from .._support._threads import runs_inline
from .._support._watch import Watch
from ._engine import Engine
from ._outcome import Outcome, picked

# Runs the call for a chunk of rows, and writes their answers from the given place on.
Run = Callable[[Call, Answers, int], None]


def _arrays(answers: Answers) -> tuple[Array | None, ...]:
    """x comes first."""
    return tuple(answers.__reduce__()[2])


def _fails_check(whole: Planner, problem: Problem, x: Array, is_solved: Array) -> Array:
    """Folding changes the order of some sums, so the whole network has the last word. Axis 1 is a row's answers."""
    rows, places = np.nonzero(is_solved)
    y = whole.network(x[rows, places].astype(np.float64, copy=False), threads=1)
    least, most = (end[rows] for end in problem.ends())
    tol = np.where(least == most, whole.tolerance.for_each(least, most), 0)
    fails = np.zeros(len(x), bool)
    with np.errstate(invalid="ignore"):
        fails[rows[~((least - y <= tol) & (y - most <= tol)).all(axis=1)]] = True
    # The whole plan says what a fault in a fixed input's place means.
    for given in (problem.x0, problem.near):
        fails |= given is not None and ~np.isfinite(given).all(axis=-1)
    return fails


def _add_held_distance(folded: FoldedPlanner, distance: Distance, near: Array, costs: Array) -> None:
    moves = np.where(np.isnan(folded.values), 0, np.abs(folded.values - near) * distance.gains)
    if distance.is_l1:
        costs += moves.sum(axis=-1, keepdims=True)
    else:
        np.hypot(costs, np.hypot.reduce(moves, axis=-1, keepdims=True), out=costs)


def find_answers(
    engine: Engine, whole: Planner, problem: Problem, watch: Watch, answers: Answers, run: Run, repeats: int = 1
) -> None:
    """As `Engine.run`, but it folds what the problem holds."""
    n_rows, per_row = problem.n_rows, len(answers.status) // max(problem.n_rows, 1)

    def run_whole(problem: Problem, answers: Answers) -> None:
        engine.run(whole, problem, watch, answers, repeats, lambda call, at: run(call, answers, at.start * per_row))

    if problem.held is None or not n_rows:
        return run_whole(problem, answers)
    folded = folded_planner(whole, problem.held)
    own, fails = Answers(len(answers.status), len(folded.free), whole.dtype), np.zeros(n_rows, bool)
    own.__setstate__((own.x, *_arrays(answers)[1:]))
    x, own_x, status = (each.reshape(n_rows, per_row, -1) for each in (answers.x, own.x, answers.status))
    bare = replace(problem, fixed={})  # which is quicker to slice

    def task(call: Call, rows: slice) -> None:
        run(call, own, rows.start * per_row)
        folded.fill(x[rows], own_x[rows], folded.values)
        fails[rows] = _fails_check(whole, bare[rows], x[rows], status[rows, :, 0] == Status.SOLVED.value)

    engine.run(folded, folded.posed(problem), watch, own, repeats, task)
    if problem.near is not None and not whole.options.cost and answers.cost is not None:
        _add_held_distance(folded, whole.options.distance, problem.near, answers.cost.reshape(n_rows, per_row))
    if fails.any():
        run_whole(problem[np.flatnonzero(fails)], again := picked(answers, places := fails.repeat(per_row)))
        for array, found in zip(_arrays(answers), _arrays(again), strict=True):
            if array is not None:
                array[places] = found


class FoldedCalls:
    """Plain arrays, for an engine that folds. It reads the fixed values once, as that takes longer than a row."""

    def __init__(self, engine: Engine) -> None:
        fixed = {} if engine.fixed is None else engine.fixed
        is_plain = type(fixed) is dict and all(isinstance(value, float) for value in fixed.values())
        self._engine, self._fixed = engine, dict(fixed) if is_plain else None
        self._known: dict[Any, tuple[Planner, Problem]] = {}

    def outcome(self, targets: Any, x0: Any, _bounds: Any, near: Any, _fixed: Any) -> Outcome | None:
        """As for `QuickCalls`, with the engine's own bounds and fixed inputs."""
        if type(targets) is not np.ndarray or targets.ndim > 2 or targets.dtype.names is not None:
            return None
        engine, key = self._engine, (targets.dtype, near is None)
        if any(x is not None and (type(x) is not np.ndarray or x.ndim != 1) for x in (x0, near)):
            return None
        # The caller may have changed its dict.
        if self._fixed is None or self._fixed != (engine.fixed or {}):
            return None
        if key not in self._known:
            whole, first, _ = engine.pose(targets, x0=x0, bounds=None, near=near, fixed=None)
            engine.mark_held(whole, first, None)
            self._known[key] = whole, Problem(0, targets[:0].copy(), fixed=first.fixed, held=first.held)
        whole, first = self._known[key]
        if near is None and (outcome := _inline_outcome(whole, first, targets, x0)) is not None:
            return outcome
        problem, shape = pose(engine.network, targets, x0=x0, bounds=None, near=near, fixed=None)
        problem.fixed, problem.held = first.fixed, first.held
        outcome = Outcome.empty(whole, problem, None, shape, False)
        find_answers(engine, whole, problem, Watch.allowing(None), outcome.answers, Call.run)
        return outcome


def _inline_outcome(whole: Planner, first: Problem, targets: Array, x0: Array | None) -> Outcome | None:
    """A control loop's few rows, with little overhead. None, if they are many or anything is in doubt."""
    rows, single = as_rows(targets, whole.network.n_outputs, "targets", "outputs")
    if first.held is None or not (x0 is None or (x0.shape == first.held.shape and np.isfinite(x0).all())):
        return None
    if not runs_inline(len(rows), (folded := folded_planner(whole, first.held)).row_cost):
        return None
    problem = Problem(len(rows), rows, x0=x0, fixed=first.fixed, held=first.held)
    answers = Answers(len(rows), len(folded.free), whole.dtype)
    answers.keep(True, True, False)
    folded.call(folded.posed(problem), None).run(answers, 0)
    folded.fill(x := np.empty((len(rows), len(first.held)), whole.dtype), answers.x, first.held)
    packed_network(whole.network, FLOAT64).run(x.astype(np.float64, copy=False), y := np.empty(rows.shape))
    is_met = np.abs(y - rows) <= whole.tolerance.finest
    if not (is_met.all() or (is_met.all(axis=1) | (answers.status != Status.SOLVED.value)).all()):
        return None
    answers.__setstate__((x, *_arrays(answers)[1:]))
    return Outcome(answers, whole, problem, None, () if single else (len(rows),))


def unfolded_fits(folded: FoldedPlanner, fits: Fits) -> Fits:
    """In place, and as the core reports a fixed input: at its value, with no error."""
    values = folded.values
    held: dict[str, Array | float] = dict.fromkeys(["x", "mean", "quantiles", "draws"], values)
    held |= dict.fromkeys(["x_std", "below", "above", "on_bound", "covariance"], 0)
    held["identifiable"] = np.asarray(~np.isnan(fits.x).all(axis=1, keepdims=True))

    def widened(own: Array, fill: Array | float) -> Array:
        folded.fill(whole := np.empty((*own.shape[:-1], len(values)), own.dtype), own, fill)
        return whole

    for name, fill in held.items():
        if (own := getattr(fits, name)) is not None:
            setattr(fits, name, widened(own, fill))
    if fits.covariance is not None:
        fits.covariance = widened(fits.covariance.swapaxes(1, 2), 0)
    return fits
