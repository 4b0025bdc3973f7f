"""Fits as their best users would write them with SciPy and JAX, all with analytic Jacobians."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special
from networks import Problem
from numpy_network import forward, jacobian_from


def _layers(problem: Problem) -> list[Any]:
    return list(zip(problem.weights, problem.biases, problem.activations, strict=True))


def with_scipy(problem: Problem, y: Any, noise: float, starts: Any = None) -> Any:
    """Each row's least chi-square from these starts, or from the origin."""
    layers, last = _layers(problem), {}

    def residual(u: Any, measured: Any) -> Any:
        value, last["slopes"] = forward(layers, u)
        return (value - measured) / noise

    def jacobian(u: Any, measured: Any) -> Any:
        return jacobian_from(layers, last["slopes"]) / noise

    def misfit(row: Any, start: Any) -> float:
        return (
            2 * scipy.optimize.least_squares(residual, start, jacobian, (problem.low, problem.high), args=(row,)).cost
        )

    return np.array(
        [min(misfit(row, start) for start in ([0 * problem.low] if starts is None else starts)) for row in y]
    )


def poisson_with_scipy(problem: Problem, gain: float, shift: float, y: Any) -> Any:
    """Each row's least deviance, for the counts `gain * (outputs + shift)`."""
    layers, box = _layers(problem), scipy.optimize.Bounds(problem.low, problem.high)

    def deviance(u: Any, counts: Any) -> Any:
        value, slopes = forward(layers, u)
        expected = gain * (value + shift)
        return 2 * scipy.special.kl_div(counts, expected).sum(), 2 * gain * (1 - counts / expected) @ jacobian_from(
            layers, slopes
        )

    return np.array([scipy.optimize.minimize(deviance, 0 * problem.low, (row,), jac=True, bounds=box).fun for row in y])


def jointly_with_scipy(problem: Problem, y: Any, noise: float, n_shared: int) -> float:
    """The least chi-square of all rows, which share their first inputs. The network has two tanh layers."""
    (first, second, last), biases, (n_rows, m), n = problem.weights, problem.biases, y.shape, len(problem.low)
    columns = np.where(np.arange(n) < n_shared, 0, (n - n_shared) * np.arange(n_rows)[:, None]) + np.arange(n)
    indices, pointers, hidden = np.repeat(columns, m, axis=0).ravel(), n * np.arange(y.size + 1), []

    def residual(values: Any) -> Any:
        hidden[:] = [below := np.tanh(values[columns] @ first.T + biases[0]), np.tanh(below @ second.T + biases[1])]
        return ((hidden[1] @ last.T + biases[2] - y) / noise).ravel()

    def jacobian(values: Any) -> Any:
        slopes = ((1 - hidden[0] ** 2)[:, None] * first.T).reshape(n_rows * n, -1) @ second.T
        slopes = (slopes.reshape(n_rows, n, -1) * (1 - hidden[1] ** 2)[:, None]).reshape(n_rows * n, -1) @ (
            last.T / noise
        )
        return scipy.sparse.csr_matrix((slopes.reshape(n_rows, n, m).swapaxes(1, 2).ravel(), indices, pointers))

    start = np.zeros(columns.max() + 1)
    return 2 * scipy.optimize.least_squares(residual, start, jacobian, (-1, 1), x_scale="jac").cost


def with_jax(problem: Problem, n_steps: int) -> Callable[[Any], Any]:
    """Projected Gauss-Newton steps from the origin in float32, on blocks of rows that fit the cache."""
    import jax
    import jax.numpy as jnp

    layers, n = [(jnp.float32(weights), jnp.float32(bias)) for weights, bias, _ in _layers(problem)], len(problem.low)

    def model(u: Any) -> Any:
        for weights, bias in layers[:-1]:
            u = jnp.tanh(weights @ u + bias)
        return (value := layers[-1][0] @ u + layers[-1][1]), value

    def solved(system: Any) -> Any:
        """By elimination, unrolled. LAPACK would be called for each row."""
        for k in range(n):
            pivot = system[k] / system[k, k]
            system = (system - jnp.outer(system[:, k], pivot)).at[k].set(pivot)
        return system[:, n]

    def fit_row(measured: Any) -> Any:
        def step(_: int, u: Any) -> Any:
            jacobian, value = jax.jacfwd(model, has_aux=True)(u)
            return jnp.clip(u + solved(jacobian.T @ jnp.column_stack([jacobian, measured - value])), -1, 1)

        return jax.lax.fori_loop(0, n_steps, step, jnp.zeros(n, jnp.float32))

    run = jax.jit(lambda y: jax.lax.map(fit_row, y, batch_size=512))
    return lambda y: np.asarray(run(jnp.float32(y)))
