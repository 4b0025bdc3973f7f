"""Plans the closed form: h[k-1] = pinv(W[k]) (activation^-1(h[k]) - b[k]), from the output down."""

import numpy as np

from ._activations import IDENTITY
from ._arrays import DType
from ._layers import Layer, Scaling
from ._svd import Factors

# Multiplying by an explicit pseudo-inverse misses by about eps times the condition number. Past these, by item
# size, the factors are applied in turn: up to twice the work, and a miss of about eps.
_WORST_EXPLICIT_CONDITION = {4: 500.0, 8: 1e4}


def _undo(factors: Factors, dtype: DType, ridge: float) -> list[Layer]:
    layer, rank = factors.layer, factors.rank(dtype)
    singular, left = factors.singular[:rank], factors.left[:rank]
    gains = 1 / (singular + ridge / singular)
    back = factors.right[:rank].T * gains
    if rank == 0 or singular[0] * gains.max() <= _WORST_EXPLICIT_CONDITION[dtype.itemsize]:
        return [Layer(back @ left, -back @ (left @ layer.bias), layer.activation, layer.index)]
    return [
        Layer(np.ascontiguousarray(left), -left @ layer.bias, layer.activation, layer.index),
        Layer(np.ascontiguousarray(back), np.zeros(len(back)), IDENTITY, layer.index),
    ]


def inverse_steps(layers: list[Factors], units: Scaling, dtype: DType, ridge: float) -> list[Layer]:
    """Steps for the core, each of which undoes its activation first. The last gives x in the user's units."""
    *steps, last = (step for factors in reversed(layers) for step in _undo(factors, dtype, ridge))
    return [*steps, Layer(last.weights * units.scale[:, None], units.outer(last.bias), last.activation, last.index)]
