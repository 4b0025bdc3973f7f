"""Follows a FunctionTransformer's function, by calling it on a stand-in for an array."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._graph import _symbolic as sym

_SAME_NAME = "exp expm1 exp2 log log1p log2 log10 sqrt square reciprocal sin cos tan tanh sinh cosh erf logit"
_RENAMED = {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_RENAMED |= {"absolute": "abs", "fabs": "abs", "negative": "neg", "expit": "sigmoid"}
_UFUNCS: dict[str, Callable[..., sym.Value]] = {
    **{name: sym.FUNCTIONS[name] for name in _SAME_NAME.split()},
    **{name: sym.FUNCTIONS[own] for name, own in _RENAMED.items()},
    **{name: getattr(sym, name) for name in ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")},
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "positive": lambda x: x,
    "float_power": sym.power,
    # The small number keeps zero within the power's domain.
    "cbrt": lambda x: x * (x * x + 1e-60) ** (-1 / 3),
    "hypot": sym.hypot,
}
# They change no value. A cast that does is caught when the network is compared with the model.
_CONVERSIONS = ("toarray", "todense", "to_numpy", "to_frame", "copy", "astype")
_JOINS = (np.concatenate, np.hstack, np.column_stack)


def _value(item: Any) -> sym.Value:
    return item.traced if isinstance(item, _StandIn) else np.asarray(item, np.float64)


class _StandIn(NDArrayOperatorsMixin):
    """One row of an array, or of a frame whose columns have these names."""

    def __init__(self, value: sym.Value, names: Sequence[str] = ()) -> None:
        self.traced, self.shape, self.ndim, self._names = value, np.shape(value), np.ndim(value), list(names)

    def __getattr__(self, name: str) -> Any:
        if name in _CONVERSIONS:
            return lambda *_, **__: self
        if name not in ("values", "iloc", *self._names):
            raise AttributeError(name)
        return self[name] if name in self._names else self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **settings: Any) -> "_StandIn":
        if method != "__call__" or settings or ufunc.__name__ not in _UFUNCS:
            raise ValueError(f"it uses {ufunc.__name__}")
        return _StandIn(_UFUNCS[ufunc.__name__](*map(_value, inputs)))

    def __array_function__(self, function: Any, _: Any, args: Any, settings: Any) -> "_StandIn":
        if function is np.clip:
            return self.clip(*args[1:], **{name.removeprefix("a_"): end for name, end in settings.items()})
        if function not in _JOINS:
            raise ValueError(f"it uses {function.__name__}")
        return _StandIn(sym.rearrange(list(map(_value, args[0])), lambda *at: function(at, *args[1:], **settings)))

    def __getitem__(self, index: Any) -> "_StandIn":
        if isinstance(index, str):
            return _StandIn(self.traced[:, self._names.index(index)])
        if isinstance(index, list) and all(isinstance(name, str) for name in index):
            return _StandIn(self.traced[:, list(map(self._names.index, index))], index)
        return _StandIn(self.traced[index])

    def clip(self, min: Any = None, max: Any = None) -> "_StandIn":
        return _StandIn(sym.clip(self.traced, *(None if end is None else _value(end) for end in (min, max))))

    def reshape(self, *shape: Any) -> "_StandIn":
        return _StandIn(self.traced.reshape(*shape))


def applied(function: Any, settings: Any, x: sym.Value, names: Sequence[str]) -> sym.Value | None:
    """None, if it does more than arithmetic and NumPy's elementary functions."""
    if function is None:
        return x
    try:
        result = function(_StandIn(x[None], names), **settings or {})
    except Exception:  # the user's own code may raise anything
        return None
    return result.traced.reshape(-1) if isinstance(result, _StandIn) else None
