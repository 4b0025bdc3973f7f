"""What an inversion returns."""

from enum import IntEnum
from typing import Any

import numpy as np

from ._arrays import Array, Floats
from ._kernels import Answers


class Status(IntEnum):
    """The verdict on one row."""

    SOLVED = 0
    APPROXIMATE = 1
    UNREACHABLE = 2
    OUT_OF_DOMAIN = 3
    INVALID = 4
    UNVERIFIED = 5


MEANINGS = {
    Status.SOLVED: "checked in float64",
    Status.APPROXIMATE: "no inverse found, none ruled out",
    Status.UNREACHABLE: "proved: no allowed input comes within tol",
    Status.OUT_OF_DOMAIN: "the closed form left an inverse activation's domain",
    Status.INVALID: "the row holds NaN or infinity",
    Status.UNVERIFIED: "not checked",
}


def count_statuses(status: Array) -> Array:
    return np.array([np.count_nonzero(status == member.value) for member in Status])


def describe_counts(counts: Array) -> list[str]:
    return [
        f"  {status.name:<13} {count:>11,} {count / counts.sum():>8.2%}  {MEANINGS[status]}"
        for status, count in zip(Status, counts, strict=True)
        if count
    ]


class Result:
    """One answer per target. For a single target vector, the fields have no batch axis."""

    __slots__ = ("_answers", "_single", "_tol")

    def __init__(self, answers: Answers, single: bool, tol: Floats) -> None:
        self._answers, self._single, self._tol = answers, single, tol

    def _unbatched(self, rows: Array) -> Any:
        return rows[0] if self._single else rows

    @property
    def x(self) -> Array:
        """The inputs, in the working dtype."""
        return self._answers.x[0] if self._single else self._answers.x

    @property
    def status(self) -> Any:
        """The rows' `Status` values."""
        return Status(self._answers.status[0]) if self._single else self._answers.status

    @property
    def success(self) -> Any:
        """Whether each row is `Status.SOLVED`."""
        return self.status == Status.SOLVED.value

    @property
    def residual(self) -> Any:
        """The largest absolute miss of a float64 forward pass, in the user's units; NaN where none was made."""
        residual = self._answers.residual
        return self._unbatched(np.broadcast_to(np.nan, len(self)) if residual is None else residual)

    @property
    def layer(self) -> Any:
        """For `OUT_OF_DOMAIN` rows, the layer (from 0) whose activation cannot give the value needed; else -1."""
        return self._unbatched(self._answers.layer)

    @property
    def tol(self) -> Floats:
        """The miss allowed on each output."""
        return self._tol

    def __len__(self) -> int:
        return len(self._answers.status)

    def __bool__(self) -> bool:
        raise TypeError("a Result is neither true nor false; test result.success")

    def __repr__(self) -> str:
        answers, low, high = self._answers, self._tol.min(), self._tol.max()
        tol = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
        lines = [f"Result: {len(self):,} target{'' if len(self) == 1 else 's'}, {answers.x.dtype}, tol {tol}"]
        counts = count_statuses(answers.status)
        lines += describe_counts(counts)
        if counts[Status.SOLVED] and answers.residual is not None:
            worst = answers.residual.max(where=answers.status == Status.SOLVED.value, initial=0)
            lines.append(f"  worst solved residual: {worst:.3g}")
        if counts[Status.OUT_OF_DOMAIN]:
            layers = np.unique(answers.layer[answers.layer >= 0])
            lines.append(f"  domain left at layer {', '.join(map(str, layers))} (counted from 0)")
        if self._single:
            lines.append(f"  x = {np.array2string(self.x, precision=5, threshold=8)}")
        return "\n".join(lines)
