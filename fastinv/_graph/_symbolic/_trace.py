"""The nodes that following a model has emitted so far. Many are dead: `_finish` keeps those that an output needs."""

import hashlib
import math
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._support._arrays import Array, Floats
from .._layers import require_weight_count
from .._nodes import Map, Maximum, Node, Product, Span
from .._structure import sources_of

MAX_WIDTH = 2**22
MAX_NODES = 100_000
MAX_VALUES = 2**26  # features and stencils' positions, in all
CONSTANT = -1
_COARSEST = 2.0**13
# The sign that the model gives a value where that is zero. Larger numbers name a rule in the trace: see `_zeros`.
PLUS, MINUS, UNKNOWN = 1, -1, 0
_SIGNED_ZERO = (
    "it may divide by a zero whose sign depends on how the model's library computes it, and a later step turns that "
    "infinity into a number; keep the divisor away from zero with a clamp, or take its absolute value"
)


def require_width(shape: Iterable[int]) -> None:
    if (width := math.prod(map(int, shape))) > MAX_WIDTH:
        raise ValueError(f"a row has {width:,} values; the limits are 1 and {MAX_WIDTH:,}")


def digest(*arrays: Array) -> bytes:
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.ascontiguousarray(array).data)
    return state.digest()


class Elements(NamedTuple):
    """Arrays of one shape. Each element is `gain * (that feature of that node) + shift`, or `shift` if constant."""

    node: Array
    feature: Array
    gain: Floats
    shift: Floats
    zero_sign: Array

    @staticmethod
    def of(node: int, size: int) -> "Elements":
        features, signs = np.arange(size, dtype=np.int32), np.full(size, UNKNOWN if node else PLUS)
        return Elements(np.full(size, node, np.int32), features, np.ones(size), np.zeros(size), signs)

    @staticmethod
    def constant(values: ArrayLike) -> "Elements":
        shift = np.array(values, np.float64)
        shape, signs = shift.shape, np.where((shift == 0) & np.signbit(shift), MINUS, PLUS)
        return Elements(np.full(shape, CONSTANT, np.int32), np.zeros(shape, np.int32), np.zeros(shape), shift, signs)

    @staticmethod
    def join(parts: Iterable["Elements"]) -> "Elements":
        return Elements(*(np.concatenate(arrays, axis=None) for arrays in zip(*parts, strict=True)))

    def each(self, move: Callable[[Array], Any]) -> "Elements":
        return Elements(*(np.asarray(move(array)) for array in self))

    def at(self, index: Any) -> "Elements":
        return self.each(lambda array: array[index])

    def flat(self) -> "Elements":
        return self.each(np.ravel)

    def scaled(self, gain: Any, shift: Any = 0.0) -> "Elements":
        gains, shifts = np.where(self.varies, gain * self.gain, 0.0), gain * self.shift + shift
        return Elements(self.node, self.feature, gains, shifts, np.full(self.node.shape, UNKNOWN))

    @property
    def as_numbers(self) -> tuple[Array, ...]:
        """The arrays that tell one value from another, if the two zeros count as one."""
        return self[:4]

    def equals(self, other: "Elements") -> bool:
        return all(map(np.array_equal, self.as_numbers, other.as_numbers))

    @property
    def varies(self) -> Array:
        return np.asarray(self.node != CONSTANT)

    @property
    def is_plain(self) -> bool:
        return bool((self.gain == self.varies).all() and not self.shift.any())

    @property
    def only_node(self) -> int | None:
        return int(self.node.flat[0]) if self.node.size and np.ptp(self.node) == 0 and self.varies.all() else None

    @property
    def places(self) -> Array:
        """One number for each feature of the trace, in order."""
        return np.asarray(self.node.astype(np.int64) * MAX_VALUES + self.feature)


@dataclass(frozen=True, eq=False)
class Sum:
    """Of flat terms. With one term it only lays elements side by side, for a node that reads a span."""

    terms: tuple[Elements, ...]


@dataclass(frozen=True, eq=False)
class Guard:
    """A copy of its one term, at a step where the model may turn NaN into a number. See `_guards`."""

    terms: tuple[Elements]
    tested: Elements
    fallbacks: Elements  # (features, choices)
    reason: str


@dataclass(frozen=True, eq=False)
class Jump:
    """Stands for values that no graph can give. `truncated` is kept for a lookup, and the others for a `where`."""

    reason: str
    compared: tuple[Any, Any] | None = None
    truncated: Elements | None = None
    tested: Any = None  # the tensor, if this is 1 where that is NaN or infinite
    rule: Callable[..., Any] | None = None  # gives its `Pieces` from the operands', for `_mending`
    operands: tuple[Elements, ...] = ()


def sources(node: Any, with_tests: bool = False) -> list[int]:
    if isinstance(node, Sum | Guard):
        terms = (*node.terms, node.tested, node.fallbacks) if with_tests and isinstance(node, Guard) else node.terms
        return [int(number) for term in terms for number in np.unique(term.node[term.varies])]
    return [] if node is None or isinstance(node, Jump) else sources_of(node)


def ancestors(trace: "Trace", last: Iterable[int], known: Container[int] = (), with_tests: bool = False) -> list[int]:
    """These nodes and all that they depend on, in order. The search stops at those that are known."""
    found, waiting = set[int](), list(last)
    while waiting:
        if (number := waiting.pop()) not in found and number not in known:
            found.add(number)
            waiting += sources(trace.nodes[number], with_tests)
    return sorted(found)


