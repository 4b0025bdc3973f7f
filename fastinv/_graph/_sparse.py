"""Large matrices that are mostly zero become sparse blocks, and back."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._support._arrays import Array, frozen
from ._checks import MAX_POSITIONS
from ._domains import has_limited_domain
from ._layers import require_weight_count
from ._nodes import Affine, Block, Dense, Graph, Span, Sparse
from ._structure import blocks_of, frozen_positions, multiplications

# A sparse weight takes as long as so many dense ones, for a lone row. Less would serve more batches, at its expense.
_SPARSE_COST = 8
# A network with fewer multiplications stays as it is, and so does one that would keep over this share of their cost.
# A chain has quicker ways to a small answer than a graph has.
FEWEST_MULTIPLICATIONS, _MOST_KEPT = 2**18, 0.5

Places = tuple[Array, Array]  # rows and columns


def nonzero_places(matrix: Array, density: float) -> Places | None:
    """None, unless there are some, and at most this share of all."""
    if not 0 < np.count_nonzero(is_set := matrix != 0) <= density * matrix.size:
        return None
    # Several times quicker than np.nonzero, in the order of memory.
    if is_set.flags.f_contiguous:
        columns, rows = np.divmod(np.flatnonzero(is_set.T), len(matrix))
        return rows[order := np.argsort(rows, kind="stable")], columns[order]
    return np.divmod(np.flatnonzero(is_set), matrix.shape[1])


def sparse_block(block: Dense, places: Places) -> Sparse:
    rows, columns = (each[:, None] for each in places)
    reads, writes = frozen_positions(block.source.start + columns), frozen_positions(block.first + rows)
    return Sparse(block.source.node, frozen(block.weights[rows, columns]), reads, writes)


def has_sparse_blocks(graph: Graph) -> bool:
    return any(isinstance(block, Sparse) for block in blocks_of(graph))


def _with_blocks(graph: Graph, change: Callable[[Block, int], Block]) -> Graph:
    """`change` also gets the width of the block's node."""
    nodes = [
        Affine(node.bias, tuple(change(block, len(node.bias)) for block in node.blocks))
        if isinstance(node, Affine)
        else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes))


def sparsified(graph: Graph) -> Graph:
    """The graph itself, unless that pays. Zero times NaN is NaN, so zeros stay where a function may have no value."""
    before = sum(map(multiplications, blocks_of(graph)))
    if (before < FEWEST_MULTIPLICATIONS and not has_sparse_blocks(graph)) or has_limited_domain(graph):
        return graph
    dense = [block.weights for block in blocks_of(graph) if isinstance(block, Dense)]
    places = {key: nonzero_places(own, 1 / _SPARSE_COST) for key, own in {id(own): own for own in dense}.items()}
    counts = [(own.size, len(found[0])) for own in dense if (found := places[id(own)])]
    n_dense, n_sparse = np.reshape(counts, (-1, 2)).sum(axis=0)
    pays = has_sparse_blocks(graph) or before - n_dense + _SPARSE_COST * n_sparse <= _MOST_KEPT * before
    if not pays or 4 * n_sparse > MAX_POSITIONS:
        return graph
    return _with_blocks(
        graph,
        lambda own, _: sparse_block(own, at) if isinstance(own, Dense) and (at := places[id(own.weights)]) else own,
    )


def dense_block(block: Sparse, width: int) -> Dense:
    shape = width, int(block.reads.max()) + 1
    require_weight_count(shape[0] * shape[1])
    np.add.at(weights := np.zeros(shape), (block.writes, block.reads), block.weights)
    return Dense(Span(block.node, 0, shape[1]), 0, frozen(weights))


def densified(graph: Graph) -> Graph:
    return _with_blocks(graph, lambda block, width: dense_block(block, width) if isinstance(block, Sparse) else block)
