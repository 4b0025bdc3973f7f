"""Compares an imported network with the model that it came from."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._support._arrays import Array, Floats, frozen
from ._activations import Activation
from ._network import (
    Network,
    blending,
    body_of,
    graph_of,
    input_scaling,
    input_units,
    levels_of,
    output_scaling,
    with_body,
)
from ._nodes import Affine, Diagonal, Graph, Map, Node, Span
from ._reference import node_values
from ._structure import Builder, rebuilt

Predict = Callable[[Floats], ArrayLike]

# In standardised inputs. The large ones reach caps and thresholds, and the small ones unscaled models' live range.
_PROBE_SIZES = np.repeat([1e-3, 0.1, 1, 1, 1, 3, 10, 100], 8)[:, None]
_DATA_ROWS = 64
# A source that raises an error for a whole batch is given this many of the doubtful rows one by one.
_MOST_LONE_ROWS = 32
_MARGIN = 16
_LARGEST = 1e25
# While all values are below this, float32 neither overflows in an exponential nor in the product of two.
_MILD = 30
# A row at the edge of a domain stays on one side through this many rounding errors only once in 2^n.
_EDGE_TRIALS = 24
_MOST_CANCELLATION = 64
# PyTorch's softplus turns linear where it is 2e-9 from the true one.
_FINEST = 2e-9
# Libraries compute these to within a rounding error of 1, however small the value.
_APPROXIMATED = {"sigmoid", "tanh", "erf", "gelu", "gelu_tanh", "silu", "elu", "selu", "softplus", "mish"}


def _shaken(network: Network, x: Floats, precision: float, random: np.random.Generator) -> Floats:
    """The outputs after a rounding error in every number: how far the source's own arithmetic may stray."""
    shaken: dict[int, Floats] = {}

    def shake(values: Floats) -> Floats:
        if id(values) not in shaken:
            errors = random.standard_normal(values.shape, np.float32).astype(np.float64)
            shaken[id(values)] = frozen(values * (1 + precision * errors))
        return shaken[id(values)]

    def block(own: Any) -> Any:
        name = "gains" if isinstance(own, Diagonal) else "weights"
        return replace(own, **{name: shake(getattr(own, name))})

    def place(_: int, node: Node) -> Span:
        span = builder.add(
            Affine(shake(node.bias), tuple(map(block, node.blocks))) if isinstance(node, Affine) else node
        )
        if isinstance(node, Map) and node.function.name in _APPROXIMATED:
            return builder.scaled(span, np.ones(span.size), precision * random.standard_normal(span.size))
        if isinstance(node, Map) and node.function.name == "exp" and precision > _FINEST:
            # Float32 underflows.
            lowered = builder.scaled(span, np.ones(span.size), np.full(span.size, -float(np.finfo(np.float32).tiny)))
            return builder.add(Map(lowered, Activation("relu", (np.inf,))))
        return span

    body, builder, network = body_of(network), Builder(network.n_inputs), blending(network)
    if isinstance(body, Graph):
        return with_body(network, rebuilt(body, builder, place, builder.input))(shake(x))
    return with_body(network, tuple(replace(block(layer), bias=shake(layer.bias)) for layer in body))(shake(x))


def _on_levels(x: Floats, network: Network, random: np.random.Generator) -> Floats:
    for i, labels in levels_of(network).items():
        x[:, i] = random.permutation(max(len(x), len(labels)))[: len(x)] % len(labels)
    return x


def _probes(network: Network, random: np.random.Generator) -> Floats:
    draws, units = _PROBE_SIZES * random.standard_normal((len(_PROBE_SIZES), network.n_inputs)), input_units(network)
    x = _on_levels(units.outer(draws), network, random)
    if not np.isfinite(network(x)).all():
        # Logarithms and roots of the inputs need positive ones.
        x = _on_levels(np.vstack([x, units.outer(np.abs(draws)), np.abs(draws)]), network, random)
    if network.data is not None:
        x = np.vstack([x, network.data[random.integers(len(network.data), size=_DATA_ROWS)]])
    return x


def _edges(network: Network, random: np.random.Generator) -> Floats:
    """Rows that random draws never hit: zeros, equal values, whole numbers, and one odd value among ordinary ones."""
    n = network.n_inputs
    lone = np.abs(random.standard_normal((8, n))) + 0.1
    lone[np.arange(8), np.resize(random.permutation(n), 4).repeat(2)] *= np.tile([0, -1], 4)
    equal = np.array([[0.0], [1], [-1], [2], [-4]]).repeat(n, axis=1)
    x = np.vstack([equal, random.integers(-2, 3, (3, n)), lone.astype(np.float32), 0 - lone[::2].astype(np.float32)])
    return _on_levels(x, network, random)


