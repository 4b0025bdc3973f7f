"""Upper bounds on direction . z over boxes of inputs, in plain NumPy. z is what the outputs' links take.

This is the checking side of _native/bounds, where rule.hpp has the method. It shares neither code nor constants of the
functions with it, and allows for half as much rounding, which is still more than float64 can make.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._graph._activations import Activation
from .._graph._nodes import (
    Affine,
    Block,
    Diagonal,
    Graph,
    Map,
    Maximum,
    Nearest,
    Node,
    Norm,
    Product,
    Softmax,
    Span,
    Stencil,
)
from .._graph._structure import blocks_of, factors_of, part, rewired, sources_of, width_of, widths_of
from .._support._arrays import Array, Floats
from ._affine import AffineRule
from ._cuts import Cuts
from ._features import EPS, Features, InputRule, Rule, most_of, times
from ._groups import LogSumExpRule, in_ball, in_simplex
from ._map import is_bent, map_relaxation, misses_domain
from ._planes import PlaneRule, Relaxation, maximum_relaxation, product_relaxation
from ._rectifier import RectifierRule

# The prover chooses alike. Whatever this is, the bounds hold.
_LOOSE_ERROR = 0.0234


@dataclass(frozen=True)
class Method:
    has_slopes: bool = True
    leans: bool = False
    tightens: bool = False  # the sources of maps after the first get backward bounds of their own


class Region(NamedTuple):
    """The part of each box that matters. The last axis runs over the boxes."""

    limits: Floats  # (2, slots, boxes), on the features that maps read
    cut: Floats  # a half-space of the inputs
    splits: Array  # the limits that are worth making half-spaces of


def rounding_of(graph: Graph) -> float:
    """Of any sum, relative to the sum of its terms' sizes."""

    def n_terms(block: Block) -> int:
        places = len(block.reads) if isinstance(block, Stencil) else 1
        return 1 if isinstance(block, Diagonal) else places * sum(factors_of(block).shape)

    return 2 * EPS * (sum(widths_of(graph)) + sum(map(n_terms, blocks_of(graph))) + 16)


def _is_rectifier(function: Activation) -> bool:
    return function.name == "relu" and function.parameters == (np.inf,)


def hint_counts(graph: Graph) -> tuple[int, int]:
    """The leans: two for each feature that has planes, or one for a ReLU's. And the slots: one for each that a map
    reads. Both include the steps within a norm or a maximum."""

    def counts(node: Node) -> tuple[int, int]:
        size = width_of(node)
        if isinstance(node, Norm):
            return 4 * size + 2 * size // node.group, size + size // node.group
        if isinstance(node, Map) and node.function.name != "identity":
            return size if _is_rectifier(node.function) else 2 * size, size
        if isinstance(node, Maximum):
            return 3 * size, size
        has_planes = isinstance(node, Product) or (isinstance(node, Softmax) and not node.is_logarithm)
        return 2 * size * has_planes, 0

    n_leans, n_slots = np.sum([(0, 0), *map(counts, graph.nodes)], axis=0).tolist()
    return n_leans, n_slots


