"""The inputs that `then` adds. In the training rows each holds its typical value, which is no range."""

from contextlib import suppress
from typing import Any

import numpy as np

from .._support._arrays import Array, as_rows
from ._network import Network, input_labels, input_rows, input_units, schema_of, summary_of
from ._schema import Unknown


def added_mask(net: Network) -> Array:
    mask = np.zeros(net.n_inputs, bool)
    mask[list(schema_of(net).added)] = True
    return mask


def open_mask(net: Network) -> Array:
    """The added inputs of which the data says nothing. One that varies in rows attached later is like any other."""
    if not schema_of(net).added or (summary := summary_of(net)) is None:
        return added_mask(net)
    return np.asarray(added_mask(net) & (summary.columns.least == summary.columns.most))


def _completed(net: Network, data: Any, unknown: Unknown) -> Array:
    own = np.flatnonzero(~added_mask(net)).tolist()
    names, own_unknown = [input_labels(net)[i] for i in own], Unknown()
    values = schema_of(net).rearranged(own).read(data, names, len(own), "data", own_unknown)
    given, _ = as_rows(values, len(own), "data", "inputs", names)
    unknown |= {own[k]: counts for k, counts in own_unknown.items()}
    rows = np.tile(input_units(net).offset, (len(given), 1))
    rows[:, own] = given
    return rows


def training_rows(net: Network, data: Any, unknown: Unknown) -> Array:
    """With a column for every input, from a table that may lack all the added ones."""
    try:
        return input_rows(net, data, "data", unknown)[0]
    except ValueError:
        if schema_of(net).added:
            with suppress(ValueError):
                return _completed(net, data, unknown)
        raise
