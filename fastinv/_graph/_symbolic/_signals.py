"""NumPy's functions of sampled curves: convolutions, interpolation, differences and polynomials."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..._support._arrays import Array, Floats
from .._layers import require_weight_count
from ._elementwise import add, clip, multiply, scale, subtract
from ._linear import apply_matrices, dense, matmul, weighted
from ._tensor import Tensor, Value, broadcast_to, concatenate, rearrange
from ._trace import require_width

# Of its width: a ramp starts this early, so that a value on a knot has a slope.
OVERLAP = 1e-10
# Of the values' size: a jump in a computed value is this wide, to allow for rounding.
ROUNDED_JUMP = 2.0**-44


def ramps(x: Value, starts: Floats, widths: Floats) -> Value:
    return clip(scale(x, 1 / widths, -starts / widths), 0.0, 1.0)


def piecewise_linear(x: Value, knots: Floats, values: Value) -> Value:
    """As `numpy.interp`, with one more axis, of length 1. A sum of ramps that all rise has exact interval bounds."""
    widths, rises = np.diff(knots), subtract(values[1:], values[:-1])
    kept = np.ones(len(widths), bool) if isinstance(rises, Tensor) else rises != 0
    if not kept.any():
        return broadcast_to(values[0], (*np.shape(x), 1))
    starts = knots[:-1] - OVERLAP * widths * (widths > 16 * ROUNDED_JUMP * np.abs(knots).max())
    climbed = ramps(x.reshape(*x.shape, 1), starts[kept], (knots[1:] - starts)[kept])
    return dense(climbed, rises[None, kept], values[0])


def interp(x: Value, xp: Value, fp: Value) -> Value:
    if isinstance(xp, Tensor):
        raise ValueError("it interpolates between abscissae that vary; move the points x the other way instead")
    if xp.ndim != 1 or np.shape(fp) != xp.shape or not (np.diff(xp) > 0).all():
        raise ValueError("it interpolates, which needs abscissae that rise and one value for each")
    if isinstance(x, Tensor):
        # Each ramp also ends early, or rounding could give a point on a knot the slopes of both sides.
        early = OVERLAP / 2 * np.diff(xp).min(initial=np.ptp(xp))
        return piecewise_linear(x, xp - early, fp).reshape(x.shape)
    places = np.interp(x, xp, np.arange(len(xp)))
    below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
    return add(scale(fp[below], 1 - (places - below)), scale(fp[above], places - below))


def convolve_vectors(a: Value, v: Value, mode: str = "full") -> Value:
    """As `numpy.convolve`."""
    if max(np.ndim(a), np.ndim(v)) > 1 or mode not in ("full", "same", "valid"):
        raise ValueError("it convolves, which takes two vectors and the mode 'full', 'same' or 'valid'")
    kernel, signal = sorted((a.reshape(-1), v.reshape(-1)), key=len)
    k, n = len(kernel), len(signal)
    first, count = {"full": (0, n + k - 1), "same": ((k - 1) // 2, n), "valid": (k - 1, n - k + 1)}[mode]
    require_width((count, k))
    reads = first + np.arange(count)[:, None] - np.arange(k)
    reads[(reads < 0) | (reads >= n)] = -1
    if not isinstance(kernel, Tensor):
        return apply_matrices(signal, [kernel[None]], reads[None], np.zeros(count))
    return matmul(rearrange([signal, 0.0], lambda at, zero: np.append(at, zero)[reads]), kernel)


def correlate(a: Value, v: Value, mode: str = "valid") -> Value:
    # NumPy swaps the two if the second is longer, which moves the middle of an even kernel.
    return convolve_vectors(a, v[::-1], mode) if len(a) >= len(v) else convolve_vectors(v, a[::-1], mode)[::-1]


def diff(a: Value, n: int = 1, axis: int = -1, prepend: Value = None, append: Value = None) -> Value:
    def part(x: Value, kept: slice) -> Value:
        return x[(slice(None),) * (axis % a.ndim) + (kept,)]

    edge = part(a, slice(1)).shape
    parts = [each if np.ndim(each) else broadcast_to(each, edge) for each in (prepend, a, append) if each is not None]
    x = concatenate(parts, axis) if n else a
    for _ in range(n):
        x = subtract(part(x, slice(1, None)), part(x, slice(-1)))
    return x


def linear_along(function: Callable[..., Array]) -> Callable[..., Value]:
    """For a function that is linear along an axis of its first argument: its matrix is its value for the identity."""

    def applied(x: Value, *arguments: Any, axis: int | None = None, **settings: Any) -> Value:
        if any(isinstance(each, Tensor) for each in (*arguments, *settings.values())):
            raise ValueError(f"it uses {function.__name__} with a spacing that varies")
        if axis is None and x.ndim > 1:
            raise ValueError(f"it uses {function.__name__} on several axes; give it axis=")
        along = axis or 0
        require_weight_count(x.shape[along] ** 2)
        matrix = function(np.eye(x.shape[along]), *arguments, axis=0, **settings)
        result = weighted(rearrange([x], lambda at: np.moveaxis(at, along, -1)), np.atleast_2d(matrix))
        return result[..., 0] if matrix.ndim == 1 else rearrange([result], lambda at: np.moveaxis(at, -1, along))

    return applied


def polyval(p: Value, x: Value) -> Value:
    """The highest power comes first."""
    if not isinstance(x, Tensor) and p.ndim == 1:
        return dense(p, np.vander(x.ravel(), len(p))).reshape(x.shape)
    total = reduce(lambda total, factor: add(multiply(total, x), factor), p)
    return broadcast_to(total, np.broadcast_shapes(np.shape(total), np.shape(x)))
