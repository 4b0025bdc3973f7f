"""The public entry to inversion."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._cuda._gpu import checked_device
from .._graph._network import Network, is_chain, require_network, with_dense_layers
from .._kernels import Call
from .._planning._factors import restore_factors, stored_factors
from .._planning._folding import folded_planner, is_worth_a_plan
from .._problem._alignment import own_targets
from .._problem._box import Bounds, Box, has_one_row, parse_bounds
from .._problem._change import parse_change
from .._problem._constraints import parse_constraints
from .._problem._cost import parse_cost, parse_metric
from .._problem._grid import parse_grid
from .._problem._options import Options, checked_gap, checked_tol
from .._problem._pose import pose
from .._problem._safeguards import parse_safeguards
from .._problem._targets import between
from .._runtime._engine import Engine
from .._runtime._folded import FoldedCalls, find_answers
from .._runtime._outcome import Outcome
from .._runtime._quick import QuickCalls
from .._support._arrays import frozen
from .._support._atomic import FilePath, atomic_write
from .._support._frames import by_name
from .._support._images._blocks import called
from .._support._images._pixels import Pixels
from .._support._text_table import Table
from .._support._threads import checked_threads
from .._support._watch import Watch, checked_time_limit
from ._dask import LazyResult, is_lazy, require_no_time_limit
from ._exporting import exported
from ._images import gathered
from ._kept import found, kept
from ._on_gpu import bounds_for_host, inverted_on_gpu, require_cpu
from ._result import Result, laid_out, outcome_of, result_of

_PICKLE_VERSION = 1


class Inverter:
    """Plans once, then inverts any number of batches. Threads may share one.

    Args:
        net: The network.
        method: "auto" runs each stage that can help, "closed_form" only that, and "iterative" all but that.
        bounds: `(lower, upper)` on the inputs: numbers, vectors or None; or a dict of such pairs by input name.
            By default, the range of the network's data. In the dict, a category has a list of allowed levels.
        tol: The miss allowed, for all outputs or for each. By default 1e-4 (float32) or 1e-6 (float64) of its spread.
            Loose bounds do not widen it, except for targets that are far out.
        max_iter: The most steps from one start.
        restarts: The most starts after the first. By default, chosen by how hard the network proves to be.
        proof_budget: The most work on one row's proof. Up to 32 it counts boxes; from 1000 on, a unit is a few
            milliseconds of one core, or with a gap a hundred times that. It is counted, not timed. By default, up to
            1000 where the plan finds that proofs close, and some seconds for a gap.
        ridge: Damps the closed form's pseudo-inverses.
        verify: False leaves the closed form's answers unchecked.
        threads: The most threads to use. By default, every CPU that the process may use.
        seed: Picks the starting points.
        progress: Draws a bar on standard error.
        fixed: Inputs to hold: names or positions, which keep their values in the targets' frame, `near` or `x0`; or a
            dict of values.
        metric: For the distance to `near`: a weight for each input's squared, standardised change; "mahalanobis";
            or "l1", the sum of the changes in median absolute deviations, which tends to change few inputs.
        change: Limits on `x - near`: a dict of pairs such as `{"age": (0, None)}`, or one pair for all inputs.
        cost: A price for each input, or a function from rows of inputs to their costs and gradients.
        maximize, minimize: An output, by name or position, to make as large or as small as possible.
        starts: How many full descents on the cost; 1 also skips the rough search for its valleys.
        gap: Goes on until `cost` is within this of `bound`, which no answer beats. In the cost's units.
        constraints: A list of pairs `(coefficients, wanted)`, where `wanted` is a number or a range.
        step: Inputs must be whole multiples of this: a number, a vector with 0 for none, or a dict.
        max_changes: The most inputs that may differ from `near`.
        members: For an ensemble, "all" makes ranges hold for each member, and an extreme the worst member's.
        input_error: Ranges are proved to hold for every input this near the answer: a number or a percentage such as
            "2%", for all inputs, or in a vector or a dict.
        within_data: A share, such as 0.95. Answers lie no further from the data than that share of its rows lie from
            their nearest other row.
        time_limit: Seconds for each call. Rows that it cuts short hold their best point, with `Stop.TIME_LIMIT`.
        device: "cuda" or "cuda:1" runs on an NVIDIA GPU, and leaves arrays that are there in place. See docs/gpu.md.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> cheapest = fi.Inverter(net, bounds=(0, 1), cost=[1, 1])
    >>> cheapest([[1.0], [2.5]]).x.round(3).tolist()
    [[0.0, 0.5], [0.5, 1.0]]
    """

    __module__ = "fastinv"  # as pickles name it

    def __init__(
        self,
        net: Network,
        *,
        method: str = "auto",
        bounds: Bounds | None = None,
        tol: ArrayLike | None = None,
        max_iter: int = 100,
        restarts: int | None = None,
        proof_budget: int | None = None,
        ridge: float = 0.0,
        verify: bool = True,
        threads: int | None = None,
        seed: int = 0,
        progress: bool = False,
        fixed: Any = None,
        metric: Any = None,
        change: Any = None,
        cost: Any = None,
        maximize: str | int | None = None,
        minimize: str | int | None = None,
        starts: int | None = None,
        gap: float | None = None,
        constraints: Any = None,
        step: Any = None,
        max_changes: int | None = None,
        members: str = "mean",
        input_error: Any = None,
        within_data: float | None = None,
        time_limit: float | None = None,
        device: str = "cpu",
    ) -> None:
        require_network(net)
        net = with_dense_layers(net) if method == "closed_form" else net
        options = Options(
            method=method,
            tol=checked_tol(by_name(tol, net.output_names, net.n_outputs, "tol", letters="yx"), net.n_outputs),
            ridge=ridge,
            verify=bool(verify),
            max_iter=max_iter,
            restarts=restarts,
            proof_budget=proof_budget,
            seed=seed,
            constraints=parse_constraints(constraints, net),
            cost=parse_cost(cost, maximize, minimize, net),
            distance=parse_metric(metric, net),
            change=parse_change(change, net),
            starts=starts,
            gap=checked_gap(gap),
            grid=parse_grid(step, net),
            max_changes=max_changes,
            time_limit=checked_time_limit(time_limit),
            safeguards=parse_safeguards(members, input_error, within_data, net),
        )
        box = None if bounds is None else parse_bounds(bounds, net, None)
        if box and not box.is_shared:
            raise ValueError("bounds with one row per target go to the call: inverter(targets, bounds=...)")
        self._engine = Engine(net, box, options, fixed, checked_threads(threads), bool(progress))
        self._engine.device = checked_device(device)
        is_quick = options.is_plain and options.time_limit is None
        self._quick = QuickCalls(self._engine) if is_quick else None
        self._folded = FoldedCalls(self._engine) if self._engine.may_fold else None

    def __call__(
        self,
        targets: Any,
        *,
        x0: ArrayLike | None = None,
        bounds: Bounds | None = None,
        near: ArrayLike | None = None,
        fixed: Any = None,
        out: Result | None = None,
        time_limit: float | None = None,
    ) -> Result:
        """Inverts `targets`. The work runs in float32 if they are, else in float64.

        Args:
            targets: Rows of outputs, or one vector; a range, such as `at_least(y)`; a dict of values or ranges for
                some of the outputs; or None. A frame's column that is named like an input holds that input, unless the
                frame has every input. Arrays may have any leading axes, and the result's fields then have those.
                xarray's objects give labelled fields, and Dask's arrays lazy ones. See docs/tables.md.
            x0: The first start. It is moved into the bounds.
            bounds, fixed, time_limit: They replace the inverter's for this call.
            near: Asks for the inverse nearest to this point, unless the inverter has another cost.
            out: An earlier result of the same shape and dtype, to overwrite and return.

        Each of `targets`, `x0`, `bounds`, `near` and `fixed` may hold one row for all, or one for each.
        """
        engine = self._engine
        known = engine.fixed if fixed is None else fixed
        is_quick = out is None and time_limit is None and not engine.progress and engine.planners
        if is_quick and self._quick:
            quick = self._folded if self._folded and bounds is None and known is engine.fixed else self._quick
            if (outcome := quick.outcome(targets, x0, bounds, near, known)) is not None:
                return Result(outcome)
        watch = Watch.allowing(engine.options.time_limit if time_limit is None else time_limit)
        if pixels := gathered(engine.network, targets=targets, near=near, x0=x0, fixed=known, bounds=bounds):
            return _inverted_pixels(self, pixels, watch, out)
        return _inverted(self, targets, watch, out, x0=x0, bounds=bounds, near=near, fixed=fixed)

    def explain(
        self,
        targets: Any,
        *,
        x0: ArrayLike | None = None,
        bounds: Bounds | None = None,
        near: ArrayLike | None = None,
        fixed: Any = None,
        out: Result | None = None,
        time_limit: float | None = None,
    ) -> str:
        """The stages that a call with these arguments would run, in order, with their rows, budgets and source files.

        It solves none of the targets, but does the planning on which the list depends. The text is for people, and may
        change between releases.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> print(fi.Inverter(net, method="closed_form").explain([1.0]))
        stage        rows  budget    file
        closed form  all   one pass  stages/closed_form.cpp
        """
        engine = self._engine
        require_cpu(engine, "explain")
        targets = own_targets(engine.network, targets)
        planner, problem, _ = engine.pose(targets, x0=x0, bounds=bounds, near=near, fixed=fixed)
        engine.mark_held(planner, problem, fixed)
        if problem.held is None:
            stages = planner.call(problem, None).explain()
        else:
            folded = folded_planner(planner, problem.held)
            stages = [("fold the fixed inputs", "all", f"{len(folded.free)} stay", "_planning/_folding.py")]
            stages += folded.call(folded.posed(problem), None).explain()
        if (seconds := engine.options.time_limit if time_limit is None else checked_time_limit(time_limit)) is not None:
            stages.insert(0, ("rounds of growing effort", "unfinished", f"{seconds:g} s", "driver/efforts.hpp"))
        return repr(Table(dict(zip(("stage", "rows", "budget", "file"), stage, strict=True)) for stage in stages))

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        """Plain values under public names, so that a pickle outlives the layout."""
        engine = self._engine
        options, box = engine.options, engine.bounds
        arguments = options.as_arguments() | {"fixed": engine.fixed, "threads": engine.threads}
        arguments |= {"progress": engine.progress is True, "metric": options.distance.metric}
        arguments |= {"device": engine.device} if engine.device else {}
        return _PICKLE_VERSION, {
            "network": engine.network,
            "arguments": arguments,
            "boxes": [(part.low, part.high) for part in (box, box and box.stated) if part],
            "barred": sorted(box.barred) if box else [],
            "constraints": (options.constraints.matrix, options.constraints.least, options.constraints.most),
            "factors": stored_factors(engine.network),
        }

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        version, parts = state
        if version > _PICKLE_VERSION:
            raise ValueError(f"the inverter has format version {version}, from a later fastinv; upgrade")
        matrix, least, most = parts["constraints"]
        constraints = [(matrix, between(least, most))] if len(matrix) else None
        Inverter.__init__(self, parts["network"], constraints=constraints, **parts["arguments"])
        barred = frozenset(parts.get("barred", ()))
        for low, high in reversed(parts["boxes"]):
            self._engine.bounds = Box(frozen(low), frozen(high), self._engine.bounds, barred)
        self._folded = FoldedCalls(self._engine) if self._engine.may_fold else None
        # An earlier release's chain may now be a sparse graph.
        restore_factors(parts["network"], parts.get("factors", []) if is_chain(parts["network"]) else [])

    def export(self, path: FilePath, dtype: DTypeLike = np.float64, *, fit: Mapping[str, Any] | None = None) -> None:
        """Writes the whole plan, for the C interface to run on arrays of `dtype`. See docs/embedding.md.

        With `fit`, the plan can fit too. It holds any of the arguments `noise`, `prior`, `shared`, `validation`,
        `skip_nan` and `robust`.

        >>> net = fi.Network.from_arrays([[[1]]], activations="tanh")
        >>> fi.Inverter(net).export("model.plan", np.float32)
        """
        stored = exported(self._engine, dtype, fit)
        with atomic_write(path) as file:
            file.write(stored)


def engine_of(inverter: Inverter) -> Engine:
    return inverter._engine


def _inverted(inverter: Inverter, targets: Any, watch: Watch, out: Result | None, **per_row: Any) -> Result:
    engine = inverter._engine
    if is_lazy(targets):
        raise TypeError("for a Dask frame, use frame.map_partitions(lambda part: inverter(part).to_frame())")
    if out is not None and not isinstance(out, Result):
        raise TypeError(f"out must be an earlier Result, not {type(out).__name__}")
    targets = own_targets(engine.network, targets)
    if engine.device:
        return cast(Result, inverted_on_gpu(engine, partial(_inverted_on_cpu, engine), targets, watch, out, **per_row))
    return _inverted_on_cpu(engine, targets, watch, out, **per_row)


def _inverted_pixels(inverter: Inverter, pixels: Pixels, watch: Watch, out: Result | None) -> Result:
    if not pixels.is_lazy:
        return laid_out(called(partial(_inverted, inverter, watch=watch, out=out), pixels.flat()), pixels)
    if out is not None:
        raise ValueError("a lazy result has no place to write to; leave out `out`")
    require_no_time_limit(watch.is_timed)
    return cast(Result, LazyResult(inverter._engine.network, inverter, _for_workers(inverter), pixels))


def _inverted_on_cpu(engine: Engine, targets: Any, watch: Watch, out: Result | None, **per_row: Any) -> Result:
    planner, problem, shape = engine.pose(targets, **per_row)
    reused = None if out is None else outcome_of(out).answers
    outcome = Outcome.empty(planner, problem, targets, shape, watch.is_timed, reused)
    result = result_of(outcome, out)
    engine.mark_held(planner, problem, per_row.get("fixed"))
    find_answers(engine, planner, problem, watch, outcome.answers, Call.run)
    return result


def _for_workers(inverter: Inverter) -> Inverter:
    """Dask spreads the blocks over the CPUs."""
    worker = copy.copy(inverter)
    worker._engine.threads, worker._engine.progress = inverter._engine.threads or 1, False
    return worker


def _for_any_rows(net: Network, options: dict[str, Any], bounds: Bounds | None) -> Inverter | None:
    """None, if the bounds may be by row."""
    if bounds is not None and (has_one_row(bounds, net) or not parse_bounds(bounds, net, None).is_shared):
        return None
    return Inverter(net, bounds=bounds, **options)


def placed_fixed(net: Network, options: dict[str, Any], fixed: Any) -> tuple[dict[str, Any], Any]:
    """An inverter's options, and the fixed inputs for its call. Only those among its options are folded away."""
    return (options | {"fixed": fixed}, None) if is_worth_a_plan(net, fixed) else (options, fixed)


