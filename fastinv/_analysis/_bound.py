"""Proves that a network contracts every input beyond some distance from a centre.

For o(x) = V tanh(U x), with orthonormal columns in U and orthonormal rows in V, a unit vector s, y = U s and beta > 1:

    |o(beta s)|^2 <= sum tanh(beta y)^2 <= beta^2 sum tanh(y)^2 < beta^2

(Hoffmann's thesis, appendix C.4). Trained weights are far from orthonormal, so the guarantee does not rest on that. It
bounds the output by the activations' ranges or slopes, and then, with few inputs, tightens the bound on small boxes.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from .._graph._activations import IDENTITY, Activation
from .._graph._chains import chain_graph
from .._graph._layers import Layer, Scaling
from .._graph._network import (
    Network,
    layers_of,
    output_scaling,
    require_chain,
    require_numbers,
    with_body,
    with_dense_layers,
)
from .._planning._standardise import standard_layers
from .._proofs._curves import slope
from .._proofs._enclosure import Enclosure
from .._proofs._lowering import LoweredGraph
from .._support._arrays import Floats, per_column
from .._support._frames import by_name
from .._support._text_table import Report, Table
from ._sweep import centre_and_origin

# Far more than the rounding of a norm or an SVD.
_UP = 1 + 1e-9
_MOST_INPUTS, _HALVINGS = 6, 14
# Boxes times outputs times units, in each round. Boxes are not tried if fewer than this many fit.
_BOX_WORK, _FEWEST_BOXES = 2**19, 4


def _about(net: Network, centre: Floats, origin: Floats) -> list[Layer]:
    """Layers from x - centre to net(x) - origin. The last is linear, and sparse if it only rescales."""
    scaling = output_scaling(net)
    rescale = Layer(scipy.sparse.diags_array(scaling.scale), scaling.offset - origin, IDENTITY, len(layers_of(net)))
    return standard_layers(with_body(net, (*layers_of(net), rescale)), Scaling(centre, np.ones(net.n_inputs)))


def _run(layers: list[Layer], h: Floats) -> Floats:
    for layer in layers:
        if scipy.sparse.issparse(layer.weights):
            h = h * layer.weights.diagonal() + layer.bias
        else:
            h = Network.from_arrays([layer.weights], [layer.bias], [layer.activation.spec])(h)
    return h


def _singular_values(weights: Floats) -> Floats:
    is_diagonal = scipy.sparse.issparse(weights)
    return np.asarray(np.abs(weights.diagonal()) if is_diagonal else np.linalg.svd(weights, compute_uv=False))


def _from_orthonormal(columns: Floats) -> float:
    """|C'C - I|, without forming it. More columns than rows leave it an eigenvalue of -1."""
    return float(np.abs(_singular_values(columns) ** 2 - 1).max(initial=columns.shape[1] > columns.shape[0]))


def _steepest(activation: Activation) -> float:
    """A slope is largest at a bend, or far out."""
    if activation.name == "softmax":
        return 0.5
    points = np.clip(np.add.outer([*activation.shape.bends, -1e30, 1e30], [-1e-300, 1e-300]), -1e30, 1e30)
    return float(np.abs(slope(activation, points)).max())


def _by_norms(layers: list[Layer]) -> float:
    gains = [_UP * _singular_values(layer.weights).max() * _steepest(layer.activation) for layer in layers]
    gain, at_centre = np.prod(gains), np.linalg.norm(_run(layers, np.zeros(layers[0].weights.shape[1])))
    at_centre += 1e-13 * sum(np.linalg.norm(layer.bias) for layer in layers)
    bounds = [at_centre / (1 - gain) if gain < 1 else np.inf]
    for k, layer in enumerate(layers):
        shape, width = layer.activation.shape, len(layer.bias)
        if shape.high < np.inf:
            middle = np.linalg.norm(_run(layers[k + 1 :], np.full(width, (shape.low + shape.high) / 2)))
            bounds.append(middle + np.prod(gains[k + 1 :]) * (shape.high - shape.low) / 2 * width**0.5)
    return float(_UP * np.nanmin(bounds))


def _affordable_boxes(layers: list[Layer]) -> int:
    return _BOX_WORK // (len(layers[-1].bias) * sum(len(layer.bias) for layer in layers))


