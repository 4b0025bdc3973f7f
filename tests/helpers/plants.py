"""Random control problems, and SLSQP on their unrolled form as a reference."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

import fastinv as fi


@dataclass
class Case:
    net: fi.Network
    options: dict
    state: np.ndarray
    references: dict
    previous: np.ndarray
    known: dict

    def controller(self, **more):
        return fi.Controller(self.net, **self.options | more)

    def plan(self, **more):
        return self.controller()(self.state, self.references, previous=self.previous, known=self.known, **more)

    def roll_out(self, u, with_slopes=False):
        """The outputs, and their derivatives by all controls."""
        n, (horizon, width) = len(self.state), u.shape
        x, by_u, outputs, slopes = self.state, np.zeros((n, u.size)), [], []
        for k in range(horizon):
            inputs = np.concatenate([x, u[k], *(values[k : k + 1] for values in self.known.values())])
            y, carries = self.net(inputs), self.options["predicts"] == "change"
            y[:n] += x * carries
            if with_slopes:
                jacobian = self.net.jacobian(inputs)
                jacobian[:n, :n] += np.eye(n) * carries
                slopes.append(jacobian[:, :n] @ by_u)
                slopes[-1][:, k * width : (k + 1) * width] += jacobian[:, n : n + width]
                by_u = slopes[-1][:n]
            outputs.append(y)
            x = y[:n]
        return (np.array(outputs), np.array(slopes)) if with_slopes else np.array(outputs)

    def moves(self, u):
        return np.diff(u, axis=0, prepend=self.previous[None])

    def weights(self):
        weights = np.tile(list(self.options["track"].values()), (self.options["horizon"], 1))
        weights[-1] *= self.options["terminal"]
        return weights

    def errors(self, y):
        return np.column_stack([y[:, k] - self.references[k] for k in self.options["track"]])

    def cost(self, u, y):
        return (self.weights() * self.errors(y) ** 2).sum() + self.options["move_cost"] * (self.moves(u) ** 2).sum()

    def room(self, y):
        """Negative where a limit is broken."""
        sides = [side for k, (low, high) in self.options["limits"].items() for side in (y[:, k] - low, high - y[:, k])]
        return np.concatenate([[], *sides])

    def polished(self, u, radius=np.inf):
        """SLSQP's controls, within a radius of these."""
        shape, (low, high), fastest = u.shape, self.options["bounds"], self.options["move_bounds"] or 1e6
        differences, last = np.eye(u.size) - np.eye(u.size, k=-shape[1]), {}

        def at(flat):
            if (key := flat.tobytes()) not in last:
                last.clear()
                last[key] = self.roll_out(flat.reshape(shape), with_slopes=True)
            return last[key]

        def cost(flat):
            (y, slopes), own = at(flat), flat.reshape(shape)
            by_errors = np.einsum("kt,ktu->u", self.weights() * self.errors(y), slopes[:, list(self.options["track"])])
            return self.cost(own, y), 2 * (
                by_errors + self.options["move_cost"] * self.moves(own).ravel() @ differences
            )

        def room(flat):
            moves = self.moves(flat.reshape(shape)).ravel()
            return np.concatenate([self.room(at(flat)[0]) - 1e-9, fastest - moves, fastest + moves])

        def room_slopes(flat):
            limited = [sign * at(flat)[1][:, k] for k in self.options["limits"] for sign in (1, -1)]
            return np.vstack([*limited, -differences, differences])

        bounds = np.clip([u.ravel() - radius, u.ravel() + radius], low, high).T
        limits, options = {"type": "ineq", "fun": room, "jac": room_slopes}, {"maxiter": 100, "ftol": 1e-12}
        found = minimize(cost, u.ravel(), jac=True, method="SLSQP", bounds=bounds, constraints=limits, options=options)
        return found.x.reshape(shape)

    def keeps_all(self, u, slack=0.0):
        (low, high), fastest = self.options["bounds"], self.options["move_bounds"] or np.inf
        keeps_controls = np.all((low <= u) & (u <= high) & (np.abs(self.moves(u)) <= fastest + slack))
        return bool(keeps_controls and np.all(self.room(self.roll_out(u)) >= -slack))


def random_case(seed, activation=None):
    """A plant that may be unstable, references that may be out of reach, and limits that may be impossible."""
    random = np.random.default_rng(seed)
    n, width, n_known, n_extra = (int(random.integers(*ends)) for ends in ((1, 6), (1, 4), (0, 2), (0, 2)))
    activation = activation or random.choice(["tanh", "tanh", "softplus", "relu"])
    sizes = [n + width + n_known, *random.integers(8, 25, random.integers(1, 3)), n + n_extra]
    weights = [random.normal(size=(b, a)) / a**0.5 for a, b in pairwise(sizes)]
    biases, predicts = [random.normal(0, 0.3, size) for size in sizes[1:]], random.choice(["state", "change"])
    weights[-1], biases[-1] = (part * (0.3 if predicts == "change" else 1.2) for part in (weights[-1], biases[-1]))
    net = fi.Network.from_arrays(weights, biases, [*[str(activation)] * (len(sizes) - 2), "identity"])
    if random.random() < 0.25:
        net = net.with_formulas({"power": f"x0 * x{n} + x{n}**2"})
    horizon = int(random.choice([1, 3, 8, 15]))
    tracked = random.permutation(net.n_outputs)[: random.integers(1, 4)].tolist()
    options = {"horizon": horizon, "predicts": str(predicts), "n_states": n, "bounds": (-1, 1), "limits": {}}
    options |= {"track": {k: 10 ** random.uniform(-1, 1) for k in tracked}, "terminal": random.choice([1, 1, 10])}
    options |= {"move_cost": random.choice([0, 0.01, 0.1, 1]), "move_bounds": random.choice([None, None, 0.3])}
    options["known"] = list(range(n + width, net.n_inputs))
    known = {i: random.normal(0, 0.5, horizon) for i in options["known"]}
    case = Case(net, options, random.normal(0, 0.5, n), {}, random.uniform(-0.8, 0.8, width), known)
    # The limits are near those that some slow controls keep to.
    y = case.roll_out(np.clip(case.previous + random.uniform(-0.3, 0.3, (horizon, width)).cumsum(axis=0), -1, 1))
    case.references = {k: y[:, k] + random.normal(0, random.choice([0.1, 1])) for k in tracked}
    for k in random.permutation(net.n_outputs)[: random.integers(0, 3)].tolist():
        spare = random.choice([0.1, 0.01, 0.001 - 0.3 * np.ptp(y[:, k])])
        options["limits"][k] = (y[:, k].min() - spare, y[:, k].max() + spare)
    return case
