"""The default call against JAX, SciPy, optimistix and Adam, on reachable targets."""

import time

import numpy as np
import pytest
import solver_peers as peers
from networks import PROBLEMS
from timing import against, race

import fastinv as fi

each_problem = pytest.mark.parametrize("name", PROBLEMS)


def solved_share(net, x, y, tol):
    return float(np.mean(np.all(np.abs(net(np.asarray(x, float)) - y) <= tol, axis=1)))


def seconds_for(solve, y):
    solve(y)
    start = time.perf_counter()
    solve(y)
    return time.perf_counter() - start


def rows_for(solve, y, seconds, least):
    """About as many rows as take that long, in multiples of `least`."""
    return int(np.clip(seconds // seconds_for(solve, y[:least]) * least, least, len(y)))


def best_jax(task, net, y, tol):
    """The fastest setting that gives up at most 1% of the targets that 40 steps solve."""
    shares = {
        steps: solved_share(net, task.inputs(peers.with_jax(task, steps, 512)(y[:512])), y[:512], tol)
        for steps in (5, 10, 20, 40)
    }
    steps = min(steps for steps, share in shares.items() if share >= shares[40] - 0.01)
    return min(
        (peers.with_jax(task, steps, size) for size in (128, 512, 2048)), key=lambda solve: seconds_for(solve, y[:2048])
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@each_problem
def test_solved_per_second(benchmark, report, quick, name, dtype):
    problem = PROBLEMS[name]()
    net, y = problem.network(), problem.targets(2048 if quick else 204_800, dtype)
    default = fi.Inverter(net, bounds=(problem.low, problem.high))
    one_start = fi.Inverter(net, bounds=(problem.low, problem.high), restarts=0, proof_budget=0)
    tol = default(y[:1]).tol
    task = peers.Standardised(problem, tol, dtype)
    # Each contender with its smallest batch
    solvers = {
        "fastinv": (lambda y: default(y).x, 8192),
        "one start": (lambda y: one_start(y).x, 8192),
        "JAX": (peers.with_jax(task, 10, 512) if quick else best_jax(task, net, y, tol), 2048),
        "SciPy": (peers.with_scipy(task), 4 if quick else 50),
    }
    if dtype == "float32":
        solvers |= {
            "optimistix": (peers.with_optimistix(task), 256),
            "Adam": (peers.with_adam(task), 64 if quick or "500" in name else 1024),
        }
    batches = {who: y[: rows_for(solve, y, 0.3, min(least, len(y)))] for who, (solve, least) in solvers.items()}
    answers = {}
    runs = {who: lambda who=who: answers.update({who: solvers[who][0](batches[who])}) for who in solvers}
    best = race(benchmark, runs, rounds=1 if quick else 3)

    shares = {
        who: solved_share(net, x if who in ("fastinv", "one start") else task.inputs(x), batches[who], tol)
        for who, x in answers.items()
    }
    rates = {who: shares[who] * len(batches[who]) / best[who] for who in solvers}
    cells = {who: f"{rates[who]:,.0f} ({shares[who]:.{2 if who == 'fastinv' else 1}%})" for who in solvers}
    report(f"solver, {dtype}: solved targets a second (solved share)", {"network": name, **cells})

    row = {"network": name, "dtype": dtype, "share": f"{shares['fastinv']:.2%}"}
    row["share target"] = "met" if shares["fastinv"] >= (0.99 if name.startswith("nnet") else 0.999) else "missed"
    for peer, target in (("JAX", 10), ("SciPy", 1000)):
        ratio = rates["fastinv"] / rates[peer]
        matched = (
            max(rates[who] for who in ("fastinv", "one start") if who == "fastinv" or shares[who] >= shares[peer])
            / rates[peer]
        )
        row |= {
            f"default / {peer}": f"{ratio:,.1f}x",
            f"equal share / {peer}": f"{matched:,.1f}x",
            f"{peer} target": against(matched, target),
        }
    report("solver: ratios", row)


@each_problem
def test_one_off_call(benchmark, report, quick, name):
    """A network that has never been used, and one target: planning included."""
    problem = PROBLEMS[name]()
    y, bounds = problem.targets(3 if quick else 21, "float64"), (problem.low, problem.high)
    scipy_solve = peers.with_scipy(
        peers.Standardised(problem, fi.invert(problem.network(), y[0], bounds=bounds).tol, "float64")
    )
    times = {"fastinv": [], "SciPy": []}

    def measure():
        for target in y:
            net, start = problem.network(), time.perf_counter()
            fi.invert(net, target, bounds=bounds)
            middle = time.perf_counter()
            scipy_solve(target[None])
            times["fastinv"].append(middle - start)
            times["SciPy"].append(time.perf_counter() - middle)

    benchmark.pedantic(measure, rounds=1)
    ours, theirs = (1e3 * np.median(times[who]) for who in times)
    row = {
        "network": name,
        "fastinv": f"{ours:.1f}",
        "SciPy": f"{theirs:.1f}",
        "fastinv, slowest": f"{1e3 * max(times['fastinv']):.0f}",
    }
    report(
        "solver, one-off call: median milliseconds", row | {"within 3 ms": "met" if ours <= theirs + 3 else "missed"}
    )
