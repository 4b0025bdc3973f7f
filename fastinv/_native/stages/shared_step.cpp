// The Levenberg-Marquardt step of each group's shared inputs, from the sums of its rows' couplings. It keeps to their
// bounds, and to the constraints that read no other input, which enter as in search/likelihood.hpp.
#include "../linalg/bounded_step.hpp"
#include "../linalg/qr_covariance.hpp"
#include "fit_plan.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<double>;

class SharedSteps {
  public:
    SharedSteps(const FitPlan<double> &plan, const fastinv_batch &batch, Arena &arena)
        : plan_(plan),
          batch_(batch),
          n_(plan.model.n),
          s_(plan.n_shared),
          k_(s_ + plan.terms.n_constraints),
          model_(k_, k_, arena),
          step_(k_, k_, arena),
          covariance_(k_, k_, arena),
          inputs_(arena.take<size_t>(s_)),
          equations_(arena.take<V>(NormalEquations<double>::width(s_))),
          root_(arena.take<V>(s_ * s_)),
          residual_(arena.take<V>(s_)) {}

    void run() {
        for (size_t i = 0, j = 0; i < n_; ++i)
            if (plan_.is_shared[i]) inputs_[j++] = i;
        const NormalEquations<double> equations(equations_, s_);
        for (size_t first = 0; first < batch_.n_rows; first += lanes<double>) {
            const size_t count = min(lanes<double>, batch_.n_rows - first);
            for (size_t i = 0; i <= s_; ++i)
                for (size_t j = 0; j <= i && j < s_; ++j)
                    equations.at(i, j) = fill_lanes<double>(count, [&](size_t lane) {
                        return batch_.fit.coupling[((first + lane) * (s_ + 1) + i) * s_ + j];
                    });
            equations.factor(root_, residual_);
            for (size_t lane = 0; lane < count; ++lane) step(first + lane, lane);
        }
    }

  private:
    void linearise(size_t group, size_t lane) {
        const double *const from = batch_.x0.values + group * s_;
        const auto standard = [&](const double *x, size_t j) { return plan_.model.standard(x[j], inputs_[j]); };
        double steepest = 0;
        for (size_t j = 0; j < s_; ++j) {
            step_.low[j] = standard(batch_.low.values + group * s_, j) - standard(from, j);
            step_.high[j] = standard(batch_.high.values + group * s_, j) - standard(from, j);
            steepest = max(root_[j * s_ + j][lane], steepest);
        }
        for (size_t o = 0; o < k_; ++o) {
            const size_t c = o - s_;
            const double stiffness = o >= s_ && plan_.is_of_shared_inputs(c) ? exact_stiffness * steepest : 0;
            double value = 0;
            for (size_t j = 0; j < k_; ++j) model_.set(o, j, 0);
            for (size_t j = 0; j < s_; ++j) {
                const bool is_free = step_.low[j] < step_.high[j];
                const bool is_seen = is_free && NormalEquations<double>(equations_, s_).at(j, j)[lane] > 0;
                const double own = o < s_ ? 0 : plan_.terms.forms[c * n_ + inputs_[j]];
                model_.set(o, j, o < s_ ? is_seen * root_[o * s_ + j][lane] : is_free * stiffness * own);
                value += own * standard(from, j);
            }
            model_.right_side()[o] = o < s_ ? residual_[o][lane] : 0;
            if (o < s_) continue;
            const double slack = clamp(value, plan_.least[c], plan_.most[c]);
            step_.low[o] = plan_.least[c] - slack;
            step_.high[o] = plan_.most[c] - slack;
            model_.set(o, o, plan_.least[c] < plan_.most[c] ? -stiffness : 0);
            model_.right_side()[o] = stiffness * (value - slack);
        }
        model_.factor(k_, [](size_t) { return true; });
    }

    void step(size_t group, size_t lane) {
        linearise(group, lane);
        batch_.distance[group] = step_.solve(model_, batch_.residual[group]);
        covariance_.find(model_);
        for (size_t j = 0, at = group * s_; j < s_; ++j, ++at) {
            const double change = step_.change[j], low = batch_.low.values[at], high = batch_.high.values[at];
            const double moved = batch_.x0.values[at] + change * plan_.model.units.scale[inputs_[j]];
            static_cast<double *>(batch_.x)[at] = change <= step_.low[j]    ? low
                                                  : change >= step_.high[j] ? high
                                                                            : clamp(moved, low, high);
            for (size_t l = 0; l < s_; ++l)
                batch_.fit.covariance[at * s_ + l] = covariance_.is_seen(j) && covariance_.is_seen(l)
                                                         ? covariance_(j, l)
                                                     : j == l && low < high ? infinity
                                                                            : 0;
        }
    }

    const FitPlan<double> &plan_;
    const fastinv_batch &batch_;
    const size_t n_, s_, k_;  // the last counts the shared inputs and the slacks
    PivotedQr model_;
    BoundedStep step_;
    QrCovariance covariance_;
    size_t *const inputs_;
    V *const equations_, *const root_, *const residual_;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const SharedStepSpec &spec) {
    return new PlannedStage<FitPlan<double>, SharedSteps>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
