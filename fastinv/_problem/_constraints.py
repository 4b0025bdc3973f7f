"""Linear equalities and inequalities on the inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._layers import Layer, Scaling
from .._graph._network import Network
from .._support._arrays import DType, Floats, frozen, numbers, require_finite
from ._box import Box, coefficient_rows, require_no_category
from ._targets import ends_of

# Of the size of a sum's terms, by item size.
_RELATIVE_TOL = {4: 1e-6, 8: 1e-10}


def equality_tol(sizes: Floats, dtype: DType) -> Floats:
    return _RELATIVE_TOL[dtype.itemsize] * sizes


@dataclass(frozen=True, eq=False)
class Constraints:
    """least <= matrix @ x <= most"""

    matrix: Floats
    least: Floats
    most: Floats

    def __len__(self) -> int:
        return len(self.least)

    def sizes(self, units: Scaling) -> Floats:
        """Of each sum's terms, typically."""
        return np.asarray(np.abs(self.matrix) @ (np.abs(units.offset) + units.scale))

    def described(self, k: int, names: list[str]) -> str:
        terms = (f"{a:g}*{names[i]}".removeprefix("1*") for i, a in enumerate(self.matrix[k]) if a)
        return f"constraint {k}: {_described(' + '.join(terms), self.least[k], self.most[k])}"

    def tol_at_ends(self, dtype: DType) -> Floats:
        """The terms of a sum are at least as large as the allowed value that is nearest to zero."""
        return equality_tol(np.abs(np.clip(0, self.least, self.most)), dtype)

    def widened(self, tol: Floats) -> "Constraints":
        """What they allow, given that an equality is met within tol."""
        tol = np.where(self.least == self.most, tol, 0)
        return Constraints(self.matrix, self.least - tol, self.most + tol)

    def as_layer(self, units: Scaling) -> Layer:
        return Layer(self.matrix * units.scale, self.matrix @ units.offset, IDENTITY, 0)


def _rows(entry: Any, network: Network, what: str) -> Floats:
    """Each row holds the coefficients, then the two ends."""
    if hasattr(entry, "A") and hasattr(entry, "lb"):
        coefficients, ends = entry.A.toarray() if hasattr(entry.A, "toarray") else entry.A, (entry.lb, entry.ub)
    elif isinstance(entry, tuple | list) and len(entry) == 2:
        coefficients, ends = entry[0], ends_of(entry[1])
    else:
        raise ValueError(f"{what} must be a pair (coefficients, a number or a range), or SciPy's LinearConstraint")
    matrix, ends = coefficient_rows(coefficients, ends, network, what)
    require_finite(matrix, what)
    require_no_category(matrix, network, what)
    least, most = (numbers(end, what).reshape(-1) for end in ends)
    if {len(least), len(most)} - {1, len(matrix)} or np.isnan(least).any() or np.isnan(most).any():
        raise ValueError(f"{what} has {len(matrix)} rows of coefficients; give one number for each, and no NaN")
    if not matrix.any(axis=1).all():
        raise ValueError(f"{what} has a row whose coefficients are all zero")
    return np.column_stack([matrix, np.broadcast_to(least, len(matrix)), np.broadcast_to(most, len(matrix))])


def parse_constraints(given: Any, network: Network) -> Constraints:
    entries = [] if given is None else given if isinstance(given, list) else [given]
    rows = [_rows(entry, network, f"constraint {k}") for k, entry in enumerate(entries)]
    table = np.vstack([np.empty((0, network.n_inputs + 2)), *rows])
    return Constraints(frozen(table[:, :-2]), frozen(table[:, -2]), frozen(table[:, -1]))


def _described(subject: str, least: float, most: float) -> str:
    if least == most:
        return f"{subject} = {least:g}"
    return f"{f'{least:g} <= ' * bool(least > -np.inf)}{subject}{f' <= {most:g}' * bool(most < np.inf)}"


def require_consistent(constraints: Constraints, box: Box, units: Scaling, names: list[str]) -> None:
    """Raises an error that names conditions which contradict each other, and none that plays no part."""
    if not len(constraints):
        return
    from scipy.optimize import Bounds, LinearConstraint, milp

    layer, n_sums = constraints.as_layer(units), len(constraints)
    sizes = np.abs(layer.weights).max(axis=1)
    held = np.where(box.low == box.high, np.abs(box.low), 0)
    slack = 2 * _RELATIVE_TOL[4] * np.maximum(constraints.sizes(units), np.abs(constraints.matrix) @ held) * held.any()
    least = np.concatenate([(constraints.least - slack - layer.bias) / sizes, units.inner(box.low)])
    most = np.concatenate([(constraints.most + slack - layer.bias) / sizes, units.inner(box.high)])

    def contradict(kept: Any) -> bool:
        low, high = np.where(kept, least, -np.inf), np.where(kept, most, np.inf)
        sums = LinearConstraint(layer.weights / sizes[:, None], low[:n_sums], high[:n_sums])
        return bool(
            (low > high).any()
            or milp(np.zeros(len(names)), constraints=sums, bounds=Bounds(low[n_sums:], high[n_sums:])).status == 2
        )

    kept = np.isfinite(least) | np.isfinite(most)
    if not contradict(kept):
        return
    for k in np.flatnonzero(kept)[::-1]:
        kept[k] = False
        kept[k] = not contradict(kept)
    texts = [
        constraints.described(k, names)
        if k < n_sums
        else "bound: " + _described(names[k - n_sums], box.low[k - n_sums], box.high[k - n_sums])
        for k in np.flatnonzero(kept).tolist()
    ]
    raise ValueError("these contradict each other: " + "; ".join(texts))
