"""Columns that hold a category's labels, and cells that are missing where the model fills them in."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..._graph._levels import Levels, is_missing
from ..._support._arrays import Array
from ._rows import Block, Choice, Wanted

GAPS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "<na>"}


def _is_gap(cell: Any) -> bool:
    return is_missing(cell) or (isinstance(cell, str) and cell.strip().casefold() in GAPS)


def _positions(cells: list[Any], levels: Levels) -> Array:
    @cache
    def position(cell: Any) -> float:
        # An apostrophe is how a table that was written here keeps a label from being taken for a formula.
        readings = [cell, cell.removeprefix("'") if isinstance(cell, str) else cell, None if _is_gap(cell) else cell]
        return next((found for found in map(levels.position, readings) if not np.isnan(found)), np.nan)

    try:
        return np.fromiter(map(position, cells), np.float64, len(cells))
    except TypeError:  # Parquet's cells may be lists
        return np.full(len(cells), np.nan)


def read_block(values: Array, wanted: Wanted, choice: Choice, column: Callable[[int], Any]) -> Block:
    """Mends the `values` that are more than plain numbers. `column` gives any of the table's as the file has it."""
    block = Block(values, choice.labels, [(choice.names[k], column(k)) for k in choice.carried], levels=wanted.levels)
    block.places = [*choice.carried, *choice.places]
    for k, levels in wanted.levels.items():
        block.cells[k] = column(choice.places[k])
        values[:, k] = _positions(block.cells[k].tolist(), levels)
    for k, fill in wanted.fills.items():
        rows = np.flatnonzero(np.isnan(values[:, k]))
        values[rows[list(map(_is_gap, column(choice.places[k]).take(rows).tolist()))], k] = fill
    return block
