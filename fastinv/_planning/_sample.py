"""Stand-ins for the training rows with their outputs, from which `several` starts."""

import numpy as np

from .._graph._network import Network, pass_cost, per_network, summary_of
from .._graph._stand_ins import Distances
from .._graph._units import standard_units
from .._problem._constraints import Constraints
from .._support._arrays import FLOAT64, Floats, frozen
from .._support._watch import Watch
from ._domain import Domain, spread_of
from ._sections import Fields

_FEWEST_ROWS, _MOST_ROWS = 256, 8192  # the second is TrainingSample::most
# In the units of `pass_cost`, and in stored values: about 20 ms and 4 MB.
_MOST_COST, _MOST_VALUES = 1e9, 2**19
# In radii of a stand-in. More spreads the inverses further, and leaves fewer starts.
_CLUMP = 0.8


@per_network
def _apart(network: Network) -> Floats:
    """Neighbouring rows give nearly the same blend. Such a clump would pass for dense data, so only its first stays."""
    summary = summary_of(network)
    assert summary
    points, radii = summary.stand_ins.points, summary.stand_ins.radii
    standard = standard_units(network).inner(points)
    is_close = Distances(standard)(standard) <= (_CLUMP * radii[:, None]) ** 2
    return frozen(points[~np.tril(is_close, -1).any(axis=1)])


def sample_fields(domain: Domain, constraints: Constraints, seed: int, watch: Watch) -> Fields:
    """Each array has a row for an input, an output or a constraint, since the core goes down the sample's columns."""
    network = domain.network
    if summary_of(network) is None:
        return [0]
    cost, width = pass_cost(network, FLOAT64), network.n_inputs + network.n_outputs + len(constraints)
    points = _apart(network)
    count = min(len(points), int(np.clip(min(_MOST_COST / cost, _MOST_VALUES / width), _FEWEST_ROWS, _MOST_ROWS)))
    watch.require_time(count * cost / 1e10)
    x = points[np.random.default_rng([seed, 5]).choice(len(points), count, replace=False)]
    values = np.hstack([network(x, threads=1), x @ constraints.matrix.T])
    if not (kept := np.isfinite(values).all(axis=1)).any():
        return [0]
    x, values = x[kept], values[kept]
    return [len(x), np.ascontiguousarray(x.T), np.ascontiguousarray(values.T), 1 / spread_of(values, np.inf)]
