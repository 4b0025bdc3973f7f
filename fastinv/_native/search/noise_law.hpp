// Noise whose size follows the expected value u of a measurement y. Each law gives a cost, which is -2 log L less its
// least value, and the linear model of Fisher scoring: a residual r and its slope g by u, for which r g is half the
// cost's slope and g^2 is the Fisher information.
#pragma once

#include "../core.h"
#include "../simd/math.hpp"

namespace fastinv::FASTINV_ISA {

// One term of a cost, with its linear model.
template <class V> struct Scored {
    V cost, residual, slope;
};

// The deviance, 2 (u - y - y log(u / y)). Any further `variance` is added to both, as counts of a known background.
// An empty channel has at least the variance `empty`. Otherwise a measurement of no counts would leave no error at all.
template <class V, class T = Element<V>> Scored<V> poisson_noise(V expected, V measured, T variance, T empty) {
    // A network may predict no counts, or fewer. Below this many, the variance stays as it is, so the cost is finite.
    constexpr T fewest = 1e-6;
    const V u = expected + variance, y = measured + variance, kept = max(splat(fewest), u);
    const V ratio = kept / (y > 0 ? y : kept), deviance = y > 0 ? 2 * y * (ratio - 1 - log(ratio)) : 2 * kept;
    const V deviation = sqrt(y > 0 ? kept : max(splat(empty), kept));
    return {deviance + (u - kept) * (u + kept - 2 * y) / fewest, (u - y) / kept * deviation, 1 / deviation};
}

// Normal, with the deviation s = floor + share |u|, and any further `variance`. The cost is ((u - y) / s)^2 + 2 log s.
template <class V, class T = Element<V>>
Scored<V> relative_noise(V expected, V measured, T share, T floor, T variance) {
    const V own = floor + share * abs(expected), at_measured = floor + share * abs(measured);
    const V square = own * own + variance + Format<T>::smallest, per_deviation = 1 / sqrt(square);
    const V z = (expected - measured) * per_deviation, growth = with_sign_of(expected, share * own * per_deviation);
    const V information = sqrt(1 + 2 * growth * growth);
    // The log can fall faster than the square rises, but by no more than the last term.
    const V cost = z * z + log(square / (at_measured * at_measured + variance + Format<T>::smallest)) + share * share;
    return {cost, (z + growth * (1 - z * z)) / information, information * per_deviation};
}

// Either of them, for each of m outputs.
template <class T> struct NoiseLaw {
    fastinv_noise_law kind;
    size_t m;
    const T *share, *floor, *variance;  // as in fastinv_fit_spec

    template <class V> FASTINV_INLINE Scored<V> operator()(V expected, V measured, size_t o) const {
        // Over all channels. With it, a 95% interval for no counts ends at 3 of them, as the exact one does.
        constexpr T empty_counts = 2.34;
        return kind == FASTINV_POISSON_NOISE ? poisson_noise(expected, measured, variance[o], empty_counts / T(m))
                                             : relative_noise(expected, measured, share[o], floor[o], variance[o]);
    }

    // One over the deviation, where about this measurement is expected.
    template <class V> FASTINV_INLINE V usual_slope(V measured, size_t o) const {
        return (*this)(measured + T(kind == FASTINV_POISSON_NOISE), measured, o).slope;
    }
};

}  // namespace fastinv::FASTINV_ISA
