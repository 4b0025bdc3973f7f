// The rules of Levenberg-Marquardt in float32, which takes a start to near its optimum. It certifies nothing: its ends
// are only ranked, and the promising ones are fitted again in float64. The GPU compiles this file too.
#pragma once

#include "../linalg/box_cholesky.hpp"
#include "../linalg/normal_equations.hpp"
#include "../simd/math.hpp"
#include "fit_iteration.hpp"

namespace fastinv::FASTINV_ISA {

struct RoughIteration {
    using V = Vec<float>;
    using Lanes = Mask<float>;

    struct Progress {
        V job, blur;  // the second is the rounding of the residuals' length
        V steps{}, cost = splat(float(infinity));
        V damping = splat(float(FitIteration::first_damping)), predicted{}, curvature{};  // as in FitIteration
        V n_failures{};
    };

    // Of an output in float32, over its size.
    static constexpr float rounding = 2e-6f;

    // A very precise channel would hide all others from float32. So a channel's signal over its noise, which
    // `signal_of` gives, counts for at most this.
    template <class SignalOf> static FASTINV_INLINE V strongest_signal(size_t m, const SignalOf &signal_of) {
        constexpr float over_geometric_mean = 8;
        V logs{}, n_channels{};
        for (size_t o = 0; o < m; ++o) {
            const V signal = signal_of(o);
            logs += log(clip(signal, splat(1.f), splat(1e30f)));
            n_channels += signal > 0 ? splat(1.f) : V{};
        }
        return over_geometric_mean * exp(logs / max(n_channels, splat(1.f)));
    }

    // Takes the cost at the state's point, which is sound if its equations are finite. Returns where it is kept.
    template <class State> static FASTINV_INLINE Lanes accept(State &fits, size_t k, V cost, Lanes is_sound) {
        Progress &progress = fits.progress;
        const Lanes is_first = progress.steps == 0, moves = is_first | ((cost < progress.cost) & is_sound);
        const V ratio = moves ? (progress.cost - cost) / progress.predicted : V{};
        for (size_t i = 0; i < k; ++i) fits.best[i] = moves ? fits.point[i] : fits.best[i];
        progress.cost = moves ? cost : progress.cost;
        const V damping = FitIteration::next_damping(progress.damping, ratio, progress.curvature / progress.cost);
        progress.damping = is_first ? progress.damping : damping;
        progress.n_failures += is_first | (ratio > float(TrustRegion::poor_ratio)) ? V{} : splat(1.f);
        progress.steps += 1;
        return moves;
    }

    // From the best point, whose equations are `kept`. `hessian` is room for k by k. Returns where the search is over.
    template <class State>
    static FASTINV_INLINE Lanes take_step(State &fits, size_t k, const NormalEquations<float> &kept,
                                          const BoxCholesky<float> &step, V *hessian, Lanes is_used) {
        // A search ends with a step that promises this share of the cost, and takes it unchecked. With a larger share,
        // float64 needs a second step more often.
        constexpr float least_promise = 1e-3f;
        // The damping must not be what made the promise small, unless it has proved to be needed.
        constexpr float harmless_damping = 0.25f;

        Progress &progress = fits.progress;
        const V damping = progress.damping * progress.cost, *const gradient = &kept.at(k, 0);
        for (size_t i = 0; i < k; ++i) {
            copy(&kept.at(i, 0), i + 1, hessian + i * k);
            hessian[i * k + i] += damping;
            step.low[i] = fits.low[i] - fits.best[i];
            step.high[i] = fits.high[i] - fits.best[i];
        }
        step.solve(hessian, gradient, TrustRegion::exact_rounds, is_used);
        const V *const change = step.change, squares = dot(change, change, k);
        V predicted{};
        for (size_t i = 0; i < k; ++i)
            predicted -= change[i] * (2 * (gradient[i] + dot(&kept.at(i, 0), change, i)) + kept.at(i, i) * change[i]);
        progress.predicted = max(predicted, V{});
        progress.curvature = abs(predicted) / squares;

        const Lanes is_level = abs(predicted) <= least_promise * progress.cost + progress.blur * progress.blur;
        const Lanes is_smooth = progress.n_failures == 0, has_numbers = is_finite(predicted + progress.cost);
        const Lanes is_done =
            is_level & ((progress.n_failures > 0) | (damping * squares <= harmless_damping * abs(predicted)));
        const Lanes is_unchecked = is_done & is_smooth & has_numbers & (predicted > 0);
        for (size_t i = 0; i < k; ++i) {
            fits.point[i] = change[i] <= step.low[i]    ? fits.low[i]
                            : change[i] >= step.high[i] ? fits.high[i]
                                                        : fits.best[i] + change[i];
            fits.best[i] = is_unchecked ? fits.point[i] : fits.best[i];
        }
        progress.cost -= is_unchecked ? predicted : V{};
        return is_done | (has_numbers == 0);
    }
};

}  // namespace fastinv::FASTINV_ISA
