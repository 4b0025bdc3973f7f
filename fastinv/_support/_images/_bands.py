"""Finds a network's columns in xarray's objects: along one dimension of an array, or as a dataset's variables."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array
from .._containers import best_coordinate, is_series, known_labels
from .._frame_kinds import is_instance
from .._frames import is_unlabelled, named_places
from .._names import listing, loose
from ._coordinates import Dimension
from ._pixels import is_dask_array
from ._tree import Built, Leaf, Side, by_column

# Among dimensions of the right length, one of these names settles it.
_USUAL_NAMES = ("band", "channel", "input", "output")
# What the columns' dimensions are called once they are in the network's order.
COLUMNS = ("fastinv columns", "fastinv columns again")


def _table(labels: Sequence[Any], names: Sequence[str], rows: Any, *columns: Array) -> Any:
    """Rows and further columns as a frame, or as a Series if all are shared. A flat call reads it as it reads any."""
    import pandas

    lengths = [len(own) for own in columns if np.ndim(own)] + [len(rows)] * (np.ndim(rows) == 2)
    if not lengths:
        return pandas.Series([*rows, *columns], [*labels, *names])
    frame = pandas.DataFrame(np.broadcast_to(rows, (lengths[0], len(labels))), columns=labels, copy=False)
    further = {name: np.broadcast_to(column, lengths[0]) for name, column in zip(names, columns, strict=True)}
    return pandas.concat([frame, pandas.DataFrame(further, copy=False)], axis=1) if further else frame


def _taken(array: Any, dim: Hashable, places: list[int]) -> Any:
    """A view, if they are consecutive."""
    is_run = places == list(range(places[0], places[-1] + 1))
    return array.isel({dim: slice(places[0], places[-1] + 1) if is_run else places})


def _fixed_columns(array: Any, dim: Hashable | None, labels: Any, dims: Sequence[Hashable]) -> Any:
    """As a dict, if it differs by pixel. Otherwise it may also list inputs, which a flat call can tell."""
    if dim is None and {*array.dims} & {*dims}:
        raise ValueError("fixed: cannot tell which input this array holds; pass a dict, such as {name: array}")
    if dim is None or array.ndim == 1:
        return array
    if not labels.is_unique:
        raise ValueError("fixed: one input has two columns")
    return by_column({name: array.isel({dim: k}, drop=True) for k, name in enumerate(labels)}, "fixed", None)


def _guessed_band(array: Any, side: Side, what: str) -> Hashable | None:
    """Where no labels tell. A single column needs no dimension."""
    fitting = [dim for dim in array.dims if array.sizes[dim] == side.width]
    usual = [dim for dim in fitting if dim in _USUAL_NAMES]
    if side.width == 1:
        return next(iter(usual), array.dims[-1] if array.ndim == 2 and array.dims[-1] in fitting else None)
    if len(fitting) == 1 or not array.ndim:
        return next(iter(fitting), None)
    if not fitting:
        raise ValueError(
            f"{what}: the network has {side.width} {side.dimension}s, and no dimension of {dict(array.sizes)} has that "
            f"length or the labels {listing(side.labels)}"
        )
    if array.ndim == 2 and (fitting[1] in array.indexes or fitting[0] not in array.indexes):
        return fitting[1]  # type: ignore[no-any-return]
    if array.ndim > 2 and len(usual) == 1:
        return usual[0]  # type: ignore[no-any-return]
    raise ValueError(
        f"{what}: cannot tell whether {' or '.join(map(repr, fitting))} holds the columns; "
        f"label it with the network's names, {listing(side.labels)}"
    )


def _require_columns(leaf: Leaf, side: Side, bands: list[Hashable], is_named: bool, dims: Sequence[Hashable]) -> None:
    """`bands` are an array's dimensions that the pixels lack, and `is_named` says if they have the network's names."""
    array = leaf.value
    # A covariance has two dimensions of columns, and none of pixels.
    most = 1 + (leaf.what == "noise" and len(bands) == array.ndim)
    has_length = all(array.sizes[dim] in (1, side.width) for dim in bands)
    if len(bands) > most or (side.names and not (is_named or has_length)):
        raise ValueError(
            f"{leaf.what} lies along {listing(array.dims)}, and the pixels along {listing(dims)}; "
            f"a further dimension must hold the network's {side.width} {side.dimension}s"
        )


def _with_held(leaf: Leaf, labels: list[Any]) -> Any:
    """Targets as a table, if they hold inputs. Also if they are rows in memory, which then begin the result's frame."""
    array = leaf.value
    held = {str(name): along for name, along in array.coords.items() if leaf.holds(name)}
    is_table = leaf.names_input and array.ndim == 2 and not is_dask_array(array.data)
    if not (held or is_table or any(map(leaf.holds, labels))) or array.sizes[COLUMNS[0]] != len(labels):
        return leaf
    return Built(partial(_table, labels, list(held)), [leaf, *by_column(held, leaf.what, None).parts])


