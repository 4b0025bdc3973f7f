// Many equations in each lane, pooled into as few as their rank, which have the same least squares.
//
// Modified Gram-Schmidt on the columns, with pivoting, gives A = QR. Then A d + r = 0 becomes R d + Q'r = 0. The work
// is equations * inputs * rank. Sums run in the equations' order, so one that is zero in a lane changes no bit there.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

class PooledEquations {
    using V = Vec<float>;
    using Lanes = Mask<float>;

  public:
    PooledEquations(size_t most_equations, size_t n, Arena &arena)
        : given(arena, most_equations, n + 1),
          pooled(arena, min(most_equations, n), n + 1),
          n_(n),
          shares_(arena, min(most_equations, n), most_equations),
          norms_(arena.take<V>(n + 1)) {}

    // Pools the first `count` of `given`, which it overwrites. Returns the greatest rank. A lane of a lower one has
    // zeros in the further equations.
    size_t pool(size_t count) {
        // Less than this share of the longest column's squared length is rounding.
        constexpr float negligible_share = 1e-10f;
        for (size_t i = 0; i <= n_; ++i) norms_[i] = V{};
        for (size_t k = 0; k < count; ++k)
            for (size_t i = 0; i <= n_; ++i) norms_[i] = fma(given[k][i], given[k][i], norms_[i]);
        const V longest = best_pivot().norm;
        per_longest_ = 1 / (longest + 1e-30f);
        size_t rank = 0;
        for (; rank < min(count, n_); ++rank) {
            const Pivot pivot = best_pivot();
            const Lanes counts = pivot.norm > negligible_share * longest;
            if (!any(counts)) break;
            eliminate(count, rank, pivot, counts);
        }
        return rank;
    }

    // How much of a given equation is in a pooled one.
    V share(size_t of_given, size_t in_pooled) const { return shares_[in_pooled][of_given]; }

    // What no step removes of the misses, over the steepest slopes: all as a squared step, and one as a multiplier.
    V squared_leftover() const { return norms_[n_] * per_longest_; }
    V leftover(size_t of_given) const { return given[of_given][n_] * per_longest_; }

    const Columns<float> given, pooled;  // an equation is its n slopes, and then its miss

  private:
    struct Pivot {
        V norm;
        Lanes column;
    };

    Pivot best_pivot() const {
        Pivot best{};
        for (size_t i = 0; i < n_; ++i) {
            const Lanes is_longer = norms_[i] > best.norm;
            best = {is_longer ? norms_[i] : best.norm, is_longer ? Lanes{} + int(i) : best.column};
        }
        return best;
    }

    void eliminate(size_t count, size_t rank, Pivot pivot, Lanes counts) const {
        const size_t n = n_;
        V *const shares = shares_[rank], *const sum = pooled[rank], *const norms = norms_;
        for (size_t k = 0; k < count; ++k) shares[k] = V{};
        for (size_t i = 0; i < n; ++i) {
            const Lanes is_pivot = counts & (pivot.column == int(i));
            if (!any(is_pivot)) continue;
            const V per_length = 1 / sqrt(pivot.norm);
            for (size_t k = 0; k < count; ++k) shares[k] = is_pivot ? given[k][i] * per_length : shares[k];
        }
        for (size_t i = 0; i <= n; ++i) sum[i] = norms[i] = V{};
        for (size_t k = 0; k < count; ++k) add_multiple(shares[k], given[k], n + 1, sum);
        for (size_t i = 0; i <= n; ++i) sum[i] = counts ? sum[i] : V{};
        for (size_t k = 0; k < count; ++k) {
            V *const left = given[k];
            const V share = shares[k];
            for (size_t i = 0; i <= n; ++i) {
                left[i] = fma(-share, sum[i], left[i]);
                norms[i] = fma(left[i], left[i], norms[i]);
            }
        }
    }

    const size_t n_;
    const Columns<float> shares_;
    V *const norms_;  // of what is left of each column
    V per_longest_{};
};

}  // namespace fastinv::FASTINV_ISA
