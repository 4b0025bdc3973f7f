"""What a controller is asked to do, checked. Only a state tells which inputs and outputs are the state."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph._heads import own_output_count
from .._graph._network import Network, input_column, input_labels, output_column, output_labels
from .._kernels import MOST_STEERED
from .._support._arrays import Floats, numbers, per_column
from .._support._containers import items_of
from .._support._names import listing, loose
from ._box import Box, parse_bounds
from ._targets import Range, ends_of


@dataclass(frozen=True, eq=False)
class ControlWishes:
    """The arguments of a controller."""

    horizon: int
    track: Any
    terminal: Any
    move_cost: Any
    known: Any
    bounds: Any
    move_bounds: Any
    limits: Any
    predicts: str


def named_items(values: Any, what: str, example: str) -> list[tuple[Any, Any]]:
    if (items := [] if values is None else items_of(values)) is None:
        raise TypeError(f"{what} must be a dict such as {example}, not {type(values).__name__}")
    return items


def _keys(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def _most_states(network: Network, wishes: ControlWishes) -> int:
    """They leave room for a control, and end before the first input that is named as one, or as known."""
    known = [input_column(network, key, "known") for key in _keys(wishes.known)]
    by_input = {"bounds": wishes.bounds, "move_cost": wishes.move_cost, "move_bounds": wishes.move_bounds}
    named = [input_column(network, key, what) for what, own in by_input.items() for key, _ in items_of(own) or ()]
    return max(1, min(own_output_count(network), network.n_inputs - len(known) - 1, *known, *named))


def _weight(value: Any, what: str) -> float:
    if (weight := numbers(value, what)).shape != () or not 0 <= weight < np.inf:
        raise ValueError(f"{what} must be one number, finite and not negative, but is {value!r}")
    return float(weight)


class ControlProblem:
    """Arrays by output have one entry for each of the network's, and those by control one for each of `controls`."""

    def __init__(self, network: Network, wishes: ControlWishes, n_states: int) -> None:
        self.network, self.horizon, self.n_states = network, wishes.horizon, n_states
        self.gives_change = wishes.predicts == "change"
        self.inputs, self.outputs = input_labels(network), output_labels(network)
        if not 0 < n_states <= min(own_output_count(network), network.n_inputs - 1):
            raise ValueError(
                f"a state of {n_states} values does not fit a network with {network.n_inputs} inputs and "
                f"{own_output_count(network)} outputs of its own: the state is the first of both, and a control follows"
            )
        if self.gives_change and network.input_names:
            self.outputs[:n_states] = self.inputs[:n_states]
        self._require_states_in_order()
        self.known = [self._further_input(key, "known") for key in _keys(wishes.known)]
        self.controls = [i for i in range(n_states, network.n_inputs) if i not in self.known]
        if len(set(self.known)) < len(self.known):
            raise ValueError("known: an input is given twice")
        if not self.controls:
            raise ValueError(
                f"no input is left to be a control: the first {n_states} are the state, and the rest known"
            )
        if (
            n_states < own_output_count(network)
            and n_states in self.controls
            and loose(name := self.inputs[n_states]) == loose(self.outputs[n_states])
        ):
            raise ValueError(
                f"{name!r} is named like a state, as both input and output, but the state ends before it; "
                "pass all of it, and keep it within limits=, not bounds="
            )
        if n_states + len(self.controls) > MOST_STEERED:
            raise ValueError(f"a controller takes at most {MOST_STEERED:,} states and controls together")
        self._read_costs(wishes)
        self.box = self._read_bounds(wishes.bounds)
        self.move_ends = self._read_move_bounds(wishes.move_bounds)
        self.limits = self._by_output(wishes.limits, "limits", "{'speed': fi.at_most(1)}", self._limit)
        if not (self.weights or self.limits):
            raise ValueError("a controller needs something to do; give track= or limits=")

    @property
    def control_names(self) -> list[str]:
        return [self.inputs[i] for i in self.controls]

    def output_index(self, key: Any, what: str) -> int:
        """A state also answers to the name of its input."""
        network, name = self.network, loose(key) if isinstance(key, str) else None
        own = list(map(loose, output_labels(network)))
        if name in (inputs := list(map(loose, self.inputs))) and name not in own:
            if (i := input_column(network, key, what)) >= self.n_states:
                raise ValueError(
                    f"{what}: {key!r} is an input, not an output; keep a control within bounds=, or make it an output "
                    f"with step.with_formulas({{'effort': {self.inputs[i]!r}}})"
                )
            return i
        place = output_column(network, key, what)
        if name in own and name != loose(self.outputs[place]) and name not in inputs and network.output_names:
            raise ValueError(f"{what}: {key!r} is a change of state; name the state, {self.outputs[place]!r}")
        return place

    def known_place(self, key: Any, what: str) -> int:
        if (i := input_column(self.network, key, what)) not in self.known:
            raise ValueError(f"{what}: {key!r} is not among the controller's known inputs")
        return self.known.index(i)

    def tracked_place(self, key: Any, what: str) -> int:
        if (output := self.output_index(key, what)) not in self.weights:
            raise ValueError(f"{what}: {key!r} is not tracked; give it a weight in track=")
        return list(self.weights).index(output)

    def _require_states_in_order(self) -> None:
        given, taken = map(loose, output_labels(self.network)[: self.n_states]), list(map(loose, self.inputs))
        if any(name in taken and name != other for name, other in zip(given, taken, strict=False)):
            raise ValueError(
                f"the state is {listing(self.inputs[: self.n_states])} among the inputs, but the first outputs are "
                f"{listing(output_labels(self.network)[: self.n_states])}; put them in one order, with step.then"
            )

    def _further_input(self, key: Any, what: str) -> int:
        if (i := input_column(self.network, key, what)) < self.n_states:
            advice = "" if what == "known" else "; keep a state within limits="
            raise ValueError(f"{what}: {key!r} is part of the state, which has {self.n_states} values{advice}")
        return i

    def _by_control(self, values: Any, what: str) -> dict[int, Any] | None:
        """None, unless they are named."""
        if (items := items_of(values)) is None:
            return None
        found = {self._further_input(key, what): value for key, value in items}
        if others := [self.inputs[i] for i in found if i in self.known]:
            raise ValueError(f"{what}: {others[0]!r} is known, and so is no control")
        if len(found) < len(items):
            raise ValueError(f"{what}: a control is given twice")
        return found

    def _by_output(self, values: Any, what: str, example: str, read: Any) -> dict[int, Any]:
        items = named_items(values, what, example)
        found = {self.output_index(key, what): read(value, f"{what}[{key!r}]") for key, value in items}
        if len(found) < len(items):
            raise ValueError(f"{what}: an output is given twice")
        return found

    def _read_costs(self, wishes: ControlWishes) -> None:
        track: dict[int, float] = self._by_output(wishes.track, "track", "{'level': 1.0}", _weight)
        if wishes.terminal is None or items_of(wishes.terminal) is not None:
            last = track | self._by_output(wishes.terminal, "terminal", "", _weight)
        else:
            last = {output: _weight(wishes.terminal, "terminal") * weight for output, weight in track.items()}
        # For each tracked output, its weight, and that on the last step.
        self.weights = {output: (track.get(output, 0.0), weight) for output, weight in last.items()}
        named = self._by_control(wishes.move_cost, "move_cost")
        costs = wishes.move_cost if named is None else [named.get(i, 0.0) for i in self.controls]
        costs = per_column(costs, len(self.controls), "move_cost", "controls")
        self.move_costs = np.array([_weight(cost, "move_cost") for cost in costs.tolist()])

    def _pairs(self, bounds: Any, what: str) -> dict[int, Any]:
        """By input, from a dict of pairs or a pair of sides."""
        if (named := self._by_control(bounds, what)) is not None:
            return {i: (ends.least, ends.most) if isinstance(ends, Range) else ends for i, ends in named.items()}
        if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != 2:
            raise ValueError(f"{what} must be a pair (lower, upper), or a dict with such a pair for each control")
        sides = [np.asarray(side, object).reshape(-1) for side in bounds]
        if any(len(side) not in (1, len(self.controls)) for side in sides):
            raise ValueError(f"{what}: each side is one number, or one for each of {listing(self.control_names)}")
        return {i: tuple(side[k % len(side)] for side in sides) for k, i in enumerate(self.controls)}

    def _read_bounds(self, bounds: Any) -> Box:
        """Of all inputs. As in `invert`, an end that is not given is that of the data."""
        pairs = {} if bounds is None else self._pairs(bounds, "bounds")
        if not isinstance(bounds, Mapping):
            pairs = {i: ends_of(Range(*ends)) for i, ends in pairs.items()}
        if not (box := parse_bounds(pairs, self.network, None)).is_shared:
            raise ValueError("bounds: each end is one number; for ends that change along the horizon, limit a formula")
        return box

    def _read_move_bounds(self, bounds: Any) -> Floats:
        """The lower ends, above the upper ones. One number is the largest move either way."""
        if bounds is None or isinstance(bounds, int | float | np.number):
            bounds = dict.fromkeys(self.controls, bounds)
        ends = np.full((2, len(self.controls)), [[-np.inf], [np.inf]])
        for i, given in self._pairs(bounds, "move_bounds").items():
            what = f"the move_bounds of {self.inputs[i]!r}"
            pair = (None, None) if given is None else (-numbers(given, what), given) if np.ndim(given) == 0 else given
            own = numbers(ends_of(Range(*pair)), what) if len(pair) == 2 else np.empty(0)
            if own.shape != (2,) or not own[0] <= 0 <= own[1]:
                raise ValueError(f"{what} must be a largest move, or a pair (lower, upper) around 0, not {given!r}")
            ends[:, self.controls.index(i)] = own
        return ends

    def _limit(self, given: Any, what: str) -> Floats:
        """The lower ends, above the upper ones: one of each, or one for each step."""
        if isinstance(given, tuple) and len(given) == 2:
            given = Range(*given)
        if not isinstance(given, Range):
            raise TypeError(f"{what} must be fi.at_least, fi.at_most or fi.between, not {given!r}")
        sides = [numbers(end, what) for end in ends_of(given)]
        if any(side.shape not in ((), (self.horizon,)) for side in sides):
            raise ValueError(f"{what}: an end is one number, or one for each of the {self.horizon} steps")
        low, high = ends = np.array(np.broadcast_arrays(*sides), np.float64).reshape(2, -1)
        if (empty := ~((low <= high) & (low < np.inf) & (high > -np.inf))).any():
            raise ValueError(f"{what}: no value is at least {low[empty][0]} and at most {high[empty][0]}")
        return ends


def likeliest_problem(network: Network, wishes: ControlWishes) -> ControlProblem:
    """With the longest state that the wishes make sense for. If there is none, the longest's fault is the error."""
    most = _most_states(network, wishes)
    try:
        return ControlProblem(network, wishes, most)
    except ValueError:
        for n_states in range(min(most, MOST_STEERED) - 1, 0, -1):
            with suppress(ValueError):
                return ControlProblem(network, wishes, n_states)
        raise


def labelled_length(labels: list[Any], network: Network, wishes: ControlWishes) -> int:
    """Of a state with these labels: the first inputs, as far as it has them. It may have other columns too."""
    given, inputs = {loose(str(label)) for label in labels}, input_labels(network)[: _most_states(network, wishes)]
    return next((i for i, name in enumerate(inputs) if loose(name) not in given), len(inputs))
