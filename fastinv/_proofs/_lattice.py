"""The values that inputs with steps or with levels may take."""

from typing import NamedTuple

import numpy as np

from .._graph._layers import Scaling
from .._support._arrays import Array, Floats
from ._features import EPS


class Lattice(NamedTuple):
    steps: Floats  # in the user's units; 0 for none
    levels: dict[int, Floats]  # the positions that each category may hold, which no scaling changes
    rounding: float  # the relative error by which a value may miss a multiple, and still stand for it

    @property
    def is_category(self) -> Array:
        return np.isin(np.arange(len(self.steps)), [*self.levels])

    def narrowed(self, ends: Floats, units: Scaling) -> Floats:
        """Moves the ends, of the shape (2, inputs, boxes), in to the outermost values. They cross if there is none."""
        if not (self.steps.any() or self.levels):
            return ends
        inward = np.array([1.0, -1.0])[:, None, None]
        step, origin = (self.steps / np.abs(units.scale))[:, None], -inward * (units.offset / units.scale)[:, None]
        counts = (inward * ends - origin) / step
        room = np.minimum(1e-3, self.rounding * (1 + np.abs(counts))) + 8 * EPS * (np.abs(ends) + np.abs(origin)) / step
        first = origin + (np.ceil(counts - room) - room) * step
        inside: Floats = inward * np.where(np.isfinite(first), np.maximum(first, inward * ends), inward * ends)
        for i, levels in self.levels.items():
            padded = np.concatenate([[-1], levels, [levels.max(initial=0) + 1]])
            inside[0, i] = padded[1 + np.searchsorted(levels, ends[0, i])]
            inside[1, i] = padded[np.searchsorted(levels, ends[1, i], side="right")]
        return inside
