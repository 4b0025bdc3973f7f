"""The order of the kernels in the fits of a chunk. Rows that they do not finish stay OPEN or GIVEN_UP.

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
from ._gpu import DeviceArray
from ._kernel import Kernel, Module, open_rows
from ._plan import DevicePlan, Made
from ._source import OPEN
from ._stages import asked_of


class Fitting:
    """`rehearsed` is the number of starts that the plan asks for."""

    def __init__(
        self,
        rehearsed: int,
        plan: DevicePlan,
        problem: Problem,
        answers: dict[str, DeviceArray],
        watch: Watch,
        patience: Watch,
    ) -> None:
        self.plan, self._problem, self.watch, self._patience = plan, problem, watch, patience
        self.rehearsed, self._xp, self._n_rows = rehearsed, plan.gpu.xp, problem.n_rows
        assert plan.planner.measurement
        self._how, self._n, self._m = (
            plan.planner.measurement,
            plan.planner.network.n_inputs,
            plan.planner.network.n_outputs,
        )
        self.job: dict[str, Any] = answers | {"capacity": problem.n_rows}
        # The fields by which the rough search compares a projection, if it does.
        self._keys: dict[str, Any] = {}

    def fit(self) -> None:
        self.find_optima(weighs_by_estimates=bool(self._how.prior))
        self.launch("report")

    def find_optima(self, weighs_by_estimates: bool) -> None:
        """Where the noise is unknown, `weighs_by_estimates` leaves each row the weights of its own estimate."""
        # They compile side by side.
        self.plan.begin(_fit_plan.fit_rows, _fit_plan.explorer, _fit_plan.fitter)
        self._begin()
        self._search(self._problem.x0 is not None)
        if self.job["is_scaled"]:
            return
        weights = self._xp.empty((self._n_rows, self._m)) if weighs_by_estimates else None
        self.launch("estimate_noise", own_weights=weights)
        if weights is not None:
            self.job |= {"channel_weights": weights, "weight_stride": self._m}
        # The priors need to know the noise's size, so the first search has left them out.
        if self._how.prior:
            self.job["is_scaled"] = True
            self.launch("forget_optima")
            self._search(True)

    @property
    def rules(self) -> Module:
        return self.part(_fit_plan.fit_rows)

    def part(self, make: Callable[[DevicePlan], Made]) -> Made:
        return self.plan.part(make, self._patience)

    def launch(self, name: str, rows: DeviceArray | None = None, **fields: Any) -> None:
        count = self._n_rows if rows is None else len(rows)
        self.rules.launch(name, count, self.job | {"listed": rows, "n_listed": count} | fields)

    def run_on(self, kernel: Kernel, rows: DeviceArray, per_row: int = 1, **fields: Any) -> None:
        job = self.job | {"listed": rows, "n_listed": len(rows)} | fields
        kernel(per_row * len(rows), self.watch, self._n_rows, **job)

    def _projected(self, fields: dict[str, Any]) -> DeviceArray:
        keys = self._xp.empty((self._n_rows, fields["width"]))
        self.rules.launch("project", keys.size, self.job | fields | {"keys": keys})
        return keys

    def _begin(self) -> None:
        """Gives each row its box, and gives up those that are invalid."""
        xp, job, prior, n_rows, n = self._xp, self.job, self._how.prior, self._n_rows, self._n
        asked = asked_of(self.plan, self._problem, self._patience)
        self._weigh(asked["least"])
        if prior:
            values = self._problem.prior
            job["prior_values"] = self.plan.gpu.matrix(values_of(prior) if values is None else values)
        if prior or self._how.noise.law != Law.NORMAL:
            job["expected"] = xp.empty((n_rows, self._m))
        job["workspace"] = xp.empty(self.rules.workspace_bytes(job), np.uint8)
        widths = dict.fromkeys(("own_low", "own_high", "points", "unseen"), n)
        widths |= {"fit_costs": 1, "blurs": 1, "covariances": n * n, "prior_gains": len(prior)}
        job |= {name: xp.empty((n_rows, width)) for name, width in widths.items()}
        job["steps"] = xp.empty(n_rows, np.uint32)
        self.launch("begin_rows", low=asked["low"], high=asked["high"], inputs=asked["inputs"])
        job |= {"low": job["own_low"], "high": job["own_high"]}

    def _weigh(self, measured: DeviceArray) -> None:
        """Gives the job the measurements and their weights."""
        xp, job, m, given = self._xp, self.job, self._m, self._problem.deviations
        whitening, projection = self.part(_fit_plan.linear_maps)
        job["is_scaled"] = given is not None or self._how.noise.law != Law.NORMAL
        job["measured"] = xp.ascontiguousarray(measured, FLOAT64)
        if whitening:
            job["measured"] = self._projected(whitening)
        if projection:
            ones = xp.full(projection["width"], 1.0)
            self._keys = {"measured": self._projected(projection), "channel_weights": ones, "weight_stride": 0}
        if given is None:
            job["channel_weights"] = xp.full(m, 1.0)
            return
        weights = xp.empty((self._n_rows, m) if given.ndim > 1 else m)
        job |= {
            "channel_weights": weights,
            "weight_stride": m * (given.ndim > 1),
            "deviations": self.plan.gpu.matrix(given),
        }
        self.rules.launch("weigh_by_noise", weights.size, job | {"own_weights": weights})

    def _planned_starts(self, has_x0: bool) -> int:
        """The rehearsal knows only the plan's own box and priors, and says nothing of the user's start."""
        if (restarts := self.plan.planner.options.restarts) is not None:
            return 1 + restarts
        is_unlike_rehearsal = self._problem.box is not None or self._problem.prior is not None
        return max(self.rehearsed, FEW_STARTS * is_unlike_rehearsal) + has_x0

    def _search(self, has_x0: bool) -> None:
        """With `has_x0`, each row's point is its first start."""
        planned, n_done = self._planned_starts(has_x0), 0
        rows = open_rows(self.plan.gpu, self.job["status"], OPEN)
        while len(rows):
            if self.watch.seconds_left <= 0:
                return self.launch("give_up", rows)
            # As FitWaves::width. The wave of x0 has no rough ends.
            width = min(planned - n_done if n_done < planned else max(n_done, FEW_STARTS - 1), _fit_plan.WIDEST_WAVE)
            wave: dict[str, Any] = {"width": width * (n_done >= has_x0), "n_done": n_done, "planned_starts": planned}
            if wave["width"]:
                wave |= self._explore(rows, width, n_done - has_x0)
            rows, n_done = self._polish(rows, wave), n_done + max(wave["width"], 1)

    def _explore(self, rows: DeviceArray, width: int, first_attempt: int) -> dict[str, Any]:
        """Gives the fields that hold the wave's ends."""
        xp, job, explorer = self._xp, self.job, self.part(_fit_plan.explorer)
        ends = {"ends": xp.empty((self._n_rows, width, self._n)), "end_costs": xp.empty((self._n_rows, width))}
        is_limited = job["is_scaled"] and not self._keys and self._how.noise.law == Law.NORMAL
        own = self._keys | {"width": width, "strongest": xp.empty(self._n_rows) if is_limited else None}
        self.launch("choose_starts", rows, **ends, **own, first_attempt=first_attempt)
        own |= {"points": ends["ends"], "fit_costs": ends["end_costs"]}
        # A staged pass keeps all of its items at once.
        size = max(self._n_rows // width, 1) if explorer.is_staged else len(rows)
        for first in range(0, len(rows), size):
            self.run_on(explorer, rows[first : first + size], width, **own)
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
            lists = {"counter": counts, "next_active": chosen, "next_wave": next_wave}
            self.launch("take_turn", rows, **wave, **lists, has_fitted=has_fitted)
            n_chosen, n_listed = counts.get().tolist()
            rows, has_fitted = chosen[:n_chosen], True
        return next_wave[:n_listed]

    def _fit(self, rows: DeviceArray) -> None:
        self.run_on(self.part(_fit_plan.fitter), rows, width=1)
        if (expected := self.job.get("expected")) is not None:
            self.run_on(self.part(_fit_plan.forward), rows, inputs=self.job["points"], y=expected)
