"""Comparisons, and the choices made by them. A choice is accepted only if its two sides meet where it switches."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._nodes import Map
from . import _pieces
from ._elementwise import activate, add, clip, flattened, maximum, minimum, multiply, scale, step, subtract
from ._formulas import GRID, TOLERANCE, Formula, in_common, known_activation, value_at
from ._guards import completed, guarded
from ._ranges import may_be_nan
from ._tensor import Tensor, Value, broadcast_to, elements_of, rearrange, trace_of
from ._trace import Elements, Jump, Trace
from ._zero_rules import signed_like

Rule = Callable[..., _pieces.Pieces]

_BRANCHES = "it branches on the input's values, so the outputs jump"
_COMPARES_NAN = (
    "it compares what may be the NaN of an earlier root, logarithm, power or quotient, and then gives a number, so the "
    "outputs jump; keep that function's argument in its domain with a clamp"
)
# A side that has no value at zero itself, such as `x * log(x)`, stops this short of it. Float32 holds its reciprocal.
_SHORT = 2.0**-100


def _jumping(reason: str, rule: Rule | None = None, compared: Any = None) -> Callable[..., Elements]:
    def emit(trace: Trace, *flat: Elements) -> Elements:
        # A step that was refused for good is the one to name.
        read = (trace.nodes[x.only_node or 0] for x in flat if rule)
        if cause := next(
            (node for node in read if isinstance(node, Jump) and not node.rule and node.tested is None), None
        ):
            return trace.emit(Jump(cause.reason, compared), flat[0].node.size)
        return trace.emit(Jump(trace.refusal(reason), compared, rule=rule, operands=flat), flat[0].node.size)

    return emit


def jump(x: Tensor, reason: str, rule: Rule | None = None) -> Tensor:
    """A tensor of x's shape that is refused, for this reason, if an output depends on it. With a rule it may mend."""
    return Tensor(x.trace, _jumping(reason, rule)(x.trace, x.elements.flat())).reshape(x.shape)


def greater(left: Value, right: Value, or_equal: bool = False) -> Value:
    """1 where it holds, else 0. So `1 - c` is "not c", and a product is "and"."""
    if trace_of(left, right) is None:
        return np.greater_equal(left, right) if or_equal else np.greater(left, right)
    holds = partial(_pieces.stairs, np.zeros(1), lambda lead: greater(lead, 0.0, or_equal))
    emit = _jumping(_BRANCHES, lambda a, b: holds(_pieces.difference(a, b)), (left, right))
    return step(lambda a, b: 1.0 * greater(a, b, or_equal), [left, right], emit, lambda a, b: [a - b], spells=True)


def sign(x: Value) -> Value:
    emit = _jumping(_BRANCHES, partial(_pieces.stairs, np.zeros(1), np.sign))
    return step(sign, [x], emit, lambda a: [a], spells=True) if isinstance(x, Tensor) else np.sign(x)


def _own_jump(condition: Tensor) -> tuple[Jump, bool] | None:
    """The jump that the condition is, and whether it is negated."""
    flat = condition.elements.flat()
    node, is_negated = condition.trace.nodes[flat.only_node or 0], flat.scaled(-1.0, 1.0).is_plain
    return (node, is_negated) if isinstance(node, Jump) and (flat.is_plain or is_negated) else None


def _aligned(condition: Tensor, *sides: Value) -> list[Value]:
    """Its jump's operands, element by element."""
    shape = np.broadcast_shapes(*map(np.shape, sides))
    return [rearrange([broadcast_to(side, shape)], lambda at: at.ravel()[condition.elements.feature]) for side in sides]


def is_condition(x: Tensor) -> bool:
    found = _own_jump(x)
    return found is not None and (found[0].compared is not None or found[0].tested is not None)


def _same(*pair: Value) -> bool:
    left, right = flattened(pair)[1]
    return left.equals(right)


def _end(side: Any, knot: float, direction: float) -> float:
    """Where a side of a choice stops."""
    return direction * _SHORT if knot == 0 and not np.isfinite(value_at(side, np.array(knot))) else knot


