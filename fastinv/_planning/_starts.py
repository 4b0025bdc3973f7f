"""Tables of starting points. Their size depends on the network alone: a row's answer must not depend on its batch."""

import math
from collections.abc import Callable

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._added_inputs import open_mask
from .._graph._layers import Layer
from .._graph._network import category_mask, pass_cost, summary_of
from .._problem._prior import DRAWN_AT, Prior
from .._support._arrays import FLOAT32, Floats
from .._support._watch import Watch
from ._comparison import Comparison
from ._domain import Domain, like_data, mean_of, spread_of
from ._svd import svd

# The principal components by which a target finds its starts. More find nearer ones, and slow the look-up.
_MOST_KEYS = 8
# A start keeps a Jacobian of up to this size, which ranks it better and leaves room for fewer starts.
_MOST_JACOBIAN_ENTRIES = 4096
# In the units of `_threads`, and in stored values: about 1.5 ms and 4 MB, then 0.4 s and 40 MB.
_SMALL = 8e7, 2**20
_LARGE = 2e10, 10 * 2**20
_FIT = 1e10, 2**23
# A generous figure for drawing points, which cannot be interrupted.
_SECONDS_PER_VALUE = 1e-7
# Spread starts are picked among this many points or more. More lie further apart, and delay a first call.
_SAMPLE = 512
# The other draws of a fit serve measurements that overrule the prior.
_FROM_PRIOR = 0.75
# The share of the data's range by which a start keeps away from its corners.
_OFF_CORNER = 0.02


def stores_jacobians(domain: Domain) -> bool:
    return domain.network.n_inputs * domain.network.n_outputs <= _MOST_JACOBIAN_ENTRIES


def _size(domain: Domain, budget: tuple[float, int], least: int, most: int) -> int:
    n, m = domain.network.n_inputs, domain.network.n_outputs
    with_jacobians = stores_jacobians(domain)
    cost = pass_cost(domain.network, FLOAT32) * (1 + with_jacobians * min(n, m)) + 500 * n + 5000
    affordable = min(max(least, budget[0] / cost), budget[1] / (n + m + with_jacobians * n * m), most)
    return 1 << max(4, int(math.log2(affordable)))


def table_keys(values: Floats, model: Comparison) -> Layer:
    """The leading principal components, whitened: outputs that move together should count once."""
    centre = mean_of(values)
    with np.errstate(over="ignore", invalid="ignore"):
        deviations = np.nan_to_num((values - centre) * model.weights, posinf=0, neginf=0).clip(-1e100, 1e100)
    _, singular, directions = svd(deviations / len(values) ** 0.5)
    gains = 1 / np.hypot(singular, 0.03 * max(singular[0], 1))
    weights = np.ascontiguousarray((directions * gains[:, None] * model.weights)[:_MOST_KEYS])
    return Layer(weights, -weights @ centre, IDENTITY, 0)


def _from_data(domain: Domain, random: np.random.Generator, count: int, noise: float) -> Floats:
    """Stand-ins for the training rows, then noisy points like the data if there are too few."""
    summary = summary_of(domain.network)
    assert summary
    own = summary.stand_ins.points
    order = np.resize(random.choice(len(own), min(count, len(own)), replace=False), count)
    points = domain.units.inner(np.vstack([own[order[: len(own)]], like_data(domain.network)[order[len(own) :]]]))
    points[len(own) :] += noise * random.standard_normal(points[len(own) :].shape, np.float32)
    return points


