"""The public entry to inversion."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, DType, as_rows, per_column, working_dtype
from ._kernels import Answers
from ._network import Network
from ._plan import Plan
from ._result import Result
from ._threads import checked_threads, run_chunks, runs_inline


class Inverter:
    """Plans once, then inverts any number of batches. Threads may share one."""

    def __init__(
        self,
        net: Network,
        *,
        method: str = "auto",
        tol: ArrayLike | None = None,
        ridge: float = 0.0,
        verify: bool = True,
        threads: int | None = None,
    ) -> None:
        if not isinstance(net, Network):
            raise TypeError(f"expected a fastinv.Network, not {type(net).__name__}; convert it with fastinv.load")
        if method not in ("auto", "closed_form"):
            raise ValueError(f"method must be 'auto' or 'closed_form', not {method!r}")
        if not 0 <= ridge < math.inf:
            raise ValueError(f"ridge must be finite and not negative, but is {ridge}")
        self._tol = None if tol is None else per_column(tol, net.n_outputs, "tol", "outputs")
        if self._tol is not None and self._tol.min() <= 0:
            raise ValueError(f"tol must be positive, but holds {self._tol.min()}")
        self._network, self._n_inputs, self._n_outputs = net, net.n_inputs, net.n_outputs
        self._ridge, self._verify, self._threads = ridge, verify, checked_threads(threads)
        self._plans: dict[DType, Plan] = {}

    def __call__(self, targets: ArrayLike, *, out: Result | None = None) -> Result:
        """`out` is an earlier result of the same shape and dtype, which is overwritten and returned."""
        rows, single = as_rows(targets, self._n_outputs, "targets", "outputs")
        dtype, n_rows = working_dtype(rows), len(rows)
        plan = self._plans.get(dtype) or self._plans.setdefault(
            dtype, Plan(self._network, dtype, self._tol, self._ridge, self._verify)
        )
        if out is None:
            out = Result(Answers(n_rows, self._n_inputs, dtype, self._verify), single, plan.tol)
        else:
            self._check_reusable(out, rows, dtype)
            out._single, out._tol = single, plan.tol
        answers = out._answers
        if runs_inline(n_rows, plan.row_cost):
            plan.stage.run(rows, answers, 0)
        else:

            def work(chunk: slice) -> None:
                plan.stage.run(rows[chunk], answers, chunk.start)

            run_chunks(work, n_rows, plan.row_cost, self._n_outputs, self._threads)
        return out

    def _check_reusable(self, out: Result, targets: Array, dtype: DType) -> None:
        if not isinstance(out, Result):
            raise TypeError(f"out must be an earlier Result, not {type(out).__name__}")
        x, shape = out._answers.x, (len(targets), self._n_inputs)
        if x.shape != shape or x.dtype != dtype:
            raise ValueError(f"out holds {x.dtype} inputs of shape {x.shape}, but this call gives {dtype} and {shape}")
        if (out._answers.residual is not None) != self._verify:
            raise ValueError("out comes from a call with another setting of verify")
        if np.may_share_memory(x, targets):
            raise ValueError("the targets are part of out, which would overwrite them; pass a copy")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_plans": {}}


def invert(net: Network, targets: ArrayLike, **options: Any) -> Result:
    """Inverts one batch. The options are those of `Inverter`."""
    return Inverter(net, **options)(targets)
