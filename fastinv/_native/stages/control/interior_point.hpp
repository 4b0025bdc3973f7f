// Mehrotra's interior-point method, for the programs on which the active set does not settle. It needs no guess, and
// about as many recursions for any horizon.
//
// A value lies `excess - slack` beyond an end. Its force f lies between 0 and the price, and at the solution both
// f slack and (price - f) excess are zero. Newton's method aims these two at small targets. Eliminating the slack and
// the excess leaves the new force as a linear function of the value, which is a weight and a slope for the recursion.
#pragma once

#include "program.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class InteriorPoint {
  public:
    InteriorPoint(Program<V> &program, Arena &arena)
        : program_(program), design_(program.design), ends_(arena.take<End>(2 * design_.horizon * design_.n_bounded)) {}

    // `pull` is a typical slope of the cost over one scale, and `accuracy` the cost that the search may leave to gain.
    void solve(Which<V> chosen, V pull, V accuracy) {
        // Where limits seem impossible, the forces have to rise to the price, which is slow from far below.
        const V near_price = 0.03 * program_.price;
        V count{}, residual = all<V>(1), first_gap = min(pull, near_price);
        for (size_t i = 0; i < program_.side.size; ++i)
            first_gap = abs(program_.side.data[i]) == 2.0 ? near_price : first_gap;
        each_end([&](End &end, size_t k, size_t i, double sign) {
            const V distance = -beyond(k, i, sign);
            end.exists = is_finite(distance);
            end.slack = end.exists ? max(distance, V{}) + 0.3 * design_.scale(i) : all<V>(1);
            end.force = first_gap / end.slack;
            end.excess = first_gap / (program_.price_of(i) - end.force);
            count += end.exists ? all<V>(2) : V{};
        });
        V gap = count * first_gap;
        for (size_t round = 0; round < most_rounds; ++round) {
            V forces{};
            each_end(
                [&](End &end, size_t, size_t i, double) { forces += end.exists ? end.force * design_.scale(i) : V{}; });
            const V enough = 0.01 * accuracy + rounding * (forces + 0.01 * design_.unit);
            const Which<V> open = chosen & ((gap > enough) | (residual > least_residual));
            if (!any(open)) break;
            const V left = gap_after(find_step(open, V{}, true)) / gap,
                    aim = max(left * left * left * gap, 0.1 * enough);
            const V length = 0.995 * find_step(open, aim / max(count, all<V>(1)), false);
            gap = open ? gap_after(length) : gap;
            residual = open ? residual * (1.0 - length) : residual;
            each_end([&](End &end, size_t, size_t, double) {
                const Which<V> moves = open & end.exists;
                end.force = moves ? end.force + length * end.force_step : end.force;
                end.slack = moves ? end.slack + length * end.slack_step : end.slack;
                end.excess = moves ? end.excess + length * end.excess_step : end.excess;
            });
        }
        write_active_set(chosen, pull);
    }

  private:
    static constexpr size_t most_rounds = 40;
    // The share of the start's infeasibility that may be left, and that of the forces which the gap cannot fall below.
    static constexpr double least_residual = 1e-7, rounding = 1e-11;
    // The inverse of the largest weight, in units of cost and scale. A smaller one costs the recursion digits.
    static constexpr double softness = 1e-10;

    struct End {
        V force, slack, excess, force_step, slack_step, excess_step;
        V weight, shift;  // the force changes by weight * (how far the value will lie beyond + shift)
        V aimed_slack, aimed_excess;
        Which<V> exists;
    };

    template <class Use> FASTINV_INLINE void each_end(const Use &use) const {
        End *end = ends_;
        for (size_t b = 0; b < design_.n_bounded; ++b)
            for (size_t k = 0, i = design_.bounded[b]; k < design_.horizon; ++k) {
                use(*end++, k, i, -1.0);
                use(*end++, k, i, 1.0);
            }
    }

    V beyond(size_t k, size_t i, double sign) const {
        const V value = program_.path.values[k][i];
        return sign > 0 ? value - program_.problem.high[k][i] : program_.problem.low[k][i] - value;
    }

    V room(const End &end, size_t i) const { return max(program_.price_of(i) - end.force, 1e-16 * end.force); }

    V gap_after(V length) const {
        V sum{};
        each_end([&](const End &end, size_t, size_t i, double) {
            const V change = length * end.force_step;
            const V own = (end.force + change) * (end.slack + length * end.slack_step) +
                          (room(end, i) - change) * (end.excess + length * end.excess_step);
            sum += end.exists ? own : V{};
        });
        return sum;
    }

    // The corrector also makes up for the products of the predictor's steps. Returns the longest step, up to 1.
    V find_step(Which<V> open, V target, bool is_predictor) {
        V weight{}, slope{};
        each_end([&](End &end, size_t k, size_t i, double sign) {
            if (is_predictor) {
                const V give = end.slack / end.force + end.excess / room(end, i);
                end.weight = 1.0 / (give + softness * square(design_.scale(i)) / design_.unit);
            }
            end.aimed_slack = is_predictor ? V{} : (target - end.force_step * end.slack_step) / end.force;
            end.aimed_excess = is_predictor ? V{} : (target + end.force_step * end.excess_step) / room(end, i);
            end.shift = beyond(k, i, sign) + (end.aimed_slack - end.aimed_excess);
            weight = (sign < 0 ? program_.damping_of(i) : weight) + (end.exists ? end.weight : V{});
            slope = (sign < 0 ? V{} : slope) + (end.exists ? sign * (end.force + end.weight * end.shift) : V{});
            if (sign > 0) program_.set_term(open, k, i, weight, slope);
        });
        if (is_predictor) program_.riccati.factor(program_.path);
        program_.riccati.solve(program_.path);
        V shrink = all<V>(1);
        each_end([&](End &end, size_t k, size_t i, double sign) {
            end.force_step = end.weight * (sign * program_.riccati.change[k][i] + end.shift);
            const V of_force = end.force_step / end.force, of_room = end.force_step / room(end, i);
            end.slack_step = end.aimed_slack - end.slack * (1.0 + of_force);
            end.excess_step = end.aimed_excess - end.excess * (1.0 - of_room);
            const V most =
                max(max(-of_force, of_room), max(-end.slack_step / end.slack, -end.excess_step / end.excess));
            shrink = end.exists ? max(most, shrink) : shrink;
        });
        return 1.0 / shrink;
    }

    // For the forces, and as the next program's guess.
    void write_active_set(Which<V> chosen, V pull) {
        const End *end = ends_;
        for (size_t b = 0; b < design_.n_bounded; ++b)
            for (size_t k = 0, i = design_.bounded[b]; k < design_.horizon; ++k, end += 2) {
                const V force = (end[1].exists ? end[1].force : V{}) - (end[0].exists ? end[0].force : V{});
                const V sign = force > 0.0 ? all<V>(1) : all<V>(-1), price = program_.price_of(i);
                const V slack = force > 0.0 ? end[1].slack : end[0].slack;
                const Which<V> is_held = abs(force) * square(design_.scale(i)) > pull * slack;
                const Which<V> is_broken = abs(force) > 0.999 * price;
                const V side = is_broken ? 2.0 * sign : is_held ? sign : V{};
                program_.side[k][b] = chosen ? side : program_.side[k][b];
                program_.force[k][b] = chosen ? (is_broken ? sign * price
                                                 : is_held ? force
                                                           : V{})
                                              : program_.force[k][b];
            }
    }

    Program<V> &program_;
    const Design &design_;
    End *const ends_;
};

}  // namespace fastinv::FASTINV_ISA::control
