"""Discrete Fourier transforms, as products with constant matrices."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._support._arrays import Array
from .._layers import require_weight_count
from ._complex import ON_COMPLEX, as_complex, by_parts, complex_of, conjugate
from ._elementwise import scale
from ._linear import dense
from ._scatter import overwrite
from ._tensor import Value, concatenate, elements_of, pad, rearrange

# Up to this many weights a transform is one matrix, whose interval bounds are tighter than those of two in a row.
_FEW_WEIGHTS = 2**16

_times = ON_COMPLEX["multiply"]


def _roots(rows: Array, columns: Array, n: int) -> Array:
    roots = np.exp(-2j * np.pi * (np.outer(rows, columns) % n) / n)
    for part in (roots.real, roots.imag):
        part[np.abs(part) < 1e-15] = 0
    return np.asarray(roots)


def _resized(z: Value, n: int) -> Value:
    """Cut or padded with zeros along the last axis."""
    return by_parts(pad, z, [(0, 0)] * (z.ndim - 1) + [(0, n - z.shape[-1])])


def _transformed(z: Value, n: int, n_kept: int, n_parts: int = 2) -> Value:
    """The first frequencies of rows that zeros make n long. With one part, the imaginary one may be wrong."""
    joined = concatenate([z.real, z.imag], 1)
    used = np.flatnonzero((elements_of(joined).varies | (elements_of(joined).shift != 0)).any(axis=0))
    a = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    if (n_weights := n_parts * n_kept * len(used)) > max(_FEW_WEIGHTS, 8 * n * (a + n // a)):
        # Cooley and Tukey's step: transforms of length a, twiddle factors, and transforms of length b.
        b = n // a
        inner = _transformed(_resized(z, n).reshape(-1, a, b).transpose(0, 2, 1).reshape(-1, a), a, a)
        turned = _times(inner.reshape(-1, b, a), _roots(np.arange(b), np.arange(a), n))
        outer = _transformed(turned.transpose(0, 2, 1).reshape(-1, b), b, count := -(-n_kept // a), n_parts)
        return outer.reshape(-1, a, count).transpose(0, 2, 1).reshape(-1, a * count)[:, :n_kept]
    require_weight_count(n_weights)
    roots = _roots(np.arange(n_kept), used % z.shape[1], n) * np.where(used < z.shape[1], 1, 1j)
    matrix, result = np.vstack([roots.real, roots.imag][:n_parts]), np.zeros((z.shape[0], 2 * n_kept))
    if len(rows := np.flatnonzero(matrix.any(axis=1))):
        result = overwrite(
            result, np.arange(result.size).reshape(result.shape)[:, rows], dense(joined[:, used], matrix[rows])
        )
    return complex_of(result[:, :n_kept], result[:, n_kept:])


def _swapped(z: Value, axis: int) -> Value:
    return by_parts(lambda part: rearrange([part], lambda at: at.swapaxes(axis, -1)), as_complex(z))


def _along(z: Value, axis: int, n: int, n_kept: int, n_parts: int = 2) -> Value:
    rows = _swapped(z, axis)[..., :n]
    result = _transformed(rows.reshape(-1, rows.shape[-1]), n, n_kept, n_parts)
    return _swapped(result.reshape(*rows.shape[:-1], n_kept), axis)


def _fft(z: Value, axes: Sequence[int], sizes: Sequence[int]) -> Value:
    for axis, n in zip(axes, sizes, strict=True):
        z = _along(z, axis, n, n)
    return z


def _irfft(z: Value, axes: Sequence[int], sizes: Sequence[int]) -> Value:
    """Each frequency also stands for its mirror image, except the lowest and the highest of an even length."""
    n = sizes[-1]
    half = _swapped(_fft(conjugate(z), axes[:-1], sizes[:-1]), axes[-1])[..., : n // 2 + 1]
    doubled = _times(half, np.where(2 * np.arange(half.shape[-1]) % n == 0, 1.0, 2.0))
    return _along(_swapped(doubled, axes[-1]), axes[-1], n, n, n_parts=1).real


def fourier(kind: str, x: Value, axes: Sequence[int], sizes: Sequence[int], exponent: float) -> Value:
    """NumPy's `fftn`, `ifftn`, `rfftn` or `irfftn`, over the number of points to this power."""
    z, factor = as_complex(x), math.prod(sizes) ** -exponent
    if kind == "irfft":
        return scale(_irfft(z, axes, sizes), factor)
    if kind == "rfft":
        z, axes, sizes = _along(z, axes[-1], sizes[-1], sizes[-1] // 2 + 1), axes[:-1], sizes[:-1]
    return _times(conjugate(_fft(conjugate(z), axes, sizes)) if kind == "ifft" else _fft(z, axes, sizes), factor)


def _as_numpy_s(name: str, a: Value, s: Any = None, axes: Any = None, norm: str | None = None) -> Value:
    axes = list(range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes)
    own = [a.shape[axis] for axis in axes]
    own[-1] = 2 * (own[-1] - 1) if name == "irfft" else own[-1]
    sizes = own if s is None else [size if given is None else given for size, given in zip(own, s, strict=True)]
    exponent = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}[norm or "backward"]
    return fourier(name, a, axes, sizes, 1 - exponent if name[0] == "i" else exponent)


def _numpy_forms(name: str) -> dict[Any, Any]:
    return {
        getattr(np.fft, name): lambda a, n=None, axis=-1, norm=None: _as_numpy_s(name, a, [n], [axis], norm),
        getattr(np.fft, f"{name}2"): lambda a, s=None, axes=(-2, -1), norm=None: _as_numpy_s(name, a, s, axes, norm),
        getattr(np.fft, f"{name}n"): partial(_as_numpy_s, name),
    }


_KINDS = ("fft", "ifft", "rfft", "irfft")
NUMPY_TRANSFORMS = {function: rule for name in _KINDS for function, rule in _numpy_forms(name).items()}
