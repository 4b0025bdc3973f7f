"""Seeded questions that combine options, each with an answer planted on a peak too narrow for a search to find.

The planted point lies on the edge of whatever is asked: a bound, a limit on changes, a constraint, a range or tol. So a
prover that reads any of them too narrowly gives a verdict that the point refutes. The judge is a forward pass in NumPy.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.special import expit, softmax

import fastinv as fi

FUNCTIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "sin": np.sin,
    "silu": lambda z: z * expit(z),
    "identity": lambda z: z,
    "sigmoid": expit,
    "exp": np.exp,
    "softmax": lambda z: softmax(z, axis=-1),
}
LEVELS = ["a", "b", "c", "d"]
# Each is 1 where all distances are 0, and falls off within a distance of 1.
PEAKS = [
    lambda d: f"relu(1 - {' - '.join(f'abs({each})' for each in d)})",
    lambda d: f"relu(1 - max({', '.join(f'abs({each})' for each in d)}))",
    lambda d: f"exp(-{' - '.join(f'({each})**2' for each in d)})",
    lambda d: f"1 / (1 + {' + '.join(f'({each})**2' for each in d)})",
    lambda d: " * ".join(f"(1 - tanh({each})**2)" for each in d),
]
ROOM = 1e-9


@dataclass
class Question:
    seed: int
    net: fi.Network = None
    planted: np.ndarray = None
    has_answer: bool = True
    ends: dict = field(default_factory=dict)  # the least and the most of each output that is asked for
    targets: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    members: list = field(default_factory=list)  # each gives the three outputs at one point
    rules: dict = field(default_factory=dict)  # each tells whether a point keeps to one option
    cost: object = None
    sign: int = 1

    def ask(self):
        return fi.invert(self.net, self.targets or None, seed=self.seed, threads=1, **self.options)

    def outputs(self, x):
        """The mean, and then each member that must keep to the ranges."""
        each = np.array([member(x) for member in self.members])
        return [each.mean(axis=0), *(each if "members" in self.options else [])]

    def broken_by(self, x):
        broken = [name for name, holds in self.rules.items() if not holds(x)]
        for o, (least, most) in self.ends.items():
            is_value = not isinstance(self.targets[o], type(fi.at_least(0)))
            values = np.array(self.outputs(x))[: 1 if is_value else None, o]
            if not np.all((least - ROOM / 10 <= values) & (values <= most + ROOM / 10)):
                broken.append(f"output {o}")
        return broken

    def false_verdict(self, result):
        """A proof's claim that the planted point refutes, or None."""
        if self.has_answer and result.status == fi.Status.UNREACHABLE:
            return "UNREACHABLE, though the planted point is an answer"
        if self.has_answer and result.success and self.cost:
            cost = self.cost(self.planted)
            if self.sign * (result.bound - cost) > 1e-6 * (1 + abs(cost)):
                return f"a bound of {result.bound}, though the planted point costs {cost}"
        return None


