"""NumPy's functions of sampled curves: convolutions, interpolation, differences and polynomials."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..._support._arrays import Array, Floats
from .._layers import require_weight_count
from ._elementwise import add, clip, divide, multiply, scale, subtract
from ._linear import apply_matrices, dense, matmul, weighted
from ._ranges import range_of
from ._reductions import reduce_sum
from ._tensor import Tensor, Value, broadcast_to, concatenate, rearrange, trace_of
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


def interpolated(x: Value, knots: Floats, values: Value) -> Value:
    """As `numpy.interp` along the last axis of `values`, whose other axes broadcast with x.

    Each point gets ramps only for the pieces that its range lets it reach.
    """
    own = range_of(x.trace, x.elements) if isinstance(x, Tensor) else (np.ravel(x),) * 2
    first = np.clip(np.searchsorted(knots, own[0], "right") - 1, 0, len(knots) - 2).reshape(np.shape(x))
    last = np.clip(np.searchsorted(knots, own[1]) - 1, 0, len(knots) - 2).reshape(np.shape(x))
    count = max((last - first).max(), 0) + 1
    shape = np.broadcast_shapes(np.shape(x), values.shape[:-1])
    require_width((*shape, count))
    pieces = np.minimum(first, len(knots) - 1 - count)[..., None] + np.arange(count)
    widths = np.diff(knots)[pieces]
    if trace := trace_of(x, values):
        trace.note_interpolation(np.abs(knots[pieces]), widths)
    climbed = ramps(x[..., None], knots[pieces] - OVERLAP * widths * isinstance(x, Tensor), widths)
    rows = np.arange(math.prod(values.shape[:-1])).reshape(*values.shape[:-1], 1)
    table = values.reshape(-1, len(knots))
    rises = subtract(table[:, 1:], table[:, :-1])[rows, pieces]
    return add(table[rows[..., 0], pieces[..., 0]], reduce_sum(multiply(climbed, rises), -1))


def _between_moving_knots(x: Value, xp: Tensor, fp: Value) -> Value:
    widths = subtract(xp[1:], xp[:-1])
    if not (range_of(xp.trace, widths.elements).low > 0).all():
        raise ValueError(
            "it interpolates between abscissae that vary and may not rise; "
            "move the points x the other way instead, or keep the abscissae's factor positive with a clip"
        )
    sizes = (np.abs(each.elements.gain) + np.abs(each.elements.shift) for each in (xp[1:], widths))
    xp.trace.note_interpolation(*sizes)
    climbed = clip(add(divide(subtract(x[..., None], xp[:-1]), widths), OVERLAP), 0.0, 1.0)
    return matmul(climbed, subtract(fp[1:], fp[:-1]), fp[0])


def interp(x: Value, xp: Value, fp: Value) -> Value:
    if xp.ndim != 1 or np.shape(fp) != xp.shape or not (isinstance(xp, Tensor) or (np.diff(xp) > 0).all()):
        raise ValueError("it interpolates, which needs one value for each abscissa, and jumps unless they rise")
    if len(xp) == 1:
        return broadcast_to(fp[0], x.shape)
    if isinstance(xp, Tensor):
        return _between_moving_knots(x, xp, fp)
    if isinstance(x, Tensor) and isinstance(fp, Tensor):
        return interpolated(x, xp, fp)
    if isinstance(x, Tensor):
        # Each ramp also ends early, or rounding could give a point on a knot the slopes of both sides.
        early = OVERLAP / 2 * np.diff(xp).min()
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
