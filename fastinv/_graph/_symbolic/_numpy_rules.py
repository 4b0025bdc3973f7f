"""What NumPy's ufuncs and functions do to tensors. Each rule takes NumPy's own arguments, with arrays for lists."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._branches import gated, where
from ._complex import NOT_ON_COMPLEX, ON_COMPLEX, as_complex, bilinear, by_parts
from ._elementwise import add, clip, divide, maximum, minimum, multiply, power, scale, subtract
from ._fourier import NUMPY_TRANSFORMS
from ._functions import FUNCTIONS, hypot
from ._linear import cumsum, einsum, matmul
from ._nonfinite import COMPARISONS, conjunction, disjunction, fmax, fmin, negation
from ._reductions import Axes, log_add_exp, reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum
from ._signals import convolve_vectors, correlate, diff, interp, linear_along, polyval
from ._tensor import Tensor, Value, pad, rearrange

Rule = Callable[..., Value]

_SAME_NAME = "exp expm1 exp2 log log1p log2 log10 sqrt square reciprocal sin cos tan tanh sinh cosh erf erfc logit sign"
_RENAMED = {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_RENAMED |= {"absolute": "abs", "fabs": "abs", "negative": "neg", "expit": "sigmoid", "log_expit": "log_sigmoid"}
_COMPARED = {"greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "ne"}
# By name, since some are SciPy's.
UFUNCS: dict[str, Rule] = {
    **{name: FUNCTIONS[name] for name in _SAME_NAME.split()},
    **{name: FUNCTIONS[own] for name, own in _RENAMED.items()},
    **{name: COMPARISONS[own] for name, own in _COMPARED.items()},
    **{rule.__name__: rule for rule in (add, subtract, divide, power, maximum, minimum, fmax, fmin, hypot)},
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("logical_and", "bitwise_and"), conjunction),
    **dict.fromkeys(("logical_or", "bitwise_or"), disjunction),
    **dict.fromkeys(("logical_not", "invert"), negation),
    "multiply": gated,
    "matmul": matmul,
    "float_power": power,
    "logaddexp": log_add_exp,
    "ndtr": lambda x: scale(FUNCTIONS["erfc"](x * -(0.5**0.5)), 0.5),
    # The small number keeps zero within the power's domain.
    "cbrt": lambda x: x * (x * x + 1e-60) ** (-1 / 3),
}


def _reduction(rule: Rule) -> Rule:
    return lambda a, axis=None, *, keepdims=False: rule(a, axis, keepdims)


def _variance(a: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    total = reduce_sum(FUNCTIONS["square"](subtract(a, reduce_mean(a, axis, True))), axis, keepdims)
    return divide(total, a.size // total.size - ddof)


def _average(a: Value, axis: int | None = None, weights: Value = None) -> Value:
    if weights is None:
        return reduce_mean(a, axis)
    weights = weights if isinstance(weights, Tensor) else np.asarray(weights, np.float64)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise ValueError(f"it averages values of shape {a.shape} with weights of shape {weights.shape}")
        weights = weights.reshape([-1 if k == axis % a.ndim else 1 for k in range(a.ndim)])
    return divide(reduce_sum(multiply(a, weights), axis), reduce_sum(weights, axis))


def _norm(x: Value, ord: float | None = None, axis: Any = None, keepdims: bool = False) -> Value:
    if ord is not None and (ord not in (1, 2, np.inf) or (axis is None and x.ndim > 1) or np.ndim(axis)):
        raise ValueError("it takes a norm other than a vector's of order 1, 2 or inf")
    if ord in (None, 2):
        return FUNCTIONS["sqrt"](reduce_sum(FUNCTIONS["square"](x), axis, keepdims))
    return (reduce_sum if ord == 1 else reduce_max)(FUNCTIONS["abs"](x), axis, keepdims)


def _cumsum(a: Value, axis: int | None = None) -> Value:
    return cumsum(a.reshape(-1), 0) if axis is None else cumsum(a, axis)


def _cumprod(a: Value, axis: int | None = None) -> Value:
    """By doubling, which takes few nodes."""
    x = a.reshape(-1) if axis is None else rearrange([a], lambda at: np.moveaxis(at, axis, 0))
    for reach in (2**k for k in range((len(x) - 1).bit_length())):
        x = rearrange([x[:reach], multiply(x[reach:], x[:-reach])], lambda *at: np.concatenate(at))
    return rearrange([x], lambda at: np.moveaxis(at, 0, axis or 0))


def _tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = ([int(k) % x.ndim for k in np.ravel(own)] for x, own in zip((a, b), pair, strict=True))
    first, second = list("abcdefgh"[: a.ndim]), list("ijklmnop"[: b.ndim])
    for i, j in zip(left, right, strict=True):
        if a.shape[i] != b.shape[j]:
            raise ValueError(f"it multiplies arrays of shapes {a.shape} and {b.shape}")
        second[j] = first[i]
    return einsum(f"{''.join(first)},{''.join(second)}", a, b)


def _dot(a: Value, b: Value) -> Value:
    if not (a.ndim and b.ndim):
        return multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


def _einsum(equation: str, *operands: Value, optimize: Any = False) -> Value:
    if not isinstance(equation, str):
        raise ValueError("it uses einsum with lists of axes; give the subscripts as text")
    return einsum(equation, *operands)


def _clip(a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None) -> Value:
    return clip(a, a_min if min is None else min, a_max if max is None else max)


def _pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Value = 0.0) -> Value:
    if np.ndim(constant_values):
        raise ValueError("it pads with several constants; join them with concatenate")
    return pad(array, np.broadcast_to(pad_width, (array.ndim, 2)).tolist(), mode, constant_values)


def _moving(function: Callable[..., Any]) -> Rule:
    """For one that only moves the elements of its first argument."""
    return lambda x, *arguments, **settings: rearrange([x], lambda at: function(at, *arguments, **settings))


def _joining(function: Callable[..., Any]) -> Rule:
    return lambda parts, *arguments, **settings: rearrange(parts, lambda *at: function(at, *arguments, **settings))


def _filling(function: Callable[..., Any]) -> Rule:
    """For one that also puts in zeros."""

    def rule(x: Value, *arguments: Any, **settings: Any) -> Value:
        return rearrange([0.0, x], lambda _, at: function(at, *arguments, **settings))

    return rule


def _like(a: Value, fill_value: Value, dtype: Any = None, *, shape: Any = None) -> Value:
    return add(np.zeros(a.shape if shape is None else shape), fill_value)


_MOVES = """reshape ravel transpose swapaxes moveaxis squeeze expand_dims atleast_1d atleast_2d flip fliplr flipud roll
tile repeat take delete split array_split hsplit vsplit broadcast_to diagonal copy real"""
# Their first argument is a list of arrays, which may differ in shape.
JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
_MOVING = (*(getattr(np, name) for name in _MOVES.split()), np.fft.fftshift, np.fft.ifftshift)
ARRAY_FUNCTIONS: dict[Callable[..., Any], Rule] = {
    **{function: _moving(function) for function in _MOVING},
    **NUMPY_TRANSFORMS,
    **{function: _joining(function) for function in JOINS},
    **{function: _filling(function) for function in (np.diag, np.tril, np.triu)},
    **{function: linear_along(function) for function in (np.gradient, np.trapezoid)},
    **dict.fromkeys((np.max, np.amax), _reduction(reduce_max)),
    **dict.fromkeys((np.min, np.amin), _reduction(reduce_min)),
    **dict.fromkeys((np.zeros_like, np.empty_like), lambda a, *rest, **settings: _like(a, 0.0, *rest, **settings)),
    np.ones_like: lambda a, *rest, **settings: _like(a, 1.0, *rest, **settings),
    np.full_like: _like,
    np.append: lambda arr, values, axis=None: rearrange([arr, values], partial(np.append, axis=axis)),
    np.pad: _pad,
    np.sum: _reduction(reduce_sum),
    np.mean: _reduction(reduce_mean),
    np.prod: _reduction(reduce_prod),
    np.ptp: _reduction(lambda *how: subtract(reduce_max(*how), reduce_min(*how))),
    np.var: _variance,
    np.std: lambda *arguments, **settings: FUNCTIONS["sqrt"](_variance(*arguments, **settings)),
    np.average: _average,
    np.linalg.norm: _norm,
    np.trace: lambda a: einsum("ii...->...", a),
    np.cumsum: _cumsum,
    np.cumprod: _cumprod,
    np.diff: diff,
    np.dot: _dot,
    np.inner: lambda a, b: _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b),
    np.vdot: lambda a, b: matmul(a.reshape(-1), b.reshape(-1)),
    np.outer: lambda a, b: multiply(a.reshape(-1, 1), b.reshape(1, -1)),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.clip: _clip,
    np.where: where,
    np.convolve: convolve_vectors,
    np.correlate: correlate,
    np.interp: interp,
    np.polyval: polyval,
    np.angle: ON_COMPLEX["angle"],
    np.imag: lambda val: np.zeros(val.shape),
}
# How many of the first arguments are arrays, which a user may give as lists or numbers, if not one; and such keywords.
N_ARRAYS: dict[Callable[..., Any], int] = {
    **dict.fromkeys((np.dot, np.inner, np.vdot, np.outer, np.tensordot, np.convolve, np.correlate, np.polyval), 2),
    **dict.fromkeys((np.clip, np.where, np.interp), 3),
    np.einsum: 64,
}
ARRAY_KEYWORDS = ("a", "b", "v", "p", "xp", "fp")
_REDUCTIONS: dict[str, Callable[..., Any]] = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}
_ACCUMULATIONS: dict[str, Callable[..., Any]] = {"add": np.cumsum, "multiply": np.cumprod}


def ufunc_rule(name: str, method: str) -> Rule | None:
    """For a call such as `np.add(a, b)` or `np.add.outer(a, b)`."""
    if method == "outer" and name in UFUNCS:
        return lambda a, b: UFUNCS[name](a.reshape(a.shape + (1,) * b.ndim), b)
    if function := {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, {}).get(name):
        return partial(ARRAY_FUNCTIONS[function], axis=0)
    return UFUNCS.get(name) if method == "__call__" else None


_LINEAR = {function.__name__ for function in (*_MOVING, *JOINS, np.sum, np.mean, np.cumsum)}
_BILINEAR = ("matmul", "dot", "inner", "outer", "tensordot", "convolve")


def on_complex(name: str, rule: Rule, *arguments: Any, **settings: Any) -> Value:
    """Applies a rule to arguments of which some are complex."""
    if name in ON_COMPLEX:
        return ON_COMPLEX[name](*arguments)
    if name in _LINEAR:
        return by_parts(rule, as_complex(arguments[0]), *arguments[1:], **settings)
    if name in _BILINEAR:
        return bilinear(lambda a, b: rule(a, b, *arguments[2:], **settings), *arguments[:2])
    if name == "einsum" and len(arguments) == 3:
        return bilinear(partial(rule, arguments[0]), *arguments[1:])
    if "fft" in name or name.endswith("_like"):
        return rule(*arguments, **settings)
    raise ValueError(f"it uses {name}, but {NOT_ON_COMPLEX}")
