"""An inverter's options, checked."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ._arrays import Floats, per_column, whole_number

METHODS = ("auto", "closed_form", "iterative")


@dataclass(frozen=True, eq=False)
class Options:
    method: str
    tol: Floats | None
    ridge: float
    verify: bool
    max_iter: int
    restarts: int | None
    proof_budget: int
    seed: int

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {self.method!r}")
        if not 0 <= self.ridge < math.inf:
            raise ValueError(f"ridge must be finite and not negative, but is {self.ridge}")
        whole_number(self.max_iter, "max_iter", 1, 10**6)
        whole_number(self.restarts or 0, "restarts", 0, 10**6)
        whole_number(self.proof_budget, "proof_budget", 0, 10**6)
        whole_number(self.seed, "seed", 0, 2**64 - 1)

    @property
    def searches(self) -> bool:
        return self.method != "closed_form"


def checked_tol(tol: ArrayLike | None, n_outputs: int) -> Floats | None:
    checked = None if tol is None else per_column(tol, n_outputs, "tol", "outputs")
    if checked is not None and checked.min() <= 0:
        raise ValueError(f"tol must be positive, but holds {checked.min()}")
    return checked
