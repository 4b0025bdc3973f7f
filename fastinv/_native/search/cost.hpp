// The built-in costs of core.h, on standardised inputs.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

struct Cost {
    using V = Vec<double>;

    Cost(const fastinv_cost &spec, size_t n)
        : kind(spec.kind),
          surface(spec.surface),
          n(n),
          n_rows(spec.n_rows),
          output(spec.output),
          sign(spec.sign),
          floor(spec.floor),
          weights(spec.weights, n),
          curvature(n),
          inverse_curvature(n),
          unit(n),
          rows(n_rows * (n + 1)) {
        for (size_t i = 0; i < n; ++i) {
            curvature[i] = is_distance() ? weights[i] : 1;
            inverse_curvature[i] = 1 / curvature[i];
            unit[i] = float(__builtin_sqrt(inverse_curvature[i]));
            for (size_t r = 0; r < n_rows; ++r) row(r)[i] = splat(spec.rows[r * n + i]);
        }
    }

    bool is_distance() const { return kind == FASTINV_COST_DISTANCE; }
    bool is_faceted() const { return surface >= FASTINV_FACETED; }

    // Otherwise any kinks that matter are in the constraints.
    bool may_have_kinks() const { return kind == FASTINV_COST_OUTPUT || kind == FASTINV_COST_CALLBACK; }

    // `values` and `jacobian` are the model's. A caller's own cost is not worked out here.
    template <class W>
    W evaluate(const W *point, const W *near, const W *values, const W *jacobian, W *gradient, W *scratch) const {
        using T = Element<W>;
        if (kind == FASTINV_COST_OUTPUT) {
            for (size_t i = 0; i < n; ++i) gradient[i] = T(sign) * jacobian[output * n + i];
            return T(sign) * values[output];
        }
        for (size_t i = 0; i < n; ++i) gradient[i] = splat(T(weights[i]));
        if (kind == FASTINV_COST_LINEAR) return dot(gradient, point, n);
        for (size_t i = 0; i < n; ++i) {
            scratch[i] = point[i] - near[i];
            gradient[i] = is_distance() ? gradient[i] * scratch[i] : scratch[i] < 0 ? -gradient[i] : gradient[i];
        }
        add_correlations(scratch, gradient);
        return dot(gradient, scratch, n) * T(is_distance() ? 0.5 : 1);
    }

    // The Hessian of a Mahalanobis distance is its diagonal part plus r r' for each of these rows. Each ends in a zero,
    // for the bundle method's epigraph variable.
    V *row(size_t r) const { return &rows[r * (n + 1)]; }
    void add_correlations(const V *step, V *product) const {
        for (size_t r = 0; r < n_rows; ++r) add_multiple(dot(row(r), step, n), row(r), n, product);
    }

    void add_correlations(const Vec<float> *step, Vec<float> *product) const {
        for (size_t r = 0; r < n_rows; ++r) {
            Vec<float> along{};
            for (size_t i = 0; i < n; ++i) along += float(row(r)[i][0]) * step[i];
            for (size_t i = 0; i < n; ++i) product[i] += float(row(r)[i][0]) * along;
        }
    }

    // Whether a point has run off through an open side of its box. Going further would only take more steps.
    template <class W> auto is_far_away(const W *point, const W *low, const W *high) const {
        constexpr Element<W> far_away = 1e6;  // in deviations
        W furthest{};
        for (size_t i = 0; i < n; ++i)
            furthest = max(is_finite(point[i] > 0 ? high[i] : low[i]) ? W{} : abs(point[i]), furthest);
        return furthest > far_away;
    }

    // The norm of a step in the diagonal curvature, and the dual norm of a gradient.
    V length_of(const V *step) const { return norm(step, curvature); }
    V steepness_of(const V *slopes) const { return norm(slopes, inverse_curvature); }

    // The share of the cost's typical slope that may be left at a minimum, as docs/choosing.md promises.
    static constexpr double least_slope = 3e-3;

    const fastinv_cost_kind kind;
    const fastinv_surface surface;
    const size_t n, n_rows, output;
    const double sign, floor;
    const Array<double> weights;
    // The diagonal of the curvature that a search begins with, up to a factor; and one over it.
    const Array<double> curvature, inverse_curvature;
    const Array<float> unit;  // the change in each input that has length 1
    const Array<V> rows;

  private:
    V norm(const V *vector, const Array<double> &metric) const {
        V squares{};
        for (size_t i = 0; i < n; ++i) squares = fma(vector[i] * metric[i], vector[i], squares);
        return sqrt(squares);
    }
};

}  // namespace fastinv::FASTINV_ISA
