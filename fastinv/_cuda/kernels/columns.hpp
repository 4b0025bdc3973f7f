// Stands in for the core's simd/columns.hpp and its arena, as scalar.hpp does for the rest of that folder.

#define __builtin_log log

namespace fastinv::cuda {

using std::clamp;

FASTINV_INLINE void copy(const T *source, size_t width, T *target) {
    for (size_t i = 0; i < width; ++i) target[i] = source[i];
}

FASTINV_INLINE void assign(bool is_chosen, const T *source, size_t width, T *target) {
    for (size_t i = 0; i < width; ++i) target[i] = is_chosen ? source[i] : target[i];
}

FASTINV_INLINE void add_multiple(T factor, const T *source, size_t width, T *target) {
    for (size_t i = 0; i < width; ++i) target[i] = fma(factor, source[i], target[i]);
}

// Hands out pieces of a thread's own array.
struct Arena {
    T *next;

    template <class Item> FASTINV_INLINE Item *take(size_t count) { return (next += count) - count; }
};

}  // namespace fastinv::cuda
