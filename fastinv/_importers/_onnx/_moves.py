"""Operators that only move values about, in tensors and in constants of any type."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ..._graph._layers import require_weight_count
from ..._support._arrays import Array
from ._node import Node, Operator


def _moving(move: Callable[..., Any]) -> Operator:
    """`move(node, first input, *the others)` is shown arrays alone."""

    def operator(node: Node, x: sym.Value, *rest: sym.Value) -> Any:
        if any(isinstance(value, sym.Tensor) for value in rest):
            raise ValueError("what it picks depends on the input")
        moved = sym.rearrange([x], lambda array: move(node, array, *rest))
        return tuple(moved) if isinstance(moved, list) else moved

    return operator


def _gather_or_look_up(node: Node, x: sym.Value, indices: sym.Value) -> Any:
    if isinstance(indices, sym.Tensor) and not isinstance(x, sym.Tensor) and node.get("axis", 0) == 0:
        return sym.lookup(indices, x)
    return _moving(lambda _, table, at: _gather(table, at, node.get("axis", 0)))(node, x, indices)


def _reshape(node: Node, x: Array, given: Any = None) -> Array:
    shape, keeps_zeros = node.either(given, "shape") or [], node.get("allowzero")
    if len(shape) > 1 and shape[0] == node.batch > 1 and x.size != abs(math.prod(shape)) > 0:
        shape[0] = 1
    return x.reshape([size if size or keeps_zeros else x.shape[k] for k, size in enumerate(shape)])


def _squeeze(node: Node, x: Array, given: Any = None) -> Array:
    axes = node.either(given, "axes")
    return x.squeeze(tuple(axes) if axes else None)


def _slice(node: Node, x: Array, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None) -> Array:
    starts, ends = node.either(starts, "starts"), node.either(ends, "ends")
    axes, steps = node.either(axes, "axes") or range(len(starts)), [1] * len(starts) if steps is None else steps
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, int(step))
    return x[tuple(index)]


def _split(node: Node, x: Array, given: Any = None) -> list[Array]:
    axis, n_parts = node.get("axis", 0), node.get("num_outputs", node.n_outputs)
    sizes = node.either(given, "split") or [-(-x.shape[axis] // n_parts)] * node.n_outputs
    return np.split(x, list(accumulate(sizes))[:-1], axis)


def _split_to_sequence(node: Node, x: sym.Value, sizes: Any = None) -> list[sym.Value]:
    axis, keeps_axis = node.get("axis", 0), node.get("keepdims", 1) or sizes is not None
    step = 1 if sizes is None else sizes
    ends = np.cumsum(step)[:-1] if np.ndim(step) else np.arange(step, x.shape[axis], step)
    return list(sym.rearrange([x], lambda at: [p if keeps_axis else p.squeeze(axis) for p in np.split(at, ends, axis)]))


def _gather(x: Array, indices: Array, axis: int) -> Any:
    require_weight_count(x.size // max(1, x.shape[axis]) * indices.size)
    return np.take(x, indices, axis)


def _along(indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _gather_nd(node: Node, x: Array, indices: Array) -> Any:
    node.choice("batch_dims", 0)
    require_weight_count(math.prod((*indices.shape[:-1], *x.shape[indices.shape[-1] :])))
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _scatter(node: Node, x: sym.Value, indices: sym.Value, updates: sym.Value) -> sym.Value:
    node.choice("reduction", "none")
    at = np.asarray(indices)
    index = tuple(np.moveaxis(at, -1, 0)) if node.op == "ScatterND" else _along(at, node.get("axis", 0))

    def written(old: Array, new: Array) -> Array:
        result = old.copy()
        result[index] = new
        return result

    return sym.rearrange([x, updates], written)


def _expand(_: Node, x: Array, given: Array) -> Array:
    require_weight_count(math.prod(shape := np.broadcast_shapes(x.shape, tuple(given))))
    return np.broadcast_to(x, shape)


def _tile(_: Node, x: Array, repeats: Array) -> Array:
    require_weight_count(x.size * math.prod(map(int, repeats)))
    return np.tile(x, repeats)


def _pad(node: Node, x: sym.Value, given: Any = None, value: Any = None, axes: Any = None) -> sym.Value:
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(node.either(given, "pads") or [], (2, -1)).T
    value = np.asarray(node.get("value", 0), getattr(x, "dtype", None)) if value is None else value
    return sym.pad(x, widths.tolist(), node.get("mode", "constant"), value)


def _triangle(node: Node, x: sym.Value, k: Any = 0) -> sym.Value:
    keep = np.triu if node.get("upper", 1) else np.tril
    zero = np.zeros((), getattr(x, "dtype", None))
    return sym.where(keep(np.ones(x.shape[-2:], bool), int(np.asarray(k).item())), x, zero)


def _depth_to_space(node: Node, x: Array) -> Array:
    (batch, _, height, width), size = x.shape, node.get("blocksize")
    if node.choice("mode", "DCR", "CRD") == "DCR":
        blocks = x.reshape(batch, size, size, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, -1, size, size, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * size, width * size)


def _space_to_depth(node: Node, x: Array) -> Array:
    (batch, channels, height, width), size = x.shape, node.get("blocksize")
    blocks = x.reshape(batch, channels, height // size, size, width // size, size).transpose(0, 3, 5, 1, 2, 4)
    return blocks.reshape(batch, -1, height // size, width // size)


def _zip_map(node: Node, x: sym.Value) -> sym.Value:
    node.ignore("classlabels_strings", "classlabels_int64s")
    return x


def _concat_sequence(node: Node, parts: list[sym.Value]) -> sym.Value:
    return (sym.stack if node.get("new_axis") else sym.concatenate)(parts, node.get("axis"))


MOVES: dict[str, Operator] = {
    "Identity": lambda _, x: x,
    "ZipMap": _zip_map,
    "Shape": lambda node, x: np.array(x.shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda _, x: np.array(x.size, np.int64),
    "Reshape": _moving(_reshape),
    "Flatten": _moving(lambda node, x: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1)),
    "Squeeze": _moving(_squeeze),
    "Unsqueeze": _moving(lambda node, x, axes=None: np.expand_dims(x, node.either(axes, "axes"))),
    "Transpose": _moving(lambda node, x: x.transpose(node.get("perm"))),
    "Slice": _moving(_slice),
    "Split": _moving(_split),
    "Gather": _gather_or_look_up,
    "ArrayFeatureExtractor": _moving(lambda _, x, indices: np.atleast_2d(_gather(x, indices.ravel(), -1))),
    "GatherElements": _moving(lambda node, x, indices: x[_along(indices, node.get("axis", 0))]),
    "GatherND": _moving(_gather_nd),
    "Expand": _moving(_expand),
    "Tile": _moving(_tile),
    "DepthToSpace": _moving(_depth_to_space),
    "SpaceToDepth": _moving(_space_to_depth),
    "Concat": lambda node, *parts: sym.concatenate(parts, node.get("axis", 1)),
    "ScatterND": _scatter,
    "ScatterElements": _scatter,
    "Pad": _pad,
    "Trilu": _triangle,
    "SplitToSequence": _split_to_sequence,
    "SequenceConstruct": lambda _, *parts: list(parts),
    "SequenceAt": lambda _, parts, position: parts[position.item()],
    "ConcatFromSequence": _concat_sequence,
}
