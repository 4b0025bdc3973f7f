"""Fits as their best users would write them with SciPy and JAX, all with analytic Jacobians."""

from collections.abc import Callable
from functools import partial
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


def in_jax(problem: Problem) -> Callable[[Any], Any]:
    """One point's outputs in float32."""
    import jax

    functions = {"tanh": jax.numpy.tanh, "relu": jax.nn.relu, "identity": lambda z: z}

    def model(u: Any) -> Any:
        for weights, bias, name in _layers(problem):
            u = functions[name](u @ np.float32(weights.T) + np.float32(bias))
        return u

    return model


def solved(system: Any) -> Any:
    """For the columns beyond the square, by elimination, unrolled. LAPACK would be called for each row."""
    for k in range(len(system)):
        pivot = system[k] / system[k, k]
        system = (system - system[:, k, None] * pivot).at[k].set(pivot)
    return system[:, len(system) :]


def gauss_newton(problem: Problem, n_steps: int, measured: Any) -> Any:
    """One row's projected steps from the origin, for JAX to trace."""
    import jax
    import jax.numpy as jnp

    model = in_jax(problem)

    def step(_: int, u: Any) -> Any:
        jacobian, value = jax.jacfwd(lambda u: (model(u),) * 2, has_aux=True)(u)
        return jnp.clip(u + solved(jacobian.T @ jnp.column_stack([jacobian, measured - value]))[:, 0], -1, 1)

    return jax.lax.fori_loop(0, n_steps, step, jnp.zeros(len(problem.low), jnp.float32))


def with_jax(problem: Problem, n_steps: int) -> Callable[[Any], Any]:
    """Gauss-Newton in float32, on blocks of rows that fit the cache."""
    import jax

    run = jax.jit(lambda y: jax.lax.map(partial(gauss_newton, problem, n_steps), y, batch_size=512))
    return lambda y: np.asarray(run(jax.numpy.float32(y)))
