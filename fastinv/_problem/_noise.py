"""How far measurements stray from the network's outputs: by their own noise, and by the network's error."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._graph._activations import IDENTITY
from .._graph._chains import SOFTMAX
from .._graph._heads import heads_with_outputs, link_of
from .._graph._layers import Layer, Scaling
from .._graph._network import (
    Network,
    graph_of,
    input_column,
    input_labels,
    input_rows,
    is_chain,
    layers_of,
    levels_of,
    output_scaling,
    with_body,
)
from .._graph._nodes import Affine, Dense, Head
from .._graph._structure import Builder, output_spans
from .._support._arrays import Array, Floats, frozen, numbers, per_column, require_finite
from .._support._frames import by_name, rows_like_columns
from ._alignment import aligned
from ._prior import Prior, parse_prior
from ._target_table import output_rows

MEASUREMENT_ARGUMENTS = ("noise", "validation", "skip_nan", "robust", "prior", "shared")
# Patterns of the network's error that are fitted in each row. The rest count as independent.
_MOST_PATTERNS = 24
# With more outputs, no matrix of outputs by outputs is formed from validation data, and more patterns are fitted.
_MANY_OUTPUTS, _PATTERNS_OF_MANY = 512, 64
# Of each output's error: a sample cannot show that some direction is free of it.
_LEAST_SHARE = 1e-4


class Law(IntEnum):
    """fastinv_noise_law"""

    NORMAL = 0
    POISSON = 1
    RELATIVE = 2


@dataclass(frozen=True, eq=False)
class Relative:
    share: Any
    floor: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return relative, (self.share, self.floor)


def relative(share: ArrayLike, floor: ArrayLike = 0.0) -> Relative:
    """Noise with the deviation `floor + share * |y|`, at the network's own output y. Each may be given by output.

    >>> net = fi.Network.from_arrays([[[1], [2]]], activations="identity")
    >>> fi.fit(net, [100, 200], noise=fi.relative(0.02, floor=0.1)).x_std.round(1)
    array([1.5])
    """
    return Relative(share, floor)


relative.__module__ = "fastinv"  # as pickles name it


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance is `diag(deviations^2 + floor) + factors @ factors.T`. A law replaces the deviations."""

    deviations: Array | None  # a vector, or one per row; None if unknown
    floor: Floats
    factors: Floats
    law: Law = Law.NORMAL
    relative: Relative | None = None  # with a vector in each field

    @property
    def is_by_row(self) -> bool:
        return self.deviations is not None and self.deviations.ndim > 1

    @property
    def shared_deviations(self) -> Array | None:
        return None if self.is_by_row else self.deviations

    def deviations_at(self, expected: Floats) -> Floats | None:
        """Under a law by which they follow the outputs."""
        if self.relative:
            return np.asarray(self.relative.floor + self.relative.share * np.abs(expected))
        return np.sqrt(np.maximum(expected, 0)) if self.law == Law.POISSON else None

    def whitening(self) -> Floats:
        assert self.deviations is not None
        covariance = np.diag(self.deviations**2 + self.floor) + self.factors @ self.factors.T
        sizes = np.sqrt(np.diag(covariance))
        # Each row mixes in only the outputs before it. The most precise come last, or their rounding would drown all.
        order = np.argsort(-sizes, kind="stable")
        root = np.linalg.cholesky((covariance / np.outer(sizes, sizes))[np.ix_(order, order)])
        return np.asarray(np.tril(np.linalg.inv(root))[:, np.argsort(order)] / sizes)


@dataclass(frozen=True, eq=False)
class Measurement:
    """How a fit treats what it is given."""

    noise: Noise
    whitening: Floats | None  # of the measurements, and then also the end of the network
    has_validation: bool
    skips_nan: bool
    is_robust: bool
    prior: Prior = ()
    shared: tuple[int, ...] = ()  # the inputs that the rows of a group have in common

    def without_rows(self) -> "Measurement":
        """What a plan may depend on."""
        noise = replace(self.noise, deviations=np.empty((0, 1))) if self.noise.is_by_row else self.noise
        prior = tuple(term if term.values.ndim == 1 else term.left_to_requests() for term in self.prior)
        return replace(self, noise=noise, prior=prior)


