"""Operators that are whole layers: products, norms, convolutions, pooling, resizing and recurrences."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ._node import Node, Operator


def _gemm(node: Node, a: sym.Value, b: sym.Value, c: sym.Value = None) -> sym.Value:
    a, b, alpha = a.T if node.get("transA") else a, b.T if node.get("transB") else b, node.get("alpha", 1.0)
    a, b = (a, sym.scale(b, alpha)) if isinstance(a, sym.Tensor) else (sym.scale(a, alpha), b)
    beta = node.get("beta", 1.0)
    return sym.matmul(a, b, None if c is None else sym.scale(c, beta))


def _batch_norm(node: Node, x: sym.Value, *constants: sym.Value) -> sym.Value:
    if node.get("training_mode") or node.n_outputs > 1 or not node.get("is_test", 1):
        raise ValueError("it uses the statistics of the batch, so export the model in evaluation mode")
    node.ignore("spatial")  # without it the constants have a row's shape, which fits only if it has one axis
    gain, shift, mean, variance = map(np.asarray, constants)
    return sym.batch_norm(x, 1, mean, variance, node.get("epsilon", 1e-5), gain, shift)


def _layer_norm(node: Node, x: sym.Value, gain: sym.Value, shift: sym.Value = None) -> sym.Value:
    axes = list(range(x.ndim))[node.get("axis", -1) :]
    scaled = sym.multiply(sym.norm(x, axes, node.get("epsilon", 1e-5), node.op == "LayerNormalization"), gain)
    return scaled if shift is None else sym.add(scaled, shift)


def _group_norm(node: Node, x: sym.Value, gain: sym.Value, shift: sym.Value) -> sym.Value:
    n_groups = node.get("num_groups") if node.op == "GroupNormalization" else x.shape[1]
    normed = sym.norm(x.reshape(len(x), n_groups, -1), -1, node.get("epsilon", 1e-5))
    # Opset 18 has a gain for each group, and later ones for each channel.
    by_gain = normed.reshape(len(x), gain.size, -1)
    return sym.add(sym.multiply(by_gain, gain.reshape(-1, 1)), shift.reshape(-1, 1)).reshape(x.shape)


def _window(node: Node, x: sym.Value, kernel: Sequence[int]) -> sym.Window:
    strides, dilations, pads = node.get("strides"), node.get("dilations"), node.get("pads")
    automatic = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    padding: Any = np.reshape(pads, (2, -1)).T.tolist() if pads and automatic == "NOTSET" else None
    if automatic.startswith("SAME"):
        same = sym.same_padding(x.shape[2:], kernel, strides, dilations)
        padding = same if automatic == "SAME_UPPER" else [ends[::-1] for ends in same]
    return sym.Window(strides, padding, dilations, node.op.endswith("Pool") and bool(node.get("ceil_mode")))


def _conv(node: Node, x: sym.Value, kernels: sym.Value, bias: sym.Value = None) -> sym.Value:
    node.ignore("kernel_shape")
    return sym.convolve(x, kernels, bias, _window(node, x, kernels.shape[2:]), node.get("group", 1))


def _conv_transpose(node: Node, x: sym.Value, kernels: sym.Value, bias: sym.Value = None) -> sym.Value:
    node.ignore("kernel_shape")
    space, automatic = np.array(x.shape[2:]), node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    strides, dilations = (node.get(name) or [1] * len(space) for name in ("strides", "dilations"))
    extra = np.array(node.get("output_padding", 0))
    before, after = np.reshape(node.get("pads") or [0] * 2 * len(space), (2, -1))
    wanted = node.get("output_shape") or ((space * strides).tolist() if automatic.startswith("SAME") else None)
    if wanted:
        total = (
            (space - 1) * strides + (np.array(kernels.shape[2:]) - 1) * dilations + 1 + extra - wanted[-len(space) :]
        )
        if total.min() < 0:
            raise ValueError("its output is larger than its kernel reaches, which runtimes read differently")
        before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
        after = total - before
    window = sym.Window(strides, np.transpose([before, after - extra]).tolist(), dilations)
    return sym.convolve_transposed(x, kernels, bias, window, node.get("group", 1))


def _pool(node: Node, x: sym.Value) -> sym.Value:
    window = _window(node, x, kernel := node.get("kernel_shape"))
    if node.op == "MaxPool":
        return sym.max_pool(x, kernel, window)
    return sym.average_pool(x, kernel, window, bool(node.get("count_include_pad")))


def _resize(node: Node, x: sym.Value, *rest: Any) -> sym.Value:
    is_old = node.op == "Upsample" or node.opset < 11
    scales, sizes = (*rest, None, None, None)[0 if is_old else 1 :][:2]
    scales = node.get("scales") if scales is None else np.asarray(scales)
    node.ignore("cubic_coeff_a", "extrapolation_value")
    for name, default in (("antialias", 0), ("exclude_outside", 0), ("keep_aspect_ratio_policy", "stretch")):
        node.choice(name, default)
    modes = ("asymmetric",) if is_old else ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    mode, is_linear = node.choice("coordinate_transformation_mode", *modes), node.choice("mode", "nearest", "linear")
    rounding = "floor" if is_old else node.choice("nearest_mode", *_ROUNDINGS)
    for k, axis in enumerate(node.get("axes") or range(x.ndim)):
        old = x.shape[axis]
        new = math.floor(np.float32(old * scales[k])) if sizes is None else int(np.asarray(sizes)[k])
        factor = float(scales[k]) if sizes is None else new / old
        if factor != 1:
            sym.require_width([x.size // old, new])
            at = _coordinates(mode, old, new, factor)
            # Coordinates that should be whole or half way may be a rounding error off.
            x = sym.interpolate(x, axis, at if is_linear == "linear" else _ROUNDINGS[rounding](at.round(6)))
    return x


_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _coordinates(mode: str, old: int, new: int, factor: float) -> Any:
    if mode == "align_corners" or (mode == "pytorch_half_pixel" and new == 1):
        return np.linspace(0, old - 1, new)
    return np.arange(new) / factor if mode == "asymmetric" else (np.arange(new) + 0.5) / factor - 0.5


def _attention(node: Node, query: sym.Value, key: sym.Value, value: sym.Value, mask: Any = None) -> sym.Value:
    if not query.ndim == key.ndim == 4 or query.shape[1] != key.shape[1]:
        raise ValueError("its operands do not each have an axis of heads, of one size")
    node.ignore("q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision")
    node.choice("softcap", 0.0)
    scores = sym.scale(sym.einsum("bhqc,bhkc->bhqk", query, key), node.get("scale", query.shape[-1] ** -0.5))
    if mask is not None:
        scores = sym.add(scores, np.where(mask, 0, -np.inf) if getattr(mask, "dtype", None) == np.bool_ else mask)
    if node.get("is_causal"):
        scores = sym.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return sym.matmul(sym.softmax(scores), value)


def _gate_functions(node: Node, defaults: list[str], n_directions: int) -> list[Any]:
    names = [name.lower() for name in node.get("activations") or defaults * n_directions]
    if odd := set(names) - {"sigmoid", "tanh", "relu", "softsign", "softplus"}:
        raise ValueError(f"fastinv does not know its activation {odd.pop()!r}")
    return [sym.FUNCTIONS[name] for name in names]


def _recurrence(node: Node, x: sym.Value, weights: Any, recurrent: Any, *rest: Any) -> tuple[sym.Value, ...]:
    biases, lengths, first_h, first_c, peepholes = (*rest, *[None] * 5)[:5]
    direction, batch_first = node.choice("direction", "forward", "reverse", "bidirectional"), node.get("layout")
    node.ignore("hidden_size", "output_sequence")
    node.choice("input_forget", 0)
    x, first_h, first_c = (v.transpose(1, 0, 2) if batch_first and v is not None else v for v in (x, first_h, first_c))
    sym.require_steps(len(x))
    # A model with a fixed batch has a first state for each of its rows.
    first_h, first_c = (v if v is None or node.batch == 1 else v[:, : x.shape[1]] for v in (first_h, first_c))
    if (lengths is not None and np.any(np.asarray(lengths) != len(x))) or (peepholes is not None and peepholes.any()):
        raise ValueError("it has peepholes, or sequences of other lengths")
    defaults = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}[node.op]
    functions, results = _gate_functions(node, defaults, len(weights)), []
    resets_after = node.op == "GRU" and bool(node.get("linear_before_reset"))
    for k in range(len(weights)):
        own: Any = tuple(functions[k * len(defaults) :][: len(defaults)])
        bias, other = np.zeros((2, weights.shape[1])) if biases is None else np.array(biases[k], float).reshape(2, -1)
        given = sym.dense(x, weights[k], bias if node.op == "GRU" else bias + other)
        h, c = (np.zeros((x.shape[1], recurrent.shape[2])) if v is None else v[k] for v in (first_h, first_c))
        order, states = -1 if k or direction == "reverse" else 1, []
        for step in given[::order]:
            if node.op == "LSTM":
                h, c = sym.lstm_cell(step, h, c, recurrent[k], "iofc", own)
            elif node.op == "GRU":
                h = sym.gru_cell(step, h, recurrent[k], other, "zrn", resets_after, own)
            else:
                h = sym.rnn_cell(step, h, recurrent[k], *own)
            states.append(h)
        results.append((sym.stack(states[::order]), h, c))
    sequence, h, c = (sym.stack(parts, axis) for parts, axis in zip(zip(*results, strict=True), (1, 0, 0), strict=True))
    return (
        (sequence.transpose(2, 0, 1, 3), h.transpose(1, 0, 2), c.transpose(1, 0, 2))
        if batch_first
        else (sequence, h, c)
    )


LAYERS: dict[str, Operator] = {
    "Gemm": _gemm,
    "MatMul": lambda _, left, right: sym.matmul(left, right),
    "Einsum": lambda node, *operands: sym.einsum(node.get("equation"), *operands),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "GlobalAveragePool": lambda _, x: sym.reduce_mean(x, range(2, x.ndim), True),
    "GlobalMaxPool": lambda _, x: sym.reduce_max(x, range(2, x.ndim), True),
    "Resize": _resize,
    "Upsample": _resize,
    "Attention": _attention,
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
}
