// One iteration of a proximal bundle method, which lowers a cost among kinks, for a column of rows.
//
// A step minimises the cost's linear piece at the base plus a proximal term, subject to the outputs' linear pieces and
// to the cuts. Its end becomes the base if that lowers the cost plus an exact penalty on the misses. In either case it
// adds a cut. A point has converged once the pieces around it, together, leave no slope.
#pragma once

#include "../linalg/quadratic.hpp"
#include "cuts.hpp"
#include "descent_state.hpp"

namespace fastinv::FASTINV_ISA {

struct BundleState : DescentState {
    struct Progress {
        V base_cost, length, foreseen, factor;  // the last is the proximal term's
        V is_trial;                             // a point that is no trial becomes the base whatever it costs
    };

    static size_t width(size_t m, const Cost &cost) {
        const size_t n = cost.n;
        return DescentState::width(m, n) + sizeof(Progress) / sizeof(V) + 2 * n + 1 + m * (n + 5) + Cuts::width(cost);
    }

    BundleState(V *column, size_t m, const Cost &cost)
        : DescentState(column, m, cost.n),
          base(rest),
          gradient(base + n),
          jacobian(gradient + n + 1, n + 1),
          values(jacobian[m]),
          multipliers(values + m),
          has_kinks(multipliers + m),
          blend(has_kinks + m),
          progress(*reinterpret_cast<Progress *>(blend + m)),
          cuts(reinterpret_cast<V *>(&progress + 1), cost) {}

    // The derivatives at the base end with one for the cuts' lift.
    V *const base, *const gradient;
    const Columns<double> jacobian;
    V *const values, *const multipliers;
    V *const has_kinks, *const blend;  // whether an output's slopes have ever changed, and its weight in the cuts
    Progress &progress;
    const Cuts cuts;
};

class Bundle {
    using V = Vec<double>;
    using Lanes = Mask<double>;

  public:
    // `weights` are one over the spreads of the m outputs.
    Bundle(const Cost &cost, size_t m, const double *weights, Arena &arena)
        : cost_(cost),
          m_(m),
          n_(cost.n),
          weights_(weights),
          poll_(arena, m * n_),
          program_(m, cost.n_rows + Cuts::capacity(cost), n_ + 1, arena),
          cost_rows_(arena, cost.n_rows, n_ + 1),
          misses_(arena.take<V>(m)),
          step_(arena.take<V>(n_)),
          turn_(arena.take<V>(n_)) {}

    // Returns each lane's fastinv_stop, or -1 where it goes on. The first `count` lanes are in use.
    Lanes operator()(const BundleState &state, size_t count, const V *values, V cost, const V *gradient) {
        BundleState::Progress &progress = state.progress;
        DescentState::Course &course = state.course;
        const Lanes is_first = course.steps == 0, is_trial = progress.is_trial > 0, was_finishing = course.finish > 0;
        const Lanes is_sound = is_finite(cost) & all_finite(gradient, n_),
                    met = state.note_point(values, cost, is_sound);
        if (any(is_first)) begin(state, gradient, is_first);

        const Misses before = weigh_misses(state, state.values, state.jacobian);
        const Misses after = weigh_misses(state, values, {const_cast<V *>(values) + m_, n_});
        const V gain = progress.base_cost + before.penalty - (cost + after.penalty);
        const Lanes is_near = after.gap <= max(tuning::widest_miss * progress.length, before.gap);
        const Lanes moves =
            is_sound & (~is_trial | ((gain > 0) & is_near & (cost <= course.best_cost + before.penalty)));
        const V blocked = learn(state, values, cost, gradient, is_sound & ~is_first, moves);
        const V times =
            moves ? (is_trial & (gain > tuning::gain_to_ease * progress.foreseen) ? splat(tuning::easing) : splat(1.0))
            : blocked > tuning::cut_that_explains * progress.foreseen ? splat(tuning::stiffening_at_cut)
                                                                      : splat(tuning::stiffening);
        progress.factor = max(times * progress.factor, splat(double(cost_.kind == FASTINV_COST_DISTANCE)));
        move_base(state, values, cost, gradient, moves);
        const Lanes wanted = first_lanes<double>(count) & ~(was_finishing & met);
        const Lanes has_step = find_step(state, wanted), is_lost = wanted & ~has_step;
        if (poll_.has_happened()) return Lanes{} - 1;

        const V worth = progress.base_cost + weigh_misses(state, state.values, state.jacobian).penalty;
        progress.length = state.length_of(cost_, program_.change);
        progress.foreseen = worth - progress.base_cost - dot(state.gradient, program_.change, n_ + 1);
        state.note_cost(cost_, has_step ? worth : progress.base_cost,
                        is_lost ? splat(tuning::idle_when_lost) : splat(1.0));
        const V most_idle = splat(tuning::most_idle + 2 * state.cuts.count);
        const Lanes is_spent = has_step & (progress.foreseen <= tuning::least_promise_at_kink * course.scale);
        state.finish_if((met & (cost <= cost_.floor)) | (is_spent & state.is_level(progress.length, progress.factor)),
                        FASTINV_CONVERGED);
        state.finish_if(has_step & state.runs_away(state.base, progress.foreseen), FASTINV_UNBOUNDED);
        state.finish_if(course.idle > most_idle, FASTINV_STALLED);
        state.finish_if(course.steps + tuning::steps_for_way_back >= course.most_steps, FASTINV_MAX_ITER);

        // To finish, the steps only go back to the solutions.
        const Lanes is_finishing = course.finish > 0;
        progress.factor *= is_lost        ? splat(tuning::stiffening_on_reset)
                           : is_finishing ? splat(tuning::stiffening_on_way_back)
                                          : splat(1.0);
        progress.is_trial = has_step & ~is_finishing ? splat(1.0) : V{};
        for (size_t i = 0; i < n_; ++i)
            state.point[i] = has_step ? state.stepped(state.base[i], program_.change[i], i) : state.best[i];
        const Lanes is_as_good = course.best_cost <= worth + tuning::least_promise_at_kink * course.scale;
        const Lanes is_stuck = (is_first & ~is_sound) | (course.idle > most_idle + 2 * tuning::steps_for_way_back) |
                               (is_lost & (was_finishing | ~is_finite(course.best_cost)));
        return state.end_step(is_finishing & (is_as_good | (was_finishing & met)), is_stuck);
    }

