"""A graph's values in plain NumPy and float64, sharing no arithmetic with the core."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._support._arrays import Floats
from ._activations import Activation
from ._nodes import Affine, Dense, Diagonal, Graph, Map, Maximum, Nearest, Node, Norm, Product, Span, Sparse


def _sigmoid(z: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -z)))


def _elu(z: Floats, alpha: float) -> Floats:
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


def _erf(z: Floats) -> Floats:
    from scipy.special import erf

    return np.asarray(erf(z))


def _gelu(z: Floats) -> Floats:
    from scipy.special import ndtr

    return np.asarray(z * ndtr(z))


def _power(z: Floats, exponent: float) -> Floats:
    return np.where(np.isnan(z) | ((z == 0) & (exponent < 0)), np.nan, z**exponent)


def _log_softmax(z: Floats) -> Floats:
    shifted = z - z.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "identity": lambda z: z,
    "tanh": np.tanh,
    "bipolar_sigmoid": lambda z: np.tanh(z / 2),
    "sigmoid": _sigmoid,
    "relu": lambda z, most=np.inf: np.clip(z, 0, most),
    "leaky_relu": lambda z, slope: np.where(z > 0, z, slope * z),
    "elu": _elu,
    "selu": lambda z, alpha, scale: scale * _elu(z, alpha),
    "softplus": lambda z, beta: np.logaddexp(0, beta * z) / beta,
    "softsign": lambda z: z / (1 + np.abs(z)),
    "exp": np.exp,
    "gelu": _gelu,
    "gelu_tanh": lambda z: z * _sigmoid((8 / np.pi) ** 0.5 * (z + 0.044715 * z**3)),
    "silu": lambda z: z * _sigmoid(z),
    "softmax": lambda z: np.exp(_log_softmax(z)),
    "sin": np.sin,
    "cos": np.cos,
    "log": lambda z: np.where(z > 0, np.log(z), np.nan),
    "sqrt": np.sqrt,
    "reciprocal": lambda z: _power(z, -1.0),
    "square": np.square,
    "abs": np.abs,
    "power": _power,
    "clip": np.clip,
    "erf": _erf,
    "mish": lambda z: z * np.tanh(np.logaddexp(0, z)),
    "hard_swish": lambda z: z * np.clip(z / 6 + 0.5, 0, 1),
    "atan": np.arctan,
}


def apply(function: Activation, z: Floats) -> Floats:
    """NaN outside the function's domain, which leaves out the poles of logarithms and negative powers."""
    with np.errstate(all="ignore"):
        return _FUNCTIONS[function.name](z, *function.parameters)


def read(values: Sequence[Floats], span: Span) -> Floats:
    return values[span.node][:, span.start : span.start + span.size]


def _affine(node: Affine, values: Sequence[Floats]) -> Floats:
    n_rows = len(values[0])
    # One more column on each side takes the position -1.
    total = np.tile(np.append(node.bias, 0.0), (n_rows, 1))
    for block in node.blocks:
        if isinstance(block, Dense):
            total[:, block.first : block.first + len(block.weights)] += read(values, block.source) @ block.weights.T
        elif isinstance(block, Diagonal):
            total[:, block.first : block.first + len(block.gains)] += read(values, block.source) * block.gains
        elif isinstance(block, Sparse):
            np.add.at(total.T, block.writes[:, 0], block.weights * values[block.node].T[block.reads[:, 0]])
        else:
            padded = np.hstack([values[block.node], np.zeros((n_rows, 1))])
            np.add.at(total.T, block.writes, np.moveaxis(padded[:, block.reads] @ block.weights.T, 0, -1))
    return total[:, :-1]


def value_of(node: Node, values: Sequence[Floats]) -> Floats:
    if isinstance(node, Affine):
        return _affine(node, values)
    if isinstance(node, Product | Maximum):
        combine = np.multiply if isinstance(node, Product) else np.maximum
        return np.asarray(combine(read(values, node.left), read(values, node.right)))
    z = read(values, node.source)
    if isinstance(node, Map):
        return apply(node.function, z)
    assert not isinstance(node, Nearest)  # only the core's searches see one
    groups = z.reshape(len(z), node.source.size // node.group, node.group)
    if isinstance(node, Norm):
        groups = groups - groups.mean(axis=-1, keepdims=True) if node.centres else groups
        groups = groups / np.sqrt(np.square(groups).mean(axis=-1, keepdims=True) + node.epsilon)
    else:
        groups = _log_softmax(groups) if node.is_logarithm else np.exp(_log_softmax(groups))
    return groups.reshape(z.shape)


def node_values(graph: Graph, x: ArrayLike) -> list[Floats]:
    """Every node's features, the input's first, for rows of inputs."""
    values = [np.asarray(x, np.float64)]
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            values.append(value_of(node, values))
    return values


def evaluate(graph: Graph, x: ArrayLike) -> Floats:
    """The outputs for one input vector or for rows of them. A network's scalings are no part of its graph."""
    values = node_values(graph, np.atleast_2d(x))
    y = np.hstack([apply(head.link, read(values, head.source)) for head in graph.heads])
    return y[0] if np.ndim(x) == 1 else y
