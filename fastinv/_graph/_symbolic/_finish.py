"""From a trace to a network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._support._arrays import Array, Floats, frozen
from .._activations import IDENTITY
from .._checks import checked_graph
from .._ends import split_output_scaling
from .._layers import Scaling
from .._levels import Levels
from .._network import Network, from_graph, unsimplified, with_inferred_names, with_outputs, with_schema
from .._nodes import Affine, Block, Dense, Diagonal, Graph, Head, Map, Node, Span, Stencil
from .._schema import Schema
from .._simplify import folded, tidied
from .._structure import frozen_positions
from ._complex import is_complex
from ._guards import require_harmless_guards
from ._input_units import InputUnits
from ._poles import pass_poles
from ._ranges import range_of
from ._tensor import Tensor, Value, concatenate, trace_of
from ._trace import Elements, Guard, Jump, Sum, Trace, ancestors, sources

# Past this many runs of consecutive features, one stencil moves them faster.
_MOST_RUNS = 16


def _live(trace: Trace, outputs: Elements) -> list[tuple[int, Any]]:
    """Each node comes after those that it reads, which have higher numbers where a pole was replaced."""
    order = {0: None}
    for number in ancestors(trace, sources(Sum((outputs,)))):
        order |= dict.fromkeys([*ancestors(trace, sources(trace.nodes[number]), order), number])
    nodes = [(number, trace.nodes[number]) for number in order if number]
    for _, node in reversed(nodes):
        if isinstance(node, Jump):
            raise ValueError(node.reason)
    return [(number, Sum(node.terms) if isinstance(node, Guard) else node) for number, node in nodes]


def _runs(term: Elements, at: Array) -> list[Array]:
    """The positions `at`, split wherever they or their features are not consecutive."""
    return np.split(at, 1 + np.flatnonzero((np.diff(at) != 1) | (np.diff(term.places[at]) != 1)))


def _is_scattered(term: Elements, at: Array) -> bool:
    return bool(np.count_nonzero((np.diff(at) != 1) | (np.diff(term.places[at]) != 1)) >= _MOST_RUNS)


class _Lowering:
    """Renumbers the live nodes, and turns sums into blocks."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._numbers = {0: 0}
        self._weights: dict[int, Floats] = {}

    def append(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes)

    def lower(self, number: int, node: Any) -> None:
        if isinstance(node, Sum):
            blocks = tuple(block for term in node.terms for block in self._blocks(term))
            node = Affine(frozen(sum(term.shift for term in node.terms)), blocks)
        elif isinstance(node, Affine):
            node = Affine(frozen(node.bias), tuple(map(self._block, node.blocks)))
        else:
            spans = {name: self.span(value) for name, value in vars(node).items() if isinstance(value, Span)}
            node = replace(node, **spans)
        self._numbers[number] = self.append(node)

    def span(self, span: Span) -> Span:
        return span._replace(node=self._numbers[span.node])

    def run(self, term: Elements, at: Array) -> Span:
        return self.span(Span(int(term.node[at[0]]), int(term.feature[at[0]]), len(at)))

    def _block(self, block: Any) -> Block:
        if id(block.weights) not in self._weights:
            self._weights[id(block.weights)] = frozen(block.weights)
        weights = self._weights[id(block.weights)]
        if isinstance(block, Dense):
            return Dense(self.span(block.source), block.first, weights)
        kind: type[Stencil] = type(block)
        return kind(self._numbers[block.node], weights, frozen_positions(block.reads), frozen_positions(block.writes))

    def _blocks(self, term: Elements) -> Iterator[Block]:
        order = np.argsort(term.node, kind="stable")[np.count_nonzero(~term.varies) :]
        for at in np.split(order, 1 + np.flatnonzero(np.diff(term.node[order]))) if order.size else []:
            if not _is_scattered(term, at):
                yield from (
                    Diagonal(self.run(term, run), int(run[0]), frozen(term.gain[run])) for run in _runs(term, at)
                )
                continue
            gains, node = term.gain[at], self._numbers[int(term.node[at[0]])]
            ends = frozen_positions(term.feature[at, None]), frozen_positions(at[:, None])
            if np.ptp(gains) == 0:
                yield Stencil(node, frozen([gains[:1]]), *ends)
            else:
                moved = self.append(Affine(frozen(np.zeros(term.gain.size)), (Stencil(node, frozen([[1]]), *ends),)))
                own = np.where(term.node == term.node[at[0]], term.gain, 0)
                yield Diagonal(Span(moved, 0, own.size), 0, frozen(own))


def _in_few_runs(trace: Trace, outputs: Elements) -> Elements:
    """The same values, as few runs of features, none with a zero gain."""
    if not outputs.gain.all():
        kept = outputs.gain != 0
        inner = trace.sum(outputs._replace(gain=1.0 * kept, shift=0 * outputs.shift))
        return inner.scaled(np.where(kept, outputs.gain, 1.0), outputs.shift)
    if not _is_scattered(outputs, np.arange(outputs.node.size)):
        return outputs
    last = trace.nodes[outputs.only_node or 0]
    if isinstance(last, Map):
        # Moved before the map, which can then be the outputs' link.
        span = trace.span(trace.read(last.source).at(outputs.feature))
        return trace.emit(Map(span, last.function), span.size).scaled(outputs.gain, outputs.shift)
    plain = outputs._replace(gain=np.ones_like(outputs.gain), shift=0 * outputs.shift)
    return trace.sum(plain).scaled(outputs.gain, outputs.shift)


