"""Activations, as names and as layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ._functions import FUNCTIONS, within_rows
from ._layer import KerasLayer, Step, array_of
from ._stored import is_keras_own

Activation = Callable[[sym.Value], sym.Value]

# These of `keras.activations` and `tf.nn` have the defaults of their namesakes in `keras.ops`.
_AS_IN_OPS = """
    tanh sigmoid log_sigmoid relu relu6 leaky_relu elu celu selu softplus softsign silu swish mish hard_swish hard_silu
    hard_sigmoid hard_tanh tanh_shrink soft_shrink squareplus glu softmax log_softmax
"""
_NAMED: dict[str, Activation] = {
    **{name: FUNCTIONS[name] for name in _AS_IN_OPS.split()},
    "linear": lambda x: x,
    "exponential": FUNCTIONS["exp"],
    "softmax_v2": FUNCTIONS["softmax"],
    "log_softmax_v2": FUNCTIONS["log_softmax"],
    "gelu": sym.FUNCTIONS["gelu"],
}


def _function(name: str, module: str, version: tuple[int, ...]) -> Activation:
    package, *path = module.split(".")
    if package.startswith("keras") and "ops" in path and "backend" not in path and name in FUNCTIONS:
        return FUNCTIONS[name]
    if name in ("gelu", "hard_sigmoid") and "backend" in path:
        raise ValueError(f"its activation {name!r} is a back end's own, and those differ; use keras.activations")
    if name == "gelu" and version < (2, 4):
        raise ValueError("its activation 'gelu' is custom code: Keras had none before 2.4")
    if name == "hard_sigmoid" and version < (3,):
        return lambda x: sym.clip(sym.scale(x, 0.2, 0.5), 0, 1)
    if name not in _NAMED:
        raise ValueError(f"fastinv does not know its activation {name!r}")
    return _NAMED[name]


def activation_of(layer: KerasLayer, setting: str = "activation") -> Activation:
    given = layer[setting] or "linear"
    if not isinstance(given, dict):
        return _function(given, "", layer.version)
    name = given["config"] if given["class_name"] == "function" else given["class_name"]
    if not is_keras_own(given):
        raise ValueError(f"its activation {name!r} is custom code, which is never run")
    if name not in ACTIVATIONS:
        return _function(name, given.get("module") or "", layer.version)
    inner = layer.inner(setting)
    return lambda x: inner.run(ACTIVATIONS[name], x)


def _number(layer: KerasLayer, name: str, default: Any) -> float:
    value = layer.get(name)
    return float(default if value is None else array_of(value))


def _relu(layer: KerasLayer, x: sym.Value) -> sym.Value:
    slope, most = _number(layer, "negative_slope", 0), _number(layer, "max_value", np.inf)
    return FUNCTIONS["relu"](x, slope, most, _number(layer, "threshold", 0))


def _prelu(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.ignore("shared_axes")
    stored = layer.stored
    # Keras 3 builds a layer that serves as an activation only when the model first runs.
    is_unbuilt = layer.version >= (3,) and stored.role == "activation" and "build_config" not in stored.entry
    if not is_unbuilt or stored.arrays:
        return sym.leak(x, *layer.take(True))
    start = layer["alpha_initializer"]
    if start["class_name"] not in ("Zeros", "Constant") or not is_keras_own(start):
        raise ValueError("its PReLU has no weights yet; run the model once")
    return sym.leak(x, array_of(start["config"].get("value", 0.0)))


def _softmax(layer: KerasLayer, x: sym.Value) -> sym.Value:
    layer.ignore("robust_masking")
    return sym.softmax(x, within_rows(x, layer.get("axis", -1)))


ACTIVATIONS: dict[str, Step] = {
    "Activation": lambda layer, x: activation_of(layer)(x),
    "ReLU": _relu,
    "PReLU": _prelu,
    "LeakyReLU": lambda layer, x: sym.leak(x, _number(layer, "negative_slope", _number(layer, "alpha", 0.3))),
    "ELU": lambda layer, x: sym.elu(x, _number(layer, "alpha", 1)),
    "Softmax": _softmax,
}
