"""A fixed first axis may be a batch, whose size the exporter's example set. It is one if its rows never mix."""

from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from ..._graph._network import is_chain
from ._comparison import require_same_as_evaluator, require_same_as_whole
from ._following import Shapes, follow, stored_tensors

# A larger batch is tried on a few rows. At this size, a number that is a multiple of it is seldom anything else.
_LARGE, _FEW = 1024, 7


def _cut(array: Any, batch: int, count: int) -> Any:
    """A constant that was written for the batch: a list of sizes, or values that are the same for each row."""
    if array.dtype.kind == "i" and array.ndim <= 1:
        array = np.where(array % batch == 0, array // batch * count, array).astype(array.dtype)
    for axis in np.flatnonzero(np.equal(array.shape, batch)):
        if (array == array.take([0], axis)).all():
            array = array.take(range(count), axis)
    return array


def _with_rows(model: Any, shapes: Shapes, batch: int, count: int) -> Any:
    """A copy, as if it had been exported with that many."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in stored_tensors(copy):
        if batch in tensor.dims or tensor.data_type in (tensor.INT32, tensor.INT64):
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(_cut(onnx.numpy_helper.to_array(tensor), batch, count), tensor.name)
            )
    for value in copy.graph.input:
        if value.name in shapes:
            value.type.tensor_type.shape.dim[0].dim_value = count
        else:
            value.type.tensor_type.ClearField("shape")
    return copy


def _resized(shapes: Shapes, batch: int) -> Shapes:
    return {name: (batch, *shape[1:]) for name, shape in shapes.items()}


def one_row(model: Any, shapes: Shapes) -> tuple[Any, Shapes, int]:
    """The model to follow, the shapes of one row's tensors, and the number of rows that this model takes."""
    batch, *others = {shape[0] if len(shape) > 1 else 1 for shape in shapes.values()}
    if others or batch == 1:
        return model, shapes, 1
    rows = _resized(shapes, 1)
    if batch > _LARGE:
        with suppress(ValueError, TypeError):
            few, one = (_with_rows(model, shapes, batch, count) for count in (_FEW, 1))
            whole = follow(few, _resized(shapes, _FEW), 1, None)
            require_same_as_whole(whole, follow(one, rows, 1, None)._replace(batch=_FEW), finds_axes=True)
            return one, rows, 1
    try:
        whole = follow(model, shapes, 1, None)
    except ValueError as error:
        # Only an evaluator could tell whether the rows mix.
        with suppress(ValueError):
            if require_same_as_evaluator(model, follow(model, rows, batch, None)):
                return model, rows, batch
        raise error from None
    if not is_chain(whole.network):
        with suppress(ValueError):
            require_same_as_whole(whole, follow(model, rows, batch, None))
            return model, rows, batch
    return model, shapes, 1
