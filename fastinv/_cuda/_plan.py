"""The kernels for one planner on one GPU. Each is made when a row first needs it."""

from collections.abc import Callable, Iterator
from concurrent import futures
from itertools import pairwise
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from .._graph._chains import chain_graph
from .._graph._layers import Scaling
from .._graph._network import Network, graph_of, input_scaling, output_scaling, per_network
from .._graph._nodes import Graph
from .._graph._structure import blocks_of
from .._graph._units import standard_units
from .._planning import _closed_form, _comparison
from .._planning._factors import layer_factors
from .._planning._planner import Planner
from .._planning._sections import LARGE_TABLE, SMALL_TABLE, Section
from .._planning._standardise import standard_body
from .._planning._tolerance import Growth, float32_margin
from .._support._arrays import FLOAT64, DType
from .._support._lazy import cached_property
from .._support._watch import OutOfTime, Watch
from ._chunks import Load
from ._gpu import DeviceArray, Gpu
from ._kernel import Kernel
from ._local_inverses import local_inverses_of
from ._pass_writer import graph_pass, inverse_pass
from ._passes import Driver
from ._starts import start_table

Made = TypeVar("Made")

# The attempts that a row has had after each round of the solver. Only a hard network gets more than the first two.
_EASY_ROUNDS, _HARD_ROUNDS = (4, 16), (64, 400, 1600)
# On an easy network, a row whose attempts leave this cost, a miss of a third of the spread, is left to the prover.
_EASY_THRESHOLD = 0.1
# From the table on: the steps without progress that end an attempt, the length of its first one, and how often it
# starts from anywhere. First attempts are bold and brief. Later ones take short, patient steps, as on the CPU.
_FIRST_ATTEMPT = {"patience": 5, "random_every": 8}
_LATER_ATTEMPTS = {"patience": 10, "radius": 0.25, "random_every": 16}
# So that no search holds the GPU for long.
MOST_STEPS = 200
# A round lasts as long as its longest attempt.
_MOST_LATER_STEPS = 50
# Of a graph's nodes and blocks, which the compiler's time follows; and of the products in one thread's step.
_MOST_PARTS, _MOST_STEP_WORK = 2000, 2**21
_MOST_FITTED_INPUTS = 32


def too_large(network: Network, searches: bool = False, fits: bool = False) -> str | None:
    """Why the GPU cannot take this network, if so."""
    graph, n, m = graph_of(network), network.n_inputs, network.n_outputs
    if len(graph.nodes) + sum(1 for _ in blocks_of(graph)) > _MOST_PARTS:
        return f"the network has more than {_MOST_PARTS:,} operations"
    if fits and n > _MOST_FITTED_INPUTS:
        return f"the network has more than {_MOST_FITTED_INPUTS} inputs"
    if searches and min(n, m) ** 2 * (n + m) > _MOST_STEP_WORK:
        return f"a Jacobian of {m} by {n} is too large for one thread"
    return None


@per_network
def scratch_bytes(network: Network, dtype: DType, searches: bool) -> int:
    """About the most device memory that a row takes, in its search or in its check."""
    passes = graph_pass(graph_of(network), dtype, searches), graph_pass(graph_of(network), FLOAT64, False)
    return max(each.size.row_bytes(each.n_directions) if each.driver is Driver.STAGED else 0 for each in passes)


@per_network
def forward_kernel(network: Network, gpu: Gpu, task: str, dtype: DType) -> Kernel:
    """For the tasks of kernels/forward.hpp."""
    written = graph_pass(graph_of(network), dtype, False)
    return Kernel(gpu, written, task, input_scaling(network), output_scaling(network))


