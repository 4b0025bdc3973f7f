"""Lines up a call's arguments on the leading axes of the first that has any."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array
from .._containers import as_records, in_memory, is_pandas, is_series
from .._frame_kinds import frame_of, is_instance
from .._frames import frame_rows, has_columns_for_rows, is_row
from .._pairing import is_default, paired
from .._tensors import as_numpy
from ._bands import BandReader
from ._by_name import by_dimension, data_of, pixel_dims, spanned_by
from ._by_position import by_position
from ._coordinates import Coordinates
from ._pixels import Pixels, Plane, is_dask_array
from ._tree import Built, Leaf, leaves_of, with_leaves

# These follow the pixels, and never give a call its axes: beside one spectrum, a square of noise is a covariance.
FOLLOWING = ("noise", "groups", "prior")


def _is_labelled(values: object) -> bool:
    return is_instance(values, "xarray", "DataArray")


def _depth(values: Any) -> int:
    """The number of axes, with no conversion. The labels of a record count as one."""
    if type(values) in (list, tuple):
        return 1 + (_depth(values[0]) if values else 0)
    if any(hasattr(type(values), name) for name in ("columns", "schema")):
        return 2
    if isinstance(values, np.ndarray | np.void) and values.dtype.names:
        return 1 + values.ndim
    return int(getattr(values, "ndim", hasattr(values, "__len__") and not isinstance(values, str | bytes)))


def _count_axes(leaf: Leaf) -> int:
    """How many leading axes it has, if it is the first to have any."""
    values, side = leaf.value, leaf.side
    if _is_labelled(values):
        return len(pixel_dims(values))
    depth = _depth(values)
    if side is None:
        return 1 if depth == 2 and np.shape(values)[1:] == (1,) else depth
    is_column = depth == side.width == 1 and (is_dask_array(values) or len(values) > 1)
    return 1 if is_column else max(depth - 1, 0)


def _as_array(values: Any) -> Any:
    if is_dask_array(values):
        return values
    array = np.asanyarray(values)
    # In a list, NumPy would make text of numbers that stand beside labels.
    return np.asarray(values, object) if array.dtype.kind == "U" and array is not values else array


def _rows_at(table: Any, places: Array) -> Any:
    return table.iloc[places].reset_index(drop=True) if is_pandas(table) else frame_rows(table, places)


class _Gatherer:
    def __init__(self, name: str, leaves: Sequence[Leaf], reader: BandReader) -> None:
        """These are the name and the leaves of the argument that sets the axes."""
        self.planes: list[Plane] = []
        self.coordinates: Coordinates | None = None
        self._name, self._leaves, self._reader = name, leaves, reader
        self._labelled_rows: tuple[str, Any] | None = None
        longest = [leaf for leaf in leaves if _count_axes(leaf) == max(map(_count_axes, leaves))]
        if any(_is_labelled(leaf.value) for leaf in longest):
            arrays = [leaf.value for leaf in leaves if _is_labelled(leaf.value)]
            self.shape, self.coordinates = spanned_by(arrays, reader.bands)
        else:
            shapes = [np.shape(as_numpy(leaf.value))[: _count_axes(leaf)] for leaf in longest]
            self.shape = tuple(next((n for n in lengths if n != 1), 1) for lengths in zip(*shapes, strict=True))

    def placed(self, leaf: Leaf) -> Any:
        """A leaf that holds the place of its plane, or else what all the pixels share."""
        values, side = leaf.value, leaf.side
        if _is_labelled(values):
            return self._kept(self._labelled_plane(leaf), leaf)
        if not is_dask_array(values := as_numpy(values)):
            if not _depth(values):
                return values
            names, width = (side.names, side.width) if side else (None, 0)
            values = as_records(in_memory(values, leaf.what, names, width), leaf.what)
            if frame_of(values) or is_series(values):
                return self._table(replace(leaf, value=values))
            if side and _depth(values) == 1 and (width > 1 or len(values) == 1):
                return values
        values = _as_array(values)
        has_columns = _count_axes(leaf) < values.ndim if leaf in self._leaves else None
        plane = by_position(replace(leaf, value=values), self.shape, self._name, has_columns)
        if side and values.shape in self._reader.moved and not plane.is_shared:
            raise ValueError(
                f"{leaf.what} has no labels, and the columns of {self._name} do not come last, so its axes could be "
                "in either order; pass it as a DataArray"
            )
        return self._kept(plane, leaf)

    def _kept(self, plane: Plane, leaf: Leaf) -> Any:
        # With no leading axes, the targets are the one pixel.
        is_shared = plane.is_shared and bool(self.shape or leaf not in self._leaves)
        if is_shared and not is_dask_array(plane.values):
            return plane.values[()]
        self.planes.append(Plane(plane.values, is_shared))
        return Leaf(len(self.planes) - 1, leaf.what)

    def _labelled_plane(self, leaf: Leaf) -> Plane:
        if not (dims := pixel_dims(leaf.value)):
            return Plane(data_of(leaf.value, dims), True)
        if self.coordinates:
            return by_dimension(leaf.value, leaf.what, self.shape, self.coordinates, self._name)
        return by_position(replace(leaf, value=data_of(leaf.value, dims)), self.shape, self._name, True)

    def _table(self, leaf: Leaf) -> Any:
        """A frame or a Series. Its rows pair as they do in a flat call."""
        table, what, side = leaf.value, leaf.what, leaf.side
        if (len(table) == 1 and self.shape != (1,)) or (side and is_row(table, side.names, side.width)):
            return table
        is_square = side and what == "noise" and len(table) == side.width
        if is_square and (has_columns_for_rows(table) or self.shape != (len(table),)):
            return table
        if len(self.shape) != 1:
            raise ValueError(f"{what} is a table, whose rows cannot be paired with pixels of shape {self.shape}")
        places = by_position(Leaf(np.arange(len(table)), what), self.shape, self._name, False)
        if is_pandas(table):
            if not self._labelled_rows and self.coordinates:
                self._labelled_rows = self._name, self.coordinates.index(self.shape).to_series()
            table = paired([self._labelled_rows, (what, table)])[1] if self._labelled_rows else table
            if not self._labelled_rows or is_default(self._labelled_rows[1].index):
                self._labelled_rows = what, table
        return Built(partial(_rows_at, table), [self._kept(places, leaf)])


def gather(arguments: Mapping[str, Any]) -> Pixels | None:
    """Each argument is a tree, and the first holds the targets. None, if the call is flat and not labelled or lazy."""
    reader, read, setting = BandReader(), {}, None
    for name, tree in arguments.items():
        if name in FOLLOWING:
            continue
        read[name] = with_leaves(tree, partial(reader.read, dims=None))
        leaves = list(leaves_of(read[name]))
        n_axes = max(map(_count_axes, leaves), default=0)
        is_special = any(_is_labelled(leaf.value) or is_dask_array(leaf.value) for leaf in leaves)
        if n_axes == 1 and not is_special:
            return None
        if n_axes or (is_special and len(read) == 1):
            setting = name, leaves
        if n_axes:
            break
    if setting is None:
        return None
    gatherer = _Gatherer(*setting, reader)
    read_later = partial(reader.read, dims=gatherer.coordinates.dims if gatherer.coordinates else None)
    trees = read | {name: with_leaves(tree, read_later) for name, tree in arguments.items() if name not in read}
    template = {name: with_leaves(tree, gatherer.placed) for name, tree in trees.items()}
    return Pixels(template, gatherer.planes, gatherer.shape, gatherer.coordinates)
