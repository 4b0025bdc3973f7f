"""An argument taken apart into its arrays, so that it can be put together again from any rows of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._containers import is_xarray


@dataclass(frozen=True, eq=False)
class Side:
    """A network's inputs, or its outputs."""

    dimension: str
    names: Sequence[str] | None
    labels: list[str]

    @property
    def width(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Leaf:
    """What may differ by pixel. Without a `side`, it holds one value for each."""

    value: Any
    what: str
    side: Side | None = None
    # For targets: whether a label names an input, which is then held.
    names_input: Callable[[str], bool] | None = None

    def holds(self, label: Any) -> bool:
        return isinstance(label, str) and self.names_input is not None and self.names_input(label)


@dataclass(frozen=True, eq=False)
class Built:
    make: Callable[..., Any]
    parts: Sequence[Any]


def _zipped(keys: Sequence[Any], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def built_dict(parts: Mapping[Any, Any]) -> Built:
    return Built(partial(_zipped, list(parts)), list(parts.values()))


def as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


def by_column(value: Any, what: str, side: Side | None) -> Any:
    """An array with all the columns, or a dict of single ones."""
    if not isinstance(value, Mapping) or is_xarray(value):
        return Leaf(value, what, side)
    return built_dict({key: Leaf(column, f"{what}[{key!r}]") for key, column in value.items()})


def leaves_of(node: Any) -> Iterator[Leaf]:
    if type(node) is Leaf:
        yield node
    for part in node.parts if type(node) is Built else ():
        yield from leaves_of(part)


def with_leaves(node: Any, change: Callable[[Leaf], Any]) -> Any:
    if type(node) is Built:
        return Built(node.make, [with_leaves(part, change) for part in node.parts])
    return change(node) if type(node) is Leaf else node


def assembled(node: Any) -> Any:
    return node.make(*map(assembled, node.parts)) if type(node) is Built else node
