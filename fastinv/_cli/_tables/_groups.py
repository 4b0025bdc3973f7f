"""Reads a table in blocks that hold whole groups of rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._runtime._groups import group_numbers
from ..._support._arrays import Array
from ..._support._names import find_columns
from ._arrow_writers import as_arrow, as_text
from ._labels import GAPS
from ._rows import Block, Choice, Reader


def _joined(columns: list[Any]) -> Any:
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def _part(block: Block, start: int, stop: int) -> Block:
    return replace(
        block,
        values=block.values[start:stop],
        carried=[(name, cells[start:stop]) for name, cells in block.carried],
        notes={row - start: note for row, note in block.notes.items() if start <= row < stop},
        numbers=block.numbers[start:stop],
        cells={k: cells[start:stop] for k, cells in block.cells.items()},
        formats=None if block.formats is None else block.formats[start:stop],
    )


def _whole(parts: list[Block]) -> Block:
    first, starts = parts[0], np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
    return replace(
        first,
        values=_joined([part.values for part in parts]),
        carried=[(name, _joined([part.carried[k][1] for part in parts])) for k, (name, _) in enumerate(first.carried)],
        notes={
            start + row: note for part, start in zip(parts, starts, strict=False) for row, note in part.notes.items()
        },
        numbers=_joined([part.numbers for part in parts]),
        cells={k: _joined([part.cells[k] for part in parts]) for k in first.cells},
        formats=None if first.formats is None else _joined([part.formats for part in parts]),
    )


def _labels(block: Block, choice: Choice, place: int) -> Any:
    """As text, since the cells of a sheet may be of several kinds. A gap is null."""
    if place in choice.places:
        cells = block.cells.get(k := choice.places.index(place), block.values[:, k])
    else:
        cells = block.carried[choice.carried.index(place)][1]
    text = pc.utf8_trim_whitespace(as_text(choice.names[place], as_arrow(cells)))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(sorted(GAPS))), None, text)


class GroupReader:
    """The rows keep their order, so a block lasts until no group in it has a row to come.

    A first pass reads the labels in `column`. Without one, all rows are one group.
    """

    def __init__(self, reader: Reader, column: str | None) -> None:
        self._reader, self.choice, self.count_rows = reader, reader.choice, reader.count_rows
        self._groups: Array | None = None
        self._ends, self._n_unlabelled = np.zeros(1, int), 0  # where a block may end
        if column is not None:
            place = find_columns(self.choice.names, [column], "--groups")[0]
            labels = pa.concat_arrays([_labels(block, self.choice, place) for block in reader]).dictionary_encode()
            codes, rows = labels.indices.to_numpy(zero_copy_only=False), np.arange(len(labels))
            groups = self._groups = group_numbers(codes, len(rows))
            last_rows = np.zeros_like(rows)
            np.maximum.at(last_rows, groups, rows)
            self._ends = np.flatnonzero(np.append(True, np.maximum.accumulate(last_rows[groups]) == rows))
            self._n_unlabelled = labels.null_count

    @property
    def remarks(self) -> list[str]:
        count = self._n_unlabelled
        return self._reader.remarks + [f"rows without a label for --groups were fitted alone: {count:,}"] * bool(count)

    def __iter__(self) -> Iterator[Block]:
        parts, n_done, n_read = list[Block](), 0, 0
        for block in self._reader:
            start, n_read = n_read, n_read + len(block.values)
            end = int(self._ends[np.searchsorted(self._ends, n_read, "right") - 1])
            if end > start:
                yield self._labelled([*parts, _part(block, 0, end - start)], n_done, end)
                parts, n_done, block = [], end, _part(block, end - start, len(block.values))
            parts.append(block)
        if n_done < n_read or not n_read:
            yield self._labelled(parts, n_done, n_read)

    def _labelled(self, parts: list[Block], start: int, stop: int) -> Block:
        return replace(_whole(parts), groups=None if self._groups is None else self._groups[start:stop])
