"""The miss that each row is allowed, and the margin that answers keep from the ends of ranges.

The default tol is a share of each output's spread. Where no one spread suits all targets, tol grows with the target:
- An output that spans decades gets that share of the target itself.
- A loose box, or a few wild outputs, give a spread that would pass any small target, while that of the typical outputs
  is too fine for a large one. There tol grows with the target's distance from them, from the second up to the first.
"""

from dataclasses import dataclass

import numpy as np

from .._graph._layers import Scaling
from .._problem._constraints import Constraints, equality_tol
from .._support._arrays import FLOAT32, Array, DType, Floats, frozen
from ._domain import Domain, spread_of
from ._output_sizes import OutputSizes, tamed

# By item size: of the spread, of a target's distance from the typical outputs, and of the size of an equality's terms.
_SPREAD_SHARE = {4: 1e-4, 8: 1e-6}
_TARGET_SHARE = {4: 1e-5, 8: 1e-10}
_TERMS_SHARE = {4: 2.4e-7, 8: 1e-14}
# The least of the finest tol over the widest, so that a miss in units of tol has a square.
_FINEST_SHARE = 1e-30
# An inverse rounds several times as much as a forward pass.
_OVER_NOISE = 16
# A tol is taken to be widened by wild values once it is so many times the typical one.
_WIDENED = 1.5

_EPS32 = float(np.finfo(FLOAT32).eps)
# Another framework adds in another order, and meets other points than the probes.
_SAFETY = 4
# Of an end's distance from the typical outputs: eight times float32's epsilon.
_MARGIN_SHARE = 2.0**-20
# Of an output's spread: the most margin, and the most for an output whose size leaves float32 few digits for it.
_MOST_MARGIN, _MOST_COARSE_MARGIN = 1e-3, 0.05


@dataclass(frozen=True, eq=False)
class Growth:
    """fastinv_growth"""

    share: Floats
    origin: Floats
    widest: Floats


@dataclass(frozen=True, eq=False)
class Tolerance:
    """Each array holds the outputs' values, then the constraints'."""

    n_outputs: int  # that were asked about; hidden ones follow them
    finest: Floats
    sum_sizes: Floats  # of each constraint's terms, typically
    growth: Growth | None = None

    @property
    def widest(self) -> Floats:
        """On each output, for any target."""
        return (self.growth.widest if self.growth else self.finest)[: self.n_outputs]

    def for_each(self, least: Floats, most: Floats) -> Floats:
        """On each output of each row."""
        outputs = slice(self.n_outputs)
        if not self.growth:
            return np.broadcast_to(self.finest[outputs], least.shape)
        origin = self.growth.origin[outputs]
        sizes = np.abs(np.clip(origin, least, most) - origin)
        return np.asarray(np.clip(self.growth.share[outputs] * sizes, self.finest[outputs], self.widest))

    def largest(self, least: Array, most: Array) -> Floats:
        """On each output, among rows with these ends. The core's `Goal::tol_at` follows the same rule."""
        outputs = slice(self.n_outputs)
        if not self.growth:
            return self.finest[outputs]
        origin = self.growth.origin[outputs]
        # The range's point that is nearest to the origin is furthest in one of these two rows.
        above = np.max(least, axis=0, where=np.isfinite(least), initial=-np.inf) - origin
        below = origin - np.min(most, axis=0, where=np.isfinite(most), initial=np.inf)
        return frozen(np.clip(self.growth.share[outputs] * np.maximum(above, below), self.finest[outputs], self.widest))


def _typical_outputs(sizes: OutputSizes) -> Floats:
    """Zero for an output that spans decades."""
    return frozen(np.where(sizes.spans_decades, 0, np.median(sizes.tame, axis=0)))


def _tol_by_spread(sizes: OutputSizes, values: Floats, dtype: DType) -> Floats:
    # A target cannot be stated more finely than its dtype resolves it.
    size = np.max(np.abs(values), axis=0, where=np.isfinite(values), initial=0)
    return np.asarray(np.maximum(_SPREAD_SHARE[dtype.itemsize] * sizes.spread(values), np.finfo(dtype).eps * size))


