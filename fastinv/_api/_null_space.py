"""Input directions that no output can see."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from .._graph._inputs import linear_views
from .._graph._network import Network, input_rows, levels_of, output_column, require_network, require_numbers
from .._graph._nodes import Graph
from .._graph._units import standard_units
from .._planning._standardise import standard_body
from .._planning._svd import factorise
from .._problem._pose import parse_fixed
from .._support._arrays import Floats, require_finite


def _unseen_by(rows: Floats, rcond: float) -> Floats:
    """Each row counts alike, whatever its unit."""
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    rows = rows / np.where(sizes > 0, sizes, 1)
    rows = np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows
    return np.asarray(scipy.linalg.null_space(rows, rcond=rcond) if len(rows) else np.eye(rows.shape[1]))


def _local_freedom(net: Network, at: ArrayLike, outputs: Any, fixed: Any) -> Floats:
    """In standardised inputs."""
    rows = input_rows(net, at, "at")[0].astype(np.float64)
    if len(rows) != 1:
        raise ValueError(f"at has {len(rows)} rows; pass one point, since the number of directions varies")
    require_finite(rows, "at")
    keys = range(net.n_outputs) if outputs is None else np.atleast_1d(np.array(outputs, object))
    chosen = [output_column(net, key, "outputs") for key in keys]
    is_free = ~np.isin(np.arange(net.n_inputs), [*parse_fixed(fixed, net, rows[0]), *levels_of(net)])
    jacobian = (net.jacobian(rows[0]) * standard_units(net).scale)[chosen][:, is_free]
    if not np.isfinite(jacobian).all():
        raise ValueError("the network has no finite slopes at this point, which may lie outside a function's domain")
    free = _unseen_by(jacobian, 1e-10)
    basis = np.zeros((net.n_inputs, free.shape[1]))
    basis[is_free] = free
    return basis


def null_space(net: Network, *, at: ArrayLike | None = None, outputs: Any = None, fixed: Any = None) -> Floats:
    """Orthonormal columns `N`, of shape `(n_inputs, k)`, with `net(x + N @ c) == net(x)` for every `x` and `c`.

    They span the null space of the first layer, after folding leading linear layers into it. In a graph, that layer is
    all the weights that lead from the inputs to a function, a product or an output.

    Args:
        at: One point. The columns are then its local directions of freedom, which change no output to first order.
        outputs: With `at`, the names or positions of the outputs that matter.
        fixed: With `at`, the inputs that may not move. Categories never do.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> np.abs(fi.null_space(net)).round(2).tolist()
    [[0.89], [0.45]]
    """
    require_network(net)
    if at is None:
        require_numbers(net, "a null space without a point")
    units = standard_units(net)
    if at is not None:
        basis = _local_freedom(net, at, outputs, fixed)
    elif outputs is not None or fixed is not None:
        raise ValueError("outputs and fixed describe the freedom at a point; pass it as at")
    elif isinstance(body := standard_body(net, units), Graph):
        basis = _unseen_by(linear_views(body), 1e-13)
    else:
        factors = factorise(body[0], is_last=len(body) == 1, full=len(body[0].bias) < net.n_inputs)
        basis = factors.right[factors.rank() :].T
    if basis.size == 0 or np.all(units.scale == units.scale[0]):
        return basis.copy()
    # Sorted rows and pivoted columns keep each input accurate, however its unit compares with the others'.
    order = np.argsort(-units.scale)
    orthonormal = np.empty(basis.shape)
    orthonormal[order] = scipy.linalg.qr((basis * units.scale[:, None])[order], mode="economic", pivoting=True)[0]
    return orthonormal
