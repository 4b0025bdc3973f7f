"""What `torch.save` wrote, read without PyTorch and without running anything that the file names.

A pickle can call only what `find_class` hands it. Here that is a dict, a reader of tensors, or a stand-in that does
nothing, so a checkpoint's settings and other objects are passed over.
"""

import io
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._graph._storage import check_expansion
from .._support._arrays import Array

_STORAGES = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2", "Long": "i8", "Int": "i4", "Short": "i2"}
_STORAGES |= {"Char": "i1", "Byte": "u1", "Bool": "?"}
NEVER_RUN = "it holds code or objects, which are never run; save model.state_dict(), or use torch.export.save"


class Unopened:
    """Stands for any object, and takes whatever a pickle gives to one."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


def from_bfloat16(bits: Array) -> Array:
    """bfloat16 is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def strided(storage: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_whole = storage.ndim == 1 and storage.flags.c_contiguous
    if not is_whole or min(offset, 0, *shape, *strides) < 0 or (0 not in shape and last >= storage.size):
        raise ValueError("a tensor is cut short")
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, [storage.itemsize * k for k in strides])


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, _: Any, __: Any, flags: Any = None) -> Any:
    # A flag changes the meaning of the stored numbers.
    return strided(storage, offset, shape, strides) if isinstance(storage, np.ndarray) and not flags else Unopened()


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        program = archive.read(f"{folder}data.pkl")
        # The unpickler would make room for whatever position it is given.
        if any(op.name.endswith("PUT") and (at or 0) > len(program) for op, at, _ in pickletools.genops(program)):
            raise pickle.UnpicklingError("a position lies past its end")
        super().__init__(io.BytesIO(program))
        is_big = f"{folder}byteorder" in archive.namelist() and archive.read(f"{folder}byteorder") == b"big"
        self._archive, self._folder, self._byte_order = archive, folder, ">" if is_big else "<"
        self._storages: dict[str, Array] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Each answer is new or immutable, since a pickle can set attributes on it."""
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name.endswith("Storage") and name.removesuffix("Storage") in _STORAGES:
                return _STORAGES[name.removesuffix("Storage")]
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *fields: _tensor(*fields)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._utils", "_rebuild_device_tensor_from_cpu_tensor":
                return lambda tensor, *_: tensor
            case "torch._tensor", "_rebuild_from_type_v2":
                return lambda rebuild, _, fields, __: rebuild(*fields)
        return type("Unopened", (Unopened,), {})

    def persistent_load(self, fields: Any) -> Any:
        _, code, key, *_ = fields
        if code not in _STORAGES.values():
            return Unopened()
        if key not in self._storages:
            stored = np.frombuffer(self._archive.read(f"{self._folder}data/{key:s}"), self._byte_order + code)
            self._storages[key] = from_bfloat16(stored) if code == "u2" else stored
        return self._storages[key]


def folder_of(path: Path, member: str) -> str | None:
    """PyTorch's archives hold one folder, of any name. None if the file is no archive with this member in it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return next(
                (name.removesuffix(member) for name in archive.namelist() if name.partition("/")[2] == member), None
            )
    except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError):
        return None


def read_torch_file(path: Path) -> Any:
    if (folder := folder_of(path, "data.pkl")) is None:
        raise ValueError("it is damaged, cut short or from before PyTorch 1.6")
    with zipfile.ZipFile(path) as archive:
        check_expansion(archive, path.stat().st_size)
        if f"{folder}constants.pkl" in archive.namelist():
            raise ValueError(NEVER_RUN)
        try:
            return _Unpickler(archive, folder).load()
        except Exception as error:  # a damaged pickle may raise anything
            raise ValueError(f"it is damaged or cut short ({error})") from None
