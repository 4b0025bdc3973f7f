"""Where a network's inputs lie, and how far its outputs spread there."""

from dataclasses import dataclass, replace

import numpy as np

from .._graph._added_inputs import added_mask
from .._graph._domains import has_limited_domain
from .._graph._inputs import has_jumps, input_gains
from .._graph._layers import Scaling
from .._graph._network import (
    Network,
    blending,
    graph_of,
    input_units,
    is_chain,
    levels_of,
    pass_cost,
    per_network,
    summary_of,
)
from .._graph._units import standard_units
from .._problem._box import Box, data_box
from .._support._arrays import FLOAT32, Array, Floats, frozen
from .._support._lazy import cached_property

# A box this many times wider than the network's own scaling is a loose limit, not its training range.
_LOOSE = 16
# The same without scaling, against the move that changes the first layer's sums by 1, or against 1 if that is more.
_LOOSE_UNSCALED = 64
# A box this wide says nothing of where the inputs lie.
_AS_GOOD_AS_OPEN = 1e15
# In deviations. Units that must round nothing keep a centre only beyond this, where float32 needs one.
_FAR_FROM_ZERO = 4
# Where some inputs have no output: the most batches of probes to draw, and halvings of the way to one that has.
_MOST_DRAWS, _HALVINGS = 16, 3
# Blends of very few rows lie close together, and spread out fully they would be those rows again.
_MOST_SPREADING = 2


def spread_of(values: Floats, otherwise: Floats | float) -> Floats:
    """Each column's deviation, unless it never moved or overflowed."""
    with np.errstate(all="ignore"):
        size = np.abs(values).max(axis=0)
        # Squares would leave the range of floats long before the values do.
        unit = np.where((size > 1e100) | (size < 1e-100), size, 1)
        spread = unit * (values if np.all(unit == 1) else values / unit).std(axis=0)
        return np.where(np.isfinite(spread) & (spread > np.maximum(1e-14 * size, 1e-290)), spread, otherwise)


def mean_of(values: Floats) -> Floats:
    """Of each column, without overflow. What is not finite counts as zero."""
    # Scaling by a power of two rounds nothing.
    return np.asarray((np.nan_to_num(values, posinf=0, neginf=0) / 2**32).mean(axis=0) * 2**32)


@per_network
def like_data(network: Network) -> Floats:
    """The stand-ins for the data, spread out again by what blending took. No wild cell of the data shows in them."""
    summary = summary_of(network)
    assert summary
    points, columns = summary.stand_ins.points, summary.columns
    gains = np.clip(summary.stand_ins.spread / spread_of(points, np.inf), 1, _MOST_SPREADING)
    gains[list(levels_of(network))] = 1
    return frozen(np.clip(points + (gains - 1) * (points - points.mean(axis=0)), columns.least, columns.most))


