"""The units in which a network's inputs have about unit spread. Any two levels of a category are 1 apart."""

from typing import NamedTuple

import numpy as np

from .._support._arrays import Array, Floats, frozen
from ._layers import Scaling
from ._network import Network, input_units, levels_of, per_network, schema_of


class ColumnStatistics(NamedTuple):
    least: Floats
    most: Floats
    mean: Floats
    deviation: Floats


@per_network
def data_statistics(network: Network) -> ColumnStatistics:
    """Of a network that has data."""
    assert network.data is not None
    # NumPy reduces a few columns far faster if each lies in one piece.
    data = np.asfortranarray(network.data) if network.n_inputs < 16 else network.data
    return ColumnStatistics(data.min(axis=0), data.max(axis=0), data.mean(axis=0), data.std(axis=0))


@per_network
def standard_units(network: Network) -> Scaling:
    """The data's mean and deviation, or else the network's own input scaling."""
    own = input_units(network)
    if network.data is None:
        return Scaling(own.offset, frozen(np.abs(own.scale)))
    columns = data_statistics(network)
    varies = columns.least < columns.most
    centre = np.where(varies, columns.mean, network.data[0])
    scale = np.where(varies, columns.deviation, np.abs(own.scale))
    for i in levels_of(network):
        centre[i], scale[i] = np.bincount(network.data[:, i].astype(np.intp)).argmax(), 1
    return Scaling(frozen(centre), frozen(scale))


def moves(network: Network, x: Array, near: Array) -> Array:
    """`x - near`, but 1 for a category that has changed."""
    differences, categories = np.asarray(x - near), list(levels_of(network))
    differences[..., categories] = np.abs(np.sign(differences[..., categories]))
    return differences


def standard_points(network: Network, x: Array) -> Floats:
    """Rows whose Euclidean distances are those in standardised inputs. A category takes a column for each level."""
    points, levels = standard_units(network).inner(x), schema_of(network).levels
    if not levels:
        return points
    codes = [(x[:, i, None] == np.arange(len(own))) * 0.5**0.5 + 0 * x[:, i, None] for i, own in levels.items()]
    return np.hstack([np.delete(points, list(levels), axis=1), *codes])


def labelled_columns(network: Network, x: Array) -> list[Array]:
    """One array for each input of these rows. A category's holds its labels."""
    levels = schema_of(network).levels
    return [levels[i].labelled(column) if i in levels else column for i, column in enumerate(x.T)]
