"""Runs one row again, this time keeping the prover's tree. A call's rows keep none, which would cost them memory."""

from dataclasses import replace

import numpy as np

from .._graph._network import levels_of
from .._kernels import Answers
from .._planning._planner import Planner
from .._planning._rehearsal import Errand
from .._problem._cost import Callback, Extreme
from .._problem._problem import Problem
from .._problem._status import Status
from .._problem._targets import Ranges
from .._support._arrays import Floats
from ._lattice import Lattice
from ._proof import Proof
from ._tree import Tree

_CHANGED = "the targets or bounds were changed after the call, and the row is no longer proved"


def prove(planner: Planner, problem: Problem, bound: float | None = None) -> Proof:
    """That the row is unreachable, or else that no answer beats `bound`."""
    network, options = planner.bounded, planner.options
    # The first row of a path has nothing to stay near.
    near = None if problem.near is None or not np.isfinite(problem.near).all() else problem.near
    cost = None if bound is None else options.cost_of(near is not None)
    assert not isinstance(cost, Callback)
    least = np.inf if bound is None else bound * (cost.sign if isinstance(cost, Extreme) else 1)

    call, box = planner.call(replace(problem, near=near), None), np.zeros((2, network.n_inputs))
    answers = Answers(1, network.n_inputs, planner.dtype)
    answers.keep(True, True, cost is not None, cost is not None)
    call.set_errand(Errand.ONLY_PROOF if cost is None else 0)
    call.record_proof(box, None if cost is None else least)
    call.run(answers, 0)
    if answers.status[0] != (Status.UNREACHABLE if cost is None else Status.SOLVED).value:
        raise ValueError(_CHANGED)

    log = call.recorded_proof()
    tree = Tree.read(log, least)
    steps = np.zeros(network.n_inputs) if options.grid is None else options.grid.is_stepped * options.grid.steps
    levels = {
        i: np.array([level for level in range(len(labels)) if (i, level) not in planner.box.barred], np.float64)
        for i, labels in levels_of(planner.asked).items()
    }
    point = None if near is None else near.reshape(-1).astype(np.float64)
    claim = (
        *planner.with_hidden_outputs(*_target_and_tol(planner, problem)),
        (box[0], box[1]),
        tree.directions[tree.owners],
        bound,
    )
    return Proof(network, *claim, tree, planner.allowed_sums, Lattice(steps, levels), cost, point)


def _target_and_tol(planner: Planner, problem: Problem) -> tuple[Floats, Floats]:
    if isinstance(problem.wanted, Ranges):
        target = np.concatenate(problem.wanted.ends(1))
        return target, np.where(target[0] == target[1], planner.tolerance.largest(target[:1], target[1:]), 0)
    target = problem.wanted[0].astype(planner.dtype).astype(np.float64)
    return target, planner.tolerance.largest(target[None], target[None])
