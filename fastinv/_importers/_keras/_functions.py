"""The functions of `keras.ops`, with the names, arguments and defaults that they have there.

A tensor here is one row, on a first axis that stands for the batch. Whatever would mix a batch's rows is refused.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym

F = sym.FUNCTIONS
Function = Callable[..., Any]
_MIXES_ROWS = "it runs along the batch"


def called(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    known = inspect.signature(function).parameters
    for name, value in kwargs.items():
        if name not in known and not any(own.kind is own.VAR_KEYWORD for own in known.values()):
            raise ValueError(f"fastinv does not know its setting {name}={value!r}")
    return function(*args, **kwargs)


def operand(value: Any) -> sym.Value:
    return value if isinstance(value, sym.Tensor) else np.asarray(value, np.float64)


def whole(value: Any) -> Any:
    """Sizes and positions, which are floats if they were computed from a shape."""
    if np.isnan(numbers := np.asarray(value, np.float64)).any():
        raise ValueError("it depends on the size of the batch")
    return numbers.astype(np.int64).tolist()


def within_rows(x: sym.Value, axes: Any) -> Any:
    if isinstance(x, sym.Tensor) and (axes is None or 0 in np.ravel(axes) % x.ndim):
        raise ValueError(_MIXES_ROWS)
    return axes


def moved(parts: Any, move: Function) -> Any:
    """`move` only moves or copies values. It is tried on a batch of two, to see that each row stays where it was."""
    parts = list(map(operand, parts if isinstance(parts, list) else [parts]))
    result = sym.rearrange(parts, move)
    if any(isinstance(part, sym.Tensor) for part in parts):
        rows = move(*(np.repeat([False, True], part.size).reshape(2 * len(part), *part.shape[1:]) for part in parts))
        for one, two in zip(result, rows, strict=True) if isinstance(result, list) else [(result, rows)]:
            if not one.ndim or not np.array_equal(two, np.repeat([False, True], one.size).reshape(-1, *one.shape[1:])):
                raise ValueError(_MIXES_ROWS)
    return result


def _aligned(*values: Any) -> list[sym.Value]:
    operands = list(map(operand, values))
    if ranks := {value.ndim for value in operands if isinstance(value, sym.Tensor)}:
        if ranks != {max(value.ndim for value in operands)}:
            raise ValueError(_MIXES_ROWS)
        if any(isinstance(value, np.ndarray) and np.isnan(value).any() for value in operands):
            raise ValueError("it uses the size of the batch, or a constant that is NaN")
    return operands


def _unary(function: Function) -> Function:
    return lambda x: function(operand(x))


def _binary(function: Function) -> Function:
    return lambda x1, x2: function(*_aligned(x1, x2))


def _reduction(reduce_along: Function) -> Function:
    return lambda x, axis=None, keepdims=False: reduce_along(operand(x), within_rows(x, axis), bool(keepdims))


def _variance(x: sym.Value, axes: Any, keepdims: bool) -> sym.Value:
    return sym.reduce_mean(F["square"](x - sym.reduce_mean(x, axes, True)), axes, keepdims)


def of_length_one(x: sym.Value, axes: Any, floor: float) -> sym.Value:
    """The floor is on the sum of squares, and keeps a row of zeros finite."""
    return x * sym.power(sym.maximum(sym.reduce_sum(x * x, within_rows(x, axes), True), floor), -0.5)


def _norm(x: sym.Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> sym.Value:
    if ord is not None and (ord not in (1, 2) or np.size(axis) > 1):
        raise ValueError(f"fastinv does not know its setting ord={ord!r}")
    total = sym.reduce_sum(F["abs" if ord == 1 else "square"](x), within_rows(x, axis), bool(keepdims))
    return total if ord == 1 else F["sqrt"](total)


def _normalize(x: sym.Value, axis: Any = -1, order: int = 2, epsilon: float = 1e-7) -> sym.Value:
    return of_length_one(x, axis, epsilon**2) if order == 2 else x / sym.maximum(_norm(x, order, axis, True), epsilon)


def _relu(x: sym.Value, negative_slope: float = 0.0, max_value: Any = None, threshold: float = 0.0) -> sym.Value:
    if threshold:
        raise ValueError(f"its threshold of {threshold} makes a jump")
    if negative_slope:
        return sym.clip(sym.leak(x, negative_slope), high=max_value)
    return F["relu"](x) if max_value is None else sym.clip(x, 0, max_value)


def _glu(x: sym.Value, axis: int = -1) -> sym.Value:
    values, gates = moved(x, lambda at: np.split(at, 2, axis))
    return values * F["sigmoid"](gates)


def _divide_no_nan(x1: sym.Value, x2: sym.Value) -> sym.Value:
    if isinstance(x2, sym.Tensor):
        raise ValueError("it jumps to zero where its divisor is zero")
    return sym.multiply(x1, np.divide(1, x2, out=np.zeros_like(x2), where=x2 != 0))


def _nan_to_num(x: sym.Value, **_: Any) -> sym.Value:
    raise ValueError("it jumps where a value stops being finite")


def _matmul(x1: Any, x2: Any) -> sym.Value:
    left, right = operand(x1), operand(x2)
    if isinstance(right, sym.Tensor) and right.ndim < max(3, left.ndim):
        raise ValueError(_MIXES_ROWS)
    if isinstance(left, sym.Tensor) and left.ndim < max(2, right.ndim):
        raise ValueError(_MIXES_ROWS)
    return sym.matmul(left, right)


def _dot(x1: Any, x2: Any) -> sym.Value:
    if np.ndim(x2) > 2:
        raise ValueError(_MIXES_ROWS)
    return _matmul(x1, x2)


def _einsum(*operands: Any, subscripts: str) -> sym.Value:
    given, _, result = subscripts.replace(" ", "").partition("->")
    for term, value in zip(given.split(","), operands, strict=True):
        if isinstance(value, sym.Tensor) and term[0] != result[:1]:
            raise ValueError(f"its result does not begin with the batch ({subscripts})")
    return sym.einsum(subscripts, *map(operand, operands))


def _position(part: Any) -> Any:
    if isinstance(part, sym.Tensor):
        raise ValueError("it picks by the input's values")
    if isinstance(part, slice):
        return slice(*map(_position, (part.start, part.stop, part.step)))
    return part if part is None or part is Ellipsis or np.asarray(part).dtype == bool else whole(part)


def _item(x: sym.Value, key: Any) -> sym.Value:
    index = tuple(map(_position, key if isinstance(key, list) else [key]))
    return moved([x], lambda at: at[index])


def _take(x: Any, indices: Any, axis: int | None = None) -> sym.Value:
    if isinstance(indices, sym.Tensor) and not isinstance(x, sym.Tensor) and axis == 0:
        return sym.lookup(indices, x)
    return moved([x], lambda at: np.take(at, _position(indices), axis))


def _reshape(x: sym.Value, newshape: Any) -> sym.Value:
    """The size of the batch is None, or NaN if it came from a shape. A first size that is left open holds the batch."""
    first, *rest = np.array([np.nan if size is None else size for size in newshape], np.float64)
    if np.isnan(first):
        first = len(x) if -1 in rest else -1
    if first not in (-1, len(x)):
        raise ValueError("it reshapes the batch")
    return x.reshape(whole([first, *rest]))


def _copies(copy: Function) -> Function:
    def function(x: Any, repeats: Any, **axis: int) -> sym.Value:
        counts = whole(repeats)
        sym.require_width([np.size(x), *([np.mean(counts)] if axis else np.ravel(counts))])
        return moved([x], lambda at: copy(at, counts, **axis))

    return function


def _pad(x: sym.Value, pad_width: Any, mode: str = "constant", constant_values: float = 0.0) -> sym.Value:
    widths = np.broadcast_to(whole(pad_width), (x.ndim, 2))
    if widths[0].any():
        raise ValueError(_MIXES_ROWS)
    return sym.pad(x, widths.tolist(), mode.lower(), constant_values)


def _cast(x: Any, dtype: str) -> sym.Value:
    if dtype in ("float32", "float64"):
        return operand(x)
    if dtype in ("int32", "int64"):
        return sym.truncated(x, f"it rounds to {dtype}") if isinstance(x, sym.Tensor) else np.trunc(x)
    return sym.jump(x, f"it rounds to {dtype}")


def _filled(value: float) -> Function:
    return lambda x: sym.scale(x, 0.0, value)


_SAME_NAME = "sin cos tan sinh cosh tanh exp exp2 expm1 log log1p log2 log10 sqrt rsqrt square abs reciprocal erf erfc"
_SAME_NAME += " sign sigmoid log_sigmoid softplus softsign silu mish hard_swish tanh_shrink"
_OTHER_NAME = {"negative": "neg", "absolute": "abs", "fabs": "abs", "swish": "silu", "hard_silu": "hard_swish"}
_OTHER_NAME |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}

FUNCTIONS: dict[str, Function] = {
    **{name: _unary(F[name]) for name in _SAME_NAME.split()},
    **{name: _unary(F[own]) for name, own in _OTHER_NAME.items()},
    **dict.fromkeys(("stop_gradient", "copy", "convert_to_tensor"), _unary(lambda x: x)),
    "zeros_like": _filled(0.0),
    "ones_like": _filled(1.0),
    "cast": _cast,
    "nan_to_num": _nan_to_num,
    # Activations.
    "relu": _relu,
    "relu6": lambda x: sym.clip(x, 0, 6),
    "leaky_relu": lambda x, negative_slope=0.2: sym.leak(x, negative_slope),
    "elu": sym.elu,
    "celu": sym.celu,
    "selu": lambda x: sym.activate(x, "selu"),
    "gelu": lambda x, approximate=True: F["gelu_tanh" if approximate else "gelu"](x),
    "glu": _glu,
    "hard_sigmoid": F["hard_sigmoid"],
    "hard_tanh": lambda x: sym.clip(x, -1, 1),
    "soft_shrink": lambda x, threshold=0.5: x - sym.clip(x, -threshold, threshold),
    "squareplus": lambda x, b=4: (x + F["sqrt"](x * x + b)) / 2,
    "softmax": lambda x, axis=-1: sym.softmax(x, within_rows(x, axis)),
    "log_softmax": lambda x, axis=-1: sym.softmax(x, within_rows(x, axis), log=True),
    # Of several operands.
    "add": _binary(sym.add),
    "subtract": _binary(sym.subtract),
    "multiply": _binary(sym.gated),
    **dict.fromkeys(("divide", "true_divide"), _binary(sym.divide)),
    "divide_no_nan": _binary(_divide_no_nan),
    "power": _binary(sym.power),
    "maximum": _binary(sym.maximum),
    "minimum": _binary(sym.minimum),
    "greater": _binary(sym.greater),
    "less": _binary(sym.COMPARISONS["lt"]),
    "greater_equal": _binary(sym.COMPARISONS["ge"]),
    "less_equal": _binary(sym.COMPARISONS["le"]),
    "where": lambda condition, x1, x2: sym.where(*_aligned(condition, x1, x2)),
    "clip": lambda x, x_min=-np.inf, x_max=np.inf: sym.clip(*_aligned(x, x_min, x_max)),
    "matmul": _matmul,
    "dot": _dot,
    "einsum": _einsum,
    # Along axes.
    "sum": _reduction(sym.reduce_sum),
    "mean": _reduction(sym.reduce_mean),
    "prod": _reduction(sym.reduce_prod),
    **dict.fromkeys(("max", "amax"), _reduction(sym.reduce_max)),
    **dict.fromkeys(("min", "amin"), _reduction(sym.reduce_min)),
    "logsumexp": _reduction(sym.log_sum_exp),
    "var": _reduction(_variance),
    "std": _reduction(lambda *arguments: F["sqrt"](_variance(*arguments))),
    "cumsum": lambda x, axis=None: sym.cumsum(x, within_rows(x, axis)),
    "norm": _norm,
    "normalize": _normalize,
    # Moves.
    "get_item": _item,
    "take": _take,
    "reshape": _reshape,
    "pad": _pad,
    "tile": _copies(np.tile),
    "repeat": _copies(np.repeat),
    "concatenate": lambda xs, axis=0: moved(xs, lambda *at: np.concatenate(at, axis)),
    "hstack": lambda xs: moved(xs, lambda *at: np.hstack(at)),
    "stack": lambda x, axis=0: moved(x, lambda *at: np.stack(at, axis)),
    "unstack": lambda x, num=None, axis=0: moved([x], lambda at: list(np.moveaxis(at, within_rows(x, axis), 0))),
    "split": lambda x, indices_or_sections, axis=0: moved([x], lambda at: np.split(at, indices_or_sections, axis)),
    "expand_dims": lambda x, axis: moved([x], lambda at: np.expand_dims(at, axis)),
    "squeeze": lambda x, axis=None: moved([x], lambda at: at.squeeze(tuple(np.ravel(within_rows(x, axis))))),
    "transpose": lambda x, axes=None: moved([x], lambda at: at.transpose(axes)),
    "swapaxes": lambda x, axis1, axis2: moved([x], lambda at: at.swapaxes(axis1, axis2)),
    "moveaxis": lambda x, source, destination: moved([x], lambda at: np.moveaxis(at, source, destination)),
    "flip": lambda x, axis=None: moved([x], lambda at: np.flip(at, axis)),
    "roll": lambda x, shift, axis=None: moved([x], lambda at: np.roll(at, shift, within_rows(x, axis))),
}
