"""A control loop's call, where every tenth of a microsecond shows: a few targets, and perhaps some known inputs.

It takes only arguments whose labels need no matching. It checks them only if a row fails, as any fault ensures.
"""

from functools import partial
from typing import Any

import numpy as np

from .._kernels import Answers, Call
from .._problem._handover import TOO_SMALL
from .._problem._problem import Problem
from .._support._arrays import FLOAT64, Array, DType, as_rows, working_dtype
from .._support._threads import runs_inline
from ._engine import Engine
from ._outcome import Outcome
from ._plain import PlainReader


def _posed(
    engine: Engine, targets: Any, near: bytes | None = None, x0: Any = None, bounds: Any = None, fixed: Any = None
) -> Problem:
    return engine.pose(targets, near=near and np.frombuffer(near), x0=x0, bounds=bounds, fixed=fixed)[1]


class QuickCalls:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._planners = engine, engine.planners
        self._n_inputs, self._n_outputs = engine.network.n_inputs, engine.network.n_outputs
        self._reader, self._handover = PlainReader(engine.network), TOO_SMALL if engine.device else None

    def outcome(self, targets: Any, x0: Any, bounds: Any, near: Any, fixed: Any) -> Outcome | None:
        """None leaves the call to the general path, which also words any error."""
        given = None
        if type(targets) is not np.ndarray:
            if self._engine.device:
                return None
            if (vector := self._reader.outputs(targets)) is not None:
                targets = vector
            elif read := self._reader.frame(targets):
                targets, given = read
            else:
                return None
        elif targets.ndim > 2 or targets.dtype.names is not None:
            return None
        try:
            rows, single = as_rows(targets, self._n_outputs, "targets", "outputs")
        except ValueError:
            return None
        if x0 is near is fixed is bounds is None:
            return self._plain(rows, single, given)
        return self._with_known_inputs(targets, rows, single, given, x0, bounds, near, fixed)

    def _plain(self, rows: Array, single: bool, frame: Any) -> Outcome | None:
        n_rows, dtype = len(rows), working_dtype(rows)
        planner = self._planners.get(dtype)
        if not planner or not runs_inline(n_rows, planner.row_cost):
            return None
        answers, call = Answers(n_rows, self._n_inputs, dtype), Call(planner, planner.plan, n_rows, None)
        answers.keep(planner.keeps_residuals, planner.searches, False)
        call.set_points(rows)
        call.run(answers, 0)
        asked = rows if frame is None else partial(_posed, self._engine, frame)
        return Outcome(answers, planner, asked, frame, () if single else (n_rows,), self._handover)

    def _with_known_inputs(
        self, targets: Array, rows: Array, single: bool, frame: Any, x0: Any, bounds: Any, near: Any, fixed: Any
    ) -> Outcome | None:
        """For one target."""
        dtype = working_dtype(rows)
        key: DType | tuple[DType, DType] = dtype if fixed is None or dtype is FLOAT64 else (FLOAT64, dtype)
        planner = self._planners.get(key)
        if not (planner and planner.searches and len(rows) == 1):
            return None
        call = Call(planner, planner.plan, 1, None)
        reader, has_point = self._reader, x0 is not None or near is not None
        if has_point:
            if x0 is not None and (x0 := reader.point(x0, dtype)) is None:
                return None
            if near is not None and (near := reader.point(near, dtype)) is None:
                return None
            call.set_starts(x0, near)
        if bounds is not None:
            if not (type(bounds) is tuple and len(bounds) == 2 and all(map(reader.is_point, bounds))):
                return None
            call.set_bounds(*bounds)
        if fixed is not None:
            if not (held := reader.fixed(fixed, has_point, dtype)):
                return None
            call.set_fixed(*held)
            fixed = fixed.copy()
        answers = Answers(1, self._n_inputs, planner.dtype)
        answers.keep(True, True, near is not None)
        call.set_points(rows)
        call.run(answers, 0)
        # A loop reuses its array, and the result's changes are measured from it. Bytes are the quickest copy.
        origin = None if near is None else near.tobytes()
        asked = partial(_posed, self._engine, targets if frame is None else frame, origin, x0, bounds, fixed)
        return Outcome(
            answers, planner, asked() if answers.status[0] else asked, frame, () if single else (1,), self._handover
        )
