// What SQP and the bundle method share. Both lower a cost from a point that meets the target, for a column of rows.
//
// Each iteration solves a quadratic program at the base, which is the last point that was accepted. The program has the
// linearised outputs as constraints, and a curvature of `factor` times the cost's own. Its solution is the next trial.
// The last iterations only restore feasibility, and the answer is the cheapest point that met the target.
#pragma once

#include "../linalg/quadratic.hpp"
#include "cost.hpp"

namespace fastinv::FASTINV_ISA {

// Every field is a vector, so moving a descent is moving a lane.
struct DescentState {
    using V = Vec<double>;

    struct Progress {
        V job, steps, most_steps;
        V step_size;     // that the multistart had reached at this start; 0 if the start is known to meet the target
        V stride;        // the length of a long step
        V slope, scale;  // the cost's typical steepness, and a large change in it
        V best_cost, base_cost, factor;
        V length, predicted;  // of the last step, and the gain that its program predicted
        V is_trial;           // a point that is no trial becomes the base whatever it costs
        V mark, idle;         // there have been `idle` steps since the cost last fell clearly below `mark`
        V finish;             // 0, or 1 plus the reason why only the restoration is left
    };

    static size_t width(size_t m, size_t n) { return sizeof(Progress) / sizeof(V) + 6 * n + (m + 1) * (n + 1) + 4 * m; }

    DescentState(V *column, size_t m, size_t n) : m(m), n(n), point(column) {}

    // A step to a bound ends on it exactly.
    V stepped(V from, V change, size_t i) const {
        return change <= low[i] - from    ? low[i]
               : change >= high[i] - from ? high[i]
                                          : clip(from + change, low[i], high[i]);
    }

    const size_t m, n;
    V *const point;
    V *const best = point + n;
    V *const base = best + n;
    V *const near = base + n;
    V *const low = near + n, *const high = low + n;
    // The derivatives at the base. Each row has one more entry, for the bundle method's epigraph variable.
    V *const gradient = high + n;
    const Columns<double> jacobian{gradient + n + 1, n + 1};
    V *const multipliers = jacobian[m];
    V *const aim_low = multipliers + m, *const aim_high = aim_low + m;
    V *const slack = aim_high + m;
    Progress &progress = *reinterpret_cast<Progress *>(slack + m);
    V *const rest = point + width(m, n);  // the method's own
};

class DescentMethod {
  protected:
    using V = Vec<double>;
    using Lanes = Mask<double>;

    // A failed step multiplies the curvature by the first, and a good one by at least the second. Values further from 1
    // find the right step length in fewer iterations, but overshoot it more.
    static constexpr double stiffening = 3, easing = 0.25;
    // A descent gives up after so many steps without progress. More would follow flat valleys further, at their price.
    static constexpr double most_idle = 20;
    // So many steps are kept back for the last restoration. With too few, the last gains are lost.
    static constexpr double restoration_steps = 4;
    // A descent may end when a step predicts less than this share of the cost's scale: the first while it converges
    // quickly, and the second where more digits would take many steps.
    static constexpr double least_gain = 1e-8, least_slow_gain = 3e-6;

    // `weights` are one over the spreads of the m outputs. The program has `n_extra` rows beside those and the cost's.
    DescentMethod(const Cost &cost, size_t m, const double *weights, size_t n_extra, size_t n_unknowns, Arena &arena)
        : cost_(cost),
          m_(m),
          n_(cost.n),
          weights_(weights),
          poll_(arena, m * n_),
          program_(m, cost.n_rows + n_extra, n_unknowns, arena),
          step_(arena.take<V>(n_)),
          gradient_change_(arena.take<V>(n_)) {}

    // Takes the scales from the first gradient. A cost with no curvature of its own gets that which makes the first
    // step so many strides long. A candidate's is no longer than the multistart's last.
    void begin(const DescentState &state, const V *gradient, double strides, Lanes is_first) const {
        DescentState::Progress &progress = state.progress;
        const Lanes is_candidate = progress.step_size > 0;
        V squares = splat(1e-200);
        for (size_t i = 0; i < n_; ++i) squares += state.low[i] < state.high[i] ? gradient[i] * gradient[i] : V{};
        V slope = sqrt(squares);
        if (cost_.kind == FASTINV_COST_OUTPUT) {
            // A candidate says little of an output's slopes elsewhere: it may lie on a cliff, or on a rounded peak.
            const V typical = 1 / (weights_[cost_.output] * progress.stride);
            slope = is_candidate ? clip(slope, Cost::least_slope * typical, typical) : slope;
        }
        const V least = cost_.is_distance() ? splat(1.0) : slope / (strides * progress.stride);
        progress.factor = is_first ? (is_candidate ? max(1 / progress.step_size, least) : least) : progress.factor;
        progress.slope = is_first ? slope : progress.slope;
        progress.scale = is_first ? slope * progress.stride : progress.scale;
    }

    Lanes meets_target(const DescentState &state, const V *values) const {
        Lanes met = Lanes{} - 1;
        for (size_t o = 0; o < m_; ++o)
            met &= abs(values[o] - clip(values[o], state.aim_low[o], state.aim_high[o])) <= state.slack[o];
        return met;
    }

    // Keeps the point if it is the cheapest to meet the target. Returns the lanes in which it meets it.
    Lanes note_point(const DescentState &state, const V *values, V cost, Lanes is_sound) const {
        DescentState::Progress &progress = state.progress;
        const Lanes met =
            is_sound & (meets_target(state, values) | ((progress.steps == 0) & (progress.step_size == 0)));
        const Lanes is_best = met & (cost < progress.best_cost);
        assign(is_best, state.point, n_, state.best);
        progress.best_cost = is_best ? cost : progress.best_cost;
        return met;
    }

