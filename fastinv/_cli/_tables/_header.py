"""Finds the header and the kinds of column among a table's first rows."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from ..._support._lazy import cached_property
from ..._support._names import loose
from ._columns import choose_columns, kind_of
from ._numbers import is_gap, is_number, is_quantity
from ._rows import Choice, Wanted

MAX_COLUMNS = 2**14
SNIFFED_LINES = 200
_UNIT = re.compile(
    r"[\[(].*[\])]|[^\d\s]\S*/\S+|[%\u00b0\u00b5\u03bc$\u20ac\u00a3]\w*|wt ?%|EUR|USD|ppm|rpm|psi|deg ?[CF]?|min|days?"
    r"|[pnumckMG]?(m[23]?|g|s|A|K|V|W|Wh|J|N|Pa|Hz|bar|mol|[lL]|eV|Ohm)|[htC]|dB"
)
_RULE = re.compile(r"[-=+|: \t]*(---|===)[-=+|: \t]*")


@dataclass(frozen=True)
class Record:
    first_line: int
    last_line: int
    cells: list[str]
    text: str = ""  # of the first line

    @cached_property
    def n_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @cached_property
    def n_numbers(self) -> int:
        return sum(map(is_number, self.cells))

    @property
    def is_subheading(self) -> bool:
        """A line of units or of dashes, as may stand under a header."""
        cells = [cell.strip() for cell in self.cells if not is_gap(cell)]
        is_rule = len(cells) > 1 and _RULE.fullmatch("".join(cells))
        return bool(cells and (is_rule or all(map(_UNIT.fullmatch, cells))))


@dataclass(frozen=True)
class Dialect:
    n_skipped: int  # lines before the data
    header: list[str]  # empty names if there is none
    choice: Choice


def usual_width(records: list[Record]) -> tuple[int, int]:
    """The most common width of the rows with numbers, and how many rows of any kind have it."""
    widths = Counter(len(record.cells) for record in records if record.n_numbers)
    if not widths:
        return (len(records[-1].cells) if records else 0), 0
    everywhere = Counter(len(record.cells) for record in records)
    width = max(widths, key=lambda width: (widths[width], everywhere[width]))
    return width, everywhere[width]


def with_names(records: list[Record], wanted: Wanted) -> Record | None:
    needed = [label for label in wanted.labels if label not in wanted.by_position]
    stand_ins = [wanted.inferred.get(label, label) for label in wanted.labels]
    for labels in filter(None, (wanted.labels, stand_ins, needed)):
        names = set(map(loose, labels))
        for record in records:
            if len(record.cells) >= wanted.width and names <= set(map(loose, record.cells)):
                return record
    return None


def _has_row_names(header: Record, rows: list[Record], separator: str) -> bool:
    """R, and pandas on a screen, leave the column of row names out of the header."""
    rows = [row for row in rows if len(row.cells) == len(header.cells) + 1 and row.cells[-1].strip()]
    labels = [row.cells[0].strip() for row in rows]
    if not rows or len(set(labels)) < len(labels):
        return False
    if all(row.text.startswith('"') for row in rows) or not any(map(is_number, labels)):
        return True
    # Before a comma, a count may be the whole part of a decimal number.
    return separator != "," and all(map(str.isdecimal, labels)) and all(a < b for a, b in pairwise(map(float, labels)))


def _find_header(records: list[Record], wanted: Wanted, separator: str, where: str) -> tuple[Record | None, int]:
    """The header, and the first line that may hold data."""
    if named := with_names(records, wanted):
        return named, named.last_line + 1
    width, header = usual_width(records)[0], None
    for place, record in enumerate(records):
        cells = [cell.strip() for cell in record.cells]
        is_indexed = len(cells) == width > 1 and not cells[0] and all(cells[1:])
        if record.n_filled + is_indexed < min(wanted.width, 2) or len(cells) < min(width, wanted.width + 1):
            if not record.n_numbers:
                may_name = record.text.startswith('"') or (wanted.by_position and header is None)
                is_last = place + 1 < len(records) and records[place + 1].n_numbers
                if may_name and is_last and len(cells) == wanted.width == width - 1:
                    header = record if _has_row_names(record, records[place + 1 :], separator) else header
                continue
        elif not record.n_numbers and not all(map(is_gap, cells)):
            if header and header.n_filled >= max(2, record.n_filled) and record.is_subheading:
                continue
            if not (header and header.n_filled >= record.n_filled and any(map(is_quantity, cells))):
                header = record
                continue
        counted = list(map(str, range(len(cells))))
        if not header and len(cells) > 1 and cells in (counted, ["", *counted[:-1]]):
            raise ValueError(
                f"{where}: line {record.first_line} may be a header or data; "
                f"say --header {record.first_line} or --header 0"
            )
        return header, header.last_line + 1 if header else record.first_line
    if len(records) > 1 or any(map(is_quantity, records[0].cells)):
        found = (records[-1].text or ", ".join(records[-1].cells)).strip()
        raise ValueError(
            f"{where}: found no row of plain numbers; line {records[-1].first_line} is {found[:80]!r}. "
            "Remove any units, or check --separator and --header"
        )
    return header, header.last_line + 1 if header else 1


def shape_of(records: list[Record], wanted: Wanted, header_line: int | None, separator: str, where: str) -> Dialect:
    if not records:
        raise ValueError(f"{where} is empty")
    if header_line is None:
        header, start = _find_header(records, wanted, separator, where)
    else:
        header = next((record for record in records if record.first_line == header_line), None)
        if header_line and not header:
            raise ValueError(f"{where}: line {header_line} is empty or missing, so it cannot be the header")
        start = header.last_line + 1 if header else 1

    rows = [record for record in records if record.first_line >= start]
    if header and len(rows) > 1 and rows[0].is_subheading and len(wanted.levels) < wanted.width:
        start = rows.pop(0).last_line + 1
    names = list(header.cells) if header else []
    width = usual_width(rows)[0]
    filled = [any(row.cells[k].strip() for row in rows if len(row.cells) == width) for k in range(width)]
    if header and any(filled[len(names) :]):
        if width != len(names) + 1 or not _has_row_names(header, rows, separator):
            raise ValueError(
                f"{where}: the header on line {header.first_line} has {len(names)} cells, but most rows have {width}; "
                "a number with a decimal comma needs quotes, or another --separator"
            )
        names.insert(0, "")
    n_named = max((k + 1 for k, name in enumerate(names) if name.strip()), default=0)
    # A separator at the end of each line makes no column.
    n_columns = n_named if header and not rows else max(n_named, *(k + 1 for k in range(width) if filled[k]), 0)
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{where} has {n_columns:,} columns, past the limit of {MAX_COLUMNS:,}")
    names = [name.strip() for name in names + [""] * n_columns][:n_columns]
    kinds = [kind_of(name, ["".join(row.cells[k : k + 1]) for row in rows]) for k, name in enumerate(names)]
    choice = choose_columns(wanted, names, kinds, where)

    titles = [record.first_line for record in records if record.first_line < start and record is not header]
    remarks = [f"{where}: skipped line {line}, above the table" for line in titles[:3]]
    if len(titles) > 3:
        remarks.append(f"{where}: skipped {len(titles) - 3} more lines above the table")
    return Dialect(start - 1, names, replace(choice, remarks=remarks + choice.remarks))
