"""Noise symbols: a feature's distance from its affine form is `gains . e +- rest`, for e in [-1, 1]^symbols.

_native/bounds/symbols.hpp has the method. The proof says which gaps get a symbol, and any choice gives true bounds.
Each symbol belongs to one box, and is a column of a sparse matrix with a row for each feature.
"""

from typing import Any

import numpy as np
from scipy import sparse

from .._graph._nodes import Span
from .._support._arrays import Array, Floats
from ._affine import AffineRule
from ._choices import ChoiceKind, Choices
from ._features import Features, Rule, times
from ._lowering import LoweredGraph, Step
from ._planes import PlaneRule


class NoiseSymbols:
    def __init__(self, graph: LoweredGraph, inputs: Features, choices: Choices) -> None:
        """The inputs have no margins yet."""
        self._rounding, self._matrices = graph.forward_rounding, graph.matrices
        self._is_new = choices.table(ChoiceKind.HAS_SYMBOL, graph.n_choices, 0) > 0
        self._reached = choices.table(ChoiceKind.SYMBOLS_REACHED, 1, -1)[0]
        self._boxes = np.empty(0, int)  # of each symbol
        # For each node.
        self._gains: list[Any] = [sparse.csr_array((graph.n_inputs, 0))]
        self._rests = [inputs.error + self._rounding * (_reach(inputs) + inputs.error)]

    def tightened(self, step: Step, own: Features, rule: Rule) -> Features:
        """The features of the next node, with less error."""
        is_kept = step.choices.start <= self._reached
        gains, rest = sparse.coo_array((len(own.low), len(self._boxes))), own.error
        if isinstance(rule, AffineRule):
            rest = rule.through(self._rest, np.abs) + self._rounding * rule.term_sizes
            gains = sum((matrix @ self._read(span) for span, matrix in rule.matrices(self._matrices)), gains).tocoo()
        elif isinstance(rule, PlaneRule):
            gaps, rest = rule.gaps(self._rounding), np.zeros_like(rest)
            for span, slopes in rule.form_slopes():
                part = self._read(span).tocoo()
                part.data = part.data * slopes[part.row, self._boxes[part.col]]
                gains, rest = gains + part, rest + times(np.abs(slopes), self._rest(span))
            is_new = self._is_new[step.choices][: len(gaps)] & np.isfinite(gaps)
            gains, rest = self._with_new(gains, gaps, *np.nonzero(is_new)), rest + np.where(is_new, 0, gaps)
        boxes = self._boxes[gains.col]
        gains.data = np.where(is_kept[boxes], gains.data, 0)
        sizes = np.bincount(gains.row * np.int64(len(is_kept)) + boxes, np.abs(gains.data), rest.size)
        sizes = sizes.reshape(rest.shape)
        # This pays for the rounding of the next product too.
        rest = rest + self._rounding * (_reach(own) + sizes + rest + 1e-100)
        # A form that is not finite is replaced by an interval, of which the symbols know nothing.
        rest = np.where(is_kept & np.isfinite(2 * (_reach(own) + own.error + sizes + rest)), rest, np.inf)
        self._gains.append(gains := gains.tocsr())
        self._rests.append(rest)
        gains.eliminate_zeros()
        return own._replace(error=np.where(sizes + rest < own.error, sizes + rest, own.error))

    def _with_new(self, gains: Any, gaps: Floats, features: Array, boxes: Array) -> Any:
        new = sparse.coo_array((gaps[features, boxes], (features, np.arange(len(boxes)))), (len(gaps), len(boxes)))
        self._boxes = np.append(self._boxes, boxes)
        return sparse.hstack([gains, new]).tocoo()

    def _rest(self, span: Span) -> Floats:
        return self._rests[span.node][span.start : span.start + span.size]

    def _read(self, span: Span) -> Any:
        (gains := self._gains[span.node]).resize(gains.shape[0], len(self._boxes))
        return gains[span.start : span.start + span.size]


def _reach(features: Features) -> Floats:
    return np.asarray(np.abs(features.centre) + np.abs(features.slopes).sum(axis=1))
