"""Priors from SciPy's distributions, as the terms that _native/search/prior.hpp evaluates.

A term is a density of t = (form @ x - loc) / scale, with up to two shapes. A multivariate normal is one term for each
input, given those before it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from .._graph._network import Network, input_column, input_labels, levels_of
from .._support._arrays import Array, Floats, frozen, numbers
from ._alignment import in_row_order
from ._box import Box

# A term keeps its quantiles at these points of a standard normal, so that it can be drawn from.
DRAWN_AT = np.linspace(-4, 4, 65)
# A table's knots, likewise. Its curvature is a mean over so many on each side, so a kink or a step gets a finite one.
_TABULATED_AT, _WINDOW = np.linspace(-7, 7, 1025), 18
# In halves of the cost: a gap in a density, and the bend past which a cell is halved, up to so many times.
_GAP, _BEND, _HALVINGS = 200.0, 0.01, 5


class Family(IntEnum):
    """fastinv_prior_family"""

    NORMAL = 0
    LOGNORMAL = 1
    GAMMA = 2
    BETA = 3
    STUDENT = 4
    LOGUNIFORM = 5
    TABULATED = 6


# By SciPy's name: the family, and the two shapes that the distribution's own, if it has any, replace.
_FAMILIES = {
    "norm": (Family.NORMAL, -np.inf, np.inf),
    "halfnorm": (Family.NORMAL, 0, np.inf),
    "truncnorm": (Family.NORMAL, 0, 0),
    "lognorm": (Family.LOGNORMAL, 0, 0),
    "gamma": (Family.GAMMA, 0, 0),
    "expon": (Family.GAMMA, 1, 0),
    "beta": (Family.BETA, 0, 0),
    "uniform": (Family.BETA, 1, 1),
    "t": (Family.STUDENT, 0, 0),
    "cauchy": (Family.STUDENT, 1, 0),
    "loguniform": (Family.LOGUNIFORM, 0, 0),
    "reciprocal": (Family.LOGUNIFORM, 0, 0),
}


@dataclass(frozen=True, eq=False)
class PriorTerm:
    family: Family
    input: int  # its form has a 1 there, and otherwise reads only the inputs of earlier terms
    form: Floats
    values: Array  # loc, scale and the two shapes; or a row of those for each measurement
    support: tuple[Array, Array]
    quantiles: Floats | None = None  # of the form, unless its values come with each request
    knots: Floats | None = None  # rows of t, the cost, and the slope and the curvature of half of it

    @property
    def is_log_concave(self) -> bool:
        """Whatever its numbers are, if they come with each request."""
        if self.knots is not None:
            return bool(self.knots[:, 3].min() >= 0)
        shapes = self.values[..., 2 : 3 + (self.family == Family.BETA)]
        return self.family == Family.NORMAL or (
            self.family in (Family.GAMMA, Family.BETA) and bool(np.all(shapes >= 1))
        )

    def left_to_requests(self) -> "PriorTerm":
        everywhere = np.array(-np.inf), np.array(np.inf)
        return replace(self, values=np.full(4, np.nan), support=everywhere, quantiles=None)


Prior = tuple[PriorTerm, ...]


def values_of(prior: Prior) -> Array:
    return np.concatenate(np.broadcast_arrays(*(term.values for term in prior)), axis=-1)


def differs_by_row(prior: Prior) -> bool:
    return any(term.values.ndim > 1 for term in prior)


def within_supports(box: Box, prior: Prior) -> Box:
    if not prior:
        return box
    lows, highs = list(box.low.T), list(box.high.T)
    for term in prior:
        i, (least, most) = term.input, term.support
        lows[i], highs[i] = np.maximum(lows[i], least), np.minimum(highs[i], most)
    return Box(np.stack(np.broadcast_arrays(*lows), axis=-1), np.stack(np.broadcast_arrays(*highs), axis=-1))


def _quantiles(distribution: Any, at: Floats) -> Floats:
    """The upper half comes from its own tail, where 1 - p would lose its digits."""
    from scipy import special

    return np.concatenate([distribution.ppf(special.ndtr(at[at <= 0])), distribution.isf(special.ndtr(-at[at > 0]))])


def _differences(values: Floats, t: Floats, reach: int) -> Floats:
    """Central ones. Their integral gives back each jump, however uneven the knots are."""
    below, above = (np.clip(np.arange(len(t)) + step, 0, len(t) - 1) for step in (-reach, reach))
    return np.asarray((values[above] - values[below]) / (t[above] - t[below]))


def _knots(standard: Any, what: str) -> Floats:
    with np.errstate(all="ignore"):
        t = np.unique(_quantiles(standard, _TABULATED_AT))
        # At an end of the support the density may vanish, or have a pole.
        t = t[(standard.support()[0] < t) & (t < standard.support()[1])]
        t = t[np.diff(t, prepend=-np.inf) > 1e-10 * np.abs(t)]
        if len(t) < 3 or not np.isfinite(peak := standard.logpdf(t).max()):
            raise ValueError(f"{what} has no finite density to tabulate; check its parameters")
        # Quantiles pass over gaps and steps, so cells are halved where the cost is far from straight.
        for _ in range(_HALVINGS):
            fine = np.insert(t, np.arange(1, len(t)), (t[1:] + t[:-1]) / 2)
            half = np.fmin(peak - standard.logpdf(fine), _GAP)
            is_kept = np.ones(len(fine), bool)
            is_kept[1::2] = np.abs(np.diff(half, 2)[::2]) > _BEND
            t, half = fine[is_kept], half[is_kept]
    slope = _differences(half, t, 1)
    cost = np.concatenate([[0], np.cumsum(np.diff(t) * (slope[1:] + slope[:-1]))])
    return frozen(np.column_stack([t, cost - cost.min(), slope, _differences(slope, t, _WINDOW)]))


def _parameters(distribution: Any, what: str, n_rows: int | None, index: Any) -> list[Array]:
    """loc, scale and the shapes."""
    shapes = (distribution.dist.shapes or "").replace(",", " ").split()
    given = {"loc": 0, "scale": 1} | dict(zip([*shapes, "loc", "scale"], distribution.args, strict=False))
    given |= distribution.kwds
    parameters = []
    for name in ("loc", "scale", *shapes):
        own = numbers(in_row_order(index, given[name], what), what).astype(np.float64)
        if own.shape not in ((), (1,)) and (own.ndim > 1 or n_rows not in (None, len(own))):
            raise ValueError(f"the {name} of {what} has shape {own.shape}; pass one number, or one for each row")
        parameters.append(own.reshape(()) if own.size == 1 and n_rows != 1 else own)
    return parameters


def _univariate(distribution: Any, i: int, network: Network, n_rows: int | None, index: Any) -> PriorTerm:
    from scipy import stats

    what = f"the prior of {input_labels(network)[i]!r}"
    if isinstance(distribution, stats.rv_continuous) and not distribution.shapes:
        distribution = distribution()
    if not isinstance(kind := getattr(distribution, "dist", None), stats.rv_continuous):
        raise TypeError(f"{what} must be a frozen, continuous distribution, such as scipy.stats.norm(3, 1)")
    loc, scale, *shapes = _parameters(distribution, what, n_rows, index)
    with np.errstate(all="ignore"):
        support = tuple(map(np.asarray, kind.support(*shapes, loc, scale)))
    is_shared, knots = not support[0].ndim, None
    if is_shared and not (support[0] < support[1] and np.isfinite(loc + scale)):
        raise ValueError(f"{what} has impossible parameters, such as NaN or a scale that is not positive")
    if kind.name in _FAMILIES and type(kind) is type(getattr(stats, kind.name)):
        family, *usual = _FAMILIES[kind.name]
        pair: Sequence[Any] = [*shapes, *usual[len(shapes) :]]
    elif any(shape.ndim for shape in shapes):
        raise ValueError(f"only loc and scale of {what} may differ by row, unless it is one of {', '.join(_FAMILIES)}")
    else:
        family, pair, knots = Family.TABULATED, kind.support(*shapes), _knots(kind(*shapes), what)
    values = np.stack(np.broadcast_arrays(loc, scale, *pair), axis=-1)
    quantiles = _quantiles(distribution, DRAWN_AT).reshape(-1) if is_shared else None
    return PriorTerm(family, i, np.eye(1, network.n_inputs, i)[0], values, (support[0], support[1]), quantiles, knots)


def _conditionals(normal: Any, inputs: list[int], network: Network, shared: Sequence[int]) -> Iterator[PriorTerm]:
    """Shared inputs come first, so that their terms read no others, and count once for a group."""
    if normal.dim != len(inputs):
        raise ValueError(f"a multivariate normal prior has {normal.dim} dimensions, for {len(inputs)} inputs")
    order = np.argsort([i not in shared for i in inputs], kind="stable")
    try:
        root = np.linalg.cholesky(normal.cov[np.ix_(order, order)])
    except np.linalg.LinAlgError:
        raise ValueError("the prior's covariance is singular; state exact relations as constraints") from None
    inputs, scales, everywhere = [inputs[k] for k in order], np.diag(root), (np.array(-np.inf), np.array(np.inf))
    forms = np.zeros((len(inputs), network.n_inputs))
    forms[:, inputs] = np.tril(np.linalg.inv(root / scales), -1) + np.eye(len(inputs))
    for i, form, loc, scale in zip(inputs, forms, forms[:, inputs] @ normal.mean[order], scales, strict=True):
        yield PriorTerm(Family.NORMAL, i, form, np.array([loc, scale, *everywhere]), everywhere, loc + scale * DRAWN_AT)


def _is_multivariate_normal(distribution: Any) -> bool:
    """SciPy does not export the class."""
    return type(distribution).__name__ == "multivariate_normal_frozen"


def parse_prior(
    prior: Any, network: Network, shared: Sequence[int] = (), n_rows: int | None = None, index: Any = None
) -> Prior:
    """`index` has pandas' labels of the rows."""
    if prior is None:
        return ()
    numeric = [i for i in range(network.n_inputs) if i not in levels_of(network)]
    if _is_multivariate_normal(prior):
        prior = {tuple(numeric): prior}
    elif isinstance(prior, list | tuple) and len(prior) == network.n_inputs:
        prior = dict(enumerate(prior))
    elif not isinstance(prior, Mapping):
        raise TypeError("prior must be a dict of SciPy's distributions by input, or one multivariate_normal")
    terms: list[PriorTerm] = []
    for key, distribution in prior.items():
        keys = key if isinstance(key, tuple) else [key]
        inputs = [input_column(network, each, "prior") for each in keys]
        if distribution is None:
            continue
        for k, i in enumerate(inputs):
            if i not in numeric:
                raise ValueError(f"{input_labels(network)[i]!r} is a category, whose levels are equally likely")
            if i in inputs[:k] or any(term.input == i for term in terms):
                raise ValueError(f"{input_labels(network)[i]!r} has two priors")
        if _is_multivariate_normal(distribution):
            terms += _conditionals(distribution, inputs, network, shared)
        else:
            terms += [_univariate(distribution, i, network, n_rows, index) for i in inputs]
    if len({len(term.values) for term in terms if term.values.ndim > 1}) > 1:
        raise ValueError("the priors' parameters differ in length; give one for each row")
    return tuple(terms)
