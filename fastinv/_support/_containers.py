"""Brings whatever has labels into a few forms: a frame in memory, a pandas Series or a dict."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np

from ._frame_kinds import is_instance
from ._names import listing, loose, numbered

_NUMBERS = frozenset({type(None), bool, int, float, np.float64, np.float32})
_AS_THEY_ARE = _NUMBERS | {str, list, tuple, dict}
_LISTS_OF_COLUMNS = ("columns", "column_names", "colnames", "__dataframe__")


def is_plain(values: object) -> bool:
    """A quick look at the commonest arguments. If it is true, there are no labels anywhere within."""
    if type(values) is np.ndarray:
        return values.dtype.names is None
    if type(values) is tuple or type(values) is list:
        return _NUMBERS.issuperset(map(type, values)) or (len(values) == 2 and all(map(is_plain, values)))
    return type(values) in _NUMBERS


def is_series(values: object) -> bool:
    return is_instance(values, "pandas", "Series")


def is_pandas(values: object) -> bool:
    return is_instance(values, "pandas", "Series", "DataFrame")


def is_xarray(values: object) -> bool:
    return is_instance(values, "xarray", "DataArray", "Dataset")


def is_keyed(values: Any) -> bool:
    """Whether it is a dict, or a Series that stands for one."""
    if isinstance(values, Mapping):
        return True
    return is_series(values) and values.index.dtype.kind in "OU" and any(isinstance(key, str) for key in values.index)


def items_of(row: Any) -> list[tuple[Any, Any]] | None:
    """The labels and values of a dict, a Series, a named tuple or a record."""
    if isinstance(row, Mapping) or is_series(row):
        return list(row.items())
    labels = row.dtype.names if isinstance(row, np.void) else getattr(row, "_fields", None)
    return list(zip(labels, row, strict=True)) if labels else None


def _has_labels(kind: type) -> bool:
    return issubclass(kind, np.void) or any(hasattr(kind, mark) for mark in ("keys", "_fields", "coords"))


def as_records(values: Any, what: str) -> Any:
    """A list of labelled rows as a structured array. Anything else is returned as it is."""
    if type(values) not in (list, tuple) or not any(map(_has_labels, set(map(type, values)))):
        return values
    listed = [items_of(in_memory(row, what)) or [] for row in values]
    rows = [{str(label): cell for label, cell in items} for items in listed]
    if not rows[0] or any(
        row.keys() != rows[0].keys() or len(row) < len(own) for row, own in zip(rows, listed, strict=True)
    ):
        raise ValueError(f"{what}: every row of the list must have the same labels, each of them once")
    columns = [np.fromiter((row[label] for row in rows), object, len(rows)) for label in rows[0]]
    typed = [np.array(own.tolist()) if all(isinstance(cell, Real) for cell in own) else own for own in columns]
    return np.rec.fromarrays(typed, [(label, own.dtype) for label, own in zip(rows[0], typed, strict=True)])


def known_labels(names: Sequence[str] | None, width: int) -> set[str]:
    return {*map(loose, names or ()), *numbered("x", width), *numbered("y", width)}


def best_coordinate(array: Any, dimension: Hashable, known: set[str]) -> tuple[int, Any]:
    """How many of the known names label a dimension, and the coordinate that has them."""
    along = [coordinate for coordinate in array.coords.values() if coordinate.dims == (dimension,)]
    # Dates or a million counted rows are not worth comparing as text.
    along = [own.to_index() for own in along if own.dtype.kind in "OUT" or len(own) <= len(known)]
    counts = [(len(known.intersection(map(loose, map(str, labels)))), labels) for labels in along]
    return max(counts, key=lambda pair: pair[0], default=(0, None))


def _from_data_array(array: Any, known: set[str], what: str, rows: Hashable) -> Any:
    """The columns lie along the dimension that has their names, or else along the last that is not `rows`."""
    if array.ndim not in (1, 2):
        return array
    counts, labels = zip(*(best_coordinate(array, dimension, known) for dimension in array.dims), strict=True)
    if array.ndim == 1:
        return array.to_pandas().set_axis(labels[0]) if counts[0] else array.to_pandas()
    first, last = array.dims
    is_transposed = counts[0] > counts[1] or (counts[0] == counts[1] and last == rows)
    is_first_labelled = first in array.indexes and last not in array.indexes
    if array.shape[0] == array.shape[1] > 1 and is_first_labelled and not any(counts) and rows not in array.dims:
        raise ValueError(
            f"{what}: cannot tell whether {first!r} or {last!r} holds the columns; label it with the network's names"
        )
    frame, along = (array.transpose() if is_transposed else array).to_pandas(), 0 if is_transposed else 1
    return frame.set_axis(labels[along], axis=1) if counts[along] else frame


def _from_dataset(dataset: Any, known: set[str], width: int, what: str) -> Any:
    """With fewer variables than columns it is a dict, which may leave some out."""
    variables = [name for name in dataset.variables if loose(str(name)) in known] or list(dataset.data_vars)
    dimensions = {dimension for name in variables for dimension in dataset[name].dims}
    if len(dimensions) > 1:
        raise ValueError(
            f"{what}: each variable is a column, so they must lie along one dimension, but have "
            f"{listing(sorted(map(str, dimensions)))}; stack those, or pass one variable"
        )
    dataset = dataset.drop_dims(set(dataset.dims) - dimensions)
    if len(dataset.data_vars) < width and len(variables) < width:
        return {name: own.to_pandas() for name, own in dataset.data_vars.items()}
    if not dimensions:
        return sys.modules["pandas"].Series({name: own.item() for name, own in dataset.compute().variables.items()})
    frame = dataset.reset_coords().to_dataframe()
    return frame.drop(columns=[name for name in frame.index.names if name in frame.columns])


def _from_arrow(table: Any) -> Any:
    """The labels that pandas gave its rows still count."""
    has_index = any(isinstance(entry, str) for entry in (table.schema.pandas_metadata or {}).get("index_columns", ()))
    return table.to_pandas() if has_index and find_spec("pandas") else table


def _from_other(values: Any, what: str) -> Any:
    if is_instance(values, "pyarrow", "RecordBatchReader"):
        raise TypeError(f"{what}: a stream of batches can be read only once; pass its read_all()")
    has_index = hasattr(values, "loc")
    if not (has_index or any(hasattr(values, name) for name in _LISTS_OF_COLUMNS)):
        return values
    if hasattr(values, "__arrow_c_stream__") and not has_index:
        import pyarrow

        return _from_arrow(pyarrow.table(values))
    raise TypeError(
        f"{what}: cannot match the labels of a {type(values).__name__}; pass a pandas, Polars or Arrow table"
    )


def in_memory(values: Any, what: str, names: Sequence[str] | None = None, width: int = 0, rows: Hashable = None) -> Any:
    """What has no labels is returned as it is, and what has labels that cannot be read is refused.

    The columns' `names` and `width`, and the name of the dimension of `rows`, tell how xarray's objects are laid out.
    """
    if type(values) in _AS_THEY_ARE:
        return values
    if isinstance(values, np.ndarray):
        return values[()] if values.dtype.names and not values.ndim else values
    if is_pandas(values) or is_instance(values, "polars", "DataFrame") or isinstance(values, tuple):
        return values
    if is_instance(values, "xarray", "DataArray"):
        return _from_data_array(values, known_labels(names, width), what, rows)
    if is_instance(values, "xarray", "Dataset"):
        return _from_dataset(values, known_labels(names, width), width, what)
    if is_instance(values, "dask.dataframe", "DataFrame", "Series"):
        return values.compute()
    if is_instance(values, "polars", "LazyFrame"):
        return values.collect()
    if is_instance(values, "polars", "Series"):
        return values.struct.unnest() if values.dtype == sys.modules["polars"].Struct else values
    if is_instance(values, "pyarrow", "Table", "RecordBatch"):
        return _from_arrow(sys.modules["pyarrow"].table(values))
    return values if isinstance(values, Mapping) else _from_other(values, what)
