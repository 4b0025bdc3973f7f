"""The order of the kernels in the posteriors of a chunk, which follow its fits."""

import numpy as np

from .._support._arrays import FLOAT32, FLOAT64
from . import _fit_plan
from ._blocks import WARP_SIZE
from ._fits import Fitting
from ._gpu import DeviceArray
from ._kernel import Kernel

# FASTINV_MOST_MODES, and room for a fastinv_sampling.
_MOST_MODES, _SAMPLING_BYTES = 6, 256
# Of a sampler's workspace. Where each row needs much, fewer are sampled at once.
_MOST_BYTES = 2**31


def sample(fitting: Fitting) -> None:
    plan, job, xp = fitting.plan, fitting.job, fitting.plan.gpu.xp
    n_rows, n_draws, n = job["draws"].shape
    # Where one start is enough, few rows need tempering. Each would hold up its chunk, so the CPU takes them.
    tempers = fitting.rehearsed > 1
    plan.begin(_fit_plan.sampler(FLOAT32, tempers))
    job["uncertified"] = xp.zeros(n_rows, np.uint8)
    fitting.find_optima(weighs_by_estimates=True)

    job["points"] = xp.empty((n_rows, _MOST_MODES, n))
    job["curvatures"] = xp.empty((n_rows, _MOST_MODES, (n + 1) * (n + 2) // 2))
    job |= {"samplings": xp.empty(n_rows * _SAMPLING_BYTES, np.uint8), "n_draws": n_draws}
    fitting.launch("report", planned_starts=fitting.rehearsed)
    rows = _unsampled(fitting)
    for rank in range(_MOST_MODES if len(rows) else 0):
        fitting.run_on(fitting.part(_fit_plan.fitter), rows, width=_MOST_MODES, first_attempt=rank)
    # The first hands on the rows whose posterior is too narrow for it.
    for dtype in (FLOAT32, FLOAT64):
        has_room = _fit_plan.can_sample(plan.planner.network, plan.gpu, dtype)
        if has_room and fitting.watch.seconds_left > 0 and len(rows := _unsampled(fitting)):
            _run(fitting, fitting.part(_fit_plan.sampler(dtype, tempers)), rows)
    fitting.launch("report_posteriors")


def _unsampled(fitting: Fitting) -> DeviceArray:
    rows = fitting.plan.gpu.xp.empty(len(fitting.job["status"]), np.uint32)
    return rows[: fitting.rules.counted("list_unsampled", len(rows), fitting.job | {"next_active": rows})]


def _run(fitting: Fitting, sampler: Kernel, rows: DeviceArray) -> None:
    """Each block takes one row after another, so only as many are launched as the GPU holds."""
    gpu, stride = fitting.plan.gpu, sampler.workspace_bytes(fitting.job)
    n_blocks = min(len(rows), sampler.blocks.at_once * gpu.n_processors, _MOST_BYTES // stride)
    own = {"workspace": gpu.xp.empty(n_blocks * stride, np.uint8), "workspace_stride": stride}
    sampler(WARP_SIZE * n_blocks, fitting.watch, **fitting.job | own, listed=rows, n_listed=len(rows))
