"""Interval arithmetic over all inputs. It tells which values may be zero, negative, infinite or NaN.

An infinite end means that a pole may give that infinity, as `log(0)` does. A value that is merely unbounded ends at
`_HUGE`, and one that nears zero without reaching it ends at `_TINY`: overflow and underflow are not counted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._support._arrays import Array, Floats
from .._activations import Activation
from .._nodes import Affine, Dense, Map, Maximum, Norm, Product, Span, Sparse
from .._structure import factors_of
from ._formulas import activation_values
from ._tensor import Tensor, Value
from ._trace import Elements, Guard, Jump, Sum, Trace, ancestors

# The product of any two of these is still a float.
_TINY, _HUGE = 1e-150, 1e150
# Stands for infinity where it is multiplied, since zero times it is zero. What passes the second counts as infinite.
_ENDLESS, _PAST_HUGE = 1e280, 1e230


class Interval(NamedTuple):
    low: Floats
    high: Floats
    may_be_nan: Array

    @property
    def may_be_infinite(self) -> Array:
        return np.asarray(np.isinf(self.low) | np.isinf(self.high))

    @property
    def is_finite(self) -> Array:
        return np.asarray(~(self.may_be_nan | self.may_be_infinite))

    @property
    def may_be_zero(self) -> Array:
        return (self.low <= 0) & (self.high >= 0)

    @property
    def may_round_to_zero(self) -> Array:
        return np.asarray((self.low <= _TINY**0.5) & (self.high >= -(_TINY**0.5)))


def _bounded(ends: Floats, is_infinite: Array) -> Floats:
    sizes = np.where(is_infinite, np.inf, np.clip(np.abs(ends), _TINY, _HUGE))
    return np.where(ends == 0, 0.0, np.copysign(sizes, ends))


def _times(left: Floats, right: Floats) -> Floats:
    return _bounded(np.where((left == 0) | (right == 0), 0.0, left * right), np.isinf(left) | np.isinf(right))


def gathered(x: Elements, of_node: Callable[[int], Array], of_constants: Array) -> Array:
    """For flat elements, from arrays whose last axis runs over a node's features."""
    found = np.array(of_constants)
    for number in np.unique(x.node[x.varies]):
        found[..., x.node == number] = of_node(int(number))[..., x.feature[x.node == number]]
    return found


def _wiring(block: Any) -> tuple[int, Array, Array]:
    """The node that a block reads, and its reads and writes at each place. A trace has no diagonal blocks."""
    if not isinstance(block, Dense):
        return block.node, block.reads, block.writes
    number, start, size = block.source
    return number, start + np.arange(size)[None], block.first + np.arange(len(block.weights))[None]


def united(node: Any, of_node: Callable[[int], Array]) -> Array:
    """For each of a node's features, the bitwise or over all the features that it reads, with whatever weights."""

    def read(span: Span) -> Array:
        return of_node(span.node)[..., span.start : span.start + span.size]

    def nothing(size: int) -> Array:
        return np.zeros((*of_node(0).shape[:-1], size), of_node(0).dtype)

    if isinstance(node, Sum | Guard):
        return np.asarray(np.bitwise_or.reduce([gathered(x, of_node, nothing(x.node.size)) for x in node.terms]))
    if isinstance(node, Product | Maximum):
        return read(node.left) | read(node.right)
    if isinstance(node, Map):
        return read(node.source).copy()
    if not isinstance(node, Affine):
        groups = read(node.source).reshape(*nothing(0).shape[:-1], -1, node.group)
        return np.repeat(np.bitwise_or.reduce(groups, axis=-1), node.group, axis=-1)
    total = nothing(len(node.bias) + 1)
    for number, reads, writes in map(_wiring, node.blocks):
        taps = np.concatenate([of_node(number), nothing(1)], axis=-1)[..., reads]
        at: Any = (..., writes)
        np.bitwise_or.at(total, at, np.bitwise_or.reduce(taps, -1)[..., None])
    return total[..., :-1]


def _of_elements(known: dict[int, Interval], x: Elements) -> Interval:
    zeros = np.zeros(x.node.size)
    low, high, may_be_nan = (gathered(x, lambda number, k=k: known[number][k], zeros) for k in range(3))  # type: ignore[misc]
    ends = _times(x.gain, np.array([low, high])) + x.shift
    is_spoilt = np.isnan(x.shift) | ((x.gain == 0) & (np.isinf(low) | np.isinf(high)))
    return Interval(ends.min(axis=0), ends.max(axis=0), (may_be_nan > 0) | is_spoilt)


def _of_sum(terms: list[Interval]) -> Interval:
    low, high = sum(term.low for term in terms), sum(term.high for term in terms)
    may_cancel = np.isinf(low) & np.isinf(high) & (sum(term.may_be_infinite for term in terms) > 1)
    return Interval(np.asarray(low), np.asarray(high), np.any([term.may_be_nan for term in terms], axis=0) | may_cancel)


