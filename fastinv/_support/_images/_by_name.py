"""Lays xarray's arrays over the pixels, by the names of their dimensions and by their coordinates."""

from collections.abc import Hashable, Sequence
from typing import Any

from .._names import listing
from ._bands import COLUMNS
from ._coordinates import Coordinates, Dimension
from ._pixels import Plane, is_dask_array


def pixel_dims(array: Any) -> list[Hashable]:
    return [dim for dim in array.dims if dim not in COLUMNS]


def data_of(array: Any, dims: Sequence[Hashable]) -> Any:
    """With these axes, some perhaps of length 1, and then its columns."""
    variable = array.variable.set_dims([*dims, *(dim for dim in COLUMNS if dim in array.dims)])
    return variable.data if is_dask_array(variable.data) else variable.to_numpy()


def spanned_by(arrays: Sequence[Any], bands: Dimension | None) -> tuple[tuple[int, ...], Coordinates]:
    """All their dimensions and coordinates, each as the first array that has it does."""
    import xarray

    sizes: dict[Hashable, int] = {}
    coords = xarray.Dataset()
    for array in sorted(arrays, key=lambda own: -len(pixel_dims(own))):
        shared = [dim for dim in array.dims if dim in sizes]
        differing = [dim for dim in shared if not array[dim].variable.equals(coords.get(dim, array[dim]).variable)]
        own = array.coords.to_dataset().drop_dims(differing, errors="ignore")
        coords = coords.assign_coords(own.drop_vars(list(coords.coords), errors="ignore").coords)
        sizes |= {dim: array.sizes[dim] for dim in pixel_dims(array) if dim not in sizes}
    return tuple(sizes.values()), Coordinates(tuple(sizes), coords, bands)


def _in_order(array: Any, dim: Hashable, length: int, wanted: Any, fault: str) -> Any:
    own = array.indexes.get(dim)
    if array.sizes[dim] != length:
        raise ValueError(f"{fault}: {dim!r} has lengths {array.sizes[dim]:,} and {length:,}")
    if own is None or wanted is None or own.equals(wanted):
        return array
    if not (own.is_unique and wanted.is_unique):
        raise ValueError(f"{fault}: their coordinate {dim!r} differs, and repeats some labels")
    if ((places := own.get_indexer(wanted)) < 0).any():
        raise ValueError(
            f"{fault}: their coordinate {dim!r} differs, and only the latter has {listing(wanted[places < 0][:3])}; "
            "give them the same labels, or drop one's to pair by position"
        )
    return array.isel({dim: places})


def by_dimension(array: Any, what: str, shape: tuple[int, ...], coordinates: Coordinates, others: str) -> Plane:
    """`others` names the argument that has this shape and these coordinates."""
    dims, coords, own = coordinates.dims, coordinates.dataset, pixel_dims(array)
    fault = f"{what} and {others} cannot be paired"
    if not {*own} <= {*dims}:
        raise ValueError(f"{fault}: they lie along {listing(own)} and along {listing(dims)}")
    for dim in own:
        array = _in_order(array, dim, shape[dims.index(dim)], coords.indexes.get(dim), fault)
    for name in (coords.coords.keys() & array.coords.keys()) - array.indexes.keys():
        first, other = coords[name].variable, array[name].variable
        # To compare lazy ones would compute them.
        if first.ndim and other.ndim and not (first.chunks or other.chunks or first.broadcast_equals(other)):
            raise ValueError(f"{fault}: their coordinate {name!r} differs")
    return Plane(data_of(array, dims), False)
