"""How a graph's nodes are wired: their widths and sources, and graphs made from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._support._arrays import Array, Floats, frozen
from ._activations import IDENTITY
from ._layers import Scaling
from ._nodes import Affine, Block, Diagonal, Graph, Head, Map, Maximum, Nearest, Node, Product, Softmax, Span, Stencil


def width_of(node: Node) -> int:
    if isinstance(node, Affine):
        return len(node.bias)
    if isinstance(node, Nearest):
        return 1
    return node.left.size if isinstance(node, Product | Maximum) else node.source.size


def operation_of(node: Node) -> str:
    if isinstance(node, Map):
        return str(node.function)
    if isinstance(node, Softmax) and node.is_logarithm:
        return "log_softmax"
    return type(node).__name__.lower()


def has_kinks(node: Node) -> bool:
    """Whether its slope jumps somewhere."""
    return node.function.shape.has_kinks if isinstance(node, Map) else isinstance(node, Maximum | Nearest)


def is_piecewise_linear(node: Node) -> bool:
    return node.function.shape.is_piecewise_linear if isinstance(node, Map) else isinstance(node, Affine | Maximum)


def widths_of(graph: Graph) -> list[int]:
    return [graph.n_inputs, *map(width_of, graph.nodes)]


def output_count(graph: Graph) -> int:
    return sum(head.source.size for head in graph.heads)


def source_of(block: Block) -> int:
    return block.node if isinstance(block, Stencil) else block.source.node


def factors_of(block: Block) -> Floats:
    return block.gains if isinstance(block, Diagonal) else block.weights


def sources_of(node: Node) -> list[int]:
    """A node appears once for each time that it is read."""
    if isinstance(node, Affine):
        return [source_of(block) for block in node.blocks]
    return [node.left.node, node.right.node] if isinstance(node, Product | Maximum) else [node.source.node]


def blocks_of(graph: Graph) -> Iterator[Block]:
    return (block for node in graph.nodes if isinstance(node, Affine) for block in node.blocks)


def multiplications(block: Block) -> int:
    return block.reads.size * block.writes.shape[1] if isinstance(block, Stencil) else factors_of(block).size


def weight_count(graph: Graph) -> int:
    """Of weights and biases, with each shared array once."""
    arrays = [*map(factors_of, blocks_of(graph)), *(node.bias for node in graph.nodes if isinstance(node, Affine))]
    return sum({id(array): array.size for array in arrays}.values())


def frozen_positions(values: Array) -> Array:
    positions = np.array(values, np.int32, order="C")
    positions.flags.writeable = False
    return positions


def part(span: Span, start: int, size: int) -> Span:
    return Span(span.node, span.start + start, size)


def rewired(node: Node, place_of: Callable[[int], Span]) -> Node:
    """The node, reading each of its sources from the place where that now lies."""

    def moved(span: Span) -> Span:
        return part(place_of(span.node), span.start, span.size)

    def moved_block(block: Block) -> Block:
        if not isinstance(block, Stencil):
            return replace(block, source=moved(block.source))
        source, start, _ = place_of(block.node)
        reads = frozen_positions(np.where(block.reads < 0, -1, block.reads + start)) if start else block.reads
        return replace(block, node=source, reads=reads)

    if isinstance(node, Affine):
        return Affine(node.bias, tuple(map(moved_block, node.blocks)))
    if isinstance(node, Product | Maximum):
        return replace(node, left=moved(node.left), right=moved(node.right))
    return replace(node, source=moved(node.source))


class Builder:
    """A graph under construction."""

    def __init__(self, n_inputs: int, nodes: tuple[Node, ...] = ()) -> None:
        self.input, self.nodes = Span(0, 0, n_inputs), list(nodes)

    def add(self, node: Node) -> Span:
        self.nodes.append(node)
        return Span(len(self.nodes), 0, width_of(node))

    def scaled(self, source: Span, gains: Floats, shifts: Floats) -> Span:
        if (gains == 1).all() and not shifts.any():
            return source
        return self.add(Affine(frozen(shifts), (Diagonal(source, 0, frozen(gains)),)))

    def standardised(self, scaling: Scaling, source: Span | None = None) -> Span:
        """The input, or the source, less its offset, and only then divided, or a large offset would swamp it."""
        ones = np.ones(len(scaling.scale))
        return self.scaled(self.scaled(source or self.input, ones, -scaling.offset), 1 / scaling.scale, 0 * ones)

    def joined(self, spans: Sequence[Span]) -> Span:
        if len(spans) == 1:
            return spans[0]
        *firsts, size = np.cumsum([0, *(span.size for span in spans)]).tolist()
        blocks = tuple(Diagonal(span, k, frozen(np.ones(span.size))) for span, k in zip(spans, firsts, strict=True))
        return self.add(Affine(frozen(np.zeros(size)), blocks))

    def graph(self, heads: Sequence[Head]) -> Graph:
        return Graph(self.input.size, tuple(self.nodes), tuple(heads))


def output_spans(builder: Builder, heads: Sequence[Head], scaling: Scaling) -> list[Span]:
    """Nodes that hold these first heads' outputs, linked and scaled."""
    spans, first = [], 0
    for span, link in heads:
        if link != IDENTITY:
            span = builder.add(Softmax(span, span.size) if link.name == "softmax" else Map(span, link))
        own = slice(first, first := first + span.size)
        spans.append(builder.scaled(span, scaling.scale[own], scaling.offset[own]))
    return spans


def rebuilt(graph: Graph, builder: Builder, place: Callable[[int, Node], Span], input_place: Span) -> Graph:
    """Walks the nodes in order. `place` gets a node's old number and the node rewired, and says where it now lies."""
    places = [input_place]
    for number, node in enumerate(graph.nodes, 1):
        places.append(place(number, rewired(node, places.__getitem__)))
    return builder.graph([Head(part(places[source.node], *source[1:]), link) for source, link in graph.heads])


def appended(builder: Builder, graph: Graph, inputs: Scaling) -> Graph:
    """Adds the graph's nodes, and its input scaling before them."""
    return rebuilt(graph, builder, lambda _, node: builder.add(node), builder.standardised(inputs))


def pruned(graph: Graph) -> Graph:
    """Without the nodes on which no output depends."""
    live = {head.source.node for head in graph.heads}
    for number in range(len(graph.nodes), 0, -1):
        if number in live:
            live.update(sources_of(graph.nodes[number - 1]))
    if len(live - {0}) == len(graph.nodes):
        return graph
    builder = Builder(graph.n_inputs)
    return rebuilt(graph, builder, lambda k, node: builder.add(node) if k in live else builder.input, builder.input)
