#include "fit_search.hpp"

#include <numeric>

namespace fastinv {
namespace {

// For each optimum that is asked for.
constexpr size_t starts_per_optimum = 8;

}  // namespace

FitSearch::FitSearch(Call &call, const Noise &noise, const FitModel &model, size_t capacity, Arena &arena)
    : Part(call),
      FitWaves(model, capacity, arena),
      fitter(call, noise, model, capacity, arena),
      noise_(noise),
      capacity_(capacity),
      part_(call, capacity, arena),
      chosen_(call, capacity, arena),
      found_(model, capacity, arena),
      open_(arena.take<size_t>(capacity)),
      attempts_(arena.take<size_t>(capacity)),
      low_(arena.take<double>(settings_.has_categories() * capacity * n_)),
      high_(arena.take<double>(settings_.has_categories() * capacity * n_)),
      levels_(arena.take<double>(3 * settings_.categories.inputs.size())),
      masked_(arena.take<double>(noise.is_robust * capacity * m_)),
      keys_(arena.take<double>(capacity * m_)),
      ends_(arena.take<double>(capacity * widest * n_)),
      costs_(arena.take<double>(capacity * widest)),
      blurs_(arena.take<double>(capacity)),
      starts_(arena.take<double>(capacity * n_)),
      to_beat_(arena.take<double>(capacity)),
      trace_(arena.take<fastinv_trace>(capacity)),
      tried_(arena.take<uint32_t>(capacity)) {}

size_t FitSearch::planned_starts() const {
    if (settings_.restarts != Settings::unset) return 1 + settings_.restarts;
    if (call_.job.fit_starts) return call_.job.fit_starts;
    const size_t *const rehearsed = call_.plan.fit_starts(call_);
    if (!rehearsed) return 0;
    const fastinv_request &request = call_.request;
    const bool is_unlike_rehearsal =
        request.low.values || request.prior.values || (request.noise.values && noise_.is_known());
    const size_t for_list = call_.answers_per_row() > 1 ? starts_per_optimum * call_.answers_per_row() : 1;
    return std::max({*rehearsed, is_unlike_rehearsal ? few_starts : 1, for_list});
}

void FitSearch::run(const Problem &problem, bool is_scaled, bool is_local) {
    is_scaled_ = is_scaled;
    is_masked_ = false;
    optima.rows = fit_block(problem, is_scaled);
    size_t count = problem.n_rows;
    for (size_t row = 0; row < count; ++row) clear(row);
    std::iota(open_, open_ + count, 0);
    const size_t n_given = problem.x0.values != nullptr;
    if (n_given)
        with_each_assignment(problem, count, [&](const Problem &part) {
            if (settings_.descends_by_gradients && !is_local && call_.effort == FASTINV_FULL)
                return explore(part, FASTINV_FROM_X0, 0, 1, 0);
            fitter.fit(part, is_scaled, found_, is_local, nullptr);
            for (size_t k = 0; k < part.n_rows; ++k) keep(part_.rows[k], found_, k, 1);
        });
    if (is_local) return;

    // At a glance, each row gets a fit before any time goes into the rehearsal.
    const bool has_effort = call_.effort == FASTINV_FULL;
    for (size_t n_done = n_given; !call_.error;) {
        const size_t rehearsed = n_done || has_effort ? planned_starts() : 1;
        // The rehearsal says nothing of the user's start, so that is one more.
        const size_t planned = rehearsed ? rehearsed + (settings_.restarts == Settings::unset) * n_given : n_done + 1;
        const auto is_decided = [&](size_t row) { return n_done >= wanted_starts(row, planned); };
        if (!(count = std::remove_if(open_, open_ + count, is_decided) - open_)) return;
        if (n_done && !(has_effort && rehearsed && !call_.lacked_time())) {
            for (size_t k = 0; k < count; ++k)
                rows[open_[k]].ending = n_done < planned ? lacks_planned_starts : lacks_extra_starts;
            return;
        }
        // Spikes would swamp the rough costs, so a robust search leaves out those of its first fit.
        for (size_t k = 0; noise_.is_robust && n_done && !is_masked_ && k < count; ++k) {
            const size_t row = open_[k];
            if (optima.count(row)) leave_out_spikes(problem, row, optima.fits, optima.at(row, 0), masked_);
            for (size_t rank = 0; rank < optima.count(row); ++rank)
                optima.fits.tests[optima.at(row, rank)].rough_cost = not_a_number;
            rows[row].least_rough_cost = infinity;
        }
        is_masked_ = noise_.is_robust && n_done;
        const size_t size = noise_.is_robust && !n_done ? 1 : width(n_done, planned);
        with_each_assignment(problem, count, [&](const Problem &part) {
            explore(part, FASTINV_FROM_ANYWHERE, n_done - n_given, size, n_done);
        });
        if (call_.lacked_time()) {
            for (size_t k = 0; k < count; ++k)
                rows[open_[k]].ending = n_done < planned ? lacks_planned_starts : lacks_extra_starts;
            return;
        }
        n_done += size;
    }
}

template <class Work>
void FitSearch::with_each_assignment(const Problem &problem, size_t count, const Work &work) const {
    const std::vector<size_t> &inputs = settings_.categories.inputs;
    if (inputs.empty()) {
        std::copy_n(open_, count, part_.rows);
        return work(count == problem.n_rows ? problem : part_.of(problem, count));
    }
    // Only a category that some row leaves free takes its levels in turn.
    for (size_t c = 0; c < inputs.size(); ++c) {
        double least = infinity, most = -infinity;
        bool is_free = false;
        for (size_t k = 0; k < count; ++k) {
            const double low = row_of(problem.low, open_[k])[inputs[c]],
                         high = row_of(problem.high, open_[k])[inputs[c]];
            least = std::min(least, std::ceil(low));
            most = std::max(most, high);
            is_free |= low < high;
        }
        levels_[3 * c + 1] = is_free ? std::max(least, 0.0) : not_a_number;
        levels_[3 * c + 2] = std::min(most, settings_.n_levels(inputs[c]) - 1.0);
    }
    for (bool is_first = true; next_assignment(is_first) && (is_first || !call_.should_stop()); is_first = false) {
        size_t n_allowed = 0;
        for (size_t k = 0; k < count; ++k) {
            double *const low = std::copy_n(row_of(problem.low, open_[k]), n_, low_ + n_allowed * n_) - n_;
            double *const high = std::copy_n(row_of(problem.high, open_[k]), n_, high_ + n_allowed * n_) - n_;
            bool is_allowed = true;
            for (size_t c = 0; c < inputs.size(); ++c) {
                const size_t i = inputs[c];
                const double level = std::isnan(levels_[3 * c]) ? low[i] : levels_[3 * c];
                is_allowed &= low[i] <= level && level <= high[i] && settings_.allows(i, level);
                low[i] = high[i] = level;
            }
            part_.rows[n_allowed] = open_[k];
            n_allowed += is_allowed;
        }
        Problem part = part_.of(problem, n_allowed);
        part.low = {low_, n_};
        part.high = {high_, n_};
        if (n_allowed) work(part);
    }
}

bool FitSearch::next_assignment(bool is_first) const {
    for (double *own = levels_; own < levels_ + 3 * settings_.categories.inputs.size(); own += 3) {
        if (!is_first && ++own[0] <= own[2]) return true;
        own[0] = own[1];
    }
    return is_first;
}

const Projection *FitSearch::projection() const {
    const Projection *const own = call_.request.noise.values ? nullptr : call_.plan.projection(call_);
    return own && own->width ? own : nullptr;
}

void FitSearch::explore(Problem part, fastinv_start start, size_t first_attempt, size_t n_attempts,
                        size_t n_done) const {
    const Projection *const projected = projection();
    const fastinv_stage *const explorer = call_.lacked_time() ? nullptr : call_.plan.explorer(call_, projected);
    if (!explorer) return;
    fastinv_search search{};
    search.first_attempt = uint32_t(first_attempt);
    search.n_attempts = uint32_t(n_attempts);
    search.start = start;
    search.max_iter = settings_.descends_by_gradients ? gradient_steps(settings_) : settings_.max_iter;
    search.seed = settings_.seed;
    fastinv_batch batch = fit_batch(part, is_scaled_);
    if (projected) {
        call_.forward(*projected->of_outputs, part.n_rows, static_cast<const double *>(part.targets), keys_);
        batch.targets = keys_;
        batch.fit.weights = {};
    } else if (is_masked_) {
        for (size_t k = 0; k < part.n_rows; ++k) std::copy_n(masked_ + part_.rows[k] * m_, m_, keys_ + k * m_);
        batch.fit.weights = {keys_, m_};
    }
    batch.search = &search;
    batch.x = ends_;
    batch.distance = costs_;
    batch.residual = blurs_;
    batch.trace = trace_;
    std::fill_n(trace_, part.n_rows, fastinv_trace{});
    call_.run_in_place(explorer, batch);
    if (call_.has_stopped()) return;
    for (size_t k = 0; k < part.n_rows; ++k) {
        blurs_[k] += projected ? projected->blur : 0;
        take_in(part_.rows[k], ends_of(k, n_attempts), trace_[k].steps);
    }
    polish(part, n_attempts, n_done);
}

void FitSearch::polish(const Problem &part, size_t n_attempts, size_t n_done) const {
    std::fill_n(tried_, part.n_rows, 0);
    for (size_t turn = 0; turn < n_attempts && !call_.has_stopped(); ++turn) {
        size_t count = 0;
        for (size_t k = 0; k < part.n_rows; ++k) {
            const Ends ends = ends_of(k, n_attempts);
            const size_t next = next_end(part_.rows[k], ends, tried_[k]);
            if (next == n_attempts) continue;
            std::copy_n(ends.points + next * n_, n_, starts_ + count * n_);
            attempts_[count] = next;
            to_beat_[count] = optima.cost_to_beat(part_.rows[k]);
            chosen_.rows[count++] = k;
        }
        if (!count) return;
        Problem chosen = count == part.n_rows ? part : chosen_.of(part, count);
        chosen.x0 = {starts_, n_};
        fitter.fit(chosen, is_scaled_, found_, is_masked_, to_beat_);
        for (size_t c = 0; c < count; ++c) {
            const size_t k = chosen_.rows[c];
            found_.tests[c].rough_cost = costs_[k * n_attempts + attempts_[c]];
            keep(part_.rows[k], found_, c, n_done + attempts_[c] + 1);
        }
    }
}

size_t FitSearch::stage_bytes() const {
    const Projection *const projected = projection();
    return std::max({fitter.stage_bytes(noise_.fitter.get()),
                     fitter.stage_bytes(call_.plan.explorer(call_, projected), widest),
                     projected ? projected->of_outputs->workspace_size : 0});
}

}  // namespace fastinv
