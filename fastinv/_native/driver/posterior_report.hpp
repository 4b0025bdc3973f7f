// What a sampler is asked about a row that has been fitted, and what its posterior then says of itself.
#pragma once

#include <cstring>

#include "fit_report.hpp"

namespace fastinv {

// Rows get random numbers of their own, so that their errors average out.
inline uint64_t key_of(uint64_t seed, const double *measured, size_t count) {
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
inline double log_peak_chance(double y) {
    if (y >= 16) return -std::log(2 * 3.141592653589793 * y) / 2 - 1 / (12 * y);
    return (y > 0 ? y * std::log(y) : 0) - y - std::log(std::tgamma(y + 1));
}

inline void blank_posterior(const fastinv_answer &answer, size_t n, size_t n_draws, size_t target) {
    fill_row(answer.mean, target, n, not_a_number);
    fill_row(answer.x_std, target, n, not_a_number);
    fill_row(answer.quantiles, target, FASTINV_N_QUANTILES * n, not_a_number);
    fill_row(answer.ess, target, 1, not_a_number);
    fill_row(answer.log_evidence, target, 1, not_a_number);
    fill_row(answer.draws, target, n_draws * n, not_a_number);
}

// Both steps come after the fit's report, whose errors and verdict they replace.
struct PosteriorReport {
    const FitModel &model;
    const Optima &optima;
    const fastinv_answer &answer;
    const size_t n_draws;
    const bool is_scaled;  // the noise was given

    // `points` is room for the optima. Unless the outcome is NOT_SAMPLED, the row has a posterior.
    fastinv_sampling question(size_t row, size_t target, uint64_t seed, size_t planned_starts, double *points) const {
        // The rehearsal asks for no more starts than this where it has seen no second optimum.
        constexpr size_t starts_of_one_mode = 4;
        const size_t n = model.n;
        const auto part_of = [&](double *array, size_t width) { return array ? array + target * width : nullptr; };
        fastinv_sampling asked{};
        for (size_t rank = 0; rank < optima.count(row) && asked.n_optima < FASTINV_MOST_MODES; ++rank)
            if (optima.fits.cost[optima.at(row, rank)] < infinity)
                std::copy_n(optima.fits.x + optima.at(row, rank) * n, n, points + asked.n_optima++ * n);
        asked.optima = points;
        asked.key = key_of(seed, optima.rows[row].measured, model.m);
        asked.has_unknown_noise = !is_scaled;
        asked.may_be_easy = asked.n_optima == 1 && planned_starts <= starts_of_one_mode;
        asked.is_worth_effort = answer.status[target] != FASTINV_FIT_POOR;
        asked.prior_inputs = model.prior_inputs;
        asked.level_starts = model.level_starts;
        asked.n_draws = answer.draws ? n_draws : 0;
        asked.mean = part_of(answer.mean, n);
        asked.deviation = part_of(answer.x_std, n);
        asked.quantiles = part_of(answer.quantiles, FASTINV_N_QUANTILES * n);
        asked.draws = part_of(answer.draws, asked.n_draws * n);
        // With no degrees of freedom, an unknown noise could be zero.
        const bool has_posterior = asked.n_optima && (is_scaled || optima.fits.tests[optima.at(row, 0)].dof > 0);
        asked.outcome = has_posterior ? FASTINV_NEEDS_FLOAT64 : FASTINV_NOT_SAMPLED;
        return asked;
    }

    // `weights` are those that the sampler had.
    void write(size_t row, size_t target, const fastinv_sampling &found, const double *weights,
               bool is_cut_short) const {
        const bool is_trusted = !is_cut_short && found.outcome == FASTINV_TRUSTED;
        if (is_cut_short || found.outcome < FASTINV_DOUBTED) {
            blank_posterior(answer, model.n, n_draws, target);
        } else {
            if (answer.ess) answer.ess[target] = found.effective_size;
            if (answer.log_evidence)
                answer.log_evidence[target] =
                    is_scaled ? found.log_evidence + log_constant(optima.rows[row].measured, weights) : not_a_number;
        }
        const bool is_poor =
            !is_cut_short && found.n_optima && is_scaled && optima.fits.tests[optima.at(row, 0)].chance < poor_chance;
        answer.status[target] = is_poor       ? FASTINV_FIT_POOR
                                : !is_trusted ? FASTINV_FIT_NOT_CONVERGED
                                : is_scaled   ? FASTINV_FIT_GOOD
                                              : FASTINV_FIT_UNTESTED;
        const fastinv_stop stop = is_cut_short ? FASTINV_TIME_LIMIT : is_trusted ? FASTINV_CONVERGED : FASTINV_STALLED;
        if (answer.trace) answer.trace[target] = {uint32_t(found.n_passes), FASTINV_BY_SOLVER, uint8_t(stop), 0};
    }

  private:
    // What the cost leaves out of the logarithm of the measurement's density.
    double log_constant(const double *measured, const double *weights) const {
        double sum = model.log_whitening_gain;
        for (size_t o = 0; o < model.m; ++o) {
            const double weight = weights[o], variance = model.floor[o];
            if (std::isnan(measured[o]) || !(weight > 0)) continue;
            if (model.law == FASTINV_POISSON_NOISE) {
                sum += log_peak_chance(measured[o] + variance);
                continue;
            }
            const bool is_relative = model.law == FASTINV_RELATIVE_NOISE;
            const double share = is_relative ? model.relative_share[o] : 0;
            const double own = is_relative ? model.relative_floor[o] + share * std::abs(measured[o]) : 1 / weight;
            sum += (share * share - std::log(2 * 3.141592653589793 * (own * own + is_relative * variance))) / 2;
        }
        return sum;
    }
};

}  // namespace fastinv
