"""A network as the core reads it: a flat list of numbers and float64 arrays. _native/plan/network_fields.cpp reads it.

An array that several blocks share is one object in the list, so the core packs it once and a plan file holds it once.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .._support._arrays import Array, Floats
from ._activations import Activation
from ._layers import Layer, Scaling
from ._nodes import (
    Affine,
    Block,
    Dense,
    Diagonal,
    Graph,
    Map,
    Maximum,
    Nearest,
    Node,
    Norm,
    Product,
    Softmax,
    Sparse,
    Stencil,
)

# The core's limits on a graph: features of all nodes together, and multiplications in one pass.
MAX_NODES = 100_000
MAX_FEATURES = 2**24
MAX_PRODUCTS = 2**32

# In the order of fastinv_operation and fastinv_block_kind.
_OPERATIONS = (Affine, Map, Product, Maximum, Norm, Softmax, Nearest)
_BLOCKS = (Dense, Diagonal, Stencil, Sparse)

Field = Floats | float


def network_fields(body: Sequence[Layer] | Graph, input_scaling: Scaling, output_scaling: Scaling) -> list[Field]:
    fields = _graph_fields(body) if isinstance(body, Graph) else _chain_fields(body)
    return [*fields, input_scaling.offset, input_scaling.scale, output_scaling.offset, output_scaling.scale]


def _activation_fields(activation: Activation) -> Sequence[Field]:
    return (activation.kind, *activation.parameters, 0.0, 0.0)[:3]


def _chain_fields(layers: Sequence[Layer]) -> Iterator[Field]:
    yield from (len(layers), layers[0].weights.shape[1])
    for layer in layers:
        yield from (layer.bias, layer.weights, *_activation_fields(layer.activation))


def _graph_fields(graph: Graph) -> Iterator[Field]:
    yield from (0, graph.n_inputs, len(graph.nodes))
    converted: dict[int, Floats] = {}
    for node in graph.nodes:
        yield _OPERATIONS.index(type(node))
        yield from _node_fields(node, converted)
    yield len(graph.heads)
    for head in graph.heads:
        yield from (*head.source, *_activation_fields(head.link))


def _node_fields(node: Node, converted: dict[int, Floats]) -> Iterator[Field]:
    if isinstance(node, Affine):
        yield from (node.bias, len(node.blocks))
        for block in node.blocks:
            yield from (_BLOCKS.index(type(block)), *_block_fields(block, converted))
    elif isinstance(node, Map):
        yield from (*node.source, *_activation_fields(node.function))
    elif isinstance(node, Norm):
        yield from (*node.source, node.group, node.epsilon, node.centres)
    elif isinstance(node, Softmax):
        yield from (*node.source, node.group, node.is_logarithm)
    elif isinstance(node, Nearest):
        yield from (*node.source, len(node.rows), node.rows, node.caps, node.epsilon)
    else:
        yield from (*node.left, *node.right)


def _block_fields(block: Block, converted: dict[int, Floats]) -> Sequence[Field]:
    def positions(array: Array) -> Floats:
        if id(array) not in converted:
            converted[id(array)] = np.ascontiguousarray(array, np.float64)
        return converted[id(array)]

    if isinstance(block, Dense):
        return (*block.source, block.first, len(block.weights), block.weights)
    if isinstance(block, Diagonal):
        return (*block.source, block.first, block.gains)
    shape = (block.writes.shape[1], block.reads.shape[1], len(block.reads))
    return (block.node, *shape, block.weights, positions(block.reads), positions(block.writes))
