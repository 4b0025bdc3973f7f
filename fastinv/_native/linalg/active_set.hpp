// One round of an active-set method for a step that must stay in a box.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

// Clips the free entries of `solution` into `change`, and holds those that a bound stopped. `is_free` holds ones and
// zeros. Returns the lanes in which some entry was stopped.
template <class T>
Mask<T> hold_at_bounds(const Vec<T> *solution, const Vec<T> *low, const Vec<T> *high, size_t n, Vec<T> *is_free,
                       Vec<T> *change) {
    using V = Vec<T>;
    Mask<T> stopped{};
    for (size_t i = 0; i < n; ++i) {
        const V inside = clip(solution[i], low[i], high[i]);
        change[i] = is_free[i] > 0 ? inside : change[i];
        const V still_free = inside == solution[i] ? is_free[i] : V{};
        stopped |= still_free != is_free[i];
        is_free[i] = still_free;
    }
    return stopped;
}

}  // namespace fastinv::FASTINV_ISA
