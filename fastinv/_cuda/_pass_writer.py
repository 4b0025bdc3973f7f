"""Writes the pass of a graph, with its tangents or adjoints, and that of the closed form."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._layers import Layer, Scaling
from .._graph._nodes import (
    Affine,
    Dense,
    Diagonal,
    Graph,
    Head,
    Map,
    Maximum,
    Node,
    Norm,
    Product,
    Softmax,
    Span,
    Stencil,
)
from .._graph._sparse import densified
from .._graph._structure import Builder, output_count, output_spans, sources_of, widths_of
from .._support._arrays import DType
from ._blocks import arena_bytes
from ._passes import Driver, Ending, MatrixProduct, Pass, PassSize, Place, flag, literal, parameters

# Of shared memory, for one row. The smallest tile then fits every GPU since 2017.
_MOST_TILED_BYTES = 14_000


def _times(size: int, gains: object, source: Place, target: Place, adds: bool) -> str:
    return f"times<{size}, {source.depth}, {flag(adds)}>({gains}, {source}, {target});"


class _Term(NamedTuple):
    """A linear map from the derivatives of one span to those of a later one."""

    source: Span
    target: Span
    write: Callable[..., str | MatrixProduct]  # takes the two places in the order of the sweep, and perhaps `adds`
    can_set: bool = False


class _GraphWriter:
    def __init__(self, graph: Graph, written: Pass) -> None:
        self._graph, self._pass, self._widths = graph, written, widths_of(graph)
        self._is_adjoint = written.n_outputs < written.n_inputs and written.size.ending is Ending.VALUES
        readers = Counter(
            [*(k for node in graph.nodes for k in sources_of(node)), *(h.source.node for h in graph.heads)]
        )
        # An activation works in place on sums that nothing else reads.
        self._homes = list(range(len(self._widths)))
        for number, node in enumerate(graph.nodes, 1):
            if isinstance(node, Map) and (k := node.source.node) and readers[k] == 1:
                is_whole = isinstance(graph.nodes[k - 1], Affine) and node.source.size == self._widths[k]
                self._homes[number] = k if is_whole else number

    def write(self) -> None:
        written, inputs = self._pass, Span(0, 0, self._graph.n_inputs)
        written.steps.append(f"put_point(slot, task.point, {self._values(inputs)});")
        terms = [term for number, node in enumerate(self._graph.nodes, 1) for term in self._node(number, node)]
        if written.size.ending is Ending.VALUES:
            self._hand_over(inputs, terms)
        elif written.size.ending is Ending.SQUARES:
            self._multiply_out(inputs, terms, self._graph.heads[0].source)
        else:
            written.steps.append(f"if (slot >= 0) task.take_cost(job, {self._values(self._graph.heads[0].source)});")

    def _multiply_out(self, inputs: Span, terms: list[_Term], outputs: Span) -> None:
        written, n = self._pass, inputs.size
        written.steps[0] = f"announce(slot, task.row), {written.steps[0]}"
        self._sweep([(inputs, 0)], terms, [])
        # Only a law of the noise has terms, but one source serves all.
        gains, costs = (written.buffer(name, outputs.size) for name in ("gains", "terms"))
        weighed, tangents = f"{self._values(outputs)}, {gains}, {costs}", self._derivatives(outputs)
        sums = written.buffer("sums", (n + 1) * (n + 2) // 2)
        written.derivative_steps += [
            f"weigh(job, task.row, {weighed});",
            f"multiply_out({weighed}, {tangents}, {sums});",
            f"take<n_products>(slot, {sums}, task.products);",
        ]

    def _hand_over(self, inputs: Span, terms: list[_Term]) -> None:
        written, graph, outputs, first = self._pass, self._graph, [], 0
        for span, link in graph.heads:
            written.steps.append(f"take<{span.size}>(slot, {self._values(span)}, task.values + {first});")
            written.links.append((link, first, span.size))
            outputs.append((span, first))
            first += span.size
        if written.n_directions and self._is_adjoint:
            flipped = [term._replace(source=term.target, target=term.source) for term in reversed(terms)]
            self._sweep(outputs, flipped, [(inputs, 0)])
        elif written.n_directions:
            self._sweep([(inputs, 0)], terms, outputs)

    def _values(self, span: Span) -> Place:
        return self._pass.buffer(f"values{self._homes[span.node]}", self._widths[span.node])._replace(start=span.start)

    def _tape(self, number: int, width: int) -> Place:
        return self._pass.buffer(f"tape{number}", width if self._pass.n_directions else 1)

    def _node(self, number: int, node: Node) -> Iterator[_Term]:
        """Writes its value, and gives the terms of its derivative."""
        own, add, group = Span(number, 0, self._widths[number]), self._pass.steps.append, self._pass.group
        size, to = own.size, self._values(own)
        if isinstance(node, Affine):
            add(f"copy<{size}>(weights + {self._pass.weights(node.bias)}, {to});")
            yield from (self._block(block, own) for block in node.blocks)
        elif isinstance(node, Product | Maximum):
            tape, operands = self._tape(number, 2 * size), f"{self._values(node.left)}, {self._values(node.right)}"
            add(f"pairwise<{size}, {type(node).__name__}Rule>({operands}, {to}, {tape});")
            yield _Term(node.left, own, partial(_times, size, tape), True)
            yield _Term(node.right, own, partial(_times, size, tape._replace(start=size)), True)
        elif isinstance(node, Map):
            tape, function = self._tape(number, size), f"function<{node.function.kind}>({parameters(node.function)})"
            add(f"map<{size}>({function}, {self._values(node.source)}, {to}, {tape});")
            yield _Term(node.source, own, partial(_times, size, tape), True)
        elif isinstance(node, Norm):
            tape, rule = self._tape(number, size // node.group), f"Norm<{size}, {node.group}, {flag(node.centres)}>"
            add(f"{rule}::evaluate({literal(node.epsilon)}, {self._values(node.source)}, {to}, {tape});")
            yield _Term(node.source, own, f"{rule}::add_derivatives<{group}>({to}, {tape}, {{}}, {{}});".format)
        else:
            assert isinstance(node, Softmax), "a distance to the data is a safeguard, which only the CPU takes"
            rule, way = f"GroupSoftmax<{size}, {node.group}, {flag(node.is_logarithm)}>", flag(self._is_adjoint)
            add(f"{rule}::evaluate({self._values(node.source)}, {to});")
            yield _Term(node.source, own, f"{rule}::add_derivatives<{group}, {way}>({to}, {{}}, {{}});".format)

    def _block(self, block: Dense | Diagonal | Stencil, own: Span) -> _Term:
        written = self._pass
        if isinstance(block, Stencil):
            source = Span(block.node, 0, self._widths[block.node])
            written.steps.append(written.stencil(block, self._values(source), self._values(own), False))
            return _Term(source, own, partial(written.stencil, block, is_adjoint=self._is_adjoint))
        target = Span(own.node, block.first, len(block.weights if isinstance(block, Dense) else block.gains))
        places = self._values(block.source), self._values(target)
        if isinstance(block, Dense):
            written.steps.append(written.dense(block.weights, *places, False, True))
            return _Term(block.source, target, partial(written.dense, block.weights, is_adjoint=self._is_adjoint), True)
        write = partial(_times, target.size, f"weights + {written.weights(block.gains)}")
        written.steps.append(write(*places, True))
        return _Term(block.source, target, write, True)

    def _name(self, span: Span) -> str:
        return f"derivatives{self._homes[span.node]}"

    def _derivatives(self, span: Span, is_cleared: bool = True) -> Place:
        written, name, width = self._pass, self._name(span), self._widths[span.node]
        if is_cleared and name not in written.buffers:
            written.derivative_steps.append(f"fill<{width * written.group}>(0, {name} + 0);")
        return written.buffer(name, width, written.group)._replace(start=span.start)

    def _sweep(self, seeds: list[tuple[Span, int]], terms: list[_Term], results: list[tuple[Span, int]]) -> None:
        """Tangents or adjoints. Each span comes with the number of its first input or output."""
        written = self._pass
        add, group, name, place = written.derivative_steps.append, written.group, self._name, self._derivatives

        for span, index in seeds:
            add(f"seed<{span.size}, {index}, {group}>(first, {place(span)});")
        for source, target, write, can_set in terms:
            is_first = name(target) not in written.buffers and target.size == self._widths[target.node]
            sets = can_set and (is_first or name(source) == name(target))
            add(write(place(source), place(target, not sets), **({"adds": not sets} if can_set else {})))
        for span, index in results:
            rule = f"take_adjoints<{group}>" if self._is_adjoint else f"take_tangents<{span.size}, {group}>"
            add(f"{rule}(slot, first, {place(span)}, task.jacobian + {index * written.n_inputs});")


def _with_best_driver(size: PassSize, write: Callable[[Pass], None]) -> Pass:
    for driver in size.drivers:
        write(written := Pass(size, driver))
        if driver is not Driver.TILED or arena_bytes(written) <= _MOST_TILED_BYTES:
            break
    return written


def graph_pass(graph: Graph, dtype: DType, has_jacobian: bool, has_rough_derivatives: bool = False) -> Pass:
    """It ends before the links."""
    graph = densified(graph)
    size = PassSize.of(graph, dtype, has_jacobian, Ending.VALUES)._replace(has_rough_derivatives=has_rough_derivatives)
    return _with_best_driver(size, lambda to: _GraphWriter(graph, to).write())


def _with_one_head(graph: Graph) -> Graph:
    """Its links become nodes, and all outputs lie side by side."""
    builder = Builder(graph.n_inputs, graph.nodes)
    spans = output_spans(builder, graph.heads, Scaling.identity(output_count(graph)))
    return densified(builder.graph([Head(builder.joined(spans), IDENTITY)]))


def fit_pass(graph: Graph, dtype: DType) -> Pass:
    size = PassSize.of(graph := _with_one_head(graph), dtype, True, Ending.SQUARES)._replace(has_rough_derivatives=True)
    return _with_best_driver(size, lambda to: _GraphWriter(graph, to).write())


def sampler_pass(graph: Graph, dtype: DType) -> Pass:
    """Always in a tile. The caller asks whether that has room."""
    size = PassSize.of(graph := _with_one_head(graph), dtype, False, Ending.COST)
    _GraphWriter(graph, written := Pass(size, Driver.TILED)).write()
    return written


def inverse_pass(steps: Sequence[Layer], dtype: DType) -> Pass:
    """The closed form. Its last output is the layer at which it left a domain, or -1."""
    width, work = steps[0].weights.shape[1], sum(step.weights.size + len(step.bias) for step in steps)
    size = PassSize(width, len(steps[-1].bias) + 1, 0, sum(len(step.bias) for step in steps), work, dtype)
    return _with_best_driver(size, partial(_write_inverse, steps))


def _write_inverse(steps: Sequence[Layer], written: Pass) -> None:
    width, dtype = written.n_inputs, written.dtype
    add, left_at, values = written.steps.append, written.buffer("left_at", 1), written.buffer("targets", width)
    written.links.append((steps[0].activation, 0, width))
    add(f"fill<1>(-1, {left_at}), put_point(slot, task.point, {values});")
    for k, step in enumerate(steps):
        # A dead ReLU's zero comes back from the layer above with rounding of either sign.
        slack = literal(1024 * float(np.finfo(dtype).eps) if k else 0)
        function = f"function<{step.activation.kind}>({parameters(step.activation)})"
        if k == 0 or step.activation != IDENTITY:
            add(f"undo<{width}>({function}, {slack}, {step.index}, {values}, {values}, {left_at});")
        sums = written.buffer(f"values{k}", width := len(step.bias))
        add(f"copy<{width}>(weights + {written.weights(step.bias)}, {sums});")
        add(written.dense(step.weights, values, values := sums, False, True))
    add(f"take<{width}>(slot, {values}, task.values), take<1>(slot, {left_at}, task.values + {width});")
