// Stands in for the core's simd/warp.hpp. In a sampler, the 32 threads of a warp are the lanes of its vectors, and all
// of them repeat whatever is scalar. In other kernels a vector has one lane.

#include "operations.hpp"

#define FASTINV_UNROLLED _Pragma("unroll")
#define FASTINV_CALLED __noinline__
#define __builtin_convertvector(value, Type) Type(value)

namespace fastinv::cuda {

template <class> constexpr size_t lanes = n_lane_threads;

FASTINV_INLINE size_t lane_thread() { return threadIdx.x % n_lane_threads; }
FASTINV_INLINE void sync_lanes() { __syncwarp(); }
template <class V> FASTINV_INLINE V lane_numbers() { return V(unsigned(lane_thread())); }

// A thread reads and writes its own lane.
template <class V> struct Stored {
    Stored(const Stored &) = delete;
    FASTINV_INLINE operator V() const { return items_[lane_thread()]; }
    FASTINV_INLINE V operator=(V value) { return items_[lane_thread()] = value; }
    FASTINV_INLINE V operator=(const Stored &other) { return *this = V(other); }

  private:
    V items_[n_lane_threads];
};

// All threads write the same value. They wait until all have read the old one, and until all have written.
template <class Number> struct Uniform {
    Uniform(const Uniform &) = default;
    FASTINV_INLINE operator Number() const { return value_; }
    FASTINV_INLINE Number operator=(Number value) {
        sync_lanes();
        value_ = value;
        sync_lanes();
        return value;
    }
    FASTINV_INLINE Number operator=(const Uniform &other) { return *this = other.value_; }
    FASTINV_INLINE Number operator+=(Number term) { return *this = value_ + term; }
    FASTINV_INLINE Number operator/=(Number divisor) { return *this = value_ / divisor; }

  private:
    Number value_;
};

// Templates cannot see through those two.
using fastinv::max, fastinv::min;
template <class V> FASTINV_INLINE V max(const Stored<V> &a, V b) { return max(V(a), b); }

template <class V> FASTINV_INLINE V lane_of(V value, size_t) { return value; }
template <class V> FASTINV_INLINE void set_lane(V &value, size_t, double to) { value = V(to); }
template <class V> FASTINV_INLINE V first_lane(V value) { return __shfl_sync(~0u, value, 0); }

// Every lane gets the same bits.
template <class V> FASTINV_INLINE double total_of(V value) {
    FASTINV_ALL(k, 5) value += __shfl_xor_sync(~0u, value, 1 << k);
    return value;
}

// A lane's NaN counts for nothing.
FASTINV_INLINE T largest_of(T value) {
    FASTINV_ALL(k, 5) value = fmax(value, __shfl_xor_sync(~0u, value, 1 << k));
    return value;
}

template <class> struct WordsFor {
    using Unsigned = uint32_t;
    using Signed = int32_t;
};

}  // namespace fastinv::cuda
