"""The section that holds a fit's cost. _native/plan/fit_parts.cpp reads it."""

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._fields import network_fields
from .._graph._layers import Layer, Scaling
from .._graph._network import Network, output_scaling
from .._problem._noise import Measurement
from .._problem._prior import PriorTerm
from .._support._arrays import frozen
from ._sections import Fields, optional, tagged_fields

# Where a plan of version 2 has a flag, this says that tagged fields come first.
_HAS_TAGS = -1


def _term_fields(term: PriorTerm) -> Fields:
    return [term.family, term.form, term.values, *(() if term.knots is None else (len(term.knots), term.knots))]


def noise_fields(network: Network, how: Measurement, total_variance: float) -> Fields:
    noise = how.noise
    tagged = tagged_fields(
        {
            "law": noise.law,
            "relative": [noise.relative.share, noise.relative.floor] if noise.relative else None,
            "log_whitening_gain": None if how.whitening is None else np.linalg.slogdet(how.whitening)[1],
            "shared": [*how.shared],
            "priors": [field for term in how.prior for field in _term_fields(term)],
        }
    )
    factors = frozen(noise.factors), frozen(noise.factors / output_scaling(network).scale[:, None])
    fields: Fields = [_HAS_TAGS, len(tagged), *tagged, how.has_validation, how.skips_nan, how.is_robust, total_variance]
    fields += [
        *optional(noise.shared_deviations),
        noise.floor,
        noise.factors.shape[1],
        *factors,
        how.whitening is not None,
    ]
    if how.whitening is not None:
        same = Scaling.identity(network.n_outputs)
        fields += network_fields([Layer(how.whitening, same.offset, IDENTITY, 0)], same, same)
    return fields
