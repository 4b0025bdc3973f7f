"""Fits of images and volumes, in memory or lazy, from a function that fits flat rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..._graph._network import Network
from ..._support._arrays import Floats
from ..._support._images._blocks import called
from ..._support._images._pixels import Pixels
from .._dask import LazyAnswers, require_no_time_limit
from ._fitted import fit_columns, fit_laid_out, fit_variables


def _interval(level: float, fit: Any) -> dict[str, Floats]:
    return dict(zip(("lower", "upper"), fit.interval(level), strict=True))


class LazyFit(LazyAnswers):
    _columns, _variables, _laid_out = fit_columns, fit_variables, fit_laid_out

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Lower and upper ends, as Dask arrays."""
        lower, upper = map(self._labelled, self._arrays(partial(_interval, level)).values())
        return lower, upper


def fit_pixels(
    call: Callable[..., Any],
    network: Network,
    pixels: Pixels,
    *,
    in_one_block: bool = False,
    for_workers: Callable[[], Callable[..., Any]] | None = None,
) -> Any:
    """`call(rows, **per_row)` fits flat rows in memory, and must take a batch of none.

    `for_workers` makes the one that serves all of Dask's blocks. With `in_one_block`, there is a single block.
    """
    if not pixels.is_lazy:
        return fit_laid_out(called(call, pixels.flat()), pixels)
    require_no_time_limit(pixels.template.get("time_limit") is not None)
    return LazyFit(network, call, for_workers() if for_workers else call, pixels, in_one_block)
