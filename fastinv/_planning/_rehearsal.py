"""Inverts a network's own outputs, which are all reachable, to learn how hard it is."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .._kernels import TRACE, Answers, Call
from .._problem._status import Status, Stop
from .._support._arrays import Array, DType, Floats
from .._support._watch import OutOfTime


class PartialRun(IntEnum):
    """fastinv_partial_run"""

    NONE = 0
    ONLY_CLOSED_FORM = 1
    UP_TO_REPAIR = 2
    EARLY_ATTEMPTS = 3
    EASY_ATTEMPTS = 4
    ONLY_PROOF = 5
    SHARED_PROOF = 6
    ROUGH_DESCENT = 7
    CHEAP_PROOF = 8
    PROOF_IF_FEW = 9
    WIDE_PROOF = 10


class Rehearsal(NamedTuple):
    x: Array
    status: Array
    distance: Floats

    @property
    def is_open(self) -> Array:
        return np.asarray(self.status == Status.APPROXIMATE.value)


class Failures(NamedTuple):
    points: Floats  # standardised inputs, whose outputs were not inverted
    distances: Floats  # at which the search ended


def rehearse(call: Call, partial_run: PartialRun, targets: Floats, n_inputs: int, dtype: DType) -> Rehearsal:
    answers, distance = Answers(len(targets), n_inputs, dtype), np.empty(len(targets))
    answers.keep(True, True, False)
    assert answers.trace is not None
    with np.errstate(over="ignore"):
        call.set_points(targets.astype(dtype))
    call.set_partial_run(partial_run, distance)
    call.run(answers, 0)
    if np.any(answers.trace.view(TRACE)["stop"] == Stop.TIME_LIMIT.value):
        raise OutOfTime
    return Rehearsal(answers.x, answers.status, distance)
