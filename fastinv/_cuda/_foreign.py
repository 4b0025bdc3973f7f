"""Arrays that are on the GPU already: PyTorch's, JAX's, CuPy's, and any others that speak DLPack.

A call's arguments are parsed on the host, as ever. A device array with a row for each target is represented there by a
stand-in of its shape that holds one row. The views of it that parsing makes are then made again on the device.
"""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from .._graph._network import Network, levels_of
from .._problem._box import Box
from .._problem._problem import Problem
from .._problem._targets import Probability, Range, Ranges
from .._support._arrays import Array
from ._gpu import DeviceArray, find_gpu, parse_device

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """An argument or a problem, with `change` applied to each array in it."""
    if isinstance(value, Range | Probability | Ranges | Box | Problem):
        return replace(value, **{field.name: mapped(change, getattr(value, field.name)) for field in fields(value)})
    if isinstance(value, Mapping) and not isinstance(value, Counter):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not (len(value) > 2 and type(value[0]) in (float, int)):
        items = [mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value) if hasattr(type(value), "__dlpack_device__") and hasattr(value, "ndim") else value


def _gpu_number(array: Any) -> int | None:
    kind, number = array.__dlpack_device__()
    return int(number) if kind in _DLPACK_CUDA else None


def _device_arrays(arguments: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, arguments)
    return [array for array in found if not isinstance(array, np.ndarray) and _gpu_number(array) is not None]


def _common_number(arrays: list[Any], wanted: int | None) -> int | None:
    numbers = {_gpu_number(array) for array in arrays} | ({wanted} - {None})
    if len(numbers) > 1:
        names = " and ".join(sorted(f"cuda:{number}" for number in numbers))
        raise ValueError(f"the call and its arrays must be on one GPU, but are on {names}")
    return next(iter(numbers), None)


def _torch_of(array: Any) -> Any:
    return torch if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor) else None


def handed_to(library: Any, array: Any) -> Any:
    """With the same bits. Left to itself, JAX would round float64 to float32, and so change a checked answer."""
    if getattr(library, "__name__", None) != "jax.numpy":
        return library.from_dlpack(array)
    jax: Any = sys.modules["jax"]
    # Older versions have it only in `experimental`.
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        return library.from_dlpack(array)


class Foreign:
    """The device arrays of one call. DLPack makes the current stream wait for whatever is still writing them."""

    def __init__(self, device: object, network: Network, arguments: Any) -> None:
        arrays = _device_arrays(arguments)
        self.gpu = gpu = find_gpu(_common_number(arrays, parse_device(device)[1]))
        self.is_resident = bool(arrays)
        # Parsing reads the levels of categories.
        self._longest_copied = np.inf if levels_of(network) else max(network.n_inputs, network.n_outputs)
        self._ids = set(map(id, arrays))
        self._stand_ins: list[tuple[Array, DeviceArray]] = []
        self._library = None
        if arrays and not gpu.holds(first := arrays[0]):
            self._library = _torch_of(first) or first.__array_namespace__()

    def exported(self, array: Any) -> Any:
        """As the caller's kind of array."""
        with self.gpu.selected():
            array = array if self.gpu.holds(array) else self.gpu.xp.asarray(np.array(array, order="C"))
            self.gpu.wait()
            return handed_to(self._library, array) if self._library else array

    def on_host(self, value: Any) -> Any:
        """Arguments or a problem, with copies of their device arrays."""

        def copied(array: Any) -> Any:
            return self._imported(array).get() if id(array) in self._ids or self.gpu.holds(array) else array

        with self.gpu.selected():
            return mapped(copied, value) if self.is_resident else value

    def with_stand_ins(self, argument: Any, is_pair: bool = False) -> Any:
        """Arrays that parsing would copy or compute with come to the host, and so do those that may be mere vectors."""
        if is_pair:
            is_plain = isinstance(argument, list | tuple)
            return [*map(self.with_stand_ins, argument)] if is_plain else self.on_host(argument)
        if isinstance(argument, Range):
            return Range(self.with_stand_ins(argument.least), self.with_stand_ins(argument.most))
        if isinstance(argument, Mapping):
            return {key: self.with_stand_ins(value) for key, value in argument.items()}
        if id(argument) not in self._ids or argument.ndim not in (1, 2) or len(argument) <= self._longest_copied:
            return self.on_host(argument)
        with self.gpu.selected():
            if (array := self._imported(argument)).dtype.kind == "c":
                raise TypeError(f"arrays must hold real numbers, not {array.dtype}")
            array = self.gpu.matrix(array)
        row = np.full(array.shape[1:] or 1, np.nan, array.dtype)
        self._stand_ins.append((row, array if array.ndim == 2 else array[:, None]))
        return np.broadcast_to(row, array.shape)

    def without_stand_ins(self, parsed: Any) -> Any:
        def real(view: Any) -> Any:
            for row, array in self._stand_ins:
                if np.may_share_memory(view, row):
                    first = (view.ctypes.data - row.ctypes.data) // row.itemsize
                    width = view.shape[1] if view.strides[1] else 1
                    return self.gpu.xp.broadcast_to(array[:, first : first + width], view.shape)
            return view

        return mapped(real, parsed) if self._stand_ins else parsed

    def _imported(self, array: Any) -> DeviceArray:
        if self.gpu.holds(array):
            return array
        if _torch_of(array):
            array = array.detach()
            array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
        elif str(array.dtype).startswith(("bfloat", "float8")):
            array = array.astype(np.float32)
        return self.gpu.xp.from_dlpack(array)
