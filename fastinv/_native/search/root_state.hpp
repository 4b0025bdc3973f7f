// The state of a column of the solver's attempts. Every field is a vector, so moving an attempt is moving a lane.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

// An input's unit where only its box tells it: a uniform distribution's deviation is its width over the root of 12.
template <class T> FASTINV_INLINE Vec<T> unit_of_box(Vec<T> low, Vec<T> high) {
    const Vec<T> deviation = (high - low) * T(0.288675);
    return is_finite(deviation) & (deviation > 0) ? deviation : splat<T>(1);
}

template <class T> struct RootState {
    using V = Vec<T>;

    struct Progress {
        V job, most_steps, radius, steps{};
        V best_cost = splat<T>(infinity);
        V mark = splat<T>(infinity), idle{};  // `idle` steps have passed since the best cost fell well below `mark`
        V last_cost{}, predicted_cost{}, last_length{};  // of the step that led here
    };

    static size_t width(size_t m, size_t n, bool own_box) {
        return sizeof(Progress) / sizeof(V) + 3 * m + (own_box ? 4 : 2) * n;
    }

    // `shared_box` is null where each attempt has its own.
    RootState(V *column, size_t m, size_t n, V *shared_box)
        : point(column),
          best(point + n),
          aim_low(best + n),
          aim_high(aim_low + m),
          slack(aim_high + m),
          progress(*reinterpret_cast<Progress *>(slack + m)),
          low(shared_box ? shared_box : reinterpret_cast<V *>(&progress + 1)),
          high(low + n) {}

    // The lanes whose point may be an answer, if it meets the aim.
    Mask<T> is_admissible() const { return Mask<T>{} - 1; }

    V *const point, *const best;
    V *const aim_low, *const aim_high, *const slack;
    Progress &progress;
    V *const low, *const high;
};

}  // namespace fastinv::FASTINV_ISA
