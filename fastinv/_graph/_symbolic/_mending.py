"""Finds values that are continuous although their steps jump, such as `f[i] + (p - i) * (f[i + 1] - f[i])` for
`i = floor(p)`, or the B-splines that Cox and de Boor's recursion builds from comparisons.

A node that follows from a jump is read as piecewise polynomials. If these meet at every knot, the node is computed
again without a jump: as its value at the first knot, plus a polynomial in a ramp for each piece.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..._support._arrays import Array, Floats
from .._nodes import Map, Maximum, Product
from . import _pieces
from ._elementwise import activate, add, clip, multiply, power, scale
from ._formulas import TOLERANCE
from ._linear import sum_rows
from ._pieces import ONE, ROUNDING, NotPiecewise, Pieces, TooManyPieces
from ._ranges import may_be_infinite, may_be_nan, range_of
from ._signals import OVERLAP
from ._tensor import Tensor, Value, concatenate
from ._trace import CONSTANT, MAX_VALUES, Elements, Jump, Sum, Trace

# Older nodes count as factors. Each level takes several frames of Python's stack.
_MOST_DEPTH = 48
_TOO_MANY = (
    "its points may each reach too many pieces of a table; "
    "clamp the shift or the factor that moves them to the range that you need"
)
_SPREADS_NAN = (
    "it interpolates values that may be the NaN or infinity of an earlier root, logarithm, power or quotient; "
    "keep that function's argument in its domain with a clamp"
)


class _Curves(NamedTuple):
    """A node's features."""

    positions: Array  # as `Elements.places`
    pieces: Pieces


def _elements(places: Array, gain: Value = 1.0) -> Elements:
    """`gain` times these features, or times 1."""
    (node, feature), varies = np.divmod(places, MAX_VALUES), places >= 0
    own = np.where(varies, node, CONSTANT).astype(np.int32), (feature * varies).astype(np.int32)
    return Elements(*own, gain * varies, gain * ~varies, np.zeros(places.shape, int))


def _rule_of(trace: Trace, number: int) -> tuple[Callable[..., Pieces] | None, Sequence[Elements]]:
    node = trace.nodes[number]
    if isinstance(node, Jump):
        return node.rule, node.operands
    if isinstance(node, Sum):
        return _pieces.total, node.terms
    if isinstance(node, Map):
        return partial(_pieces.mapped, node.function), [trace.read(node.source)]
    if isinstance(node, Product | Maximum):
        rule = _pieces.product if isinstance(node, Product) else _pieces.larger
        return rule, [trace.read(node.left), trace.read(node.right)]
    if (rows := trace.summed.get(number)) is not None and number in trace.jumping:
        return _pieces.total, [rows.at((slice(None), k)) for k in range(rows.node.shape[1])]
    return None, ()


def _parts(trace: Trace, x: Elements, depth: int) -> list[tuple[int, Array, _Curves]]:
    """The nodes of x that are piecewise, each with its elements."""
    found = [(number, _curves(trace, number, depth + 1)) for number in np.unique(x.node[x.varies]).tolist()]
    return [(number, x.node == number, curves) for number, curves in found if curves]


def _positions(trace: Trace, operands: Sequence[Elements], depth: int) -> Array:
    """That of an operand that jumps; or else of one that is made of lines; or else the first operand that varies."""
    positions = operands[0].places
    for x in operands[1:]:
        positions = np.where(positions < 0, x.places, positions)
    parts = [
        (number in trace.jumping, x, at, curves) for x in operands for number, at, curves in _parts(trace, x, depth)
    ]
    for jumps, x, at, (own, pieces) in sorted(parts, key=lambda part: part[0]):
        if jumps or (pieces.degree <= 1 and not pieces.has_factors):
            positions[at] = np.where(own[x.feature[at]] < 0, positions[at], own[x.feature[at]])
    return positions


