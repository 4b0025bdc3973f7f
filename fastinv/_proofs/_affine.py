"""Bounds on W x + b. A feature's margin, a small share of |W| |x| + |b|, pays for the rounding of products with W."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._graph._nodes import Affine, Block, Diagonal, Span, Sparse, Stencil
from .._graph._structure import factors_of
from .._support._arrays import Array, Floats
from ._features import Features, Pulled, Rule, times

Matrices = list[tuple[Span, Any]]


def _through_places(weights: Floats, reads: Array, writes: Array, x: Floats, width: int) -> Floats:
    from scipy.sparse import csr_array

    # One more row on each side takes the position -1.
    sums = weights @ np.vstack([x, np.zeros(x.shape[1])])[reads]
    places = (writes.ravel() % (width + 1), np.arange(writes.size))
    scatter = csr_array((np.ones(writes.size), places), (width + 1, writes.size))
    return np.asarray(scatter @ sums.reshape(writes.size, x.shape[1]))[:-1]


def _expanded(block: Block, weights: Floats, shape: tuple[int, int]) -> Any:
    """As a sparse matrix from the features that it reads to those of its node, with `weights` for its own."""
    from scipy.sparse import csr_array

    if isinstance(block, Stencil):
        rows, columns = block.writes[:, :, None], block.reads[:, None]
        weights = weights[:, :, None] if isinstance(block, Sparse) else weights
    else:
        columns = np.arange(shape[1])
        rows = block.first + (columns if isinstance(block, Diagonal) else np.arange(len(weights))[:, None])
    rows, columns, weights = np.broadcast_arrays(rows, columns, weights)
    is_term = (rows >= 0) & (columns >= 0) & (weights != 0)
    return csr_array((weights[is_term], (rows[is_term], columns[is_term])), shape)


def _product(block: Block, weights: Floats, x: Floats, width: int, is_backward: bool = False) -> Floats:
    """With `weights` in place of the block's own. `width` is that of the result."""
    flat = x.reshape(len(x), x.size // len(x))
    if isinstance(block, Sparse):
        matrix = _expanded(block, weights, (len(x), width) if is_backward else (width, len(x)))
        return np.asarray((matrix.T if is_backward else matrix) @ flat).reshape(width, *x.shape[1:])
    weights = weights.T if is_backward else weights
    if isinstance(block, Stencil):
        places = (block.writes, block.reads) if is_backward else (block.reads, block.writes)
        flat = _through_places(weights, *places, flat, width)
    else:
        flat = weights[:, None] * flat if isinstance(block, Diagonal) else weights @ flat
    return flat.reshape(width, *x.shape[1:])


def _places(node: Affine, widths: Sequence[int]) -> Iterator[tuple[Block, Span, slice]]:
    """Each block, with the features that it reads and those that it writes."""
    for block in node.blocks:
        if isinstance(block, Stencil):
            yield block, Span(block.node, 0, widths[block.node]), slice(0, len(node.bias))
        else:
            yield block, block.source, slice(block.first, block.first + len(factors_of(block)))


def features_read(node: Affine, widths: Sequence[int], is_wanted: Array) -> Iterator[tuple[Span, Array]]:
    """Those that the wanted features depend on, through a weight that is not zero."""
    for block, source, target in _places(node, widths):
        links = 1.0 * (factors_of(block) != 0)
        yield source, _product(block, links, 1.0 * is_wanted[target], source.size, is_backward=True) > 0


class AffineRule(Rule):
    def __init__(self, node: Affine, earlier: Sequence[Rule], rounding: float) -> None:
        self._node = node
        self._places = list(_places(node, [len(rule.features.low) for rule in earlier]))

        def added(of: Callable[[Features], Floats], weigh: Callable[[Floats], Floats]) -> Floats:
            return self.through(lambda span: of(earlier[span.node].features.part(span)), weigh)

        def most(sign: int) -> Floats:
            rising = added(lambda f: f.high + rounding * np.abs(f.high), lambda w: np.maximum(sign * w, 0))
            falling = added(lambda f: rounding * np.abs(f.low) - f.low, lambda w: np.maximum(-sign * w, 0))
            return rising + falling + sign * bias + rounding * np.abs(bias)

        bias = node.bias[:, None]
        self.term_sizes = added(lambda f: f.size, np.abs) + np.abs(bias)
        self._margin = rounding * self.term_sizes
        centre, slopes = added(lambda f: f.centre, np.asarray) + bias, added(lambda f: f.slopes, np.asarray)
        error = added(lambda f: f.error, np.abs) + self._margin
        super().__init__(Features(-most(-1), most(1), centre, slopes, error), rounding)

    def through(self, of: Callable[[Span], Floats], weigh: Callable[[Floats], Floats]) -> Floats:
        """For an infinite value, `weigh` gives no negative weight, and the sum is plus infinity."""
        total = np.zeros((len(self._node.bias), *of(Span(0, 0, 1)).shape[1:]))
        for block, span, target in self._places:
            x, weights, width = of(span), weigh(factors_of(block)), target.stop - target.start
            if (is_vast := np.isinf(x)).any():
                x = np.where(is_vast, 0, x)
                total[target][_product(block, weights, 1.0 * is_vast, width) != 0] = np.inf
            total[target] += _product(block, weights, x, width)
        return total

    def matrices(self, kept: dict[Affine, Matrices]) -> Matrices:
        """Sparse ones, for the blocks that do not read the inputs. They are made once, for all boxes."""
        if self._node not in kept:
            kept[self._node] = [
                (span, _expanded(block, factors_of(block), (len(self._node.bias), span.size)))
                for block, span, _ in self._places
                if span.node
            ]
        return kept[self._node]

    def pull_back(self, coefficients: Floats) -> Pulled:
        total = coefficients * self._node.bias[:, None, None] + times(np.abs(coefficients), self._margin[:, None])
        parts = [
            (source, _product(block, factors_of(block), coefficients[target], source.size, is_backward=True))
            for block, source, target in self._places
        ]
        return Pulled(total.sum(axis=0), parts)
