#include "fit_answers.hpp"

#include "posterior_report.hpp"

namespace fastinv {
namespace {

// For a row that no fit has reached: x0 within the bounds, and the fixed inputs.
void write_start(const Call &call, size_t target) {
    const fastinv_request &request = call.request;
    const Settings &settings = call.settings;
    double *const x = static_cast<double *>(call.job.answer.x) + target * call.answers_per_row() * settings.n;
    const double *const low = row_or(request.low, target, settings.low);
    const double *const high = row_or(request.high, target, settings.high);
    for (size_t i = 0; request.x0.values && i < settings.n; ++i)
        x[i] = std::min(std::max(row_of(request.x0, target)[i], low[i]), high[i]);
    call.write_fixed_inputs(target, x);
}

}  // namespace

void write_blank_fit(const Call &call, size_t target, fastinv_verdict verdict, fastinv_stop stop) {
    for (size_t k = 0, count = call.answers_per_row(); k < count; ++k)
        blank_fit(call.job.answer, call.settings.n, call.settings.m, target * count + k, verdict, stop);
    if (call.request.task == FASTINV_POSTERIOR)
        blank_posterior(call.job.answer, call.settings.n, call.request.count, target);
    if (stop == FASTINV_TIME_LIMIT) write_start(call, target);
}

void mark_fits_cut_short(const Call &call) {
    for (size_t row = 0; row < call.request.n_rows; ++row)
        write_blank_fit(call, row, FASTINV_FIT_NOT_CONVERGED, FASTINV_TIME_LIMIT);
}

void report_fit(const Call &call, const FitReport &report, size_t row, size_t target, double estimate, double scale) {
    const Optima &optima = report.waves.optima;
    const bool is_cut_short = report.waves.rows[row].ending != FitWaves::finished;
    // Only the categories' levels can leave a row with nothing to fit.
    if (!optima.count(row) && !is_cut_short)
        return write_blank_fit(call, target, FASTINV_FIT_INVALID, FASTINV_NO_SEARCH);
    if (!optima.count(row) || (is_cut_short && std::isnan(optima.fits.x[optima.at(row, 0) * call.settings.n])))
        return write_blank_fit(call, target, FASTINV_FIT_NOT_CONVERGED, FASTINV_TIME_LIMIT);
    report.write(row, target, estimate, scale);
}

}  // namespace fastinv
