"""Operators on each element alone, casts, and reductions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx

from ..._graph import _symbolic as sym
from .._unread import TREES
from ._node import Node, Operator

F = sym.FUNCTIONS
_SAME_NAME = "Tanh Sigmoid Relu Softplus Softsign Exp Mish Sin Cos Tan Sinh Cosh Asin Acos Atan Atanh Log Sqrt Abs Erf"
_SAME_NAME += " Reciprocal Neg Sign Asinh Acosh"
_STEPWISE = "Floor Ceil Round Mod Hardmax Equal Xor ThresholdedRelu Shrink TopK NonZero"
INDEX_TYPES = onnx.TensorProto.INT32, onnx.TensorProto.INT64
_QUANTISERS = "QuantizeLinear DynamicQuantizeLinear DequantizeLinear QLinearMatMul QLinearConv MatMulInteger"
REFUSALS = dict.fromkeys(_STEPWISE.split(), "it branches on the input's values, so the outputs jump")
REFUSALS |= dict.fromkeys(_QUANTISERS.split(), "it is part of a quantiser; load the model from before quantisation")
REFUSALS |= dict.fromkeys(("Loop", "Scan"), "it is a loop; export the model unrolled")
REFUSALS |= dict.fromkeys(("TreeEnsemble", "TreeEnsembleRegressor", "TreeEnsembleClassifier"), TREES)

# On constants these keep their types' rounding, so ONNX's own evaluator computes them.
TYPED = {*_SAME_NAME.split(), "Add", "Sub", "Mul", "Div", "Sum", "Pow", "Max", "Min", "Mod", "Floor", "Ceil", "Round"}
TYPED |= {"Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal", "Where", "Not", "And", "Or", "Xor", "IsNaN"}
TYPED |= {"IsInf", "Constant", "ConstantOfShape", "Range", "Cast", "MatMul"}
TYPED |= {"ReduceProd", "ReduceL2", "ReduceSum", "ReduceMax", "ReduceMin"}


def with_old_broadcast(node: Node, inputs: list[Any]) -> list[Any]:
    """Before opset 7, `axis` said where the second operand's axes begin."""
    if "broadcast" not in node.attributes or (axis := node.get("axis")) is None:
        return inputs
    left, right = inputs
    return [left, right.reshape(right.shape + (1,) * (left.ndim - axis - right.ndim))]


def _cast(x: sym.Value, to: Any) -> sym.Value:
    if to in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, "FLOAT", "DOUBLE") or sym.is_condition(x):
        return x
    reason = "it rounds to a type other than float32 or float64"
    if to in INDEX_TYPES:
        return sym.truncated(x, reason)
    raise ValueError(reason)


def _cast_like(_: Node, x: sym.Value, like: sym.Value) -> sym.Value:
    if isinstance(x, sym.Tensor):
        return x if isinstance(like, sym.Tensor) else _cast(x, onnx.helper.np_dtype_to_tensor_dtype(like.dtype))
    if isinstance(like, sym.Tensor):
        return x if x.dtype.kind == "f" else x.astype(np.float64)
    return x.astype(like.dtype)


def _clip(node: Node, x: sym.Value, low: Any = None, high: Any = None) -> sym.Value:
    return sym.clip(x, node.get("min") if low is None else low, node.get("max") if high is None else high)


def _dropout(node: Node, x: sym.Value, ratio: Any = None, training: Any = None) -> sym.Value:
    node.ignore("ratio")
    if (training is not None and training.any()) or not node.get("is_test", 1):
        raise ValueError("it drops values at random, so export the model in evaluation mode")
    return x


def _prelu(node: Node, x: sym.Value, slopes: sym.Value) -> sym.Value:
    # Before opset 7, one slope for each channel.
    return sym.leak(x, slopes.reshape(-1, *[1] * (x.ndim - 2)) if node.opset < 7 else slopes)


def _swish(node: Node, x: sym.Value) -> sym.Value:
    alpha = node.get("alpha", 1.0)
    return sym.scale(F["silu"](sym.scale(x, alpha)), 1 / alpha)


def _imputer(node: Node, x: sym.Value) -> sym.Value:
    if not np.isnan(node.get("replaced_value_float", 0.0)):
        raise ValueError("it replaces a number, so the outputs jump")
    return sym.replace_nan(x, np.array(node.get("imputed_value_floats", 0.0)))


def _is_infinite(node: Node, x: sym.Value) -> sym.Value:
    ends = [end for end, name in ((np.inf, "detect_positive"), (-np.inf, "detect_negative")) if node.get(name, 1)]
    if len(ends) == 1:
        return sym.negation(sym.differs(x, ends[0]))
    return sym.is_infinite(x) if ends else np.zeros(x.shape, bool)


def _reduction(reduce_along: Callable[..., sym.Value]) -> Operator:
    def operator(node: Node, x: sym.Value, given: Any = None) -> sym.Value:
        axes, keeps_all = node.either(given, "axes"), node.get("noop_with_empty_axes")
        return reduce_along(x, axes or ([] if keeps_all else None), bool(node.get("keepdims", 1)))

    return operator


def _sum_of(inner: str, outer: str | None = None) -> Callable[..., sym.Value]:
    def reduce_along(x: sym.Value, *how: Any) -> sym.Value:
        total = sym.reduce_sum(F[inner](x), *how)
        return F[outer](total) if outer else total

    return reduce_along


