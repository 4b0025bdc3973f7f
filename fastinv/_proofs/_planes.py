"""Bounds on nodes whose features each depend on one feature of one or two sources.

Each side has a middle plane, parallel to the other side's, and a left and a right one. A lean from -1 to 1 picks a
mixture of them, and every such mixture holds. Planes are arrays of the shape (sides, 1 + sources, features, boxes): the
side below comes first, and the offset before the slopes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._graph._nodes import Span
from .._support._arrays import Floats
from ._features import EPS, Features, Pulled, Rule, times

# The prover chooses alike. Whatever these are, the bounds hold.
_WIDEST_PLANES, _GAIN_TO_LEAN = 1.001, 0.0123
OUTWARD = np.array([-1.0, 1.0])[:, None, None]


class Relaxation(NamedTuple):
    """Planes that are unknown have offsets that are not finite."""

    low: Floats
    high: Floats
    middle: Floats
    left: Floats
    right: Floats


def planes_of(offsets: Sequence[Floats | float], *slopes: Floats) -> Floats:
    """Parallel ones, from the offsets below and above."""
    return np.array([np.broadcast_arrays(offset, *slopes) for offset in offsets])


def product_relaxation(x: Features, y: Features) -> Relaxation:
    """If a is an end of y's interval and b one of x's, then (x - b)(y - a) keeps its sign."""
    corners = np.array([np.where(b == 0, 0, times(a, b)) for a in (y.low, y.high) for b in (x.low, x.high)])
    least, most = corners.min(axis=0), corners.max(axis=0)
    left = np.array([[-y.low * b, y.low, b] for b in (x.low, x.high)])
    right = np.array([[-y.high * b, y.high, b] for b in (x.high, x.low)])
    low, high = least - 2 * EPS * np.abs(least) - 1e-200, most + 2 * EPS * np.abs(most) + 1e-200
    return Relaxation(low, high, (left + right) / 2, left, right)


def maximum_relaxation(x: Features, y: Features) -> Relaxation:
    """As the sum of y and max(0, x - y), which are the planes' sources."""
    ones = np.ones_like(x.low)
    return Relaxation(np.maximum(x.low, y.low), np.maximum(x.high, y.high), *[planes_of([0, 0], ones, ones)] * 3)


class PlaneRule(Rule):
    def __init__(
        self, spans: list[Span], sources: list[Features], relaxation: Relaxation, rounding: float, leans: bool
    ) -> None:
        self._spans, sizes = spans, np.array([source.size for source in sources])

        def moved_out(planes: Floats) -> Floats:
            """Pays for the rounding of everything that is later done with them."""
            terms = np.abs(planes[:, 0]) + times(np.abs(planes[:, 1:]), sizes).sum(axis=1)
            return np.concatenate([(planes[:, 0] + OUTWARD * rounding * terms)[:, None], planes[:, 1:]], axis=1)

        low, high, middle = relaxation.low, relaxation.high, moved_out(relaxation.middle)
        distance = middle[1, 0] - middle[0, 0]
        is_better = np.isfinite(distance) & (distance <= _WIDEST_PLANES * (high - low))
        self._in_use = self._middle = middle = np.where(
            is_better, middle, moved_out(planes_of([low, high], *np.zeros_like(sizes)))
        )
        centre, error = (middle[1, 0] + middle[0, 0]) / 2, (gap := (middle[1, 0] - middle[0, 0]) / 2)
        slopes = np.zeros_like(sources[0].slopes)
        for gain, source in zip(middle[1, 1:], sources, strict=True):
            centre, error = centre + gain * source.centre, error + times(np.abs(gain), source.error)
            slopes += gain[:, None] * source.slopes
        is_outside = np.any([source.is_outside for source in sources], axis=0)
        super().__init__(Features(low, high, centre, slopes, error, is_outside).settled(rounding), rounding)
        if not leans:
            return
        ends = [moved_out(relaxation.left), moved_out(relaxation.right)]
        self._ends = [np.where(np.isfinite(end[:, :1] + middle[:, :1]), end, middle) for end in ends]
        # They first lean to what is tightest in the middle of the intervals.
        point = np.array([np.ones_like(low), *((source.low + source.high) / 2 for source in sources)])
        left, right = (OUTWARD * times(middle - end, point).sum(axis=1) for end in self._ends)
        self._set_leans(np.where(np.fmax(left, right) > _GAIN_TO_LEAN * gap, np.where(left > right, -1.0, 1.0), 0))

    @property
    def n_leans(self) -> int:
        return 2 * len(self.features.low)

    def lean(self, leans: Floats) -> None:
        """For each feature, a row of leans below and then one of leans above."""
        self._set_leans(np.array([leans[::2], leans[1::2]]))

    def _set_leans(self, leans: Floats) -> None:
        """`leans` has the shape (sides, features, boxes)."""
        share, end = np.abs(leans[:, None]).clip(0, 1), np.where(leans[:, None] < 0, *self._ends)
        self._in_use = np.where(share == 0, self._middle, share * end + (1 - share) * self._middle)

    def pull_back(self, coefficients: Floats) -> Pulled:
        below, above = self._in_use[:, :, :, None]
        offset, *slopes = np.where(coefficients > 0, above, below)
        parts = [(span, coefficients * slope) for span, slope in zip(self._spans, slopes, strict=True)]
        return Pulled(times(coefficients, offset).sum(axis=0), parts)
