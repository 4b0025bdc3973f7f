"""Reads Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..._arrays import Array
from ._numbers import parse_numbers
from ._rows import Block, Wanted


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def _numbers(column: Any) -> Array:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        kind = pa.float32() if column.type in (pa.float16(), pa.float32()) else pa.float64()
        return np.asarray(column.cast(kind, safe=False).to_numpy(zero_copy_only=False))
    return parse_numbers(column.cast(pa.string()), ".", grouped=False)


class ParquetReader:
    def __init__(self, path: Path, name: str, wanted: Wanted) -> None:
        self._name, self._wanted = name, wanted
        self.remarks: list[str] = []
        with self._reading():
            self._file = pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
        schema = self._file.schema_arrow
        is_numeric = [_is_number(field.type) and not field.name.startswith("__index_level_") for field in schema]
        self._places = wanted.places(schema.names, is_numeric, True, name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self._name} is not a whole Parquet table of numbers ({error})") from None

    def count_rows(self) -> int:
        return int(self._file.metadata.num_rows)

    def __iter__(self) -> Iterator[Block]:
        start, schema = 0, self._file.schema_arrow
        size = max(1, min(self._wanted.rows_per_block, 2**20 // len(schema)))
        batches = self._file.iter_batches(size, use_threads=False)
        with self._reading():
            for batch in batches if self.count_rows() else [pa.RecordBatch.from_pylist([], schema)]:
                yield self._block(batch, start)
                start += len(batch)

    def _block(self, batch: Any, start: int) -> Block:
        names, places = batch.schema.names, self._places
        carried = [(name, batch.column(k)) for k, name in enumerate(names) if k not in places]
        block = Block(np.column_stack([_numbers(batch.column(k)) for k in places]), [names[k] for k in places], carried)
        return block.note_gaps("row", start + 1 + np.arange(len(batch)), lambda row, k: batch[places[k]][row].as_py())
