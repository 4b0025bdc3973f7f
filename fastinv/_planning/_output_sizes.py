"""How large each output is, and how far it spreads, in figures that a few vast values do not swamp."""

from dataclasses import dataclass

import numpy as np

from .._graph._heads import is_class_score
from .._graph._network import Network, levels_of, output_scaling
from .._support._arrays import FLOAT32, Array, DType, Floats
from .._support._lazy import cached_property
from ._domain import Domain, spread_of

# A value is wild if it lies so many times further from the median than this share of them does.
_WILD, _MOST = 8, 0.98
# An output spans decades if its spread is so many times the size of a quarter of its values.
_DECADES = 16
# Of that size: the most that counts as noise in float64. Inputs far from zero cost float32 digits that do mean much.
_MOST_NOISE = 2.5e-4
# By item size: a relative error that the default tol would not cover four times over.
_FEW_DIGITS = {4: 2.5e-5, 8: 2.5e-7}
# A classifier gives some class this much, and its users round a small probability to zero.
_LIKELY = 0.01


def _ranked(sizes: Floats, share: float) -> Floats:
    """A quantile of each column that leaves out NaN, and is NaN where all are."""
    ranks = (share * np.maximum(np.count_nonzero(sizes == sizes, axis=0) - 1, 0)).astype(np.intp)
    return np.asarray(np.take_along_axis(np.sort(sizes, axis=0), ranks[None], axis=0)[0])


def tamed(values: Floats) -> Floats:
    """With the median in the place of wild values, and of those that are not finite."""
    with np.errstate(all="ignore"):
        # Sorting would slow every small call. If many values lie nearly as far out as the furthest, none is wild.
        distances = np.abs(np.asfortranarray(values) - values.mean(axis=0))
        if np.all(np.count_nonzero(distances > distances.max(axis=0) / 4, axis=0) > len(values) / 10):
            return values
    values = np.where(np.isfinite(values), values, np.nan)
    median = np.nan_to_num(_ranked(values, 0.5))
    with np.errstate(over="ignore"):
        distances = np.abs(values - median)
        # Values at the median do not count, or every step away from a flat part would be wild.
        reach = _WILD * _ranked(np.where(distances > 0, distances, np.nan), _MOST)
    return np.where(distances <= reach, values, median)


@dataclass(frozen=True, eq=False)
class OutputSizes:
    """At a domain's probes. `asked` has the first outputs of the domain's network."""

    domain: Domain
    asked: Network

    @cached_property
    def tame(self) -> Floats:
        return tamed(self.domain.outputs)

    @cached_property
    def _sizes(self) -> Floats:
        return np.where(self.tame != 0, np.abs(self.tame), np.nan)

    @cached_property
    def spans_decades(self) -> Array:
        n_small = np.count_nonzero(self._sizes < spread_of(self.tame, 0.0) / _DECADES, axis=0)
        spans = np.asarray(4 * n_small > np.count_nonzero(self.tame, axis=0))
        if spans.any():
            own, network = self.asked.n_outputs, self.domain.network
            is_score = np.concatenate([is_class_score(self.asked), is_class_score(network)[own:]])
            spans &= ~is_score | (np.abs(self.tame[:, is_score]).max(initial=0) < _LIKELY)
        return spans

    @property
    def smallest(self) -> Floats:
        """Among those that are not zero, but for a few that a change of sign brings near it."""
        return _ranked(self._sizes, 1 - _MOST)

    @cached_property
    def is_small(self) -> Array:
        """Marks the tenth of each output's values that are nearest to zero."""
        return np.asarray(np.abs(self.domain.outputs) <= _ranked(self._sizes, 0.1))

    def spread(self, values: Floats) -> Floats:
        return spread_of(values, np.abs(output_scaling(self.domain.network).scale))

    def _errors(self, x: Array) -> Floats:
        """How far the outputs at `x`, which stands for the probes, are from theirs. Zero where either has none."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.abs(self.domain.network(x, threads=1) - self.domain.outputs), posinf=0)

    @cached_property
    def float32_errors(self) -> Floats:
        return self._errors(self.domain.probes.astype(FLOAT32))

    def noise(self, dtype: DType) -> Floats:
        """How far rounding moves the small values, where they keep few digits, as a difference of large terms does."""
        probes, sizes = self.domain.probes, np.abs(self.domain.outputs)
        signs = np.random.default_rng(0).choice([-1, 1], probes.shape)
        signs[:, [*levels_of(self.asked)]] = 0
        moves = self._errors(probes * (1 + float(np.finfo(dtype).eps) * signs))
        of_inputs, of_float32 = (
            np.max(errors, axis=0, where=self.is_small & (errors > _FEW_DIGITS[size] * sizes), initial=0)
            for errors, size in [(moves, dtype.itemsize), (self.float32_errors, 4)]
        )
        # Digits that float32 loses mean little in a trained network, even if the work is in float64.
        most = np.inf if dtype == FLOAT32 else _MOST_NOISE * _ranked(self._sizes, 0.25)
        return np.asarray(np.maximum(of_inputs, np.minimum(of_float32, most)))
