"""Which plans search by gradients, where Jacobians would cost too much. The network's shape and the options decide."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .._graph._network import Network, pass_cost
from .._problem._box import Box
from .._problem._cost import Extreme
from .._problem._options import Options
from .._support._arrays import FLOAT32

# A Jacobian takes a pass for each direction, and a search by gradients a few hundred in all. It wins from so many
# directions on. With many outputs of a costly network, it does so from fewer inputs.
_MANY_DIRECTIONS, _SOME_DIRECTIONS, _COSTLY_PASS = 96, 12, 2e6
# In the units of `pass_cost`: a Jacobian and its factors. Up to this, the rows that gradients miss get every stage.
_AFFORDABLE_STEP = 2e7
# A Jacobian with more entries is never formed. More lets it finish larger problems, and takes 50 bytes for each.
_MOST_ENTRIES = 2**20
# From so many inputs on, an extreme is found by gradients, and steps are met by diving and not by branching.
_MANY_INPUTS, _MANY_STEPPED = 256, 128
# Up to this cost of a Jacobian, an extreme keeps the multistart, whose hundreds of starts end about 1% higher on kinks.
_QUICK_JACOBIAN = 3e5


class Jacobians(IntEnum):
    """When the search for a root or a closest point forms them, as in _native/plan/settings.hpp."""

    ALWAYS = 0
    AFTER_GRADIENTS = 1
    TO_FINISH = 2
    NEVER = 3


@dataclass(frozen=True)
class Methods:
    jacobians: Jacobians
    descends_by_gradients: bool
    dives: bool

    @property
    def avoids_jacobians(self) -> bool:
        """Then it has no tables of starts, and nothing to rehearse."""
        return self.jacobians >= Jacobians.TO_FINISH


def methods_for(network: Network, box: Box, options: Options) -> Methods:
    is_free, cost = box.low < box.high, pass_cost(network, FLOAT32)
    n_free, entries = int(np.count_nonzero(is_free)), network.n_inputs * network.n_outputs
    directions = min(n_free, network.n_outputs)
    n_stepped = int(np.count_nonzero(is_free & options.grid.is_stepped)) if options.grid else 0
    dives = n_stepped >= _MANY_STEPPED and options.max_changes is None and not options.safeguards
    is_wide = n_free >= _MANY_INPUTS and directions * cost > _QUICK_JACOBIAN
    is_wide_extreme = is_wide and isinstance(options.cost, Extreme)
    seldom = Jacobians.NEVER if entries > _MOST_ENTRIES else Jacobians.TO_FINISH
    if dives or (directions >= _MANY_DIRECTIONS and directions * (cost + entries) > _AFFORDABLE_STEP):
        return Methods(seldom, True, dives)
    # Few inputs make small quadratic programs, and many outputs leave few valleys that look like a root's.
    if cost > _COSTLY_PASS and network.n_outputs >= _MANY_DIRECTIONS and n_free >= _SOME_DIRECTIONS:
        return Methods(seldom, False, False)
    if is_wide_extreme or directions >= _MANY_DIRECTIONS:
        return Methods(Jacobians.AFTER_GRADIENTS, is_wide_extreme, False)
    return Methods(Jacobians.ALWAYS, False, False)
