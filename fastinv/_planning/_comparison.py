"""How the searches compare a network's outputs with what is wanted."""

from dataclasses import dataclass

import numpy as np

from .._graph._chains import SOFTMAX
from .._graph._heads import before_links, heads_with_outputs, is_undone
from .._graph._layers import Layer
from .._graph._network import Network, graph_of, output_scaling
from .._support._arrays import Floats
from ._domain import Domain, mean_of, spread_of

# Float32 must hold its square.
_LEAST_WEIGHT = 1e-15


@dataclass(frozen=True, eq=False)
class Comparison:
    """What fastinv_model adds to the standardised network."""

    after_activation: bool
    weights: Floats
    centre: Floats


def compares_outputs(network: Network) -> bool:
    return not any(map(is_undone, graph_of(network).heads))


def _log_odds(sums: Floats) -> Floats:
    """Only the top class needs care: for the others, the rest is nearly the total."""
    from scipy.special import logsumexp

    is_top = np.arange(sums.shape[1]) == sums.argmax(axis=1)[:, None]
    log_shares = np.where(is_top, -np.inf, sums - logsumexp(sums, axis=1, keepdims=True))
    top = sums.max(axis=1, keepdims=True) - logsumexp(np.where(is_top, -np.inf, sums), axis=1, keepdims=True)
    return np.asarray(np.where(is_top, top, log_shares - np.log1p(-np.exp(log_shares))))


def compared_values(domain: Domain, x: Floats | None = None) -> Floats:
    """What the solver's residuals are taken of, at `x` or else at the domain's probes."""
    network = domain.network
    if compares_outputs(network):
        return output_scaling(network).inner(domain.outputs if x is None else network(x, threads=1))
    values = before_links(network)(domain.probes if x is None else x, threads=1)
    for head, outputs in heads_with_outputs(network):
        if head.link == SOFTMAX and is_undone(head):
            values[:, outputs] = _log_odds(values[:, outputs])
    return values


def root_model(domain: Domain, values: Floats, constraints: Layer) -> Comparison:
    """For finding inverses: every residual has unit spread."""
    after_activation, centre = compares_outputs(domain.network), mean_of(values)
    weights = 1 / spread_of(values, 1.0)
    weights[domain.network.n_outputs :] = 1 / np.linalg.norm(constraints.weights, axis=1)
    return Comparison(after_activation, weights, centre)


def output_model(domain: Domain, n_constraints: int = 0) -> Comparison:
    """For fitting: the values are the outputs, in the network's units."""
    values = np.nan_to_num(output_scaling(domain.network).inner(domain.outputs), posinf=0, neginf=0)
    values = np.pad(values, ((0, 0), (0, n_constraints)))
    return Comparison(True, 1 / spread_of(values, 1.0), mean_of(values))


def closest_model(domain: Domain, tol: Floats) -> Comparison:
    """For coming as close as possible: residuals are the user's misses, in units of tol."""
    weights = (
        np.concatenate([np.abs(output_scaling(domain.network).scale), np.ones(len(tol) - domain.network.n_outputs)])
        / tol
    )
    return Comparison(True, np.maximum(weights / weights.max(), _LEAST_WEIGHT), 0 * weights)
