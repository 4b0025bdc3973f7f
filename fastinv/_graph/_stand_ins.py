"""Points that follow the shape of the training data and are none of its rows.

Each blends a row with a few of its nearest neighbours, as SMOTE does with one. A blend keeps every linear relation of
the data. One that would still show a row is drawn again from further neighbours, or else left out.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._support._arrays import VALUES_AT_ONCE, Array, Floats, frozen

# Rows that are compared with each other. More follow the data more closely, and delay a first call by their square.
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 1024, 128, 2**19
# The distances from this many rows to all others stay in the cache.
_TILE_ROWS = 128
_BLENDED = 4
# Each further try swaps one more of a blend's rows for any of so many nearest neighbours.
_WIDER = 16, 64, 256
# Rows are copies of each other within this share of each input's deviation.
_COPY = 0.01
# A cell is wild if it lies this many times the range of its column's middle 98% beyond that range.
_WILD = 10
# With more values than this, a column's value may tell a row from the others.
_FEW_VALUES = 32
# The data is thin if this share of rows with shuffled columns lie further from it than 95% of its own rows.
_THIN, _SHUFFLED = 0.1, 256
_MOST_DECIMALS, _ROUNDED_ROWS = 6, 64


class StandIns(NamedTuple):
    points: Floats  # in a random order
    radii: Floats  # of the rows that each blends, in deviations: small where the data is dense
    spread: Floats  # each input's deviation, without wild rows
    rounding: Floats  # the power of ten that each input is a multiple of, or 0
    spacing: float  # within which 95% of the sampled rows have another, in deviations
    is_thin: bool  # whether the data leaves parts of its box empty that each input alone would reach


def distinct_positions(rows: Floats) -> Array:
    """With one copy of each row, in order."""
    # Measured values seldom repeat, and then one column settles it.
    if np.diff(np.sort(rows[:, 0])).all():
        return np.arange(len(rows))
    step, random = max(1, VALUES_AT_ONCE // rows.shape[1]), np.random.default_rng(0)
    factors = random.integers(2**63, size=rows.shape[1], dtype=np.uint64) * 2 + 1
    # Sorting hashes is many times quicker than sorting rows. Adding zero makes -0.0 positive.
    bits = ((rows[k : k + step] + 0.0).view(np.uint64) for k in range(0, len(rows), step))
    hashes = np.concatenate([(part ^ (part >> np.uint64(32))) @ factors for part in bits])
    order = np.argsort(hashes)
    ties, is_first = np.flatnonzero(np.diff(hashes[order]) == 0), np.ones(len(rows), bool)
    for k in range(0, len(ties), step):
        tied = ties[k : k + step]
        is_first[tied + 1] = (rows[order[tied]] != rows[order[tied + 1]]).any(axis=1)
    return np.sort(np.minimum.reduceat(order, np.flatnonzero(is_first)))


class Distances:
    """Squared distances to some points, in float32. All should lie about the origin."""

    def __init__(self, points: Array) -> None:
        squares = np.einsum("ij,ij->i", points, points)
        self._right = np.vstack([-2 * points.T, np.ones(len(points)), squares], dtype=np.float32)

    def __call__(self, others: Array) -> Array:
        """A row for each of the others."""
        left = np.ones((len(others), len(self._right)), np.float32)
        left[:, :-2], left[:, -2] = others, np.einsum("ij,ij->i", others, others)
        return np.asarray(left @ self._right)


def _drawn(rows: Floats, random: np.random.Generator) -> Floats:
    """Distinct rows, in a random order."""
    count = int(np.clip(_MOST_VALUES / rows.shape[1], _FEWEST_ROWS, _MOST_ROWS))
    drawn = rows[random.choice(len(rows), min(count, len(rows)), replace=False)]
    distinct = drawn[distinct_positions(drawn)]
    if len(drawn) == len(rows) or 2 * len(distinct) > count:
        return np.asarray(distinct)
    return np.asarray(rows[random.permutation(distinct_positions(rows))[:count]])


def _rounding(rows: Floats) -> Floats:
    steps = 10.0 ** -np.arange(_MOST_DECIMALS + 1)
    multiples = rows[:_ROUNDED_ROWS] / steps[:, None, None]
    # Decimals that went through float32 are still decimals.
    allowed = np.minimum(np.finfo(np.float32).eps * np.abs(multiples), 0.05)
    fits = (np.abs(multiples - multiples.round()) <= allowed).all(axis=1)
    return np.asarray(np.where(fits.any(axis=0), steps[fits.argmax(axis=0)], 0))


class _RowPool:
    """A sample of the rows, without wild ones and without copies."""

    def __init__(self, rows: Floats, categories: Sequence[int], random: np.random.Generator) -> None:
        self._categories, self._random = list(categories), random
        self._is_number = ~np.isin(np.arange(rows.shape[1]), self._categories)
        rows = self._without_wild(_drawn(rows, random))
        self._centre, self.spread, self.rounding = rows.mean(axis=0), rows.std(axis=0), _rounding(rows)
        varies = self._is_number & (self._least < self._most) & (self.spread > 0)
        self._gains = np.divide(1, self.spread, where=varies, out=np.zeros(len(varies)))
        self._copy = _COPY**2 * max(1, int(varies.sum()))

        self._keep(rows)
        if len(close := np.flatnonzero(self._gaps <= self._copy)):
            # Of the rows that have a copy, each stays that has none before it.
            squares = self._squares(rows[close])
            squares[np.arange(len(close)), close] = 0
            self._keep(np.delete(rows, close[(squares <= self._copy).argmax(axis=1) < close], axis=0))
        self.squared_spacing = float(np.sort(self._gaps)[int(0.95 * len(self._gaps))])

    def _keep(self, rows: Floats) -> None:
        """Finds each row's group, which is itself and its nearest neighbours, and its squared gap to the first."""
        self.rows, self._distances = rows, Distances((rows - self._centre) * self._gains)
        self.groups, self._gaps = np.empty((len(rows), min(_BLENDED, len(rows))), np.intp), np.zeros(len(rows))
        self.groups[:, 0] = np.arange(len(rows))
        for first in range(0, len(rows), _TILE_ROWS):
            tile = slice(first, first + _TILE_ROWS)
            squares, groups = self._squares(rows[tile]), self.groups[tile]
            own = np.arange(len(groups))
            for rank in range(1, groups.shape[1]):
                squares[own, groups[:, rank - 1]] = np.inf
                groups[:, rank] = squares.argmin(axis=1)
                if rank == 1:
                    self._gaps[tile] = squares[own, groups[:, 1]]

    def _without_wild(self, rows: Floats) -> Floats:
        ordered, end = np.sort(rows.T, axis=1), min(1 + len(rows) // 100, len(rows) // 8)
        self._least, self._most, low, high = (ordered[:, k] for k in (0, -1, end, -1 - end))
        self._tells_rows = self._is_number & (np.count_nonzero(np.diff(ordered), axis=1) >= _FEW_VALUES)
        margin = np.where(self._is_number & (low < high), _WILD * (high - low), np.inf)
        is_tame = ((rows >= low - margin) & (rows <= high + margin)).all(axis=1)
        # Where most rows have such a cell, that is the data's nature.
        return np.asarray(rows[is_tame]) if is_tame.mean() > 0.5 else rows

    def _squares(self, points: Floats) -> Array:
        """From each point to each row."""
        squares = self._distances((points - self._centre) * self._gains)
        for i in self._categories:
            squares += points[:, i, None] != self.rows[:, i]
        return squares

    def further(self, chosen: Array, n_swapped: int, count: int) -> Array:
        """The groups of these rows, with their last members swapped for others of the `count` next nearest."""
        squares = self._squares(self.rows[chosen])
        np.put_along_axis(squares, self.groups[chosen], np.inf, axis=1)
        ranked = squares.argpartition(count - 1, axis=1)[:, :count]
        return np.hstack([self.groups[chosen, :-n_swapped], self._random.permuted(ranked, axis=1)[:, :n_swapped]])

    def blend(self, groups: Array) -> tuple[Floats, Floats, Array]:
        """A point for each group of rows, its radius, and whether it shows none of them."""
        rows, weights = self.rows[groups], self._random.uniform(1, 3, groups.shape)
        # Blending differences leaves a value that all the rows share as it is.
        points = rows[:, 0] + np.einsum("gk,gki->gi", weights / weights.sum(axis=1, keepdims=True), rows - rows[:, :1])
        for i in self._categories:
            points[:, i] = rows[np.arange(len(rows)), self._random.integers(groups.shape[1], size=len(rows)), i]
        squares = self._apart(rows, points)
        is_new = squares.min(axis=1) > self._copy / 16
        if (is_whole := self.rounding == 1).any():
            is_new &= self._apart(rows, np.where(is_whole, points.round(), points)).min(axis=1) > self._copy / 16
        is_shown = (points == rows[:, 0]) & self._tells_rows & (points > self._least) & (points < self._most)
        if not self._is_number.any():
            is_new &= self._squares(points).min(axis=1) > 0
        return points, np.sqrt(squares.mean(axis=1)), is_new & ~is_shown.any(axis=1)

    def _apart(self, rows: Floats, points: Floats) -> Floats:
        moves = rows - points[:, None]
        changed = np.count_nonzero(moves[..., self._categories], axis=2)
        moves *= self._gains
        return np.asarray(np.einsum("gki,gki->gk", moves, moves) + changed)

    def is_thin(self) -> bool:
        picks = self._random.integers(len(self.rows), size=(_SHUFFLED, self.rows.shape[1]))
        squares = self._squares(np.take_along_axis(self.rows, picks, axis=0))
        return bool(np.mean(squares.min(axis=1) > self.squared_spacing + self._copy) > _THIN)


def stand_ins_of(rows: Floats, least: Floats, most: Floats, categories: Sequence[int]) -> StandIns:
    """`least` and `most` are the ends of the rows' columns."""
    # The rows seed the weights, so one who lacks the rows does not know the weights either.
    random = np.random.default_rng(zlib.crc32((rows[:: max(1, len(rows) // 64)] + 0.0).tobytes()))
    with np.errstate(all="ignore"):
        pool = _RowPool(rows, categories, random)
        points, radii, is_new = pool.blend(pool.groups)
        for n_swapped, count in enumerate(_WIDER, 1):
            if (count := min(count, len(pool.rows) - _BLENDED)) >= n_swapped and len(left := np.flatnonzero(~is_new)):
                points[left], radii[left], is_new[left] = pool.blend(pool.further(left, n_swapped, count))
        is_new &= np.isfinite(points).all(axis=1) & np.isfinite(radii)
        if 4 * np.count_nonzero(is_new) > len(is_new):
            return StandIns(
                *(frozen(points[is_new]), frozen(radii[is_new])),
                *(frozen(np.nan_to_num(pool.spread, posinf=0)), frozen(pool.rounding)),
                spacing=max(pool.squared_spacing, 0) ** 0.5,
                is_thin=pool.is_thin(),
            )
    # There is only one row to speak of, or nearly every point that the inputs allow is a row. The ranges say it all.
    shares = random.uniform(0.02, 0.98, (_FEWEST_ROWS, len(least)))
    points = np.where(least < most, (1 - shares) * least + shares * most, least)
    return StandIns(frozen(points), frozen(np.ones(len(points))), frozen(0 * least), frozen(pool.rounding), 0, False)
