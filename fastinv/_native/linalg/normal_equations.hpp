// A least-squares problem in each lane, reduced to J'J and J'r. With many more outputs than unknowns that is far
// cheaper than factoring J, but it squares the condition number. The GPU compiles this file too.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

// Holds the lower triangle of [J r]' [J r], row after row.
template <class T> class NormalEquations {
    using V = Vec<T>;

  public:
    static size_t width(size_t n) { return (n + 1) * (n + 2) / 2; }

    NormalEquations(V *entries, size_t n) : entries_(entries), n_(n) {}

    V &at(size_t i, size_t j) const { return entries_[i * (i + 1) / 2 + j]; }
    V &squares() const { return at(n_, n_); }
    // This share of each unknown's own curvature is added to the diagonal, so that a direction which the data do not
    // see has a huge variance and no NaN. It must exceed the rounding, and a larger one would bias the variances.
    static constexpr double ridge_share = 1e-12;
    template <class Value> static Value ridge_for(Value diagonal) { return ridge_share * diagonal + 1e-100; }
    V ridge(size_t i) const { return ridge_for(at(i, i)); }

    // Cholesky's method. It fills the upper triangular `root`, and `residual`, which have the same products as J and r.
    FASTINV_INLINE void factor(V *root, V *residual) const {
        for (size_t k = 0; k < n_; ++k) {
            for (size_t j = 0; j <= n_; ++j) {
                V entry = j < k ? V{} : at(j, k);
                for (size_t l = 0; j >= k && l < k; ++l)
                    entry = fma(-root[l * n_ + k], j < n_ ? root[l * n_ + j] : residual[l], entry);
                if (j == k) entry = sqrt(max(entry, V{}) + ridge(k));
                (j < n_ ? root[k * n_ + j] : residual[k]) = j > k ? entry / root[k * n_ + k] : entry;
            }
        }
    }

    // Turns `root` into its inverse. The product of its rows i and j is then their covariance.
    FASTINV_INLINE void invert(V *root) const {
        for (size_t i = n_; i-- > 0;) {
            const V per_pivot = 1 / root[i * n_ + i];
            for (size_t j = n_; j-- > i + 1;) {
                V sum{};
                for (size_t l = i + 1; l <= j; ++l) sum = fma(root[i * n_ + l], root[l * n_ + j], sum);
                root[i * n_ + j] = -sum * per_pivot;
            }
            root[i * n_ + i] = per_pivot;
        }
    }

  private:
    V *const entries_;
    const size_t n_;
};

}  // namespace fastinv::FASTINV_ISA
