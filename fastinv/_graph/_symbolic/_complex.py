"""Complex values, as pairs of real ones. They may arise inside a model, but its inputs and outputs are real."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ._elementwise import activate, add, divide, multiply, scale, subtract
from ._functions import hypot
from ._tensor import Tensor, Value, broadcast_to, elements_of

Rule = Callable[..., Any]
NOT_ON_COMPLEX = "fastinv does not read it on complex numbers; use their real and imaginary parts"


@dataclass(frozen=True, eq=False)
class Complex:
    real: Value
    imag: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.real)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.size(self.real))

    def __getitem__(self, index: Any) -> Value:
        return complex_of(self.real[index], self.imag[index])

    def reshape(self, *shape: Any) -> Value:
        return complex_of(self.real.reshape(*shape), self.imag.reshape(*shape))

    def transpose(self, *axes: Any) -> Value:
        return complex_of(self.real.transpose(*axes), self.imag.transpose(*axes))


def is_symbolic(x: Any) -> bool:
    return isinstance(x, Tensor | Complex)


def is_complex(x: Any) -> bool:
    """Of a list, whether any item is."""
    if isinstance(x, list | tuple):
        return any(map(is_complex, x))
    return isinstance(x, Complex | complex) or (isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "c")


def complex_of(real: Value, imag: Value) -> Value:
    """An array, if neither part varies."""
    shape = np.broadcast_shapes(np.shape(real), np.shape(imag))
    parts = [part if elements_of(part).varies.any() else np.asarray(part, np.float64) for part in (real, imag)]
    real, imag = (broadcast_to(part, shape) for part in parts)
    return Complex(real, imag) if any(map(is_symbolic, parts)) else np.asarray(real + 1j * imag)


def as_complex(x: Value) -> Value:
    return list(map(as_complex, x)) if isinstance(x, list) else x if is_complex(x) else complex_of(x, 0.0)


def _part(name: str, x: Any) -> Any:
    if not is_complex(x):
        return x
    return [_part(name, each) for each in x] if isinstance(x, list | tuple) else getattr(x, name)


def by_parts(rule: Rule, *arguments: Any, **settings: Any) -> Value:
    """For a rule that is linear in its complex arguments taken together. The others say how it is applied."""
    real, imag = (rule(*(_part(name, each) for each in arguments), **settings) for name in ("real", "imag"))
    return list(map(complex_of, real, imag)) if isinstance(real, list | tuple) else complex_of(real, imag)


def bilinear(product: Rule, left: Value, right: Value, **settings: Any) -> Value:
    """For a product of two. A part that is zero takes no nodes."""

    def parts(x: Value) -> list[tuple[int, Value]]:
        own = as_complex(x)
        return [(k, part) for k, part in enumerate((own.real, own.imag)) if is_symbolic(part) or np.any(part)] or [
            (0, own.real)
        ]

    sums: list[Value] = [0.0, 0.0]
    for i, a in parts(left):
        for j, b in parts(right):
            sums[(i + j) % 2] = (subtract if i + j == 2 else add)(sums[(i + j) % 2], product(a, b, **settings))
    return complex_of(*sums)


_times = partial(bilinear, multiply)


def conjugate(z: Value) -> Value:
    return complex_of(z.real, scale(z.imag, -1.0))


def polar(size: Value, angle: Value) -> Value:
    return complex_of(multiply(size, activate(angle, "cos")), multiply(size, activate(angle, "sin")))


def _divided(left: Value, right: Value) -> Value:
    if not is_complex(right):
        return complex_of(divide(left.real, right), divide(left.imag, right))
    squared = add(activate(right.real, "square"), activate(right.imag, "square"))
    return _divided(_times(left, conjugate(right)), squared)


def _raised(z: Value, exponent: Value) -> Value:
    if is_symbolic(exponent) or np.ptp(exponent) or np.ravel(exponent)[0] not in range(-16, 17):
        raise ValueError("it raises a complex number to a power that is not one small whole number")
    count = int(np.ravel(exponent)[0].real)
    result = reduce(_times, [z] * abs(count), np.ones(z.shape, complex))
    return _divided(1.0, result) if count < 0 else result


def _angle(_: Value) -> Value:
    raise ValueError("the angle of a complex number jumps from pi to -pi; use z / abs(z) instead")


# By NumPy's names. At least one operand is complex.
ON_COMPLEX: dict[str, Rule] = {
    "add": lambda *pair: by_parts(add, *map(as_complex, pair)),
    "subtract": lambda *pair: by_parts(subtract, *map(as_complex, pair)),
    "multiply": _times,
    "divide": _divided,
    "negative": lambda z: _times(z, -1.0),
    "reciprocal": lambda z: _divided(1.0, z),
    "square": lambda z: _times(z, z),
    "power": _raised,
    "exp": lambda z: polar(activate(z.real, "exp"), z.imag),
    "conjugate": conjugate,
    "absolute": lambda z: hypot(z.real, z.imag),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "angle": _angle,
}
