"""An inverter's options, checked."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from .._support._arrays import Floats, per_column, whole_number
from ._box import Box
from ._constraints import Constraints
from ._cost import Callback, Cost, Distance, Extreme, Linear
from ._grid import Grid
from ._safeguards import Safeguards

METHODS = ("auto", "closed_form", "iterative")


@dataclass(frozen=True, eq=False)
class Options:
    method: str
    tol: Floats | None
    ridge: float
    verify: bool
    max_iter: int
    restarts: int | None
    proof_budget: int | None
    seed: int
    constraints: Constraints
    cost: Cost | None
    distance: Distance
    change: Box | None
    starts: int | None
    grid: Grid | None
    max_changes: int | None
    time_limit: float | None
    safeguards: Safeguards | None = None
    gap: float | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {self.method!r}")
        if not 0 <= self.ridge < math.inf:
            raise ValueError(f"ridge must be finite and not negative, but is {self.ridge}")
        whole_number(self.max_iter, "max_iter", 1, 10**6)
        whole_number(self.restarts or 0, "restarts", 0, 10**6)
        whole_number(self.proof_budget or 0, "proof_budget", 0, 10**12)
        whole_number(self.seed, "seed", 0, 2**64 - 1)
        whole_number(1 if self.starts is None else self.starts, "starts", 1, 10**4)
        whole_number(self.max_changes or 0, "max_changes", 0)
        if self.gap is not None and isinstance(self.cost, Callback):
            raise ValueError(
                "there are no bounds on a function as the cost, so no gap; write it as a formula, and minimize that"
            )

    @property
    def searches(self) -> bool:
        return self.method != "closed_form"

    @property
    def is_discrete(self) -> bool:
        return self.grid is not None or self.max_changes is not None

    @property
    def is_plain(self) -> bool:
        has_choice = self.cost or self.measures_changes or self.gap is not None
        return not (has_choice or len(self.constraints) or self.is_discrete or self.safeguards)

    @property
    def measures_changes(self) -> bool:
        return self.distance.metric is not None or self.max_changes is not None or self.change is not None

    def as_arguments(self) -> dict[str, Any]:
        """Those of `Inverter` that would give these options, but for the constraints and the metric."""
        kept = ("method", "tol", "ridge", "verify", "max_iter", "restarts", "proof_budget", "seed", "starts")
        arguments = {name: getattr(self, name) for name in (*kept, "max_changes", "time_limit", "gap")}
        arguments["step"] = self.grid and self.grid.is_stepped * self.grid.steps
        if self.change:
            arguments["change"] = self.change.low, self.change.high
        if isinstance(self.cost, Extreme):
            arguments["minimize" if self.cost.sign > 0 else "maximize"] = self.cost.output
        elif isinstance(self.cost, Linear | Callback):
            arguments["cost"] = self.cost.prices if isinstance(self.cost, Linear) else self.cost.function
        return arguments | (self.safeguards.as_arguments() if self.safeguards else {})

    def cost_of(self, has_near: bool) -> Cost | None:
        return self.cost or (self.distance if has_near else None)


def checked_gap(gap: object) -> float | None:
    if gap is not None and (isinstance(gap, bool) or not isinstance(gap, Real) or not 0 <= float(gap) < math.inf):
        raise ValueError(f"gap must be a finite number in the cost's units, and not negative, but is {gap!r}")
    return None if gap is None else float(gap)


def checked_tol(tol: ArrayLike | None, n_outputs: int) -> Floats | None:
    checked = None if tol is None else per_column(tol, n_outputs, "tol", "outputs")
    if checked is not None and checked.min() <= 0:
        raise ValueError(f"tol must be positive, but holds {checked.min()}")
    return checked
