// The judge of plans. Only a roll-out counts: the network's own float64 outputs for the controls, step by step.
#pragma once

#include "dynamics.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class BestPlan {
  public:
    BestPlan(const Problem<V> &problem, Dynamics<V> &dynamics, Arena &arena)
        : problem_(problem),
          design_(problem.design),
          dynamics_(dynamics),
          values_(arena, design_.horizon, design_.n_values),
          outputs_(arena, design_.horizon, design_.judge.n_outputs),
          rolled_outputs_(arena, design_.horizon, design_.judge.n_outputs) {}

    // Rolls out into `path`, which then has no gaps, and keeps the plan if it is the best. One that keeps to the limits
    // beats any that does not, and among those `price` weighs a violation against the cost.
    template <class Choose> Score<V> try_plan(Which<V> chosen, Trajectory<V> &path, V price, const Choose &choose) {
        dynamics_.roll_out(path.values, rolled_outputs_, choose);
        path.gaps.clear();
        const Score<V> found = problem_.score(path.values);
        const V total = found.cost + price * found.violation;
        const Which<V> keeps = found.violation == 0.0, lacks = !keeps_limits();
        const Which<V> is_lower = is_finite(total) & (!(score.cost + price * score.violation <= total));
        chosen &= (!has_any_) | (keeps & lacks) | ((keeps | lacks) & is_lower);
        for (size_t i = 0; any(chosen) && i < values_.size; ++i)
            values_.data[i] = chosen ? path.values.data[i] : values_.data[i];
        outputs_.take(chosen, rolled_outputs_);
        score.take(chosen, found);
        has_any_ |= chosen;
        return found;
    }

    Which<V> keeps_limits() const { return score.violation == 0.0; }

    void write(size_t lane, size_t row, const fastinv_control_answer &answer, bool has_state) {
        const auto read = [&](V &value) { return has_state ? lane_of(value, lane) : not_a_number; };
        double *u = answer.u + row * design_.horizon * design_.n_controls;
        for (size_t k = 0; k < design_.horizon; ++k)
            for (size_t i = design_.n_states; i < design_.n; ++i) *u++ = read(values_[k][i]);
        for (size_t i = 0; i < outputs_.size; ++i) answer.y[row * outputs_.size + i] = read(outputs_.data[i]);
        if (answer.cost) answer.cost[row] = read(score.cost);
    }

    Score<V> score{all<V>(not_a_number), all<V>(not_a_number)};

  private:
    const Problem<V> &problem_;
    const Design &design_;
    Dynamics<V> &dynamics_;
    Steps<V> values_, outputs_, rolled_outputs_;
    Which<V> has_any_{};
};

}  // namespace fastinv::FASTINV_ISA::control
