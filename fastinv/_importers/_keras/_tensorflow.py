"""TensorFlow's functions, which Keras 2 records between layers, in terms of those of `keras.ops`."""

import re
from functools import reduce
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ._functions import FUNCTIONS as K
from ._functions import Function, called, moved, of_length_one, whole
from ._layer import KerasLayer, Step

# These take the same arguments with the same defaults, though some go by other names.
_SAME_NAME = """
    sin cos tan sinh cosh tanh exp expm1 log log1p sqrt rsqrt square abs negative reciprocal erf erfc sign sigmoid
    log_sigmoid softplus softsign relu relu6 elu selu softmax log_softmax stop_gradient zeros_like ones_like cast
    add subtract multiply divide divide_no_nan maximum minimum greater less greater_equal less_equal cumsum
    stack unstack expand_dims squeeze repeat roll
"""
_OTHER_NAME = {"truediv": "divide", "realdiv": "divide", "pow": "power", "identity": "copy", "reverse": "flip"}
_OTHER_NAME |= {"concat": "concatenate", "convert_to_tensor": "copy", "reduce_variance": "var"}
_OTHER_NAME |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_OTHER_NAME |= {f"reduce_{name}": name for name in ("sum", "mean", "prod", "max", "min", "logsumexp", "std")}


def _item(x: sym.Value, slice_spec: Any) -> sym.Value:
    parts = slice_spec if isinstance(slice_spec, list) else [slice_spec]
    return K["get_item"](x, [slice(p["start"], p["stop"], p["step"]) if isinstance(p, dict) else p for p in parts])


def _slice(x: sym.Value, begin: Any, size: Any) -> sym.Value:
    ends = [None if length == -1 else start + length for start, length in zip(begin, size, strict=True)]
    return K["get_item"](x, list(map(slice, begin, ends)))


def _split(x: sym.Value, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> Any:
    if isinstance(sizes := whole(num_or_size_splits), int):
        return K["split"](x, sizes, axis)
    rest = x.shape[axis] - sum(sizes) - 1
    return K["split"](x, np.cumsum([rest if size == -1 else size for size in sizes])[:-1], axis)


def _matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> sym.Value:
    pairs = (a, transpose_a), (b, transpose_b)
    return K["matmul"](*(moved([x], lambda at: at.swapaxes(-1, -2)) if turns else x for x, turns in pairs))


def _tensordot(a: Any, b: Any, axes: Any) -> sym.Value:
    if axes != 1 and np.ravel(axes).tolist() not in ([-1, 0], [np.ndim(a) - 1, 0]):
        raise ValueError(f"fastinv does not know its setting axes={axes!r}")
    return K["dot"](a, b)


def _gather(x: Any, indices: Any, axis: int = 0, batch_dims: int = 0) -> sym.Value:
    if batch_dims:
        raise ValueError(f"fastinv does not know its setting batch_dims={batch_dims!r}")
    return K["take"](x, indices, axis)


def _einsum(*_: Any) -> sym.Value:
    raise ValueError("Keras 2 does not record the operands of tf.einsum")


def _silu(x: sym.Value, beta: float = 1.0) -> sym.Value:
    return K["silu"](x) if beta == 1 else x * K["sigmoid"](beta * x)


_FUNCTIONS: dict[str, Function] = {
    **{name: K[name] for name in _SAME_NAME.split()},
    **{name: K[own] for name, own in _OTHER_NAME.items()},
    **dict.fromkeys(("silu", "swish"), _silu),
    "gelu": lambda x, approximate=False: K["gelu"](x, approximate),
    "leaky_relu": lambda x, alpha=0.2: K["leaky_relu"](x, alpha),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: K["clip"](x, clip_value_min, clip_value_max),
    "squared_difference": lambda x1, x2: K["square"](K["subtract"](x1, x2)),
    "add_n": lambda parts: reduce(K["add"], parts if isinstance(parts, list) else [parts]),
    "bias_add": lambda x, bias: K["add"](x, bias),
    "where": lambda condition, x, x2: K["where"](condition, x, x2),
    "matmul": _matmul,
    "tensordot": _tensordot,
    "einsum": _einsum,
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: of_length_one(x, axis, epsilon),
    "norm": lambda x, ord="euclidean", axis=None, keepdims=False: K["norm"](
        x, None if ord in ("euclidean", "fro") else ord, axis, keepdims
    ),
    # NaN stands for the size of the batch, and so marks all that is computed from it.
    "shape": lambda x, out_type=None: np.array([np.nan, *x.shape[1:]]),
    "reshape": lambda x, shape: K["reshape"](x, shape),
    "transpose": lambda x, perm=None, conjugate=False: K["transpose"](x, perm),
    "tile": lambda x, multiples: K["tile"](x, multiples),
    "pad": lambda x, paddings, mode="constant", constant_values=0: K["pad"](x, paddings, mode, constant_values),
    "getitem": _item,
    "slice": _slice,
    "split": _split,
    "gather": _gather,
}
# Keras records some arguments even where they have these values, which change nothing.
_IDLE: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("exclusive", "reverse", "adjoint_a", "adjoint_b"), (False,)),
    **dict.fromkeys(("a_is_sparse", "b_is_sparse", "grad_a", "grad_b", "optimize"), (False, True)),
    "data_format": ("NHWC",),
    "dtype": ("float32", "float64"),
}


def _function(layer: KerasLayer, first: Any, /, **kwargs: Any) -> Any:
    name = re.sub(r"^(compat\.v[12]\.)?((math|nn|linalg|__operators__)\.)?", "", layer["function"])
    if name not in _FUNCTIONS:
        raise ValueError(f"fastinv does not know the operation 'tf.{layer['function']}'")
    given = {
        "x2" if key == "y" else key: value
        for key, value in kwargs.items()
        if name == "cast" or key not in _IDLE or value not in _IDLE[key]
    }
    given.pop("name", None)
    return called(_FUNCTIONS[name], first, **given)


TENSORFLOW_LAYERS: dict[str, Step] = dict.fromkeys(("TFOpLambda", "SlicingOpLambda"), _function)
