"""The closed form for tanh networks as a careful user of each library would write it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

Layers = list[tuple[Any, Any]]


def random_layers(sizes: tuple[int, ...]) -> Layers:
    random = np.random.default_rng(0)
    return [
        (random.normal(0, n_in**-0.5, (n_out, n_in)), random.normal(0, 0.02, n_out)) for n_in, n_out in pairwise(sizes)
    ]


def prepared(layers: Layers, dtype: Any) -> tuple[Layers, Layers]:
    """(matrix, shift) pairs for `h @ matrix + shift`: backwards with the bias folded in, and forwards."""
    backward = [(np.linalg.pinv(weights).T, -np.linalg.pinv(weights) @ bias) for weights, bias in reversed(layers)]
    forward = [(weights.T, bias) for weights, bias in layers]
    backward, forward = (
        [(np.ascontiguousarray(a, dtype), b.astype(dtype)) for a, b in chain] for chain in (backward, forward)
    )
    return backward, forward


def numpy_formula(backward: Layers, y: Any) -> Any:
    h = np.arctanh(y)
    for matrix, shift in backward[:-1]:
        h = h @ matrix
        h += shift
        np.arctanh(h, out=h)
    h = h @ backward[-1][0]
    h += backward[-1][1]
    return h


def numpy_misses(forward: Layers, h: Any, y: Any) -> Any:
    for matrix, shift in forward:
        h = h @ matrix
        h += shift
        np.tanh(h, out=h)
    h -= y
    return np.abs(h, out=h).max(axis=1)


def with_numpy(layers: Layers, y: Any, checked: bool) -> Callable[[], Any]:
    backward, forward = prepared(layers, y.dtype)

    def run() -> Any:
        x = numpy_formula(backward, y)
        return (x, numpy_misses(forward, x, y)) if checked else x

    return run


def with_float64_check(layers: Layers, y: Any) -> Callable[[], Any]:
    """In tiles, so that the float64 copy of x stays in cache."""
    (backward, _), (_, forward) = prepared(layers, y.dtype), prepared(layers, np.float64)

    def run() -> Any:
        x, misses = np.empty((len(y), layers[0][0].shape[1]), y.dtype), np.empty(len(y))
        for start in range(0, len(y), 1024):
            rows = slice(start, start + 1024)
            x[rows] = numpy_formula(backward, y[rows])
            misses[rows] = numpy_misses(forward, x[rows].astype(np.float64), y[rows])
        return x, misses

    return run


def with_numpy_tiles(layers: Layers, y: Any) -> Callable[[], Any]:
    backward, _ = prepared(layers, y.dtype)

    def run() -> Any:
        x = np.empty((len(y), layers[0][0].shape[1]), y.dtype)
        for start in range(0, len(y), 2048):
            x[start : start + 2048] = numpy_formula(backward, y[start : start + 2048])
        return x

    return run


def with_torch(layers: Layers, y: Any, checked: bool) -> Callable[[], Any]:
    backward, forward = ([tuple(map(torch.from_numpy, pair)) for pair in chain] for chain in prepared(layers, y.dtype))
    targets = torch.from_numpy(y)

    @torch.inference_mode()
    def run() -> Any:
        x = targets
        for matrix, shift in backward:
            x = torch.addmm(shift, x.atanh() if x is targets else x.atanh_(), matrix)
        if not checked:
            return x
        h = x
        for matrix, shift in forward:
            h = torch.addmm(shift, h, matrix).tanh_()
        return x, h.sub_(targets).abs_().amax(dim=1)

    return run


def with_jax(layers: Layers, y: Any, checked: bool) -> Callable[[], Any]:
    backward, forward = prepared(layers, y.dtype)
    on_device = jnp.asarray(y)

    @jax.jit
    def run(targets: Any) -> Any:
        x = targets
        for matrix, shift in backward:
            x = jnp.arctanh(x) @ matrix + shift
        if not checked:
            return x
        h = x
        for matrix, shift in forward:
            h = jnp.tanh(h @ matrix + shift)
        return x, jnp.abs(h - targets).max(axis=1)

    return lambda: jax.block_until_ready(run(on_device))
