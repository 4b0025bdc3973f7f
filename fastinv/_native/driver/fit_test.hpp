// The chi-square test of one local fit.
#pragma once

#include "fits.hpp"

namespace fastinv {

// The size of a miss, in deviations that the weights do not hold.
inline double standardised_miss(const FitModel &model, double expected, double measured, size_t o) {
    const double miss = std::abs(expected - measured), variance = model.floor[o];
    if (model.law == FASTINV_NORMAL_NOISE) return miss;
    if (model.law == FASTINV_RELATIVE_NOISE) {
        const double own = model.relative_floor[o] + model.relative_share[o] * std::abs(expected);
        return miss ? miss / std::sqrt(own * own + variance) : 0;
    }
    const double u = std::max(expected + variance, 1e-300), y = measured + variance;
    return std::sqrt(2 * (y ? y * std::max(u / y - 1 - std::log(u / y), 0.0) : u));
}

// A little more than the mean of a Poisson deviance, which peaks at 1.16 for 1.3 counts and falls toward 1.
inline double mean_deviance(double counts) {
    return counts > 1 ? std::min(1.16, 1 + (1 + 2 / counts) / (6 * counts)) : 1.16;
}

struct FitTest {
    const FitModel &model;
    const FitRow row;
    const bool is_scaled;
    const Fits &fits;
    const size_t fit;
    const double *const unseen;  // each input's share in directions that change no output

    bool is_fitted(size_t i) const {
        const double x = fits.x[fit * model.n + i];
        return row.low[i] < x && x < row.high[i] && unseen[i] < 0.5;
    }

    // `n_binding` constraints hold fitted inputs back. The outputs are only read if the cost is no chi-square.
    void run(size_t n_binding, const double *prior_gains, const double *expected) const {
        double n_channels = model.m;
        for (size_t o = 0; model.skips_nan && o < model.m; ++o) n_channels -= std::isnan(row.measured[o]);
        const double n_spikes = fits.n_spikes(fit), cost = fits.cost[fit];
        Fits::Test &own = fits.tests[fit];
        const bool keeps_score = model.is_robust && !is_scaled && cost < infinity && own.score >= 0;
        own = {keeps_score ? own.score : cost + spike * spike * n_spikes,
               cost,
               std::max(n_channels - n_spikes - count_fitted(n_binding, prior_gains), 0.0),
               1,
               not_a_number,
               not_a_number};
        if (!is_scaled) return;
        if (!model.cost_is_chi_square() && own.chi2 < infinity) find_chi_square(expected);
        if (n_spikes > most_spikes * n_channels) own.inflation = infinity;
        own.find_chance();
    }

  private:
    void find_chi_square(const double *expected) const {
        const double *const shared = fits.shared + fit * model.n_factors;
        double chi2 = 0, means = 0, count = 0;
        for (size_t f = 0; f < model.n_factors; ++f) chi2 += shared[f] * shared[f];
        for (size_t o = 0; o < model.m; ++o) {
            if (std::isnan(row.measured[o]) || !(row.weights[o] > 0)) continue;
            const double size = row.weights[o] * standardised_miss(model, expected[o], row.measured[o], o);
            chi2 += size * size;
            means += model.law == FASTINV_POISSON_NOISE ? mean_deviance(expected[o] + model.floor[o]) : 1;
            ++count;
        }
        fits.tests[fit].chi2 = chi2;
        fits.tests[fit].inflation = count ? means / count : 1;
    }

    // The degrees of freedom that the fit takes from the measurement.
    double count_fitted(size_t n_binding, const double *prior_gains) const {
        const size_t n = model.n;
        double count = -double(n_binding);
        for (size_t i = 0; i < n; ++i) count += is_fitted(i);
        // A prior bears its curvature's share of the precision along its form.
        for (size_t p = 0; is_scaled && p < model.n_priors; ++p) {
            const double *const form = model.priors[p].form, gain = prior_gains[p];
            const size_t input = model.prior_inputs[p];
            double variance = input < n && is_fitted(input) ? fits.variance[fit * n + input] : 0;
            for (size_t k = 0; input >= n && k < n * n; ++k)
                if (is_fitted(k / n) && is_fitted(k % n))
                    variance += form[k / n] * form[k % n] * fits.covariance[fit * n * n + k];
            count -= gain ? std::fmin(gain * gain * variance, 1) : 0;
        }
        return std::max(count, 0.0);
    }
};

// Of a noise that was not given.
inline double estimated_noise(double chi2, double dof) { return dof > 0 ? std::sqrt(chi2 / dof) : infinity; }

// By which a fit's errors grow. The weights of a scaled one hold the noise already, or any finite estimate of it.
inline double error_scale(double estimate, bool is_scaled) { return is_scaled && estimate != infinity ? 1 : estimate; }

}  // namespace fastinv
