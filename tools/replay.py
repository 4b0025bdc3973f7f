"""Runs the same few hundred calls on two builds, and reports what changed: bits, verdicts, costs and times.

    python tools/replay.py OLD NEW [--networks N] [part of a call's name ...]

OLD and NEW are Python programs, such as two clones' .venv/bin/python. Each call runs on one thread, on one build and
then on the other, so that both meet the same load. A time is the least CPU time of a few runs, planning included.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np

SHAPES = [(2, 16, 2), (4, 32, 32, 2), (8, 24, 1), (6, 32, 32, 3), (12, 48, 5), (3, 16, 16, 16, 1), (5, 24, 12)]
FUNCTIONS = ["tanh", "relu", "silu", "relu", "sin", "softplus"]
RUNS, SECONDS_WORTH_A_RUN = 3, 0.3


class Outcome(NamedTuple):
    x: Any
    verdicts: Any
    costs: Any  # lower is better: the cost of a solved row, the miss of another, or a fit's chi-square
    seconds: Any


def network(seed: int) -> Any:
    import fastinv as fi

    random, sizes = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    weights = [random.normal(0, 1.2 * a**-0.5, (b, a)) for a, b in pairwise(sizes)]
    functions = [FUNCTIONS[seed % len(FUNCTIONS)]] * (len(sizes) - 2) + ["identity"]
    return fi.Network.from_arrays(weights, [random.normal(0, 0.3, b) for b in sizes[1:]], functions)


def calls(seed: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each makes its network anew, so that no run inherits a plan. Odd seeds have data, with correlated inputs."""
    import fastinv as fi

    random, plain = np.random.default_rng([seed, 1]), network(seed)
    n, m = plain.n_inputs, plain.n_outputs
    x = np.tanh(random.normal(size=(5000, n)) @ (np.eye(n) + seed % 2 * random.normal(size=(n, n))) / n**0.5)
    y, near = plain(x), x[::-1]
    noisy, above = y + 0.3 * y.std(axis=0) * random.normal(size=y.shape), {0: fi.at_least(y[:20, 0])}

    def run(
        function: Callable[..., Any], *arguments: Any, with_data: bool = False, **options: Any
    ) -> Callable[[], Any]:
        def call() -> Any:
            net = network(seed).with_data(x[1000:3000]) if seed % 2 or with_data else network(seed)
            net = net.with_formulas({"ratio": "y0 / (2 + x0)"}) if options.get("maximize") == "ratio" else net
            return function(net, *arguments, bounds=(-1, 1), threads=1, **options)

        return call

    yield "one row", run(fi.invert, y[:1])
    yield "own outputs, float32", run(fi.invert, y.astype(np.float32))
    yield "own outputs, float64", run(fi.invert, y)
    yield "noisy outputs", run(fi.invert, noisy[:20], proof_budget=100)
    yield "far out of reach", run(fi.invert, 20 * y[:50] + 20, proof_budget=100)
    yield "ranges", run(fi.invert, fi.between(y[:1000] - 0.01, y[:1000] + 0.01))
    yield "from x0, one fixed", run(fi.invert, y[:1000], x0=0.9 * x[:1000], fixed={0: x[:1000, 0]})
    yield "a constraint", run(fi.invert, above, constraints=(np.ones(n), fi.at_most(0.5)), proof_budget=100)
    yield "nearest", run(fi.invert, y[:50], near=near[:50])
    yield "nearest in L1", run(fi.invert, above, near=near[:20], metric="l1")
    yield "nearest in Mahalanobis", run(fi.invert, above, near=near[:20], metric="mahalanobis", with_data=True)
    yield "prices", run(fi.invert, above, cost=random.normal(size=n))
    yield "a cost function", run(fi.invert, above, cost=lambda x: ((x**4).sum(axis=1), 4 * x**3))
    yield "a maximum", run(fi.invert, maximize=0)
    yield "a formula's maximum", run(fi.invert, maximize="ratio")
    yield "a bounded maximum", run(fi.invert, maximize=0, gap=0.02, proof_budget=100)
    yield "steps", run(fi.invert, above, near=near[:20], step=0.1, proof_budget=100)
    yield "two changes", run(fi.invert, above, near=near[:20], max_changes=min(2, n - 1), proof_budget=100)
    yield "input errors", run(fi.invert, above, near=near[:20], input_error=0.01, proof_budget=100)
    yield "within the data", run(fi.invert, above, within_data=0.95, with_data=True, proof_budget=100)
    yield "several", run(fi.several, y[:20], 4)
    yield "a path", run(fi.follow, plain(np.linspace(x[0], x[1], 100)))
    yield "fits", run(fi.fit, noisy[:200], noise=0.3 * y.std(axis=0), fixed={i: x[:200, i] for i in range(m, n)})


