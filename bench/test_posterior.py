"""Posteriors of truths drawn from the prior, against the fastest sampler that is as well calibrated."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from networks import EMULATORS, global_signal, in_unit_box, spectra
from timing import against, race

import fastinv as fi

peers = pytest.importorskip("posterior_peers", reason="the peers need jax, blackjax and emcee")
needs_shared = pytest.mark.skipif(not EMULATORS.is_dir(), reason="the folder ../shared is absent")
LEVELS = np.array([0.5, 0.95])


class Peer(NamedTuple):
    sampler: object
    rows_a_call: int
    n_rows: int


class Job(NamedTuple):
    """The first peer was by far the fastest in trials. The others run only with --all-peers."""

    name: str
    floor: float
    share: float
    n_rows: int
    rounds: int
    tolerance: float
    least_success: float
    least_ratio: float
    peers: dict[str, Peer]


# Each first peer has the cheapest settings tried that were calibrated, with about 200 effective draws in the median
# row. The others had one or two trials, and may give fewer draws, which favours their times.
SPECTRA = Job(
    "spectra",
    floor=0.02,
    share=0,
    n_rows=8192,
    rounds=3,
    tolerance=0.015,
    least_success=0.995,
    least_ratio=30,
    peers={
        "JAX, importance": Peer(partial(peers.importance, n_steps=4, n_proposals=256), 2048, 8192),
        "BlackJAX NUTS": Peer(partial(peers.blackjax_nuts, n_warm=100, n_draws=250, depth=6, block=32), 32, 64),
        "BlackJAX SMC": Peer(partial(peers.blackjax_smc, n_particles=200, n_moves=10, scale=0.8), 16, 64),
        "emcee": Peer(partial(peers.with_emcee, n_walkers=64, n_warm=150, n_steps=130), 4, 12),
    },
)
CANOPY = Job(
    "canopy",
    floor=0.002,
    share=0.02,
    n_rows=2000,
    rounds=1,
    tolerance=0.02,
    least_success=0.99,
    least_ratio=10,
    peers={
        "JAX, tempered": Peer(
            partial(peers.tempered_ensemble, n_particles=200, n_moves=4, n_last=48, jump_every=2), 100, 2000
        ),
        "BlackJAX NUTS": Peer(partial(peers.blackjax_nuts, n_warm=200, n_draws=800, depth=6, block=16), 16, 48),
        "BlackJAX SMC": Peer(partial(peers.blackjax_smc, n_particles=256, n_moves=20, scale=0.5), 20, 120),
        "emcee": Peer(partial(peers.with_emcee, n_walkers=64, n_warm=400, n_steps=560), 4, 8),
    },
)
GLOBAL_SIGNAL = Job(
    "21-cm",
    floor=0.1,
    share=0,
    n_rows=120,
    rounds=1,
    tolerance=0.03,
    least_success=0.95,
    least_ratio=3,
    peers={
        "JAX, tempered": Peer(
            partial(peers.tempered_ensemble, n_particles=200, n_moves=14, n_last=64, jump_every=4), 10, 120
        ),
        "BlackJAX NUTS": Peer(partial(peers.blackjax_nuts, n_warm=150, n_draws=300, depth=6, block=4), 4, 4),
        "BlackJAX SMC": Peer(partial(peers.blackjax_smc, n_particles=256, n_moves=30, scale=0.3), 2, 8),
        "emcee": Peer(partial(peers.with_emcee, n_walkers=64, n_warm=800, n_steps=800), 2, 4),
    },
)


class Coverage:
    """How often the intervals of each level hold the truth. Only rows are independent, so they give the error."""

    def __init__(self, interval, truths):
        n = truths.shape[1]
        held = np.array(
            [((low[:, :n] <= truths) & (truths <= high[:, :n])).mean(axis=1) for low, high in map(interval, LEVELS)]
        )
        self.n_rows, self.shares, self.errors = len(truths), held.mean(axis=1), held.std(axis=1) / len(truths) ** 0.5

    def is_within(self, tolerance, n_errors=0):
        return np.all(np.abs(self.shares - LEVELS) <= tolerance + n_errors * self.errors)

    def __str__(self):
        return ", ".join(
            f"{100 * share:.1f} ± {error:.1%}" for share, error in zip(self.shares, self.errors, strict=True)
        )


def interval_of(draws, level):
    # NumPy's default quantiles of 200 exact draws would hold 94% for 95%.
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")


def effective_draws(first, second):
    """From how far the means of two runs differ, which no sampler can flatter. 0.455 is a squared normal's median."""
    gaps = (first.mean(axis=1) - second.mean(axis=1)) ** 2 / (first.var(axis=1) + second.var(axis=1))
    return 0.455 / np.median(gaps)