def _lowered(trace: Trace, live: Sequence[tuple[int, Any]], ends: Elements) -> Graph:
    lowering = _Lowering()
    for number, node in live:
        lowering.lower(number, node)
    heads = tuple(Head(lowering.run(ends, run), IDENTITY) for run in _runs(ends, np.arange(ends.node.size)))
    return Graph(trace.sizes[0], tuple(lowering.nodes), heads)


def _rounds_an_edge(trace: Trace, live: Sequence[tuple[int, Any]], units: Scaling) -> bool:
    """Whether an input that reaches a root, a logarithm or a quotient would lose its exact zero in these units."""
    delicate = set[int]()
    for number, node in reversed(live) if trace.has_limited_domain else ():
        is_weighted = isinstance(node, Affine) and number not in trace.summed
        if isinstance(node, Map) and node.function.shape.has_limited_domain:
            is_near = range_of(trace, trace.read(node.source)).may_round_to_zero.any()
            delicate.update(sources(node) if is_near or number in delicate else ())
        elif number in delicate and not is_weighted:
            delicate.update(sources(node))
        for term in node.terms if number in delicate and isinstance(node, Sum) else ():
            own = term.at((term.node == 0) & (term.gain != 0))
            offsets = units.offset[own.feature]
            if ((offsets != 0) & (offsets != -own.shift / own.gain)).any():
                return True
    return False


def _network(trace: Trace, outputs: Elements, may_chain: bool) -> Network:
    units, ends = InputUnits(trace.sizes[0], trace.input_units), _in_few_runs(trace, outputs)
    live = _live(trace, ends)
    if poles := pass_poles(trace, live):
        live = _live(trace, ends)
    converted = [(k, Sum(tuple(map(units.convert, node.terms))) if isinstance(node, Sum) else node) for k, node in live]
    own_ends = units.convert(ends)
    if poles or _rounds_an_edge(trace, live, units.scaling):
        # The graph reads the inputs as they are, and their units only tell searches where to start.
        graph, scaling = split_output_scaling(tidied(checked_graph(_lowered(trace, live, ends))))
        network = unsimplified(graph).with_scaling(input_offset=units.scaling.offset, input_scale=units.scaling.scale)
        return with_outputs(network, folded(graph), Scaling(ends.shift, ends.gain).around(scaling))
    return from_graph(_lowered(trace, converted, own_ends), may_chain).with_scaling(
        input_offset=units.scaling.offset,
        input_scale=units.scaling.scale,
        output_offset=own_ends.shift,
        output_scale=own_ends.gain,
    )


def network_of(outputs: Sequence[Value], may_chain: bool = True) -> Network:
    """The network whose outputs are these tensors, flattened and joined."""
    if is_complex(list(outputs)):
        raise ValueError("its outputs are complex; return their real and imaginary parts, or their absolute values")
    if (trace := trace_of(*outputs)) is None:
        raise ValueError("its outputs do not depend on its input")
    joined = concatenate(
        [np.reshape(output, -1) if trace_of(output) is None else output.reshape(-1) for output in outputs]
    )
    if not joined.elements.varies.any():
        raise ValueError("its outputs do not depend on its input")
    if not np.isfinite(joined.elements.shift).all():
        raise ValueError("some of its outputs are not finite")
    _live(trace, joined.elements)  # so that a jump is refused before a guard is
    require_harmless_guards(trace, joined.elements)
    levels = {i: Levels(range(count)) for i, count in sorted(trace.n_levels.items())}
    return with_schema(_network(trace, joined.elements, may_chain), Schema(levels))


def inputs_read(output: Tensor) -> set[int]:
    sums = [node for _, node in _live(output.trace, output.elements) if isinstance(node, Sum)]
    terms = [output.elements, *(term for node in sums for term in node.terms)]
    return {int(i) for term in terms for i in term.feature[term.node == 0]}


def names_of(names: Sequence[str], tensors: Sequence[Value]) -> list[str] | None:
    """`name` for a tensor of one value, else `name[0]` and so on. A lone tensor gives no names."""
    labels = [
        name if np.size(tensor) == 1 else f"{name}[{k}]"
        for name, tensor in zip(names, tensors, strict=True)
        for k in range(np.size(tensor))
    ]
    return labels if len(names) > 1 and len(set(labels)) == len(labels) else None


def named_inputs(network: Network, inputs: Mapping[str, Value], data: ArrayLike | None) -> Network:
    """With the data, if any. A name such as `a[0]` is not the model's own, so it gives way to a frame's."""
    names = names_of(list(inputs), list(inputs.values()))
    network = network.with_names(inputs=names) if len(inputs) == network.n_inputs else network
    network = network if data is None else network.with_data(data)
    return with_inferred_names(network, names) if names and not network.input_names else network
