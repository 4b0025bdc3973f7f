"""Tests for NaN and infinity, and what a model puts in their place. Most values are never either, and need nothing."""

from collections.abc import Callable

import numpy as np

from ._branches import greater, jump, where
from ._elementwise import activate, add, clip, maximum, multiply, scale, subtract
from ._guards import REPLACES_NAN, argument_of, completed, guarded
from ._ranges import may_be_infinite, may_be_nan, range_of
from ._tensor import Tensor, Value, broadcast_to, elements_of
from ._trace import Jump


def _test(x: Tensor, is_doubtful: Value, compared: tuple[Value, Value] | None = None) -> Value:
    if not is_doubtful.any():
        return np.zeros(x.shape, bool)
    test = Jump(x.trace.refusal(REPLACES_NAN), compared, tested=x)
    return Tensor(x.trace, x.trace.emit(test, x.size)).reshape(x.shape)


def _with_constants(x: Tensor, found: Value, of_constants: Value) -> Value:
    return where(x.elements.varies, found, of_constants) if isinstance(found, Tensor) else found | of_constants


def _varying(x: Tensor, is_doubtful: Value) -> Value:
    return is_doubtful & x.elements.varies


def is_nan(x: Value) -> Value:
    """1 where it is, else 0."""
    if not isinstance(x, Tensor):
        return np.isnan(x)
    # A root is NaN just where its argument is negative, so a choice made by this test may be continuous.
    rooted = argument_of(x)
    compared = (0.0, rooted[0]) if rooted and not rooted[1].function.shape.has_pole else None
    return _with_constants(x, _test(x, _varying(x, may_be_nan(x)), compared), np.isnan(x.elements.shift))


def is_infinite(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return np.isinf(x)
    return _with_constants(x, _test(x, _varying(x, may_be_infinite(x))), np.isinf(x.elements.shift))


def is_finite(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return np.isfinite(x)
    is_doubtful = _varying(x, may_be_nan(x) | may_be_infinite(x))
    return negation(_with_constants(x, _test(x, is_doubtful), ~np.isfinite(x.elements.shift)))


def differs(left: Value, right: Value) -> Value:
    """`left != right`, only as a test for NaN or infinity."""
    if left is right:
        return is_nan(left)
    x, other = (left, right) if isinstance(left, Tensor) else (right, left)
    if isinstance(other, Tensor) or not np.isinf(other).all():
        raise ValueError("it branches on the input's values")
    own = range_of(x.trace, x.elements) if may_be_infinite(x).any() else None
    is_reached = False if own is None else (own.low.reshape(x.shape) == other) | (own.high.reshape(x.shape) == other)
    return negation(_with_constants(x, _test(x, _varying(x, is_reached)), x.elements.shift == other))


def negation(mask: Value) -> Value:
    return subtract(1.0, mask) if isinstance(mask, Tensor) else np.logical_not(mask)


COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "gt": greater,
    "ge": lambda left, right: greater(left, right, or_equal=True),
    "lt": lambda left, right: greater(right, left),
    "le": lambda left, right: greater(right, left, or_equal=True),
    "ne": differs,
    "eq": lambda left, right: negation(differs(left, right)),
}


def conjunction(left: Value, right: Value) -> Value:
    """Two tests of one value for NaN and infinity are one test."""
    nodes = [each.trace.nodes[each.elements.only_node or 0] for each in (left, right) if isinstance(each, Tensor)]
    places = [node.tested.elements.places for node in nodes if isinstance(node, Jump) and node.tested is not None]
    is_one_value = len(places) == 2 and np.array_equal(*places)
    if is_one_value and left.elements.equals(right.elements._replace(node=left.elements.node)):
        return left
    return multiply(left, right)


def disjunction(left: Value, right: Value) -> Value:
    return negation(conjunction(negation(left), negation(right)))


def replace_nan(x: Value, filler: Value) -> Value:
    return where(is_nan(x), filler, x) if may_be_nan(x).any() else x


def filled(x: Value, filler: float, reason: str) -> Value:
    """As `replace_nan`, but a lone root or logarithm may jump to the filler, by a ramp narrower than any rounding."""
    if not may_be_nan(x).any():
        return x
    if (rooted := argument_of(x)) is None:
        return jump(x, reason)
    (argument, node), own = rooted, x.elements
    # As a node of its own, so that an input takes its units from the argument and not from the ramp.
    inside = Tensor(x.trace, x.trace.sum(argument.elements.flat())).reshape(x.shape)
    is_outside = clip(scale(inside, -(2.0**100)), 0.0, 1.0)
    value = scale(activate(maximum(inside, is_outside), node.function), own.gain, own.shift)
    return add(multiply(value, 1.0 - is_outside), scale(is_outside, filler))


def nan_to_num(x: Value, nan: float | None = None, high: float | None = None, low: float | None = None) -> Value:
    """Without `high` and `low`, an infinity becomes float32's largest number."""
    largest = float(np.finfo(np.float32).max)
    ends = where(elements_of(x).shift > 0, largest if high is None else high, -largest if low is None else low)
    return replace_nan(where(is_infinite(x), ends, x) if may_be_infinite(x).any() else x, nan or 0.0)


def fmax(left: Value, right: Value) -> Value:
    """The larger of the two, or the one that is not NaN."""
    shape = np.broadcast_shapes(np.shape(left), np.shape(right))
    left, right = (broadcast_to(value, shape) for value in (left, right))
    left, right = completed(left, right), completed(right, left)
    found = maximum(left, right)
    for tested, other in ((left, right), (right, left)):
        found = guarded(found, tested, other) if may_be_nan(tested).any() else found
    return found


def fmin(left: Value, right: Value) -> Value:
    return scale(fmax(scale(left, -1.0), scale(right, -1.0)), -1.0)
