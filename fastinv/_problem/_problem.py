"""What each row of a call asks for. Every array is one vector for all rows, or has a row for each."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._support._arrays import Array, Floats
from ._box import Box, rows_of
from ._targets import Ranges


@dataclass(eq=False, slots=True)
class Problem:
    n_rows: int
    wanted: Array | Ranges  # points have a row for each
    box: Box | None = None  # None leaves it to the plan
    x0: Array | None = None
    near: Array | None = None
    fixed: dict[int, Array] = field(default_factory=dict)  # as columns
    deviations: Array | None = None  # of a fit's noise, if it is known
    prior: Array | None = None  # the values of a fit's priors, unless the plan has them
    index: Any = None  # pandas' labels of the rows
    unknown: Counter[str] | None = None  # sentences on labels that are no level, and how many rows hold each
    held: Floats | None = None  # the values that a plan of their own folds away, and NaN for the other inputs

    def __getitem__(self, chosen: slice | Array) -> "Problem":
        return Problem(
            len(range(self.n_rows)[chosen] if isinstance(chosen, slice) else chosen),
            self.wanted[chosen],
            self.box and self.box.rows(chosen),
            None if self.x0 is None else rows_of(self.x0, chosen),
            None if self.near is None else rows_of(self.near, chosen),
            {i: rows_of(values, chosen) for i, values in self.fixed.items()},
            None if self.deviations is None else rows_of(self.deviations, chosen),
            None if self.prior is None else rows_of(self.prior, chosen),
            held=self.held,
        )

    def ends(self) -> tuple[Floats, Floats]:
        """The least and the most that is wanted of each output, in each row."""
        if isinstance(self.wanted, Ranges):
            return self.wanted.ends(self.n_rows)
        points = self.wanted.astype(np.float64, copy=False)
        return points, points

    def arrays(self) -> list[Array]:
        wanted = (
            [end for part in self.wanted.parts for end in part] if isinstance(self.wanted, Ranges) else [self.wanted]
        )
        given = [self.x0, self.near, *self.fixed.values(), *((self.box.low, self.box.high) if self.box else ())]
        return wanted + [array for array in given if array is not None]

    def detach_from(self, x: Array) -> None:
        """Before `x` is overwritten. The last answers are a natural start or origin, and are copied."""
        self.x0, self.near = (
            np.copy(a) if a is not None and np.may_share_memory(a, x) else a for a in (self.x0, self.near)
        )
        self.fixed = {i: np.copy(a) if np.may_share_memory(a, x) else a for i, a in self.fixed.items()}
        if any(np.may_share_memory(x, given) for given in self.arrays()):
            raise ValueError("the targets or bounds are part of out, which would overwrite them; pass a copy")
