"""ONNX files and models. The graph is followed on one row, and the network is then compared with an evaluator."""

import math
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from ..._graph._layers import require_weight_count
from ..._graph._network import Network, levels_of
from .._arguments import Slot, require_categories
from ._arithmetic import INDEX_TYPES
from ._batches import one_row
from ._comparison import require_same_as_evaluator
from ._following import follow, require_few_nodes, stored_tensors

_REAL = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def read_onnx(path: Path, data: ArrayLike | None) -> Network:
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"it is damaged, cut short or not an ONNX file ({error})") from None
    require_weight_count(sum(math.prod(tensor.dims) for tensor in stored_tensors(model)))
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ValueError(f"its external data cannot be read; keep that file, whole, beside it ({error})") from None
    return from_onnx(model, data)


def _row_shape(value: Any) -> tuple[int, ...]:
    tensor = value.type.tensor_type
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    if tensor.elem_type not in (*_REAL, *INDEX_TYPES):
        raise ValueError(f"input {value.name!r} is not float32 or float64; export the model with such inputs")
    if not tensor.HasField("shape") or sum(size < 1 for size in sizes) > 1:
        raise ValueError(f"input {value.name!r} has no fixed size; export the model with only the batch axis dynamic")
    return tuple(max(size, 1) for size in sizes)


def from_onnx(model: Any, data: ArrayLike | None) -> Network:
    # The opsets are written last, so a file cut between two fields shows here.
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise ValueError("it is damaged, cut short or not an ONNX model")
    require_few_nodes(model)
    if any(onnx.external_data_helper.uses_external_data(tensor) for tensor in stored_tensors(model)):
        raise ValueError("its weights are in another file; pass the model's path")
    constants = {tensor.name for tensor in model.graph.initializer}
    shapes = {value.name: _row_shape(value) for value in model.graph.input if value.name not in constants}
    if not shapes:
        raise ValueError("it has no input")
    model, shapes, batch = one_row(model, shapes)
    followed = follow(model, shapes, batch, data)
    whole = {value.name for value in model.graph.input if value.type.tensor_type.elem_type in INDEX_TYPES}
    slots = [Slot(name, shape, "int64" * (name in whole)) for name, shape in shapes.items()]
    require_categories(slots, levels_of(followed.network))
    require_same_as_evaluator(model, followed)
    return followed.network
