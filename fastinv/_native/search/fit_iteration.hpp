// The rules by which a Levenberg-Marquardt fit adapts its damping and ends, and the certificate for its end.
//
// Let r be the residuals and J their Jacobian. A step d minimises |r + J d|^2 + damping |d|^2 within the bounds, and is
// kept if chi-square falls. The covariance of the optimum is C = (J'J)^-1.
//
// That is quick, but it has two weaknesses. The damping is the same for all standardised inputs, so it freezes one
// whose units are far too small. And J'J loses the weak directions once columns are nearly parallel, as under a few
// huge weights. So the end of a search is certified by tests that no choice of units can fool:
//
// - No variance is inflated much: C_ii (J'J)_ii is moderate, so the factorisation has kept enough digits.
// - The damping held nothing back. After the step, the gradient is damping * d, so an undamped step could gain at most
//   trace(C) |damping * d|^2. That must be a negligible share of chi-square.
//
// The GPU compiles this file too, with a number for a vector and a bool for a mask.
#pragma once

#include "../simd/columns.hpp"
#include "trust_region.hpp"

namespace fastinv::FASTINV_ISA {

struct FitIteration {
    using V = Vec<double>;
    using Lanes = Mask<double>;

    // More guards against a wild first step, and slows a good one.
    static constexpr double first_damping = 0.01;

    struct Progress {
        V job, steps{}, chi2 = splat(infinity);
        V damping = splat(first_damping);  // relative to chi-square
        V predicted{}, curvature{};  // of the last step: its gain by the linear model, and that over its squared length
        V has_failed{}, n_stumbles{};  // some step gained too little; and so many did near the optimum
        V has_met_nan{};               // then a step that is not checked might leave the network's domain
    };

    // The damping rises by this factor after a poor step, and falls by its square after a good one. A larger one
    // reaches Gauss-Newton steps sooner, and swings more in a curved valley.
    static constexpr double damping_factor = 4, easing = damping_factor * damping_factor;
    // This share of chi-square is not worth a step, since it moves the answer by far less than its error.
    static constexpr double negligible_gain = 1e-9;
    // The first test allows the ridge this share of a variance. Less sends more rows to the slower method.
    static constexpr double slightly_unseen = 1e-6;
    // A step stumbles if it promises at most this share of chi-square, and fails. The slower method takes over after so
    // many: fewer would send it smooth fits, and more are wasted on kinks.
    static constexpr double near_optimum = 0.05, most_stumbles = 3;

    // `ratio` is the last step's gain ratio. With a damping of `halving`, that step would have been half as long.
    template <class Value> static FASTINV_INLINE Value next_damping(Value damping, Value ratio, Value halving) {
        return ratio >= float(TrustRegion::good_ratio)  ? damping / float(easing)
               : ratio > float(TrustRegion::poor_ratio) ? damping
                                                        : max(halving, float(damping_factor) * damping);
    }

    // Takes chi-square at the state's point, which is sound if its Jacobian is finite. Returns where it is kept.
    template <class State> static FASTINV_INLINE Lanes accept(State &fits, size_t k, V chi2, Lanes is_sound) {
        Progress &progress = fits.progress;
        const V gain = progress.chi2 - chi2, one = splat(1.0);
        const Lanes is_first = progress.steps == 0, moves = is_first | ((gain > 0) & is_sound);
        for (size_t i = 0; i < k; ++i) fits.best[i] = moves ? fits.point[i] : fits.best[i];
        progress.chi2 = moves ? chi2 : progress.chi2;
        const V ratio = moves ? gain / max(progress.predicted, V{}) : V{};
        const V damping = next_damping(progress.damping, ratio, progress.curvature / progress.chi2);
        progress.damping = is_first ? progress.damping : damping;
        progress.has_failed = is_first | (ratio > TrustRegion::poor_ratio) ? progress.has_failed : one;
        progress.has_met_nan = is_first | (gain == gain) ? progress.has_met_nan : one;
        progress.n_stumbles += (moves == 0) & (progress.predicted < near_optimum * progress.chi2) ? one : V{};
        return moves;
    }

