"""Inverts without the GIL. Build it with `cythonize -i from_cython.pyx`."""

import numpy as np

from fastinv cimport capi
from libc.stdint cimport uint8_t


def invert(plan, const double[:, ::1] targets):
    """`plan` is a float64 fastinv.capi.Plan, with as many outputs as `targets` has columns."""
    cdef const capi.fastinv_plan *handle = <capi.fastinv_plan *><size_t>plan.handle
    cdef size_t n_rows = len(targets)
    cdef double[:, ::1] x = np.empty((n_rows, capi.plan_inputs(handle)))
    cdef uint8_t[::1] status = np.empty(n_rows, np.uint8), workspace = plan.workspace()
    with nogil:
        error = capi.invert(handle, n_rows, &targets[0, 0], NULL, NULL, NULL, &x[0, 0], &status[0], NULL, &workspace[0])
    if error:
        raise ValueError(capi.error_text(error).decode())
    return np.asarray(x), np.asarray(status)
