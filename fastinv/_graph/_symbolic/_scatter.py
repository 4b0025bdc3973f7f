"""Writes to chosen elements."""

from collections.abc import Callable

import numpy as np

from ..._support._arrays import Array
from ._tensor import Value, broadcast_to, rearrange


def overwrite(base: Value, at: Array, values: Value) -> Value:
    """`base`, with `values` at these flat positions."""

    def move(old: Array, new: Array) -> Array:
        written = old.copy()
        written.flat[at] = new
        return written

    return rearrange([base, broadcast_to(values, at.shape)], move)


def accumulate(base: Value, at: Array, values: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Each value is combined with the element at its flat position. Positions may repeat, and -1 drops a value."""
    values, at = broadcast_to(values, at.shape).reshape(-1), at.flatten()
    while (left := np.flatnonzero(at >= 0)).size:
        places, first = np.unique(at[left], return_index=True)
        base = overwrite(base, places, combine(base.reshape(-1)[places], values[left[first]]))
        at[left[first]] = -1
    return base
