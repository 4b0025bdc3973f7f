"""Products with constant matrices, which are stored once however often they apply, and between tensors."""

import math
import string
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..._support._arrays import Array
from .._layers import require_weight_count
from .._nodes import Affine, Block, Dense, Stencil
from .._sparse import nonzero_places, sparse_block
from ._elementwise import add, multiply, scale
from ._ranges import may_be_infinite, may_be_nan
from ._tensor import Tensor, Value, rearrange
from ._trace import PLUS, Elements, digest, require_width
from ._zero_rules import signed_like

# A matrix with so many weights, of which at most this share is not zero, is never copied whole. That saves time and
# memory in loading, and makes a graph of the network whatever its other layers are.
_VAST, _VAST_DENSITY = 2**20, 1 / 32


def apply_matrices(
    x: Tensor, matrices: Sequence[Array], reads: Array, bias: Array, writes: Array | None = None
) -> Tensor:
    """The flat tensor `bias`, to which `matrices[g] @ x.flat[reads[g, p]]` is added at `writes[g, p]`.

    -1 reads zero and writes nothing. Without `writes`, the results lie one after another.
    """
    trace, flat = x.trace, x.elements.flat()
    require_width(bias.shape)
    if not np.isfinite(bias).all():
        raise ValueError("its bias is not finite")
    is_one_product = writes is None and reads.shape[:2] == (1, 1) and not trace.has_limited_domain
    nonzero = nonzero_places(matrices[0], _VAST_DENSITY) if is_one_product and matrices[0].size >= _VAST else None
    if nonzero:
        trace.reserve(2 * len(nonzero[0]))
        source = trace.span(Elements.join([flat, Elements.constant([0.0])]).at(reads[0, 0]))
        block = sparse_block(Dense(source, 0, matrices[0]), nonzero)
        total = Tensor(trace, trace.emit(Affine(np.array(bias, np.float64), (block,)), bias.size))
        return total.with_zero_signs(np.where(bias.ravel() != 0, PLUS, total.elements.zero_sign))
    weights = [trace.shared(matrix) for matrix in matrices]
    key = (x.key, *map(id, weights), reads.shape, digest(reads, bias, *([] if writes is None else [writes])))
    blocks: list[Block] = []
    if writes is None and reads.shape[1] == 1:
        padded = Elements.join([flat, Elements.constant([0.0])])
        for k, (matrix, at) in enumerate(zip(weights, reads, strict=True)):
            blocks.append(Dense(trace.span(padded.at(at[0])), k * len(matrix), matrix))
    else:
        trace.has_stencils = True
        writes = np.arange(bias.size).reshape(*reads.shape[:2], -1) if writes is None else writes
        trace.reserve(reads.size + writes.size)
        node, features = _in_one_node(x)
        for matrix, at, to in zip(weights, reads, writes, strict=True):
            blocks.append(Stencil(node, matrix, np.append(features, -1)[at], to))
    total = Tensor(trace, trace.emit(Affine(np.array(bias, np.float64), tuple(blocks)), bias.size, key))
    # A sum is -0 only if all its terms are, and even then libraries differ.
    if not bias.all() and all((matrix.max(axis=1) > 0).all() for matrix in weights):
        total = signed_like(total, x, 0.0)
    return total.with_zero_signs(np.where(bias.ravel() != 0, PLUS, total.elements.zero_sign))


def _in_one_node(x: Tensor) -> tuple[int, Array]:
    flat = x.elements.flat()
    if node := flat.is_plain and flat.at(flat.varies).only_node:
        return node, np.where(flat.varies, flat.feature, -1)
    order = x.trace.order(flat)
    span = x.trace.span(flat.at(order))
    return span.node, span.start + np.argsort(order)


def _by_rows(x: Tensor, matrices: Sequence[Array], bias: Value = 0.0) -> Tensor:
    """From (groups, places, k) to (groups, places, r)."""
    shape = (*x.shape[:2], len(matrices[0]))
    require_width(shape)
    biases = np.broadcast_to(np.asarray(bias, np.float64), shape).ravel()
    return apply_matrices(x, matrices, np.arange(x.size).reshape(x.shape), biases).reshape(shape)


def dense(x: Value, weights: Value, bias: Value = None) -> Value:
    """`x @ weights.T + bias`, for (out, in) weights."""
    if np.ndim(weights) != 2 or not np.ndim(x) or weights.shape[1] != x.shape[-1]:
        raise ValueError(f"its weights of shape {np.shape(weights)} do not fit values of shape {np.shape(x)}")
    shape = (*x.shape[:-1], len(weights))
    if isinstance(weights, Tensor) or not isinstance(x, Tensor):
        product = einsum("...i,oi->...o", x, weights)
    elif bias is None or isinstance(bias, Tensor) or np.broadcast_shapes(np.shape(bias), shape) != shape:
        product = _by_rows(x.reshape(1, -1, x.shape[-1]), [weights]).reshape(shape)
    else:
        biases = np.broadcast_to(bias, shape).reshape(1, -1, shape[-1])
        return _by_rows(x.reshape(1, -1, x.shape[-1]), [weights], biases).reshape(shape)
    return product if bias is None else add(product, bias)


def matmul(left: Value, right: Value, bias: Value = None) -> Value:
    """As `numpy.matmul`. Give the bias here, so that it stays in the layer."""
    if np.ndim(right) == 2 and not isinstance(right, Tensor):
        return dense(left, right.T, bias)
    if np.ndim(left) == np.ndim(right) == 2 and not isinstance(left, Tensor):
        return dense(right.T, left, None if bias is None else np.atleast_2d(bias).T).T
    rows, columns = "i"[: np.ndim(left) > 1], "j"[: np.ndim(right) > 1]
    if left.shape[-1] != right.shape[-1 - len(columns)]:
        raise ValueError(f"it multiplies matrices of shapes {left.shape} and {right.shape}")
    product = einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", left, right)
    return product if bias is None else add(product, bias)


