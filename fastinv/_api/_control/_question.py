"""The arguments of one call of a controller, as the core's arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._problem._control import ControlProblem, named_items
from ..._support._arrays import FLOAT64, Floats, numbers
from ..._support._frame_kinds import frame_of
from ..._support._frames import by_name
from ..._support._names import listing


def chosen_rows(array: Floats | None, ndim: int, chosen: Any) -> Floats | None:
    """An array with fewer axes is shared by the rows."""
    return array[chosen] if array is not None and array.ndim == ndim else array


class ControlQuestion(NamedTuple):
    state: Floats
    references: Floats | None  # (rows, horizon, tracked outputs), or without the first axis
    known: Floats | None

    def rows(self, chosen: Any) -> "ControlQuestion":
        states = self.state.reshape(-1, self.state.shape[-1])[chosen]
        return ControlQuestion(states, chosen_rows(self.references, 3, chosen), chosen_rows(self.known, 3, chosen))


def floats(values: Any, what: str) -> Floats:
    return np.require(np.atleast_1d(numbers(values, what)), FLOAT64, ["C", "A", "E"])


class Series:
    """Reads the references or the known inputs: by name, a number or one for each step."""

    def __init__(self, what: str, names: list[str], horizon: int, find: Callable[[Any, str], int]) -> None:
        self._what, self._names, self._horizon, self._find = what, names, horizon, find
        self.places: dict[Any, int] = {}  # of the keys of the last call that was read

    def read(self, given: Any, rows: tuple[int, ...]) -> Floats | None:
        if given is None and not self._names:
            return None
        items, found, places = self._items(given), np.empty((self._horizon, len(self._names))), {}
        for key, value in items:
            place = places[key] = self.places[key] if key in self.places else self._find(key, self._what)
            value = numbers(value, f"{self._what}[{key!r}]")
            if value.shape not in ((), (1,), (self._horizon,)):
                self._require_shape(key, value.shape, rows)
                found = np.array(np.broadcast_to(found, rows + found.shape[-2:]), order="C")
            found[..., place] = value
        if missing := [name for place, name in enumerate(self._names) if place not in places.values()]:
            raise ValueError(f"{self._what}: found nothing for {listing(missing)}; give a number, or one for each step")
        if len(items) > len(self._names):
            raise ValueError(f"{self._what}: one is given twice")
        self.places = places
        return found

    def _items(self, given: Any) -> list[tuple[Any, Any]]:
        if type(given) is not dict and (frame := frame_of(given)):
            return [(label, frame.numbers(place, self._what)) for place, label in enumerate(frame.labels)]
        return named_items(given, self._what, f"{{{(self._names or ['name'])[0]!r}: 0.5}}")

    def _require_shape(self, key: Any, shape: tuple[int, ...], rows: tuple[int, ...]) -> None:
        if len(shape) != 2 or shape[:1] != rows or shape[1] not in (1, self._horizon):
            each = f"; by state, shape ({rows[0]}, 1) or ({rows[0]}, {self._horizon})" if rows else ""
            raise ValueError(
                f"{self._what}[{key!r}] has shape {shape}; give a number, or one for each of the {self._horizon} "
                f"steps{each}"
            )


def previous_controls(given: Any, problem: ControlProblem, rows: tuple[int, ...]) -> Floats:
    width = len(problem.controls)
    found = floats(by_name(given, problem.control_names, width, "previous"), "previous")
    if found.shape in ((width,), (*rows, width)):
        return found
    if found.shape == (1,):
        return np.full(width, found[0])
    if width == 1 and found.shape == rows:
        return found[:, None]
    raise ValueError(f"previous has shape {found.shape}; give a value for each of {listing(problem.control_names)}")


def start_array(given: Any, horizon: int, width: int, rows: tuple[int, ...]) -> Floats:
    found = floats(given, "start")
    if width == 1 and found.shape == (horizon,):
        return found[:, None]
    if found.shape != (horizon, width) and found.shape != (*rows, horizon, width):
        raise ValueError(
            f"start has shape {found.shape}, where {(*rows, horizon, width)} is needed; pass the last plan of this "
            "controller, for the same states"
        )
    return found
