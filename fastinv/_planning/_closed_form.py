"""Plans the closed form: h[k-1] = pinv(W[k]) (activation^-1(h[k]) - b[k]), from the output down."""

from dataclasses import replace

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._layers import Layer, Scaling
from .._graph._network import Network
from .._graph._reference import apply
from .._support._arrays import DType, Floats
from ._svd import Factors, factorise

# Multiplying by an explicit pseudo-inverse misses by about eps times the condition number. Past these, by item
# size, the factors are applied in turn: up to twice the work, and a miss of about eps.
_WORST_EXPLICIT_CONDITION = {4: 500.0, 8: 1e4}
# Of the mean variance of a layer's inputs. Less keeps nearer the data, and loses more to rounding.
_LEAST_VARIANCE = 1e-4
# activation(z) = offset + scale * tanh(gain * z)
_AS_TANH = {"tanh": (0, 1, 1), "bipolar_sigmoid": (0, 1, 0.5), "sigmoid": (0.5, 0.5, 0.5)}


def _undo(factors: Factors, dtype: DType, ridge: float) -> list[Layer]:
    layer, rank = factors.layer, factors.rank(dtype)
    singular, left = factors.singular[:rank], factors.left[:rank]
    gains = 1 / (singular + ridge / singular)
    back = factors.right[:rank].T * gains
    if rank == 0 or singular[0] * gains.max() <= _WORST_EXPLICIT_CONDITION[dtype.itemsize]:
        return [Layer(back @ left, -back @ (left @ layer.bias), layer.activation, layer.index)]
    return [
        Layer(np.ascontiguousarray(left), -left @ layer.bias, layer.activation, layer.index),
        Layer(np.ascontiguousarray(back), np.zeros(len(back)), IDENTITY, layer.index),
    ]


def inverse_steps(layers: list[Factors], units: Scaling, dtype: DType, ridge: float) -> list[Layer]:
    """Steps for the core, each of which undoes its activation first. The last gives x in the user's units."""
    *steps, last = (step for factors in reversed(layers) for step in _undo(factors, dtype, ridge))
    return [*steps, Layer(last.weights * units.scale[:, None], units.outer(last.bias), last.activation, last.index)]


def _covariance_factor(values: Floats) -> Floats:
    """With a little spread in every direction, so that a layer of full rank still has an inverse."""
    centred = values - values.mean(axis=0)
    covariance = centred.T @ centred / len(values)
    return np.linalg.cholesky(
        covariance + (_LEAST_VARIANCE * covariance.diagonal().mean() + 1e-100) * np.eye(len(covariance))
    )


def shaped_steps(layers: list[Layer], points: Floats, relations: Floats, units: Scaling, dtype: DType) -> list[Layer]:
    """Like `inverse_steps`, but each layer takes its likeliest input, by a normal fit to its values at `points`.

    The orthonormal rows of `relations` are directions in which x does not move.
    """
    steps: list[Layer] = []
    for layer in layers:
        factor, mean = _covariance_factor(points), points.mean(axis=0)
        if layer is layers[0]:
            factor -= relations.T @ (relations @ factor)
        whitened = replace(layer, weights=layer.weights @ factor, bias=layer.bias + layer.weights @ mean)
        if layer is layers[0]:
            factor, mean = factor * units.scale[:, None], units.outer(mean)
        *own, last = _undo(factorise(whitened, layer is layers[-1]), dtype, ridge=0)
        steps = [*own, replace(last, weights=factor @ last.weights, bias=factor @ last.bias + mean), *steps]
        alone = Network((layer,), Scaling.identity(points.shape[1]), Scaling.identity(len(layer.bias)))
        points = alone(points, threads=1)
    return steps


def can_hold(layers: list[Layer]) -> bool:
    """Whether no hidden layer is wider than both a layer before it and one after it.

    The shortest vector that the later layer allows is then hardly ever one that the earlier can give.
    """
    sizes = [layers[0].weights.shape[1], *(len(layer.bias) for layer in layers)]
    return all(sizes[k] <= max(min(sizes[:k]), min(sizes[k + 1 :])) for k in range(1, len(layers)))


def may_undo(layers: list[Layer], points: Floats) -> bool:
    """Whether every hidden unit rises at one of the points at least. The closed form undoes no other branch."""
    rises = np.ones(len(points), bool)
    with np.errstate(all="ignore"):
        for layer in layers[:-1]:
            sums = points @ layer.weights.T + layer.bias
            points = apply(layer.activation, sums)
            rises &= np.all(apply(layer.activation, sums + 1e-3) > points, axis=1)
    return bool(rises.any())


def is_exact(layers: list[Factors], dtype: DType) -> bool:
    """Whether every image inside the domain is an inverse: each layer has full row rank."""
    return all(factors.rank(dtype) == len(factors.layer.bias) for factors in layers)


def repair_plan(layers: list[Factors], units: Scaling, dtype: DType) -> tuple[list[Layer], list[Layer]] | None:
    """The layers above the first, rewritten to take tanh of their input, and the steps from there to x."""
    first, *upper = (factors.layer for factors in layers)
    hidden = [first, *upper[:-1]]
    if not upper or not upper[-1].activation.shape.is_monotone or not is_exact(layers[:-1], dtype):
        return None
    if any(layer.activation.name not in _AS_TANH for layer in hidden):
        return None
    rewritten = []
    for below, layer in zip(hidden, upper, strict=True):
        offset, scale, _ = _AS_TANH[below.activation.name]
        gain = 1 if layer is upper[-1] else _AS_TANH[layer.activation.name][2]
        bias = gain * (layer.bias + offset * layer.weights.sum(axis=1))
        rewritten.append(replace(layer, weights=gain * scale * layer.weights, bias=bias))
    entry, *rest = inverse_steps(layers[:1], units, dtype, ridge=0)
    return rewritten, [replace(entry, weights=entry.weights / _AS_TANH[first.activation.name][2]), *rest]
