// How the threads of a block divide their work.
//
// In a tiled kernel, all threads make the passes. Mostly, each also holds a task. But a row with many inputs has
// `n_sharers` neighbouring threads, and a block then holds only `tile_rows` rows. Each keeps a share of the inputs,
// with their columns of the Jacobian, and repeats all work on the outputs. Other kernels are the case of one row, and
// one sharer.

namespace fastinv::cuda {

// The inputs that one thread keeps. Those from N on are padding: zero, held, and of no effect.
constexpr int Own = (N + n_sharers - 1) / n_sharers;

FASTINV_INLINE int sharer() { return threadIdx.x % n_sharers; }
FASTINV_INLINE int input_at(int own) { return own * n_sharers + sharer(); }
FASTINV_INLINE bool is_input(int own) { return N % n_sharers == 0 || input_at(own) < N; }

// With sharers, a warp's rows take their steps together, as the lanes of a column do on the CPU. `any` and `total` are
// only for that, since they are many times quicker when the whole warp takes part.
FASTINV_INLINE bool any(bool mask) { return n_sharers > 1 ? __any_sync(~0u, mask) : mask; }

// Over a row's sharers, which all get the same bits.
template <class Number> FASTINV_INLINE Number total(Number term) {
#pragma unroll
    for (int apart = 1; apart < n_sharers; apart *= 2) term += __shfl_xor_sync(~0u, term, apart);
    return term;
}

// The same, wherever the warp's other rows may be.
FASTINV_INLINE unsigned own_total(unsigned term) {
    const unsigned sharers = (~0u >> (32 - n_sharers)) << (threadIdx.x % 32 - sharer());
#pragma unroll
    for (int apart = 1; apart < n_sharers; apart *= 2) term += __shfl_xor_sync(sharers, term, apart);
    return term;
}

FASTINV_INLINE bool any_sharer(bool holds) { return own_total(holds); }

// The core's, for sums over a row's inputs.
FASTINV_INLINE T dot(const T *a, const T *b, size_t width) {
    T sum = 0;
    for (size_t i = 0; i < width; ++i) sum = fma(a[i], b[i], sum);
    return total(sum);
}

}  // namespace fastinv::cuda
