"""The tensor that every importer follows a model with.

A `Tensor` is one of the model's values, for one row of inputs. Each function here takes tensors and NumPy constants
alike, with NumPy's broadcasting, and gives a constant if all its operands are. What cannot be expressed raises a
`ValueError` that says why; a jump raises it only in `network_of`, and only if an output depends on it.
"""

from ._branches import gated, greater, is_condition, jump, sign, where
from ._elementwise import activate, add, clip, divide, leak, maximum, minimum, multiply, power, scale, subtract
from ._finish import inputs_read, named_inputs, names_of, network_of
from ._functions import FUNCTIONS, batch_norm, celu, elu, unit_length
from ._input_units import input_of, keep_input_exact, suggest_input_units
from ._linear import banded, cumsum, dense, einsum, matmul
from ._lookups import lookup, pick, truncated
from ._nonfinite import (
    conjunction,
    differs,
    disjunction,
    filled,
    fmax,
    fmin,
    is_finite,
    is_infinite,
    is_nan,
    nan_to_num,
    negation,
    replace_nan,
)
from ._poles import note_checked
from ._ranges import may_be_nan, note_never_nan
from ._recurrent import gru_cell, lstm_cell, require_steps, rnn_cell
from ._reductions import (
    log_add_exp,
    log_sum_exp,
    norm,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    softmax,
)
from ._scatter import accumulate, overwrite
from ._tensor import Tensor, Value, broadcast_to, concatenate, inputs, pad, rearrange, stack
from ._trace import require_width
from ._windows import Window, average_pool, convolve, convolve_transposed, interpolate, max_pool, same_padding

__all__ = [
    "FUNCTIONS",
    "Tensor",
    "Value",
    "Window",
    "accumulate",
    "activate",
    "add",
    "average_pool",
    "banded",
    "batch_norm",
    "broadcast_to",
    "celu",
    "clip",
    "concatenate",
    "conjunction",
    "convolve",
    "convolve_transposed",
    "cumsum",
    "dense",
    "differs",
    "disjunction",
    "divide",
    "einsum",
    "elu",
    "filled",
    "fmax",
    "fmin",
    "gated",
    "greater",
    "gru_cell",
    "input_of",
    "inputs",
    "inputs_read",
    "interpolate",
    "is_condition",
    "is_finite",
    "is_infinite",
    "is_nan",
    "jump",
    "keep_input_exact",
    "leak",
    "log_add_exp",
    "log_sum_exp",
    "lookup",
    "lstm_cell",
    "matmul",
    "max_pool",
    "maximum",
    "may_be_nan",
    "minimum",
    "multiply",
    "named_inputs",
    "names_of",
    "nan_to_num",
    "negation",
    "network_of",
    "norm",
    "note_checked",
    "note_never_nan",
    "overwrite",
    "pad",
    "pick",
    "power",
    "rearrange",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "replace_nan",
    "require_steps",
    "require_width",
    "rnn_cell",
    "same_padding",
    "scale",
    "sign",
    "softmax",
    "stack",
    "subtract",
    "suggest_input_units",
    "truncated",
    "unit_length",
    "where",
]
