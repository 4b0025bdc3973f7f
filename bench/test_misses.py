"""The default call on targets that noise has moved out of reach, against SciPy and JAX."""

import time

import numpy as np
import pytest
import solver_peers as peers
from networks import PLANTS, PROBLEMS
from timing import against, race

import fastinv as fi

# In deviations of each output.
NOISE = {"idaes_sofc": 0.05} | dict.fromkeys(PLANTS, 1.0)
FURTHER, MOST_FAR = 1.01, 0.05


def missed_targets(name, problem, count):
    """Fewer, if the network hardly ever misses."""
    quick = fi.Inverter(problem.network(), bounds=(problem.low, problem.high), restarts=3, proof_budget=0)
    y = problem.targets(8 * count, "float64")
    y = (y + NOISE.get(name, 0.5) * y.std(axis=0) * np.random.default_rng(2).standard_normal(y.shape)).astype("float32")
    return y[~quick(y).success][:count]


def cheapest_jax(make, far_share, most_far, y):
    """Of the settings that come close enough, the one with the fewest steps in all; or else the most thorough."""
    settings = sorted(((steps, starts) for steps in (5, 10, 20, 40) for starts in (1, 2, 4, 8, 16, 32)), key=np.prod)
    return next((pair for pair in settings if far_share(make(*pair)(y)) <= most_far), settings[-1])


@pytest.mark.parametrize("name", [*PROBLEMS, *PLANTS])
def test_missed_rows(benchmark, report, quick, name):
    if quick and name not in ("arm_tanh_64", "your_model"):
        pytest.skip("too long for a quick run")
    problem = (PROBLEMS | PLANTS)[name]()
    n_weights, n_inputs = sum(weights.size for weights in problem.weights), len(problem.low)
    count = 64 if quick or n_weights > 100_000 else 256 if n_weights > 10_000 else 2048 if n_inputs > 4 else 16_384
    earlier, y = np.array_split(missed_targets(name, problem, 2 * count), 2)
    if len(y) < count / 8:
        pytest.skip("this network hardly ever misses")
    net = problem.network()
    inverter, start = fi.Inverter(net, bounds=(problem.low, problem.high)), time.perf_counter()
    inverter(earlier)
    first, start = (time.perf_counter() - start) / len(earlier), time.perf_counter()
    # Once only, since a second call would find its own proofs kept.
    result = inverter(y)
    ours = (time.perf_counter() - start) / len(y)

    tol = inverter(problem.targets(1, "float32")).tol
    task, sample = peers.Standardised(problem, tol, "float32").for_closest_points(tol), y[~result.success][:256]
    make = peers.with_jax_multistart(task)

    def distances(x):
        return np.linalg.norm((net(np.asarray(x, float)) - sample[: len(x)]) / tol, axis=1)

    least = distances(task.inputs(make(100, 32)(sample)))

    def far_share(x):
        return float(np.mean(distances(x) > FURTHER * least[: len(x)]))

    far = far_share(result.x[~result.success][:256])
    steps, starts = cheapest_jax(make, lambda u: far_share(task.inputs(u)), max(far, MOST_FAR), sample)
    jax_rows, scipy_rows = (
        np.resize(sample, (max(len(sample), 512 // starts), y.shape[1])),
        sample[: 4 if quick else 64],
    )
    runs = {"JAX": lambda: make(steps, starts)(jax_rows), "SciPy": lambda: peers.with_scipy(task)(scipy_rows)}
    best = race(benchmark, runs, rounds=1 if quick else 2, warm=1)
    jax, scipy = best["JAX"] / len(jax_rows), best["SciPy"] / len(scipy_rows)

    row = {
        "network": name,
        "rows": f"{len(y):,}",
        "proved": f"{np.mean(result.status[~result.success] == fi.Status.UNREACHABLE):.1%}",
        "far": f"{far:.1%} ({MOST_FAR:.0%} {'met' if far <= MOST_FAR else 'missed'})",
        "first, µs": f"{1e6 * first:,.0f}",
        "over SciPy": against(scipy / ours, 100 if n_inputs <= 4 else 20),
    }
    report("Missed rows", row, {"fastinv": ours, "JAX": jax})
    peer = {"starts": starts, "steps": steps, "JAX far": f"{far_share(task.inputs(make(steps, starts)(sample))):.1%}"}
    report("Missed rows against their targets", row | peer | {"over JAX": against(jax / ours, 3)})


@pytest.mark.headline
@pytest.mark.parametrize("name", ["arm_tanh_64", "arm_relu_64"])
def test_million_rows(benchmark, report, quick, name):
    problem, n_rows = PROBLEMS[name](), 10**4 if quick else 10**6
    reachable, results = problem.targets(n_rows, "float32"), []
    mixed = reachable.copy()
    mixed[::100] = missed_targets(name, problem, n_rows // 100)

    def invert(y):
        results[:] = [fi.invert(problem.network(), y, bounds=(problem.low, problem.high))]

    best = race(benchmark, {"mixed": lambda: invert(mixed), "reachable": lambda: invert(reachable)}, 1 if quick else 3)
    invert(mixed)
    ratio, status = best["mixed"] / best["reachable"], results[0].status
    row = {
        "network": name,
        "reachable, s": f"{best['reachable']:.2f}",
        "1% missed, s": f"{best['mixed']:.2f}",
        "times as long": f"{ratio:.1f} (3 {'met' if ratio <= 3 else 'missed'})",
        "proved": f"{np.mean(status[status != fi.Status.SOLVED] == fi.Status.UNREACHABLE):.2%}",
    }
    report("A million rows", row)
