"""Inversions with device="cuda": the GPU solves the rows that it can, and the CPU stages take the rest."""

import copy
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from .._cuda._chunks import Load
from .._cuda._destination import ChunkWork, Destination
from .._cuda._foreign import Foreign
from .._cuda._gpu import Gpu, checked_device
from .._cuda._plan import DevicePlan, too_large
from .._cuda._source import MISSED
from .._cuda._stages import Inversion
from .._cuda._sweep import outputs_on_gpu
from .._graph._network import Network, require_network, summary_of
from .._kernels import TRACE, Call
from .._planning._planner import Planner
from .._planning._recent import reused
from .._planning._relations import data_relations
from .._problem._handover import TOO_SMALL, Handover
from .._problem._problem import Problem
from .._problem._status import Stage, Status, Stop
from .._runtime._engine import Engine
from .._runtime._outcome import Outcome
from .._support._arrays import Array
from .._support._watch import Watch
from ._resident import Resident, as_given
from ._result import Result, outcome_of, result_of

CUT_SHORT = np.array((0, Stage.NONE, Stop.TIME_LIMIT, 0), TRACE).view(np.uint64).item()
_BLANK = {"x": np.nan, "status": Status.APPROXIMATE.value, "layer": -1, "residual": np.nan, "trace": CUT_SHORT}
# In the units of `Planner.row_cost`. A call on the GPU takes about as long as 16 cores take for the least work. It also
# lasts as long as its hardest row, in which time they solve thousands, unless the network is huge.
_LEAST_WORK, _FEWEST_ROWS, _AMPLE_WORK = 2.5e9, 8192, 8e10
# A row that the GPU has left costs the CPU about so many usual ones, or its proof does, and is given threads to match.
_HARD_ROW, _PROOF = 200, 16


def device_plan(engine: Engine, planner: Planner, gpu: Gpu) -> DevicePlan:
    """The last one is kept with its network, since `invert` and `fit` make a new planner for every call."""
    if plan := engine.device_plans.get((planner, gpu)):
        return cast(DevicePlan, plan)
    how, make = planner.measurement, partial(DevicePlan, gpu, planner)
    asked = engine.bounds, planner.box, planner.options.as_arguments(), planner.dtype, planner.tolerance, how
    plan = reused(planner.network, f"cuda:{gpu.number}", pickle.dumps(asked), make)
    return cast(DevicePlan, engine.device_plans.setdefault((planner, gpu), plan))


def gpu_pays(n_rows: int, row_cost: float) -> bool:
    """For host arrays, once the kernels are compiled. No answer may follow the number of threads."""
    return n_rows * row_cost >= (_LEAST_WORK if n_rows >= _FEWEST_ROWS else _AMPLE_WORK)


def fill_on_gpu(
    engine: Engine,
    planner: Planner,
    problem: Problem,
    watch: Watch,
    foreign: Foreign,
    answers: Destination,
    work: ChunkWork,
    on_cpu: Callable[[Engine, Problem, Array], None],
    load: Load | None = None,
) -> Handover:
    """`on_cpu` gets the rows that `work` leaves, and an engine that counts them on the same progress bar."""

    def finish(rows: Array) -> None:
        on_cpu(sharing, foreign.on_host(problem[rows]), rows)

    plan = device_plan(engine, planner, foreign.gpu)
    with engine.bar(problem.n_rows) as progress:
        (sharing := copy.copy(engine)).progress = progress or False
        return answers.fill(
            plan,
            problem,
            work,
            load or plan.load(),
            finish,
            watch,
            engine.threads,
            progress.advance if progress else None,
        )


def bounds_for_host(network: Network, bounds: Any, device: object) -> Any:
    """Good for telling whether all rows share them, and then for use."""
    if bounds is None or not checked_device(device):
        return bounds
    require_network(network)
    return Foreign(device, network, bounds).with_stand_ins(bounds, is_pair=True)


def require_cpu(engine: Engine, what: str) -> None:
    if engine.device:
        raise ValueError(f"{what} runs only on the CPU; leave out the device")


def _reason_for_cpu(engine: Engine, has_near: bool) -> str | None:
    if has_near or not engine.options.is_plain:
        return "the GPU takes no costs, constraints, discrete inputs or safeguards"
    relations = data_relations(engine.network) if engine.options.searches and summary_of(engine.network) else None
    if relations is not None and len(relations):
        return "the data has linear relations, which only the CPU's search keeps"
    return too_large(engine.network, engine.options.searches)


def _arrays_of(outcome: Outcome) -> dict[str, Array | None]:
    return {name: getattr(outcome.answers, name) for name in _BLANK}


