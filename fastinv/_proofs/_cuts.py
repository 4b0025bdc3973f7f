"""Half-spaces that hold every answer in a box. They narrow the intervals of features, through their forms.

With cuts g . t + h >= 0 and any weights w >= 0, the most of s . t is at most |s + sum w g|_1 + sum w h. The proof gives
the weights. Cut 0 comes from the box's parent. The others say that a slot's form must reach an end of its interval:
cut 1 + 2 k the upper end of slot k, and the next its lower end.
"""

import numpy as np

from .._support._arrays import Floats
from ._choices import ChoiceKind, Choices
from ._features import EPS, Features, times, upper


class Cuts:
    def __init__(self, inputs: Features, given: Floats, choices: Choices, n_slots: int, rounding: float) -> None:
        """In each box, `given` . (inputs, 1) >= 0."""
        is_weight = (choices.entries["kind"] >= ChoiceKind.CUT_WEIGHT) & (choices.entries["value"] > 0)
        self._weights, self._boxes, self._rounding = choices.entries[is_weight], choices.boxes[is_weight], rounding
        # The two cuts of a slot share its slopes.
        self._slopes = np.zeros((1 + n_slots * len(self), *inputs.slopes.shape[1:]))
        self._levels = np.full((1 + 2 * n_slots, choices.n_boxes), np.inf)
        gains, level = given[:-1], given[-1]
        terms = times(gains, inputs.centre) + times(np.abs(gains), inputs.error + rounding * inputs.size)
        self._slopes[0] = times(gains[:, None], inputs.slopes).sum(axis=0)
        self._levels[0] = upper(level + terms.sum(axis=0) + rounding * np.abs(level))

    def __len__(self) -> int:
        """1 if any cut has a weight."""
        return min(1, len(self._weights))

    def ends(self, x: Features, slots: slice) -> Floats:
        """Takes on the cuts of these slots, and returns a lower and an upper bound for each."""
        self._slopes[1:][slots] = x.slopes
        for side, (sign, end) in enumerate([(-1, x.high), (1, x.low)]):
            level = sign * (x.centre - end) + x.error + self._rounding * np.abs(end)
            self._levels[1 + side :: 2][slots] = upper(level)

        ends = np.array([np.full(x.low.shape, -np.inf), np.full(x.low.shape, np.inf)])
        is_here = (self._weights["place"] >= 2 * slots.start) & (self._weights["place"] < 2 * slots.stop)
        if not is_here.any():
            return ends
        entries, boxes = self._weights[is_here], self._boxes[is_here]
        cuts, weights = entries["kind"] - ChoiceKind.CUT_WEIGHT, entries["value"]
        slopes = (np.where(cuts % 2, -1, 1) * weights)[:, None] * self._slopes[(cuts + 1) // 2, :, boxes]
        levels = weights * self._levels[cuts, boxes]
        # The weights for one end of one feature follow each other.
        firsts = np.flatnonzero(np.diff(entries["place"], prepend=-1) | np.diff(boxes, prepend=-1))
        (features, is_lower), boxes = np.divmod(entries["place"][firsts] - 2 * slots.start, 2), boxes[firsts]
        signs = 1 - 2 * is_lower
        aims = signs[:, None] * x.slopes[features, :, boxes]
        sizes = np.abs(aims).sum(axis=1) + np.add.reduceat(np.abs(slopes).sum(axis=1) + np.abs(levels), firsts)
        n_terms = aims.shape[1] + np.diff(firsts, append=len(entries)) + 4
        most = np.abs(aims + np.add.reduceat(slopes, firsts)).sum(axis=1) + np.add.reduceat(levels, firsts)
        most += EPS * n_terms * sizes + x.error[features, boxes]
        ends[1 - is_lower, features, boxes] = signs * upper(signs * x.centre[features, boxes] + most)
        return ends
