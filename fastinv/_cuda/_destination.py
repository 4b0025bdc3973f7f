"""Where a call's answers go, and the loop that has the GPU fill them in."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._problem._handover import Handover
from .._problem._problem import Problem
from .._support._arrays import Array
from .._support._threads import usable_cpus
from .._support._watch import OutOfTime, Watch
from ._chunks import Load, chunk_rows, run_chunks, streamed_rows
from ._copier import Copier
from ._foreign import mapped
from ._gpu import DeviceArray, Gpu
from ._kernel import open_rows
from ._plan import DevicePlan
from ._source import MISSED, OPEN

# The CPU takes so many at a time, which bounds their copies.
_CPU_ROWS = 2**20
# Gets a chunk's rows and answers, the call's watch, and the time to wait for the compiler.
ChunkWork = Callable[[DevicePlan, Problem, dict[str, DeviceArray], Watch, Watch], None]


class Destination:
    """The arrays that a call fills, by their names in the job. They are all on the host, or all on the device."""

    def __init__(self, gpu: Gpu, arrays: Mapping[str, Any], blank: Mapping[str, Any], n_resident: int | None) -> None:
        """Given a number of rows, it makes device arrays that are like `arrays`."""
        self._gpu, self._blank, self._is_resident = gpu, blank, n_resident is not None
        self.arrays: dict[str, Any] = {name: array for name, array in arrays.items() if array is not None}
        if self._is_resident:
            self.arrays = {k: gpu.xp.empty((n_resident, *a.shape[1:]), a.dtype) for k, a in self.arrays.items()}

    def read(self, name: str, rows: Any) -> Any:
        return self.arrays[name][rows].get() if self._is_resident else self.arrays[name][rows]

    def reader(self, *names: str) -> dict[str, Callable[[], DeviceArray]]:
        return {name: partial(self.arrays.get, name) for name in names if name in self.arrays}

    def write(self, rows: Any, values: Mapping[str, Any]) -> None:
        for name, array in self.arrays.items():
            array[rows] = self._gpu.upload(values[name]) if self._is_resident else values[name]

    def download(self, arrays: Mapping[str, Any]) -> None:
        with self._gpu.selected():
            for name, array in self.arrays.items():
                array.get(out=arrays[name])

    def fill(
        self,
        plan: DevicePlan,
        problem: Problem,
        work: ChunkWork,
        load: Load,
        finish_on_cpu: Callable[[Array], None],
        watch: Watch,
        threads: int | None,
        advance: Callable[[int], None] | None,
    ) -> Handover:
        """The rows that `work` leaves open go to `finish_on_cpu`. Those that the deadline leaves untouched are blank,
        and go there too if they have starts: even past the deadline, the CPU checks starts and keeps fixed inputs.
        """
        gpu, n_rows, patience = self._gpu, problem.n_rows, Watch.allowing(max(0, watch.seconds_left / 2))
        handover = Handover("the GPU found no answer in its starts, or in its time")
        waiting: deque[Array] = deque()
        finished = [np.zeros(0, np.intp)]

        def clear(parts: Mapping[str, Any]) -> None:
            for name, part in parts.items():
                part.fill(self._blank[name])

        def run(chunk: slice) -> None:
            own = {name: array[chunk] for name, array in self.arrays.items()}
            parts = own if self._is_resident else {name: gpu.xp.empty(a.shape, a.dtype) for name, a in own.items()}
            if watch.is_timed:
                clear(parts)
            try:
                work(plan, mapped(copier.upload, problem[chunk]), parts, watch, patience)
            except OutOfTime:
                clear(parts)
                parts["status"].fill(OPEN)
                handover.reason = "the time limit did not allow waiting for the compiler"
            if not self._is_resident:
                copier.download([*parts.values()], [*own.values()])
                rows = np.flatnonzero(own["status"] >= MISSED)
            elif len(rows := open_rows(gpu, parts["status"], MISSED)):
                rows = np.sort(rows.get()).astype(np.intp)
            if len(rows):
                waiting.append(chunk.start + rows)
            if advance:
                advance(chunk.stop - chunk.start - len(rows))

        def finish_waiting() -> None:
            if waiting:
                finished.append(rows := np.concatenate([waiting.popleft() for _ in range(len(waiting))]))
                for first in range(0, len(rows), _CPU_ROWS):
                    finish_on_cpu(rows[first : first + _CPU_ROWS])

        # Under a time limit the CPU takes its rows together, so that the first cannot use up the time of the last.
        meanwhile = None if watch.is_timed else finish_waiting
        size, streams = self._chunk_rows(plan, load, n_rows, watch), not (self._is_resident and watch.is_timed)
        with Copier(gpu, min(threads or usable_cpus(), usable_cpus())) as copier:
            handover.n_run = run_chunks(gpu, run, n_rows, size, streams, watch, meanwhile)
        if handover.n_run < n_rows:
            clear({name: array[handover.n_run :] for name, array in self.arrays.items()})
            if problem.x0 is not None or problem.fixed:
                waiting.append(np.arange(handover.n_run, n_rows))
                handover.n_run = n_rows
        finish_waiting()
        handover.rows = np.sort(np.concatenate(finished))
        gpu.wait()
        return handover

    def _chunk_rows(self, plan: DevicePlan, load: Load, n_rows: int, watch: Watch) -> int:
        planner, network = plan.planner, plan.planner.network
        size = chunk_rows(load, watch)
        if self._is_resident:
            return size
        row_bytes = sum(array[:1].nbytes for array in self.arrays.values()) + network.n_outputs * planner.dtype.itemsize
        return min(size, streamed_rows(n_rows, row_bytes, load.cost))
