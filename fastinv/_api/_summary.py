"""A few lines on how an inversion went, and what to try next."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._graph._network import category_mask, input_labels
from .._problem._handover import Division
from .._problem._status import Stage, Status, Stop
from .._runtime._outcome import Outcome
from .._support._arrays import Array
from ._extrapolation import Extrapolation
from ._reach import out_of_reach

_MEANINGS = {
    Status.SOLVED: "checked in float64",
    Status.APPROXIMATE: "no inverse found, none ruled out",
    Status.UNREACHABLE: "proved: no allowed input comes within tol",
    Status.OUT_OF_DOMAIN: "the closed form left an inverse activation's domain",
    Status.INVALID: "the row holds NaN, infinity or an unknown label, or its own conditions leave no point",
    Status.UNVERIFIED: "not checked",
}
# Options are in backticks, and become flags on the command line.
_ADVICE = {
    Stop.STALLED: "more `restarts` or wider bounds may solve them, and a larger `proof_budget` may rule them out",
    Stop.MAX_ITER: "raise `max_iter`",
    Stop.ROUNDING: "tol is finer than the dtype resolves; pass float64 targets, or a larger `tol`",
    Stop.TIME_LIMIT: "a longer `time_limit` may solve them",
    Stop.UNPROVED: "the ranges were not proved within `input_error`; a larger `proof_budget` may prove them",
    Stop.NO_SEARCH: "`method` 'auto' searches where the closed form fails",
}
_BETWEEN_STEPS = "inputs on steps seldom meet an exact target, so give it a range, or a larger `tol`"
_SPARED_PROOFS = (
    "they are most likely out of reach, and hold their closest points. Quick proofs failed in a trial on this network, "
    "so they got no long one: a `proof_budget` of 1000 would spend up to seconds on each, and may still rule out none"
)
# Where a simulator was the judge.
_SIMULATED_MEANINGS = _MEANINGS | {Status.SOLVED: "checked by the simulator"}
_SIMULATED_ADVICE = _ADVICE | {
    Stop.STALLED: "the network offered no better point, or the simulator failed",
    Stop.MAX_ITER: "more `calls` or a larger `tol` may solve them",
}
_MISSES = (Status.APPROXIMATE, Status.UNREACHABLE, Status.OUT_OF_DOMAIN)
# Misses point to a fault that all rows share if they are over this share, and not just a few.
_LARGE_SHARE, _FEW_MISSES, _SHOWN = 0.2, 3, 5


def _count(values: Array, size: int) -> Array:
    return np.array([np.count_nonzero(values == value) for value in range(size)])


def _count_pinned(outcome: Outcome) -> int:
    return int(np.count_nonzero(np.equal(*outcome.problem[:1].ends())))


def _pins_more_outputs(outcome: Outcome, held: Iterable[int] = ()) -> bool:
    """Whether the first row gives values for more outputs than it has inputs that are neither fixed nor `held`."""
    return _count_pinned(outcome) > outcome.planner.asked.n_inputs - len({*outcome.problem.fixed, *held})


@dataclass
class Summary:
    statuses: Array = field(default_factory=lambda: np.zeros(len(Status), np.int64))
    solved_by: Array = field(default_factory=lambda: np.zeros(len(Stage), np.int64))
    failed_by: Array = field(default_factory=lambda: np.zeros(len(Stop), np.int64))
    layers_left: set[int] = field(default_factory=set)
    costs_ended_by: Array = field(default_factory=lambda: np.zeros(len(Stop), np.int64))
    broken: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    beyond_reach: Counter[str] = field(default_factory=Counter)
    further_inverses: int = 0  # all else counts targets, and so only the first answer of each
    further_closest: int = 0
    empty_places: int = 0
    hurried: int = 0  # targets whose further places were left empty for lack of time
    division: Division = field(default_factory=Division)
    open_gaps: int = 0
    worst_solved: float = 0.0
    is_unbounded: bool = False
    pins_several: bool = False
    is_overdetermined: bool = False
    is_between_steps: bool = False
    has_spared_proofs: bool = False
    is_simulated: bool = False
    extrapolation: Extrapolation = field(default_factory=Extrapolation)

    def add(self, outcome: Outcome) -> "Summary":
        first, planner = slice(None, None, outcome.per_row), outcome.planner
        status, layer, trace = outcome.answers.status[first], outcome.answers.layer[first], outcome.trace[first]
        solved, network = status == Status.SOLVED.value, planner.asked
        self.statuses += _count(status, len(Status))
        self.solved_by += _count(trace["stage"][solved], len(Stage))
        has_failed = (status == Status.APPROXIMATE.value) | (layer >= 0)
        if outcome.per_row > 1:
            self._add_further(outcome)
        self.failed_by += _count(trace["stop"][has_failed], len(Stop))
        if outcome.answers.cost is not None:
            self.costs_ended_by += _count(trace["stop"][solved], len(Stop))
        if outcome.answers.bound is not None:
            self.open_gaps += int(np.count_nonzero(trace["stop"][solved] != Stop.CONVERGED.value))
        numbers, counts = np.unique(trace["broken"][status == Status.INVALID.value], return_counts=True)
        for number, count in zip(numbers[numbers > 0].tolist(), counts[numbers > 0].tolist(), strict=True):
            self.broken[outcome.planner.options.constraints.described(number - 1, input_labels(network))] += count
        if self.statuses[Status.INVALID]:
            self.unknown.update(outcome.problem.unknown)
        for sentence, places in out_of_reach(outcome).items():
            self.beyond_reach[sentence] += len(np.unique(places // outcome.per_row))
        self.division.add(outcome.handover, len(outcome))
        self.layers_left.update(np.unique(layer[layer >= 0]).tolist())
        are_solved = outcome.answers.status == Status.SOLVED.value
        self.worst_solved = float(outcome.residuals.max(where=are_solved, initial=self.worst_solved))
        self.is_unbounded, self.is_simulated = outcome.is_unbounded, outcome.simulated is not None
        self.pins_several |= _count_pinned(outcome) > 1
        self.is_overdetermined |= _pins_more_outputs(outcome)
        if grid := planner.options.grid:
            stepped = np.flatnonzero(grid.is_stepped & ~category_mask(network)).tolist()
            self.is_between_steps |= bool(stepped) and _pins_more_outputs(outcome, stepped)
        self.has_spared_proofs |= planner.provable_distance > 0
        if not self.is_simulated:
            self.extrapolation.add(outcome)
        return self

    def _add_further(self, outcome: Outcome) -> None:
        is_further = np.arange(len(outcome)) % outcome.per_row > 0
        is_solved, is_empty = outcome.answers.status == Status.SOLVED.value, np.isnan(outcome.answers.x).all(axis=1)
        self.further_inverses += int(np.count_nonzero(is_further & is_solved))
        self.further_closest += int(np.count_nonzero(is_further & ~is_solved & ~is_empty))
        lacked_time = outcome.trace["stop"] == Stop.TIME_LIMIT.value
        self.empty_places += int(np.count_nonzero(is_further & is_empty & ~lacked_time))
        self.hurried += int((is_further & is_empty & lacked_time).reshape(-1, outcome.per_row).any(axis=1).sum())

    def _advice_by_stop(self) -> dict[Stop, str]:
        if self.is_simulated:
            return _SIMULATED_ADVICE
        if self.is_between_steps:
            return _ADVICE | {Stop.STALLED: _BETWEEN_STEPS}
        return _ADVICE | {Stop.STALLED: _SPARED_PROOFS} if self.has_spared_proofs else _ADVICE

    def advice(self, as_flags: bool) -> list[str]:
        advice = [
            f"{self.failed_by[stop]:,} ended with {stop.name}: {text}"
            for stop, text in self._advice_by_stop().items()
            if self.failed_by[stop]
        ]
        n_missed, n_targets = self.statuses[list(_MISSES)].sum() - self.failed_by[Stop.TIME_LIMIT], self.statuses.sum()
        if not self.is_simulated and n_missed > _LARGE_SHARE * n_targets:
            if n_missed > _FEW_MISSES or n_missed == n_targets:
                which = "many targets were" if n_missed < n_targets else "every target was"
                advice.append(
                    f"{which if n_targets > 1 else 'the target was'} missed: check the units"
                    f"{' and the order of the columns' * self.pins_several}, any scaler kept outside the model, "
                    "and the bounds"
                )
            if self.is_overdetermined:
                advice.append(
                    "with more outputs than inputs, rounded or measured targets have no exact inverse: "
                    f"{'fastinv fit' if as_flags else 'fi.fit'} finds the inputs that fit them best; or loosen `tol`"
                )
        if count := self.hurried:
            advice.append(f"{count:,} had no time for all their answers: raise `time_limit`")
        if count := self.open_gaps:
            advice.append(
                f"{count:,} have a true bound, but further off than `gap`: raise `proof_budget` or `time_limit`"
            )
        if count := self.costs_ended_by[Stop.UNBOUNDED]:
            advice.append(f"{count:,} are UNBOUNDED: their cost falls without end, so their x is arbitrary; add bounds")
        if self.is_unbounded:
            advice.append("no data or bounds were given, so nothing held the answers to the training domain")
        return [
            re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-") if as_flags else name[1], text)
            for text in advice + self.extrapolation.warnings()
        ]

    def lines(self, as_flags: bool = False) -> list[str]:
        meanings = _SIMULATED_MEANINGS if self.is_simulated else _MEANINGS
        lines = [
            f"{status.name:<13} {count:>11,} {count / self.statuses.sum():>8.2%}  {meanings[status]}"
            for status, count in zip(Status, self.statuses, strict=True)
            if count
        ]
        if self.statuses[Status.SOLVED]:
            counts = zip(Stage, self.solved_by, strict=True)
            stages = [f"{stage.name.lower().replace('_', ' ')} {count:,}" for stage, count in counts if count]
            lines.append(f"worst solved residual: {self.worst_solved:.3g}; solved by: {', '.join(stages)}")
        if self.further_inverses:
            lines.append(f"the solved targets have {self.further_inverses:,} further inverses")
        if self.further_closest:
            lines.append(f"the missed targets have {self.further_closest:,} further closest points")
        if self.empty_places:
            lines.append(
                f"{self.empty_places:,} places are empty: their targets have fewer answers than were asked for"
            )
        if self.costs_ended_by.any():
            ends = ", ".join(f"{name} {count:,}" for name, count in self._cost_ends().items())
            lines.append(f"the search for the least cost ended: {ends}")
        lines += [
            f"in {count:,}, the fixed values or bounds break {name}" for name, count in self.broken.most_common(_SHOWN)
        ]
        for sentences in (self.beyond_reach, self.unknown):
            lines += [f"in {count:,}, {text}" for text, count in sentences.most_common(_SHOWN)]
        lines += self.division.lines()
        if self.layers_left:
            lines.append(f"domain left at layer {', '.join(map(str, sorted(self.layers_left)))} (counted from 0)")
        return lines + self.advice(as_flags)

    def _cost_ends(self) -> dict[str, int]:
        return {stop.name: int(self.costs_ended_by[stop]) for stop in Stop if self.costs_ended_by[stop]}

    def fields(self) -> dict[str, Any]:
        return {
            "statuses": {status.name: int(self.statuses[status]) for status in Status},
            "solved_by": {stage.name: int(self.solved_by[stage]) for stage in Stage if stage is not Stage.NONE},
            "cost_ended": self._cost_ends(),
            "broken_constraints": dict(self.broken),
            "unknown_labels": dict(self.unknown.most_common(100)),
            "out_of_reach": dict(self.beyond_reach),
            "worst_solved_residual": self.worst_solved,
            **self.extrapolation.fields(),
            "advice": self.advice(as_flags=True),
        }
