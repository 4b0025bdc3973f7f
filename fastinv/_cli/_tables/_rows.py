"""What the readers and writers of all formats share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ..._arrays import Array
from ..._names import find_columns, listing, numbered

VALUES_PER_BLOCK = 2**20


@dataclass(frozen=True)
class Wanted:
    """The columns of numbers that a command needs."""

    width: int
    names: Sequence[str] | None
    side: str  # "inputs" or "outputs"
    answer_width: int = 0

    @property
    def rows_per_block(self) -> int:
        return max(1, min(2**16, VALUES_PER_BLOCK // max(self.width, self.answer_width)))

    @property
    def labels(self) -> list[str]:
        return list(self.names or numbered("x" if self.side == "inputs" else "y", self.width))

    def places(self, header: list[str], is_numeric: list[bool], is_labelled: bool, where: str) -> list[int]:
        if self.names and is_labelled:
            try:
                return find_columns(header, self.names, where)
            except ValueError as error:
                raise ValueError(f"{error}; rename them, or list the ones to use with --columns") from None
        # A column with no name in a table that has names is a saved index.
        usable = [k for k, name in enumerate(header) if is_numeric[k] and (name or not is_labelled)]
        for places in (list(range(len(header))), usable):
            if len(places) == self.width:
                return places
        raise ValueError(
            f"{where} has {len(header)} columns{f' ({listing(header)})' if is_labelled else ''}, {len(usable)} of them "
            f"numbers, but the network has {self.width} {self.side}; "
            + ("list the ones to use with --columns" if is_labelled else "add a header line, or check --separator")
        )


@dataclass(frozen=True)
class Layout:
    """What the user said about a text file. None leaves it to be worked out."""

    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str = "utf-8"


@dataclass
class Block:
    values: Array
    labels: list[str]
    carried: list[tuple[str, Any]] = field(default_factory=list)  # Arrow arrays
    notes: dict[int, str] = field(default_factory=dict)  # why a row has NaN
    unit: str = "row"
    numbers: Array = field(default_factory=lambda: np.ones(1, int))

    def note(self, row: int, fault: str) -> None:
        self.notes.setdefault(row, f"{self.unit} {self.numbers[row]}: {fault}")

    def repeated(self, times: int) -> "Block":
        if times == 1:
            return self
        rows = np.repeat(np.arange(len(self.values)), times)
        notes = {row * times + k: note for row, note in self.notes.items() for k in range(times)}
        return Block(self.values[rows], self.labels, [(name, cells.take(rows)) for name, cells in self.carried], notes)

    def note_gaps(self, unit: str, numbers: Array, cell: Callable[[int, int], object] | None = None) -> "Block":
        """`numbers` are the rows' line or row numbers, and `cell` gives what the file has at a row and column."""
        self.unit, self.numbers = unit, numbers
        gaps = ~np.isfinite(self.values)
        for row in map(int, np.flatnonzero(gaps.any(axis=1))):
            column = int(gaps[row].argmax())
            found = str(self.values[row, column] if cell is None else cell(row, column) or "").strip()
            fault = f"holds {found[:40]!r}, which is not a finite number" if found else "is empty"
            self.note(row, f"{self.labels[column]} {fault}")
        return self


@dataclass
class Output:
    """One block's answers, in the form that each kind of file takes."""

    block: Block
    columns: Callable[[], dict[str, Array]]
    arrays: dict[str, Array]  # the first is the answer
    succeeded: Array
    constants: dict[str, Array] = field(default_factory=dict)


Writer = Callable[[Output], None]


class NoTable:
    """One row with no columns, for a command whose flags say it all."""

    def __init__(self) -> None:
        self.remarks: list[str] = []

    def count_rows(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Block]:
        yield Block(np.empty((1, 0)), [])


class Reader(Protocol):
    remarks: list[str]  # what was assumed about the file

    def count_rows(self) -> int: ...

    def __iter__(self) -> Iterator[Block]:
        """At least one block, even if it is empty."""
