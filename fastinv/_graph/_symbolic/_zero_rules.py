"""The sign that each elementwise step gives a zero. `_zeros` explains the rules, and applies them where needed."""

from collections.abc import Callable

import numpy as np

from ..._support._arrays import Array
from .._activations import Activation
from ._formulas import activation_values
from ._tensor import Tensor, Value, elements_of
from ._trace import PLUS, UNKNOWN, Elements, Trace


def has_signed_pole(function: Activation) -> bool:
    """Whether it is minus infinity at -0 and plus infinity at +0, as negative odd powers and `rsqrt` are."""
    shape = function.shape
    return shape.has_pole and (function.parameters == (-0.5,) or (shape.low < 0 and not shape.starts_at_zero))


def signed_like(result: Value, *models: Value) -> Value:
    """`result`, for a step that was followed in other words. Its zeros have a sign only if all the models' have it."""
    if not isinstance(result, Tensor):
        return result
    flat = [elements_of(model).flat() for model in models]
    return result.with_zero_signs(result.trace.zero_signs("same", result.size, *flat))


def signs_by_rule(rule: str) -> Callable[..., Array]:
    return lambda trace, left, right: trace.zero_signs(rule, left.node.size, left, right)


def signs_of_scaled(_: Trace, x: Elements, gain: Elements, shift: Elements) -> Array:
    return np.where(shift.zero_sign == PLUS, PLUS, x.zero_sign * (1 * (gain.shift > 0) - (gain.shift < 0)))


def signs_of_product(trace: Trace, left: Elements, right: Elements) -> Array | int:
    is_square = left.equals(right) and np.array_equal(left.zero_sign, right.zero_sign)
    return PLUS if is_square else trace.zero_signs("product", left.node.size, left, right)


def signs_of_mapped(function: Activation, trace: Trace, x: Elements) -> Array | int:
    shape, at_minus_zero = function.shape, activation_values(function, -0.0)
    if has_signed_pole(function):
        return trace.zero_signs("product", x.node.size, x, Elements.constant(np.ones(x.node.size)))
    if at_minus_zero != 0 or (shape.keeps_nonzero and shape.low >= 0):
        return PLUS
    # Libraries write these in several ways, which differ at a negative zero and where the last is flat.
    if shape.is_piecewise_linear or function.name in ("elu", "selu"):
        return trace.zero_signs("same", x.node.size, x, Elements.constant(0.0).flat())
    return UNKNOWN if shape.has_kinks else x.zero_sign
