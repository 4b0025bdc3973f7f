# The declarations of include/fastinv.h.
from libc.stdint cimport int16_t, uint8_t


cdef extern from "fastinv.h" nogil:
    ctypedef enum fastinv_error:
        FASTINV_OK
        FASTINV_BAD_ARGUMENT
        FASTINV_NO_MEMORY

    ctypedef enum fastinv_dtype:
        FASTINV_FLOAT32
        FASTINV_FLOAT64

    ctypedef enum fastinv_quantity:
        FASTINV_VALUES
        FASTINV_JACOBIANS

    ctypedef struct fastinv_isa
    ctypedef struct fastinv_network
    ctypedef struct fastinv_stage

    ctypedef struct fastinv_activation:
        int kind
        double parameters[2]

    ctypedef struct fastinv_activation_info:
        const char *name
        const char *parameter_names[2]
        double defaults[2]

    ctypedef struct fastinv_layer:
        size_t n_in, n_out
        const double *weights
        const double *bias
        fastinv_activation activation

    ctypedef struct fastinv_scaling:
        const double *offset
        const double *scale

    ctypedef struct fastinv_network_spec:
        size_t n_layers
        const fastinv_layer *layers
        fastinv_scaling input, output

    ctypedef struct fastinv_goal:
        fastinv_dtype dtype
        const fastinv_network *network
        const double *tol

    ctypedef struct fastinv_batch:
        size_t n_rows
        const void *targets
        void *x
        uint8_t *status
        double *residual
        int16_t *layer

    ctypedef struct fastinv_inverse_step:
        fastinv_layer affine
        int layer

    const fastinv_isa *fastinv_isa_at(size_t)
    const char *fastinv_isa_name(const fastinv_isa *)
    const fastinv_activation_info *fastinv_activation_at(size_t)
    fastinv_error fastinv_activation_range(const fastinv_activation *, double *, double *)

    fastinv_error fastinv_network_create(
        const fastinv_isa *, const fastinv_network_spec *, fastinv_dtype, fastinv_quantity, fastinv_network **
    )
    void fastinv_network_free(fastinv_network *)
    size_t fastinv_network_workspace_size(const fastinv_network *)
    void fastinv_network_run(const fastinv_network *, size_t, const void *, void *, void *)

    fastinv_error fastinv_closed_form_create(
        const fastinv_goal *, size_t, const fastinv_inverse_step *, fastinv_stage **
    )
    void fastinv_stage_free(fastinv_stage *)
    size_t fastinv_stage_workspace_size(const fastinv_stage *)
    void fastinv_stage_run(const fastinv_stage *, const fastinv_batch *, void *)
