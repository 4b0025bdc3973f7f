"""The scaling at a network's input."""

import math
from collections.abc import Mapping

import numpy as np

from .._layers import Scaling
from ._tensor import Tensor, Value
from ._trace import Elements


def _input_of(x: Value) -> int | None:
    """Which input one value is, if it is one as it stands."""
    is_input = isinstance(x, Tensor) and x.elements.only_node == 0 and x.elements.is_plain
    return int(x.elements.feature.item()) if is_input else None


def suggest_input_units(x: Value, offset: float, scale: float) -> None:
    """For an input whose first use would not standardise it."""
    if (i := _input_of(x)) is not None and scale > 0:
        x.trace.input_units.setdefault(i, (offset, scale))


def keep_input_exact(x: Value, spread: float) -> bool:
    """If the value is an input, gives it units that round nothing."""
    if (i := _input_of(x)) is not None:
        x.trace.input_units[i] = 0.0, 2.0 ** round(math.log2(spread or 1))
    return i is not None


class InputUnits:
    """Each input takes its units from the first value that depends on it, so that it is planned standardised."""

    def __init__(self, n_inputs: int, given: Mapping[int, tuple[float, float]] | None = None) -> None:
        self.scaling = Scaling(np.zeros(n_inputs), np.ones(n_inputs))
        self._is_set = np.zeros(n_inputs, bool)
        for i, units in (given or {}).items():
            (self.scaling.offset[i], self.scaling.scale[i]), self._is_set[i] = units, True

    def convert(self, term: Elements) -> Elements:
        at = np.flatnonzero((term.node == 0) & (term.gain != 0))
        offset, scale, gain, shift = self.scaling.offset, self.scaling.scale, term.gain.copy(), term.shift.copy()
        fresh = at[~self._is_set[term.feature[at]]]
        features, first = np.unique(term.feature[fresh], return_index=True)
        setters = fresh[first]
        offset[features], scale[features] = 0.0 - shift[setters] / gain[setters], 1 / gain[setters]
        self._is_set[features] = True
        shift[at] += gain[at] * offset[term.feature[at]]
        gain[at] *= scale[term.feature[at]]
        gain[setters], shift[setters] = 1, 0
        return term._replace(gain=gain, shift=shift)
