"""Reads Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ..._graph._storage import check_expansion
from ..._support._lazy import cached_property
from ..._support._names import find_columns, listing
from ..._support._optional import needed
from ._header import SNIFFED_LINES, Dialect, Record, shape_of, with_names
from ._labels import read_block
from ._numbers import decimal_mark, parse_numbers
from ._rows import MAX_SHEET_ROWS, Block, Layout, Wanted, cell_text
from ._sheet_cells import GENERAL

_CELLS_PER_BLOCK = 2**18
_Row = tuple[list[Any], list[str]]  # the cells' values, and their number formats


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # They concern styles and extensions, which are not used.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise ValueError(f"cannot read {name} as an .xlsx workbook: {error}") from None


def _is_formula(value: object) -> bool:
    return value.startswith("=") if isinstance(value, str) else type(value).__name__.endswith("Formula")


def _format_of(cell: Any) -> str:
    try:
        return cell.number_format or GENERAL
    except IndexError:  # some programs name a style that they do not write
        return GENERAL


class _Book:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        with _reading(name), zipfile.ZipFile(file) as archive:
            check_expansion(archive, file.seek(0, 2))
        self._written = self._load(data_only=False)
        self.sheets = {sheet.title: sheet for sheet in self._written.worksheets}
        self.stated_rows = {title: sheet.max_row or 0 for title, sheet in self.sheets.items()}

    def _load(self, data_only: bool) -> Any:
        openpyxl = needed("openpyxl", "reading a workbook")
        with _reading(self._name):
            return openpyxl.load_workbook(self._file, read_only=True, data_only=data_only, keep_links=False)

    @cached_property
    def _computed(self) -> Any:
        return self._load(data_only=True)

    def rows(self, title: str, size: int, first: int = 1, width: int | None = None) -> Iterator[list[_Row]]:
        """Blocks of a sheet's rows, of which only the last is short."""
        rows = self._values(title, first, width)
        for start in range(first - 1, MAX_SHEET_ROWS + 1, size):
            with _reading(self._name):
                block = list(islice(rows, size))
            if start + len(block) > MAX_SHEET_ROWS:
                raise ValueError(f"{self._name}: sheet {title!r} goes past Excel's limit of {MAX_SHEET_ROWS:,} rows")
            yield block
            if len(block) < size:
                return

    def _values(self, title: str, first: int, width: int | None) -> Iterator[_Row]:
        def cells(book: Any, start: int) -> Iterator[tuple[int, Any]]:
            # Some programs state a wrong size, which would cut the sheet short.
            book[title].reset_dimensions()
            return enumerate(book[title].iter_rows(start, max_col=width), start)

        results = None
        for number, written in cells(self._written, first):
            row = [cell.value for cell in written]
            if any(map(_is_formula, row)):
                results = results or cells(self._computed, number)
                saved = next(found for at, found in results if at == number)
                # A formula that was never computed stays as text, so that its row is marked and not skipped.
                row = [
                    getattr(value, "text", value) if cell.value is None and cell.data_type == "n" else cell.value
                    for value, cell in zip(row, saved, strict=True)
                ]
            yield row, [_format_of(cell) for cell in written]


@dataclass(frozen=True)
class _Table:
    sheet: str
    margin: int  # empty columns on the left
    shape: Dialect
    is_named: bool


class WorkbookReader:
    def __init__(self, file: IO[bytes], name: str, sheet: str | None, wanted: Wanted, layout: Layout) -> None:
        self._book, self._name, self._wanted, self._layout = _Book(file, name), name, wanted, layout
        self._mark, titles = layout.decimal, list(self._book.sheets)
        if sheet is not None:
            titles = [titles[find_columns(titles, [sheet], f"the sheets of {name}")[0]]]
        elif len(titles) > 1:
            titles = [title for title in titles if self._book.sheets[title].sheet_state == "visible"]
        self._table = self._only_table(titles)
        self.remarks = [f"{name}: read the sheet {self._table.sheet!r}"] * (len(titles) > 1)
        self.choice = self._table.shape.choice
        self.remarks += self.choice.remarks

    def _only_table(self, titles: list[str]) -> _Table:
        tables, faults = [], []
        for title in titles:
            rows = [row for row, _ in next(self._book.rows(title, SNIFFED_LINES + (self._layout.header or 0)))]
            try:
                tables += self._table_in(rows, title, f"{self._name}:{title}" if len(titles) > 1 else self._name)
            except ValueError as error:
                faults.append(str(error))
        tables = [table for table in tables if table.is_named] or tables
        if len(tables) > 1:
            raise ValueError(
                f"{self._name}: the sheets {listing(table.sheet for table in tables)} could each hold the "
                f"{self._wanted.side}; name one, as in {f'{self._name}:{tables[0].sheet}'!r}"
            )
        if not tables:
            raise ValueError(". ".join(faults[:3]) or f"{self._name} is empty")
        return tables[0]

    def _table_in(self, rows: list[list[Any]], title: str, where: str) -> list[_Table]:
        texts = [[cell_text(cell) or "" for cell in row] for row in rows]
        used = {k for row in texts for k, cell in enumerate(row) if cell.strip()}
        if not used:
            return []
        margin, end = min(used), max(used) + 1
        records = [Record(n, n, (row + [""] * end)[margin:end]) for n, row in enumerate(texts, 1)]
        records = [record for record in records if record.n_filled]
        shape = shape_of(records, self._wanted, self._layout.header, "", where)
        return [_Table(title, margin, shape, with_names(records, self._wanted) is not None)]

    def count_rows(self) -> int:
        return max(0, self._book.stated_rows[self._table.sheet] - self._table.shape.n_skipped)

    def __iter__(self) -> Iterator[Block]:
        shape, margin = self._table.shape, self._table.margin
        size = max(1, min(self._wanted.rows_per_block, _CELLS_PER_BLOCK // (margin + len(shape.header))))
        start = shape.n_skipped + 1
        for rows in self._book.rows(self._table.sheet, size, start, margin + len(shape.header)):
            kept = [k for k, (row, _) in enumerate(rows) if any(str(c).strip() for c in row if c is not None)]
            # One stray cell far down leaves a million empty rows above it.
            if kept or start == shape.n_skipped + 1:
                both = np.array([rows[k] for k in kept], object).reshape(len(kept), 2, margin + len(shape.header))
                cells, formats = both[:, :, margin:].swapaxes(0, 1)
                yield replace(self._block(cells, start + np.array(kept, int)), formats=formats)
            start += len(rows)

    def _numbers(self, cells: Any) -> Any:
        """A number stored as text has its writer's decimal mark. Until that is known, 1,234 marks its row."""
        values = np.array([cell if isinstance(cell, int | float) else np.nan for cell in cells], float)
        if len(places := np.flatnonzero([isinstance(cell, str) for cell in cells])):
            texts = pa.array(cells[places], pa.string())
            self._mark = self._mark or decimal_mark([texts], "")[0]
            values[places] = parse_numbers(texts, self._mark or ".", grouped=bool(self._mark))
        return values

    def _block(self, cells: Any, numbers: Any) -> Block:
        choice = self._table.shape.choice
        amounts = cells[:, choice.places]
        amounts[:, list(self._wanted.levels)] = None
        values = self._numbers(amounts.ravel()).reshape(amounts.shape)
        block = read_block(values, self._wanted, choice, lambda k: cells[:, k])
        block.note_gaps("row", numbers, lambda row, k: cell_text(cells[row, choice.places[k]]))
        for row in block.notes:
            if any(map(_is_formula, cells[row, choice.places])):
                block.notes[row] += "; a formula has a value only once a spreadsheet program has saved it"
        return block
