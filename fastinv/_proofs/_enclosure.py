"""Upper bounds on direction . z over boxes of inputs, in plain NumPy. z is what the outputs' links take.

Intervals and affine forms go forward through the graph, and a sum goes backward along planes (CROWN). This is the
checking side of _native/bounds, where rule.hpp has the method. It makes no choice of its own: the slopes, multipliers
and weights come from the proof. For those it finds bounds that are at least as tight as the core's, by other formulas.
"""

from typing import NamedTuple

import numpy as np

from .._graph._nodes import Affine, Map, Product, Span
from .._support._arrays import Array, Floats
from ._affine import AffineRule
from ._choices import ChoiceKind, Choices
from ._curves import curve_of
from ._cuts import Cuts
from ._features import EPS, Features, InputRule, Rule, lower, most_of, times, upper
from ._groups import LogSumExpRule, in_ball, in_simplex
from ._lowering import InBall, Larger, LogSumExp, LoweredGraph, Step
from ._map import Curved, misses_domain
from ._planes import Bilinear, PlaneRule, SumWithLead, Surface


class Region(NamedTuple):
    """The part of each box that matters, and how to bound it."""

    limits: Floats  # (2, slots, boxes)
    cut: Floats  # a half-space of the inputs
    choices: Choices
    has_slopes: bool


