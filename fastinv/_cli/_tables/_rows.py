"""What the readers and writers of all formats share."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..._graph._levels import Levels
from ..._support._arrays import Array
from ..._support._names import listing, loose

VALUES_PER_BLOCK = 2**20
MAX_SHEET_ROWS = 2**20


@dataclass(frozen=True)
class Wanted:
    """The columns of numbers that a command needs."""

    labels: Sequence[str]
    side: str  # such as "inputs" or "outputs"
    by_position: Collection[str] = ()  # the labels that a header need not have
    inferred: Mapping[str, str] = field(default_factory=dict)  # labels that came from data, and their x0, x1, ...
    others: Collection[str] = ()  # names that mean something else to the model
    flag: str | None = None  # with which the user can list the columns
    subset_flag: str | None = None  # with which the user can ask for only some
    n_spare: int = 0  # if there are this many more columns of numbers, all are read, and the caller chooses
    answer_width: int = 0
    levels: Mapping[int, Levels] = field(default_factory=dict)  # of the columns that hold labels, by place
    fills: Mapping[int, float] = field(default_factory=dict)  # what stands for a missing number

    @property
    def width(self) -> int:
        return len(self.labels)

    def advice(self, header: Sequence[str], otherwise: str) -> str:
        """For a table in which not all were found."""
        present, others = set(map(loose, header)), set(self.others)
        own = [label for label in self.labels if label not in others]
        some = [label for label in own if loose(label) in present]
        if not (self.subset_flag and 0 < len(some) < len(own)):
            return otherwise
        flag = f"{self.subset_flag} {shlex.quote(','.join(some))}"
        return f"to leave the other {self.side} free, add {flag}; or else {otherwise}"

    @property
    def rows_per_block(self) -> int:
        return max(1, min(2**16, VALUES_PER_BLOCK // max(self.width, self.answer_width)))


@dataclass(frozen=True)
class Layout:
    """What the user said about a text file. None leaves it to be worked out."""

    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Choice:
    places: list[int]
    names: list[str]  # of all the table's columns
    labels: list[str]  # of the chosen ones
    remarks: list[str]

    @property
    def carried(self) -> list[int]:
        return sorted(set(range(len(self.names))) - set(self.places))


def cell_text(value: object) -> str | None:
    return None if value is None else str(value)


@dataclass
class Block:
    values: Array
    labels: list[str]
    carried: list[tuple[str, Any]] = field(default_factory=list)  # Arrow arrays, or a sheet's values as objects
    notes: dict[int, str] = field(default_factory=dict)  # why a row has NaN
    unit: str = "row"
    numbers: Array = field(default_factory=lambda: np.ones(1, int))
    levels: Mapping[int, Levels] = field(default_factory=dict)  # `values` has their positions
    cells: dict[int, Any] = field(default_factory=dict)  # those columns as the file has them
    held: dict[int, Array] = field(default_factory=dict)  # the last columns of `values`, by the input that each holds
    groups: Array | None = None  # a number for each row
    places: Sequence[int] = ()  # in the table, of the carried columns and then of `values`
    formats: Array | None = None  # of a sheet's cells, in the table's order

    def note(self, row: int, fault: str) -> None:
        self.notes.setdefault(row, f"{self.unit} {self.numbers[row]}: {fault}")

    def ends_with_totals(self) -> bool:
        last = [str(cell).strip(" :").casefold() for _, cells in self.carried for cell in cells[-1:].tolist()]
        return not {"total", "totals", "grand total", "sum"}.isdisjoint(last)

    def repeated(self, times: int) -> "Block":
        if times == 1:
            return self
        rows = np.repeat(np.arange(len(self.values)), times)
        notes = {row * times + k: note for row, note in self.notes.items() for k in range(times)}
        carried = [(name, cells.take(rows)) for name, cells in self.carried]
        labelled = {k: cells.take(rows) for k, cells in self.cells.items()}
        formats = None if self.formats is None else self.formats[rows]
        return replace(self, values=self.values[rows], carried=carried, notes=notes, cells=labelled, formats=formats)

    def note_gaps(self, unit: str, numbers: Array, cell: Callable[[int, int], object] | None = None) -> "Block":
        """`numbers` are the rows' line or row numbers, and `cell` gives what the file has at a row and column."""
        self.unit, self.numbers = unit, numbers
        gaps = ~np.isfinite(self.values)
        for row in map(int, np.flatnonzero(gaps.any(axis=1))):
            column = int(gaps[row].argmax())
            found = self.values[row, column] if cell is None else cell(row, column)
            found, levels = str("" if found is None else found).strip(), self.levels.get(column)
            expected = f"none of {listing(levels.labels)}" if levels else "not a finite number"
            fault = f"holds {found[:40]!r}, which is {expected}" if found else "is empty"
            self.note(row, f"{self.labels[column]} {fault}")
        return self


@dataclass
class Output:
    """One block's answers, in the form that each kind of file takes."""

    block: Block
    columns: Callable[[], dict[str, Array]]
    arrays: dict[str, Array]  # the first is the answer
    succeeded: Array
    maxima: dict[str, Array] = field(default_factory=dict)  # a file keeps the largest over its blocks


Writer = Callable[[Output], None]


class NoTable:
    """One row with no columns, for a command whose flags say it all."""

    def __init__(self) -> None:
        self.remarks: list[str] = []
        self.choice = Choice([], [], [], [])

    def count_rows(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Block]:
        yield Block(np.empty((1, 0)), [])


class Reader(Protocol):
    @property
    def remarks(self) -> list[str]:
        """What was assumed about the file, or skipped in it so far."""

    @property
    def choice(self) -> Choice: ...

    def count_rows(self) -> int: ...

    def __iter__(self) -> Iterator[Block]:
        """At least one block, even if it is empty."""
