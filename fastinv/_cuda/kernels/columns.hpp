// Stands in for the core's simd/columns.hpp and simd/memory.hpp, as scalar.hpp does for the rest of that folder.

#include "standard.hpp"
#include "team.hpp"

namespace fastinv {

struct Interrupt {
    FASTINV_INLINE bool operator()() const { return false; }
    FASTINV_INLINE bool has_happened() const { return false; }
};

// Hands out pieces of a thread's own array, or of a workspace. With a null one, it measures them.
struct Arena {
    void *const memory;
    const size_t alignment = 1;
    size_t taken = 0;
    static constexpr Interrupt interrupted{};

    template <class Item> FASTINV_INLINE Item *take(size_t count) {
        Item *const piece = reinterpret_cast<Item *>(static_cast<char *>(memory) + taken);
        taken += ceil_div(count * sizeof(Item), alignment) * alignment;
        return piece;
    }
};

// Of the pieces of a workspace. A kernel gives its size as a count of these.
constexpr size_t cache_line = 128;

// It does not own its items.
template <class Item> struct Array {
    Array() = default;
    Array(const Item *items, size_t count) : items_(items), count_(count) {}
    size_t size() const { return count_; }
    const Item &operator[](size_t i) const { return items_[i]; }

  private:
    const Item *items_;
    size_t count_;
};

template <class Item> FASTINV_INLINE void exchange(Item &a, Item &b) {
    const Item kept = a;
    a = b;
    b = kept;
}

// As in driver/problem.hpp.
FASTINV_INLINE const double *row_of(const fastinv_per_row &rows, size_t row) { return rows.values + row * rows.stride; }

namespace cuda {

template <class V> FASTINV_INLINE void copy(const V *source, size_t width, V *target) {
    for (size_t i = 0; i < width; ++i) target[i] = source[i];
}

template <class V> FASTINV_INLINE void assign(bool is_chosen, const V *source, size_t width, V *target) {
    for (size_t i = 0; i < width; ++i) target[i] = is_chosen ? source[i] : target[i];
}

FASTINV_INLINE void add_multiple(T factor, const T *source, size_t width, T *target) {
    for (size_t i = 0; i < width; ++i) target[i] = fma(factor, source[i], target[i]);
}

FASTINV_INLINE bool all_finite(const T *values, size_t width) {
    T poison = 0;
    for (size_t i = 0; i < width; ++i) poison += values[i] - values[i];
    return poison == 0;
}

}  // namespace cuda
}  // namespace fastinv
