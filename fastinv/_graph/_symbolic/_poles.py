"""Logarithms and negative powers of zero.

A graph gives NaN there. A model gives an infinity, which a later step may bring back, as in `exp(-1 / x**2)` or
`tanh(log(x))`. Where that can happen, a few more nodes give the same infinity.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._nodes import Map, Maximum, Softmax
from ._elementwise import activate, add, power
from ._formulas import activation_values
from ._ranges import range_of
from ._tensor import Tensor, Value
from ._trace import Elements, Sum, Trace, sources
from ._zeros import UnknownSign, ZeroSigns

# Its reciprocal overflows, and adding it changes no number above 1e-294.
_NUDGE = 2.0**-1030
# The logarithm of the nudge is -713.9, and that of any normal float is above -708.4. So the exponential of this line
# is infinite at the first, and too small to count at the others.
_SPIKE_START, _SPIKE_RATE = -709.0, -200.0


def note_checked(x: Value) -> None:
    """The model raises an error if any of these values is infinite, so no later step brings one back."""
    if isinstance(x, Tensor):
        x.trace.checked.update(np.unique(x.elements.node).tolist())


def _saturates(node: Any) -> bool:
    if isinstance(node, Map):
        return bool(np.isfinite(activation_values(node.function, [-np.inf, np.inf])).any())
    return isinstance(node, Maximum | Softmax)


def _recovered(trace: Trace, live: Sequence[tuple[int, Any]]) -> list[int]:
    """The nodes whose infinities a later node may bring back."""
    found = set[int]()
    for number, node in reversed(live):
        if (number in found and number not in trace.checked) or _saturates(node):
            found.update(sources(node))
    return sorted(found - trace.checked)


def _through_pole(trace: Trace, node: Map, signs: Value) -> Value:
    """The node's value, with an infinity of these signs at its pole."""
    number, start, size = node.source
    x = Tensor(trace, Elements.of(number, trace.sizes[number]).at(slice(start, start + size)))
    if node.function.name == "log":
        logarithm = activate(x + _NUDGE, "log")
        return logarithm - activate(_SPIKE_RATE * (logarithm - _SPIKE_START), "exp")
    (exponent,) = node.function.parameters or (-1.0,)
    return activate(add(power(x, -exponent), signs * _NUDGE), "reciprocal")


def pass_poles(trace: Trace, live: Sequence[tuple[int, Any]]) -> bool:
    """Replaces each node that may meet a pole whose infinity may come back. Returns whether there was any."""
    zero_signs, replaced = ZeroSigns(trace), {}
    for number in _recovered(trace, live) if trace.has_limited_domain else ():
        node, signs = trace.nodes[number], 1.0
        if number in trace.divisors:
            divisor, refusal = trace.divisors[number]
            try:
                signs = zero_signs.where_zero(divisor)
            except UnknownSign:
                raise ValueError(refusal) from None
        if not isinstance(node, Map) or not node.function.shape.has_pole:
            continue
        if range_of(trace, trace.read(node.source)).may_round_to_zero.any():
            replaced[number] = Sum((_through_pole(trace, node, signs).elements,))
    for number, copy in replaced.items():
        trace.nodes[number] = copy
    return bool(replaced)
