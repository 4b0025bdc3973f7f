"""Bounds on a function of each feature, at the points within its domain.

Between its bends a function is convex or concave, and so is the function less any line. On such a piece that is largest
at an end, or else where its slope changes sign. Bracketing finds that place, and the tangents at the bracket's ends
bound what lies between them.
"""

from itertools import pairwise

import numpy as np

from .._graph._activations import Activation
from .._support._arrays import Array, Floats
from ._curves import curve_of, range_of, slope, value
from ._features import EPS, LARGEST, upper
from ._planes import Surface

# The functions are accurate to a few units in the last place, of their value or of 1.
_INACCURACY = 32 * EPS
# Further out, rounding loses the places of a sine's turns.
_LONGEST_ANGLE = 1e7
_HAIR = 1e-100
# The bound holds after any number of them.
_MOST_NARROWINGS = 200


def misses_domain(function: Activation, low: Floats, high: Floats) -> Array:
    curve = curve_of(function)
    only_pole = (high == 0) & ((low == 0) | curve.starts_at_zero) & bool(curve.pole)
    return np.asarray(only_pole | ((high < 0) & curve.starts_at_zero))


def _next_two(first: float, low: Floats) -> list[Floats]:
    """Of the places first + k pi, from `low` on."""
    return [first + np.pi * (np.ceil((low - first) / np.pi) + k) for k in (0, 1)]


def _image(function: Activation, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    curve, (floor, ceiling) = curve_of(function), range_of(function)
    turns = _next_two(curve.turns[0], low) if curve.is_periodic else curve.turns
    points = np.array([low, high, *(np.clip(turn, low, high) for turn in turns)])
    values = value(function, points)
    if curve.pole:
        values[0] = np.where(low == 0, curve.pole[1], values[0])
        values[1] = np.where(high == 0, curve.pole[0], values[1])
        values = np.concatenate([values, [np.where((low < 0) & (high > 0), limit, values[0]) for limit in curve.pole]])
    if curve.is_periodic:
        values = np.where(np.maximum(-low, high) <= _LONGEST_ANGLE, values, np.nan)
    # What overflows is still known to lie beyond the largest number.
    least, most = np.minimum(values.min(axis=0), LARGEST), np.maximum(values.max(axis=0), -LARGEST)
    # A function made of lines is exact at zero.
    down, up = (
        _INACCURACY * (np.abs(end) + 1) if not curve.is_straight else EPS * np.abs(end) for end in (least, most)
    )
    return np.fmax(least - down, floor), np.fmin(most + up, ceiling)


def _peak(function: Activation, sign: int, tilt: Floats, ends: Floats, rates: Floats, enough: Floats) -> Floats:
    """An upper bound on sign * (f(x) - tilt x) between `ends`, where it is concave and its `rates` go from up to down.

    The secant method and bisection take turns, until the bound is within `enough` of a value.
    """
    left = np.arange(len(tilt))
    for turn in range(_MOST_NARROWINGS):
        (low, high), (rise, fall) = ends[:, left], rates[:, left]
        inside = low + (high - low) * (0.5 if turn % 2 else np.nan_to_num(rise / (rise - fall), nan=0.5))
        is_open = np.minimum(rise, -fall) * (high - low) > enough[left]
        left, inside = left[is_open], np.clip(inside, low, high)[is_open]
        if not len(left):
            break
        rate = sign * (slope(function, inside) - tilt[left])
        side = np.where(rate > 0, 0, 1)
        ends[side, left], rates[side, left] = inside, rate
    heights = sign * (value(function, ends) - tilt * ends) + np.abs(rates) * (ends[1] - ends[0])
    return np.asarray(np.where(np.isnan(rates).any(axis=0), np.inf, upper(heights).min(axis=0)))


class Curved(Surface):
    def __init__(self, function: Activation, low: Floats, high: Floats) -> None:
        self._function, curve = function, curve_of(function)
        self._is_straight = curve.is_straight
        if curve.starts_at_zero:
            low, high = np.maximum(low, 0), np.maximum(high, 0)
        self.low, self.high = _image(function, low, high)
        bends = _next_two(curve.bends[0], low) if curve.is_periodic else curve.bends
        breaks = [low, *(np.clip(bend, low, high) for bend in bends), high]
        # Slopes are taken a hair inside each piece, since a bend may be a kink.
        self._pieces: list[tuple[Floats, Floats]] = []
        for start, end in () if curve.is_straight else pairwise(breaks):
            if (end > start).any():
                middle = (start + end) / 2
                first = np.minimum(start + (2 * EPS * np.abs(start) + _HAIR), middle)
                inner = np.array([first, np.maximum(end - (2 * EPS * np.abs(end) + _HAIR), middle)])
                self._pieces.append((inner, slope(function, inner)))
        self._x = np.concatenate([breaks, *(inner for inner, _ in self._pieces)])
        self._y = value(function, self._x)
        self._size, self._reach = np.abs(self._y).max(axis=0), np.maximum(-low, high)
        if curve.pole:
            self._reach[(low <= 0) & (high >= 0)] = np.nan
        if curve.is_periodic:
            self._reach[(high > bends[1] + np.pi) | (self._reach > _LONGEST_ANGLE)] = np.nan

    def chords(self) -> Floats:
        return np.asarray((self._y[3] - self._y[0]) / (self._x[3] - self._x[0]))[None]

    def most(self, sign: int, slopes: Floats) -> Floats:
        (tilt,) = slopes
        most = (sign * (self._y - tilt * self._x)).max(axis=0)
        if self._is_straight:
            return np.asarray(most + 4 * EPS * (self._size + np.abs(tilt) * self._reach))
        margin = _INACCURACY * (1 + self._size + (1 + np.abs(tilt)) * (self._reach + _HAIR / EPS))
        for ends, own in self._pieces:
            rates = sign * (own - tilt)
            most[np.isnan(rates).any(axis=0)] = np.nan
            if (peaks := (rates[0] > 0) & (rates[1] < 0) & np.isfinite(margin)).any():
                peak = _peak(self._function, sign, tilt[peaks], ends[:, peaks], rates[:, peaks], margin[peaks] / 2)
                most[peaks] = np.maximum(most[peaks], peak)
        return np.asarray(most + margin)
