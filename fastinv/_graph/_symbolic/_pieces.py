"""Arithmetic on piecewise polynomials, which may jump. Each row is a function of one feature, its position.

A row's knots cut the line into cells: cell 2k is the open interval below knot k, and cell 2k + 1 is that knot itself.
So `<` differs from `<=`. NaN pads the knots, and the last cell stands for a position that is NaN. On each cell the
value is a sum of terms, each a polynomial in the distance from the cell's origin times a factor. A factor is 1, or a
feature that is not looked into, such as an entry of a table that varies.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..._support._arrays import Array, Floats
from .._activations import Activation
from ._formulas import activation_values
from ._trace import MAX_WIDTH, Elements

ONE = -1  # in place of a factor
# Of its terms' size: a sum below this is only their rounding.
ROUNDING = 2.0**-44
# Of the spacing: knots or levels this close are the same, reached by two routes.
_SAME = 1e-9
# A polynomial about an origin further out would lose its digits.
_FAR = 1e6
_MOST_DEGREE, _MOST_TERMS = 9, 16
# Where a rounding's steps go on for ever, this arbitrary number stands in for what it cuts off.
_FRACTION = 0.381966


class NotPiecewise(Exception):
    pass


class TooManyPieces(NotPiecewise):
    pass


class Pieces(NamedTuple):
    knots: Floats  # (rows, knots)
    factors: Array  # (terms, rows, cells), as `Elements.places`. The first term's are ONE.
    coefficients: Floats  # (terms, powers, rows, cells)
    limits: Floats  # (2, rows): beyond these positions `_FRACTION` stands in

    @property
    def degree(self) -> int:
        return int(self.coefficients.shape[1]) - 1

    @property
    def has_factors(self) -> bool:
        return len(self.factors) > 1

    @property
    def origins(self) -> Floats:
        """Of each cell: its lower end, or for the first its upper one. NaN for padding."""
        return np.hstack([np.nan_to_num(self.knots[:, :1]), np.repeat(self.knots, 2, axis=1)[:, :-1]])

    @property
    def ends(self) -> Floats:
        """The lower and the upper ends of the open cells. The lower one is NaN for padding."""
        lower = np.hstack([np.full((len(self.knots), 1), -np.inf), self.knots[:, :-1]])
        return np.array([lower, np.where(np.isnan(self.knots), np.inf, self.knots)])

    def at(self, rows: Array) -> "Pieces":
        return Pieces(self.knots[rows], self.factors[:, rows], self.coefficients[:, :, rows], self.limits[:, rows])

    def only(self, kept: Array) -> "Pieces":
        """Zero on the other rows."""
        knots, limits = np.where(kept[:, None], self.knots, np.nan), np.where(kept, self.limits, [[-np.inf], [np.inf]])
        return Pieces(knots, self.factors, np.where(kept[:, None], self.coefficients, 0.0), limits)

    def scaled(self, gain: Any) -> "Pieces":
        return self._replace(coefficients=self.coefficients * np.reshape(gain, (-1, 1)))


def padded(rows: Array, values: Array, n_rows: int, filler: float) -> Array:
    """A matrix, from values in the order of their rows. Each row ends in the filler."""
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    matrix = np.full((n_rows, columns.max(initial=-1) + 2), filler)
    matrix[rows, columns] = values
    return matrix


def _require_room(n_rows: int, n_knots: int) -> None:
    if n_rows * n_knots > MAX_WIDTH // 2:
        raise TooManyPieces


def _added(left: Floats, right: Floats) -> Floats:
    total = left + right
    return np.where(np.abs(total) < ROUNDING * np.abs(left), 0.0, total)


def shifted(coefficients: Floats, distances: Floats) -> Floats:
    """The same polynomials about origins that lie this much higher, by Horner's rule."""
    result = coefficients.copy()
    for last in range(result.shape[1] - 1):
        for k in reversed(range(last, result.shape[1] - 1)):
            result[:, k] = _added(result[:, k], distances * result[:, k + 1])
    return result


