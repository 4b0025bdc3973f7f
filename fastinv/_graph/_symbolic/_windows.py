"""Convolutions and pooling in any number of dimensions, on (batch, channels, *space) tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._support._arrays import Array
from ._elementwise import add, scale
from ._linear import apply_matrices
from ._reductions import reduce_max
from ._tensor import Tensor, Value, rearrange
from ._trace import MAX_VALUES, require_width


@dataclass(frozen=True)
class Window:
    """How a window slides, with an entry for each axis of space. None means steps of 1, or no padding."""

    strides: Sequence[int] | None = None
    padding: Sequence[Sequence[int]] | None = None  # (before, after); a negative one crops
    dilations: Sequence[int] | None = None
    ceil_mode: bool = False  # a last window may stick out, if it starts before the padding after

    def axes(self, space: Sequence[int], kernel: Sequence[int]) -> list[tuple[int, ...]]:
        """The size, kernel, stride, dilation, and padding before and after."""
        ones = [1] * len(space)
        strides, dilations = (ones if steps is None else steps for steps in (self.strides, self.dilations))
        padding = [(0, 0)] * len(space) if self.padding is None else self.padding
        if min([1, *kernel, *strides, *dilations]) < 1:
            raise ValueError("its kernel, strides or dilations are not positive")
        axes = zip(space, kernel, strides, dilations, padding, strict=True)
        return [tuple(map(int, (*numbers, *ends))) for *numbers, ends in axes]


def same_padding(
    space: Sequence[int], kernel: Sequence[int], strides: Sequence[int] | None, dilations: Sequence[int] | None
) -> list[tuple[int, int]]:
    """For outputs of size ceil(size / stride). An odd one goes after."""
    totals = [
        max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation, _, _ in Window(strides, None, dilations).axes(space, kernel)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _counts(axes: list[tuple[int, ...]], ceil_mode: bool) -> list[int]:
    counts = []
    for size, taps, stride, dilation, before, after in axes:
        room = size + before + after - (taps - 1) * dilation - 1
        count = room // stride + 1
        counts.append(count + (ceil_mode and room % stride > 0 and count * stride < size + before))
    if min([1, *counts]) < 1:
        raise ValueError("its window is larger than its input")
    return counts


def _positions(shape: Sequence[int], axes: list[tuple[int, ...]], counts: Sequence[int]) -> Array:
    """(batch, places, channels, taps) positions in a flat tensor of that shape; -1 outside it."""
    if math.prod([*shape[:2], *counts, *(axis[1] for axis in axes)]) > MAX_VALUES:
        raise ValueError(f"its windows hold more values than the limit of {MAX_VALUES:,}")
    at = np.zeros((1, 1), np.int32)
    for (size, taps, stride, dilation, before, _), count in zip(axes, counts, strict=True):
        along = (stride * np.arange(count)[:, None] + dilation * np.arange(taps) - before)[None, :, None, :]
        outer = at[:, None, :, None]
        inside = (outer >= 0) & (along >= 0) & (along < size)
        at = np.where(inside, outer * size + along, -1).astype(np.int32).reshape(len(at) * count, -1)
    starts = math.prod(shape[2:]) * np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape[0], 1, shape[1], 1)
    return np.where(at[:, None] >= 0, starts + at[:, None], -1)


def _by_group(positions: Array, groups: int) -> Array:
    """From (batch, places, channels, taps) to (groups, batch * places, the rest)."""
    return positions.reshape(math.prod(positions.shape[:2]), groups, -1).transpose(1, 0, 2)


def _channels_first(flat: Tensor, batch: int, space: Sequence[int]) -> Value:
    return rearrange([flat], lambda at: np.moveaxis(at.reshape(batch, *space, -1), -1, 1))


def _biases(bias: Value, n_channels: int, n_places: int) -> Array:
    require_width([n_channels, n_places])
    return np.tile(np.broadcast_to(np.asarray(0.0 if bias is None else bias, np.float64), n_channels), n_places)


def _checked(x: Value, kernels: Value, n_channels: int, groups: int) -> Array:
    if not isinstance(x, Tensor) or isinstance(kernels, Tensor):
        raise ValueError("its kernels depend on the input, or what it convolves does not")
    if x.ndim != kernels.ndim or x.shape[1] != n_channels or groups < 1 or len(kernels) % groups:
        raise ValueError(f"its kernels of shape {kernels.shape} do not fit values of shape {x.shape}")
    return np.asarray(kernels)


def convolve(x: Value, kernels: Value, bias: Value, window: Window, groups: int = 1) -> Value:
    """A cross-correlation with (out, in / groups, *taps) kernels. `bias` may be None."""
    kernels = _checked(x, kernels, kernels.shape[1] * groups, groups)
    axes = window.axes(x.shape[2:], kernels.shape[2:])
    counts = _counts(axes, False)
    reads = _by_group(_positions(x.shape, axes, counts), groups)
    biases = _biases(bias, len(kernels), reads.shape[1])
    writes = _by_group(np.arange(biases.size).reshape(1, reads.shape[1], -1), groups) if groups > 1 else None
    matrices = np.split(kernels.reshape(len(kernels), -1), groups)
    return _channels_first(apply_matrices(x, matrices, reads, biases, writes), x.shape[0], counts)


def convolve_transposed(x: Value, kernels: Value, bias: Value, window: Window, groups: int = 1) -> Value:
    """The adjoint of `convolve`, with (in, out / groups, *taps) kernels.

    The padding is cut from the full result, so subtract an output padding from the one after.
    """
    kernels = _checked(x, kernels, len(kernels), groups)
    axes = window.axes(x.shape[2:], kernels.shape[2:])
    space = [(size - 1) * stride + (taps - 1) * gap + 1 - low - high for size, taps, stride, gap, low, high in axes]
    if min(space) < 1:
        raise ValueError("its padding leaves no output")
    shape = (x.shape[0], kernels.shape[1] * groups, *space)
    biases = _biases(bias, shape[1], shape[0] * math.prod(space))
    # The result lies channel by channel within each place, as a convolution's does.
    lying = np.moveaxis(np.arange(biases.size).reshape(shape[0], *space, -1), -1, 1)
    writes = _positions(shape, [(size, *axis[1:]) for size, axis in zip(space, axes, strict=True)], x.shape[2:])
    reads = np.arange(x.size).reshape(*x.shape[:2], -1).transpose(0, 2, 1)
    matrices = [part.T for part in np.split(kernels.reshape(len(kernels), -1), groups)]
    flat = apply_matrices(
        x, matrices, _by_group(reads, groups), biases, _by_group(np.append(lying, -1)[writes], groups)
    )
    return _channels_first(flat, shape[0], space)


def max_pool(x: Value, kernel: Sequence[int], window: Window) -> Value:
    axes = window.axes(x.shape[2:], kernel)
    counts = _counts(axes, window.ceil_mode)
    at = _positions(x.shape, axes, counts)
    taps = rearrange([x, -np.inf], lambda inside, outside: np.append(inside, outside)[at])
    return _channels_first(reduce_max(taps, -1), x.shape[0], counts)


def average_pool(x: Tensor, kernel: Sequence[int], window: Window, counts_padding: bool = False) -> Value:
    axes = window.axes(x.shape[2:], kernel)
    counts = _counts(axes, window.ceil_mode)
    reads = _positions(x.shape, axes, counts).reshape(1, -1, math.prod(kernel))
    if counts_padding:
        axes = [(size + low + high, taps, stride, gap, 0, 0) for size, taps, stride, gap, low, high in axes]
    n_taps = (_positions((1, 1, *(axis[0] for axis in axes)), axes, counts) >= 0).sum(axis=-1).reshape(counts)
    most = n_taps.max()
    means = apply_matrices(x, [np.full((1, reads.shape[2]), 1 / most)], reads, np.zeros(reads.shape[1]))
    with np.errstate(divide="ignore"):
        return scale(_channels_first(means, x.shape[0], counts), most / n_taps)


def interpolate(x: Value, axis: int, coordinates: Array) -> Value:
    """Linearly, along one axis. Coordinates past an end give the value at that end."""
    require_width([x.size // x.shape[axis], len(coordinates)])
    at = np.clip(coordinates, 0, x.shape[axis] - 1)
    low, high = rearrange([x], lambda own: [np.take(own, end.astype(int), axis) for end in (np.floor(at), np.ceil(at))])
    share = (at % 1).reshape([-1 if k == axis % x.ndim else 1 for k in range(x.ndim)])
    return add(scale(low, 1 - share), scale(high, share)) if share.any() else low
