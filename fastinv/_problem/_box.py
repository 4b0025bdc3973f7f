"""Bounds on the inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._graph._added_inputs import open_mask
from .._graph._network import (
    Network,
    input_column,
    input_labels,
    input_values,
    levels_of,
    per_network,
    schema_of,
    summary_of,
)
from .._support._arrays import Array, Floats, frozen, numbers
from .._support._containers import in_memory, is_keyed, is_plain, is_series, items_of
from .._support._frame_kinds import frame_of
from .._support._frames import by_name
from .._support._names import listing, loose
from .._support._tensors import as_numpy
from ._alignment import aligned

_Ends = tuple[ArrayLike | None, ArrayLike | None]
Bounds = _Ends | Mapping[Any, Any]
# Pairs of a categorical input and the position of a level that it may not take.
Barred = frozenset[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Box:
    """Each side is one vector, or one per row."""

    low: Array
    high: Array
    stated: "Box | None" = None  # the ends that the user gave, if the others are the data's
    barred: Barred = frozenset()

    @property
    def is_shared(self) -> bool:
        return self.low.ndim == self.high.ndim == 1

    @property
    def is_open(self) -> bool:
        return not (np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def rows(self, chosen: Any) -> "Box":
        stated = self.stated and self.stated.rows(chosen)
        return Box(rows_of(self.low, chosen), rows_of(self.high, chosen), stated, self.barred)

    @staticmethod
    def open(n_inputs: int) -> "Box":
        return Box(np.full(n_inputs, -np.inf), np.full(n_inputs, np.inf))


def rows_of(values: Array, chosen: Any) -> Array:
    return values if values.ndim == 1 else values[chosen]


def per_row(values: ArrayLike, network: Network, n_rows: int | None, what: str) -> Array:
    """One vector of inputs, or a view with one for each of `n_rows` targets (any number, if None).

    A matrix with one row serves every target, unless there is only one: that row must fare as it would among others.
    """
    n_inputs = network.n_inputs
    array = numbers(input_values(network, values, what), what)
    if array.shape in ((), (1,), (n_inputs,)) or (array.shape == (1, n_inputs) and n_rows != 1):
        return np.broadcast_to(array.reshape(-1), n_inputs)
    if n_inputs == 1 and array.ndim == 1:
        array = array[:, None]
    if array.ndim == 2 and array.shape[1] in (1, n_inputs) and n_rows in (None, len(array)):
        return np.broadcast_to(array, (len(array), n_inputs))
    rows = "n" if n_rows is None else n_rows
    raise ValueError(
        f"{what} has shape {array.shape}; pass one number, {n_inputs} numbers, or shape ({rows}, {n_inputs})"
    )


def by_input(values: Any, network: Network, what: str) -> Any:
    """In memory, and as a dict if it is one row whose labels all name inputs."""
    values = in_memory(values, what, network.input_names, network.n_inputs)
    if is_plain(values) or isinstance(values, Mapping) or not (items := items_of(values)):
        return values
    labels = [str(label) for label, _ in items]
    if not set(map(loose, labels)) <= set(map(loose, input_labels(network))):
        return values
    if len(set(labels)) < len(labels):
        raise ValueError(f"{what}: an input is given twice, among {listing(labels)}")
    return dict(items)


def shared_by_input(values: Any, network: Network, what: str) -> Any:
    """What all rows share, as a dict, or else in the network's order."""
    if isinstance(values := by_input(values, network, what), Mapping):
        return values
    ordered = by_name(values, network.input_names, network.n_inputs, what)
    return ordered[0] if frame_of(values) and len(ordered) == 1 else ordered


def coefficient_rows(values: Any, ends: Any, network: Network, what: str) -> tuple[Floats, Any]:
    """A matrix from one row or several, each as `per_input` takes it; and the pair of ends in the order of its rows."""
    values, *ends = aligned(network, coefficients=by_input(values, network, what), least=ends[0], most=ends[1])
    if frame := frame_of(values):
        columns = [frame.numbers(place, what) for place in range(len(frame.labels))]
        if set(map(loose, map(str, frame.labels))) < set(map(loose, input_labels(network))):
            values = [dict(zip(map(str, frame.labels), row, strict=True)) for row in np.transpose(columns)]
        else:
            values = by_name(values, network.input_names, network.n_inputs, what)
    elif np.ndim(values) != 2:
        values = [values]
    return np.array([per_input(row, network, what, 0.0) for row in values]), ends


def per_input(values: Any, network: Network, what: str, otherwise: float) -> Floats:
    """One number for each input, from a number, a vector, or a dict that may leave some out."""
    if isinstance(values := by_input(values, network, what), Mapping):
        given = {input_column(network, key, what): values[key] for key in values}
        values = [given.get(i, otherwise) for i in range(network.n_inputs)]
    values = numbers(by_name(values, network.input_names, network.n_inputs, what), what)
    return frozen(per_row(values, network, 1, what).reshape(-1))


def require_no_category(values: Floats, network: Network, what: str) -> None:
    """`values` has a factor for each input, or rows of them."""
    for name, (i, labels) in zip(network.categories, levels_of(network).items(), strict=True):
        if values[..., i].any():
            raise ValueError(
                f"{what} reads the category {name!r}; use a formula of levels, such as `{name}={labels[0]}`"
            )