def _of_terms(like: Pieces, terms: Sequence[tuple[Array, Floats]]) -> Pieces:
    """Adds those with the same factors, and drops what is zero."""
    n_powers = max(len(coefficients) for _, coefficients in terms)
    factors, sums = [np.full(like.factors.shape[1:], ONE)], [np.zeros((n_powers, *like.factors.shape[1:]))]
    for own, coefficients in terms:
        if coefficients.any():
            k = next((k for k, known in enumerate(factors) if np.array_equal(own, known)), len(factors))
            if k == len(factors):
                factors, sums = [*factors, own], [*sums, np.zeros_like(sums[0])]
            sums[k][: len(coefficients)] = _added(sums[k][: len(coefficients)], coefficients)
    total = np.array(sums)
    total[:, 1:, :, -1] = 0
    degree = np.flatnonzero(total.any(axis=(0, 2, 3))).max(initial=0)
    if degree > _MOST_DEGREE or len(factors) > _MOST_TERMS:
        raise NotPiecewise
    return like._replace(factors=np.array(factors), coefficients=total[:, : degree + 1])


def _terms(x: Pieces) -> list[tuple[Array, Floats]]:
    return list(zip(x.factors, x.coefficients, strict=True))


def _of_elements(like: Pieces, x: Elements) -> Pieces:
    """From one element for each cell."""
    return _of_terms(like, [(like.factors[0], x.shift[None]), (np.where(x.varies, x.places, ONE), x.gain[None])])


def _blank(knots: Floats) -> Pieces:
    shape, limits = (len(knots), 2 * knots.shape[1]), np.repeat([[-np.inf], [np.inf]], len(knots), axis=1)
    return Pieces(knots, np.full((1, *shape), ONE), np.zeros((1, 1, *shape)), limits)


def opaque(x: Elements) -> Pieces:
    """For flat elements that count as factors."""
    return _of_elements(_blank(np.full((x.node.size, 1), np.nan)), x.each(lambda array: array[:, None].repeat(2, 1)))


def line(low: Floats, high: Floats) -> Pieces:
    """The position itself. It stops at the ends of its range, so that no step beyond them makes a knot."""
    low, high = np.where(np.abs(low) < _FAR, low, -np.inf), np.where(np.abs(high) < _FAR, high, np.inf)
    knots = np.column_stack([low, np.where(high > low, high, np.inf), np.full(len(low), np.inf)])
    x = _blank(np.sort(np.where(np.isinf(knots), np.nan, knots)))
    slopes = np.zeros(x.origins.shape)
    slopes[:, ::2] = (x.ends[0] >= low[:, None]) & (x.ends[1] <= high[:, None]) & (low < high)[:, None]
    return x._replace(coefficients=np.array([[x.origins, slopes]]))


def _smallest_gaps(knots: Floats) -> Floats:
    return np.asarray(np.fmin.reduce(np.diff(knots), axis=1, initial=np.inf))


def _aligned(*parts: Pieces) -> list[Pieces]:
    """The same functions, on the union of their knots."""
    limits = np.array([np.max([x.limits[0] for x in parts], axis=0), np.min([x.limits[1] for x in parts], axis=0)])
    if all(np.array_equal(x.knots, parts[0].knots, equal_nan=True) for x in parts):
        return [x._replace(limits=limits) for x in parts]
    joined = np.hstack([x.knots for x in parts])
    order = np.argsort(joined, axis=1, kind="stable")
    joined = np.take_along_axis(joined, order, axis=1)
    spacing = np.nan_to_num(np.min([_smallest_gaps(x.knots) for x in parts], axis=0), posinf=0)[:, None]
    is_new = np.diff(joined, prepend=-np.inf) > _SAME * spacing + ROUNDING * np.abs(joined)
    groups, knots = is_new.cumsum(axis=1) - 1, padded(np.nonzero(is_new)[0], joined[is_new], len(joined), np.nan)
    _require_room(*knots.shape)
    owners = np.repeat(np.arange(len(parts)), [x.knots.shape[1] for x in parts])[order]
    # A cell of the union lies in the cell of a part that the count of that part's knots so far gives.
    rows, origins, found = np.arange(len(knots))[:, None], _blank(knots).origins, []
    for k, x in enumerate(parts):
        is_own, has = (owners == k) & ~np.isnan(joined), np.zeros(knots.shape, int)
        has[np.nonzero(is_own)[0], groups[is_own]] = 1
        cells = np.stack([2 * (has.cumsum(axis=1) - has), 2 * has.cumsum(axis=1) - has], axis=2).reshape(len(knots), -1)
        cells[:, -1] = x.factors.shape[2] - 1
        distances = np.nan_to_num(origins - x.origins[rows, cells]) if x.degree else origins
        coefficients = shifted(x.coefficients[:, :, rows, cells], distances)
        found.append(Pieces(knots, x.factors[:, rows, cells], coefficients, limits))
    return found


