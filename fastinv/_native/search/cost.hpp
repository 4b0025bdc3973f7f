// The built-in costs of core.h, on standardised inputs.
#pragma once

#include "../core.h"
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
          stiffness(n),
          give(n),
          rows(n_rows * n) {
        for (size_t i = 0; i < n; ++i)
            stiffness[i] = kind == FASTINV_COST_DISTANCE ? weights[i] : 1, give[i] = 1 / stiffness[i];
        for (size_t k = 0; k < n_rows * n; ++k) rows[k] = splat(spec.rows[k]);
    }

    bool is_faceted() const { return surface >= FASTINV_FACETED; }

    // Otherwise any kinks that matter are in the constraints.
    bool may_have_kinks() const { return kind == FASTINV_COST_OUTPUT || kind == FASTINV_COST_CALLBACK; }

    // `values` and `jacobian` are the model's. A caller's own cost is not worked out here.
    V evaluate(const V *point, const V *near, const V *values, const V *jacobian, V *gradient, V *scratch) const {
        if (kind == FASTINV_COST_OUTPUT) {
            for (size_t i = 0; i < n; ++i) gradient[i] = sign * jacobian[output * n + i];
            return sign * values[output];
        }
        if (kind == FASTINV_COST_LINEAR) {
            for (size_t i = 0; i < n; ++i) gradient[i] = splat(weights[i]);
            return dot(gradient, point, n);
        }
        if (kind == FASTINV_COST_L1) {
            for (size_t i = 0; i < n; ++i)
                scratch[i] = point[i] - near[i], gradient[i] = scratch[i] < 0 ? splat(-weights[i]) : splat(weights[i]);
            return dot(gradient, scratch, n);
        }
        for (size_t i = 0; i < n; ++i) scratch[i] = point[i] - near[i], gradient[i] = weights[i] * scratch[i];
        for (size_t r = 0; r < n_rows; ++r) add_multiple(dot(&rows[r * n], scratch, n), &rows[r * n], n, gradient);
        return dot(gradient, scratch, n) / 2;
    }

    const fastinv_cost_kind kind;
    const fastinv_surface surface;
    const size_t n, n_rows, output;
    const double sign, floor;
    const Array<double> weights;
    // The diagonal of the curvature that a search begins with, up to a factor; and one over it.
    const Array<double> stiffness, give;
    const Array<V> rows;
};

}  // namespace fastinv::FASTINV_ISA
