// The Levenberg-Marquardt step: minimise |r + J d|^2 + damping |d|^2 with d in a box.
//
// As in linalg/damped_step.hpp, inputs that a bound stops are held there, and the rest is solved again. But where that
// takes Gram-Schmidt, this takes normal equations in float64, on the rows or the columns of J, whichever are fewer.
// They read J once, and memory is what limits a thread.

#include "operations.hpp"

namespace fastinv::cuda {

#define FASTINV_SOME(i, count) FASTINV_PRAGMA(unroll((Rows) * Own <= 160 ? count : 2)) for (int i = 0; i < count; ++i)

// Only a Jacobian with fewer rows than columns is shared among threads.
template <int Rows> struct DampedStep {
    // Sharers repeat the factoring, so some sizes fit their registers only in float32. As for the core's
    // `WideCholesky`, that takes plenty of inputs, among which weak directions are rare.
    using Sum = Either<(n_sharers > 1 && Rows > 6 && Rows <= 12 && N >= 2 * Rows), T, double>;

    // The box holds 0. `remaining` is r + J d.
    T low[Own], high[Own], change[Own], remaining[Rows];

    // A row that no bound stopped gets the same step again, so its neighbours do not matter.
    FASTINV_INLINE void solve(const T *jacobian, const T *residual, T damping, int rounds, bool is_wanted = true,
                              bool /* is_hasty */ = false) {
        FASTINV_OWN(i) {
            T slope = 0;
            for (int o = 0; o < Rows; ++o) slope = fma(jacobian[o * Own + i], residual[o], slope);
            is_free_[i] = (slope > 0 ? -low[i] : high[i]) > 0;
            change[i] = 0;
        }
        for (int o = 0; o < Rows; ++o) remaining[o] = residual[o];
        for (bool is_last = false; !is_last;) {
            // A small matrix stays in registers, which no member does.
            Sum own[is_small ? triangle : 1];
            solve_free(jacobian, damping, is_small ? own : matrix_);
            bool has_stopped = false;
            FASTINV_OWN(i) {
                if (!is_free_[i]) continue;
                change[i] = clip(solution_[i], low[i], high[i]);
                has_stopped |= !(is_free_[i] = change[i] == solution_[i]);
            }
            is_last = --rounds == 0 || !any(has_stopped && is_wanted);
            FASTINV_OWN(i) solution_[i] = is_last || !is_free_[i] ? change[i] : 0;
            FASTINV_SOME(o, Rows) remaining[o] = residual[o] + dot(jacobian + o * Own, solution_, Own);
        }
    }

    FASTINV_INLINE T length() const { return sqrt(dot(change, change, Own)); }

  private:
    static constexpr bool is_wide = Rows < N;
    static constexpr int count = min(Rows, N), triangle = count * (count + 1) / 2;
    static constexpr bool is_small = count <= 12;
    // Of the diagonal. It keeps a direction that J lacks from filling with rounding.
    static constexpr Sum ridge = sizeof(Sum) == 4 ? 1e-6 : 1e-13;

#define FASTINV_FEW(i, first, end) FASTINV_PRAGMA(unroll(is_small ? count : 1)) for (int i = first; i < end; ++i)

    // `matrix` is a lower triangle, row after row: first of the products, then of their factors L D L'.
    FASTINV_INLINE void solve_free(const T *jacobian, Sum damping, Sum *matrix) {
        const auto at = [&](int k, int j) -> Sum & { return matrix[k * (k + 1) / 2 + j]; };
        Sum line[count], right[count];
        FASTINV_FEW(k, 0, count) {
            right[k] = is_wide ? -remaining[k] : 0;
            FASTINV_FEW(j, 0, k + 1) at(k, j) = 0;
        }
        FASTINV_SOME(l, (is_wide ? Own : Rows)) FASTINV_FEW(k, 0, count) {
            line[k] = is_free_[is_wide ? l : k] ? jacobian[is_wide ? k * Own + l : l * N + k] : 0;
            if constexpr (!is_wide) right[k] = fma(-line[k], Sum(remaining[l]), right[k]);
            FASTINV_FEW(j, 0, k + 1) at(k, j) = fma(line[k], line[j], at(k, j));
        }
        if constexpr (n_sharers > 1) FASTINV_FEW(k, 0, count) FASTINV_FEW(j, 0, k + 1) at(k, j) = total(at(k, j));

        // The diagonal gets 1 / D.
        FASTINV_FEW(k, 0, count) {
            Sum pivot = at(k, k) * (1 + ridge) + damping;
            FASTINV_FEW(j, 0, k) {
                line[j] = at(k, j);
                FASTINV_FEW(i, 0, j) line[j] = fma(-line[i], at(j, i), line[j]);
                at(k, j) = line[j] * at(j, j);
                pivot = fma(-line[j], at(k, j), pivot);
                right[k] = fma(-at(k, j), right[j], right[k]);
            }
            at(k, k) = 1 / max(pivot, damping);
        }
        FASTINV_FEW(back, 0, count) {
            const int k = count - 1 - back;
            right[k] *= at(k, k);
            FASTINV_FEW(j, k + 1, count) right[k] = fma(-at(j, k), right[j], right[k]);
        }

        if constexpr (is_wide) {
            FASTINV_OWN(i) {
                Sum sum = 0;
                FASTINV_FEW(k, 0, count) sum = fma(Sum(jacobian[k * Own + i]), right[k], sum);
                solution_[i] = sum;
            }
        } else {
            FASTINV_FEW(i, 0, count) solution_[i] = right[i];
        }
    }

    Sum matrix_[is_small ? 1 : triangle];
    T solution_[Own];
    bool is_free_[Own];
};

}  // namespace fastinv::cuda
