"""Works out a text table's separator and header from its first lines."""

import csv
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from ..._names import loose
from ._numbers import is_number
from ._rows import Layout, Wanted

# Where two fit equally well, the first is taken: a comma may be a decimal mark.
_SEPARATORS = "\t;,| "
_GAPS = {"nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf", "-", "?", "#div/0!", "#value!"}


@dataclass(frozen=True)
class _Record:
    first_line: int
    last_line: int
    cells: list[str]

    @cached_property
    def n_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @cached_property
    def n_numbers(self) -> int:
        return sum(map(is_number, self.cells))


@dataclass(frozen=True)
class Shape:
    separator: str
    n_skipped: int  # lines before the data
    header: list[str]
    header_line: int  # 0 if there is none
    is_numeric: list[bool]
    title_lines: list[int]


def _records(lines: list[str], separator: str) -> list[_Record]:
    reader, records, line = csv.reader(lines, delimiter=separator), [], 0
    with suppress(csv.Error):
        for cells in reader:
            records.append(_Record(line + 1, line := reader.line_num, cells))
    return [record for record in records if record.n_filled]


def _usual_width(records: list[_Record]) -> tuple[int, int]:
    """The most common width of the rows with numbers, and how many rows of any kind have it."""
    widths = Counter(len(record.cells) for record in records if record.n_numbers)
    if not widths:
        return (len(records[-1].cells) if records else 0), 0
    everywhere = Counter(len(record.cells) for record in records)
    width = max(widths, key=lambda width: (widths[width], everywhere[width]))
    return width, everywhere[width]


def _with_names(records: list[_Record], wanted: Wanted) -> _Record | None:
    names = set(map(loose, wanted.names or ()))
    return next((record for record in records if names and names <= set(map(loose, record.cells))), None)


def _separator(lines: list[str], wanted: Wanted) -> str:
    def merit(separator: str) -> tuple[bool, bool, int, bool]:
        records = _records(lines, separator)
        width, count = _usual_width(records)
        return _with_names(records, wanted) is not None, width >= wanted.width, count, width > 1

    return max(_SEPARATORS, key=merit)


def _find_header(records: list[_Record], wanted: Wanted, where: str) -> tuple[_Record | None, int]:
    """The header, and the first line that may hold data."""
    if named := _with_names(records, wanted):
        return named, named.last_line + 1
    width, header = _usual_width(records)[0], None
    for record in records:
        cells = [cell.strip() for cell in record.cells]
        if record.n_filled < min(wanted.width, 2) or len(cells) < min(width, wanted.width + 1):
            if not record.n_numbers:
                continue
        elif not record.n_numbers and not set(map(loose, filter(None, cells))) <= _GAPS:
            header = record
            continue
        if (
            not header
            and len(cells) > 1
            and cells in (list(map(str, range(len(cells)))), ["", *map(str, range(len(cells) - 1))])
        ):
            raise ValueError(
                f"{where}: line {record.first_line} may be a header or data; "
                f"say --header {record.first_line} or --header 0"
            )
        return header, header.last_line + 1 if header else record.first_line
    return header, header.last_line + 1 if header else 1


def sniff(lines: list[str], wanted: Wanted, layout: Layout, where: str) -> Shape:
    separator = layout.separator or _separator(lines, wanted)
    records = _records(lines, separator)
    if not records:
        raise ValueError(f"{where} is empty")
    if layout.header is None:
        header, start = _find_header(records, wanted, where)
    else:
        header = next((record for record in records if record.first_line == layout.header), None)
        if layout.header and not header:
            raise ValueError(f"{where}: line {layout.header} is empty or missing, so it cannot be the header")
        start = header.last_line + 1 if header else 1

    rows = [record for record in records if record.first_line >= start]
    names = list(header.cells) if header else []
    width = _usual_width(rows)[0]
    filled = [any(row.cells[k].strip() for row in rows if len(row.cells) == width) for k in range(width)]
    n_named = max((k + 1 for k, name in enumerate(names) if name.strip()), default=0)
    if header and any(filled[len(names) :]):
        raise ValueError(
            f"{where}: the header on line {header.first_line} has {len(names)} cells, but most rows have {width}; "
            "a number with a decimal comma needs quotes, or another --separator"
        )
    # A separator at the end of each line makes no column.
    n_columns = n_named if header and not rows else max(n_named, *(k + 1 for k in range(width) if filled[k]), 0)
    names = [name.strip() for name in names + [""] * n_columns][:n_columns]
    columns = [[row.cells[k] for row in rows if k < len(row.cells) and row.cells[k].strip()] for k in range(n_columns)]
    is_numeric = [2 * sum(map(is_number, cells)) >= max(1, len(cells)) or not rows for cells in columns]
    titles = [record.first_line for record in records if record.first_line < start and record is not header]
    return Shape(separator, start - 1, names, header.first_line if header else 0, is_numeric, titles)
