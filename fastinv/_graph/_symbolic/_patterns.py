"""Recognises a softmax or a norm that an exporter spelt out with sums. One that is missed is still computed rightly,
but costs more and has looser bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._support._arrays import Array
from .._activations import Activation
from .._nodes import Map, Norm, Softmax, Span
from ._ranges import range_of
from ._trace import Elements, Sum, Trace

_RECIPROCAL, _ROOT = Activation("reciprocal"), Activation("sqrt")
_FLOAT32 = 2.0**-23


class _Totals(NamedTuple):
    """Elements that are each `gain * sum(rows[row]) + shift`."""

    rows: Elements
    row: Array
    gain: float
    shift: float

    @property
    def is_mean(self) -> bool:
        return not self.shift and math.isclose(abs(self.gain) * self.rows.node.shape[1], 1, rel_tol=_FLOAT32)


def by_rows(trace: Trace, rows: Elements, kind: type[Norm] | type[Softmax], *settings: object) -> Elements:
    span: Span = trace.span(rows)
    group = rows.node.shape[1]
    emitted = trace.emit(kind(span, group, *settings), span.size, (kind, span, group, *settings))  # type: ignore[arg-type]
    return emitted.each(lambda array: array.reshape(-1, group))


def _argument(trace: Trace, x: Elements | None, function: Activation) -> Elements | None:
    """The a for which x is a multiple of function(a)."""
    node = None if x is None or x.shift.any() else trace.nodes[x.only_node or 0]
    return trace.read(node.source).at(x.feature) if x and isinstance(node, Map) and node.function == function else None


def _plain(x: Elements | None) -> Elements | None:
    return x if x is not None and x.is_plain else None


def _terms(trace: Trace, x: Elements) -> list[Elements]:
    node = trace.nodes[x.only_node or 0]
    return [term.at(x.feature) for term in node.terms] if isinstance(node, Sum) and len(node.terms) == 2 else []


def _totals(trace: Trace, x: Elements | None) -> _Totals | None:
    if x is None or x.only_node not in trace.summed or np.ptp(x.gain) or np.ptp(x.shift):
        return None
    return _Totals(trace.summed[int(x.node.flat[0])], x.feature, float(x.gain.flat[0]), float(x.shift.flat[0]))


def _find(x: Elements, rows: Elements, row: Array) -> Array | None:
    """Where in the flat rows each element's feature is, if it is in its own row."""
    places = rows.places.ravel()
    order = np.argsort(places, kind="stable")
    at = order[np.minimum(np.searchsorted(places, x.places, sorter=order), places.size - 1)]
    return at if np.array_equal(places[at], x.places) and np.array_equal(at // rows.node.shape[1], row) else None


def _logits(trace: Trace, exponentials: Elements) -> tuple[Elements, Elements] | None:
    """The rows' logarithms; and the same without a term that is equal along each row, such as its maximum."""
    if (logits := _argument(trace, _plain(exponentials), Activation("exp"))) is None:
        return None
    terms = _terms(trace, logits) if logits.is_plain else []
    return logits, terms[0] if terms and all((array == array[:, :1]).all() for array in terms[1].as_numbers) else logits


def log_softmax(trace: Trace, left: Elements, right: Elements) -> Elements | None:
    """`left + right`, if it is `z - log(sum(exp(z)))`."""
    rows = trace.log_summed.get(right.only_node or 0)
    if rows is not None and right.scaled(-1.0).is_plain:
        at = _find(left, rows, right.feature)
        return (
            by_rows(trace, rows, Softmax, True).flat().at(at)
            if at is not None and left.equals(rows.flat().at(at))
            else None
        )
    totals = _totals(trace, _plain(_argument(trace, right, Activation("log"))))
    if totals is None or (right.gain != -1).any() or (found := _logits(trace, totals.rows)) is None:
        return None
    at = _find(left, found[0], totals.row)
    if at is None or not left.equals(found[0].flat().at(at)):
        return None
    return by_rows(trace, found[1], Softmax, True).flat().at(at)


def without_log_sum(trace: Trace, rows: Elements) -> Elements:
    """Rows with the same softmax: the logits, if these are their log-softmax."""
    node = trace.nodes[rows.only_node or 0]
    if not (isinstance(node, Softmax) and node.is_logarithm and rows.is_plain and rows.node.shape[1] == node.group):
        return rows
    groups = rows.feature // node.group
    return trace.read(node.source).at(rows.feature) if (groups == groups[:, :1]).all() else rows


def squared_root(trace: Trace, x: Elements) -> Elements | None:
    """`x * x`, if x is a multiple of a root that always has a value. The root would have no slope at zero."""
    radicand = _argument(trace, x, _ROOT)
    return radicand.scaled(x.gain**2) if radicand and (range_of(trace, radicand).low >= 0).all() else None


def _uncentred(trace: Trace, x: Elements) -> tuple[Elements, Array] | None:
    """Rows, and where in them each element is, if x is a multiple of the element less its row's mean."""
    terms = [] if x.shift.any() else _terms(trace, x)
    mean = _totals(trace, terms[1]) if terms else None
    if mean is None or not mean.is_mean or mean.gain > 0:
        return None
    at = _find(terms[0], mean.rows, mean.row)
    return (mean.rows, at) if at is not None and terms[0].equals(mean.rows.flat().at(at)) else None


def _norm_by_moments(trace: Trace, x: Elements, variance: Elements, epsilon: float) -> Elements | None:
    """The variance is `mean(x**2) - mean(x)**2`."""
    terms, found = _terms(trace, variance), _uncentred(trace, x)
    if not terms or found is None or not variance.is_plain or (terms[1].gain != -1).any():
        return None
    rows, at = found
    second, first = _totals(trace, terms[0]), _totals(trace, _argument(trace, terms[1], Activation("square")))
    if not (first and second and first.is_mean and second.is_mean and second.gain > 0):
        return None
    squared, row = _argument(trace, _plain(second.rows), Activation("square")), at // rows.node.shape[1]
    if not (squared and rows.equals(squared) and rows.equals(first.rows) and (first.row == row).all()):
        return None
    return by_rows(trace, rows, Norm, epsilon, True).flat().at(at).scaled(x.gain) if (second.row == row).all() else None


def _norm(trace: Trace, x: Elements, radicand: Elements) -> Elements | None:
    """`x / sqrt(radicand)`"""
    epsilon = float(radicand.shift[0])
    if np.ptp(radicand.shift) or epsilon <= 0:
        return None
    variance = radicand._replace(shift=0 * radicand.shift)
    variance = _argument(trace, _plain(variance), Activation("relu", (math.inf,))) or variance
    if (totals := _totals(trace, variance)) is None:
        return _norm_by_moments(trace, x, variance, epsilon)
    rows = _argument(trace, _plain(totals.rows), Activation("square"))
    at = None if rows is None or totals.shift or totals.gain <= 0 else _find(x, rows, totals.row)
    if rows is None or at is None:
        return None
    own, factor = rows.flat().at(at), totals.gain * rows.node.shape[1]
    ratio = x.gain / own.gain
    if not np.array_equal(x.shift, ratio * own.shift):
        return None
    found = _uncentred(trace, rows.flat()) if rows.is_plain else None
    centres = found is not None and found[0].node.shape == rows.node.shape and _keeps_rows(found[1], rows)
    source = found[0].flat().at(found[1].reshape(rows.node.shape)) if found and centres else rows
    return by_rows(trace, source, Norm, epsilon / factor, centres).flat().at(at).scaled(ratio / math.sqrt(factor))


def _keeps_rows(at: Array, rows: Elements) -> bool:
    row = at.reshape(rows.node.shape) // rows.node.shape[1]
    return len(np.unique(at)) == at.size and bool((row == row[:, :1]).all())


def normalised(trace: Trace, x: Elements, factor: Elements) -> Elements | None:
    """`x * factor`, if it is a multiple of a softmax or of a norm."""
    divisor = _argument(trace, factor, _RECIPROCAL)
    radicand = _argument(trace, factor, Activation("power", (-0.5,))) or _argument(trace, _plain(divisor), _ROOT)
    if radicand is not None:
        found = _norm(trace, x, radicand)
        return found and found.scaled(factor.gain)
    totals = _totals(trace, _plain(divisor))
    if totals is None or x.shift.any() or (logits := _logits(trace, totals.rows)) is None:
        return None
    at = _find(x, totals.rows, totals.row)
    return None if at is None else by_rows(trace, logits[1], Softmax, False).flat().at(at).scaled(x.gain * factor.gain)
