"""A fit's cost in plain NumPy and SciPy, and its optimum by SLSQP. It shares no code with fastinv."""

import numpy as np
from scipy import optimize, stats


def normal(deviations):
    return lambda model, y: np.nansum(((model - y) / deviations) ** 2)


def poisson(model, y):
    seen = ~np.isnan(y)
    return -2 * stats.poisson.logpmf(y[seen], model[seen]).sum()


def relative(share, floor):
    return lambda model, y: -2 * np.nansum(stats.norm.logpdf(y, model, floor + share * np.abs(model)))


def prior_cost(prior, x):
    """`prior` maps an input's position, or a tuple of them, to a distribution."""
    return -2 * sum(own.logpdf(x[list(key) if isinstance(key, tuple) else key]) for key, own in prior.items())


def lowest(cost, start, low, high, constraints=()):
    """The point and its cost, from one start."""
    low, high = np.broadcast_to(low, len(start)), np.broadcast_to(high, len(start))
    with np.errstate(all="ignore"):
        how = {"bounds": optimize.Bounds(low, high), "constraints": constraints, "options": {"maxiter": 400}}
        found = optimize.minimize(cost, start, method="SLSQP", jac="3-point", tol=1e-12, **how)
    return found.x, cost(found.x)


def coverage(fit, truth, level=0.95):
    low, high = fit.interval(level)
    return np.mean((low <= truth) & (truth <= high), axis=0)
