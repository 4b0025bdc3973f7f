"""The columns that a model was fitted on: which are categories, which have gaps filled, and which it drops."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.impute import KNNImputer, SimpleImputer

from ..._graph import _symbolic as sym
from ..._graph._levels import Levels, is_missing, plain_label
from ..._support._arrays import Array, Floats
from ..._support._names import numbered
from ._steps import transformed


def only_fills_gaps(step: Any) -> bool:
    if not isinstance(step, SimpleImputer | KNNImputer) and type(step).__name__ != "IterativeImputer":
        return False
    # A number that marks gaps would be replaced. NaN, None and pandas.NA are no input that fastinv gives.
    return not (isinstance(step.missing_values, Real) and math.isfinite(step.missing_values))


def _encodings(encoder: Any, k: int, cells: Array) -> Floats:
    """The encoder's outputs as its column k takes these values, while the others keep their first level."""
    columns = [np.resize(own[:1], len(cells)) for own in encoder.categories_]
    columns[k] = cells
    kind = object if any(own.dtype.kind not in "fiu" for own in columns) else None
    return transformed(encoder, np.array(columns, kind).T)


class RawColumns:
    """Follows the columns from the table to the encoders and imputers that read them.

    A first pass over the model finds the categories, and a second, given them, starts from the inputs that are `kept`.
    """

    def __init__(self, names: Sequence[str], kept: Sequence[int], cells: dict[int, Array]) -> None:
        self.names, self.kept = names, kept
        self.cells = dict(cells)  # each category's values, in the dtype that its encoder has them
        self.statistics: dict[int, float] = {}  # what an imputer may put for a missing number
        self.bent: list[tuple[sym.Tensor, Array]] = []  # an imputer's computed values, and its statistics for them
        self.routed: set[int] = set()  # to some part of a ColumnTransformer
        self.takes_gaps = False
        self._gaps: dict[int, Any] = {}  # what an imputer takes for one
        self._marks: dict[int, tuple[str, Any]] = {}  # text that an imputer takes for a gap, and its replacement
        self._inputs = dict(zip(kept, sym.inputs([(len(kept),)])[0], strict=True))
        values = {k: self._value(k) for k in kept}
        self._places = {int(x.elements.places): k for k, x in values.items() if isinstance(x, sym.Tensor)}
        self.row = sym.stack([values.get(k, 0.0) for k in range(len(names))])

    def _value(self, k: int) -> sym.Value:
        """A category of numbers may be used as a number too."""
        if k not in self.cells or len(self.cells[k]) == 1 or not Levels(self.cells[k]).are_numbers:
            return self._inputs[k]
        return sym.dense(sym.pick(self._inputs[k], np.eye(len(self.cells[k]))), self.cells[k].astype(float)[None])[0]

    def _column_of(self, x: sym.Value) -> int | None:
        """Of a value that is a column, perhaps scaled and shifted."""
        return self._places.get(int(x.elements.places)) if isinstance(x, sym.Tensor) else None

    def note_routed(self, x: sym.Value) -> None:
        places = x.elements.places.tolist() if isinstance(x, sym.Tensor) else ()
        self.routed.update(self._places[place] for place in places if place in self._places)

    def imputed(self, x: sym.Value, step: Any) -> sym.Value:
        self.takes_gaps = True
        given = list(getattr(step, "feature_names_in_", numbered("x", x.size)))
        statistics, bent = getattr(step, "statistics_", ()), []
        for place, (value, statistic) in enumerate(zip(x, statistics, strict=False)):
            if (k := self._column_of(value)) is None:
                bent.append(place)
                continue
            self._gaps[k] = step.missing_values
            if isinstance(step.missing_values, str):
                self._marks[k] = step.missing_values, statistic
            elif isinstance(statistic, Real) and math.isfinite(statistic) and value.elements.gain:
                self.statistics.setdefault(k, float((float(statistic) - value.elements.shift) / value.elements.gain))
        if bent and isinstance(x, sym.Tensor):
            self.bent.append((x[bent], np.asarray(statistics)[bent]))
        # A column that held nothing is dropped. An indicator of gaps is zero, since x has none.
        places = {name: k for k, name in enumerate(given)}
        return sym.concatenate([x, [0.0]])[[places.get(name, -1) for name in step.get_feature_names_out(given)]]

    def encoded(self, x: sym.Value, encoder: Any) -> sym.Value:
        first = _encodings(encoder, 0, encoder.categories_[0][:1])[0]
        outputs: list[sym.Value] = list(first)
        for place, value in enumerate(x):
            if isinstance(value, sym.Tensor) and value.elements.varies:
                places, values = self._encoded_column(value, encoder, place)
            else:
                row = _encodings(encoder, place, np.reshape(np.asarray(value), 1))[0]
                places, values = np.flatnonzero(row != first), row[row != first]
            for output, own in zip(places, values, strict=True):
                outputs[output] = own
        return sym.stack(outputs)

    def _encoded_column(self, x: sym.Tensor, encoder: Any, place: int) -> tuple[Array, sym.Value]:
        """The outputs that depend on it, and their values."""
        if (k := self._column_of(x)) is None or not x.elements.is_plain:
            raise ValueError(f"its {type(encoder).__name__} takes a computed column; only raw ones can be categories")
        if k not in self.cells:
            self.cells[k] = self._levels(k, encoder, place)
        cells = self.cells[k]
        if k in self._marks:
            cells = np.where(cells == self._marks[k][0], self._marks[k][1], cells)
        table = _encodings(encoder, place, cells)
        places = np.flatnonzero((table != table[0]).any(axis=0))
        return places, sym.pick(self._inputs[k], table[:, places]) if len(places) else []

    def _levels(self, k: int, encoder: Any, place: int) -> Array:
        cells = encoder.categories_[place]
        # None and NaN are one level here. One that is encoded as NaN is left to a later imputer.
        is_kept = np.asarray(np.isfinite(_encodings(encoder, place, cells)).all(axis=1))
        is_kept[np.flatnonzero(list(map(is_missing, cells)))[:-1]] = False
        cells = cells[is_kept]
        if k in self._marks and self._marks[k][0] not in map(plain_label, cells):
            cells = np.append(cells.astype(object), self._marks[k][0])
        try:
            Levels(cells)
        except ValueError as error:
            raise ValueError(f"its column {self.names[k]!r} {error}") from None
        return np.asarray(cells)

    def table(self, x: Floats) -> list[Array]:
        """The model's columns for rows of x. NaN is a missing value."""
        columns: list[Array] = [np.zeros(len(x))] * len(self.names)
        for k, values in zip(self.kept, x.T, strict=True):
            if k in self.cells:
                cells, is_gap = self.cells[k][np.nan_to_num(values).astype(np.intp)], np.isnan(values)
                if is_gap.any():
                    cells = cells.astype(float if cells.dtype.kind in "fiu" else object)
                    cells[is_gap] = None if self._gaps.get(k, np.nan) is None else np.nan
                values = cells
            columns[k] = values
        return columns
