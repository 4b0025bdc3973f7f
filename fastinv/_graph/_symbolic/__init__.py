"""The tensor with which every importer follows a model, and `Network.then` a function.

A `Tensor` is one of the model's values, for one row of inputs. Each function here takes tensors and NumPy constants
alike, with NumPy's broadcasting, and gives a constant if all its operands are. What cannot be expressed raises a
`ValueError` that says why; a jump raises it only in `network_of`, and only if an output depends on it.
"""

# All that is imported here is for those.
# mypy: implicit-reexport
# ruff: noqa: F401

from ._branches import gated, greater, is_condition, jump, where
from ._complex import (
    NOT_ON_COMPLEX,
    ON_COMPLEX,
    Complex,
    as_complex,
    bilinear,
    by_parts,
    complex_of,
    is_complex,
    is_symbolic,
    polar,
)
from ._elementwise import activate, add, clip, divide, leak, maximum, minimum, multiply, power, scale, subtract
from ._finish import inputs_read, named_inputs, names_of, network_of
from ._fourier import fourier
from ._functions import FUNCTIONS, batch_norm, celu, elu, hypot, unit_length
from ._input_units import keep_input_exact, suggest_input_units
from ._linear import banded, cumsum, dense, einsum, matmul
from ._lookups import is_category, lookup, pick, truncated
from ._mending import mended
from ._nonfinite import (
    COMPARISONS,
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
from ._numpy import TracedArray, traced_value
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
from ._signals import OVERLAP, ROUNDED_JUMP, interp, interpolated, piecewise_linear, ramps
from ._stairs import ON_SEVERAL_AXES, QUANTISER, ROUNDINGS, gathered_by, remainder, searchsorted
from ._tensor import Tensor, Value, broadcast_to, concatenate, inputs, pad, rearrange, stack
from ._trace import require_width
from ._windows import Window, average_pool, convolve, convolve_transposed, interpolate, max_pool, same_padding
