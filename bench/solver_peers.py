"""Inversion as a careful user of JAX, SciPy, optimistix or PyTorch would write it.

Each peer works in standardised units with the scaling folded into the weights, compares probabilities in log-odds,
starts from the data's mean or the box's centre, and stops as soon as it is within fastinv's tol.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
import torch
from networks import Problem
from numpy_network import apply, forward, jacobian_from

Solver = Callable[[Any], Any]

JAX_ACTIVATIONS = {
    "identity": lambda z: z,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "softplus": jax.nn.softplus,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "selu": lambda z, alpha=1.6732632423543772, scale=1.0507009873554805: scale * jax.nn.elu(z, alpha),
    "exp": jnp.exp,
    "softmax": jax.nn.softmax,
    "silu": jax.nn.silu,
    "gelu": lambda z: jax.nn.gelu(z, approximate=False),
}
TORCH_ACTIVATIONS = {
    "identity": lambda z: z,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "softplus": torch.nn.functional.softplus,
}


class Standardised:
    """The problem as `layers(u) = goal`, for u between `low` and `high`, starting from 0."""

    def __init__(self, problem: Problem, tol: Any, dtype: str) -> None:
        data = problem.data
        self.centre = (problem.low + problem.high) / 2 if data is None else data.mean(axis=0)
        self.scale = (problem.high - problem.low) / 12**0.5 if data is None else np.maximum(data.std(axis=0), 0.05)
        self.low, self.high = (
            ((side - self.centre) / self.scale).astype(dtype) for side in (problem.low, problem.high)
        )
        weights, biases, names = list(problem.weights), list(problem.biases), list(problem.activations)
        weights[0], biases[0] = weights[0] * self.scale, biases[0] + weights[0] @ self.centre
        self.is_softmax, self.dtype = names[-1] == "softmax", dtype
        if self.is_softmax:
            weights[-1], biases[-1], names[-1] = (
                weights[-1] - weights[-1].mean(axis=0),
                biases[-1] - biases[-1].mean(),
                "identity",
            )
        self.layers = [
            (w.astype(dtype), b.astype(dtype), name) for w, b, name in zip(weights, biases, names, strict=True)
        ]
        self.weight = (1 / self.unscaled_goals(problem.targets(1000, "float64")).std(axis=0)).astype(dtype)
        self.tol = (0.9 * tol).astype(dtype)

    def for_closest_points(self, tol: Any) -> "Standardised":
        """Weighs the misses as fastinv's closest point does: in tol, and of probabilities as they are."""
        other = copy(self)
        other.weight = (self.weight.min() * tol.max() / tol).astype(self.dtype)
        if self.is_softmax:
            other.is_softmax, other.layers = False, [*self.layers[:-1], (*self.layers[-1][:2], "softmax")]
        return other

    def unscaled_goals(self, y: Any) -> Any:
        return np.log(y) - np.log(y).mean(axis=1, keepdims=True) if self.is_softmax else y

    def inputs(self, u: Any) -> Any:
        return self.centre + self.scale * np.clip(np.asarray(u), self.low, self.high)

    def jax_layers(self, u: Any) -> Any:
        for weights, bias, name in self.layers:
            u = apply(JAX_ACTIVATIONS, name, weights @ u + bias)
        return u


def _solve_positive(matrix: Any, right: Any) -> Any:
    """Unrolled elimination: under vmap, a LAPACK call for each small matrix is several times slower."""
    size = len(right)
    rows = [jnp.append(matrix[k], right[k]) for k in range(size)]
    for k in range(size):
        rows[k] = rows[k] / rows[k][k]
        rows = [row if i == k else row - row[k] * rows[k] for i, row in enumerate(rows)]
    return jnp.stack([row[-1] for row in rows])


