"""Transformers that bend each column by itself: powers, quantiles and splines."""

import copy
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize, special

from ..._graph import _symbolic as sym
from ..._support._arrays import Floats
from ._steps import transformed

# scikit-learn's: with normal outputs, values this near an end count as on it, and shares stay this far from 0 and 1.
_EDGE = 1e-7
_LEAST_SHARE = _EDGE - np.spacing(1)
# Of the values' size: a jump in an input lies between two floats.
_FINEST_JUMP = 2.0**-70


def _each_column(x: sym.Value, bend: Callable[[sym.Value, int], sym.Value]) -> sym.Value:
    return sym.concatenate([bend(x[k], k).reshape(-1) for k in range(x.size)])


def _box_cox(x: sym.Value, power: float) -> sym.Value:
    return sym.FUNCTIONS["log"](x) if abs(power) < 1e-8 else (sym.power(x, power) - 1) / power


def _undone_box_cox(y: sym.Value, power: float) -> sym.Value:
    return sym.FUNCTIONS["exp"](y) if abs(power) < 1e-8 else sym.power(y * power + 1, 1 / power)


def _sides(x: sym.Value) -> tuple[sym.Value, sym.Value]:
    """How far above zero and how far below. Just one of them has a slope at zero."""
    above = sym.activate(x, "relu")
    return above, above - x


def power_transformed(x: sym.Value, step: Any) -> sym.Value:
    """Before any standardising."""

    def bend(column: sym.Value, k: int) -> sym.Value:
        power = float(step.lambdas_[k])
        if step.method == "box-cox":
            return _box_cox(column, power)
        above, below = _sides(column)
        return _box_cox(1 + above, power) - _box_cox(1 + below, 2 - power)

    return _each_column(x, bend)


def power_undone(y: sym.Value, step: Any) -> sym.Value:
    def bend(column: sym.Value, k: int) -> sym.Value:
        power = float(step.lambdas_[k])
        if step.method == "box-cox":
            return _undone_box_cox(column, power)
        above, below = _sides(column)
        return _undone_box_cox(above, power) - _undone_box_cox(below, 2 - power)

    return _each_column(y, bend)


@cache
def _probit_terms() -> tuple[Floats, Floats]:
    """The normal quantile is a positive sum of `tanh(gain * logit(p))`, to about 1e-12 within the shares' limits."""
    logits, gains = 16.2 * np.cos(np.linspace(0, np.pi / 2, 2000)) ** 2, 1 / np.geomspace(1.2, 200, 60)
    weights = optimize.nnls(np.tanh(logits[:, None] * gains), -special.ndtri(special.expit(-logits)), maxiter=10**5)[0]
    return gains[weights > 0], weights[weights > 0]


def _probit(shares: sym.Value) -> sym.Value:
    shares, (gains, weights) = sym.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE), _probit_terms()
    logits = sym.FUNCTIONS["log"](shares) - sym.FUNCTIONS["log"](1 - shares)
    return sym.dense(sym.activate(sym.scale(logits[:, None], gains), "tanh"), weights[None]).reshape(-1)


def _shares(column: sym.Value, step: Any, k: int) -> sym.Value:
    """A value that many rows hold has the middle of their shares, with a jump to either side."""
    quantiles, references = step.quantiles_[:, k].astype(np.float64), step.references_
    (knots, counts), edge = np.unique(quantiles, return_counts=True), _EDGE * (step.output_distribution == "normal")
    low, high, size = knots[0] + edge, knots[-1] - edge, np.abs(knots).max() or 1.0

    def share(x: Floats) -> Floats:
        mean = (np.interp(x, quantiles, references) - np.interp(-x, -quantiles[::-1], -references[::-1])) / 2
        return np.where(x <= low, 0, np.where(x >= high, 1, mean))

    jumps = np.concatenate([knots[counts > 1], [low, high] if edge else []])
    is_exact = bool(len(jumps)) and sym.keep_input_exact(column, float(quantiles.std()))
    finest = 2.0 ** math.floor(math.log2(size * (_FINEST_JUMP if is_exact else sym.ROUNDED_JUMP)))
    below, above = (np.maximum(np.abs(np.nextafter(jumps, end) - jumps), finest) for end in (-np.inf, np.inf))
    knots = np.unique(np.concatenate([knots, jumps, jumps - below, jumps + above]))
    values = share(knots)
    if not is_exact and len(jumps):
        knots = np.concatenate([knots, jumps - below / 2, jumps + above / 2])
        knots, first = np.unique(knots, return_index=True)
        values = np.concatenate([values, share(jumps), share(jumps)])[first]
    return sym.piecewise_linear(column, knots, values)


