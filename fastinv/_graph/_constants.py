"""A graph some of whose inputs are constants."""

from dataclasses import replace

import numpy as np

from .._support._arrays import Array, Floats, frozen
from ._nodes import Affine, Block, Dense, Graph, Node, Span, Sparse
from ._reference import node_values, read
from ._structure import Builder, frozen_positions, pruned, rebuilt


def with_constant_inputs(graph: Graph, values: Floats) -> Graph:
    """It takes only the inputs whose value is NaN.

    No term is rounded or dropped, and the nodes that are not linear keep their order. So a proof for this graph is one
    for the original.
    """
    is_free = np.isnan(values)
    builder, free = Builder(int(is_free.sum())), np.flatnonzero(is_free)
    constants = builder.add(Affine(frozen(values[~is_free]), ()))
    places = (frozen_positions(each[:, None]) for each in (np.arange(len(free)), free))
    joined = builder.add(Affine(frozen(np.nan_to_num(values)), (Sparse(0, frozen(np.ones((len(free), 1))), *places),)))

    def split(block: Block) -> list[Block]:
        if not isinstance(block, Dense) or block.source.node != joined.node:
            return [block]
        _, start, size = block.source
        return [
            Dense(Span(node, int(which[:start].sum()), int(own.sum())), block.first, frozen(block.weights[:, own]))
            for node, which in [(0, is_free), (constants.node, ~is_free)]
            if (own := which[start : start + size]).any()
        ]

    def place(_: int, node: Node) -> Span:
        if isinstance(node, Affine):
            node = replace(node, blocks=tuple(own for block in node.blocks for own in split(block)))
        return builder.add(node)

    return pruned(rebuilt(graph, builder, place, joined))


def constants_folded(graph: Graph) -> Graph:
    """With each constant node worked out, and what a dense block reads of constants added to its bias."""
    # NaN spreads to all that depends on the inputs.
    values = node_values(graph, np.full((1, graph.n_inputs), np.nan))

    def trimmed(block: Block, bias: Floats) -> list[Block]:
        if not isinstance(block, Dense):
            return [block]
        known = read(values, block.source)[0]
        varying: Array = np.flatnonzero(~np.isfinite(known))
        start, end = (int(varying[0]), int(varying[-1]) + 1) if len(varying) else (0, 0)
        if end - start == len(known):
            return [block]
        bias[block.first :][: len(block.weights)] += (
            block.weights[:, :start] @ known[:start] + block.weights[:, end:] @ known[end:]
        )
        source = Span(block.source.node, block.source.start + start, end - start)
        return [Dense(source, block.first, frozen(block.weights[:, start:end]))] if end else []

    def folded(node: Node, own: Floats) -> Node:
        if np.isfinite(own).all():
            return Affine(frozen(own[0]), ())
        if not isinstance(node, Affine):
            return node
        bias = np.array(node.bias)
        with np.errstate(all="ignore"):
            blocks = tuple(part for block in node.blocks for part in trimmed(block, bias))
        return Affine(frozen(bias), blocks) if np.isfinite(bias).all() else node

    return pruned(replace(graph, nodes=tuple(map(folded, graph.nodes, values[1:]))))
