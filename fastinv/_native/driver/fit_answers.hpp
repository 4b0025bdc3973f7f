// Writes each row of a call's fits: its report, or else a blank.
#pragma once

#include "call.hpp"
#include "fit_report.hpp"

namespace fastinv {

// The last four arguments are those of FitReport::write.
void report_fit(const Call &call, const FitReport &report, size_t row, size_t target, double estimate, double scale);
void write_blank_fit(const Call &call, size_t target, fastinv_verdict verdict, fastinv_stop stop);
void mark_fits_cut_short(const Call &call);

}  // namespace fastinv