    static FASTINV_INLINE Lanes keeps_stumbling(const Progress &progress) {
        return progress.n_stumbles >= most_stumbles;
    }

    struct Outcome {
        Lanes is_finite, has_converged;
        V held_back;  // times trace(C), this bounds the gain that is left, over the gain that is negligible
    };

    // Solves for the step from the best point. The linear model has k unknowns.
    template <class State, class Step>
    static FASTINV_INLINE void solve(State &fits, size_t k, Step &step, const V *jacobian, const V *residual,
                                     Lanes is_used) {
        for (size_t i = 0; i < k; ++i) {
            step.low[i] = fits.low[i] - fits.best[i];
            step.high[i] = fits.high[i] - fits.best[i];
        }
        const V damping = fits.progress.damping * fits.progress.chi2;
        step.solve(jacobian, residual, damping + 1e-200, TrustRegion::exact_rounds, is_used);
    }

    // Takes that step, which lowers chi-square by `predicted` in the linear model.
    template <class State, class Step>
    static FASTINV_INLINE Outcome take_step(State &fits, size_t k, const Step &step, V predicted) {
        // A fit ends when a step promises this share of chi-square, if the damping took at most this share of the
        // promise. Smaller shares cost steps, and larger ones fail the certificate more often.
        constexpr double least_promise = 1e-7, harmless_damping = 0.05;
        // These are squared lengths: of a step that ends a fit whatever it promises, and of a last step that is taken
        // without an evaluation. Along a longer one the linear model may have erred.
        constexpr double least_step = 1e-22, longest_unchecked = 1e-4;
        // The certificate allows more gain to be left where some step has failed, as on a kink. An exact fit has no
        // chi-square to compare with. There the step must be hardly damped, and at most this share of each input.
        constexpr double negligible_after_failure = 1e-6, last_digits = 1e-7;

        Progress &progress = fits.progress;
        const V chi2 = progress.chi2, damping = progress.damping * chi2, squares = dot(step.change, step.change, k);
        progress.predicted = predicted;
        progress.curvature = abs(predicted) / squares;
        progress.steps += 1;
        // A small gain ends the search only if the damping is not what made it small, or has proved to be needed.
        const Lanes is_level = abs(predicted) <= least_promise * chi2;
        const Lanes is_trusted = (progress.has_failed > 0) | (damping * squares <= harmless_damping * predicted);
        const Lanes is_done = (is_level & is_trusted) | (squares <= least_step);
        const Lanes is_unchecked =
            is_done & (predicted > 0) & (squares < longest_unchecked) & (progress.has_met_nan == 0);
        Lanes is_last_digits = !Lanes{};
        for (size_t i = 0; i < k; ++i) {
            const V change = step.change[i], best = fits.best[i];
            fits.point[i] = change <= step.low[i] ? fits.low[i] : change >= step.high[i] ? fits.high[i] : best + change;
            fits.best[i] = is_unchecked ? fits.point[i] : best;
            is_last_digits &= abs(change) <= last_digits * abs(best);
        }
        progress.chi2 = is_unchecked ? max(chi2 - predicted, V{}) : chi2;

        const V share = progress.has_failed > 0 ? splat(negligible_after_failure) : splat(negligible_gain);
        const V negligible = share * chi2 + 1e-300;
        const Lanes is_spent = is_level & (is_unchecked | (predicted <= negligible));
        const Lanes has_numbers = is_finite(chi2 + squares), has_converged = is_done & has_numbers;
        return {has_numbers, has_converged,
                is_spent         ? damping * damping * squares / negligible
                : is_last_digits ? damping
                                 : splat(infinity)};
    }
};

}  // namespace fastinv::FASTINV_ISA
