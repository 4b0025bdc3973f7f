"""Finds columns by name."""

import unicodedata
from collections.abc import Iterable, Sequence


class InferredNames(tuple[str, ...]):
    """Names taken from the data and not from the model. The columns also answer to x0, x1 and so on."""


def loose(name: str) -> str:
    """What is left of a name without its letter case and the spaces around it."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listing(names: Iterable[object]) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:12]) + (f" and {len(quoted) - 12} more" if len(quoted) > 12 else "")


def find_columns(available: Sequence[str], wanted: Sequence[str], where: str) -> list[int]:
    """The place of each wanted name. An exact match comes before one in another letter case."""
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    claimed = set(wanted)
    for place, name in enumerate(available):
        (exact.setdefault(name, []) if name in claimed else near.setdefault(loose(name), [])).append(place)
    found = [exact.get(name) or near.get(loose(name), []) for name in wanted]
    if missing := [name for name, places in zip(wanted, found, strict=True) if not places]:
        raise ValueError(f"{where}: found no {listing(missing)} among {listing(available)}")
    for name, places in zip(wanted, found, strict=True):
        if len(places) > 1 or (name not in exact and found.count(places) > 1):
            raise ValueError(f"{where}: cannot tell which column is {name!r}; give each its own name, spelt exactly")
    return [places[0] for places in found]


def names_for(labels: Sequence[str], names: Sequence[str] | None, width: int, letters: str) -> Sequence[str] | None:
    """The names by which to match columns with these labels, or None if the network has none."""
    if names and not isinstance(names, InferredNames):
        return names
    given, candidates = set(map(loose, labels)), [names, *(numbered(letter, width) for letter in letters)]
    return next((own for own in candidates if own and set(map(loose, own)) <= given), names)


def column_index(key: object, names: Sequence[str] | None, width: int, where: str, letter: str) -> int:
    """`key` is a name, or a position from 0. Columns without names answer to the letter and their position."""
    if isinstance(key, str):
        plain = numbered(letter, width)
        if isinstance(names, InferredNames) and loose(key) in plain and loose(key) not in map(loose, names):
            names = None
        return find_columns(names or plain, [key], where)[0]
    if isinstance(key, bool) or not hasattr(key, "__index__") or not -width <= key.__index__() < width:
        raise ValueError(f"{where}: {key!r} is neither a name nor a position from 0 to {width - 1}")
    return int(key.__index__() % width)


def numbered(letter: str, count: int) -> list[str]:
    return [f"{letter}{k}" for k in range(count)]


def made_unique(names: Iterable[str], taken: Iterable[str], suffix: str) -> list[str]:
    """Adds `suffix` to each name that is already in use."""
    used, unique = set(taken), []
    for name in names:
        candidate, count = name, 0
        while candidate in used:
            count += 1
            candidate = f"{name}{suffix}{count if count > 1 else ''}"
        used.add(candidate)
        unique.append(candidate)
    return unique
