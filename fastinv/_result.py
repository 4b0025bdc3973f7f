"""What an inversion returns."""

from typing import Any

import numpy as np

from ._arrays import Array, Floats
from ._box import Box
from ._data_distance import data_distance
from ._frames import beside
from ._kernels import TRACE, Answers
from ._names import made_unique, numbered
from ._plan import Plan
from ._proof import Proof, prove
from ._status import Stage, Status, Stop
from ._summary import Summary


class Result:
    """One answer per target. For a single target vector, the fields have no batch axis."""

    __slots__ = ("_answers", "_box", "_distances", "_given", "_plan", "_single", "_targets")

    def __init__(
        self, answers: Answers, plan: Plan, given: object, targets: Array, box: Box | None, single: bool
    ) -> None:
        self._given = given
        self._answers, self._plan, self._targets, self._box, self._single = answers, plan, targets, box, single
        self._distances: Floats | None = None

    @property
    def x(self) -> Array:
        """The inputs, in the working dtype. For a target that was not met, the closest point found."""
        return self._answers.x[0] if self._single else self._answers.x

    @property
    def status(self) -> Any:
        """The rows' `Status` values."""
        return Status(self._answers.status[0]) if self._single else self._answers.status

    @property
    def success(self) -> Any:
        """Whether each row is `Status.SOLVED`."""
        return self.status == Status.SOLVED.value

    @property
    def residual(self) -> Any:
        """The largest absolute miss of a float64 forward pass, in the user's units; NaN where none was made."""
        return self._unbatched(self._residuals())

    @property
    def tol(self) -> Floats:
        """The miss allowed on each output."""
        return self._plan.tol

    @property
    def layer(self) -> Any:
        """For `OUT_OF_DOMAIN` rows, the layer (from 0) whose activation cannot give the value needed; else -1."""
        return self._unbatched(self._answers.layer)

    @property
    def stage(self) -> Any:
        """The `Stage` that found each row's x, or that proved it unreachable."""
        return Stage(self._trace()["stage"][0]) if self._single else self._trace()["stage"]

    @property
    def steps(self) -> Any:
        """The steps taken for each row, over all stages and starts."""
        return self._unbatched(self._trace()["steps"])

    @property
    def stop(self) -> Any:
        """The rows' `Stop` values: why the work on each ended."""
        return Stop(self._trace()["stop"][0]) if self._single else self._trace()["stop"]

    @property
    def data_distance(self) -> Any:
        """From x to the nearest training row, in standardised inputs; NaN without data. Worked out on first use."""
        if self._distances is None:
            self._distances = data_distance(self._plan.network, self._answers.x)
        return self._unbatched(self._distances)

    def proof(self, row: int = 0) -> Proof:
        """The proof for an `UNREACHABLE` row. The call's targets and bounds must not have changed since."""
        status = Status(self._answers.status[row])
        if status is not Status.UNREACHABLE:
            raise ValueError(f"row {row} is {status.name}; only UNREACHABLE rows have a proof")
        return prove(self._plan, self._targets[row], (self._box or self._plan.box).rows(row))

    def to_frame(self) -> Any:
        """A table of x, status and residual. If the targets were a frame, it is of that kind and begins with them."""
        return beside(self._given, self._columns())

    def __len__(self) -> int:
        return len(self._answers.status)

    def __bool__(self) -> bool:
        raise TypeError("a Result is neither true nor false; test result.success")

    def __repr__(self) -> str:
        low, high = self.tol.min(), self.tol.max()
        tol = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
        lines = [f"Result: {len(self):,} target{'' if len(self) == 1 else 's'}, {self._answers.x.dtype}, tol {tol}"]
        lines += Summary().add(self).lines()
        if self._single:
            lines.append(f"x = {np.array2string(self.x, precision=5, threshold=8)}")
        return "\n  ".join(lines)

    def _is_unbounded(self) -> bool:
        return self._plan.network.data is None and self._box is None and self._plan.box.is_open

    def _columns(self) -> dict[str, Array]:
        network = self._plan.network
        inputs = network.input_names or numbered("x", network.n_inputs)
        verdicts = {
            "status": np.array(list(Status.__members__), object)[self._answers.status],
            "residual": self._residuals(),
        }
        if network.data is not None:
            verdicts["data_distance"] = np.atleast_1d(self.data_distance)
        names = [*inputs, *made_unique(verdicts, inputs, "_")]
        return dict(zip(names, [*self._answers.x.T, *verdicts.values()], strict=True))

    def _unbatched(self, rows: Array) -> Any:
        return rows[0] if self._single else rows

    def _residuals(self) -> Floats:
        residual = self._answers.residual
        return np.broadcast_to(np.nan, len(self)) if residual is None else residual

    def _trace(self) -> Array:
        if self._answers.trace is not None:
            return self._answers.trace.view(TRACE)
        # The closed form alone spends no memory traffic on this: it follows from the status.
        status, trace = self._answers.status, np.zeros(len(self), TRACE)
        trace["stage"][status == Status.INVALID.value] = Stage.NONE
        trace["stop"][status != Status.SOLVED.value] = Stop.NO_SEARCH
        return trace