  private:
    void begin(const BundleState &state, const V *gradient, Lanes is_first) const {
        const DescentState::Course &course = state.course;
        state.set_scales(cost_, gradient, 1 / weights_[cost_.output], is_first);
        const V least = cost_.kind == FASTINV_COST_DISTANCE ? splat(1.0) : course.slope / course.stride;
        const V factor =
            course.pace > 0 ? max(1 / (tuning::pace_from_lead * course.pace), least / tuning::stride_from_lead) : least;
        state.progress.factor = is_first ? factor : state.progress.factor;
        state.gradient[n_] = splat(double(cost_.may_have_kinks()));
    }

    struct Misses {
        V gap;      // about how far off the solutions are
        V penalty;  // somewhat more than it would cost to get there
    };

    // Leaves in `misses_` which way each output misses.
    Misses weigh_misses(const BundleState &state, const V *values, Columns<double> jacobian) const {
        Misses total{};
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            const V miss = values[o] - clip(values[o], state.aim_low[o], state.aim_high[o]);
            const Lanes has_end = is_finite(state.aim_low[o]) | is_finite(state.aim_high[o]);
            const Lanes misses = has_end & ~(abs(miss) <= state.slack[o]);
            misses_[o] = misses ? with_sign_of(miss, splat(weights_[o])) : V{};
            if (!any(misses)) continue;
            V squares = splat(1e-200);
            for (size_t i = 0; i < n_; ++i) squares = fma(jacobian[o][i] * cost_.give[i], jacobian[o][i], squares);
            const V gap = abs(miss) / sqrt(squares), price = state.multipliers[o] * miss;
            total.gap += misses ? gap : V{};
            total.penalty +=
                misses ? tuning::surcharge * max(abs(price), state.course.slope * gap) + max(price, V{}) : V{};
        }
        return total;
    }

