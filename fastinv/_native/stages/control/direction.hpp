// The solution of one iteration's program, and what it predicts.
#pragma once

#include "active_set.hpp"
#include "curvature.hpp"
#include "interior_point.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class Direction {
  public:
    Direction(const Problem<V> &problem, const Trajectory<V> &path, Arena &arena)
        : program(problem, path, arena),
          curvature(program, arena),
          ahead(arena, problem.design.horizon, problem.design.n_values),
          // Along kinks, each further digit takes about as long as the first.
          tolerance(problem.design.spec.has_kinks ? 1e-4 : 1e-6),
          design_(problem.design),
          interior_(program, arena) {}

    void find(Which<V> open) {
        const Problem<V> &problem = program.problem;
        const Score<V> now = problem.score(program.path.values);
        cost = now.cost;
        accuracy = tolerance * (cost + least_cost * design_.unit);
        program.set_free_terms(open);
        const Which<V> is_hard = solve_by_active_set(program, open);
        if (any(is_hard)) interior_.solve(is_hard, problem.typical_slope(cost), accuracy);

        const Steps<V> &change = program.riccati.change;
        V of_cost{}, widest_gap{};
        squared_length = V{};
        for (size_t k = 0; k < design_.horizon; ++k) {
            V weighted{}, squares{}, gap{};
            for (size_t i = 0; i < design_.n_values; ++i) {
                ahead[k][i] = program.path.values[k][i] + change[k][i];
                weighted += problem.weight[k][i] * square(change[k][i]);
            }
            for (size_t i = 0; i < design_.n; ++i) squares += square(change[k][i] * design_.per_scale[i]);
            for (size_t i = 0; i < design_.n_states; ++i)
                gap = max(abs(program.path.gaps[k][i]) * design_.per_scale[i], gap);
            of_cost += weighted;
            squared_length += squares;
            widest_gap = max(gap, widest_gap);
        }
        learnt = curvature.along_change();
        damped = program.damping * design_.unit * squared_length;
        whole_curvature = 2.0 * of_cost + learnt + damped;
        predicted = problem.score(ahead);
        accuracy += violation_tolerance * program.price * predicted.violation;
        gain = 0.5 * whole_curvature + gain_from_ends();
        infeasibility = max(widest_gap, now.violation - predicted.violation);
    }

    Program<V> program;
    Curvature<V> curvature;
    const Steps<V> ahead;    // the values at the solution
    const double tolerance;  // the share of the cost that may be left to gain
    Score<V> predicted{};
    V cost{};              // at the start
    V gain{}, accuracy{};  // what is left to gain, apart from closing gaps; and how much may be
    V infeasibility{};     // in scales: the widest gap, or the violation that can be mended
    V squared_length{};    // in scales
    V whole_curvature{};   // along the way
    V learnt{}, damped{};  // two parts of that

  private:
    // A cost below this many units counts as zero. Where limits are impossible, their violation is found to this share.
    static constexpr double least_cost = 1e-9, violation_tolerance = 1e-9;

    // On the way to the ends that stop the change.
    V gain_from_ends() const {
        V sum{};
        for (size_t b = 0; b < design_.n_bounded; ++b)
            for (size_t k = 0, i = design_.bounded[b]; k < design_.horizon; ++k) {
                const V force = program.force[k][b], value = program.path.values[k][i];
                const V room = force > 0.0 ? program.problem.high[k][i] - value : value - program.problem.low[k][i];
                const V free = room - 2 * held_within * design_.scale(i);
                sum += (force != 0.0) & (free > 0.0) ? abs(force) * free : V{};
            }
        return sum;
    }

    const Design &design_;
    InteriorPoint<V> interior_;
};

}  // namespace fastinv::FASTINV_ISA::control
