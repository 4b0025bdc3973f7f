"""The public entry to fitting."""

import copy
import pickle
from functools import partial
from typing import Any, cast

from numpy.typing import ArrayLike

from ..._cuda._foreign import Foreign
from ..._cuda._gpu import checked_device
from ..._graph._network import Network, is_chain, require_network
from ..._kernels import Call
from ..._planning._planner import Planner
from ..._planning._recent import reused
from ..._problem._alignment import aligned, own_targets
from ..._problem._box import Bounds
from ..._problem._noise import Measurement, parse_measurement
from ..._problem._pose import pose
from ..._problem._problem import Problem
from ..._problem._target_table import output_rows
from ..._runtime._engine import Engine
from ..._support._arrays import FLOAT64, Array
from ..._support._watch import Watch
from .._images import gathered
from .._inverter import engine_of, for_one_call
from ._images import fit_pixels
from ._levels import keep_better, with_each_assignment
from ._on_gpu import fitted_on_gpu
from ._result import Fit, Fits


def _planner_for(net: Network, engine: Engine, measurement: Measurement) -> Planner:
    """A long graph takes many times as long to plan for as to fit one row, so its last plan is kept."""
    deviations = measurement.noise.deviations
    make = partial(Planner, engine.network, engine.bounds, engine.options, FLOAT64, FLOAT64)
    if is_chain(net) or (deviations is not None and deviations.ndim > 1):
        return make(measurement)
    key = pickle.dumps((engine.bounds, engine.options.as_arguments(), measurement))
    return reused(net, "fit", key, lambda: make(copy.deepcopy(measurement)))


class Fitter:
    """Plans once for a network and a noise. The arguments are those of `fit`."""

    def __init__(
        self,
        net: Network,
        n_rows: int | None,
        *,
        noise: Any = None,
        bounds: Bounds | None = None,
        validation: Any = None,
        skip_nan: bool = False,
        robust: bool = False,
        covariance: bool = False,
        **options: Any,
    ) -> None:
        self._network, self._keeps_covariance = net, bool(covariance)
        fitted, self.measurement = parse_measurement(net, n_rows, noise, validation, skip_nan, robust)
        inverter, self._bounds = for_one_call(fitted, bounds, options, lambda: n_rows)
        engine = self.engine = engine_of(inverter)
        self.planner = _planner_for(net, engine, self.measurement)
        self._silent_engine = Engine(fitted, engine.bounds, engine.options, None, engine.threads, progress=False)

    def __call__(
        self,
        measurements: Any,
        watch: Watch,
        *,
        x0: Any = None,
        fixed: Any = None,
        deviations: Array | None = None,
        foreign: Foreign | None = None,
    ) -> Fit:
        """`deviations`, one row for each measurement, replace the noise. `foreign` knows any stand-ins."""
        net = self._network
        given, single = output_rows(measurements, net, "measurements")
        wanted = given[0] if single else given
        problem, shape = pose(net, wanted, x0=x0, bounds=self._bounds, near=None, fixed=fixed, table=measurements)
        self.planner.contradictions.require_none(problem)
        problem.deviations = self.measurement.noise.deviations if deviations is None else deviations
        shown = partial(Fit, net, measurements, problem, not shape, self.measurement.has_validation)
        shown = partial(shown, measurement=self.measurement)
        if not self.engine.device:
            return shown(self.on_cpu(self.engine, problem, watch))
        foreign = foreign or Foreign(self.engine.device, net, ())
        return cast(Fit, fitted_on_gpu(self, foreign, problem, watch, shown, not shape))

    def empty(self, n_rows: int) -> Fits:
        return Fits.empty(n_rows, self._network, self._keeps_covariance, self.measurement.is_robust)

    def on_cpu(self, engine: Engine, problem: Problem, watch: Watch) -> Fits:
        first, *others = with_each_assignment(problem, self._network, problem.box or self.planner.box)
        fits = self._fit(engine, first, watch)
        for other in others:
            keep_better(fits, self._fit(self._silent_engine, other, watch))
        return fits

    def _fit(self, engine: Engine, problem: Problem, watch: Watch) -> Fits:
        net, fits, deviations = self._network, self.empty(problem.n_rows), problem.deviations

        def task(call: Call, chunk: slice) -> None:
            call.fit(None if deviations is None or deviations.ndim == 1 else deviations[chunk], fits, chunk.start)

        engine.run(self.planner, problem, watch, fits, 2 + net.n_inputs**2 // (net.n_inputs + net.n_outputs), task)
        return fits


def fit(
    net: Network,
    measurements: ArrayLike,
    *,
    noise: ArrayLike | None = None,
    bounds: Bounds | None = None,
    x0: ArrayLike | None = None,
    fixed: Any = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    skip_nan: bool = False,
    robust: bool = False,
    covariance: bool = False,
    max_iter: int = 100,
    restarts: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
    time_limit: float | None = None,
    device: str = "cpu",
) -> Fit:
    """The inputs, within the bounds, whose outputs fit each noisy measurement best. It works in float64.

    Args:
        noise: The measurements' standard deviation: one, one per output, or one per row and output. Or their
            covariance matrix. If left out, each row's is estimated from its residual, as equal in all outputs.
        validation: Inputs that the network was not trained on, and their true outputs. Its error there is added.
        skip_nan: Leaves out channels that are NaN. Otherwise their row is INVALID.
        robust: Finds spikes, and leaves them out.
        covariance: Keeps the covariance of x.
        restarts: The most starts after the first, 16 by default. Only poor fits get them.

    The other arguments are those of `invert`.

    >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
    >>> fit = fi.fit(net, [0.9, 1.1], noise=0.1)
    >>> fit.x.round(3), fit.x_std.round(3)
    (array([1.]), array([0.071]))
    """
    watch = Watch.allowing(time_limit)
    require_network(net)
    how = {"validation": validation, "skip_nan": skip_nan, "robust": robust, "covariance": covariance}
    options = {"max_iter": max_iter, "restarts": restarts, "threads": threads, "seed": seed, "progress": progress}
    per_row = {"x0": x0, "fixed": fixed, "bounds": bounds, "noise": noise, "time_limit": time_limit}
    if pixels := gathered(net, measurements=measurements, **per_row):
        call = partial(fit, net, device=device, **how, **options)  # type: ignore[arg-type]
        return fit_pixels(call, net, pixels, for_workers=lambda: partial(call, threads=threads or 1, progress=False))
    if foreign := Foreign(device, net, (measurements, noise, bounds, x0, fixed)) if checked_device(device) else None:
        measurements, noise, x0, fixed = map(foreign.with_stand_ins, (measurements, noise, x0, fixed))
        bounds = foreign.with_stand_ins(bounds, is_pair=True)
    measurements, noise, bounds, x0, fixed = aligned(
        net, measurements=own_targets(net, measurements, "measurements"), noise=noise, bounds=bounds, x0=x0, fixed=fixed
    )
    n_rows = len(output_rows(measurements, net, "measurements")[0])
    fitter = Fitter(net, n_rows, noise=noise, bounds=bounds, device=device, **how, **options)  # type: ignore[arg-type]
    return fitter(measurements, watch, x0=x0, fixed=fixed, foreign=foreign)
