"""Follows a function that is written in NumPy, by calling it on stand-ins for its arrays."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._support._arrays import Array, numbers
from ._complex import as_complex, by_parts, is_complex, is_symbolic
from ._mending import mended
from ._numpy_rules import ARRAY_FUNCTIONS, ARRAY_KEYWORDS, JOINS, N_ARRAYS, Rule, on_complex, ufunc_rule
from ._scatter import overwrite
from ._tensor import Value, stack

# They change no value. A cast that does is caught when the network is compared with the function.
_CONVERSIONS = ("toarray", "todense", "to_numpy", "to_frame", "astype")
_METHODS = "sum mean prod max min var std cumsum cumprod dot copy ravel squeeze swapaxes repeat take diagonal trace"
_METHODS += " conj conjugate"
_OF_THE_SHAPE = (np.shape, np.ndim, np.size)
# In an array of objects each element takes its own nodes, so a product with a matrix would make a vast graph.
_MOST_OBJECTS = 64


def traced_value(item: Any) -> Value:
    """The tensor or the constant behind a stand-in, a number, or arrays and lists of those."""
    if isinstance(item, TracedArray):
        return item.traced
    if not _holds_stand_in(item):
        if np.iscomplexobj(item):
            return np.asarray(item, np.complex128)
        return np.asarray(numbers(item, "a constant of the function"), np.float64)
    if isinstance(item, np.ndarray) and not item.ndim:
        return traced_value(item[()])
    parts = list(map(traced_value, item))
    return by_parts(stack, as_complex(parts)) if is_complex(parts) else stack(parts)


def _holds_stand_in(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype == object and any(map(_holds_stand_in, item.flat))
    return isinstance(item, TracedArray) or (isinstance(item, list | tuple) and any(map(_holds_stand_in, item)))


def _applied(name: str, rule: Rule | None, arguments: Sequence[Any], settings: dict[str, Any]) -> Any:
    if rule is None:
        raise ValueError(f"it uses {name}, which is not supported")
    try:
        inspect.signature(rule).bind(*arguments, **settings)
    except TypeError as error:
        raise ValueError(f"it uses {name} with arguments that are not supported ({error})") from None
    if is_complex([*arguments, *settings.values()]):
        return _wrapped(on_complex(name, rule, *arguments, **settings))
    return _wrapped(mended(rule(*arguments, **settings)))


def _wrapped(result: Any) -> Any:
    return list(map(TracedArray, result)) if isinstance(result, list | tuple) else TracedArray(result)


def _argument(item: Any) -> Any:
    """Axes, shapes and the like stay as they are."""
    return traced_value(item) if _holds_stand_in(item) else item


def _constant_index(index: Any) -> Any:
    parts = tuple(map(_argument, index if isinstance(index, tuple) else (index,)))
    if any(map(is_symbolic, parts)):
        raise ValueError("it picks elements by values that vary; use np.maximum, np.clip or np.interp")
    return parts


class TracedArray(NDArrayOperatorsMixin):
    """An array whose values are a tensor's, or one row of a frame whose columns have these names."""

    def __init__(self, value: Value, names: Sequence[str] = ()) -> None:
        self.traced = value if is_symbolic(value) else np.asarray(value)
        self.shape, self.ndim, self.size = self.traced.shape, self.traced.ndim, self.traced.size
        self.dtype, self._names = np.dtype(complex if is_complex(value) else float), list(names)

    def __getattr__(self, name: str) -> Any:
        if name in _CONVERSIONS or (name == "copy" and self._names):
            return lambda *_, **__: TracedArray(self.traced, self._names)
        if name in self._names:
            return self[name]
        if name in ("values", "iloc"):
            return self
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in _METHODS.split():
            return partial(getattr(np, name), self)
        # A ufunc calls its namesake on each element of an array of objects.
        if not self.ndim and ufunc_rule(name, "__call__") and hasattr(np, name):
            return partial(getattr(np, name), self)
        raise AttributeError(f"an array's .{name} is not supported")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **settings: Any) -> Any:
        name = ufunc.__name__ + f".{method}" * (method != "__call__")
        values = list(map(traced_value, inputs))
        if any(map(is_symbolic, values)):
            result = _applied(name, ufunc_rule(ufunc.__name__, method), values, settings)
        else:
            result = _wrapped(getattr(ufunc, method)(*values, **settings))
        # `a += b` gives a number a new value. Nor can it write into a plain array, but it still rebinds `a`.
        if not (out and isinstance(out[0], TracedArray) and out[0].ndim):
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function in _OF_THE_SHAPE:
            return function(np.broadcast_to(0, self.shape), *args[1:], **kwargs)
        arguments: list[Any]
        if function in JOINS:
            arguments = [list(map(traced_value, args[0])), *args[1:]]
        else:
            count = N_ARRAYS.get(function, 1)
            arguments = [each if isinstance(each, str | None) else traced_value(each) for each in args[:count]]
            arguments += map(_argument, args[count:])
        settings = {key: (traced_value if key in ARRAY_KEYWORDS else _argument)(item) for key, item in kwargs.items()}
        is_constant = not any(map(is_symbolic, (*arguments, *settings.values())))
        if is_constant and function not in JOINS:
            return _wrapped(function(*arguments, **settings))
        return _applied(function.__name__, ARRAY_FUNCTIONS.get(function), arguments, settings)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if not is_symbolic(self.traced):
            return np.array(self.traced, dtype)
        if dtype not in (None, object) or is_complex(self.traced) or self.size > _MOST_OBJECTS:
            raise ValueError(
                "it makes a plain array of values that vary, as np.asarray and most of SciPy do; leave np.asarray out, "
                "join arrays with np.stack, and write a linear step as a product with its matrix"
            )
        objects = np.empty(self.size, object)
        for k, element in enumerate(self.traced.reshape(-1)):
            objects[k] = TracedArray(element)
        return objects.reshape(self.shape)

    def __bool__(self) -> bool:
        return bool(self.traced)

    def __float__(self) -> float:
        if is_symbolic(self.traced):
            raise ValueError(
                "it makes plain numbers of values that vary, as math.exp and np.asarray(y, float) do; use NumPy's "
                "functions, and fill an array from np.zeros_like(y) or join its parts with np.stack"
            )
        return float(self.traced)

    def __int__(self) -> int:
        return int(float(self))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a single number has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["TracedArray"]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index: Any) -> "TracedArray":
        if isinstance(index, str):
            return TracedArray(self.traced[:, self._names.index(index)])
        if isinstance(index, list) and index and all(isinstance(name, str) for name in index):
            return TracedArray(self.traced[:, list(map(self._names.index, index))], index)
        return TracedArray(self.traced[_constant_index(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        at = np.arange(self.size).reshape(self.shape)[_constant_index(index)]
        old, new = self.traced, traced_value(values)
        if is_complex([old, new]):
            self.traced = by_parts(overwrite, as_complex(old), np.asarray(at), as_complex(new))
        else:
            self.traced = overwrite(old, np.asarray(at), new)

    @property
    def T(self) -> "TracedArray":
        return self.transpose()

    def transpose(self, *axes: Any) -> "TracedArray":
        return TracedArray(self.traced.transpose(*axes))

    def reshape(self, *shape: Any) -> "TracedArray":
        return TracedArray(self.traced.reshape(*shape))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max)

    def flatten(self) -> "TracedArray":
        return self.reshape(-1)

    def item(self) -> "TracedArray":
        return self.reshape(())
