// Some local fits side by side, with all that is known of each.
#pragma once

#include <algorithm>

#include "chi_square.hpp"
#include "fit_limits.hpp"
#include "fit_model.hpp"

namespace fastinv {

struct Fits {
    struct Test {
        double score;       // by which the fits of one row compare: the cost, and something for each spike
        double chi2, dof;   // of the measurement alone
        double inflation;   // the mean of chi-square, over its degrees of freedom; infinite with too many spikes
        double chance;      // of so large a chi-square
        double rough_cost;  // the least with which a rough search has led here, or NaN

        // Between whole numbers of degrees, its logarithm is taken to be linear.
        void find_chance() {
            const double degrees = std::max(dof, 1.0), share = degrees - std::floor(degrees);
            const auto at = [&](double whole) { return chi_square_survival(chi2 / inflation, size_t(whole)); };
            chance = inflation == infinity ? 0
                     : share               ? std::pow(at(degrees), 1 - share) * std::pow(at(degrees + 1), share)
                                           : at(degrees);
        }
    };

    static size_t covariance_width(const FitModel &model) { return model.keeps_covariance * model.n * model.n; }

    Fits(const FitModel &model, size_t capacity, Arena &arena)
        : n(model.n),
          covariance_size(covariance_width(model)),
          spike_width(model.is_robust * model.m),
          n_factors(model.n_factors),
          x(arena.take<double>(capacity * n)),
          variance(arena.take<double>(capacity * n)),
          covariance(arena.take<double>(capacity * covariance_size)),
          shared(arena.take<double>(capacity * n_factors)),
          cost(arena.take<double>(capacity)),
          tests(arena.take<Test>(capacity)),
          trace(arena.take<fastinv_trace>(capacity)),
          spikes(arena.take<uint8_t>(capacity * spike_width)) {}

    void copy(size_t row, const Fits &other, size_t source) const {
        const auto take = [&](auto *own, const auto *others, size_t width) {
            for (size_t k = 0; k < width; ++k) own[row * width + k] = others[source * width + k];
        };
        take(x, other.x, n);
        take(variance, other.variance, n);
        take(covariance, other.covariance, covariance_size);
        take(shared, other.shared, n_factors);
        take(spikes, other.spikes, spike_width);
        take(cost, other.cost, 1);
        take(tests, other.tests, 1);
        take(trace, other.trace, 1);
    }

    size_t n_spikes(size_t row) const {
        return std::count(spikes + row * spike_width, spikes + (row + 1) * spike_width, true);
    }
    bool has_converged(size_t row) const { return trace[row].stop == FASTINV_CONVERGED; }

    const size_t n, covariance_size, spike_width, n_factors;
    double *const x, *const variance, *const covariance;
    double *const shared;  // the errors that the outputs share
    double *const cost;    // -2 log of the likelihood and the prior
    Test *const tests;
    fastinv_trace *const trace;
    uint8_t *const spikes;
};

}  // namespace fastinv
