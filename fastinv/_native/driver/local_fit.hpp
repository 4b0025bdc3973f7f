// One local fit of each row with its test, and a robust fit by iteratively reweighted least squares.
//
// The robust fit minimises Cauchy's loss, log(1 + (r / c)^2) for a residual of r deviations. Its gradient is that of a
// least-squares fit with the weights 1 / (1 + (r / c)^2), so each turn fits with the weights of the turn before.
#pragma once

#include "call.hpp"
#include "fit_test.hpp"

namespace fastinv {

inline FitBlock fit_block(const Problem &problem, bool is_scaled) {
    const fastinv_per_row measured{static_cast<const double *>(problem.targets), problem.target_bytes / sizeof(double)};
    return {measured, problem.noise, problem.low, problem.high, is_scaled};
}

// For any stage of a fit. The problem's `noise` holds the weights. Only a scaled fit has shared errors and priors.
inline fastinv_batch fit_batch(const Problem &problem, bool is_scaled) {
    fastinv_batch batch = problem.batch();
    batch.fit = {problem.noise, !is_scaled, problem.prior, problem.prior_share.values};
    return batch;
}

// The weights of a row, without the spikes of one of the fits.
inline void leave_out_spikes(const Problem &problem, size_t row, const Fits &fits, size_t fit, double *weights) {
    for (size_t o = 0, m = fits.spike_width; o < m; ++o)
        weights[row * m + o] = fits.spikes[fit * m + o] ? 0 : row_of(problem.noise, row)[o];
}

class LocalFitter : Part {
  public:
    LocalFitter(Call &call, const Noise &noise, const FitModel &model, size_t capacity, Arena &arena);

    // From the problem's x0. `shuns_spikes` says that no spike has pulled on that. `to_beat` is as in fastinv_fit.
    void fit(const Problem &problem, bool is_scaled, const Fits &fits, bool shuns_spikes, const double *to_beat) const;
    // Of any stage of a fit, for as many rows and attempts as there may be.
    size_t stage_bytes(const fastinv_stage *stage, uint32_t n_attempts = 1) const;

  private:
    void least_squares(const Problem &problem, bool is_scaled, const Fits &fits, const double *to_beat = nullptr) const;
    // Fills expected_: the outputs, with the errors that they share.
    void find_expected(size_t n_rows, bool is_scaled, const Fits &fits) const;
    void reweight(const Problem &problem, bool is_scaled, bool is_last, const Fits &fits) const;
    // Of those that are not NaN, which it reorders.
    double median(double *values) const;

    void test(const Problem &problem, bool is_scaled, const Fits &fits) const;
    // The constraints that hold a fitted input back.
    size_t count_binding(const FitTest &test) const;
    bool keeps_constraints(const double *x) const;
    // A constraint's value, and how far it may miss an equality.
    std::pair<double, double> constraint_at(size_t c, const double *x) const;

    const Noise &noise_;
    const FitModel &model_;
    const size_t capacity_;
    double *const unseen_, *const prior_gains_, *const expected_, *const weights_, *const sorted_;
    uint32_t *const steps_;
};

}  // namespace fastinv