class BandReader:
    """Leaves arrays whose last dimensions, if they have columns, are `COLUMNS`."""

    def __init__(self) -> None:
        self.bands: Dimension | None = None  # the targets'
        self.moved: set[tuple[int, ...]] = set()  # the shapes of arrays whose columns did not come last
        # A network without names takes columns by position, so later arguments follow the labels of the first.
        self._first: dict[str, list[Any]] = {}

    def read(self, leaf: Leaf, dims: Sequence[Hashable] | None) -> Any:
        """`dims` are the pixels' dimensions, once those are known."""
        if leaf.side is None:
            return leaf
        if is_instance(leaf.value, "xarray", "Dataset"):
            return self._variables(leaf, leaf.side)
        if is_instance(leaf.value, "xarray", "DataArray"):
            return self._array(leaf, leaf.side, dims)
        first = self._first.get(leaf.side.dimension)
        if first and is_series(leaf.value) and set(first) == set(leaf.value.index):
            return replace(leaf, value=leaf.value.loc[first])
        return leaf

    def _variables(self, leaf: Leaf, side: Side) -> Any:
        dataset, known = leaf.value, known_labels(side.names, side.width)
        held = [name for name in dataset.variables if leaf.holds(name)]
        names = [name for name in dataset.variables if loose(str(name)) in known]
        names = [name for name in names if name not in held or name in side.labels]
        # With only some of the columns it is a dict, which may leave the others out.
        is_dict = leaf.what == "fixed" or (0 < len(names) < side.width and not held)
        if leaf.what == "fixed":
            names = list(dataset.data_vars)
        elif not names:
            names = [name for name in dataset.data_vars if name not in held]
            first = self._first.setdefault(side.dimension, names)
            names = first if set(first) <= set(names) else names
        dims = {dim for name in names or held for dim in dataset[name].dims}
        is_beside = {name: name in dataset.data_vars or dims >= {*dataset[name].dims} for name in held}
        names = names + [name for name in held if name not in names and is_beside[name]]
        if not names:
            raise ValueError(f"{leaf.what}: the dataset has no variables")
        columns = by_column({name: dataset[name] for name in names}, leaf.what, None)
        return columns if is_dict else Built(partial(_table, [], names, ()), columns.parts)

    def _array(self, leaf: Leaf, side: Side, dims: Sequence[Hashable] | None) -> Any:
        array, known = leaf.value, known_labels(side.names, side.width)
        found = {dim: best_coordinate(array, dim, known) for dim in array.dims if dim not in (dims or ())}
        matched = {dim: labels for dim, (count, labels) in found.items() if count}
        named = max(matched, key=lambda dim: found[dim][0], default=None)
        if leaf.what == "fixed":
            return _fixed_columns(array, named, matched.get(named), dims or ())
        if dims is None:
            band = _guessed_band(array, side, leaf.what) if named is None else named
            bands = [] if band is None else [band]
        else:
            bands = list(found)
            _require_columns(leaf, side, bands, bool(matched), dims)
        if bands and bands[-1] != array.dims[-1]:
            self.moved.add(array.shape)
        labels = None
        for dim in bands:
            labels = matched.get(dim, array.indexes.get(dim))
            # Labels that name inputs are left to the flat call, which knows when those are held.
            is_plain = labels is not None and not any(map(leaf.holds, labels))
            if is_plain and (places := self._places(list(labels), side, leaf.what)):
                array, labels = _taken(array, dim, places), labels[places]
            length, holds_inputs = array.sizes[dim], labels is not None and not is_plain
            if not holds_inputs and length not in (1, side.width):
                raise ValueError(
                    f"{leaf.what}: {dim!r} has length {length}, and the network {side.width} {side.dimension}s"
                )
            if leaf.names_input and length == side.width and not holds_inputs:
                self.bands = self.bands or (str(dim), side.labels if labels is None else list(labels))
        array = array.drop_vars([name for name, along in array.coords.items() if {*along.dims} & {*bands}])
        array = array.rename(dict(zip(bands, COLUMNS, strict=False))) if bands else array.expand_dims(COLUMNS[0], -1)
        columns = side.labels if labels is None or is_unlabelled(labels) else list(labels)
        return _with_held(replace(leaf, value=array), columns)

    def _places(self, labels: list[Any], side: Side, what: str) -> list[int] | None:
        letters = "xy" if side.dimension == "input" else "yx"
        if (places := named_places(labels, side.names, side.width, what, letters)) or is_unlabelled(labels):
            return places
        if (first := self._first.setdefault(side.dimension, labels)) == labels:
            return None
        if missing := [label for label in first if label not in labels]:
            raise ValueError(f"{what}: found no {listing(missing)} among {listing(labels)}, as an earlier argument has")
        return [labels.index(label) for label in first]