def _softmax(node: Node, x: sym.Value) -> sym.Value:
    # Before opset 13 it spans every axis from the given one on.
    axes = list(range(x.ndim))[node.get("axis", 1) :] if node.opset < 13 else node.get("axis", -1)
    return sym.softmax(x, axes, log=node.op == "LogSoftmax")


def _cumsum(node: Node, x: sym.Value, given: Any) -> sym.Value:
    axis, is_reversed = np.asarray(given).item(), node.get("reverse")
    flip = (slice(None),) * (axis % x.ndim) + (slice(None, None, -1 if is_reversed else 1),)
    node.choice("exclusive", 0)
    return sym.cumsum(x[flip], axis)[flip]


def _dft(node: Node, x: sym.Value, length: Any = None, given: Any = None) -> sym.Value:
    """The last axis holds the real part, and perhaps the imaginary one."""
    axis = (node.either(given, "axis") or [1 if node.opset < 20 else -2])[0] % x.ndim
    kind = "i" * bool(node.get("inverse")) + "r" * bool(node.get("onesided")) + "fft"
    own = 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
    z = sym.complex_of(x[..., 0], x[..., 1] if x.shape[-1] == 2 else 0.0)
    z = sym.fourier(kind, z, [axis], [own if length is None else int(np.asarray(length).item())], kind[0] == "i")
    return z[..., None] if kind == "irfft" else sym.stack([z.real, z.imag], -1)


def _lp_normalised(x: sym.Value, axis: int, p: int) -> sym.Value:
    """Zeros stay zeros."""
    total = sym.clip(sym.reduce_sum(F["abs" if p == 1 else "square"](x), axis, True), low=1e-300)
    return sym.divide(x, total if p == 1 else F["sqrt"](total))


_REDUCTIONS: dict[str, Callable[..., sym.Value]] = {
    "ReduceSum": sym.reduce_sum,
    "ReduceMean": sym.reduce_mean,
    "ReduceProd": sym.reduce_prod,
    "ReduceMax": sym.reduce_max,
    "ReduceMin": sym.reduce_min,
    "ReduceLogSumExp": sym.log_sum_exp,
    "ReduceLogSum": lambda x, *how: F["log"](sym.reduce_sum(x, *how)),
    "ReduceSumSquare": _sum_of("square"),
    "ReduceL1": _sum_of("abs"),
    "ReduceL2": _sum_of("square", "sqrt"),
}
ARITHMETIC: dict[str, Operator] = {
    **{name: lambda node, x: F[node.op.lower()](x) for name in _SAME_NAME.split()},
    **{name: _reduction(reduce_along) for name, reduce_along in _REDUCTIONS.items()},
    "Add": lambda _, a, b: sym.add(a, b),
    "Sub": lambda _, a, b: sym.subtract(a, b),
    "Mul": lambda _, a, b: sym.multiply(a, b),
    "Div": lambda _, a, b: sym.divide(a, b),
    "Pow": lambda _, a, b: sym.power(a, b),
    "Sum": lambda _, *terms: reduce(sym.add, terms),
    "Mean": lambda _, *terms: sym.divide(reduce(sym.add, terms), len(terms)),
    "Max": lambda _, *terms: reduce(sym.maximum, terms),
    "Min": lambda _, *terms: reduce(sym.minimum, terms),
    "Greater": lambda _, a, b: sym.greater(a, b),
    "Less": lambda _, a, b: sym.greater(b, a),
    "GreaterOrEqual": lambda _, a, b: sym.greater(a, b, or_equal=True),
    "LessOrEqual": lambda _, a, b: sym.greater(b, a, or_equal=True),
    "Not": lambda _, a: 1 - a,
    "And": lambda _, a, b: sym.conjunction(a, b),
    "Or": lambda _, a, b: sym.disjunction(a, b),
    "IsNaN": lambda _, x: sym.is_nan(x),
    "IsInf": _is_infinite,
    "Where": lambda _, condition, a, b: sym.where(condition, a, b),
    "Cast": lambda node, x: _cast(x, node.get("to")),
    "CastLike": _cast_like,
    "Clip": _clip,
    "Dropout": _dropout,
    "PRelu": _prelu,
    "LeakyRelu": lambda node, x: sym.leak(x, node.get("alpha", 0.01)),
    "Elu": lambda node, x: sym.elu(x, node.get("alpha", 1.0)),
    "Celu": lambda node, x: sym.celu(x, node.get("alpha", 1.0)),
    "Selu": lambda node, x: sym.activate(
        x, ("selu", node.get("alpha", 1.6732632423543772), node.get("gamma", 1.0507009873554805))
    ),
    "Gelu": lambda node, x: F["gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh"](x),
    "Swish": _swish,
    "HardSigmoid": lambda node, x: sym.clip(sym.scale(x, node.get("alpha", 0.2), node.get("beta", 0.5)), 0, 1),
    "HardSwish": lambda _, x: F["hard_swish"](x),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "CumSum": _cumsum,
    "DFT": _dft,
    "LpNormalization": lambda node, x: _lp_normalised(x, node.get("axis", -1), node.choice("p", 2, 1)),
    "Scaler": lambda node, x: sym.scale(sym.subtract(x, node.get("offset", 0.0)), node.get("scale", 1.0)),
    "Imputer": _imputer,
}
