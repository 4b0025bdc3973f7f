"""What each of PyTorch's operators computes. A rule takes all the arguments of the operator's schema but `out`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ..._graph._symbolic import FUNCTIONS, Value
from ._windows import adaptive_max_pool, average_pool, convolution, grid_sample, max_pool

Rule = Callable[..., Value]
IN_TRAINING = "; call eval() on a model before it is exported or traced"


def why_refused(name: str) -> str:
    if "quantize" in name:
        return sym.QUANTISER
    if name == "argmax":
        return "it picks the largest, so the outputs jump; return the scores or the probabilities"
    if name.startswith(("_thnn_fused", "_cudnn", "_lstm_mps")):
        return "it is fused; move the module to the CPU"
    return "it is custom code" if "::" in name else "fastinv has no such operation"


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    if threshold < 20:
        raise ValueError(f"its threshold of {threshold} makes a jump")
    return sym.activate(x, ("softplus", beta))


def _elu(x: Value, alpha: float, scale: float, inner: float) -> Value:
    if inner != 1:
        return sym.scale(sym.elu(sym.scale(x, inner), alpha * inner), scale / inner)
    return sym.elu(x, alpha) if scale == 1 else sym.activate(x, ("selu", alpha, scale))


def _rrelu(x: Value, _: Value, lower: float, upper: float, training: bool, __: Any) -> Value:
    if training:
        raise ValueError("it draws random numbers")
    return sym.leak(x, (lower + upper) / 2)


def _glu(x: Value, axis: int) -> Value:
    value, gate = sym.rearrange([x], lambda at: np.split(at, 2, axis))
    return value * FUNCTIONS["sigmoid"](gate)


def _times(factor: float, x: Value) -> Value:
    return x if factor == 1 else sym.scale(x, factor)


def _multiply(left: Value, right: Value) -> Value:
    """`isfinite` multiplies two masks."""
    are_masks = all(isinstance(each, sym.Tensor) and sym.is_condition(each) for each in (left, right))
    return sym.conjunction(left, right) if are_masks else sym.gated(left, right)


def _divide(left: Value, right: Value, rounding: str | None = None) -> Value:
    return sym.ROUNDINGS[rounding](sym.divide(left, right)) if rounding else sym.divide(left, right)


def _round(x: Value, decimals: int = 0) -> Value:
    return sym.ROUNDINGS["round"](x * 10.0**decimals) / 10.0**decimals


def _searchsorted(knots: Value, x: Value, _: bool, right: bool, side: str | None = None, sorter: Any = None) -> Value:
    return sym.searchsorted(knots if sorter is None else knots[sorter], x, side or ("right" if right else "left"))


def _product_plus(bias: Value, left: Value, right: Value, beta: float, alpha: float) -> Value:
    bias = _times(beta, bias) if beta else 0.0
    return sym.matmul(left, right, bias) if alpha == 1 else sym.add(sym.scale(sym.matmul(left, right), alpha), bias)


def _trilinear(*given: Any) -> Value:
    """Bilinear's product, of three operands that each lack the listed axes."""
    operands, missing, summed = given[:3], given[3:6], given[6]
    labels = "abcdefgh"[: operands[0].ndim + len(missing[0])]
    *terms, result = ("".join(np.delete(list(labels), axes)) for axes in (*missing, summed))
    return sym.einsum(f"{','.join(terms)}->{result}", *operands)


def _gained(x: Value, gain: Value, shift: Value, shape: Sequence[int] | None = None) -> Value:
    for change, values in ((sym.multiply, gain), (sym.add, shift)):
        x = x if values is None else change(x, values.reshape(shape or values.shape))
    return x


def _layer_norm(x: Value, shape: Sequence[int], gain: Value, shift: Value, epsilon: float) -> Value:
    return _gained(sym.norm(x, range(-len(shape), 0), epsilon), gain, shift)


def _rms_norm(x: Value, shape: Sequence[int], gain: Value, epsilon: float | None) -> Value:
    epsilon = float(np.finfo(np.float32).eps) if epsilon is None else epsilon
    return _gained(sym.norm(x, range(-len(shape), 0), epsilon, centres=False), gain, None)


def _group_norm(x: Value, gain: Value, shift: Value, *settings: Any) -> Value:
    batch, channels, _, groups, epsilon = settings
    return _gained(
        sym.norm(x.reshape(batch, groups, -1), -1, epsilon).reshape(batch, channels, -1), gain, shift, (-1, 1)
    )


