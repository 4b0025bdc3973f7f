# The functions of fastinv.h, for `cimport`. They are pointers that this module fills, so nothing needs linking.
from libc.stdint cimport uint8_t

ctypedef void fastinv_plan

cdef int (*api_version)() noexcept nogil
cdef const char *(*error_text)(int error) noexcept nogil
cdef int (*plan_open)(const char *path, fastinv_plan **plan) noexcept nogil
cdef int (*plan_read)(const void *bytes, size_t size, fastinv_plan **plan) noexcept nogil
cdef void (*plan_free)(fastinv_plan *plan) noexcept nogil
cdef size_t (*plan_inputs)(const fastinv_plan *plan) noexcept nogil
cdef size_t (*plan_outputs)(const fastinv_plan *plan) noexcept nogil
cdef int (*plan_dtype)(const fastinv_plan *plan) noexcept nogil
cdef const double *(*plan_tol)(const fastinv_plan *plan) noexcept nogil
cdef size_t (*plan_workspace_size)(const fastinv_plan *plan) noexcept nogil
cdef int (*forward)(const fastinv_plan *plan, size_t n_rows, const void *x, void *y, void *workspace) noexcept nogil
cdef int (*closed_form)(
    const fastinv_plan *plan, size_t n_rows, const void *targets,
    void *x, uint8_t *status, double *residual, void *workspace,
) noexcept nogil
cdef int (*invert)(
    const fastinv_plan *plan, size_t n_rows, const void *targets, const double *x0, const double *low,
    const double *high, void *x, uint8_t *status, double *residual, void *workspace,
) noexcept nogil
# The request and the answer are fastinv.h's structs.
cdef size_t (*run_workspace_size)(const fastinv_plan *plan, const void *request, const void *answer) noexcept nogil
cdef int (*run)(
    const fastinv_plan *plan, const void *request, const void *answer, void *workspace, size_t workspace_size,
) noexcept nogil
cdef size_t (*control_workspace_size)(const fastinv_plan *plan, size_t n_rows) noexcept nogil
cdef int (*control)(
    const fastinv_plan *plan, const void *request, const void *answer, void *workspace, size_t workspace_size,
) noexcept nogil
