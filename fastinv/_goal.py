"""What every stage of a plan is held to."""

from dataclasses import dataclass

from ._arrays import DType, Floats
from ._box import Box
from ._constraints import Constraints
from ._kernels import PackedNetwork


@dataclass(frozen=True, eq=False)
class Goal:
    """fastinv_goal"""

    dtype: DType
    network: PackedNetwork
    tol: Floats  # the outputs', then the constraints'
    box: Box
    constraints: Constraints
