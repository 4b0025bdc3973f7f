"""The tree of boxes that the prover went through, in the network's own units.

Each box is a half of its parent, which was split at a point: of an input, or of a feature that a map reads. Before
that, the parent may have been shrunk. Nothing here is trusted: it only tells the check where to look.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support._arrays import Array, Floats
from .._support._lazy import cached_property
from ._choices import ENTRY, ChoiceLog


@dataclass(frozen=True, eq=False)
class Tree:
    """The arrays have an entry for each box, and a parent comes before its halves."""

    whole: Floats  # the root's lower and upper ends
    has_slopes: bool  # whether features had affine forms, and not only intervals
    parents: Array
    is_upper: Array
    splits: Array  # an input, or the number of inputs plus a slot; -1 for none
    points: Floats
    has_cost: Array  # its bound is on the cost
    shrunk: Floats  # (boxes, 2, inputs)
    directions: Floats
    anchors: Floats  # where a whitened distance is touched by its tangent
    cuts: Floats  # the normal of the half-space that it hands to its halves
    choices: ChoiceLog

    @staticmethod
    def read(log: tuple[Any, ...], bound: float) -> "Tree":
        """From `Call.recorded_proof`, down to the boxes whose own bounds reach `bound`."""
        rows, whole, entries, has_slopes = log
        parents, is_upper, has_cost, ends = rows[:, [0, 1, 5, 6]].T.astype(np.int64)
        splits, points = np.full(len(rows), -1), np.zeros(len(rows))
        splits[parents[1:]], points[parents[1:]] = rows[1:, 2:4].T
        n, is_enough = whole.shape[1], rows[:, 4] >= bound
        shrunk, *vectors = np.split(rows[:, 7:], [2 * n, -2 * n, -n], axis=1)
        is_kept = np.append(True, ~is_enough[parents[1:]])
        while not (has_parent := is_kept[parents[1:]] | ~is_kept[1:]).all():
            is_kept[1:] &= has_parent
        kept, numbers = np.flatnonzero(is_kept), np.append(np.cumsum(is_kept) - 1, -1)
        parts = numbers[parents], is_upper, splits, points, has_cost > 0, shrunk.reshape(-1, 2, n), *vectors
        choices = ChoiceLog(entries.view(ENTRY), np.append(0, ends)[kept], ends[kept])
        tree = Tree(whole, has_slopes, *(part[kept] for part in parts), choices)  # type: ignore[call-arg, arg-type]
        return replace(tree, splits=np.where((tree.halves >= 0).all(axis=1), tree.splits, -1))

    def with_held_inputs(self, ends: Floats) -> "Tree":
        """From a tree for the other inputs alone, whose `ends` are NaN. Those of the held ones are never split."""
        free, n = np.flatnonzero(np.isnan(ends[0])), ends.shape[1]

        def widened(own: Floats, held: Floats | float) -> Floats:
            (whole := np.full((*own.shape[:-1], n), held))[..., free] = own
            return whole

        of_inputs = np.append(free, -1)[np.minimum(self.splits, len(free))]
        splits = np.where(self.splits < len(free), of_inputs, self.splits + n - len(free))
        boxes = replace(self, whole=widened(self.whole, ends), shrunk=widened(self.shrunk, ends), splits=splits)
        return replace(boxes, anchors=widened(self.anchors, 0.0), cuts=widened(self.cuts, 0.0))

    @cached_property
    def halves(self) -> Array:
        """The numbers of each box's lower and upper half, or -1."""
        halves, numbers = np.full((len(self.parents), 2), -1), np.arange(len(self.parents))
        is_half = (self.parents >= 0) & (self.parents < numbers)
        halves[self.parents[is_half], self.is_upper[is_half]] = numbers[is_half]
        return halves

    def _starts(self) -> Floats:
        starts = self.shrunk[self.parents]
        starts[0], places = self.whole, self.splits[self.parents]
        cut = 1 + np.flatnonzero(places[1:] < self.whole.shape[1])
        starts[cut, 1 - self.is_upper[cut], places[cut]] = self.points[self.parents[cut]]
        return starts

    def _trimmings(self, starts: Floats) -> tuple[Array, ...]:
        return np.nonzero((starts != self.shrunk) & (self.splits >= 0)[:, None, None])

    @property
    def owners(self) -> Array:
        """For each of `pieces`, the box whose direction rules it out."""
        return np.concatenate([np.flatnonzero(self.splits < 0), self._trimmings(self._starts())[0]])

    @property
    def pieces(self) -> Floats:
        """The leaves, and the slabs that shrinking took from the other boxes."""
        starts = self._starts()
        boxes, sides, inputs = self._trimmings(starts)
        n = self.whole.shape[1]
        is_earlier = np.arange(2 * n).reshape(2, n) < (sides * n + inputs)[:, None, None]
        slabs = np.where(is_earlier, self.shrunk[boxes], starts[boxes])
        slabs[np.arange(len(boxes)), 1 - sides, inputs] = self.shrunk[boxes, sides, inputs]
        return np.concatenate([starts[self.splits < 0], slabs])
