"""A network's layers or graph as the planners want them."""

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._layers import Layer, Scaling
from .._graph._network import Body, Network, formulas_of, graph_of, input_scaling, is_chain, layers_of
from .._graph._nodes import Affine, Block, Dense, Diagonal, Graph, Node, Span, Stencil
from .._graph._simplify import folded
from .._graph._structure import Builder, pruned, rebuilt
from .._support._arrays import Floats, frozen
from ._recent import reused

# A linear layer that a search would keep must spare it so many multiplications. Each layer has its own overhead.
_LEAST_SPARED = 4096


def standard_layers(network: Network, units: Scaling, keeps_narrow: bool = False) -> list[Layer]:
    """Layers that take inputs in `units`, with each linear layer folded into the next."""
    first = layers_of(network)[0]
    # Standardised units: a minimum norm in raw units would depend on each input's unit of measure.
    weights = first.weights * (units.scale / input_scaling(network).scale)
    bias = first.bias + first.weights @ input_scaling(network).inner(units.offset)
    layers = [Layer(weights, bias, first.activation, first.index)]
    for layer in layers_of(network)[1:]:
        spared = len(layer.bias) * layers[-1].weights.shape[1] - layer.weights.size - layers[-1].weights.size
        if layers[-1].activation == IDENTITY and not (keeps_narrow and spared >= _LEAST_SPARED):
            below = layers.pop()
            weights = np.ascontiguousarray(layer.weights @ below.weights)
            layer = Layer(weights, layer.weights @ below.bias + layer.bias, layer.activation, layer.index)
        layers.append(layer)
    return layers


def _standard_graph(graph: Graph, gains: Floats, shifts: Floats) -> Graph:
    """`graph(gains * u + shifts)`. Weights take the two in, in float64, so a large offset never meets float32."""
    builder = Builder(graph.n_inputs)
    if (scaled := builder.scaled(builder.input, gains, shifts)) == builder.input:
        return graph
    copies: dict[tuple[int, bytes], Floats] = {}

    def absorbing(block: Dense | Diagonal, bias: Floats) -> Block:
        source = block.source._replace(node=0)
        own = slice(source.start, source.start + source.size)
        if isinstance(block, Diagonal):
            bias[block.first :][: source.size] += block.gains * shifts[own]
            return Diagonal(source, block.first, frozen(block.gains * gains[own]))
        bias[block.first :][: len(block.weights)] += block.weights @ shifts[own]
        if (key := (id(block.weights), gains[own].tobytes())) not in copies:
            copies[key] = frozen(block.weights * gains[own])
        return Dense(source, block.first, copies[key])

    def place(_: int, node: Node) -> Span:
        if isinstance(node, Affine):
            bias = np.array(node.bias)
            blocks = [
                block if isinstance(block, Stencil) or block.source.node != scaled.node else absorbing(block, bias)
                for block in node.blocks
            ]
            node = Affine(frozen(bias), tuple(blocks))
        return builder.add(node)

    return pruned(rebuilt(graph, builder, place, scaled))


def standard_body(network: Network, units: Scaling) -> Body:
    """Takes inputs in `units`, and gives the outputs unscaled."""
    if is_chain(network):
        return tuple(standard_layers(network, units, keeps_narrow=True))

    def make() -> Graph:
        own = input_scaling(network)
        graph = _standard_graph(graph_of(network), units.scale / own.scale, own.inner(units.offset))
        # Formulas moved the input scaling into nodes, which now have little to do.
        return folded(graph) if formulas_of(network) else graph

    return reused(network, "standard graph", units.offset.tobytes() + units.scale.tobytes(), make)
