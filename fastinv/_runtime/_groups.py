"""Runs fits whose rows share inputs. The core takes each group's rows side by side, and threads take whole groups."""

from typing import Any

import numpy as np

from .._kernels import Fits
from .._planning._planner import Planner
from .._problem._problem import Problem
from .._support._arrays import Array
from .._support._threads import run_chunks
from .._support._watch import Watch
from ._engine import Engine

# About what a row of a group costs, in fits of a row by itself.
_FITS_PER_ROW = 8


def group_numbers(groups: Any, n_rows: int) -> Array:
    """From 0, in the order in which they first appear. A row without a label is a group by itself."""
    if groups is None:
        return np.zeros(n_rows, int)
    import pyarrow

    labels = np.asarray(groups, None if hasattr(groups, "dtype") else object)
    if labels.shape != (n_rows,) and not (labels.shape == () and n_rows == 1):
        raise ValueError(f"groups has shape {labels.shape}; give one label for each of the {n_rows} rows")
    if not n_rows:
        return np.zeros(0, int)
    try:
        numbers = pyarrow.array(labels.reshape(-1), from_pandas=True).dictionary_encode().indices
    except pyarrow.ArrowException as error:
        raise ValueError(f"the labels of groups must all be of one kind: {error}") from None
    found = np.array(numbers.fill_null(-1), int)
    return np.where(found < 0, found.max() + np.cumsum(found < 0), found)


def run_groups(
    engine: Engine, planner: Planner, problem: Problem, groups: Array, watch: Watch, fits: Fits, keep: int
) -> Fits:
    """`fits` is room for `keep` of each row, and may come back reordered."""
    is_in_order, order = bool(np.all(groups[1:] >= groups[:-1])), np.argsort(groups, kind="stable")
    edges = np.concatenate([[0], np.cumsum(np.bincount(groups))])

    def work(chunk: slice) -> None:
        """On the groups that begin there."""
        first, last = np.searchsorted(edges, [chunk.start, chunk.stop])
        if first < last:
            rows = slice(int(edges[first]), int(edges[last]))
            call = planner.call(problem[rows if is_in_order else order[rows]], watch)
            call.fit(fits, keep * rows.start, keep, (edges[first + 1 : last + 1] - rows.start).tolist())
            if progress:
                progress.advance(rows.stop - rows.start)

    with engine.bar(problem.n_rows) as progress:
        width, cost = planner.network.n_inputs + planner.network.n_outputs, _FITS_PER_ROW * planner.row_cost
        run_chunks(work, problem.n_rows, cost, width, engine.threads, watch.abandoned)
    return fits if is_in_order else fits[(keep * np.argsort(order)[:, None] + np.arange(keep)).ravel()]
