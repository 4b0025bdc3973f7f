"""Runs a jaxpr on symbolic tensors. Loops are unrolled, and JAX itself computes what does not depend on the input."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from ..._graph import _symbolic as sym
from ..._graph._symbolic import Value
from ._rules import COMPARISONS, COMPLEX_RULES, ON_INTEGERS, PLAIN_MOVES, RULES, why_refused

# Each runs one inner jaxpr, which has this name among its parameters. Custom derivatives do not change values.
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
_CALLS |= {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "custom_vjp_call_jaxpr": "fun_jaxpr"}
_CALLS |= {"eval_jaxpr": "call_jaxpr"}
_WHOLE: dict[str, Any] = {"hypot": sym.hypot, "fmax": sym.fmax, "fmin": sym.fmin, "remainder": sym.remainder}
_COMPLEX = (np.complex64, np.complex128)
_MOST_STEPS = 200_000
_BRANCHES = "it branches on the input's values"


def _plain(value: Any, dtype: Any) -> Value:
    """A NumPy array, unless it depends on the input or is a random key."""
    if isinstance(value, sym.Complex):
        return value if dtype in _COMPLEX else _plain(value.real, dtype)
    if isinstance(value, sym.Tensor) and value.elements.varies.any():
        return sym.as_complex(value) if dtype in _COMPLEX else value
    return value if jax.dtypes.issubdtype(dtype, jax.dtypes.extended) else np.asarray(np.asarray(value), dtype)


def _known(value: Value) -> int:
    if isinstance(value, sym.Tensor):
        raise ValueError(_BRANCHES)
    return int(value)


def _is_jax_s_own(closed: Any) -> bool:
    """A user's function may have the same name."""
    origin = getattr(getattr(closed, "jaxpr", closed).debug_info, "func_src_info", None) or ""
    return str(Path(jax.__file__).parent / "_src" / "numpy") in origin


def _scan_counts(settings: dict[str, Any]) -> tuple[int, int]:
    """Of a scan's constants and of its carried values. Newer releases of JAX give them as trees."""
    if "ft_in" not in settings:
        return settings["num_consts"], settings["num_carry"]
    constants, carried, _ = settings["ft_in"].unpack()
    return len(constants), len(carried)


def _interp(extends_left: bool, extends_right: bool, x: Value, xp: Value, fp: Value) -> Value:
    y = sym.interp(x, xp, fp)
    for extends, end, inner, side in ((extends_left, 0, 1, "high"), (extends_right, -1, -2, "low")):
        if extends:
            slope = sym.divide(sym.subtract(fp[end], fp[inner]), sym.subtract(xp[end], xp[inner]))
            y = sym.add(y, sym.multiply(slope, sym.clip(sym.subtract(x, xp[end]), **{side: 0.0})))
    return y


