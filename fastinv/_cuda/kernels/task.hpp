// A task is the work on one row, told as turns between passes through the network. A driver makes the passes.
//
// `begin` and `advance` return what is needed next. A pass reads `point`, and fills `values` and perhaps `jacobian`.
// Every array is a member, so a fused kernel keeps a task in its thread, and a staged one in the device's memory.

#include "../../_native/search/head.hpp"
#include "job.hpp"

namespace fastinv::cuda {

enum class Next { row, pass, advance };

struct Evaluation {
    T point[Own], values[M], jacobian[has_jacobian ? M * Own : 1], scratch[has_jacobian ? M + 2 * Own : M];
    unsigned item;
    bool is_idle;  // with sharers: it has no row, and only keeps its warp company

    // From the sums before the links to the outputs, or else to the space in which the solver compares them.
    FASTINV_INLINE void apply_heads(bool gives_outputs) {
        each_head([&](const fastinv_activation &link, int first, int size) {
            Head<T>(link, size, Own, gives_outputs)
                .transform(values + first, has_jacobian ? jacobian + first * Own : nullptr, scratch);
        });
    }
};

FASTINV_INLINE double inner_input(const Job &job, double x, int i) {
    return (x - job.input_offset[i]) / job.input_scale[i];
}

FASTINV_INLINE double inner_output(const Job &job, double y, int o) {
    return (y - job.output_offset[o]) / job.output_scale[o];
}

FASTINV_INLINE double outer_output(const Job &job, double value, int o) {
    return fma(value, job.output_scale[o], job.output_offset[o]);
}

// The rule of the core's `Goal::tol_at`.
FASTINV_INLINE double tol_of(const Job &job, double least, double most, int o) {
    const double origin = job.tol_origin[o];
    return clip(job.tol_share[o] * abs(clip(origin, least, most) - origin), job.tol[o], job.widest_tol[o]);
}

// `weights` has a row for each key: a weight for each value, and a bias.
template <int Keys> FASTINV_INLINE void project(const T *weights, const T *values, T *keys) {
    FASTINV_ALL(k, Keys) keys[k] = weights[k * (M + 1) + M];
    FASTINV_OUTPUTS(o) FASTINV_ALL(k, Keys) keys[k] = fma(weights[k * (M + 1) + o], values[o], keys[k]);
}

FASTINV_INLINE bool holds_a_number(double low, double high) {
    return low <= high && low < infinity && high > -infinity;
}

// The nearest T in the row's box, or the nearest of all where that holds none. NaN stays.
FASTINV_INLINE T confined(const Job &job, long row, int i, double x) {
    const double low = job.low(row, i), high = job.high(row, i);
    const T nearest = T(clip(x, low, high));
    if (!(nearest < low || nearest > high)) return nearest;
    const T inward = nextafter(nearest, T(nearest < low ? infinity : -infinity));
    return inward < low || inward > high ? nearest : inward;
}

}  // namespace fastinv::cuda
