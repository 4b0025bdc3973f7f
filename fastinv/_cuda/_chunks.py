"""Runs the rows of a call through the GPU, a chunk at a time."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

from .._support._watch import Watch
from ._gpu import Gpu

# In float32 multiply-adds, of which a large GPU does about 1e13 a second. Ctrl-C and the deadline wait for a chunk.
_CHUNK_WORK, _TIMED_CHUNK_WORK = 2e12, 5e10
# The second bounds the pinned memory that each stream keeps.
_SCRATCH_BYTES, _STREAMED_BYTES = 2**32, 2**26 - 2**10
_FEWEST_ROWS, _MOST_ROWS = 256, 2**26
# A batch is cut into a few chunks, to overlap, if each has the bytes or the work to outweigh its Python.
_FEW_CHUNKS, _AMPLE_BYTES, _AMPLE_WORK = 4, 2**25, 1e11


class Load(NamedTuple):
    """What a row needs."""

    cost: float
    scratch_bytes: int


def chunk_rows(load: Load, watch: Watch) -> int:
    """The most."""
    by_work = (_TIMED_CHUNK_WORK if watch.is_timed else _CHUNK_WORK) / load.cost
    return int(min(max(min(by_work, _SCRATCH_BYTES / (load.scratch_bytes + 1)), _FEWEST_ROWS), _MOST_ROWS))


def streamed_rows(n_rows: int, row_bytes: int, row_cost: float) -> int:
    """In a chunk of host arrays. The copies of one chunk overlap the work of others."""
    n_worthwhile = int(n_rows * max(row_bytes / _AMPLE_BYTES, row_cost / _AMPLE_WORK))
    n_chunks = max(min(n_worthwhile, _FEW_CHUNKS), -(-n_rows * row_bytes // _STREAMED_BYTES), 1)
    return max(-(-n_rows // n_chunks), _FEWEST_ROWS)


def run_chunks(
    gpu: Gpu,
    work: Callable[[slice], None],
    n_rows: int,
    size: int,
    streams: bool,
    watch: Watch,
    meanwhile: Callable[[], None] | None = None,
) -> int:
    """Returns how many rows were run before the deadline. A chunk that finds too little memory is run in halves.

    With `streams` and several chunks, threads take them in turn, each on a stream of its own, and the caller's thread
    calls `meanwhile` whenever one is done. Else all is on the caller's thread and stream.
    """
    lock, taken = Lock(), 0
    # A chunk has ended, or with True a thread.
    news: SimpleQueue[bool] = SimpleQueue()

    # For after the threads, once they have left each other too little memory.
    postponed: list[tuple[int, int]] = []

    def run(first: int, end: int, is_alone: bool) -> None:
        if postponed and not is_alone:
            return postponed.append((first, end))
        try:
            work(slice(first, end))
            return gpu.wait()
        except MemoryError:
            if end - first <= _FEWEST_ROWS and is_alone:
                raise
        # Here the failed attempt's arrays have gone, with its traceback.
        if end - first <= _FEWEST_ROWS:
            return postponed.append((first, end))
        run(first, (first + end) // 2, is_alone)
        run((first + end) // 2, end, is_alone)

    def run_all(stream: Any) -> None:
        nonlocal taken
        with gpu.selected(stream):
            while True:
                with lock:
                    if taken == n_rows or watch.seconds_left <= 0 or watch.abandoned.is_set():
                        return
                    first, end = taken, (taken := min(taken + size, n_rows))
                run(first, end, stream is None)
                news.put(False)

    def run_beside(stream: Any) -> None:
        try:
            run_all(stream)
        except InterruptedError:
            pass  # whoever abandoned the call has the reason
        except BaseException:
            watch.abandoned.set()
            raise
        finally:
            news.put(True)

    if not streams or n_rows <= size:
        run_all(None)
        return taken
    # The caller's stream may still be writing the arguments.
    with gpu.selected():
        gpu.wait()
    with ThreadPoolExecutor(len(gpu.streams), "fastinv") as threads:
        running: list[Future[None]] = []
        try:
            running += [threads.submit(run_beside, stream) for stream in gpu.streams]
            for _ in running:
                while not news.get():
                    if meanwhile and not watch.abandoned.is_set():
                        meanwhile()
        except BaseException as error:
            has_other_reason = isinstance(error, InterruptedError) and watch.abandoned.is_set()
            watch.abandoned.set()
            if not has_other_reason:
                raise
    for thread in running:
        thread.result()
    with gpu.selected():
        for first, end in postponed:
            run(first, end, True)
    return taken
