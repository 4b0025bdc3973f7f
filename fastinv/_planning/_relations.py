"""The linear equations that all of the training data meets, such as the shares of a mixture adding up to 100."""

import numpy as np

from .._graph._network import Network, levels_of, per_network, summary_of
from .._support._arrays import Floats, frozen
from ._domain import spread_of

# A direction is a relation if the data spreads less than the first figure along it, in deviations of the inputs; or
# less than the second, where the rounding of the data's values explains that.
_EXACT, _ROUNDED = 0.002, 0.05
# Finding relations takes the cube of the inputs, and keeping them the square of their number in each step.
_MOST_INPUTS, MOST_RELATIONS = 512, 64
# Any k points lie in a plane of k - 1 dimensions, so only further ones show that the data does.
_SPARE_POINTS = 3
# In the span of fewer points, the answer to a row's own outputs is often that row.
_POINTS_FOR_SPAN = 64


@per_network
def data_relations(network: Network) -> Floats | None:
    """Rows r, in the user's units, for which r @ x is the same all over the data. Constant inputs are left out.

    None if the inputs or the relations are too many, so that only steps between the stand-ins are sure to keep them.
    """
    summary = summary_of(network)
    assert summary
    points, rounding = summary.stand_ins.points, summary.stand_ins.rounding
    spread = spread_of(points, 0.0)
    varies = spread > 0
    varies[list(levels_of(network))] = False
    count, most_dimensions = int(np.count_nonzero(varies)), len(points) - 1 - _SPARE_POINTS
    standard, steps = (points - points.mean(axis=0))[:, varies] / spread[varies], rounding[varies] / spread[varies]

    def holding(directions: Floats) -> Floats:
        """Of these unit columns."""
        allowed = np.clip(steps**2 @ directions**2 / 12, _EXACT**2, _ROUNDED**2)
        holds = np.mean((standard @ directions) ** 2, axis=0) < allowed
        relations = np.zeros((np.count_nonzero(holds), network.n_inputs))
        relations[:, varies] = directions.T[holds] / spread[varies]
        return frozen(relations)

    if count <= min(_MOST_INPUTS, most_dimensions + MOST_RELATIONS):
        found = holding(np.linalg.eigh(standard.T @ standard)[1])
        if count - most_dimensions <= len(found) <= MOST_RELATIONS:
            return found
    # Even a few rows show that their inputs add up.
    total = holding(spread[varies, None] / np.linalg.norm(spread[varies])) if count else np.empty((0, len(spread)))
    return total if len(total) or len(points) < _POINTS_FOR_SPAN else None
