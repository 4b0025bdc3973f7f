"""Chooses the columns that a command needs: by name where it can, and by position where that leaves no doubt."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from ..._support._names import find_columns, listing, loose
from ._numbers import is_gap, is_number, is_quantity
from ._rows import Choice, Wanted

_SAVED_INDEX = re.compile(r"unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")
_ID = re.compile(r"(.*[ _.-])?(id|no|nr)\.?|index|idx|level_0|row|run|sample|case|#")
_NOTES = re.compile(r"(.*[ _.-])?(note|comment|remark|description|label|name|tag)s?(_given)?")


class Kind(Enum):
    NUMBERS = auto()
    IDS = auto()  # distinct whole numbers under a name such as "id"
    INDEX = auto()  # row labels that pandas or R saved
    QUANTITIES = auto()  # numbers with units, or stored as text
    EMPTY = auto()
    TEXT = auto()


_DOUBTS = {
    Kind.IDS: "{} seems to number the rows",
    Kind.QUANTITIES: "{} holds amounts that are not plain numbers",
    Kind.EMPTY: "{} holds nothing",
}


def kind_of(name: str, cells: Sequence[str]) -> Kind:
    """Judged from a column's first cells."""
    filled = [cell.strip() for cell in cells if not is_gap(cell)]
    if _SAVED_INDEX.fullmatch(loose(name)):
        return Kind.INDEX
    if not filled:
        return Kind.EMPTY if cells else Kind.NUMBERS
    if _ID.fullmatch(loose(name)) and all(map(str.isdecimal, filled)) and len(set(filled)) == len(filled):
        return Kind.IDS
    if 2 * (n_numbers := sum(map(is_number, filled))) >= len(filled):
        return Kind.NUMBERS
    return Kind.QUANTITIES if 2 * (n_numbers + sum(map(is_quantity, filled))) >= len(filled) else Kind.TEXT


def _keys(wanted: Wanted, names: list[str], is_labelled: bool) -> list[str | None]:
    """The name under which to look for each wanted column, or None to take it by position."""
    present = set(map(loose, names))

    def has(labels: Sequence[str]) -> list[bool]:
        return [loose(label) in present for label in labels]

    keys, free = list(wanted.labels), set(wanted.by_position)
    if not all(has(list(wanted.inferred))) and all(has(list(wanted.inferred.values()))):
        keys = [wanted.inferred.get(key, key) for key in keys]
    if all(has(keys)):
        return list(keys)
    return [None if key in free or not is_labelled else key for key in keys]


def _by_position(wanted: Wanted, count: int, left: list[int], header: list[str], kinds: list[Kind]) -> list[int] | str:
    """`count` of the places that are `left`, or why they cannot be told."""
    others = set(map(loose, wanted.others))
    numeric = [k for k in left if kinds[k] in (Kind.NUMBERS, Kind.IDS) and (header[k] or not any(header))]
    unknown = [k for k in numeric if loose(header[k]) not in others]
    measured = [k for k in unknown if kinds[k] is Kind.NUMBERS]
    options = [left] * (len(left) == len(header) and Kind.INDEX not in kinds) + [numeric, unknown]
    if wanted.n_spare:
        options.append(measured)
    places = next((places for places in options if len(places) == count), None)
    if places is None and not (wanted.n_spare and len(measured) == count + wanted.n_spare):
        share = f", {len(numeric)} of them plain numbers," * (len(numeric) < len(header))
        described = f"{len(header)} columns{f' ({listing(header)})' * any(header)}{share}"
        return f"it has {described} but the network has {count} {wanted.side}"
    places = places or measured

    def is_doubtful(k: int) -> bool:
        if k in places:
            return kinds[k] is Kind.IDS and len(header) > 1
        name = loose(header[k])
        is_missed = kinds[k] is Kind.EMPTY and bool(name) and not (_NOTES.fullmatch(name) or _ID.fullmatch(name))
        return name not in others and (is_missed or (kinds[k] is Kind.QUANTITIES and not _ID.fullmatch(name)))

    if (k := next(filter(is_doubtful, left), None)) is not None:
        return _DOUBTS[kinds[k]].format(repr(header[k] or f"column_{k + 1}"))
    return places


def choose_columns(wanted: Wanted, header: list[str], kinds: list[Kind], where: str) -> Choice:
    """A table without a header has empty names."""
    is_labelled = any(header)
    if is_labelled and not header[0]:
        kinds = [Kind.INDEX, *kinds[1:]]
    names = [name or f"column_{k + 1}" for k, name in enumerate(header)]
    keys = _keys(wanted, names, is_labelled)
    listed = f"list the ones to use with {wanted.flag}" if wanted.flag else ""

    def by_name(labels: list[str]) -> list[int]:
        try:
            return find_columns(names, labels, where)
        except ValueError as error:
            raise ValueError(f"{error}; " + wanted.advice(names, f"rename them{listed and ', or '}{listed}")) from None

    named = by_name([key for key in keys if key is not None])
    left = sorted(set(range(len(header))) - set(named))
    found = _by_position(wanted, keys.count(None), left, header, kinds) if None in keys else []
    if isinstance(found, str):
        advice = wanted.advice(names, f"{listed}{listed and ', or '}keep only those columns")
        if not is_labelled and wanted.flag == "--columns":
            advice = f"{listed}, as column_1, column_2 and so on, or check --separator"
        raise ValueError(f"{where}: cannot tell which columns are the {wanted.side}: {found}; {advice}")
    of_names, of_positions = iter(named), iter(found)
    places = [next(of_positions if key is None else of_names) for key in keys] + list(of_positions)
    fallbacks = wanted.labels if len(places) == wanted.width else [names[k] for k in places]
    labels = [header[k] or label for k, label in zip(places, fallbacks, strict=True)]
    role = listing(label for label, key in zip(wanted.labels, keys, strict=True) if key is None)
    role = role if named else f"the {wanted.side}"
    took = f"{where}: took {', '.join(names[k] for k in found[:12])} as {role}, by position"
    is_told = found and len(places) == wanted.width and (is_labelled or len(header) > len(places))
    return Choice(places, names, labels, [took] * bool(is_told))