def _by_boxes(layers: list[Layer], outer: float) -> tuple[float, float]:
    """Returns a beta that is proved, and one at which some point does not contract."""
    *hidden, last = layers
    graph = LoweredGraph(chain_graph([*hidden, replace(last, weights=scipy.sparse.coo_array(last.weights).toarray())]))
    n, m, most_boxes = layers[0].weights.shape[1], len(last.bias), max(16, min(4096, _affordable_boxes(layers)))
    low, high, proved, witness = np.full((1, n), -outer), np.full((1, n), outer), 0.0, 0.0
    for turn in range(_HALVINGS * n):
        middle = (low + high) / 2
        is_cut = np.arange(n) == turn % n
        low, high = np.vstack([low, np.where(is_cut, middle, low)]), np.vstack([np.where(is_cut, middle, high), high])
        radii = np.linalg.norm(middle, axis=1)
        witness = radii[np.linalg.norm(_run(layers, middle), axis=1) >= radii].max(initial=witness)
        sides = Enclosure(graph, low.T, high.T).most(np.hstack([np.eye(m), -np.eye(m)])[..., None].repeat(len(low), 2))
        largest = _UP * np.linalg.norm(np.maximum(sides[:m], sides[m:]), axis=0)
        # Every point of a box that lies further out than this contracts.
        reach = np.fmin(np.minimum(_UP * np.linalg.norm(np.maximum(-low, high), axis=1), outer), largest)
        is_open = (reach > max(proved, witness)) & (_UP * reach >= np.linalg.norm(np.clip(0, low, high), axis=1))
        order = np.flatnonzero(is_open)[np.argsort(-reach[is_open])]
        proved, kept = reach[order[most_boxes:]].max(initial=proved), order[:most_boxes]
        low, high = low[kept], high[kept]
        if not len(kept):
            break
    return float(reach[kept].max(initial=max(proved, witness))), float(witness)


@dataclass(frozen=True, eq=False, repr=False)
class ContractionBound(Report):
    """Attributes:
    beta: Proved: every input further than this from the centre has an output that is nearer. Infinite if unproved.
    beta_from_norms: The same, from norms and ranges alone.
    witness: A distance at which some input was found not to contract, so that no proof can go below it.
    assumptions: How far the network is from those of the bound chain; each should be zero.
    """

    beta: float
    beta_from_norms: float
    witness: float
    assumptions: Table
    _layers: list[Layer]
    _input_names: tuple[str, ...] | None = None

    def chain(self, direction: ArrayLike, beta: float) -> Table:
        """The terms of the bound chain for one direction, and whether each is at least the one before."""
        if len(self._layers) != 2 or self._layers[0].activation.name != "tanh":
            raise ValueError("the bound chain is about one hidden tanh layer and a linear output")
        width = self._layers[0].weights.shape[1]
        ray = per_column(by_name(direction, self._input_names, width, "direction"), width, "direction", "inputs")
        if not ray.any():
            raise ValueError("the direction is zero, so it points nowhere")
        y = self._layers[0].weights @ (ray := ray / np.linalg.norm(ray))
        terms = {
            "|o(beta s)|^2": np.sum(_run(self._layers, beta * ray) ** 2),
            "sum tanh(beta y)^2": np.sum(np.tanh(beta * y) ** 2),
            "beta^2 sum tanh(y)^2": beta**2 * np.sum(np.tanh(y) ** 2),
            "beta^2": float(beta) ** 2,
        }
        values = np.array(list(terms.values()))
        return Table.of(
            {"term": list(terms), "value": values, "holds": [None, *(values[:-1] <= (1 + 1e-12) * values[1:])]}
        )

    def _sections(self) -> list[str | Table]:
        proved = f"Proved: the network contracts for every beta above {self.beta:.6g}."
        return [
            proved if self.beta < np.inf else "No contraction could be proved.",
            f"Norms alone give {self.beta_from_norms:.6g}, and no proof can go below {self.witness:.6g}.",
            self.assumptions,
        ]


def _assumptions(layers: list[Layer]) -> Table:
    first, last = layers[0].weights, layers[-1].weights
    departures = {
        "one hidden tanh layer: 1 if not": float(len(layers) != 2 or layers[0].activation.name != "tanh"),
        "orthonormal columns first: |U'U - I|": _from_orthonormal(first),
        "orthonormal rows last: |VV' - I|": _from_orthonormal(last.T),
        "no biases: the largest |b|": max(float(np.linalg.norm(layer.bias)) for layer in layers),
    }
    return Table.of({"assumption": list(departures), "departure": list(departures.values())})


def contraction_bound(net: Network, *, centre: ArrayLike | None = None) -> ContractionBound:
    """Proves `|net(beta * s)| < beta` for every direction s and every beta above `.beta`, for any chain's weights.

    `centre` is as for `contraction_sweep`.

    >>> net = fi.Network.from_arrays([[[2]]], activations="tanh")
    >>> round(fi.contraction_bound(net).beta)
    1
    """
    require_numbers(net, "contraction_bound")
    require_chain(net := with_dense_layers(net), "contraction_bound")
    layers = _about(net, *centre_and_origin(net, centre))
    with np.errstate(all="ignore"):
        beta = outer = _by_norms(layers)
        witness = 0.0
        if (
            0 < outer < np.inf
            and net.n_inputs <= _MOST_INPUTS
            and _affordable_boxes(layers) >= _FEWEST_BOXES
            and all(layer.activation.name != "softmax" for layer in layers)
        ):
            beta, witness = _by_boxes(layers, outer)
    return ContractionBound(beta, outer, witness, _assumptions(layers), layers, net.input_names)
