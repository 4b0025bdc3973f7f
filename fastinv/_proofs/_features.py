"""What is known of a node over boxes of inputs. The first axis runs over features, and the last over boxes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._graph._nodes import Span
from .._support._arrays import Array, Floats

EPS, LARGEST = float(np.finfo(np.float64).eps), float(np.finfo(np.float64).max)


def upper(bounds: Floats) -> Floats:
    """One that is not finite is unknown, whatever its sign: a sum may overflow on its way to the other sign."""
    return np.where(np.isfinite(bounds), bounds, np.inf)


def lower(bounds: Floats) -> Floats:
    return np.where(np.isfinite(bounds), bounds, -np.inf)


def times(factors: Floats, values: Floats) -> Floats:
    """Zero times infinity is zero here."""
    return np.where(factors == 0, 0, factors * values)


def most_of(factors: Floats, low: Floats, high: Floats) -> Floats:
    return times(factors, np.where(factors > 0, high, low))


def is_held(low: Floats, high: Floats) -> Array:
    return np.isfinite(low) & (high - low <= 16 * EPS * np.abs(low))


class Features(NamedTuple):
    """Each lies in its interval, and within `error` of its affine form `centre + slopes . t`, for t in [-1, 1]^n
    across the box."""

    low: Floats
    high: Floats
    centre: Floats
    slopes: Floats  # (features, n, boxes)
    error: Floats

    @property
    def size(self) -> Floats:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def part(self, span: Span) -> "Features":
        """Views, so that narrowing them narrows the node's own."""
        return Features._make(array[span.start : span.start + span.size] for array in self)

    def with_forms_applied(self, rounding: float) -> "Features":
        """Each interval is narrowed by its form, and its ends may cross. With no finite form, the interval is one."""
        swing = np.abs(self.slopes).sum(axis=1)
        error = self.error + rounding * (np.abs(self.centre) + swing + self.error)
        low = np.maximum(lower(self.low), lower(self.centre - (swing + error)))
        high = np.minimum(upper(self.high), upper(self.centre + (swing + error)))
        if (has_form := np.isfinite(error)).all():
            return self._replace(low=low, high=high, error=error)
        middle = np.nan_to_num((low + high) / 2, posinf=0, neginf=0)
        radius = np.maximum(high - middle, middle - low) + rounding * np.maximum(np.abs(low), np.abs(high))
        centre, slopes = np.where(has_form, self.centre, middle), np.where(has_form[:, None], self.slopes, 0)
        return Features(low, high, centre, slopes, np.where(has_form, error, radius))


class Pulled(NamedTuple):
    """coefficients . features <= total + the sum of (coefficients . source) over `parts`.

    Coefficients have the shape (features, sums, boxes).
    """

    total: Floats
    parts: list[tuple[Span, Floats]]


@dataclass(eq=False)
class Rule(ABC):
    """The bounds on one node."""

    features: Features
    rounding: float  # of any sum, relative to the sum of its terms' sizes

    @abstractmethod
    def pull_back(self, coefficients: Floats) -> Pulled: ...

    def by_intervals(self, coefficients: Floats) -> Floats:
        terms = most_of(coefficients, self.features.low[:, None], self.features.high[:, None])
        return terms + self.rounding * np.abs(terms)


class InputRule(Rule):
    def __init__(self, low: Floats, high: Floats, has_slopes: bool, rounding: float) -> None:
        # An input that is fixed in every box has only its margins for rounding, and needs no slopes.
        is_free = np.asarray(has_slopes & ~is_held(low, high).all(axis=1))
        slopes = (np.arange(len(low))[:, None] == np.flatnonzero(is_free))[:, :, None] * ((high - low) / 2)[:, None]
        error = np.where(is_free[:, None], 0, (high - low) / 2 if has_slopes else np.full(low.shape, np.inf))
        super().__init__(Features(low, high, (low + high) / 2, slopes, error), rounding)

    def pull_back(self, coefficients: Floats) -> Pulled:
        return Pulled(self.by_intervals(coefficients).sum(axis=0), [])