def _finish_on_cpu(
    planner: Planner, watch: Watch, answers: Destination, engine: Engine, problem: Problem, rows: Array
) -> None:
    is_missed = answers.read("status", rows) == MISSED
    # Under a time limit, a row that has no answer yet comes before one that lacks only its proof.
    for finish, is_taken in ((_search_on_cpu, ~is_missed), (_prove_on_cpu, is_missed)):
        if is_taken.all():
            finish(planner, watch, answers, engine, problem, rows)
        elif len(taken := np.flatnonzero(is_taken)):
            finish(planner, watch, answers, engine, problem[taken], rows[taken])


def _prove_on_cpu(
    planner: Planner, watch: Watch, answers: Destination, engine: Engine, problem: Problem, rows: Array
) -> None:
    """For rows that have their closest points, which the CPU judges too."""

    def prove(call: Call, chunk: slice) -> None:
        call.set_only_proofs()
        call.run(outcome.answers, chunk.start)

    problem = replace(problem, x0=answers.read("x", rows))
    outcome = Outcome.empty(planner, problem, None, (len(rows),), watch.is_timed)
    engine.run(planner, problem, watch, outcome.answers, _PROOF, prove)
    trace, searched = outcome.trace, answers.read("trace", rows).view(TRACE)
    trace["steps"] += searched["steps"]
    np.copyto(trace["stop"], searched["stop"], where=trace["stop"] == Stop.STALLED.value)
    answers.write(rows, _arrays_of(outcome))


def _search_on_cpu(
    planner: Planner, watch: Watch, answers: Destination, engine: Engine, problem: Problem, rows: Array
) -> None:
    outcome = Outcome.empty(planner, problem, None, (len(rows),), watch.is_timed)
    engine.run(planner, problem, watch, found := outcome.answers, _HARD_ROW)
    if watch.is_timed:
        # The deadline may have left the CPU with a worse point than the GPU's, or with none.
        residuals, trace = answers.read("residual", rows), outcome.trace
        is_kept = (trace["stop"] == Stop.TIME_LIMIT.value) & (found.status == Status.APPROXIMATE.value)
        is_kept &= ~(outcome.residuals <= residuals) & ~np.isnan(residuals)
        found.x[is_kept], outcome.residuals[is_kept] = answers.read("x", rows[is_kept]), residuals[is_kept]
        trace["stage"][is_kept] = Stage.SOLVER
    answers.write(rows, _arrays_of(outcome))


def _invert_chunk(*arguments: Any) -> None:
    Inversion(*arguments).run()


def inverted_on_gpu(
    engine: Engine, on_cpu: Callable[..., Result], targets: Any, watch: Watch, out: Result | None, **per_row: Any
) -> Any:
    """`on_cpu` makes the whole call there."""
    foreign = Foreign(engine.device, engine.network, (targets, per_row))
    if out is not None and (foreign.is_resident or type(out) is Resident):  # type: ignore[comparison-overlap]
        raise ValueError("arrays on the GPU get a new result there; leave out `out`")
    with foreign.gpu.selected():
        if reason := _reason_for_cpu(engine, per_row["near"] is not None):
            result = on_cpu(foreign.on_host(targets), watch, out, **foreign.on_host(per_row))
            outcome_of(result).handover = Handover(reason)
            return as_given(result, foreign)

        parsed = {name: foreign.with_stand_ins(value, name == "bounds") for name, value in per_row.items()}
        planner, problem, shape = engine.pose(given := foreign.with_stand_ins(targets), **parsed)
        problem = foreign.without_stand_ins(problem)
        empty = partial(Outcome.empty, planner, problem, given, is_timed=watch.is_timed)
        # One target's result has no batch axis, so it is shaped on the host.
        stays = foreign.is_resident and bool(shape)
        outcome = empty((0,)) if stays else empty(shape, reused=None if out is None else outcome_of(out).answers)
        answers = Destination(foreign.gpu, _arrays_of(outcome), _BLANK, problem.n_rows if stays else None)
        if foreign.is_resident or gpu_pays(problem.n_rows, planner.row_cost):
            finish = partial(_finish_on_cpu, planner, watch, answers)
            outcome.handover = fill_on_gpu(engine, planner, problem, watch, foreign, answers, _invert_chunk, finish)
        else:
            outcome.handover = TOO_SMALL
            engine.run(planner, problem, watch, outcome.answers)
    if not stays:
        return as_given(result_of(outcome, out), foreign)

    def to_host() -> Result:
        with foreign.gpu.selected():
            copied = Outcome.empty(planner, foreign.on_host(problem), None, shape, watch.is_timed)
        answers.download(_arrays_of(copied))
        copied.handover = outcome.handover
        return Result(copied)

    held = answers.reader("x", "status", "layer", "residual")
    held["success"] = lambda: answers.arrays["status"] == Status.SOLVED.value
    held["y"] = partial(outputs_on_gpu, foreign.gpu, engine.network, answers.arrays["x"])
    return Resident(Result, foreign, held, to_host, problem.n_rows)
