// The likelihood of a column of measurements, as residuals whose squares add up to chi-square.
//
// A measurement y is f(x) + F z + e. The noise e is independent in each output, and `weights` are one over its
// deviations. The errors z, which the outputs share, are standard normal, and are fitted as further unknowns. So the
// residuals are weights * (f(x) + F z - y), followed by z itself, and any covariance combines with any weights.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

// One row in each lane, in the network's units. A channel that is left out has the weight 0.
struct Measurements {
    Vec<double> *const low, *const high;  // of the unknowns: the standardised inputs, then the shared errors
    Vec<double> *const measured, *const weights;
};

// The `values` of a point are the network's m outputs there, followed by their Jacobian.
class Likelihood {
    using V = Vec<double>;

  public:
    // `factors` is F, with the shape (m, n_factors).
    Likelihood(size_t m, size_t n, size_t n_factors, const double *factors)
        : m(m), n(n), n_unknowns(n + n_factors), n_residuals(m + n_factors), factors_(factors) {}

    void find_residuals(const Measurements &rows, const V *point, const V *values, V *residuals) const {
        for (size_t o = 0, end = m; o < end; ++o) residuals[o] = values[o] - rows.measured[o];
        for (size_t i = n; i < n_unknowns; ++i)
            for (size_t o = 0; o < m; ++o) residuals[o] = fma(factor(o, i), point[i], residuals[o]);
        for (size_t o = 0, end = m; o < end; ++o) residuals[o] *= rows.weights[o];
        copy(point + n, n_unknowns - n, residuals + m);
    }

    // Of residual o by unknown i. An input that is held has no slope, and so takes no part in the others' errors.
    FASTINV_INLINE V slope(const Measurements &rows, const V *values, size_t o, size_t i) const {
        if (o >= m) return splat(double(o - m + n == i));
        if (i >= n) return rows.weights[o] * factor(o, i);
        return rows.low[i] < rows.high[i] ? rows.weights[o] * values[m + o * n + i] : V{};
    }

    // The same for the first m residuals at once.
    FASTINV_INLINE void find_slopes(const Measurements &rows, const V *values, size_t i, V *slopes) const {
        const V *const weights = rows.weights, *const jacobian = values + m;
        const Mask<double> is_free = rows.low[i] < rows.high[i];
        for (size_t o = 0, end = i < n ? m : 0, stride = n; o < end; ++o)
            slopes[o] = is_free ? weights[o] * jacobian[o * stride + i] : V{};
        for (size_t o = 0; i >= n && o < m; ++o) slopes[o] = weights[o] * factor(o, i);
    }

    // The size of the terms that cancel in residual o. Its rounding is in proportion to that.
    V size_of_terms(const Measurements &rows, const V *point, const V *values, size_t o) const {
        if (o >= m) return V{};
        V size = abs(rows.measured[o]);
        for (size_t i = 0; i < n_unknowns; ++i) size += abs((i < n ? values[m + o * n + i] : factor(o, i)) * point[i]);
        return rows.weights[o] * size;
    }

    const size_t m, n, n_unknowns, n_residuals;

  private:
    V factor(size_t o, size_t i) const { return splat(factors_[o * (n_unknowns - n) + i - n]); }

    const double *const factors_;
};

// A column of fits in a lane loop. `Progress` is a struct of vectors.
template <class Progress> struct FitState : Measurements {
    using V = Vec<double>;

    static size_t width(const Likelihood &likelihood, size_t n_kept) {
        return 4 * likelihood.n_unknowns + 2 * likelihood.m + sizeof(Progress) / sizeof(V) + n_kept;
    }

    FitState(V *column, size_t m, size_t k)
        : Measurements{column + 2 * k, column + 3 * k, column + 4 * k, column + 4 * k + m},
          point(column),
          best(column + k),
          progress(*reinterpret_cast<Progress *>(weights + m)),
          kept(reinterpret_cast<V *>(&progress + 1)) {}

    V *const point, *const best;
    Progress &progress;
    V *const kept;  // the linear model at `best`
};

}  // namespace fastinv::FASTINV_ISA
