"""PyTorch's Fourier transforms, and its operators on complex tensors. Those that are views need no rule."""

from functools import partial
from typing import Any

from ..._graph import _symbolic as sym
from ..._graph._symbolic import ON_COMPLEX, Value
from ._moves import MOVED, MOVES, moved
from ._rules import RULES, Rule


def _transform(kind: str, x: Value, axes: list[int], norm: int, last: int | None = None) -> Value:
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last or x.shape[axes[-1]]]
    return sym.fourier(kind, x, axes, sizes, norm / 2)


def _with_alpha(name: str) -> Rule:
    return lambda left, right, alpha: ON_COMPLEX[name](left, ON_COMPLEX["multiply"](right, alpha))


# Their operands may all be real.
COMPLEX_MAKERS: dict[str, Rule] = {
    "complex": sym.complex_of,
    "polar": sym.polar,
    "_fft_r2c": lambda x, axes, norm, is_half: _transform("rfft" if is_half else "fft", x, axes, norm),
    "_fft_c2c": lambda x, axes, norm, is_forward: _transform("fft" if is_forward else "ifft", x, axes, norm),
    "_fft_c2r": partial(_transform, "irfft"),
}
_RENAMED = {"mul": "multiply", "div": "divide", "neg": "negative", "abs": "absolute", "pow": "power"}
_RULES: dict[str, Rule] = {
    **COMPLEX_MAKERS,
    **{name: ON_COMPLEX[own] for name, own in _RENAMED.items()},
    **{name: ON_COMPLEX[name] for name in ("exp", "reciprocal", "angle")},
    **dict.fromkeys(("conj_physical", "_conj_physical"), ON_COMPLEX["conjugate"]),
    **dict.fromkeys(("mm", "mv", "bmm", "dot"), partial(sym.bilinear, sym.matmul)),
    **{name: partial(sym.by_parts, RULES[name]) for name in ("sum", "mean", "cumsum", "clone", "_to_copy")},
    **dict.fromkeys(
        ("copy", "fill"), lambda x, value, *_: sym.by_parts(sym.broadcast_to, sym.as_complex(value), x.shape)
    ),
    "add": _with_alpha("add"),
    "sub": _with_alpha("subtract"),
    "rsub": lambda left, right, alpha: _with_alpha("subtract")(right, left, alpha),
}


def on_complex(operator: Any, name: str, operands: dict[str, Any]) -> Value:
    if name in _RULES:
        return _RULES[name](*operands.values())
    if name not in MOVES:
        raise ValueError(sym.NOT_ON_COMPLEX)
    # A plain number stays one, since it picks the operator's overload.
    values = [
        value if key not in MOVED else complex(value) if isinstance(value, int | float) else sym.as_complex(value)
        for key, value in operands.items()
    ]
    return sym.by_parts(lambda *parts: moved(operator, dict(zip(operands, parts, strict=True))), *values)
