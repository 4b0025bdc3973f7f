"""Operations along axes. `axes` is one axis, several, or None for all."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._nodes import Norm, Softmax
from ._elementwise import activate, add, clip, maximum, multiply, power, scale, subtract
from ._guards import guarded
from ._linear import sum_rows
from ._patterns import by_rows, without_log_sum
from ._ranges import may_be_infinite, may_be_nan
from ._tensor import Tensor, Value, broadcast_to, concatenate, rearrange, stack

Axes = int | Sequence[int] | None
# Attention masks are this or less. Their exponentials are zero beside any score that float32 resolves.
_MASKED = -1e30
_SKIPS_NAN = (
    "runtimes may pass over the NaN of an earlier root, logarithm, power or quotient there, so the outputs jump; "
    "keep that function's argument in its domain with a clamp"
)


def _axes(x: Value, axes: Axes) -> list[int]:
    return list(range(x.ndim)) if axes is None else sorted(normalize_axis_tuple(np.ravel(axes).tolist(), x.ndim))


def _rows(x: Value, axes: Axes) -> Value:
    along = _axes(x, axes)
    order = [axis for axis in range(x.ndim) if axis not in along] + along
    return x.transpose(order).reshape(-1, math.prod(x.shape[axis] for axis in along))


def _reduce(x: Value, axes: Axes, keepdims: bool, reduce_rows: Callable[[Value], Value]) -> Value:
    along = _axes(x, axes)
    shape = [1 if axis in along else size for axis, size in enumerate(x.shape) if keepdims or axis not in along]
    return reduce_rows(_rows(x, axes)).reshape(shape)


def _transform(x: Value, axes: Axes, transform_rows: Callable[[Value], Value]) -> Value:
    back = np.argsort(_rows(np.arange(x.size).reshape(x.shape), axes), axis=None).reshape(x.shape)
    return rearrange([transform_rows(_rows(x, axes))], lambda at: at.ravel()[back])


def _by_halves(rows: Value, combine: Callable[[Value, Value], Value]) -> Value:
    columns = rows.T
    while (half := len(columns) // 2) > 0:
        columns = concatenate([combine(columns[:half], columns[half : 2 * half]), columns[2 * half :]])
    return columns


def reduce_sum(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(x, axes, keepdims, sum_rows if isinstance(x, Tensor) else lambda rows: rows.sum(axis=1))


def reduce_mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return scale(reduce_sum(x, axes, keepdims), 1 / math.prod(x.shape[axis] for axis in _axes(x, axes)))


def reduce_prod(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(x, axes, keepdims, lambda rows: _by_halves(rows, multiply))


def _largest(rows: Value) -> Value:
    largest = _by_halves(rows, maximum).reshape(-1)
    if not (isinstance(rows, Tensor) and rows.trace.maxima_skip_nan and may_be_nan(largest).any()):
        return largest
    is_padding = rows.elements.shift == -np.inf
    choices = rearrange([rows, largest[:, None]], lambda own, filler: np.where(is_padding, filler, own))
    return guarded(largest, largest, choices, _SKIPS_NAN)


def reduce_max(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(x, axes, keepdims, _largest)


def reduce_min(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return scale(reduce_max(scale(x, -1.0), axes, keepdims), -1.0)


def log_sum_exp(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    largest = _reduce(x, axes, True, lambda rows: _by_halves(rows, maximum))
    # An infinity less itself would be NaN.
    largest = clip(largest, _MASKED, -_MASKED) if isinstance(x, Tensor) and may_be_infinite(largest).any() else largest
    total = reduce_sum(activate(subtract(x, largest), "exp"), axes, keepdims)
    result = add(activate(total, "log"), largest.reshape(total.shape))
    if isinstance(x, Tensor) and x.size > result.size and x.elements.varies.all() and not may_be_infinite(x).any():
        # In the order of the node's features.
        rows = _rows(x, axes)[np.argsort(result.elements.feature, axis=None)]
        x.trace.log_summed[result.elements.only_node] = rows.elements
    return result


def log_add_exp(left: Value, right: Value) -> Value:
    if may_be_infinite(left).any() or may_be_infinite(right).any():
        shape = np.broadcast_shapes(np.shape(left), np.shape(right))
        return log_sum_exp(stack([broadcast_to(left, shape), broadcast_to(right, shape)]), 0)
    return add(right, activate(subtract(left, right), "softplus"))


def _softmax_rows(rows: Tensor, log: bool) -> Tensor:
    live = rows.elements.shift > _MASKED
    counts = live.sum(axis=1)
    if not counts.all():
        raise ValueError("its mask hides every value of a softmax")
    result = rows.elements.constant(np.full(rows.shape, -np.inf if log else 0.0))
    for count in np.unique(counts):
        chosen = live & (counts == count)[:, None]
        alike = without_log_sum(rows.trace, rows[chosen].reshape(-1, count).elements)
        for array, values in zip(result, by_rows(rows.trace, alike, Softmax, log).flat(), strict=True):
            array[chosen] = values
    return Tensor(rows.trace, result)


def softmax(x: Value, axes: Axes = -1, log: bool = False) -> Value:
    if isinstance(x, Tensor):
        return _transform(x, axes, lambda rows: _softmax_rows(rows, log))
    logarithms = x - log_sum_exp(x, axes, True)
    return logarithms if log else np.exp(logarithms)


def norm(x: Value, axes: Axes, epsilon: float, centres: bool = True) -> Value:
    """LayerNorm without its gain and shift, or RMSNorm if not `centres`."""
    if isinstance(x, Tensor) and epsilon > 0:
        settings = float(epsilon), centres
        return _transform(x, axes, lambda rows: Tensor(x.trace, by_rows(x.trace, rows.elements, Norm, *settings)))
    x = subtract(x, reduce_mean(x, axes, True)) if centres else x
    return multiply(x, power(add(reduce_mean(multiply(x, x), axes, True), epsilon), -0.5))
