"""Follows a FunctionTransformer's function."""

from collections.abc import Sequence
from typing import Any

from ..._graph import _symbolic as sym


def applied(function: Any, settings: Any, x: sym.Value, names: Sequence[str]) -> sym.Value | None:
    """None, if it does what no network can."""
    if function is None:
        return x
    try:
        result = function(sym.TracedArray(x[None], names), **settings or {})
    except Exception:  # the user's own code may raise anything
        return None
    return result.traced.reshape(-1) if isinstance(result, sym.TracedArray) and result.dtype == float else None