def outcome_of(name: str, call: Callable[[], Any]) -> Outcome:
    times = []
    while len(times) < RUNS and sum(times) < SECONDS_WORTH_A_RUN:
        start, result = time.process_time(), call()
        times.append(time.process_time() - start)
    if hasattr(result, "chi2"):
        return Outcome(result.x, np.ravel(result.verdict), np.ravel(result.chi2), min(times))
    costs = np.nan_to_num(np.ravel(result.cost)) * (-1 if "maximum" in name else 1)
    costs = np.where(np.ravel(result.success), costs, np.ravel(result.residual))
    return Outcome(result.x, np.ravel(result.status), costs, min(times))


def serve(requests: IO[str], replies: IO[bytes]) -> None:
    for line in requests:
        seed, name = line.strip().split(" ", 1)
        pickle.dump(tuple(outcome_of(name, dict(calls(int(seed)))[name])), replies)
        replies.flush()


def ask(build: "subprocess.Popen[bytes]", seed: int, name: str) -> Outcome:
    assert build.stdin and build.stdout
    build.stdin.write(f"{seed} {name}\n".encode())
    build.stdin.flush()
    return Outcome(*pickle.load(build.stdout))


def joined(outcomes: tuple[Outcome, ...]) -> Outcome:
    return Outcome(None, *map(np.hstack, zip(*(outcome[1:] for outcome in outcomes), strict=True)))


def row_of(name: str, pairs: list[tuple[Outcome, Outcome]]) -> str:
    n_changed = sum(not np.array_equal(old.x, new.x, equal_nan=True) for old, new in pairs)
    old, new = map(joined, zip(*pairs, strict=True))
    # Verdict 0 is SOLVED, and a fit's GOOD.
    gained, lost = (np.sum((a.verdicts != 0) & (b.verdicts == 0)) for a, b in [(old, new), (new, old)])
    others = np.sum(old.verdicts != new.verdicts) - gained - lost
    change = np.where(old.verdicts == new.verdicts, (new.costs - old.costs) / (np.abs(old.costs) + 1e-6), 0)
    ratios = new.seconds / old.seconds
    cells = [name, f"{n_changed} of {len(pairs)}", len(change), gained, lost, others, np.sum(change < -0.01)]
    cells += [np.sum(change > 0.01), f"{np.exp(np.log(ratios).mean()):.2f}", f"{ratios.max():.2f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("builds", nargs=2, metavar="PYTHON")
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--networks", type=int, default=14)
    arguments = parser.parse_args()
    settings, pipes = os.environ | {"OPENBLAS_NUM_THREADS": "1"}, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    old, new = (subprocess.Popen([python, __file__, "--serve"], env=settings, **pipes) for python in arguments.builds)
    print("| call | calls with other bits | rows | newly solved | no longer solved | other changes of verdict ", end="")
    print("| 1% better | 1% worse | time, new over old | the worst |\n" + "|---" * 10 + "|")
    with old, new:
        for name in [name for name, _ in calls(0) if any(part in name for part in arguments.names)]:
            pairs = [(ask(old, seed, name), ask(new, seed, name)) for seed in range(arguments.networks)]
            print(row_of(name, pairs), flush=True)


if __name__ == "__main__":
    serve(sys.stdin, sys.stdout.buffer) if sys.argv[1:] == ["--serve"] else main()
