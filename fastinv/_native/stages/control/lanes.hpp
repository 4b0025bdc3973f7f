// The controller is written once, for a number type V: a double for one state, or a vector with a state in each lane.
// Both do the same operations in the same order, so a plan's bits do not depend on its batch.
#pragma once

#include "../../simd/columns.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> constexpr size_t states_in = sizeof(V) / sizeof(double);
// A bool, or a mask.
template <class V> using Which = decltype(V{} < V{});

using FASTINV_ISA::abs;
using FASTINV_ISA::any;
using FASTINV_ISA::fma;
using FASTINV_ISA::is_finite;
using FASTINV_ISA::sqrt;
FASTINV_INLINE double abs(double value) { return __builtin_fabs(value); }
FASTINV_INLINE double sqrt(double value) { return __builtin_sqrt(value); }
#if (defined(__FMA__) && defined(__AVX2__)) || defined(__aarch64__)
FASTINV_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
#endif
FASTINV_INLINE bool is_finite(double value) { return abs(value) < infinity; }
FASTINV_INLINE bool any(bool which) { return which; }
FASTINV_INLINE bool any(int which) { return which; }

template <class V> FASTINV_INLINE V all(double value) { return value - V{}; }
template <class V> FASTINV_INLINE V square(V value) { return value * value; }
template <class V> FASTINV_INLINE double &lane_of(V &value, size_t lane) {
    return reinterpret_cast<double *>(&value)[lane];
}

// How far a value lies outside its ends. It keeps a NaN.
template <class V> FASTINV_INLINE V excess(V value, V low, V high) { return max(V{}, max(low - value, value - high)); }

// A row of values for each step of the horizon.
template <class V> struct Steps {
    Steps(Arena &arena, size_t horizon, size_t width)
        : data(arena.take<V>(horizon * width)), width(width), size(horizon * width) {}

    V *operator[](size_t step) const { return data + step * width; }

    void clear() const {
        for (size_t i = 0; i < size; ++i) data[i] = V{};
    }

    // Leaves anything in `other`.
    void take(Which<V> chosen, Steps &other) {
        if constexpr (states_in<V> > 1)
            assign(chosen, other.data, size, data);
        else if (chosen)
            exchange(data, other.data);
    }

    V *data;
    const size_t width, size;
};

}  // namespace fastinv::FASTINV_ISA::control