def for_one_call(
    net: Network, bounds: Bounds | None, options: dict[str, Any], count_rows: Callable[[], int | None]
) -> tuple[Inverter, Bounds | None]:
    """An inverter that has the bounds if all rows share them, and the bounds that are left for its call."""
    require_network(net)
    # Planning takes a hundred times as long as a row, and a loop asks the same again and again.
    if inverter := kept(net, _for_any_rows, options, bounds):
        return inverter, None
    if (has_one_row(bounds, net) and count_rows() == 1) or not parse_bounds(bounds, net, None).is_shared:
        return for_one_call(net, None, options, count_rows)[0], bounds
    return Inverter(net, bounds=bounds, **options), None


def row_counter(net: Network, targets: Any, **per_row: Any) -> Callable[[], int | None]:
    return lambda: None if is_lazy(targets) else pose(net, targets, bounds=None, **per_row)[0].n_rows


def invert(
    net: Network,
    targets: Any = None,
    *,
    x0: ArrayLike | None = None,
    bounds: Bounds | None = None,
    near: ArrayLike | None = None,
    fixed: Any = None,
    out: Result | None = None,
    time_limit: float | None = None,
    **options: Any,
) -> Result:
    """Finds, for each target, an input for which `net` gives it, or says why there is none.

    The arguments are those of `Inverter` and of its call. The network keeps the plans of its last few calls.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> result = fi.invert(net, [[1.0], [9.0]], bounds=(0, 1))
    >>> [fi.Status(status).name for status in result.status]
    ['SOLVED', 'UNREACHABLE']
    """
    require_network(net)
    planned, left = (options, None) if fixed is None else placed_fixed(net, options, fixed)
    if time_limit is None and (last := found(net, _for_any_rows, planned, bounds)):
        return last(targets, x0=x0, near=near, fixed=left, out=out)
    watch = Watch.allowing(time_limit)
    if pixels := gathered(net, targets=targets, near=near, x0=x0, fixed=fixed, bounds=bounds):
        shared = None if pixels.varies("bounds") else pixels.take_shared("bounds")
        return _inverted_pixels(Inverter(net, bounds=shared, **options), pixels, watch, out)
    counter = row_counter(net, targets, x0=x0, near=near, fixed=fixed)
    inverter, by_row = for_one_call(net, bounds_for_host(net, bounds, options.get("device", "cpu")), planned, counter)
    bounds = None if by_row is None else bounds
    return _inverted(inverter, targets, watch, out, x0=x0, bounds=bounds, near=near, fixed=left)
