// The parts of a plan for fits.
#pragma once

#include "parts.hpp"

namespace fastinv {

// All that a fit's cost is made of. Under the normal law, the covariance of a measurement is
// diag(deviations^2 + floor) + factors factors^T. Under the others, the law stands in for the deviations.
struct Noise {
    static constexpr size_t no_input = SIZE_MAX;

    Noise(Fields &fields, const Settings &settings, const fastinv_goal &goal, const fastinv_model &model);

    fastinv_fit_spec spec() const;
    // Whether its size is known from the plan alone.
    bool is_known() const { return !deviations.empty() || law != FASTINV_NORMAL_NOISE; }

    bool has_validation, skips_nan, is_robust, units_are_guessed;
    double spread;      // the outputs' variances, summed
    Values deviations;  // none if they are unknown
    Values floor, factors, inner_factors;
    size_t n_factors;
    fastinv_noise_law law = FASTINV_NORMAL_NOISE;
    Values relative_share, relative_floor;
    std::vector<fastinv_prior> priors;
    std::vector<size_t> prior_inputs;  // the input that each is about, if it is one alone
    Values prior_values;               // four for each
    std::vector<size_t> shared;
    OwnedNetwork whitening;               // of the measurements, if the plan's network ends in it
    double log_whitening_gain = NAN;      // of its determinant; 0 without one, and NaN if the plan does not say
    std::vector<size_t> level_starts{0};  // as in fastinv_sampling
    std::vector<uint8_t> allowed_levels;
    OwnedStage fitter;
    OwnedStage coupling, shared_step;  // if any inputs are shared

  private:
    void read_terms(TaggedFields tagged, const Settings &settings);

    std::vector<Values> arrays_;
};

// The outputs' leading principal components, in units of the plan's noise. The width is 0 where they would save
// nothing.
struct Projection {
    Projection(Fields &fields, const Settings &settings, const fastinv_isa *isa);

    size_t width;
    double blur = 0;          // a typical length of what the others change
    OwnedNetwork of_outputs;  // in float64
    fastinv_model model{};

  private:
    std::vector<Values> arrays_;
    OwnedNetwork network_;
};

}  // namespace fastinv
