#include "local_fit.hpp"

#include <cmath>
#include <numeric>

namespace fastinv {
namespace {

// Cauchy's constant for 95% efficiency, in deviations.
constexpr double cauchy = 2.385;
constexpr double deviation_per_median = 1.4826;
// Each costs a fit. Fewer leave the first fit's pull toward the spikes in the residuals.
constexpr size_t reweightings = 4;
// A miss within this share of a measurement is rounding, however small the noise is said to be.
constexpr double rounding_share = 1e-14;

}  // namespace

LocalFitter::LocalFitter(Call &call, const Noise &noise, const FitModel &model, size_t capacity, Arena &arena)
    : Part(call),
      noise_(noise),
      model_(model),
      capacity_(capacity),
      unseen_(arena.take<double>(capacity * n_)),
      prior_gains_(arena.take<double>(capacity * noise.priors.size())),
      expected_(arena.take<double>((noise.is_robust || !model.cost_is_chi_square()) * capacity * m_)),
      weights_(arena.take<double>(noise.is_robust * capacity * m_)),
      sorted_(arena.take<double>(noise.is_robust * m_)),
      steps_(arena.take<uint32_t>(noise.is_robust * capacity)) {}

// Cauchy's loss finds the spikes. Least squares on the other channels then gives valid errors.
void LocalFitter::fit(const Problem &problem, bool is_scaled, const Fits &fits, bool shuns_spikes,
                      const double *to_beat) const {
    if (!noise_.is_robust) {
        least_squares(problem, is_scaled, fits, to_beat);
        return test(problem, is_scaled, fits);
    }
    const size_t n_rows = problem.n_rows;
    if (shuns_spikes) {
        for (size_t row = 0; row < n_rows; ++row) std::copy_n(row_of(problem.x0, row), n_, fits.x + row * n_);
        std::fill_n(fits.shared, n_rows * noise_.n_factors, 0);
        std::fill_n(fits.trace, n_rows, fastinv_trace{});
    } else {
        least_squares(problem, is_scaled, fits);
    }
    std::fill_n(fits.spikes, n_rows * m_, false);
    std::fill_n(steps_, n_rows, 0);
    Problem again = problem;
    for (size_t turn = 0; turn < reweightings + 2 && ((shuns_spikes && !turn) || !call_.should_stop()); ++turn) {
        for (size_t row = 0; row < n_rows; ++row) steps_[row] += fits.trace[row].steps;
        reweight(problem, is_scaled, turn >= reweightings, fits);
        again.x0 = {fits.x, n_};
        again.noise = {weights_, m_};
        least_squares(again, is_scaled, fits);
    }
    test(again, is_scaled, fits);
    for (size_t row = 0; row < n_rows; ++row) {
        fits.trace[row].steps += steps_[row];
        if (call_.has_stopped()) {
            fits.trace[row].stop = FASTINV_TIME_LIMIT;
            fits.tests[row].score = infinity;
        }
    }
}

void LocalFitter::least_squares(const Problem &problem, bool is_scaled, const Fits &fits, const double *to_beat) const {
    fastinv_search search{};
    search.max_iter = settings_.max_iter;
    fastinv_batch batch = fit_batch(problem, is_scaled);
    batch.search = &search;
    batch.x = fits.x;
    batch.distance = fits.cost;
    batch.trace = fits.trace;
    batch.fit.shared = fits.shared;
    batch.fit.variance = fits.variance;
    batch.fit.covariance = fits.covariance_size ? fits.covariance : nullptr;
    batch.fit.unseen = unseen_;
    batch.fit.to_beat = to_beat;
    batch.fit.prior_gains = prior_gains_;
    std::fill_n(fits.trace, batch.n_rows, fastinv_trace{0, FASTINV_BY_NONE, FASTINV_TIME_LIMIT, 0});
    call_.run_in_place(noise_.fitter.get(), batch);

    for (size_t row = 0; row < batch.n_rows; ++row) {
        const bool has_begun = fits.trace[row].stage != FASTINV_BY_NONE;
        if (!has_begun || std::isnan(fits.cost[row])) fits.cost[row] = infinity;
        if (has_begun && fits.trace[row].stop != FASTINV_TIME_LIMIT) continue;
        // A fit that goes on from an earlier one keeps that point.
        if (!has_begun && problem.x0.values != fits.x) std::fill_n(fits.x + row * n_, n_, not_a_number);
        std::fill_n(fits.variance + row * n_, n_, not_a_number);
        std::fill_n(unseen_ + row * n_, n_, 1.0);
    }
}

void LocalFitter::find_expected(size_t n_rows, bool is_scaled, const Fits &fits) const {
    call_.forward(call_.plan.judge, n_rows, fits.x, expected_);
    const size_t n_factors = noise_.n_factors;
    for (size_t k = 0; is_scaled && n_factors && k < n_rows * m_; ++k) {
        const double *const factors = &noise_.factors[k % m_ * n_factors];
        expected_[k] += std::inner_product(factors, factors + n_factors, fits.shared + k / m_ * n_factors, 0.0);
    }
}

void LocalFitter::reweight(const Problem &problem, bool is_scaled, bool is_last, const Fits &fits) const {
    find_expected(problem.n_rows, is_scaled, fits);
    const double rounding = noise_.law == FASTINV_NORMAL_NOISE ? rounding_share : 0;
    for (size_t row = 0; row < problem.n_rows; ++row) {
        const double *const measured = reinterpret_cast<const double *>(problem.target(row));
        const double *const weights = row_of(problem.noise, row);
        double *const sizes = expected_ + row * m_;
        for (size_t o = 0; o < m_; ++o) {
            const double miss = standardised_miss(model_, sizes[o], measured[o], o);
            sorted_[o] = miss * weights[o];
            sizes[o] = std::max(miss - rounding * std::abs(measured[o]), 0.0) * weights[o];
        }
        const double scale = deviation_per_median * median(sorted_);
        // Never below the rounding, or an exact fit would have spikes everywhere.
        for (size_t o = 0; !is_scaled && o < m_; ++o) sorted_[o] = std::abs(measured[o] * weights[o]);
        const double unit = std::max(scale, is_scaled ? 1 : rounding_share * median(sorted_) + 1e-300);
        for (size_t o = 0; o < m_; ++o) {
            const double size = sizes[o] / unit, ratio = size / cauchy;
            const double weight = weights[o] * (is_last ? size <= spike : 1 / std::sqrt(1 + ratio * ratio));
            weights_[row * m_ + o] = std::isnan(weight) ? 0 : weight;
            fits.spikes[row * m_ + o] = size > spike;
        }
        // With no noise to go by, a fit that leaves out more would always seem better. The median cannot be so fooled.
        fits.tests[row].score = scale * scale * m_;
    }
}

double LocalFitter::median(double *values) const {
    double *const end = std::remove_if(values, values + m_, [](double value) { return std::isnan(value); });
    if (end == values) return not_a_number;
    std::nth_element(values, values + (end - values) / 2, end);
    return values[(end - values) / 2];
}

void LocalFitter::test(const Problem &problem, bool is_scaled, const Fits &fits) const {
    if (is_scaled && !model_.cost_is_chi_square()) find_expected(problem.n_rows, true, fits);
    const FitBlock rows = fit_block(problem, is_scaled);
    for (size_t row = 0; row < problem.n_rows; ++row) {
        if (fits.trace[row].stop != FASTINV_TIME_LIMIT && !keeps_constraints(fits.x + row * n_)) {
            fits.trace[row].stop = FASTINV_STALLED;
            fits.cost[row] = infinity;
        }
        const FitTest test{model_, rows[row], is_scaled, fits, row, unseen_ + row * n_};
        test.run(count_binding(test), prior_gains_ + row * model_.n_priors, expected_ + row * m_);
    }
}

size_t LocalFitter::count_binding(const FitTest &test) const {
    size_t count = 0;
    for (size_t c = 0; c < settings_.n_constraints(); ++c) {
        const auto [value, tol] = constraint_at(c, test.fits.x + test.fit * n_);
        bool reads_fitted = false;
        for (size_t i = 0; i < n_; ++i) reads_fitted |= settings_.matrix[c * n_ + i] && test.is_fitted(i);
        count += reads_fitted && (value <= settings_.least[c] + tol || value >= settings_.most[c] - tol);
    }
    return count;
}

std::pair<double, double> LocalFitter::constraint_at(size_t c, const double *x) const {
    double value = 0, size = 0;
    for (size_t i = 0; i < n_; ++i) {
        value += settings_.matrix[c * n_ + i] * x[i];
        size += std::abs(settings_.matrix[c * n_ + i] * x[i]);
    }
    return {value, std::max(settings_.tol[m_ + c], 1e-14 * size)};
}

bool LocalFitter::keeps_constraints(const double *x) const {
    for (size_t c = 0; c < settings_.n_constraints(); ++c) {
        const auto [value, tol] = constraint_at(c, x);
        const double allowed = settings_.least[c] == settings_.most[c] ? tol : 0;
        if (!(settings_.least[c] - allowed <= value && value <= settings_.most[c] + allowed)) return false;
    }
    return true;
}

size_t LocalFitter::stage_bytes(const fastinv_stage *stage, uint32_t n_attempts) const {
    fastinv_search search{};
    search.n_attempts = n_attempts;
    fastinv_batch largest{capacity_};
    largest.search = &search;
    largest.low = largest.high = {settings_.low.data(), 0};
    double anything;
    largest.fit.covariance = model_.keeps_covariance ? &anything : nullptr;
    size_t most = std::max(call_.plan.judge.workspace_size, noise_.whitening ? noise_.whitening->workspace_size : 0);
    for (const bool is_bare : {false, true}) {
        largest.fit.is_bare = is_bare;
        most = std::max(most, stage ? stage->workspace_size(largest) : 0);
    }
    return most;
}

}  // namespace fastinv
