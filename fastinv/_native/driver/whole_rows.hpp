// Fits with a covariance, where channels may be missing. Rows that lack none have a plan that whitens them, which is
// far quicker. Python sorts its rows between the two plans; a request from C is cut into stretches of one kind.
#pragma once

#include "driver.hpp"

namespace fastinv {

// The answer's arrays from a row on. Each has `count` entries for a row of the request.
inline fastinv_answer fits_from(fastinv_answer answer, size_t row, size_t count, size_t n, size_t m) {
    const auto skip = [&](size_t width, auto *&...arrays) { ((arrays += arrays ? row * count * width : 0), ...); };
    double *x = static_cast<double *>(answer.x);
    skip(n, x, answer.x_std, answer.below, answer.above, answer.on_bound, answer.identifiable);
    skip(1, answer.status, answer.trace, answer.residual, answer.cost);
    skip(1, answer.chi2, answer.dof, answer.p_value, answer.noise);
    skip(n * n, answer.covariance);
    skip(m, answer.spikes);
    answer.x = x;
    return answer;
}

inline fastinv_error fit_by_stretches(const Plan &with_gaps, const Plan &whole, const fastinv_job &job, void *workspace,
                                      size_t size) {
    const fastinv_request &request = job.request;
    const size_t n = whole.settings.n, m = whole.settings.m;
    const double *const targets = static_cast<const double *>(request.targets);
    const auto has_gap = [&](size_t row) {
        return std::any_of(targets + row * m, targets + (row + 1) * m, [](double value) { return std::isnan(value); });
    };
    const double limit = request.time_limit ? request.time_limit : whole.settings.time_limit;
    const double deadline = seconds_now() + limit;
    for (size_t first = 0, end; first < request.n_rows; first = end) {
        const bool is_slow = has_gap(first);
        for (end = first + 1; end < request.n_rows && has_gap(end) == is_slow;) ++end;
        fastinv_job part = job;
        fastinv_request &own = part.request;
        own.n_rows = end - first;
        own.n_paths = 0;
        own.targets = targets + first * m;
        for (fastinv_per_row *rows : {&own.low, &own.high, &own.x0, &own.fixed, &own.prior})
            rows->values = rows->values ? row_of(*rows, first) : nullptr;
        const double share = double(own.n_rows) / double(request.n_rows - first);
        if (limit > 0) own.time_limit = std::max(1e-12, share * (deadline - seconds_now()));
        part.answer = fits_from(job.answer, first, std::max<size_t>(request.count, 1), n, m);
        if (const fastinv_error error = drive(is_slow ? with_gaps : whole, part, workspace, size)) return error;
    }
    return FASTINV_OK;
}

}  // namespace fastinv
