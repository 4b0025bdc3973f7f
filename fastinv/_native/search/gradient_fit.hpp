// L-BFGS in float32 on a fit's cost, in the place of rough_least_squares.hpp where the unknowns are many. It too
// certifies nothing, but it leaves the fitter only its last steps and the errors, which need the Jacobian.
#pragma once

#include "gradient_evaluator.hpp"
#include "lbfgs.hpp"
#include "likelihood.hpp"

namespace fastinv::FASTINV_ISA {

class GradientFit {
    using V = Vec<float>;
    using Lanes = Mask<float>;

  public:
    struct Progress {
        V job, blur;  // the second is the rounding of the residuals' length
        V steps{}, cost = splat(float(infinity));
        V trial_cost{}, trial_squares{};
    };
    using State = FitState<float, Progress>;
    using Evaluation = GradientEvaluator<float>;

    // The part of the gradient that does not pass through the network, and then the search's memory.
    static size_t kept_width(const Likelihood<float> &likelihood) {
        return likelihood.n_unknowns + Lbfgs<float>::width(likelihood.n_unknowns);
    }

    GradientFit(const Likelihood<float> &likelihood, uint32_t max_iter, Arena &arena)
        : likelihood_(likelihood),
          k_(likelihood.n_unknowns),
          most_steps_(float(max_iter)),
          lbfgs_(k_, nullptr, arena) {}

    void weigh(const State &fits, const V *values, V *adjoints) const {
        fits.progress.trial_cost = likelihood_.find_cost(fits, fits.point, values);
        fits.progress.trial_squares = dot(likelihood_.residuals, likelihood_.residuals, likelihood_.n_residuals);
        likelihood_.pull_back(fits, adjoints, fits.kept);
    }

    // The model's `values` are followed by their part of the gradient. Returns each lane's fastinv_stop, or -1.
    Lanes operator()(const State &fits, size_t count, const V *values) const {
        // A search ends once so many steps have not gained this share of the cost. Ending sooner leaves more steps to
        // the fitter, and each of those costs as much as hundreds here.
        constexpr float least_gain = 1e-5f;
        constexpr uint32_t patience = 10;
        Progress &progress = fits.progress;
        const Lbfgs<float>::State state{fits.point, fits.best, fits.low, fits.high, fits.kept + k_};
        const size_t sweep = size_t(progress.steps[0]);
        if (!sweep) lbfgs_.begin(state);
        add_multiple(splat(1.f), values + likelihood_.m, likelihood_.n, fits.kept);
        lbfgs_.accept(state, sweep, progress.trial_cost / 2, fits.kept);
        const V slope = lbfgs_.propose(state, sweep, count, progress.trial_squares / 2);
        progress.cost = 2 * state.progress.value;
        progress.steps += 1;
        const V negligible = least_gain * abs(state.progress.value) + progress.blur * progress.blur;
        const Lanes ends = Lbfgs<float>::has_stalled(state, negligible, patience) | ~(slope > 0);
        return ends | (progress.steps > most_steps_) ? Lanes{} + int(FASTINV_STALLED) : Lanes{} - 1;
    }

  private:
    const Likelihood<float> &likelihood_;
    const size_t k_;
    const float most_steps_;
    const Lbfgs<float> lbfgs_;
};

}  // namespace fastinv::FASTINV_ISA
