"""Steps at which a model may turn NaN into a number. A graph cannot: there, NaN stays NaN.

Such a step is harmless if every output that it reaches is NaN on the same inputs by another route, as in a spelt-out
`logsumexp`. To decide that, each feature carries the set of roots, logarithms and quotients that would spoil it.
"""

import numpy as np

from ..._support._arrays import Array
from .._nodes import Map
from ._elementwise import activate, scale
from ._ranges import gathered, may_be_infinite, may_be_nan, range_of, united
from ._tensor import Tensor, Value, broadcast_to, elements_of
from ._trace import Elements, Guard, Trace, ancestors

REPLACES_NAN = (
    "it may replace the NaN or infinity of an earlier root, logarithm, power or quotient, so the outputs jump; "
    "remove it, or keep that function's argument in its domain with a clamp"
)
# The sets take memory in proportion to the features times the members. Past this many bits, a guard is refused.
_MOST_BITS = 2**33


def guarded(result: Value, tested: Value, fallbacks: Value, reason: str = REPLACES_NAN) -> Value:
    """`result`, in place of which the model gives a number if `tested` is not finite and some fallback is.

    The fallbacks have the result's shape, or one more axis at the end.
    """
    if not isinstance(tested, Tensor) or not (is_doubtful := may_be_nan(tested) | may_be_infinite(tested)).any():
        return result
    shape, trace = np.shape(result), tested.trace
    own = broadcast_to(tested, shape).elements.flat()
    others = elements_of(fallbacks if np.ndim(fallbacks) > len(shape) else broadcast_to(fallbacks, shape))
    others = others.each(lambda array: array.reshape(own.node.size, -1))
    if (others.places == own.places[:, None])[np.broadcast_to(is_doubtful, shape).ravel()].all():
        return result
    guard = Guard((elements_of(result).flat(),), own, others, trace.refusal(reason))
    return Tensor(trace, trace.emit(guard, own.node.size)).reshape(shape)


def argument_of(x: Value) -> tuple[Tensor, Map] | None:
    """If x is only scaled from a root or a logarithm whose argument is never NaN: that argument, and the node."""
    node = x.trace.nodes[x.elements.only_node or 0] if isinstance(x, Tensor) and x.elements.gain.all() else None
    if not isinstance(node, Map) or not node.function.shape.starts_at_zero:
        return None
    argument = Tensor(x.trace, x.trace.read(node.source).at(x.elements.feature))
    return None if may_be_nan(argument).any() else (argument, node)


def completed(x: Value, other: Value) -> Value:
    """For the larger of the two. A root that is NaN may count as the root of zero, if the other is no smaller."""
    if not may_be_nan(x).any() or may_be_nan(other).any() or (rooted := argument_of(x)) is None:
        return x
    (argument, node), own = rooted, x.elements
    at_zero = own.gain * activate(0.0, node.function) + own.shift
    if (at_zero.ravel() > range_of(x.trace, elements_of(other)).low).any():
        return x
    return scale(activate(activate(argument, "relu"), node.function), own.gain, own.shift)


def _origins(trace: Trace, node: object) -> Array:
    """The features at which the node may leave its domain."""
    if not isinstance(node, Map) or not (shape := node.function.shape).has_limited_domain:
        return np.zeros(0, int)
    argument = range_of(trace, trace.read(node.source))
    return np.flatnonzero((shape.starts_at_zero & (argument.low < 0)) | (shape.has_pole & argument.may_be_zero))


def require_harmless_guards(trace: Trace, outputs: Elements) -> None:
    numbers = ancestors(trace, np.unique(outputs.node[outputs.varies]).tolist(), with_tests=True)
    guards = [node for number in numbers if isinstance(node := trace.nodes[number], Guard)]
    if not guards:
        return
    origins = {number: _origins(trace, trace.nodes[number]) for number in numbers}
    if sum(map(len, origins.values())) * sum(trace.sizes[number] for number in numbers) > _MOST_BITS:
        raise ValueError(guards[0].reason)
    # Three rows of sets, held as Python's integers: the origins that spoil a feature, the origins that a guard hid
    # from it, and those guards.
    sets: dict[int, Array] = {}

    def read(x: Elements) -> Array:
        return gathered(x.flat(), sets.__getitem__, np.zeros((3, x.node.size), object)).reshape(3, *x.node.shape)

    n_origins = 0
    for number in numbers:
        node, size = trace.nodes[number], trace.sizes[number]
        own = sets[number] = (
            united(node, sets.__getitem__) if trace.is_computed(number) else np.zeros((3, size), object)
        )
        own[0, origins[number]] |= np.array([1 << (n_origins + k) for k in range(len(origins[number]))], object)
        n_origins += len(origins[number])
        if isinstance(node, Guard):
            spoilt = read(node.fallbacks)[0]
            # An infinity does not stand in for NaN, since a later step may bring it back.
            is_short = ~range_of(trace, node.fallbacks).may_be_nan.reshape(spoilt.shape)
            spoilt[is_short & range_of(trace, node.tested).may_be_nan[:, None]] = 0
            hidden = read(node.tested)[0] & ~np.bitwise_and.reduce(spoilt, axis=-1)
            own[0], own[1] = own[0] & ~hidden, own[1] | hidden
            own[2, hidden != 0] |= 1 << guards.index(node)
        own[0, range_of(trace, Elements.of(number, size)).is_finite] = 0
    spoiling, hidden, culprits = read(outputs)
    if (is_wrong := (hidden & ~spoiling) != 0).any():
        raise ValueError(guards[culprits[is_wrong][0].bit_length() - 1].reason)