def marked(text, target, is_met):
    return f"{text} ({target} {'met' if is_met else 'missed'})"


@pytest.fixture
def compare(benchmark, report, quick, request):
    def run(job, net, low, high, known=()):
        """`known` names the last inputs, which are fixed at each row's truth."""
        random, n, n_rows = np.random.default_rng(6), len(low) - len(known), 2 if quick else job.n_rows
        u = random.uniform(-1, 1, (n_rows, len(low)))
        x, model = low + (high - low) * (u + 1) / 2, peers.Model(in_unit_box(net, low, high), n, job.floor, job.share)
        y = random.normal(exact := net(x), job.floor + job.share * np.abs(exact))
        noise, answers, first_runs = fi.relative(job.share, floor=job.floor) if job.share else job.floor, {}, {}

        def ours(count=n_rows):
            fixed = dict(zip(known, x[:count, n:].T, strict=True)) or None
            answers["fastinv"] = fi.posterior(net, y[:count], draws=200, noise=noise, bounds=(low, high), fixed=fixed)

        def theirs(name, sample, calls):
            answers[name] = [sample(seed, y[rows], u[rows, n:]) for seed, rows in enumerate(calls, 1)]

        # Planning and compiling are left out. Calls of one size compile once, and need no whole run to warm up.
        ours(2)
        contenders = {"fastinv": ours}
        for name, peer in list(job.peers.items())[: None if request.config.getoption("--all-peers") else 1]:
            sample = peer.sampler(model)
            calls = np.arange(min(peer.n_rows, n_rows)).reshape(-1, min(peer.rows_a_call, n_rows))
            first_runs[name] = sample(0, y[calls[0]], u[calls[0], n:])
            contenders[name] = partial(theirs, name, sample, calls)
        best = race(benchmark, contenders, rounds=1 if quick else job.rounds, warm=0)

        p = answers.pop("fastinv")
        held = {"fastinv": Coverage(p.interval, x[:, :n])}
        for name, parts in answers.items():
            draws = np.concatenate(parts)
            held[name] = Coverage(partial(interval_of, draws), u[: len(draws), :n])
        ms = {name: 1e3 * best[name] / held[name].n_rows for name in held}
        for name, parts in answers.items():
            row = {"job": job.name, "peer": name, "rows": f"{held[name].n_rows:,}", "50% and 95% hold": str(held[name])}
            row |= {"effective draws": f"{effective_draws(first_runs[name], parts[0]):,.0f}"}
            report("Peers of posteriors", row | {"ms a row": f"{ms[name]:,.2f}"})

        # A peer has the benefit of the doubt, which can only lower the ratio.
        calibrated = [name for name in answers if held[name].is_within(job.tolerance, n_errors=2)]
        peer, own, success = min(calibrated or answers, key=ms.get), held["fastinv"], np.mean(p.success)
        row = {
            "job": job.name,
            "rows": f"{n_rows:,}",
            "50% and 95% hold": marked(own, f"within {100 * job.tolerance:g} points", own.is_within(job.tolerance)),
            "succeed": marked(f"{success:.1%}", f"{job.least_success:.1%}", success >= job.least_success),
            "ms a row": f"{ms['fastinv']:,.2f}",
            "peer": peer if calibrated else f"{peer}, not calibrated",
            "its rows": f"{held[peer].n_rows:,}",
            "its hold": str(held[peer]),
            "its ms": f"{ms[peer]:,.2f}",
        }
        report("Posteriors", row | {"ratio": against(ms[peer] / ms["fastinv"], job.least_ratio)})

    return run


def test_spectra(compare):
    problem = spectra()
    compare(SPECTRA, problem.network(), problem.low, problem.high)


@needs_shared
def test_canopy(compare):
    with np.load(EMULATORS / "canopy_runs.npz") as runs:
        compare(CANOPY, fi.load(EMULATORS / "canopy.npz"), runs["low"], runs["high"], known=["sza"])


@needs_shared
def test_global_signal(compare):
    compare(GLOBAL_SIGNAL, global_signal(), -np.ones(7), np.ones(7))
