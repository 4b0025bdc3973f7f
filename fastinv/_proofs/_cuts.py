"""Half-spaces that hold every answer in a box. They narrow the intervals of all features, through their forms.

With cuts g . t + h >= 0 and any weights w >= 0, the most of s . t is at most |s + sum w g|_1 + sum w h. The weights
come from a few sweeps of Hildreth's method.
"""

import numpy as np

from .._support._arrays import Array, Floats
from ._features import Features, times

# The prover chooses alike. Whatever these are, the bounds hold.
MOST_CUTS, _WEAKEST, _REACH, _SWEEPS, _STEP = 32, 0.4123, 1.5, 2, 1.5
_DOUBT = 5e-12


class Cuts:
    def __init__(self, inputs: Features, given: Floats, splits: Array, rounding: float) -> None:
        """In each box, `given` . (inputs, 1) >= 0. `splits` hold twice a slot, plus 1 for its lower end; or -1."""
        self._splits, self._rounding = splits, rounding
        gains, level = given[:-1], given[-1]
        terms = times(gains, inputs.centre) + times(np.abs(gains), inputs.error + rounding * inputs.size)
        self._cuts: list[tuple[Floats, Floats]] = []
        self._add(times(gains, np.einsum("iib->ib", inputs.slopes)), level + terms.sum(axis=0) + rounding * abs(level))

    def add_splits(self, x: Features, first_slot: int) -> None:
        """Takes on the splits among these features: each one's form must reach the end of its interval."""
        places, each = self._splits // 2 - first_slot, np.arange(x.low.shape[1])
        is_here = (self._splits >= 0) & (places >= 0) & (places < len(x.low))
        for order in np.argsort(~is_here, axis=0, kind="stable")[: is_here.sum(axis=0).max()]:
            f, is_lower = places[order, each] * is_here[order, each], self._splits[order, each] % 2 == 1
            sign, limit = np.where(is_lower, 1, -1), np.where(is_lower, x.low[f, each], x.high[f, each])
            level, slopes = sign * (x.centre[f, each] - limit) + x.error[f, each], sign * x.slopes[f, :, each].T
            counts = is_here[order, each] & (level < _WEAKEST * np.abs(slopes).sum(axis=0))
            self._add(slopes, np.where(counts, level + self._rounding * np.abs(limit), np.inf))

    def __len__(self) -> int:
        return len(self._cuts)

    def ends(self, x: Features) -> tuple[Floats, Floats]:
        """NaN where it knows none."""
        n, swing = x.slopes.shape[1], np.abs(x.slopes).sum(axis=1)
        reach = np.where(swing > 1e-200, _REACH * n / swing, np.nan)
        aims = np.array([-1.0, 1.0])[:, None, None, None] * (x.slopes * reach[:, None])
        sums, weights = aims.copy(), np.zeros((len(self._cuts), 2, *swing.shape))
        for _ in range(_SWEEPS):
            for own, (slopes, level) in zip(weights, self._cuts, strict=True):
                room = np.einsum("sfib,ib->sfb", sums.clip(-1, 1), slopes) + level
                move = np.maximum(-room * _STEP / np.maximum((slopes**2).sum(axis=0), 1e-300), -own)
                own += move
                sums += move[:, :, None] * slopes
        total = _DOUBT * (_REACH * n + weights.sum(axis=0))
        for own, (slopes, level) in zip(np.maximum(weights, 0), self._cuts, strict=True):
            aims += own[:, :, None] * slopes
            total += own * level
        down, up = (total + np.abs(aims).sum(axis=2)) / reach + x.error
        return x.centre - down, x.centre + up

    def _add(self, slopes: Floats, level: Floats) -> None:
        swing = np.abs(slopes).sum(axis=0)
        if (cuts := (level < swing) & np.isfinite(swing * (1 / swing))).any():
            self._cuts.append((np.where(cuts, slopes / swing, 0), np.where(cuts, np.maximum(level / swing, -2), 0)))
