"""The kernels for one planner on one GPU. Each is made when a row first needs it."""

from collections.abc import Callable
from concurrent import futures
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
from .._planning._domain import spread_of
from .._planning._factors import layer_factors
from .._planning._planner import Planner
from .._planning._sections import Section
from .._planning._standardise import standard_body
from .._planning._tolerance import Growth, float32_margin
from .._support._arrays import FLOAT64, DType
from .._support._watch import OutOfTime, Watch
from ._gpu import Gpu
from ._kernel import Kernel
from ._pass_writer import graph_pass, inverse_pass
from ._starts import start_table

Made = TypeVar("Made")

# Starts on the device, by default and at most. A row that needs more is better served by the CPU's ranked starts.
_USUAL_ATTEMPTS, _MOST_ATTEMPTS = 8, 25
# So that no search holds the GPU for long.
_MOST_STEPS = 200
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
def forward_kernel(network: Network, gpu: Gpu, task: str, dtype: DType) -> Kernel:
    """For the tasks of kernels/forward.hpp."""
    written = graph_pass(graph_of(network), dtype, False)
    return Kernel(gpu, written, task, input_scaling(network), output_scaling(network))


class DevicePlan:
    def __init__(self, gpu: Gpu, planner: Planner) -> None:
        self.gpu, self.planner = gpu, planner
        self._parts: dict[Callable[..., Any], futures.Future[Any]] = {}
        self._lock = Lock()

    def part(self, make: Callable[["DevicePlan"], Made], patience: Watch) -> Made:
        """The compiler cannot be interrupted, so it has a thread of its own, and goes on if we stop waiting."""

        def made() -> Made:
            with self.gpu.selected():
                return make(self)

        with self._lock:
            if make not in self._parts or (self._parts[make].done() and self._parts[make].exception()):
                thread = futures.ThreadPoolExecutor(1)
                self._parts[make] = thread.submit(made)
                thread.shutdown(wait=False)
            future: futures.Future[Made] = self._parts[make]
        try:
            return future.result(max(patience.seconds_left, 0) if patience.is_timed else None)
        except futures.TimeoutError:
            raise OutOfTime from None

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

    def solver(self) -> Kernel:
        domain = self.planner.domain
        no_sums = self.planner.options.constraints.as_layer(domain.units)
        model = _comparison.root_model(domain, _comparison.compared_values(domain), no_sums)
        margin = zip(
            ("margin", "margin_origin", "margin_share"), float32_margin(self.planner.output_sizes), strict=True
        )
        return self._search("Solver", model, **dict(margin), **self._tolerance())

    def fitter(self) -> Kernel:
        domain, how = self.planner.domain, self.planner.measurement
        assert how
        spread = spread_of(domain.outputs, 0.0)
        return self._search(
            "Fitter",
            _comparison.output_model(domain),
            noise_floor=how.noise.floor,
            whitening=how.whitening,
            skips_nan=how.skips_nan,
            input_spread=np.where(domain.units_are_guessed, np.inf, domain.units.scale),
            output_spread=spread @ spread,
        )

    def _tolerance(self) -> dict[str, Any]:
        finest = self.planner.tolerance.finest
        growth = self.planner.tolerance.growth or Growth(0 * finest, 0 * finest, finest)
        return {"tol": finest, "tol_share": growth.share, "tol_origin": growth.origin, "widest_tol": growth.widest}

    def _search(self, task: str, model: _comparison.Comparison, **constants: Any) -> Kernel:
        network, domain, options = self.planner.network, self.planner.domain, self.planner.options
        body = standard_body(network, domain.units)
        graph = body if isinstance(body, Graph) else chain_graph(body)
        constants |= start_table(domain, graph, model, options.seed, self.planner.dtype)
        constants["n_attempts"] = (
            _USUAL_ATTEMPTS if options.restarts is None else min(1 + options.restarts, _MOST_ATTEMPTS)
        )
        constants["max_iter"] = min(options.max_iter, _MOST_STEPS)
        written = graph_pass(graph, self.planner.dtype, True)
        return Kernel(self.gpu, written, task, domain.units, output_scaling(network)).given(**constants)
