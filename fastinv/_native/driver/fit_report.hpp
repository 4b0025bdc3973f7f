// What a fit says of itself: its errors, which take in the rivals of its optimum, and its verdict.
#pragma once

#include "fit_search.hpp"

namespace fastinv {

class FitReport : Part {
  public:
    FitReport(Call &call, const Noise &noise, const Problem &problem, const FitSearch &search)
        : Part(call), noise_(noise), problem_(problem), search_(search), optima_(search.optima), fits_(optima_.fits) {}

    // Into the caller's answer for row `target`. `estimate` is the noise that was estimated, or NaN; errors grow by
    // `scale`.
    void write(size_t row, size_t target, double estimate, double scale) const;

    static void write_blank(const Call &call, size_t target, fastinv_verdict verdict, fastinv_stop stop);
    // Marks every row as cut short.
    static void mark_rows(const Call &call);

  private:
    void write_errors(size_t row, size_t rank, size_t slot, double scale, bool has_rivals) const;
    fastinv_verdict verdict(size_t row, size_t rank, bool is_tested, bool has_rivals) const;

    double low(size_t row, size_t i) const { return row_of(problem_.low, row)[i]; }
    double high(size_t row, size_t i) const { return row_of(problem_.high, row)[i]; }
    bool is_held(size_t row, size_t i) const { return low(row, i) == high(row, i) || settings_.is_categorical(i); }
    bool is_unseen(size_t fit, size_t i) const { return !(fits_.variance[fit * n_ + i] < infinity); }
    double error(size_t row, size_t fit, size_t i, double scale) const;
    // Of an input in the data or the row's box, whichever is less. Infinite if neither tells.
    double spread(size_t row, size_t i) const;
    // Whether a measurement is so tiny that, with no noise to divide by, its misses have no squares to compare.
    bool underflows(size_t row) const;

    const Noise &noise_;
    const Problem &problem_;
    const FitSearch &search_;
    const Optima &optima_;
    const Fits &fits_;
};

}  // namespace fastinv
