"""Refuses a graph that breaks the rules in _nodes.py or is past a limit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._support._arrays import Array, Floats, frozen, numbers, require_finite, whole_number
from ._activations import Activation, parse_activation
from ._fields import MAX_FEATURES, MAX_NODES, MAX_PRODUCTS
from ._layers import require_weight_count
from ._nodes import Affine, Block, Dense, Graph, Head, Map, Maximum, Node, Norm, Product, Softmax, Span, Sparse, Stencil
from ._structure import factors_of, frozen_positions, multiplications, output_count, width_of

MAX_BLOCKS = 1_000_000
MAX_WIDTH = 2**22
MAX_POSITIONS = 2**25


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"the network needs {count:,} {what} or more, past the limit of {most:,}")


def _function(function: Activation) -> Activation:
    return parse_activation((function.name, *function.parameters), "its function")


def _is_frozen(array: Array, dtype: type) -> bool:
    return array.dtype == dtype and array.flags.c_contiguous and array.flags.owndata and not array.flags.writeable


class _Checker:
    """Looks at each array once, so that arrays which were shared stay shared."""

    def __init__(self, n_inputs: int) -> None:
        self.widths = [whole_number(n_inputs, "the number of inputs", 1, MAX_WIDTH)]
        self._floats: dict[int, Floats] = {}
        self._positions: dict[int, tuple[Array, int]] = {}
        self._n_weights = self._n_positions = self._n_blocks = self._n_multiplications = 0
        self._n_features = self.widths[0]

    def floats(self, given: Any, ndim: int, what: str) -> Floats:
        if id(given) not in self._floats:
            array = numbers(given, what)
            self._n_weights += array.size
            require_weight_count(self._n_weights)
            require_finite(array, what)
            self._floats[id(given)] = array if _is_frozen(array, np.float64) else frozen(array)
        array = self._floats[id(given)]
        if array.ndim != ndim or not array.size:
            raise ValueError(f"{what} have shape {array.shape}, but need {ndim} axes and at least one value")
        return array

    def positions(self, given: Any, n_columns: int, width: int, what: str) -> Array:
        if id(given) not in self._positions:
            array = np.asarray(given)
            self._n_positions += array.size
            _require_at_most(self._n_positions, MAX_POSITIONS, "positions")
            if array.dtype.kind not in "iu" or not array.size or array.min() < -1:
                raise ValueError(f"{what} must be whole numbers from -1 up")
            own = array if _is_frozen(array, np.int32) else frozen_positions(array)
            self._positions[id(given)] = own, int(array.max())
        array, last = self._positions[id(given)]
        if array.ndim != 2 or array.shape[1] != n_columns:
            raise ValueError(f"{what} have shape {array.shape}, but the weights need (places, {n_columns})")
        if last >= width:
            raise ValueError(f"{what} reach feature {last}, of {width}")
        return array

    def earlier(self, node: int) -> int:
        return whole_number(node, "the node that it reads", 0, len(self.widths) - 1)

    def span(self, span: Span) -> Span:
        node = self.earlier(span.node)
        start = whole_number(span.start, f"the first feature that it reads of node {node}", 0, self.widths[node] - 1)
        size = whole_number(span.size, f"the count that it reads of node {node}", 1, self.widths[node] - start)
        return Span(node, start, size)

    def block(self, block: Block, width: int) -> Block:
        if isinstance(block, Stencil):
            node, weights = self.earlier(block.node), self.floats(block.weights, 2, "its weights")
            reads = self.positions(block.reads, weights.shape[1], self.widths[node], "its reads")
            writes = self.positions(block.writes, 1 if isinstance(block, Sparse) else len(weights), width, "its writes")
            if len(reads) != len(writes):
                raise ValueError(f"it reads at {len(reads)} places, but writes at {len(writes)}")
            if isinstance(block, Sparse) and (weights.shape != writes.shape or min(reads.min(), writes.min()) < 0):
                raise ValueError("each of its sparse weights needs one feature to read and one to write")
            return type(block)(node, weights, reads, writes)
        source = self.span(block.source)
        factors = self.floats(factors_of(block), 1 + isinstance(block, Dense), "its weights")
        first = whole_number(block.first, "the first feature that it writes", 0, width - 1)
        if factors.shape[-1] != source.size or first + len(factors) > width:
            raise ValueError(
                f"weights of shape {factors.shape} do not lead from {source.size} features to the {width - first} left"
            )
        return type(block)(source, first, factors)

    def _own(self, node: Node) -> Node:
        if isinstance(node, Affine):
            self._n_blocks += len(node.blocks)
            _require_at_most(self._n_blocks, MAX_BLOCKS, "blocks of weights")
            bias = self.floats(node.bias, 1, "its biases")
            blocks = tuple(self.block(block, len(bias)) for block in node.blocks)
            self._n_multiplications += sum(map(multiplications, blocks))
            _require_at_most(self._n_multiplications, MAX_PRODUCTS, "multiplications a row")
            return Affine(bias, blocks)
        if isinstance(node, Product | Maximum):
            left, right = self.span(node.left), self.span(node.right)
            if left.size != right.size:
                raise ValueError(f"it combines {left.size} features with {right.size}")
            return replace(node, left=left, right=right)
        source = self.span(node.source)
        if isinstance(node, Map):
            if node.function.name == "softmax":
                raise ValueError("a softmax is not a function of each feature alone")
            return Map(source, _function(node.function))
        assert isinstance(node, Norm | Softmax)  # only the core's searches see a Nearest
        group = whole_number(node.group, "its group", 1, source.size)
        if source.size % group:
            raise ValueError(f"{source.size} features do not make whole groups of {group}")
        if isinstance(node, Softmax):
            return Softmax(source, group, bool(node.is_logarithm))
        if not 0 <= node.epsilon < math.inf:
            raise ValueError(f"its epsilon must be finite and not negative, but is {node.epsilon}")
        return Norm(source, group, float(node.epsilon), bool(node.centres))

    def node(self, node: Node) -> Node:
        own = self._own(node)
        self.widths.append(width_of(own))
        self._n_features += self.widths[-1]
        _require_at_most(self.widths[-1], MAX_WIDTH, "features in one step")
        _require_at_most(self._n_features, MAX_FEATURES, "features in all")
        return own

    def head(self, head: Head) -> Head:
        link = _function(head.link)
        if not link.shape.is_link:
            raise ValueError(f"{link} cannot be a link; make it a node")
        return Head(self.span(head.source), link)


def checked_graph(graph: Graph) -> Graph:
    """The same graph, with plain numbers and with read-only arrays of the right types."""
    _require_at_most(len(graph.nodes), MAX_NODES, "nodes")
    if not 0 < len(graph.heads) <= MAX_NODES:
        raise ValueError(f"a network needs from 1 to {MAX_NODES:,} heads, but got {len(graph.heads):,}")
    checker = _Checker(graph.n_inputs)
    nodes: list[Node] = []
    heads: list[Head] = []
    try:
        nodes.extend(map(checker.node, graph.nodes))
        heads.extend(map(checker.head, graph.heads))
    except ValueError as error:
        where = f"node {len(nodes) + 1}" if len(nodes) < len(graph.nodes) else f"head {len(heads)}"
        raise ValueError(f"{where}: {error}") from None
    checked = Graph(checker.widths[0], tuple(nodes), tuple(heads))
    _require_at_most(output_count(checked), MAX_WIDTH, "outputs")
    return checked
