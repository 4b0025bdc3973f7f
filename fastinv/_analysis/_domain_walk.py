"""How near the closed form's walk from a target comes to the edge of an activation's range."""

import itertools
from collections.abc import Iterator

import numpy as np

from .._api._inverter import Inverter
from .._graph._activations import Activation
from .._graph._layers import Layer, Scaling
from .._graph._network import Network
from .._proofs._curves import slope
from .._support._arrays import Array, Floats

# A radius is one of 2^24 + 1 values, whose logarithms lie evenly within this of that of the outputs' scale.
_HALVINGS, _REACH = 24, 50
_TOP = 2**_HALVINGS
# After so many secant steps, a row goes on by halving.
_MOST_SECANTS = 12
_ROWS_AT_ONCE = 2048


class Walk:
    def __init__(self, steps: list[Layer], output: Scaling) -> None:
        self._steps, self._output = steps, output
        # The closed form takes logarithms of a softmax, and leaves the shift to the next step.
        self._units = [Activation("exp") if step.activation.name == "softmax" else step.activation for step in steps]
        self._inverses = [
            Inverter(Network.from_arrays([[[1.0]]], None, unit.spec), method="closed_form", verify=False, tol=1e-300)
            for unit in self._units
        ]

    def _undo(self, k: int, h: Floats) -> Floats:
        """NaN outside the range."""
        return self._inverses[k](h.reshape(-1, 1)).x.reshape(h.shape)

    def _clearance(self, k: int, low: Floats, high: Floats) -> Floats:
        shape = self._steps[k].activation.shape
        return np.asarray(np.minimum(low - shape.low, shape.high - high))

    def _clearances(self, targets: Floats) -> Iterator[Floats]:
        """For each layer, of each of its units."""
        h = self._output.inner(targets)
        for k, step in enumerate(self._steps):
            yield self._clearance(k, h, h)
            if step is not self._steps[-1]:
                h = self._undo(k, h) @ step.weights.T + step.bias

    def margin(self, targets: Floats) -> Floats:
        """The least distance to an edge, in the activations' own units. Negative at the first layer that is left."""
        least = np.where(np.isfinite(targets).all(axis=1), np.inf, np.nan)
        for clearance in self._clearances(targets):
            least = np.where(least > 0, np.fmin(least, clearance.min(axis=1)), least)
        return np.asarray(least)

    def _box_clearances(self, targets: Floats, radius: Floats) -> Iterator[Floats]:
        """By intervals: every inverse activation rises, and a box goes into a box."""
        centre, half = self._output.inner(targets), radius[:, None] / np.abs(self._output.scale)
        for k, step in enumerate(self._steps):
            yield self._clearance(k, low := centre - half, high := centre + half)
            if step is not self._steps[-1]:
                low, high = self._undo(k, low), self._undo(k, high)
                centre = (low + high) / 2 @ step.weights.T + step.bias
                half = (high - low) / 2 @ np.abs(step.weights).T

    def _last_inside(self, targets: Floats, size: float) -> Array:
        """The place of the largest radius that stays inside, or -1.

        The largest share of its room that a unit loses grows about as the radius does, and is 1 at the answer. So
        secants on their logarithms find it in a few walks, where halving takes 26.
        """
        rooms, unit = np.hstack([*self._clearances(targets)]), 2 * _REACH / _TOP
        inside, outside = np.full(len(targets), -1), np.where(rooms.min(axis=1) > 0, _TOP + 1, 0)
        guess, last = np.full(len(targets), _TOP * 0.4), np.full((2, len(targets)), np.nan)
        for count in itertools.count():
            if not len(rows := np.flatnonzero(outside - inside > 1)):
                break
            low, high, own = inside[rows], outside[rows], guess[rows]
            is_usable = (own >= low - 1) & (own <= high + 1) & (count < _MOST_SECANTS)
            at = np.clip(np.where(is_usable, np.rint(own), (low + high) // 2), low + 1, high - 1)
            left = np.hstack([*self._box_clearances(targets[rows], np.exp(size - _REACH + at * unit))])
            stays = left.min(axis=1) > 0
            inside[rows], outside[rows] = np.where(stays, at, low), np.where(stays, high, at)
            lost = np.log(1 - np.fmin.reduce(left / rooms[rows], axis=1)) / unit
            slope = (lost - last[1, rows]) / (at - last[0, rows])
            guess[rows], last[:, rows] = at - lost / np.where(slope > 0, slope, 1), (at, lost)
            # With no edge in sight, the largest radius may do.
            guess[rows[np.isnan(lost) & stays]] = _TOP
        return inside

    def radius(self, targets: Floats) -> Floats:
        """Every output may move this far, in the user's units, and the walk stays inside."""
        size, firsts = np.log(np.abs(self._output.scale).max()), range(0, len(targets), _ROWS_AT_ONCE)
        places = np.concatenate([self._last_inside(targets[k : k + _ROWS_AT_ONCE], size) for k in firsts])
        safe, unsafe = np.full(len(targets), size - _REACH), np.full(len(targets), size + _REACH)
        for bit in reversed(range(_HALVINGS)):
            middle, is_above = (safe + unsafe) / 2, places >> bit & 1
            safe, unsafe = np.where(is_above, middle, safe), np.where(is_above, unsafe, middle)
        return np.where(places == _TOP, np.inf, np.where(places < 0, 0, np.exp(safe)))

    def jacobian(self, targets: Floats) -> Floats:
        """d x / d target, in the user's units."""
        h, factors = self._output.inner(targets), []
        for k, step in enumerate(self._steps):
            z = self._undo(k, h)
            # At the end of a ReLU's range, the inverse has the slope of the part that rises.
            slopes = np.ones_like(z) if step.activation.name == "relu" else slope(self._units[k], z)
            h = z @ step.weights.T + step.bias
            factors.append((step.weights, slopes if k else slopes * self._output.scale))
        if h.shape[1] <= targets.shape[1]:
            product = np.eye(h.shape[1])
            for weights, slopes in reversed(factors):
                product = product @ weights / slopes[:, None, :]
        else:
            product = np.eye(targets.shape[1])
            for weights, slopes in factors:
                product = weights @ (product / slopes[:, :, None])
        return np.asarray(product)