@dataclass(frozen=True, eq=False)
class Domain:
    network: Network
    box: Box
    trusts_box: bool = False  # takes even a loose box for the range of the inputs

    @cached_property
    def _has_scaling(self) -> bool:
        """Of the model's own inputs. One that `then` added always has units, which say nothing of the others."""
        scaling = input_units(self.network).at(~added_mask(self.network))
        return summary_of(self.network) is not None or bool(scaling.offset.any() or (scaling.scale != 1).any())

    @cached_property
    def _width(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(self.box.high - self.box.low)

    @cached_property
    def _is_loose(self) -> Array:
        """Per input, whether its box is far wider than its weights suggest, with nothing else to tell its range."""
        is_wide = (self._width > _LOOSE_UNSCALED) & (self._width < _AS_GOOD_AS_OPEN) & ~added_mask(self.network)
        if self.trusts_box or self._has_scaling or not is_wide.any():
            return np.zeros(self.network.n_inputs, bool)
        with np.errstate(all="ignore"):
            gain = input_gains(graph_of(self.network))
            return np.asarray(is_wide & ((self._width * gain > _LOOSE_UNSCALED) | (gain == 0)))

    @cached_property
    def _is_range(self) -> Array:
        """Per input, whether the box is the best guide to where it lies."""
        has_units = self._has_scaling | added_mask(self.network)
        widest = np.where(has_units, _LOOSE * standard_units(self.network).scale, _AS_GOOD_AS_OPEN)
        return np.asarray((self._width < widest) & ~self._is_loose)

    @cached_property
    def has_loose_input(self) -> bool:
        return bool(self._is_loose.any())

    @cached_property
    def whole(self) -> "Domain":
        return replace(self, trusts_box=True) if self.has_loose_input else self

    @property
    def units_are_guessed(self) -> bool:
        return not (self._has_scaling or self._is_range.any() or self.has_loose_input)

    @cached_property
    def units(self) -> Scaling:
        """From the solver's inputs, which have unit spread about the origin, to the user's."""
        own = standard_units(self.network)
        low, high = (np.where(self._is_range, side, 0) for side in (self.box.low, self.box.high))
        by_box = self._is_range & (summary_of(self.network) is None)
        centre = np.clip(np.where(by_box, (low + high) / 2, own.offset), self.box.low, self.box.high)
        scale = np.where(by_box & (high > low), (high - low) / 12**0.5, own.scale)
        if not is_chain(self.network) and has_jumps(graph_of(self.network)):
            # Units that round nothing, so that a search sees a value on the side of a jump where the check does.
            scale = 2 ** np.round(np.log2(scale))
            centre = np.where(np.abs(centre) > _FAR_FROM_ZERO * scale, np.round(centre / scale) * scale, 0)
        return Scaling(frozen(centre), frozen(scale))

    @cached_property
    def standard_box(self) -> Box:
        """Rounded as in the core, so that a start on a face needs no moving there."""
        with np.errstate(over="ignore"):
            low, high = ((side - self.units.offset) * (1 / self.units.scale) for side in (self.box.low, self.box.high))
        return Box(low, high)

    def sample(self, random: np.random.Generator, count: int) -> Floats:
        """Standardised points. Half of them reach into a loose box: all over it, or to any order of magnitude."""
        points = self._sample_typical(random, count)
        if self.has_loose_input:
            far = self.units.inner(self.whole.units.outer(self.whole.sample(random, count // 2)))
            extent = np.abs(far).max(axis=1, keepdims=True, initial=1)
            far[::2] /= (extent ** random.random(extent.shape))[::2]
            points[1::2] = np.where(self._is_loose, far, points[1::2])
        return points

    def far_and_near(self, x: Floats) -> tuple[Array, Array]:
        """Masks of a sample in the user's units, for starts to take turns at. Only a loose box has two scales."""
        size = np.abs(self.units.inner(x)).max(axis=1, where=self._is_loose, initial=0)
        return size >= np.quantile(size, 0.75), size <= np.median(size)

    def _sample_typical(self, random: np.random.Generator, count: int) -> Floats:
        """Uniform over each range, and normal where there is none."""
        box, shape = self.standard_box, (count, self.network.n_inputs)
        low, high = (np.where(self._is_range, side, 0) for side in (box.low, box.high))
        points = low + (high - low) * random.random(shape)
        if not self._is_range.all():
            normal = random.standard_normal(shape)
            # Mirrored, or half of the points would sit on a bound through the centre.
            normal = np.where((normal < box.low) | (normal > box.high), -normal, normal)
            points = np.where(self._is_range, points, np.clip(normal, box.low, box.high))
        return np.asarray(points)

    def _draw(self, random: np.random.Generator, count: int) -> Floats:
        if summary_of(self.network) is None:
            return self.units.outer(self._sample_typical(random, count))
        points = like_data(self.network)
        return points[random.choice(len(points), min(count, len(points)), replace=False)]

    @cached_property
    def _has_gaps(self) -> bool:
        return has_limited_domain(graph_of(self.network))

    def _has_outputs(self, x: Floats) -> Array:
        return np.asarray(np.isfinite(self.network(x, threads=1)).all(axis=1))

    @cached_property
    def probes(self) -> Floats:
        """Typical inputs, in the user's units: as many as take about a millisecond. They have outputs, if any do."""
        random, count = np.random.default_rng(0), int(np.clip(1e7 / pass_cost(self.network, FLOAT32), 48, 1024))
        if not self._has_gaps:
            return self._draw(random, count)
        kept = np.empty((0, self.network.n_inputs))
        for turn in range(_MOST_DRAWS):
            x = self._draw(random, count)
            # Logarithms and roots of many inputs leave only the corner in which all are positive.
            x = np.clip(np.abs(x), self.box.low, self.box.high) if turn % 2 and len(kept) < count / 8 else x
            if len(kept := np.vstack([kept, x[self._has_outputs(x)]])) >= count / 2:
                break
        return kept if len(kept) else x

    def with_outputs(self, points: Floats) -> Floats:
        """Standardised points of the box, of which those that have no output are moved toward probes that have."""
        if not self._has_gaps:
            return points
        lost, points = np.flatnonzero(~self._has_outputs(self.units.outer(points))), points.copy()
        anchors = np.clip(self.units.inner(self.probes), self.standard_box.low, self.standard_box.high)
        for _ in range(_HALVINGS):
            points[lost] = (points[lost] + anchors[lost % len(anchors)]) / 2
            lost = lost[~self._has_outputs(self.units.outer(points[lost]))]
        points[lost] = anchors[lost % len(anchors)]
        return points

    @cached_property
    def outputs(self) -> Floats:
        return self.network(self.probes, threads=1)

    @property
    def total_variance(self) -> float:
        """Of the outputs, short of overflow."""
        spread = np.minimum(spread_of(self.outputs, 0.0), 1e150)
        return float(spread @ spread)

    def typical_outputs(self) -> tuple[Floats, Floats]:
        """The middle and the radius of each output's range at the probes. It is infinite where that says nothing."""
        low, high = self.outputs.min(axis=0) / 2, self.outputs.max(axis=0) / 2
        is_known = np.isfinite(low) & np.isfinite(high) & (low < high)
        low, high = np.where(is_known, low, 0), np.where(is_known, high, 0)
        return low + high, np.where(is_known, high - low, np.inf)


@per_network
def _default_domain(network: Network) -> Domain:
    return Domain(blending(network), data_box(network) or Box.open(network.n_inputs))


def domain_of(network: Network, bounds: Box | None) -> Domain:
    """Without bounds, the box is the data's range."""
    return _default_domain(network) if bounds is None else Domain(blending(network), bounds)
