// What a line search lowers: the cost, plus penalties on the gaps and on broken limits. Each penalty exceeds its
// multiplier, so the program's solution lies downhill.
#pragma once

#include "direction.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class Merit {
  public:
    Merit(Direction<V> &direction, Arena &arena)
        : direction_(direction),
          problem_(direction.program.problem),
          design_(problem_.design),
          of_gaps_(arena, design_.horizon, design_.n_states),
          of_limits_(arena, design_.horizon, design_.n_bounded) {}

    void forget() {
        of_gaps_.clear();
        of_limits_.clear();
    }

    // For a new direction, once its multipliers are read.
    void update() {
        // Penalties that fell at once could let the search go in circles, and ones that never fell make it crawl.
        constexpr double spare = 1.1, memory = 0.25;
        const auto raised = [](V penalty, V multiplier) { return max(spare * abs(multiplier), memory * penalty); };
        for (size_t k = 0; k < design_.horizon; ++k)
            for (size_t i = 0; i < design_.n_states; ++i)
                of_gaps_[k][i] = raised(of_gaps_[k][i], direction_.curvature.multipliers[k][i]);
        const Program<V> &program = direction_.program;
        design_.each_limit([&](size_t k, size_t i, size_t b) {
            of_limits_[k][b] = min(raised(of_limits_[k][b], program.force[k][b]), program.price_of(i));
        });
    }

    V of(const Trajectory<V> &path, V cost) const {
        V sum{};
        for (size_t i = 0; i < of_gaps_.size; ++i) sum += of_gaps_.data[i] * abs(path.gaps.data[i]);
        return cost + sum + penalty_of_limits(path.values);
    }

    V of(const Trajectory<V> &path) const { return of(path, problem_.cost(path.values)); }

    V predicted() const {
        return direction_.predicted.cost + 0.5 * direction_.learnt + penalty_of_limits(direction_.ahead);
    }

  private:
    V penalty_of_limits(const Steps<V> &values) const {
        V sum{};
        design_.each_limit([&](size_t k, size_t i, size_t b) {
            sum += of_limits_[k][b] * excess(values[k][i], problem_.low[k][i], problem_.high[k][i]);
        });
        return sum;
    }

    const Direction<V> &direction_;
    const Problem<V> &problem_;
    const Design &design_;
    const Steps<V> of_gaps_, of_limits_;
};

}  // namespace fastinv::FASTINV_ISA::control
