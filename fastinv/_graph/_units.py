"""The units in which a network's inputs have about unit spread. Any two levels of a category are 1 apart."""

import numpy as np

from .._support._arrays import Array, Floats, frozen
from ._added_inputs import open_mask
from ._layers import Scaling
from ._network import Network, input_units, levels_of, per_network, schema_of, summary_of


@per_network
def standard_units(network: Network) -> Scaling:
    """The data's mean and deviation, or else the network's own input scaling."""
    own = input_units(network)
    if (summary := summary_of(network)) is None:
        return Scaling(own.offset, frozen(np.abs(own.scale)))
    scale = np.where(summary.columns.deviation > 0, summary.columns.deviation, np.abs(own.scale))
    scale[list(levels_of(network))] = 1
    return Scaling(summary.columns.centre, frozen(scale))


def moves(network: Network, x: Array, near: Array) -> Array:
    """`x - near`, but 1 for a category that has changed."""
    differences, categories = np.asarray(x - near), list(levels_of(network))
    differences[..., categories] = np.abs(np.sign(differences[..., categories]))
    return differences


def standard_points(network: Network, x: Array) -> Floats:
    """Rows whose Euclidean distances are those in standardised inputs. A category takes a column for each level.

    An input of which the data says nothing does not count.
    """
    points, levels = standard_units(network).inner(x), schema_of(network).levels
    if (is_open := open_mask(network)).any():
        points[:, is_open] *= 0
    if not levels:
        return points
    codes = [(x[:, i, None] == np.arange(len(own))) * 0.5**0.5 + 0 * x[:, i, None] for i, own in levels.items()]
    return np.hstack([np.delete(points, list(levels), axis=1), *codes])


def labelled_columns(network: Network, x: Array) -> list[Array]:
    """One array for each input of these rows. A category's holds its labels."""
    levels = schema_of(network).levels
    return [levels[i].labelled(column) if i in levels else column for i, column in enumerate(x.T)]
