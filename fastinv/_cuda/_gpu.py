"""One GPU, through CuPy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .._support._arrays import Array, working_dtype
from ._blocks import Blocks

DeviceArray = Any  # CuPy's

# As in the core, only the fma() calls that are written are fused. CuPy adds the option that makes all code device code.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false", "--diag-suppress=39,177,1097")
_BLOCKS_PER_PROCESSOR = 16
# One chunk goes up, one is worked on and one comes down. More threads would only wait for each other's Python.
_N_STREAMS = 3


class NoGpuError(RuntimeError):
    """The GPU that was asked for cannot be used."""


def parse_device(device: object) -> tuple[bool, int | None]:
    """Whether it is a GPU, and its number if it has one. A `torch.device` will do."""
    if not (match := re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,6}))?", str(device))):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    return bool(match[1]), int(match[2]) if match[2] else None


def checked_device(device: object) -> str | None:
    """A GPU's name, if it is there; None for the CPU."""
    is_gpu, number = parse_device(device)
    return str(device) if is_gpu and find_gpu(number) else None


def find_gpu(number: int | None) -> "Gpu":
    """None is CuPy's current one."""
    try:
        import cupy
    except ImportError as error:
        raise NoGpuError(
            "device='cuda' needs an NVIDIA GPU and CuPy, which cannot be imported: "
            "pip install 'fastinv[cuda]', or use device='cpu'"
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        number = cupy.cuda.runtime.getDevice() if number is None else number
    except RuntimeError as error:
        raise NoGpuError(f"no CUDA GPU can be used here ({error}); use device='cpu'") from None
    if number >= count:
        raise NoGpuError(f"there is no GPU cuda:{number}; CUDA sees {count}, numbered from 0")
    return _opened(cupy, number)


@cache
def _opened(cupy: Any, number: int) -> "Gpu":
    return Gpu(cupy, number)


class Gpu:
    """All but `selected` works on the current device and stream, so it is called inside that."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.xp, self.number = cupy, number
        with self.selected():
            attributes = cupy.cuda.Device(number).attributes
            self.n_processors: int = attributes["MultiProcessorCount"]
            self.most_shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]
            # They last, since CuPy keeps freed memory for the stream that used it.
            self.streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(_N_STREAMS)]
        # CuPy also keeps the machine code on disk, by the source's hash.
        self.compiled = lru_cache(64)(self._compile)

    @contextmanager
    def selected(self, stream: Any = None) -> Iterator[None]:
        try:
            with self.xp.cuda.Device(self.number), stream or nullcontext():
                yield
        except (self.xp.cuda.memory.OutOfMemoryError, RuntimeError) as error:
            # The driver, the runtime and cuBLAS each have their own word.
            if isinstance(error, RuntimeError) and not re.search("out of memory|ALLOC_FAILED", str(error)):
                raise
            raise MemoryError(
                f"cuda:{self.number} is out of memory ({error}). Free some, or pass host arrays, which stream "
                "through in chunks, or use device='cpu'"
            ) from None

    def _compile(self, source: str) -> Any:
        module = self.xp.RawModule(code=source, options=COMPILER_OPTIONS)
        module.compile()
        return module

    def launch(self, kernel: Any, n_items: int, job: Array, blocks: Blocks) -> None:
        """CuPy passes a NumPy array of one item by value."""
        per_processor = blocks.at_once if blocks.shared_bytes else _BLOCKS_PER_PROCESSOR
        n_blocks = min(-(-n_items // blocks.n_rows), per_processor * self.n_processors)
        kernel((n_blocks,), (blocks.size,), (job,), shared_mem=blocks.shared_bytes)

    def multiply(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, transposes_a: bool, adds: bool) -> None:
        """At full precision: unlike CuPy's `matmul`, this never takes TF32."""
        from cupy import cublas  # a large library, which narrow networks do without

        cublas.gemm("T" if transposes_a else "N", "N", a, b, out=out, beta=float(adds))

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def holds(self, array: object) -> bool:
        return isinstance(array, self.xp.ndarray)

    def upload(self, array: Any, dtype: Any = None) -> DeviceArray:
        return self.xp.asarray(np.ascontiguousarray(array, dtype))

    def matrix(self, array: Any) -> DeviceArray:
        """Numbers from either side, as a kernel reads them. What is broadcast on the host is sent once."""
        if not self.holds(array):
            own = self.upload(
                array[tuple(slice(None if stride else 1) for stride in array.strides)], working_dtype(array)
            )
            return own if own.shape == array.shape else self.xp.broadcast_to(own, array.shape)
        return array.astype(working_dtype(array), copy=False)
