"""PyTorch's convolutions, pooling and interpolation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ..._graph import _symbolic as sym
from ..._graph._layers import require_weight_count

# Each is linear, works on one axis after another, and keeps a constant as it is.
RESAMPLERS = {"upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d"}
RESAMPLERS |= {"_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"}


def _each(sizes: int | Sequence[int], n_axes: int) -> list[int]:
    return list(np.broadcast_to(sizes, n_axes))


def _along(x: sym.Value, axis: int, change: Callable[[sym.Value], sym.Value]) -> sym.Value:
    """`change` works on the last axis."""
    last = change(sym.rearrange([x], lambda at: np.moveaxis(at, axis, -1)))
    return sym.rearrange([last], lambda at: np.moveaxis(at, -1, axis))


def resampled(operator: Any, operands: dict[str, Any]) -> sym.Value:
    """Each axis's matrix is read off the operator's response to unit steps."""
    x, *settings = operands.values()
    space = x.shape[-len(operands["output_size"]) :]
    for axis, size in enumerate(space):
        require_weight_count(size * int(np.prod(space)))
        units = np.eye(size).reshape(1, size, *(size if k == axis else 1 for k in range(len(space))))
        response = operator.overloadpacket(torch.tensor(np.broadcast_to(units, (1, size, *space))), *settings).numpy()
        matrix = response[0][(slice(None), *(slice(None) if k == axis else 0 for k in range(len(space))))].T
        x = (
            x
            if np.array_equal(matrix, np.eye(size))
            else _along(x, axis - len(space), partial(sym.banded, weights=matrix))
        )
    return x


def convolution(x: sym.Value, kernels: sym.Value, bias: sym.Value, *settings: Any) -> sym.Value:
    strides, padding, dilations, is_transposed, extra, groups = settings[:6]
    strides, padding, dilations, extra = (_each(each, x.ndim - 2) for each in (strides, padding, dilations, extra))
    ends = [(size, size - more * is_transposed) for size, more in zip(padding, extra, strict=True)]
    convolve = sym.convolve_transposed if is_transposed else sym.convolve
    return convolve(x, kernels, bias, sym.Window(strides, ends, dilations), groups)


def _window(n_axes: int, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool) -> sym.Window:
    ends = [(size, size) for size in _each(padding, n_axes)]
    return sym.Window(_each(strides or kernel, n_axes), ends, _each(dilations, n_axes), ceil_mode)


def max_pool(n_axes: int, x: sym.Value, kernel: Any, *settings: Any) -> sym.Value:
    planes = x.reshape(1, -1, *x.shape[-n_axes:])
    return sym.max_pool(planes, _each(kernel, n_axes), _window(n_axes, kernel, *settings))


def average_pool(n_axes: int, x: sym.Value, kernel: Any, *settings: Any) -> sym.Value:
    strides, padding, ceil_mode, counts_padding, divisor = settings
    planes, window = x.reshape(1, -1, *x.shape[-n_axes:]), _window(n_axes, kernel, strides, padding, 1, ceil_mode)
    if divisor is None:
        return sym.average_pool(planes, _each(kernel, n_axes), window, counts_padding)
    if ceil_mode:
        raise ValueError("it has both ceil_mode and divisor_override")
    return sym.average_pool(planes, _each(kernel, n_axes), window, True) * (np.prod(_each(kernel, n_axes)) / divisor)


def adaptive_max_pool(x: sym.Value, counts: Sequence[int]) -> sym.Value:
    for axis, count in enumerate(counts, -len(counts)):
        ends = np.arange(count + 1) * x.shape[axis]
        first, last = ends[:-1, None] // count, (ends[1:, None] - 1) // count
        taps = np.minimum(first + np.arange(np.max(last - first) + 1), last)
        x = _along(x, axis, partial(lambda taps, rows: sym.reduce_max(rows[..., taps], -1), taps))
    return x


def grid_sample(x: sym.Value, grid: sym.Value, mode: int, padding: int, aligns_corners: bool) -> sym.Value:
    """Along the height and then along the width. A signal is an image of one row."""
    if mode or padding > 1:
        raise ValueError("only the mode 'bilinear' is read, with the padding 'zeros' or 'border'")
    values = x[:, :, None].transpose(0, 1, 2, 4, 3)
    for axis in (1, 0):
        size, along = values.shape[-1], grid[..., axis].reshape(len(grid), 1, -1, *[1] * axis)
        position = sym.scale(along, (size - aligns_corners) / 2, (size - 1) / 2)
        if isinstance(position, sym.Tensor) and not position.elements.gain.any():
            position = position.elements.shift
        if not isinstance(position, sym.Tensor) and np.ptp(position) == 0:
            position = position[:, :, :1]
        ends = [(0, 0)] * (values.ndim - 1) + [(1, 1)]
        values = sym.pad(values, ends, "edge" if padding else "constant")
        values = sym.interpolated(position, np.arange(-1.0, size + 1), values)
    return sym.broadcast_to(values, (*x.shape[:2], grid[0].size // 2))