def _read(trace: Trace, x: Elements, positions: Array, depth: int) -> Pieces:
    is_known, terms = x.varies & (x.places == positions), []
    if is_known.any():
        terms.append(_pieces.line(*range_of(trace, _elements(positions * is_known))[:2]).only(is_known))
    for _, at, curves in _parts(trace, x, depth):
        features = np.where(at, x.feature, 0)
        if (kept := at & (curves.positions[features] == positions) & ~is_known).any():
            terms.append(curves.pieces.at(features).only(kept))
            is_known = is_known | kept
    rest = x._replace(node=np.where(is_known, CONSTANT, x.node), gain=np.where(is_known, 0.0, x.gain))
    if terms and not (rest.gain.any() or rest.shift.any()):
        return _pieces.total(*terms).scaled(x.gain)
    return _pieces.total(_pieces.opaque(rest), *(term.scaled(x.gain) for term in terms))


def _curves(trace: Trace, number: int, depth: int = 0) -> _Curves | None:
    """None for a node that is not looked into."""
    if number not in trace.pieces and number not in trace.mended and depth < _MOST_DEPTH:
        (rule, operands), found, jumps = _rule_of(trace, number), None, number in trace.jumping
        try:
            if rule is not None:
                positions = _positions(trace, operands, depth)
                found = _Curves(positions, rule(*(_read(trace, x, positions, depth) for x in operands)))
        except NotPiecewise as error:
            if isinstance(error, TooManyPieces) and jumps and trace.longest_table:
                raise ValueError(_TOO_MANY) from None
        trace.pieces[number] = found if found and (jumps or not found.pieces.has_factors) else None
    curves: _Curves | None = trace.mended.get(number) or trace.pieces.get(number)
    return curves


def _marks(factors: Array) -> Floats:
    """A random number for each factor. Two sums of terms that agree on these agree on all numbers."""
    distinct, which = np.unique(factors[1:], return_inverse=True)
    numbers = np.where(distinct == ONE, 1.0, np.random.default_rng(0).uniform(1, 2, len(distinct)))
    return np.concatenate([np.ones(factors[:1].shape), numbers[which].reshape(factors[1:].shape)])


def _meets(x: Pieces, marks: Floats) -> bool:
    """At every knot. Beyond its limits it must be one polynomial, or it would depend on steps that were left out."""
    own, knots = (x.coefficients * marks[:, None]).sum(axis=0, keepdims=True), x.knots[:, :-1]
    left = _pieces.shifted(own[..., :-2:2], knots - x.origins[:, :-2:2])[0]
    right, on = own[0, ..., 2::2], own[0, 0, :, 1:-1:2]
    # Constants may have been rounded to float32. That error goes with the values near the knot.
    sizes, widths = np.abs(x.coefficients[:, 0, :, 2::2]).sum(axis=0), np.nan_to_num(x.ends[1] - x.ends[0], posinf=0)
    for side, width in ((left, widths[:, :-1]), (right, widths[:, 1:])):
        sizes = sizes + np.polynomial.polynomial.polyval(np.minimum(width, 1 + np.abs(knots)), np.abs(side), False)
    meets = np.maximum(np.abs(left[0] - right[0]), np.abs(on - right[0])) <= TOLERANCE * sizes
    is_inside = (knots > x.limits[0, :, None]) & (knots < x.limits[1, :, None])
    meets &= is_inside | np.isclose(left[1:], right[1:], TOLERANCE, 0).all(axis=0)
    return bool(np.all(meets | np.isnan(knots)) and np.isfinite(own[..., ~np.isnan(x.origins)]).all())


def _distinct(*columns: Array) -> tuple[Array, Array]:
    """The first of each set of equal rows, and each row's set. They keep their order, which saves moving values."""
    order = np.lexsort(columns)
    is_new = np.any([np.diff(column[order], prepend=np.nan) != 0 for column in columns], axis=0)
    first, which = np.unique(order[is_new][is_new.cumsum() - 1][np.argsort(order)], return_inverse=True)
    return first, which


def _tidy(x: Floats) -> Floats:
    """Without its last bits, in which equal numbers that came by different routes differ."""
    fractions, exponents = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(fractions / ROUNDING) * ROUNDING, exponents))


def _sums(trace: Trace, factors: Array, gains: Floats) -> Value:
    """Of each column of terms. Equal sums are computed once."""
    if len(factors) == 1:
        return gains[0]
    gains = _tidy(gains)
    first, which = _distinct(*factors, *gains)
    pairs = zip(factors[:, first], gains[:, first], strict=True)
    terms = [Tensor(trace, _elements(np.where(gain == 0, ONE, own), gain)) for own, gain in pairs]
    if any((may_be_nan(term) | may_be_infinite(term)).any() for term in terms):
        raise ValueError(_SPREADS_NAN)
    return reduce(add, terms)[which]


