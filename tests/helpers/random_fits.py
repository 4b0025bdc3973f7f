"""A random mixture of a fit's options, with its cost written in NumPy and SciPy."""

import numpy as np
from likelihoods import lowest, normal, poisson, prior_cost, relative
from reference import Model
from scipy import optimize, stats

import fastinv as fi

N_ROWS = 12


class Case:
    """The truth meets every condition. `cost` is None where the options leave it to be estimated."""

    def __init__(self, seed):
        random = self.random = np.random.default_rng(seed)
        n, m, self.options, self.sums = random.integers(2, 5), random.integers(8, 24), {"bounds": (-1, 1)}, []
        hidden, self.gain = random.choice(["tanh", "softplus", "relu"]), random.choice([20.0, 300.0])
        self.model = Model.random((n, 12, m), str(hidden), "exp", seed=seed, gain=0.8)
        self.net, self.truth = (
            self.model.net.with_scaling(output_scale=self.gain),
            random.uniform(-0.8, 0.8, (N_ROWS, n)),
        )
        self.groups, self.shared, self.prior = np.arange(N_ROWS), [], {}
        if self.chance(0.35):
            self.groups, self.shared = (
                random.permutation(N_ROWS) // 4,
                sorted(random.choice(n, n // 2, replace=False).tolist()),
            )
            self.truth[:, self.shared] = self.truth[self.groups][:, self.shared]
            self.options |= {"shared": self.shared, "groups": self.groups}
        self.low, self.high = np.full_like(self.truth, -1), np.ones_like(self.truth)
        self.add_limits(n)
        self.add_prior(n)
        self.add_noise(m)

    def chance(self, share):
        return self.random.random() < share

    def add_limits(self, n):
        if self.chance(0.3):
            self.low = self.truth - self.random.uniform(0, 0.5, self.truth.shape)
            self.options["bounds"] = self.low.copy(), 1
        if self.chance(0.3):
            self.options["fixed"] = {0: self.truth[:, 0]}
            self.low[:, 0] = self.high[:, 0] = self.truth[:, 0]
        if self.chance(0.35):
            sizes = self.random.normal(size=n) * (np.arange(n) != self.random.integers(2 * n))
            self.sums = [optimize.LinearConstraint([sizes], -np.inf, np.max(self.truth @ sizes) + 1e-3)]
            self.options["constraints"] = self.sums

    def add_prior(self, n):
        kinds = [stats.norm(0, 0.5), stats.t(4, 0.1, 0.4), stats.logistic(0, 0.3), stats.gamma(4, -1.2, 0.3)]
        if self.chance(0.15):
            self.prior = {tuple(range(n)): stats.multivariate_normal(np.zeros(n), 0.2 * np.eye(n) + 0.1)}
        elif self.chance(0.5):
            self.prior = {i: kinds[self.random.integers(4)] for i in range(n) if self.chance(0.6)}
        self.options["prior"] = self.prior

    def add_noise(self, m):
        random, exact, deviation = self.random, self.gain * self.model(self.truth), 0.03 * self.gain
        kind, unit = random.integers(5), random.normal(size=exact.shape)
        self.options["noise"], self.cost, self.y = [
            (deviation, normal(deviation), exact + deviation * unit),
            (np.full((N_ROWS, 1), deviation), normal(deviation), exact + deviation * unit),
            (None, None, exact + deviation * unit),
            ("poisson", poisson, random.poisson(exact).astype(float)),
            (fi.relative(0.03, 0.1), relative(0.03, 0.1), exact + (0.1 + 0.03 * exact) * unit),
        ][kind]
        if self.chance(0.3):
            self.options["skip_nan"], self.y[np.arange(N_ROWS), random.integers(m, size=N_ROWS)] = True, np.nan
        if self.chance(0.2) and m > 14:
            self.options["robust"], self.cost = True, None
            self.y[:, 3] += 10 * self.gain
        if self.chance(0.2):
            x = random.uniform(-1, 1, (100, self.truth.shape[1]))
            self.options["validation"], self.cost = (x, self.net(x) + random.normal(0, 0.1 * deviation, (100, m))), None
        self.options |= {"keep": 2} if self.chance(0.2) else {}
        self.options |= {"x0": np.zeros(self.truth.shape[1])} if self.chance(0.2) else {}
        self.options["covariance"] = self.chance(0.3)

    def fit(self, rows=slice(None)):
        def part(value):
            if isinstance(value, tuple):
                return tuple(map(part, value))
            return value[rows] if isinstance(value, np.ndarray) and len(value) == N_ROWS else value

        options = {name: part(value) for name, value in self.options.items()}
        options |= {"fixed": {0: self.truth[rows, 0]}} if "fixed" in options else {}
        fit = fi.fit(self.net, self.y[rows], **options)
        return fit[:, 0] if "keep" in options else fit

    def group_cost(self, rows, x):
        """A prior of shared inputs counts once, and the other inputs' is given those."""
        total = sum(
            self.cost(self.gain * self.model(own), y) + prior_cost(self.prior, own)
            for own, y in zip(x, self.y[rows], strict=True)
        )
        once = {key: own for key, own in self.prior.items() if key in self.shared}
        for key, own in self.prior.items() if self.shared else ():
            if isinstance(key, tuple):
                once[tuple(self.shared)] = stats.multivariate_normal(
                    own.mean[self.shared], own.cov[np.ix_(self.shared, self.shared)]
                )
        return total - (len(x) - 1) * prior_cost(once, x[0])

    def gain_nearby(self, rows, x):
        """What SLSQP gains from there."""
        is_shared, places = np.isin(np.arange(x.shape[1]), self.shared), np.arange(x.size).reshape(x.shape)
        first, places = np.unique(np.where(is_shared, places[0], places), return_inverse=True)
        places, picks = places.reshape(x.shape), np.eye(len(first))
        low, high = np.full(len(first), -np.inf), np.full(len(first), np.inf)
        np.maximum.at(low, places, self.low[rows])
        np.minimum.at(high, places, self.high[rows])
        sums = [optimize.LinearConstraint(own.A @ picks[row], own.lb, own.ub) for own in self.sums for row in places]
        _, cost = lowest(lambda values: self.group_cost(rows, values[places]), x.ravel()[first], low, high, sums)
        return self.group_cost(rows, x) - cost
