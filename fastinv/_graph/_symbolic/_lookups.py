"""Rows of a table that an input picks, as in an embedding. Such an input is a category."""

import numpy as np

from ..._support._arrays import Array
from .._levels import MAX_LEVELS
from ._elementwise import clip, scale, subtract
from ._linear import dense
from ._stairs import rounding
from ._tensor import Tensor, Value, concatenate, stack
from ._trace import Elements, Jump


def _is_cast(x: Tensor) -> Array:
    nodes = [k for k in np.unique(x.elements.node) if isinstance(node := x.trace.nodes[k], Jump) and node.truncated]
    return np.asarray(np.isin(x.elements.node, nodes) & (x.elements.gain == 1) & (x.elements.shift % 1 == 0))


def _uncast(x: Tensor) -> Elements:
    """Flat, and as they were before a cast to integers."""
    flat, is_cast = x.elements.flat().each(np.array), _is_cast(x).ravel()
    for number in np.unique(flat.node[is_cast]):
        node, at = x.trace.nodes[number], is_cast & (flat.node == number)
        assert isinstance(node, Jump) and node.truncated
        for array, values in zip(flat, node.truncated.at(flat.feature[at]).scaled(1.0, flat.shift[at]), strict=True):
            array[at] = values
    return flat


def truncated(x: Tensor, reason: str, is_whole: bool = False) -> Tensor:
    """A cast to integers. It is refused, for this reason, unless it only picks rows of tables or its jumps mend."""
    rule = (lambda own: own) if is_whole else rounding(x.trace, np.trunc)
    jump = Jump(x.trace.refusal(reason), truncated=_uncast(x), rule=rule, operands=(x.elements.flat(),))
    return Tensor(x.trace, x.trace.emit(jump, x.size)).reshape(x.shape)


def is_category(indices: Tensor) -> bool:
    """Whether all that vary are inputs, perhaps offset by whole numbers."""
    flat = _uncast(indices)
    return bool(np.all(((flat.node == 0) & (flat.gain == 1) & (flat.shift % 1 == 0)) | ~flat.varies))


def _one_hot(position: Tensor, n_levels: int) -> Value:
    """See _graph/_one_hot.py."""
    if n_levels == 1:
        return np.ones(1)
    ramps = clip(scale(position, shift=0.0 - np.arange(n_levels - 1)), 0.0, 1.0)
    return subtract(concatenate([[1.0], ramps]), concatenate([ramps, [0.0]]))


def pick(position: Tensor, table: Array) -> Value:
    """The row of a matrix, for one of the inputs as it stands."""
    trace, i = position.trace, int(position.elements.feature.item())
    if len(table) > MAX_LEVELS:
        raise ValueError(f"input {i} picks among {len(table):,} rows, past the limit of {MAX_LEVELS:,} levels")
    trace.n_levels[i], trace.input_units[i] = min(len(table), trace.n_levels.get(i, MAX_LEVELS)), (0.0, 1.0)
    code, is_copy = _one_hot(position.reshape(()), len(table)), (table != 0).sum(axis=0) <= 1
    if not is_copy.all() or not isinstance(code, Tensor):
        return dense(code, table.T)
    return scale(code[np.abs(table).argmax(axis=0)], table.sum(axis=0))


def lookup(indices: Tensor, table: Value) -> Value:
    """`table[indices]`. Inputs that are offset into one table each have the rows up to the next offset."""
    flat, rows = _uncast(indices), np.asarray(table, np.float64)
    starts = np.unique(flat.shift[flat.varies])
    if not is_category(indices) or not np.all((starts >= 0) & (starts < len(rows))):
        raise ValueError("it picks rows by a computed value, so the outputs jump; only an input itself may pick")
    ends, matrix = dict(zip(starts, [*starts[1:], len(rows)], strict=False)), rows.reshape(len(rows), -1)
    inputs = Tensor(indices.trace, flat._replace(shift=0 * flat.shift))
    picked = [
        pick(inputs[k], matrix[int(start) : int(ends[start])]) if varies else matrix[int(start)]
        for k, (start, varies) in enumerate(zip(flat.shift, flat.varies, strict=True))
    ]
    return stack(picked).reshape(*indices.shape, *rows.shape[1:])
