# cython: boundscheck=False, wraparound=False
"""The singular value decomposition, through SciPy's LAPACK."""

import numpy as np

from scipy.linalg.cython_lapack cimport dgesdd, dgesvd

# LAPACK sizes its workspace in 32-bit integers, and overflows silently not far above this.
MAX_SVD_ENTRIES = 2**28


cdef int decompose(
    bint divide, char job, double[::1, :] a, double[::1] s, double[::1, :] u, double[::1, :] vt,
    double *work, int lwork, int *iwork,
) noexcept nogil:
    cdef int m = a.shape[0], n = a.shape[1], ldvt = vt.shape[0], info = 0
    if divide:
        dgesdd(&job, &m, &n, &a[0, 0], &m, &s[0], &u[0, 0], &m, &vt[0, 0], &ldvt, work, &lwork, iwork, &info)
    else:
        dgesvd(&job, &job, &m, &n, &a[0, 0], &m, &s[0], &u[0, 0], &m, &vt[0, 0], &ldvt, work, &lwork, &info)
    return info


def try_svd(matrix, bint full, str driver):
    """(u, s, vt) from "gesdd" or "gesvd", or None where it did not converge."""
    m, n = matrix.shape
    k = min(m, n)
    if not 0 < (max(m, n) ** 2 if full else m * n) <= MAX_SVD_ENTRIES:
        raise ValueError(f"the SVD of a {m} x {n} matrix needs more than the limit of {MAX_SVD_ENTRIES:,} entries")
    factors = np.empty((m, m if full else k), order="F"), np.empty(k), np.empty((n if full else k, n), order="F")
    cdef double[::1, :] a = np.array(matrix, np.float64, order="F"), u = factors[0], vt = factors[2]
    cdef double[::1] s = factors[1], work
    cdef int[::1] iwork = np.empty(8 * k, np.intc)
    cdef bint divide = driver == "gesdd"
    cdef char job = b"A" if full else b"S"
    cdef double wanted = 0
    cdef int info = decompose(divide, job, a, s, u, vt, &wanted, -1, &iwork[0])
    if info == 0:
        work = np.empty(int(wanted))
        with nogil:
            info = decompose(divide, job, a, s, u, vt, &work[0], work.shape[0], &iwork[0])
    if info < 0:
        raise ValueError(f"LAPACK's {driver} refused argument {-info}; the matrix may hold NaN")
    return None if info else factors
