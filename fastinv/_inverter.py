"""The public entry to inversion."""

import threading
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, DType, as_rows, working_dtype
from ._box import Bounds, Box, parse_bounds, per_row, rows_of
from ._kernels import Answers, Batch
from ._network import Network
from ._options import Options, checked_tol
from ._plan import Plan
from ._progress import Progress
from ._result import Result
from ._threads import checked_threads, run_chunks, runs_inline


def _require_network(net: object) -> None:
    if not isinstance(net, Network):
        raise TypeError(f"expected a fastinv.Network, not {type(net).__name__}; convert it with fastinv.load")


class Inverter:
    """Plans once, then inverts any number of batches. Threads may share one.

    Args:
        net: The network.
        method: "auto" runs each stage that can help, "closed_form" only that, and "iterative" all but that.
        bounds: `(lower, upper)` on the inputs: numbers, vectors or None; or a dict of such pairs by input name.
            By default, the range of the network's data.
        tol: The miss allowed, for all outputs or for each. By default 1e-4 (float32) or 1e-6 (float64) of its spread.
        max_iter: The most steps from one start.
        restarts: The most starts after the first. By default, chosen by how hard the network proves to be.
        proof_budget: The most boxes to spend on proving one row unreachable.
        ridge: Damps the closed form's pseudo-inverses.
        verify: False leaves the closed form's answers unchecked.
        threads: The most threads to use. By default, every CPU that the process may use.
        seed: Picks the starting points.
        progress: Draws a bar on standard error.
    """

    def __init__(
        self,
        net: Network,
        *,
        method: str = "auto",
        bounds: Bounds | None = None,
        tol: ArrayLike | None = None,
        max_iter: int = 100,
        restarts: int | None = None,
        proof_budget: int = 1000,
        ridge: float = 0.0,
        verify: bool = True,
        threads: int | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        _require_network(net)
        self._network, self._n_inputs, self._n_outputs = net, net.n_inputs, net.n_outputs
        self._options = Options(
            method=method,
            tol=checked_tol(tol, net.n_outputs),
            ridge=ridge,
            verify=bool(verify),
            max_iter=max_iter,
            restarts=restarts,
            proof_budget=proof_budget,
            seed=seed,
        )
        self._bounds = None if bounds is None else parse_bounds(bounds, net, None)
        if self._bounds and not self._bounds.is_shared:
            raise ValueError("bounds with one row per target go to the call: inverter(targets, bounds=...)")
        self._threads = checked_threads(threads)
        # The command line puts its own bar here, which spans many calls.
        self._progress: bool | Progress = bool(progress)
        self._plans: dict[DType, Plan] = {}

    def __call__(
        self,
        targets: ArrayLike,
        *,
        x0: ArrayLike | None = None,
        bounds: Bounds | None = None,
        out: Result | None = None,
    ) -> Result:
        """Inverts `targets`: rows of outputs, or one vector. The work runs in float32 if they are, else in float64.

        Args:
            x0: The first start, for all rows or for each. It is moved into the bounds.
            bounds: For all rows or for each; they replace the inverter's for this call.
            out: An earlier result of the same shape and dtype, to overwrite and return.
        """
        rows, single = as_rows(targets, self._n_outputs, "targets", "outputs", self._network.output_names)
        dtype, n_rows = working_dtype(rows), len(rows)
        plan = self._plans.get(dtype) or self._plans.setdefault(
            dtype, Plan(self._network, self._bounds, self._options, dtype)
        )
        box = None if bounds is None else parse_bounds(bounds, self._network, n_rows)
        starts = None if x0 is None else per_row(x0, self._network, n_rows, "x0")
        if starts is not None and not plan.searches:
            raise ValueError("the closed form has no start; leave out x0, or use method='auto'")
        if out is None:
            out = Result(Answers(n_rows, self._n_inputs, dtype), plan, targets, rows, box, single)
        else:
            self._check_reusable(out, dtype, rows, box)
            if starts is not None and np.may_share_memory(starts, out._answers.x):
                starts = starts.copy()
            Result.__init__(out, out._answers, plan, targets, rows, box, single)
        answers = out._answers
        answers.keep(plan.keeps_residuals, plan.searches)
        if box is None and starts is None and not self._progress and runs_inline(n_rows, plan.row_cost):
            plan.run(Batch(rows, answers, 0, None), False, False)
        else:
            self._run(plan, rows, answers, box, starts)
        return out

    def _run(self, plan: Plan, rows: Array, answers: Answers, box: Box | None, starts: Array | None) -> None:
        abandoned = threading.Event() if plan.searches else None
        bar = Progress(len(rows)) if self._progress is True else nullcontext(self._progress)

        def work(chunk: slice) -> None:
            batch = Batch(rows[chunk], answers, chunk.start, abandoned)
            if box:
                batch.set_bounds(rows_of(box.low, chunk), rows_of(box.high, chunk))
            if starts is not None:
                batch.set_x0(rows_of(starts, chunk))
            plan.run(batch, starts is not None, box is not None)
            if isinstance(progress, Progress):
                progress.advance(chunk.stop - chunk.start)

        width = self._n_outputs + self._n_inputs * (2 * (box is not None) + (starts is not None))
        with bar as progress:
            if runs_inline(len(rows), plan.row_cost):
                work(slice(0, len(rows)))
            else:
                run_chunks(work, len(rows), plan.row_cost, width, self._threads, abandoned)

    def _check_reusable(self, out: Result, dtype: DType, targets: Array, box: Box | None) -> None:
        if not isinstance(out, Result):
            raise TypeError(f"out must be an earlier Result, not {type(out).__name__}")
        x, shape = out._answers.x, (len(targets), self._n_inputs)
        if x.shape != shape or x.dtype != dtype:
            raise ValueError(f"out holds {x.dtype} inputs of shape {x.shape}, but this call gives {dtype} and {shape}")
        if any(np.may_share_memory(x, given) for given in ([targets, box.low, box.high] if box else [targets])):
            raise ValueError("the targets or bounds are part of out, which would overwrite them; pass a copy")


def invert(
    net: Network, targets: ArrayLike, *, x0: ArrayLike | None = None, bounds: Bounds | None = None, **options: Any
) -> Result:
    """Finds, for each target, an input for which `net` gives it, or says why there is none.

    `x0` and `bounds` may hold one row per target. The other options are those of `Inverter`.
    """
    _require_network(net)
    box = None if bounds is None else parse_bounds(bounds, net, None)
    if box is None or box.is_shared:
        return Inverter(net, bounds=bounds, **options)(targets, x0=x0)
    return Inverter(net, **options)(targets, x0=x0, bounds=bounds)
