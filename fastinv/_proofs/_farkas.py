"""Shows that a linear network reaches nothing that is wanted, from any input at all (Farkas's lemma).

If z = M x + b, then a direction d with d M = 0 has d . z = d . b everywhere, which may fall short of what is wanted.
Rounding keeps any d from being exactly orthogonal to M. But one that is lies within |d M| / s, for the least singular
value s that is not zero. That needs the exact rank: a value of 1e-17 may be zero, or may reach anything.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from .._graph._layers import Layer
from .._support._arrays import Array, Floats
from .._support._exact import exact_product, exact_rank, exactly
from ._features import EPS, most_of


class LinearMap:
    """Layers with no activations, and the sums `matrix @ (scale * x)` as further outputs."""

    def __init__(self, layers: tuple[Layer, ...], matrix: Floats, scale: Floats) -> None:
        matrices, self._n_outputs = [layer.weights for layer in reversed(layers)], len(layers[-1].bias)
        self._matrix = np.vstack([reduce(np.dot, matrices), matrix * scale])
        self._narrowest = min(size for weights in matrices for size in weights.shape)
        exact = exact_product(matrices)
        self._exact = None if exact is None else np.vstack([exact, exactly(matrix) * exactly(scale)])
        bias, size = np.zeros((2, len(scale)))
        for layer in layers:
            bias, size = layer.weights @ bias + layer.bias, np.abs(layer.weights) @ size + np.abs(layer.bias)
        self._rounding = 2 * EPS * (sum(sum(weights.shape) for weights in matrices) + len(matrix) + 4)
        self._errors = self._rounding * np.vstack([reduce(np.dot, map(np.abs, matrices)), np.abs(matrix * scale)])
        self._bias, self._bias_errors = (np.pad(values, (0, len(matrix))) for values in (bias, self._rounding * size))

    def misses(self, wanted: Floats, directions: Floats) -> bool:
        """`directions` are tried first."""
        moves = wanted - self._bias + np.array([[-1], [1]]) * (self._bias_errors + EPS * np.abs(wanted))
        lengths = np.linalg.norm(self._matrix, axis=1)
        lengths = np.where(lengths > 0, lengths, 1)
        for direction in self._candidates(directions, moves, lengths):
            # A component that is only rounding may point to an open end.
            sizes = np.abs(direction) * lengths
            if any(self._separates(direction * (sizes > share * sizes.max()), moves) for share in (0, EPS**0.5)):
                return True
        return False

    def _candidates(self, directions: Floats, moves: Floats, lengths: Floats) -> Iterator[Floats]:
        from scipy.optimize import lsq_linear

        yield from directions[:1]
        # From the nearest z that is reachable to the nearest that is wanted.
        m, n = self._matrix.shape
        both = np.hstack([-self._matrix / lengths[:, None], np.eye(m)])
        low, high = np.hstack([np.array([[-np.inf], [np.inf]]).repeat(n, axis=1), moves / lengths])
        if np.isfinite(both).all() and (low < high).all():
            found = lsq_linear(both, np.zeros(m), (low, high), method="bvls", tol=EPS)
            yield np.where(found.active_mask[n:], found.fun / lengths, 0)

    def _separates(self, direction: Floats, moves: Floats) -> bool:
        used = direction != 0
        matrix, errors, direction, moves = self._matrix[used], self._errors[used], direction[used], moves[:, used]
        if not (used.any() and np.isfinite(errors).all()):
            return False
        rank, drift = self._most_rank(used), 0.0
        if rank:
            least = np.linalg.svd(matrix, compute_uv=False)[rank - 1] - 2 * np.linalg.norm(errors)
            drift = np.linalg.norm(np.abs(direction @ matrix) + 2 * np.abs(direction) @ errors) / least
        needed = np.min([-most_of(-(direction + shift), *moves) for shift in (-drift, drift)], axis=0)
        return bool(0 <= drift < np.inf and self._rounding * np.abs(needed).sum() < needed.sum() < np.inf)

    def _most_rank(self, used: Array) -> int:
        if self._exact is not None:
            return exact_rank(self._exact[used])
        of_outputs = min(self._narrowest, used[: self._n_outputs].sum())
        return int(min(of_outputs + used[self._n_outputs :].sum(), self._matrix.shape[1]))
