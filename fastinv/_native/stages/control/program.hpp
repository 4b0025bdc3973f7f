// The quadratic program of one iteration: the linearised problem, with the ends of its values.
//
// Both of its solvers turn ends into weights and slopes of a Riccati recursion. Lanes that are finished keep theirs, so
// each later recursion gives them the same change and gains again.
#pragma once

#include "riccati.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> struct Program {
    Program(const Problem<V> &problem, const Trajectory<V> &path, Arena &arena)
        : problem(problem),
          design(problem.design),
          path(path),
          riccati(design, arena),
          force(arena, design.horizon, design.n_bounded),
          side(arena, design.horizon, design.n_bounded) {}

    // The weight that keeps a state or a control near where it is.
    V damping_of(size_t i) const { return i < design.n ? damping * (design.unit * square(design.per_scale[i])) : V{}; }

    // Sets a value's weight and slope to those of the cost and these.
    FASTINV_INLINE void set_term(Which<V> chosen, size_t k, size_t i, V weight, V slope) {
        const V own = 2.0 * problem.weight[k][i];
        riccati.weight[k][i] = chosen ? own + weight : riccati.weight[k][i];
        riccati.slope[k][i] =
            chosen ? cost_share * own * (path.values[k][i] - problem.reference[k][i]) + slope : riccati.slope[k][i];
    }

    // Of the values that have no ends.
    void set_free_terms(Which<V> chosen) {
        for (size_t i = 0, b = 0; i < design.n_values; ++i) {
            const bool is_bounded = b < design.n_bounded && design.bounded[b] == i;
            const V weight = damping_of(i);
            for (size_t k = 0; !is_bounded && k < design.horizon; ++k) set_term(chosen, k, i, weight, V{});
            b += is_bounded;
        }
    }

    // Of a unit of excess. No force is larger.
    V price_of(size_t i) const { return design.is_output(i) ? price * design.per_scale[i] : all<V>(1e20) * price; }

    const Problem<V> &problem;
    const Design &design;
    const Trajectory<V> &path;
    Riccati<V> riccati;
    const Steps<V> force;   // each bounded value's multiplier: positive at its upper end
    const Steps<V> side;    // 1 if it is held at its upper end, 2 if it lies beyond; negative for the lower; or else 0
    V damping{}, price{};   // the second is for an excess of one scale
    double cost_share = 1;  // 0 asks for the least change that meets the ends
};

}  // namespace fastinv::FASTINV_ISA::control
