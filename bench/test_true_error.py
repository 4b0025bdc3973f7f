"""Answers judged by the true process: `several` against the neural adjoint, and `refine` against the first answer."""

import numpy as np
import pytest
from inverse_tasks import TASKS
from timing import against, race

import fastinv as fi

each_task = pytest.mark.parametrize("name", TASKS)
COUNT = 50


@each_task
def test_best_of_50(benchmark, report, quick, name):
    if quick and name != "sine":
        pytest.skip("too long for a quick run")
    task, found = TASKS[name], {}
    net, targets = task.network(), task.targets(2 if quick else 40)
    task.neural_adjoint(targets[:1], COUNT)
    contenders = {
        "fastinv": lambda: found.update(fastinv=fi.several(net, targets.astype(np.float32), COUNT).x),
        "adjoint": lambda: found.update(adjoint=task.neural_adjoint(targets, COUNT)),
    }
    best = race(benchmark, contenders, rounds=1, warm=1)

    ours, theirs = (np.nanmin(task.true_errors(found[who], targets), axis=1) for who in contenders)
    logs = np.log(ours / theirs)
    ratio, least, most = np.exp(logs.mean() + np.array([0, -2, 2]) * logs.std() / len(logs) ** 0.5)
    verdict = "better" if most < 1 else "worse" if least > 1 else "level"
    row = {"task": name, "mean": f"{ours.mean():.2g}", "adjoint's mean": f"{theirs.mean():.2g}"}
    row |= {"median": f"{np.median(ours):.2g}", "adjoint's median": f"{np.median(theirs):.2g}"}
    row["ratio"] = f"{ratio:.2f} ({least:.2f} to {most:.2f}: {verdict})"
    report("Best of 50", row | {"speed": against(best["adjoint"] / best["fastinv"], 200)})
    seconds = {"fastinv": best["fastinv"] / len(targets), "the neural adjoint": best["adjoint"] / len(targets)}
    report("Fifty inverses", {"task": name, "error": row["ratio"]}, seconds)


@each_task
def test_refining(benchmark, report, quick, name):
    if quick and name != "sine":
        pytest.skip("too long for a quick run")
    task = TASKS[name]
    net, targets = task.network(), task.targets(100 if quick else 1000)
    first, spread = task.true_errors(fi.invert(net, targets).x[:, None], targets), fi.several(net, targets, COUNT)
    average = task.true_errors(spread.x, targets)[spread.success].mean()
    row = {"task": name, "1 call": f"{np.median(first):.2g}"}
    results = {calls: fi.refine(net, task.process, targets, calls) for calls in (2, 5)}
    results[3] = benchmark.pedantic(fi.refine, (net, task.process, targets, 3))
    medians = {calls: np.median(task.true_errors(results[calls].x[:, None], targets)) for calls in sorted(results)}
    row |= {f"{calls} calls": f"{median:.2g}" for calls, median in medians.items()}
    row["solved after 5"] = f"{results[5].success.mean():.1%}"
    report("Refining", row)
    row = {"task": name, "several's over invert's": f"{average / first.mean():.2f}"}
    report("Mean and refined errors", row | {"gain from 3 calls": against(np.median(first) / medians[3], 1000)})
