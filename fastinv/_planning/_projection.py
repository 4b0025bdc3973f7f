"""A narrower network for a fit's first search: the leading principal components of the outputs, in units of noise."""

from typing import NamedTuple

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._fields import network_fields
from .._graph._layers import Layer, Scaling
from .._graph._network import Body, Network, is_chain, layers_of, pass_cost, with_body
from .._graph._nodes import Graph
from .._graph._simplify import folded
from .._problem._noise import Law, Measurement, followed_by
from .._support._arrays import FLOAT32, Floats
from .._support._watch import Watch
from ._domain import Domain
from ._sections import Fields
from ._standardise import standard_body

# The length of what is left out, for all but the furthest draws: in deviations of the noise, or else as a share of the
# outputs' spread. More makes the search quicker, and leaves more of its ends to be fitted again.
_BLUR, _BLUR_SHARE = 1.0, 1e-3
# A projection up to so many times as wide is taken if it leaves out only this share of that.
_SHARP_WIDTH, _SHARP = 1.25, 0.01
# A channel whose signal is so many times the usual, in its own noise, is pinned. The search must weigh it down.
_MOST_WEIGHT = 30
_FEWEST_OUTPUTS, _DRAWS, _MOST_WIDTH = 16, 256, 96
# Of the whole network's cost, past which nothing is gained.
_WORTH_IT = 0.9


class Projection(NamedTuple):
    matrix: Floats
    shift: Floats
    body: Body  # from the standardised inputs to the components
    spreads: Floats
    blur: float


def _can_project(network: Network, how: Measurement) -> bool:
    """Each row must weigh its channels alike, and the last layer must be able to take the projection in."""
    noise = how.noise
    is_plain = noise.law == Law.NORMAL and not (how.skips_nan or how.is_robust or noise.factors.size)
    is_plain &= not noise.is_by_row if noise.deviations is not None else not (how.prior or how.has_validation)
    is_linear = not is_chain(network) or layers_of(network)[-1].activation == IDENTITY
    return is_plain and is_linear and network.n_outputs >= _FEWEST_OUTPUTS


def projection_of(
    domain: Domain, network: Network, how: Measurement, points: Floats, watch: Watch
) -> Projection | None:
    """`points` are standardised draws."""
    if not _can_project(network, how):
        return None
    watch.require_time(_DRAWS * (pass_cost(network, FLOAT32) + _DRAWS * network.n_outputs) / 1e9)
    is_known = (deviations := how.noise.deviations) is not None
    with np.errstate(all="ignore"):
        weights = 1.0 if deviations is None else 1 / np.sqrt(deviations**2 + how.noise.floor)
        y = domain.network(domain.units.outer(points[: 2 * _DRAWS]), threads=1) * weights
        centre = y.mean(axis=0)
    # float32 must hold the components, and tell the noise from their rounding.
    if not 1e-10 < np.abs(y - centre).max() < (1e5 if is_known else 1e10):
        return None
    signals = np.log(np.maximum(y.std(axis=0), 1))
    if is_known and signals.max() - signals.mean() > np.log(_MOST_WEIGHT):
        return None
    # The components come from one half of the draws, and the other half tells what they miss.
    seen, unseen = np.array_split(y - centre, 2)
    is_tall = len(seen) >= network.n_outputs
    vectors = np.linalg.eigh(seen.T @ seen if is_tall else seen @ seen.T)[1][:, ::-1][:, :_MOST_WIDTH]
    directions = vectors if is_tall else np.linalg.qr(seen.T @ vectors)[0]
    scores, squares = unseen @ directions, (unseen**2).sum(axis=1)
    blurs = np.sqrt(np.abs(np.quantile(squares[:, None] - np.cumsum(scores**2, axis=1), 0.95, axis=0)))
    enough = np.flatnonzero(blurs <= (_BLUR if is_known else _BLUR_SHARE * squares.mean() ** 0.5))
    if not len(enough) or (width := max(enough[0] + 1, network.n_inputs + 1)) > len(blurs):
        return None
    # With next to nothing left out, one step in float64 is often enough.
    sharp = np.flatnonzero(blurs[width - 1 : int(_SHARP_WIDTH * width)] <= _SHARP * blurs[width - 1])
    width += sharp[0] if len(sharp) else 0

    matrix, shift = np.ascontiguousarray(directions[:, :width].T * weights), -centre @ directions[:, :width]
    body = standard_body(narrow := followed_by(network, matrix, shift), domain.units)
    body = folded(body) if isinstance(body, Graph) else body
    if pass_cost(with_body(narrow, body), FLOAT32) > _WORTH_IT * pass_cost(network, FLOAT32):
        return None
    spreads = np.maximum(scores[:, :width].std(axis=0), 1e-9 * squares.mean() ** 0.5)
    return Projection(matrix, shift, body, spreads, blurs[width - 1])


def projection_fields(network: Network, own: Projection | None) -> Fields:
    if own is None:
        return [0]
    inputs, outputs, keys = map(Scaling.identity, (network.n_inputs, network.n_outputs, width := len(own.matrix)))
    of_outputs = network_fields([Layer(own.matrix, own.shift, IDENTITY, 0)], outputs, keys)
    return [width, own.blur, len(of_outputs), *of_outputs, 1 / own.spreads, *network_fields(own.body, inputs, keys)]
