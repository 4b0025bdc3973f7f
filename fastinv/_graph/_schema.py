"""What a network's inputs are besides numbers, and how a table's cells become rows of x."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._support._arrays import Array, Floats, numbers, whole_number
from .._support._containers import in_memory
from .._support._frames import Reader, by_name
from .._support._tensors import as_numpy
from ._levels import Label, Levels, is_missing

# For each categorical input, how often each unknown label was met.
Unknown = dict[int, Counter[Label]]


def _number(cell: Any, fill: float, otherwise: float) -> float:
    if is_missing(cell) or (isinstance(cell, str) and not cell.strip()):
        return fill
    try:
        return float(cell)
    except (TypeError, ValueError):
        return otherwise


def _filled(cells: Any, fill: float, otherwise: float = np.nan) -> Array:
    """A cell that holds something other than a number is not missing, and becomes `otherwise`."""
    array = np.asarray(as_numpy(cells))
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), fill, otherwise)
    if array.dtype.kind in "fiub":
        return np.where(np.isnan(array), fill, array) if np.isnan(array).any() else array
    return np.reshape([_number(cell, fill, otherwise) for cell in array.ravel().tolist()], array.shape)


@dataclass(frozen=True, eq=False)
class Schema:
    levels: Mapping[int, Levels] = field(default_factory=dict)  # of the categorical inputs, in their order
    fills: Mapping[int, float] = field(default_factory=dict)  # what the model puts in place of a missing number
    ignored: frozenset[int] = frozenset()  # of those, the ones that it drops, which may hold anything
    added: frozenset[int] = frozenset()  # by `then`: the model was not trained on them
    # For planning, which samples a box: a position between two levels blends them, where a user's would give NaN.
    blends: bool = False

    def __bool__(self) -> bool:
        return bool(self.levels or self.fills)

    def readers(self, unknown: Unknown | None = None) -> dict[int, Reader]:
        readers: dict[int, Reader] = {
            i: partial(_filled, fill=fill, otherwise=fill if i in self.ignored else np.nan)
            for i, fill in self.fills.items()
        }
        for i, levels in self.levels.items():
            counts = None if unknown is None else unknown.setdefault(i, Counter())
            readers[i] = partial(levels.positions, unknown=counts)
        return readers

    def read(
        self, values: Any, names: Sequence[str] | None, width: int, what: str, unknown: Unknown | None = None
    ) -> Any:
        """Frames, dicts and arrays of objects hold labels. An array of numbers holds positions, and is left alone."""
        if type(values) is np.ndarray and values.dtype.kind in "fiub":
            return values
        values, readers = in_memory(values, what, names, width), self.readers(unknown)
        if (read := by_name(values, names, width, what, readers)) is not values or not self:
            return read
        values = list(values.values()) if isinstance(values, Mapping) else values
        try:
            cells = np.asarray(as_numpy(values))
        except ValueError:
            return values
        if cells.dtype.kind not in "OUT" or cells.shape[-1:] != (width,):
            return values
        cells, number = np.asarray(values, object), partial(_filled, fill=np.nan)
        return np.stack([readers.get(i, number)(cells[..., i]) for i in range(width)], axis=-1)

    def with_gaps_filled(self, rows: Array) -> Floats:
        fills = np.full(rows.shape[1], np.nan)
        fills[list(self.fills)] = list(self.fills.values())
        return np.where(np.isnan(rows), fills, rows)

    def hold_levels(self, rows: Array) -> Array:
        """For each row, whether every category holds the position of a level."""
        return np.asarray(np.all([levels.are_positions(rows[:, i]) for i, levels in self.levels.items()], axis=0))

    def rearranged(self, inputs: Sequence[int | Levels]) -> "Schema":
        """For other inputs, each an old one or a new category."""
        levels = {k: self.levels.get(i) if isinstance(i, int) else i for k, i in enumerate(inputs)}
        kept = {i: k for k, i in enumerate(inputs) if isinstance(i, int)}
        fills = {kept[i]: fill for i, fill in self.fills.items() if i in kept}
        ignored, added = (frozenset(kept[i] for i in own if i in kept) for own in (self.ignored, self.added))
        return Schema({k: own for k, own in levels.items() if own}, fills, ignored, added)

    def stored(self) -> dict[str, Any]:
        categories = [[i, list(levels.labels), levels.fill] for i, levels in self.levels.items()]
        fills = list(map(list, self.fills.items()))
        header = {"categories": categories, "fills": fills, "ignored": sorted(self.ignored)} if self else {}
        return header | ({"added": sorted(self.added)} if self.added else {})

    @staticmethod
    def restored(header: Mapping[str, Any], width: int) -> "Schema":
        def place(i: object) -> int:
            return whole_number(i, "the place of an input", 0, width - 1)

        try:
            levels = {place(i): Levels(labels, fill) for i, labels, fill in header.get("categories", ())}
        except ValueError as error:
            raise ValueError(f"a category is damaged: {error}") from None
        fills = {place(i): float(numbers(fill, "a missing value's number")) for i, fill in header.get("fills", ())}
        ignored, added = (frozenset(map(place, header.get(key, ()))) for key in ("ignored", "added"))
        return Schema(dict(sorted(levels.items())), fills, ignored, added)
