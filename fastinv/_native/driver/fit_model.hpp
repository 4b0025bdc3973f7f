// A fit's model and rows as plain pointers. The rules that take only these run on the GPU too, a thread for each row.
#pragma once

#include "problem.hpp"

namespace fastinv {

// What all rows of a call share. See `Noise`.
struct FitModel {
    size_t n, m, n_asked, n_factors, n_priors;
    const double *scale;         // of the inputs
    const size_t *level_starts;  // as in fastinv_sampling
    fastinv_noise_law law;
    const double *floor, *relative_share, *relative_floor;
    const fastinv_prior *priors;
    const size_t *prior_inputs;  // the input that each is about; or more, if it reads several
    double spread, log_whitening_gain;
    bool has_constraints, has_restarts, units_are_guessed, skips_nan, is_robust, keeps_covariance;

    bool is_categorical(size_t i) const { return level_starts[i] < level_starts[i + 1]; }
    bool cost_is_chi_square() const { return law == FASTINV_NORMAL_NOISE && !n_priors; }
};

struct FitRow {
    const double *measured, *weights, *low, *high;
};

struct FitBlock {
    fastinv_per_row measured, weights, low, high;
    bool is_scaled;  // the weights are one over the true noise, and not just in proportion to it

    FitRow operator[](size_t row) const {
        return {row_of(measured, row), row_of(weights, row), row_of(low, row), row_of(high, row)};
    }
};

}  // namespace fastinv
