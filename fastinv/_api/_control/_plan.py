"""What a controller returns."""

from typing import Any

import numpy as np

from ..._kernels import TRACE
from ..._problem._control import ControlProblem
from ..._problem._status import Status, Stop
from ..._support._arrays import Array, Floats
from ..._support._names import made_unique
from ..._support._optional import needed
from .._result import rows_picked
from ._plot import figure_of_plans
from ._question import ControlQuestion, start_array

_SOLVED, _CONVERGED = Status.SOLVED.value, Stop.CONVERGED.value


class ControlPlan:
    """The controls for a horizon, and what the network says that they do. Many states add a first axis."""

    __slots__ = ("_asked", "_cost", "_problem", "_rows", "_status", "_trace", "_u", "_y")

    def __init__(
        self, problem: ControlProblem, asked: tuple[Any, ...], answer: tuple[Array, ...], is_lone: bool
    ) -> None:
        self._problem, self._asked = problem, asked
        self._u, self._y, self._cost, self._status, self._trace = answer
        self._rows: int | slice = 0 if is_lone else slice(None)

    @property
    def u(self) -> Floats:
        """The controls, as `(horizon, controls)`. Apply the first. Only a state that is not finite gives NaN."""
        return self._u[self._rows]

    @property
    def y(self) -> Floats:
        """All outputs after each step, from a float64 roll-out of `u`. The first are the next state."""
        return self._y[self._rows]

    @property
    def cost(self) -> Any:
        """Of that roll-out."""
        return self._cost[self._rows]

    @property
    def status(self) -> Any:
        """`SOLVED` if the roll-out keeps to every limit, `INVALID` if the call's numbers are not, or `APPROXIMATE`."""
        return Status(self._status[0]) if self._rows == 0 else self._status

    @property
    def success(self) -> Any:
        """Whether the status is `SOLVED`."""
        return self._status[self._rows] == _SOLVED

    @property
    def converged(self) -> Any:
        """Whether no plan nearby costs less, among those that break the limits no more than this one."""
        return self._trace.view(TRACE)["stop"][self._rows] == _CONVERGED

    @property
    def stop(self) -> Any:
        """Why the search ended: `CONVERGED`, `TIME_LIMIT`, `MAX_ITER`, `STALLED`, or `NO_SEARCH` for an invalid row."""
        stops = self._trace.view(TRACE)["stop"]
        return Stop(stops[0]) if self._rows == 0 else stops

    @property
    def steps(self) -> Any:
        """The iterations that the search took."""
        return self._trace.view(TRACE)["steps"][self._rows]

    @property
    def excess(self) -> Floats:
        """How far each of `y` lies outside its limit, in its own units."""
        found = np.zeros_like(self._y)
        for output, (low, high) in self._problem.limits.items():
            found[..., output] = np.maximum(0, np.maximum(low - self._y[..., output], self._y[..., output] - high))
        # Equal ends are met within a tolerance.
        found[self._status == _SOLVED] = 0
        return found[self._rows]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each step: the controls, the known inputs, the outputs and their references.

        >>> step = fi.Network.from_arrays([[[1, 1]]], activations="identity")  # the next x is x + u
        >>> list(fi.Controller(step, horizon=9, track={0: 1})([0.0], {0: 1}).to_frame())
        ['x1', 'y0', 'y0_wanted']
        """
        needed("pandas", "to_frame")
        import pandas as pd

        problem, shape = self._problem, self._u.shape[:2]
        names = [*problem.control_names, *(problem.inputs[i] for i in problem.known)]
        names += made_unique(problem.outputs, names, "_reached")
        names += made_unique([f"{problem.outputs[output]}_wanted" for output in problem.weights], names, "_")
        parts = [self._u, self._question.known, self._y, self._question.references]
        values = np.concatenate([np.broadcast_to(a, (*shape, a.shape[-1])) for a in parts if a is not None], axis=-1)
        index = pd.MultiIndex.from_product(map(range, shape), names=["state", "step"])
        return pd.DataFrame(values.reshape(-1, len(names)), index.droplevel(0) if self._rows == 0 else index, names)

    def plot(self) -> Any:
        """A matplotlib figure of the states, references, limits and controls along the horizon.

        >>> step = fi.Network.from_arrays([[[1, 1]]], activations="identity")  # the next x is x + u
        >>> fi.Controller(step, horizon=9, track={0: 1}, move_cost=1)([0.0], {0: 1}).plot().savefig("plan.png")
        """
        return figure_of_plans(self._problem, self._question, self._u, self._y, repr(self).split("\n")[0])

    def __getitem__(self, rows: Any) -> "ControlPlan":
        """The plans of some states, by position: `plans[0]`, `plans[~plans.success]`."""
        places, _ = rows_picked(rows, () if self._rows == 0 else self._status.shape, None, "ControlPlan", "state")
        chosen = np.reshape(places, -1)
        answer = tuple(array[chosen] for array in (self._u, self._y, self._cost, self._status, self._trace))
        return ControlPlan(self._problem, self._question.rows(chosen), answer, not np.ndim(places))

    def __len__(self) -> int:
        return len(self._status)

    def __bool__(self) -> bool:
        raise TypeError("a ControlPlan is neither true nor false; test plan.success")

    def __repr__(self) -> str:
        problem = self._problem
        if self._rows != 0:
            counts = np.bincount(self._status)
            parts = [f"{count:,} {Status(status).name}" for status, count in enumerate(counts.tolist()) if count]
            parts.append(f"{self.converged.sum():,} converged")
            return f"ControlPlan: {len(self):,} states, {problem.horizon} steps; {', '.join(parts)}"
        ended = "converged" if self.converged else f"not converged ({self.stop.name})"
        first = ", ".join(f"{name} = {u:.6g}" for name, u in zip(problem.control_names, self.u[0], strict=True))
        lines = [
            f"ControlPlan: {problem.horizon} steps, {self.status.name}, cost {self.cost:.6g}, {ended}",
            f"now: {first}",
        ]
        return "\n  ".join(lines + self._faults())

    @property
    def _question(self) -> ControlQuestion:
        return ControlQuestion(*self._asked)

    def _faults(self) -> list[str]:
        if self.status == Status.INVALID:
            is_state = np.isnan(self._u).any()
            return [
                "the state is not finite" if is_state else "a known input is not finite, or a reference is infinite"
            ]
        if self.success:
            return []
        if not np.isfinite(self._y).all():
            return ["the network has no finite value at some step"]
        broken = [
            f"{name} breaks its limit on {np.count_nonzero(excess)} of the steps, by up to {excess.max():.3g}"
            for name, excess in zip(self._problem.outputs, self.excess.T, strict=True)
            if excess.any()
        ]
        return broken or ["the previous control lies more than a move outside its bounds"]


def start_of(start: Any, problem: ControlProblem, rows: tuple[int, ...]) -> tuple[Floats | None, Floats | None]:
    """The controls and outputs of a plan, or controls alone."""
    if not isinstance(start, ControlPlan):
        return None if start is None else start_array(start, problem.horizon, len(problem.controls), rows), None
    if start._problem is problem and start._rows == 0 and not rows:
        return start._u, start._y
    u = start_array(start.u, problem.horizon, len(problem.controls), rows)
    return u, start_array(start.y, problem.horizon, len(problem.outputs), rows)
