"""Writes the sections of a plan, for one network, box, dtype and set of options.

The core asks for a section when a row first needs it, so a call pays only for the planning that it uses. No section
depends on the rows.
"""

import pickle
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from .._graph._fields import network_fields
from .._graph._layers import Layer, Scaling
from .._graph._network import (
    Network,
    body_of,
    input_scaling,
    is_chain,
    output_scaling,
    packed_network,
    pass_cost,
    require_chain,
)
from .._graph._units import standard_units
from .._kernels import Call, Fits, LazyPlan
from .._problem._box import Box
from .._problem._constraints import Constraints
from .._problem._contradictions import Contradictions
from .._problem._cost import Callback
from .._problem._noise import Measurement
from .._problem._options import Options
from .._problem._problem import Problem
from .._problem._status import Status
from .._problem._targets import Ranges
from .._support._arrays import FLOAT32, FLOAT64, DType, Floats
from .._support._lazy import cached_property
from .._support._threads import usable_cpus
from .._support._watch import OutOfTime, Watch
from . import _closed_form, _comparison, _starts
from ._domain import domain_of, spread_of
from ._factors import layer_factors, seconds_to_factorise
from ._fit_domain import fit_domain_of
from ._fit_trial import FEW_STARTS, rehearsed_starts, trial_size
from ._inverse_grid import inverse_grid_fields
from ._jacobians import Jacobians, methods_for
from ._linear_reach import linear_reach
from ._misses import MissRehearsal
from ._noise_fields import noise_fields
from ._output_sizes import OutputSizes
from ._pricing import OBJECTIVES, cost_fields, shared_cost
from ._projection import projection_fields, projection_of
from ._recent import reused
from ._rehearsal import Failures, PartialRun, Rehearsal, rehearse
from ._safeguarded import safeguarded
from ._sample import sample_fields
from ._sections import (
    BOUNDED_NETWORK,
    CLOSEST_MODEL,
    FEWEST_STARTS,
    FIT_TABLE,
    OUTPUT_MODEL,
    SMALL_TABLE,
    Fields,
    Section,
    Tagged,
    category_fields,
    inverse_steps_fields,
    layer_fields,
    layers_fields,
    tagged_fields,
)
from ._shape import DataShape, shape_fields, shape_of
from ._standardise import standard_body, standard_layers
from ._tolerance import Tolerance, float32_margin, plan_tolerance

# Of its own outputs: the share that a helpful closed form solves, and that the early attempts miss on a hard network.
_HELPFUL, _HARD = 0.1, 0.01
# From this many inputs and outputs on, no table covers the hard rows; and from this cost on, a long rehearsal takes
# many times as long as the hardest row.
_TOO_MANY_DIMENSIONS, _TOO_COSTLY = 32, 1e7
# A costly network rehearses no further if it fails this share of a few rows.
_PLAINLY_HARD, _FEW_ROWS = 0.25, 16
# So many rows tell a twentieth from a tenth.
_REHEARSED = 256
# In seconds. A network that gradients can search takes longer SVDs only if a forward pass shows that they may help.
_PATIENCE = 0.5


