"""A graph as steps that each have a rule for bounds. Norms, maxima and softmaxes take several.

A proof's choices are numbered along these steps, so the core lowers a graph in the same order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._graph._activations import Activation
from .._graph._nodes import (
    Affine,
    Block,
    Diagonal,
    Graph,
    Map,
    Maximum,
    Node,
    Norm,
    Product,
    Softmax,
    Span,
    Sparse,
    Stencil,
)
from .._graph._structure import blocks_of, factors_of, part, rewired, widths_of
from .._support._arrays import Array
from .._support._lazy import cached_property
from ._affine import Matrices, features_read
from ._features import EPS


class Larger(NamedTuple):
    """max(left, right), as right + lead, for lead = max(0, left - right)."""

    left: Span
    right: Span
    lead: Span


class LogSumExp(NamedTuple):
    source: Span
    group: int


class InBall(NamedTuple):
    """A copy of features that a norm gave."""

    source: Span
    group: int
    centres: bool


class InSimplex(NamedTuple):
    """A copy of features that a softmax gave."""

    source: Span
    group: int


Operation = Affine | Map | Product | Larger | LogSumExp | InBall | InSimplex


@dataclass(eq=False)
class Step:
    operation: Operation
    choices: slice
    slots: slice | None  # a map has one for each feature that it reads, where that can be split and narrowed
    ceiling: float = np.inf


def _rounding_of(graph: Graph) -> float:
    def n_terms(block: Block) -> int:
        if isinstance(block, Sparse):
            return len(block.reads)
        places = len(block.reads) if isinstance(block, Stencil) else 1
        return 1 if isinstance(block, Diagonal) else places * sum(factors_of(block).shape)

    return 2 * EPS * (sum(widths_of(graph)) + sum(map(n_terms, blocks_of(graph))) + 16)


class LoweredGraph:
    """Node 0 is the input, and node k is `steps[k - 1]`."""

    def __init__(self, graph: Graph) -> None:
        self.n_inputs, self.n_choices, self.n_slots = graph.n_inputs, 0, 0
        # Of any sum, relative to the sum of its terms' sizes. It is more than float64 can make.
        self.rounding = _rounding_of(graph)
        self.steps: list[Step] = []
        self.matrices: dict[Affine, Matrices] = {}
        self.widths = [graph.n_inputs]
        places = [Span(0, 0, graph.n_inputs)]
        for node in graph.nodes:
            places.append(self._add_node(rewired(node, places.__getitem__)))
        # What each link takes: a span, and for a softmax the log-sum-exp that is taken from it.
        self.heads: list[tuple[Span, Span | None]] = []
        for source, link in graph.heads:
            span = part(places[source.node], source.start, source.size)
            self.heads.append((span, self._add_log_sum_exp(span, span.size) if link.name == "softmax" else None))
        # For each node, the features that some output depends on. Only these must be within their domains.
        self.is_read = self._read_features()

    @cached_property
    def forward_rounding(self) -> float:
        """As `rounding`, of the sums that give one feature."""

        def n_terms(block: Block) -> int:
            if isinstance(block, Stencil):
                return int(block.reads.shape[1] * np.bincount(block.writes[block.writes >= 0]).max(initial=1))
            return 1 if isinstance(block, Diagonal) else block.source.size

        nodes = [step.operation for step in self.steps if isinstance(step.operation, Affine)]
        return 2 * EPS * (max((sum(map(n_terms, node.blocks)) for node in nodes), default=0) + 16)

    def _add(self, operation: Operation, size: int, n_choices: int = 0, has_slots: bool = False) -> Span:
        slots = slice(self.n_slots, self.n_slots + size) if has_slots else None
        self.steps.append(Step(operation, slice(self.n_choices, self.n_choices + n_choices), slots))
        self.widths.append(size)
        self.n_choices += n_choices
        self.n_slots += size * has_slots
        return Span(len(self.steps), 0, size)

    def _add_node(self, node: Node) -> Span:
        if isinstance(node, Affine):
            return self._add(node, len(node.bias))
        if isinstance(node, Map):
            size = node.source.size
            return node.source if node.function.name == "identity" else self._add(node, size, size, has_slots=True)
        if isinstance(node, Product):
            return self._add(node, node.left.size, 2 * node.left.size)
        if isinstance(node, Maximum):
            lead = self._add_node(Map(self._add_less(node.left, node.right, 1), Activation("relu", (np.inf,))))
            return self._add(Larger(node.left, node.right, lead), lead.size, 2 * lead.size)
        assert isinstance(node, Norm | Softmax)  # only the core's searches see a Nearest
        return self._add_norm(node) if isinstance(node, Norm) else self._add_softmax(node)

    def _add_log_sum_exp(self, span: Span, group: int) -> Span:
        return self._add(LogSumExp(span, group), span.size // group, span.size)

    def _add_means(self, span: Span, group: int, addend: float) -> Span:
        reads, count = span.start + np.arange(span.size).reshape(-1, group), span.size // group
        block = Stencil(span.node, np.full((1, group), 1 / group), reads, np.arange(count)[:, None])
        return self._add_node(Affine(np.full(count, addend), (block,)))

    def _add_repeats(self, span: Span, group: int, gain: float, *others: Block) -> Span:
        reads, writes = span.start + np.arange(span.size)[:, None], np.arange(span.size * group).reshape(-1, group)
        block = Stencil(span.node, np.full((group, 1), gain), reads, writes)
        return self._add_node(Affine(np.zeros(writes.size), (*others, block)))

    def _add_less(self, span: Span, of_groups: Span, group: int) -> Span:
        return self._add_repeats(of_groups, group, -1.0, Diagonal(span, 0, np.ones(span.size)))

    def _add_norm(self, node: Norm) -> Span:
        span, group = node.source, node.group
        if node.centres:
            span = self._add_less(span, self._add_means(span, group, 0.0), group)
        means = self._add_means(self._add_node(Map(span, Activation("square"))), group, node.epsilon)
        gains = self._add_repeats(self._add_node(Map(means, Activation("power", (-0.5,)))), group, 1.0)
        scaled = self._add_node(Product(span, gains))
        return self._add(InBall(scaled, group, node.centres), span.size, span.size // group)

    def _add_softmax(self, node: Softmax) -> Span:
        size, group = node.source.size, node.group
        logarithms = self._add_less(node.source, self._add_log_sum_exp(node.source, group), group)
        self.steps[-1].ceiling = 0
        if node.is_logarithm:
            return logarithms
        shares = self._add(Map(logarithms, Activation("exp")), size, size)
        return self._add(InSimplex(shares, group), size, size // group)

    def _read_features(self) -> list[Array]:
        is_read = [np.zeros(width, bool) for width in self.widths]

        def mark(span: Span, which: Array | bool) -> None:
            is_read[span.node][span.start : span.start + span.size] |= which

        for head in self.heads:
            for span in filter(None, head):
                mark(span, True)
        for number in range(len(self.steps), 0, -1):
            for span, which in self._sources_read(self.steps[number - 1].operation, is_read[number]):
                mark(span, which)
        return is_read

    def _sources_read(self, operation: Operation, own: Array) -> Iterator[tuple[Span, Array]]:
        if isinstance(operation, Affine):
            yield from features_read(operation, self.widths, own)
        elif isinstance(operation, Larger):
            yield from ((span, own) for span in operation)
        elif isinstance(operation, Product):
            yield from ((operation.left, own), (operation.right, own))
        else:
            yield operation.source, np.repeat(own, operation.group) if isinstance(operation, LogSumExp) else own
