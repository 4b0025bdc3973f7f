"""A network that maps a space to itself, applied again and again."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._graph._layers import Scaling
from .._graph._network import Network, input_scaling, is_chain, layers_of, output_scaling, require_numbers
from .._graph._units import standard_units
from .._planning._data_distance import data_distance
from .._support._arrays import VALUES_AT_ONCE, Array, Floats, as_rows, whole_number
from .._support._lazy import cached_property
from .._support._text_table import Report, Table
from ._sweep import centre_and_origin


@dataclass(frozen=True, eq=False, repr=False)
class Orbits(Report):
    """Every field has a row for each starting point.

    Attributes:
        x: Where it ended.
        radius: Its distance from the centre, at the start and after each step.
        settled_at: The first step that moved it by less than tol, or -1. `converged` tells which.
        spectral_norm: The Jacobian's largest singular value, at the start and at the end. Below 1, neighbours close in.
        data_distance: To the nearest training row in standardised inputs, at both ends; NaN without data.

    The last two cost far more than the steps, and are worked out on first use.
    """

    x: Floats
    radius: Floats
    settled_at: Array
    _network: Network
    _ends: tuple[Floats, Floats]

    @cached_property
    def spectral_norm(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.column_stack([_spectral_norms(self._network, x) for x in self._ends])

    @cached_property
    def data_distance(self) -> Floats:
        return np.column_stack([data_distance(self._network, x) for x in self._ends])

    @property
    def converged(self) -> Array:
        return np.asarray(self.settled_at >= 0)

    def _sections(self) -> list[str | Table]:
        pairs = {
            "radius": self.radius[:, [0, -1]],
            "spectral norm": self.spectral_norm,
            "distance to data": self.data_distance,
        }
        known = (pair[~np.isnan(pair).any(axis=1)] for pair in pairs.values())
        medians = np.array([np.median(pair, axis=0) if len(pair) else [np.nan] * 2 for pair in known])
        is_misled = (self.radius[:, -1] < self.radius[:, 0]) & (self.data_distance[:, 1] > self.data_distance[:, 0])
        return [
            f"Orbits: {len(self.x):,} points, {self.radius.shape[1] - 1} steps; {self.converged.sum():,} converged",
            Table.of({"median": list(pairs), "before": medians[:, 0], "after": medians[:, 1]}),
            *[f"{is_misled.sum():,} ended nearer the centre but further from the data."] * bool(is_misled.any()),
        ]


def _halves(net: Network) -> tuple[Network, Network] | None:
    """Before and after the narrowest layer, if the Jacobians of those are smaller than that of the whole."""
    if not is_chain(net):
        return None
    layers = layers_of(net)
    split = 1 + int(np.argmin([len(layer.bias) for layer in layers]))
    between = Scaling.identity(width := len(layers[split - 1].bias))
    if 4 * width > net.n_inputs:
        return None
    return Network(layers[:split], input_scaling(net), between), Network(layers[split:], between, output_scaling(net))


def _spectral_norms(net: Network, x: Floats) -> Floats:
    halves = _halves(net)
    front = halves[0] if halves else net
    norms, step = np.full(len(x), np.nan), max(1, VALUES_AT_ONCE // (net.n_inputs * front.n_outputs))
    for first in range(0, len(x), step):
        jacobians = front.jacobian(points := x[first : first + step])
        if halves:
            # Orthonormal columns in front change no singular value.
            jacobians = np.linalg.qr(halves[1].jacobian(front(points)), mode="r") @ jacobians
        usable = np.isfinite(jacobians).all(axis=(1, 2))
        norms[first : first + step][usable] = np.linalg.svd(jacobians[usable], compute_uv=False)[:, 0]
    return norms


def iterate(
    net: Network, x: ArrayLike, steps: int = 50, *, centre: ArrayLike | None = None, tol: float = 1e-6
) -> Orbits:
    """Feeds the network its own outputs, in float64, from each row of `x`. `tol` is in standardised inputs.

    >>> net = fi.Network.from_arrays([[[2]]], activations="tanh")
    >>> fi.iterate(net, [[3.0]]).radius[:, -1].round(3)
    array([0.958])
    """
    require_numbers(net, "iterate")
    if net.n_inputs != net.n_outputs:
        raise ValueError(
            f"a network with {net.n_inputs} inputs and {net.n_outputs} outputs cannot take its own outputs"
        )
    start = here = as_rows(x, net.n_inputs, "x", "inputs", net.input_names)[0].astype(np.float64)
    middle, scale = centre_and_origin(net, centre)[0], standard_units(net).scale
    radius, settled_at = np.empty((whole_number(steps, "steps", 1, 10**6) + 1, len(start))), np.full(len(start), -1)
    with np.errstate(all="ignore"):
        radius[0] = np.linalg.norm(start - middle, axis=1)
        for step in range(1, steps + 1):
            before, here = here, net(here)
            radius[step] = np.linalg.norm(here - middle, axis=1)
            # A point that leaves an unstable rest has not settled.
            is_still = np.linalg.norm((here - before) / scale, axis=1) < tol
            settled_at = np.where(is_still, np.where(settled_at < 0, step, settled_at), -1)
    return Orbits(here.copy(), radius.T, settled_at, net, (start, here))
