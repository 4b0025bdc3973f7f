# What the bridge uses of _native/core.h, _native/interface.hpp and _native/driver/job.h.
from libc.stdint cimport int16_t, int32_t, uint8_t
from libcpp.vector cimport vector


cdef extern from "_native/interface.hpp" nogil:
    cdef cppclass fastinv_row_tree:
        void measure(size_t, const double *, bint, double, double *) except +

    ctypedef struct fastinv_isa:
        const char *name
        fastinv_row_tree *(*make_row_tree)(size_t, size_t, const double *) except + nogil

    ctypedef struct fastinv_sweep:
        size_t n_rays, n_betas, stride
        const void *rays
        const double *betas
        const double *centre
        const double *origin
        void *norms

    cdef cppclass fastinv_network:
        size_t n_inputs, n_outputs, workspace_size
        void run(size_t, const void *, void *, void *)
        size_t sweep_size()
        void sweep(const fastinv_sweep &, void *)


cdef extern from "_native/driver/job.h" nogil:
    ctypedef enum fastinv_error:
        FASTINV_OK
        FASTINV_NO_MEMORY

    ctypedef enum fastinv_dtype:
        FASTINV_FLOAT32
        FASTINV_FLOAT64

    ctypedef enum fastinv_quantity:
        FASTINV_VALUES
        FASTINV_JACOBIANS

    ctypedef enum fastinv_task:
        FASTINV_SEVERAL
        FASTINV_FOLLOW
        FASTINV_FIT
        FASTINV_POSTERIOR

    enum:
        FASTINV_N_QUANTILES
        FASTINV_MOST_SAMPLED
        FASTINV_MOST_DRAWS
        FASTINV_LONGEST_HORIZON
        FASTINV_MOST_STEERED

    ctypedef enum fastinv_partial_run:
        pass

    ctypedef enum fastinv_effort:
        FASTINV_FULL

    ctypedef enum fastinv_planning:
        FASTINV_PLANNED
        FASTINV_POSTPONED
        FASTINV_PLANNER_FAILED

    ctypedef struct fastinv_lazy_plan
    ctypedef struct fastinv_control_plan
    ctypedef struct fastinv_trace

    ctypedef struct fastinv_activation:
        int kind
        double parameters[2]

    ctypedef struct fastinv_activation_info:
        const char *name
        const char *parameter_names[2]
        double defaults[2]

    ctypedef struct fastinv_shape:
        double low, high, lowest_at
        double bends[2]
        double kinks[2]
        bint starts_at_zero, has_pole, is_piecewise_linear, is_periodic, keeps_nonzero, fits_chain, is_link

    ctypedef struct fastinv_field:
        const double *values
        size_t size

    ctypedef struct fastinv_per_row:
        const double *values
        size_t stride

    ctypedef struct fastinv_proof:
        pass

    ctypedef struct fastinv_request:
        size_t task, n_rows
        const void *targets
        fastinv_per_row least, most, low, high, x0, near, fixed, noise
        size_t n_fixed, count, n_paths
        const size_t *fixed_inputs
        const size_t *path_ends
        double time_limit, apart
        int (*cost)(void *, size_t, const double *, double *, double *) noexcept nogil
        int (*should_stop)(void *) noexcept nogil
        void *context
        fastinv_per_row prior

    ctypedef struct fastinv_answer:
        void *x
        uint8_t *status
        fastinv_trace *trace
        double *residual
        double *cost
        double *x_std
        double *chi2
        double *dof
        double *p_value
        double *noise
        double *covariance
        uint8_t *on_bound
        uint8_t *identifiable
        uint8_t *spikes
        double *bound
        double *below
        double *above
        double *mean
        double *quantiles
        double *draws
        double *ess
        double *log_evidence

    ctypedef struct fastinv_control_request:
        size_t n_rows, n_states, horizon
        const double *state
        fastinv_per_row references, known, previous, start_u, start_y
        double time_limit
        int (*should_stop)(void *) noexcept nogil
        void *context

    ctypedef struct fastinv_control_answer:
        double *u
        double *y
        uint8_t *status
        double *cost
        fastinv_trace *trace

    ctypedef struct fastinv_local_inverses:
        size_t n_cells, width
        void *values
        uint8_t *grades

    ctypedef struct fastinv_job:
        const fastinv_local_inverses *inverses
        fastinv_request request
        fastinv_answer answer
        fastinv_per_row stated_low, stated_high
        int near_is_float32
        const uint8_t *fixed_are_float32
        fastinv_partial_run partial_run
        int only_proves
        fastinv_effort first_effort, last_effort
        size_t block_rows, fit_starts
        int16_t *layer
        double *distance
        size_t *n_done
        fastinv_proof *proof
        fastinv_proof *bound_proof
        double bound_to_prove
        void (*explain)(void *, const char *, const char *, const char *, const char *) noexcept nogil
        size_t (*count_threads)(void *) noexcept nogil
        fastinv_planning (*planner)(void *, int, size_t, const fastinv_field **, size_t *) noexcept nogil

    const fastinv_isa *fastinv_isa_at(size_t)
    const fastinv_activation_info *fastinv_activation_at(size_t)
    bint fastinv_activation_shape(const fastinv_activation &, fastinv_shape &)
    fastinv_error fastinv_network_read(
        const fastinv_isa *, size_t, const fastinv_field *, fastinv_dtype, fastinv_quantity, fastinv_network **
    )
    fastinv_error fastinv_lazy_plan_create(const fastinv_network *, const fastinv_field *, size_t, fastinv_lazy_plan **)
    void fastinv_lazy_plan_free(fastinv_lazy_plan *)
    fastinv_error fastinv_job_run(const fastinv_lazy_plan *, const fastinv_job *)
    fastinv_error fastinv_control_plan_create(
        const fastinv_network *, const fastinv_field *, size_t, fastinv_control_plan **, size_t *
    )
    void fastinv_control_plan_free(fastinv_control_plan *)
    fastinv_error fastinv_control_plan_run(
        const fastinv_control_plan *, const fastinv_control_request *, const fastinv_control_answer *
    )


cdef extern from "_native/driver/proof_log.hpp" namespace "fastinv" nogil:
    cdef struct RecordedChoice:
        pass

    cdef cppclass ProofLog:
        vector[double] rows, whole
        vector[RecordedChoice] choices
        size_t n_boxes
        bint has_slopes
        void prepare() except +
        bint lacks_memory()