def _in_batches(solve: Callable[..., Any], arrays: list[Any], size: int) -> Any:
    """Batches of one size stay in cache, compile once, and wait only for their own slowest row."""
    n_rows = len(arrays[0])
    size = min(size, n_rows)
    rows = np.arange(-(-n_rows // size) * size).reshape(-1, size) % n_rows
    return np.concatenate([solve(*(array[batch] for array in arrays)) for batch in rows])[:n_rows]


def _levenberg_marquardt(task: Standardised) -> Callable[[Any, Any, Any, Any], tuple[Any, Any]]:
    """Takes a step limit, one target, its goal and a start. Gives a point and its cost."""
    n, m = len(task.low), len(task.tol)
    differentiate = jax.jacfwd if n <= m else jax.jacrev

    def solve(max_steps: Any, y: Any, goal: Any, start: Any) -> tuple[Any, Any]:
        def linearise(u: Any) -> Any:
            jacobian, z = differentiate(lambda u: (task.jax_layers(u),) * 2, has_aux=True)(u)
            met = jnp.all(jnp.abs((jax.nn.softmax(z) if task.is_softmax else z) - y) <= task.tol)
            return u, (z - goal) * task.weight, jacobian * task.weight[:, None], met

        def step(state: Any) -> Any:
            (u, residual, jacobian, _), damping, count = state
            slope = residual @ jacobian
            free = jacobian * ~(((u <= task.low) & (slope > 0)) | ((u >= task.high) & (slope < 0)))
            gram = free @ free.T if m <= n else free.T @ free
            gram += (damping + 4 * np.finfo(task.dtype).eps * jnp.trace(gram)) * jnp.eye(min(m, n), dtype=task.dtype)
            change = _solve_positive(gram, residual) @ free if m <= n else _solve_positive(gram, residual @ free)
            trial = linearise(jnp.clip(u - change, task.low, task.high))
            better = trial[1] @ trial[1] < residual @ residual
            kept = jax.tree.map(lambda new, old: jnp.where(better, new, old), trial, state[0])
            return kept, jnp.where(better, damping / 10, damping * 10), count + 1

        first = linearise(start), jnp.asarray(1e-2, task.dtype), 0
        u, residual, _, _ = jax.lax.while_loop(lambda state: ~state[0][3] & (state[2] < max_steps), step, first)[0]
        return u, residual @ residual

    return solve


def jitted_solver(task: Standardised) -> Callable[[int, Any, Any], Any]:
    """Takes a step limit, targets and their goals."""
    solve, start = _levenberg_marquardt(task), jnp.zeros(len(task.low), task.dtype)
    return jax.jit(jax.vmap(lambda steps, y, goal: solve(steps, y, goal, start)[0], (None, 0, 0)))


def with_jax_multistart(task: Standardised, pairs_at_once: int = 512) -> Callable[[int, int], Solver]:
    """Gives a solver for a step limit and a number of starts: the centre, and then random points of the box."""
    solve = _levenberg_marquardt(task)
    points = np.random.default_rng(0).uniform(*np.clip([task.low, task.high], -3, 3), (32, len(task.low)))
    points[0] = np.clip(0, task.low, task.high)

    def best_of(steps: Any, starts: Any, y: Any) -> Any:
        u, costs = jax.vmap(solve, (None, None, None, 0))(steps, y, y, starts)
        return u[jnp.nanargmin(costs)]

    compiled = jax.jit(jax.vmap(best_of, (None, None, 0)))

    def solver(steps: int, n_starts: int) -> Solver:
        run = partial(compiled, steps, points[:n_starts].astype(task.dtype))
        return lambda y: _in_batches(run, [y], pairs_at_once // n_starts)

    return solver


def with_jax(task: Standardised) -> Callable[[int, int], Solver]:
    """Gives a solver for a step limit and a batch size."""
    compiled = jitted_solver(task)
    return lambda steps, size: lambda y: _in_batches(partial(compiled, steps), [y, task.unscaled_goals(y)], size)


def with_optimistix(task: Standardised) -> Solver:
    """Its Levenberg-Marquardt takes no bounds, so the residual clips its input."""
    import optimistix  # which the GPU's benchmark does without

    precision = float(0.1 * (task.tol * task.weight).min()) if not task.is_softmax else 1e-5
    solver = optimistix.LevenbergMarquardt(rtol=precision, atol=precision)

    def residual(u: Any, goal: Any) -> Any:
        return (task.jax_layers(jnp.clip(u, task.low, task.high)) - goal) * task.weight

    def solve(goal: Any) -> Any:
        start = jnp.zeros(len(task.low), task.dtype)
        return optimistix.least_squares(residual, solver, start, goal, max_steps=30, throw=False).value

    compiled = jax.jit(jax.vmap(solve))

    def run(y: Any) -> Any:
        # Otherwise it mixes float64 into a float32 problem, and fails.
        with jax.enable_x64(task.dtype == "float64"):
            return _in_batches(compiled, [task.unscaled_goals(y)], 256)

    return run


def with_scipy(task: Standardised) -> Solver:
    """In float64, as least_squares always is. Its callback ends the search at tol."""
    layers, last = [(weights.astype(float), bias.astype(float), name) for weights, bias, name in task.layers], {}

    def residual(u: Any, goal: Any) -> Any:
        value, last["slopes"] = forward(layers, u)
        return (value - goal) * task.weight

    def jacobian(u: Any, goal: Any) -> Any:
        # least_squares asks for it only at the point that it last evaluated.
        return jacobian_from(layers, last["slopes"]) * task.weight[:, None]

    def solve(y: Any, goal: Any) -> Any:
        def stop_at_tol(intermediate_result: Any) -> None:
            z = intermediate_result.fun / task.weight + goal
            if np.all(np.abs((scipy.special.softmax(z) if task.is_softmax else z) - y) <= task.tol):
                raise StopIteration

        # Strictly inside: on a bound, the trust region starts with no room.
        start = np.clip(0, task.low + 1e-2, task.high - 1e-2).astype(float)
        # The default gtol would end some searches just short of tol.
        options = {"args": (goal,), "callback": stop_at_tol, "max_nfev": 100, "gtol": 1e-14}
        return scipy.optimize.least_squares(residual, start, jacobian, (task.low, task.high), **options).x

    return lambda y: np.array([solve(*row) for row in zip(y, task.unscaled_goals(y), strict=True)])


def with_adam(task: Standardised, n_steps: int = 400) -> Solver:
    layers = [
        (torch.from_numpy(weights), torch.from_numpy(bias), TORCH_ACTIVATIONS[name])
        for weights, bias, name in task.layers
    ]
    low, high, weight = map(torch.from_numpy, (task.low, task.high, task.weight))

    def solve(y: Any) -> Any:
        goals = torch.from_numpy(task.unscaled_goals(y))
        u = torch.zeros(len(y), len(low), dtype=low.dtype, requires_grad=True)
        optimiser = torch.optim.Adam([u], lr=0.1, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)
        for _ in range(n_steps):
            h = u
            for weights, bias, activate in layers:
                h = activate(torch.nn.functional.linear(h, weights, bias))
            optimiser.zero_grad()
            ((h - goals) * weight).square().sum().backward()
            optimiser.step()
            schedule.step()
            u.data.clamp_(low, high)
        return u.detach().numpy()

    return solve
