// What the core takes from the standard library, which NVRTC does not have. All ranges are short.

namespace fastinv::std {

using ::erfc, ::exp, ::floor, ::log, ::pow, ::sqrt, ::tgamma, fastinv::abs, fastinv::clamp;

template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T max(T a, T b) { return a < b ? b : a; }
FASTINV_INLINE double fmin(double a, double b) { return ::fmin(a, b); }
FASTINV_INLINE double fmax(double a, double b) { return ::fmax(a, b); }
FASTINV_INLINE bool isnan(double x) { return x != x; }
FASTINV_INLINE bool isinf(double x) { return abs(x) == infinity; }
FASTINV_INLINE bool isfinite(double x) { return is_finite(x); }
FASTINV_INLINE void memcpy(void *to, const void *from, size_t size) { ::memcpy(to, from, size); }

template <class Item> void copy_n(const Item *from, size_t count, Item *to) {
    for (size_t k = 0; k < count; ++k) to[k] = from[k];
}

template <class Item, class Value> void fill_n(Item *to, size_t count, Value value) {
    for (size_t k = 0; k < count; ++k) to[k] = value;
}

template <class Item> void iota(Item *first, Item *end, int value) {
    while (first < end) *first++ = value++;
}

template <class Item, class Value> size_t count(const Item *first, const Item *end, Value value) {
    size_t found = 0;
    while (first < end) found += *first++ == value;
    return found;
}

template <class Item> void rotate(Item *first, Item *middle, Item *end) {
    for (; middle < end; ++first, ++middle) {
        const Item moved = *middle;
        for (Item *at = middle; at > first; --at) *at = at[-1];
        *first = moved;
    }
}

template <class Item, class IsLess> Item *min_element(Item *first, Item *end, IsLess is_less) {
    Item *least = first;
    while (++first < end) least = is_less(*first, *least) ? first : least;
    return least;
}

// Shell's method.
template <class Item, class IsLess> void sort(Item *first, Item *end, IsLess is_less) {
    for (size_t gap = end - first; gap > 1;) {
        gap = gap / 3 + 1;
        for (Item *next = first + gap; next < end; ++next) {
            const Item moved = *next;
            Item *at = next;
            for (; at >= first + gap && is_less(moved, at[-gap]); at -= gap) *at = at[-gap];
            *at = moved;
        }
    }
}

}  // namespace fastinv::std
