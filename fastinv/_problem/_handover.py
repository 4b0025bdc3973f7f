"""Which rows of a call the GPU left to the CPU, and why."""

from dataclasses import dataclass, field

import numpy as np

from .._support._arrays import Array

# The CPU takes so many at a time, which bounds their copies.
_BLOCK_ROWS = 2**20


@dataclass(eq=False)
class Handover:
    """The GPU settled the first `n_run` rows, but for `rows`."""

    reason: str
    n_run: int = 0
    rows: Array = field(default_factory=lambda: np.zeros(0, np.intp))

    def part(self, rows: Array) -> "Handover":
        return Handover(self.reason, len(rows), np.flatnonzero((rows >= self.n_run) | np.isin(rows, self.rows)))

    def add_unreached(self, n_rows: int) -> None:
        """Even past the deadline, the CPU checks their starts and keeps their fixed inputs."""
        self.rows, self.n_run = np.concatenate([self.rows, np.arange(self.n_run, n_rows)]), n_rows

    def blocks(self) -> list[Array]:
        return [self.rows[first : first + _BLOCK_ROWS] for first in range(0, len(self.rows), _BLOCK_ROWS)]


def settled_on_gpu(handover: Handover | None, n_rows: int) -> Array:
    mask = np.zeros(n_rows, bool)
    if handover:
        mask[: handover.n_run], mask[handover.rows] = True, False
    return mask


@dataclass
class Division:
    """Counts the rows of one call or of many."""

    on_gpu: int = 0
    on_cpu: int = 0
    reason: str | None = None

    def add(self, handover: Handover | None, n_rows: int) -> "Division":
        if handover:
            settled = handover.n_run - len(handover.rows)
            self.on_gpu, self.on_cpu, self.reason = (
                self.on_gpu + settled,
                self.on_cpu + n_rows - settled,
                handover.reason,
            )
        return self

    def lines(self) -> list[str]:
        rest = f"; left to the CPU: {self.on_cpu:,}, as {self.reason}" if self.on_cpu else ""
        return [f"settled on the GPU: {self.on_gpu:,}{rest}"] if self.reason else []
