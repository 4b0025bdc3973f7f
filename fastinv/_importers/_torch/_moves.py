"""Operators that only copy values about. Each is run on the values' positions, so it needs no rule of its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..._graph import _symbolic as sym
from ..._support._arrays import Array

_PLAIN = """cat stack flip roll repeat index _unsafe_index index_select gather take embedding tril triu diag_embed
im2col constant_pad_nd pixel_shuffle pixel_unshuffle channel_shuffle index_put index_copy index_fill scatter
masked_select slice_scatter select_scatter diagonal_scatter as_strided_scatter"""
_COPIES = "view permute expand slice select squeeze unsqueeze t transpose unfold diagonal split split_with_sizes unbind"
_SPATIAL = ("reflection_pad", "replication_pad", "upsample_nearest", "_upsample_nearest_exact")
MOVES = {*_PLAIN.split(), *(f"{name}_copy" for name in _COPIES.split())}
MOVES |= {f"{name}{n_axes}d" for name in _SPATIAL for n_axes in (1, 2, 3)}

_READS = ("index", "_unsafe_index", "index_select", "gather", "take", "embedding")
# The arguments that hold what is moved. The rest say where to.
MOVED = {"self", "tensors", "weight", "src", "source", "values", "value"}


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_tensors, value))
    return torch.tensor(np.asarray(value)) if isinstance(value, np.ndarray | sym.Tensor) else value


def _index_put(x: sym.Value, indices: list[Any], values: sym.Value, accumulates: bool) -> sym.Value:
    mask = indices[0]
    if len(indices) == 1 and isinstance(mask, sym.Tensor) and mask.shape == x.shape and np.size(values) == 1:
        return sym.where(mask, sym.add(x, values) if accumulates else values, x)
    index = tuple(slice(None) if each is None else np.asarray(each) for each in indices)
    at = np.asarray(np.arange(x.size).reshape(x.shape)[index])
    return sym.accumulate(x, at, values, sym.add) if accumulates else sym.overwrite(x, at, values)


def _looked_up(name: str, table: Any, *rest: Any) -> sym.Value | None:
    """The rows of a constant table that inputs pick, however the model spells that."""
    indices = rest[0] if name == "embedding" else rest[1] if name == "index_select" and rest[0] == 0 else None
    indices = rest[0][0] if name == "index" and len(rest[0]) == 1 else indices
    if not isinstance(indices, sym.Tensor) or isinstance(table, sym.Tensor) or not sym.is_category(indices):
        return None
    return sym.lookup(indices, table)


def _at_computed_index(operator: Any, operands: dict[str, Any]) -> sym.Value | None:
    """As an interpolation reads its table."""
    name, (table, *settings) = operator.overloadpacket.__name__, operands.values()
    key = "index" if "index" in operands else "indices"
    indices = operands[key] if (is_list := isinstance(operands[key], list)) else [operands[key]]
    varying = [k for k, each in enumerate(indices) if isinstance(each, sym.Tensor)]
    if not varying or sym.is_condition(index := indices[varying[0]]):
        return None
    if len(varying) > 1:
        raise ValueError(sym.ON_SEVERAL_AXES)

    def read(places: Array, at: Array) -> Any:
        shown = operands | {key: [at if each is index else each for each in indices] if is_list else at}
        shown[next(iter(shown))] = places
        return operator.overloadpacket.op(**{key: _as_tensors(value) for key, value in shown.items()}).numpy()

    table, axis = table.reshape(-1) if name == "take" else table, settings[0] if "dim" in operands else varying[0]
    size = table.shape[axis]
    return sym.gathered_by(index, table, axis, read, range(-size if is_list or name == "take" else 0, size))


def moved(operator: Any, operands: dict[str, Any]) -> sym.Value:
    if "accumulate" in operands:
        return _index_put(*operands.values())
    if (picked := _looked_up(operator.overloadpacket.__name__, *operands.values())) is not None:
        return picked
    if operator.overloadpacket.__name__ in _READS and (picked := _at_computed_index(operator, operands)) is not None:
        return picked
    if operands.get("reduce"):
        raise ValueError("it combines values as it scatters them")
    # What an operator fills with zeros reads position 0.
    parts = [0.0]
    for name in filter(MOVED.__contains__, operands):
        parts += operands[name] if name == "tensors" else [operands[name]]

    def shown(name: str, positions: Iterator[Array]) -> Any:
        if name not in MOVED:
            return _as_tensors(operands[name])
        if name == "tensors":
            return [torch.tensor(next(positions), dtype=torch.float64) for _ in operands[name]]
        at = next(positions)
        return at.item() if isinstance(operands[name], int | float) else torch.tensor(at, dtype=torch.float64)

    def move(_: Array, *positions: Array) -> Any:
        each = iter(positions)
        result = operator.overloadpacket.op(**{name: shown(name, each) for name in operands})
        return result.long().numpy() if torch.is_tensor(result) else [part.long().numpy() for part in result]

    return sym.rearrange(parts, move)
