"""One way to read the frames of pandas, Polars, Arrow and NumPy. None of their libraries is imported for it."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support._lazy import cached_property

_FEW_ROWS = 1000


@lru_cache(maxsize=1024)
def _is_subclass(kind: type, module: str, classes: tuple[str, ...]) -> bool:
    library = sys.modules.get(module)
    return library is not None and issubclass(kind, tuple(getattr(library, name, ()) for name in classes))


def is_instance(values: object, module: str, *classes: str) -> bool:
    """A library that nobody has imported has made no object."""
    kind: type = type(values)
    return _is_subclass(kind, module, classes)


def _number(cell: Any) -> float:
    # Python reads "2020_01" as a number, and NumPy a date as a count of its unit.
    if isinstance(cell, np.datetime64 | np.timedelta64) or (isinstance(cell, str) and "_" in cell):
        return np.nan
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def each_cell(read: Callable[[Any], float], cells: list[Any]) -> NDArray[np.float64]:
    """Reads each distinct cell once."""
    with suppress(TypeError):  # a cell holds a list or the like
        read = {cell: read(cell) for cell in set(cells)}.__getitem__
    return np.fromiter(map(read, cells), np.float64, len(cells))


def _as_floats(cells: NDArray[Any]) -> NDArray[Any]:
    if cells.dtype.kind in "fiub" and cells.ndim == 1:
        return cells.astype(np.float32 if cells.dtype.char in "fe" else np.float64, copy=False)
    flat = cells.tolist()
    if {float, bool, type(None)}.issuperset(map(type, flat)):
        return cells.astype(np.float64)
    return each_cell(_number, flat)


class Frame(ABC):
    def __init__(self, data: Any) -> None:
        self.data = data

    @cached_property
    def labels(self) -> list[Any]:
        return list(self.data.columns)

    @abstractmethod
    def kind(self, place: int) -> str:
        """NumPy's letter for a column's type: "f" for any numbers, "b" for flags, "M" for any times, or else "O"."""

    @abstractmethod
    def cells(self, place: int) -> NDArray[Any]:
        """One column as it stands."""

    @abstractmethod
    def rows(self, chosen: NDArray[Any]) -> Any:
        """Of the same library, and sharing no memory with this frame."""

    @abstractmethod
    def columns(self, places: list[int]) -> Any:
        """Of the same library."""

    def copy(self) -> Any:
        return self.rows(np.arange(len(self.data)))

    def lone_row(self) -> tuple[NDArray[Any], Any] | None:
        """Of a frame with one row, its values and a copy; if those are float64, and only its columns have names."""
        return None

    def as_pandas(self) -> Any:
        return self.data

    def numbers(self, place: int, what: str) -> NDArray[Any]:
        """A cell that holds no number becomes NaN, and so marks its row alone."""
        if self.kind(place) == "M":
            raise ValueError(
                f"{what}: column {self.labels[place]!r} holds times, and the model's unit for them is unknown; "
                "convert it to numbers in that unit"
            )
        return self._floats(place)

    def _floats(self, place: int) -> NDArray[Any]:
        return _as_floats(self.cells(place))

    def joined(self, labels: list[Any], columns: dict[str, NDArray[Any]]) -> Any:
        """Its own columns under these labels, and then the others."""
        import pandas

        own = self.as_pandas()
        return pandas.concat([own.set_axis(labels, axis=1), pandas.DataFrame(columns, index=own.index)], axis=1)


def _letter(dtype: Any) -> str:
    return {"f": "f", "i": "f", "u": "f", "b": "b", "m": "M", "M": "M"}.get(dtype.kind, "O")


class _Pandas(Frame):
    @cached_property
    def _columns(self) -> list[Any]:
        # A Series takes as long to make as thousands of values take to copy.
        if len(self.data) <= _FEW_ROWS and set(self.data.dtypes) == {np.dtype(np.float64)}:
            return list(self.data.to_numpy().T)
        return [column for _, column in self.data.items()]

    def kind(self, place: int) -> str:
        dtype = self._columns[place].dtype
        stored = dtype.categories.dtype if is_instance(dtype, "pandas", "CategoricalDtype") else dtype
        return "M" if is_instance(stored, "pandas", "PeriodDtype") or _letter(stored) == "M" else _letter(dtype)

    def cells(self, place: int) -> NDArray[Any]:
        return np.asarray(self._columns[place])

    def rows(self, chosen: NDArray[Any]) -> Any:
        # Asked for all rows in their order, pandas would share the values and the index.
        return _Pandas(self.data.take(chosen)).copy()

    def copy(self) -> Any:
        copied = self.data.copy()
        # A range has no memory to share.
        if not is_instance(copied.index, "pandas", "RangeIndex"):
            copied.index = copied.index.copy(deep=True)
        return copied

    def lone_row(self) -> tuple[NDArray[Any], Any] | None:
        values, index = self.data.to_numpy(), self.data.index
        return (values, self.copy()) if values.dtype == np.float64 and index.names == [None] else None

    def columns(self, places: list[int]) -> Any:
        return self.data.iloc[:, places]


class _Polars(Frame):
    def kind(self, place: int) -> str:
        dtype = self.data.to_series(place).dtype
        is_flag = dtype == sys.modules["polars"].Boolean
        return "f" if dtype.is_numeric() else "b" if is_flag else "M" if dtype.is_temporal() else "O"

    def cells(self, place: int) -> NDArray[Any]:
        return np.asarray(self.data.to_series(place).to_numpy())

    def _floats(self, place: int) -> NDArray[Any]:
        column, polars = self.data.to_series(place), sys.modules["polars"]
        if column.dtype.is_nested() or column.dtype == polars.Object:
            return super()._floats(place)
        column = column if self.kind(place) in "fb" else column.cast(polars.String).str.strip_chars()
        return np.asarray((column if column.dtype.is_float() else column.cast(polars.Float64, strict=False)).to_numpy())

    def rows(self, chosen: NDArray[Any]) -> Any:
        return self.data[chosen]

    def columns(self, places: list[int]) -> Any:
        return self.data[:, places]

    def lone_row(self) -> tuple[NDArray[Any], Any] | None:
        polars, rows = sys.modules["polars"], self.data.rows()
        if set(self.data.dtypes) != {polars.Float64} or None in rows[0]:
            return None
        return np.array(rows), polars.DataFrame(rows, self.labels, orient="row")

    def joined(self, labels: list[Any], columns: dict[str, NDArray[Any]]) -> Any:
        typed = {name: column.tolist() if column.dtype == object else column for name, column in columns.items()}
        added = sys.modules["polars"].DataFrame(typed, strict=False)
        return self.data.rename(dict(zip(self.labels, labels, strict=True))).hstack(added)


def arrow_type(field: Any) -> Any:
    """That of its values, however they are encoded."""
    return field.type.value_type if sys.modules["pyarrow"].types.is_dictionary(field.type) else field.type


def arrow_kind(field: Any) -> str:
    """As `Frame.kind` has it."""
    types, stored = sys.modules["pyarrow"].types, arrow_type(field)
    # Until pandas registers its types, Arrow keeps their names beside a column of integers.
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    if types.is_temporal(stored) or getattr(stored, "extension_name", extension) == "pandas.period":
        return "M"
    is_number = types.is_floating(stored) or types.is_integer(stored) or types.is_decimal(stored)
    return "f" if is_number else "b" if types.is_boolean(stored) else "O"


class _Arrow(Frame):
    @cached_property
    def labels(self) -> list[Any]:
        return list(self.data.column_names)

    def kind(self, place: int) -> str:
        return arrow_kind(self.data.field(place))

    def cells(self, place: int) -> NDArray[Any]:
        return np.asarray(self.data.column(place).cast(arrow_type(self.data.field(place))).to_numpy())

    def rows(self, chosen: NDArray[Any]) -> Any:
        return self.data.take(chosen)

    def columns(self, places: list[int]) -> Any:
        return self.data.select(places)

    def as_pandas(self) -> Any:
        # A range that pandas left in the metadata knows nothing of rows that were sorted or picked since.
        return self.data.to_pandas().reset_index(drop=True)


class _Structured(Frame):
    @cached_property
    def labels(self) -> list[Any]:
        return list(self.data.dtype.names)

    def kind(self, place: int) -> str:
        return _letter(self.data.dtype[place])

    def cells(self, place: int) -> NDArray[Any]:
        column = self.data[self.labels[place]]
        cells = np.char.decode(np.asarray(column), errors="replace") if column.dtype.kind == "S" else np.asarray(column)
        gap: Any = np.nan if cells.dtype.kind in "fiub" else None
        return np.where(column.mask, gap, cells) if np.ma.is_masked(column) else cells

    def rows(self, chosen: NDArray[Any]) -> Any:
        return self.data[chosen]

    def columns(self, places: list[int]) -> Any:
        return self.data[[self.labels[place] for place in places]]

    def as_pandas(self) -> Any:
        import pandas

        columns = {label: self.cells(place) for place, label in enumerate(self.labels)}
        return pandas.DataFrame({label: cells if cells.ndim == 1 else list(cells) for label, cells in columns.items()})


def frame_of(values: Any) -> Frame | None:
    if isinstance(values, list | tuple | dict | float):
        return None
    if isinstance(values, np.ndarray):
        return _Structured(values) if values.dtype.names and values.ndim == 1 else None
    if is_instance(values, "pandas", "DataFrame"):
        return _Pandas(values)
    if is_instance(values, "polars", "DataFrame"):
        return _Polars(values)
    return _Arrow(values) if is_instance(values, "pyarrow", "Table") else None
