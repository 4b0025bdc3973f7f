"""Which stages a batch goes through, and in what order.

A stage is built when a row first needs it, so a call pays only for the planning that it uses. What is built never
depends on the rows.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from . import _closed_form, _search, _starts
from ._arrays import FLOAT64, Array, DType, Floats
from ._box import Box
from ._domain import domain_of, spread_of, standard_units
from ._goal import Goal
from ._kernels import Answers, Batch, PackedNetwork, Stage, Table
from ._linear_reach import linear_reach
from ._network import Network
from ._options import Options
from ._search import Model, Search, Start
from ._standardise import standard_layers, with_monotone_end
from ._starts import KN
from ._status import Status
from ._svd import Factors, factorise_all

Part = TypeVar("Part")

_OPEN = Status.APPROXIMATE.value
_EARLY_ATTEMPTS = KN("early", 4)
_EARLY_BOXES = KN("boxes", 24)
# The default restarts, by whether the early attempts recover the network's own outputs.
_EASY_RESTARTS, _HARD_RESTARTS = 24, KN("restarts", 500)


class Plan:
    def __init__(self, network: Network, bounds: Box | None, options: Options, dtype: DType) -> None:
        self.network, self._bounds, self.options, self.dtype = network, bounds, options, dtype
        self.domain = domain_of(network, bounds)
        self.tol = self.domain.default_tol(dtype) if options.tol is None else options.tol
        self.searches = options.method != "closed_form"
        self.keeps_residuals = self.searches or options.verify
        # The closed form cannot steer, so the data's range would only spoil its answers.
        box = self.domain.box if self.searches or bounds else Box.open(network.n_inputs)
        self.goal = Goal(dtype, network._packed(FLOAT64), self.tol, box)
        self._parts: dict[Hashable, Any] = {}
        passes = 3 * (1 + min(self.network.n_inputs, self.network.n_outputs)) if self.searches else 1
        self.row_cost = passes * self.network._row_cost(dtype) + options.verify * self.network._row_cost(FLOAT64)
        if not self.searches:
            self._only_stage = self.closed_form(options.verify)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.network, self._bounds, self.options, self.dtype)

    def run(self, batch: Batch, has_x0: bool, has_bounds: bool) -> None:
        if not self.searches:
            self._only_stage.run(batch)
            return
        direct = not has_x0 and self._part("direct", self._closed_form_helps)
        if direct:
            trusted = not (self.options.verify or has_bounds) and self._needs_no_check()
            self.closed_form(checked=not trusted).run(batch)
        self.screen(direct).run(batch)
        if direct and batch.has_rows(_OPEN) and (repair := self._part("repair", self._repair)):
            repair.run(batch)

        made = self._search_early(batch, has_x0)
        self._prove(batch, _EARLY_BOXES)
        if batch.has_rows(_OPEN) and (left := self._attempts() - made) > 0:
            patience, radius = KN("pat2", 10), KN("rad2", 0.25)
            self._solve(batch, Start.RANKED, first_attempt=made, n_attempts=left, patience=patience, radius=radius)
            made += left
        self._come_closest(batch, Start.BEST, made)
        if self.options.proof_budget > _EARLY_BOXES:
            self._prove(batch, self.options.proof_budget)

    def _search_early(self, batch: Batch, has_x0: bool) -> int:
        """The few attempts that solve nearly every row. Returns how many there were."""
        allowed = 1 + (_EASY_RESTARTS if self.options.restarts is None else self.options.restarts)
        made = 0
        for start in [Start.X0, Start.NEAREST][not has_x0 :][:allowed]:
            made += 1
            self._solve(
                batch, start, predicts=True, patience=10 if start is Start.X0 else KN("pat0", 5), radius=KN("rad0", 1.0)
            )
            self._solve(batch, Start.NEAR_MISS, most_steps=self._steps(made))
        if (count := min(_EARLY_ATTEMPTS + has_x0, allowed) - made) > 0:
            self._solve(batch, Start.RANKED, n_attempts=count, patience=KN("pat1", 5), radius=KN("rad1", 0.5))
            made += count
        self._come_closest(batch, Start.NEAR_MISS, made)
        return made

    def _come_closest(self, batch: Batch, start: Start, made: int) -> None:
        """Least squares in float64, which also rescues rows that float32 could not resolve."""
        n_outputs, steps = self.network.n_outputs, self._steps(made)
        self._solve(batch, start, descends=True, most_steps=steps, within=n_outputs * KN("within", 5.0) ** 2)
        # tol bounds the largest miss, and the least squares may exceed it where another point does not.
        if n_outputs > 1:
            self._solve(batch, Start.NEAR_MISS, descends=True, most_steps=steps, within=n_outputs, dead_zone=0.98)

    def _solve(self, batch: Batch, start: Start, **how: Any) -> None:
        if batch.has_rows(_OPEN) or (start is Start.BEST and batch.has_rows(Status.UNREACHABLE.value)):
            search = (start, *how.items())
            self._part(
                search, lambda: self._solver(Search(start, self.options.max_iter, self.options.seed, **how))
            ).run(batch)

    def _prove(self, batch: Batch, budget: int) -> None:
        if batch.has_rows(_OPEN):
            self.prover(min(budget, self.options.proof_budget)).run(batch)

    def _steps(self, attempts: int) -> int:
        return min(attempts * self.options.max_iter, 2**32 - 1)

    def _attempts(self) -> int:
        if self.options.restarts is not None:
            return 1 + self.options.restarts
        return 1 + (_EASY_RESTARTS if self._hard_inputs() is None else _HARD_RESTARTS)

    # ---- The parts ----

    def _part(self, key: Hashable, make: Callable[[], Part]) -> Part:
        found: Part = self._parts[key] if key in self._parts else self._parts.setdefault(key, make())
        return found

    def closed_form(self, checked: bool) -> Stage:
        def make() -> Stage:
            steps = _closed_form.inverse_steps(
                self._factors(), standard_units(self.network), self.dtype, self.options.ridge
            )
            return Stage.closed_form(self.goal, steps, checked)

        return self._part(checked, make)

    def screen(self, after_closed_form: bool) -> Stage:
        return self._part(("screen", after_closed_form), lambda: Stage.screen(self.goal, after_closed_form))

    def prover(self, budget: int) -> Stage:
        def make() -> Stage:
            layers, weights = with_monotone_end(self.network._layers), 1 / spread_of(self._values(), 1.0)
            return Stage.prover(self.goal, layers, weights, budget, *linear_reach(self.network, margin=2))

        return self._part(("prover", budget), make)

    def _factors(self) -> list[Factors]:
        network = self.network
        return network._remember("svd", lambda: factorise_all(standard_layers(network, standard_units(network))))

    def _repair(self) -> Stage | None:
        parts = _closed_form.repair_plan(self._factors(), standard_units(self.network), self.dtype)
        return parts and Stage.repair(self.goal, *parts)

    def _values(self) -> Floats:
        return self._part("values", lambda: _search.compared_values(self.domain))

    def _packed(self, dtype: DType) -> PackedNetwork:
        return self._part(("packed", dtype), lambda: _search.pack(self.domain, dtype))

    def _solver(self, search: Search) -> Stage:
        if search.descends:
            return Stage.solver(
                self.goal, _search.closest_model(self.domain, self._packed(FLOAT64), self.tol), search, None
            )
        model = self._part("model", lambda: _search.root_model(self.domain, self._packed(self.dtype), self._values()))
        table = (
            self._table(model, large=search.first_attempt > 0)
            if search.start in (Start.NEAREST, Start.RANKED)
            else None
        )
        return Stage.solver(self.goal, model, search, table)

    def _table(self, model: Model, large: bool) -> Table:
        arguments = self.domain, model, self._values(), self.options.seed
        if large:
            return self._part("large", lambda: _starts.large_table(*arguments, self._hard_inputs()))
        return self._part("small", lambda: _starts.small_table(*arguments))

    # ---- What the plan learns from the network's own outputs ----

    def _rehearsal(self, inputs: Floats) -> tuple[Batch, Array]:
        """A batch whose targets are all reachable, and its statuses."""
        answers = Answers(len(inputs), self.network.n_inputs, self.dtype)
        answers.keep(True, True)
        with np.errstate(over="ignore"):
            targets = self.network(inputs, threads=1).astype(self.dtype)
        return Batch(targets, answers, 0, None), answers.status

    def _closed_form_helps(self) -> bool:
        if self.options.method != "auto" or not _closed_form.can_hold(standard_layers(self.network, self.domain.units)):
            return False
        if self.goal.box.is_open:
            return True
        # It knows nothing of the box, and may hardly ever land inside.
        batch, status = self._rehearsal(np.clip(self.domain.probes[:64], self.goal.box.low, self.goal.box.high))
        self.closed_form(checked=True).run(batch)
        return bool(np.mean(status == Status.SOLVED.value) >= 0.1)

    def _needs_no_check(self) -> bool:
        return self.goal.box.is_open and not self.options.ridge and _closed_form.is_exact(self._factors(), self.dtype)

    def _hard_inputs(self) -> Floats | None:
        """Standardised inputs whose outputs the early attempts fail to invert, unless they are very few."""

        def rehearse(count: int) -> Floats:
            points = _starts.typical_points(self.domain, np.random.default_rng([self.options.seed, count]), count)
            batch, status = self._rehearsal(self.domain.units.outer(points))
            self.screen(False).run(batch)
            self._search_early(batch, has_x0=False)
            return points[status == _OPEN]

        def find() -> Floats | None:
            count = 2 * int(np.clip(2e8 / self.row_cost, 32, 256))
            return rehearse(16 * count) if len(rehearse(count)) > 0.01 * count else None

        return self._part("hard", find)
