"""Plans for a network without its fixed inputs, where those are most of them.

Searches run on a smaller network, in which the fixed values are folded into biases. The prover gets them unfolded, as
constants, and accounts for their rounding. Tolerances and margins stay those of the whole network.
"""

from collections.abc import Mapping, Sized
from dataclasses import replace
from typing import cast

import numpy as np

from .._graph._constants import constants_folded, with_constant_inputs
from .._graph._network import (
    Network,
    category_mask,
    graph_of,
    input_scaling,
    is_chain,
    layers_of,
    pass_cost,
    summary_of,
    with_body,
    with_some_inputs,
)
from .._graph._nodes import Affine
from .._problem._box import Box
from .._problem._cost import Callback, Distance, Linear
from .._problem._grid import Grid
from .._problem._problem import Problem
from .._support._arrays import FLOAT32, Array, Floats, frozen
from .._support._containers import is_series
from ._domain import like_data
from ._planner import Planner

# So many inputs must be fixed, and this share of all. With fewer, a second plan costs one row more than it saves.
FEWEST_HELD, _LEAST_SHARE = 32, 0.5
# Below this cost of a pass, a lone row is solved in less time than the second check of its answer adds. The whole plan
# knows of equal bounds, though not of `fixed`, and so keeps up with those until twice this.
_LEAST_PASS_COST = 2**15
# With more inputs, the prover has no affine forms.
_MOST_SLOPES = 256


def is_worth_folding(network: Network, has_fixed: bool) -> bool:
    return network.n_inputs > _MOST_SLOPES or pass_cost(network, FLOAT32) >= _LEAST_PASS_COST * (1 if has_fixed else 2)


def is_worth_a_plan(network: Network, fixed: object) -> bool:
    """Whether the `fixed` of a single call names so many inputs that they may be folded."""
    has_many = (isinstance(fixed, Mapping) or is_series(fixed)) and len(cast(Sized, fixed)) >= FEWEST_HELD
    return has_many and is_worth_folding(network, True)


def _allows_folding(whole: Planner, problem: Problem) -> bool:
    options, has_near = whole.options, problem.near is not None
    # These read all inputs at once, or steer the free ones by the fixed.
    if options.safeguards or options.max_changes is not None or options.change or isinstance(options.cost, Callback):
        return False
    if isinstance(options.cost_of(has_near), Distance):
        return options.distance.whitening is None and options.gap is None
    return not (whole.shape or (whole.measurement and whole.measurement.shared))


def held_values(whole: Planner, problem: Problem, own_fixed: list[int]) -> Floats | None:
    """The values to fold, with NaN for the other inputs; or None. It never depends on the rows."""
    options, box, network = whole.options, whole.box.stated or whole.box, whole.network
    if problem.box or not whole.searches:
        return None
    values = np.where(box.low == box.high, box.low, np.nan)
    values[list(problem.fixed)] = np.nan
    shared = [i for i in own_fixed if i in problem.fixed and problem.fixed[i].ndim == 1]
    values[shared] = [problem.fixed[i].item() for i in shared]
    # Inputs that anything but the network reads stay.
    is_read = category_mask(network) | options.constraints.matrix.any(axis=0)
    is_read |= options.cost.prices != 0 if isinstance(options.cost, Linear) else False
    is_read |= options.grid.is_stepped if options.grid else False
    for term in whole.measurement.prior if whole.measurement else ():
        is_read |= term.form != 0
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(input_scaling(network).inner(values.astype(whole.dtype)))
    is_held = ~is_read & is_finite & (box.low <= values) & (values <= box.high)
    is_enough = max(FEWEST_HELD, _LEAST_SHARE * len(values)) <= is_held.sum() < len(values)
    return np.where(is_held, values, np.nan) if is_enough and _allows_folding(whole, problem) else None


def _folded(network: Network, values: Floats) -> Network:
    free = np.flatnonzero(np.isnan(values))
    graph = constants_folded(with_constant_inputs(graph_of(network), input_scaling(network).inner(values)))
    smaller = with_some_inputs(network, free, graph, like_data(network)[:, free] if summary_of(network) else None)
    first = graph.nodes[0]
    if not (is_chain(network) and isinstance(first, Affine) and len(first.blocks) == 1):
        return smaller
    layer, *others = layers_of(network)
    return with_body(smaller, (replace(layer, weights=frozen(layer.weights[:, free]), bias=first.bias), *others))


def _of_inputs(box: Box, free: Array) -> Box:
    barred = frozenset((int(np.searchsorted(free, i)), level) for i, level in box.barred)
    return Box(frozen(box.low[free]), frozen(box.high[free]), box.stated and _of_inputs(box.stated, free), barred)


class FoldedPlanner(Planner):
    def __init__(self, whole: Planner, values: Floats) -> None:
        self.values, self.free = values, (free := np.flatnonzero(np.isnan(values)))
        options, how, grid = whole.options, whole.measurement, whole.options.grid
        options = replace(
            options,
            tol=whole.tolerance.finest[: whole.network.n_outputs],
            constraints=replace(options.constraints, matrix=frozen(options.constraints.matrix[:, free])),
            cost=Linear(options.cost.prices[free]) if isinstance(options.cost, Linear) else options.cost,
            distance=replace(options.distance, gains=options.distance.gains[free]),
            grid=grid and Grid(grid.is_stepped[free], grid.numerators[free], grid.denominators[free]),
        )
        if how:
            terms = (
                replace(term, input=int(np.searchsorted(free, term.input)), form=term.form[free]) for term in how.prior
            )
            how = replace(how, prior=tuple(terms))
        # An answer holds the values in its own dtype.
        network = _folded(whole.network, values.astype(whole.dtype).astype(np.float64))
        box, dtype = _of_inputs(whole.box, free), whole.dtype
        tolerances = whole.output_sizes, whole.tolerance
        super().__init__(network, box, options, dtype, dtype, how, whole.count_threads(), tolerances)
        inner = input_scaling(whole.network).inner(values)
        self.bounded = with_body(network, with_constant_inputs(graph_of(whole.network), inner))

    def posed(self, problem: Problem) -> Problem:
        """From a problem for the whole network."""
        x0, near = (None if x is None else x[..., self.free] for x in (problem.x0, problem.near))
        places = enumerate(self.free.tolist()) if problem.fixed else ()
        fixed = {k: problem.fixed[i] for k, i in places if i in problem.fixed}
        return Problem(problem.n_rows, problem.wanted, None, x0, near, fixed, problem.deviations, problem.prior)

    def fill(self, whole: Array, own: Array, held: Floats | Array | float) -> None:
        """The last axis runs over the inputs."""
        whole[...] = held
        whole[..., self.free] = own
        if (is_missing := own != own).any():
            whole[is_missing.all(axis=-1)] = np.nan


def folded_planner(whole: Planner, values: Floats) -> FoldedPlanner:
    """The last one is kept with the whole plan."""
    last = whole.folded
    if not (isinstance(last, FoldedPlanner) and (last.values is values or last.values.tobytes() == values.tobytes())):
        last = whole.folded = FoldedPlanner(whole, values)
    return last
