"""Posteriors as their best users would sample them with JAX, BlackJAX and emcee, in float32.

The prior is uniform from -1 to 1. The chains move in `z`, where `u = erf(z / sqrt(2))`: there the prior is a standard
normal, and no step meets a bound.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from fit_peers import gauss_newton, in_jax, solved
from networks import Problem

# From a seed, the measurements and the known inputs, to draws of equal weight: (rows, draws, unknown inputs).
Sampler = Callable[[int, Any, Any], Any]


@dataclass
class Model:
    """The network's first inputs are unknown. The noise has a deviation of `floor + share * |output|`."""

    problem: Problem
    n_unknown: int
    floor: float
    share: float = 0.0

    def log_likelihood(self, y: Any, known: Any, u: Any) -> Any:
        value = in_jax(self.problem)(jnp.concatenate([u, known]))
        if not self.share:
            return -0.5 / self.floor**2 * jnp.sum((value - y) ** 2)
        deviation = self.floor + self.share * jnp.abs(value)
        return -jnp.sum(0.5 * ((value - y) / deviation) ** 2 + jnp.log(deviation))

    def log_likelihood_in_z(self, y: Any, known: Any, z: Any) -> Any:
        return self.log_likelihood(y, known, _in_box(z))

    def log_posterior(self, y: Any, known: Any, z: Any) -> Any:
        return _log_normal(z) + self.log_likelihood_in_z(y, known, z)

    def starts(self, key: Any, y: Any, known: Any, n_tried: int, n_kept: int) -> Any:
        """The likeliest of some draws from the prior."""
        z = jax.random.normal(key, (n_tried, self.n_unknown))
        return z[jax.lax.top_k(jax.vmap(partial(self.log_likelihood_in_z, y, known))(z), n_kept)[1]]


def _in_box(z: Any) -> Any:
    return jax.lax.erf(z * 0.5**0.5)


def _log_normal(z: Any) -> Any:
    return -0.5 * jnp.sum(z * z, axis=-1)


def _spread(z: Any) -> Any:
    """A root of the particles' covariance. The ridge keeps it real in float32."""
    return jnp.linalg.cholesky(jnp.cov(z.T) + 1e-7 * jnp.eye(z.shape[1]))


def _resampled(weights: Any, offset: Any) -> Any:
    """Systematic resampling by counts, which is faster than a search for each draw."""
    ends = jnp.int32(len(weights) * jnp.cumsum(weights[:-1]) + offset)
    return jnp.cumsum(jnp.zeros(len(weights), jnp.int32).at[ends].add(1, mode="drop"))


def _for_each_row(sample_row: Callable[[Any, Any, Any], Any], block: int | None = None) -> Sampler:
    """`block` rows are vmapped together. With None only a row's particles are, and no row waits for a harder one."""

    @jax.jit
    def run(seed: int, y: Any, known: Any) -> Any:
        keys = jax.random.split(jax.random.key(seed), len(y))
        return jax.lax.map(lambda row: sample_row(*row), (keys, y, known), batch_size=block)

    @jax.enable_x64(False)
    def sample(seed: int, y: Any, known: Any) -> Any:
        return jax.block_until_ready(run(seed, jnp.float32(y), jnp.float32(known)))

    return sample


