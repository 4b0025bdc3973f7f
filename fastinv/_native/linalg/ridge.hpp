// Ridge regression for one lane: minimise  sum_k (weight_k (a_k . d + r_k))^2 + ridge sum_i (d_i / scale_i)^2.
//
// With B = weights A scales, that is d = -scales (B'B + ridge)^-1 B' weights r, and equally
// -scales B' (B B' + ridge)^-1 weights r. The smaller of the two matrices is factored.
#pragma once

#include "cholesky.hpp"

namespace fastinv::FASTINV_ISA {

class Ridge {
  public:
    struct Row {
        const double *entries;
        double weight, residual;
    };

    Ridge(size_t most_rows, size_t n, Arena &arena)
        : rows(arena.take<Row>(most_rows)),
          scales(arena.take<double>(n)),
          solution(arena.take<double>(n)),
          n_(n),
          packed_(arena, max(most_rows, n), min(most_rows, n)),
          cholesky_(min(most_rows, n), arena),
          free_(arena.take<size_t>(n)),
          work_(arena.take<double>(min(most_rows, n))) {}

    void solve(size_t n_rows, double ridge, const Poll &poll) {
        size_t n_free = 0;
        for (size_t i = 0; i < n_; ++i)
            if (scales[i] > 0) free_[n_free++] = i;
        clear(solution, n_);
        if (!n_rows || !n_free) return;
        const bool is_wide = n_rows <= n_free;
        const LaneMatrix packed = packed_.narrowed(min(n_rows, n_free));
        const auto entry = [&](size_t k, size_t j) {
            return rows[k].weight * rows[k].entries[free_[j]] * scales[free_[j]];
        };
        const auto pull = [&](size_t k) { return -rows[k].weight * rows[k].residual; };
        clear(work_, packed.width);
        for (size_t outer = 0; outer < max(n_rows, n_free); ++outer) {
            if (poll(packed.width)) return;
            if (is_wide) {
                packed.fill(outer, [&](size_t k) { return entry(k, outer); });
            } else {
                packed.fill(outer, [&](size_t j) { return entry(outer, j); });
                add_scaled(pull(outer), packed[outer], n_free, work_);
            }
        }
        for (size_t k = 0; is_wide && k < n_rows; ++k) work_[k] = pull(k);
        cholesky_.factor(packed, max(n_rows, n_free), [=](size_t) { return ridge; }, poll);
        if (poll(packed.width * packed.width)) return;
        cholesky_.solve(work_);
        for (size_t j = 0; j < n_free; ++j)
            solution[free_[j]] = scales[free_[j]] * (is_wide ? inner(packed[j], work_, n_rows) : work_[j]);
    }

    // With no more rows than free inputs: -(B B' + ridge)^-1 weights r, of the last solution.
    const double *dual() const { return work_; }

    Row *const rows;
    double *const scales;  // 0 holds an input
    double *const solution;

  private:
    const size_t n_;
    const LaneMatrix packed_;
    Cholesky cholesky_;
    size_t *const free_;
    double *const work_;
};

}  // namespace fastinv::FASTINV_ISA