def _within_levels(side: Array, network: Network, open_end: float, is_one_number: bool = True) -> Array:
    """A side of a box that reaches no further than the levels. One number bounds only the inputs that are numbers."""
    side = np.array(side, np.float64) if levels_of(network) else side
    for i, labels in levels_of(network).items():
        ends = open_end if is_one_number else side[..., i]
        side[..., i] = np.maximum(ends, 0) if open_end < 0 else np.minimum(ends, len(labels) - 1)
    return side


def _with_all_levels(box: Box, network: Network) -> Box:
    return replace(box, low=_within_levels(box.low, network, -np.inf), high=_within_levels(box.high, network, np.inf))


@per_network
def data_box(network: Network) -> Box | None:
    """A level is allowed whether or not the data holds it, and so is any value of an input that `then` added."""
    unbounded = _with_all_levels(Box.open(network.n_inputs), network)
    if (summary := summary_of(network)) is None:
        return unbounded if levels_of(network) else None
    is_open, (least, most) = open_mask(network), summary.columns[:2]
    low, high = frozen(np.where(is_open, -np.inf, least)), frozen(np.where(is_open, np.inf, most))
    return _with_all_levels(Box(low, high, unbounded), network)


def _allowed_levels(labels: Any, network: Network, i: int) -> set[int]:
    levels, name = schema_of(network).levels[i], input_labels(network)[i]
    listed = [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)
    positions = list(map(levels.position, listed))
    if not listed or np.isnan(positions).any():
        given = f"the unknown label {listed[np.isnan(positions).argmax()]!r}" if listed else "none"
        raise ValueError(f"the bounds of {name!r} list its allowed levels, among {listing(levels.labels)}; got {given}")
    return set(map(int, positions))


def _with_ends_for_levels(bounds: Mapping[Any, Any], network: Network) -> tuple[dict[Any, Any], Barred]:
    """Each list of levels becomes its first and last position, and the levels that it leaves out between them."""
    ends, barred = dict(bounds), set()
    for key, labels in bounds.items() if levels_of(network) else ():
        if (i := input_column(network, key, "bounds")) in levels_of(network):
            allowed = _allowed_levels(labels, network, i)
            ends[key] = min(allowed), max(allowed)
            barred |= {(i, level) for level in range(*ends[key]) if level not in allowed}
    return ends, frozenset(barred)


def _from_names(bounds: Mapping[Any, Any], network: Network, default: Box) -> tuple[Array, Array]:
    """What is left out keeps its default, unless that would contradict the end that is given."""
    lows, highs = list(default.low), list(default.high)
    for key, ends in bounds.items():
        i = input_column(network, key, "bounds")
        if not isinstance(ends := as_numpy(ends), list | tuple | np.ndarray) or len(ends) != 2:
            raise ValueError(f"the bounds of {key!r} must be a pair (lower, upper), not {ends!r}")
        low, high = (None if end is None else numbers(end, f"the bounds of {key!r}") for end in ends)
        lows[i] = (
            low
            if low is not None
            else np.where(default.low[i] > (np.inf if high is None else high), -np.inf, default.low[i])
        )
        highs[i] = high if high is not None else np.where(default.high[i] < lows[i], np.inf, default.high[i])
    return np.stack(np.broadcast_arrays(*lows), axis=-1), np.stack(np.broadcast_arrays(*highs), axis=-1)


def parse_bounds(bounds: Any, network: Network, n_rows: int | None) -> Box:
    bounds = by_input(bounds, network, "bounds")
    if frame_of(bounds) or (is_series(bounds) and is_keyed(bounds) and bounds.dtype.kind == "O"):
        raise ValueError("bounds: cannot tell the ends in one table; pass a pair (lower, upper), or a dict of pairs")
    [bounds] = aligned(network, bounds=bounds)
    if isinstance(bounds, Mapping):
        bounds, barred = _with_ends_for_levels(bounds, network)
        stated = parse_bounds(_from_names(bounds, network, Box.open(network.n_inputs)), network, n_rows)
        if (default := data_box(network)) is None:
            return stated
        return replace(
            parse_bounds(_from_names(bounds, network, default), network, n_rows), stated=stated, barred=barred
        )
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = bounds.lb, bounds.ub
    if isinstance(bounds, str) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("bounds must be a pair (lower, upper), not one pair per input; use None for no bound")
    sides = []
    for side, end, name in zip(bounds, (-np.inf, np.inf), ("lower", "upper"), strict=True):
        if type(side) in (list, tuple):
            side = [end if value is None else value for value in side]
        values = per_row(end if side is None else side, network, n_rows, f"the {name} bound")
        is_one_number = not frame_of(side) and np.size(side) == 1 < network.n_inputs
        values = _within_levels(values, network, end, is_one_number=is_one_number)
        sides.append(frozen(values) if values.ndim == 1 else values)
    box = Box(sides[0], sides[1])
    if box.is_shared:
        require_room(box, network, "its bounds")
    return box


def has_one_row(bounds: Any, network: Network) -> bool:
    """Whether they are given by row, for a single one."""
    try:
        return not parse_bounds(bounds, network, 1).is_shared
    except ValueError:
        return False


def require_room(box: Box, network: Network, what: str) -> None:
    empty = ~((box.low <= box.high) & (box.low < np.inf) & (box.high > -np.inf))
    if empty.any():
        i = int(empty.argmax())
        label = repr(network.input_names[i]) if network.input_names else i
        raise ValueError(f"no value of input {label} lies within {what}: lower {box.low[i]}, upper {box.high[i]}")