class DevicePlan:
    def __init__(self, gpu: Gpu, planner: Planner) -> None:
        self.gpu, self.planner = gpu, planner
        self._parts: dict[Callable[..., Any], futures.Future[Any]] = {}
        self._lock = Lock()

    def begin(self, *makers: Callable[["DevicePlan"], Any]) -> list[futures.Future[Any]]:
        """The compiler cannot be interrupted, so each part has a thread of its own, and goes on if we stop waiting."""

        def made(make: Callable[["DevicePlan"], Any]) -> Any:
            with self.gpu.selected():
                return make(self)

        with self._lock:
            for make in makers:
                if make not in self._parts or (self._parts[make].done() and self._parts[make].exception()):
                    thread = futures.ThreadPoolExecutor(1)
                    self._parts[make] = thread.submit(made, make)
                    thread.shutdown(wait=False)
            return [self._parts[make] for make in makers]

    def part(self, make: Callable[["DevicePlan"], Made], patience: Watch) -> Made:
        future: futures.Future[Made] = self.begin(make)[0]
        try:
            return future.result(max(patience.seconds_left, 0) if patience.is_timed else None)
        except futures.TimeoutError:
            raise OutOfTime from None

    def load(self) -> Load:
        """Of a row's inversion."""
        planner = self.planner
        return Load(planner.row_cost, scratch_bytes(planner.network, planner.dtype, planner.searches))

    def box(self) -> dict[str, DeviceArray]:
        ends = {"low": self.gpu.matrix(self.planner.box.low), "high": self.gpu.matrix(self.planner.box.high)}
        self.gpu.wait()
        return ends

    def shortcut(self) -> tuple[bool, bool]:
        """Whether the closed form is worth trying, and whether its answers need no check."""
        helps, is_exact = self.planner.fields(Section.SHORTCUT, 0, Watch())
        return bool(helps), bool(is_exact)

    def closed_form(self) -> Kernel:
        network, dtype = self.planner.network, self.planner.dtype
        factors, ridge = layer_factors(network), self.planner.options.ridge
        written = inverse_pass(_closed_form.inverse_steps(factors, standard_units(network), dtype, ridge), dtype)
        unscaled = Scaling.identity(network.n_inputs)
        return Kernel(self.gpu, written, "ClosedForm", unscaled, output_scaling(network)).given(**self._tolerance())

    def judge(self) -> Kernel:
        return forward_kernel(self.planner.network, self.gpu, "Judge", FLOAT64).given(**self._tolerance())

    def first_guess(self) -> Kernel | None:
        if not (cache := local_inverses_of(self.planner)):
            return None
        return self.on_standard_network("FirstGuess", self._root_model, **cache[0]).given(**cache[1], **self.aims)

    def solver(self) -> Kernel:
        return self._search("Solver", self._root_model, SMALL_TABLE, **_FIRST_ATTEMPT, **self.aims)

    def restarter(self) -> Kernel:
        """The solver, with the table for the rows that its first attempt has left."""
        most = min(self.planner.options.max_iter, _MOST_LATER_STEPS)
        return self._search("Solver", self._root_model, LARGE_TABLE, **_LATER_ATTEMPTS, **self.aims, max_iter=most)

    def restart_threshold(self) -> float:
        """The solver's cost beyond which a row is most likely out of reach, or 0 if the easy rounds are enough."""
        planner = self.planner
        if not planner.fields(Section.DIFFICULTY, 0, Watch())[0]:
            return 0
        tol_in_spreads = planner.tolerance.finest * self._root_model.weights / output_scaling(planner.network).scale
        return float(planner.fields(Section.RESTART_THRESHOLD, 0, Watch())[0] * np.max(tol_in_spreads**2))

    def rounds(self, patience: Watch) -> Iterator[dict[str, Any]]:
        """After the first attempt: each one's first turn, its number of turns, and the cost that a row must come below.

        Turn 1 only completes the first attempt, so turn k is attempt k.
        """
        restarts = self.planner.options.restarts
        threshold = self.part(DevicePlan.restart_threshold, patience) if restarts is None else np.inf
        for done, wanted in pairwise((0, *_EASY_ROUNDS, *(_HARD_ROUNDS if threshold else ()))):
            if (end := wanted if restarts is None else min(wanted, 1 + restarts)) > done:
                # On a hard network, the first few attempts say little.
                own_threshold = _EASY_THRESHOLD if not threshold else threshold if done else np.inf
                yield {"first_turn": done + 1, "n_turns": end - done, "restart_threshold": own_threshold}

    def _tolerance(self) -> dict[str, Any]:
        finest = self.planner.tolerance.finest
        growth = self.planner.tolerance.growth or Growth(0 * finest, 0 * finest, finest)
        return {"tol": finest, "tol_share": growth.share, "tol_origin": growth.origin, "widest_tol": growth.widest}

    @cached_property
    def aims(self) -> dict[str, Any]:
        margin, origin, share = float32_margin(self.planner.output_sizes)
        return {"margin": margin, "margin_origin": origin, "margin_share": share, **self._tolerance()}

    @cached_property
    def _root_model(self) -> _comparison.Comparison:
        domain = self.planner.domain
        no_sums = self.planner.options.constraints.as_layer(domain.units)
        return _comparison.root_model(domain, _comparison.compared_values(domain), no_sums)

    @cached_property
    def standard_graph(self) -> Graph:
        body = standard_body(self.planner.network, self.planner.domain.units)
        return body if isinstance(body, Graph) else chain_graph(body)

    def on_standard_network(self, task: str, model: _comparison.Comparison, **of_task: int) -> Kernel:
        planner, dtype = self.planner, self.planner.dtype
        written = graph_pass(self.standard_graph, dtype, task != "FirstGuess", has_rough_derivatives=task == "Solver")
        kernel = Kernel(self.gpu, written, task, planner.domain.units, output_scaling(planner.network), **of_task)
        with np.errstate(over="ignore"):
            arrays = {"output_weights": model.weights.astype(dtype), "typical_outputs": model.centre.astype(dtype)}
        return kernel.given(**arrays, max_iter=min(planner.options.max_iter, MOST_STEPS))

    def _search(self, task: str, model: _comparison.Comparison, table: int, **constants: Any) -> Kernel:
        constants |= start_table(self.planner, table, self.standard_graph, model)
        return self.on_standard_network(task, model).given(**constants)
