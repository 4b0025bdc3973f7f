"""When a call must end: at its deadline, or once another of its threads has failed."""

import math
import time
from dataclasses import dataclass, field
from numbers import Real
from threading import Event


class OutOfTime(Exception):
    """A piece of planning would not end before the deadline."""


@dataclass(frozen=True, eq=False, slots=True)
class Watch:
    deadline: float = math.inf  # on time.monotonic()
    abandoned: Event = field(default_factory=Event)

    @staticmethod
    def allowing(time_limit: object) -> "Watch":
        return Watch(math.inf if (seconds := checked_time_limit(time_limit)) is None else time.monotonic() + seconds)

    @property
    def is_timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def require_wanted(self) -> None:
        if self.abandoned.is_set():
            raise InterruptedError("another thread has failed")

    def require_time(self, seconds: float) -> None:
        """For work that cannot be interrupted."""
        if seconds > self.seconds_left:
            raise OutOfTime


def limit_for_core(seconds: float | None) -> float:
    """The core reads 0 as a limit that was not given."""
    return float("inf") if seconds is None else max(seconds, 1e-12)


def checked_time_limit(seconds: object) -> float | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise ValueError(f"time_limit must be a number of seconds, and not negative, but is {seconds!r}")
    return float(seconds) if float(seconds) < math.inf else None
