"""Four counterfactuals a person, against DiCE's three methods; and few changes among many inputs."""

import time

import numpy as np
import pytest
from counterfactuals import TABLES, WANTED, Applicants, dice_explainer
from timing import against, race

import fastinv as fi

METHODS = ("random", "genetic", "kdtree")
# DiCE takes up to several seconds a person, so each method gets so many people, or as many as fit in this time.
PEOPLE, SECONDS = 20, 6


def explained(applicants, net, people, most=2):
    wanted, steps = fi.probability("1", at_least=0.5), dict.fromkeys(applicants.whole, 1)
    # A new network has no plan.
    return fi.several(net.with_names(), wanted, WANTED, near=people, metric="l1", max_changes=most, step=steps)


def own_measures(applicants, people, result):
    frames = (answers[answers.success].to_frame() for answers in result)
    return np.array([applicants.measures(people[k : k + 1], frame) for k, frame in enumerate(frames)])


def dice_measures(applicants, people, method):
    """Also returns the median time for a person."""
    explain, measures, seconds = dice_explainer(applicants, method), [], []
    while len(seconds) < len(people) and sum(seconds) < SECONDS:
        person, start = people[len(seconds) :][:1], time.perf_counter()
        answers = explain(person)
        seconds.append(time.perf_counter() - start)
        measures.append(applicants.measures(person, answers))
    return np.array(measures), np.median(seconds)


def described(measures, seconds):
    valid, distance, changed, diversity = np.nanmean(measures, axis=0)
    figures = {"valid": valid, "L1": distance, "changed": changed, "diversity": diversity, "ms": 1000 * seconds}
    return {"people": len(measures)} | {name: f"{value:,.2f}" for name, value in figures.items()}


@pytest.mark.parametrize("table", TABLES)
def test_against_dice(benchmark, report, quick, table):
    pytest.importorskip("dice_ml")
    applicants = Applicants(table)
    net, people = fi.load(applicants.model, data=applicants.X), applicants.refused[: 1 if quick else PEOPLE]
    best = race(benchmark, {most: lambda most=most: explained(applicants, net, people, most) for most in (2, 3)}, 3)
    ours = {most: own_measures(applicants, people, explained(applicants, net, people, most)) for most in best}
    theirs = {method: dice_measures(applicants, people, method) for method in METHODS[: 1 if quick else None]}
    rows = {f"fastinv, {most} changes": (ours[most], best[most] / len(people)) for most in best}
    for name, row in (rows | {f"DiCE {method}": row for method, row in theirs.items()}).items():
        report("Counterfactuals", {"table": table, "method": name} | described(*row))

    def least_ratio(column):
        """Each method is compared on the people that it got through."""
        return min(np.nanmean(own[:, column]) / np.nanmean(ours[2][: len(own), column]) for own, _ in theirs.values())

    has_four = np.array([applicants.count_by_enumeration(people[k : k + 1]) >= WANTED for k in range(len(people))])
    fastest = min(seconds for _, seconds in theirs.values())
    row = {"table": table, "all 4 where enumeration has 4": f"{sum(ours[2][has_four, 0] == WANTED)} of {sum(has_four)}"}
    row |= {"L1": against(least_ratio(1), 3), "changed": against(least_ratio(2), 1)}
    report("Counterfactuals, targets", row | {"speed": against(fastest * len(people) / best[2], 100)})
    shown = {"table": table, "L1 over DiCE's": f"{1 / least_ratio(1):.2f}"}
    report("Explanations", shown, {"fastinv": best[2] / len(people), "DiCE": fastest})


def wide_calls(n_inputs, most):
    random = np.random.default_rng(0)
    weights = [random.normal(0, n_inputs**-0.5, (64, n_inputs)), random.normal(0, 1 / 8, (8, 64))]
    net = fi.Network.from_arrays(weights, None, ["tanh", "identity"]).with_data(random.uniform(-1, 1, (256, n_inputs)))
    x, inverter = random.uniform(-0.7, 0.7, (8, n_inputs)), fi.Inverter(net, max_changes=most)
    y, moved = net(x), x + 0.1 * (np.arange(n_inputs) == 0)
    return {
        "one input is off": lambda: inverter(y, near=moved),
        "a range": lambda: inverter({0: fi.at_least(y[:, 0] + n_inputs**-0.5)}, near=x),
        "no answer": lambda: inverter(y + 0.05, near=x),
    }


@pytest.mark.parametrize("most", [1, 2, 3])
def test_many_inputs(benchmark, report, quick, most):
    few, many = (4, 40) if quick else (200, 2000)
    calls = {(name, n): call for n in (few, many) for name, call in wide_calls(n, most).items()}
    best = race(benchmark, calls, 1, warm=0)
    for name in dict.fromkeys(name for name, _ in calls):
        ratio = best[name, many] / best[name, few]
        row = {"max_changes": most, "rows": name} | {f"{n} inputs, s": f"{best[name, n]:.2f}" for n in (few, many)}
        report("Few changes among many", row | {"ratio": f"{ratio:.1f}x (15x {'met' if ratio <= 15 else 'missed'})"})
