"""Spreads chunks of rows over threads.

The threads live for one call, so a fork never inherits a pool, and there is no runtime to clash with another
library's. The caller works too, and meets Ctrl-C between its chunks.
"""

import math
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from ._arrays import whole_number

# Costs are in float32 multiply-adds, of which a core does about 5e10 a second.
_WORTH_A_THREAD = 1.5e7
_PER_CHUNK = 4e8
# Caps the copy made of a chunk that is strided or of another type.
_VALUES_PER_CHUNK = 2**18
_TILE_MULTIPLE = 96
# The solver's restarts need this many rows for the few hard ones to fill its lanes.
_WATCHED_ROWS = 4096


def _own_cgroups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups for the CPU, and of all those around them that it can see."""
    groups, mounts = (
        map(os.fsdecode, (root / "proc/self" / name).read_bytes().splitlines()) for name in ("cgroup", "mountinfo")
    )
    # Version 2 has one hierarchy, with no controller's name.
    entries = (line.split(":", 2) for line in groups)
    paths = {name: PurePosixPath(path) for _, controllers, path in entries for name in controllers.split(",")}
    for fields in (line.split(" ") for line in mounts):
        kind, options = fields[-3], fields[-1].split(",")
        is_for_cpu = kind == "cgroup2" or (kind == "cgroup" and "cpu" in options)
        if is_for_cpu and (path := paths.get("cpu" if kind == "cgroup" else "")):
            top, folder = (re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), text) for text in fields[3:5])
            # A container often mounts its own group as the top.
            own = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
            yield from (root / folder.lstrip("/") / group for group in (own, *own.parents))


def _quota(group: Path) -> float:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
            if quota > 0:
                return quota / period
    return math.inf


def cgroup_quota(root: Path = Path("/")) -> float:
    """The CPUs' worth of time that control groups allow, in version 2 or 1. Each limits all the groups within it."""
    try:
        return min(map(_quota, _own_cgroups(root)), default=math.inf)
    except (OSError, ValueError, IndexError):
        # No such files, or an emulator's, in another form.
        return math.inf


_own_quota = cache(cgroup_quota)


def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _own_quota()))


def checked_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number(threads, "threads", 1)


def runs_inline(n_rows: int, row_cost: float) -> bool:
    return n_rows * row_cost < 2 * _WORTH_A_THREAD


def _rounded_up(size: float, least_multiple: int) -> int:
    multiple = _TILE_MULTIPLE if size > _TILE_MULTIPLE else least_multiple
    return multiple * math.ceil(size / multiple)


class _Spans:
    """Each thread works through rows of its own, and then takes half of what another has left.

    Taking turns instead would make two threads wait for the system to clear the same new page of the output.
    """

    def __init__(self, n_rows: int, largest: float, n_threads: int, multiple: int = 16) -> None:
        share, self._multiple = _rounded_up(n_rows / n_threads, multiple), multiple
        self._left = [range(n_rows)[k * share : (k + 1) * share] for k in range(n_threads)]
        self._largest, self._lock = largest, threading.Lock()

    def take(self, thread: int) -> slice | None:
        with self._lock:
            left = self._left
            if not left[thread]:
                donor = max(range(len(left)), key=lambda k: len(left[k]))
                rows, kept = left[donor], len(left[donor]) // (2 * self._multiple) * self._multiple
                left[donor], left[thread] = rows[:kept], rows[kept:]
            rows = left[thread]
            # Chunks shrink toward the end, so that the threads finish together.
            wanted = self._largest if len(left) == 1 else max(self._largest / 8, len(rows) / 2)
            size = min(len(rows), _rounded_up(min(self._largest, wanted), self._multiple))
            left[thread] = rows[size:]
            return slice(rows.start, rows.start + size) if size else None


def run_chunks(
    work: Callable[[slice], None],
    n_rows: int,
    row_cost: float,
    row_width: float,
    threads: int | None,
    abandoned: threading.Event | None = None,
    in_one_piece: bool = False,
    rows_fill_lanes: bool = True,
) -> None:
    """Calls `work` on slices that cover the rows once. The first error stops the rest and is raised here.

    An error sets `abandoned`. Work that watches it, and Ctrl-C, by itself gets longer chunks. Where a row
    fills the lanes by itself, a chunk may be a single one.
    """
    n_threads = max(1, min(threads or n_rows, usable_cpus(), int(n_rows * row_cost / _WORTH_A_THREAD)))
    fewest, multiple = (_WATCHED_ROWS, 16) if rows_fill_lanes else (4, 1)
    largest = _PER_CHUNK / row_cost if abandoned is None else max(fewest, 8 * _PER_CHUNK / row_cost)
    largest = 8 * n_rows if in_one_piece else min(largest, _VALUES_PER_CHUNK / row_width)
    spans, stop = _Spans(n_rows, largest, n_threads, multiple), abandoned or threading.Event()
    errors: list[BaseException] = []

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop.set()

    def work_until_done(thread: int) -> None:
        try:
            while not stop.is_set() and (chunk := spans.take(thread)):
                work(chunk)
        except BaseException as error:
            fail(error)

    helpers = [threading.Thread(target=work_until_done, args=(k,), name="fastinv") for k in range(1, n_threads)]
    try:
        for helper in helpers:
            helper.start()
        work_until_done(0)
        for helper in helpers:
            helper.join()
    except BaseException as error:
        fail(error)
        for helper in helpers:
            if helper.is_alive():
                helper.join()
    if errors:
        raise errors[0]
