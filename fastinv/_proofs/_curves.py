"""What bounds need to know of each function: values, slopes, turning points, bends and range.

None of it comes from the core. Turning points and bends are found from the slopes, so no constant is shared either.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._graph._activations import Activation
from .._graph._reference import apply
from .._support._arrays import Floats
from ._features import LARGEST


def _of(name: str, z: Floats, *parameters: float) -> Floats:
    return apply(Activation(name, parameters), z)


def _gelu_slope(z: Floats) -> Floats:
    return np.asarray((1 + _of("erf", z / 2**0.5)) / 2 + z * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5)


def _gated_slope(z: Floats, inner: Floats, inner_slope: Floats | float) -> Floats:
    gate, rest = _of("sigmoid", inner), _of("sigmoid", -inner)
    return np.where(gate * rest > 0, gate + z * inner_slope * gate * rest, gate)


def _mish_slope(z: Floats) -> Floats:
    soft = np.logaddexp(0, z)
    return np.asarray(np.tanh(soft) + z * _of("sigmoid", z) / np.cosh(soft) ** 2)


_CUBIC, _GAIN = 0.044715, (8 / np.pi) ** 0.5
_SLOPES: dict[str, Callable[..., Floats]] = {
    "identity": np.ones_like,
    "tanh": lambda z: np.cosh(z) ** -2,
    "bipolar_sigmoid": lambda z: np.cosh(z / 2) ** -2 / 2,
    "sigmoid": lambda z: np.cosh(z / 2) ** -2 / 4,
    "relu": lambda z, most: 1.0 * ((z > 0) & (z < most)),
    "leaky_relu": lambda z, slope: np.where(z > 0, 1, slope),
    "elu": lambda z, alpha: np.where(z > 0, 1, alpha * np.exp(z)),
    "selu": lambda z, alpha, scale: scale * np.where(z > 0, 1, alpha * np.exp(z)),
    "softplus": lambda z, beta: _of("sigmoid", beta * z),
    "softsign": lambda z: (1 + np.abs(z)) ** -2,
    "exp": np.exp,
    "gelu": _gelu_slope,
    "gelu_tanh": lambda z: _gated_slope(z, _GAIN * (z + _CUBIC * z**3), _GAIN * (1 + 3 * _CUBIC * z * z)),
    "silu": lambda z: _gated_slope(z, z, 1),
    "clip": lambda z, low, high: 1.0 * ((z > low) & (z < high)),
    "sin": np.cos,
    "cos": lambda z: -np.sin(z),
    "log": lambda z: 1 / z,
    "sqrt": lambda z: 0.5 / np.sqrt(np.abs(z)),
    "reciprocal": lambda z: -(z**-2.0),
    "square": lambda z: 2 * z,
    "abs": np.sign,
    "power": lambda z, exponent: exponent * z ** (exponent - 1) if exponent else np.zeros_like(z),
    "erf": lambda z: 2 / np.pi**0.5 * np.exp(-z * z),
    "atan": lambda z: 1 / (1 + z * z),
    "mish": _mish_slope,
    "hard_swish": lambda z: np.where(z <= -3, 0, np.where(z >= 3, 1, z / 3 + 0.5)),
}


def value(function: Activation, z: Floats) -> Floats:
    """At an infinity, the limit."""
    values = apply(function, z)
    lost = np.isnan(values) & np.isinf(z)
    return np.where(lost, apply(function, np.clip(z, -LARGEST, LARGEST)), values) if lost.any() else values


def slope(function: Activation, z: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return _SLOPES[function.name](z, *function.parameters)


def _sign_change(of: Callable[[Floats], Floats], low: float, high: float) -> float:
    for _ in range(8):
        points = np.linspace(low, high, 129)
        k = int(np.argmax(np.sign(of(points)) != np.sign(of(points[:1]))))
        low, high = points[k - 1], points[k]
        if high - low < 1e-9:
            break
    return (low + high) / 2


@dataclass(frozen=True)
class Curve:
    """It is monotone between its turns and its pole, and convex or concave between its bends.

    A pole is at zero, and `pole` has the limits from the left and from the right. A periodic curve has a turn and a
    bend every pi from the first that is listed.
    """

    turns: tuple[float, ...] = ()
    bends: tuple[float, float] = (0.0, 0.0)
    is_straight: bool = False
    is_periodic: bool = False
    starts_at_zero: bool = False
    pole: tuple[float, float] | None = None


def _power_curve(exponent: float) -> Curve:
    pole = (-np.inf if exponent % 2 == 1 else np.inf, np.inf) if exponent < 0 else None
    return Curve(() if pole else (0.0,), starts_at_zero=exponent % 1 != 0, pole=pole)


def _gated_curve(function: Activation) -> Curve:
    def curvature(z: Floats) -> Floats:
        return slope(function, z + 1e-5) - slope(function, z - 1e-5)

    turn = _sign_change(lambda z: slope(function, z), -3, 0)
    return Curve((turn,), (_sign_change(curvature, -4, 0), _sign_change(curvature, 0, 4)))


@lru_cache(256)
def curve_of(function: Activation) -> Curve:
    match function.name, function.parameters:
        case "relu", (most,):
            return Curve(bends=(0.0, most), is_straight=True)
        case "clip", (low, high):
            return Curve(bends=(low, high), is_straight=True)
        case "leaky_relu" | "abs" | "identity", _:
            return Curve((0.0,), is_straight=True)
        case "gelu" | "gelu_tanh" | "silu" | "mish", _:
            return _gated_curve(function)
        case "hard_swish", _:
            return Curve((-1.5,), (-3.0, 3.0))
        case "sin", _:
            return Curve((np.pi / 2,), is_periodic=True)
        case "cos", _:
            return Curve((0.0,), (np.pi / 2, np.pi / 2), is_periodic=True)
        case "log", _:
            return Curve(starts_at_zero=True, pole=(-np.inf, -np.inf))
        case "power", (exponent,):
            return _power_curve(exponent)
        case "sqrt" | "square" | "reciprocal", _:
            return _power_curve({"sqrt": 0.5, "square": 2, "reciprocal": -1}[function.name])
        case (
            "tanh" | "bipolar_sigmoid" | "sigmoid" | "softsign" | "erf" | "atan" | "elu" | "selu" | "softplus" | "exp",
            _,
        ):
            return Curve()
    raise ValueError(f"there are no bounds for {function.name}")


@lru_cache(256)
def range_of(function: Activation) -> tuple[float, float]:
    if function.name == "softmax":
        return 0.0, 1.0
    curve = curve_of(function)
    if curve.is_periodic:
        return -1.0, 1.0
    ends = [np.inf] if curve.starts_at_zero else [-np.inf, np.inf]
    values = [*value(function, np.array([*ends, *curve.turns])), *(curve.pole or ())]
    return float(min(values)), float(max(values))