class Planner:
    def __init__(
        self,
        network: Network,
        bounds: Box | None,
        options: Options,
        dtype: DType,
        resolution: DType,
        measurement: Measurement | None = None,
        threads: int | None = None,
        tolerances: tuple[OutputSizes, Tolerance] | None = None,
    ) -> None:
        """`resolution` is the targets' dtype, which may be coarser than that of the work.

        `tolerances` are another plan's, and take the place of those that this network would get.
        """
        self._arguments = network, bounds, options, dtype, resolution, measurement, threads
        self._threads = threads
        if not options.searches:
            require_chain(network, "the closed form")
        # From here on, the network may have hidden outputs after those that were asked about.
        self.asked, self.asked_options, self._safeguarded = network, options, safeguarded(network, options)
        network, options = self._safeguarded.network, self._safeguarded.options(options)
        self.bounded = self._safeguarded.bounded
        self.network, self.options, self.dtype, self.measurement = network, options, dtype, measurement
        self.domain = (fit_domain_of if measurement else domain_of)(network, bounds)
        if tolerances is None:
            sizes = OutputSizes(self.domain, self.asked)
            tolerances = sizes, plan_tolerance(sizes, options.tol, options.constraints, dtype, resolution)
        self.output_sizes, self.tolerance = tolerances
        # The closed form cannot steer, so the data's range would only spoil its answers.
        self.box = self.domain.box if options.searches or bounds else Box.open(network.n_inputs)
        self.methods = methods_for(network, self.box, options)
        passes = 3 * (1 + min(network.n_inputs, network.n_outputs)) if options.searches else 1
        self.row_cost = passes * pass_cost(network, dtype) + options.verify * pass_cost(network, FLOAT64)
        self.searches, self.keeps_residuals = options.searches, options.searches or options.verify
        self.contradictions = Contradictions(network, options, self.box, self.domain.units)
        self.plan = LazyPlan(packed_network(network, FLOAT64), dtype, self.settings(), self.asked.n_outputs)
        self._failures: Failures | None = None
        self._fit_starts: dict[int, int] = {}  # by the size of the rehearsal
        self._steps_on_trial: list[Layer] = []
        self.folded: Planner | None = None  # the last plan without the fixed inputs
        self.provable_distance = 0.0  # until a row has asked for the trial

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, self._arguments

    def count_threads(self) -> int:
        """That one hard row may use."""
        return min(self._threads or usable_cpus(), usable_cpus())

    def call(self, problem: Problem, watch: Watch | None) -> Call:
        call, wanted = Call(self, self.plan, problem.n_rows, watch), problem.wanted
        if not isinstance(wanted, Ranges):
            call.set_points(wanted)
        elif wanted.row_counts:
            call.set_ranges(*wanted.ends(problem.n_rows))
        else:
            call.set_ranges(*(end[0] for end in wanted.ends(1)))
        if box := problem.box:
            call.set_bounds(box.low, box.high)
            if box.stated:
                call.set_stated_bounds(box.stated.low, box.stated.high)
        call.set_starts(problem.x0, problem.near)
        if problem.fixed:
            columns = problem.fixed.values()
            are_float32 = [column.dtype == FLOAT32 for column in columns]
            call.set_fixed(problem.fixed, np.concatenate(np.broadcast_arrays(*columns), axis=-1), are_float32)
        if self.measurement:
            is_planned = self.measurement.noise.shared_deviations is not None
            call.set_likelihood(None if is_planned else problem.deviations, problem.prior)
        if isinstance(self.options.cost, Callback):
            call.set_cost(self.options.cost)
        return call

    def rehearse(self, inputs: Floats, partial_run: PartialRun, watch: Watch | None = None) -> Rehearsal:
        targets = np.ascontiguousarray(self.domain.network(inputs, threads=1)[:, : self.asked.n_outputs])
        return self._rehearse_targets(targets, partial_run, None, watch)

    def _rehearse_targets(
        self, targets: Floats, partial_run: PartialRun, x0: Floats | None, watch: Watch | None
    ) -> Rehearsal:
        call = self.call(Problem(len(targets), targets, x0=x0), watch)
        return rehearse(call, partial_run, targets, self.network.n_inputs, self.dtype)

    def _misses(self, watch: Watch) -> MissRehearsal:
        watch.require_time(0)
        tol = self.tolerance.finest[: self.network.n_outputs]
        return MissRehearsal(self.domain, tol, self.options.seed, partial(self._rehearse_targets, watch=watch))

    def settings(self, per_call: Tagged | None = None) -> Fields:
        """`per_call` has the time limit and the fixed inputs, which in Python come with each call."""
        options, units, sums = self.options, self.domain.units, self.options.constraints
        growth, stated, grid, change = self.tolerance.growth, self.box.stated, options.grid, options.change
        own: Tagged = {
            "is_float64": self.dtype == FLOAT64,
            "searches": options.searches,
            "verifies": options.verify,
            "max_iter": options.max_iter,
            "restarts": options.restarts,
            "proof_budget": options.proof_budget,
            "gap": options.gap,
            "starts": options.starts,
            "max_changes": options.max_changes,
            "seed_low": int(options.seed) % 2**32,
            "seed_high": int(options.seed) >> 32,
            "time_limit": np.inf,
            "pass_work": pass_cost(self.network, FLOAT64),
            "objective": OBJECTIVES.index(type(options.cost)),
            "is_l1": options.distance.is_l1,
            "methods": [*astuple(self.methods)] if self.methods.jacobians else None,
            "n_constraints": len(sums),
            "constraint_matrix": sums.matrix,
            "constraint_ends": [sums.least, sums.most],
            "constraint_sizes": self.tolerance.sum_sizes,
            "tol": self.tolerance.finest,
            "tol_growth": [growth.share, growth.origin, growth.widest] if growth else None,
            "box": [self.box.low, self.box.high],
            "stated_box": [stated.low, stated.high] if stated else None,
            "units": [units.offset, units.scale],
            "steps": [grid.is_stepped * grid.numerators, grid.denominators] if grid else None,
            "gains": options.distance.gains,
            "change": [change.low, change.high] if change else None,
            "categories": category_fields(self.network, self.box.barred),
        }
        guards = self._safeguarded.settings(self.asked, options.safeguards.input_error if options.safeguards else None)
        return tagged_fields({**own, **guards, **(per_call or {})})

    def section(self, section: int, index: int, watch: Watch | None) -> Fields | None:
        """None, if it would take too long."""
        try:
            return self.fields(Section(section), index, watch or Watch())
        except OutOfTime:
            return None

    def fields(self, section: Section, index: int, watch: Watch) -> Fields:
        network, domain, options = self.network, self.domain, self.options
        match section:
            case Section.SETTINGS:
                return self.settings()
            case Section.NETWORK:
                own_network = (network, self.asked, self.bounded)[index]
                return network_fields(body_of(own_network), input_scaling(own_network), output_scaling(own_network))
            case Section.SHORTCUT:
                helps = self._closed_form_helps(watch)
                return [helps, helps and self._closed_form_is_exact()]
            case Section.CLOSED_FORM:
                return inverse_steps_fields(self._inverse_steps(watch))
            case Section.SHAPED_CLOSED_FORM:
                steps = self._shaped_steps(watch)
                return [True, *inverse_steps_fields(steps)] if steps else [False]
            case Section.REPAIR:
                parts = _closed_form.repair_plan(layer_factors(network, watch), standard_units(network), self.dtype)
                return [True, *layers_fields(parts[0]), *inverse_steps_fields(parts[1])] if parts else [False]
            case Section.STANDARD_NETWORK:
                unscaled = Scaling.identity(network.n_inputs), Scaling.identity(network.n_outputs)
                return network_fields(standard_body(network, domain.units), *unscaled)
            case Section.MODEL:
                model = self._model(index)
                own: Fields = [domain.units_are_guessed, model.after_activation, model.weights, model.centre]
                return [*own, *layer_fields(self._sums)]
            case Section.TABLE:
                return self._table(index, watch)
            case Section.INVERSE_GRID:
                if len(options.constraints):
                    return [False]
                return inverse_grid_fields(domain, self._root_model, self._values)
            case Section.DIFFICULTY:
                return [len(self._early_failures(watch).points) > 0]
            case Section.RESTART_THRESHOLD:
                return [16 * self._distances_left(watch).max(initial=0)]
            case Section.PROVER:
                weights = 1 / spread_of(self._values[:, : network.n_outputs], 1.0)
                reach = linear_reach(self.bounded, self.allowed_sums)
                return [weights, *reach, *self.fields(Section.NETWORK, BOUNDED_NETWORK, watch)]
            case Section.EXTREMES:
                return [*domain.typical_outputs()]
            case Section.MARGIN:
                return [*float32_margin(self.output_sizes)]
            case Section.COST:
                return cost_fields(options.cost or options.distance, network, domain.units, not self.methods.dives)
            case Section.STARTS:
                cost_of = shared_cost(options.cost if index % 2 else None, domain.network)
                return [*_starts.spread_starts(domain, options.seed, FEWEST_STARTS << index // 2, cost_of, watch)]
            case Section.NOISE:
                assert self.measurement
                return noise_fields(network, self.measurement, domain.total_variance)
            case Section.PROJECTION:
                assert self.measurement
                if len(options.constraints) or self.methods.descends_by_gradients:
                    return [0]
                return projection_fields(
                    network, projection_of(domain, network, self.measurement, self._fit_points, watch)
                )
            case Section.FIT_TRIAL:
                return [self._rehearsed_fit_starts(watch, trial_size(domain))]
            case Section.SAMPLE:
                return sample_fields(domain, options.constraints, options.seed, watch)
            case Section.BOUNDARY:
                with np.errstate(all="ignore"):
                    return self._misses(watch).boundary_fields(options.constraints)
            case Section.PROOF_TRIAL:
                with np.errstate(all="ignore"):
                    self.provable_distance = self._misses(watch).provable_distance()
                return [self.provable_distance]
            case Section.SHAPE:
                return self._shape_fields(self.shape, watch) if self.shape else [0]

    @property
    def member_outputs(self) -> dict[int, int]:
        """The hidden outputs that are a member's, each with the user's output that it is a version of."""
        hidden = enumerate(self._safeguarded.hidden, self.asked.n_outputs)
        return {k: each.follows for k, each in hidden if each.follows is not None}

    @property
    def domain_outputs(self) -> list[int]:
        """The hidden outputs that a root or a logarithm takes."""
        return [k for k, each in enumerate(self._safeguarded.hidden, self.asked.n_outputs) if each.ends == (0, np.inf)]

    @property
    def allowed_sums(self) -> Constraints:
        """The constraints, with the widest tol that any answer is allowed."""
        tol = self.tolerance.growth.widest if self.tolerance.growth else self.tolerance.finest
        return self.options.constraints.widened(tol[self.network.n_outputs :])

    @cached_property
    def shape(self) -> DataShape | None:
        """Of the data, if it can steer the search. A cost does that by itself."""
        options = self.options
        can_steer = options.searches and self.methods.jacobians < Jacobians.NEVER and not self.methods.dives
        return shape_of(self.domain) if can_steer and not (options.cost or self.measurement) else None

    @cached_property
    def _sums(self) -> Layer:
        return self.options.constraints.as_layer(self.domain.units)

    @cached_property
    def _values(self) -> Floats:
        """Typical values of the outputs, as the solver compares them, and of the constraints."""
        return np.hstack(
            [_comparison.compared_values(self.domain), self.domain.probes @ self.options.constraints.matrix.T]
        )

    @cached_property
    def _root_model(self) -> _comparison.Comparison:
        return _comparison.root_model(self.domain, self._values, self._sums)

    def _model(self, index: int) -> _comparison.Comparison:
        if index == CLOSEST_MODEL:
            return _comparison.closest_model(self.domain, self.tolerance.finest)
        if index == OUTPUT_MODEL:
            return _comparison.output_model(self.domain, len(self.options.constraints))
        return self._root_model

    @cached_property
    def _keys(self) -> Layer:
        if not self.measurement:
            return _starts.table_keys(self._values, self._root_model)
        outputs = output_scaling(self.network).inner(self.domain.outputs)
        return _starts.table_keys(outputs, _comparison.output_model(self.domain))

    def _table(self, index: int, watch: Watch) -> Fields:
        domain, seed = self.domain, self.options.seed
        if index == FIT_TABLE:
            points = self._fit_points
        elif index == SMALL_TABLE:
            points = _starts.small_table(domain, seed)
        else:
            hard = self._early_failures(watch).points
            # A table drawn around a few failures would suit them alone.
            is_focused = len(hard) and self.row_cost <= _TOO_COSTLY
            points = _starts.large_table(domain, seed, hard if is_focused else None, watch)
        with_jacobians = index != FIT_TABLE and _starts.stores_jacobians(domain)
        return [with_jacobians, len(points), points, *layer_fields(self._keys)]

    def _early_failures(self, watch: Watch) -> Failures:
        """The network's own outputs that the early attempts fail to invert; none, if they are very few."""

        def failures(count: int, most: int | None = None) -> Failures:
            watch.require_time((most or count) * pass_cost(self.network, FLOAT32) / 1e10)
            random = np.random.default_rng([self.options.seed, count])
            points = _starts.typical_points(self.domain, random, count)[:most]
            tried = self.rehearse(self.domain.units.outer(points), PartialRun.EARLY_ATTEMPTS, watch)
            return Failures(points[tried.is_open], tried.distance[tried.is_open])

        def measured() -> Failures:
            network, count = self.network, 2 * int(np.clip(2e8 / self.row_cost, 32, 256))
            is_costly, none = self.row_cost > _TOO_COSTLY, Failures(np.empty((0, network.n_inputs)), np.empty(0))
            is_huge = is_costly and min(network.n_inputs, network.n_outputs) >= _TOO_MANY_DIMENSIONS
            # With constraints, the network's own outputs need not be reachable.
            if is_huge or self.methods.avoids_jacobians or len(self.options.constraints) or self.options.safeguards:
                return none
            if is_costly and len((few := failures(count, _FEW_ROWS)).points) >= _PLAINLY_HARD * _FEW_ROWS:
                return few
            first = failures(count)
            return none if len(first.points) <= _HARD * count else first if is_costly else failures(16 * count)

        self._failures = self._failures or measured()
        return self._failures

    def _distances_left(self, watch: Watch) -> Floats:
        """From reachable targets, after the easy attempts. For a costly network, those after the early ones must do."""
        early = self._early_failures(watch)
        if self.row_cost > _TOO_COSTLY:
            return early.distances
        tried = self.rehearse(self.domain.units.outer(early.points[:1024]), PartialRun.EASY_ATTEMPTS, watch)
        return tried.distance[tried.is_open]

    def _inverse_steps(self, watch: Watch) -> list[Layer]:
        if self._steps_on_trial:
            return self._steps_on_trial
        factors, units = layer_factors(self.network, watch), standard_units(self.network)
        return _closed_form.inverse_steps(factors, units, self.dtype, self.options.ridge)

    def _shape_fields(self, shape: DataShape, watch: Watch) -> Fields:
        """Kept, since they take longer than all other planning of a small call."""
        options = self.options
        has_plain_moves = options.distance.metric is None and options.max_changes is None and not options.change

        def made() -> Fields:
            return shape_fields(shape, self._keys, self.dtype, has_plain_moves, self._steers_points(shape, watch))

        return reused(self.asked, "shape", pickle.dumps(self._arguments[1:]), made)

    def _steers_points(self, shape: DataShape, watch: Watch) -> bool:
        """Not where that is dear, and a rehearsal finds the plain search's answers near the data already."""
        if not (shape.leaves_freedom and shape.is_dear_and_optional):
            return shape.leaves_freedom
        network, bounds, options, dtype, resolution, _, _ = self._arguments
        # A rehearsal has no point to count changes from.
        options = replace(options, restarts=1, proof_budget=0, gap=None, max_changes=None, change=None)
        trial = Planner(network, bounds, options, dtype, resolution)
        trial.shape = None
        share, x = self._solved_probes(trial, _REHEARSED // 2, PartialRun.NONE, watch)
        return not (share > 0.5 and shape.is_among_stand_ins(x))

    def _shaped_steps(self, watch: Watch) -> list[Layer]:
        """Of a closed form that follows the data's covariance; none, unless a rehearsal finds its answers near it."""
        shape, domain = self.shape, self.domain
        if not (shape and shape.suits_closed_form and self._may_use_closed_form()):
            return []
        layers = standard_layers(self.network, domain.units)
        watch.require_time(2 * seconds_to_factorise(layers))
        trial = Planner(*self._arguments)
        steps = trial._steps_on_trial = _closed_form.shaped_steps(
            layers, shape.points, shape.known_relations, domain.units, self.dtype
        )
        share, x = self._solved_probes(trial, _REHEARSED, PartialRun.ONLY_CLOSED_FORM, watch)
        return steps if share >= _HELPFUL and shape.is_near(x) else []

    def _solved_probes(self, by: "Planner", count: int, partial_run: PartialRun, watch: Watch) -> tuple[float, Floats]:
        """The share of some typical outputs that a rehearsal solves, and its answers to those."""
        tried = by.rehearse(np.clip(self.domain.probes[:count], self.box.low, self.box.high), partial_run, watch)
        is_solved = tried.status == Status.SOLVED.value
        return float(is_solved.mean()), tried.x[is_solved]

    def _may_use_closed_form(self) -> bool:
        options = self.options
        if options.method != "auto" or len(options.constraints) or options.safeguards or not is_chain(self.network):
            return False
        layers = standard_layers(self.network, self.domain.units)
        if not _closed_form.can_hold(layers):
            return False
        if not self.methods.jacobians or seconds_to_factorise(layers) <= _PATIENCE:
            return True
        return _closed_form.may_undo(layers, self.domain.units.inner(self.domain.probes))

    def _closed_form_helps(self, watch: Watch) -> bool:
        if not self._may_use_closed_form():
            return False
        layer_factors(self.network, watch)
        # It knows nothing of the box, and may hardly ever land inside.
        return self.box.is_open or self._solved_probes(self, 64, PartialRun.ONLY_CLOSED_FORM, watch)[0] >= _HELPFUL

    def _closed_form_is_exact(self) -> bool:
        is_plain = not (self.options.ridge or self.options.cost or self.options.is_discrete)
        return self.box.is_open and is_plain and _closed_form.is_exact(layer_factors(self.network), self.dtype)

    @cached_property
    def _fit_points(self) -> Floats:
        assert self.measurement
        return _starts.fit_table(self.domain, self.options.seed, self.measurement.prior)

    def fit_starts(self, watch: Watch, is_for_many: bool = False) -> int | None:
        """For each row, by the rehearsal. None if there is no time for that.

        A costly network's rehearsal is too small to vouch for one start. `is_for_many` rows, a larger one pays.
        """
        try:
            starts = self._rehearsed_fit_starts(watch, trial_size(self.domain))
            is_open = is_for_many and starts == FEW_STARTS
            return self._rehearsed_fit_starts(watch, trial_size(self.domain, True)) if is_open else starts
        except OutOfTime:
            return None

    def _rehearsed_fit_starts(self, watch: Watch, n_rows: int) -> int:
        """For each row. The rehearsal has no spikes and no groups, and only the priors that the plan knows."""

        def fitted(problem: Problem, n_starts: int, keep: int) -> Fits:
            call, fits = trial.call(problem, watch), Fits(keep * problem.n_rows, self.network.n_inputs)
            call.fit(fits, 0, keep, n_starts=n_starts)
            return fits

        # Each of a rehearsal's hundred fits would take as long as a row.
        if self.methods.descends_by_gradients:
            return FEW_STARTS
        if n_rows not in self._fit_starts:
            how = self.measurement
            assert how
            prior, seed = tuple(term for term in how.prior if term.quantiles is not None), self.options.seed
            is_plain = not (how.shared or how.is_robust) and len(prior) == len(how.prior)
            # A heavy tail makes a second optimum where a measurement contradicts the prior, which few draws do.
            least = 1 if all(term.is_log_concave for term in how.prior) else FEW_STARTS
            how = replace(how, shared=(), is_robust=False, prior=prior)
            trial = self if is_plain else Planner(*self._arguments[:5], how)
            points = _starts.prior_points(self.domain, prior, np.random.default_rng([seed, 5]), n_rows)
            self._fit_starts[n_rows] = max(least, rehearsed_starts(self.domain, how, points, seed, fitted))
        return self._fit_starts[n_rows]