def _batch_norm(x: Value, gain: Value, shift: Value, *rest: Any) -> Value:
    """InstanceNorm comes here too, as a BatchNorm that is training."""
    if not any(setting is True for setting in rest):
        return sym.batch_norm(x, 1, rest[0], rest[1], rest[-1], gain, shift)
    if len(x) > 1:
        raise ValueError(f"it uses the statistics of the batch{IN_TRAINING}")
    return _gained(sym.norm(x.reshape(*x.shape[:2], -1), (0, 2), rest[-1]), gain, shift, (-1, 1))


def _reduction(reduce: Callable[..., Value]) -> Rule:
    """No axes means all. The result takes its shape from PyTorch's."""
    return lambda x, axes=None, *_: reduce(x.reshape(x.shape or 1), axes if axes == 0 or _lists_axes(axes) else None)


def _lists_axes(axes: Any) -> bool:
    return isinstance(axes, int | list) and bool(axes)


def _extreme(of_pair: Rule, reduce: Callable[..., Value]) -> Rule:
    return lambda x, other=None, *_: of_pair(x, other) if hasattr(other, "shape") else _reduction(reduce)(x, other)


def _variance(x: Value, axes: Any, correction: float | None, _: bool) -> Value:
    deviations = x - sym.reduce_mean(x, axes or None, True)
    total = sym.reduce_sum(deviations * deviations, axes or None)
    return total / (x.size / total.size - (1 if correction is None else correction))


def _deviation(*given: Any) -> Value:
    return FUNCTIONS["sqrt"](_variance(*given))


def _vector_norm(x: Value, order: float | None, axes: Any = None, *_: Any) -> Value:
    order, axes = 2 if order is None else order, axes or None
    if order == 0:
        raise ValueError("it counts values, so the outputs jump")
    if math.isinf(order):
        return (sym.reduce_max if order > 0 else sym.reduce_min)(FUNCTIONS["abs"](x), axes)
    return sym.reduce_sum((x if order % 2 == 0 else FUNCTIONS["abs"](x)) ** order, axes) ** (1 / order)


def _distances(left: Value, right: Value, order: float = 2, *_: Any) -> Value:
    return _vector_norm(sym.subtract(left[..., :, None, :], right[..., None, :, :]), order, [-1])


def _cumulative_product(x: Value, axis: int, _: Any) -> Value:
    parts = sym.rearrange([x], lambda at: list(np.moveaxis(at, axis, 0)))
    for k in range(1, len(parts)):
        parts[k] = parts[k - 1] * parts[k]
    return sym.stack(parts, axis)


def _index_add(x: Value, axis: int, index: Value, values: Value, alpha: float) -> Value:
    at = np.take(np.arange(x.size).reshape(x.shape), np.asarray(index), axis)
    return sym.accumulate(x, at, _times(alpha, values), sym.add)


def _scatter_add(x: Value, axis: int, index: Value, values: Value) -> Value:
    where = list(np.indices(index.shape))
    where[axis] = np.asarray(index)
    return sym.accumulate(x, np.ravel_multi_index(where, x.shape), values[tuple(map(slice, index.shape))], sym.add)


