"""A few lines on how an inversion went."""

from dataclasses import dataclass, field

import numpy as np

from ._arrays import Array
from ._status import Stage, Status, Stop

_MEANINGS = {
    Status.SOLVED: "checked in float64",
    Status.APPROXIMATE: "no inverse found, none ruled out",
    Status.UNREACHABLE: "proved: no allowed input comes within tol",
    Status.OUT_OF_DOMAIN: "the closed form left an inverse activation's domain",
    Status.INVALID: "the row holds NaN or infinity, or its bounds hold no point",
    Status.UNVERIFIED: "not checked",
}
_ADVICE = {
    Stop.STALLED: "more restarts or wider bounds may solve them, and a larger proof_budget may rule them out",
    Stop.MAX_ITER: "raise max_iter",
    Stop.ROUNDING: "tol is finer than the dtype resolves; pass float64 targets, or a larger tol",
    Stop.NO_SEARCH: "method='auto' searches where the closed form fails",
}
UNBOUNDED = "no data or bounds were given, so nothing held the answers to the training domain"


def _count(values: Array, size: int) -> Array:
    return np.array([np.count_nonzero(values == value) for value in range(size)])


@dataclass
class Summary:
    statuses: Array = field(default_factory=lambda: np.zeros(len(Status), np.int64))
    solved_by: Array = field(default_factory=lambda: np.zeros(len(Stage), np.int64))
    failed_by: Array = field(default_factory=lambda: np.zeros(len(Stop), np.int64))
    layers_left: set[int] = field(default_factory=set)
    worst_solved: float = 0.0

    def add(self, status: Array, residual: Array, layer: Array, stage: Array, stop: Array) -> None:
        solved = status == Status.SOLVED.value
        self.statuses += _count(status, len(Status))
        self.solved_by += _count(stage[solved], len(Stage))
        self.failed_by += _count(stop[(status == Status.APPROXIMATE.value) | (layer >= 0)], len(Stop))
        self.layers_left.update(np.unique(layer[layer >= 0]).tolist())
        self.worst_solved = residual.max(where=solved, initial=self.worst_solved)

    def lines(self) -> list[str]:
        lines = [
            f"{status.name:<13} {count:>11,} {count / self.statuses.sum():>8.2%}  {_MEANINGS[status]}"
            for status, count in zip(Status, self.statuses, strict=True)
            if count
        ]
        if self.statuses[Status.SOLVED]:
            stages = [
                f"{stage.name.lower().replace('_', ' ')} {self.solved_by[stage]:,}"
                for stage in Stage
                if self.solved_by[stage]
            ]
            lines.append(f"worst solved residual: {self.worst_solved:.3g}; solved by: {', '.join(stages)}")
        if self.layers_left:
            lines.append(f"domain left at layer {', '.join(map(str, sorted(self.layers_left)))} (counted from 0)")
        lines += [
            f"{self.failed_by[stop]:,} ended with {stop.name}: {advice}"
            for stop, advice in _ADVICE.items()
            if self.failed_by[stop]
        ]
        return lines
