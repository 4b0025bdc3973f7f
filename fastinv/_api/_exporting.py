"""What of an inverter goes into a plan file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph._network import Network, is_chain, levels_of
from .._planning._export import plan_bytes
from .._planning._planner import Planner
from .._planning._sections import Tagged
from .._problem._constraints import parse_constraints
from .._problem._cost import parse_metric
from .._problem._grid import parse_grid
from .._problem._noise import MEASUREMENT_ARGUMENTS, parse_measurement, whitened, whitens_whole_rows
from .._problem._options import Options
from .._problem._pose import parse_fixed
from .._problem._prior import differs_by_row
from .._problem._problem import Problem
from .._runtime._engine import Engine
from .._support._arrays import FLOAT32, FLOAT64
from .._support._watch import limit_for_core


def _fixed_settings(engine: Engine, planner: Planner) -> Tagged:
    network = engine.network
    # Inputs that are only named get their values with each request.
    unknown = np.full(network.n_inputs, np.nan)
    fixed = parse_fixed(engine.fixed, network, unknown)
    if any(values.ndim > 1 for values in fixed.values()):
        raise ValueError("a plan holds what all rows share; fixed values that differ by row go in the request")
    engine.require_method(bool(fixed))
    has_values = not any(np.may_share_memory(values, unknown) for values in fixed.values())
    held = fixed if has_values else {i: values[None] for i, values in fixed.items()}
    near = None if engine.options.max_changes is None and not engine.options.change else unknown
    planner.contradictions.require_none(Problem(1, np.empty((1, network.n_outputs)), near=near, fixed=held))
    values = np.concatenate([*fixed.values()], dtype=np.float64) if fixed and has_values else None
    return {"fixed_inputs": [*fixed], "fixed_values": values}


def _has_steps(options: Options, network: Network) -> bool:
    """Besides those of the categories."""
    return options.grid is not None and options.grid.is_stepped.sum() > len(levels_of(network))


def exported(engine: Engine, dtype: DTypeLike, fit: Mapping[str, Any] | None) -> bytes:
    network, bounds, options = engine.network, engine.bounds, engine.options
    if (kind := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise ValueError(f"the C interface takes float32 or float64, not {kind}")
    if options.is_discrete and kind != FLOAT64:
        raise ValueError("float32 cannot hold answers on steps or levels, or count changes exactly; export for float64")
    if unknown := set(fit or ()) - set(MEASUREMENT_ARGUMENTS):
        raise ValueError(f"fit may hold {', '.join(MEASUREMENT_ARGUMENTS)}, but not {min(unknown)!r}")
    plain = replace(options, cost=None, grid=parse_grid(None, network), max_changes=None, change=None, starts=None)
    plain = replace(plain, safeguards=None, gap=None)
    plain = replace(plain, constraints=parse_constraints(None, network), distance=parse_metric(None, network))
    planner, fitters = engine.planner(kind, kind), []
    if fit is not None:
        has_limits = options.change or options.max_changes is not None
        if has_limits or options.safeguards or _has_steps(options, network):
            raise ValueError(
                "a fit keeps to bounds, constraints and fixed inputs only; export it from an inverter with no more"
            )
        fitted, measurement = parse_measurement(network, None, **fit)
        if measurement.noise.is_by_row or differs_by_row(measurement.prior):
            raise ValueError("a plan holds what all rows share; noise and priors that differ by row go in the request")
        own = replace(plain, method="auto", tol=None, constraints=options.constraints)
        ways = [(fitted, measurement)] + (
            [whitened(network, measurement)] if whitens_whole_rows(network, measurement) else []
        )
        fitters = [Planner(net, bounds, own, FLOAT64, FLOAT64, how) for net, how in ways]
    only = replace(plain, method="closed_form")
    has_closed_form = is_chain(network) and not (levels_of(network) or options.safeguards)
    closed_form = Planner(network, bounds, only, kind, kind) if has_closed_form else None
    time_limit = limit_for_core(options.time_limit)
    return plan_bytes([planner, closed_form, *fitters], {"time_limit": time_limit, **_fixed_settings(engine, planner)})
