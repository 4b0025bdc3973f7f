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

struct Trace {
    uint32_t steps;
    uint8_t stage, stop;
    uint16_t broken;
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
    long n_leaves, leaf_size, random_every, n_attempts, max_iter, patience;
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
    Trace *trace;
    long failure, is_checked;

    // A fit.
    Matrix deviations;
    const double *noise_floor, *whitening, *input_spread;
    double output_spread;
    long skips_nan;
    double *x_std, *chi2, *dof, *p_value, *noise, *covariance;
    uint8_t *on_bound, *identifiable;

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

}  // namespace fastinv::cuda