_UNARY = """tanh sigmoid relu silu exp mish sin cos tan sinh cosh atanh asin acos atan log log1p log2 log10 exp2 expm1
sqrt rsqrt reciprocal abs erf erfc neg asinh acosh"""
_ELEMENTWISE: dict[str, Rule] = {
    **{name: FUNCTIONS[name] for name in _UNARY.split()},
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), lambda x, *_: x),
    "nan_to_num": sym.nan_to_num,
    **dict.fromkeys(("copy", "fill"), lambda x, value, *_: sym.broadcast_to(value, x.shape)),
    **dict.fromkeys(("clamp", "hardtanh", "clamp_min"), sym.clip),
    **dict.fromkeys(("leaky_relu", "_prelu_kernel"), sym.leak),
    "clamp_max": lambda x, high: sym.clip(x, None, high),
    **dict.fromkeys(("sign", "sgn"), lambda x: 2.0 * sym.greater(x, 0.0) - 1.0),
    "hardswish": FUNCTIONS["hard_swish"],
    "hardsigmoid": FUNCTIONS["hard_sigmoid"],
    "log_sigmoid_forward": FUNCTIONS["log_sigmoid"],
    "gelu": lambda x, approximate: sym.activate(x, "gelu" if approximate == "none" else "gelu_tanh"),
    "elu": _elu,
    "celu": sym.celu,
    "softplus": _softplus,
    "rrelu_with_noise": _rrelu,
    "softshrink": lambda x, width: x - sym.clip(x, -width, width),
    "threshold": lambda x, knot, value: sym.where(sym.greater(knot, x, or_equal=True), value, x),
    "logit": lambda x, least: FUNCTIONS["logit"](x if least is None else sym.clip(x, least, 1 - least)),
    "glu": _glu,
    "add": lambda left, right, alpha: sym.add(left, _times(alpha, right)),
    "sub": lambda left, right, alpha: sym.subtract(left, _times(alpha, right)),
    "rsub": lambda left, right, alpha: sym.subtract(right, _times(alpha, left)),
    "mul": _multiply,
    "div": _divide,
    **{name: sym.ROUNDINGS[name] for name in ("floor", "ceil", "trunc")},
    "round": _round,
    "floor_divide": partial(_divide, rounding="floor"),
    "frac": lambda x: sym.remainder(x, 1.0, "trunc"),
    "remainder": sym.remainder,
    "fmod": partial(sym.remainder, rounding="trunc"),
    "searchsorted": _searchsorted,
    "bucketize": lambda x, knots, *settings: _searchsorted(knots, x, *settings),
    "pow": sym.power,
    "addcmul": lambda x, left, right, value: sym.add(x, _times(value, sym.multiply(left, right))),
    "addcdiv": lambda x, left, right, value: sym.add(x, _times(value, sym.divide(left, right))),
    "lerp": lambda start, end, share: start + share * (end - start),
    "hypot": sym.hypot,
    "logaddexp": sym.log_add_exp,
    "maximum": sym.maximum,
    "minimum": sym.minimum,
    "fmax": sym.fmax,
    "fmin": sym.fmin,
    "where": sym.where,
    "masked_fill": lambda x, mask, value: sym.where(mask, value, x),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda mask: 1 - mask),
    **dict.fromkeys(("logical_and", "bitwise_and"), sym.conjunction),
    **dict.fromkeys(("logical_or", "bitwise_or"), sym.disjunction),
}
COMPARISONS: dict[str, Rule] = {**sym.COMPARISONS, "isnan": sym.is_nan, "isinf": sym.is_infinite}
_REDUCTIONS: dict[str, Rule] = {
    "sum": _reduction(sym.reduce_sum),
    "mean": _reduction(sym.reduce_mean),
    "prod": _reduction(sym.reduce_prod),
    "amax": _reduction(sym.reduce_max),
    "amin": _reduction(sym.reduce_min),
    "logsumexp": _reduction(sym.log_sum_exp),
    "max": _extreme(sym.maximum, sym.reduce_max),
    "min": _extreme(sym.minimum, sym.reduce_min),
    "var": _variance,
    "std": _deviation,
    "var_mean": lambda x, axes, *rest: (_variance(x, axes, *rest), sym.reduce_mean(x, axes or None)),
    "std_mean": lambda x, axes, *rest: (_deviation(x, axes, *rest), sym.reduce_mean(x, axes or None)),
    **dict.fromkeys(("linalg_vector_norm", "norm"), _vector_norm),
    **dict.fromkeys(("_cdist_forward", "_euclidean_dist"), _distances),
    "cumsum": lambda x, axis, *_: sym.cumsum(x, axis),
    "cumprod": _cumulative_product,
    "index_add": _index_add,
    "scatter_add": _scatter_add,
}
_BATCH_NORMS = "native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training"
_LAYERS: dict[str, Rule] = {
    **dict.fromkeys(("mm", "mv", "bmm", "dot"), sym.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _product_plus),
    "_trilinear": _trilinear,
    **dict.fromkeys(("_softmax", "_safe_softmax"), lambda x, axis, _: sym.softmax(x, axis)),
    "_log_softmax": lambda x, axis, _: sym.softmax(x, axis, log=True),
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "native_group_norm": _group_norm,
    **dict.fromkeys(_BATCH_NORMS.split(), _batch_norm),
    **dict.fromkeys(("convolution", "_convolution"), convolution),
    **{f"max_pool{n_axes}d_with_indices": partial(max_pool, n_axes) for n_axes in (2, 3)},
    **{f"avg_pool{n_axes}d": partial(average_pool, n_axes) for n_axes in (2, 3)},
    "grid_sampler_2d": grid_sample,
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d"), adaptive_max_pool),
}
RULES = _ELEMENTWISE | COMPARISONS | _REDUCTIONS | _LAYERS
