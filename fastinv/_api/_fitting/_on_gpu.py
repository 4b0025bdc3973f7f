"""Fits with device="cuda": the GPU keeps those that are plainly good, and the CPU makes the others again."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from ..._cuda._destination import Destination
from ..._cuda._foreign import Foreign
from ..._cuda._plan import too_large
from ..._cuda._stages import fit_chunk
from ..._planning._planner import Planner
from ..._problem._box import rows_of
from ..._problem._handover import Handover
from ..._problem._problem import Problem
from ..._problem._status import Verdict
from ..._runtime._engine import Engine
from ..._support._watch import Watch
from .._on_gpu import CUT_SHORT, TOO_SMALL, device_plan, gpu_pays, one_bar
from .._resident import Resident
from ._result import Fit, Fits

_NUMBERS, _FLAGS = ("x", "x_std", "chi2", "dof", "p_value", "noise", "covariance"), ("on_bound", "identifiable")
_BLANK = dict.fromkeys(_NUMBERS, np.nan) | dict.fromkeys(_FLAGS, False)
_BLANK |= {"status": Verdict.NOT_CONVERGED.value, "trace": CUT_SHORT}


def _arrays_of(fits: Fits) -> dict[str, Any]:
    return {name: getattr(fits, "verdict" if name == "status" else name) for name in _BLANK}


def _reason_for_cpu(planner: Planner, is_noise_given: bool) -> str | None:
    how = planner.measurement
    assert how
    if how.is_robust or how.noise.factors.size or (how.has_validation and not is_noise_given):
        return "the GPU makes no robust fits, and fits no errors that the outputs share"
    if not planner.options.is_plain:
        return "the GPU takes no discrete inputs"
    return too_large(planner.network, searches=True, fits=True)


def fitted_on_gpu(
    engine: Engine,
    planner: Planner,
    foreign: Foreign,
    problem: Problem,
    deviations: Any,
    watch: Watch,
    empty: Callable[[int], Fits],
    on_cpu: Callable[[Engine, Problem, Any], Fits],
    finish: Callable[..., Fit],
    is_single: bool,
) -> Fit:
    """`problem` and `deviations` may hold stand-ins."""

    def of_host(fit: Fit) -> Fit:
        return cast(Fit, Resident(Fit, foreign, {}, lambda: fit)) if foreign.is_resident else fit

    def part(rows: Any) -> tuple[Problem, Any]:
        return problem[rows], None if deviations is None else rows_of(deviations, rows)

    with foreign.gpu.selected():
        problem, deviations = foreign.without_stand_ins((problem, deviations))
        if reason := _reason_for_cpu(planner, deviations is not None):
            return of_host(finish(on_cpu(engine, *foreign.on_host((problem, deviations))), handover=Handover(reason)))
        if not (foreign.is_resident or gpu_pays(problem.n_rows, planner.row_cost)):
            return finish(on_cpu(engine, problem, deviations), handover=TOO_SMALL)
        plan, n_rows = device_plan(engine, planner, foreign.gpu), problem.n_rows
        stays = foreign.is_resident and not is_single
        fits = empty(0 if stays else n_rows)
        answers = Destination(foreign.gpu, _arrays_of(fits), n_rows if stays else None)

        def work(chunk: tuple[Problem, Any], parts: dict[str, Any], patience: Watch) -> None:
            fit_chunk(plan, *chunk, parts, watch, patience)

        def fit_again(rows: Any) -> None:
            answers.write(rows, _arrays_of(on_cpu(sharing, *foreign.on_host(part(rows)))))

        with one_bar(engine, n_rows) as (sharing, advance):
            handover = answers.fill(
                plan, part, work, fit_again, _BLANK, watch, engine.threads, advance, problem.has_starts
            )
        foreign.gpu.wait()
    if not stays:
        return of_host(finish(fits, handover=handover))

    def to_host() -> Fit:
        answers.download(_arrays_of(copied := empty(n_rows)))
        return finish(copied, handover=handover)

    verdicts = answers.arrays["status"]
    held = answers.reader(*_NUMBERS, *_FLAGS) | {"verdict": lambda: verdicts}
    held["success"] = partial(verdicts.__le__, Verdict.UNTESTED.value)
    return cast(Fit, Resident(Fit, foreign, held, to_host, n_rows))
