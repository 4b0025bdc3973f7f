"""Everything that is worked out once per network, options and dtype."""

from dataclasses import dataclass

from ._arrays import FLOAT64, DType, Floats
from ._closed_form import inverse_steps
from ._domain import domain_of
from ._kernels import PackedNetwork, Stage
from ._network import Network
from ._standardise import standard_layers
from ._svd import factorise_all


@dataclass(frozen=True, eq=False)
class Goal:
    dtype: DType
    network: PackedNetwork
    tol: Floats


class Plan:
    def __init__(self, network: Network, dtype: DType, tol: Floats | None, ridge: float, verify: bool) -> None:
        domain = domain_of(network)
        self.tol = domain.default_tol(dtype) if tol is None else tol
        factors = network._remember("svd", lambda: factorise_all(standard_layers(network, domain.units)))
        goal = Goal(dtype, network._packed(FLOAT64), self.tol)
        self.stage = Stage.closed_form(goal, inverse_steps(factors, domain.units, dtype, ridge))
        self.row_cost = network._row_cost(dtype) + verify * network._row_cost(FLOAT64)