def total(*parts: Pieces) -> Pieces:
    if len(parts) > 2:
        parts = total(*parts[::2]), total(*parts[1::2])
    aligned = _aligned(*parts)
    return _of_terms(aligned[0], [term for x in aligned for term in _terms(x)])


def product(*pair: Pieces) -> Pieces:
    plain, other = sorted(_aligned(*pair), key=lambda x: x.has_factors)
    if plain.has_factors:
        raise NotPiecewise
    result = np.zeros((len(other.factors), plain.degree + other.degree + 1, *other.factors.shape[1:]))
    for power, coefficients in enumerate(plain.coefficients[0]):
        part = result[:, power : power + other.degree + 1]
        part[...] = _added(part, coefficients * other.coefficients)
    return _of_terms(other, _terms(other._replace(coefficients=result)))


def _require_plain(x: Pieces, most_degree: int) -> None:
    if x.has_factors or x.degree > most_degree:
        raise NotPiecewise


def chosen(condition: Pieces, *sides: Pieces) -> Pieces:
    """As `numpy.where`."""
    _require_plain(condition, 0)
    condition, first, second = _aligned(condition, *sides)
    holds = condition.coefficients[0, 0] != 0
    masked = (first, holds), (second, ~holds)
    return _of_terms(first, [(own, np.where(mask, each, 0.0)) for x, mask in masked for own, each in _terms(x)])


def _values_at(x: Pieces, positions: Floats, cells: slice = slice(None)) -> Floats:
    """Of lines."""
    values, slopes = x.coefficients[0, 0, :, cells], x.coefficients[0, -1, :, cells] * x.degree
    return np.where(slopes == 0, values, values + slopes * (positions - x.origins[:, cells]))


def _spans(x: Pieces) -> Floats:
    """The least and the greatest value of lines, on each open cell."""
    _require_plain(x, 1)
    return np.sort(_values_at(x, x.ends, slice(None, None, 2)), axis=0)