def importance(model: Model, n_steps: int, n_proposals: int, freedom: int = 20, block: int = 16) -> Sampler:
    """Student-t proposals about a Gauss-Newton fit, resampled. For constant noise and no known inputs."""
    n, random = model.n_unknown, np.random.default_rng(0)
    # Each row takes a stretch of one table, because JAX's random numbers would cost as much as the network.
    table = random.normal(size=(1 << 16, n)) / np.sqrt(random.chisquare(freedom, (1 << 16, 1)) / freedom)
    table = np.float32(np.column_stack([table, -(freedom + n) / 2 * np.log1p((table**2).sum(axis=1) / freedom)]))

    def sample_row(key: Any, y: Any, known: Any) -> Any:
        place, offset = jax.random.uniform(key, (2,))
        stretch = jax.lax.dynamic_slice_in_dim(table, jnp.int32(place * (len(table) - n_proposals)), n_proposals)
        centre = gauss_newton(model.problem, n_steps, y)
        jacobian = jax.jacfwd(in_jax(model.problem))(centre) / model.floor
        covariance = solved(jnp.column_stack([jacobian.T @ jacobian, jnp.eye(n)]))
        u = centre + stretch[:, :n] @ jnp.linalg.cholesky(covariance).T
        log_weights = jax.vmap(partial(model.log_likelihood, y, known))(u) - stretch[:, n]
        weights = jax.nn.softmax(jnp.where(jnp.all(jnp.abs(u) <= 1, axis=1), log_weights, -jnp.inf))
        return u[_resampled(weights, offset)]

    return _for_each_row(sample_row, block)


