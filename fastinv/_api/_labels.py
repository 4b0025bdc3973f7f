"""A result's fields as xarray's arrays, and its columns as a dataset. They may be in memory or Dask's."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._graph._network import Network, input_labels, levels_of, output_labels
from .._kernels import QUANTILES
from .._problem._status import Status, Stop, Verdict
from .._support._arrays import Array
from .._support._containers import is_pandas
from .._support._images._coordinates import Coordinates
from .._support._names import made_unique

_BY_OUTPUT = ("y", "y_std", "spikes")
_CODES = {"status": Status, "stop": Stop, "verdict": Verdict}


def labelled(values: Any, coordinates: Coordinates | None, network: Network, name: str = "") -> Any:
    """A field that has its leading axes. Any others run over the inputs, unless its name says the outputs."""
    if coordinates is None:
        return values
    if name in _BY_OUTPUT:
        return coordinates.labelled(values, [coordinates.bands or ("output", output_labels(network))])
    if name in ("draws", "quantiles"):
        places = ("draw", list(range(values.shape[-2]))) if name == "draws" else ("quantile", list(QUANTILES))
        return coordinates.labelled(values, [places, ("input", input_labels(network))])
    return coordinates.labelled(values, [("input", input_labels(network))] * (values.ndim - len(coordinates.dims)))


def with_row_labels(given: Any, shape: tuple[int, ...], coordinates: Coordinates | None) -> tuple[Any, Any]:
    """What a frame of the answers to these pixels begins with, and its index."""
    index = coordinates.index(shape) if coordinates else None
    return given.set_axis(index) if len(shape) == 1 and index is not None and is_pandas(given) else None, index


def _plain_name(name: str) -> str:
    """Without what kept it apart from an input's."""
    return re.sub(r"_\d*$", "", name)


def storable(
    columns: Mapping[str, Array],
    in_place_of_text: Mapping[str, Array],
    more: Mapping[str, Array],
    network: Network,
    shape: tuple[int, ...],
) -> dict[str, Array]:
    """A frame's columns and some `more`, in this shape, with no objects. Their types do not depend on the rows."""
    levels = {input_labels(network)[i]: labels for i, labels in levels_of(network).items()}

    def stored(name: str, column: Array) -> Array:
        if column.dtype != object:
            return column
        if name not in levels:
            return in_place_of_text[_plain_name(name)]
        longest = max(len(str(label)) for label in levels[name])
        return np.where(np.equal(column, None), "", column).astype(f"U{longest}")  # type: ignore[call-overload]

    flat = {name: stored(name, column) for name, column in columns.items()}
    flat |= zip(made_unique(more, columns, "_"), more.values(), strict=True)
    return {name: column.reshape(shape + column.shape[1:]) for name, column in flat.items()}


def dataset_of(variables: Mapping[str, Any], coordinates: Coordinates, network: Network) -> Any:
    """Codes come with their meanings, as the CF conventions write them."""
    arrays = {name: labelled(values, coordinates, network) for name, values in variables.items()}
    for name in list(arrays)[network.n_inputs :]:
        if kind := _CODES.get(_plain_name(name)):
            codes = np.array(list(kind), arrays[name].dtype)
            arrays[name].attrs = {"flag_values": codes, "flag_meanings": " ".join(kind.__members__)}
    return coordinates.joined(arrays)
