"""A feed-forward graph: ordered nodes over flat vectors of features.

Node 0 is the input, and node k is `Graph.nodes[k - 1]`. A node reads only earlier ones. Arrays are read-only and
contiguous, float64 or else int32 for positions. Blocks that share weights hold the same array.
"""

from dataclasses import dataclass
from typing import NamedTuple

from .._support._arrays import Array, Floats
from ._activations import Activation


class Span(NamedTuple):
    """Consecutive features of one node."""

    node: int
    start: int
    size: int


@dataclass(frozen=True, eq=False)
class Dense:
    """Adds `weights @ source` to the features from `first` on."""

    source: Span
    first: int
    weights: Floats


@dataclass(frozen=True, eq=False)
class Diagonal:
    """Adds `gains * source` to the features from `first` on."""

    source: Span
    first: int
    gains: Floats


@dataclass(frozen=True, eq=False)
class Stencil:
    """One matrix applied at many places: at each p, adds `weights @ node[reads[p]]` to the features `writes[p]`.

    A read of -1 gives zero, and a write to -1 is dropped. Places may write to the same feature. Convolutions, average
    pooling, a dense layer on each token, permutations and broadcasts are all of this form.
    """

    node: int
    weights: Floats  # (r, k)
    reads: Array  # (places, k)
    writes: Array  # (places, r)


class Sparse(Stencil):
    """A stencil of one weight, which differs by place: adds `weights[p] * node[reads[p]]` to the feature `writes[p]`.

    All three arrays have the shape (places, 1), and no position is -1.
    """


Block = Dense | Diagonal | Stencil


@dataclass(frozen=True, eq=False)
class Affine:
    bias: Floats
    blocks: tuple[Block, ...]


@dataclass(frozen=True, eq=False)
class Map:
    """A function of each feature alone. Outside its domain the value is NaN."""

    source: Span
    function: Activation


@dataclass(frozen=True, eq=False)
class Product:
    left: Span
    right: Span


@dataclass(frozen=True, eq=False)
class Maximum:
    """Primitive, since `a + relu(b - a)` loses b where a is far larger in size."""

    left: Span
    right: Span


@dataclass(frozen=True, eq=False)
class Norm:
    """Each run of `group` features, less its mean if `centres`, over the root of its mean square plus `epsilon`."""

    source: Span
    group: int
    epsilon: float
    centres: bool


@dataclass(frozen=True, eq=False)
class Softmax:
    """Of each run of `group` features."""

    source: Span
    group: int
    is_logarithm: bool = False


@dataclass(frozen=True, eq=False)
class Nearest:
    """One feature: the root of `epsilon` plus the squared distance to the nearest row. No gap counts above its cap.

    Only plans hold it. It is never saved, and has no rule for bounds.
    """

    source: Span
    rows: Floats
    caps: Floats
    epsilon: float


Node = Affine | Map | Product | Maximum | Norm | Softmax | Nearest


class Head(NamedTuple):
    """Some of the outputs: `link(source)`. A link is the identity, a monotone activation or a softmax of the span."""

    source: Span
    link: Activation


@dataclass(frozen=True, eq=False)
class Graph:
    n_inputs: int
    nodes: tuple[Node, ...]
    heads: tuple[Head, ...]  # the outputs are these, joined
