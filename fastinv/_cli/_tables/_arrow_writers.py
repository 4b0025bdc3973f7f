"""Writes CSV, TSV and Parquet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ..._support._names import made_unique
from ._numbers import SPREADSHEET_NUMBER
from ._rows import Output, Writer, cell_text

_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"


def named_columns(output: Output) -> dict[str, Any]:
    """What the file had, then the answers, then a note on each row that could not be read."""
    block, answers = output.block, output.columns()
    n_rows = len(block.values)
    notes = pa.array(map(block.notes.get, range(n_rows)), pa.string()) if block.notes else pa.nulls(n_rows, pa.string())
    given = [*block.carried, *((name, block.cells.get(k, block.values[:, k])) for k, name in enumerate(block.labels))]
    names = [*answers, *made_unique(["note"], answers, "_")]
    names = made_unique([name for name, _ in given], names, "_given") + names
    return dict(zip(names, [*(column for _, column in given), *answers.values(), notes], strict=True))


def as_arrow(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype.kind != "O":
        return pa.array(column, from_pandas=True)
    try:
        return pa.array(column, pa.string())
    except (pa.ArrowTypeError, pa.ArrowInvalid):  # a sheet's column may mix numbers, dates and text
        return pa.array(map(cell_text, column), pa.string())


def _table(output: Output) -> Any:
    return pa.table({name: as_arrow(column) for name, column in named_columns(output).items()})


def as_text(name: str, column: Any) -> Any:
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        raise ValueError(f"column {name!r} ({column.type}) cannot be written as text; write .parquet") from None
    # Arrow gives a duration as a bare count of its unit.
    return pc.binary_join_element_wise(text, column.type.unit, " ") if pa.types.is_duration(column.type) else text


def _as_inert_text(text: Any) -> Any:
    """A spreadsheet shows text that follows an apostrophe as it is."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, SPREADSHEET_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _for_text(name: str, column: Any) -> Any:
    if pa.types.is_floating(column.type):
        # float32's shortest digits would read back as another number in float64.
        return column.cast(pa.float64())
    return column if pa.types.is_integer(column.type) else _as_inert_text(as_text(name, column))


@contextmanager
def text_writer(file: IO[bytes], separator: str) -> Iterator[Writer]:
    def write(output: Output) -> None:
        table = _table(output)
        names = _as_inert_text(pa.array(table.column_names)).to_pylist()
        table = pa.Table.from_arrays(list(map(_for_text, table.column_names, table.columns)), names)
        pyarrow.csv.write_csv(
            table, file, pyarrow.csv.WriteOptions(include_header=file.tell() == 0, delimiter=separator)
        )

    yield write


@contextmanager
def parquet_writer(file: IO[bytes]) -> Iterator[Writer]:
    with ExitStack() as stack:
        writers: list[Any] = []

        def write(output: Output) -> None:
            table = _table(output)
            if not writers:
                texts = [field.name for field in table.schema if pa.types.is_string(field.type)]
                writers.append(stack.enter_context(pq.ParquetWriter(file, table.schema, use_dictionary=texts)))
            writers[0].write_table(table)

        yield write
