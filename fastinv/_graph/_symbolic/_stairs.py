"""Roundings, searches and reads at a computed index. Each jumps, but notes how, since `_mending` may join them up."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._support._arrays import Array, Floats
from .._activations import Activation
from . import _pieces
from ._branches import Rule, jump
from ._elementwise import divide, multiply, subtract
from ._tensor import Tensor, Value, elements_of
from ._trace import Trace

QUANTISER = "it is a quantiser, so the outputs jump"
ON_SEVERAL_AXES = "it picks along several axes by computed values; interpolate along one axis at a time"
_PICKS = (
    "it picks rows by a computed value, so the outputs jump; only an input itself may pick, or an interpolation whose "
    "pieces are polynomials in one position and meet, and whose index is clamped into the table"
)


def rounding(trace: Trace, function: Callable[[Floats], Floats]) -> Rule:
    return lambda x: _pieces.rounded(function, trace.longest_table, x)


def _rounded(function: Callable[[Floats], Floats], x: Value) -> Value:
    return jump(x, QUANTISER, rounding(x.trace, function)) if isinstance(x, Tensor) else function(x)


_FUNCTIONS: dict[str, Any] = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint}
ROUNDINGS = {name: partial(_rounded, function) for name, function in _FUNCTIONS.items()}


def remainder(x: Value, divisor: Value, rounding: str = "floor") -> Value:
    return subtract(x, multiply(ROUNDINGS[rounding](divide(x, divisor)), divisor))


def searchsorted(a: Value, v: Value, side: Any = "left") -> Value:
    if isinstance(a, Tensor) or a.size != a.shape[-1] or (np.diff(a) < 0).any():
        raise ValueError("it searches among knots that are not one constant, sorted vector; move the points instead")
    knots = np.asarray(a, np.float64).ravel()
    return jump(v, QUANTISER, partial(_pieces.stairs, knots, lambda x: knots.searchsorted(x, side).astype(float)))


def gathered_by(
    index: Tensor, table: Value, axis: int, read: Callable[[Array, Array], Any], valid: range, clamps: bool = False
) -> Tensor:
    """What `read(table, index)` gives, where the index counts along this axis of the table."""
    trace, places = index.trace, np.arange(table.size).reshape(table.shape)
    if table.shape[axis] > trace.longest_table:
        trace.longest_table = table.shape[axis]
        trace.pieces.clear()
    # Which element of the index each result uses is read off bit by bit.
    starts, numbers = np.asarray(read(places, np.zeros(index.shape, int))), np.arange(index.size).reshape(index.shape)
    used = np.zeros(starts.shape, int)
    for bit in range((index.size - 1).bit_length()):
        used += (np.asarray(read(places, numbers >> bit & 1)) != starts) << bit
    stride = math.prod(table.shape[axis:][1:])
    rule = partial(_pieces.picked, elements_of(table).flat(), starts.ravel(), stride, valid)
    ends = Activation("clip", (valid.start, valid.stop - 1))
    return jump(
        index.reshape(-1)[used], _PICKS, lambda x: rule(_pieces.mapped(ends, x) if clamps and len(valid) > 1 else x)
    )
