"""A controller as the core reads it. _native/stages/control/problem.hpp explains a step's values."""

import numpy as np

from .._graph._fields import network_fields
from .._graph._inputs import input_gains
from .._graph._network import body_of, graph_of, input_scaling, output_scaling
from .._graph._structure import has_kinks
from .._graph._units import standard_units
from .._problem._control import ControlProblem
from .._support._arrays import Floats
from ._domain import Domain, mean_of, spread_of
from ._sections import Fields, tagged_fields


def _units(problem: ControlProblem) -> tuple[Floats, Floats, Floats]:
    """The inputs' centres and scales, and the outputs' scales."""
    network, domain = problem.network, Domain(problem.network, problem.box)
    centres, scales = domain.units.offset, domain.units.scale
    # With nothing else to go by, a scale is the move that changes the first layer's sums by 1.
    gains = input_gains(graph_of(network))
    is_guess = (scales == 1) & (standard_units(network).scale == 1) & (gains > 1e-100) & (gains < 1e100)
    scales = np.maximum(np.divide(1, gains, out=scales.copy(), where=is_guess), 1e-7 * np.abs(centres))
    spreads = np.maximum(spread_of(domain.outputs, 0.0), 1e-7 * np.abs(mean_of(domain.outputs)))
    scales[: problem.n_states] = np.maximum(scales[: problem.n_states], spreads[: problem.n_states])
    return centres, scales, np.where(spreads > 0, spreads, 1)


def controller_fields(problem: ControlProblem, max_iter: int, time_limit: float) -> Fields:
    network, n_states, controls = problem.network, problem.n_states, problem.controls
    extras = sorted({*problem.weights, *problem.limits} - {*range(n_states)})
    n, n_controls = n_states + len(controls), len(controls)
    places = dict(zip([*range(n_states), *extras], [*range(n_states), *range(n, n + len(extras))], strict=True))
    centres, scales, output_scales = _units(problem)
    width, by_step = n + len(extras) + n_controls, any(ends.shape[1] > 1 for ends in problem.limits.values())

    weights = np.zeros((2, width))
    weights[:, -n_controls:] = problem.move_costs
    for output, own in problem.weights.items():
        weights[:, places[output]] = own
    ends = np.full((2, problem.horizon if by_step else 1, width), [[[-np.inf]], [[np.inf]]])
    ends[..., n_states:n] = [[problem.box.low[controls]], [problem.box.high[controls]]]
    ends[..., -n_controls:] = problem.move_ends[:, None]
    for output, limit in problem.limits.items():
        ends[..., places[output]] = limit
    all_scales = np.concatenate([scales[:n_states], scales[controls], output_scales[extras], scales[controls]])
    return tagged_fields(
        {
            "network": network_fields(body_of(network), input_scaling(network), output_scaling(network)),
            "horizon": problem.horizon,
            "max_iter": max_iter,
            "time_limit": time_limit,
            "gives_change": problem.gives_change,
            "has_kinks": any(map(has_kinks, graph_of(network).nodes)),
            "n_states": n_states,
            "controls": [*controls],
            "known": [*problem.known],
            "extras": [*extras],
            "tracked": [places[output] for output in problem.weights],
            "values": [all_scales, *weights, centres[controls]],
            "ends": [by_step, *ends],
        }
    )
