"""Small matrices in exact rational arithmetic."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from ._arrays import Array, Floats

_WIDEST, _MOST_FACTORS = 16, 8

exactly = np.vectorize(Fraction, otypes=[object])


def exact_product(matrices: Sequence[Floats]) -> Array | None:
    """None, if its digits would take too long."""
    is_small = max(max(matrix.shape) for matrix in matrices) <= _WIDEST and len(matrices) <= _MOST_FACTORS
    return reduce(np.dot, map(exactly, matrices)) if is_small else None


def exact_rank(matrix: Array) -> int:
    rows = list(matrix)
    rank = 0
    while rows := [row for row in rows if any(row)]:
        pivot = rows.pop()
        column = np.flatnonzero(pivot)[0]
        rows = [row - pivot * (row[column] / pivot[column]) for row in rows]
        rank += 1
    return rank
