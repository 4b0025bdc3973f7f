"""A kernel's values between one row and each of a model's centres."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from ..._graph import _symbolic as sym
from ..._support._arrays import Floats
from ._steps import dense_array

_EXP, _SQRT = sym.FUNCTIONS["exp"], sym.FUNCTIONS["sqrt"]
# Keeps the slope of a distance finite at a centre.
_LEAST_SQUARE = 1e-30


def _standardised(x: sym.Value, centres: Floats) -> tuple[sym.Value, Floats, Floats]:
    """x and the centres in the centres' own units, and those units. An input takes them, if this is its first use."""
    mean, spread = centres.mean(axis=0), np.where(np.ptp(centres, axis=0) > 0, centres.std(axis=0), 1.0)
    return sym.scale(x, 1 / spread, -mean / spread), (centres - mean) / spread, spread


def _squared_distances(x: sym.Value, centres: Floats, lengths: Any) -> sym.Value:
    """As `|x|^2 - 2 c.x + |c|^2`, which takes one layer, and one square for each column."""
    z, own, spread = _standardised(x, centres)
    weights = np.broadcast_to((spread / lengths) ** 2, own.shape)
    squares = sym.dense(
        sym.concatenate([z, z * z]), np.hstack([-2 * own * weights, weights]), (own**2 * weights).sum(1)
    )
    return sym.clip(squares, low=0.0)


def _distances(x: sym.Value, centres: Floats, lengths: Any) -> sym.Value:
    return _SQRT(_squared_distances(x, centres, lengths) + _LEAST_SQUARE)


def pairwise(x: sym.Value, centres: Any, kernel: Any, settings: Mapping[str, Any]) -> sym.Value:
    """As `pairwise_kernels`. The kernel is a name, or a Gaussian process's."""
    centres, given = dense_array(centres), {name: value for name, value in settings.items() if value is not None}
    gamma, offset = given.get("gamma", 1 / x.size), given.get("coef0", 1.0)
    if isinstance(kernel, kernels.Kernel):
        return covariances(x, centres, kernel)
    if kernel == "linear":
        return sym.dense(x, centres)
    if kernel in ("poly", "polynomial"):
        return sym.power(sym.dense(x, gamma * centres, offset), given.get("degree", 3))
    if kernel == "sigmoid":
        return sym.activate(sym.dense(x, gamma * centres, offset), "tanh")
    if kernel == "rbf":
        return _EXP(-_squared_distances(x, centres, gamma**-0.5)) if gamma else np.ones(len(centres))
    if kernel == "laplacian":
        z, own, spread = _standardised(x, centres)
        return _EXP(sym.dense(sym.FUNCTIONS["abs"](z - own), -gamma * spread[None]).reshape(-1))
    if kernel == "cosine":
        lengths = np.linalg.norm(centres, axis=1, keepdims=True)
        return sym.dense(normalised(x, "l2"), centres / np.where(lengths > 0, lengths, 1))
    raise ValueError(
        f"its kernel {getattr(kernel, '__name__', kernel)!r} is not read; use 'linear', 'poly', 'rbf', 'laplacian', "
        "'sigmoid', 'cosine', or one of a Gaussian process"
    )


def normalised(x: sym.Value, norm: str) -> sym.Value:
    """scikit-learn leaves a row as it is if its norm is next to zero."""
    least = 10 * float(np.finfo(np.float64).eps)
    if norm == "l2":
        # The floor keeps the root's slope finite.
        return sym.unit_length(x, sym.clip(sym.reduce_sum(x * x), low=least**2 / 4) ** 0.5, least)
    return sym.unit_length(x, (sym.reduce_sum if norm == "l1" else sym.reduce_max)(sym.FUNCTIONS["abs"](x)), least)


def _matern(x: sym.Value, centres: Floats, kernel: Any) -> sym.Value:
    if kernel.nu not in (0.5, 1.5, 2.5):
        raise ValueError(
            f"its Matern kernel has nu={kernel.nu}, which needs a Bessel function; use 0.5, 1.5, 2.5 or inf"
        )
    squares = _squared_distances(x, centres, np.asarray(kernel.length_scale) / math.sqrt(2 * kernel.nu))
    r = _SQRT(squares + _LEAST_SQUARE)
    factor = 1.0 if kernel.nu == 0.5 else 1 + r if kernel.nu == 1.5 else 1 + r + squares / 3
    return factor * _EXP(-r)


def covariances(x: sym.Value, centres: Floats, kernel: Any) -> sym.Value:
    """By the kernel's exact class, since a subclass computes something else."""
    kind = type(kernel)
    if kind in (kernels.Sum, kernels.Product):
        combine = sym.add if kind is kernels.Sum else sym.multiply
        return combine(covariances(x, centres, kernel.k1), covariances(x, centres, kernel.k2))
    if kind is kernels.Exponentiation:
        return sym.power(covariances(x, centres, kernel.kernel), kernel.exponent)
    if kind in (kernels.ConstantKernel, kernels.WhiteKernel):
        return np.full(len(centres), getattr(kernel, "constant_value", 0.0))
    if kind is kernels.DotProduct:
        return sym.dense(x, centres, kernel.sigma_0**2)
    if kind is kernels.RBF or (kind is kernels.Matern and kernel.nu == np.inf):
        return _EXP(-_squared_distances(x, centres, math.sqrt(2) * np.asarray(kernel.length_scale)))
    if kind is kernels.Matern:
        return _matern(x, centres, kernel)
    if kind is kernels.RationalQuadratic:
        return (1 + _squared_distances(x, centres, math.sqrt(2 * kernel.alpha) * kernel.length_scale)) ** -kernel.alpha
    if kind is kernels.ExpSineSquared:
        # On a line the distance's sign does not matter, so it needs no root.
        length = kernel.periodicity / (2 * math.pi)
        angles = (x - centres[:, 0]) / length if x.size == 1 else _distances(x, centres, length)
        return _EXP((sym.FUNCTIONS["cos"](angles) - 1) / kernel.length_scale**2)
    if kind is kernels.PairwiseKernel:
        return pairwise(x, centres, kernel.metric, {"gamma": kernel.gamma, **(kernel.pairwise_kernels_kwargs or {})})
    raise ValueError(f"its kernel {kind.__name__} is not one of scikit-learn's own")
