// What some rows ask for. It only points at their values.
#pragma once

// The driver has no vector code, and borrows the arena of the path that every processor runs.
#define FASTINV_ISA portable
#include "../plan/settings.hpp"
#include "../simd/memory.hpp"

namespace fastinv {

using portable::Arena;
using portable::infinity;
using portable::not_a_number;

inline const double *row_of(const fastinv_per_row &rows, size_t row) { return rows.values + row * rows.stride; }

// A row's own values, or else the ones that the plan has for all rows.
inline const double *row_or(const fastinv_per_row &rows, size_t row, const Values &shared) {
    return rows.values ? row_of(rows, row) : shared.data();
}

// The least and the most that a row of a problem or a batch asks of an output.
template <class Rows>
std::pair<double, double> ends_of(const Settings &settings, const Rows &rows, size_t row, size_t o) {
    if (!rows.targets) return {row_of(rows.least, row)[o], row_of(rows.most, row)[o]};
    const size_t k = row * settings.m_asked() + o;
    const double target = settings.dtype == FASTINV_FLOAT32 ? static_cast<const float *>(rows.targets)[k]
                                                            : static_cast<const double *>(rows.targets)[k];
    return {target, target};
}

inline const Values &widest_tol(const Settings &settings) {
    return settings.widest_tol.empty() ? settings.tol : settings.widest_tol;
}

struct Problem {
    size_t n_rows, target_bytes;
    const void *targets;
    fastinv_per_row least, most, low, high, stated_low, stated_high, x0, near, fixed, noise, prior;
    fastinv_per_row prior_share{};  // as in fastinv_fit
    bool may_leave_branch = false;  // because nobody chose `x0`

    static constexpr fastinv_per_row Problem::*arrays[] = {
        &Problem::least, &Problem::most, &Problem::low,   &Problem::high,  &Problem::stated_low, &Problem::stated_high,
        &Problem::x0,    &Problem::near, &Problem::fixed, &Problem::noise, &Problem::prior,      &Problem::prior_share};
    static constexpr size_t n_arrays = sizeof(arrays) / sizeof(*arrays);

    const char *target(size_t row) const { return static_cast<const char *>(targets) + row * target_bytes; }

    Problem slice(size_t first, size_t count) const {
        Problem part = *this;
        part.n_rows = count;
        part.targets = targets ? target(first) : nullptr;
        for (const auto array : arrays) (part.*array).values = row_of(this->*array, first);
        return part;
    }

    Problem block(size_t first, size_t capacity) const { return slice(first, std::min(capacity, n_rows - first)); }

    // It has no place for answers yet.
    fastinv_batch batch() const {
        fastinv_batch batch{n_rows, targets, least, most, low, high};
        batch.x0 = x0;
        batch.near = near;
        return batch;
    }
};

}  // namespace fastinv