def _by_formula(x: Tensor, left: Any, right: Any, chosen: Any, other: Any) -> Value:
    """For formulas of x, of which the two that are compared differ by a line."""
    lead = np.broadcast_to(value_at(left, GRID) - value_at(right, GRID), GRID.shape)
    slope = (lead[3] - lead[0]) / GRID[3]
    if not slope or not np.allclose(lead, lead[0] + slope * GRID, rtol=1e-9, atol=1e-9 * abs(lead[0])):
        return None
    if not all(part.bends_in_view() for part in (left, right) if isinstance(part, Formula)):
        return None
    knot = 0.0 - lead[0] / slope
    above, below = (chosen, other) if slope > 0 else (other, chosen)
    low, high = _end(above, knot, 1), _end(below, knot, -1)
    meeting = [float(value_at(part, np.array(end))) for part, end in ((above, low), (below, high))]
    slack = 1e-14 * abs(knot) + (low - high) ** 0.5
    if not abs(meeting[0] - meeting[1]) <= TOLERANCE * max(map(abs, meeting)) + slack < np.inf:
        return None
    found = known_activation(np.asarray(np.where(knot < GRID, value_at(above, GRID), value_at(below, GRID))))
    if found and abs(knot) < 1e6 and all(part.bends_in_view() for part in (above, below) if isinstance(part, Formula)):
        return activate(x, found)
    if not isinstance(above, Formula) or not isinstance(below, Formula):
        return above(clip(x, low=low)) if isinstance(above, Formula) else value_at(below, clip(x, high=high))
    return add(above(clip(x, low=low)), subtract(below(clip(x, high=high)), meeting[1]))


def _by_lines(left: Value, right: Value, chosen: Value, other: Value) -> Value:
    """Element by element, all four are lines in one feature, as in a PReLU."""
    shape, (a, b, p, q) = flattened([left, right, chosen, other])
    places = np.maximum(a.places, b.places)
    if any((part.varies & (part.places != places)).any() for part in (a, b, p, q)) or (a.gain == b.gain).any():
        return None
    ratio = (p.gain - q.gain) / (a.gain - b.gain)
    if not np.allclose(p.shift - q.shift, ratio * (a.shift - b.shift), rtol=TOLERANCE, atol=0):
        return None
    return add(other, scale(activate(subtract(left, right), "relu"), ratio.reshape(shape)))


def _despite_nan(found: Value, compared: Sequence[Value], other: Value) -> Value:
    """A comparison with NaN is false, so the model then gives its other side."""
    for side in compared if found is not None else ():
        found = guarded(found, side, other, _COMPARES_NAN) if may_be_nan(side).any() else found
    return found


def _continuous(left: Value, right: Value, chosen: Value, other: Value) -> Value:
    if _same(left, chosen) and _same(right, other):
        chosen = completed(chosen, other)
        return _despite_nan(maximum(chosen, other), [chosen, other], other)
    if _same(left, other) and _same(right, chosen):
        chosen = -completed(-chosen, -other) if may_be_nan(chosen).any() else chosen
        return _despite_nan(minimum(chosen, other), [chosen, other], other)
    for variable, formulas in reversed(list(in_common([left, right, chosen, other]))):
        with np.errstate(all="ignore"):
            found = _by_formula(variable, *formulas)
            at_nan = [value_at(part, np.array(np.nan)) for part in formulas]
        if isinstance(found, Tensor):
            keeps_nan = np.isnan(at_nan[2] if at_nan[0] > at_nan[1] else at_nan[3])
            return (found if keeps_nan else _despite_nan(found, [variable], 0.0)).reshape(np.shape(left))
    return _despite_nan(_by_lines(left, right, chosen, other), [left, right], other)


def _chosen_by(condition: Tensor, chosen: Value, other: Value) -> Value:
    """None if the outputs would jump."""
    if (found := _own_jump(condition)) is None:
        return None
    node, sides = found[0], (other, chosen) if found[1] else (chosen, other)
    choice = None if node.compared is None else _continuous(*_aligned(condition, *node.compared), *sides)  # type: ignore[call-arg]
    if choice is None and node.tested is not None:
        return guarded(sides[1], _aligned(condition, node.tested)[0], sides[0])
    return choice


def where(condition: Value, chosen: Value, other: Value) -> Value:
    shape = np.broadcast_shapes(*map(np.shape, (condition, chosen, other)))
    condition, chosen, other = (broadcast_to(value, shape) for value in (condition, chosen, other))
    if not elements_of(condition).varies.any():
        return rearrange([chosen, other], lambda *at: np.where(np.asarray(condition), *at))
    if _same(chosen, other):
        return chosen
    found = _chosen_by(condition, chosen, other)
    if found is None:
        return step(where, [condition, chosen, other], _jumping(_BRANCHES, _pieces.chosen))
    return signed_like(found, chosen, other)


def gated(left: Value, right: Value) -> Value:
    """A product, of which a factor may be a step that the other hides by being zero there, as in `(x > 0) * x**2`."""
    product = multiply(left, right)
    if trace_of(left) is None or trace_of(right) is None or left.shape != right.shape:
        return product
    for gate, other in ((left, right), (right, left)):
        own = gate.elements
        condition = Tensor(gate.trace, own._replace(gain=np.ones(gate.shape), shift=np.zeros(gate.shape)))
        is_recognised = isinstance(gate.trace.nodes[product.elements.only_node or 0], Map)
        if is_condition(condition) and not is_recognised:
            return where(condition, scale(other, own.gain + own.shift), scale(other, own.shift))
    return product
