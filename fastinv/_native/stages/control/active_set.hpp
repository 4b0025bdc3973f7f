// The primal-dual active-set method. It holds a guessed set of values at their ends. Then it releases all whose force
// pulls the wrong way, and takes in those that have crossed an end. From a good guess it needs one or two recursions,
// but from a bad one it may never end.
//
// A value is held by a stiff spring on top of its last force, as in the method of multipliers.
#pragma once

#include "program.hpp"

namespace fastinv::FASTINV_ISA::control {

// In units of cost and scale. A stiffer spring needs fewer rounds, and leaves fewer digits for the rest.
constexpr double stiffness = 1e9, held_within = 1e-7;

// In scales. A start is shaken by less than this. More leaves a saddle sooner, and costs a warm start iterations.
constexpr double counts_as_at_end = 1e-3;

// Guesses that what lies at an end stays there.
template <class V> void guess_active_set(Program<V> &program) {
    const Design &design = program.design;
    program.force.clear();
    for (size_t b = 0; b < design.n_bounded; ++b)
        for (size_t k = 0, i = design.bounded[b]; k < design.horizon; ++k) {
            const V value = program.path.values[k][i];
            const double close = counts_as_at_end * design.scale(i);
            program.side[k][b] = value >= program.problem.high[k][i] - close  ? all<V>(1)
                                 : value <= program.problem.low[k][i] + close ? all<V>(-1)
                                                                              : V{};
        }
}

inline double spring_of(const Design &design, size_t i) {
    return stiffness * design.unit * square(design.per_scale[i]);
}

template <class V> void hold_active_set(Program<V> &program, Which<V> open, size_t b) {
    const size_t i = program.design.bounded[b];
    const V damping = program.damping_of(i), spring = all<V>(spring_of(program.design, i));
    for (size_t k = 0; k < program.design.horizon; ++k) {
        const V side = program.side[k][b], end = side > 0.0 ? program.problem.high[k][i] : program.problem.low[k][i];
        const Which<V> is_held = abs(side) == 1.0;
        const V pull = is_held ? spring * (program.path.values[k][i] - end) : V{};
        program.set_term(open, k, i, is_held ? damping + spring : damping, program.force[k][b] + pull);
    }
}

// For one bounded value along the horizon. `is_off` gets the lanes in which it is not yet where it belongs.
template <class V>
void update_active_set(Program<V> &program, Which<V> open, size_t b, Which<V> &has_changed, Which<V> &is_off) {
    const Problem<V> &problem = program.problem;
    const size_t i = program.design.bounded[b], horizon = program.design.horizon;
    const double spring = spring_of(program.design, i), slack = held_within * program.design.scale(i);
    const V price = program.price_of(i);
    const auto past = [&](size_t k, Which<V> is_upper) {
        const V value = program.path.values[k][i], change = program.riccati.change[k][i];
        return is_upper ? (value - problem.high[k][i]) + change : (problem.low[k][i] - value) - change;
    };
    for (size_t k = 0; k < horizon; ++k) {
        const V old = program.side[k][b], reached = program.path.values[k][i] + program.riccati.change[k][i];
        const Which<V> is_above = reached > problem.high[k][i];
        if (!any((old != 0.0) | is_above | (reached < problem.low[k][i]))) continue;
        const Which<V> is_upper = (old > 0.0) | ((old == 0.0) & is_above), is_held = abs(old) == 1.0;
        const V sign = is_upper ? all<V>(1) : all<V>(-1), beyond = past(k, is_upper);
        // Of a stretch that has crossed, only the peak enters. Holding all of it often contradicts other ends.
        Which<V> enters = beyond > slack;
        if (k) enters &= beyond >= past(k - 1, is_upper);
        if (k + 1 < horizon) enters &= beyond >= past(k + 1, is_upper);

        const V force = is_held ? program.force[k][b] + sign * spring * beyond : program.force[k][b];
        const Which<V> stays = (sign * force >= 0.0) | (problem.low[k][i] == problem.high[k][i]);
        const V broken = force > 0.0 ? all<V>(2) : all<V>(-2);
        const V if_free = enters ? sign : V{}, if_broken = beyond < -slack ? sign : old;
        const V if_held = stays ? (abs(force) > price ? broken : old) : V{};
        const V side = old == 0.0 ? if_free : is_held ? if_held : if_broken;
        has_changed |= side != old;
        is_off |= (is_held & (abs(beyond) > slack)) | ((old == 0.0) & (beyond > slack));
        program.side[k][b] = open ? side : old;
        program.force[k][b] = open ? (side == 0.0 ? V{} : clip(force, -price, price)) : program.force[k][b];
    }
}

// Returns the lanes that it did not solve.
template <class V> Which<V> solve_by_active_set(Program<V> &program, Which<V> open) {
    // More rounds spare more programs the interior-point method, and delay the others.
    constexpr size_t most_rounds = 10;
    bool must_factor = true;
    for (size_t round = 0; round < most_rounds && any(open); ++round) {
        for (size_t b = 0; b < program.design.n_bounded; ++b) hold_active_set(program, open, b);
        if (must_factor) program.riccati.factor(program.path);
        program.riccati.solve(program.path);
        Which<V> has_changed{}, is_off{};
        for (size_t b = 0; b < program.design.n_bounded; ++b) update_active_set(program, open, b, has_changed, is_off);
        must_factor = any(open & has_changed);
        open &= has_changed | is_off;
    }
    return open;
}

}  // namespace fastinv::FASTINV_ISA::control
