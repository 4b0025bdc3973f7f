"""Rehearses targets that lie out of reach, to learn where their closest points lie and whether their proofs close.

_native/search/boundary_starts.hpp starts from those points.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .._graph._network import output_scaling, pass_cost
from .._graph._stand_ins import Distances
from .._problem._constraints import Constraints
from .._problem._status import Status
from .._support._arrays import FLOAT32, Array, Floats
from ._domain import Domain, mean_of, spread_of
from ._rehearsal import PartialRun, Rehearsal
from ._sections import Fields
from ._starts import off_corners, typical_points

# Takes targets, a partial run, and any starts.
Rehearse = Callable[[Floats, PartialRun, Floats | None], Rehearsal]

N_GROUPS = 32
# Targets in a round, and what one step of all of them may cost. More give nearer starts, and delay the first miss.
_MOST_TARGETS, _FEWEST_TARGETS, _WORK, _MOST_WORK = 512, 128, 1.5e8, 6e8
# The starts are counted on so many targets. They come in heats, as in _native/stages/solver.cpp.
_COUNTED, _HEAT = 64, 4
# Starts suffice if at most this share of the targets ends this much further off than from all of them.
_RARE, _FURTHER = 0.02, 1.01
# A trial of proofs has so many targets, and is passed if all but one are ruled out. They lie so many spreads out of
# reach. If the first trial is passed, nearer targets are worth a proof too.
_TRIED, _BEYOND = 6, (0.25, 1, 2, 4, 8, 32)
# With few inputs, rows share their proofs. Those are worth their whole budget if one of so many near targets is proved.
_TRIED_FULLY = 3


class _Misses(NamedTuple):
    """Targets that were not met, each with the closest point found and its outputs."""

    targets: Floats
    x: Floats
    y: Floats


class MissRehearsal:
    def __init__(self, domain: Domain, tol: Floats, seed: int, rehearse: Rehearse) -> None:
        self._domain, self._rehearse, self._random = domain, rehearse, np.random.default_rng([seed, 6])
        self._centre, self._spread = mean_of(domain.outputs), spread_of(domain.outputs, tol)
        # Distances are in tol, and this unit keeps their squares finite.
        self._tol, self._unit = tol, tol * (self._spread / tol).max()

    def boundary_fields(self, constraints: Constraints) -> Fields:
        """How many starts a row needs; and, unless that is none, the starts in groups, with their values."""
        network = self._domain.network
        step_cost = pass_cost(network, FLOAT32) * (1 + min(network.n_inputs, network.n_outputs))
        if _FEWEST_TARGETS * step_cost > _MOST_WORK:
            return [0]
        count = int(np.clip(_WORK / step_cost, _FEWEST_TARGETS, _MOST_TARGETS))
        if len(x := self._closest_points(count)) < N_GROUPS:
            return [0]
        points = off_corners(self._domain, self._domain.units.inner(x))
        points = np.ascontiguousarray(points[in_cells(points, N_GROUPS)])
        x = self._domain.units.outer(points)
        y = network(x.reshape(-1, network.n_inputs), threads=1).reshape(*x.shape[:2], -1)
        values = np.concatenate([output_scaling(network).inner(y), x @ constraints.matrix.T], axis=2)
        return [
            self._starts_needed(x, y),
            N_GROUPS,
            len(points),
            points,
            np.ascontiguousarray(values.transpose(0, 2, 1)),
        ]

    def provable_distance(self) -> float:
        """In squared tols. Targets move along the line from their closest points, so that all lie equally far out."""
        far = self._far_misses(8 * _TRIED)
        away = (far.targets - far.y)[:_TRIED]
        away /= np.linalg.norm(away / self._spread, axis=1, keepdims=True)
        near = far.y[:_TRIED_FULLY] + _BEYOND[0] * away[:_TRIED_FULLY]
        if not all(self._rehearse(target[None], PartialRun.PROOF_IF_FEW, None).is_open[0] for target in near):
            return 0
        for spreads in _BEYOND:
            if self._are_ruled_out(far.y[:_TRIED] + spreads * away):
                return (
                    float(np.median(np.sum((spreads * away / self._tol) ** 2, axis=1))) if spreads > _BEYOND[0] else 0
                )
        return np.inf

    def _are_ruled_out(self, targets: Floats) -> bool:
        are_open = (self._rehearse(target[None], PartialRun.CHEAP_PROOF, None).is_open[0] for target in targets)
        return all(n_open <= 1 for n_open in accumulate(map(int, are_open)))

    def _closest_points(self, count: int) -> Floats:
        """Each round starts from the nearest of all points so far, so later ones lie in deeper valleys."""
        found = self._far_misses(count)
        x, y, kept = found.x, found.y, [np.empty((0, self._domain.network.n_inputs))]
        for _ in range(2 if len(x) else 0):
            around = self._noisy(self._random.choice(y, count // 2), 0.1, 1)
            targets = np.vstack([around, self._noisy(self._typical(count // 2), 0.7, 3)])
            found = self._misses(targets, x[self._squares(targets, y).argmin(axis=1)])
            x, y = np.vstack([x, found.x]), np.vstack([y, found.y])
            kept.append(found.x)
        return np.vstack(kept)

    def _starts_needed(self, x: Floats, y: Floats) -> int:
        """Goes through the groups' nearest entries as the core does, until two heats in a row gain nothing."""
        entries = y.reshape(-1, y.shape[2])
        targets = self._noisy(self._random.choice(entries, _COUNTED), 0.1, 1)
        squares = self._squares(targets, entries).reshape(_COUNTED, *y.shape[:2])
        groups = squares.min(axis=1).argsort(axis=1)
        starts = x[np.take_along_axis(squares.argmin(axis=1), groups, axis=1), groups]
        least: list[Floats] = []
        for first in range(0, N_GROUPS, _HEAT):
            x0 = starts[:, first : first + _HEAT].reshape(-1, x.shape[2])
            found = self._rehearse(targets.repeat(_HEAT, axis=0), PartialRun.ROUGH_DESCENT, x0)
            distances = np.where(found.status == Status.SOLVED.value, 0, found.distance).reshape(-1, _HEAT)
            least.append(np.fmin.reduce([*distances.T, *least[-1:]]))
            n_short = np.count_nonzero(np.mean(np.array(least) > _FURTHER**2 * least[-1], axis=1) > _RARE)
            if len(least) >= n_short + 3:
                break
        # Where one heat is too few, so few targets leave the count uncertain.
        return _HEAT * int(n_short + 2 if n_short else 1)

    def _far_misses(self, count: int) -> _Misses:
        x = self._domain.units.outer(typical_points(self._domain, self._random, count))
        return self._misses(self._noisy(self._domain.network(x, threads=1), 1, 4), x)

    def _misses(self, targets: Floats, starts: Floats) -> _Misses:
        found = self._rehearse(targets, PartialRun.ROUGH_DESCENT, starts)
        kept = found.is_open & (found.distance < np.inf) & np.isfinite(found.x).all(axis=1)
        x = found.x[kept].astype(np.float64)
        return _Misses(targets[kept], x, self._domain.network(x, threads=1))

    def _typical(self, count: int) -> Floats:
        return self._random.choice(self._domain.outputs, count)

    def _noisy(self, y: Floats, least: float, most: float) -> Floats:
        """Each row's noise lies between so many spreads."""
        sizes = np.exp(self._random.uniform(np.log(least), np.log(most), (len(y), 1)))
        return y + sizes * self._spread * self._random.standard_normal(y.shape)

    def _squares(self, targets: Floats, y: Floats) -> Floats:
        return Distances((y - self._centre) / self._unit)((targets - self._centre) / self._unit)


def in_cells(points: Floats, n_cells: int) -> Array:
    """Indices, with a column for each cell of a k-d tree. Some points repeat, so that all cells are full."""
    cells = np.resize(np.arange(len(points)), (1, -(-len(points) // n_cells) * n_cells))
    while len(cells) < n_cells:
        inside = points[cells]
        along = inside[np.arange(len(cells)), :, inside.var(axis=1).argmax(axis=1)]
        cells = np.take_along_axis(cells, along.argsort(axis=1, kind="stable"), axis=1).reshape(2 * len(cells), -1)
    return cells.T
