"""Missing values: what a model makes of them, and a training table that holds some."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ..._graph._levels import Levels
from ..._graph._network import Network, blending, described_unknown, input_rows, input_units, schema_of, with_schema
from ..._graph._schema import Schema, Unknown
from ..._support._arrays import Array, Floats, numbers
from ..._support._containers import in_memory
from ..._support._frame_kinds import frame_of
from ..._support._frames import column_places, is_unlabelled
from ..._support._names import numbered
from ._columns import RawColumns

_BASE_ROWS, _COLUMNS_AT_ONCE = 3, 128
_SIZES, _ZOOMS = np.geomspace(1e-12, 1e15, 200), 8


def _is_numbers(cells: Array) -> bool:
    try:
        return cells.dtype.kind in "fiubO" and not np.isinf(numbers(cells, "a column")).any()
    except (TypeError, ValueError):
        return False


def _cells(data: Any, names: Any, width: int, k: int) -> Array:
    if frame := frame_of(data):
        return frame.cells(column_places(frame, names, width, "data")[k])
    return np.asarray(data, object).reshape(-1, width)[:, k]


def holds_text(data: Any, names: Any, width: int, k: int) -> bool:
    """Or dates, or whatever else is no number. So does a column that the data leaves out."""
    frame = frame_of(data := in_memory(data, "data", None if names is None else list(names), width))
    if frame and names is not None:
        labels = list(map(str, frame.labels))
        return names[k] not in labels or not _is_numbers(frame.cells(labels.index(names[k])))
    is_table = bool(frame) or np.shape(data)[1:] == (width,)
    return is_table and not _is_numbers(_cells(data, None, width, k))


def _with_gaps(predict: Callable[[Floats], Any], base: Floats, columns: list[int]) -> dict[int, Floats]:
    """The predictions for the base rows with each column missing in turn, where the model allows that."""
    if len(columns) <= _COLUMNS_AT_ONCE:
        rows = np.where(np.arange(base.shape[1]) == np.array(columns)[:, None, None], np.nan, base)
        try:
            y = np.reshape(predict(rows.reshape(-1, base.shape[1])), (len(columns), len(base), -1))
            return dict(zip(columns, y, strict=True))
        except (ValueError, TypeError):
            if len(columns) <= 1:
                return {}
    half = len(columns) // 2
    return _with_gaps(predict, base, columns[:half]) | _with_gaps(predict, base, columns[half:])


def _root(of: Callable[[Floats], Floats], wanted: float) -> float | None:
    """Of a monotone function, which may have no value in places."""
    grid = np.concatenate([-_SIZES[::-1], [0], _SIZES])
    for _ in range(_ZOOMS):
        misses = of(grid) - wanted
        if not len(crossings := np.flatnonzero(misses[:-1] * misses[1:] <= 0)):
            return None
        grid = np.linspace(grid[crossings[0]], grid[crossings[0] + 1], 257)
    return float(grid[128])


def _unbent_statistics(raw: RawColumns, base: Floats) -> Iterator[tuple[int, float]]:
    """For an imputer after a curve, the raw values that the curve takes to its statistics."""
    for values, statistics in raw.bent:
        if not values.elements.varies.any():
            continue
        curves, inputs = blending(sym.network_of([values])), np.arange(len(base))
        spoils = np.isnan(curves(np.where(inputs[:, None] == inputs, np.nan, base))) & ~np.isnan(curves(base))
        for output in np.flatnonzero(spoils.sum(axis=0) == 1).tolist():
            i = int(spoils[:, output].argmax())
            if (root := _root(partial(_along, curves, base, i, output), float(statistics[output]))) is not None:
                yield raw.kept[i], root


def _along(network: Network, base: Floats, i: int, output: int, values: Floats) -> Floats:
    return network(np.where(np.arange(len(base)) == i, values[:, None], base))[:, output]


def with_fills(
    network: Network, raw: RawColumns, unused: set[int], predict: Callable[[Floats], Any], precision: float
) -> Network:
    """A missing value stands for a number or a level only where the model's own predictions show that it does."""
    schema, units = schema_of(network), input_units(network)
    raw.statistics = dict(_unbent_statistics(raw, np.abs(units.offset) + np.abs(units.scale))) | raw.statistics
    trials = {
        i: np.array([raw.statistics.get(k, units.offset[i])])
        for i, k in enumerate(raw.kept)
        if k in raw.statistics or k in unused
    }
    for i, levels in schema.levels.items():
        trials[i] = np.arange(len(levels) * (raw.takes_gaps and None not in levels.labels), dtype=float)
    if not (trials := {i: values for i, values in trials.items() if len(values)}):
        return network
    base = np.tile([raw.statistics.get(k, units.offset[i]) for i, k in enumerate(raw.kept)], (_BASE_ROWS, 1))
    base += np.abs(units.scale) * np.random.default_rng(0).uniform(0.1, 0.5, base.shape)
    for i, levels in schema.levels.items():
        base[:, i] = np.arange(_BASE_ROWS) % len(levels)
    fills, categories = {}, dict(schema.levels)
    for i, theirs in _with_gaps(predict, base, list(trials)).items():
        rows = np.where(np.arange(network.n_inputs) == i, trials[i][:, None, None], base)
        ours = network(rows.reshape(-1, network.n_inputs)).reshape(len(rows), *theirs.shape)
        misses = np.nan_to_num(np.abs(ours - theirs).max(axis=(1, 2)), nan=np.inf)
        if misses.min() <= max(1e-9, 100 * precision) * np.abs(theirs).max():
            if i in categories:
                categories[i] = Levels(categories[i].labels, int(misses.argmin()))
            else:
                fills[i] = float(trials[i][0])
    return with_schema(network, Schema(categories, fills, frozenset(i for i in fills if raw.kept[i] in unused)))


