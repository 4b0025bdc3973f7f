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
_BUDGET, _BUDGET_FOR_MANY = 3e7, 1e9
_FEWEST_ROWS, _MOST_ROWS = 12, 256
# Fewer rows cannot vouch for a single start.
_CONVINCING_ROWS = 100
# One start is enough only if no row has a second optimum that costs less than this more. In other rows it might win.
_WITHIN_SIGHT = 36
FEW_STARTS, _SOME_STARTS, MANY_STARTS = 4, 8, 16


def trial_size(domain: Domain, is_for_many: bool = False) -> int:
    network = domain.network
    cost = pass_cost(network, FLOAT32) * (1 + min(network.n_inputs, network.n_outputs))
    can_convince = is_for_many and _CONVINCING_ROWS * cost <= _BUDGET_FOR_MANY
    return 2 * int(np.clip(_BUDGET / cost, _CONVINCING_ROWS if can_convince else _FEWEST_ROWS, _MOST_ROWS) / 2)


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
    domain: Domain, how: Measurement, points: Floats, seed: int, fit: Callable[[Problem, int, int], Fits]
) -> int:
    """`points` are standardised draws, and `fit` takes the numbers of starts and of optima to keep."""
    with np.errstate(all="ignore"):
        problem = _simulated(domain, how, points, np.random.default_rng([seed, 6]))

    def finished(n_starts: int, keep: int = 1) -> Fits:
        fits = fit(problem, n_starts, keep)
        if np.any(fits.trace.view(TRACE)["stop"] == Stop.TIME_LIMIT.value):
            raise OutOfTime
        return fits

    def agree(n_starts: int, thorough: Fits) -> bool:
        quick = finished(n_starts)
        hides_rival = (thorough.verdict == Verdict.AMBIGUOUS.value) & (quick.verdict == Verdict.GOOD.value)
        return not np.any(hides_rival | (quick.cost - thorough.cost > 1 + 1e-6 * np.abs(thorough.cost)))

    with np.errstate(invalid="ignore"):
        if len(points) < _CONVINCING_ROWS:
            return FEW_STARTS if agree(1, finished(_SOME_STARTS)) else MANY_STARTS
        both = finished(_SOME_STARTS, 2)
        if not np.any(both.cost[1::2] - both.cost[::2] < _WITHIN_SIGHT) and agree(1, both[::2]):
            return 1
        return _SOME_STARTS if agree(FEW_STARTS, finished(MANY_STARTS)) else MANY_STARTS