def _predicted(predict: Predict, x: Floats, is_usual: Array, ours: Floats, what: str) -> tuple[Floats, Array]:
    """Also which rows the source took. Some libraries raise an error outside a function's domain."""
    theirs, is_taken = np.full(ours.shape, np.nan), np.zeros(len(x), bool)

    def run(rows: Array) -> None:
        found = np.asarray(predict(x[rows]), np.float64)
        if found.size != ours[rows].size:
            raise ValueError(f"{what} gives shape {found.shape} where its layers give {ours[rows].shape}")
        theirs[rows], is_taken[rows] = found.reshape(ours[rows].shape), True

    try:
        run(np.arange(len(x)))
    except Exception:  # the model's own code may raise anything
        run(np.flatnonzero(is_usual) if is_usual.any() else np.arange(len(x)))
        for row in np.flatnonzero(~is_taken)[-_MOST_LONE_ROWS:]:
            with suppress(Exception):
                run(np.array([row]))
    return theirs, is_taken


def _is_mild(network: Network, row: Floats) -> bool:
    values = node_values(graph_of(network), input_scaling(network).inner(row[None]))
    return all((np.abs(each) < _MILD).all() for each in values)


def _require_finite_alike(
    network: Network, x: Floats, ours: Floats, theirs: Floats, precision: float, what: str
) -> None:
    """Rounding is an excuse: at the edge of a domain, and where the source overflows."""
    is_odd = (~np.isfinite(ours) & (np.abs(theirs) < _LARGEST)) | (np.isfinite(ours) & ~np.isfinite(theirs))
    rows = [k for k in np.flatnonzero(is_odd.any(axis=1)) if not np.isfinite(ours[k]).all() or _is_mild(network, x[k])]
    x, ours, theirs, is_odd, random = x[rows], ours[rows], theirs[rows], is_odd[rows], np.random.default_rng(0)
    for _ in range(_EDGE_TRIALS):
        if not is_odd.any():
            return
        shaken = _shaken(network, x, _MARGIN * precision, random)
        is_odd &= np.where(np.isfinite(ours), np.isclose(shaken, ours, 0.01, 0.01), ~np.isfinite(shaken))
    if is_odd.any():
        raise ValueError(
            f"{what} and the layers that were read from it are finite on different inputs (it gives "
            f"{theirs[is_odd][0]:.8g} where they give {ours[is_odd][0]:.8g}); keep the arguments of its roots, "
            "logarithms and quotients in their domains"
        )


def require_agreement(network: Network, predict: Predict, precision: float, what: str) -> None:
    """`precision` is the machine epsilon of the source's arithmetic."""
    random, precision, scaling = np.random.default_rng(0), max(precision, _FINEST), output_scaling(network)
    with np.errstate(all="ignore"):
        probes = _probes(network, random)
        x = np.vstack([probes, _edges(network, np.random.default_rng(0))])
        ours = network(x)
        is_usual = (np.arange(len(x)) < len(probes)) & ~np.isnan(ours).any(axis=1)
        theirs, is_taken = _predicted(predict, x, is_usual, ours, what)
        x, ours, theirs = x[is_taken], ours[is_taken], theirs[is_taken]
        _require_finite_alike(network, x, ours, theirs, precision, what)
        noise = np.max([np.abs(_shaken(network, x, precision, random) - ours) for _ in range(4)], axis=0)
        noise += precision * (np.abs(ours) + np.abs(scaling.offset) + np.abs(scaling.scale))
        # Float32 overflows on the way to large outputs, and in a spelt-out softplus or softmax of large values.
        we_answer = ((np.abs(scaling.inner(ours)) < _LARGEST) & np.isfinite(noise)).all(axis=1)
        usable = we_answer & np.isfinite(theirs).all(axis=1)
        if not we_answer.any() and not np.isfinite(theirs).all(axis=1).any():
            warnings.warn(f"no input was found on which {what} is finite; pass data to compare with it", stacklevel=2)
            return
        if not usable.any():
            raise ValueError(f"{what} and the layers that were read from it are finite on different inputs")
        x, ours, theirs, noise = x[usable], ours[usable], theirs[usable], noise[usable]
        noise += np.median(noise, axis=0)
        if (np.abs(theirs - ours) > _MARGIN * noise).any():
            # Among many outputs, some were hardly moved by the first few shakes.
            for _ in range(12):
                noise = np.maximum(
                    noise, np.nan_to_num(np.abs(_shaken(network, x, precision, random) - ours), posinf=0)
                )
            nearby = x * (1 + _MARGIN * precision * random.standard_normal((4, *x.shape)))
            nearby[..., list(levels_of(network))] = x[:, list(levels_of(network))]
            gaps = [np.reshape(predict(each), ours.shape) - network(each) - (theirs - ours) for each in nearby]
            # The source may round terms that cancel here, as in `a * x - x`. Unlike a misreading, that error differs
            # between neighbouring inputs.
            noise = np.clip(np.nan_to_num(np.abs(gaps)).max(axis=0), noise, _MOST_CANCELLATION * noise)
        wrong = np.abs(theirs - ours) > _MARGIN * noise
    if wrong.any():
        raise ValueError(
            f"{what} disagrees with the layers that were read from it (it gives {theirs[wrong][0]:.8g} where they give "
            f"{ours[wrong][0]:.8g}); move any extra step out of the model"
        )
