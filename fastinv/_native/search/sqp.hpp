// One iteration of sequential quadratic programming, which lowers a cost along the set of solutions, for a column of
// rows.
//
// A step is taken in the tangent plane at the base. At its end, the shortest way back to the solutions tells what the
// point would cost once it is there, and that decides whether it becomes the base. The way back is walked as part of
// the next step, or by itself when it is too long to trust. The answer is the cheapest point that met the target.
#pragma once

#include "../linalg/quadratic.hpp"
#include "curvature.hpp"
#include "descent_state.hpp"

namespace fastinv::FASTINV_ISA {

struct SqpState : DescentState {
    struct Progress {
        V is_trial;  // a point that is no trial becomes the base whatever it costs
        V base_cost, base_gap, length, foreseen, longest_gap;
    };

    static size_t width(size_t m, size_t n) {
        return DescentState::width(m, n) + sizeof(Progress) / sizeof(V) + 3 * n + 3 * m + m * n + Curvature::width(n);
    }

    SqpState(V *column, size_t m, size_t n)
        : DescentState(column, m, n),
          base(rest),
          seen_at(base + n),
          gradient(seen_at + n),
          jacobian(gradient + n),
          least(jacobian + m * n),
          most(least + m),
          multipliers(most + m),
          progress(*reinterpret_cast<Progress *>(multipliers + m)),
          curvature(reinterpret_cast<V *>(&progress + 1), n) {}

    // The base lies on the solutions to first order. Its derivatives were taken at `seen_at`.
    V *const base, *const seen_at, *const gradient, *const jacobian;
    V *const least, *const most, *const multipliers;  // the room that each output has from the base, and its price
    Progress &progress;
    const Curvature curvature;
};

class Sqp {
    using V = Vec<double>;
    using Lanes = Mask<double>;

  public:
    // `weights` are one over the spreads of the m outputs.
    Sqp(const Cost &cost, size_t m, const double *weights, bool may_leave_branch, Arena &arena)
        : cost_(cost),
          m_(m),
          n_(cost.n),
          weights_(weights),
          first_strides_(may_leave_branch && cost.is_faceted() ? tuning::first_strides_on_facets : 1),
          poll_(arena, m * n_),
          program_(m, cost.n_rows + Curvature::n_directions(n_), n_, arena),
          back_(arena.take<V>(n_)),
          reached_(arena.take<V>(m)),
          step_(arena.take<V>(n_)),
          turn_(arena.take<V>(n_)),
          scratch_(arena.take<V>(n_)) {}

    // Returns each lane's fastinv_stop, or -1 where it goes on. The first `count` lanes are in use.
    Lanes operator()(const SqpState &state, size_t count, const V *values, V cost, const V *gradient) {
        SqpState::Progress &progress = state.progress;
        const Lanes is_first = state.course.steps == 0, is_sound = is_finite(cost) & all_finite(gradient, n_);
        const Lanes met = state.note_point(values, cost, is_sound);
        if (any(is_first)) begin(state, gradient, is_first);

        const Lanes none{}, is_used = first_lanes<double>(count);
        const Lanes can_return = find_way_back(state, values, values + m_, met, is_used) & is_sound;
        if (poll_.has_happened()) return none - 1;
        const Verdict verdict = judge(state, values, cost, gradient, met, can_return);
        if (poll_.has_happened()) return none - 1;
        const Lanes has_step = find_step(state, verdict.wants_step & is_used);
        if (poll_.has_happened()) return none - 1;
        const V length = sqrt(dot(program_.change, program_.change, n_));
        progress.length = has_step ? length : progress.length;
        progress.foreseen = has_step ? -dot(state.gradient, program_.change, n_) : progress.foreseen;
        decide_to_finish(state, has_step, verdict.corrects);

        const Lanes is_finishing = state.course.finish > 0, goes_on = has_step & ~is_finishing;
        for (size_t i = 0; i < n_; ++i) {
            const V onward = goes_on ? state.stepped(state.base[i], program_.change[i], i) : state.base[i];
            const V corrected = state.stepped(state.point[i], back_[i], i);
            state.point[i] = verdict.is_lost ? state.best[i] : verdict.corrects ? corrected : onward;
        }
        progress.is_trial = verdict.corrects | goes_on ? splat(1.0) : V{};
        progress.longest_gap = verdict.corrects  ? tuning::way_back_shrink * verdict.gap
                               : verdict.is_lost ? splat(infinity)
                               : goes_on         ? length
                                                 : progress.base_gap + 1e-12;

        const Lanes is_adrift = verdict.is_lost & ~is_finite(state.course.best_cost) & (state.course.steps > 2);
        const Lanes is_stuck = (state.course.idle > tuning::most_idle_on_way_back) | (is_first & ~is_sound) | is_adrift;
        return state.end_step(is_finishing & verdict.moves & met, is_stuck);
    }

  private:
    struct Verdict {
        Lanes moves, corrects, is_lost, wants_step;
        V gap;
    };

