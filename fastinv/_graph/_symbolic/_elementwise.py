"""Arithmetic and functions of each element alone. Constant scalings wait in the tensor until a node reads it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._support._arrays import Array
from .._activations import IDENTITY, Activation, ActivationSpec, parse_activation, power_function
from .._nodes import Map, Maximum, Product
from . import _patterns
from ._formulas import GRID, Bends, Formula, activation_values, formulas_of, known_activation
from ._ranges import may_be_nan, range_of
from ._tensor import Tensor, Value, elements_of, trace_of
from ._trace import UNKNOWN, Elements, Trace, digest, require_width
from ._zero_rules import has_signed_pole, signed_like, signs_by_rule, signs_of_mapped, signs_of_product, signs_of_scaled

# Exporters write this for "no limit".
_LARGEST = float(np.finfo(np.float32).max)
# A slope that makes a ramp a step, and still leaves float32 some room.
_STEEP = 1e30


def flattened(operands: Sequence[Value]) -> tuple[tuple[int, ...], list[Elements]]:
    """The operands' common shape, and their flat elements in it."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    require_width(shape)
    return shape, [elements_of(value).each(lambda array: np.broadcast_to(array, shape).ravel()) for value in operands]


def _keeps_nan(formula: Formula) -> bool:
    return bool(np.isnan(formula(np.array(np.nan))) or not may_be_nan(formula.variable).any())


def step(
    function: Callable[..., Any],
    operands: Sequence[Value],
    emit: Callable[..., Elements],
    bends: Bends | None = None,
    spells: bool = False,
    zero_signs: Callable[..., Array | int] = lambda *_: UNKNOWN,
) -> Value:
    """Takes one elementwise step: `emit(trace, *flat elements)` on tensors, and `function` in later formulas.

    `zero_signs` takes what `emit` takes.
    """
    trace = trace_of(*operands)
    assert trace is not None
    shape, flat = flattened(operands)
    with np.errstate(all="ignore"):
        signs = zero_signs(trace, *flat)
        result = Tensor(trace, emit(trace, *flat)).with_zero_signs(signs).reshape(shape)
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not result.size or any(tensor.size != result.size for tensor in tensors):
        return result
    formulas = formulas_of(function, operands, bends)
    is_spelt = bool(formulas) and (spells or len(tensors) > 1 or tensors[0].is_spelt)
    for formula in reversed(formulas.values()) if is_spelt else ():
        found = known_activation(formula(GRID)) if formula.n_steps > 1 else None
        if found and formula.bends_in_view() and _keeps_nan(formula):
            known: Tensor = activate(replace(formula.variable, is_spelt=False), found, may_spell=False)
            return known.with_zero_signs(signs).reshape(shape)
    return replace(result, formulas=formulas, is_spelt=is_spelt)


def _filled(trace: Trace, base: Elements, chosen: Array, emit: Callable[..., Elements], *parts: Elements) -> Elements:
    """`base`, with the chosen elements computed from the parts'."""
    if not chosen.any():
        return base
    at = np.flatnonzero(chosen)
    at = at[trace.order(parts[0].at(at))]
    filled = base.each(np.array)
    for array, values in zip(filled, emit(*(part.at(at) for part in parts)), strict=True):
        array[at] = values
    return filled


def _pairwise(trace: Trace, kind: type[Product] | type[Maximum], left: Elements, right: Elements) -> Elements:
    spans = trace.span(left), trace.span(right)
    return trace.emit(kind(*spans), spans[0].size, (kind.__name__, *spans))


def _mapped(trace: Trace, x: Elements, function: Activation) -> Elements:
    def emit(chosen: Elements) -> Elements:
        span = trace.span(chosen)
        if not has_signed_pole(function):
            return trace.emit(Map(span, function), span.size, (function, span))
        emitted = trace.emit(Map(span, function), span.size, (function, span, digest(chosen.zero_sign)))
        trace.note_divisor(emitted, chosen)
        return emitted

    if function.name == "square" and (found := _patterns.squared_root(trace, x)) is not None:
        return found
    base = x if x.varies.all() else Elements.constant(activation_values(function, x.shift))
    return _filled(trace, base, x.varies, emit, x)


def _either(first: Array, left: Elements, right: Elements) -> Elements:
    return Elements(*(np.where(first, *pair) for pair in zip(left, right, strict=True)))


def _scaled(trace: Trace, x: Elements, gain: Elements, shift: Elements) -> Elements:
    if not np.isfinite(gain.shift[x.varies]).all() or np.isnan(shift.shift).any():
        raise ValueError("its constants are not finite")
    # A mask of -inf is added to attention's scores.
    y = _either(np.isinf(shift.shift), shift, x.scaled(gain.shift, shift.shift + 0.0))
    number, offsets = int(y.node.max(initial=0)), np.abs(y.shift / y.gain)
    trace.offsets[number] = offsets.max(initial=trace.offsets.get(number, 0.0), where=y.gain != 0)
    return y


