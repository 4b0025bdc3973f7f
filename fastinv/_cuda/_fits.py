"""The order of the kernels in the fits and posteriors of a chunk. Rows that they do not finish stay OPEN or GIVEN_UP.

It is that of _native/driver/fit_search.cpp and fitting.hpp, whose rules the kernels of kernels/fit_rows.hpp apply.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._planning._fit_trial import FEW_STARTS
from .._problem._noise import Law
from .._problem._prior import values_of
from .._problem._problem import Problem
from .._support._arrays import FLOAT64
from .._support._watch import Watch
from . import _fit_plan
from ._blocks import WARP_SIZE
from ._gpu import DeviceArray
from ._kernel import open_rows
from ._plan import DevicePlan, forward_kernel
from ._source import OPEN
from ._stages import asked_of

# FASTINV_MOST_MODES; room for a fastinv_sampling; and the unit in which kernels measure their workspaces.
_MOST_MODES, _SAMPLING_BYTES, _CACHE_LINE = 6, 256, 128
# Of a sampler's workspace. Where each row needs much, fewer are sampled at once.
_MOST_SAMPLER_BYTES = 2**31


class Fitting:
    """`rehearsed` is the number of starts that the plan asks for. With `draws` among the answers, it samples too."""

    def __init__(
        self,
        rehearsed: int,
        plan: DevicePlan,
        problem: Problem,
        answers: dict[str, DeviceArray],
        watch: Watch,
        patience: Watch,
    ) -> None:
        self._plan, self._problem, self._watch, self._patience = plan, problem, watch, patience
        self._rehearsed, self._xp, self._n_rows = rehearsed, plan.gpu.xp, problem.n_rows
        assert plan.planner.measurement
        self._how, self._samples = plan.planner.measurement, "draws" in answers
        self._n, self._m = plan.planner.network.n_inputs, plan.planner.network.n_outputs
        # They compile side by side.
        plan.begin(
            _fit_plan.fit_rows, _fit_plan.explorer, _fit_plan.fitter, *[_fit_plan.float32_sampler] * self._samples
        )
        self._rows = self._part(_fit_plan.fit_rows)
        self._job: dict[str, Any] = answers | {"capacity": problem.n_rows}
        self._job["uncertified"] = self._xp.zeros(problem.n_rows, np.uint8) if self._samples else None
        self._keys: dict[str, Any] = {}

    def run(self) -> None:
        job, how = self._job, self._how
        self._begin()
        self._search(self._problem.x0 is not None)
        if not job["is_scaled"]:
            weights = self._xp.empty((self._n_rows, self._m)) if how.prior or self._samples else None
            self._launch("estimate_noise", own_weights=weights)
            if weights is not None:
                job |= {"channel_weights": weights, "weight_stride": self._m}
            # The priors need to know the noise's size, so the first search has left them out.
            if how.prior:
                job["is_scaled"] = True
                self._launch("forget_optima")
                self._search(True)
        if self._samples:
            self._sample()
        else:
            self._launch("report")

    def _part(self, make: Callable[[DevicePlan], Any]) -> Any:
        return self._plan.part(make, self._patience)

    def _launch(self, name: str, rows: DeviceArray | None = None, **fields: Any) -> None:
        count = self._n_rows if rows is None else len(rows)
        self._rows.launch(name, count, self._job | {"listed": rows, "n_listed": count} | fields)

    def _projected(self, fields: dict[str, Any]) -> DeviceArray:
        keys = self._xp.empty((self._n_rows, fields["width"]))
        self._rows.launch("project", keys.size, self._job | fields | {"keys": keys})
        return keys

    def _begin(self) -> None:
        """Gives each row its box and its weights, and gives up those that are invalid."""
        gpu, xp, job, how, problem = self._plan.gpu, self._xp, self._job, self._how, self._problem
        n_rows, n, m = self._n_rows, self._n, self._m
        asked, (whitening, projection) = (
            asked_of(self._plan, problem, self._patience),
            self._part(_fit_plan.linear_maps),
        )
        job |= {
            "measured": xp.ascontiguousarray(asked["least"], FLOAT64),
            "is_scaled": problem.deviations is not None or how.noise.law != Law.NORMAL,
        }
        if whitening:
            job["measured"] = self._projected(whitening)
        if projection:
            self._keys = {
                "measured": self._projected(projection),
                "channel_weights": xp.full(projection["width"], 1.0),
                "weight_stride": 0,
            }

        deviations = None if problem.deviations is None else gpu.matrix(problem.deviations)
        is_by_row = deviations is not None and deviations.ndim > 1
        weights = xp.full(m, 1.0) if deviations is None else xp.empty((n_rows, m) if is_by_row else m)
        job |= {"channel_weights": weights, "weight_stride": m * is_by_row, "deviations": deviations}
        if deviations is not None:
            self._rows.launch("weigh_by_noise", weights.size, job | {"own_weights": weights})
        if how.prior:
            job["prior_values"] = gpu.matrix(values_of(how.prior) if problem.prior is None else problem.prior)
        if how.prior or how.noise.law != Law.NORMAL:
            job["expected"] = xp.empty((n_rows, m))

        job["workspace"] = xp.empty(self._rows.counted("measure", 1, job) * _CACHE_LINE, np.uint8)
        job |= {name: xp.empty((n_rows, n)) for name in ("own_low", "own_high", "points", "unseen")}
        job |= {name: xp.empty(n_rows) for name in ("fit_costs", "blurs")}
        job |= {
            "covariances": xp.empty((n_rows, n, n)),
            "prior_gains": xp.empty((n_rows, len(how.prior))),
            "steps": xp.empty(n_rows, np.uint32),
        }
        self._launch("begin_rows", low=asked["low"], high=asked["high"], inputs=asked["inputs"])
        job |= {"low": job["own_low"], "high": job["own_high"]}

    def _planned_starts(self, has_x0: bool) -> int:
        """The rehearsal knows only the plan's own box and priors, and says nothing of the user's start."""
        if (restarts := self._plan.planner.options.restarts) is not None:
            return 1 + restarts
        is_unlike_rehearsal = self._problem.box is not None or self._problem.prior is not None
        return max(self._rehearsed, FEW_STARTS * is_unlike_rehearsal) + has_x0

    def _search(self, has_x0: bool) -> None:
        """With `has_x0`, each row's point is its first start."""
        planned, n_done = self._planned_starts(has_x0), 0
        rows = open_rows(self._plan.gpu, self._job["status"], OPEN)
        while len(rows):
            if self._watch.seconds_left <= 0:
                return self._launch("give_up", rows)
            # As FitWaves::width. The wave of x0 has no rough ends.
            width = min(planned - n_done if n_done < planned else max(n_done, FEW_STARTS - 1), _fit_plan.WIDEST_WAVE)
            wave: dict[str, Any] = {"width": width * (n_done >= has_x0), "n_done": n_done, "planned_starts": planned}
            if wave["width"]:
                wave |= self._explore(rows, width, n_done - has_x0)
            rows, n_done = self._polish(rows, wave), n_done + max(wave["width"], 1)

    def _explore(self, rows: DeviceArray, width: int, first_attempt: int) -> dict[str, Any]:
        """Gives the fields that hold the wave's ends."""
        xp, job, explorer = self._xp, self._job, self._part(_fit_plan.explorer)
        ends = {"ends": xp.empty((self._n_rows, width, self._n)), "end_costs": xp.empty((self._n_rows, width))}
        is_limited = job["is_scaled"] and not self._keys and self._how.noise.law == Law.NORMAL
        own = self._keys | {"width": width, "strongest": xp.empty(self._n_rows) if is_limited else None}
        self._launch("choose_starts", rows, **ends, **own, first_attempt=first_attempt)
        own |= {"points": ends["ends"], "fit_costs": ends["end_costs"]}
        # A staged pass keeps all of its items at once.
        size = max(self._n_rows // width, 1) if explorer.is_staged else len(rows)
        for first in range(0, len(rows), size):
            some = rows[first : first + size]
            explorer(
                width * len(some), self._watch, self._n_rows, **job | own | {"listed": some, "n_listed": len(some)}
            )
        return ends

    def _polish(self, rows: DeviceArray, wave: dict[str, Any]) -> DeviceArray:
        """Fits those of a wave's ends that are worth it, one for each row at a time. Gives the rows that want more."""
        counts, next_wave = self._xp.zeros(2, np.uint32), self._xp.empty(len(rows), np.uint32)
        has_fitted, n_listed = not wave["width"], 0
        while len(rows):
            if has_fitted:
                self._fit(rows)
            chosen = self._xp.empty(len(rows), np.uint32)
            counts[:1].fill(0)
            self._launch(
                "take_turn",
                rows,
                **wave,
                has_fitted=has_fitted,
                counter=counts,
                next_active=chosen,
                next_wave=next_wave,
            )
            n_chosen, n_listed = counts.get().tolist()
            rows, has_fitted = chosen[:n_chosen], True
        return next_wave[:n_listed]

    def _fit(self, rows: DeviceArray) -> None:
        job, listed = self._job, {"listed": rows, "n_listed": len(rows)}
        self._part(_fit_plan.fitter)(len(rows), self._watch, self._n_rows, **job, **listed, width=1)
        if "expected" in job:
            self._part(_forward)(len(rows), self._watch, **listed, inputs=job["points"], y=job["expected"])

    def _sample(self) -> None:
        xp, job, n_rows, n = self._xp, self._job, self._n_rows, self._n
        job |= {"points": xp.empty((n_rows, _MOST_MODES, n)), "samplings": xp.empty(n_rows * _SAMPLING_BYTES, np.uint8)}
        job |= {"curvatures": xp.empty((n_rows, _MOST_MODES, (n + 1) * (n + 2) // 2)), "n_draws": job["draws"].shape[1]}
        self._launch("report", planned_starts=self._rehearsed)
        if len(rows := self._unsampled()):
            fitter = self._part(_fit_plan.fitter)
            for rank in range(_MOST_MODES):
                fitter(
                    len(rows),
                    self._watch,
                    **job,
                    listed=rows,
                    n_listed=len(rows),
                    width=_MOST_MODES,
                    first_attempt=rank,
                )
        for make, dtype in ((_fit_plan.float32_sampler, np.dtype("f")), (_fit_plan.float64_sampler, FLOAT64)):
            if self._watch.seconds_left <= 0:
                break
            if len(rows := self._unsampled()) and _fit_plan.can_sample(
                self._plan.planner.network, self._plan.gpu, dtype
            ):
                sampler = self._part(make)
                stride = sampler.counted("measure", 1, job) * _CACHE_LINE
                n_blocks = min(
                    len(rows), sampler.blocks.at_once * self._plan.gpu.n_processors, _MOST_SAMPLER_BYTES // stride
                )
                own = {"workspace": xp.empty(n_blocks * stride, np.uint8), "workspace_stride": stride}
                sampler(WARP_SIZE * n_blocks, self._watch, **job | own, listed=rows, n_listed=len(rows))
        self._launch("report_posteriors")

    def _unsampled(self) -> DeviceArray:
        rows = self._xp.empty(self._n_rows, np.uint32)
        return rows[: self._rows.counted("list_unsampled", self._n_rows, self._job | {"next_active": rows})]


def _forward(plan: DevicePlan) -> Any:
    return forward_kernel(plan.planner.network, plan.gpu, "Forward", FLOAT64)
