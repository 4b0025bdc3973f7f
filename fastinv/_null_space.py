"""Input directions that no output can see."""

import numpy as np
import scipy.linalg

from ._arrays import Floats
from ._domain import standard_units
from ._network import Network
from ._standardise import standard_layers
from ._svd import factorise


def null_space(net: Network) -> Floats:
    """Orthonormal columns `N`, of shape `(n_inputs, k)`, with `net(x + N @ c) == net(x)` for every `x` and `c`.

    They span the null space of the first layer, after folding leading linear layers into it.
    """
    units = standard_units(net)
    layers = standard_layers(net, units)
    factors = factorise(layers[0], is_last=len(layers) == 1, full=True)
    basis = factors.right[factors.rank() :].T
    if basis.size == 0 or np.all(units.scale == units.scale[0]):
        return basis.copy()
    # Sorted rows and pivoted columns keep each input accurate, however its unit compares with the others'.
    order = np.argsort(-units.scale)
    orthonormal = np.empty(basis.shape)
    orthonormal[order] = scipy.linalg.qr((basis * units.scale[:, None])[order], mode="economic", pivoting=True)[0]
    return orthonormal
