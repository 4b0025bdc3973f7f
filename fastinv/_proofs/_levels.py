"""A cost as proofs see it. Its level rises with it: it is what an output's link takes, a sum, or a squared distance.

Arrays have a row for each input, and a column for each box.
"""

from dataclasses import dataclass

import numpy as np

from .._graph._heads import link_of
from .._graph._layers import Scaling
from .._graph._network import Network, output_scaling
from .._problem._cost import Distance, Extreme, Linear
from .._support._arrays import Array, Floats
from .._support._lazy import cached_property
from ._features import EPS, lower, times, upper
from ._wanted import is_out_of_range, output_ends, undone

Bounded = Distance | Extreme | Linear


def level_to_pass(cost: Bounded, bound: float, network: Network) -> float:
    """No point that beats `bound` has a higher level. `bound` has the sign that the user sees."""
    if isinstance(cost, Linear):
        return bound
    if isinstance(cost, Distance):
        return -np.inf if bound <= 0 else bound ** (1 if cost.is_l1 else 2) * (1 + 8 * EPS)
    units, link, own = output_scaling(network), link_of(network, cost.output), slice(cost.output, cost.output + 1)
    better = np.sort([[-cost.sign * np.inf], [bound]], axis=0)
    ends = output_ends(better, np.zeros(1), Scaling(units.offset[own], units.scale[own]))
    if link.name != "softmax" and is_out_of_range(link, ends, 0):
        return -np.inf
    if link.name == "softmax" and (ends[0] > 1 or ends[1] < 0):
        return -np.inf
    return float(np.max(sign_of_level(cost, network) * undone(link, ends)))


def sign_of_level(cost: Extreme, network: Network) -> float:
    return float(cost.sign * np.sign(output_scaling(network).scale[cost.output]))


@dataclass(frozen=True)
class InputTerms:
    """The level is at least `constant` plus a term for each input. At a distance d from its anchor that is
    slope d + curvature d^2 + kink |d|, and `jump` more unless d is zero."""

    constant: Floats
    anchor: Floats
    slope: Floats
    curvature: Floats
    kink: Floats
    jump: Floats
    summands: Floats  # the size of each input's part of `constant`, in which they may cancel

    def most(self, coefficients: Floats, low: Floats, high: Floats, rounding: float) -> Floats:
        """For each input, an upper bound on its coefficient times its value, less its term."""
        # How far the change of units may have moved the anchor and the input. No more is taken: the core's margin grows
        # with the steepness at a box's best point, and here it may be the far steeper one at a slab's edge.
        sides, blur = [], 4 * EPS * np.abs(self.anchor)
        for way, near_end, far_end in (1, low, high), (-1, high, low):
            # On one side of the anchor this is a parabola in the distance, which opens downward or is a line.
            least, most = np.maximum(way * (near_end - self.anchor), 0), way * (far_end - self.anchor)
            size = np.abs(coefficients) + np.abs(self.slope) + self.kink
            rate = way * (coefficients - self.slope) - self.kink + rounding * size
            distance = np.clip(np.where(rate > 0, rate / (2 * self.curvature), 0), least, most)
            bend = times(self.curvature, distance)
            steepness = np.abs(self.slope) + self.kink + 2 * bend
            margin = times(steepness + self.curvature * blur, blur) + rounding * (self.summands + times(bend, distance))
            sides.append(np.where(most < 0, -np.inf, upper(times(rate - bend, distance) + margin)))
        at_anchor, has_moved = coefficients * self.anchor, (low > self.anchor) | (high < self.anchor)
        return upper(np.maximum(*sides) + at_anchor + rounding * np.abs(at_anchor) - np.where(has_moved, self.jump, 0))


@dataclass(frozen=True, eq=False)
class CostModel:
    """`near` is in the user's units."""

    cost: Bounded | None
    near: Floats | None
    units: Scaling
    is_category: Array

    def terms(self, anchors: Floats, has_cost: Array) -> InputTerms:
        """The level is zero in the boxes that are not priced. A whitened distance is met exactly at the `anchors`."""
        cost, zero = self.cost, np.zeros_like(anchors)
        scale, offset, is_category = self.units.scale[:, None], self.units.offset[:, None], self.is_category[:, None]
        constant, anchor, slope, curvature, kink, jump, summands = zero[0], zero, zero, zero, zero, zero, zero
        if isinstance(cost, Linear):
            constant, slope = cost.prices @ offset, cost.prices[:, None] * scale
            summands = np.abs(cost.prices[:, None] * offset)
        elif isinstance(cost, Distance):
            anchor, weights = self._inner_near, self._least_weights[:, None]
            jump, others = np.where(is_category, weights, 0), np.where(is_category, 0, weights)
            curvature, kink = (zero, others) if cost.is_l1 else (others, zero)
            if cost.whitening is not None:
                # The rest of the square is convex, and so lies above its tangent.
                gains = np.where(is_category, 0, cost.gains[:, None] * scale)
                moves = cost.whitening @ (gains * (anchors - anchor))
                constant, slope = (1 - 1e-9) * (moves**2).sum(axis=0), 2 * gains * (cost.whitening.T @ moves)
                anchor = np.where(is_category, anchor, anchors)
        parts = constant, anchor, slope, curvature, kink, jump, summands
        return InputTerms(*(np.where(has_cost, part, 0) for part in parts))

    def is_too_far(self, level: float, low: Floats, high: Floats) -> Array:
        """For each input, whether it alone takes a distance past `level`."""
        if not isinstance(self.cost, Distance):
            return np.zeros(low.shape, bool)
        near = self._inner_near
        moves = np.maximum(np.maximum(low - near, near - high) - 2 * EPS * np.abs(near), 0)
        moves = np.where(self.is_category[:, None], moves > 0, moves if self.cost.is_l1 else moves**2)
        return np.asarray(lower((1 - 8 * EPS) * self._least_weights[:, None] * moves) > level)

    @cached_property
    def _inner_near(self) -> Floats:
        assert self.near is not None
        return self.units.inner(self.near)[:, None]

    @cached_property
    def _least_weights(self) -> Floats:
        """A distance's level is at least the sum of these, each times its input's move or the square of that."""
        assert isinstance(self.cost, Distance)
        gains, whitening = np.abs(self.cost.gains * self.units.scale), self.cost.whitening
        if whitening is None:
            return np.asarray((1 - 8 * EPS) * gains ** (1 if self.cost.is_l1 else 2))
        # A change of level has no direction, so only rounding may tie a category to other inputs (Gershgorin).
        square, numbers = whitening.T @ whitening, ~self.is_category
        ties = np.abs(square)[self.is_category].sum(axis=1) - np.diag(square)[self.is_category]
        if ties.sum() > 1e-9:
            return np.zeros(len(gains))
        flattest = np.linalg.svd(whitening[:, numbers], compute_uv=False).min(initial=1) ** 2
        return np.asarray(np.where(numbers, flattest * (1 - 1e-6) - ties.sum(), np.diag(square) - 2e-9) * gains**2)
