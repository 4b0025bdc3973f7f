"""Where functions have values, and which features of a graph must stay positive for its outputs to exist."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._support._arrays import Array
from ._activations import Activation
from ._nodes import Affine, Graph, Map, Maximum, Node, Product, Softmax, Span
from ._reference import node_values, read
from ._structure import factors_of, part, source_of, sources_of


class Domain(NamedTuple):
    starts_at_zero: bool
    has_pole: bool  # at zero


def domain_of(function: Activation) -> Domain:
    exponents = {"sqrt": 0.5, "log": -0.5, "reciprocal": -1}
    exponent = function.parameters[0] if function.name == "power" else exponents.get(function.name, 1)
    return Domain(exponent % 1 != 0, exponent < 0)


def _is_never_negative(node: Node, earlier: list[bool]) -> bool:
    if isinstance(node, Affine):
        terms = all(earlier[source_of(block)] and factors_of(block).min() >= 0 for block in node.blocks)
        return terms and bool(node.bias.min() >= 0)
    if isinstance(node, Product):
        return node.left == node.right or (earlier[node.left.node] and earlier[node.right.node])
    if isinstance(node, Maximum):
        return earlier[node.left.node] or earlier[node.right.node]
    return (
        node.function.shape.low >= 0 if isinstance(node, Map) else isinstance(node, Softmax) and not node.is_logarithm
    )


def _readers(graph: Graph) -> list[set[int]]:
    """For each node, the heads that depend on it."""
    heads: list[set[int]] = [set() for _ in range(1 + len(graph.nodes))]
    for k, head in enumerate(graph.heads):
        heads[head.source.node].add(k)
    for number in range(len(graph.nodes), 0, -1):
        for source in sources_of(graph.nodes[number - 1]):
            heads[source] |= heads[number]
    return heads


def positive_features(graph: Graph, moves: Array, keeps_sign: Array) -> Iterator[tuple[Span, set[int]]]:
    """Each that a root or a logarithm takes and that might turn negative, with the heads that need it.

    The two masks tell which inputs move, and which of them never cross zero.
    """
    # NaN spreads to all that depends on it.
    values, readers, is_safe = node_values(graph, np.where(moves, np.nan, 1)[None]), _readers(graph), [False]
    for number, node in enumerate(graph.nodes, 1):
        is_safe.append(_is_never_negative(node, is_safe))
        if not isinstance(node, Map):
            continue
        domain, (source, start, size) = domain_of(node.function), node.source
        if not domain.starts_at_zero or (not domain.has_pole and is_safe[source]):
            continue
        doubtful = np.isnan(read(values, node.source)[0]) & (source > 0 or ~keeps_sign[start : start + size])
        yield from ((part(node.source, k, 1), readers[number]) for k in np.flatnonzero(doubtful).tolist())