    // Returns how much dearer the last step would have seemed with the new cut.
    V learn(const BundleState &state, const V *values, V cost, const V *gradient, Lanes chosen, Lanes moves) const {
        if (!any(chosen)) return V{};
        V excess{};
        for (size_t i = 0; i < n_; ++i) {
            step_[i] = state.point[i] - state.base[i];
            turn_[i] = cost_.may_have_kinks() ? gradient[i] - state.gradient[i] : V{};
        }
        if (cost_.may_have_kinks()) excess = cost - state.progress.base_cost - dot(state.gradient, step_, n_);
        const V price = blend_outputs(state, values + m_, chosen);
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            const V weight = state.blend[o], *const slopes = values + m_ + o * n_;
            if (!any(weight != 0)) continue;
            for (size_t i = 0; i < n_; ++i)
                turn_[i] = weight != 0 ? fma(weight, slopes[i] - state.jacobian[o][i], turn_[i]) : turn_[i];
            excess += weight != 0 ? weight * (values[o] - state.values[o] - dot(state.jacobian[o], step_, n_)) : V{};
        }
        const V added = state.cuts.learn(step_, state.length_of(cost_, step_), turn_, excess, chosen, moves);
        return chosen ? price * added : V{};
    }

    // A cost with kinks pays the lift itself. Otherwise the lift shifts the outputs that have kinks, so its price
    // follows their multipliers, and no cut goes out of date as those grow or shrink. Returns that price.
    V blend_outputs(const BundleState &state, const V *jacobian, Lanes chosen) const {
        V squares{}, missed{};
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            V &has_kinks = state.has_kinks[o];
            for (size_t i = 0; i < n_ && any(chosen & (has_kinks == 0)); ++i)
                has_kinks = chosen & (jacobian[o * n_ + i] != state.jacobian[o][i]) ? splat(1.0) : has_kinks;
            const V per_spread = has_kinks * state.multipliers[o] / weights_[o];
            squares = fma(per_spread, per_spread, squares), missed += misses_[o] != 0 ? has_kinks : V{};
        }
        if (cost_.may_have_kinks()) {
            for (size_t o = 0; o < m_; ++o) state.blend[o] = state.has_kinks[o] * state.multipliers[o];
            return splat(1.0);
        }
        // While no output holds the steps back, those that this one missed stand in.
        const V price = sqrt(squares), per_size = 1 / (price > 0 ? price : sqrt(missed));
        const Lanes turns = chosen & is_finite(per_size);
        V agreement{};
        for (size_t o = 0; o < m_; ++o) {
            const V weight = state.has_kinks[o] * (price > 0 ? state.multipliers[o] : misses_[o]) * per_size;
            agreement = fma(weight, state.jacobian[o][n_], agreement);
            state.blend[o] = turns ? weight : state.blend[o];
            state.jacobian[o][n_] = state.blend[o] / (weights_[o] * weights_[o]);
        }
        state.cuts.forget(turns & ~(agreement > 0.5));
        return price;
    }

    void move_base(const BundleState &state, const V *values, V cost, const V *gradient, Lanes moves) const {
        state.progress.base_cost = moves ? cost : state.progress.base_cost;
        for (size_t i = 0; i < n_; ++i) {
            state.base[i] = moves ? state.point[i] : state.base[i];
            state.gradient[i] = moves ? gradient[i] : state.gradient[i];
        }
        for (size_t o = 0; o < m_ && !poll_(n_); ++o) {
            state.values[o] = moves ? values[o] : state.values[o];
            for (size_t i = 0; i < n_; ++i)
                state.jacobian[o][i] = moves ? values[m_ + o * n_ + i] : state.jacobian[o][i];
        }
    }

    Lanes find_step(const BundleState &state, Lanes wanted) {
        const V factor = state.progress.factor, give = 1 / factor;
        for (size_t i = 0; i < n_; ++i) {
            program_.give[i] = give * cost_.give[i], program_.stiffness[i] = factor * cost_.stiffness[i];
            program_.low[i] = state.low[i] - state.base[i], program_.high[i] = state.high[i] - state.base[i];
        }
        Lanes met = Lanes{} - 1;
        size_t r = 0;
        for (; r < m_; ++r) {
            program_.rows[r] = state.jacobian[r], program_.multipliers[r] = state.multipliers[r];
            program_.least[r] = state.aim_low[r] - state.values[r],
            program_.most[r] = state.aim_high[r] - state.values[r];
            met &= (program_.least[r] <= state.slack[r]) & (program_.most[r] >= -state.slack[r]);
        }
        // A base that meets the target may stand still, so its program has a solution.
        for (size_t o = 0; o < m_; ++o) {
            const Lanes is_range = state.aim_low[o] < state.aim_high[o];
            program_.least[o] = met ? (is_range ? min(program_.least[o], V{}) : V{}) : program_.least[o];
            program_.most[o] = met ? (is_range ? max(program_.most[o], V{}) : V{}) : program_.most[o];
        }
        for (size_t k = 0; k < cost_.n_rows; ++k, ++r) {
            copy(&cost_.rows[k * n_], n_, cost_rows_[k]), cost_rows_[k][n_] = V{};
            program_.rows[r] = cost_rows_[k], program_.soft[r] = give;
            program_.least[r] = program_.most[r] = program_.multipliers[r] = V{};
        }
        const V stride = cost_.kind == FASTINV_COST_DISTANCE ? state.course.slope : state.course.stride;
        state.cuts.add_to(program_, r, state.course.finish > 0 ? V{} : 1 / stride, give);
        const Lanes found = program_.solve(state.gradient, r + state.cuts.count, wanted);
        for (size_t o = 0; o < m_; ++o) state.multipliers[o] = found ? program_.multipliers[o] : V{};
        for (size_t k = 0; k < state.cuts.count; ++k) state.cuts.multipliers[k] = program_.multipliers[r + k];
        if (any(~found)) state.cuts.forget(~found);
        return found;
    }

    const Cost &cost_;
    const size_t m_, n_;
    const double *const weights_;
    const Poll poll_;
    Quadratic program_;
    const Columns<double> cost_rows_;
    V *const misses_, *const step_, *const turn_;
};

}  // namespace fastinv::FASTINV_ISA