def _of_affine(known: dict[int, Interval], node: Affine) -> Floats:
    """The two ends."""
    ends = np.tile(np.append(node.bias, 0.0), (2, 1))
    for block in node.blocks:
        (number, reads, writes), weights = _wiring(block), factors_of(block)
        taps = np.pad(np.clip(known[number][:2], -_ENDLESS, _ENDLESS), ((0, 0), (0, 1)))[:, reads]
        parts = (taps, np.maximum(weights, 0)), (taps[::-1], np.minimum(weights, 0))
        sums = np.add(*(x * w if isinstance(block, Sparse) else x @ w.T for x, w in parts))
        for end, own in zip(ends, sums, strict=True):
            np.add.at(end, writes, own)
    return _bounded(ends, np.abs(ends) > _PAST_HUGE)[:, :-1]


def _of_map(function: Activation, x: Interval) -> Interval:
    shape = function.shape
    if shape.is_periodic:
        return Interval(np.full_like(x.low, shape.low), np.full_like(x.low, shape.high), ~x.is_finite)
    low, high = (np.maximum(end, 0) if shape.starts_at_zero else end for end in x[:2])
    # The extremes lie at the ends, at the turning point or to either side of a pole.
    turn = shape.lowest_at if np.isfinite(shape.lowest_at) else 0.0
    inside = np.clip(turn, low, high)
    at = np.array([low, high, inside, np.where((inside == 0) & (low < 0), -0.0, inside)])
    values, is_ordinary = activation_values(function, at), np.isfinite(at) & (at != 0)
    if shape.keeps_nonzero:
        values = np.where(is_ordinary & (values == 0), np.copysign(_TINY, values), values)
    # A gate times minus infinity is NaN.
    may_be_nan = x.may_be_nan | np.isnan(values).any(axis=0) | (shape.starts_at_zero & (x.low < 0))
    values = _bounded(np.where(np.isnan(values), 0.0, values), np.isinf(values) & ~is_ordinary)
    return Interval(values.min(axis=0), values.max(axis=0), may_be_nan)


def _of_node(known: dict[int, Interval], node: Any, size: int) -> Interval:
    def read(span: Span) -> Interval:
        return Interval(*(array[span.start : span.start + span.size] for array in known[span.node]))

    if node is None or isinstance(node, Jump):
        return Interval(np.full(size, -_HUGE), np.full(size, _HUGE), np.zeros(size, bool))
    if isinstance(node, Sum | Guard):
        return _of_sum([_of_elements(known, term) for term in node.terms])
    if isinstance(node, Map):
        return _of_map(node.function, read(node.source))
    if isinstance(node, Product | Maximum):
        a, b = read(node.left), read(node.right)
        if isinstance(node, Maximum):
            return Interval(np.maximum(a.low, b.low), np.maximum(a.high, b.high), a.may_be_nan | b.may_be_nan)
        corners = np.array([_times(left, right) for left in a[:2] for right in b[:2]])
        is_spoilt = (a.may_be_infinite & b.may_be_zero) | (a.may_be_zero & b.may_be_infinite)
        return Interval(corners.min(axis=0), corners.max(axis=0), a.may_be_nan | b.may_be_nan | is_spoilt)
    is_doubtful = united(node, lambda number: ~known[number].is_finite)
    if isinstance(node, Affine):
        low, high = _of_affine(known, node)
        return Interval(low, high, is_doubtful)
    if isinstance(node, Norm):
        return Interval(np.full(size, -(node.group**0.5)), np.full(size, node.group**0.5), is_doubtful)
    if node.is_logarithm:
        return Interval(np.where(is_doubtful, -np.inf, -_HUGE), np.zeros(size), is_doubtful)
    return Interval(np.where(is_doubtful, 0.0, _TINY), np.ones(size), is_doubtful)


def range_of(trace: Trace, x: Elements) -> Interval:
    """Flat. Each node's range is worked out once, when it is first needed."""
    known, flat = trace.ranges, x.flat()
    with np.errstate(all="ignore"):
        for number in ancestors(trace, [0, *np.unique(flat.node[flat.varies]).tolist()], known):
            known[number] = _of_node(known, trace.nodes[number], trace.sizes[number])
        return _of_elements(known, flat)


def _asked(x: Value, of_range: Callable[[Interval], Array], of_constants: Callable[[Array], Array]) -> Array:
    if not isinstance(x, Tensor):
        return np.asarray(of_constants(np.asarray(x, np.float64)))
    if not x.trace.has_limited_domain:
        return np.asarray(of_constants(x.elements.shift))
    return of_range(range_of(x.trace, x.elements)).reshape(x.shape)


def may_be_nan(x: Value) -> Array:
    return _asked(x, lambda own: own.may_be_nan, np.isnan)


def note_never_nan(x: Value) -> None:
    """For values that the model never gives as NaN, whatever intervals say: it would raise an error first."""
    if isinstance(x, Tensor) and may_be_nan(x).any():
        for number in np.unique(x.elements.node[x.elements.varies]):
            x.trace.ranges[number].may_be_nan[x.elements.feature[x.elements.node == number]] = False


def may_be_infinite(x: Value) -> Array:
    return _asked(x, lambda own: own.may_be_infinite, np.isinf)
