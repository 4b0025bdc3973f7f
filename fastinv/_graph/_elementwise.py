"""Tells from a graph's wiring whether each output reads only the input in its own place."""

from dataclasses import replace

import numpy as np

from .._support._arrays import frozen
from ._activations import IDENTITY
from ._chains import SOFTMAX
from ._nodes import Affine, Block, Diagonal, Graph, Head, Map, Maximum, Node, Norm, Product, Softmax
from ._one_hot import RAMP
from ._reference import evaluate
from ._structure import factors_of


def _reading(block: Block) -> Block:
    reads = frozen(factors_of(block) != 0)
    return replace(block, gains=reads) if isinstance(block, Diagonal) else replace(block, weights=reads)


def _reach(node: Node) -> Node:
    """A node whose features are positive where they read a positive one, and else zero."""
    if isinstance(node, Affine):
        return Affine(frozen(np.zeros(len(node.bias))), tuple(map(_reading, node.blocks)))
    if isinstance(node, Product | Maximum):
        return Maximum(node.left, node.right)
    return Map(node.source, RAMP)


def is_elementwise(graph: Graph, width: int) -> bool:
    """In the first `width` inputs, of which it must read some. It may read the others anywhere."""
    if any(head.link == SOFTMAX for head in graph.heads) or any(isinstance(n, Norm | Softmax) for n in graph.nodes):
        return False
    heads = tuple(Head(head.source, IDENTITY) for head in graph.heads)
    # Any two places differ in some bit, so one of these rows marks the one and not the other.
    bits = (np.arange(width) >> np.arange(width.bit_length())[:, None]) & 1
    marks = np.vstack([bits, 1 - bits])
    x = np.pad(marks, ((0, 0), (0, graph.n_inputs - width)))
    reached = evaluate(Graph(graph.n_inputs, tuple(map(_reach, graph.nodes)), heads), x) != 0
    return reached.shape == marks.shape and bool(reached.any()) and not (reached > marks).any()