    // What becomes of the point just evaluated.
    Verdict judge(const SqpState &state, const V *values, V cost, const V *gradient, Lanes met, Lanes can_return) {
        SqpState::Progress &progress = state.progress;
        const Lanes is_trial = progress.is_trial > 0, searches = state.course.finish == 0;
        const V gap = sqrt(dot(back_, back_, n_)), worth = cost + dot(gradient, back_, n_);
        const Lanes is_close = can_return & (gap <= tuning::short_way * progress.length);
        const Lanes is_nearer = can_return & (gap < progress.longest_gap);
        const Lanes moves = is_trial ? is_close & (worth < progress.base_cost) : is_nearer | (met & can_return);
        const Lanes corrects = is_trial & ~is_close & is_nearer & (worth < progress.base_cost + progress.foreseen);
        const Lanes fails = ~moves & ~corrects, is_lost = fails & ~is_trial;

        const V ratio = learn(state, values + m_, gradient, is_trial & is_close);
        if (any(fails))
            state.curvature.stiffen(fails & (ratio < tuning::curvature_that_explains) ? splat(tuning::stiffening)
                                                                                      : splat(1.0));
        if (any(moves)) move_base(state, values, gradient, moves);
        progress.base_cost = moves ? worth : progress.base_cost, progress.base_gap = moves ? gap : progress.base_gap;

        const V wasted = is_lost                                     ? splat(tuning::idle_when_lost)
                         : corrects | (moves & ~is_trial & searches) ? V{}
                                                                     : splat(1.0);
        state.note_cost(cost_, progress.base_cost, wasted);
        // A base that is far from where it was seen may owe its low cost to that, so it is looked at first.
        const Lanes doubts_base = (is_trial ? fails : ~met) & (progress.base_gap > tuning::short_way * progress.length);
        return {moves, corrects, is_lost, searches & ~corrects & ~is_lost & ~doubts_base, gap};
    }

    void decide_to_finish(const SqpState &state, Lanes has_step, Lanes corrects) const {
        const SqpState::Progress &progress = state.progress;
        const DescentState::Course &course = state.course;
        const auto finish_if = [&](Lanes condition, fastinv_stop reason) {
            state.finish_if(~corrects & condition, reason);
        };
        // Idle steps among kinks leave the rest to the bundle method. On a smooth surface they relax the test.
        const bool is_smooth = cost_.surface == FASTINV_SMOOTH;
        const Lanes is_slow = course.idle >= tuning::idle_at_kink;
        const V share =
            is_slow & -int(is_smooth) ? splat(tuning::least_promise_when_slow) : splat(tuning::least_promise);
        const Lanes is_spent = has_step & (progress.foreseen <= share * course.scale);
        finish_if(progress.base_cost <= cost_.floor, FASTINV_CONVERGED);
        if (any(is_spent))
            finish_if(is_spent & state.is_level(state.length_of(cost_, program_.change), state.curvature.factor),
                      FASTINV_CONVERGED);
        finish_if(has_step & state.runs_away(state.base, progress.foreseen), FASTINV_UNBOUNDED);
        finish_if(is_smooth ? course.idle > tuning::most_idle : is_slow, FASTINV_STALLED);
        finish_if(course.steps + tuning::steps_for_way_back >= course.most_steps, FASTINV_MAX_ITER);
    }

    // A cost with no curvature of its own takes a first step by its stride, or goes on at its scout's pace.
    void begin(const SqpState &state, const V *gradient, Lanes is_first) const {
        const DescentState::Course &course = state.course;
        state.set_scales(cost_, gradient, 1 / weights_[cost_.output], is_first);
        V factor = course.pace > 0 ? 1 / course.pace : course.slope / (first_strides_ * course.stride);
        if (cost_.kind == FASTINV_COST_DISTANCE) factor = splat(1.0);
        state.curvature.factor = is_first ? factor : state.curvature.factor;
        state.progress.longest_gap = is_first ? splat(infinity) : state.progress.longest_gap;
    }

    // Fills back_ and, in reached_, what it does to each output. Returns the lanes where that is enough.
    Lanes find_way_back(const SqpState &state, const V *values, const V *jacobian, Lanes met, Lanes wanted) {
        for (size_t i = 0; i < n_; ++i) {
            program_.give[i] = splat(cost_.give[i]), program_.stiffness[i] = splat(cost_.stiffness[i]);
            program_.low[i] = state.low[i] - state.point[i], program_.high[i] = state.high[i] - state.point[i];
            hold_on_cliff(jacobian, i);
        }
        for (size_t o = 0; o < m_; ++o) {
            program_.rows[o] = jacobian + o * n_, program_.multipliers[o] = V{};
            program_.least[o] = state.aim_low[o] - values[o], program_.most[o] = state.aim_high[o] - values[o];
        }
        program_.solve(nullptr, m_, wanted);
        Lanes is_enough = all_finite(program_.change, n_);
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            reached_[o] = dot(jacobian + o * n_, program_.change, n_);
            const V left = reached_[o] - clip(reached_[o], program_.least[o], program_.most[o]);
            is_enough &= abs(left) <= fma(abs(reached_[o]), splat(tuning::way_back_miss), state.slack[o]);
        }
        // Within tol, a long way back only shows that the outputs hardly move.
        const Lanes stays =
            met & ~(is_enough & (dot(program_.change, program_.change, n_) < tuning::longest_squared_way_within_tol));
        for (size_t i = 0; i < n_; ++i) back_[i] = stays ? V{} : program_.change[i];
        for (size_t o = 0; o < m_; ++o) reached_[o] = stays ? V{} : reached_[o];
        return is_enough | met;
    }

