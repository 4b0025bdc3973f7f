"""The names and labels of a result's leading axes. xarray is imported only where there are some."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays import Array
from .._frame_kinds import is_instance
from .._names import made_unique, numbered
from .._optional import needed

# A further dimension's name and labels.
Dimension = tuple[str, Any]


def _storable(labels: Any) -> Array:
    values = np.asarray(labels)
    return values.astype(str) if values.dtype == object else values


@dataclass(frozen=True, eq=False)
class Coordinates:
    dims: tuple[Hashable, ...]
    dataset: Any  # with coordinates alone
    bands: Dimension | None = None  # of the targets, so that a result's outputs line up with them

    @staticmethod
    def counted(n_axes: int, index: Any) -> "Coordinates":
        """For what came without xarray. `index` is pandas' for a single axis, or None."""
        xarray = needed("xarray", "to_dataset")
        if n_axes != 1 or index is None:
            return Coordinates(("row",) if n_axes == 1 else tuple(numbered("dim_", n_axes)), xarray.Dataset())
        names = [str(name or ("row" if index.nlevels == 1 else f"level_{k}")) for k, name in enumerate(index.names)]
        dim = names[0] if index.nlevels == 1 else "row"
        levels = {name: (dim, _storable(index.get_level_values(k))) for k, name in enumerate(names)}
        return Coordinates((dim,), xarray.Dataset(coords=levels))

    def unused(self, names: Sequence[str]) -> list[str]:
        return made_unique(names, map(str, [*self.dims, *self.dataset.coords]), "_")

    def followed_by(self, name: str, length: int) -> "Coordinates":
        [name] = self.unused([name])
        return replace(self, dims=(*self.dims, name), dataset=self.dataset.assign_coords({name: np.arange(length)}))

    def labelled(self, values: Any, further: Sequence[Dimension]) -> Any:
        import xarray

        names = self.unused([name for name, _ in further])
        array = xarray.DataArray(values, self.dataset.coords, (*self.dims, *names))
        array.name = None  # or it would be Dask's token
        return array.assign_coords({name: labels for name, (_, labels) in zip(names, further, strict=True)})

    def joined(self, arrays: Mapping[str, Any]) -> Any:
        """A dataset of labelled arrays. As in a frame, a name that was given yields to that of an answer."""
        names = made_unique(arrays, {str(dim) for array in arrays.values() for dim in array.dims}, "_")
        clashing = [name for name in names if name in self.dataset.coords]
        renamed = dict(zip(clashing, made_unique(clashing, [*names, *self.unused(names)], "_given"), strict=True))
        variables = {name: array.variable for name, array in zip(names, arrays.values(), strict=True)}
        further = {dim: array[dim].variable for array in arrays.values() for dim in array.dims[len(self.dims) :]}
        return self.dataset.rename_vars(renamed).assign_coords(further).assign(variables)

    def index(self, shape: tuple[int, ...]) -> Any:
        """pandas' labels for the flat rows."""
        import pandas

        lengths = zip(self.dims, shape, strict=True)
        levels = [self.dataset.indexes.get(dim, pandas.RangeIndex(length, name=dim)) for dim, length in lengths]
        if len(levels) < 2:
            return levels[0].copy(deep=True) if levels else None
        return pandas.MultiIndex.from_product([level.to_flat_index() for level in levels], names=self.dims)

    def positional(self, key: Any) -> Any:
        """A labelled mask is laid out as the result is."""
        if not (is_instance(key, "xarray", "DataArray") and key.dtype == bool):
            return key
        import xarray

        if set(key.dims) != set(self.dims[: key.ndim]):
            raise IndexError(f"the mask lies along {key.dims}, and the result along {self.dims}")
        return xarray.align(key, self.dataset, join="exact")[0].transpose(*self.dims[: key.ndim]).values

    def part(self, key: Any, picked: Sequence[Array]) -> "Coordinates":
        """`picked` has, for each axis, the positions that NumPy takes for `key`."""
        import xarray

        entries = list(key) if type(key) is tuple else [key]
        singles = [entry for entry in entries if entry is not Ellipsis and type(entry) is not slice]
        depths = [-1 if entry is None or isinstance(entry, bool) else np.ndim(entry) for entry in singles]
        if depths == [1] or not any(depths):
            # Each axis is picked from by itself, so it keeps its name.
            at = next((k for k, entry in enumerate(entries) if entry is Ellipsis), len(entries))
            entries[at : at + 1] = [slice(None)] * (len(self.dims) - len(entries) + (at < len(entries)))
            own = [
                entry if type(entry) is slice else np.asarray(entry, None if np.size(entry) else int)
                for entry in entries
            ]
            dims = [dim for dim, entry in zip(self.dims, own, strict=True) if type(entry) is slice or np.ndim(entry)]
            chosen = self.dataset.isel(dict(zip(self.dims, own, strict=True)), missing_dims="ignore")
            return replace(self, dims=tuple(dims), dataset=chosen)
        n_axes = np.ndim(picked[0])
        names = tuple(self.unused(["pixel"] if n_axes == 1 else numbered("pixel_", n_axes)))
        points = {dim: xarray.Variable(names, places) for dim, places in zip(self.dims, picked, strict=True)}
        return replace(self, dims=names, dataset=self.dataset.isel(points, missing_dims="ignore"))


def picked(key: Any, shape: tuple[int, ...], coordinates: Coordinates | None) -> tuple[Array, Coordinates | None]:
    """The flat places that `key` picks, in the shape that NumPy gives them, and their coordinates."""
    if not coordinates and (type(key) is slice or isinstance(key, int | np.integer)) and type(key) is not bool:
        # Numbering all the places would make a loop over the rows quadratic. NumPy words any error.
        np.empty(shape, "V0")[key]
        first, others = range(shape[0])[key], np.arange(math.prod(shape[1:])).reshape(shape[1:])
        firsts = np.arange(first.start, first.stop, first.step) if isinstance(first, range) else first
        return np.asarray(np.add.outer(firsts * others.size, others)), None
    key = coordinates.positional(key) if coordinates else key
    by_axis = [np.broadcast_to(grid, shape)[key] for grid in np.indices(shape, sparse=True)]
    return np.asarray(np.ravel_multi_index(by_axis, shape)), coordinates and coordinates.part(key, by_axis)