class Enclosure:
    """The last axis of every array runs over the boxes, which may be unbounded. Expect warnings about infinities,
    unless they are off. With a `region`, bounds hold only there. With none, the planes follow the chords.
    """

    def __init__(self, graph: LoweredGraph, low: Floats, high: Floats, region: Region | None = None) -> None:
        self._graph, self._rounding, self._region = graph, graph.rounding, region
        # Whether no point of a box is within its limits and within the domain of every function.
        self.is_empty = np.zeros(low.shape[1], bool)
        self._rules: list[Rule] = []
        inputs, self._symbols = InputRule(low, high, not region or region.has_slopes, graph.rounding), None
        if region and (region.choices.entries["kind"] == ChoiceKind.SYMBOLS_REACHED).any():
            from ._symbols import NoiseSymbols  # SciPy's sparse matrices are slow to import

            self._symbols = NoiseSymbols(graph, inputs.features, region.choices)
        self._add(inputs, None)
        self._forms, self._cuts, self._tightened, self._first_planes = None, None, None, None
        if region:
            self._forms = region.choices.table(ChoiceKind.FORM, graph.n_choices, np.nan)
            if (tightened := region.choices.table(ChoiceKind.IS_TIGHTENED, graph.n_slots, 0) > 0).any():
                self._tightened, self._first_planes = tightened, self._planes(ChoiceKind.FIRST_BELOW)
            if region.has_slopes:
                self._cuts = Cuts(self._rules[0].features, region.cut, region.choices, graph.n_slots, graph.rounding)
        for step in graph.steps:
            if isinstance(step.operation, Map):
                self._narrow_source(step.operation, step.slots)
            self._add(rule := self._rule_of(step), step)
            if self._first_planes is not None and isinstance(rule, PlaneRule):
                rule.tilt(*self._first_planes[:, step.choices])

    @property
    def intervals(self) -> Floats:
        """Of z: lower ends, then upper ends."""
        ends = []
        for span, shift in self._graph.heads:
            own, less = self._read(span), self._read(shift) if shift else None
            ends.append([own.low - less.high, own.high - less.low] if less else [own.low, own.high])
        low, high = np.concatenate(ends, axis=1)
        return np.array([lower(low - EPS * np.abs(low)), upper(high + EPS * np.abs(high))])

    @property
    def inputs(self) -> Features:
        return self._rules[0].features

    @property
    def limits(self) -> Floats:
        """The intervals of the features that have slots."""
        none = np.empty((2, 0, len(self.is_empty)))
        return np.concatenate([none, *(self._read(span)[:2] for span, _ in self._slots())], axis=1)

    def most_before_inputs(self, directions: Floats) -> tuple[Floats, Floats]:
        """Each box's direction . z is at most a total plus coefficients . inputs. It takes the proof's last planes.

        A beta adds its feature's distance from an end of its interval, which is never negative.
        """
        assert self._region
        planes = self._planes(ChoiceKind.LAST_BELOW)
        for step, rule in zip(self._graph.steps, self._rules[1:], strict=True):
            if isinstance(rule, PlaneRule):
                rule.tilt(*planes[:, step.choices])
        seeds, total = self._seeds(directions[:, None])
        betas = self._region.choices.table(ChoiceKind.BETA, self._graph.n_slots, 0)
        for span, slots in self._slots():
            if (own := betas[slots]).any():
                x = self._read(span)
                total += (most_of(-own, x.low, x.high) + self._rounding * times(np.abs(own), x.size)).sum(axis=0)
                seeds.append((span, own[:, None]))
        more, coefficients = self._pull_to_inputs(seeds)
        return upper(total + more)[0], coefficients[:, 0]

    def most(self, directions: Floats) -> Floats:
        """Directions have the shape (outputs, sums, boxes), and the bounds (sums, boxes)."""
        seeds, margin = self._seeds(directions)
        terms = most_of(directions, *self.intervals[:, :, None])
        by_intervals = terms.sum(axis=0) + self._rounding * np.abs(terms).sum(axis=0)
        return np.asarray(np.minimum(upper(by_intervals), upper(margin + self._pull_back(seeds))))

    def _planes(self, below: ChoiceKind) -> Floats:
        assert self._region
        kinds = below, ChoiceKind(below + 1)
        return np.array([self._region.choices.table(kind, self._graph.n_choices, np.nan) for kind in kinds])

    def _slots(self) -> list[tuple[Span, slice]]:
        steps = self._graph.steps
        return [(step.operation.source, step.slots) for step in steps if step.slots and isinstance(step.operation, Map)]

    def _seeds(self, directions: Floats) -> tuple[list[tuple[Span, Floats]], Floats]:
        seeds: list[tuple[Span, Floats]] = []
        margin = np.zeros(directions.shape[1:])
        for span, shift in self._graph.heads:
            own, directions = np.split(directions, [span.size])
            seeds += [(span, own), (shift, -own.sum(axis=0, keepdims=True))] if shift else [(span, own)]
            size = self._read(span).size + (self._read(shift).size if shift else 0)
            margin += self._rounding * times(np.abs(own), size[:, None]).sum(axis=0)
        return seeds, margin

    def _pull_back(self, parts: list[tuple[Span, Floats]]) -> Floats:
        total, coefficients = self._pull_to_inputs(parts)
        return upper(total + self._rules[0].pull_back(coefficients).total)

    def _pull_to_inputs(self, parts: list[tuple[Span, Floats]]) -> tuple[Floats, Floats]:
        total, widths = np.zeros(parts[0][1].shape[1:]), self._graph.widths
        waiting = {0: np.zeros((widths[0], *total.shape))}
        for number in reversed(range(len(self._rules))):
            for span, coefficients in parts:
                if span.node not in waiting:
                    waiting[span.node] = np.zeros((widths[span.node], *total.shape))
                waiting[span.node][span.start : span.start + span.size] += coefficients
            parts = []
            if number and number in waiting:
                more, parts = self._rules[number].pull_back(waiting.pop(number))
                total += more
        return total, waiting[0]

    def _read(self, span: Span) -> Features:
        return self._rules[span.node].features.part(span)

    def _add(self, rule: Rule, step: Step | None) -> None:
        features, is_read = rule.features, self._graph.is_read[len(self._rules)][:, None]
        features = features._replace(high=np.minimum(features.high, step.ceiling if step else np.inf))
        if not is_read.all():
            # Such a feature need not even exist at an answer, so nothing is known of it.
            low, high, error = (np.where(is_read, known, np.nan) for known in (*features[:2], features.error))
            features = features._replace(low=low, high=high, error=error)
        if step and self._symbols:
            features = self._symbols.tightened(step, features, rule)
        features = features.with_forms_applied(self._rounding)
        self.is_empty |= (features.low > features.high).any(axis=0)
        rule.features = features._replace(high=np.maximum(features.low, features.high))
        self._rules.append(rule)

    def _rule_of(self, step: Step) -> Rule:
        operation, rounding = step.operation, self._rounding
        forms = None if self._forms is None else self._forms[step.choices]

        def planes(surface: Surface, *spans: Span) -> Rule:
            slopes = None if forms is None else forms.reshape(len(spans), spans[0].size, -1)
            return PlaneRule(list(spans), [self._read(span) for span in spans], surface, slopes, rounding)

        if isinstance(operation, Affine):
            return AffineRule(operation, self._rules, rounding)
        if isinstance(operation, Product):
            spans = operation.left, operation.right
            return planes(Bilinear(*map(self._read, spans)), *spans)
        if isinstance(operation, Larger):
            return planes(SumWithLead(*map(self._read, operation[:2])), operation.right, operation.lead)
        span, source = operation.source, self._read(operation.source)
        if isinstance(operation, Map):
            return planes(Curved(operation.function, source.low, source.high), span)
        if isinstance(operation, LogSumExp):
            return LogSumExpRule(span, source, operation.group, forms, rounding)
        passes = np.ones((span.size // operation.group, len(self.is_empty)), bool) if forms is None else forms > 0
        if isinstance(operation, InBall):
            return in_ball(span, source, passes, operation.centres, rounding)
        return in_simplex(span, source, passes, rounding)

    def _narrow_source(self, node: Map, slots: slice | None) -> None:
        """By the box's limits, its cuts, backward bounds of its own, and the function's domain."""
        x = self._read(node.source)
        if slots and self._region:
            self._narrow(node.source, *self._region.limits[:, slots])
            if self._cuts:
                self._narrow(node.source, *self._cuts.ends(x, slots))
            if self._tightened is not None and self._tightened[slots].any():
                self._narrow(node.source, *self._backward_bounds(node.source, self._tightened[slots]))
        is_read = self._graph.is_read[len(self._rules)][:, None]
        self.is_empty |= (misses_domain(node.function, x.low, x.high) & is_read).any(axis=0)
        if curve_of(node.function).starts_at_zero:
            self._narrow(node.source, np.where(is_read, 0.0, -np.inf), x.high)

    def _narrow(self, span: Span, low: Floats, high: Floats) -> None:
        x, is_read = self._read(span), self._graph.is_read[span.node][span.start : span.start + span.size, None]
        np.maximum(x.low, lower(low), out=x.low, where=is_read)
        np.minimum(x.high, upper(high), out=x.high, where=is_read)
        self.is_empty |= (x.low > x.high).any(axis=0)
        np.maximum(x.low, x.high, out=x.high)

    def _backward_bounds(self, span: Span, chosen: Array) -> tuple[Floats, Floats]:
        """Sum k bounds each box's k-th chosen feature."""
        ranks = np.cumsum(chosen, axis=0) - 1
        units = 1.0 * ((ranks[:, None] == np.arange(ranks.max() + 1)[:, None]) & chosen[:, None])
        above, below = (
            np.where(chosen, np.take_along_axis(most, ranks, axis=0), np.inf)
            for most in np.split(self._pull_back([(span, np.hstack([units, -units]))]), 2)
        )
        return -below, above
