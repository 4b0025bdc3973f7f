"""Puts a call's arguments in memory, and lines up their rows and columns by their labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from .._graph._network import Network, input_labels
from .._support._containers import in_memory, is_pandas, is_plain, is_series
from .._support._frame_kinds import frame_of
from .._support._frames import has_columns_for_rows, is_row, is_unlabelled
from .._support._pairing import is_default, paired
from ._target_table import targets_in_memory
from ._targets import Probability, Range

# What the columns of each argument are. Any other argument holds one value for each row.
_SIDES = dict.fromkeys(("targets", "measurements", "noise", "outputs"), "outputs")
_SIDES |= dict.fromkeys(("near", "x0", "fixed", "bounds", "inputs"), "inputs")

# Takes a value, its name for messages, and its side or None.
_Change = Callable[[Any, str, str | None], Any]


def _mapped(change: _Change, value: Any, what: str, side: str | None, is_pair: bool) -> Any:
    """`value`, with `change` applied to each part of it that may have labels."""
    if is_plain(value):
        return value
    if isinstance(value, Range | Probability):
        side = side if isinstance(value, Range) else None
        parts = {field.name: _mapped(change, getattr(value, field.name), what, side, False) for field in fields(value)}
        return replace(value, **parts)
    if is_pair and isinstance(value, tuple | list) and len(value) == 2:
        return tuple(_mapped(change, end, what, side, False) for end in value)
    if not is_pair and type(value) is not dict:
        value = change(value, what, side)
    if isinstance(value, Mapping):
        return {key: _mapped(change, item, f"{what}[{key!r}]", None, is_pair) for key, item in value.items()}
    return value


def _each(change: _Change, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _mapped(change, value, name, _SIDES.get(name), name == "bounds") for name, value in arguments.items()}


def _columns_of(network: Network, side: str | None) -> tuple[Sequence[str] | None, int]:
    if side is None:
        return None, 0
    return (network.input_names, network.n_inputs) if side == "inputs" else (network.output_names, network.n_outputs)


def _labels_rows(value: Any, what: str, side: str | None, network: Network) -> bool:
    if not is_pandas(value) or side is None:
        return is_pandas(value)
    if is_series(value):
        return what != "fixed" and not is_row(value, *_columns_of(network, side), input_labels(network))
    return not (what == "noise" and has_columns_for_rows(value))


class _Reading:
    """Notes what the earlier arguments call their rows and columns, for the later ones to follow."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._dimension: Any = None
        self._labels: dict[str, list[Any]] = {}
        self.by_row: list[tuple[str, Any]] = []

    def __call__(self, value: Any, what: str, side: str | None) -> Any:
        names, width = _columns_of(self._network, side)
        if what == "targets" and side and not self.by_row:
            value = targets_in_memory(value, self._network, what)
        value = in_memory(value, what, names, width, self._dimension)
        is_by_row = _labels_rows(value, what, side, self._network)
        if is_series(value) and not is_by_row and self._dimension is not None and value.index.name == self._dimension:
            raise ValueError(
                f"{what} lies along {self._dimension!r}, as the rows do, but needs a label for each column"
            )
        if side and not names and what != "fixed" and not (is_series(value) and is_by_row):
            value = self._in_the_first_order(value, side)
        if is_by_row:
            self.by_row.append((what, value))
            # xarray calls the first dimension of any array so, unless it is given a name.
            if self._dimension is None and value.index.name != "dim_0":
                self._dimension = value.index.name
        return value

    def _in_the_first_order(self, value: Any, side: str) -> Any:
        """A network without names takes columns by position, so the same labels must have the same positions."""
        frame = frame_of(value)
        labels = frame.labels if frame else list(value.index) if is_series(value) else []
        if is_unlabelled(labels) or len(set(labels)) < len(labels):
            return value
        own = {label: place for place, label in enumerate(labels)}
        shared = [own[label] for label in self._labels.setdefault(side, labels) if label in own]
        if shared == sorted(shared):
            return value
        places = np.arange(len(labels))
        places[sorted(shared)] = shared
        return frame.columns(places.tolist()) if frame else value.iloc[places]


def aligned(network: Network, **arguments: Any) -> list[Any]:
    """The arguments, with rows that have the same labels in the same order. Labels that differ are refused.

    Each keyword names its argument in messages, and `_SIDES` tells from it what the columns are.
    """
    if all(map(is_plain, arguments.values())):
        return list(arguments.values())
    arguments = _each(reading := _Reading(network), arguments)
    if len(reading.by_row) > 1:
        rows = iter(paired(reading.by_row))

        def reordered(value: Any, what: str, side: str | None) -> Any:
            return next(rows) if _labels_rows(value, what, side, network) else value

        arguments = _each(reordered, arguments)
    return list(arguments.values())


def row_index(network: Network, n_rows: int, **arguments: Any) -> Any:
    """A copy of the first index that labels the rows of these aligned arguments, or None."""
    indexes: list[Any] = []

    def note(value: Any, what: str, side: str | None) -> Any:
        if _labels_rows(value, what, side, network) and len(value) == n_rows:
            indexes.append(value.index)
        return value

    _each(note, arguments)
    return min(indexes, key=is_default).copy(deep=True) if indexes else None


def in_row_order(index: Any, values: Any, what: str) -> Any:
    """One value for each row of a problem that has been posed, and whose rows have this index or None."""
    values = in_memory(values, what)
    if index is None or not is_pandas(values):
        return values
    return paired([("the other arguments", index.to_series()), (what, values)])[1]


def own_targets(network: Network, targets: Any, what: str = "targets") -> Any:
    """For a result to keep: a frame is computed once, and copied, so that the caller is free to edit it."""
    targets = targets_in_memory(targets, network, what)
    return frame.copy() if (frame := frame_of(targets)) else targets