class Interpreter:
    def __init__(self, first_input: sym.Tensor, dtype: Any) -> None:
        self._any_value, self._n_steps = first_input.reshape(-1)[0], 0
        self.precision = float(np.finfo(dtype).eps)  # of the coarsest value that depends on the input

    def run(self, closed: Any, values: Sequence[Value], place: str = "the function") -> list[Value]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        known: dict[Any, Value] = {}

        def write(names: Sequence[Any], results: Sequence[Value]) -> None:
            known.update((name, _plain(value, name.aval.dtype)) for name, value in zip(names, results, strict=True))

        def read(names: Sequence[Any]) -> list[Value]:
            return [_plain(name.val, name.aval.dtype) if isinstance(name, Literal) else known[name] for name in names]

        write([*jaxpr.constvars, *jaxpr.invars], [*constants, *values])
        self._n_steps += 1 + len(jaxpr.eqns)
        self._require_room(0)
        for equation in jaxpr.eqns:
            if equation.outvars:
                write(equation.outvars, self._step(equation, read(equation.invars), place))
        return read(jaxpr.outvars)

    def _require_room(self, n_steps: int) -> None:
        if self._n_steps + n_steps > _MOST_STEPS:
            raise ValueError(f"it takes more steps than the limit of {_MOST_STEPS:,}")

    def _whole(self, name: str, closed: Any, values: list[Value]) -> Any:
        """The rule for a function that JAX spells with branches, if this is one."""
        if sym.is_complex(values) or not any(map(sym.is_symbolic, values)) or not _is_jax_s_own(closed):
            return None
        if name == "_interp" and list(map(np.ndim, values[1:])) == [1, 1]:
            # Whether it extrapolates is not among the operands. It shows beyond the ends of a straight table.
            line = np.arange(np.size(values[1]), dtype=float)
            ends = (self.run(closed, [np.full(np.shape(values[0]), x), line, line])[0] == x for x in (-1.0, len(line)))
            return partial(_interp, *(bool(np.all(end)) for end in ends))
        if name == "searchsorted" and len(values) == 2:
            # The side is not among the operands. It shows in the place of a tie.
            (tie,) = self.run(closed, [np.zeros(np.shape(value)) for value in values])
            return partial(sym.searchsorted, side="right" if tie.any() else "left")
        return _WHOLE.get(name) if len(values) == 2 else None

    def _step(self, equation: Any, values: list[Value], place: str) -> Sequence[Value]:
        name, settings = equation.primitive.name, equation.params
        varies = any(map(sym.is_symbolic, values))
        if name in _CALLS:
            inner = settings.get("name", "_")
            if (whole := self._whole(inner, settings[_CALLS[name]], values)) is None:
                return self.run(settings[_CALLS[name]], values, place if inner.startswith(("_", "<")) else inner)
            self._any_value.trace.place = f"{inner.lstrip('_')} in {place}"
            try:
                return [whole(*values)]
            except ValueError as error:
                return self._refused(equation, error)
        if name == "scan":
            return self._scan(values, place, **settings)
        try:
            if name == "cond":
                chosen = settings["branches"][_known(values[0])]
            elif name == "while" and varies:
                return self._loop(values, place, **settings)
            elif varies or (name in PLAIN_MOVES and all(isinstance(value, np.ndarray) for value in values)):
                return self._follow(equation, values, f"{name} in {place}")
            else:
                result = equation.primitive.bind(*values, **settings)
                return result if equation.primitive.multiple_results else [result]
        except ValueError as error:
            if self._n_steps > _MOST_STEPS:
                raise
            self._any_value.trace.place = f"{name} in {place}"
            return self._refused(equation, error)
        return self.run(chosen, values[1:], place)

    def _refused(self, equation: Any, error: ValueError) -> list[Value]:
        """The refusal waits until an output is known to need it."""
        refusal = sym.jump(self._any_value, str(error))
        parts = [(sym.broadcast_to(refusal, output.aval.shape), output.aval.dtype) for output in equation.outvars]
        return [sym.complex_of(part, part) if dtype in _COMPLEX else part for part, dtype in parts]

    def _follow(self, equation: Any, values: list[Value], place: str) -> Sequence[Value]:
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        self._any_value.trace.place = place
        is_complex = sym.is_complex(values) and any(map(sym.is_symbolic, values))
        if name not in (rules := COMPLEX_RULES if is_complex else RULES):
            raise ValueError(sym.NOT_ON_COMPLEX if is_complex else why_refused(name))
        kinds = {
            each.aval.dtype.kind for each, value in zip(equation.invars, values, strict=True) if sym.is_symbolic(value)
        }
        if kinds & {"i", "u"} and name not in ON_INTEGERS:
            raise ValueError("it computes with whole numbers that depend on the input, so the outputs jump")
        if dtype in (np.float32, np.float64, *_COMPLEX):
            self.precision = max(self.precision, float(np.finfo(dtype).eps) * bool(kinds))
        elif dtype in (np.int32, np.int64) and name == "convert_element_type" and kinds == {"f"}:
            return [sym.truncated(values[0], f"it rounds to {dtype}")]
        elif name not in COMPARISONS and kinds - {"b"} and (dtype not in (np.int32, np.int64) or kinds & {"f", "c"}):
            raise ValueError(f"it rounds to {dtype}")
        result = sym.mended(rules[name](*values, **equation.params))
        return result if equation.primitive.multiple_results else [result]

    def _scan(self, values: list[Value], place: str, **settings: Any) -> list[Value]:
        body, (n_constants, n_carried) = settings["jaxpr"], _scan_counts(settings)
        constants, state = values[:n_constants], values[n_constants : n_constants + n_carried]
        sequences, direction, steps = values[n_constants + n_carried :], -1 if settings["reverse"] else 1, []
        self._require_room(settings["length"] * (1 + len(body.eqns)))
        for k in range(settings["length"])[::direction]:
            results = self.run(body, [*constants, *state, *(sequence[k] for sequence in sequences)], place)
            state = results[:n_carried]
            steps.append(results[n_carried:])
        stacked = [sym.stack(parts[::direction]) for parts in zip(*steps, strict=True)]
        return [*state, *(stacked if steps else (np.zeros((0, *each.shape)) for each in body.out_avals[n_carried:]))]

    def _loop(self, values: list[Value], place: str, **settings: Any) -> list[Value]:
        first, second = settings["cond_nconsts"], settings["cond_nconsts"] + settings["body_nconsts"]
        state = values[second:]
        while _known(self.run(settings["cond_jaxpr"], [*values[:first], *state], place)[0]):
            state = self.run(settings["body_jaxpr"], [*values[first:second], *state], place)
        return state