def sum_rows(rows: Tensor) -> Tensor:
    """From (n, k) to (n,)."""
    if rows.shape[1] == 1:
        return rows.reshape(-1)
    totals = _by_rows(rows[None], [np.ones((1, rows.shape[1]))]).reshape(-1)
    trace, number = rows.trace, int(totals.elements.node[0])
    trace.summed[number] = rows.elements
    if trace.jumping and not trace.jumping.isdisjoint(np.unique(rows.elements.node)):
        trace.jumping.add(number)
    return totals


def banded(x: Value, weights: Array) -> Value:
    """As `dense`, but without the terms whose weights are zero. So NaN spreads no further than in the model."""
    columns = np.argsort(weights == 0, axis=1, kind="stable")[:, : max(np.count_nonzero(weights, axis=1).max(), 1)]
    factors = np.take_along_axis(weights, columns, axis=1)
    require_width([*x.shape[:-1], *columns.shape])
    terms = scale(rearrange([x, 0.0], lambda at, zero: np.where(factors == 0, zero, at[..., columns])), factors)
    rows = terms.reshape(-1, columns.shape[1])
    return (sum_rows(rows) if isinstance(rows, Tensor) else rows.sum(axis=1)).reshape(*x.shape[:-1], len(weights))


def weighted(x: Value, weights: Array) -> Value:
    """`x @ weights.T`, for a model that leaves out the terms whose weights are zero."""
    return (banded if (may_be_nan(x) | may_be_infinite(x)).any() else dense)(x, weights)


def cumsum(x: Value, axis: int) -> Value:
    n = x.shape[axis]
    require_weight_count(n * n)
    summed = weighted(rearrange([x], lambda at: np.moveaxis(at, axis, -1)), np.tri(n))
    return rearrange([summed], lambda at: np.moveaxis(at, -1, axis))


def _grouped(x: Value, labels: str, *groups: str) -> Value:
    """With one axis for each group of labels. The other labels are summed over."""
    others = "".join(label for label in labels if label not in "".join(groups))
    sizes = [math.prod(x.shape[labels.index(label)] for label in group) for group in groups]
    rows = x.transpose([labels.index(label) for label in "".join(groups) + others]).reshape(math.prod(sizes), -1)
    return (sum_rows(rows) if isinstance(rows, Tensor) else rows.sum(axis=1)).reshape(sizes)


def _contract(
    left: tuple[Value, str], right: tuple[Value, str], wanted: str, sizes: dict[str, int]
) -> tuple[Value, str]:
    (a, first), (b, second) = (left, right) if isinstance(left[0], Tensor) else (right, left)
    batch = "".join(label for label in first if label in second and label in wanted)
    summed = "".join(label for label in first if label in second and label not in wanted)
    rows = "".join(label for label in first if label not in second and label in wanted)
    columns = "".join(label for label in second if label not in first and label in wanted)
    shape = [sizes[label] for label in batch + rows + columns]
    require_width(shape)
    a, b = _grouped(a, first, batch, rows, summed), _grouped(b, second, batch, columns, summed)
    if not isinstance(a, Tensor):
        product = a @ b.transpose(0, 2, 1)
    elif not summed and not isinstance(b, Tensor):
        product = scale(a, b.transpose(0, 2, 1))
    elif isinstance(b, Tensor):
        product = sum_rows(multiply(a[:, :, None], b[:, None]).reshape(-1, a.shape[-1]))
    else:
        product = _by_rows(a, list(b))
    return product.reshape(shape), batch + rows + columns


def _spelt_in_full(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    given, arrow, result = equation.replace(" ", "").partition("->")
    spare, terms = "".join(label for label in string.ascii_letters if label not in equation), given.split(",")
    counts = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(label for label in given if label.isalpha() and given.count(label) == 1))
    dots = spare[: max(counts)]
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, counts, strict=True)]
    if list(map(len, terms)) != list(ranks):
        raise ValueError(f"its equation {equation!r} does not fit operands of ranks {list(ranks)}")
    return terms, result.replace("...", dots)


def einsum(equation: str, *operands: Value) -> Value:
    """As `numpy.einsum`, from left to right."""
    terms, result = _spelt_in_full(equation, [np.ndim(operand) for operand in operands])
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for label, size in zip(term, np.shape(operand), strict=True):
            sizes[label] = int(np.broadcast_shapes(size, sizes.get(label, 1))[0])
    parts = []
    for term, operand in zip(terms, operands, strict=True):
        # An axis of one element is dropped: it broadcasts. A repeated label takes a diagonal.
        kept = "".join(label for label, size in zip(term, np.shape(operand), strict=True) if size != 1)
        labels = "".join(dict.fromkeys(kept))
        value = operand if isinstance(operand, Tensor) else np.asarray(operand, np.float64)
        parts.append((rearrange([value], lambda at: np.einsum(f"{kept}->{labels}", at.squeeze())), labels))  # noqa: B023

    def contract(done: tuple[Value, str], k: int) -> tuple[Value, str]:
        return _contract(done, parts[k], result + "".join(labels for _, labels in parts[k + 1 :]), sizes)

    value, labels = reduce(contract, range(1, len(parts)), parts[0])
    shape = [sizes[label] for label in result]
    return _grouped(value, labels, "".join(label for label in result if label in labels)).reshape(shape)