def _typical(column: Floats, is_category: bool) -> float:
    known = column[~np.isnan(column)]
    if not len(known):
        return 0.0
    return float(np.bincount(known.astype(np.intp)).argmax() if is_category else np.median(known))


def training_rows(network: Network, raw: RawColumns, data: Any) -> Any:
    """Rows of x, from a table as the model takes it. A gap that no one number stands for gets a typical one."""
    schema, width = schema_of(network), len(raw.names)
    if not (schema or raw.takes_gaps or len(raw.kept) < width):
        return data
    frame = frame_of(data := in_memory(data, "data", raw.names, width))
    # The labels of a model that was fitted on an array are only positions, and say nothing of a frame's.
    has_names = bool(network.input_names) and raw.names != numbered("x", width)
    labels = set(map(str, frame.labels)) if frame and not is_unlabelled(frame.labels) else set()
    is_named = bool(labels) and (has_names or set(network.input_names or [None]) <= labels)
    shape = (len(frame.labels),) if frame else np.shape(data)[1:]
    if not is_named and shape == (width,) and (schema.levels or len(raw.kept) < width):
        data = np.column_stack([_cells(data, None, width, k).astype(object) for k in raw.kept])
    unknown: Unknown = {}
    rows = schema.with_gaps_filled(input_rows(network, data, "data", unknown)[0])
    is_kept = np.ones(len(rows), bool)
    for i, column in enumerate(rows.T):
        if set(unknown.get(i, ())) - {None}:
            is_kept &= ~np.isnan(column)
        elif raw.takes_gaps or i in schema.levels:
            column[np.isnan(column)] = _typical(column, i in schema.levels)
    if not is_kept.all():
        strange = {i: type(counts)(filter(lambda label: label is not None, counts)) for i, counts in unknown.items()}
        fault = next(iter(described_unknown(network, strange)))
        warnings.warn(f"left out {np.sum(~is_kept):,} rows of the data: {fault}", stacklevel=5)
    return rows[is_kept]
