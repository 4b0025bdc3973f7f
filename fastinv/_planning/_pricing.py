"""A cost as the core takes it: fastinv_cost on standardised inputs, then what gives its value in the user's units."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from .._graph._heads import link_of
from .._graph._layers import Scaling
from .._graph._network import Network, category_mask, graph_of, output_scaling
from .._graph._structure import has_kinks, is_piecewise_linear
from .._problem._cost import Callback, Cost, Distance, Extreme, Linear
from .._support._arrays import Floats, frozen
from ._sections import Fields, optional

# In the order of the core's Objective.
OBJECTIVES = (type(None), Distance, Linear, Extreme, Callback)
_NO_ROWS = np.empty((0, 0))
# A category's weight in a distance, against that of a number.
_HELD = 1e-3
# With more heads than this, their ranges meet in so many creases that the descent for kinks is quicker.
_FEW_HEADS = 3
# From this many layers with kinks on, a piecewise linear network has so many facets that it counts as folded.
_FOLDING_LAYERS = 3


class _Surface(IntEnum):
    """The core's fastinv_surface."""

    SMOOTH = 0
    KINKED = 1
    FACETED = 2
    FOLDED = 3


def _descent_fields(
    weights: Floats, rows: Floats = _NO_ROWS, output: int = 0, sign: float = 1, floor: float = -np.inf
) -> Fields:
    return [weights, len(rows), rows, output, sign, floor]


def _distance_fields(cost: Distance, units: Scaling) -> Fields:
    gains = cost.gains * units.scale
    if cost.is_l1:
        return [*_descent_fields(gains, floor=0), *optional()]
    if cost.whitening is None:
        # A free input still needs a little stiffness, or its steps would have no length.
        return [*_descent_fields(np.maximum(gains**2, 1e-8 * (gains**2)[gains > 0].min()), floor=0), *optional()]
    _, singular, directions = np.linalg.svd(cost.whitening)
    rows = np.sqrt(singular**2 - singular[-1] ** 2)[:-1, None] * directions[:-1] * gains
    return [*_descent_fields((singular[-1] * gains) ** 2, frozen(rows), floor=0), *optional(frozen(cost.whitening))]


def _extreme_fields(cost: Extreme, network: Network) -> Fields:
    sign = cost.sign * np.sign(output_scaling(network).scale[cost.output])
    # The core looks before the link, where a clip that has reached its end would go on for ever.
    link = link_of(network, cost.output).shape
    floor = min(sign * link.low, sign * link.high) if link.is_piecewise_linear else -np.inf
    return [*_descent_fields(np.ones(network.n_inputs), output=cost.output, sign=sign, floor=floor), cost.sign]


def _surface(cost: Cost, network: Network) -> _Surface:
    """Links do not count, since the descent looks before them."""
    if isinstance(cost, Callback):
        return _Surface.KINKED
    graph = graph_of(network)
    n_kinked = sum(map(has_kinks, graph.nodes))
    if not n_kinked:
        return _Surface.SMOOTH if len(graph.heads) <= _FEW_HEADS else _Surface.KINKED
    if not all(map(is_piecewise_linear, graph.nodes)):
        return _Surface.KINKED
    return _Surface.FOLDED if n_kinked >= _FOLDING_LAYERS else _Surface.FACETED


def cost_fields(cost: Cost, network: Network, units: Scaling, holds_categories: bool) -> Fields:
    if isinstance(cost, Distance) and holds_categories:
        # What their positions add must not blunt the descent's test of convergence.
        units = Scaling(units.offset, units.scale * np.where(category_mask(network), _HELD, 1))
    return [_surface(cost, network).value, *_fields_of_kind(cost, network, units)]


def _fields_of_kind(cost: Cost, network: Network, units: Scaling) -> Fields:
    if isinstance(cost, Distance):
        return _distance_fields(cost, units)
    if isinstance(cost, Extreme):
        return _extreme_fields(cost, network)
    if isinstance(cost, Linear):
        return [*_descent_fields(cost.prices * units.scale), cost.prices]
    return _descent_fields(np.ones(network.n_inputs))


def shared_cost(cost: Cost | None, network: Network) -> Callable[[Floats], Floats] | None:
    """The cost of points, if it is the same for every row."""
    if isinstance(cost, Extreme):
        return lambda x: cost.sign * network(x, threads=1)[:, cost.output]
    if isinstance(cost, Linear):
        return lambda x: (x * cost.prices).sum(axis=1)
    return (lambda x: cost(x)[0]) if isinstance(cost, Callback) else None
