"""Problems with a cost, and SciPy's SLSQP on them: standardised, with analytic gradients and one pass per point."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
from networks import Problem
from numpy_network import value_and_jacobian

import fastinv as fi

CONFIDENCE = 0.9


@dataclass
class Task:
    """`kind` is "nearest" or "cheapest". A classifier must give a class 90%; other networks must meet a target."""

    problem: Problem
    kind: str
    n_rows: int

    def __post_init__(self) -> None:
        problem, random = self.problem, np.random.default_rng(2)
        deviation = (problem.high - problem.low) / 12**0.5 if problem.data is None else problem.data.std(axis=0)
        self.scale, self.net = np.where(deviation > 0, deviation, 1), problem.network()
        self.near = np.clip(problem.draw_inputs(random, self.n_rows), problem.low, problem.high)
        self.centre = (problem.low + problem.high) / 2 if problem.data is None else problem.data.mean(axis=0)
        self.prices = np.random.default_rng(3).uniform(0.5, 1.5, len(self.scale)) / self.scale
        self.is_classifier, self.y = problem.activations[-1] == "softmax", problem.targets(self.n_rows, "float64")
        self.outputs = list(range(min(self.net.n_outputs, max(1, self.net.n_inputs // 2))))

    def inverter(self, **options: Any) -> fi.Inverter:
        weights = 1 / self.scale**2 if self.problem.data is None else None
        cost = {"metric": weights} if self.kind == "nearest" else {"cost": self.prices}
        return fi.Inverter(self.net, bounds=(self.problem.low, self.problem.high), **cost, **options)

    def with_fastinv(self, inverter: fi.Inverter, n_rows: int) -> fi.Result:
        y = self.y[:n_rows]
        wanted = {k: y[:, k] for k in self.outputs} if len(self.outputs) < y.shape[1] else y
        wanted = fi.probability(y.argmax(axis=1), at_least=CONFIDENCE) if self.is_classifier else wanted
        return inverter(wanted, near=self.near[:n_rows] if self.kind == "nearest" else None)

    def costs(self, x: Any, tol: Any) -> Any:
        """Infinite where the target is missed. Prices count from the cheapest corner, so that 1% has a meaning."""
        y, wanted = self.net(x), self.y[: len(x)]
        if self.is_classifier:
            is_met = y[np.arange(len(x)), wanted.argmax(axis=1)] >= CONFIDENCE - tol.max()
        else:
            is_met = np.all((np.abs(y - wanted) <= tol)[:, self.outputs], axis=1)
        moves = np.linalg.norm((x - self.near[: len(x)]) / self.scale, axis=1)
        return np.where(is_met, moves if self.kind == "nearest" else (x - self.problem.low) @ self.prices, np.inf)

    def with_slsqp(self, n_rows: int) -> Any:
        problem = self.problem
        layers = list(zip(problem.weights, problem.biases, problem.activations, strict=True))
        (weights, bias, name), *rest = layers
        layers = [(weights * self.scale, bias + weights @ self.centre, name), *rest]
        if self.is_classifier:
            layers[-1] = (*layers[-1][:2], "identity")
        bounds = scipy.optimize.Bounds(*((side - self.centre) / self.scale for side in (problem.low, problem.high)))
        per_spread, prices = 1 / self.y[:, self.outputs].std(axis=0), self.prices * self.scale

        def solve(y: Any, near: Any) -> Any:
            last: dict[bytes, Any] = {}
            chosen = int(y.argmax())
            others = np.arange(len(y)) != chosen

            def constraint(u: Any) -> Any:
                if (key := u.tobytes()) not in last:
                    z, jacobian = value_and_jacobian(layers, u)
                    if self.is_classifier:
                        shares = np.exp(z[others] - (top := z[others].max()))
                        odds = z[chosen] - top - np.log(shares.sum()) - scipy.special.logit(CONFIDENCE)
                        last[key] = odds, jacobian[chosen] - shares @ jacobian[others] / shares.sum()
                    else:
                        count = len(self.outputs)
                        last[key] = (z - y)[:count] * per_spread, jacobian[:count] * per_spread[:, None]
                return last[key]

            def cost(u: Any) -> Any:
                return ((u - near) @ (u - near) / 2, u - near) if self.kind == "nearest" else (prices @ u, prices)

            kind = "ineq" if self.is_classifier else "eq"
            met = {"type": kind, "fun": lambda u: constraint(u)[0], "jac": lambda u: constraint(u)[1]}
            start = near if self.kind == "nearest" else np.zeros(len(near))
            return scipy.optimize.minimize(cost, start, jac=True, method="SLSQP", bounds=bounds, constraints=met).x

        u = np.array(list(map(solve, self.y[:n_rows], (self.near - self.centre)[:n_rows] / self.scale)))
        return np.clip(self.centre + self.scale * u, problem.low, problem.high)
