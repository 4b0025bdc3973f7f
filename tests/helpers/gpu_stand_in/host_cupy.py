"""The part of CuPy that fastinv uses, on the host. Kernels are built from their very source by a C++ compiler.

It is as strict as CuPy where the two sides meet: an array does not turn into NumPy's unasked, and arithmetic takes no
NumPy array. It is stricter in that new memory holds garbage, and is scarce if a test says so.
"""

import atexit
import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from threading import Lock
from types import SimpleNamespace

import numpy as np

# For tests to read and set.
state = SimpleNamespace(capacity=np.inf, used=0, downloaded=0, products=[], sources={})
_lock = Lock()
_MOST_SHARED = "MaxSharedMemoryPerBlockOptin"


class OutOfMemoryError(MemoryError):
    pass


def _release(account, n_bytes):
    account.used -= n_bytes


def _allocated(array):
    if state.used + array.nbytes > state.capacity:
        raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
    state.used += array.nbytes
    weakref.finalize(array, _release, state, array.nbytes)
    return ndarray(array)


def _operand(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value.on_host if isinstance(value, ndarray) else value


def _index(key):
    """CuPy does take NumPy's arrays as indices."""
    return tuple(map(_index, key)) if isinstance(key, tuple) else key.on_host if isinstance(key, ndarray) else key


def _on_device(function):
    def wrapped(*arguments, **options):
        with np.errstate(all="ignore"):
            result = function(*map(_operand, arguments), **options)
        return ndarray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result

    return wrapped


class ndarray:
    def __init__(self, array):
        self.on_host, self.data = array, SimpleNamespace(ptr=array.ctypes.data)
        for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes"):
            setattr(self, name, getattr(array, name))

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, 0

    def __getitem__(self, key):
        return ndarray(np.asarray(self.on_host[_index(key)]))

    def __setitem__(self, key, value):
        self.on_host[_index(key)] = _operand(value)

    @property
    def T(self):
        return ndarray(self.on_host.T)

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        self.on_host[...] = array

    def get(self, out=None, blocking=True):
        state.downloaded += self.nbytes
        if out is None:
            return self.on_host.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = self.on_host
        return out


for _name in ("any", "argmax", "astype", "fill", "max", "min", "reshape", "sum"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in ("bool", "eq", "int", "invert", "le", "len", "or", "radd", "truediv"):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
arange, broadcast_to, flatnonzero, full, isnan, maximum, minimum, where, zeros = map(
    _on_device,
    (np.arange, np.broadcast_to, np.flatnonzero, np.full, np.isnan, np.maximum, np.minimum, np.where, np.zeros),
)


def empty(shape, dtype=float):
    array = _allocated(np.empty(shape, dtype))
    array.on_host.reshape(-1).view(np.uint8).fill(0xFD)
    return array


def ascontiguousarray(array, dtype):
    return ndarray(np.ascontiguousarray(array.on_host, dtype))


def asarray(array):
    return _allocated(np.array(array))


def from_dlpack(array):
    return ndarray(np.from_dlpack(array))


def _gemm(transa, transb, a, b, out, beta):
    assert transb == "N" and a.dtype == b.dtype == out.dtype and out.on_host.flags.c_contiguous
    state.products.append(b.shape)
    with np.errstate(all="ignore"):
        out.on_host[...] = (a.on_host.T if transa == "T" else a.on_host) @ b.on_host + (beta and beta * out.on_host)


def _build(words, source=None):
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-w", "-fPIC", "-ffp-contract=off", *words]
    # Otherwise all modules share each `__shared__` array of one name, at the size that it has in the first.
    command.append("-fvisibility=hidden")
    built = subprocess.run(command, input=source, text=True, capture_output=True)
    assert built.returncode == 0, built.stderr


@cache
def _precompiled():
    """A folder with host.hpp, whose includes would otherwise take a quarter of each kernel's time."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    header = shutil.copy(Path(__file__).with_name("host.hpp"), folder.name)
    _build(["-x", "c++-header", header, "-o", f"{header}.gch"])
    return folder


class RawModule:
    def __init__(self, code, options):
        self._code = code
        state.sources[code] = options

    def compile(self):
        entries = [
            f"EXPORTED void host_{name}(const Launch *launch, const fastinv::cuda::Job *job) "
            f"{{ launch_on_host(fastinv::cuda::{name}, *launch, *job); }}"
            for name in re.findall(r"(\w+)\(const (?:__grid_constant__ )?Job job\)", self._code)
        ]
        entries.append("EXPORTED int job_size() { return sizeof(fastinv::cuda::Job); }")
        code = self._code.replace("extern __shared__ Pack tile[];", "Pack *const tile = (Pack *)shared_memory;")
        with tempfile.TemporaryDirectory() as folder:
            words = ["-shared", "-include", Path(_precompiled().name, "host.hpp"), "-x", "c++", "-"]
            _build([*words, "-o", path := f"{folder}/kernel.so"], "\n".join([code, *entries]))
            self._library = ctypes.CDLL(path)

    def get_function(self, name):
        def launch(grid, block, arguments, shared_mem):
            (job,) = arguments
            assert grid[0] > 0 and job.size == 1 and job.nbytes == self._library.job_size()
            assert shared_mem <= launch.max_dynamic_shared_size_bytes <= _Device().attributes[_MOST_SHARED]
            # Only the threads of a tile work together. Of others, a few will do.
            shape = (ctypes.c_uint * 3)(min(grid[0], 2), block[0] if shared_mem else 3, shared_mem)
            with _lock:
                getattr(self._library, f"host_{name}")(shape, ctypes.c_void_p(job.ctypes.data))

        launch.max_dynamic_shared_size_bytes = 0
        return launch


class _Device(nullcontext):
    attributes = property(lambda self: {"MultiProcessorCount": 1, _MOST_SHARED: 227 * 1024})


class _Stream(nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def synchronize(self):
        """All work is done at once."""


cublas = SimpleNamespace(gemm=_gemm)
cuda = SimpleNamespace(
    Device=_Device,
    Stream=_Stream,
    alloc_pinned_memory=bytearray,
    get_current_stream=_Stream,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0),
)
MODULES = {"cupy": sys.modules[__name__]}