    // In the lanes that `count`, a step is idle unless it has lowered the base's cost.
    void note_cost(const DescentState &state, V base_cost, Lanes count) const {
        // This share of the cost's scale is progress. Less would let a descent crawl on for gains that nobody sees.
        constexpr double least_progress = 1e-4;
        DescentState::Progress &progress = state.progress;
        if (cost_.is_distance()) {
            progress.scale = abs(base_cost);
            progress.slope = sqrt(2 * progress.scale);
        }
        const Lanes fell = base_cost < progress.mark - least_progress * progress.scale;
        progress.mark = fell ? base_cost : max(base_cost, progress.mark);
        progress.idle = fell ? V{} : count ? progress.idle + 1 : progress.idle;
    }

    // The model's `values` are followed by their Jacobian.
    void keep_derivatives(const DescentState &state, const V *values, const V *gradient, Lanes moves) const {
        assign(moves, gradient, n_, state.gradient);
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) assign(moves, values + m_ + o * n_, n_, state.jacobian[o]);
    }

    // Adds to `gradient_change_` how each output's slopes differ from the base's, times its weight. An output without
    // weight may have slopes that are not finite.
    void add_slope_changes(const DescentState &state, const V *jacobian, const V *weights) const {
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            const Lanes counts = weights[o] != 0;
            if (!any(counts)) continue;
            for (size_t i = 0; i < n_; ++i)
                gradient_change_[i] += counts ? weights[o] * (jacobian[o * n_ + i] - state.jacobian[o][i]) : V{};
        }
    }

    // Gives the program its diagonal curvature, and the box of steps from `origin`.
    void load_inputs(const DescentState &state, const V *origin, V factor) {
        const V inverse = 1 / factor;
        for (size_t i = 0; i < n_; ++i) {
            program_.curvature[i] = factor * cost_.curvature[i];
            program_.inverse_curvature[i] = inverse * cost_.inverse_curvature[i];
            program_.low[i] = state.low[i] - origin[i];
            program_.high[i] = state.high[i] - origin[i];
        }
    }

    // Loads the program at the base, where the outputs have these values. Returns the number of its rows. A base that
    // `is_feasible` may stand still, so that its program has a solution.
    size_t load_program(const DescentState &state, const V *values, Lanes is_feasible) {
        load_inputs(state, state.base, state.progress.factor);
        for (size_t o = 0; o < m_; ++o) {
            const V least = state.aim_low[o] - values[o], most = state.aim_high[o] - values[o];
            const Lanes is_range = state.aim_low[o] < state.aim_high[o];
            program_.set_row(o, state.jacobian[o], is_feasible ? (is_range ? min(least, V{}) : V{}) : least,
                             is_feasible ? (is_range ? max(most, V{}) : V{}) : most, state.multipliers[o]);
        }
        for (size_t k = 0; k < cost_.n_rows; ++k) {
            program_.set_row(m_ + k, cost_.row(k), V{}, V{}, V{});
            program_.softness[m_ + k] = 1 / state.progress.factor;
        }
        return m_ + cost_.n_rows;
    }

    // Whether the program's step predicts at most this share of the cost's scale. It may do so only because it is
    // timid, so what it leaves of the gradient must be small too.
    Lanes is_stationary(const DescentState &state, V share) const {
        const DescentState::Progress &progress = state.progress;
        const Lanes is_spent = progress.predicted <= share * progress.scale;
        if (!any(is_spent)) return is_spent;
        return is_spent & (progress.factor * cost_.length_of(program_.change) <= Cost::least_slope * progress.slope);
    }

    // Gives the `chosen` lanes the first reason to finish that holds.
    void decide_to_finish(const DescentState &state, Lanes chosen, Lanes has_step, Lanes has_converged,
                          Lanes has_stalled) const {
        DescentState::Progress &progress = state.progress;
        const auto finish_if = [&](Lanes condition, fastinv_stop reason) {
            progress.finish = (progress.finish == 0) & chosen & condition ? splat(1.0 + reason) : progress.finish;
        };
        const Lanes is_far_away = cost_.is_far_away(state.base, state.low, state.high);
        finish_if(has_converged, FASTINV_CONVERGED);
        finish_if(has_step & is_far_away & (progress.predicted > progress.scale), FASTINV_UNBOUNDED);
        finish_if(has_stalled, FASTINV_STALLED);
        finish_if(progress.steps + restoration_steps >= progress.most_steps, FASTINV_MAX_ITER);
    }

    // Counts a step. Returns each lane's fastinv_stop, or -1 where it goes on.
    static Lanes end_step(DescentState::Progress &progress, Lanes is_restored, Lanes is_stuck) {
        const Lanes none{};
        progress.steps += 1;
        return is_restored | (progress.finish == 1.0 + FASTINV_UNBOUNDED)
                   ? __builtin_convertvector(progress.finish - 1, Lanes)
               : is_stuck                              ? none + int(FASTINV_STALLED)
               : progress.steps >= progress.most_steps ? none + int(FASTINV_MAX_ITER)
                                                       : none - 1;
    }

    const Cost &cost_;
    const size_t m_, n_;
    const double *const weights_;
    const Poll poll_;
    Quadratic program_;
    V *const step_, *const gradient_change_;
};

}  // namespace fastinv::FASTINV_ISA
