"""Holds the plan for one likelihood, prior and set of options, and fits flat rows with it."""

import copy
import math
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._cuda._foreign import Foreign
from ..._graph._network import Network, input_labels, levels_of, pass_cost
from ..._kernels import FIT_ARRAYS, MOST_SAMPLED, Call, Fits
from ..._planning._folding import folded_planner
from ..._planning._planner import Planner
from ..._planning._recent import reused
from ..._problem._box import Bounds, Box, require_room
from ..._problem._handover import TOO_SMALL
from ..._problem._noise import MEASUREMENT_ARGUMENTS, Measurement, parse_measurement, whitened, whitens_whole_rows
from ..._problem._pose import pose
from ..._problem._prior import Prior, values_of, within_supports
from ..._problem._problem import Problem
from ..._problem._status import Verdict
from ..._problem._target_table import output_rows
from ..._runtime._engine import Engine
from ..._runtime._folded import unfolded_fits
from ..._runtime._groups import group_numbers, run_groups
from ..._runtime._plain import PlainReader
from ..._support._arrays import FLOAT32, FLOAT64, Array, whole_number
from ..._support._names import listing
from ..._support._watch import Watch
from .._inverter import engine_of, for_one_call
from ._on_gpu import fitted_on_gpu
from ._posterior import Posterior
from ._result import Fit

MAX_ASSIGNMENTS, _MOST_OPTIMA = 1024, 1000
# Roughly, for sharing the rows among threads.
_PASSES_PER_HARD_DRAW = 100


def _require_few_assignments(network: Network, problem: Problem, box: Box) -> None:
    def count_levels(i: int, labels: Any) -> int:
        allowed = (level for level in range(len(labels)) if (i, level) not in box.barred)
        return sum(np.any((box.low[..., i] <= level) & (level <= box.high[..., i])).item() for level in allowed)

    free = {i: count_levels(i, labels) for i, labels in levels_of(network).items() if i not in problem.fixed}
    if (count := math.prod(free.values())) > MAX_ASSIGNMENTS:
        raise ValueError(
            f"a fit tries every combination of levels, and {count:,} is past the limit of {MAX_ASSIGNMENTS:,}; "
            f"fix or bound some of {listing(input_labels(network)[i] for i in free)}"
        )


def _for_each_row(values: Array | None, n_rows: int) -> Array | None:
    """One measurement may meet many rows of other arguments."""
    return values if values is None or values.ndim == 1 else np.broadcast_to(values, (n_rows, values.shape[1]))