def _added(trace: Trace, left: Elements, right: Elements) -> Elements:
    if (found := _patterns.log_softmax(trace, left, right)) is not None:
        return found
    merged = _either(left.varies, left, right)._replace(gain=left.gain + right.gain, shift=left.shift + right.shift)
    merged = _either(np.isinf(merged.shift), Elements.constant(merged.shift), merged)
    return _filled(
        trace,
        merged,
        merged.varies & left.varies & right.varies & (left.places != right.places),
        trace.sum,
        left,
        right,
    )


def _multiplied(trace: Trace, left: Elements, right: Elements) -> Elements:
    if left.equals(right):
        return _mapped(trace, left, Activation("square"))
    if (found := _patterns.normalised(trace, left, right) or _patterns.normalised(trace, right, left)) is not None:
        return found
    scaled = _either(left.varies, left.scaled(right.shift), right.scaled(left.shift))
    return _filled(
        trace, scaled, left.varies & right.varies, lambda *pair: _pairwise(trace, Product, *pair), left, right
    )


def _larger(trace: Trace, left: Elements, right: Elements) -> Elements:
    is_known = ~(left.varies | right.varies) | (left.shift == -np.inf) | (right.shift == -np.inf)
    base = _either((left.shift >= right.shift) | np.isnan(left.shift), left, right)
    return _filled(trace, base, ~is_known, lambda *pair: _pairwise(trace, Maximum, *pair), left, right)


def scale(x: Value, gain: Value = 1.0, shift: Value = -0.0) -> Value:
    """`gain * x + shift`, for a constant gain and shift. Only a shift of -0 leaves every zero as it is."""
    gain, shift = np.asarray(gain, np.float64), np.asarray(shift, np.float64)
    if not isinstance(x, Tensor):
        return gain * x + shift
    return step(scale, [x, gain, shift], _scaled, zero_signs=signs_of_scaled)


def add(left: Value, right: Value) -> Value:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return step(add, [left, right], _added, zero_signs=signs_by_rule("sum"))
    return scale(right, shift=left) if isinstance(right, Tensor) else scale(left, shift=right)


def subtract(left: Value, right: Value) -> Value:
    return add(left, scale(right, -1.0))


def multiply(left: Value, right: Value) -> Value:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return step(multiply, [left, right], _multiplied, lambda *pair: pair, zero_signs=signs_of_product)
    return scale(right, left) if isinstance(right, Tensor) else scale(left, right)


def divide(left: Value, right: Value) -> Value:
    if isinstance(right, Tensor):
        return multiply(left, activate(right, "reciprocal"))
    with np.errstate(divide="ignore", invalid="ignore"):
        divisor = np.asarray(right, np.float64)
        return scale(left, 1 / divisor) if isinstance(left, Tensor) else left / divisor


def activate(x: Value, spec: ActivationSpec | Activation, may_spell: bool = True) -> Value:
    """Any activation of the core but softmax. Use `clip` and `power` for those two."""
    function = spec if isinstance(spec, Activation) else parse_activation(spec, "its activation")
    if function == IDENTITY:
        return x
    if function.name == "softmax":
        raise ValueError("a softmax is no function of each value alone")
    if not isinstance(x, Tensor):
        return activation_values(function, x)
    shape = function.shape
    knots = shape.kinks if shape.is_piecewise_linear else [0.0]
    return step(
        lambda value: activate(value, function),
        [x],
        lambda trace, flat: _mapped(trace, flat, function),
        lambda value: [value - knot for knot in knots if np.isfinite(knot)],
        may_spell and not (shape.fits_chain or function.name == "clip"),
        partial(signs_of_mapped, function),
    )


def _is_uniform(value: Value) -> bool:
    return not isinstance(value, Tensor) and bool(np.min(value) == np.max(value))


def _spread(x: Value, *constants: Value) -> Value:
    """`x` in the shape that it has beside the constants."""
    shape = np.broadcast_shapes(np.shape(x), *map(np.shape, constants))
    return x if shape == np.shape(x) else scale(x, shift=np.broadcast_to(-0.0, shape))


