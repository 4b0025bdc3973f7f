"""The sections of a plan, and the forms that their fields share. _native/plan reads them, in the same words."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache

import numpy as np

from .._graph._layers import Layer
from .._graph._network import Network, levels_of
from .._problem._box import Barred
from .._support._arrays import Floats, frozen

Fields = list[Floats | float]
Tagged = Mapping[str, Fields | Floats | float | None]


class Section(IntEnum):
    SETTINGS = 0
    NETWORK = 1
    SHORTCUT = 2
    CLOSED_FORM = 3
    REPAIR = 4
    STANDARD_NETWORK = 5
    MODEL = 6
    TABLE = 7
    DIFFICULTY = 8
    RESTART_THRESHOLD = 9
    PROVER = 10
    MARGIN = 11
    COST = 12
    STARTS = 13
    NOISE = 14
    INVERSE_GRID = 15
    SAMPLE = 16
    EXTREMES = 17
    SHAPE = 18
    SHAPED_CLOSED_FORM = 19
    BOUNDARY = 20
    PROOF_TRIAL = 21
    PROJECTION = 22
    FIT_TRIAL = 23


SEARCHED_NETWORK, ASKED_NETWORK, BOUNDED_NETWORK = range(3)
ROOT_MODEL, CLOSEST_MODEL, OUTPUT_MODEL = range(3)
SMALL_TABLE, LARGE_TABLE, FIT_TABLE = range(3)
# The section of starts with index 2 * k holds FEWEST_STARTS << k of them. The next holds as many that are also cheap.
FEWEST_STARTS = 8


@cache
def _tag(name: str) -> Floats:
    return frozen(list(name.encode("ascii")))


def tagged_fields(by_name: Tagged) -> Fields:
    """As _native/plan/tagged_fields.hpp reads them. What is None is left out."""
    runs = {name: own if isinstance(own, list) else [own] for name, own in by_name.items() if own is not None}
    return [field for name, run in runs.items() for field in (_tag(name), len(run), *run)]


def optional(*values: Floats | float | None) -> Fields:
    given = [value for value in values if value is not None]
    return [bool(given), *given]


def category_fields(network: Network, barred: Barred) -> Fields:
    fields: Fields = [len(levels_of(network))]
    for i, labels in levels_of(network).items():
        fields += [i, np.array([(i, level) not in barred for level in range(len(labels))], np.float64)]
    return fields


def layer_fields(layer: Layer) -> Fields:
    parameters = (*layer.activation.parameters, 0, 0)[:2]
    return [*layer.weights.shape, layer.activation.kind, *parameters, np.ascontiguousarray(layer.weights), layer.bias]


def layers_fields(layers: Sequence[Layer]) -> Fields:
    return [len(layers), *(field for layer in layers for field in layer_fields(layer))]


def inverse_steps_fields(steps: Sequence[Layer]) -> Fields:
    return [len(steps), *(field for step in steps for field in (*layer_fields(step), step.index))]