def _ramps(trace: Trace, positions: Array, origins: Floats, widths: Floats, is_endless: Array) -> Value:
    """How far each position has gone through its piece. Equal ramps are computed once."""
    offsets = [trace.offsets.get(number, 0.0) for number in np.unique(positions // MAX_VALUES).tolist()]
    trace.note_interpolation(np.abs(origins[~is_endless]) + max(offsets), widths[~is_endless])
    first, which = _distinct(is_endless, positions, _tidy(origins), _tidy(widths))
    is_tail = is_endless[first]
    x = Tensor(trace, _elements(positions[first]))
    z = scale(x, 1 / widths[first], OVERLAP * ~is_tail - (origins / widths)[first])
    ramps = concatenate([clip(z[~is_tail], 0.0, 1.0), activate(z[is_tail], "relu")])
    return ramps[np.argsort(np.argsort(is_tail, kind="stable"))[which]]


def _spline(trace: Trace, positions: Array, x: Pieces, marks: Floats) -> Tensor | None:
    """None if it is flat, or if the model has a value where the position is NaN."""
    lower, upper = x.ends
    is_endless = np.isinf(upper - lower)
    widths = np.where(is_endless, np.where(np.isinf(lower), -1.0, 1.0), upper - lower)
    gains = x.coefficients[:, 1:, :, ::2] * widths ** np.arange(1, x.degree + 1)[:, None, None]
    is_used = np.abs((gains * marks[:, None, :, ::2]).sum(axis=0)) > ROUNDING * np.abs(gains).sum(axis=0)
    rows, powers, cells = np.nonzero(is_used.transpose(1, 0, 2))
    keeps_nan = np.isnan(x.coefficients[:, 0, :, -1]).any(axis=0)
    if not len(rows) or (may_be_nan(Tensor(trace, _elements(positions))) & ~keeps_nan).any():
        return None
    ramps = _ramps(trace, positions[rows], x.origins[rows, 2 * cells], widths[rows, cells], is_endless[rows, cells])
    first, which = _distinct(powers, ramps.elements.places)
    rises = _sums(trace, x.factors[:, rows, 2 * cells], gains[:, powers, rows, cells])
    terms = multiply(power(ramps[first], powers[first] + 1.0)[which], rises)
    by_rows = _pieces.padded(rows, np.arange(len(rows)), len(positions), -1)[:, :-1]
    climbed = sum_rows(concatenate([terms, [0.0]])[by_rows])
    total: Tensor = add(climbed, _sums(trace, x.factors[:, :, 0], x.coefficients[:, 0, :, 0]))
    return total


def _without_jumps(trace: Trace, number: int) -> Elements | None:
    if not (curves := _curves(trace, number)) or not curves.pieces.degree:
        return None
    # A line over all positions needs a knot to start from.
    pieces = _pieces.with_a_knot(curves.pieces)
    marks = _marks(pieces.factors)
    if not _meets(pieces, marks) or (found := _spline(trace, curves.positions, pieces, marks)) is None:
        return None
    own = trace.sum(found.elements)
    # A later step may need its pieces: a cubic's weights are continuous, though what they multiply is not.
    trace.mended[int(own.node[0])] = curves
    return own


def mended(x: Value) -> Value:
    """The same values, without jumps if those cancel. An importer passes each step's result through this."""
    if not isinstance(x, Tensor) or not x.trace.jumping:
        return x
    trace, flat = x.trace, x.elements.flat()
    for number in trace.jumping.intersection(np.unique(flat.node).tolist()):
        node = trace.nodes[number]
        # A lone step, such as a comparison, is not worth reading yet.
        if isinstance(node, Jump) and node.rule is not _pieces.chosen:
            continue
        with np.errstate(all="ignore"):
            found = _without_jumps(trace, number)
        if found is not None:
            at = flat.node == number
            flat = flat._replace(node=np.where(at, found.node[0], flat.node), zero_sign=flat.zero_sign * ~at)
    return x if np.array_equal(flat.node, x.elements.node.ravel()) else Tensor(trace, flat).reshape(x.shape)