class Trace:
    def __init__(self, n_inputs: int) -> None:
        self.nodes: list[Node | Sum | Guard | Jump | None] = [None]
        self.sizes = [n_inputs]
        self.place = ""  # the importer's name for the step that it is following
        self.summed: dict[int, Elements] = {}  # for a node of sums, the (features, terms) elements
        self.log_summed: dict[int, Elements] = {}  # the same for a node of logsumexps
        self.has_stencils = False
        self.has_limited_domain = False  # whether any function so far is NaN or infinite somewhere
        self.maxima_skip_nan = False  # whether the model's maxima along axes may pass over NaN
        self.checked: set[int] = set()  # the nodes in which the model takes an infinity for an error
        self.zero_rules: list[tuple[str, list[Elements]]] = []  # see `_zeros`
        self.divisors: dict[int, tuple[Elements, str]] = {}  # by node: the zero that signs its infinity, and a refusal
        self.ranges: dict[int, Any] = {}  # see `_ranges`
        self.jumping: set[int] = set()  # the jumps that have rules, and what follows from them element by element
        self.pieces: dict[int, Any] = {}  # see `_mending`
        self.mended: dict[int, Any] = {}  # the same, for the nodes that it made
        self.offsets: dict[int, float] = {}  # by node: the largest number that was added to it, in its own units
        self.coarseness = 1.0  # how many rounding errors the model's coarsest step may make
        self.longest_table = 0  # of those that are read at a computed index
        self.n_levels: dict[int, int] = {}  # of the inputs that pick rows of tables
        self.input_units: dict[int, tuple[float, float]] = {}  # the offsets and scales that some inputs must have
        self._known: dict[Hashable, int] = {}
        self._weights: dict[Hashable, Floats] = {}
        self._n_weights = self._n_values = 0

    def reserve(self, n_values: int) -> None:
        self._n_values += n_values
        if self._n_values > MAX_VALUES:
            raise ValueError(f"the graph computes or moves more values than the limit of {MAX_VALUES:,}")

    def emit(self, node: Node | Sum | Guard | Jump, size: int, key: Hashable = None) -> Elements:
        """Nodes with equal keys are one node."""
        if key not in self._known or key is None:
            if len(self.nodes) > MAX_NODES:
                raise ValueError(f"the graph has more nodes than the limit of {MAX_NODES:,}")
            self.reserve(size)
            self._known[key] = len(self.nodes)
            if self._jumps(node):
                self.jumping.add(len(self.nodes))
            self.nodes.append(node)
            self.sizes.append(size)
            self.has_limited_domain |= isinstance(node, Map) and node.function.shape.has_limited_domain
        return Elements.of(self._known[key], size)

    def _jumps(self, node: Node | Sum | Guard | Jump) -> bool:
        if isinstance(node, Jump):
            return node.rule is not None
        return (
            bool(self.jumping)
            and isinstance(node, Sum | Map | Product | Maximum)
            and not self.jumping.isdisjoint(sources(node))
        )

    def refusal(self, reason: str) -> str:
        return f"{self.place} is not supported: {reason}" if self.place else reason

    def is_computed(self, number: int) -> bool:
        return bool(number) and not isinstance(self.nodes[number], Jump)

    def sum(self, *terms: Elements) -> Elements:
        if not all(np.isfinite(term.shift).all() for term in terms):
            raise ValueError("its constants are not finite")
        key = len(terms), digest(*(array for term in terms for array in term.as_numbers))
        return self.emit(Sum(terms), terms[0].node.size, key)

    def span(self, elements: Elements) -> Span:
        """The inputs are always read through a `Sum`, where `_finish` changes their units."""
        flat = elements.flat()
        if not (flat.only_node and flat.is_plain and (np.diff(flat.feature) == 1).all()):
            flat = self.sum(flat)
        return Span(int(flat.node[0]), int(flat.feature[0]), flat.node.size)

    def read(self, span: Span) -> Elements:
        """The inverse of `span`."""
        node = self.nodes[span.node]
        is_pick = isinstance(node, Sum) and len(node.terms) == 1
        whole = node.terms[0] if isinstance(node, Sum) and is_pick else Elements.of(span.node, self.sizes[span.node])
        return whole.at(slice(span.start, span.start + span.size))

    def shared(self, weights: ArrayLike) -> Floats:
        """One private copy for all equal matrices."""
        require_weight_count(np.size(weights))
        matrix = np.array(weights, np.float64)
        key = matrix.shape, digest(matrix)
        if key not in self._weights:
            if not np.isfinite(matrix).all():
                raise ValueError("its weights are not finite")
            self._n_weights += matrix.size
            require_weight_count(self._n_weights)
        return self._weights.setdefault(key, matrix)

    def note_divisor(self, result: Elements, divisor: Elements) -> None:
        """Where the divisor is zero, the result's infinity takes that zero's sign."""
        self.divisors[int(result.node.max())] = divisor, self.refusal(_SIGNED_ZERO)

    def note_interpolation(self, sizes: ArrayLike, widths: ArrayLike) -> None:
        """The model rounds a position of this size, such as a wavelength, and divides that error by a piece's width."""
        self.coarseness = float(np.clip(np.max(np.divide(sizes, widths), initial=0) / 8, self.coarseness, _COARSEST))

    def zero_signs(self, rule: str, size: int, *operands: Elements) -> Array:
        """For the flat result of a step. Few are ever needed, so the rule is only noted."""
        are_plus = [bool((operand.zero_sign == PLUS).all()) for operand in operands]
        if (rule == "sum" and any(are_plus)) or (rule == "same" and all(are_plus)):
            return np.full(size, PLUS)
        self.zero_rules.append((rule, list(operands)))
        return len(self.zero_rules) * MAX_WIDTH + np.arange(size)

    def order(self, elements: Elements) -> Array:
        """An order in which to compute flat elements. After a convolution, the one in which they lie saves a copy."""
        return np.argsort(elements.places, kind="stable") if self.has_stencils else np.arange(elements.node.size)
