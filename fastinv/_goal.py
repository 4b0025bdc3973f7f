"""What every stage of a plan is held to."""

from dataclasses import dataclass

from ._arrays import DType, Floats
from ._box import Box
from ._kernels import PackedNetwork


@dataclass(frozen=True, eq=False)
class Goal:
    """fastinv_goal"""

    dtype: DType
    network: PackedNetwork
    tol: Floats
    box: Box
