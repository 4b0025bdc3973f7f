#include "fit_rows.hpp"

#include <numeric>

#include "fit_report.hpp"

namespace fastinv {
namespace {

size_t rows_in_a_block(const Call &call, const Noise &noise) {
    const size_t n = call.settings.n, m = call.settings.m;
    const size_t per_optimum = 3 * n + Fits::covariance_width(call, noise) + noise.n_factors;
    return call.block_rows(call.request.n_rows, 8 * (4 * n + m) + Optima::slots_for(call) * per_optimum, 1);
}

// In t = (x - loc) / scale. Both are NaN if the shapes are impossible.
std::pair<double, double> support_of(fastinv_prior_family family, double a, double b) {
    const auto is_size = [](double shape) { return shape > 0 && shape < infinity; };
    const std::pair none{not_a_number, not_a_number};
    switch (family) {
        case FASTINV_LOGNORMAL:
        case FASTINV_GAMMA:
            return is_size(a) ? std::pair{0.0, infinity} : none;
        case FASTINV_BETA:
            return is_size(a) && is_size(b) ? std::pair{0.0, 1.0} : none;
        case FASTINV_STUDENT:
            return is_size(a) ? std::pair{-infinity, infinity} : none;
        default:
            return a < b && (family != FASTINV_LOGUNIFORM || a > 0) ? std::pair{a, b} : none;
    }
}

}  // namespace

FitRows::FitRows(Call &call, Arena &arena)
    : Part(call),
      noise(*call.plan.noise(call)),
      capacity(rows_in_a_block(call, noise)),
      box_builder_(call, capacity, arena),
      block_(call, capacity, arena),
      valid_(call, capacity, arena),
      rows(block_.rows),
      low_(arena.take<double>(noise.priors.empty() ? 0 : capacity * n_)),
      high_(arena.take<double>(noise.priors.empty() ? 0 : capacity * n_)),
      whitened_(arena.take<double>(noise.whitening ? capacity * m_ : 0)),
      weights_(arena.take<double>(capacity * m_)) {}

Problem FitRows::prepare(size_t count) const {
    const bool are_adjacent = rows[count - 1] == rows[0] + count - 1;
    Problem problem =
        box_builder_.build(are_adjacent ? call_.problem().slice(rows[0], count) : block_.of(call_.problem(), count));
    if (!problem.low.values) {
        problem.low = {settings_.low.data(), 0};
        problem.high = {settings_.high.data(), 0};
    }
    if (!problem.prior.values) problem.prior = {noise.prior_values.data(), 0};
    if (!noise.priors.empty()) narrow(problem);
    size_t n_valid = 0;
    for (size_t row = 0; row < count; ++row)
        if (is_valid(problem, row))
            valid_.rows[n_valid++] = row;
        else
            FitReport::write_blank(call_, rows[row], FASTINV_FIT_INVALID, FASTINV_NO_SEARCH);
    if (n_valid < count) problem = valid_.of(problem, n_valid);
    if (noise.whitening && n_valid) {
        call_.forward(*noise.whitening, n_valid, static_cast<const double *>(problem.targets), whitened_);
        problem.targets = whitened_;
    }
    weigh_by_noise(problem);
    return problem;
}

void FitRows::narrow(Problem &problem) const {
    const bool is_by_row = problem.low.stride || problem.high.stride || problem.prior.stride;
    for (size_t row = 0; row < (is_by_row ? problem.n_rows : 1); ++row) {
        double *const low = std::copy_n(row_of(problem.low, row), n_, low_ + row * n_) - n_;
        double *const high = std::copy_n(row_of(problem.high, row), n_, high_ + row * n_) - n_;
        for (size_t p = 0; p < noise.priors.size(); ++p) {
            const double *const own = row_of(problem.prior, row) + 4 * p, loc = own[0], scale = own[1];
            const auto [least, most] = support_of(noise.priors[p].family, own[2], own[3]);
            if (!(std::isfinite(loc) && scale > 0 && scale < infinity && least < most)) {
                low[0] = not_a_number;
            } else if (const size_t i = noise.prior_inputs[p]; i != Noise::no_input) {
                low[i] = std::max(low[i], loc + scale * least);
                high[i] = std::min(high[i], loc + scale * most);
            }
        }
    }
    problem.low = {low_, is_by_row * n_};
    problem.high = {high_, is_by_row * n_};
}

bool FitRows::is_valid(const Problem &problem, size_t row) const {
    const double *const low = row_of(problem.low, row), *const high = row_of(problem.high, row);
    for (size_t i = 0; i < n_; ++i)
        if (!(low[i] <= high[i] && low[i] < infinity && high[i] > -infinity)) return false;
    if (!may_meet_constraints(low, high)) return false;
    const double *const measured = reinterpret_cast<const double *>(problem.target(row));
    const double least = noise.law == FASTINV_POISSON_NOISE ? 0 : -infinity;
    if (!problem.noise.values && least < 0 && are_finite(measured, m_)) return true;
    size_t n_usable = 0;
    for (size_t o = 0; o < m_; ++o) {
        const double deviation = problem.noise.values ? row_of(problem.noise, row)[o] : 1;
        const bool is_usable =
            std::isfinite(measured[o]) && measured[o] >= least && deviation > 0 && deviation < infinity;
        if (!is_usable && !(noise.skips_nan && std::isnan(measured[o]))) return false;
        n_usable += is_usable;
    }
    return n_usable;
}

// Each by itself.
bool FitRows::may_meet_constraints(const double *low, const double *high) const {
    for (size_t c = 0; c < settings_.n_constraints(); ++c) {
        double least = 0, most = 0;
        for (size_t i = 0; i < n_; ++i)
            if (const double a = settings_.matrix[c * n_ + i]) {
                least += a * (a > 0 ? low[i] : high[i]);
                most += a * (a > 0 ? high[i] : low[i]);
            }
        const double tol = widest_tol(settings_)[m_ + c];
        if (least > settings_.most[c] + tol || most < settings_.least[c] - tol) return false;
    }
    return true;
}

void FitRows::weigh_by_noise(Problem &problem) const {
    const fastinv_per_row given =
        problem.noise.values || noise.deviations.empty() ? problem.noise : fastinv_per_row{noise.deviations.data(), 0};
    for (size_t row = 0; row < (given.stride ? problem.n_rows : 1); ++row)
        for (size_t o = 0, k = row * m_; o < m_; ++o, ++k)
            weights_[k] = given.values ? 1 / std::sqrt(given.values[k] * given.values[k] + noise.floor[o]) : 1;
    problem.noise = {weights_, given.stride};
}

void FitRows::weigh_by_estimates(Problem &problem, const double *estimates) const {
    for (size_t o = 0; o < m_; ++o) {
        const double *const factors = noise.factors.data() + o * noise.n_factors;
        const double shared = std::inner_product(factors, factors + noise.n_factors, factors, 0.0);
        // An exact fit estimates no noise at all, and its weights must stay finite.
        const double least = noise.floor[o] + 1e-6 * shared + 1e-24 * noise.spread / m_ + 1e-200;
        for (size_t row = 0; row < problem.n_rows; ++row) {
            const double own = estimates[row] < infinity ? estimates[row] : 0;
            weights_[row * m_ + o] = 1 / std::sqrt(own * own + least);
        }
    }
    problem.noise = {weights_, m_};
}

}  // namespace fastinv