def default_tol(sizes: OutputSizes, dtype: DType) -> tuple[Floats, Floats]:
    """Of each output: the finest and the widest."""
    domain = sizes.domain
    finest = widest = _tol_by_spread(sizes, domain.outputs, dtype)
    if sizes.tame is not domain.outputs:
        of_tame = _tol_by_spread(sizes, sizes.tame, dtype)
        finest = np.where(_WIDENED * of_tame < widest, of_tame, widest)
    if sizes.spans_decades.any():
        floor = np.maximum(_OVER_NOISE * sizes.noise(dtype), _FINEST_SHARE * widest)
        of_smallest = np.clip(_SPREAD_SHARE[dtype.itemsize] * sizes.smallest, floor, finest)
        finest = np.where(sizes.spans_decades, of_smallest, finest)
    if domain.has_loose_input:
        widest = np.maximum(finest, _tol_by_spread(sizes, domain.whole.outputs, dtype))
    return finest, widest


def _sum_sizes(domain: Domain, constraints: Constraints) -> Floats:
    """A wild cell in the data swamps the deviation of its column."""
    if not len(constraints):
        return np.zeros(0)
    units, typical = domain.units, tamed(domain.probes)
    spread = spread_of(typical, units.scale)
    is_swamped = units.scale > 2 * _WIDENED * spread
    return constraints.sizes(
        Scaling(*np.where(is_swamped, [typical.mean(axis=0), spread], [units.offset, units.scale]))
    )


def plan_tolerance(
    sizes: OutputSizes, given: Floats | None, constraints: Constraints, dtype: DType, resolution: DType
) -> Tolerance:
    """`resolution` is the targets' dtype, which may be coarser than that of the work."""
    domain, n_asked, n_sums = sizes.domain, sizes.asked.n_outputs, len(constraints)
    finest, widest = default_tol(sizes, resolution) if given is None else (given, given)
    sum_sizes = _sum_sizes(domain, constraints)
    of_sums, widest_of_sums = (equality_tol(each, dtype) for each in (sum_sizes, constraints.sizes(domain.whole.units)))
    of_sums = np.maximum(of_sums, np.minimum(constraints.tol_at_ends(dtype), widest_of_sums))
    finest, widest = frozen(np.concatenate([finest, of_sums])), np.concatenate([widest, widest_of_sums])
    if not (domain.has_loose_input or (finest < widest).any()):
        return Tolerance(n_asked, finest, sum_sizes)
    shares = np.where(sizes.spans_decades, _SPREAD_SHARE[resolution.itemsize], _TARGET_SHARE[resolution.itemsize])
    shares = np.concatenate([shares, np.full(n_sums, _TERMS_SHARE[dtype.itemsize])])
    origin = np.concatenate([_typical_outputs(sizes), np.zeros(n_sums)])
    return Tolerance(n_asked, finest, sum_sizes, Growth(shares, origin, frozen(np.maximum(widest, finest))))


def float32_margin(sizes: OutputSizes) -> tuple[Floats, Floats, Floats]:
    """fastinv_margin. It covers the error of a float32 forward pass, as measured at the probes."""
    outputs, spans_decades = sizes.domain.outputs, sizes.spans_decades
    typical, spread = _typical_outputs(sizes), spread_of(sizes.tame, np.inf)
    errors, spacing = sizes.float32_errors, _EPS32 * np.abs(typical)
    # Over decades, the small values set the base, and the others a share.
    is_base = np.where(spans_decades, sizes.is_small, outputs == sizes.tame)
    error = np.max(errors, axis=0, where=is_base, initial=0)
    share = np.divide(errors, np.abs(outputs), np.zeros_like(errors), where=spans_decades & (errors > error) & ~is_base)
    most = np.clip(2 * _SAFETY * spacing, _MOST_MARGIN * spread, _MOST_COARSE_MARGIN * spread)
    base = frozen(np.minimum(_SAFETY * (error + spacing), most))
    return base, typical, frozen(np.clip(_SAFETY * share.max(axis=0), _MARGIN_SHARE, _MOST_MARGIN))
