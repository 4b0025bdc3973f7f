"""The operators that a file may call. They only compute: some others of PyTorch's open files or print."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ._complex import COMPLEX_MAKERS
from ._moves import MOVES
from ._rules import RULES, why_refused
from ._windows import RESAMPLERS

# Views, makers of constants, and what PyTorch spells out in the operators that have rules.
_OTHERS = """alias as_strided broadcast_tensors broadcast_to chunk contiguous detach diagonal expand expand_as flatten
movedim moveaxis mT narrow numpy_T permute ravel reshape reshape_as select slice split split_with_sizes squeeze swapaxes
t tensor_split to transpose type_as unbind unflatten unfold unsafe_chunk unsafe_split unsqueeze view
view_as _unsafe_view arange empty empty_like eye full full_like linspace logspace new_empty new_full new_ones new_zeros
ones ones_like scalar_tensor zero zeros zeros_like lift_fresh meshgrid sym_size sym_numel any all isnan
isinf isfinite logical_and logical_or bitwise_and bitwise_or __and__ __or__ alpha_dropout dropout
feature_alpha_dropout feature_dropout
linear bilinear matmul einsum outer inner tensordot cdist cosine_similarity pairwise_distance linalg_norm _weight_norm
conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d pad adaptive_avg_pool1d adaptive_avg_pool2d
adaptive_avg_pool3d adaptive_max_pool1d avg_pool1d max_pool1d max_pool2d max_pool3d max_pool1d_with_indices
batch_norm group_norm instance_norm layer_norm rms_norm softmax log_softmax scaled_dot_product_attention
gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell log_sigmoid prelu relu6 rrelu selu
absolute arctan clip divide multiply negative square subtract true_divide special_erf special_erfc special_expit
fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_fftn fft_ifftn
fft_rfftn fft_irfftn fft_fftshift fft_ifftshift fft_fftfreq fft_rfftfreq real imag conj _conj conj_physical resolve_conj
view_as_real view_as_complex
grid_sampler take_along_dim column_stack concat concatenate hstack vstack diff repeat_interleave tile"""
_ALLOWED = {*_OTHERS.split(), *RULES, *MOVES, *RESAMPLERS, *COMPLEX_MAKERS}
_ON_SIZES = {
    f"_operator.{name}": getattr(operator, name)
    for name in ["add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge"]
}
_ON_SIZES |= {"torch.sym_float": float, "torch.sym_int": int, "torch.sym_max": max, "torch.sym_min": min}
_ON_SIZES |= {"math.trunc": math.trunc, "math.floor": math.floor, "math.ceil": math.ceil}
_CHECKS = {"_assert_tensor_metadata", "_assert_scalar", "_assert_async", "sym_constrain_range_for_size"}
_BRANCHES = {"cond", "while_loop", "item", "_local_scalar_dense"}


def _on_sizes(function: Callable[..., Any], *sizes: Any) -> Any:
    if not all(isinstance(size, int | float) for size in sizes):
        raise TypeError("a size is not a number")
    return function(*sizes)


@cache
def operator_named(target: str) -> Callable[..., Any]:
    if target in _ON_SIZES:
        return lambda *sizes: _on_sizes(_ON_SIZES[target], *sizes)
    space, name, overload, *_ = [*target.removeprefix("torch.ops.").split("."), "", ""]
    if (space, name) == ("higher_order", "wrap_with_set_grad_enabled"):
        return lambda _, graph, *values: graph(*values)
    if space == "aten" and name in _CHECKS:
        return lambda *_, **__: None
    if space == "aten" and {name, name.removesuffix("_")} & _ALLOWED:
        overloads = getattr(torch.ops.aten, name)
        if overload in overloads.overloads():
            found: Callable[..., Any] = getattr(overloads, overload)
            return found
    why = why_refused(name if space == "aten" else f"{space}::{name}")
    raise ValueError(f"{target} is not supported: {'it branches on values' if name in _BRANCHES else why}")
