// Draws from the posterior of each row that has been fitted, and writes it over the fit's errors and verdict.
#pragma once

#include "fit_rows.hpp"
#include "fit_search.hpp"
#include "posterior_report.hpp"

namespace fastinv {

class Posteriors : Part {
  public:
    Posteriors(Call &call, const FitRows &rows, const FitSearch &search, Arena &arena);

    // After the fit's report. The problem's weights must be one over the noise, or over its estimate.
    void sample(const Problem &problem, size_t row) const;
    size_t stage_bytes() const;

  private:
    const FitRows &rows_;
    const FitSearch &search_;
    const Noise &noise_;
    double *const optima_, *const weights_;
};

}  // namespace fastinv
