"""Runs a call on each block of Dask arrays, once for all the arrays that are read from its answers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays import Array
from ._by_position import may_be_covariance
from ._pixels import Pixels, Plane, arguments_from, is_dask_array, leading_shape, rows_of_planes

Call = Callable[..., Any]


def called(call: Call, arguments: dict[str, Any]) -> Any:
    """The first argument goes by position."""
    first, *others = arguments
    return call(arguments[first], **{name: arguments[name] for name in others})


@dataclass(frozen=True, eq=False)
class _Answered:
    """Stands in a Dask array's graph in place of a block."""

    answers: Any
    shape: tuple[int, ...]
    n_bytes: int

    def __sizeof__(self) -> int:
        """For the scheduler, which would otherwise move it about as if that were free."""
        return self.n_bytes


@dataclass(frozen=True, eq=False)
class _Work:
    call: Call
    template: dict[str, Any]
    are_shared: Sequence[bool]
    n_axes: int
    is_whole: bool


def _answer(work: _Work, *blocks: Array) -> _Answered:
    planes = list(map(Plane, map(np.asanyarray, blocks), work.are_shared))
    shape = leading_shape(planes, work.n_axes)
    rows, n_rows = rows_of_planes(planes, shape), math.prod(shape)
    by_row = [k for k, is_shared in enumerate(work.are_shared) if not is_shared]
    # One row of bounds could count as shared, and as many rows of noise as columns as a covariance.
    if not work.is_whole and (n_rows == 1 or any(may_be_covariance(rows[k], n_rows) for k in by_row)):
        rows = [np.concatenate([own, own[:1]]) if k in by_row else own for k, own in enumerate(rows)]
    answers = called(work.call, arguments_from(work.template, rows))
    return _Answered(answers, shape, sum(plane.values.nbytes for plane in planes))


def _converted(block: _Answered, convert: Callable[[Any], Any]) -> _Answered:
    return replace(block, answers=convert(block.answers))


def _read(block: _Answered, read: Callable[[Any], Array]) -> Array:
    rows = read(block.answers)
    return rows[: math.prod(block.shape)].reshape(block.shape + rows.shape[1:])


def _chunks_of(pixels: Pixels, axis: int, is_whole: bool) -> tuple[int, ...]:
    """Those of the first Dask array that spans the axis."""
    length = pixels.shape[axis]
    if is_whole and math.isnan(length):
        raise ValueError("rows that share inputs are fitted in one block; call compute_chunk_sizes() on the Dask array")
    lazy = [values for values, is_shared in pixels.planes if is_dask_array(values) and not (is_shared or is_whole)]
    return next((values.chunks[axis] for values in lazy if values.shape[axis] != 1), (length,))


def _in_blocks(plane: Plane, chunks: Sequence[tuple[int, ...]]) -> Any:
    import dask.array

    values = plane.values
    wanted: list[Any] = [-1] * values.ndim
    for axis, own in enumerate(() if plane.is_shared else chunks):
        wanted[axis] = -1 if values.shape[axis] == 1 else own
    if is_dask_array(values):
        return values.rechunk(tuple(wanted))
    return dask.array.from_array(values, tuple(wanted), name=False, asarray=False)


@dataclass(frozen=True, eq=False)
class DaskBlocks:
    """`sample` is the answer for no rows, which shows the types and shapes of all others."""

    sample: Any
    _answered: Any

    @staticmethod
    def of(call: Call, pixels: Pixels, in_one_block: bool = False) -> "DaskBlocks":
        """The empty call also checks the arguments now. `call` is one task, so each worker unpickles it once."""
        import dask
        import dask.array

        sample, n_axes = called(call, pixels.empty()), len(pixels.shape)
        chunks = [_chunks_of(pixels, axis, in_one_block) for axis in range(n_axes)]
        work = _Work(call, pixels.template, [plane.is_shared for plane in pixels.planes], n_axes, in_one_block)
        axes, operands = tuple(range(n_axes)), [dask.delayed(work, traverse=False), None]
        for k, plane in enumerate(pixels.planes):
            leading = () if plane.is_shared else axes
            own = [n_axes + 2 * k + axis for axis in range(plane.values.ndim - len(leading))]
            operands += [_in_blocks(plane, chunks), (*leading, *own)]
        how = {"concatenate": True, "align_arrays": False, "adjust_chunks": dict(enumerate(chunks))}
        meta = np.empty((0,) * n_axes, object)
        return DaskBlocks(sample, dask.array.blockwise(_answer, axes, *operands, meta=meta, token="fastinv", **how))

    def converted(self, convert: Callable[[Any], Any]) -> "DaskBlocks":
        return DaskBlocks(convert(self.sample), self._each(_converted, convert, np.empty(0, object)))

    def array(self, read: Callable[[Any], Array]) -> Any:
        """`read` takes a block's answers, and gives an array with a row for each of its pixels."""
        return self._each(_read, read, read(self.sample))

    def _each(self, apply: Call, argument: Any, like: Array) -> Any:
        import dask.array

        axes = tuple(range(self._answered.ndim))
        further = dict(enumerate(like.shape[1:], len(axes)))
        meta = np.empty((0,) * (len(axes) + len(further)), like.dtype)
        operands = self._answered, axes, argument, None
        return dask.array.blockwise(
            apply, (*axes, *further), *operands, new_axes=further, meta=meta, align_arrays=False
        )
