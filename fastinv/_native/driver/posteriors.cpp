#include "posteriors.hpp"

namespace fastinv {

Posteriors::Posteriors(Call &call, const FitRows &rows, const FitSearch &search, Arena &arena)
    : Part(call),
      rows_(rows),
      search_(search),
      noise_(rows.noise),
      optima_(arena.take<double>(FASTINV_MOST_MODES * n_)),
      weights_(arena.take<double>(m_)) {}

void Posteriors::sample(const Problem &problem, size_t row) const {
    const Optima &optima = search_.optima;
    const size_t target = rows_.target(row);
    if (call_.job.answer.status[target] == FASTINV_FIT_INVALID) return;
    const PosteriorReport report{rows_.model, optima, call_.job.answer, call_.request.count, rows_.is_scaled()};
    const bool has_time = call_.effort == FASTINV_FULL && !call_.should_stop();
    fastinv_sampling asked{};
    asked.outcome = FASTINV_NOT_SAMPLED;
    if (has_time) {
        const size_t *const planned = call_.plan.fit_starts(call_);
        asked = report.question(row, target, settings_.seed, planned ? *planned : SIZE_MAX, optima_);
        asked.has_unknown_noise &= !noise_.has_validation;
        asked.allowed_levels = noise_.allowed_levels.data();
    }
    Problem own = problem.slice(row, 1);
    if (asked.outcome != FASTINV_NOT_SAMPLED && noise_.is_robust) {
        leave_out_spikes(own, 0, optima.fits, optima.at(row, 0), weights_);
        own.noise = {weights_, 0};
    }
    fastinv_batch batch = fit_batch(own, true);
    batch.sampling = &asked;
    for (const fastinv_dtype dtype : {FASTINV_FLOAT32, FASTINV_FLOAT64})
        // A constraint must hold to float64's digits.
        if (asked.outcome == FASTINV_NEEDS_FLOAT64 && (dtype == FASTINV_FLOAT64 || !settings_.n_constraints()))
            call_.run_in_place(call_.plan.sampler(call_, dtype), batch);
    report.write(row, target, asked, own.noise.values, !has_time || call_.lacked_time());
}

size_t Posteriors::stage_bytes() const {
    fastinv_sampling asked{};
    asked.n_draws = call_.job.answer.draws ? call_.request.count : 0;
    fastinv_batch batch{1};
    batch.low = batch.high = {settings_.low.data(), 0};
    batch.sampling = &asked;
    size_t most = 0;
    for (const fastinv_dtype dtype : {FASTINV_FLOAT32, FASTINV_FLOAT64})
        if (const fastinv_stage *const stage = call_.plan.sampler(call_, dtype))
            most = std::max(most, stage->workspace_size(batch));
    return most;
}

}  // namespace fastinv
