"""Compares a network with its ONNX model, as run by onnxruntime if it is installed, or by ONNX's own evaluator."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ..._graph._agreement import require_agreement
from ..._support._arrays import Array
from .._arguments import split_rows
from ._following import Followed, all_nodes, needed_nodes

Run = Callable[[list[Array]], list[Any]]  # from a batch of each input to a batch of each output

# Attributes are float32 even in a float64 model, and evaluators compute some functions in it.
_PRECISION = float(np.finfo(np.float32).eps)
# ONNX's evaluator gets some settings of these wrong, without saying so.
_MISREAD_BY_REFERENCE = {"RNN", "GRU", "LSTM", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Upsample"}
_MISREAD_BY_REFERENCE |= {"LpNormalization", "Attention"}
_MISREAD_BEFORE = {"Softmax": 13, "LogSoftmax": 13, "BatchNormalization": 14}


class _CannotRun(Exception):
    pass


def _in_batches(run: Run, followed: Followed, batch: int, x: Array) -> Array:
    shapes, rows = list(followed.inputs.values()), []
    for chunk in np.resize(x, (-(-len(x) // batch), batch, x.shape[1])):
        parts = zip(split_rows(chunk, shapes), shapes, strict=True)
        outputs = run([part.reshape((batch, *shape[1:]) if batch > 1 else shape) for part, shape in parts])
        if batch > 1 and [np.shape(y) for y in outputs] != [(batch, *shape[1:]) for shape in followed.outputs.values()]:
            raise _CannotRun
        rows.append(np.hstack([np.reshape(y, (batch, -1)) for y in outputs]))
    return np.vstack(rows)[: len(x)]


def _predict(run: Run, followed: Followed, is_dynamic: bool, x: Array) -> Array:
    """A dynamic batch takes all the rows at once, which shows whether they mix."""
    if is_dynamic:
        with suppress(Exception):
            return _in_batches(run, followed, len(x), x)
    try:
        return _in_batches(run, followed, followed.batch, x)
    except Exception as error:
        raise _CannotRun from error


def _with_only(model: Any, outputs: list[str]) -> Any:
    """A copy that gives those outputs, as tensors."""
    mapped = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "ZipMap" and node.input}
    names, copy = [mapped.get(name, name) for name in outputs], onnx.ModelProto()
    copy.CopyFrom(model)
    for field in ("node", "output", "value_info"):
        copy.graph.ClearField(field)
    copy.graph.node.extend(needed_nodes(model.graph.node, names))
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return copy


def _runtime(model: Any) -> Any:
    onnxruntime = import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _is_misread(model: Any) -> bool:
    """Also where a function leaves an attribute to its default."""
    opset = min((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
    ops = {node.op_type for node in all_nodes(model)}
    is_old = opset < 7 or any(opset < _MISREAD_BEFORE.get(op, 0) for op in ops)
    return is_old or bool(ops & _MISREAD_BY_REFERENCE) or any(function.attribute_proto for function in model.functions)


def _evaluators(model: Any) -> Iterator[tuple[str, Any]]:
    for name, make in (("onnxruntime", _runtime), ("ONNX's evaluator", ReferenceEvaluator)):
        if make is _runtime or not _is_misread(model):
            try:
                evaluator = make(model)
            except Exception:
                continue
            yield name, evaluator


def require_same_as_evaluator(model: Any, followed: Followed) -> bool:
    """Whether any evaluator could run the model. One that agrees is enough: onnxruntime approximates some functions."""
    inputs = [value.type.tensor_type for value in model.graph.input if value.name in followed.inputs]
    is_dynamic = all(len(tensor.shape.dim) and tensor.shape.dim[0].dim_value < 1 for tensor in inputs)
    dtypes = [onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) for tensor in inputs]
    network, first = followed.network, None

    def run(evaluator: Any, parts: list[Array]) -> Any:
        feeds = zip(followed.inputs, parts, dtypes, strict=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return evaluator.run(None, {name: part.astype(dtype) for name, part, dtype in feeds})

    for name, evaluator in _evaluators(_with_only(model, list(followed.outputs))) if followed.is_safe_to_run else ():
        try:
            require_agreement(
                network, partial(_predict, partial(run, evaluator), followed, is_dynamic), _PRECISION, name
            )
            return True
        except _CannotRun:
            continue
        except ValueError as error:
            first = first or error
    if first:
        raise first
    return False


def _by_rows(y: Array, alone: tuple[int, ...], batch: int) -> Array:
    """An output's axis of rows is the one that grows with them."""
    axis = int(np.argmax(np.not_equal(y.shape, alone))) if y.ndim == len(alone) > 0 else 0
    return np.moveaxis(np.atleast_1d(y), axis, 0).reshape(batch, -1)


def require_same_as_whole(whole: Followed, row: Followed, finds_axes: bool = False) -> None:
    """`whole` takes a full batch as one row. Unless `finds_axes`, the outputs must have their rows first."""
    alone = list(row.outputs.values())

    def run(parts: list[Array]) -> list[Array]:
        joined = whole.network(np.concatenate(parts, axis=None)[None])
        outputs = [y[0] for y in split_rows(joined, list(whole.outputs.values()))]
        return [_by_rows(*pair, row.batch) for pair in zip(outputs, alone, strict=True)] if finds_axes else outputs

    if finds_axes:
        row = row._replace(outputs={name: (1, math.prod(shape)) for name, shape in row.outputs.items()})
    try:
        require_agreement(row.network, partial(_predict, run, row, False), _PRECISION, "a full batch")
    except _CannotRun:
        raise ValueError("its outputs have no batch axis") from None
