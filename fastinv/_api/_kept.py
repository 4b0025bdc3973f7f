"""Keeps a few things with their network, each under the values of the arguments that it was made from."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .._graph._network import Network, per_network
from .._problem._targets import Range

Made = TypeVar("Made")

_MOST_KEPT, _MOST_VALUES = 4, 2**14
_SCALARS = frozenset({type(None), bool, int, float, str, np.float32, np.float64, np.int64})


def _is_small_data(value: Any) -> bool:
    """Whether a pickle tells all about it. Of a function, for one, it holds only the name."""
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.size <= _MOST_VALUES and value.dtype.kind in "fiub")
    if kind is tuple or kind is list:
        return len(value) <= _MOST_VALUES and (_SCALARS.issuperset(map(type, value)) or all(map(_is_small_data, value)))
    if kind is dict:
        return _is_small_data([*value, *value.values()])
    return kind in _SCALARS or (kind is Range and _is_small_data((value.least, value.most)))


def _key_of(options: dict[str, Any], *others: Any) -> bytes | None:
    """None, if what is made from them is not to be kept. A GPU's memory is too scarce."""
    is_kept = _is_small_data((options, *others)) and str(options.get("device", "cpu")) == "cpu"
    return pickle.dumps((options, *others), pickle.HIGHEST_PROTOCOL) if is_kept else None


@per_network
def _by_key(_: Network) -> dict[tuple[object, bytes | None], Any]:
    return {}


def found(network: Network, make: Callable[..., Made], *arguments: Any) -> Made | None:
    return _by_key(network).get((make, _key_of(*arguments)))


def kept(network: Network, make: Callable[..., Made], *arguments: Any) -> Made:
    """`make(network, *arguments)`, unless it was kept. The first of them is a dict of options. None is never kept.

    The arguments are read back from the key, so it cannot matter what the caller does with its own.
    """
    if not (key := _key_of(*arguments)):
        return make(network, *arguments)
    made: Any = (store := _by_key(network)).get((make, key))
    if made is None and (made := make(network, *pickle.loads(key))) is not None:
        store[make, key] = made
        # Each step is atomic, so threads need no lock, which a fork could inherit.
        for oldest in list(store)[:-_MOST_KEPT]:
            store.pop(oldest, None)
    return cast(Made, made)