def quantile_transformed(x: sym.Value, step: Any) -> sym.Value:
    shares = _each_column(x, lambda column, k: _shares(column, step, k))
    return _probit(shares) if step.output_distribution == "normal" else shares


def quantile_undone(y: sym.Value, step: Any) -> sym.Value:
    is_normal = step.output_distribution == "normal"
    shares = (1 + sym.FUNCTIONS["erf"](y * 0.5**0.5)) / 2 if is_normal else y
    # Shares at the very edges count as 0 and 1.
    knots = np.union1d(
        step.references_, np.array([_EDGE - 1e-14, _EDGE, 1 - _EDGE, 1 - _EDGE + 1e-14])[: 4 * is_normal]
    )
    snapped = np.where(knots < _EDGE * is_normal, 0, np.where(knots > 1 - _EDGE * is_normal, 1, knots))
    return _each_column(
        shares,
        lambda share, k: sym.piecewise_linear(
            share, knots, np.interp(snapped, step.references_, step.quantiles_[:, k])
        ),
    )


def _wrapped(x: sym.Value, low: float, high: float) -> sym.Value:
    """Into the period. A periodic spline hides the jump at its ends."""
    middle, period = (low + high) / 2, high - low
    return middle + sym.FUNCTIONS["atan"](sym.FUNCTIONS["tan"]((x - middle) * (math.pi / period))) * (period / math.pi)


def _spline(column: sym.Value, step: Any, k: int) -> sym.Value:
    """Each piece is a polynomial in its own ramp, read off the transformer's values."""
    spline, degree = step.bsplines_[k], step.degree
    knots = np.unique(spline.t[degree : len(spline.t) - degree])
    (low, high), count = knots[[0, -1]], step.n_features_out_ // step.n_features_in_
    sym.suggest_input_units(column, (low + high) / 2, (high - low) / 4)
    lenient = copy.copy(step)
    lenient.extrapolation = "constant" if step.extrapolation == "error" else step.extrapolation

    def basis(x: Floats) -> Floats:
        rows = np.tile([each.t[degree] for each in step.bsplines_], (x.size, 1))
        rows[:, k] = x.ravel()
        return transformed(lenient, rows)[:, k * count : (k + 1) * count].reshape(*x.shape, count)

    def pieces(ramps: sym.Value, starts: Floats, widths: Floats, degree: int) -> sym.Value:
        nodes = (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
        factors = np.linalg.solve(np.vander(nodes, increasing=True), basis(starts[:, None] + widths[:, None] * nodes))
        powers = sym.stack([sym.power(ramps, power) for power in range(1, degree + 1)], axis=1)
        return sym.dense(powers.reshape(-1), factors[:, 1:].reshape(-1, count).T)

    if len(knots) < 2:
        return basis(knots)[0]
    column = _wrapped(column, low, high) if step.extrapolation == "periodic" else column
    starts = knots[:-1] - sym.OVERLAP / 100 * np.diff(knots)
    y = basis(knots[:1])[0] + pieces(sym.ramps(column, starts, knots[1:] - starts), knots[:-1], np.diff(knots), degree)
    ends, reach = np.array([low, high]), np.array([-1, 1]) * (high - low)
    beyond = sym.scale(column, 1 / reach, -ends / reach)
    if step.extrapolation in ("linear", "continue"):
        return y + pieces(sym.activate(beyond, "relu"), ends, reach, 1 if step.extrapolation == "linear" else degree)
    # Where the transformer would raise an error, the logarithm leaves no value. Elsewhere it is too small to show.
    return y + 1e-30 * sym.reduce_sum(sym.FUNCTIONS["log"](1e-14 - beyond)) if step.extrapolation == "error" else y


def spline_transformed(x: sym.Value, step: Any) -> sym.Value:
    return _each_column(x, lambda column, k: _spline(column, step, k))
