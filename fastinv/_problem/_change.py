"""How far each input may move from `near`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._graph._network import Network, category_mask, input_column, input_labels, levels_of
from .._support._arrays import frozen, numbers
from .._support._frame_kinds import frame_of
from ._box import Box, by_input, per_input, shared_by_input
from ._targets import Range


def _ends(limit: Any, what: str) -> tuple[Any, Any]:
    if isinstance(limit, Range):
        return limit.least, limit.most
    if isinstance(limit, tuple | list | np.ndarray) and not frame_of(limit) and np.iterable(limit) and len(limit) == 2:
        return limit[0], limit[1]
    size = numbers(limit, what) if np.isscalar(limit) else np.nan
    if not size >= 0:
        raise ValueError(f"{what} must be a pair (least, most), or the largest move either way, not {limit!r}")
    return -size, size


def _side(ends: Any, network: Network, otherwise: float) -> Any:
    if isinstance(ends := shared_by_input(ends, network, "change"), list | tuple):
        ends = [otherwise if end is None else end for end in ends]
    if any(np.ndim(end) for end in ([] if np.ndim(np.asarray(ends, object)) == 0 else ends)):
        raise ValueError("change holds limits that all rows share; for a row's own, pass bounds with a row for each")
    return per_input(otherwise if ends is None else ends, network, "change", otherwise)


def parse_change(change: Any, network: Network) -> Box | None:
    """The least and the most of `x - near`."""
    if change is None:
        return None
    if isinstance(change := by_input(change, network, "change"), Mapping):
        pairs: list[tuple[Any, Any]] = [(None, None)] * network.n_inputs
        for key, limit in change.items():
            i = input_column(network, key, "change")
            pairs[i] = _ends(limit, f"the change of {(name := input_labels(network)[i])!r}")
            if i in levels_of(network) and pairs[i] not in ((0, 0), (None, None)):
                raise ValueError(f"{name!r} is a category, whose levels have no order; list those allowed in bounds")
        change = tuple(zip(*pairs, strict=True))
    least, most = _ends(change, "change")
    least, most = _side(least, network, -np.inf), _side(most, network, np.inf)
    # A category either stays, or is free.
    is_free = category_mask(network) & ((least != 0) | (most != 0))
    box = Box(frozen(np.where(is_free, -np.inf, least)), frozen(np.where(is_free, np.inf, most)))
    for name, low, high in zip(input_labels(network), box.low, box.high, strict=True):
        if not (low <= high and low < np.inf and high > -np.inf):
            raise ValueError(f"{name!r} cannot change by at least {low} and at most {high}")
    return box
