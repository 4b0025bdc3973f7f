"""The verdicts on a row, and the account of how it got there. The values are the core's."""

from enum import IntEnum
from typing import Any


class Status(IntEnum):
    """The verdict on one row."""

    SOLVED = 0
    APPROXIMATE = 1
    UNREACHABLE = 2
    OUT_OF_DOMAIN = 3
    INVALID = 4
    UNVERIFIED = 5


class Stage(IntEnum):
    """What answered a row."""

    CLOSED_FORM = 0
    REPAIR = 1
    SOLVER = 2
    PROVER = 3
    NONE = 4


class Stop(IntEnum):
    """Why the work on a row ended."""

    MET = 0
    STALLED = 1
    MAX_ITER = 2
    ROUNDING = 3
    PROVED = 4
    NO_SEARCH = 5
    CONVERGED = 6
    UNBOUNDED = 7
    TIME_LIMIT = 8
    UNPROVED = 9


class Verdict(IntEnum):
    """On one row's fit."""

    GOOD = 0
    UNTESTED = 1
    POOR = 2
    NOT_CONVERGED = 3
    INVALID = 4
    AMBIGUOUS = 5


def is_success(verdicts: Any) -> Any:
    return (verdicts <= Verdict.UNTESTED.value) | (verdicts == Verdict.AMBIGUOUS.value)
