"""Fits and posteriors with device="cuda". The CPU makes those again that the GPU cannot finish."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._cuda._chunks import Load
from ..._cuda._destination import Destination
from ..._cuda._fit_plan import can_sample, fit_scratch_bytes
from ..._cuda._fits import Fitting
from ..._cuda._foreign import Foreign
from ..._cuda._gpu import Gpu
from ..._cuda._plan import too_large
from ..._cuda._posteriors import sample
from ..._graph._network import levels_of
from ..._kernels import FIT_ARRAYS, Fits
from ..._planning._fit_trial import MANY_STARTS
from ..._problem._handover import TOO_SMALL, Handover
from ..._problem._problem import Problem
from ..._problem._status import Verdict, is_success
from ..._runtime._engine import Engine
from ..._support._arrays import FLOAT32
from ..._support._watch import Watch
from .._on_gpu import CUT_SHORT, fill_on_gpu, gpu_pays
from .._resident import Resident, as_given
from ._fitted import Fitted
from ._posterior import Posterior
from ._result import Fit

if TYPE_CHECKING:
    from ._engine import FitEngine

_BLANK = dict.fromkeys(FIT_ARRAYS, np.nan) | {"on_bound": False, "identifiable": False, "below": 0.0, "above": 0.0}
_BLANK |= {"status": Verdict.NOT_CONVERGED.value, "trace": CUT_SHORT}
# The fields of each kind of result that are these arrays as they stand.
_OF_BOTH = ("x", "chi2", "dof", "p_value", "noise")
_HELD = {
    Fit: (*_OF_BOTH, "x_std", "cost", "covariance", "on_bound", "identifiable"),
    Posterior: (*_OF_BOTH, "mean", "quantiles", "draws", "ess", "log_evidence"),
}
# With more, a row's particles take so much memory that few rows are sampled at once.
_MOST_DRAWS = 4096
# A batch lasts as long as its hardest row's waves of starts, or its tempering. So it pays only with so many times the
# rows of an inversion.
_FIT_SLOWNESS, _POSTERIOR_SLOWNESS = 3, 2


def _arrays_of(fits: Fits) -> dict[str, Any]:
    return {"status" if name == "verdict" else name: getattr(fits, name) for name in FIT_ARRAYS}


def _reason_for_cpu(fitter: "FitEngine", gpu: Gpu, is_noise_given: bool, draws: int | None) -> str | None:
    planner, how = fitter.planner, fitter.planner.measurement
    assert how
    if how.is_robust or how.noise.factors.size or (how.has_validation and not is_noise_given):
        return "the GPU makes no robust fits, and fits no errors that the outputs share"
    if not planner.options.is_plain or levels_of(planner.network):
        return "the GPU takes no discrete inputs and no constraints"
    if how.shared or fitter.keep:
        return "the GPU takes no shared inputs, and keeps only the best optimum"
    if reason := too_large(planner.network, searches=True, fits=True):
        return reason
    if draws is not None and not can_sample(planner.network, gpu, FLOAT32):
        return "the GPU samples through no convolutions, and no layers as wide as these"
    return f"the GPU keeps at most {_MOST_DRAWS:,} draws a row" if (draws or 0) > _MOST_DRAWS else None


def fitted_on_gpu(
    fitter: "FitEngine",
    foreign: Foreign,
    problem: Problem,
    watch: Watch,
    on_cpu: Callable[[Engine, Problem], Fits],
    shown: Callable[[Problem, Fits, Handover], Fitted],
    is_single: bool,
    draws: int | None,
) -> Any:
    """`problem` may hold stand-ins. With `draws`, it gives a `Posterior`."""
    engine, planner, n_rows, gpu = fitter.engine, fitter.planner, problem.n_rows, foreign.gpu

    def whole_on_cpu(handover: Handover) -> Any:
        own = foreign.on_host(problem)
        return as_given(shown(own, on_cpu(engine, own), handover), foreign)

    def work(*chunk: Any) -> None:
        (Fitting.fit if draws is None else sample)(Fitting(starts, *chunk))

    def fit_again(sharing: Engine, part: Problem, rows: Any) -> None:
        answers.write(rows, _arrays_of(on_cpu(sharing, part)))

    def filled(fits: Fits) -> Fitted:
        with gpu.selected():
            return shown(foreign.on_host(problem), fits, handover)

    def pays(n_starts: int) -> bool:
        slowness = _FIT_SLOWNESS if draws is None else _POSTERIOR_SLOWNESS
        return foreign.is_resident or gpu_pays(n_rows // slowness, n_starts * planner.row_cost)

    # Most small batches need not wait for the rehearsal to know.
    restarts = planner.options.restarts
    if not pays(MANY_STARTS if restarts is None else 1 + restarts):
        return whole_on_cpu(TOO_SMALL)
    with gpu.selected():
        problem = foreign.without_stand_ins(problem)
        if reason := _reason_for_cpu(fitter, gpu, problem.deviations is not None, draws):
            return whole_on_cpu(Handover(reason))
        patience, starts = Watch.allowing(max(0, watch.seconds_left / 2)), 1 + (restarts or 0)
        if restarts is None or draws is not None:
            if not (starts := planner.fit_starts(patience) or 0):
                return whole_on_cpu(Handover("the time limit did not allow waiting for the plan"))
            if not pays(starts):
                return whole_on_cpu(TOO_SMALL)
            starts = planner.fit_starts(patience, is_for_many=True) or starts
        repeats = 0 if draws is None else fitter.sampling_repeats(draws, patience)
        stays = foreign.is_resident and not is_single
        fits = fitter.empty(0 if stays else n_rows, draws)
        answers = Destination(gpu, _arrays_of(fits), _BLANK, n_rows if stays else None)
        load = Load(planner.row_cost * (starts + repeats), fit_scratch_bytes(planner.network))
        handover = fill_on_gpu(engine, planner, problem, watch, foreign, answers, work, fit_again, load)
    if not stays:
        return as_given(filled(fits), foreign)

    def to_host() -> Fitted:
        answers.download(_arrays_of(copied := fitter.empty(n_rows, draws)))
        return filled(copied)

    kind, verdicts = Fit if draws is None else Posterior, answers.arrays["status"]
    held: dict[str, Any] = answers.reader(*_HELD[kind]) | {
        "verdict": lambda: verdicts,
        "success": partial(is_success, verdicts),
    }
    if kind is Posterior:
        held["std"] = answers.reader("x_std")["x_std"]
    return Resident(kind, foreign, held, to_host, n_rows)
