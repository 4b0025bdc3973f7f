"""Writes CSV, TSV and Parquet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ..._names import made_unique
from ._numbers import NUMBER
from ._rows import Output, Writer

_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"


def _table(output: Output) -> Any:
    """What the file had, then the answers, then a note on each row that could not be read."""
    block, answers = output.block, output.columns()
    notes = np.full(len(block.values), None)
    notes[list(block.notes)] = list(block.notes.values())
    given = [*block.carried, *zip(block.labels, block.values.T, strict=True)]
    names = [*answers, *made_unique(["note"], answers, "_")]
    names = made_unique([name for name, _ in given], names, "_given") + names
    columns = [*(column for _, column in given), *answers.values()]
    arrays = [
        pa.array(column, pa.string() if column.dtype.kind == "O" else None, from_pandas=True)
        if isinstance(column, np.ndarray)
        else column
        for column in columns
    ]
    return pa.Table.from_arrays([*arrays, pa.array(notes, pa.string())], names)


def _as_inert_text(column: Any) -> Any:
    """A spreadsheet shows text that follows an apostrophe as it is."""
    text = column.cast(pa.string())
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _for_text(name: str, column: Any) -> Any:
    if pa.types.is_floating(column.type):
        # float32's shortest digits would read back as another number in float64.
        return column.cast(pa.float64())
    try:
        return column if pa.types.is_integer(column.type) else _as_inert_text(column)
    except pa.ArrowException:
        raise ValueError(f"column {name!r} ({column.type}) cannot be written as text; write .parquet") from None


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
