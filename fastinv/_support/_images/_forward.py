"""A function of rows, on any leading axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array
from ._blocks import DaskBlocks
from ._gather import gather
from ._tree import Side, by_column


def may_be_pixels(x: Any) -> bool:
    """A quick look, which spares the commonest arguments the full one."""
    if type(x) is np.ndarray:
        return x.ndim > 2 or x.dtype.names is not None
    return not (type(x) is list and x and type(x[0]) in (float, int))


def on_pixels(compute: Callable[..., Array], x: Any, inputs: Side, further: Sequence[Side], threads: int | None) -> Any:
    """`further` are the last axes of what it computes. None, if x is rows in memory or one plain vector."""
    if not (pixels := gather({"x": by_column(x, "x", inputs)})):
        return None
    if pixels.is_lazy:
        # Dask spreads the blocks over the CPUs.
        values = DaskBlocks.of(partial(compute, threads=1 if threads is None else threads), pixels).array(np.asarray)
    else:
        values = compute(pixels.flat()["x"], threads).reshape(*pixels.shape, *(side.width for side in further))
    if pixels.coordinates:
        return pixels.coordinates.labelled(values, [(side.dimension, side.labels) for side in further])
    return values