class _Maker:
    def __init__(self, seed):
        self.random, self.question = np.random.default_rng([seed, 23]), Question(seed)
        self.options, self.rules = self.question.options, self.question.rules
        self.n = int(self.random.integers(2, 5))
        self.has_category = self.odds(0.25)
        self.names = [f"u{i}" for i in range(self.n)] + ["kind"] * self.has_category
        self.offset, self.scale = self.random.normal(0, 5, self.n), 10 ** self.random.uniform(-1, 1, self.n)
        self.signs = self.random.choice([1, 1, -1], self.n)

    def odds(self, share):
        return self.random.random() < share

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def some_inputs(self, share):
        return [i for i in range(self.n) if self.odds(share)]

    def point(self, count=None):
        shape = (count, self.n) if count else self.n
        numbers = self.offset + self.scale * self.random.uniform(-1, 1, shape)
        levels = self.random.integers(len(LEVELS), size=(*numbers.shape[:-1], int(self.has_category)))
        return np.concatenate([numbers, levels], axis=-1)

    def plant(self):
        planted = self.question.planted = self.point()
        steps = {i: float(f"{self.scale[i] * self.pick([0.003, 0.1, 0.4]):.1g}") for i in self.some_inputs(0.2)}
        self.fixed = self.some_inputs(0.15)[: self.n - 1]
        for i, step in steps.items():
            planted[i] = planted[i] if i in self.fixed else round(planted[i] / step) * step
        if steps:
            self.options["step"] = steps
            free = {i: step for i, step in steps.items() if i not in self.fixed}
            self.rules["step"] = lambda x: all(abs(x[i] / s - round(x[i] / s)) < 1e-9 for i, s in free.items())
        if self.fixed:
            self.options["fixed"] = {i: planted[i] for i in self.fixed}
            self.rules["fixed"] = lambda x: np.array_equal(x[self.fixed], planted[self.fixed])

    def inner(self, x):
        return (x[: self.n] - self.offset) / (self.scale * self.signs)

    def chain(self, weights, biases, activations, output_offset, output_scale):
        extra = len(LEVELS) * self.has_category
        net = fi.Network.from_arrays(weights, biases, activations)
        net = net.with_scaling(output_offset=output_offset, output_scale=output_scale)

        def forward(x):
            h = np.concatenate([self.inner(x), np.arange(extra) == x[-1]])
            for w, b, name in zip(weights, biases, activations, strict=True):
                h = FUNCTIONS[name](w @ h + b)
            return output_offset + output_scale * h

        return net.with_names(inputs=[*self.names[: self.n], *LEVELS[:extra]]), forward

    def network(self):
        random, question = self.random, self.question
        sizes = [self.n + len(LEVELS) * self.has_category, *random.integers(3, 10, self.pick([1, 1, 2])), 2]
        activations = [self.pick(["relu", "relu", "tanh", "sin", "silu"]) for _ in sizes[2:]]
        activations.append(self.pick(["identity"] * 3 + ["sigmoid", "exp", "softmax"]))
        weights = [random.normal(0, a**-0.5, (b, a)) for a, b in pairwise(sizes)]
        biases = [random.normal(0, 0.3, size) for size in sizes[1:]]
        scaling = random.normal(0, 3, 2), random.choice([0.5, 2, -1.5], 2)
        versions = [[w + random.normal(0, 0.05, w.shape) for w in weights] for _ in range(1 + self.odds(0.15))]
        nets, forwards = zip(*(self.chain(each, biases, activations, *scaling) for each in versions), strict=True)
        net = fi.load(list(nets)) if len(nets) > 1 else nets[0]
        net = net.with_categories({"kind": LEVELS}) if self.has_category else net

        self.data = self.point(200)
        if self.odds(0.1):
            self.options["within_data"], self.data[-1] = 0.95, question.planted
            self.data[-1, : self.n] += 0.01 * self.scale
        self.typical = np.array([np.mean([forward(x) for forward in forwards], axis=0) for x in self.data[:40]])
        self.height = 3 * np.ptp(self.typical[:, 0]) + 0.5
        per_unit, sign = 10 ** random.uniform(1.3, 3), self.pick([1, 1, -1])
        peak = self.pick(PEAKS)([f"{per_unit} * (u{i} - {u})" for i, u in enumerate(self.inner(question.planted))])
        level = f" * `kind={LEVELS[int(question.planted[-1])]}`" if self.has_category else ""
        # Scaled last, since a formula would take the scaling into the graph, and out of the prover's sight.
        net = net.with_formulas({"peak": f"{sign} * (y0 + {self.height} * {peak}{level})"}).with_scaling(
            input_offset=np.pad(self.offset, (0, int(self.has_category))),
            input_scale=np.pad(self.scale * self.signs, (0, int(self.has_category)), constant_values=1),
            output_scale=[1, 1, sign],
        )
        question.net = net.with_data(self.data)

        def with_peak(forward, x):
            known = {**FUNCTIONS, "abs": abs, "max": max, **dict(zip(self.names, self.inner(x), strict=False))}
            rise = self.height * eval(peak, known) * (not self.has_category or x[-1] == question.planted[-1])
            return np.append(y := forward(x), y[0] + rise)

        question.members = [lambda x, forward=forward: with_peak(forward, x) for forward in forwards]

    def box(self):
        planted, n = self.question.planted, self.n
        low, high = planted[:n] - self.scale * self.reaches(), planted[:n] + self.scale * self.reaches()
        high = np.where(low == high, high + self.scale, high)
        bounds = {i: (low[i], high[i]) for i in range(n)}
        self.rules["bounds"] = lambda x: np.all((low <= x[:n]) & (x[:n] <= high))
        if self.has_category and self.odds(0.5):
            allowed = [k for k in range(len(LEVELS)) if k == planted[-1] or self.odds(0.5)]
            bounds["kind"], self.rules["levels"] = [LEVELS[k] for k in allowed], lambda x: x[-1] in allowed
        self.options["bounds"] = bounds

    def reaches(self):
        return self.random.uniform(0.2, 1.5, self.n) * (self.random.random(self.n) > 0.15)

    def constraint(self):
        weights = self.random.normal(size=self.n) / self.scale
        value = weights @ self.question.planted[: self.n]
        least, most = self.pick([(value - ROOM, np.inf), (-np.inf, value + ROOM), (value, value)])
        self.options["constraints"] = [(dict(enumerate(weights)), fi.between(least, most))]
        slack = 1e-9 * np.abs(weights) @ (np.abs(self.offset) + self.scale) if least == most else 1e-12
        self.rules["constraints"] = lambda x: least - slack <= weights @ x[: self.n] <= most + slack

    def origin(self):
        planted, n = self.question.planted, self.n
        near = self.options["near"] = planted + (self.point() - planted) * self.pick([0.1, 0.5, 1])
        near[n:] = self.point()[n:]
        if self.odds(0.25):
            kept = self.some_inputs(0.4)
            near[kept] = planted[kept]
            most_changes = self.options["max_changes"] = max(1, int(np.sum(near != planted)))
            self.rules["max_changes"] = lambda x: np.sum(x != near) <= most_changes
        if self.odds(0.3):
            move = planted[:n] - near[:n]
            least, most = (move + way * self.scale * (self.reaches() + ROOM) for way in (-1, 1))
            self.options["change"] = {i: (least[i], most[i]) for i in range(n)}
            self.rules["change"] = lambda x: np.all((least <= (x - near)[:n]) & ((x - near)[:n] <= most))
        return near

    def distance(self, near):
        n, numbers, kind = self.n, self.data[:, : self.n], self.pick(["plain", "weights", "l1", "mahalanobis"])
        weights = 10 ** self.random.uniform(-1, 1, len(near)) if kind == "weights" else np.ones(len(near))
        if kind != "plain":
            self.options["metric"] = weights if kind == "weights" else kind
        covariance = np.cov(numbers.T, ddof=0) if kind == "mahalanobis" else np.diag(numbers.var(axis=0) / weights[:n])
        deviations = np.median(np.abs(numbers - np.median(numbers, axis=0)), axis=0)

        def cost(x):
            move, of_level = (x - near)[:n], weights[n:] @ (x != near)[n:]
            if kind == "l1":
                return np.abs(move / deviations).sum() + of_level
            return np.sqrt(move @ np.linalg.solve(covariance, move) + of_level)

        return cost

    def want(self, o, kinds):
        """Asks for output o so that the planted point only just gives it."""
        question, kind = self.question, self.pick(kinds)
        values = np.array(question.outputs(question.planted))[:, o]
        least, most = values.min() - ROOM, values.max() + ROOM
        if kind == "value":
            tol = self.options.setdefault("tol", self.pick([1e-6, 0.01]))
            question.targets[o] = values[0] + 0.99 * tol
            question.ends[o] = question.targets[o] - tol, question.targets[o] + tol
        else:
            self.want_range(o, *{"least": (least, np.inf), "most": (-np.inf, most), "both": (least, most + 0.1)}[kind])

    def want_range(self, o, least, most):
        self.question.targets[o], self.question.ends[o] = fi.between(least, most), (least, most)

    def aim(self, near):
        question, task = self.question, self.pick(["reach", "reach", "beyond", "highest", "cheapest", "cheapest"])
        if self.odds(0.4):
            self.want(1, ["value", "least", "most", "both"])
        top = np.array(question.outputs(question.planted))[:, 2].min()
        if task == "reach":
            self.want(2, ["value", "least", "both"])
        elif task == "beyond":
            self.want_range(2, top + 100 * self.height, np.inf)
            question.has_answer = False
        elif task == "highest":
            self.options.update(maximize="peak", gap=0.01 * self.height)
            question.sign, question.cost = -1, lambda x: np.array(question.outputs(x))[:, 2].min()
        else:
            # The plain network reaches this too, but most likely at a higher cost.
            self.want_range(2, min(top - ROOM, np.quantile(self.typical[:, 0], 0.8)), np.inf)
            prices = self.random.normal(size=self.n) / self.scale
            self.options.update({"gap": 0.02} | ({"cost": dict(enumerate(prices))} if near is None else {}))
            question.cost = (lambda x: prices @ x[: self.n]) if near is None else self.distance(near)
        return task

    def make(self):
        self.plant()
        self.network()
        self.box()
        if self.odds(0.3):
            self.constraint()
        if len(self.question.members) > 1:
            self.options["members"] = "all"
        task = self.aim(self.origin() if self.odds(0.5) else None)
        has_range = any(isinstance(target, type(fi.at_least(0))) for target in self.question.targets.values())
        if not has_range and task != "highest":
            self.options.pop("members", None)
        self.options["proof_budget"] = self.pick([10, 50, 50, 100])
        if self.odds(0.5):
            self.options["restarts"] = 0
        elif task == "reach":
            # Only a whole budget walks the plan's tree of boxes.
            self.options["proof_budget"] = self.pick([None, 1000])
        return self.question


def planted_question(seed):
    return _Maker(seed).make()
