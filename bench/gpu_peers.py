"""The GPU's jobs in jitted JAX, with all data on the device.

Each peer gets the step limit that serves it best, chosen afterwards. Where it is quicker, an inversion runs in two
waves, so that only the rows which are still open take the longer one.
No peer checks its answers in float64, as fastinv does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import posterior_peers
from gpu_jobs import Job
from networks import Problem
from solver_peers import Standardised, _solve_positive, jitted_solver

jax.config.update("jax_default_matmul_precision", "highest")

# Ways to make the call, of which the quickest counts; the share of rows that they solve; and their number of rows.
Peer = tuple[list[Callable[[], Any]], float, int]
_MOST_ROWS, _CHECKED_ROWS = 2**21, 2**13
_STEP_LIMITS = (2, 3, 4, 5, 7, 10, 20, 40)


def _fewest_steps(share_after: Callable[[int], float]) -> tuple[int, float]:
    """That lose at most 1% of the rows which the most steps get."""
    shares = {steps: share_after(steps) for steps in _STEP_LIMITS}
    return next((steps, share) for steps, share in shares.items() if share >= shares[_STEP_LIMITS[-1]] - 0.01)


def _task(job: Job, tol: Any) -> Any:
    if isinstance(job.source, Problem):
        return Standardised(job.source, tol, job.y.dtype.name)
    import onnx
    from jax_onnx import Task

    return Task(onnx.load(job.source), *job.bounds, job.y, tol)


def inverse(job: Job, tol: Any) -> Peer:
    task, y = _task(job, tol), job.y[:_MOST_ROWS]
    solve, on_device = jitted_solver(task), (jnp.asarray(y), jnp.asarray(task.unscaled_goals(y)))

    def is_solved(steps: int) -> Any:
        x = task.inputs(np.asarray(solve(steps, *on_device))[:_CHECKED_ROWS])
        return np.all(np.abs(job.net(np.asarray(x, float)) - y[:_CHECKED_ROWS]) <= tol, axis=1)

    shares = {steps: float(is_solved(steps).mean()) for steps in _STEP_LIMITS}
    steps, share = _fewest_steps(shares.__getitem__)

    @partial(jax.jit, static_argnums=0)
    def in_two_waves(n_again: int, early: int, y: Any, goals: Any) -> Any:
        u = solve(early, y, goals)
        z = jax.vmap(task.jax_layers)(u)
        is_open = jnp.any(jnp.abs((jax.nn.softmax(z) if task.is_softmax else z) - y) > task.tol, axis=1)
        (rows,) = jnp.nonzero(is_open, size=n_again)
        return u.at[rows].set(solve(steps, y[rows], goals[rows]))

    def work(early: int) -> float:
        return early + 1 + (1.02 - shares[early]) * (steps + 1)

    ways = [partial(solve, steps, *on_device)]
    if work(early := min(_STEP_LIMITS, key=work)) < 0.9 * (steps + 1):
        ways.append(partial(in_two_waves, int((1.02 - shares[early]) * len(y)), early, *on_device))
    return ways, share, len(y)


def fit(job: Job, chi2: Any) -> Peer:
    """Levenberg-Marquardt in float64, with the errors of its answers. `chi2` is fastinv's, for the first rows."""
    task = Standardised(job.source, np.zeros(1), "float64")
    n = len(task.low)

    def one(n_steps: Any, y: Any) -> Any:
        def linearise(u: Any) -> Any:
            jacobian, miss = jax.jacfwd(lambda u: ((task.jax_layers(u) - y) / job.options["noise"],) * 2, has_aux=True)(
                u
            )
            return u, miss @ miss, miss @ jacobian, jacobian.T @ jacobian

        def step(_: Any, state: Any) -> Any:
            (u, cost, slope, curvature), damping = state
            free = ~(((u <= task.low) & (slope > 0)) | ((u >= task.high) & (slope < 0)))
            damped = curvature * jnp.outer(free, free) + jnp.diag(damping * jnp.diag(curvature) + ~free)
            trial = linearise(jnp.clip(u - _solve_positive(damped, slope * free), task.low, task.high))
            kept = jax.tree.map(partial(jnp.where, trial[1] < cost), trial, state[0])
            return kept, jnp.where(trial[1] < cost, damping / 10, damping * 10)

        (u, cost, _, curvature), _ = jax.lax.fori_loop(0, n_steps, step, (linearise(jnp.zeros(n)), 1e-3))
        return u, cost, jnp.sqrt(jnp.diag(jax.vmap(partial(_solve_positive, curvature))(jnp.eye(n))))

    solve, y = jax.jit(jax.vmap(one, (None, 0))), jnp.asarray(job.y)
    steps, share = _fewest_steps(lambda k: float(np.mean(np.asarray(solve(k, y)[1])[: len(chi2)] <= chi2 * (1 + 1e-4))))
    return [partial(solve, steps, y)], share, len(y)


def posterior(job: Job) -> Peer:
    """The samplers of test_posterior.py, with many rows side by side. They give only draws, in float32."""
    noise, n = job.options["noise"], job.truths.shape[1]
    if isinstance(noise, float):
        model, block = posterior_peers.Model(job.source, n, noise), min(2**14, len(job.y))
        sample = posterior_peers.importance(model, n_steps=4, n_proposals=256, block=block)
    else:
        model, block = posterior_peers.Model(job.source, n, noise.floor, noise.share), min(2**12, len(job.y))
        sample = posterior_peers.tempered_ensemble(
            model, n_particles=200, n_moves=4, n_last=48, jump_every=2, block=block
        )
    known = np.column_stack([np.empty((len(job.y), 0)), *job.fixed.values()])
    return [partial(sample, 0, jnp.float32(job.y), jnp.float32(known))], 1.0, len(job.y)