    // From a bound where the slope is all but infinite, as a root's is at zero, the tangent shows no way back.
    void hold_on_cliff(const V *jacobian, size_t i) {
        const Lanes is_on_bound = (program_.low[i] == 0) | (program_.high[i] == 0);
        V slope{};
        for (size_t o = 0; any(is_on_bound) && o < m_; ++o) slope = max(abs(jacobian[o * n_ + i]) * weights_[o], slope);
        const Lanes is_held = is_on_bound & (slope > tuning::cliff_slope);
        program_.low[i] = is_held ? V{} : program_.low[i], program_.high[i] = is_held ? V{} : program_.high[i];
    }

    V learn(const SqpState &state, const V *jacobian, const V *gradient, Lanes chosen) const {
        if (!any(chosen)) return V{};
        for (size_t i = 0; i < n_; ++i)
            step_[i] = state.point[i] - state.seen_at[i], turn_[i] = gradient[i] - state.gradient[i];
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            const Lanes counts = state.multipliers[o] != 0;
            for (size_t i = 0, k = o * n_; any(counts) && i < n_; ++i, ++k)
                turn_[i] = counts ? fma(state.multipliers[o], jacobian[k] - state.jacobian[k], turn_[i]) : turn_[i];
        }
        const V least_ratio =
            state.progress.longest_gap < state.progress.length ? splat(1.0) : splat(tuning::least_curvature_ratio);
        return state.curvature.learn(cost_, step_, turn_, least_ratio, chosen, scratch_);
    }

    void move_base(const SqpState &state, const V *values, const V *gradient, Lanes moves) const {
        for (size_t i = 0; i < n_; ++i) {
            state.base[i] = moves ? state.stepped(state.point[i], back_[i], i) : state.base[i];
            state.seen_at[i] = moves ? state.point[i] : state.seen_at[i];
            state.gradient[i] = moves ? gradient[i] : state.gradient[i];
        }
        for (size_t o = 0; o < m_ && !poll_(n_); ++o)
            for (size_t k = o * n_; k < (o + 1) * n_; ++k)
                state.jacobian[k] = moves ? values[m_ + k] : state.jacobian[k];
        // The room includes standing still, so the step's program always has a solution.
        for (size_t o = 0; o < m_; ++o) {
            const V at = values[o] + reached_[o];
            const Lanes is_range = state.aim_low[o] < state.aim_high[o];
            state.least[o] = moves ? (is_range ? min(state.aim_low[o] - at, V{}) : V{}) : state.least[o];
            state.most[o] = moves ? (is_range ? max(state.aim_high[o] - at, V{}) : V{}) : state.most[o];
        }
    }

    Lanes find_step(const SqpState &state, Lanes wanted) {
        const V give = 1 / state.curvature.factor;
        for (size_t i = 0; i < n_; ++i) {
            program_.give[i] = give * cost_.give[i],
            program_.stiffness[i] = state.curvature.factor * cost_.stiffness[i];
            program_.low[i] = state.low[i] - state.base[i], program_.high[i] = state.high[i] - state.base[i];
        }
        size_t r = 0;
        for (; r < m_; ++r) {
            program_.rows[r] = state.jacobian + r * n_, program_.multipliers[r] = state.multipliers[r];
            program_.least[r] = state.least[r], program_.most[r] = state.most[r];
        }
        const auto add_curvature = [&](const V *row, V soft) {
            // A direction that is not in use yet gets no ends, which spares its work.
            const V end = dot(row, row, n_) > 0 ? V{} : splat(infinity);
            program_.rows[r] = row, program_.soft[r] = soft, program_.multipliers[r] = V{};
            program_.least[r] = -end, program_.most[r++] = end;
        };
        for (size_t k = 0; k < cost_.n_rows; ++k) add_curvature(&cost_.rows[k * n_], give);
        for (size_t k = 0; k < Curvature::n_directions(n_); ++k)
            add_curvature(state.curvature.directions + k * n_, splat(1.0));
        const Lanes found = program_.solve(state.gradient, r, wanted);
        for (size_t o = 0; o < m_; ++o) state.multipliers[o] = wanted & ~found ? V{} : program_.multipliers[o];
        if (any(wanted & ~found))
            state.curvature.forget(wanted & ~found), state.course.idle += wanted & ~found ? splat(1.0) : V{};
        return found;
    }

    const Cost &cost_;
    const size_t m_, n_;
    const double *const weights_;
    const double first_strides_;
    const Poll poll_;
    Quadratic program_;
    V *const back_, *const reached_, *const step_, *const turn_, *const scratch_;
};

}  // namespace fastinv::FASTINV_ISA
