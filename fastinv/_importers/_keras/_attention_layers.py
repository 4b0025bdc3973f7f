"""Attention, along one axis."""

from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ._layer import KerasLayer, Step
from ._stored import PROJECTIONS


def _shares(scores: sym.Value, is_causal: bool) -> sym.Value:
    return sym.softmax(sym.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if is_causal else scores)


def _projected(x: sym.Value, kernel: Any, bias: Any, n_axes: int = 1) -> sym.Value:
    """Sums over the axes that follow the batch and the steps."""
    rows = x.reshape(*x.shape[:2], -1)
    y = sym.dense(rows, kernel.reshape(rows.shape[-1], -1).T, None if bias is None else bias.ravel())
    return y.reshape(*x.shape[:2], *kernel.shape[n_axes:])


def _multi_head_attention(
    layer: KerasLayer,
    query: sym.Value,
    value: sym.Value,
    key: sym.Value = None,
    *,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> Any:
    layer.ignore("num_heads", "value_dim", "output_shape", "query_shape", "key_shape", "value_shape")
    layer.ignore("flash_attention", "softmax_robust_masking")
    layer.only_in_training("dropout")
    layer.choice("use_gate", False)
    layer.choice("attention_axes", None, [1], 1)
    if query.ndim != 3:
        raise ValueError("it attends along several axes")
    *into_heads, out_of_heads = (layer.inner(role).take(True, layer.get("use_bias", True)) for role in PROJECTIONS)
    given = query, value if key is None else key, value
    queries, keys, values = (_projected(x, *arrays) for x, arrays in zip(given, into_heads, strict=True))
    shares = _shares(sym.einsum("bqhc,bkhc->bhqk", queries, keys) * layer["key_dim"] ** -0.5, use_causal_mask)
    kernel, bias = out_of_heads
    y = _projected(sym.einsum("bhqk,bkhc->bqhc", shares, values), kernel, bias, n_axes=2)
    return [y, shares] if return_attention_scores else y


def _scores(layer: KerasLayer, query: sym.Value, key: sym.Value) -> sym.Value:
    is_additive = layer.kind == "AdditiveAttention"
    is_concat = layer.choice("score_mode", "dot", "concat") == "concat"
    gain, weight = layer.take(layer.get("use_scale", is_additive), is_concat)
    gain = 1.0 if gain is None else gain
    if not is_additive and not is_concat:
        return sym.einsum("bqc,bkc->bqk", query, key) * gain
    tanh, pairs = sym.FUNCTIONS["tanh"], query[:, :, None] + key[:, None]
    return sym.reduce_sum(tanh(pairs) * gain if is_additive else tanh(pairs * gain) * weight, -1)


def _attention(
    layer: KerasLayer, given: list[sym.Value], *, use_causal_mask: bool = False, return_attention_scores: bool = False
) -> Any:
    layer.only_in_training("dropout")
    if given[0].ndim != 3:
        raise ValueError("its query has not three axes: batch, steps and features")
    is_causal = layer.get("causal") or use_causal_mask
    shares = _shares(_scores(layer, given[0], given[-1]), is_causal)
    return [shares @ given[1], shares] if return_attention_scores else shares @ given[1]


ATTENTION_LAYERS: dict[str, Step] = {
    "MultiHeadAttention": _multi_head_attention,
    "Attention": _attention,
    "AdditiveAttention": _attention,
}
