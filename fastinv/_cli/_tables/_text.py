"""Reads CSV and TSV, as text first, so that one bad cell marks only its row."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._arrays import Array
from ._numbers import decimal_mark, parse_numbers
from ._rows import Block, Layout, Wanted
from ._sniff import sniff

MAX_LINE = 2**20
MAX_COLUMNS = 2**14
_SNIFFED_LINES = 200


class TextReader:
    def __init__(self, path: Path, name: str, wanted: Wanted, layout: Layout) -> None:
        self._path, self._name, self._wanted, self._encoding = path, name, wanted, layout.encoding
        self._mark = layout.decimal
        csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE))
        with self._open() as file:
            lines = list(islice(self._lines(file), _SNIFFED_LINES + (layout.header or 0)))
        self._shape = shape = sniff(lines, wanted, layout, name)
        if len(shape.header) > MAX_COLUMNS:
            raise ValueError(f"{name} has {len(shape.header):,} columns, past the limit of {MAX_COLUMNS:,}")
        self._places = wanted.places(shape.header, shape.is_numeric, bool(shape.header_line), name)
        self._labels = [shape.header[k] or label for k, label in zip(self._places, wanted.labels, strict=True)]
        self.remarks = [f"{name}: skipped line {line}, above the table" for line in shape.title_lines[:3]]
        if len(shape.title_lines) > 3:
            self.remarks.append(f"{name}: skipped {len(shape.title_lines) - 3} more lines above the table")
        if shape.header_line and not wanted.names:
            self.remarks.append(f"{name}: took {', '.join(self._labels[:12])} as the {wanted.side}, by position")

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with open(
                self._path, encoding="utf-8-sig" if self._encoding == "utf-8" else self._encoding, newline=""
            ) as file:
                yield file
        except UnicodeError as error:
            raise ValueError(
                f"{self._name} is not {self._encoding} text ({error}); "
                "save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
            ) from None
        except LookupError as error:
            if isinstance(error, KeyError | IndexError):
                raise
            raise ValueError(f"--encoding: {error}") from None

    def _lines(self, file: TextIO) -> Iterator[str]:
        number = 0
        while line := file.readline(MAX_LINE + 1):
            number += 1
            if len(line) > MAX_LINE:
                raise ValueError(f"{self._name}: line {number} is longer than the limit of {MAX_LINE:,} characters")
            yield line

    def count_rows(self) -> int:
        with self._open() as file:
            return sum(text.count("\n") for text in iter(lambda: file.read(MAX_LINE), "")) - self._shape.n_skipped

    def __iter__(self) -> Iterator[Block]:
        size = min(MAX_LINE, 16 * self._wanted.width * self._wanted.rows_per_block)
        with self._open() as file:
            line = 1 + sum(1 for _ in islice(self._lines(file), self._shape.n_skipped))
            while True:
                text = file.read(size) + file.readline(MAX_LINE)
                if len(text) == size + MAX_LINE:
                    raise ValueError(f"{self._name}: a line after line {line} is longer than {MAX_LINE:,} characters")
                columns, lines, notes, line = self._split(text, line, file)
                yield self._block(columns, lines, notes)
                if len(text) < size:
                    return

    def _split(self, text: str, line: int, rest: TextIO) -> tuple[list[Any], Array, dict[int, str], int]:
        """Returns the columns, each row's line, the faults by line, and the line that comes next."""
        names, n_lines = list(map(str, range(len(self._shape.header)))), text.count("\n") + (not text.endswith("\n"))
        try:
            # One more row shows a quote that is still open at the end: it would be swallowed.
            closing = "\n" * (not text.endswith("\n")) + self._shape.separator * (len(names) - 1) + "\n"
            table = pyarrow.csv.read_csv(
                pa.BufferReader((text + closing).encode()),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=16 * MAX_LINE, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self._shape.separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
            if len(table) == n_lines + 1:
                columns = [column.combine_chunks()[:-1] for column in table.columns]
                return columns, line + np.arange(n_lines), {}, line + n_lines
        except pa.ArrowInvalid:
            pass
        return self._split_irregular(text, line, rest)

    def _split_irregular(self, text: str, first: int, rest: TextIO) -> tuple[list[Any], Array, dict[int, str], int]:
        """Arrow has no line numbers for a block with a row of another width, or with a line break in a cell."""
        own, width = StringIO(text, newline="").readlines(), len(self._shape.header)

        def file_ends_inside_quotes() -> str:
            raise csv.Error

        source = chain(own, self._lines(rest), iter(file_ends_inside_quotes, None))
        reader, rows, lines, notes = csv.reader(source, delimiter=self._shape.separator), [], [], {}
        while reader.line_num < len(own):
            line = first + reader.line_num
            try:
                cells = next(reader)
            except csv.Error:
                raise ValueError(f"{self._name}: a quote that opens on line {line} is never closed") from None
            if any(map(str.strip, cells[width:])) or (len(cells) < width and any(map(str.strip, cells))):
                found = self._shape.separator.join(cells)[:200]
                notes[line] = f"line {line}: has {len(cells)} cells where the table has {width}: {found!r}"
            rows.append((cells + [""] * width)[:width])
            lines.append(line)
        columns = [pa.array([row[k] for row in rows], pa.string()) for k in range(width)]
        return columns, np.array(lines, int), notes, first + reader.line_num

    def _block(self, columns: list[Any], lines: Array, faults: dict[int, str]) -> Block:
        is_blank = pc.equal(pc.utf8_trim_whitespace(columns[self._places[0]]), "")
        if pc.any(is_blank).as_py():
            for column in columns:
                is_blank = pc.and_(is_blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
            kept = ~is_blank.to_numpy(zero_copy_only=False) | np.isin(lines, list(faults))
            columns, lines = [column.filter(kept) for column in columns], lines[kept]

        cells = [columns[k] for k in self._places]
        if self._mark is None:
            self._mark, doubt = decimal_mark(cells, self._shape.separator)
            if doubt:
                raise ValueError(
                    f"{self._name}: on line {lines[doubt[0]]}, {doubt[1]!r} may have a decimal mark or a thousands "
                    "mark; say --decimal . or --decimal ,"
                )
        values = np.column_stack([parse_numbers(column, self._mark or ".") for column in cells])
        notes = {int(np.searchsorted(lines, line)): fault for line, fault in faults.items()}
        # The cells of such a row may have slipped into the wrong columns.
        values[list(notes)] = np.nan
        header = self._shape.header
        carried = [
            (header[k] or f"column_{k + 1}", column) for k, column in enumerate(columns) if k not in self._places
        ]
        block = Block(values, self._labels, carried, notes)
        return block.note_gaps("line", lines, lambda row, k: cells[k][row].as_py())
