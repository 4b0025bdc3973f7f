#include "fit_rows.hpp"

#include <numeric>

#include "fit_answers.hpp"
#include "fit_row.hpp"

namespace fastinv {
namespace {

FitModel model_of(const Call &call, const Noise &noise) {
    const Settings &settings = call.settings;
    FitModel model{settings.n,
                   settings.m,
                   call.answers_per_row(),
                   noise.n_factors,
                   noise.priors.size(),
                   settings.scale.data(),
                   noise.level_starts.data(),
                   noise.law,
                   noise.floor.data(),
                   noise.relative_share.data(),
                   noise.relative_floor.data(),
                   noise.priors.data(),
                   noise.prior_inputs.data(),
                   noise.spread,
                   noise.log_whitening_gain};
    model.has_constraints = settings.n_constraints();
    model.has_restarts = settings.restarts != Settings::unset;
    model.units_are_guessed = noise.units_are_guessed;
    model.skips_nan = noise.skips_nan;
    model.is_robust = noise.is_robust;
    // A prior's share in the degrees of freedom needs the covariance too.
    const bool has_forms = std::count(noise.prior_inputs.begin(), noise.prior_inputs.end(), Noise::no_input);
    model.keeps_covariance = call.job.answer.covariance || has_forms;
    return model;
}

size_t rows_in_a_block(const Call &call, const FitModel &model) {
    const size_t n = model.n, m = model.m, per_optimum = 3 * n + Fits::covariance_width(model) + model.n_factors;
    return call.block_rows(call.request.n_rows, 8 * (4 * n + m) + Optima::slots_for(model) * per_optimum, 1);
}

}  // namespace

FitRows::FitRows(Call &call, Arena &arena)
    : Part(call),
      noise(*call.plan.noise(call)),
      model(model_of(call, noise)),
      capacity(rows_in_a_block(call, model)),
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
            write_blank_fit(call_, rows[row], FASTINV_FIT_INVALID, FASTINV_NO_SEARCH);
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
        narrow_to_priors(model, row_of(problem.prior, row), low, high);
    }
    problem.low = {low_, is_by_row * n_};
    problem.high = {high_, is_by_row * n_};
}

bool FitRows::is_valid(const Problem &problem, size_t row) const {
    const double *const low = row_of(problem.low, row), *const high = row_of(problem.high, row);
    if (!has_room(model, low, high) || !may_meet_constraints(low, high)) return false;
    const double *const measured = reinterpret_cast<const double *>(problem.target(row));
    if (!problem.noise.values && noise.law != FASTINV_POISSON_NOISE && are_finite(measured, m_)) return true;
    return is_usable(model, measured,
                     [&](size_t o) { return problem.noise.values ? row_of(problem.noise, row)[o] : 1; });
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
            weights_[k] = given.values ? weight_of(model, given.values[k], o) : 1;
    problem.noise = {weights_, given.stride};
}

void FitRows::weigh_by_estimates(Problem &problem, const double *estimates) const {
    for (size_t o = 0; o < m_; ++o) {
        const double *const factors = noise.factors.data() + o * noise.n_factors;
        const double shared = std::inner_product(factors, factors + noise.n_factors, factors, 0.0);
        for (size_t row = 0; row < problem.n_rows; ++row)
            weights_[row * m_ + o] = estimated_weight(model, estimates[row], shared, o);
    }
    problem.noise = {weights_, m_};
}

}  // namespace fastinv
