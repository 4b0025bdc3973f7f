"""What the prover chose in each box: slopes, multipliers and weights. _native/bounds/recorder.hpp writes them.

Any values give true bounds, so none is trusted.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .._support._arrays import Array, Floats

ENTRY = np.dtype([("kind", np.int32), ("place", np.int32), ("value", np.float64)])


class ChoiceKind(IntEnum):
    FORM = 0
    FIRST_BELOW = 1
    FIRST_ABOVE = 2
    LAST_BELOW = 3
    LAST_ABOVE = 4
    BETA = 5
    IS_TIGHTENED = 6
    HAS_SYMBOL = 7
    SYMBOLS_REACHED = 8
    CUT_WEIGHT = 9  # plus the cut's number


class Choices(NamedTuple):
    """Those of a batch of boxes."""

    entries: Array
    boxes: Array  # of each entry
    n_boxes: int

    def table(self, kind: ChoiceKind, n_places: int, otherwise: float) -> Floats:
        """A row for each place, and a column for each box."""
        table, own = np.full((n_places, self.n_boxes), float(otherwise)), np.flatnonzero(self.entries["kind"] == kind)
        table[self.entries["place"][own], self.boxes[own]] = self.entries["value"][own]
        return table


class ChoiceLog(NamedTuple):
    """Those of a whole proof. Each box has a run of the entries."""

    entries: Array
    starts: Array
    ends: Array

    def of(self, numbers: Array) -> Choices:
        counts = (self.ends - self.starts)[numbers]
        boxes = np.repeat(np.arange(len(numbers)), counts)
        shifts = self.starts[numbers] - (np.cumsum(counts) - counts)
        return Choices(self.entries[np.arange(len(boxes)) + shifts[boxes]], boxes, len(numbers))
