"""What one row asked, read from the call's own arguments. The core poses the same question for its prover, and nothing
of its reading comes here, so a slip in either shows up as a proof that fails its check."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from .._graph._network import levels_of
from .._planning._planner import Planner
from .._problem._box import Box
from .._problem._constraints import Constraints
from .._problem._cost import Callback
from .._problem._problem import Problem
from .._problem._targets import Ranges
from .._support._arrays import FLOAT32, Array, Floats
from ._features import EPS
from ._lattice import Lattice
from ._levels import Bounded

# As the manual allows a given value to miss a step or a bound, in units in the last place of float64 and of float32.
_FLOAT64_ROUNDING, _FLOAT32_ROUNDING = 32 * EPS, float(np.finfo(FLOAT32).eps)
# A float32 answer meets an equality to a millionth of its terms, and may be fixed again.
_FLOAT32_EXCUSE = 4e-6


@dataclass(frozen=True, eq=False)
class Question:
    """All but the target and the box, in the user's units."""

    constraints: Constraints  # with what their tol and rounding allow
    lattice: Lattice
    cost: Bounded | None
    near: Floats | None
    answer: Array  # the row's x, which the proof must cover


def _vector(values: Array) -> Floats:
    return values.reshape(-1).astype(np.float64)


def _were_rounded(values: Array) -> Array:
    """Those that came as float32, or that fit one and have more digits than anyone types."""
    if values.dtype == FLOAT32:
        return np.ones(values.size, bool)
    values = _vector(values)
    with np.errstate(over="ignore"):
        fits = np.isfinite(values) & (values.astype(FLOAT32) == values) & (values != np.floor(values))
    fits[fits] = [len(Decimal(value).as_tuple().digits) > 15 for value in values[fits]]
    return np.asarray(fits)


def target_and_tol(planner: Planner, problem: Problem) -> tuple[Floats, Floats]:
    given = planner.asked_options.tol
    if isinstance(problem.wanted, Ranges):
        target = np.concatenate(problem.wanted.ends(1))
        tol = planner.tolerance.largest(target[:1], target[1:]) if given is None else given
        return target, np.where(target[0] == target[1], tol, 0)
    target = _vector(problem.wanted)
    return target, planner.tolerance.largest(target[None], target[None]) if given is None else given


def _changed_by(near: Floats, change: Floats, inward: float) -> Floats:
    """The outermost x for which x - near, as computed, keeps to this end."""
    end = near + change
    is_past = end - near < change if inward > 0 else end - near > change
    return np.where(is_past, np.nextafter(end, inward), end)


def _box(box: Box, change: Box | None, near: Floats | None, fixed: dict[int, float]) -> Floats:
    low, high = _vector(box.low), _vector(box.high)
    if near is not None:
        stated = box.stated or box
        floor, ceiling = _vector(stated.low), _vector(stated.high)
        if change:
            floor = np.maximum(floor, _changed_by(near, change.low, np.inf))
            ceiling = np.minimum(ceiling, _changed_by(near, change.high, -np.inf))
        # Only the data's range gives way to the allowed point that is closest to `near`.
        closest = np.clip(near, floor, ceiling)
        low, high = np.maximum(floor, np.minimum(low, closest)), np.minimum(ceiling, np.maximum(high, closest))
    low[[*fixed]] = high[[*fixed]] = [*fixed.values()]
    return np.array([low, high])


def _as_counted(near: Floats, is_rounded: Array, box: Box, fixed: dict[int, float], scale: Floats) -> Floats:
    """Where changes are counted, a point that only rounding keeps from a bound or a fixed value stands for that."""
    stated = box.stated or box
    meant = np.clip(near, _vector(stated.low), _vector(stated.high))
    meant[[*fixed]] = [*fixed.values()]
    allowed = np.maximum(
        _FLOAT64_ROUNDING * np.maximum(np.abs(meant), scale),
        _FLOAT32_ROUNDING * np.abs(meant) * (is_rounded | _were_rounded(meant)),
    )
    return np.where(np.abs(meant - near) <= allowed, meant, near)


def _excusing(constraints: Constraints, x: Floats, is_rounded: Array) -> Constraints:
    """Their ends move out to the point at hand, if only the rounding of given values keeps it from them."""
    sums, terms = constraints.matrix @ x, np.abs(constraints.matrix * x)
    excuse = 2 * (len(x) + 1) * EPS * terms.sum(axis=1) + _FLOAT32_EXCUSE * (terms @ is_rounded)
    is_excused = np.abs(sums - np.clip(sums, constraints.least, constraints.most)) <= excuse
    least, most = np.fmin(constraints.least, sums), np.fmax(constraints.most, sums)
    return Constraints(constraints.matrix, *np.where(is_excused, [least, most], [constraints.least, constraints.most]))


def read_question(planner: Planner, problem: Problem, answer: Array, has_bound: bool) -> tuple[Question, Floats]:
    """Also returns the row's box."""
    network, options, box = planner.asked, planner.asked_options, problem.box or planner.box
    fixed = {i: float(values.item()) for i, values in problem.fixed.items()}
    origin = problem.x0 if problem.near is None else problem.near
    is_rounded = np.zeros(network.n_inputs, bool) if origin is None else _were_rounded(origin)
    is_rounded[[*fixed]] = [_were_rounded(values).item() for values in problem.fixed.values()]
    is_coarse = is_rounded.any() or _were_rounded(box.low).any() or _were_rounded(box.high).any()

    near = None if problem.near is None else _vector(problem.near)
    if near is not None and options.max_changes is not None:
        near = _as_counted(near, is_rounded, box, fixed, planner.domain.units.scale)
    grid, fractions = options.grid, np.array([[0.0], [1.0]]).repeat(network.n_inputs, axis=1)
    if grid:
        fractions[:] = grid.is_stepped * grid.numerators, grid.denominators
    fractions[0, [*fixed, *levels_of(network)]] = 0
    levels = {
        i: np.array([level for level in range(len(labels)) if (i, level) not in planner.box.barred], np.float64)
        for i, labels in levels_of(network).items()
    }
    lattice = Lattice(fractions[0], fractions[1], levels, _FLOAT32_ROUNDING if is_coarse else _FLOAT64_ROUNDING)
    cost = options.cost_of(near is not None) if has_bound else None
    assert not isinstance(cost, Callback)
    constraints = _excusing(planner.allowed_sums, _vector(answer), is_rounded)
    return Question(constraints, lattice, cost, near, answer), _box(box, options.change, near, fixed)


def within_constraints(box: Floats, constraints: Constraints) -> Floats:
    """What is left of a box once each sum has told each of its inputs how far it can go. The ends may cross."""
    signed = np.vstack([constraints.matrix, -constraints.matrix])
    needs, box = np.concatenate([constraints.least, -constraints.most]), box.copy()
    for weights, needed in [*zip(signed, needs, strict=True)] * len(constraints):
        used = weights != 0
        corner = np.where(weights > 0, box[1], box[0])[used]
        terms = weights[used] * corner
        room = terms.sum() - needed + (len(terms) + 4) * EPS * (np.abs(terms).sum() + abs(needed))
        if np.isfinite(room):
            ends = corner - room / weights[used]
            box[0, used] = np.where(weights[used] > 0, np.fmax(box[0, used], ends), box[0, used])
            box[1, used] = np.where(weights[used] < 0, np.fmin(box[1, used], ends), box[1, used])
    return box
