// Makes a block of a request's rows ready to be fitted: their boxes, their weights, and which of them are valid.
#pragma once

#include "box_builder.hpp"
#include "fit_test.hpp"
#include "selection.hpp"

namespace fastinv {

class FitRows : Part {
  public:
    // The plan's noise must have been built.
    FitRows(Call &call, Arena &arena);

    // The valid ones among the first `count` of `rows`; the others are marked in the answer. The problem's `noise`
    // holds their weights. It lasts until the next call.
    Problem prepare(size_t count) const;
    // Of a row of that problem, in the request.
    size_t target(size_t row) const { return block_.rows[valid_.rows[row]]; }
    // For an unknown noise, once each row's has been estimated. It adds the network's own error.
    void weigh_by_estimates(Problem &problem, const double *estimates) const;

    // Whether the weights are one over the true noise, and not just in proportion to it.
    bool is_scaled() const { return call_.request.noise.values || noise.is_known(); }
    // Whether a fit with unknown noise leaves something out, which a second one then weighs against the estimate.
    bool needs_second_fit() const { return !is_scaled() && (noise.has_validation || !noise.priors.empty()); }
    double error_scale(double estimate) const {
        return fastinv::error_scale(estimate, is_scaled() || needs_second_fit());
    }

    const Noise &noise;
    const FitModel model;
    const size_t capacity;

  private:
    const BoxBuilder box_builder_;
    const Selection block_, valid_;

  public:
    size_t *const rows;

  private:
    // To the supports of the priors.
    void narrow(Problem &problem) const;
    bool is_valid(const Problem &problem, size_t row) const;
    bool may_meet_constraints(const double *low, const double *high) const;
    void weigh_by_noise(Problem &problem) const;

    double *const low_, *const high_, *const whitened_, *const weights_;
};

}  // namespace fastinv
