"""One point's outputs and Jacobian in plain NumPy, for SciPy's optimisers."""

from typing import Any

import numpy as np
import scipy.special


def _elu(z: Any, alpha: float = 1.0, scale: float = 1.0) -> Any:
    below = alpha * np.expm1(np.minimum(z, 0))
    return scale * np.where(z > 0, z, below), scale * np.where(z > 0, 1, below + alpha)


VALUES_AND_SLOPES = {
    "identity": lambda z: (z, None),
    "tanh": lambda z: (h := np.tanh(z), 1 - h * h),
    "sigmoid": lambda z: (h := scipy.special.expit(z), h * (1 - h)),
    "relu": lambda z: (np.maximum(z, 0), z > 0),
    "softplus": lambda z: (np.logaddexp(0, z), scipy.special.expit(z)),
    "leaky_relu": lambda z, slope=0.01: (z * (slopes := np.where(z > 0, 1, slope)), slopes),
    "elu": _elu,
    "selu": lambda z, alpha=1.6732632423543772, scale=1.0507009873554805: _elu(z, alpha, scale),
    "exp": lambda z: (h := np.exp(z), h),
    "silu": lambda z: (z * (gate := scipy.special.expit(z)), gate * (1 + z * (1 - gate))),
    "softmax": lambda z: (p := scipy.special.softmax(z), np.diag(p) - np.outer(p, p)),
    "gelu": lambda z: (z * (gate := scipy.special.ndtr(z)), gate + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)),
}


def apply(table: dict[str, Any], spec: Any, z: Any) -> Any:
    """`spec` is a name, or a name and its parameters."""
    return table[spec](z) if isinstance(spec, str) else table[spec[0]](z, *spec[1:])


def forward(layers: list[Any], u: Any) -> tuple[Any, list[Any]]:
    slopes = []
    for weights, bias, name in layers:
        u, slope = apply(VALUES_AND_SLOPES, name, weights @ u + bias)
        slopes.append(slope)
    return u, slopes


def jacobian_from(layers: list[Any], slopes: list[Any]) -> Any:
    """Multiplied from the narrower end."""
    product = None
    if slopes[-1] is not None and slopes[-1].ndim == 2:
        return slopes[-1] @ jacobian_from(layers, [*slopes[:-1], None])
    if len(layers[-1][1]) < layers[0][0].shape[1]:
        for (weights, _, _), slope in zip(layers[::-1], slopes[::-1], strict=True):
            if product is None:
                product = weights if slope is None else slope[:, None] * weights
            else:
                product = (product if slope is None else product * slope) @ weights
        return product
    for (weights, _, _), slope in zip(layers, slopes, strict=True):
        product = weights if product is None else weights @ product
        product = product if slope is None else slope[:, None] * product
    return product


def value_and_jacobian(layers: list[Any], u: Any) -> tuple[Any, Any]:
    value, slopes = forward(layers, u)
    return value, jacobian_from(layers, slopes)
