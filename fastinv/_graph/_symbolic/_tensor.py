"""The tensor, and the operations that only move its elements about. They emit no node."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._support._arrays import Array
from ..._support._lazy import cached_property
from ._trace import MAX_WIDTH, Elements, Trace, digest, require_width

if TYPE_CHECKING:
    from ._formulas import Formula

# A Tensor, or a constant: an array or a number.
Value = Any


def _operator(name: str, is_reflected: bool = False) -> Callable[["Tensor", Value], "Tensor"]:
    """The arithmetic is built on this module, so it is looked up at the call."""

    def method(self: "Tensor", other: Value) -> "Tensor":
        result: Tensor = getattr(import_module(__package__), name)(*((other, self) if is_reflected else (self, other)))
        return result

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    trace: Trace
    elements: Elements
    formulas: dict[bytes, "Formula"] = field(default_factory=dict)  # by their variables' keys
    is_spelt: bool = False  # it may be part of an activation that an exporter spelt out

    __array_ufunc__ = None  # so that `array * tensor` comes here
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)

    def __neg__(self) -> "Tensor":
        return self * -1.0

    def __array__(self, *_: Any, **__: Any) -> Array:
        if self.elements.varies.any():
            raise ValueError("it needs a constant where it has a value that depends on the input")
        return self.elements.shift

    def __bool__(self) -> bool:
        raise ValueError("it branches on the input's values")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index: Any) -> "Tensor":
        return self._moved(lambda array: array[index])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.elements.node.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.elements.node.size

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    @cached_property
    def key(self) -> bytes:
        """Equal for tensors that differ only in shape."""
        return digest(*self.elements.as_numbers)

    def reshape(self, *shape: Any) -> "Tensor":
        return replace(self, elements=self.elements.each(lambda array: array.reshape(*shape)))

    def with_zero_signs(self, signs: Array | int) -> "Tensor":
        flat = np.broadcast_to(signs, self.size)
        return replace(self, elements=self.elements._replace(zero_sign=flat.reshape(self.shape).copy()))

    def transpose(self, *axes: Any) -> "Tensor":
        return self._moved(lambda array: array.transpose(*axes))

    def _moved(self, move: Callable[[Array], Any]) -> "Tensor":
        require_width(np.shape(move(self.elements.node)))
        moved = self.elements.each(move)
        is_same = moved.node.size == self.size and moved.flat().equals(self.elements.flat())
        return replace(self, elements=moved) if is_same else Tensor(self.trace, moved)


def inputs(shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """A model's input tensors. The network takes their values one after another."""
    sizes = [math.prod(shape) for shape in shapes]
    if not 0 < sum(sizes) <= MAX_WIDTH:
        raise ValueError(f"a row has {sum(sizes):,} values; the limits are 1 and {MAX_WIDTH:,}")
    whole = Tensor(Trace(sum(sizes)), Elements.of(0, sum(sizes)))
    ends = np.cumsum(sizes)
    return [whole[end - size : end].reshape(shape) for shape, size, end in zip(shapes, sizes, ends, strict=True)]


def trace_of(*values: Value) -> Trace | None:
    return next((value.trace for value in values if isinstance(value, Tensor)), None)


def elements_of(value: Value) -> Elements:
    return value.elements if isinstance(value, Tensor) else Elements.constant(value)


def rearrange(parts: Sequence[Value], move: Callable[..., Any]) -> Value:
    """`move` only moves or copies values: it is shown their positions, as arrays. It may give a list of arrays."""
    if (trace := trace_of(*parts)) is None:
        return move(*map(np.asarray, parts))
    starts = np.cumsum([0, *map(np.size, parts)])
    require_width([starts[-1] // 2])
    positions = [np.arange(*starts[k : k + 2]).reshape(np.shape(part)) for k, part in enumerate(parts)]
    joined = Elements.join(map(elements_of, parts))

    def tensor(at: Array) -> Tensor:
        require_width(at.shape)
        if len(parts) == 1 and np.array_equal(at.ravel(), np.arange(starts[-1])):
            same: Tensor = parts[0]
            return same.reshape(at.shape)
        return Tensor(trace, joined.at(at))

    moved = move(*positions)
    return [tensor(np.asarray(at)) for at in moved] if isinstance(moved, list | tuple) else tensor(np.asarray(moved))


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    require_width(shape)
    return x if np.shape(x) == tuple(shape) else rearrange([x], lambda at: np.broadcast_to(at, tuple(shape)))


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    return rearrange(parts, lambda *at: np.concatenate(at, axis))


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return rearrange(parts, lambda *at: np.stack(at, axis))


def pad(x: Value, widths: Sequence[Sequence[int]], mode: Any = "constant", value: Value = 0.0) -> Value:
    """As `numpy.pad`, with a (before, after) pair for each axis. A negative width crops."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"it pads in the mode {mode!r}")
    x = x[tuple(slice(max(-low, 0), size - max(-high, 0)) for size, (low, high) in zip(x.shape, widths, strict=True))]
    grown = np.maximum(np.array(widths, np.int64).reshape(-1, 2), 0)
    require_width(x.shape + grown.sum(axis=1))
    if mode != "constant":
        return rearrange([x], lambda at: np.pad(at, grown, mode))
    return rearrange([x, value], lambda at, filler: np.pad(at, grown, constant_values=filler.item()))
