// Puts all that limits single inputs into each row's box: bounds, `near`, steps and fixed values.
#pragma once

#include "range_copier.hpp"

namespace fastinv {

class BoxBuilder : Part {
  public:
    BoxBuilder(Call &call, size_t capacity, Arena &arena);

    // The result lasts until the next call. It starts from `near`, if it has no other start.
    Problem build(Problem problem) const;

  private:
    // What the user asked of an input, by bounds and by a limit on its change.
    struct Limits {
        double floor, ceiling;
    };

    Limits limits(const Problem &problem, size_t row, size_t i) const;
    // Changes from `near` are counted exactly, so it must not lie just outside a bound.
    fastinv_per_row near_within_bounds(const Problem &problem) const;
    void build_row(const Problem &problem, size_t row, double *low, double *high) const;

    // A path's x0 stands in for `near`, but is no reason to leave the data's range, unless its changes are limited.
    const bool may_stay_;
    std::optional<RangeCopier> range_copier_;
    double *low_ = nullptr, *high_ = nullptr, *near_ = nullptr;
};

}  // namespace fastinv
