// What one row of a fit must be to be valid, and the weights of its channels.
#pragma once

#include <cmath>

#include "fit_model.hpp"

namespace fastinv {

struct Support {
    double least, most;
};

// In t = (x - loc) / scale. Both are NaN if the shapes are impossible.
inline Support support_of(fastinv_prior_family family, double a, double b) {
    const auto is_size = [](double shape) { return shape > 0 && shape < infinity; };
    const Support none{not_a_number, not_a_number};
    switch (family) {
        case FASTINV_LOGNORMAL:
        case FASTINV_GAMMA:
            return is_size(a) ? Support{0.0, infinity} : none;
        case FASTINV_BETA:
            return is_size(a) && is_size(b) ? Support{0.0, 1.0} : none;
        case FASTINV_STUDENT:
            return is_size(a) ? Support{-infinity, infinity} : none;
        default:
            return a < b && (family != FASTINV_LOGUNIFORM || a > 0) ? Support{a, b} : none;
    }
}

// To their supports. `values` has four for each. A prior whose numbers are impossible leaves the box empty.
inline void narrow_to_priors(const FitModel &model, const double *values, double *low, double *high) {
    for (size_t p = 0; p < model.n_priors; ++p) {
        const double *const own = values + 4 * p, loc = own[0], scale = own[1];
        const auto [least, most] = support_of(model.priors[p].family, own[2], own[3]);
        if (!(std::isfinite(loc) && scale > 0 && scale < infinity && least < most)) {
            low[0] = not_a_number;
        } else if (const size_t i = model.prior_inputs[p]; i < model.n) {
            low[i] = std::max(low[i], loc + scale * least);
            high[i] = std::min(high[i], loc + scale * most);
        }
    }
}

inline bool has_room(const FitModel &model, const double *low, const double *high) {
    for (size_t i = 0; i < model.n; ++i)
        if (!(low[i] <= high[i] && low[i] < infinity && high[i] > -infinity)) return false;
    return true;
}

template <class DeviationOf>
bool is_usable(const FitModel &model, const double *measured, const DeviationOf &deviation_of) {
    const double least = model.law == FASTINV_POISSON_NOISE ? 0 : -infinity;
    size_t n_usable = 0;
    for (size_t o = 0; o < model.m; ++o) {
        const double deviation = deviation_of(o);
        const bool counts = std::isfinite(measured[o]) && measured[o] >= least && deviation > 0 && deviation < infinity;
        if (!counts && !(model.skips_nan && std::isnan(measured[o]))) return false;
        n_usable += counts;
    }
    return n_usable;
}

inline double weight_of(const FitModel &model, double deviation, size_t o) {
    return 1 / std::sqrt(deviation * deviation + model.floor[o]);
}

// `shared` is the variance of the errors that this output shares with others.
inline double estimated_weight(const FitModel &model, double estimate, double shared, size_t o) {
    // An exact fit estimates no noise at all, and its weights must stay finite.
    const double least = model.floor[o] + 1e-6 * shared + 1e-24 * model.spread / model.m + 1e-200;
    const double own = estimate < infinity ? estimate : 0;
    return 1 / std::sqrt(own * own + least);
}

}  // namespace fastinv
