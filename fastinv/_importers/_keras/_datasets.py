"""The arrays of an HDF5 file."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import count, takewhile
from typing import Any

import numpy as np

from ..._graph._layers import require_weight_count
from ..._graph._storage import require_modest_expansion
from ..._support._arrays import Array


def text_of(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class Datasets:
    """A file's arrays by path. Files saved on Windows have backslashes in theirs."""

    def __init__(self, file: Any, stored_bytes: int) -> None:
        self._found: dict[str, Any] = {"": file}
        self._n_read, self._stored_bytes = 0, stored_bytes
        # This visits no link to another file.
        file.visititems(lambda path, item: self._found.update({path.replace("\\", "/"): item}))
        self._members: dict[str, set[str]] = defaultdict(set)
        self._filled: set[str] = set()
        for path, item in self._found.items():
            while path:
                if hasattr(item, "shape"):
                    self._filled.add(path)
                path, _, name = path.rpartition("/")
                self._members[path].add(name)

    def __contains__(self, path: str) -> bool:
        return path in self._found or path in self._members

    def members(self, folder: str) -> set[str]:
        return self._members.get(folder, set())

    def holds_arrays(self, path: str) -> bool:
        return path in self._filled

    def attribute(self, path: str, name: str) -> list[str]:
        """Keras cuts a long list of names into numbered pieces."""
        own = self._found[path].attrs if path in self._found else {}
        pieces = [name] if name in own else takewhile(own.__contains__, (f"{name}{k}" for k in count()))
        return [text_of(value) for piece in pieces for value in own[piece]]

    def reader(self, paths: list[str]) -> Callable[[], list[Array]]:
        return lambda: list(map(self._read, paths))

    def _read(self, path: str) -> Array:
        dataset = self._found[path]
        if dataset.external or dataset.is_virtual or dataset.dtype.kind not in "fiu":
            raise ValueError(f"{path} does not hold plain numbers")
        self._n_read += math.prod(dataset.shape)
        require_weight_count(self._n_read)
        require_modest_expansion(dataset.nbytes, self._stored_bytes)
        return np.asarray(dataset[()])
