"""Bounds on the inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, frozen, numbers
from ._network import Network

Bounds = tuple[ArrayLike | None, ArrayLike | None]


@dataclass(frozen=True, eq=False)
class Box:
    """Each side is one vector, or one per row."""

    low: Array
    high: Array

    @property
    def is_shared(self) -> bool:
        return self.low.ndim == self.high.ndim == 1

    @property
    def is_open(self) -> bool:
        return not (np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def rows(self, chosen: slice | int) -> "Box":
        return Box(rows_of(self.low, chosen), rows_of(self.high, chosen))

    @staticmethod
    def open(n_inputs: int) -> "Box":
        return Box(np.full(n_inputs, -np.inf), np.full(n_inputs, np.inf))


def rows_of(values: Array, chosen: slice | int) -> Array:
    return values if values.ndim == 1 else values[chosen]


def per_row(values: ArrayLike, n_inputs: int, n_rows: int | None, what: str) -> Array:
    """One vector of inputs, or a view with one for each of `n_rows` targets (any number, if None)."""
    array = numbers(values, what)
    if array.shape in ((), (1,), (n_inputs,), (1, n_inputs)):
        return np.broadcast_to(array.reshape(-1), n_inputs)
    if n_inputs == 1 and array.ndim == 1:
        array = array[:, None]
    if array.ndim == 2 and array.shape[1] in (1, n_inputs) and n_rows in (None, len(array)):
        return np.broadcast_to(array, (len(array), n_inputs))
    rows = "n" if n_rows is None else n_rows
    raise ValueError(
        f"{what} has shape {array.shape}; pass one number, {n_inputs} numbers, or shape ({rows}, {n_inputs})"
    )


def parse_bounds(bounds: Any, network: Network, n_rows: int | None) -> Box:
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = bounds.lb, bounds.ub
    if isinstance(bounds, str | dict) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("bounds must be a pair (lower, upper), not one pair per input; use None for no bound")
    sides = []
    for side, end, name in zip(bounds, (-np.inf, np.inf), ("lower", "upper"), strict=True):
        if isinstance(side, list | tuple):
            side = [end if value is None else value for value in side]
        values = per_row(end if side is None else side, network.n_inputs, n_rows, f"the {name} bound")
        sides.append(frozen(values) if values.ndim == 1 else values)
    box = Box(*sides)
    if box.is_shared:
        empty = ~((box.low <= box.high) & (box.low < np.inf) & (box.high > -np.inf))
        if empty.any():
            i = int(empty.argmax())
            label = repr(network.input_names[i]) if network.input_names else i
            raise ValueError(
                f"no value of input {label} lies within its bounds: lower {box.low[i]}, upper {box.high[i]}"
            )
    return box
