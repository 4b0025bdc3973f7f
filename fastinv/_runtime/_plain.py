"""Reads the arguments of one row whose labels need no matching. For any others it gives None."""

from typing import Any

import numpy as np

from .._graph._network import Network, input_labels, output_labels, schema_of
from .._problem._pose import parse_fixed
from .._support._arrays import FLOAT64, Array, DType
from .._support._containers import is_series
from .._support._frame_kinds import frame_of

_MOST_SETS_OF_NAMES = 256
_FLOATS = frozenset({float, np.float64})
_NUMBERS = _FLOATS | {int}


def _vector(values: Any, labels: list[str]) -> Array | None:
    """From a list with a number for each label, or from a dict or a Series with just those labels."""
    if type(values) is dict and len(values) == len(labels):
        values = list(map(values.get, labels))
    elif type(values) is not list and type(values) is not tuple:
        # With one column, its index may label rows.
        is_row = len(labels) > 1 and is_series(values) and values.dtype == FLOAT64 and values.index.name is None
        return np.array(values.values) if is_row and values.index.tolist() == labels else None
    return np.array(values, FLOAT64) if len(values) == len(labels) and _NUMBERS.issuperset(map(type, values)) else None


class PlainReader:
    def __init__(self, network: Network) -> None:
        self._network, self._shape = network, (network.n_inputs,)
        self._input_labels, self._output_labels = input_labels(network), output_labels(network)
        self._has_schema = bool(schema_of(network))
        self._inputs: dict[tuple[Any, ...], tuple[int, ...]] = {}

    def outputs(self, values: Any) -> Array | None:
        return _vector(values, self._output_labels)

    def frame(self, values: Any) -> tuple[Array, Any] | None:
        """Its row of outputs, and a copy of it for the result to keep."""
        frame = frame_of(values)
        return frame.lone_row() if frame and len(values) == 1 and frame.labels == self._output_labels else None

    def is_point(self, values: Any) -> bool:
        return type(values) is np.ndarray and values.shape == self._shape and values.dtype == FLOAT64

    def point(self, values: Any, dtype: DType) -> Array | None:
        """`dtype` is the targets'. With float32, the type of each number could decide that of the work."""
        if self.is_point(values):
            return values  # type: ignore[no-any-return]
        # A schema reads labels and fills gaps, in all but arrays.
        return None if self._has_schema or dtype is not FLOAT64 else _vector(values, self._input_labels)

    def fixed(self, fixed: Any, has_point: bool, dtype: DType) -> tuple[tuple[int, ...], Array | None] | None:
        """The inputs, and their values unless they keep those of a point."""
        # A float makes the work float64, and a whole number does not.
        if type(fixed) is dict and (_NUMBERS if dtype is FLOAT64 else _FLOATS).issuperset(map(type, fixed.values())):
            values = np.array([*fixed.values()], FLOAT64)
        elif type(fixed) is list and has_point and all(type(key) is str or type(key) is int for key in fixed):
            values = None
        else:
            return None
        if self._has_schema and values is not None and np.isnan(values).any():
            return None
        if not (inputs := self._inputs.get(names := tuple(fixed))):
            inputs = tuple(parse_fixed(dict.fromkeys(names, 0.0), self._network, None))
            if len(self._inputs) >= _MOST_SETS_OF_NAMES:
                self._inputs.clear()
            self._inputs[names] = inputs
        return (inputs, values) if 0 < len(inputs) == len(fixed) else None
