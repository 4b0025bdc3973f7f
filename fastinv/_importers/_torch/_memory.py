"""What PyTorch's storages hold, as functions of the input.

Values are kept by storage and not by tensor. So a view needs no rule, and a write through one is seen by all others.
A complex number is two real ones, as it is in the storage.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..._graph import _symbolic as sym
from ..._support._arrays import Array


class _Contents(NamedTuple):
    storage: Any  # held, so that its address is not reused
    dtype: Any
    flat: sym.Value
    # The last write. Read back as it is, it remembers the formula that gave it.
    positions: Array
    value: sym.Value


def _positions(tensor: torch.Tensor) -> Array:
    steps = np.ix_(*(stride * np.arange(size) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)))
    positions = np.asarray(sum(steps, tensor.storage_offset()))
    return 2 * positions[..., None] + np.arange(2) if tensor.is_complex() else positions


def _stored_type(tensor: torch.Tensor) -> Any:
    return tensor.dtype.to_real() if tensor.is_complex() else tensor.dtype


def _signed(tensor: torch.Tensor, stored: sym.Value) -> sym.Value:
    """A view may be negated or conjugated without a change to its storage."""
    stored = sym.scale(stored, -1.0) if tensor.is_neg() else stored
    return sym.scale(stored, [1.0, -1.0]) if tensor.is_conj() else stored


def constant(tensor: torch.Tensor) -> Array:
    dense = tensor.detach().to_dense().cpu()
    dense = dense.cdouble() if dense.is_complex() else dense.double() if dense.is_floating_point() else dense
    return np.array(dense.numpy(force=True))


class Memory:
    def __init__(self) -> None:
        self._contents: dict[int, _Contents] = {}

    def _find(self, tensor: torch.Tensor) -> _Contents | None:
        has_storage = tensor.layout == torch.strided and tensor.numel()
        return self._contents.get(tensor.untyped_storage().data_ptr()) if has_storage else None

    def holds(self, tensor: torch.Tensor) -> bool:
        return self._find(tensor) is not None

    def varying(self, tensor: torch.Tensor) -> sym.Value | None:
        """None if the tensor does not depend on the input."""
        if (contents := self._find(tensor)) is None:
            return None
        if contents.dtype != _stored_type(tensor):
            raise ValueError(f"it reads the bits of {contents.dtype} values as {tensor.dtype}")
        positions = _positions(tensor)
        is_last = np.array_equal(positions.ravel(), contents.positions.ravel())
        value = contents.value.reshape(positions.shape) if is_last else contents.flat[positions]
        if not (isinstance(value, sym.Tensor) and value.elements.varies.any()):
            return None
        value = _signed(tensor, value)
        return sym.complex_of(value[..., 0], value[..., 1]) if tensor.is_complex() else value

    def read(self, tensor: torch.Tensor) -> sym.Value:
        return constant(tensor) if (value := self.varying(tensor)) is None else value

    def write(self, tensor: torch.Tensor, value: sym.Value) -> None:
        if not tensor.numel():
            return
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise ValueError("it makes a sparse or quantised tensor")
        storage, positions, known = tensor.untyped_storage(), _positions(tensor), self._find(tensor)
        if tensor.is_complex():
            value = sym.stack([(own := sym.as_complex(value)).real, own.imag], -1)
        value = value.real if sym.is_complex(value) else value
        value = value if isinstance(value, sym.Tensor) else np.array(value, np.float64)
        value = _signed(tensor, sym.broadcast_to(value, positions.shape))
        size = storage.nbytes() // tensor.element_size()
        if tensor.is_contiguous() and tensor.numel() == size:
            flat = value.reshape(-1)
        elif known and known.dtype != _stored_type(tensor):
            raise ValueError(f"it writes {tensor.dtype} values over the bits of {known.dtype} ones")
        else:
            old = known.flat if known else constant(tensor.new_empty(0).set_(storage))
            flat = sym.overwrite(old.view(old.real.dtype) if sym.is_complex(old) else old, positions, value)
        self._contents[storage.data_ptr()] = _Contents(storage, _stored_type(tensor), flat, positions, value)