def clip(x: Value, low: Value = None, high: Value = None) -> Value:
    """`minimum(maximum(x, low), high)`, exactly. The limits may be None, or differ by element, or be tensors."""
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    if not (isinstance(x, Tensor) and _is_uniform(low) and _is_uniform(high) and np.min(low) < np.min(high)):
        return _maximum(_maximum(x, low) * -1.0, scale(high, -1.0)) * -1.0
    x, low, high = _spread(x, low, high), float(np.min(low)), float(np.min(high))
    ends = low if low > -_LARGEST else -np.inf, high if high < _LARGEST else np.inf
    if ends[0] == 0:
        return activate(x, ("relu", ends[1]))
    return x if ends == (-np.inf, np.inf) else activate(x, Activation("clip", ends))


def _maximum(left: Value, right: Value) -> Value:
    if trace_of(left, right) is None:
        return np.maximum(left, right)
    return step(maximum, [left, right], _larger, lambda a, b: [a - b], zero_signs=signs_by_rule("same"))


def maximum(left: Value, right: Value) -> Value:
    x, other = (left, right) if isinstance(left, Tensor) else (right, left)
    return clip(x, low=other) if isinstance(x, Tensor) and _is_uniform(other) else _maximum(left, right)


def minimum(left: Value, right: Value) -> Value:
    x, other = (left, right) if isinstance(left, Tensor) else (right, left)
    if isinstance(x, Tensor) and _is_uniform(other):
        return clip(x, high=other)
    return scale(_maximum(scale(left, -1.0), scale(right, -1.0)), -1.0)


def _leaked(x: Value, slopes: Value) -> Value:
    if _is_uniform(slopes) and np.min(slopes) >= 0:
        return activate(_spread(x, slopes), ("leaky_relu", float(np.min(slopes))))
    if isinstance(slopes, Tensor) or not isinstance(x, Tensor):
        return subtract(activate(x, "relu"), multiply(slopes, activate(scale(x, -1.0), "relu")))
    shape, (flat, each) = flattened([x, slopes])
    halves = Tensor(x.trace, Elements.join([flat, flat.scaled(-1.0)]))
    above, below = activate(halves, "relu").reshape(2, -1)
    return add(above, scale(below, -each.shift)).reshape(shape)


def leak(x: Value, slopes: Value) -> Value:
    """A leaky ReLU with any slope, or one for each element."""
    # Any slope but a positive one gives a negative zero somewhere.
    is_rising = not isinstance(slopes, Tensor) and np.min(slopes) > 0
    return signed_like(_leaked(x, slopes), x, 0.0, 0.0 if is_rising else -0.0)


def _raised(base: Value, exponent: Tensor) -> Value:
    """`exp(exponent * log(base))`, and what that misses: 0 ** 0 is 1, and a negative base has whole powers."""
    lowest = range_of(exponent.trace, elements_of(base)).low.min()
    logarithm = activate(activate(base, "abs") if lowest < 0 else base, "log")
    # Zero times minus infinity would be NaN.
    logarithm = activate(logarithm, Activation("clip", (-1e300, np.inf))) if lowest <= 0 else logarithm
    size = activate(multiply(exponent, logarithm), "exp")
    trace = exponent.trace
    if isinstance(base, Tensor) and lowest <= 0 and range_of(trace, exponent.elements).low.min() <= -1:
        # An odd negative power of -0 is minus infinity, which these steps do not give.
        trace.note_divisor(size.elements, signed_like(base, base, 0.0).elements.flat())
    if lowest >= 0:
        return size
    is_negative, angle = clip(scale(base, -_STEEP), 0.0, 1.0), scale(exponent, np.pi)
    sign = 1.0 + is_negative * (activate(angle, "cos") - 1.0)
    # This root is 1, or NaN where the base is negative and the exponent more than about 1e-12 from a whole number.
    misfit = is_negative * activate(activate(angle, "sin"), "square")
    return size * sign * activate(clip(scale(misfit, -1e23, 2.0), high=1.0), "sqrt")


def power(base: Value, exponent: Value) -> Value:
    if trace_of(base, exponent) is None:
        return np.power(np.asarray(base, np.float64), exponent)
    if isinstance(exponent, Tensor):
        if not isinstance(base, Tensor) and np.min(base) <= 0:
            raise ValueError("it raises a number that is not positive to a power that depends on the input")
        return signed_like(_raised(base, exponent), base, 0.0)
    if _is_uniform(exponent):
        x, number = _spread(base, exponent), float(np.min(exponent))
        if number == 0:
            return np.ones(x.shape)
        # Libraries differ on whether these two are roots, which keep the sign of a zero.
        return activate(signed_like(x, x, 0.0) if abs(number) == 0.5 else x, power_function(number))
    shape, (flat, each) = flattened([base, exponent])
    result = flat
    for number in np.unique(each.shift):
        result = _filled(
            base.trace,
            result,
            each.shift == number,
            lambda chosen, number=number: elements_of(power(Tensor(base.trace, chosen), number)),
            flat,
        )
    return Tensor(base.trace, result).reshape(shape)
