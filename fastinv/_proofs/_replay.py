"""Runs one row again, this time keeping the prover's tree. A call's rows keep none, which would cost them memory."""

from dataclasses import replace

import numpy as np

from .._graph._network import input_scaling
from .._kernels import Answers
from .._planning._folding import folded_planner
from .._planning._planner import Planner
from .._planning._rehearsal import PartialRun
from .._problem._cost import Extreme
from .._problem._problem import Problem
from .._problem._status import Status
from .._support._arrays import Array
from ._features import EPS
from ._hidden import HiddenOutputs
from ._proof import Proof
from ._question import read_question, target_and_tol
from ._tree import Tree

_CHANGED = "the targets or bounds were changed after the call, and the row is no longer proved"
# A row that its own search cannot rule out owes its verdict to a proof that many rows share, or to a wider box.
_WAYS_TO_RULE_OUT = PartialRun.ONLY_PROOF, PartialRun.SHARED_PROOF, PartialRun.WIDE_PROOF


def _recorded_tree(planner: Planner, problem: Problem, least: float | None) -> Tree:
    for partial_run in _WAYS_TO_RULE_OUT if least is None else [PartialRun.NONE]:
        call, answers = planner.call(problem, None), Answers(1, planner.network.n_inputs, planner.dtype)
        answers.keep(True, True, least is not None, least is not None)
        call.set_partial_run(partial_run)
        call.record_proof(least)
        call.run(answers, 0)
        log = call.recorded_proof()
        # This search stops once it has the bound, perhaps before it has found the row's answer.
        if answers.status[0] == Status.UNREACHABLE.value if least is None else len(log[0]):
            return Tree.read(log, np.inf if least is None else least)
    raise ValueError(_CHANGED)


def _whole_tree(planner: Planner, problem: Problem, least: float | None) -> Tree:
    """The check is of the whole network, and so trusts no folding."""
    if problem.held is None:
        return _recorded_tree(planner, problem, least)
    folded, held = folded_planner(planner, problem.held), input_scaling(planner.network).inner(problem.held)
    try:
        tree = _recorded_tree(folded, folded.posed(problem), least)
    except ValueError:  # the row may have been run again on the whole plan
        return _recorded_tree(planner, problem, least)
    return tree.with_held_inputs(held + np.outer([-4 * EPS, 4 * EPS], np.abs(held)))


def prove(planner: Planner, problem: Problem, answer: Array, bound: float | None = None) -> Proof:
    """That the row is unreachable, or else that no answer beats `bound`. `answer` is the x that the call gave."""
    # The first row of a path has nothing to stay near.
    if problem.near is not None and not np.isfinite(problem.near).all():
        problem = replace(problem, near=None)
    question, box = read_question(planner, problem, answer.copy(), bound is not None)
    sign = question.cost.sign if isinstance(question.cost, Extreme) else 1
    tree = _whole_tree(planner, problem, None if bound is None else sign * bound)
    claim = *target_and_tol(planner, problem), (box[0], box[1]), tree.directions[tree.owners], bound
    return Proof(planner.asked, *claim, tree, question, HiddenOutputs.of(planner))
