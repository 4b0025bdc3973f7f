"""Paths of set-points, each solved from the answer before it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._graph._network import Network
from .._problem._alignment import in_row_order, own_targets
from .._problem._box import Bounds
from .._runtime._engine import Engine
from .._runtime._outcome import Outcome
from .._runtime._paths import run_paths
from .._support._watch import Watch
from ._inverter import engine_of, for_one_call, row_counter
from ._on_gpu import require_cpu
from ._result import Result


def follow_with(engine: Engine, setpoints: Any, path: ArrayLike | None, watch: Watch, **per_row: Any) -> Result:
    require_cpu(engine, "following a path")
    setpoints = own_targets(engine.network, setpoints)
    planner, problem, shape = engine.pose(setpoints, needs_search=True, follows=True, **per_row)
    n_rows, path = problem.n_rows, None if path is None else in_row_order(problem.index, path, "path")
    if path is not None and np.shape(path) != (n_rows,):
        raise ValueError(f"path has shape {np.shape(path)}; give one label for each of the {n_rows} set-points")
    paths = np.zeros(n_rows, int) if path is None else np.unique(path, return_inverse=True)[1]
    answers, problem = run_paths(engine, planner, problem, paths, watch)
    return Result(Outcome(answers, planner, problem, setpoints, shape, paths=paths))


def follow(
    net: Network,
    setpoints: Any,
    *,
    x0: ArrayLike | None = None,
    path: ArrayLike | None = None,
    bounds: Bounds | None = None,
    near: ArrayLike | None = None,
    fixed: Any = None,
    time_limit: float | None = None,
    **options: Any,
) -> Result:
    """Inverts the rows in order, each from the last answer that was solved, so as to stay on one branch.

    Without a cost or `near`, each answer is the nearest to that last one, and `cost` is the size of the move.
    Where the data has linear relations, and no `metric` is given, it is a short move that keeps them.

    Args:
        x0: Where each path begins.
        path: A label for each row, if there are several paths. They advance together, which is much faster.

    The other arguments are those of `invert`.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> fi.follow(net, [[5.0], [10.0]], x0=[0, 0]).x.round(3).tolist()
    [[1.0, 2.0], [2.0, 4.0]]
    """
    watch = Watch.allowing(time_limit)
    inverter, bounds = for_one_call(net, bounds, options, row_counter(net, setpoints, x0=x0, near=near, fixed=fixed))
    return follow_with(engine_of(inverter), setpoints, path, watch, x0=x0, bounds=bounds, near=near, fixed=fixed)
