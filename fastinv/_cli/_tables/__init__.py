"""Files of rows, read and written a block at a time."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path

from ..._support._atomic import atomic_write, require_no_input
from ._npy import NpyReader, npy_writer, npz_writer
from ._rows import MAX_SHEET_ROWS, Block, Layout, NoTable, Output, Reader, Wanted, Writer

__all__ = [
    "STANDARD",
    "Block",
    "Layout",
    "Output",
    "Reader",
    "Wanted",
    "file_of",
    "open_table",
    "open_writer",
    "require_fit",
]

STANDARD = Path("-")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_NOT_TEXT = {b"\xd0\xcf\x11\xe0": "an old or encrypted workbook", b"\x1f\x8b": "compressed"}
_SHEET = re.compile(r"(.*\.xls[xm]):([^:]+)", re.IGNORECASE)


def _file_and_sheet(path: Path) -> tuple[Path, str | None]:
    found = None if path.exists() else _SHEET.fullmatch(str(path))
    return (Path(found[1]), found[2]) if found else (path, None)


def file_of(path: Path | None) -> Path | None:
    """`book.xlsx:Sheet` is in the file `book.xlsx`."""
    return path and _file_and_sheet(path)[0]


def _reader(path: Path, name: str, sheet: str | None, layout: Layout, stack: ExitStack, wanted: Wanted) -> Reader:
    with path.open("rb") as file:
        magic = file.read(6)
    if magic == b"\x93NUMPY" or path.suffix.lower() == ".npy":
        return NpyReader(path, name, wanted)
    if magic.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        from ._parquet import ParquetReader

        return ParquetReader(path, name, wanted)
    if magic.startswith(b"PK\x03\x04"):
        from ._workbook import WorkbookReader

        return WorkbookReader(stack.enter_context(path.open("rb")), name, sheet, wanted, layout)
    if kind := next((kind for start, kind in _NOT_TEXT.items() if magic.startswith(start)), None):
        raise ValueError(f"{name} is {kind}; give the rows as CSV, TSV, .xlsx, .npy or Parquet")
    from ._text import TextReader

    return TextReader(path, name, wanted, layout)


@contextmanager
def open_table(path: Path | None, layout: Layout) -> Iterator[Callable[[Wanted], Reader]]:
    """Gives a reader for whichever columns are wanted, as often as it is asked."""
    if path is None:
        yield lambda _: NoTable()
        return
    with ExitStack() as stack:
        path, sheet = _file_and_sheet(path)
        name = "standard input" if path == STANDARD else str(path)
        if path == STANDARD or path.is_fifo() or path.is_char_device():
            # Each reader needs to look at the start twice, or at the end first.
            spool = stack.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(sys.stdin.buffer if path == STANDARD else stack.enter_context(path.open("rb")), spool)
            spool.flush()
            path = Path(spool.name)
        yield partial(_reader, path, name, sheet, layout, stack)


def require_fit(path: Path, reader: Reader, lines_per_row: int) -> None:
    """Refuses, before any work is done, a table whose answers the output cannot hold."""
    if path.suffix.lower() == ".xlsx" and lines_per_row * reader.count_rows() >= MAX_SHEET_ROWS:
        from ._workbook_writer import require_room

        # The quick count includes empty lines.
        for n_rows in accumulate(len(block.values) for block in reader):
            require_room(lines_per_row * n_rows)


@contextmanager
def open_writer(path: Path, inputs: list[Path | None]) -> Iterator[Writer]:
    """The output appears when the block ends without an error, and not before."""
    suffix = ".csv" if path == STANDARD else path.suffix.lower()
    if suffix not in (*_SEPARATORS, ".xlsx", ".parquet", ".npy", ".npz"):
        raise ValueError(
            f"cannot tell how to write {path}; end its name with .csv, .tsv, .xlsx, .parquet, .npz or .npy"
        )
    if path != STANDARD:
        require_no_input(path, map(file_of, inputs))
    with tempfile.TemporaryFile() if path == STANDARD else atomic_write(path) as file:
        if suffix in (".npy", ".npz"):
            writer = npy_writer(file) if suffix == ".npy" else npz_writer(file, path.parent)
        elif suffix == ".xlsx":
            from ._workbook_writer import workbook_writer

            writer = workbook_writer(file)
        else:
            from ._arrow_writers import parquet_writer, text_writer

            writer = parquet_writer(file) if suffix == ".parquet" else text_writer(file, _SEPARATORS[suffix])
        with writer as write:
            yield write
        if path == STANDARD:
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
