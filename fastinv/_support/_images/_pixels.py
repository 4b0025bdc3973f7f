"""A call's arguments, lined up on the same leading axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, numbers
from .._frame_kinds import is_instance
from ._coordinates import Coordinates
from ._tree import assembled, leaves_of, with_leaves


def is_dask_array(values: object) -> bool:
    return is_instance(values, "dask.array", "Array")


class Plane(NamedTuple):
    """A NumPy or Dask array. It begins with every leading axis, of full length or of 1, unless it is shared."""

    values: Any
    is_shared: bool


def _flattened(values: Array, shape: tuple[int, ...]) -> Array:
    """A view, wherever the strides allow one."""
    tail = values.shape[len(shape) :]
    if values.shape != shape + tail:
        values = np.broadcast_to(numbers(values, "a masked array") if np.ma.is_masked(values) else values, shape + tail)
    return values.reshape(math.prod(shape), *tail)


def rows_of_planes(planes: Sequence[Plane], shape: tuple[int, ...]) -> list[Array]:
    arrays = [(np.asanyarray(values), is_shared) for values, is_shared in planes]
    return [values[()] if is_shared else _flattened(values, shape) for values, is_shared in arrays]


def arguments_from(template: dict[str, Any], rows: Sequence[Array] | dict[int, Array]) -> dict[str, Any]:
    return {name: assembled(with_leaves(node, lambda leaf: rows[leaf.value])) for name, node in template.items()}


@dataclass(eq=False)
class Pixels:
    template: dict[str, Any]  # each leaf holds the place of its plane
    planes: list[Plane]
    shape: tuple[int, ...]  # NaN where Dask does not know a length
    coordinates: Coordinates | None

    @property
    def is_lazy(self) -> bool:
        return any(is_dask_array(values) and not is_shared for values, is_shared in self.planes)

    def varies(self, name: str) -> bool:
        """Whether this argument differs by pixel."""
        return any(not self.planes[leaf.value].is_shared for leaf in leaves_of(self.template[name]))

    def take_shared(self, name: str) -> Any:
        """An argument that does not vary, in memory, for a plan to hold. The calls then get None in its place."""
        node, self.template[name] = self.template[name], None
        values = {leaf.value: np.asarray(self.planes[leaf.value].values) for leaf in leaves_of(node)}
        return arguments_from({name: node}, values)[name]

    def flat(self) -> dict[str, Any]:
        """The arguments for all the pixels as rows, in memory. The shape is known from then on."""
        planes = self.planes
        if any(is_dask_array(plane.values) for plane in planes):
            import dask

            computed = dask.compute(*(plane.values for plane in planes))
            planes = [Plane(values, plane.is_shared) for values, plane in zip(computed, planes, strict=True)]
        self.shape = leading_shape(planes, len(self.shape))
        return arguments_from(self.template, rows_of_planes(planes, self.shape))

    def empty(self) -> dict[str, Any]:
        """The arguments for no rows, which computes nothing."""
        tails = [own.shape[-1:] if is_shared else own.shape[len(self.shape) :] for own, is_shared in self.planes]
        rows = [np.empty((0, *tail), plane.values.dtype) for tail, plane in zip(tails, self.planes, strict=True)]
        return arguments_from(self.template, rows)


def leading_shape(planes: Sequence[Plane], n_axes: int) -> tuple[int, ...]:
    return np.broadcast_shapes(*(values.shape[:n_axes] for values, is_shared in planes if not is_shared))
