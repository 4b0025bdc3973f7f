// The Levenberg-Marquardt step: minimise |r + J d|^2 + damping |d|^2 with d in a box.
//
// Inputs that a bound stops are held there and the rest is solved again. Merely clipping the step
// would leave the free inputs with a share of the work that assumed the others' help.
#pragma once

#include "active_set.hpp"
#include "gram_schmidt.hpp"
#include "large_step.hpp"
#include "wide_cholesky.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class DampedStep {
    using V = Vec<T>;

  public:
    DampedStep(size_t m, size_t n, Arena &arena)
        : low(arena.take<V>(n)),
          high(arena.take<V>(n)),
          change(arena.take<V>(n)),
          remaining(arena.take<V>(m)),
          m_(m),
          n_(n),
          is_large_(is_large(m, n)),
          poll_(arena, m * n * min(m, n)),
          basis_(is_large_ ? 0 : min(m, n), max(m, n), arena),
          quick_(is_large_ ? 0 : m, n, arena),
          large_(is_large_ * m, is_large_ * n, arena),
          quick_solution_(arena.take<V>(n)),
          free_(arena.take<V>(n)),
          solution_(arena.take<V>(m + n)),
          work_(arena.take<V>(m + n)) {}

    // Fills `change` and `remaining`, which is r + J d. The box, in `low` and `high`, holds 0.
    // Lanes that are not `wanted` may get anything, and those that are `hasty` may lose very weak directions.
    void solve(const V *jacobian, const V *residual, V damping, int rounds, Mask<T> wanted = Mask<T>{} - 1,
               Mask<T> hasty = Mask<T>{}) {
        if (is_large_) return solve_by_lane(jacobian, residual, damping, rounds, wanted);
        V *const slopes = work_;
        combine_rows(residual, jacobian, m_, n_, slopes, poll_);
        for (size_t i = 0; i < n_; ++i) {
            const V room = slopes[i] > 0 ? -low[i] : high[i];
            free_[i] = room > 0 ? splat<T>(1) : V{};
            change[i] = V{};
        }
        copy(residual, m_, remaining);
        while (true) {
            solve_free(jacobian, remaining, damping, wanted, hasty);
            const Mask<T> stopped = hold_at_bounds<T>(solution_, low, high, n_, free_, change);
            // A lane that no bound stopped gets the same step again, so its neighbours do not matter.
            const bool last = --rounds == 0 || !any(stopped & wanted) || poll_(0);
            for (size_t i = 0; i < n_; ++i) work_[i] = last ? change[i] : change[i] * (1 - free_[i]);
            for (size_t o = 0; o < m_ && !poll_(n_); ++o)
                remaining[o] = residual[o] + dot(jacobian + o * n_, work_, n_);
            if (last) return;
        }
    }

    V length() const { return sqrt(dot(change, change, n_)); }

    // |d|^2 + |r + J d|^2 / damping at the minimum with no box.
    V least_cost(const V *jacobian, const V *residual, V damping) {
        if (is_large_) {
            for (size_t i = 0; i < n_; ++i) low[i] = -(high[i] = splat<T>(infinity));
            solve(jacobian, residual, damping, 1);
            return dot(change, change, n_) + dot(remaining, remaining, m_) / damping;
        }
        for (size_t i = 0; i < n_; ++i) free_[i] = splat<T>(1);
        solve_stably(jacobian, residual, damping);
        return m_ <= n_ ? dot(solution_, solution_, m_ + n_) : dot(work_, work_, m_ + n_) / damping;
    }

    V *const low, *const high, *const change, *const remaining;

  private:
    __attribute__((noinline)) void solve_by_lane(const V *jacobian, const V *residual, V damping, int rounds,
                                                 Mask<T> wanted) {
        for (size_t i = 0; i < n_; ++i) change[i] = V{};
        copy(residual, m_, remaining);
        each_lane(lane_bits(wanted), [&](size_t lane) {
            large_.solve(lane, jacobian, residual, damping[lane], rounds, low, high, change, remaining);
        });
    }

    void solve_free(const V *jacobian, const V *residual, V damping, Mask<T> wanted, Mask<T> hasty) {
        if (!quick_.pays(m_, n_)) return solve_stably(jacobian, residual, damping);
        const Mask<T> is_sound = quick_.solve(jacobian, free_, residual, damping, solution_) | hasty;
        if (!any(wanted & ~is_sound)) return;
        copy(solution_, n_, quick_solution_);
        solve_stably(jacobian, residual, damping);
        assign(is_sound, quick_solution_, n_, solution_);
    }

    void solve_stably(const V *jacobian, const V *residual, V damping) {
        const bool wide = m_ <= n_;
        for (size_t o = 0; o < m_; ++o) {
            if (poll_(n_)) return;
            if (wide)
                for (size_t i = 0; i < n_; ++i) basis_[o][i] = jacobian[o * n_ + i] * free_[i];
            else
                for (size_t i = 0; i < n_; ++i) basis_[i][o] = jacobian[o * n_ + i] * free_[i];
        }
        const V root = sqrt(damping);
        basis_.factor([&](size_t) { return root; });
        if (wide) {
            // The shortest solution of [J, root I] (d, e) = -r. Last vector first: that order is stable.
            copy(residual, m_, work_);
            basis_.divide_by_lower(work_);
            for (size_t i = 0; i < m_ + n_; ++i) solution_[i] = V{};
            for (size_t o = m_; o-- > 0 && !poll_(n_);) basis_.remove(o, solution_, work_[o]);
        } else {
            for (size_t o = 0; o < m_ + n_; ++o) work_[o] = o < m_ ? -residual[o] : V{};
            for (size_t i = 0; i < n_ && !poll_(m_); ++i) solution_[i] = basis_.remove(i, work_);
            basis_.divide_by_upper(solution_);
        }
    }

    const size_t m_, n_;
    const bool is_large_;
    const Poll poll_;
    GramSchmidt<T> basis_;
    WideCholesky<T> quick_;
    LargeStep<T> large_;
    V *const quick_solution_, *const free_, *const solution_, *const work_;
};

}  // namespace fastinv::FASTINV_ISA