class Enclosure:
    """Boxes are rows of `low` and `high`, and may be unbounded. Expect warnings about infinities, unless they are off.

    A bound that is NaN proves nothing. With a `region`, bounds hold only there.
    """

    def __init__(
        self, graph: Graph, low: Floats, high: Floats, method: Method = Method(), region: Region | None = None
    ) -> None:
        self._method, self._rounding, self._region = method, rounding_of(graph), region
        self._slots: list[Span] = []
        self._rules: list[Rule] = [InputRule(low.T, high.T, method.has_slopes, self._rounding)]
        inputs = self._rules[0].features
        self._cuts = Cuts(inputs, region.cut, region.splits, self._rounding) if region and method.has_slopes else None
        places, depths = [Span(0, 0, graph.n_inputs)], [0]
        for node in graph.nodes:
            depth = max((depths[source] for source in sources_of(node)), default=0)
            is_copy = isinstance(node, Map) and node.function.name == "identity"
            own = rewired(node, places.__getitem__)
            places.append(own.source if is_copy and isinstance(own, Map) else self._add_node(own, depth))
            depths.append(depth + (not is_copy and not isinstance(node, Affine)))
        # A softmax's link takes its source less their log-sum-exp.
        self._heads: list[tuple[Span, Span | None]] = []
        for source, link in graph.heads:
            span = part(places[source.node], source.start, source.size)
            self._heads.append((span, self._add_log_sum_exp(span, span.size) if link.name == "softmax" else None))

    @property
    def is_outside(self) -> NDArray[np.bool]:
        """For each box, whether no point of it is within the limits and the domain of every function."""
        return np.asarray(np.concatenate([self._read(span).is_outside for span, _ in self._heads]).any(axis=0))

    @property
    def intervals(self) -> tuple[Floats, Floats]:
        """Of z, with a row for each box."""
        ends = []
        for span, shift in self._heads:
            own, less = self._read(span), self._read(shift) if shift else None
            ends.append([own.low - less.high, own.high - less.low] if less else [own.low, own.high])
        low, high = np.concatenate(ends, axis=1)
        return np.fmax(low - EPS * np.abs(low), -np.inf).T, np.fmin(high + EPS * np.abs(high), np.inf).T

    @property
    def limits(self) -> Floats:
        """The intervals of the features that maps read."""
        return np.concatenate(
            [np.array(self._rules[0].features[:2])[:, :0], *(self._read(s)[:2] for s in self._slots)], 1
        )

    def lean(self, leans: Floats) -> None:
        """Takes a row for each box."""
        leans = leans.T
        for rule in self._rules:
            if isinstance(rule, PlaneRule | RectifierRule):
                own, leans = np.split(leans, [rule.n_leans])
                rule.lean(own)

    def most_before_inputs(self, directions: Floats, multipliers: Floats | None) -> tuple[Floats, Floats]:
        """Each box's direction . z is at most a total plus coefficients . inputs. Both arguments have a row for each.

        A multiplier adds its feature's distance from an end of its interval, which is never negative.
        """
        seeds, total = self._seeds(directions.T[:, None])
        for span in self._slots if multipliers is not None and multipliers.any() else ():
            own, multipliers = np.split(multipliers, [span.size], axis=1)  # type: ignore[arg-type]
            x, own = self._read(span), own.T
            total += (most_of(-own, x.low, x.high) + self._rounding * times(np.abs(own), x.size)).sum(axis=0)
            seeds.append((span, own[:, None]))
        more, coefficients = self._pull_to_inputs(seeds)
        return (total + more)[0], coefficients[:, 0]

    def most(self, directions: Floats) -> Floats:
        """Directions have the shape (sums, boxes, outputs), and the bounds (sums, boxes)."""
        seeds, doubt = self._seeds(directions.transpose(2, 0, 1))
        terms = most_of(directions, *self.intervals)
        by_output = terms.sum(axis=-1) + self._rounding * np.abs(terms).sum(axis=-1) * (
            np.count_nonzero(directions, axis=-1) > 1
        )
        jointly = np.fmin(self._pull_back(seeds), self._pull_back(seeds, cuts_off=True))
        return np.asarray(np.fmin(by_output, doubt + jointly))

    def _seeds(self, directions: Floats) -> tuple[list[tuple[Span, Floats]], Floats]:
        seeds: list[tuple[Span, Floats]] = []
        doubt = np.zeros(directions.shape[1:])
        for span, shift in self._heads:
            own, directions = np.split(directions, [span.size])
            seeds += [(span, own), (shift, -own.sum(axis=0, keepdims=True))] if shift else [(span, own)]
            size = self._read(span).size + (self._read(shift).size if shift else 0)
            doubt += self._rounding * times(np.abs(own), size[:, None]).sum(axis=0)
        return seeds, doubt

    def _pull_back(self, parts: list[tuple[Span, Floats]], cuts_off: bool = False) -> Floats:
        total, coefficients = self._pull_to_inputs(parts, cuts_off)
        return total + self._rules[0].cut_off(coefficients).total

    def _pull_to_inputs(self, parts: list[tuple[Span, Floats]], cuts_off: bool = False) -> tuple[Floats, Floats]:
        total = np.zeros(parts[0][1].shape[1:])
        waiting = {0: np.zeros((len(self._rules[0].features.low), *total.shape))}
        for number in reversed(range(len(self._rules))):
            for span, coefficients in parts:
                if span.node not in waiting:
                    waiting[span.node] = np.zeros((len(self._rules[span.node].features.low), *total.shape))
                waiting[span.node][span.start : span.start + span.size] += coefficients
            parts, rule = [], self._rules[number]
            if number and number in waiting:
                more, parts = (rule.cut_off if cuts_off else rule.pull_back)(waiting.pop(number))
                total += more
        return total, waiting[0]

    def _read(self, span: Span) -> Features:
        return self._rules[span.node].features.part(span)

    def _add(self, rule: Rule) -> Span:
        self._rules.append(rule)
        return Span(len(self._rules) - 1, 0, len(rule.features.low))

    def _add_node(self, node: Node, depth: int) -> Span:
        if isinstance(node, Affine):
            return self._add(AffineRule(node, self._rules, self._rounding))
        if isinstance(node, Map):
            self._keep_to_region(node)
            self._slots.append(node.source)
            if self._method.tightens and depth > 0:
                self._tighten(node)
            return self._add_map(node.source, node.function)
        if isinstance(node, Product):
            spans = [node.left, node.right]
            return self._add_planes(spans, product_relaxation(*map(self._read, spans)))
        if isinstance(node, Maximum):
            difference = self._add_less(node.left, node.right, 1)
            lead = self._add_node(Map(difference, Activation("relu", (np.inf,))), depth)
            return self._add_planes([node.right, lead], maximum_relaxation(*map(self._read, (node.left, node.right))))
        assert not isinstance(node, Nearest)  # only the core's searches see one
        return self._add_norm(node, depth) if isinstance(node, Norm) else self._add_softmax(node)

    def _add_map(self, span: Span, function: Activation) -> Span:
        source = self._read(span)
        if _is_rectifier(function):
            return self._add(RectifierRule(span, source, self._rounding, self._method.leans))
        source = source._replace(is_outside=source.is_outside | misses_domain(function, source.low, source.high))
        relaxation = map_relaxation(function, source.low, source.high, self._method.leans)
        return self._add(PlaneRule([span], [source], relaxation, self._rounding, self._method.leans))

    def _add_planes(self, spans: list[Span], relaxation: Relaxation) -> Span:
        sources = [self._read(span) for span in spans]
        return self._add(PlaneRule(spans, sources, relaxation, self._rounding, self._method.leans))

    def _narrow(self, span: Span, low: Floats, high: Floats) -> None:
        x = self._read(span)
        x.low[:], high = np.fmax(x.low, low), np.fmin(x.high, high)
        x.high[:], x.is_outside[:] = np.maximum(x.low, high), x.is_outside | (x.low > high)

    def _keep_to_region(self, node: Map) -> None:
        first, x = sum(span.size for span in self._slots), self._read(node.source)
        if self._region:
            self._narrow(node.source, *self._region.limits[:, first : first + node.source.size])
        if self._cuts is not None:
            self._cuts.add_splits(x, first)
        if not self._cuts:
            return
        bent = is_bent(node.function, x.low, x.high)
        ends, chosen = np.full((2, *bent.shape), np.nan), bent.any(axis=1)
        ends[:, chosen] = self._cuts.ends(Features._make(array[chosen] for array in x))
        self._narrow(node.source, *np.where(bent, ends, np.nan))

    def _tighten(self, node: Map) -> None:
        """Sum k bounds each box's k-th loose feature."""
        x = self._read(node.source)
        is_loose = is_bent(node.function, x.low, x.high) & (x.error > _LOOSE_ERROR * (x.high - x.low))
        if not is_loose.any():
            return
        ranks = np.cumsum(is_loose, axis=0) - 1
        units = 1.0 * ((ranks[:, None] == np.arange(ranks.max() + 1)[:, None]) & is_loose[:, None])
        above, below = (
            np.where(is_loose, np.take_along_axis(most, ranks, axis=0), np.nan)
            for most in np.split(self._pull_back([(node.source, np.hstack([units, -units]))]), 2)
        )
        self._narrow(node.source, -below, above)

    def _add_log_sum_exp(self, span: Span, group: int) -> Span:
        return self._add(LogSumExpRule(span, self._read(span), group, self._rounding))

    def _add_means(self, span: Span, group: int, addend: float) -> Span:
        reads, count = span.start + np.arange(span.size).reshape(-1, group), span.size // group
        block = Stencil(span.node, np.full((1, group), 1 / group), reads, np.arange(count)[:, None])
        return self._add_node(Affine(np.full(count, addend), (block,)), 0)

    def _add_repeats(self, span: Span, group: int, gain: float, *others: Block) -> Span:
        reads, writes = span.start + np.arange(span.size)[:, None], np.arange(span.size * group).reshape(-1, group)
        block = Stencil(span.node, np.full((group, 1), gain), reads, writes)
        return self._add_node(Affine(np.zeros(writes.size), (*others, block)), 0)

    def _add_less(self, span: Span, of_groups: Span, group: int) -> Span:
        return self._add_repeats(of_groups, group, -1.0, Diagonal(span, 0, np.ones(span.size)))

    def _add_norm(self, node: Norm, depth: int) -> Span:
        span, group = node.source, node.group
        if node.centres:
            span = self._add_less(span, self._add_means(span, group, 0.0), group)
        means = self._add_means(self._add_node(Map(span, Activation("square")), depth), group, node.epsilon)
        gains = self._add_repeats(self._add_node(Map(means, Activation("power", (-0.5,))), depth + 1), group, 1.0)
        scaled = self._add_node(Product(span, gains), 0)
        return self._add(in_ball(scaled, self._read(scaled), group, node.centres, self._rounding))

    def _add_softmax(self, node: Softmax) -> Span:
        logarithms = self._add_less(node.source, self._add_log_sum_exp(node.source, node.group), node.group)
        own = self._read(logarithms)
        own.high[:] = np.maximum(own.low, np.minimum(own.high, 0))
        if node.is_logarithm:
            return logarithms
        shares = self._add_map(logarithms, Activation("exp"))
        return self._add(in_simplex(shares, self._read(shares), node.group, self._rounding))
