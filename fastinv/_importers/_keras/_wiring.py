"""Which tensor goes to which call, in a Functional model."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ._calls import Reference, leaves, references
from ._stored import Stored

Call = tuple[str, int]  # a layer's name, and a place in its list of calls


def paired(expected: Any, given: Any) -> Iterator[tuple[Reference, Any]]:
    """A model's inputs with their values. A dict is matched by its keys, or else by the inputs' names."""
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], dict):
        given = given[0]
    if isinstance(given, dict):
        by_key = expected if isinstance(expected, dict) else {end.layer: end for end in references(expected)}
        if by_key.keys() <= given.keys():
            for key, part in by_key.items():
                yield from paired(part, given[key])
            return
    yield from zip(leaves(expected, sorts=True), leaves(given, sorts=True), strict=True)


def calls_meant(n_calls: dict[str, int], used: list[Reference]) -> dict[tuple[str, int], Call]:
    """Versions differ in the number that they give a layer's first call, but all number its calls in order."""
    seen = defaultdict(set)
    for reference in used:
        seen[reference.layer].add(reference.call)
    meant: dict[tuple[str, int], Call] = {}
    for name, calls in seen.items():
        if n_calls.get(name, 0) > 1 and len(calls) != n_calls[name]:
            raise ValueError(f"the calls of layer {name!r} cannot be told apart")
        meant |= {(name, call): (name, k if n_calls.get(name, 0) > 1 else 0) for k, call in enumerate(sorted(calls))}
    return meant


def require_own_calls(model: Stored) -> None:
    """In its old formats, Keras 2 writes the calls of a layer in a nested model over those in the model around it."""
    met: dict[int, Stored] = {}
    for part in model.parts:
        within = (inner for nested in part.walk() if nested.kind == "Functional" for inner in nested.parts)
        for inner in within if met else ():
            outer = met.get(inner.entry.get("shared_object_id", 0))
            if outer and outer.entry["inbound_nodes"] == inner.entry["inbound_nodes"]:
                raise ValueError(
                    f"Keras 2 did not record the calls of {outer.name!r}, which {part.name!r} shares; save it as .keras"
                )
        if "shared_object_id" in part.entry and "module" not in part.entry:
            met[part.entry["shared_object_id"]] = part


def is_left_out(keyword: str, value: Any) -> bool:
    """A layer of several inputs gets a None for each one's mask. In an index, None adds an axis."""
    return keyword != "slice_spec" and all(leaf is None for leaf in leaves(value))


def ancestors(ends: list[Call], sources: dict[Call, list[Call]]) -> set[Call]:
    found: set[Call] = set()
    while ends:
        if (call := ends.pop()) not in found:
            found.add(call)
            ends += sources.get(call, [])
    return found
