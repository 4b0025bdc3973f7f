// Minimises g'd + d'Hd / 2 with d in a box, for a small positive definite H in each lane.
//
// Inputs that a bound stops are held there, and the rest is solved again by Cholesky's method.
#pragma once

#include "active_set.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class BoxCholesky {
    using V = Vec<T>;

  public:
    // The vectors that it takes from an arena.
    static constexpr size_t width(size_t n) { return n * (n + 6); }

    BoxCholesky(size_t n, Arena &arena)
        : low(arena.take<V>(n)),
          high(arena.take<V>(n)),
          change(arena.take<V>(n)),
          n_(n),
          lower_(arena.take<V>(n * n)),
          per_pivot_(arena.take<V>(n)),
          free_(arena.take<V>(n)),
          solution_(arena.take<V>(n)) {}

    // Fills `change`. The box holds 0, and only the lower triangle of `hessian` is read.
    void solve(const V *hessian, const V *gradient, int rounds, Mask<T> wanted) const {
        for (size_t i = 0; i < n_; ++i) {
            const V room = gradient[i] > 0 ? -low[i] : high[i];
            free_[i] = room > 0 ? splat<T>(1) : V{};
            change[i] = V{};
            solution_[i] = -gradient[i];
        }
        while (true) {
            solve_free(hessian);
            const Mask<T> stopped = hold_at_bounds<T>(solution_, low, high, n_, free_, change);
            // A lane that no bound stopped gets the same step again, so its neighbours do not matter.
            if (--rounds == 0 || !any(stopped & wanted)) return;
            for (size_t i = 0; i < n_; ++i) solution_[i] = -gradient[i];
            for (size_t i = 0; i < n_; ++i) {
                const V held = free_[i] > 0 ? V{} : change[i];
                for (size_t j = 0; j < n_; ++j)
                    solution_[j] = fma(-held, hessian[max(i, j) * n_ + min(i, j)], solution_[j]);
            }
        }
    }

    V *const low, *const high, *const change;

  private:
    // A pivot of infinity takes a held input out of the system.
    void solve_free(const V *hessian) const {
        for (size_t i = 0; i < n_; ++i) {
            V *const row = lower_ + i * n_;
            for (size_t j = 0; j < i; ++j)
                row[j] = (hessian[i * n_ + j] - dot(row, lower_ + j * n_, j)) * per_pivot_[j];
            // No pivot is known to less than the rounding of its diagonal entry.
            const V diagonal = hessian[i * n_ + i],
                    least = fma(diagonal, splat(8 * Format<T>::epsilon), splat(T(1e-30)));
            per_pivot_[i] = free_[i] / sqrt(max(diagonal - dot(row, row, i), least));
            solution_[i] = (solution_[i] - dot(row, solution_, i)) * per_pivot_[i];
        }
        for (size_t i = n_; i-- > 0;) add_multiple(-(solution_[i] *= per_pivot_[i]), lower_ + i * n_, i, solution_);
    }

    const size_t n_;
    V *const lower_, *const per_pivot_, *const free_, *const solution_;
};

}  // namespace fastinv::FASTINV_ISA
