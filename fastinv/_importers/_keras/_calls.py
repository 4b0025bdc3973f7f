"""The arguments of a layer's calls, as each version of Keras records them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Reference(NamedTuple):
    layer: str
    call: int
    output: int


def decoded(value: Any) -> Any:
    """With a Reference for each tensor."""
    if isinstance(value, list):
        if len(value) >= 3 and isinstance(value[0], str) and isinstance(value[1], int):
            return value[2] if value[0] == "_CONSTANT_VALUE" else Reference(*value[:3])
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get("class_name"):
        case "__keras_tensor__":
            return Reference(*value["config"]["keras_history"])
        case "__numpy__" | "__tensor__":
            return np.array(value["config"]["value"])
        case "__slice__":
            return slice(*(value["config"][name] for name in ("start", "stop", "step")))
        case "__ellipsis__":
            return Ellipsis
        case "__tuple__":
            return decoded(value["items"] if "items" in value else value["config"]["value"])
    return {key: decoded(item) for key, item in value.items()}


def _old_keywords(value: Any) -> dict[str, Any]:
    """Keras 2 repeats them after each tensor of the first argument."""
    if isinstance(value, list) and value and isinstance(value[0], str):
        return value[3] if len(value) > 3 else {}
    return _old_keywords(next(iter(value.values() if isinstance(value, dict) else value)))


def arguments(call: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"}:
        return decoded(call["args"]), decoded(call["kwargs"])
    first = decoded(call)
    return [first[0] if isinstance(first, list) and len(first) == 1 else first], decoded(_old_keywords(call))


def leaves(value: Any, sorts: bool = False) -> Iterator[Any]:
    """Keras numbers a dict's tensors in the order of its sorted keys."""
    if isinstance(value, dict):
        value = [value[key] for key in (sorted(value) if sorts else value)]
    if type(value) in (list, tuple):
        for item in value:
            yield from leaves(item, sorts)
    else:
        yield value


def references(value: Any) -> list[Reference]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Reference)]


def resolved(value: Any, look_up: Callable[[Reference], Any]) -> Any:
    if isinstance(value, dict):
        return {key: resolved(item, look_up) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [resolved(item, look_up) for item in value]
    return look_up(value) if isinstance(value, Reference) else value
