"""The sign of a zero, which decides whether a quotient by it is plus or minus infinity.

A graph has one zero, and a model has two. So every element notes the sign that the model gives it where it is zero:
plus, minus, unknown, or a rule of IEEE 754 with its operands, which a negative number negates.
- "product": the product of the operands' signs.
- "sum": minus only if both operands' signs are.
- "same": the sign that all zeros of all the operands have, if there is one.
A sign that depends on the inputs, as that of `a * b` does, is computed by a few more nodes.
"""

import numpy as np

from ._elementwise import add, clip, maximum, multiply, scale
from ._ranges import range_of
from ._tensor import Tensor, Value, elements_of
from ._trace import MAX_WIDTH, MINUS, PLUS, Elements, Trace

# A ramp with this slope is a step for all normal numbers of float32, which also holds the slope.
_STEEP = 2.0**127
# Longer chains of rules are not followed, since each takes several frames of Python's stack.
_MOST_DEPTH = 64


class UnknownSign(Exception):
    pass


class ZeroSigns:
    """Each result holds 1 or -1 for every element, as an array or, if that depends on the inputs, as a tensor."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._known = trace, dict[int, Value]()

    def where_zero(self, x: Elements, depth: int = 0) -> Value:
        """For flat elements. One that is never zero has its own sign."""
        own = range_of(self._trace, x)
        codes = np.where(own.may_be_zero, x.zero_sign, np.where(own.low < 0, MINUS, PLUS))
        if not codes.all() or depth > _MOST_DEPTH:
            raise UnknownSign
        signs, (rules, places) = Elements.constant(np.sign(codes)), np.divmod(np.abs(codes), MAX_WIDTH)
        for rule in np.unique(rules[rules > 0]).tolist():
            if rule not in self._known:
                self._known[rule] = self._by_rule(depth + 1, *self._trace.zero_rules[rule - 1])
            at, found = rules == rule, elements_of(self._known[rule])
            found = found.at(places[at] % found.node.size).scaled(np.sign(codes[at]))
            for array, values in zip(signs, found, strict=True):
                array[at] = values
        return Tensor(self._trace, signs) if signs.varies.any() else signs.shift

    def _everywhere(self, x: Elements, at_zero: Value) -> Value:
        """The sign of x, which is `at_zero` where x is zero."""
        own = range_of(self._trace, x)
        if not isinstance(at_zero, Tensor):
            signs = np.where(own.may_be_zero, at_zero, np.sign(own.low))
            if ((signs * own.low >= 0) & (signs * own.high >= 0)).all():
                return signs
        # The inner clip keeps the slope from being folded into x's own terms, which may cancel.
        return clip(add(scale(clip(Tensor(self._trace, x), -1, 1), _STEEP), at_zero), -1, 1)

    def _by_rule(self, depth: int, rule: str, operands: list[Elements]) -> Value:
        ranges = [range_of(self._trace, x) for x in operands]
        if rule == "sum" and not all(own.may_be_zero.any() for own in ranges):
            return np.ones(1)
        at_zero = [self.where_zero(x, depth) for x in operands]
        if rule == "same":
            if any(isinstance(signs, Tensor) for signs in at_zero):
                raise UnknownSign
            met = np.concatenate([signs[own.may_be_zero] for signs, own in zip(at_zero, ranges, strict=True)])
            if len(np.unique(met)) > 1:
                raise UnknownSign
            return met[:1] if len(met) else np.ones(1)
        for k, own in enumerate(ranges):
            if rule == "sum" and not isinstance(at_zero[k], Tensor) and (at_zero[k] > 0).all():
                return np.ones(1)
            # Beside a factor that is finite and never zero, only the other's zeros count.
            if rule == "product" and (own.is_finite & ~own.may_be_zero).all() and ranges[1 - k].is_finite.all():
                return scale(at_zero[1 - k], np.sign(own.low))
        return (multiply if rule == "product" else maximum)(*map(self._everywhere, operands, at_zero))
