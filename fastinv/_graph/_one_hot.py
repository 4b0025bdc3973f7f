"""Joins one-hot inputs into categorical ones.

A category is one input p, its level's position. The ramps `clip(p - k, 0, 1)` are 1 for the levels before p and 0 from
there on, so the differences of neighbouring ramps are exactly the one-hot code.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._support._arrays import Floats, frozen
from .._support._names import column_index, loose, numbered
from ._activations import Activation
from ._layers import Scaling
from ._levels import Levels
from ._nodes import Affine, Block, Dense, Diagonal, Graph, Map, Span
from ._schema import Schema
from ._simplify import tidied
from ._structure import Builder, part, rebuilt

RAMP = Activation("relu", (1.0,))


class Group(NamedTuple):
    name: str
    levels: Levels
    members: list[int | None]  # each level's input. One level may have none, and is then all zeros.

    @property
    def inputs(self) -> list[int]:
        return [i for i in self.members if i is not None]


def _group(name: str, given: Any, names: Sequence[str] | None, width: int) -> Group:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise TypeError(f"category {name!r} must be a dict from each level to its input, or a list of inputs")
    keys, where = list(given.values() if isinstance(given, Mapping) else given), f"category {name!r}"
    members = [None if key is None else column_index(key, names, width, where, "x") for key in keys]
    if members.count(None) > 1 or len(members) < 2:
        raise ValueError(f"{where} needs two levels or more, and an input for each but one")
    labels = names or numbered("x", width)
    try:
        own = given if isinstance(given, Mapping) else (None if i is None else labels[i] for i in members)
        return Group(name, Levels(own), members)
    except ValueError as error:
        raise ValueError(f"{where} {error}") from None


def relabelled(schema: Schema, given: Any, names: Sequence[str] | None, width: int) -> tuple[Schema, dict[str, Any]]:
    """Takes the entries that name a category, and leaves the others."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError("categories must be a dict by name, such as {'job': {'fixed': 3, 'freelance': 4}}")
    levels, rest = dict(schema.levels), dict(given)
    for i, old in schema.levels.items():
        if (name := (names or numbered("x", width))[i]) in rest:
            labels = rest.pop(name)
            if isinstance(labels, str | Mapping) or len(labels) != len(old):
                raise ValueError(f"{name!r} is a category already; to rename its levels, list {len(old)} labels")
            try:
                levels[i] = Levels(labels, old.fill)
            except ValueError as error:
                raise ValueError(f"category {name!r} {error}") from None
    return replace(schema, levels=levels), rest


def parse_groups(given: Any, names: Sequence[str] | None, width: int, taken: Sequence[int]) -> list[int | Group]:
    """The new inputs in order: an old one, or a group in the place of its first member."""
    groups, labels = [_group(name, own, names, width) for name, own in given.items()], names or numbered("x", width)
    used = set(taken)
    for i in (i for group in groups for i in group.inputs):
        if i in used:
            raise ValueError(f"input {labels[i]!r} is a category already, or is given for two levels")
        used.add(i)
    kept = {i: i for i in range(width) if i in taken or i not in used}
    if clashes := {loose(labels[i]) for i in kept} & set(map(loose, given)):
        raise ValueError(f"category {min(clashes)!r} needs a name that no other input has")
    places: dict[int, int | Group] = {**kept, **{min(group.inputs): group for group in groups}}
    return [places[i] for i in sorted(places)]


def one_hot(builder: Builder, position: Span, n_levels: int) -> Span:
    first = np.eye(1, n_levels)[0]
    if n_levels == 1:
        return builder.add(Affine(frozen(first), ()))
    ones = frozen(np.ones(n_levels - 1))
    shifted = builder.add(Affine(frozen(0.0 - np.arange(n_levels - 1)), (Dense(position, 0, ones[:, None]),)))
    ramps = builder.add(Map(shifted, RAMP))
    return builder.add(Affine(frozen(first), (Diagonal(ramps, 1, ones), Diagonal(ramps, 0, frozen(-ones)))))


def _runs(copies: list[tuple[int, Span, float]]) -> list[Block]:
    """A block for each run of neighbours among (feature, source, gain)."""
    runs: list[tuple[Span, int, list[float]]] = []
    for feature, source, gain in sorted(copies):
        start, first, gains = runs[-1] if runs else (source, -1, [])
        if (source, feature) == (part(start, len(gains), 1), first + len(gains)):
            gains.append(gain)
        else:
            runs.append((source, feature, [gain]))
    return [Diagonal(part(start, 0, len(gains)), first, frozen(gains)) for start, first, gains in runs]


def graph_with_groups(graph: Graph, scaling: Scaling, inputs: Sequence[int | Group]) -> Graph:
    """The inputs that stay keep their scaling outside the graph. That of a group's members moves into it."""
    builder, bias, copies = Builder(len(inputs)), np.zeros(graph.n_inputs), []
    for place, source in enumerate(inputs):
        if not isinstance(source, Group):
            copies.append((source, Span(0, place, 1), 1.0))
            continue
        code = one_hot(builder, Span(0, place, 1), len(source.levels))
        for level, i in enumerate(source.members):
            if i is not None:
                copies.append((i, part(code, level, 1), 1 / scaling.scale[i]))
                bias[i] -= scaling.offset[i] / scaling.scale[i]
    encoded = builder.add(Affine(frozen(bias), tuple(_runs(copies))))
    return tidied(rebuilt(graph, builder, lambda _, node: builder.add(node), encoded))


def scaling_with_groups(scaling: Scaling, inputs: Sequence[int | Group]) -> Scaling:
    pairs = [(0, 1) if isinstance(i, Group) else (scaling.offset[i], scaling.scale[i]) for i in inputs]
    return Scaling(*map(frozen, zip(*pairs, strict=True)))


def level_shares(rows: Floats, group: Group) -> Floats:
    """A column for each level."""
    shares = np.column_stack([np.zeros(len(rows)) if i is None else rows[:, i] for i in group.members])
    if None in group.members:
        shares[:, group.members.index(None)] = 1 - shares.sum(axis=1)
    return shares


def data_with_groups(data: Floats, inputs: Sequence[int | Group]) -> Floats:
    def positions(group: Group) -> Floats:
        code = level_shares(data, group)
        is_code = ((code == 0) | (code == 1)).all(axis=1) & (code.sum(axis=1) == 1)
        if not is_code.all():
            row = int(is_code.argmin())
            raise ValueError(
                f"category {group.name!r} is not one-hot in row {row} of the data, which holds "
                f"{data[row, group.inputs]}; give None as the input of a level that is all zeros"
            )
        return np.asarray(code.argmax(axis=1), np.float64)

    return frozen(np.column_stack([positions(i) if isinstance(i, Group) else data[:, i] for i in inputs]))
