"""A graph in a file: its wiring as JSON, and its arrays end to end in two pools. See docs/networks.md."""

import math
from typing import Any

import numpy as np

from .._support._arrays import Array, whole_number
from ._activations import Activation
from ._nodes import Affine, Dense, Diagonal, Graph, Head, Map, Maximum, Norm, Product, Softmax, Span, Sparse, Stencil

_POOLS = {"numbers": np.float64, "positions": np.int32}
# The file's name for each kind, and its fields in the order stored.
_NODES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "affine": (Affine, ("bias", "blocks")),
    "map": (Map, ("source", "function")),
    "product": (Product, ("left", "right")),
    "maximum": (Maximum, ("left", "right")),
    "norm": (Norm, ("source", "group", "epsilon", "centres")),
    "softmax": (Softmax, ("source", "group", "is_logarithm")),
}
_BLOCKS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "dense": (Dense, ("source", "first", "weights")),
    "diagonal": (Diagonal, ("source", "first", "gains")),
    "stencil": (Stencil, ("node", "weights", "reads", "writes")),
    "sparse": (Sparse, ("node", "weights", "reads", "writes")),
}
_RECORDS = {kind: (name, fields) for name, (kind, fields) in (_NODES | _BLOCKS).items()}
_POOL_OF = dict.fromkeys(["bias", "weights", "gains"], "numbers") | dict.fromkeys(["reads", "writes"], "positions")


class _Writer:
    def __init__(self) -> None:
        self.pools: dict[str, list[Array]] = {name: [] for name in _POOLS}
        self._places: dict[int, int] = {}

    def _array(self, array: Array, pool: str) -> int:
        if id(array) not in self._places:
            self._places[id(array)] = len(self.pools[pool])
            self.pools[pool].append(array)
        return self._places[id(array)]

    def field(self, name: str, value: Any) -> Any:
        if name in _POOL_OF:
            return self._array(value, _POOL_OF[name])
        if isinstance(value, Activation):
            # As text, since JSON has no infinity.
            return [value.name, *map(repr, value.parameters)]
        return list(map(self.record, value)) if name == "blocks" else list(value) if isinstance(value, Span) else value

    def record(self, part: Any) -> list[Any]:
        name, fields = _RECORDS[type(part)]
        return [name, *(self.field(field, getattr(part, field)) for field in fields)]


def stored_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Array]]:
    writer = _Writer()
    wiring = {
        "n_inputs": graph.n_inputs,
        "nodes": list(map(writer.record, graph.nodes)),
        "heads": [[list(head.source), writer.field("link", head.link)] for head in graph.heads],
        "shapes": {name: [list(array.shape) for array in pool] for name, pool in writer.pools.items()},
    }
    pools = {name: [np.empty(0, _POOLS[name]), *map(np.ravel, pool)] for name, pool in writer.pools.items()}
    return wiring, {name: np.concatenate(parts) for name, parts in pools.items()}


def _split(pool: Array, shapes: list[list[int]], name: str) -> list[Array]:
    if any(len(shape) > 2 for shape in shapes):
        raise ValueError(f"an array of {name} has more than two axes")
    sizes = [math.prod(whole_number(length, "a length", 1) for length in shape) for shape in shapes]
    if pool.shape != (sum(sizes),):
        raise ValueError(f"it should hold {sum(sizes):,} {name}, but they have shape {pool.shape}")
    return [
        flat.reshape(shape) for flat, shape in zip(np.split(pool, np.cumsum(sizes, dtype=int)), shapes, strict=False)
    ]


class _Reader:
    def __init__(self, pools: dict[str, list[Array]]) -> None:
        self._pools = pools

    def field(self, name: str, value: Any) -> Any:
        if name in _POOL_OF:
            pool = self._pools[_POOL_OF[name]]
            return pool[whole_number(value, f"the place of its {name}", 0, len(pool) - 1)]
        if name == "function":
            return Activation(value[0], tuple(map(float, value[1:])))
        if name == "blocks":
            return tuple(self.record(block, _BLOCKS) for block in value)
        return Span(*value) if name in ("source", "left", "right") else value

    def record(self, stored: list[Any], kinds: dict[str, tuple[Any, tuple[str, ...]]]) -> Any:
        if stored[0] not in kinds or len(stored) != 1 + len(kinds[stored[0]][1]):
            raise ValueError(f"{str(stored)[:80]} is no part of a graph")
        kind, fields = kinds[stored[0]]
        return kind(*map(self.field, fields, stored[1:]))


def restored_graph(wiring: dict[str, Any], arrays: dict[str, Array]) -> Graph:
    """Still to be checked."""
    reader = _Reader({name: _split(arrays[name], wiring["shapes"][name], name) for name in _POOLS})
    nodes = tuple(reader.record(node, _NODES) for node in wiring["nodes"])
    heads = tuple(Head(Span(*head[0]), reader.field("function", head[1])) for head in wiring["heads"])
    return Graph(wiring["n_inputs"], nodes, heads)
