#include "posteriors.hpp"

#include <cstring>

namespace fastinv {
namespace {

// The rehearsal asks for no more starts than this where it has seen no second optimum.
constexpr size_t starts_of_one_mode = 4;

double *part_of(double *array, size_t target, size_t width) { return array ? array + target * width : nullptr; }

// Rows get random numbers of their own, so that their errors average out.
uint64_t key_of(uint64_t seed, const double *measured, size_t count) {
    uint64_t key = seed;
    for (size_t o = 0; o <= count; ++o) {
        uint64_t word = 0;
        if (o < count && !std::isnan(measured[o])) std::memcpy(&word, measured + o, sizeof word);
        key = (key ^ word ^ word >> 32) * 0x9e3779b97f4a7c15 + 1;
        key ^= key >> 29;
    }
    return key;
}

// Of the Poisson chance of y counts, if y are expected. From 16 on, Stirling's series is exact to 1e-6.
double log_peak_chance(double y) {
    if (y >= 16) return -std::log(2 * 3.141592653589793 * y) / 2 - 1 / (12 * y);
    return (y > 0 ? y * std::log(y) : 0) - y - std::log(std::tgamma(y + 1));
}

}  // namespace

Posteriors::Posteriors(Call &call, const FitRows &rows, const FitSearch &search, Arena &arena)
    : Part(call),
      rows_(rows),
      search_(search),
      noise_(rows.noise),
      optima_(arena.take<double>(FASTINV_MOST_MODES * n_)),
      weights_(arena.take<double>(m_)) {}

void Posteriors::write_blank(const Call &call, size_t target) {
    const fastinv_answer &answer = call.job.answer;
    const size_t n = call.settings.n;
    const std::pair<double *, size_t> arrays[] = {
        {answer.mean, n}, {answer.x_std, n},        {answer.quantiles, FASTINV_N_QUANTILES * n},
        {answer.ess, 1},  {answer.log_evidence, 1}, {answer.draws, call.request.count * n}};
    for (const auto &[array, width] : arrays)
        if (array) std::fill_n(array + target * width, width, not_a_number);
}

fastinv_sampling Posteriors::asked_of(const Problem &problem, size_t row) const {
    const fastinv_answer &answer = call_.job.answer;
    const Optima &optima = search_.optima;
    const size_t target = rows_.target(row), *const planned = call_.plan.fit_starts(call_);
    fastinv_sampling asked{};
    for (size_t rank = 0; rank < optima.count(row) && asked.n_optima < FASTINV_MOST_MODES; ++rank)
        if (optima.fits.cost[optima.at(row, rank)] < infinity)
            std::copy_n(optima.fits.x + optima.at(row, rank) * n_, n_, optima_ + asked.n_optima++ * n_);
    asked.optima = optima_;
    asked.key = key_of(settings_.seed, reinterpret_cast<const double *>(problem.target(row)), m_);
    asked.has_unknown_noise = !rows_.is_scaled() && !noise_.has_validation;
    asked.may_be_easy = asked.n_optima == 1 && planned && *planned <= starts_of_one_mode;
    asked.is_worth_effort = answer.status[target] != FASTINV_FIT_POOR;
    asked.prior_inputs = noise_.prior_inputs.data();
    asked.level_starts = noise_.level_starts.data();
    asked.allowed_levels = noise_.allowed_levels.data();
    asked.n_draws = answer.draws ? call_.request.count : 0;
    asked.mean = part_of(answer.mean, target, n_);
    asked.deviation = part_of(answer.x_std, target, n_);
    asked.quantiles = part_of(answer.quantiles, target, FASTINV_N_QUANTILES * n_);
    asked.draws = part_of(answer.draws, target, asked.n_draws * n_);
    return asked;
}

void Posteriors::sample(const Problem &problem, size_t row) const {
    const fastinv_answer &answer = call_.job.answer;
    const Optima &optima = search_.optima;
    const size_t target = rows_.target(row), best = optima.at(row, 0);
    if (answer.status[target] == FASTINV_FIT_INVALID) return;
    const bool has_time = call_.effort == FASTINV_FULL && !call_.should_stop();
    fastinv_sampling asked = has_time ? asked_of(problem, row) : fastinv_sampling{};
    // With no degrees of freedom, an unknown noise could be zero.
    const bool has_posterior = asked.n_optima && (rows_.is_scaled() || optima.fits.tests[best].dof > 0);
    Problem own = problem.slice(row, 1);
    if (has_posterior && noise_.is_robust) {
        leave_out_spikes(own, 0, optima.fits, best, weights_);
        own.noise = {weights_, 0};
    }
    fastinv_batch batch = fit_batch(own, true);
    batch.sampling = &asked;
    asked.outcome = has_posterior ? FASTINV_NEEDS_FLOAT64 : FASTINV_NOT_SAMPLED;
    for (const fastinv_dtype dtype : {FASTINV_FLOAT32, FASTINV_FLOAT64})
        // A constraint must hold to float64's digits.
        if (asked.outcome == FASTINV_NEEDS_FLOAT64 && (dtype == FASTINV_FLOAT64 || !settings_.n_constraints()))
            call_.run_in_place(call_.plan.sampler(call_, dtype), batch);

    const bool is_cut_short = !has_time || call_.lacked_time(),
               is_trusted = !is_cut_short && asked.outcome == FASTINV_TRUSTED;
    if (is_cut_short || asked.outcome < FASTINV_DOUBTED) {
        write_blank(call_, target);
    } else {
        if (answer.ess) answer.ess[target] = asked.effective_size;
        if (answer.log_evidence)
            answer.log_evidence[target] = rows_.is_scaled() ? asked.log_evidence + log_constant(own) : not_a_number;
    }
    const bool is_poor =
        !is_cut_short && asked.n_optima && rows_.is_scaled() && optima.fits.tests[best].chance < poor_chance;
    answer.status[target] = is_poor             ? FASTINV_FIT_POOR
                            : !is_trusted       ? FASTINV_FIT_NOT_CONVERGED
                            : rows_.is_scaled() ? FASTINV_FIT_GOOD
                                                : FASTINV_FIT_UNTESTED;
    const fastinv_stop stop = is_cut_short ? FASTINV_TIME_LIMIT : is_trusted ? FASTINV_CONVERGED : FASTINV_STALLED;
    if (answer.trace) answer.trace[target] = {uint32_t(asked.n_passes), FASTINV_BY_SOLVER, uint8_t(stop), 0};
}

double Posteriors::log_constant(const Problem &problem) const {
    const double *const measured = reinterpret_cast<const double *>(problem.target(0));
    double sum = noise_.log_whitening_gain;
    for (size_t o = 0; o < m_; ++o) {
        const double weight = problem.noise.values[o], variance = noise_.floor[o];
        if (std::isnan(measured[o]) || !(weight > 0)) continue;
        if (noise_.law == FASTINV_POISSON_NOISE) {
            sum += log_peak_chance(measured[o] + variance);
            continue;
        }
        const bool is_relative = noise_.law == FASTINV_RELATIVE_NOISE;
        const double share = is_relative ? noise_.relative_share[o] : 0;
        const double own = is_relative ? noise_.relative_floor[o] + share * std::abs(measured[o]) : 1 / weight;
        sum += (share * share - std::log(2 * 3.141592653589793 * (own * own + is_relative * variance))) / 2;
    }
    return sum;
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