def _from_box(domain: Domain, random: np.random.Generator, count: int) -> Floats:
    box, points = domain.standard_box, domain.sample(random, count)
    n_free = int(np.count_nonzero(box.low < box.high))
    # Extremes lie at corners, and may be all that a mostly dead network shows.
    corners = min(count // 32, 4 * 2 ** min(n_free, 20))
    points[:corners] *= np.where(box.high - box.low < 100, 1e3, 4)
    # With many inputs, uniform points saturate the units.
    shrunk = count // 2 if n_free > 16 else count // 16
    points[count - shrunk :] *= 10 ** -random.uniform(0, 1.5, (shrunk, 1))
    return points


def off_corners(domain: Domain, points: Floats) -> Floats:
    """Standardised points of the box. A corner of the data's range is often a training row, so those there move in."""
    if (summary := summary_of(domain.network)) is None:
        return points
    least, most = domain.units.inner(summary.columns.least), domain.units.inner(summary.columns.most)
    is_number = ~(category_mask(domain.network) | open_mask(domain.network))
    at_corners = np.arange(len(points))
    for i in np.flatnonzero(is_number):
        values = points[at_corners, i]
        if not len(at_corners := at_corners[(values == least[i]) | (values == most[i])]):
            return points
    points[at_corners] += is_number * _OFF_CORNER * (least + most - 2 * points[at_corners])
    points[at_corners] = np.clip(points[at_corners], domain.standard_box.low, domain.standard_box.high)
    return points


def _inside(domain: Domain, points: Floats) -> Floats:
    box = domain.standard_box
    return np.ascontiguousarray(domain.with_outputs(off_corners(domain, np.clip(points, box.low, box.high))))


def small_table_size(domain: Domain) -> int:
    return _size(domain, _SMALL, 128, 4096)


def small_table(domain: Domain, seed: int) -> Floats:
    """Cheap enough to build for a single target."""
    random, count = np.random.default_rng([seed, 1]), small_table_size(domain)
    points = _from_data(domain, random, count, 0.2) if summary_of(domain.network) else _from_box(domain, random, count)
    return _inside(domain, points)


def fit_table(domain: Domain, seed: int, prior: Prior) -> Floats:
    """A costly network gets more, since a better start saves it more than the draws cost."""
    network = domain.network
    cost = pass_cost(network, FLOAT32)
    worthwhile = min(max(cost / 16, 2048), 16384, _FIT[0] / cost, _FIT[1] / (network.n_inputs + network.n_outputs))
    return prior_points(domain, prior, np.random.default_rng([seed, 4]), 1 << max(6, int(math.log2(worthwhile))))


def prior_points(domain: Domain, prior: Prior, random: np.random.Generator, count: int) -> Floats:
    """Typical points in no order. In most of them, the inputs that have a prior are drawn from it."""
    points = random.permutation(typical_points(domain, random, count))
    if not prior:
        return points
    x, is_drawn = domain.units.outer(points), random.random(count) < _FROM_PRIOR
    for term in prior:
        if term.quantiles is not None:
            i = term.input
            drawn = np.interp(random.standard_normal(count), DRAWN_AT, term.quantiles) - (x @ term.form - x[:, i])
            x[:, i] = np.where(is_drawn & (domain.box.low[i] <= drawn) & (drawn <= domain.box.high[i]), drawn, x[:, i])
    return _inside(domain, domain.units.inner(x))


def typical_points(domain: Domain, random: np.random.Generator, count: int) -> Floats:
    """Standardised points of the box: near the data, if there is any, and elsewhere."""
    points = _from_box(domain, random, count)
    if summary_of(domain.network):
        points[1::2] = _from_data(domain, random, count // 2, 0) + random.normal(0, 0.3, points[1::2].shape)
    return _inside(domain, points)


def large_table(domain: Domain, seed: int, hard: Floats | None, watch: Watch) -> Floats:
    """For the rows that the small table failed. Most of it surrounds `hard`: inputs whose outputs it failed too."""
    random = np.random.default_rng([seed, 2])
    # Only a quarter of the points cover the whole of a loose box.
    count = _size(domain, _LARGE, 1024, 2**18 if hard is not None else 2**15 if domain.has_loose_input else 2**13)
    watch.require_time(_SECONDS_PER_VALUE * count * domain.network.n_inputs)
    points = typical_points(domain, random, count if hard is None else count // 4)
    if hard is not None:
        box = domain.standard_box
        focused = hard[random.integers(len(hard), size=count - len(points))]
        focused += 0.25 * random.standard_normal(focused.shape, np.float32)
        # Mirrored at the bounds, where they would otherwise pile up.
        inside = np.clip(focused, box.low, box.high)
        points = np.concatenate([points, 2 * inside - focused])
    return _inside(domain, points)


def spread_starts(
    domain: Domain, seed: int, count: int, cost_of: Callable[[Floats], Floats] | None, watch: Watch
) -> tuple[Floats, float]:
    """Farthest-point sampling, in the user's units, and the cost's spread. With a cost, the first are cheap too."""
    sample = typical_points(domain, np.random.default_rng([seed, 3]), max(2 * count, _SAMPLE))
    x = np.clip(domain.units.outer(sample), domain.box.low, domain.box.high)
    with np.errstate(all="ignore"):
        costs = cost_of(x) if cost_of else np.zeros(len(x))
    ranks = np.argsort(np.argsort(costs, kind="stable")) if costs.any() else np.zeros(len(x))
    chosen, apart, turns = [], np.full(len(x), 1e6), domain.far_and_near(x)
    for k in range(count):
        watch.require_time(0)
        chosen.append(int(np.argmax(turns[k % 2] * apart / (1 + ranks / (4 + 8 * k)))))
        apart = np.minimum(apart, np.linalg.norm((x - x[chosen[-1]]) / domain.units.scale, axis=1))
    return x[chosen], float(spread_of(costs, 0.0))
