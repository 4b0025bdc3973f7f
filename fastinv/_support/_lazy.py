"""A cached property that a fork cannot catch locked."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """Before Python 3.12, that of functools holds one lock for all instances while it works, and a child would inherit
    it. Here threads may race, and all get the first value that is stored."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        found: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return found