def _patterns(covariance: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of the correlations, rising, and their vectors in the outputs' units."""
    sizes = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2))
    return values, sizes[:, None] * vectors


def _is_covariance(matrix: Array) -> bool:
    if not (np.isfinite(matrix).all() and (np.diag(matrix) > 0).all()):
        return False
    is_symmetric = np.abs(matrix - matrix.T) <= 1e-6 * np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    return bool(is_symmetric.all() and _patterns(matrix)[0][0] > 1e-12)


def _checked_relative(noise: Relative, network: Network) -> Relative:
    width = network.n_outputs
    share, floor = (
        per_column(by_name(values, network.output_names, width, what, letters="yx"), width, what, "outputs")
        for values, what in ((noise.share, "the noise's share"), (noise.floor, "the noise's floor"))
    )
    if min(share.min(), floor.min()) < 0 or not np.all(share + floor > 0):
        raise ValueError("the noise's share and floor must not be negative, nor both zero")
    return Relative(share, floor)


def measurement_noise(noise: Any, network: Network, n_rows: int | None) -> Noise:
    """Without `n_rows`, deviations by row may have any number."""
    width = network.n_outputs
    none = Noise(None, np.zeros(width), np.empty((width, 0)))
    if noise is None:
        return none
    if isinstance(noise, Relative):
        return replace(none, law=Law.RELATIVE, relative=_checked_relative(noise, network))
    if isinstance(noise, str) and noise.isalpha():
        if noise.lower() != "poisson":
            raise ValueError(f"noise must be deviations, a covariance, 'poisson' or relative(...), not {noise!r}")
        return replace(none, law=Law.POISSON)
    given = numbers(by_name(noise, network.output_names, width, "noise", letters="yx"), "noise")
    rows = rows_like_columns(noise, network.output_names, width, "noise")
    if given.shape == (width, width) and width > 1 and _is_covariance(given[rows].astype(np.float64)):
        values, vectors = _patterns(given := given[rows].astype(np.float64))
        factors = (vectors * np.sqrt(values - values[0]))[:, values > (1 + 1e-9) * values[0]]
        return replace(none, deviations=np.sqrt(values[0] * np.diag(given)), factors=factors)
    if given.shape in ((), (1,), (width,)) or (given.shape == (1, width) and n_rows != 1):
        if not np.all((given > 0) & (given < np.inf)):
            raise ValueError(f"noise must be positive and finite, but holds {given.min()}")
        return replace(none, deviations=frozen(np.broadcast_to(given.reshape(-1), width)))
    n_rows = len(given) if n_rows is None else n_rows
    if given.shape in ((n_rows, width), (n_rows, 1)) or (width == 1 and given.shape == (n_rows,)):
        return replace(none, deviations=np.broadcast_to(given.reshape(len(given), -1), (len(given), width)))
    raise ValueError(
        f"noise has shape {given.shape}; pass one deviation, {width} of them, a row of them for each measurement, "
        f"or a symmetric, positive definite ({width}, {width}) covariance"
    )


def _errors_of(network: Network, validation: Any) -> Floats:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError(
            "validation must be a pair (inputs, true outputs), of points that the network was not trained on"
        )
    validation = aligned(network, inputs=validation[0], outputs=validation[1])
    x = input_rows(network, validation[0], "the validation inputs")[0]
    y = output_rows(validation[1], network, "the validation outputs")[0]
    if len(x) != len(y) or len(x) < 10:
        raise ValueError(f"validation has {len(x)} inputs and {len(y)} outputs; give the same number, 10 or more")
    errors = y - network(x.astype(np.float64))
    require_finite(errors, "the validation data")
    return np.asarray(errors)


def _leading_patterns(errors: Floats, sizes: Floats) -> Floats:
    """By subspace iteration. They are a projection of the errors, so what they leave over is a covariance too."""
    standard = errors / np.where(sizes > 0, sizes, 1)
    directions = np.random.default_rng(0).standard_normal((errors.shape[1], _PATTERNS_OF_MANY))
    for _ in range(4):
        directions = standard.T @ np.linalg.qr(standard @ directions)[0]
    return np.asarray(sizes[:, None] * directions / len(errors) ** 0.5)


