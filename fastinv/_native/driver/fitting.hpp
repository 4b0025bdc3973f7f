// Runs a request for posteriors, or for fits whose rows have nothing in common, a block at a time.
#pragma once

#include <numeric>

#include "efforts.hpp"
#include "fit_answers.hpp"
#include "posteriors.hpp"

namespace fastinv {

class Fitting : Part {
  public:
    Fitting(Call &call, Arena &arena)
        : Part(call),
          rows_(call, arena),
          search_(call, rows_.noise, rows_.model, rows_.capacity, arena),
          estimates_(arena.take<double>(rows_.capacity)),
          starts_(arena.take<double>(rows_.needs_second_fit() * rows_.capacity * n_)) {
        if (call.request.task == FASTINV_POSTERIOR) posteriors_.emplace(call, rows_, search_, arena);
    }

    size_t stage_bytes() const { return std::max(search_.stage_bytes(), posteriors_ ? posteriors_->stage_bytes() : 0); }

    void run() {
        const size_t n_rows = call_.request.n_rows;
        if (call_.is_timed()) {
            if (call_.job.first_effort == FASTINV_NO_EFFORT) mark_fits_cut_short(call_);
            // A fit knows two efforts: one start, and all.
            return raise_effort(call_, call_.answers_per_row(), rows_.rows, rows_.capacity, [&](size_t count) {
                if (call_.effort == FASTINV_GLANCE || call_.effort == FASTINV_FULL) run_block(count);
            });
        }
        for (size_t first = 0; first < n_rows && !call_.error; first += rows_.capacity) {
            const size_t count = std::min(rows_.capacity, n_rows - first);
            std::iota(rows_.rows, rows_.rows + count, first);
            run_block(count);
        }
    }

  private:
    void run_block(size_t count) {
        Problem problem = rows_.prepare(count);
        if (!problem.n_rows) return;
        search_.run(problem, rows_.is_scaled());
        const Optima &optima = search_.optima;
        for (size_t row = 0; row < problem.n_rows; ++row) {
            const size_t best = optima.at(row, 0);
            const bool is_estimated = !rows_.is_scaled() && optima.count(row);
            const Fits::Test &test = optima.fits.tests[best];
            estimates_[row] = is_estimated ? estimated_noise(test.chi2, test.dof) : not_a_number;
            for (size_t i = 0; rows_.needs_second_fit() && i < n_; ++i)
                starts_[row * n_ + i] = is_estimated ? optima.fits.x[best * n_ + i] : 0;
        }
        if (rows_.needs_second_fit()) {
            rows_.weigh_by_estimates(problem, estimates_);
            problem.x0 = {starts_, n_};
            search_.run(problem, true);
        }
        const FitReport report(rows_.model, fit_block(problem, rows_.is_scaled()), search_, call_.job.answer);
        for (size_t row = 0; row < problem.n_rows && !call_.error; ++row) {
            // A later effort that was broken off may have less to show than the glance before it.
            const bool is_broken_off = search_.rows[row].ending == FitSearch::lacks_planned_starts;
            if (!is_broken_off || call_.effort == FASTINV_GLANCE)
                report_fit(call_, report, row, rows_.target(row), estimates_[row], rows_.error_scale(estimates_[row]));
        }
        if (!posteriors_) return;
        if (!rows_.is_scaled()) rows_.weigh_by_estimates(problem, estimates_);
        for (size_t row = 0; row < problem.n_rows && !call_.error; ++row) posteriors_->sample(problem, row);
    }

    const FitRows rows_;
    FitSearch search_;
    double *const estimates_, *const starts_;
    std::optional<Posteriors> posteriors_;
};

}  // namespace fastinv
