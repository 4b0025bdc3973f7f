// Takes a column of starts to near their optima, by the rules of rough_iteration.hpp.
#pragma once

#include "likelihood.hpp"
#include "model.hpp"
#include "rough_iteration.hpp"

namespace fastinv::FASTINV_ISA {

class RoughLeastSquares {
    using V = Vec<float>;
    using Lanes = Mask<float>;

  public:
    using Progress = RoughIteration::Progress;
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
        const V cost = Equations(trial_, k_).squares() = likelihood_.find_cost(fits, fits.point, values);
        likelihood_.multiply_out(fits, values, columns_, {trial_, k_}, poll_);
        const Lanes moves = RoughIteration::accept(fits, k_, cost, all_finite(trial_, Equations::width(k_)));
        assign(moves, trial_, Equations::width(k_), fits.kept);
        const Lanes is_over =
            RoughIteration::take_step(fits, k_, {fits.kept, k_}, step_, hessian_, first_lanes<float>(count));
        return is_over | (fits.progress.steps > float(max_iter_)) ? Lanes{} + int(FASTINV_STALLED) : Lanes{} - 1;
    }

  private:
    using Equations = NormalEquations<float>;

    const Likelihood<float> &likelihood_;
    const size_t k_;
    const uint32_t max_iter_;
    const Poll poll_;
    const BoxCholesky<float> step_;
    const Columns<float> columns_;
    V *const trial_, *const hessian_;
};

}  // namespace fastinv::FASTINV_ISA
