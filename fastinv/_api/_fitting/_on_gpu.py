"""Fits with device="cuda": the GPU keeps those that are plainly good, and the CPU makes the others again."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._cuda._destination import Destination
from ..._cuda._foreign import Foreign
from ..._cuda._plan import too_large
from ..._cuda._stages import fit_chunk
from ..._kernels import Fits
from ..._problem._handover import TOO_SMALL, Handover
from ..._problem._noise import Law
from ..._problem._problem import Problem
from ..._problem._status import Verdict, is_success
from ..._runtime._engine import Engine
from ..._support._watch import Watch
from .._on_gpu import CUT_SHORT, fill_on_gpu, gpu_pays
from .._resident import Resident, as_given
from ._result import Fit

if TYPE_CHECKING:
    from ._engine import FitEngine

_NUMBERS, _FLAGS = ("x", "x_std", "chi2", "dof", "p_value", "noise", "covariance"), ("on_bound", "identifiable")
_BLANK = dict.fromkeys(_NUMBERS, np.nan) | dict.fromkeys(_FLAGS, False)
_BLANK |= {"status": Verdict.NOT_CONVERGED.value, "trace": CUT_SHORT, "below": 0.0, "above": 0.0}


def _arrays_of(fits: Fits) -> dict[str, Any]:
    return {name: getattr(fits, "verdict" if name == "status" else name) for name in _BLANK}


def _reason_for_cpu(fitter: "FitEngine", is_noise_given: bool, watch: Watch) -> str | None:
    planner, how = fitter.planner, fitter.planner.measurement
    assert how
    if how.is_robust or how.noise.factors.size or (how.has_validation and not is_noise_given):
        return "the GPU makes no robust fits, and fits no errors that the outputs share"
    if not planner.options.is_plain:
        return "the GPU takes no discrete inputs and no constraints"
    if how.prior or how.shared or how.noise.law != Law.NORMAL:
        return "the GPU takes no priors and no shared inputs, and only normal noise"
    if reason := too_large(planner.network, searches=True, fits=True):
        return reason
    restarts = planner.options.restarts
    is_alone = planner.fits_from_one_start(watch) if restarts is None else not restarts
    return None if is_alone and not fitter.keep else "the GPU does not compare the optima of several starts"


def fitted_on_gpu(
    fitter: "FitEngine",
    foreign: Foreign,
    problem: Problem,
    watch: Watch,
    on_cpu: Callable[[Engine, Problem], Fits],
    shown: Callable[[Problem, Fits, Handover], Fit],
    is_single: bool,
) -> Any:
    """`problem` may hold stand-ins."""
    engine, planner, n_rows = fitter.engine, fitter.planner, problem.n_rows

    def fit_again(sharing: Engine, part: Problem, rows: Any) -> None:
        answers.write(rows, _arrays_of(on_cpu(sharing, part)))

    def filled(fits: Fits) -> Fit:
        # Without priors and laws, the two are the same.
        fits.cost = fits.chi2
        with foreign.gpu.selected():
            return shown(foreign.on_host(problem), fits, handover)

    with foreign.gpu.selected():
        problem = foreign.without_stand_ins(problem)
        if not (foreign.is_resident or gpu_pays(n_rows, planner.row_cost)):
            return shown(problem, on_cpu(engine, problem), TOO_SMALL)
        if reason := _reason_for_cpu(fitter, problem.deviations is not None, watch):
            problem = foreign.on_host(problem)
            return as_given(shown(problem, on_cpu(engine, problem), Handover(reason)), foreign)
        stays = foreign.is_resident and not is_single
        fits = fitter.empty(0 if stays else n_rows)
        answers = Destination(foreign.gpu, _arrays_of(fits), _BLANK, n_rows if stays else None)
        handover = fill_on_gpu(engine, planner, problem, watch, foreign, answers, fit_chunk, fit_again)
    if not stays:
        return as_given(filled(fits), foreign)

    def to_host() -> Fit:
        answers.download(_arrays_of(copied := fitter.empty(n_rows)))
        return filled(copied)

    verdicts = answers.arrays["status"]
    held = answers.reader(*_NUMBERS, *_FLAGS) | {"verdict": lambda: verdicts}
    held["success"] = partial(is_success, verdicts)
    return Resident(Fit, foreign, held, to_host, n_rows)
