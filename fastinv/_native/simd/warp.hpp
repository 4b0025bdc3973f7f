// What lets code for the lanes of a vector run on the threads of a GPU, where a thread holds one lane of each vector.
// Here one thread holds them all, so most of this does nothing. _cuda/kernels/warp.hpp is its counterpart.
#pragma once

#include "columns.hpp"

// Before a short loop whose arrays must stay in registers.
#define FASTINV_UNROLLED _Pragma("GCC unroll 16")
// Before a long function with many callers. A GPU's compiler would take minutes to copy it into each.
#define FASTINV_CALLED

namespace fastinv::FASTINV_ISA {

// In memory: a vector, and a number that is the same for all lanes.
template <class T> using Stored = Vec<T>;
template <class T> using Uniform = T;

// The threads that share a vector.
constexpr size_t n_lane_threads = 1;
// Stands between writing vectors and reading their lanes one by one, and back.
inline void sync_lanes() {}

// Of the lanes that this thread holds.
template <class V> FASTINV_INLINE Element<V> lane_of(V values, size_t lane) { return values[lane]; }
template <class V> FASTINV_INLINE void set_lane(V &values, size_t lane, double value) {
    values[lane] = Element<V>(value);
}

template <class V> FASTINV_INLINE Element<V> first_lane(V values) { return values[0]; }

template <class V> double total_of(V values) {
    double total = 0;
    for (size_t lane = 0; lane < lanes<Element<V>>; ++lane) total += values[lane];
    return total;
}

template <class V> Element<V> largest_of(V values) {
    Element<V> most = values[0];
    for (size_t lane = 1; lane < lanes<Element<V>>; ++lane) most = max<Element<V>>(values[lane], most);
    return most;
}

// One of 32 bits for each lane.
template <class T> struct WordsFor;
template <> struct WordsFor<float> {
    typedef uint32_t Unsigned __attribute__((vector_size(vector_bytes)));
    typedef int32_t Signed __attribute__((vector_size(vector_bytes)));
};
template <> struct WordsFor<double> {
    typedef uint32_t Unsigned __attribute__((vector_size(vector_bytes / 2)));
    typedef int32_t Signed __attribute__((vector_size(vector_bytes / 2)));
};

}  // namespace fastinv::FASTINV_ISA
