"""Fits simulated measurements from few starts and from many, to learn how many a row needs."""

from collections.abc import Callable

import numpy as np

from .._graph._network import category_mask, pass_cost
from .._kernels import TRACE, Fits
from .._problem._noise import Law, Measurement
from .._problem._problem import Problem
from .._problem._status import Stop, Verdict
from .._support._arrays import FLOAT32, Floats
from .._support._watch import OutOfTime
from ._domain import Domain, spread_of

# In the units of `pass_cost`: one Jacobian of every row. A rehearsal takes some hundred of those.
_BUDGET = 3e7
_FEWEST_ROWS, _MOST_ROWS = 12, 160
# Fewer rows cannot vouch for a single start.
_CONVINCING_ROWS = 100
# Each trial compares few starts with many. If they agree in every row, each row gets the third number.
_TRIALS = (1, 8, 1), (4, 24, 8)
_UNSURE_STARTS, _HARD_STARTS = 4, 16


def trial_size(domain: Domain) -> int:
    network = domain.network
    cost = pass_cost(network, FLOAT32) * (1 + min(network.n_inputs, network.n_outputs))
    return int(np.clip(_BUDGET / cost, _FEWEST_ROWS, _MOST_ROWS))


def _simulated(domain: Domain, how: Measurement, points: Floats, random: np.random.Generator) -> Problem:
    network, noise, x = domain.network, how.noise, domain.units.outer(points)
    y, deviations = network(np.where(category_mask(network), np.round(x), x), threads=1), None
    normal = random.standard_normal(y.shape)
    if noise.law == Law.POISSON:
        y = random.poisson(np.nan_to_num(y).clip(0, 1e15)).astype(np.float64)
    elif (own := noise.deviations_at(y)) is not None:
        y += normal * own
    elif noise.shared_deviations is not None:
        y += normal * np.sqrt(noise.shared_deviations**2 + noise.floor)
    else:
        # Any noise may come: from slight to strong, and equal in all outputs or in proportion to their spreads.
        spreads = np.tile(spread_of(domain.outputs, 1.0), (len(y), 1))
        spreads[::2] = np.median(spreads[0])
        deviations = spreads * 10 ** random.uniform(-3, -1, (len(y), 1))
        y += normal * deviations
    if how.skips_nan:
        y[random.random(y.shape) < random.uniform(-0.2, 0.4, (len(y), 1))] = np.nan
    return Problem(len(y), y if how.whitening is None else np.linalg.solve(how.whitening, y.T).T, deviations=deviations)


def rehearsed_starts(
    domain: Domain, how: Measurement, points: Floats, seed: int, fit: Callable[[Problem, int], Fits]
) -> int:
    """`points` are standardised draws, and `fit` takes a number of starts."""
    with np.errstate(all="ignore"):
        problem = _simulated(domain, how, points, np.random.default_rng([seed, 6]))

    def finished(n_starts: int) -> Fits:
        fits = fit(problem, n_starts)
        if np.any(fits.trace.view(TRACE)["stop"] == Stop.TIME_LIMIT.value):
            raise OutOfTime
        return fits

    is_convincing = len(points) >= _CONVINCING_ROWS
    for few, many, planned in _TRIALS if is_convincing else _TRIALS[:1]:
        quick, thorough = finished(few), finished(many)
        hides_rival = (thorough.verdict == Verdict.AMBIGUOUS.value) & (quick.verdict == Verdict.GOOD.value)
        with np.errstate(invalid="ignore"):
            if not np.any(hides_rival | (quick.cost - thorough.cost > 1 + 1e-6 * np.abs(thorough.cost))):
                return planned if is_convincing else _UNSURE_STARTS
    return _HARD_STARTS
