// The covariance (J'J + ridge)^-1 of a least-squares problem in one lane, without any matrix of unknowns by unknowns.
//
// Scale the unknowns so that the ridge is 1, and let R be the row space of J. Column i of the inverse is then
// e_i - R'w, where (R R' + 1) w = R e_i. Its diagonal entry, the share of unknown i that the data do not see, takes one
// triangular solve. Where it is small it cancels, and the whole column is refined: for about rank unknowns at most.
#pragma once

#include "cholesky.hpp"
#include "normal_equations.hpp"
#include "row_space.hpp"

namespace fastinv::FASTINV_ISA {

class Covariance {
    using V = Vec<double>;

  public:
    Covariance(size_t m, size_t k, Arena &arena)
        : m_(m),
          k_(k),
          poll_(arena, m * k * min(m, k) / lanes<double>),
          matrix_(arena, m, k),
          transposed_(arena, k, min(m, k)),
          space_(m, k, arena),
          cholesky_(min(m, k), arena),
          scales_(arena.take<double>(k)),
          column_(arena.take<double>(k)),
          pulls_(arena.take<double>(min(m, k))),
          correction_(arena.take<double>(min(m, k))) {}

    // Of the first n unknowns. `covariance` is (n, n), or null. Returns false if J is not finite, or if interrupted.
    bool find(size_t lane, const V *jacobian, size_t n, V *variance, V *unseen, V *covariance) {
        if (!factor(lane, jacobian)) return false;
        const size_t rank = space_.rank;
        for (size_t i = 0; i < n; ++i) {
            if (poll_(rank * rank / lanes<double> + 1)) return false;
            copy(transposed_.narrowed(rank)[i], rank, pulls_);
            cholesky_.divide_by_lower(pulls_);
            double share = 1 - inner(pulls_, pulls_, rank);
            if (covariance || share < cancelled_share) {
                if (poll_(rank * k_ / lanes<double> + k_)) return false;
                find_column(i);
                if (share < cancelled_share) share = column_[i];
            }
            unseen[i][lane] = share;
            variance[i][lane] = share * scales_[i] * scales_[i];
            // Of two columns, the one with less of its unknown unseen has less rounding.
            for (size_t j = 0; covariance && j < n; ++j)
                if (j > i || (j < i && share < unseen[j][lane]))
                    covariance[i * n + j][lane] = covariance[j * n + i][lane] = column_[j] * scales_[i] * scales_[j];
            if (covariance) covariance[i * n + i][lane] = variance[i][lane];
        }
        return true;
    }

  private:
    // Below this, an unknown's unseen share has lost too many digits to give its variance.
    static constexpr double cancelled_share = 1e-3;

    bool factor(size_t lane, const V *jacobian) {
        clear(scales_, k_);
        for (size_t o = 0; o < m_; ++o) {
            if (poll_(k_)) return false;
            matrix_.fill(o, [&](size_t i) { return jacobian[o * k_ + i][lane]; });
            for (size_t i = 0; i < k_; ++i) scales_[i] += matrix_[o][i] * matrix_[o][i];
        }
        for (size_t i = 0; i < k_; ++i) scales_[i] = 1 / __builtin_sqrt(NormalEquations<double>::ridge_for(scales_[i]));
        // Less than the ridge may be dropped, and a pivot of mere rounding then does no harm.
        if (!space_.factor(matrix_, m_, NormalEquations<double>::ridge_share / 16, poll_)) return false;
        const LaneMatrix transposed = transposed_.narrowed(space_.rank);
        for (size_t i = 0; i < k_; ++i) {
            if (poll_(space_.rank)) return false;
            transposed.fill(i, [&](size_t r) { return space_.rows[r][i] * scales_[i]; });
        }
        cholesky_.factor(transposed, k_, [](size_t) { return 1.0; }, poll_);
        return !poll_(0);
    }

    // `pulls_` are half-way to w. The exact column p has R p = w, and one correction towards that restores its digits.
    void find_column(size_t i) const {
        const size_t rank = space_.rank;
        const LaneMatrix transposed = transposed_.narrowed(rank);
        cholesky_.divide_by_upper(pulls_);
        for (size_t r = 0; r < rank; ++r) correction_[r] = -pulls_[r];
        for (size_t j = 0; j < k_; ++j) {
            column_[j] = (i == j) - inner(transposed[j], pulls_, rank);
            add_scaled(column_[j], transposed[j], rank, correction_);
        }
        cholesky_.solve(correction_);
        for (size_t j = 0; j < k_; ++j) column_[j] -= inner(transposed[j], correction_, rank);
    }

    const size_t m_, k_;
    const Poll poll_;
    const LaneMatrix matrix_, transposed_;
    RowSpace space_;
    Cholesky cholesky_;
    double *const scales_, *const column_, *const pulls_, *const correction_;
};

}  // namespace fastinv::FASTINV_ISA
