// The one argument of every kernel. _job.py reads this struct, so each field takes 8 bytes or is a `Matrix`.

namespace fastinv::cuda {

// One of the caller's arrays, where it lies. Strides are in items, and 0 shares a row or a column.
struct Matrix {
    const void *data;
    long row_stride, column_stride, is_float32;

    FASTINV_INLINE double operator()(long row, int column) const {
        const long at = row * row_stride + column * column_stride;
        return is_float32 ? widened(static_cast<const float *>(data)[at]) : static_cast<const double *>(data)[at];
    }

    // CuPy compiles with -ftz, under which a conversion would turn a subnormal number into zero.
    static FASTINV_INLINE double widened(float value) {
        return value != 0 ? value : copysign((__float_as_uint(value) & 0x7fffff) * 0x1p-149, double(value));
    }
};

struct Job {
    // The network. `offset + scale * value` is in the user's units.
    const T *weights;
    const int *positions;
    const double *input_offset, *input_scale, *output_offset, *output_scale;

    // What the rows ask for. A point is a range with equal ends.
    Matrix least, most, low, high, inputs;
    const double *tol, *tol_share, *tol_origin, *widest_tol, *margin, *margin_origin, *margin_share;

    // A search, and its table of starts. `metrics` and `passes` may be null.
    const T *output_weights, *typical_outputs, *to_keys, *planes, *entry_keys, *metrics, *entries, *passes;
    long n_leaves, leaf_size, random_every, max_iter, patience;
    double radius;

    // The solver's later turns. `winners` has a turn for each listed row, and the others hold each item's result.
    long first_turn;
    double restart_threshold;
    unsigned *winners, *steps;
    T *costs, *candidates;
    T *nearest, *nearest_costs;  // for each row, the best of those turns; null unless a descent will start there

    // The closest points. `rivals` has each listed row's least cost, and `n_agreed` the descents that ended there.
    const T *boundary_points, *boundary_values, *rounding;
    long n_on_boundary, group_size, seed, has_box_units, most_steps, quorum;
    double precision, dead_zone, same_distance;
    T *rivals;
    unsigned *n_agreed;

    // The local inverses.
    const T *inverses, *per_tol;
    const uint8_t *grades;
    long reach;

    // The answers. `failure` is the status of a row that the closed form or the check fails.
    T *x, *y;
    uint8_t *status;
    int16_t *layer;
    double *residual;
    fastinv_trace *trace;
    long failure, is_checked;

    // A fit's likelihood, and its priors. Their forms are of the standardised inputs, with the length 1.
    const double *measured, *channel_weights, *noise_floor, *relative_share, *relative_floor;
    long weight_stride, is_scaled;
    const T *law_share, *law_floor, *law_variance, *prior_forms;
    const fastinv_prior *priors;
    const double *prior_lengths, *prior_centres;
    Matrix prior_values, deviations;

    // Its local fits. Each row has `width` points, which they replace by their ends.
    double *points, *fit_costs, *covariances, *unseen, *prior_gains, *curvatures, *blurs, *strongest;
    long width;
    uint8_t *uncertified;

    // Its rows: see fit_rows.hpp.
    const size_t *prior_inputs, *level_starts;
    const float *draw_points, *draw_keys;
    const double *projection, *shift, *spreads, *expected;
    double *keys, *own_weights, *own_low, *own_high, *ends, *end_costs;
    double output_spread, log_whitening_gain, projection_blur;
    long per_cell, n_done, first_attempt, planned_starts, has_fitted, n_draws;
    long has_restarts, units_are_guessed, skips_nan, has_forms;
    unsigned *next_wave;
    fastinv_sampling *samplings;
    void *workspace;
    long capacity, workspace_stride;

    // Its answers.
    double *x_std, *below, *above, *cost, *chi2, *dof, *p_value, *noise, *covariance;
    uint8_t *on_bound, *identifiable;
    double *mean, *quantiles, *draws, *ess, *log_evidence;

    // A sweep.
    const double *betas, *centre, *origin;
    long n_rays;

    // The work comes in items. They are the rows, or else they go round and round a list of rows.
    long n_items, n_listed;
    const unsigned *listed;

    // The driver's own.
    unsigned *counter;
    const unsigned *active;
    unsigned *next_active;
    void *tasks;
    T *arena;
    long n_active, stride;

    FASTINV_INLINE long row_of(long item) const { return listed ? listed[unsigned(item) % unsigned(n_listed)] : item; }
};

#define FASTINV_KERNEL extern "C" __global__ void

// A thread for each.
template <class Body> FASTINV_INLINE void each_item(long count, Body body) {
    const long n_threads = long(gridDim.x) * blockDim.x;
    for (long item = long(blockIdx.x) * blockDim.x + threadIdx.x; item < count; item += n_threads) body(item);
}

}  // namespace fastinv::cuda
