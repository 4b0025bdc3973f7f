"""The parts of a network, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._support._arrays import Array, Floats, frozen, numbers, per_column, require_finite
from ._activations import Activation, ActivationSpec, parse_activations

MAX_WEIGHTS = 2**28
MAX_LAYERS = 10_000


@dataclass(frozen=True, eq=False)
class Layer:
    weights: Floats
    bias: Floats
    activation: Activation
    index: int  # in the user's network, from 0


@dataclass(frozen=True, eq=False)
class Scaling:
    """outer value = offset + scale * inner value"""

    offset: Floats
    scale: Floats

    @staticmethod
    def identity(width: int) -> "Scaling":
        return Scaling(frozen(np.zeros(width)), frozen(np.ones(width)))

    @staticmethod
    def checked(offset: ArrayLike | None, scale: ArrayLike | None, width: int, side: str) -> "Scaling":
        scaling = Scaling(
            per_column(0.0 if offset is None else offset, width, f"{side}_offset", f"{side}s"),
            per_column(1.0 if scale is None else scale, width, f"{side}_scale", f"{side}s"),
        )
        vanishing = np.abs(scaling.scale) < np.finfo(np.float64).tiny
        if vanishing.any():
            raise ValueError(f"{side}_scale is zero for {side} {vanishing.argmax()}; use 1 for a constant column")
        return scaling

    def outer(self, inner: Floats) -> Floats:
        return self.offset + self.scale * inner

    def inner(self, outer: Floats) -> Floats:
        return (outer - self.offset) / self.scale

    def at(self, places: Array | slice) -> "Scaling":
        return Scaling(frozen(self.offset[places]), frozen(self.scale[places]))

    def extended(self, more: "Scaling") -> "Scaling":
        return Scaling(frozen(np.append(self.offset, more.offset)), frozen(np.append(self.scale, more.scale)))

    def around(self, inner: "Scaling") -> "Scaling":
        return Scaling(frozen(self.outer(inner.offset)), frozen(self.scale * inner.scale))


def require_weight_count(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise ValueError(f"the network needs {count:,} weights or more, past the limit of {MAX_WEIGHTS:,}")


def checked_layers(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike | None] | None,
    activations: ActivationSpec | Sequence[ActivationSpec],
) -> tuple[Layer, ...]:
    if not 0 < len(weights) <= MAX_LAYERS:
        raise ValueError(f"a network needs from 1 to {MAX_LAYERS:,} weight matrices, but got {len(weights)}")
    if biases is not None and len(biases) != len(weights):
        raise ValueError(f"got {len(biases)} biases for {len(weights)} layers; use None for a layer without one")
    matrices = [numbers(matrix, f"layer {index}: weights") for index, matrix in enumerate(weights)]
    require_weight_count(sum(matrix.size for matrix in matrices))
    for index, matrix in enumerate(matrices):
        if matrix.ndim != 2 or matrix.size == 0:
            raise ValueError(
                f"layer {index}: weights have shape {matrix.shape}; pass a list with one (out, in) matrix per layer"
            )
        if index and matrix.shape[1] != len(matrices[index - 1]):
            raise ValueError(
                f"layer {index}: weights of shape {matrix.shape} take {matrix.shape[1]} inputs, but layer {index - 1} "
                f"gives {len(matrices[index - 1])}; weights are (out, in), so transpose any stored as (in, out)"
            )

    layers = []
    for index, (matrix, activation) in enumerate(
        zip(matrices, parse_activations(activations, len(weights)), strict=True)
    ):
        given = None if biases is None else biases[index]
        bias = np.zeros(len(matrix)) if given is None else np.atleast_1d(numbers(given, f"layer {index}: bias"))
        if bias.shape != (len(matrix),):
            raise ValueError(
                f"layer {index}: bias has shape {bias.shape}, but weights of shape {matrix.shape} "
                f"give {len(matrix)} outputs; weights are (out, in)"
            )
        require_finite(matrix, f"layer {index}: weights")
        require_finite(bias, f"layer {index}: bias")
        layers.append(Layer(frozen(matrix), frozen(bias), activation, index))
    return tuple(layers)


def checked_names(names: Sequence[str] | None, width: int, side: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(listed) != width:
        raise ValueError(f"got {len(listed)} names for {width} {side}")
    if len(set(listed)) != width:
        raise ValueError(f"two {side} are named {next(name for name in listed if listed.count(name) > 1)!r}")
    return listed
