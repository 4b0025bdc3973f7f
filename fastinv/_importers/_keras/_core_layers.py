"""Dense layers, norms, merges and reshapes."""

import string
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ..._graph._levels import MAX_LEVELS
from ._activations import activation_of
from ._functions import FUNCTIONS, of_length_one, within_rows
from ._layer import KerasLayer, Step, array_of, dtype_of

_LEAST_DEVIATION = 1e-7


def _unchanged(*settings: str) -> Step:
    def step(layer: KerasLayer, x: sym.Value) -> sym.Value:
        layer.ignore(*settings)
        return x

    return step


def _noise(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.ignore("noise_shape", "data_format")
    layer.only_in_training("rate", "stddev", "p", "sigma")
    return x


def _dense(layer: KerasLayer, x: sym.Value) -> sym.Value:
    kernel, bias = layer.take(True, layer.get("use_bias", layer.get("bias", True)))
    if kernel.shape[-1] != layer.get("units", layer.get("output_dim")):
        raise ValueError(f"its weights of shape {kernel.shape} do not fit its number of units")
    return activation_of(layer)(sym.dense(x, kernel.T, bias))


def _embedding(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.choice("mask_zero", False)
    return sym.lookup(x, layer.take(True)[0])


def _category_encoding(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.ignore("sparse")
    mode, count = layer["output_mode"], layer["num_tokens"]
    if count > MAX_LEVELS:
        raise ValueError(f"it has {count:,} tokens, past the limit of {MAX_LEVELS:,} levels")
    codes = sym.lookup(x, np.eye(count))
    if mode == "one_hot":
        return codes[..., 0, :] if x.ndim > 1 and x.shape[-1] == 1 else codes
    counts = sym.reduce_sum(codes, -2)
    return counts if mode == "count" else sym.clip(counts, high=1.0)


def _einsum_dense(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.ignore("output_shape")
    equation, axes = layer["equation"], layer.get("bias_axes")
    kernel, bias = layer.take(True, axes)
    y = sym.einsum(equation, x, kernel)
    if axes:
        labels = equation.partition("->")[2].strip()
        labels = labels.replace("...", "." * (y.ndim - len(labels) + 3))
        y = y + bias.reshape([size if label in axes else 1 for label, size in zip(labels, y.shape, strict=True)])
    return activation_of(layer)(y)


def _along(values: Any, x: sym.Value, axes: Any) -> Any:
    """Values for those axes, ready to broadcast."""
    kept = {axis % x.ndim for axis in np.ravel([] if axes is None else axes).astype(int)}
    return values if values.size == 1 else values.reshape([n if k in kept else 1 for k, n in enumerate(x.shape)])


def _gain_and_shift(layer: KerasLayer, x: sym.Value, axes: Any) -> sym.Value:
    gain, shift = layer.take(layer.get("scale", True), layer.get("center", True))
    return sym.scale(x, 1 if gain is None else _along(gain, x, axes), -0.0 if shift is None else _along(shift, x, axes))


def _batch_norm(layer: KerasLayer, x: sym.Value) -> sym.Value:
    if layer.version < (2,):
        raise ValueError("its meaning changed within Keras 1")
    # Only with TensorFlow 2 did freezing it come to freeze its statistics.
    if layer.training and (layer.get("trainable", True) or layer.version < (2, 4)):
        raise ValueError("it is called with training=True, and then uses the statistics of the batch")
    layer.ignore("momentum", "synchronized", "fused", "virtual_batch_size", "renorm_clipping", "renorm_momentum")
    layer.choice("renorm", False)
    gain, shift, mean, variance = layer.take(layer.get("scale", True), layer.get("center", True), True, True)
    return sym.batch_norm(x, np.ravel(layer.get("axis", -1)).item(), mean, variance, layer["epsilon"], gain, shift)


def _layer_norm(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.choice("rms_scaling", False)  # its meaning has changed between versions
    return _gain_and_shift(layer, sym.norm(x, within_rows(x, layer["axis"]), layer["epsilon"]), layer["axis"])


def _rms_norm(layer: KerasLayer, x: sym.Value) -> sym.Value:
    axes = sorted(np.ravel(layer["axis"]) % x.ndim)
    if axes != list(range(x.ndim - len(axes), x.ndim)):
        raise ValueError("its axes are not the last ones, and Keras scales along those regardless")
    return sym.norm(x, within_rows(x, axes), layer["epsilon"], centres=False) * _along(layer.take(True)[0], x, axes)


def _group_norm(layer: KerasLayer, x: sym.Value) -> sym.Value:
    axis, n_groups = layer["axis"] % x.ndim, layer["groups"]
    grouped = x.reshape(*x.shape[:axis], x.shape[axis] if n_groups == -1 else n_groups, -1, *x.shape[axis + 1 :])
    normed = sym.norm(grouped, [k for k in range(1, grouped.ndim) if k != axis], layer["epsilon"])
    return _gain_and_shift(layer, normed.reshape(x.shape), axis)


def _unit_norm(layer: KerasLayer, x: sym.Value) -> sym.Value:
    return of_length_one(x, layer["axis"], 1e-24 if layer.version >= (3, 6) else 1e-12)


def _require_floats(layer: KerasLayer) -> None:
    if "float" not in (dtype := dtype_of(layer.config)):
        raise ValueError(f"it rounds to {dtype}")


def _rescaling(layer: KerasLayer, x: sym.Value) -> sym.Value:
    _require_floats(layer)
    return sym.scale(x, array_of(layer["scale"]), array_of(layer.get("offset", 0)))


def _normalization(layer: KerasLayer, x: sym.Value) -> sym.Value:
    _require_floats(layer)
    if layer.get("mean") is None:
        mean, variance, _ = layer.take(True, True, True)
    else:
        mean, variance = array_of(layer["mean"]), array_of(layer["variance"])
    mean, variance = (_along(values, x, layer.get("axis", -1)) for values in (mean, variance))
    deviation = np.maximum(np.sqrt(variance), _LEAST_DEVIATION)
    return sym.scale(x, deviation, mean) if layer.get("invert") else sym.scale(x, 1 / deviation, -mean / deviation)


def _flatten(layer: KerasLayer, x: sym.Value) -> sym.Value:
    moves = layer.get("data_format") == "channels_first" and x.ndim > 1
    return sym.rearrange([x], lambda at: (np.moveaxis(at, 1, -1) if moves else at).reshape(len(at), -1))


def _merge(combine: Callable[[Any, Any], Any]) -> Step:
    def step(layer: KerasLayer, parts: list[sym.Value]) -> sym.Value:
        # Keras 2 records a list of one tensor as that tensor.
        parts = parts if isinstance(parts, list) else [parts]
        rank = max(part.ndim for part in parts)
        merged = reduce(
            combine, [part.reshape(len(part), *[1] * (rank - part.ndim), *part.shape[1:]) for part in parts]
        )
        return merged / len(parts) if layer.kind == "Average" else merged

    return step


def _dot(layer: KerasLayer, pair: list[sym.Value]) -> sym.Value:
    axes = np.broadcast_to(layer["axes"], 2).tolist()
    if layer.get("normalize"):
        floor = 1e-14 if layer.version >= (3,) else 1e-7 if layer.origin.backend == "theano" else 1e-12
        pair = [of_length_one(x, axis, floor) for x, axis in zip(pair, axes, strict=True)]
    terms = [
        "a" + "".join("b" if k == axis % x.ndim else letters[k] for k in range(1, x.ndim))
        for x, axis, letters in zip(pair, axes, (string.ascii_lowercase[2:], string.ascii_uppercase), strict=True)
    ]
    y = sym.einsum(f"{','.join(terms)}->{(terms[0] + terms[1][1:]).replace('b', '')}", *pair)
    return y[:, None] if y.ndim == 1 else y


_NOISES = "Dropout AlphaDropout GaussianDropout GaussianNoise SpatialDropout1D SpatialDropout2D SpatialDropout3D"
CORE_LAYERS: dict[str, Step] = {
    **dict.fromkeys(_NOISES.split(), _noise),
    "InputLayer": _unchanged("sparse", "ragged", "optional"),
    "Identity": _unchanged(),
    "ActivityRegularization": _unchanged("l1", "l2"),
    "Dense": _dense,
    "Embedding": _embedding,
    "CategoryEncoding": _category_encoding,
    "EinsumDense": _einsum_dense,
    "BatchNormalization": _batch_norm,
    "BatchNormalizationV1": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "UnitNormalization": _unit_norm,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Flatten": _flatten,
    "Reshape": lambda layer, x: x.reshape(len(x), *layer["target_shape"]),
    "Permute": lambda layer, x: x.transpose(0, *layer["dims"]),
    "RepeatVector": lambda layer, x: sym.broadcast_to(x[:, None], (len(x), layer["n"], x.shape[1])),
    "Concatenate": lambda layer, parts: FUNCTIONS["concatenate"](parts, layer["axis"]),
    "Add": _merge(sym.add),
    "Average": _merge(sym.add),
    "Subtract": _merge(sym.subtract),
    "Multiply": _merge(sym.multiply),
    "Maximum": _merge(sym.maximum),
    "Minimum": _merge(sym.minimum),
    "Dot": _dot,
}