def _takes_a_layer(network: Network) -> bool:
    """In a chain, none can follow a softmax."""
    return not is_chain(network) or link_of(network, 0) != SOFTMAX


def parse_noise(
    noise: Any, validation: Any, network: Network, n_rows: int | None, may_whiten: bool
) -> tuple[Noise, bool]:
    """Also tells whether one whitening serves every row, which is much faster than fitting the shared errors."""
    own = measurement_noise(noise, network, n_rows)
    is_shared = may_whiten and own.shared_deviations is not None and _takes_a_layer(network)
    if validation is None:
        return own, is_shared and own.factors.size > 0
    # Second moments, so a bias counts too.
    errors = _errors_of(network, validation)
    squares = np.mean(errors**2, axis=0)
    least = (_LEAST_SHARE + 1 / len(errors)) * squares
    if network.n_outputs > _MANY_OUTPUTS and not own.factors.size:
        patterns = _leading_patterns(errors, np.sqrt(squares))
        return replace(own, floor=least + squares - (patterns**2).sum(axis=1), factors=patterns), False
    values, vectors = _patterns(errors.T @ errors / len(errors) + np.diag(least))
    patterns = vectors * np.sqrt(np.maximum(values, 0))
    split = 0 if is_shared else max(0, len(values) - _MOST_PATTERNS)
    floor, factors = (patterns[:, :split] ** 2).sum(axis=1), np.hstack([own.factors, patterns[:, split:]])
    return replace(own, floor=floor, factors=factors), is_shared


def followed_by(network: Network, matrix: Floats, shift: Floats | float = 0) -> Network:
    scaling, unscaled = output_scaling(network), Scaling.identity(network.n_outputs)
    weights, bias = frozen(matrix * scaling.scale), frozen(matrix @ scaling.offset + shift)
    ends = Scaling.identity(len(matrix))
    if len(matrix) != network.n_outputs:
        network = replace(network, output_names=None)
    if is_chain(network):
        layers = layers_of(network)
        return with_body(network, (*layers, Layer(weights, bias, IDENTITY, len(layers))), ends)
    graph = graph_of(network)
    builder = Builder(graph.n_inputs, graph.nodes)
    pairs = zip(output_spans(builder, graph.heads, unscaled), heads_with_outputs(network), strict=True)
    last = builder.add(Affine(bias, tuple(Dense(span, 0, frozen(weights[:, own])) for span, (_, own) in pairs)))
    return with_body(network, builder.graph([Head(last, IDENTITY)]), ends)


def parse_shared(shared: Any, network: Network) -> tuple[int, ...]:
    keys = [] if shared is None else [shared] if isinstance(shared, str | int | np.integer) else shared
    inputs = sorted({input_column(network, key, "shared") for key in keys})
    if categories := [i for i in inputs if i in levels_of(network)]:
        raise ValueError(f"the category {input_labels(network)[categories[0]]!r} cannot be shared; fix it for each row")
    return tuple(inputs)


def parse_measurement(
    network: Network,
    n_rows: int | None,
    noise: Any = None,
    validation: Any = None,
    skip_nan: bool = False,
    robust: bool = False,
    prior: Any = None,
    shared: Any = None,
    index: Any = None,
) -> tuple[Network, Measurement]:
    """Also returns the network to fit. `index` has pandas' labels of the rows."""
    inputs = parse_shared(shared, network)
    terms = parse_prior(prior, network, inputs, n_rows, index)
    own, whitens = parse_noise(noise, validation, network, n_rows, not (skip_nan or robust))
    how = Measurement(own, None, validation is not None, bool(skip_nan), bool(robust), terms, inputs)
    return whitened(network, how) if whitens else (network, how)


def whitened(network: Network, how: Measurement) -> tuple[Network, Measurement]:
    network = followed_by(network, whitening := frozen(how.noise.whitening()))
    return network, replace(how, noise=measurement_noise(1.0, network, None), whitening=whitening, skips_nan=False)


def whitens_whole_rows(network: Network, how: Measurement) -> bool:
    """Whether only the gaps of other rows keep a given covariance from being whitened."""
    is_plain = not (how.has_validation or how.is_robust or how.shared)
    return how.skips_nan and is_plain and how.noise.factors.size > 0 and _takes_a_layer(network)
