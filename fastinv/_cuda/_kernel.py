"""A task on one network, compiled and ready to run on rows."""

import copy
from functools import cache
from typing import Any, TypeVar

import numpy as np

from .._graph._layers import Scaling
from .._support._arrays import FLOAT64
from .._support._watch import Watch
from ._blocks import WARP_SIZE, Blocks, arena_offsets, blocks_for
from ._gpu import DeviceArray, Gpu
from ._job import packed_job
from ._passes import Driver, MatrixProduct, Pass, Place
from ._source import kernel_source, listing_source, staged_steps

# The CPU is quicker on the last few rows than rounds that leave the GPU all but empty.
_STRAGGLING_SHARE = 1e-3
# As in kernels/columns.hpp.
_CACHE_LINE = 128
# The tasks whose rows differ in their number of passes.
_SEARCHES = ("FirstGuess", "Solver", "Closest", "Explorer", "Fitter", "Particle")

Own = TypeVar("Own", bound="Module")


class Module:
    """The kernels of one source, with the fields of their job that never change."""

    def __init__(self, gpu: Gpu, source: str) -> None:
        self._gpu, self._function = gpu, cache(gpu.compiled(source).get_function)
        self._constants: dict[str, Any] = {}
        self._job = packed_job({})

    def given(self: Own, **constants: Any) -> Own:
        """With more fields of the job: numbers, and arrays that have their field's dtype."""
        (module := copy.copy(self))._keep(constants)
        return module

    def launch(self, name: str, n_threads: int, fields: dict[str, Any]) -> None:
        """Queues a kernel. Unless the fields say otherwise, it has an item for each thread."""
        job = packed_job({"n_items": n_threads} | fields, self._job)
        self._gpu.launch(self._function(name), n_threads, job, Blocks())

    def counted(self, name: str, n_threads: int, fields: dict[str, Any]) -> int:
        """Runs a kernel, and gives what it leaves in the job's counter."""
        counter = self._gpu.xp.zeros(1, np.uint32)
        self.launch(name, n_threads, fields | {"counter": counter})
        return int(counter.get()[0])

    def workspace_bytes(self, fields: dict[str, Any]) -> int:
        return self.counted("measure", 1, fields) * _CACHE_LINE

    def _keep(self, constants: dict[str, Any]) -> None:
        own = {name: self._gpu.upload(v) if isinstance(v, np.ndarray) else v for name, v in constants.items()}
        self._constants = self._constants | own
        self._job = packed_job(self._constants)
        # Other streams will read them.
        self._gpu.wait()


def scalings(inputs: Scaling, outputs: Scaling) -> dict[str, Any]:
    """As fields of a job."""
    sides = {"input": inputs, "output": outputs}
    return {
        f"{side}_{part}": np.asarray(getattr(own, part), FLOAT64)
        for side, own in sides.items()
        for part in ("offset", "scale")
    }


class Kernel(Module):
    def __init__(self, gpu: Gpu, written: Pass, task: str, inputs: Scaling, outputs: Scaling, **of_task: int) -> None:
        self._dtype, self.is_staged = written.dtype, written.driver is Driver.STAGED
        self._searches, self.blocks = task in _SEARCHES, blocks_for(written, task, gpu.most_shared_bytes)
        super().__init__(gpu, kernel_source(written, task, self.blocks, of_task))
        if self.blocks.shared_bytes:
            run, used = self._function("run"), self.blocks.at_once * (self.blocks.shared_bytes + 2048)
            run.max_dynamic_shared_size_bytes = self.blocks.shared_bytes
            # In percent. What the tiles do not need serves as the cache.
            run.preferred_shared_memory_carveout = min(100 * used // gpu.most_shared_bytes, 100)
        self._keep(dict(zip(("weights", "positions"), written.data(), strict=True)) | scalings(inputs, outputs))
        if self.is_staged:
            self._steps, (self._offsets, self._arena_width) = staged_steps(written), arena_offsets(written)
            self._task_bytes = self.counted("measure", 1, {})

    def __call__(self, n_items: int, watch: Watch, n_rows: int = 0, **fields: Any) -> None:
        """Queues the work, which may be for a part of `n_rows`.

        Only a staged search looks at the time, and leaves the rows that it gives up as they are.
        """
        gpu, fields["n_items"] = self._gpu, n_items
        if not self.is_staged:
            fields["counter"] = gpu.xp.zeros(1, np.uint32) if self._searches else None
            return gpu.launch(self._function("run"), n_items, packed_job(fields, self._job), self.blocks)
        arena = gpu.xp.empty(self._arena_width * _whole_warps(n_items), self._dtype)
        fields |= {"arena": arena, "tasks": gpu.xp.empty(n_items * self._task_bytes, np.uint8), "n_active": n_items}
        active, spare = (gpu.xp.empty(n_items, np.uint32) for _ in range(2))
        count = self.counted("advance", n_items, fields | {"next_active": active})
        fewest = _STRAGGLING_SHARE * max(n_items, n_rows)
        while count and not (self._searches and (count < fewest or watch.seconds_left <= 0)):
            watch.require_wanted()
            fields |= {"active": active, "next_active": spare, "n_active": count, "stride": _whole_warps(count)}
            job = packed_job(fields, self._job)
            for number, step in enumerate(self._steps):
                if isinstance(step, MatrixProduct):
                    self._multiply(step, arena, fields["stride"])
                else:
                    gpu.launch(self._function(f"segment{number}"), count, job, self.blocks)
            count, active, spare = self.counted("advance", count, fields), spare, active

    def _multiply(self, step: MatrixProduct, arena: DeviceArray, stride: int) -> None:
        def matrix(place: Place, width: int) -> DeviceArray:
            first = (self._offsets[place.buffer] + place.start * place.depth) * stride
            return arena[first : first + width * place.depth * stride].reshape(width, -1)

        weights = self._constants["weights"][step.offset : step.offset + step.n_in * step.n_out].reshape(step.n_in, -1)
        n_from, n_to = (step.n_out, step.n_in) if step.is_adjoint else (step.n_in, step.n_out)
        source, target = matrix(step.source, n_from), matrix(step.target, n_to)
        self._gpu.multiply(weights, source, target, not step.is_adjoint, step.adds)


def open_rows(gpu: Gpu, status: DeviceArray, lowest: int, among: DeviceArray | None = None) -> DeviceArray:
    """The rows whose status is at least `lowest`, in no order."""
    count = len(status if among is None else among)
    rows, counter = gpu.xp.empty(count, np.uint32), gpu.xp.zeros(1, np.uint32)
    fields = {"status": status, "failure": lowest, "listed": among, "n_listed": count, "n_items": count}
    job = packed_job(fields | {"next_active": rows, "counter": counter})
    gpu.launch(gpu.compiled(listing_source()).get_function("list_open_rows"), count, job, Blocks())
    return rows[: int(counter.get()[0])]


def _whole_warps(count: int) -> int:
    return -(-count // WARP_SIZE) * WARP_SIZE
