"""Further outputs, computed in the user's units from the inputs, the outputs and earlier formulas."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from .._support._arrays import Array, frozen
from .._support._lazy import cached_property
from .._support._names import listing, loose, numbered
from ._activations import IDENTITY
from ._checks import checked_graph
from ._formula_parser import parse_formula
from ._formula_terms import Feature, Term
from ._layers import Scaling
from ._levels import Levels
from ._nodes import Affine, Dense, Graph, Head, Span
from ._one_hot import one_hot
from ._simplify import tidied
from ._structure import Builder, appended, output_spans, part

MAX_FORMULAS = 1000
MAX_TOTAL_LENGTH = 100_000


class Columns(NamedTuple):
    labels: Sequence[str]
    scaling: Scaling
    levels: Mapping[int, Levels]


class _Scope:
    """What the names stand for. Its graph takes the inputs unscaled."""

    def __init__(self, graph: Graph, inputs: Columns, outputs: Columns) -> None:
        self.builder, self._output_scaling = Builder(graph.n_inputs), outputs.scaling
        self.graph = appended(self.builder, graph, inputs.scaling)
        self._labels, self._n_own = [*inputs.labels, *outputs.labels], len(inputs.labels) + len(outputs.labels)
        self._numbered = [*numbered("x", len(inputs.labels)), *numbered("y", len(outputs.labels))]
        self._formulas: list[Span] = []
        self._levels = inputs.levels

    @cached_property
    def _outputs(self) -> list[tuple[Span, int]]:
        spans = output_spans(self.builder, self.graph.heads, self._output_scaling)
        return [(span, k) for span in spans for k in range(span.size)]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, label in enumerate(self._labels):
            places.setdefault(loose(label), []).append(place)
        return places

    def _place(self, name: str) -> int | None:
        near = self._places.get(loose(name), [])
        found = [place for place in near if self._labels[place] == name] or near
        if len(found) > 1:
            others = " or ".join(self._numbered[place] for place in found)
            raise ValueError(f"{name!r} names more than one input or output; write {others}")
        return found[0] if found else self._numbered.index(name) if name in self._numbered else None

    def _of_level(self, place: int, values: Array) -> Term:
        """A value for each level of a category."""
        code = one_hot(self.builder, Span(0, place, 1), len(self._levels[place]))
        return Term(Feature(self.builder, self.builder.add(Affine(frozen([0]), (Dense(code, 0, frozen([values])),)))))

    def _indicator(self, name: str) -> Term | None:
        for split in (k for k, letter in enumerate(name) if letter == "="):
            if (place := self._place(name[:split].strip())) is not None and (levels := self._levels.get(place)):
                if np.isnan(position := levels.position(label := name[split + 1 :].strip())):
                    raise ValueError(f"reads the unknown label {label!r}; the levels are {listing(levels.labels)}")
                return self._of_level(place, np.arange(len(levels)) == position)
        return None

    def look_up(self, name: str) -> Term:
        if (place := self._place(name)) is None:
            if indicator := self._indicator(name):
                return indicator
            if name == "pi":
                return Term.of(math.pi)
            longer = [label for label in self._labels if loose(label).startswith(loose(name))]
            guess = get_close_matches(name, self._labels[:1000], 1, 0.8) or longer
            advice = f"did you mean `{guess[0]}`?" if guess else f"the names are {listing(self._labels)}"
            raise ValueError(f"{name!r} is no input, output or earlier formula; {advice}")
        if levels := self._levels.get(place):
            if not levels.are_numbers:
                raise ValueError(f"reads the category {name!r}; name a level, as in `{name}={levels.labels[0]}`")
            return self._of_level(place, np.array(levels.labels, np.float64))
        if place < self.graph.n_inputs:
            span = Span(0, place, 1)
        elif place < self._n_own:
            span = part(*self._outputs[place - self.graph.n_inputs], 1)
        else:
            span = self._formulas[place - self._n_own]
        return Term(Feature(self.builder, span))

    def define(self, name: str, text: str) -> None:
        if not name.strip() or loose(name) in self._places:
            raise ValueError("needs a name that no input, output or other formula has")
        value = parse_formula(text, self.look_up).value
        self._formulas.append(
            value.span if isinstance(value, Feature) else self.builder.add(Affine(frozen([value]), ()))
        )
        self._places[loose(name)] = [len(self._labels)]
        self._numbered.append(f"y{len(self._labels) - self.graph.n_inputs}")
        self._labels.append(name)

    def finished(self) -> Graph:
        heads = [*self.graph.heads, *(Head(span, IDENTITY) for span in self._formulas)]
        return tidied(checked_graph(self.builder.graph(heads)))


def graph_with_formulas(graph: Graph, inputs: Columns, outputs: Columns, formulas: Mapping[str, str]) -> Graph:
    """It takes the inputs unscaled: scaling one and scaling it back could turn a 0 into -1e-16, which has no root."""
    if not all(isinstance(text, str) for pair in formulas.items() for text in pair):
        raise TypeError("each formula's name and expression must be text, as in {'ratio': 'a / b'}")
    if len(formulas) > MAX_FORMULAS or sum(map(len, formulas.values())) > MAX_TOTAL_LENGTH:
        raise ValueError(f"the limits are {MAX_FORMULAS:,} formulas, and {MAX_TOTAL_LENGTH:,} characters in all")
    scope = _Scope(graph, inputs, outputs)
    for name, text in formulas.items():
        try:
            scope.define(name, text)
        except ValueError as error:
            raise ValueError(f"formula {name!r} {error}") from None
    return scope.finished()
