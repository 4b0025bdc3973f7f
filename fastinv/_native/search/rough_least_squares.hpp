// Levenberg-Marquardt in float32, which takes a column of starts to near their optima. It certifies nothing: its ends
// are only ranked, and the promising ones are fitted again in float64.
#pragma once

#include "../linalg/box_cholesky.hpp"
#include "fit_iteration.hpp"
#include "likelihood.hpp"
#include "model.hpp"

namespace fastinv::FASTINV_ISA {

class RoughLeastSquares {
    using V = Vec<float>;
    using Lanes = Mask<float>;

  public:
    struct Progress {
        V job, blur;  // the second is the rounding of the residuals' length
        V steps{}, cost = splat(float(infinity));
        V damping = splat(float(FitIteration::first_damping)), predicted{}, curvature{};  // as in FitIteration
        V n_failures{};
    };
    using State = FitState<float, Progress>;
    using Evaluation = Evaluator<float>;

    static size_t kept_width(const Likelihood<float> &likelihood) { return Equations::width(likelihood.n_unknowns); }

    RoughLeastSquares(const Likelihood<float> &likelihood, uint32_t max_iter, Arena &arena)
        : likelihood_(likelihood),
          k_(likelihood.n_unknowns),
          max_iter_(max_iter),
          poll_(arena, likelihood.m * k_ * k_),
          step_(k_, arena),
          columns_(arena, k_, likelihood.m),
          trial_(arena.take<V>(Equations::width(k_))),
          hessian_(arena.take<V>(k_ * k_)) {}

    // `values` are the model's at the state's point. Returns each lane's fastinv_stop, or -1 where it goes on.
    Lanes operator()(const State &fits, size_t count, const V *values) const {
        Progress &progress = fits.progress;
        const V cost = Equations(trial_, k_).squares() = likelihood_.find_cost(fits, fits.point, values);
        likelihood_.multiply_out(fits, values, columns_, {trial_, k_}, poll_);
        const Lanes is_first = progress.steps == 0;
        const Lanes moves = is_first | ((cost < progress.cost) & all_finite(trial_, Equations::width(k_)));
        const V ratio = moves ? (progress.cost - cost) / progress.predicted : V{};
        assign(moves, fits.point, k_, fits.best);
        assign(moves, trial_, Equations::width(k_), fits.kept);
        progress.cost = moves ? cost : progress.cost;
        const V damping = FitIteration::next_damping(progress.damping, ratio, progress.curvature / progress.cost);
        progress.damping = is_first ? progress.damping : damping;
        progress.n_failures += is_first | (ratio > float(TrustRegion::poor_ratio)) ? V{} : splat(1.f);
        progress.steps += 1;
        return take_step(fits, first_lanes<float>(count));
    }

  private:
    using Equations = NormalEquations<float>;

    // A search ends with a step that promises this share of the cost, and takes it unchecked. With a larger share,
    // float64 needs a second step more often.
    static constexpr float least_promise = 1e-3f;
    // The damping must not be what made the promise small, unless it has proved to be needed.
    static constexpr float harmless_damping = 0.25f;

    Lanes take_step(const State &fits, Lanes is_used) const {
        Progress &progress = fits.progress;
        const Equations kept(fits.kept, k_);
        const V damping = progress.damping * progress.cost, *const gradient = &kept.at(k_, 0);
        for (size_t i = 0; i < k_; ++i) {
            copy(&kept.at(i, 0), i + 1, hessian_ + i * k_);
            hessian_[i * k_ + i] += damping;
            step_.low[i] = fits.low[i] - fits.best[i];
            step_.high[i] = fits.high[i] - fits.best[i];
        }
        step_.solve(hessian_, gradient, TrustRegion::exact_rounds, is_used);
        const V *const change = step_.change, squares = dot(change, change, k_);
        V predicted{};
        for (size_t i = 0; i < k_; ++i)
            predicted -= change[i] * (2 * (gradient[i] + dot(&kept.at(i, 0), change, i)) + kept.at(i, i) * change[i]);
        progress.predicted = max(predicted, V{});
        progress.curvature = abs(predicted) / squares;

        const Lanes is_level = abs(predicted) <= least_promise * progress.cost + progress.blur * progress.blur;
        const Lanes is_smooth = progress.n_failures == 0, has_numbers = is_finite(predicted + progress.cost);
        const Lanes is_done = is_level & (~is_smooth | (damping * squares <= harmless_damping * abs(predicted)));
        const Lanes is_unchecked = is_done & is_smooth & has_numbers & (predicted > 0);
        for (size_t i = 0; i < k_; ++i) {
            fits.point[i] = change[i] <= step_.low[i]    ? fits.low[i]
                            : change[i] >= step_.high[i] ? fits.high[i]
                                                         : fits.best[i] + change[i];
            fits.best[i] = is_unchecked ? fits.point[i] : fits.best[i];
        }
        progress.cost -= is_unchecked ? predicted : V{};
        return is_done | ~has_numbers | (progress.steps > float(max_iter_)) ? Lanes{} + int(FASTINV_STALLED)
                                                                            : Lanes{} - 1;
    }

    const Likelihood<float> &likelihood_;
    const size_t k_;
    const uint32_t max_iter_;
    const Poll poll_;
    const BoxCholesky<float> step_;
    const Columns<float> columns_;
    V *const trial_, *const hessian_;
};

}  // namespace fastinv::FASTINV_ISA
