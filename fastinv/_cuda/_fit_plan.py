"""The kernels of fits and posteriors, as parts of a `DevicePlan`, with the data that they read."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from .._graph._chains import chain_graph
from .._graph._layers import Scaling
from .._graph._network import Network, graph_of, output_scaling, pass_cost, per_network, unsimplified
from .._graph._nodes import Graph
from .._planning._comparison import output_model
from .._planning._misses import in_cells
from .._planning._projection import Projection, projection_of
from .._planning._sections import FIT_TABLE, Section
from .._problem._noise import Measurement
from .._problem._prior import Prior
from .._support._arrays import FLOAT32, FLOAT64, DType, Floats
from .._support._watch import Watch
from ._blocks import WARP_SIZE, arena_bytes
from ._gpu import DeviceArray, Gpu
from ._kernel import Kernel, Module, scalings
from ._pass_writer import fit_pass, sampler_pass
from ._passes import Driver, Pass
from ._plan import MOST_STEPS, DevicePlan, forward_kernel
from ._source import fit_rows_source

# FitStarts::n_cells, and FitWaves::widest.
_N_CELLS, WIDEST_WAVE = 64, 16
# Of the outputs of the draws that a row looks through for its starts: more give it nearer ones.
_FEWEST_DRAWS, _FEWEST_KEY_VALUES, _FURTHER_KEYS = 256, 8192, 5


class Rough(NamedTuple):
    """What a fit's first search compares: the outputs, or their projection."""

    graph: Graph
    outputs: Scaling
    spreads: Floats
    projection: Projection | None


@per_network
def fit_scratch_bytes(network: Network) -> int:
    """About the most device memory that a row takes."""
    written, n, m = fit_pass(graph_of(network), FLOAT64), network.n_inputs, network.n_outputs
    in_a_pass = arena_bytes(written) + written.size.task_bytes if written.driver is Driver.STAGED else 0
    return in_a_pass + 8 * (4 * m + 24 * (n + 2) ** 2)


@per_network
def can_sample(network: Network, gpu: Gpu, dtype: DType) -> bool:
    """Whether a tile of particles has room."""
    written = sampler_pass(graph_of(network), dtype)
    return not written.size.has_stencil and WARP_SIZE * arena_bytes(written) <= 0.95 * gpu.most_shared_bytes


def _how(plan: DevicePlan) -> Measurement:
    assert plan.planner.measurement
    return plan.planner.measurement


def _points(plan: DevicePlan) -> Floats:
    """Standardised draws from the prior."""
    return cast(list[Any], plan.planner.fields(Section.TABLE, FIT_TABLE, Watch()))[2]  # type: ignore[no-any-return]


def rough(plan: DevicePlan) -> Rough:
    planner = plan.planner
    if not (own := projection_of(planner.domain, planner.network, _how(plan), _points(plan), Watch())):
        return Rough(
            plan.standard_graph, output_scaling(planner.network), 1 / output_model(planner.domain).weights, None
        )
    graph = own.body if isinstance(own.body, Graph) else chain_graph(own.body)
    return Rough(graph, Scaling.identity(len(own.matrix)), own.spreads, own)


def _priors_on_device(gpu: Gpu, prior: Prior) -> DeviceArray:
    """An array of fastinv_prior, followed by the forms and the knots that those point at."""
    tables = [[term.form, np.zeros(0) if term.knots is None else term.knots.ravel()] for term in prior]
    values = np.concatenate([np.zeros(4 * len(prior)), *(table for pair in tables for table in pair)])
    words, sent, first = values.view(np.int64), gpu.xp.empty(len(values)), 4 * len(prior)
    for p, (form, knots) in enumerate(tables):
        place = sent.data.ptr + 8 * first
        words[4 * p : 4 * p + 4] = prior[p].family, place, len(knots) // 4, place + form.nbytes
        first += len(form) + len(knots)
    sent.set(values)
    return sent


def _likelihood(plan: DevicePlan, dtype: DType) -> dict[str, Any]:
    """The fields that kernels/likelihood.hpp reads."""
    how, units = _how(plan), plan.planner.domain.units
    fields: dict[str, Any] = {"law_variance": how.noise.floor}
    if relative := how.noise.relative:
        fields |= {"law_share": relative.share, "law_floor": relative.floor}
    own: dict[str, Any] = {"spreads": 1 / output_model(plan.planner.domain).weights}
    if how.prior:
        forms = np.array([term.form for term in how.prior])
        lengths = np.hypot.reduce(forms * units.scale, axis=1, initial=0)
        fields["prior_forms"] = forms * units.scale / lengths[:, None]
        own |= {
            "prior_lengths": lengths,
            "prior_centres": forms @ units.offset,
            "priors": _priors_on_device(plan.gpu, how.prior),
        }
    with np.errstate(over="ignore"):
        return own | {name: np.asarray(array, dtype) for name, array in fields.items()}


