"""PyTorch state dicts and .safetensors files. They hold weights only, so the user gives the activations."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._graph import _symbolic as sym
from .._graph._activations import ActivationSpec, parse_activation
from .._graph._layers import require_weight_count
from .._graph._network import Network
from .._support._arrays import Array, numbers
from .._support._optional import needed
from ._checkpoints import state_dict_in, stored_name
from ._layer_order import running_order
from ._saved_tensors import from_bfloat16

Activations = Sequence[ActivationSpec] | Mapping[str, ActivationSpec]
Modules = dict[str, dict[str, Array]]

_BATCH_NORM = {"running_mean", "running_var", "weight", "bias", "num_batches_tracked"}
_BATCH_NORM_EPSILON = 1e-5
_SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8"}


def read_safetensors(path: Path) -> dict[str, Array]:
    safetensors, tensors = needed("safetensors"), {}
    try:
        stored = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged, cut short or not a safetensors file ({error})") from None
    for name, tensor in stored:
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"{name} holds {tensor['dtype']} values; save the weights as floating-point numbers")
        values = np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        tensors[name] = from_bfloat16(values) if tensor["dtype"] == "BF16" else values
    return tensors


def _modules(state: Mapping[Any, Any]) -> Modules:
    require_weight_count(sum(int(np.prod(value.shape, dtype=object)) for value in state.values()))
    modules: Modules = defaultdict(dict)
    for key, value in state.items():
        module, _, part = str(key).rpartition(".")
        modules[module][part] = numbers(value, key).astype(np.float64)
    for name, parts in modules.items():
        is_dense = {"weight"} <= set(parts) <= {"weight", "bias"} and parts["weight"].ndim == 2
        if not (is_dense or {"running_mean", "running_var"} <= set(parts) <= _BATCH_NORM):
            raise ValueError(
                f"layer {name!r}, with {', '.join(parts)}, is neither Linear nor BatchNorm; pass the module itself"
            )
    return modules


def _by_name(modules: Modules, activations: Activations | None, is_ordered: bool) -> Mapping[str, ActivationSpec]:
    if isinstance(activations, Mapping):
        named = {stored_name(str(name), modules): activation for name, activation in activations.items()}
        if set(named) != set(modules) or len(named) != len(activations):
            raise ValueError(f"activations name {', '.join(activations)}, but the layers are {', '.join(modules)}")
        return named
    if norm := next((name for name, parts in modules.items() if "running_mean" in parts), None):
        raise ValueError(
            f"layer {norm!r} is a BatchNorm, which may run before or after an activation; "
            "pass the module itself, or give the activations by layer name, in the order in which the layers run"
        )
    names = running_order({name: parts["weight"].shape for name, parts in modules.items()}, is_ordered)
    if isinstance(activations, str) and len(names) == 1:
        activations = [activations]
    if activations is None or isinstance(activations, str) or len(activations) != len(names):
        raise ValueError(
            f"it holds no activations; give one for each of its {len(names)} layers ({', '.join(names)}), "
            "with 'identity' where there is none"
        )
    return dict(zip(names, activations, strict=True))


def from_state_dict(checkpoint: Any, activations: Activations | None) -> Network:
    state = state_dict_in(checkpoint)
    modules = _modules(state)
    named = _by_name(modules, activations, isinstance(state, OrderedDict))
    first = modules[next(iter(named))]
    (row,) = sym.inputs([(1, first["running_mean" if "running_mean" in first else "weight"].shape[-1])])
    for name, spec in named.items():
        parts = modules[name]
        try:
            if "running_mean" in parts:
                statistics = parts["running_mean"], parts["running_var"], _BATCH_NORM_EPSILON
                row = sym.batch_norm(row, 1, *statistics, parts.get("weight"), parts.get("bias"))
            else:
                row = sym.dense(row, parts["weight"], parts.get("bias"))
            activation = parse_activation(spec, "its activation")
            row = sym.softmax(row) if activation.name == "softmax" else sym.activate(row, activation)
        except ValueError as error:
            raise ValueError(f"layer {name!r}: {error}") from None
    return sym.network_of([row])
