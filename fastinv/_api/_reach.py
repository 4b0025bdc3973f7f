"""How far an output can go, for the rows that were proved to ask too much of it."""

from collections import Counter
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._planning._planner import Planner
from .._problem._box import Box
from .._problem._cost import Extreme, parse_metric
from .._problem._status import Status
from .._runtime._engine import Engine
from .._runtime._outcome import Outcome
from .._support._arrays import Array
from .._support._watch import Watch
from ._wanted_and_reached import judged_labels, judged_outputs

# Each side of an output takes a search of its own, which must not hold up a summary.
_MOST_SIDES, _TOO_COSTLY = 6, 1e7
_KNOWN: WeakKeyDictionary[Planner, dict[tuple[int, int], float]] = WeakKeyDictionary()


def _furthest(planner: Planner, box: Box, fixed: dict[int, Array], output: int, direction: int) -> float:
    """What `maximize` or `minimize` finds with the same constraints and steps; NaN if it finds nothing."""
    changed: dict[str, Any] = dict.fromkeys(["change", "max_changes", "starts", "restarts", "gap", "safeguards"])
    changed |= {"cost": Extreme(output, -direction), "distance": parse_metric(None, planner.asked), "proof_budget": 0}
    engine = Engine(planner.asked, box, replace(planner.asked_options, **changed), None, 1, False)
    own, problem, shape = engine.pose(None, fixed=None, x0=None, bounds=None, near=None)
    found = Outcome.empty(own, problem := replace(problem, fixed=fixed), None, shape, False)
    engine.run(own, problem, Watch(), found.answers)
    return float(found.costs[0]) if found.answers.status[0] == Status.SOLVED.value else np.nan


def out_of_reach(outcome: Outcome) -> dict[str, Array]:
    """Sentences, each with the UNREACHABLE answers of which it is true. Bounds that differ by row get none."""
    planner, places = outcome.planner, np.flatnonzero(outcome.answers.status == Status.UNREACHABLE.value)
    if not len(places) or outcome.simulated is not None or planner.row_cost > _TOO_COSTLY:
        return {}
    problem, network = outcome.problem[places // outcome.per_row], planner.asked
    if problem.box and not problem.box.is_shared:
        return {}
    fixed = {i: values for i, values in problem.fixed.items() if values.ndim == 1}
    known = {} if problem.box or fixed else _KNOWN.setdefault(planner, {})
    (least, most), y = problem.ends(), judged_outputs(outcome, places)
    tol = planner.tolerance.widest[: network.n_outputs]
    with np.errstate(all="ignore"):
        misses = np.nan_to_num(np.hstack([(least - y) / tol, (y - most) / tol]))
    sides, sentences = misses.argmax(axis=1), {}
    for side, _ in Counter(sides.tolist()).most_common(_MOST_SIDES):
        o, direction = side % network.n_outputs, 1 if side < network.n_outputs else -1
        if (o, direction) not in known:
            known[o, direction] = _furthest(planner, problem.box or planner.box, fixed, o, direction)
        limit, wanted = known[o, direction], (least if direction > 0 else most)[:, o]
        # A row that gets further by itself, as one with a value held outside the bounds may, has another limit.
        holds = (sides == side) & (direction * (wanted - limit) > tol[o]) & ~(direction * (y[:, o] - limit) > tol[o])
        if holds.any():
            beyond, extreme = ("above", "highest") if direction > 0 else ("below", "lowest")
            name = judged_labels(outcome)[o]
            sentences[f"{name} is wanted {beyond} {limit:.6g}, the {extreme} found within the bounds"] = places[holds]
    return sentences


def reach_column(outcome: Outcome) -> dict[str, Array]:
    texts = np.full(len(outcome), "", object)
    for sentence, places in out_of_reach(outcome).items():
        texts[places] = sentence
    return {"out_of_reach": texts}
