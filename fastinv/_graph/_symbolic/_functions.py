"""Common functions that are a few steps of the others."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ._branches import sign
from ._elementwise import activate, add, clip, divide, multiply, scale, step, subtract
from ._tensor import Tensor, Value, elements_of
from ._trace import Elements, Trace
from ._zero_rules import signed_like

# Float32 holds its square, and beside that square 1 counts for nothing.
_FAR = 2.0**40


def elu(x: Value, alpha: float = 1.0) -> Value:
    if alpha > 0:
        return activate(x, ("elu", alpha))
    return signed_like(add(activate(x, "relu"), scale(activate(clip(x, high=0.0), "exp"), alpha, -alpha)), 0.0, -0.0)


def celu(x: Value, alpha: float = 1.0) -> Value:
    if alpha <= 0:
        raise ValueError(f"its alpha of {alpha} is not positive")
    return scale(activate(scale(x, 1 / alpha), "elu"), alpha)


def hypot(left: Value, right: Value) -> Value:
    return (left * left + right * right) ** 0.5


def batch_norm(x: Value, axis: int, mean: Value, variance: Value, epsilon: float, gain: Value, shift: Value) -> Value:
    """At inference. `gain` and `shift` may be None."""
    along = [-1 if k == axis % x.ndim else 1 for k in range(x.ndim)]
    factor = (1.0 if gain is None else gain) / np.sqrt(np.asarray(variance, np.float64) + epsilon)
    return scale(x, factor.reshape(along), ((0.0 if shift is None else shift) - factor * mean).reshape(along))


def _exponentials(x: Value) -> tuple[Value, Value]:
    return scale(activate(x, "exp"), 0.5), scale(activate(scale(x, -1.0), "exp"), 0.5)


def _log(x: Value) -> Value:
    return activate(x, "log")


def _root(x: Value) -> Value:
    return activate(x, "sqrt")


def _asinh(x: Value) -> Value:
    """In pieces, since `log(x + sqrt(x**2 + 1))` cancels far below zero, and its square overflows far above."""

    def rise(x: Value, start: float) -> Value:
        near = clip(x, start, _FAR)
        return _log(add(near, _root(activate(near, "square") + 1.0))) + _log(clip(x / _FAR, low=1.0))

    # Neither piece has a slope where they meet, so that is no round number.
    knot = math.log(2)
    return rise(x, -knot) - rise(-x, knot) + math.asinh(knot)


def _erfc(x: Value) -> Value:
    """`1 - erf(x)` is zero from 6 on. The tail keeps its digits as twice the normal distribution, `gelu(z) / z`."""
    if not isinstance(x, Tensor):
        from scipy.special import erfc

        return erfc(x)

    def emit(trace: Trace, flat: Elements) -> Elements:
        own, knot = Tensor(trace, flat), math.pi / 2
        z = clip(own, knot, _FAR) * -math.sqrt(2)
        near = math.erf(knot) - activate(clip(own, high=knot), "erf")
        return elements_of(near + 2.0 * divide(activate(z, "gelu"), z))

    return step(_erfc, [x], emit, lambda value: [value], spells=True)


def unit_length(x: Value, lengths: Value, least: float) -> Value:
    """`x / lengths`, but zero where the length is less than `least`."""
    # The ramp is as narrow as float64 allows.
    is_long = clip(scale(lengths, 2.0**51 / least, 1 - 2.0**51), 0.0, 1.0)
    return multiply(x, divide(is_long, clip(lengths, low=least)))


_CORE = "tanh sigmoid relu silu exp softplus softsign gelu gelu_tanh mish hard_swish sin cos log sqrt reciprocal"
FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{name: partial(activate, spec=name) for name in (*_CORE.split(), "square", "abs", "erf", "atan")},
    "neg": lambda x: scale(x, -1.0),
    "sign": sign,
    "rsqrt": partial(activate, spec=("power", -0.5)),
    "erfc": _erfc,
    "expm1": lambda x: scale(activate(x, "exp"), shift=-1.0),
    "exp2": lambda x: activate(scale(x, math.log(2)), "exp"),
    "log1p": lambda x: _log(scale(x, shift=1.0)),
    "log2": lambda x: scale(_log(x), 1 / math.log(2)),
    "log10": lambda x: scale(_log(x), 1 / math.log(10)),
    "log_sigmoid": lambda x: scale(activate(scale(x, -1.0), "softplus"), -1.0),
    "tan": lambda x: divide(activate(x, "sin"), activate(x, "cos")),
    "sinh": lambda x: subtract(*_exponentials(x)),
    "cosh": lambda x: add(*_exponentials(x)),
    "atanh": lambda x: scale(subtract(_log(scale(x, 1.0, 1.0)), _log(scale(x, -1.0, 1.0))), 0.5),
    "asin": lambda x: scale(
        activate(divide(x, add(1.0, activate(subtract(1.0, multiply(x, x)), "sqrt"))), "atan"), 2.0
    ),
    "acos": lambda x: scale(FUNCTIONS["asin"](x), -1.0, math.pi / 2),
    "asinh": _asinh,
    "acosh": lambda x: 2.0 * _log(_root(scale(x, 0.5, 0.5)) + _root(scale(x, 0.5, -0.5))),
    "hard_sigmoid": lambda x: clip(scale(x, 1 / 6, 0.5), 0, 1),
    "logit": lambda x: _log(x) - _log(1 - x),
    "tanh_shrink": lambda x: subtract(x, activate(x, "tanh")),
}


def _with_plus_zero(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: signed_like(function(x), x, 0.0)


# The steps above lose the sign that these give a zero, which is known only where their argument's is plus.
FUNCTIONS |= {name: _with_plus_zero(FUNCTIONS[name]) for name in ("expm1", "log1p", "sinh", "atanh", "asinh")}