def _split(x: Pieces, first: Floats, last: Floats, level: Callable[[Array], Floats]) -> tuple[Pieces, Floats]:
    """With a knot where each open cell crosses the levels that are numbered from `first` to below `last`.

    Also gives a value from inside each cell.
    """
    counts = np.where((last > first) & ~np.isnan(x.ends[0]), last - first, 0)
    _require_room(len(counts), counts.sum(axis=1).max())
    if counts.any():
        cells = np.repeat(np.arange(counts.size), counts.astype(int).ravel())
        levels = level((first.flat[cells] + np.arange(len(cells)) - np.searchsorted(cells, cells)).astype(int))
        values, slopes, origins = (each[:, ::2].flat[cells] for each in (*x.coefficients[0], x.origins))
        knots = padded(cells // counts.shape[1], origins + (levels - values) / slopes, len(counts), np.nan)
        x = _aligned(x, _blank(np.sort(knots)))[0]
    (low, high), inside = _spans(x), x.coefficients[0, 0].copy()
    middles = np.where(
        np.isinf(low), high - 1 - np.abs(high), np.where(np.isinf(high), low + 1 + np.abs(low), low / 2 + high / 2)
    )
    inside[:, ::2] = np.where(low < high, middles, low)
    return x, inside


def _split_at(x: Pieces, levels: Floats) -> tuple[Pieces, Floats]:
    low, high = _spans(x)
    return _split(x, np.searchsorted(levels, low, "right"), np.searchsorted(levels, high), levels.__getitem__)


def _constant(like: Pieces, values: Floats) -> Pieces:
    return like._replace(coefficients=np.array([[values]], np.float64))


def stairs(levels: Floats, function: Callable[[Floats], Floats], x: Pieces) -> Pieces:
    """A function that is constant between the levels, which rise."""
    x, inside = _split_at(x, levels)
    if x.degree and len(distinct := np.unique(levels)) > 1:
        nearest = distinct[np.searchsorted(distinct[:-1] / 2 + distinct[1:] / 2, inside)]
        inside = np.where(np.abs(inside - nearest) < _SAME * np.diff(distinct).min(), nearest, inside)
    return _constant(x, function(inside))


def rounded(function: Callable[[Floats], Floats], reach: int, x: Pieces) -> Pieces:
    """A rounding to whole numbers. Of endless steps it keeps those within the reach, and a few more."""
    offset, (low, high) = 0.5 * (function is np.rint), _spans(x)
    has_no_limits = np.isinf(x.limits).T.all(axis=1, keepdims=True)
    first = np.where(np.isinf(low), np.minimum(np.ceil(high), -reach) - 4, np.floor(low - offset) + 1)
    last = np.where(np.isinf(high), np.maximum(np.floor(low), reach) + 5, np.ceil(high - offset))
    x, inside = _split(x, first, np.where(has_no_limits | np.isfinite(high - low), last, first), lambda k: k + offset)
    nearest = np.rint(inside - offset) + offset
    values = function(np.where(np.abs(inside - nearest) < _SAME, nearest, inside))
    # The outermost cells still hold endless steps. A line stands in for those, and their knots are the limits.
    is_endless = np.zeros(values.shape, bool)
    is_endless[:, ::2] = np.isinf(_spans(x)).any(axis=0) & ~np.isnan(x.ends[0])
    if not is_endless.any():
        return _constant(x, values)
    ends = np.where(np.isinf(x.ends) & is_endless[:, ::2], x.ends[::-1], [[[-np.inf]], [[np.inf]]])
    limits = np.array([np.maximum(x.limits[0], ends[0].max(axis=1)), np.minimum(x.limits[1], ends[1].min(axis=1))])
    own, slopes = x.coefficients[0]
    coefficients = [np.where(is_endless, own - _FRACTION, values), slopes * is_endless]
    return x._replace(coefficients=np.array([coefficients]), limits=limits)


def mapped(function: Activation, x: Pieces) -> Pieces:
    exponent = 2.0 if function.name == "square" else function.parameters[0] if function.name == "power" else 0.0
    if not (x.degree or x.has_factors):
        return _constant(x, activation_values(function, x.coefficients[0, 0]))
    if exponent in range(1, _MOST_DEGREE + 1):
        return reduce(product, [x] * int(exponent))
    if not function.shape.is_piecewise_linear:
        raise NotPiecewise
    kinks = np.unique([kink for kink in function.shape.kinks if np.isfinite(kink)])
    corners = np.array([kinks[0] - 1 - abs(kinks[0]), *kinks, kinks[-1] + 1 + abs(kinks[-1])])
    slopes = np.diff(activation_values(function, corners)) / np.diff(corners)
    x, inside = _split_at(x, kinks)
    own, gains = x.coefficients[0]
    lines = np.array([activation_values(function, own), gains * slopes[np.searchsorted(kinks, inside)]])
    return _of_terms(x, [(x.factors[0], lines)])


def difference(left: Pieces, right: Pieces) -> Pieces:
    return total(left, right.scaled(-1.0))


def larger(left: Pieces, right: Pieces) -> Pieces:
    return total(right, mapped(Activation("relu", (np.inf,)), difference(left, right)))


def picked(table: Elements, starts: Array, stride: int, indices: range, index: Pieces) -> Pieces:
    """Each row reads the flat table at `start + stride * index`. A negative index counts from the end."""
    _require_plain(index, 0)
    at = index.coefficients[0, 0]
    is_valid = (at >= indices.start) & (at < indices.stop) & (at % 1 == 0)
    if not (is_valid | np.isnan(index.origins)).all():
        raise NotPiecewise
    at = np.where(is_valid, at, 0)
    return _of_elements(index, table.at(starts[:, None] + stride * (at.astype(int) % indices.stop)))


def with_a_knot(x: Pieces) -> Pieces:
    """Rows that have none get one at zero."""
    knots = np.full((len(x.knots), 2), np.nan)
    knots[np.isnan(x.knots[:, 0]), 0] = 0
    return x if np.isnan(knots).all() else _aligned(x, _blank(knots))[0]
