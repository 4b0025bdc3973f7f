"""The outputs, inputs and cost of some answers, in the user's units, as a picture shows them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph._network import input_labels, levels_of
from .._graph._units import standard_units
from .._problem._cost import Extreme
from .._runtime._outcome import Outcome
from .._support._arrays import Array
from ._wanted_and_reached import judged_labels, judged_outputs, wanted_ends

_MOST_INPUTS, _MOST_OUTPUTS = 12, 4
# A bound that is more than so many times the values' spread away from them would squeeze them into a line.
_ROOM = 10
_FINEST = 0.02  # of a typical spread


class Quantity(NamedTuple):
    name: str
    values: Array
    least_span: float = 0  # of its axis, which would otherwise magnify rounding errors
    wanted: Sequence[tuple[str, Array]] = ()  # a value for each answer, or the ends of a range; NaN where one is open
    bounds: Sequence[float] = ()
    levels: Sequence[Any] | None = None  # a category's labels


def _outputs(outcome: Outcome, places: Array) -> list[Quantity]:
    """Those that were asked for, the furthest from their targets first if not all fit."""
    (least, most, asked), y = wanted_ends(outcome, places), judged_outputs(outcome, places)
    outputs, labels, tol = [], judged_labels(outcome), outcome.planner.tolerance.widest[: y.shape[1]]
    misses = np.count_nonzero(np.fmax(least - y, y - most) > tol, axis=0)
    spans = np.nan_to_num(outcome.planner.domain.typical_outputs()[1], posinf=0) * _FINEST
    for o in asked[np.argsort(-misses[asked], kind="stable")] if len(asked) > _MOST_OUTPUTS else asked:
        is_value = np.array_equal(least[:, o], most[:, o], equal_nan=True)
        ends = {"wanted": least[:, o]} if is_value else {"at least": least[:, o], "at most": most[:, o]}
        wanted = [(kind, np.where(np.isinf(end), np.nan, end)) for kind, end in ends.items() if np.isfinite(end).any()]
        outputs.append(Quantity(labels[o], y[:, o], spans[o], wanted))
    return outputs


def _input(outcome: Outcome, x: Array, i: int, name: str) -> Quantity:
    if levels := levels_of(outcome.planner.asked).get(i):
        return Quantity(name, x, levels=levels)
    box = outcome.problem.box or outcome.planner.box
    ends = [float(end[i]) for end in (box.low, box.high) if end.ndim == 1 and np.isfinite(end[i])]
    span = _FINEST * standard_units(outcome.planner.asked).scale[i]
    room = _ROOM * np.ptp(x) if np.ptp(x) > span else np.inf
    return Quantity(name, x, span, bounds=[end for end in ends if np.abs(x - end).min() <= room])


def quantities(outcome: Outcome, places: Array) -> tuple[list[Quantity], str]:
    """Of many inputs, those that differ most between the answers. The title says so."""
    network, x, cost = outcome.planner.asked, outcome.answers.x[places], outcome.planner.asked_options.cost
    points, labels, outputs = standard_units(network).inner(x), input_labels(network), _outputs(outcome, places)
    sizes = points.std(axis=0) if len(x) > 1 else np.abs(points[0])
    inputs = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_INPUTS])
    shown = outputs[:_MOST_OUTPUTS] + [_input(outcome, x[:, i], i, labels[i]) for i in inputs.tolist()]
    if np.isfinite(costs := outcome.costs[places]).any():
        name = "cost"
        if isinstance(cost, Extreme):
            name = f"{judged_labels(outcome)[cost.output]}, {'maximised' if cost.sign < 0 else 'minimised'}"
        shown.append(Quantity(name, costs, _FINEST * np.abs(costs[np.isfinite(costs)]).max()))
    counts = [(_MOST_OUTPUTS, len(outputs), "outputs"), (_MOST_INPUTS, network.n_inputs, "inputs")]
    part = " and ".join(f"{some} of {all_:,} {what}" for some, all_, what in counts if some < all_)
    return shown, f"Answer{'s' * (len(places) > 1)}{f': {part}' * bool(part)}"