def tempered_ensemble(
    model: Model, n_particles: int, n_moves: int, n_last: int, jump_every: int, block: int | None = None
) -> Sampler:
    """Cools particles from the prior, by steps that keep half of them effective.

    At each temperature they make `n_moves` Metropolis moves along differences of particles. One move in `jump_every`
    is instead a fresh draw from a normal fitted to them. Then come `n_last` more, whose later half gives the draws.
    """
    n = model.n_unknown

    def sample_row(key: Any, y: Any, known: Any) -> Any:
        log_likelihoods = jax.vmap(partial(model.log_likelihood_in_z, y, known))

        def moved(key: Any, z: Any, fits: Any, power: Any, count: int) -> Any:
            centre, root = z.mean(axis=0), 1.1 * _spread(z)
            whiten, keys = jnp.linalg.inv(root), jax.random.split(key)
            uniforms = jax.random.uniform(keys[0], (count, 4, n_particles))
            normals = jax.random.normal(keys[1], (-(-count // jump_every), n_particles, n))

            def jump(z: Any, k: Any) -> Any:
                fresh = normals[k // jump_every]
                return centre + fresh @ root.T, _log_normal((z - centre) @ whiten.T) - _log_normal(fresh)

            def walk(z: Any, k: Any) -> Any:
                first, second = jnp.int32(uniforms[k, :2] * n_particles)
                # Short steps follow a curved ridge, and whole differences cross between modes.
                return z + (0.08 ** uniforms[k, 2])[:, None] * (z[first] - z[second]), jnp.zeros(n_particles)

            def move(state: Any, k: Any) -> Any:
                z, fits = state
                new, correction = jax.lax.cond(k % jump_every == 0, jump, walk, z, k)
                new_fits = log_likelihoods(new)
                gain = power * (new_fits - fits) + _log_normal(new) - _log_normal(z) + correction
                taken = jnp.log(uniforms[k, 3]) < gain
                z = jnp.where(taken[:, None], new, z)
                return (z, jnp.where(taken, new_fits, fits)), z

            return jax.lax.scan(move, (z, fits), jnp.arange(count))

        def cool(state: Any) -> Any:
            key, z, fits, power = state
            key, for_picks, for_moves = jax.random.split(key, 3)
            steps = (1 - power) * 0.7 ** jnp.arange(40)
            weights = jax.nn.softmax(steps[:, None] * fits)
            k = jnp.minimum(jnp.sum(jnp.sum(weights**2, axis=1) * n_particles > 2), len(steps) - 1)
            picks, power = _resampled(weights[k], jax.random.uniform(for_picks)), jnp.where(k == 0, 1, power + steps[k])
            return key, *moved(for_moves, z[picks], fits[picks], power, n_moves)[0], power

        key, for_prior = jax.random.split(key)
        z = jax.random.normal(for_prior, (n_particles, n))
        state = jax.lax.while_loop(lambda state: state[3] < 1, cool, (key, z, log_likelihoods(z), jnp.float32(0)))
        return _in_box(moved(*state, n_last)[1][:: -(n_last // 8)][:4].reshape(-1, n))

    return _for_each_row(sample_row, block)


def blackjax_smc(model: Model, n_particles: int, n_moves: int, scale: float) -> Sampler:
    """Adaptive tempered SMC. Its random walk takes `scale` times the particles' spread at each temperature."""
    import blackjax
    from blackjax.smc.resampling import systematic

    walk = blackjax.additive_step_random_walk

    def move(key: Any, state: Any, log_density: Any, root: Any) -> Any:
        return walk.build_kernel()(key, state, log_density, lambda key, z: root @ jax.random.normal(key, z.shape))

    def sample_row(key: Any, y: Any, known: Any) -> Any:
        log_likelihood = partial(model.log_likelihood_in_z, y, known)
        kernel = blackjax.adaptive_tempered_smc.build_kernel(
            _log_normal, log_likelihood, move, walk.init, systematic, 0.5
        )

        def cool(carried: Any) -> Any:
            (key, for_step), state = jax.random.split(carried[0]), carried[1]
            after = kernel(for_step, state, n_moves, {"root": scale * _spread(state.particles)[None]})[0]
            return key, after, state.tempering_param

        key, for_prior = jax.random.split(key)
        state = blackjax.adaptive_tempered_smc.init(jax.random.normal(for_prior, (n_particles, model.n_unknown)))
        # A step moves before it reweights, so one more at the last temperature leaves equal weights.
        state = jax.lax.while_loop(lambda carried: carried[2] < 1, cool, (key, state, 0.0))[1]
        return _in_box(state.particles)

    return _for_each_row(sample_row)


def blackjax_nuts(model: Model, n_warm: int, n_draws: int, depth: int, block: int) -> Sampler:
    """One chain for each row, with a dense mass matrix from window adaptation."""
    import blackjax

    def sample_row(key: Any, y: Any, known: Any) -> Any:
        log_density, keys = partial(model.log_posterior, y, known), jax.random.split(key, 3)
        warm_up = blackjax.window_adaptation(
            blackjax.nuts, log_density, is_mass_matrix_diagonal=False, initial_step_size=0.05, max_num_doublings=depth
        )
        (state, tuned), _ = warm_up.run(keys[0], model.starts(keys[1], y, known, 256, 1)[0], n_warm)

        def step(state: Any, key: Any) -> Any:
            state = blackjax.nuts(log_density, **tuned).step(key, state)[0]
            return state, state.position

        return _in_box(jax.lax.scan(step, state, jax.random.split(keys[2], n_draws))[1])

    return _for_each_row(sample_row, block)


def with_emcee(model: Model, n_walkers: int, n_warm: int, n_steps: int) -> Sampler:
    """Differential evolution, with one jitted call for each half of the walkers. emcee's own part is in float64."""
    import emcee

    log_densities = jax.jit(jax.vmap(model.log_posterior, (None, None, 0)))
    starts = _for_each_row(partial(model.starts, n_tried=16 * n_walkers, n_kept=n_walkers))

    def sample_row(seed: int, y: Any, known: Any, start: Any) -> Any:
        moves = [(emcee.moves.DEMove(), 0.5), (emcee.moves.DEMove(gamma0=0.2), 0.5)]
        sampler = emcee.EnsembleSampler(
            n_walkers, model.n_unknown, lambda z: np.asarray(log_densities(y, known, z)), moves=moves, vectorize=True
        )
        state = emcee.State(np.float64(start), random_state=np.random.RandomState(seed).get_state())
        sampler.run_mcmc(state, n_warm + n_steps)
        return sampler.get_chain(discard=n_warm, thin=n_steps // 8, flat=True)

    @jax.enable_x64(False)
    def sample(seed: int, y: Any, known: Any) -> Any:
        seeds = np.random.SeedSequence(seed).generate_state(len(y))
        rows = zip(seeds, np.float32(y), np.float32(known), starts(seed, y, known), strict=True)
        return np.asarray(_in_box(np.float32([sample_row(*row) for row in rows])))

    return sample
