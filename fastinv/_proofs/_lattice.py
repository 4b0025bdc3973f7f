"""The values that inputs with steps or with levels may take."""

from typing import NamedTuple

import numpy as np

from .._graph._layers import Scaling
from .._support._arrays import Array, Floats
from ._features import EPS


class Lattice(NamedTuple):
    numerators: Floats  # of the steps, in the user's units; 0 for none
    denominators: Floats
    levels: dict[int, Floats]  # the positions that each category may hold, which no scaling changes
    rounding: float  # the relative error by which a value may miss a multiple, and still stand for it

    @property
    def steps(self) -> Floats:
        return self.numerators / self.denominators

    @property
    def is_category(self) -> Array:
        return np.isin(np.arange(len(self.steps)), [*self.levels])

    def _room(self, counts: Floats) -> Floats:
        """In steps: how far from so many of them a value may lie."""
        return np.asarray(np.minimum(1e-3, self.rounding * (1 + np.abs(counts))))

    def outermost(self, box: Floats, near: Floats | None) -> Floats:
        """Moves a box's ends in to the outermost multiples. Only an end itself, or `near`, may stand for one."""
        inward = np.array([[1.0], [-1.0]])
        counts = inward * box / self.steps
        room = self._room(counts) + 8 * EPS * np.abs(counts)
        first = np.ceil(counts - room) * self.numerators / self.denominators
        if near is not None:
            first = np.where(
                np.abs(inward * near - first) <= room * self.steps, np.minimum(inward * near, first), first
            )
        return np.asarray(inward * np.where(np.isfinite(first), np.maximum(first, inward * box), inward * box))

    def narrowed(self, ends: Floats, units: Scaling) -> Floats:
        """Moves the ends, of the shape (2, inputs, boxes), in to the outermost values. They cross if there is none."""
        if not (self.steps.any() or self.levels):
            return ends
        inward = np.array([1.0, -1.0])[:, None, None]
        step, origin = (self.steps / np.abs(units.scale))[:, None], -inward * (units.offset / units.scale)[:, None]
        counts = (inward * ends - origin) / step
        room = self._room(counts) + 8 * EPS * (np.abs(ends) + np.abs(origin)) / step
        first = origin + (np.ceil(counts - room) - room) * step
        inside: Floats = inward * np.where(np.isfinite(first), np.maximum(first, inward * ends), inward * ends)
        for i, levels in self.levels.items():
            padded = np.concatenate([[-1], levels, [levels.max(initial=0) + 1]])
            inside[0, i] = padded[1 + np.searchsorted(levels, ends[0, i])]
            inside[1, i] = padded[np.searchsorted(levels, ends[1, i], side="right")]
        return inside
