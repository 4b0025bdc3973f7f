// What some rows ask for. It only points at their values.
#pragma once

// The driver has no vector code, and borrows the arena of the path that every processor runs.
#define FASTINV_ISA portable
#include "../simd/memory.hpp"

namespace fastinv {

using portable::Arena;
using portable::infinity;
using portable::not_a_number;

inline const double *row_of(const fastinv_per_row &rows, size_t row) { return rows.values + row * rows.stride; }

struct Problem {
    size_t n_rows, target_bytes;
    const void *targets;
    fastinv_per_row least, most, low, high, stated_low, stated_high, x0, near, fixed, noise;
    bool may_leave_branch = false;  // because nobody chose `x0`

    static constexpr fastinv_per_row Problem::*arrays[] = {
        &Problem::least,       &Problem::most, &Problem::low,  &Problem::high,  &Problem::stated_low,
        &Problem::stated_high, &Problem::x0,   &Problem::near, &Problem::fixed, &Problem::noise};
    static constexpr size_t n_arrays = sizeof(arrays) / sizeof(*arrays);

    const char *target(size_t row) const { return static_cast<const char *>(targets) + row * target_bytes; }

    Problem slice(size_t first, size_t count) const {
        Problem part = *this;
        part.n_rows = count, part.targets = targets ? target(first) : nullptr;
        for (const auto array : arrays) (part.*array).values = row_of(this->*array, first);
        return part;
    }
};

}  // namespace fastinv
