"""Bounds on nodes whose features each depend on one feature of one or two sources.

A proof gives the slopes of the planes below and above each feature. The offsets are found here, as the most that the
feature can pass a plane with those slopes. Slopes have the shape (sources, features, boxes).
"""

from abc import ABC, abstractmethod
from itertools import product

import numpy as np

from .._graph._nodes import Span
from .._support._arrays import Floats
from ._features import EPS, Features, Pulled, Rule, most_of, times, upper


class Surface(ABC):
    """A function over the intervals of its sources, where it lies between `low` and `high`."""

    low: Floats
    high: Floats

    @abstractmethod
    def chords(self) -> Floats:
        """Slopes that serve where there is no proof to choose them."""

    @abstractmethod
    def most(self, sign: int, slopes: Floats) -> Floats:
        """An upper bound on sign * (f(x) - slopes . x), or NaN."""


class Bilinear(Surface):
    """x y less any plane is linear along each axis, so its extremes lie at corners."""

    def __init__(self, x: Features, y: Features) -> None:
        self._corners = np.array(list(product((x.low, x.high), (y.low, y.high))))
        self._values = np.where(self._corners[:, 1] == 0, 0, times(self._corners[:, 0], self._corners[:, 1]))
        least, most = self._values.min(axis=0), self._values.max(axis=0)
        # The last term allows for underflow.
        self.low, self.high = least - 2 * EPS * np.abs(least) - 1e-200, most + 2 * EPS * np.abs(most) + 1e-200

    def chords(self) -> Floats:
        return np.asarray(self._corners.mean(axis=0)[::-1])

    def most(self, sign: int, slopes: Floats) -> Floats:
        terms = times(slopes, self._corners)
        margin = 4 * EPS * (np.abs(self._values) + np.abs(terms).sum(axis=1))
        return np.asarray(upper(sign * (self._values - terms.sum(axis=1)) + margin).max(axis=0))


class SumWithLead(Surface):
    """max(x, y) as the sum of y and max(0, x - y), which are the planes' sources."""

    def __init__(self, x: Features, y: Features) -> None:
        self.low, self.high = np.maximum(x.low, y.low), np.maximum(x.high, y.high)

    def chords(self) -> Floats:
        return np.ones((2, *self.low.shape))

    def most(self, sign: int, slopes: Floats) -> Floats:
        """A plane that is as steep in both takes a share of the maximum itself."""
        return np.where(slopes[0] == slopes[1], most_of(sign * (1 - slopes[0]), self.low, self.high), np.nan)


class PlaneRule(Rule):
    def __init__(
        self, spans: list[Span], sources: list[Features], surface: Surface, slopes: Floats | None, rounding: float
    ) -> None:
        self._spans, self._sources, self._surface, self.rounding = spans, sources, surface, rounding
        self._form = form = np.nan_to_num(surface.chords() if slopes is None else slopes, posinf=0, neginf=0)
        self._slopes = [form, form]
        self._heights = self._form_heights = below, above = [self._height(sign, form) for sign in (-1, 1)]
        centre, error, of_inputs = (above - below) / 2, (above + below) / 2, np.zeros_like(sources[0].slopes)
        for gain, source in zip(form, sources, strict=True):
            centre = centre + gain * source.centre
            error = error + times(np.abs(gain), source.error)
            of_inputs += gain[:, None] * source.slopes
        super().__init__(Features(surface.low, surface.high, centre, of_inputs, error), rounding)

    def form_slopes(self) -> list[tuple[Span, Floats]]:
        return list(zip(self._spans, self._form, strict=True))

    def gaps(self, rounding: float) -> Floats:
        """Half the distance between the form's planes, with this margin in place of the one for the way back."""
        return np.asarray(sum(self._form_heights) / 2 - (self.rounding - rounding) * self._terms(self._form))

    def tilt(self, below: Floats, above: Floats) -> None:
        """Gives the planes that `pull_back` takes other slopes. NaN stands for the form's."""
        shaped = (given.reshape(self._form.shape) for given in (below, above))
        self._slopes = [np.where(np.isnan(given), self._form, given) for given in shaped]
        self._heights = [
            height if np.array_equal(slopes, self._form) else self._height(sign, slopes)
            for sign, slopes, height in zip((-1, 1), self._slopes, self._form_heights, strict=True)
        ]

    def pull_back(self, coefficients: Floats) -> Pulled:
        rises, (below, above) = coefficients > 0, self._slopes
        heights = np.where(rises, self._heights[1][:, None], self._heights[0][:, None])
        parts = [
            (span, coefficients * np.where(rises, over[:, None], under[:, None]))
            for span, under, over in zip(self._spans, below, above, strict=True)
        ]
        return Pulled(times(np.abs(coefficients), heights).sum(axis=0), parts)

    def _height(self, sign: int, slopes: Floats) -> Floats:
        """At least sign * (f(x) - slopes . x). It also pays for the rounding of all that is done with the plane."""
        pairs = list(zip(slopes, self._sources, strict=True))
        by_range = self._surface.high if sign > 0 else -self._surface.low
        by_range = by_range + sum(most_of(-sign * slope, source.low, source.high) for slope, source in pairs)
        height = np.minimum(upper(by_range), upper(self._surface.most(sign, slopes)))
        return upper(height + self.rounding * (np.abs(height) + self._terms(slopes)))

    def _terms(self, slopes: Floats) -> Floats:
        return np.asarray(sum(times(np.abs(own), x.size) for own, x in zip(slopes, self._sources, strict=True)))
