"""Verdicts and bounds: against Marabou on ACAS Xu, and against HiGHS on optima and on random graphs."""

import json
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from networks import PROBLEMS
from proof_peers import highs_maximum, marabou_verdict
from timing import against

import fastinv as fi

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from exact import faults_of_random_problem
from reference import SHARED, acas_question, needs_shared, read_optimum

# The range of output 0, and the share of it to certify.
OPTIMA = {"4-32-32-1": (12.3, 1e-3), "10-32-32-1": (12.4, 1e-3), "8-32-32-32-3": (19.5, 1e-3), "20-64-64-1": (19, 0.1)}


def clocked(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def our_verdict(net, case, time_limit):
    with_sums, wanted, bounds = acas_question(net, case)
    result, seconds = clocked(fi.invert, with_sums, wanted, bounds=bounds, proof_budget=10**6, time_limit=time_limit)
    return {fi.Status.SOLVED: True, fi.Status.UNREACHABLE: False}.get(result.status), seconds


def any_case(verdict_of, net, cases, time_limit):
    """Whether any case is reachable, or None; and the seconds. A hard case must not keep an easy answer waiting."""
    spent = 0.0
    for turn in (1, time_limit)[len(cases) == 1 :]:
        undecided = []
        for case in cases:
            verdict, seconds = verdict_of(net, case, min(turn, time_limit - spent)) if spent < time_limit else (None, 0)
            spent += seconds
            if verdict:
                return True, spent
            undecided += [case] * (verdict is None)
        cases = undecided
    return None if cases else False, spent


@needs_shared
def test_acas_xu(benchmark, report, quick):
    listed = json.loads((SHARED / "acasxu/properties.json").read_text())
    instances = [
        (SHARED / f"acasxu/{each['network']}.onnx", listed["properties"][each["property"]], each["reachable"])
        for each in (listed["instances"][18:21] if quick else listed["instances"])
    ]
    nets = {path: fi.load(path) for path, _, _ in instances}
    ours = benchmark.pedantic(lambda: [any_case(our_verdict, nets[path], cases, 116) for path, cases, _ in instances])
    assert [verdict for verdict, _ in ours] == [is_reachable for _, _, is_reachable in instances]
    seconds = [spent for _, spent in ours]
    row = {"instances": len(ours), "seconds": f"{sum(seconds):.1f}", "slowest": f"{max(seconds):.1f}"}
    if find_spec("maraboupy"):
        # Its time is cut short once the ratio is settled.
        limit = 1 if quick else min(116, max(1, 40 * sum(seconds) / len(seconds)))
        theirs = [any_case(marabou_verdict, path, cases, limit) for path, cases, _ in instances]
        total, n_open = sum(spent for _, spent in theirs), sum(verdict is None for verdict, _ in theirs)
        row |= {
            "Marabou": f"{total:.0f}, with {n_open} cut at {limit:.0f} s",
            "ratio": against(total / sum(seconds), 10),
        }
        shown = {"instances": f"{len(ours)} of ACAS Xu, in all", "Marabou's cut short": n_open}
        report("Verification", shown, {"fastinv": sum(seconds), "Marabou": total})
    report("ACAS Xu", row)


@needs_shared
@pytest.mark.parametrize("name", OPTIMA)
def test_optima(benchmark, report, quick, name):
    path, (span, share) = SHARED / f"optima/{name}.npz", OPTIMA[name]
    net, limit = read_optimum(path), 0.5 if quick else 60
    options = {"maximize": 0, "bounds": (-1, 1), "gap": share * span, "time_limit": limit}
    result, seconds = benchmark.pedantic(clocked, (fi.invert, net), options)
    with np.load(path) as stored:
        weights, biases = ([stored[f"{kind}{k}"] for k in range(len(stored["activations"]))] for kind in "Wb")
    (best, bound), theirs = clocked(highs_maximum, weights, biases, share * span, limit)
    assert best <= result.bound + 1e-5 and result.cost <= bound + 1e-5
    row = {"network": name, "gap": f"{(result.bound - result.cost) / span:.2%}", "seconds": f"{seconds:.3g}"}
    row |= {"HiGHS's gap": f"{(bound - best) / span:.2%}", "its seconds": f"{theirs:.3g}"}
    report("Certified optima", row | {"ratio": against(theirs / seconds, 100) if share < 0.1 else ""})
    shown = {column: row[column] for column in ("network", "gap", "HiGHS's gap")}
    report("Optima", shown, {"fastinv": seconds, "HiGHS": theirs})


@pytest.mark.parametrize("name", ["arm_tanh_64", "arm_relu_64", "diabetes_tanh", "diabetes_relu"])
def test_targets_past_an_extreme(benchmark, report, quick, name):
    problem = PROBLEMS[name]()
    net, bounds = problem.network(), (problem.low, problem.high)
    outputs, row = range(1 if quick else net.n_outputs), {"network": name}
    ends = [
        [fi.invert(net, bounds=bounds, starts=200, **{way: o}).cost for way in ("minimize", "maximize")]
        for o in outputs
    ]

    def statuses(share):
        targets = [np.array([[least], [most]]) + share * (most - least) * np.array([[-1], [1]]) for least, most in ends]
        budget = {"proof_budget": 100} if quick else {}
        return np.concatenate(
            [fi.invert(net.with_names(), {o: y[:, 0]}, bounds=bounds, **budget).status for o, y in enumerate(targets)]
        )

    timed = benchmark.pedantic(lambda: {share: clocked(statuses, share) for share in (0.1, 0.01)})
    for share, (found, seconds) in timed.items():
        row[f"{share:.0%} past"] = f"{np.sum(found == fi.Status.UNREACHABLE)} of {len(found)} in {seconds:.2g} s"
    report("Targets past an extreme", row)


@pytest.mark.parametrize("part", range(4))
def test_random_graphs(benchmark, report, quick, part):
    seeds = range(1000 * part, 1000 * part + (4 if quick else 600))
    faults = benchmark.pedantic(lambda: Counter(fault for seed in seeds for fault in faults_of_random_problem(seed)))
    kinds = ("false verdict", "false bound", "failed check", "undecided", "open gap")
    report("Random graphs against HiGHS", {"problems": len(seeds)} | {kind: faults[kind] for kind in kinds})
    assert not any(faults[kind] for kind in kinds[:3])
