"""Several distinct inverses of each target."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._graph._network import Network
from .._kernels import Answers, Call
from .._problem._alignment import own_targets
from .._problem._box import Bounds
from .._runtime._engine import Engine
from .._runtime._folded import find_answers
from .._runtime._outcome import Outcome
from .._support._arrays import whole_number
from .._support._watch import Watch
from ._inverter import engine_of, for_one_call, placed_fixed, row_counter
from ._on_gpu import require_cpu
from ._result import Result

APART = 0.1


def invert_several(engine: Engine, targets: Any, count: int, apart: float, watch: Watch, **per_row: Any) -> Result:
    require_cpu(engine, "the search for several inverses")
    count = whole_number(count, "count", 1, 1000)
    if not 0 < apart < np.inf:
        raise ValueError(f"apart must be positive, but is {apart}")
    targets = own_targets(engine.network, targets)
    planner, problem, shape = engine.pose(targets, needs_search=True, **per_row)
    outcome = Outcome.empty(planner, problem, targets, (*shape, count), watch.is_timed)

    def find(call: Call, answers: Answers, first: int) -> None:
        call.set_several(count, apart)
        call.run(answers, first)

    engine.mark_held(planner, problem, per_row.get("fixed"))
    find_answers(engine, planner, problem, watch, outcome.answers, find, planner.options.starts or 16 + 8 * count)
    return Result(outcome)


def several(
    net: Network,
    targets: Any,
    count: int,
    *,
    apart: float = APART,
    x0: ArrayLike | None = None,
    bounds: Bounds | None = None,
    near: ArrayLike | None = None,
    fixed: Any = None,
    time_limit: float | None = None,
    **options: Any,
) -> Result:
    """Up to `count` inverses of each target, at least `apart` from each other in standardised inputs.

    The result's fields have one more axis, of length `count`. The first inverse is the one that `invert` gives. The
    others lie as far apart as possible or, with a cost, are other local optima, cheapest first. Where there are fewer,
    the rest are NaN. With data and no cost, those near the data come first. The other arguments are those of `invert`.

    With `max_changes`, the answers differ in which inputs they change, and `apart` applies only above its default.

    >>> absolute = fi.Network.from_arrays([[[1], [-1]], [[1, 1]]], activations=["relu", "identity"])
    >>> np.sort(fi.several(absolute, [0.5], 2, bounds=(-1, 1)).x.ravel()).round(3)
    array([-0.5,  0.5])
    """
    watch = Watch.allowing(time_limit)
    counter = row_counter(net, targets, x0=x0, near=near, fixed=fixed)
    options, fixed = placed_fixed(net, options, fixed)
    inverter, bounds = for_one_call(net, bounds, options, counter)
    return invert_several(
        engine_of(inverter), targets, count, apart, watch, x0=x0, bounds=bounds, near=near, fixed=fixed
    )
