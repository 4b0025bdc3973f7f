"""What each of JAX's primitives computes. A rule takes the operands, and the parameters by name."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax import lax

from ..._graph import _symbolic as sym
from ..._graph._symbolic import FUNCTIONS, Value
from ..._support._arrays import Array

Rule = Callable[..., Value]


def why_refused(name: str) -> str:
    if name == "reduce_precision":
        return sym.QUANTISER
    return "it is custom code" if name.endswith(("callback", "_call")) else "fastinv has no such operation"


def _operands_only(function: Rule) -> Rule:
    """For primitives whose parameters concern only types, accuracy and sharding."""
    return lambda *values, **_: function(*values)


def _moved(x: Value, move: Callable[[Array], Any]) -> Value:
    return sym.rearrange([x], move)


def _broadcast(x: Value, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return sym.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: Value, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None, **_: Any) -> Value:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _window_at(shape: Sequence[int], starts: Sequence[Value], sizes: Sequence[int]) -> tuple[slice, ...]:
    """JAX moves a window that sticks out back inside."""
    first = np.clip(np.array([np.asarray(start) for start in starts], int), 0, np.subtract(shape, sizes))
    return tuple(map(slice, first, first + sizes))


def _update_slice(x: Value, update: Value, *starts: Value) -> Value:
    return sym.overwrite(x, np.arange(x.size).reshape(x.shape)[_window_at(x.shape, starts, update.shape)], update)


def _run_on_positions(function: Callable[..., Any], *parts: Value) -> Value:
    return sym.rearrange(parts, lambda *at: np.asarray(function(*(each.astype(np.int32) for each in at))))


def _at_computed_index(
    x: Value, starts: Sequence[Value], axes: Sequence[int], sizes: Sequence[int], read: Rule, clamps: bool
) -> Value:
    """As an interpolation reads its table. `read` takes a table, and its starts along these axes."""
    k, *others = [k for k, each in enumerate(starts) if isinstance(each, sym.Tensor) and each.elements.varies.any()]
    if others:
        raise ValueError(sym.ON_SEVERAL_AXES)
    last = x.shape[axes[k]] - sizes[axes[k]]

    def at(places: Array, own: Array) -> Any:
        return read(
            places.astype(np.int32),
            [np.asarray(own if j == k else each).astype(np.int32) for j, each in enumerate(starts)],
        )

    return sym.gathered_by(starts[k], x, axes[k], at, range(last + 1), clamps)


def _dynamic_slice(x: Value, *starts: Value, slice_sizes: Sequence[int]) -> Value:
    def read(table: Value, known: Sequence[Value]) -> Value:
        return table[_window_at(x.shape, known, slice_sizes)]

    is_known = not any(map(sym.is_symbolic, starts))
    return read(x, starts) if is_known else _at_computed_index(x, starts, range(x.ndim), slice_sizes, read, True)


def _gather(x: Value, indices: Value, *, fill_value: Any, **settings: Any) -> Value:
    def read(table: Array, starts: Sequence[Array]) -> Any:
        return lax.gather_p.bind(table, np.stack(starts, -1), fill_value=-1, **settings)

    if isinstance(indices, sym.Tensor):
        axes, clamps = settings["dimension_numbers"].start_index_map, settings["mode"].name != "FILL_OR_DROP"
        return _at_computed_index(
            x, [indices[..., k] for k in range(len(axes))], axes, settings["slice_sizes"], read, clamps
        )

    def gather(at: Array, filler: Array) -> Any:
        return lax.gather_p.bind(at, np.asarray(indices), fill_value=int(filler), **settings)

    return _run_on_positions(gather, x, np.nan if fill_value is None else fill_value)


def _scatter(combine: Rule | None, x: Value, indices: Value, values: Value, **settings: Any) -> Value:
    """Where each value goes is read off the gradient of a sum that scatters them."""

    def scatter(updates: Any) -> Any:
        base = np.zeros(x.shape, np.float32)
        return lax.scatter_add(base, np.asarray(indices), updates, settings["dimension_numbers"], mode=settings["mode"])

    if combine is None and settings["update_jaxpr"] is not None:
        raise ValueError("it applies a function as it scatters")
    counted = np.arange(1, x.size + 1, dtype=np.float32).reshape(x.shape)
    (at,) = jax.vjp(scatter, np.zeros(values.shape, np.float32))[1](counted)
    return sym.accumulate(x, np.asarray(at, int) - 1, values, combine or (lambda _, new: new))


def _select(condition: Value, *cases: Value) -> Value:
    if isinstance(condition, sym.Tensor):
        if len(cases) != 2:
            raise ValueError("it branches on the input's values")
        return sym.where(condition, cases[1], cases[0])
    if np.min(condition) == np.max(condition):
        return cases[int(np.min(condition))]
    return sym.rearrange(cases, lambda *at: np.choose(condition.astype(int), at))


def _dot(left: Value, right: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    first, second = string.ascii_lowercase[: left.ndim], list(string.ascii_uppercase[: right.ndim])
    for own, other in zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True):
        second[other] = first[own]
    free = [label for label in (*first, *second) if (label in first) != (label in second)]
    return sym.einsum(f"{first},{''.join(second)}->{''.join([*(first[k] for k in left_batch), *free])}", left, right)


def _convolve(x: Value, kernels: Value, **settings: Any) -> Value:
    own, of_kernels, of_result = settings["dimension_numbers"]
    strides, padding, gaps = settings["window_strides"], settings["padding"], settings["rhs_dilation"]
    x, kernels, groups = x.transpose(own), kernels.transpose(of_kernels), settings["feature_group_count"]
    if settings["batch_group_count"] != 1:
        raise ValueError("it splits its batch into groups")
    if set(settings["lhs_dilation"]) <= {1}:
        result = sym.convolve(x, kernels, None, sym.Window(strides, padding, gaps), groups)
    else:
        # Spreading the input out makes it a transposed convolution, with the kernel reversed.
        taps = kernels.shape[2:]
        swapped = kernels.reshape(groups, -1, kernels.shape[1], math.prod(taps))[..., ::-1].transpose(0, 2, 1, 3)
        cuts = [[(size - 1) * gap - end for end in ends] for size, gap, ends in zip(taps, gaps, padding, strict=True)]
        window = sym.Window(settings["lhs_dilation"], cuts, gaps)
        full = sym.convolve_transposed(x, swapped.reshape(x.shape[1], -1, *taps), None, window, groups)
        result = full[(..., *(slice(None, None, stride) for stride in strides))]
    return result.transpose(np.argsort(of_result))


def _pool(pool: Rule, x: Value, **settings: Any) -> Value:
    if set(settings["base_dilation"]) - {1}:
        raise ValueError("it spreads its input out")
    window = sym.Window(settings["window_strides"], settings["padding"], settings["window_dilation"])
    return pool(x[None, None], settings["window_dimensions"], window)[0, 0]


def _cumulative_sum(x: Value, *, axis: int, reverse: bool) -> Value:
    flip = partial(np.flip, axis=axis if reverse else ())
    return _moved(sym.cumsum(_moved(x, flip), axis), flip)


def _polynomial(x: Value, *factors: Value) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = reduce(lambda inner, factor: sym.add(sym.multiply(inner, x), factor), factors[::-1])
    return sym.broadcast_to(total, np.broadcast_shapes(np.shape(x), np.shape(total)))


def _round(x: Value, *, rounding_method: Any) -> Value:
    if rounding_method != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise ValueError(sym.QUANTISER)
    return sym.ROUNDINGS["round"](x)


def _fft(x: Value, *, fft_type: Any, fft_lengths: Sequence[int]) -> Value:
    kind = lax.FftType(fft_type).name.lower()
    return sym.fourier(kind, x, range(-len(fft_lengths), 0), fft_lengths, float(kind.startswith("i")))


_UNARY = """tanh exp exp2 expm1 log log1p sin cos tan sinh cosh asin acos atan asinh acosh atanh sqrt rsqrt square abs
erf erfc neg log2"""
_ELEMENTWISE: dict[str, Rule] = {
    **{name: FUNCTIONS[name] for name in _UNARY.split()},
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name", "sharding_constraint"), lambda x: x),
    **dict.fromkeys(("add", "add_any"), sym.add),
    "sub": sym.subtract,
    "mul": sym.gated,
    "div": sym.divide,
    **{name: sym.ROUNDINGS[name] for name in ("floor", "ceil")},
    "rem": partial(sym.remainder, rounding="trunc"),
    "complex": sym.complex_of,
    "pow": sym.power,
    "max": sym.maximum,
    "min": sym.minimum,
    "clamp": lambda low, x, high: sym.clip(x, low, high),
    "sign": lambda x: 2.0 * sym.greater(x, 0.0) - 1.0,
    "one_minus_square": lambda x: sym.subtract(1.0, FUNCTIONS["square"](x)),
    "polynomial": _polynomial,
    **dict.fromkeys(("fma", "fmuladd"), lambda left, right, term: sym.add(sym.multiply(left, right), term)),
    "exp2m1": lambda x: FUNCTIONS["exp2"](x) - 1.0,
    "log2p1": lambda x: FUNCTIONS["log2"](x + 1.0),
    **{f"{name}pi": lambda x, name=name: FUNCTIONS[name](x * math.pi) for name in ("sin", "cos", "tan")},
    **{f"{name}pi": lambda x, name=name: FUNCTIONS[name](x) / math.pi for name in ("asin", "acos", "atan")},
    "logistic": FUNCTIONS["sigmoid"],
    "select_n": _select,
    "not": lambda mask: 1 - mask,
    "and": sym.conjunction,
    "or": sym.disjunction,
    "device_put": lambda *values: values,
}
COMPARISONS: dict[str, Rule] = {**sym.COMPARISONS, "is_finite": sym.is_finite}
# Constants go through these too, which saves compiling a kernel for each.
PLAIN_MOVES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": lambda x, dimensions: _moved(x, lambda at: at.squeeze(tuple(dimensions))),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: _moved(x, lambda at: np.flip(at, dimensions)),
    "concatenate": lambda *parts, dimension: sym.concatenate(parts, dimension),
    "stack": lambda *parts, axis: sym.stack(parts, axis),
    "unstack": lambda x, axis: _moved(x, lambda at: list(np.moveaxis(at, axis, 0))),
    "split": lambda x, sizes, axis: _moved(x, lambda at: np.split(at, np.cumsum(sizes)[:-1], axis)),
    "tile": lambda x, reps: _moved(x, lambda at: np.tile(at, reps)),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _update_slice,
}
_COMBINED = {"add": sym.add, "sub": sym.subtract, "mul": sym.multiply, "min": sym.minimum, "max": sym.maximum}
_REDUCED = {"sum": sym.reduce_sum, "prod": sym.reduce_prod, "max": sym.reduce_max, "min": sym.reduce_min}
RULES: dict[str, Rule] = {
    **{name: _operands_only(rule) for name, rule in (_ELEMENTWISE | COMPARISONS).items()},
    **PLAIN_MOVES,
    **{
        f"reduce_{name}": lambda x, axes, rule=rule, **_: rule(x, axes) if axes else x
        for name, rule in _REDUCED.items()
    },
    **{f"scatter-{name}": partial(_scatter, rule) for name, rule in _COMBINED.items()},
    "scatter": partial(_scatter, None),
    "gather": _gather,
    "round": _round,
    "fft": _fft,
    "pad": lambda *pair, padding_config: _run_on_positions(partial(lax.pad, padding_config=padding_config), *pair),
    "convert_element_type": lambda x, **_: x,
    "integer_pow": lambda x, y: sym.power(x, y),
    "cumsum": _cumulative_sum,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_window_max": partial(_pool, sym.max_pool),
    "reduce_window_min": partial(_pool, lambda x, *window: -sym.max_pool(-x, *window)),
    "reduce_window_sum": partial(
        _pool, lambda x, taps, window: sym.average_pool(x, taps, window, True) * math.prod(taps)
    ),
}
# These compute the same on whole numbers as on real ones.
ON_INTEGERS = {*PLAIN_MOVES, *COMPARISONS, "convert_element_type", "gather", "select_n", "reduce_sum", "pad", "copy"}
ON_INTEGERS |= {"add", "sub", "mul", "neg", "abs", "max", "min", "clamp", "stop_gradient"}

_RENAMED = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "abs": "absolute"}
_RENAMED |= {"conj": "conjugate", "pow": "power", "add_any": "add"}
_RENAMED |= {name: name for name in ("add", "exp", "square", "real", "imag")}
_LINEAR = [*PLAIN_MOVES, "gather", "pad", "select_n", "reduce_sum", "cumsum", "copy", "stop_gradient"]
_LINEAR += ["scatter", "scatter-add", "convert_element_type"]
COMPLEX_RULES: dict[str, Rule] = {
    **{name: _operands_only(sym.ON_COMPLEX[own]) for name, own in _RENAMED.items()},
    **{name: partial(sym.by_parts, RULES[name]) for name in _LINEAR},
    **{name: partial(sym.bilinear, RULES[name]) for name in ("dot_general", "conv_general_dilated")},
    "integer_pow": lambda x, y: sym.ON_COMPLEX["power"](x, y),
    "fft": _fft,
}