class FitEngine:
    """The arguments are those of `fit`. `measurement` and `bounds` keep what was given by row."""

    def __init__(
        self,
        net: Network,
        n_rows: int | None,
        index: Any = None,
        *,
        bounds: Bounds | None = None,
        keep: int | None = None,
        covariance: bool = False,
        **options: Any,
    ) -> None:
        self.network, self._keeps_covariance = net, bool(covariance)
        self.keep = None if keep is None else whole_number(keep, "keep", 1, _MOST_OPTIMA)
        how = {name: options.pop(name) for name in MEASUREMENT_ARGUMENTS if name in options}
        fitted, self.measurement = parse_measurement(net, n_rows, index=index, **how)
        self._own_fixed = options.get("fixed")
        inverter, self.bounds = for_one_call(fitted, bounds, options, lambda: n_rows)
        self.engine, self._reader, self._vector = engine_of(inverter), PlainReader(net), ((net.n_outputs,), FLOAT64)
        self._plan_for(self.measurement.without_rows())

    def _plan_for(self, how: Measurement) -> None:
        """Planning takes many times as long as a row does, so the last plan is kept with its network."""
        engine = self.engine
        key = pickle.dumps((engine.bounds, engine.options, how))

        def make(network: Network, own: Measurement) -> Planner:
            return Planner(network, engine.bounds, engine.options, FLOAT64, FLOAT64, copy.deepcopy(own))

        self.planner, self._for_whole_rows = reused(self.network, "fit", key, lambda: make(engine.network, how)), None
        if whitens_whole_rows(self.network, how):
            self._for_whole_rows = reused(self.network, "whole rows", key, lambda: make(*whitened(self.network, how)))
        self._planned, self._box = how, within_supports(self.planner.box, how.prior)
        self._n_channels = self.network.n_outputs * how.is_robust
        if self.bounds is None:
            require_room(self._box, self.network, "its bounds and the support of its prior")

    def with_prior(self, prior: Prior) -> "FitEngine":
        other = copy.copy(self)
        other._plan_for(replace(self._planned, prior=prior))
        return other

    def __call__(
        self,
        measurements: Any,
        watch: Watch,
        how: Measurement | None = None,
        *,
        x0: Any = None,
        bounds: Bounds | None = None,
        fixed: Any = None,
        groups: Any = None,
        foreign: Foreign | None = None,
        draws: int | None = None,
        fixed_as_given: Any = None,
    ) -> Any:
        """`how` has the noise and the priors that the plan leaves to requests. `foreign` knows any stand-ins.

        With `draws`, it gives a `Posterior` in place of a `Fit`.
        """
        net, how = self.network, how or self.measurement
        if groups is not None and draws is None and not how.shared:
            raise ValueError("groups tell which rows have the shared inputs in common; name those with shared=")
        given, single = output_rows(measurements, net, "measurements")
        wanted, bounds = given[0] if single else given, self.bounds if bounds is None else bounds
        problem, shape = pose(net, wanted, x0=x0, bounds=bounds, near=None, fixed=fixed, table=measurements)
        if problem.box and (barring := self.engine.barring(problem.box.barred)) is not self.engine:
            # The levels that are left out belong to the plan.
            (self := copy.copy(self)).engine = barring
            self._plan_for(self._planned)
        self.planner.contradictions.require_none(problem)
        _require_few_assignments(net, problem, problem.box or self.planner.box)
        problem.deviations = _for_each_row(how.noise.deviations, problem.n_rows)
        if any(term.quantiles is None for term in self._planned.prior):
            problem.prior = _for_each_row(values_of(how.prior), problem.n_rows)
        if (fixed if fixed_as_given is None else fixed_as_given) is self._own_fixed or fixed is None:
            self.engine.mark_held(self.planner, problem, None)

        def shown(problem: Problem, fits: Fits, handover: Any = None) -> Fit | Posterior:
            if draws is not None:
                return Posterior(net, measurements, problem, not shape, fits, self._planned, None, handover)
            box = within_supports(problem.box or self.planner.box, how.prior)
            return Fit(
                net, measurements, replace(problem, box=box), not shape, fits, self._planned, self.keep, handover
            )

        def on_cpu(own: FitEngine, engine: Engine, posed: Problem) -> Fits:
            return (
                own._on_cpu(watch, numbers, engine, posed)
                if draws is None
                else own._sampled(watch, draws, engine, posed)
            )

        if draws is not None:
            self._require_posterior(problem, groups)
        numbers = group_numbers(groups, problem.n_rows) if how.shared else None
        if not self.engine.device:
            return shown(problem, self._folding(problem, lambda own, posed: on_cpu(own, self.engine, posed)))
        foreign = foreign or Foreign(self.engine.device, net, ())
        return fitted_on_gpu(self, foreign, problem, watch, partial(on_cpu, self), shown, not shape, draws)

    def _folding(self, problem: Problem, run: Callable[["FitEngine", Problem], Fits]) -> Fits:
        if problem.held is None:
            return run(self, problem)
        own, folded = copy.copy(self), folded_planner(self.planner, problem.held)
        own.planner, own.network, own._for_whole_rows = folded, folded.network, None
        return unfolded_fits(folded, run(own, folded.posed(problem)))

    def fit_one(self, measurement: Any, x0: Any, fixed: Any) -> Fit | None:
        """Here every microsecond shows. None leaves the call to the general path, which also words any error."""
        planner, keep, reader = self.planner, self.keep, self._reader
        if type(measurement) is np.ndarray and (measurement.shape, measurement.dtype) == self._vector:
            rows = measurement[None].copy()
        elif (measurement := reader.outputs(measurement)) is not None:
            rows = measurement[None]
        else:
            return None
        if self._for_whole_rows and not np.isnan(rows).any():
            planner = self._for_whole_rows
        call = Call(planner, planner.plan, 1, None)
        problem = Problem(1, rows, self._box, deviations=self._planned.noise.deviations)
        if x0 is not None:
            if (x0 := reader.point(x0, FLOAT64)) is None:
                return None
            call.set_starts(x0, None)
        if fixed is not None:
            if not (held := reader.fixed(fixed, x0 is not None, FLOAT64)):
                return None
            call.set_fixed(*held)
        call.set_points(rows)
        call.fit(fits := self.empty(1), 0, keep or 0)
        if fixed is not None and fits.verdict[0] == Verdict.INVALID.value:
            return None
        return Fit(
            self.network, None, problem, True, fits, self._planned, keep, TOO_SMALL if self.engine.device else None
        )

    def empty(self, n_rows: int, draws: int | None = None) -> Fits:
        fits = Fits(n_rows * (self.keep or 1), self.network.n_inputs, self._keeps_covariance, self._n_channels)
        if draws is not None:
            fits.make_room_for_draws(draws)
        return fits

    def sampling_repeats(self, draws: int, watch: Watch) -> int:
        """About what a posterior costs, in the planner's rows."""
        passes = max(draws, 200) * (3 if self.planner.fit_starts(watch) == 1 else _PASSES_PER_HARD_DRAW)
        return 1 + int(passes * pass_cost(self.planner.network, FLOAT32) / self.planner.row_cost)

    def _require_posterior(self, problem: Problem, groups: Any) -> None:
        box = problem.box or self.planner.box
        refused: dict[str, object] = {
            "shared": self._planned.shared,
            "keep": self.keep,
            "covariance": self._keeps_covariance,
            "groups": groups is not None,
        }
        if names := [name for name, value in refused.items() if value]:
            raise ValueError(f"a posterior does not take {listing(names)}")
        is_free = np.any(np.atleast_2d(box.low < box.high), axis=0)
        if (n_free := is_free.sum() - is_free[list(problem.fixed)].sum()) > MOST_SAMPLED:
            raise ValueError(f"a posterior may have up to {MOST_SAMPLED} free inputs, but this one has {n_free}")

    def _sampled(self, watch: Watch, draws: int, engine: Engine, problem: Problem) -> Fits:
        fits, repeats = self.empty(problem.n_rows, draws), self.sampling_repeats(draws, watch)
        engine.run(self.planner, problem, watch, fits, repeats, lambda call, at: call.fit(fits, at.start), False)
        return fits

    def _on_cpu(self, watch: Watch, groups: Array | None, engine: Engine, problem: Problem) -> Fits:
        n_rows, keep = problem.n_rows, self.keep or 1
        if groups is not None:
            return run_groups(engine, self.planner, problem, groups, watch, self.empty(n_rows), keep)
        if not self._for_whole_rows:
            return self._fitted_by(self.planner, watch, engine, problem)
        # Each row picks its plan by itself, so its bits do not depend on its batch.
        has_gaps, fits = np.isnan(problem.ends()[0]).any(axis=1), self.empty(n_rows)
        with engine.bar(n_rows) as bar:
            (sharing := copy.copy(engine)).progress = bar or False
            for planner, is_own in ((self._for_whole_rows, ~has_gaps), (self.planner, has_gaps)):
                part = self._fitted_by(planner, watch, sharing, problem[np.flatnonzero(is_own)])
                for name in FIT_ARRAYS:
                    if (array := getattr(fits, name)) is not None:
                        array[np.repeat(is_own, keep)] = getattr(part, name)
        return fits

    def _fitted_by(self, planner: Planner, watch: Watch, engine: Engine, problem: Problem) -> Fits:
        net, fits, keep = self.network, self.empty(problem.n_rows), self.keep or 1
        repeats = (2 + net.n_inputs**2 // (net.n_inputs + net.n_outputs)) * (1 + (engine.options.restarts or 0)) * keep
        engine.run(planner, problem, watch, fits, repeats, lambda call, at: call.fit(fits, keep * at.start, keep))
        return fits
