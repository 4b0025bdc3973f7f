// The opening of a search for an extreme among kinks, where L-BFGS soon crawls from one facet to the next.
//
// Every step is kept. It follows a running mean of the gradients, in which the kinks average out, divided by their
// typical size so far. Its length falls linearly to zero, so that the search first leaves poor valleys, and then
// settles.
#pragma once

#include "lagrangian.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> struct Momentum {
    // More end a little higher. L-BFGS gains as much in four times as many.
    static constexpr size_t n_steps = 30;
    // Of the running mean, in each step. More averages out more kinks, and overshoots.
    static constexpr T memory = 0.7;

    // From the base, whose gradient the state holds.
    static void step(const LagrangianState<T> &state, size_t n, size_t sweep) {
        state.own.gradient_squares += dot(state.gradient, state.gradient, n);
        const Vec<T> size = sqrt(state.own.gradient_squares / T(n * (sweep + 1))) + Format<T>::smallest;
        const Vec<T> length = state.own.stride * (1 - T(sweep) / n_steps);
        for (size_t i = 0; i < n; ++i) {
            const Vec<T> slope = state.gradient[i] / size;
            state.velocity[i] = sweep ? memory * state.velocity[i] + (1 - memory) * slope : slope;
            state.point[i] = clip(state.base[i] - length * state.velocity[i], state.low[i], state.high[i]);
        }
    }
};

}  // namespace fastinv::FASTINV_ISA