def _constants(plan: DevicePlan) -> dict[str, int]:
    return {"law": int(_how(plan).noise.law), "n_priors": len(_how(plan).prior)}


def _kernel(plan: DevicePlan, written: Pass, task: str, outputs: Scaling, **more: int) -> Kernel:
    kernel = Kernel(plan.gpu, written, task, plan.planner.domain.units, outputs, **_constants(plan), **more)
    return kernel.given(**_likelihood(plan, written.dtype), max_iter=min(plan.planner.options.max_iter, MOST_STEPS))


def explorer(plan: DevicePlan) -> Kernel:
    own = plan.part(rough, Watch())
    return _kernel(plan, fit_pass(own.graph, FLOAT32), "Explorer", own.outputs).given(spreads=own.spreads)


def fitter(plan: DevicePlan) -> Kernel:
    return _kernel(plan, fit_pass(plan.standard_graph, FLOAT64), "Fitter", output_scaling(plan.planner.network))


def forward(plan: DevicePlan) -> Kernel:
    return forward_kernel(plan.planner.network, plan.gpu, "Forward", FLOAT64)


@cache
def sampler(dtype: DType, tempers: bool) -> Callable[[DevicePlan], Kernel]:
    def make(plan: DevicePlan) -> Kernel:
        outputs = output_scaling(plan.planner.network)
        return _kernel(plan, sampler_pass(plan.standard_graph, dtype), "Particle", outputs, tempers=int(tempers))

    return make


def _draws(plan: DevicePlan, own: Rough, n_keys: int) -> dict[str, Any]:
    """The fields of search/fit_starts.hpp."""
    network, points = plan.planner.network, _points(plan)
    affordable = max(pass_cost(network, FLOAT32) * network.n_inputs / 6, _FEWEST_KEY_VALUES) / n_keys
    points = points[:: max(len(points) >> int(np.log2(max(affordable, _FEWEST_DRAWS))), 1)]
    points = points[in_cells(points, _N_CELLS)].astype(FLOAT32)
    keys = unsimplified(own.graph)(points.reshape(-1, network.n_inputs), threads=1)[:, :n_keys]
    keys = np.asarray(keys, FLOAT32).reshape(*points.shape[:2], n_keys).transpose(0, 2, 1)
    return {"draw_points": points, "draw_keys": keys, "per_cell": len(points)}


def fit_rows(plan: DevicePlan) -> Module:
    """The kernels of kernels/fit_rows.hpp."""
    planner, how, own = plan.planner, _how(plan), plan.part(rough, Watch())
    network, domain, n_rough = planner.network, planner.domain, len(own.spreads)
    # A projection's first outputs spread most.
    n_keys = min(n_rough, network.n_inputs + _FURTHER_KEYS) if own.projection else n_rough
    constants = _constants(plan) | {"n_rough": n_rough, "n_keys": n_keys}
    inputs = np.array([term.input if np.count_nonzero(term.form) == 1 else network.n_inputs for term in how.prior])
    relative = how.noise.relative
    return Module(plan.gpu, fit_rows_source(network.n_inputs, network.n_outputs, constants)).given(
        **scalings(domain.units, own.outputs),
        **_likelihood(plan, FLOAT32) | {"spreads": own.spreads},
        **_draws(plan, own, n_keys),
        noise_floor=how.noise.floor,
        relative_share=relative and relative.share,
        relative_floor=relative and relative.floor,
        prior_inputs=inputs.astype(np.uint64),
        has_forms=np.any(inputs == network.n_inputs),
        level_starts=np.zeros(network.n_inputs + 1, np.uint64),
        output_spread=domain.total_variance,
        log_whitening_gain=0 if how.whitening is None else np.linalg.slogdet(how.whitening)[1],
        projection_blur=own.projection.blur if own.projection else 0,
        seed=np.uint64(planner.options.seed).astype(np.int64),
        has_restarts=planner.options.restarts is not None,
        units_are_guessed=domain.units_are_guessed,
        skips_nan=how.skips_nan,
    )


def linear_maps(plan: DevicePlan) -> tuple[dict[str, Any] | None, ...]:
    """For the kernel `project`: the fields that whiten a measurement, and those that then give its keys."""

    def fields(matrix: Floats, shift: Floats) -> dict[str, Any]:
        return {"projection": plan.gpu.upload(matrix.T), "shift": plan.gpu.upload(shift), "width": len(matrix)}

    whitening, own = _how(plan).whitening, plan.part(rough, Watch()).projection
    maps = (
        None if whitening is None else fields(whitening, np.zeros(len(whitening))),
        own and fields(own.matrix, own.shift),
    )
    plan.gpu.wait()
    return maps
