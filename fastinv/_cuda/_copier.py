"""Copies between the caller's host arrays and the GPU, by way of pinned memory.

The bus moves pinned memory several times faster than one core can copy it, above all into pages that are still
untouched. So the host's part of each copy is spread over threads.
"""

from concurrent import futures
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._support._arrays import Array, working_dtype
from ._gpu import DeviceArray, Gpu

# Copying this much takes longer than waking a thread for it.
_BYTES_WORTH_A_THREAD = 2**22
_ALIGNMENT = 64


def _copy(pairs: list[tuple[Array, Array]], rows: slice) -> None:
    for source, target in pairs:
        np.copyto(target[rows], source[rows])


class Copier(futures.ThreadPoolExecutor):
    """Its threads start when they are first needed. Both copies use the current stream, and wait for it."""

    def __init__(self, gpu: Gpu, n_threads: int) -> None:
        super().__init__(n_threads, "fastinv")
        self._gpu, self._n_threads = gpu, n_threads

    def upload(self, array: Any) -> Any:
        """A large matrix of floats, on the device. Anything else stays as it is."""
        is_matrix = isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype.kind == "f"
        if not is_matrix or array.nbytes < _BYTES_WORTH_A_THREAD or not array.strides[0]:
            return array
        sent = self._gpu.xp.empty(array.shape, working_dtype(array))
        (pinned,) = self._pinned_like([sent])
        self._spread([(array, pinned)])
        sent.set(pinned)
        self._gpu.wait()
        return sent

    def download(self, sources: list[DeviceArray], targets: list[Array]) -> None:
        """All have the same number of rows."""
        pinned = self._pinned_like(sources)
        try:
            for source, place in zip(sources, pinned, strict=True):
                source.get(out=place, blocking=False)
        finally:
            self._gpu.wait()
        self._spread(list(zip(pinned, targets, strict=True)))

    def _pinned_like(self, arrays: list[DeviceArray]) -> list[Array]:
        """From CuPy's pool, which keeps the memory for the next chunk."""
        *firsts, size = accumulate((-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays), initial=0)
        memory = np.frombuffer(self._gpu.xp.cuda.alloc_pinned_memory(size), np.uint8, size)
        return [np.ndarray(a.shape, a.dtype, memory, first) for a, first in zip(arrays, firsts, strict=True)]

    def _spread(self, pairs: list[tuple[Array, Array]]) -> None:
        n_rows, n_bytes = len(pairs[0][0]), sum(target.nbytes for _, target in pairs)
        n_parts = min(max(n_bytes // _BYTES_WORTH_A_THREAD, 1), self._n_threads)
        own, *others = (slice(*ends) for ends in pairwise(k * n_rows // n_parts for k in range(n_parts + 1)))
        running = [self.submit(_copy, pairs, rows) for rows in others]
        _copy(pairs, own)
        for part in running:
            part.result()
