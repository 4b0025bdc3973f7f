"""Recognises activations that an exporter spelt out, as `x * sigmoid(x)` or with `erf`.

A tensor remembers the last few ancestors of which it is one elementwise formula. A formula is a known activation if
the two agree on a grid, and every step of it bends only where the grid is sure to show it. A bend that is
crossed twice between two of the grid's points would not show, so what a step bends on must not turn back either.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._support._arrays import Floats
from .._activations import Activation
from .._reference import apply
from ._tensor import Tensor, Value

_FINE_END = 24
# Known activations bend at 0 and at 3 and -3, so a formula may too. The grid closes in on those places.
_CLOSE = np.geomspace(1e-12, 1e-2, 21)
_HALF_GRID = np.concatenate(
    [np.arange(1, 32 * _FINE_END + 1) / 32, np.geomspace(1e-6, 1e12, 100), _CLOSE, 3 - _CLOSE, 3 + _CLOSE]
)
GRID = np.concatenate([[0, 1, -1, -1e12], _HALF_GRID, -_HALF_GRID])
# Bends are looked for further out than values can be compared.
_WATCHED = np.unique(np.concatenate([GRID, *(sign * np.geomspace(1e13, 1e100, 30) for sign in (-1, 1))]))
_ZONES = [(low < _WATCHED) & (high > _WATCHED) for low, high in ((-np.inf, -3), (-3, 0), (0, 3), (3, np.inf))]
# Of the formulas that a tensor remembers. More would recognise longer spellings, and slow every step.
_MOST_ANCESTORS = 12
_MOST_STEPS = 64
# A formula's constants are often stored in float32.
TOLERANCE = 2e-7
_WITHOUT_CONSTANTS = ("identity", "relu", "abs")
_NAMES = (*_WITHOUT_CONSTANTS, "silu", "gelu", "gelu_tanh", "softsign", "sigmoid", "tanh", "mish", "hard_swish")

Bends = Callable[..., Sequence[Any]]  # from a step's operands, the values at whose zeros it is not affine


def _crosses_or_turns(values: Floats) -> bool:
    changes = np.diff(values)
    changes = changes[np.abs(changes) > 1e-14 * np.abs(values[1:])]
    return any((each > 0).any() and (each < 0).any() for each in (values, changes))


class Formula(NamedTuple):
    variable: Tensor
    step: Callable[..., Any] | None = None  # None for the variable itself
    operands: tuple["Formula | float", ...] = ()
    bends: Bends | None = None
    n_steps: int = 0

    def __call__(self, x: Value) -> Value:
        with np.errstate(all="ignore"):
            return x if self.step is None else self.step(*(value_at(operand, x) for operand in self.operands))

    def bends_in_view(self) -> bool:
        with np.errstate(all="ignore"):
            watched = self.bends(*(value_at(operand, _WATCHED) for operand in self.operands)) if self.bends else ()
            for values in (np.broadcast_to(values, _WATCHED.shape) for values in watched):
                if any(_crosses_or_turns(values[zone]) for zone in _ZONES):
                    return False
        return all(operand.bends_in_view() for operand in self.operands if isinstance(operand, Formula))


def value_at(formula: Formula | float, x: Value) -> Value:
    return formula(x) if isinstance(formula, Formula) else formula


def activation_values(activation: Activation, x: Any) -> Floats:
    """As the model's own library gives them: a pole is infinite."""
    x = np.asarray(x, np.float64)
    if not activation.shape.has_pole:
        return np.asarray(apply(activation, x))
    with np.errstate(all="ignore"):
        return np.asarray(np.log(x) if activation.name == "log" else np.power(x, *activation.parameters or [-1.0]))


def in_common(operands: Sequence[Value]) -> Iterator[tuple[Tensor, tuple[Formula | float, ...]]]:
    """Each variable of which all the operands are formulas, with those formulas, oldest first."""
    known: list[Any] = []
    for operand in operands:
        if isinstance(operand, Tensor):
            known.append(operand.formulas | {operand.key: Formula(operand)})
        elif np.size(operand) and np.min(operand) == np.max(operand):
            known.append(float(np.ravel(operand)[0]))
        else:
            return
    tables = [table for table in known if isinstance(table, dict)]
    for key, formula in list(tables[0].items())[-_MOST_ANCESTORS:]:
        if all(key in table for table in tables):
            yield formula.variable, tuple(entry[key] if isinstance(entry, dict) else entry for entry in known)


def formulas_of(step: Callable[..., Any], operands: Sequence[Value], bends: Bends | None) -> dict[bytes, Formula]:
    formulas = {}
    for variable, parts in in_common(operands):
        n_steps = 1 + sum(part.n_steps for part in parts if isinstance(part, Formula))
        if n_steps <= _MOST_STEPS:
            formulas[variable.key] = Formula(variable, step, parts, bends, n_steps)
    return formulas


@lru_cache(64)
def _on_grid(activation: Activation) -> Floats:
    return activation_values(activation, GRID)


def known_activation(values: Floats) -> Activation | None:
    """From a function's values on the grid."""
    at_zero, at_one, at_minus_one, far_left = map(float, values[:4])
    guesses = [Activation(name, (math.inf,) if name == "relu" else ()) for name in _NAMES]
    if 0 < -at_minus_one < math.inf and at_minus_one != -1:
        guesses.append(Activation("leaky_relu", (-at_minus_one,)))
    if 0 < -far_left < 1e6 and 1e-6 < at_one < 1e6:
        guesses.append(Activation("selu", (-far_left / at_one, at_one)))
    if 1e-6 < at_zero < 1e6:
        guesses.append(Activation("softplus", (math.log(2) / at_zero,)))
    overflows = (values == np.inf) & (GRID > _FINE_END)  # as in log(1 + exp(x))
    # Next to zero, a formula such as `exp(x) - 1` is no finer than the rounding of 1.
    floor = np.clip(np.abs(GRID), 1e-8, 1) * min(abs(at_one), 1)
    for guess in guesses:
        expected, tolerance = _on_grid(guess), 1e-14 if guess.name in _WITHOUT_CONSTANTS else TOLERANCE
        is_close = np.abs(values - expected) <= tolerance * (np.abs(expected) + floor)
        if np.all(is_close | (overflows & (guess.name in ("softplus", "mish")))):
            return guess
    return None
