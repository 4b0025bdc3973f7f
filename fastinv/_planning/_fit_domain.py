"""The domain for a fit, whose starts must not depend on the inputs' units."""

from dataclasses import dataclass

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._added_inputs import added_mask
from .._graph._inputs import has_jumps, input_gains
from .._graph._layers import Scaling
from .._graph._network import Network, graph_of, input_scaling, input_units, is_chain, per_network, summary_of
from .._graph._units import standard_units
from .._problem._box import Box
from .._support._arrays import Array, Floats, frozen
from .._support._lazy import cached_property
from ._domain import Domain, domain_of
from ._standardise import standard_layers

# Weights are a rough guide. They overrule the network's own scaling only if they put it this many times off.
_PLAINLY_OFF = 8
# In guessed scales: a wider box is a loose limit and not the inputs' range, and a far wider one says nothing.
_LOOSE, _AS_GOOD_AS_OPEN = 64, 1e15
# A graph's gains take a square of its inputs.
_MOST_INPUTS = 1024


@per_network
def _weighed_units(network: Network) -> tuple[Scaling, Floats]:
    """The centre and scale at which the first operations that bend are most alive, and the gain of each input."""
    n, usual = network.n_inputs, standard_units(network)
    centre, first = np.zeros(n), standard_layers(network, usual)[0] if is_chain(network) else None
    if first is None:
        gains = input_gains(graph_of(network)) if n <= _MOST_INPUTS else np.ones(n)
        gains = gains * usual.scale / np.abs(input_scaling(network).scale)
    else:
        gains = np.hypot.reduce(first.weights, axis=0, initial=0)
        gains /= np.sqrt(np.maximum(np.count_nonzero(first.weights, axis=0), 1))
    if first is not None and first.activation == IDENTITY:
        # Any start will do for a linear network.
        return usual, gains / usual.scale
    own = 1 / np.where((gains > 0) & (gains < np.inf), gains * n**0.5, 1)
    if first is not None and (far := np.median(np.abs(first.bias))) > _PLAINLY_OFF:
        shifts = np.linalg.lstsq(first.weights * own, -first.bias, rcond=1e-3)[0]
        if np.median(np.abs(first.bias + first.weights @ (own * shifts))) < far / 2:
            centre = own * shifts
    is_off = ((own > _PLAINLY_OFF) | (own < 1 / _PLAINLY_OFF)) & ~added_mask(network)
    scale = usual.scale * np.where(is_off, 2 ** np.round(np.log2(own)), 1)
    return Scaling(frozen(usual.outer(centre)), frozen(scale)), gains / usual.scale


@dataclass(frozen=True, eq=False)
class FitDomain(Domain):
    """For a network without data, whose weights and box must tell where its inputs lie."""

    @cached_property
    def _is_loose(self) -> Array:
        guess, gains = _weighed_units(self.network)
        with np.errstate(all="ignore"):
            widths = self._width / guess.scale
            is_wide = (widths > _LOOSE) & ((self._width * gains > _LOOSE) | (gains == 0))
        return np.asarray(is_wide & (widths < _AS_GOOD_AS_OPEN) & (not self.trusts_box))

    @cached_property
    def _is_range(self) -> Array:
        return np.asarray((self._width < _AS_GOOD_AS_OPEN * _weighed_units(self.network)[0].scale) & ~self._is_loose)

    @property
    def units_are_guessed(self) -> bool:
        """So only a row's own box says how far an input spreads."""
        return True

    @cached_property
    def units(self) -> Scaling:
        guess = _weighed_units(self.network)[0]
        # From the middle of its box, an optimum near zero would lose its digits.
        centre = np.clip(np.where(self._is_range, 0, guess.offset), self.box.low, self.box.high)
        scale = np.where(self._is_range & (self._width > 0), self._width / 12**0.5, guess.scale)
        if not is_chain(self.network) and has_jumps(graph_of(self.network)):
            # Units that round nothing, so that a search sees a value on the side of a jump where the network does.
            centre, scale = 0 * centre, 2 ** np.round(np.log2(scale))
        return Scaling(frozen(centre), frozen(scale))


@per_network
def _open_domain(network: Network) -> FitDomain:
    return FitDomain(network, domain_of(network, None).box)


def fit_domain_of(network: Network, bounds: Box | None) -> Domain:
    domain, own = domain_of(network, bounds), input_units(network)
    # A chain's scaling stands for its data. A graph's is as often the first operation of some formula.
    if summary_of(network) or (is_chain(network) and (own.offset.any() or (own.scale != 1).any())):
        return domain
    return _open_domain(domain.network) if bounds is None else FitDomain(domain.network, bounds)
