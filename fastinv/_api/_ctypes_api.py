"""The functions of fastinv.h with their signatures, and an owner for a plan's handle."""

import ctypes
import os
import weakref
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _kernels
from .._support._atomic import FilePath
from ._exporting import exported
from ._inverter import Inverter, engine_of

_SIGNATURES: dict[str, list[Any]] = {
    "api_version": [c_int],
    "error_text": [c_char_p, c_int],
    "plan_open": [c_int, c_char_p, c_void_p],
    "plan_read": [c_int, c_void_p, c_size_t, c_void_p],
    "plan_free": [None, c_void_p],
    "plan_inputs": [c_size_t, c_void_p],
    "plan_outputs": [c_size_t, c_void_p],
    "plan_dtype": [c_int, c_void_p],
    "plan_tol": [ctypes.POINTER(c_double), c_void_p],
    "plan_workspace_size": [c_size_t, c_void_p],
    "forward": [c_int, c_void_p, c_size_t, *[c_void_p] * 3],
    "closed_form": [c_int, c_void_p, c_size_t, *[c_void_p] * 5],
    "invert": [c_int, c_void_p, c_size_t, *[c_void_p] * 8],
    "run_workspace_size": [c_size_t, *[c_void_p] * 3],
    "run": [c_int, *[c_void_p] * 4, c_size_t],
    "control_workspace_size": [c_size_t, c_void_p, c_size_t],
    "control": [c_int, *[c_void_p] * 4, c_size_t],
}

library = ctypes.CDLL(_kernels.__file__)
for _name, _types in _SIGNATURES.items():
    _function = getattr(library, f"fastinv_{_name}")
    _function.restype, *_function.argtypes = _types


def _pointers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names.split()]


class PerRow(ctypes.Structure):
    """fastinv_per_row"""

    _fields_ = (("values", c_void_p), ("stride", c_size_t))


class _Sized(ctypes.Structure):
    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class Request(_Sized):
    """fastinv_request, with its size set."""

    _fields_ = (
        *((name, c_size_t) for name in ("size", "task", "n_rows")),
        ("targets", c_void_p),
        *((name, PerRow) for name in ("least", "most", "low", "high", "x0", "near")),
        *(("n_fixed", c_size_t), ("fixed_inputs", c_void_p), ("fixed", PerRow), ("time_limit", c_double)),
        *(("count", c_size_t), ("apart", c_double), ("n_paths", c_size_t), ("path_ends", c_void_p), ("noise", PerRow)),
        *_pointers("cost should_stop context"),
        ("prior", PerRow),
    )


class Answer(_Sized):
    """fastinv_answer, with its size set."""

    _fields_ = (
        ("size", c_size_t),
        *_pointers("x status trace residual cost x_std chi2 dof p_value noise covariance on_bound identifiable spikes"),
        *_pointers("bound below above mean quantiles draws ess log_evidence"),
    )


class ControlRequest(_Sized):
    """fastinv_control_request, with its size set."""

    _fields_ = (
        *((name, c_size_t) for name in ("size", "n_rows", "n_states", "horizon")),
        ("state", c_void_p),
        *((name, PerRow) for name in ("references", "known", "previous", "start_u", "start_y")),
        ("time_limit", c_double),
        *_pointers("should_stop context"),
    )


class ControlAnswer(_Sized):
    """fastinv_control_answer, with its size set."""

    _fields_ = (("size", c_size_t), *_pointers("u y status cost trace"))


class Plan:
    """An inverter's plan for arrays of `dtype`, or a plan's file. `handle` is valid while this object lives."""

    def __init__(self, source: Inverter | FilePath, dtype: DTypeLike = np.float64) -> None:
        handle = c_void_p()
        if isinstance(source, Inverter):
            stored = exported(engine_of(source), dtype, None)
            error = library.fastinv_plan_read(stored, len(stored), ctypes.byref(handle))
        else:
            error = library.fastinv_plan_open(os.fsencode(source), ctypes.byref(handle))
        if error:
            raise ValueError(f"cannot open {source}: {library.fastinv_error_text(error).decode()}")
        self.handle = handle.value
        weakref.finalize(self, library.fastinv_plan_free, self.handle)

    def workspace(self) -> NDArray[np.uint8]:
        """A new one. Calls that run at the same time each need their own."""
        return np.empty(library.fastinv_plan_workspace_size(self.handle), np.uint8)

    def __reduce__(self) -> str:
        raise TypeError("a handle belongs to one process; pass the inverter, or the plan's path")
