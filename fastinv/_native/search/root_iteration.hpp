// One Levenberg-Marquardt iteration for a column of attempts: judge the point just evaluated, then step or stop.
//
// The damping is a multiple of cost / radius^2. It vanishes with the residual, so convergence is
// quadratic, and it does not depend on the size of the Jacobian, so saturated units need no special case.
//
// Looking for a root, uphill steps are kept. On a ReLU network the cost has narrow, bent valleys; a
// descent method crawls along them, while short Newton steps cut across and arrive.
//
// The GPU compiles this file too, with a number for a vector and a bool for a mask. Its threads may each hold a share
// of the inputs, so every sum over the inputs is a `dot`.
#pragma once

#include "../tuning.hpp"
#include "root_state.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> struct RootRules {
    // For m values and n inputs. `is_from_nearest` tells a first attempt from the table.
    RootRules(size_t m, size_t n, bool is_from_nearest)
        : caution(is_from_nearest && m >= 4 && n >= 2 * m ? tuning::wide_caution : tuning::root_caution),
          landing_margin(min(m, n) >= tuning::costly_directions ? tuning::bold_landing_margin
                                                                : tuning::landing_margin) {}

    T caution, landing_margin;
    // As in fastinv_search.
    uint32_t patience = 0;
    bool descends = false, predicts = false;
    bool is_secant = false;  // whether the Jacobians are only updates
};

template <class T, class Model, class Step, class Poll> class RootIteration {
    using V = Vec<T>;
    using Stops = decltype(Mask<T>{} + 0);
    using Progress = typename RootState<T>::Progress;

  public:
    // `residual` and `unit` are scratch, for each value and each input.
    RootIteration(const Model &model, const RootRules<T> &rules, Step &step, const Poll &poll, V *residual, V *unit)
        : model_(model), rules_(rules), step_(step), poll_(poll), residual_(residual), unit_(unit) {}

    // Returns each lane's fastinv_stop, or -1 where it goes on. A lane that stops has its answer in `best`.
    template <class State>
    FASTINV_INLINE Stops operator()(State &state, Mask<T> is_used, const V *values, V *jacobian,
                                    bool units_from_box) const {
        const size_t m = model_.m, n = model_.n;
        Progress &progress = state.progress;

        V cost{}, overshoot = splat<T>(-infinity);
        for (size_t o = 0; o < m; ++o) {
            const V miss = values[o] - clip(values[o], state.aim_low[o], state.aim_high[o]);
            overshoot = max(abs(miss) - state.slack[o], overshoot);
            residual_[o] = miss * model_.weights[o];
            cost = fma(residual_[o], residual_[o], cost);
        }
        cost = min(cost, splat<T>(infinity));
        const Mask<T> met = (overshoot <= 0) & is_finite(cost), is_best = met | (cost < progress.best_cost);
        const Mask<T> retreats = rules_.descends ? !is_best : !(cost < progress.best_cost * T(tuning::worst_climb));
        for (size_t i = 0; i < n; ++i) state.best[i] = is_best ? state.point[i] : state.best[i];
        progress.best_cost = min(cost, progress.best_cost);
        const V surprise = abs(sqrt(cost) - sqrt(progress.foreseen_cost));
        adapt(progress, cost);

        const Mask<T> none{};
        Stops stop = progress.steps >= progress.most_steps ? none + int(FASTINV_MAX_ITER) : none - 1;
        stop =
            (progress.idle >= T(rules_.patience)) | !is_finite(progress.best_cost) ? none + int(FASTINV_STALLED) : stop;
        stop = met ? none + int(FASTINV_ROUNDING) : stop;
        const Mask<T> goes_on = (stop < 0) & is_used;
        if (!any(goes_on)) return stop;

        const V size = weigh(state, values, jacobian, units_from_box);
        constexpr T noise = 4 * Format<T>::epsilon * Format<T>::epsilon;
        // Close to a root and still not there: the damping is holding back a very weak direction.
        const Mask<T> is_slow = (progress.steps >= tuning::slow_steps) |
                                ((progress.steps >= tuning::steps_to_judge_pace) & (4 * cost > progress.last_cost));
        const Mask<T> crawls = is_slow & (progress.best_cost < T(tuning::crawling_cost));
        const V caution = rules_.descends ? splat<T>(tuning::closest_caution)
                          : crawls        ? splat<T>(tuning::crawling_caution)
                                          : splat(rules_.caution);
        const V damping = caution * cost / (progress.radius * progress.radius) + noise * size;
        // While the cost halves at each step, no weak direction is in the way.
        const Mask<T> is_hasty = rules_.descends ? none : (progress.steps == 0) | (2 * cost <= progress.last_cost);
        step_.solve(jacobian, residual_, max(damping, splat<T>(1e-30)),
                    rules_.descends ? tuning::closest_rounds : tuning::root_rounds, goes_on, is_hasty);
        if (poll_.has_happened()) return stop;

        const V full_length = sqrt(dot(step_.change, step_.change, n)),
                share = min(progress.radius / full_length, splat<T>(1));
        V length = full_length * share, foreseen{};
        // The linear model errs by the square of the step.
        const V growth = length / progress.last_length;
        const V error = progress.steps > 0 ? rules_.landing_margin * surprise * growth * growth
                                           : T(tuning::usual_bend) * length * length;
        Mask<T> lands = rules_.predicts ? !retreats : none;
        for (size_t o = 0; o < m; ++o) {
            const V left = fma(share, step_.remaining[o] - residual_[o], residual_[o]);
            lands &= abs(left) + error <= state.slack[o] * model_.weights[o];
            foreseen = fma(left, left, foreseen);
        }
        stop = (stop < 0) & !retreats & !(length > 0) ? none + int(FASTINV_STALLED) : stop;
        progress.steps += stop < 0 ? splat<T>(1) : V{};
        lands &= stop < 0;

        for (size_t i = 0; i < n; ++i) {
            const V onward = fma(step_.change[i] * share, unit_[i], state.point[i]);
            const V back = fma(state.point[i] - state.best[i], splat<T>(tuning::retreat_share), state.best[i]);
            // A step to a bound must end on it exactly, or the next one would not see that it is there.
            const V whole = share < 1 ? splat<T>(not_a_number) : step_.change[i];
            const V next = whole <= step_.low[i] ? state.low[i] : whole >= step_.high[i] ? state.high[i] : onward;
            state.point[i] = clip(retreats ? back : next, state.low[i], state.high[i]);
            state.best[i] = lands ? state.point[i] : state.best[i];
        }
        // The model at the best point foresees about 0.4 of its gain from a quarter of the step.
        progress.foreseen_cost =
            retreats ? fma(progress.foreseen_cost - progress.last_cost, splat<T>(0.4), progress.last_cost) : foreseen;
        progress.last_cost = retreats ? progress.last_cost : cost;
        progress.last_length = retreats ? progress.last_length * T(tuning::retreat_share) : length;
        return lands ? none + int(FASTINV_ROUNDING) : stop;
    }

  private:
    // Sets the radius by how much of the foreseen gain came true, and counts idle steps.
    void adapt(Progress &progress, V cost) const {
        const V foreseen = progress.last_cost - progress.foreseen_cost, gain = (progress.last_cost - cost) / foreseen;
        const V radius = progress.radius, length = progress.last_length;
        const Mask<T> first = progress.steps == 0, trusted = gain > T(tuning::good_gain);
        constexpr T growth = tuning::radius_growth;
        V wider, narrower;
        if (rules_.descends) {
            // At this radius, the damping alone would halve the last step.
            const V biting = length * sqrt(progress.last_cost / (8 * foreseen));
            wider = growth * radius, narrower = gain > T(tuning::poor_gain) ? radius : min(biting, radius / 2);
        } else {
            wider = max(growth * length, radius),
            narrower = gain > 0 ? radius : T(tuning::radius_shrink) * min(growth * length, radius);
        }
        // A target many spreads away needs a step of many units.
        const V opening = rules_.descends ? radius : radius * max(sqrt(cost / T(16 * model_.m)), splat<T>(1));
        progress.radius = first ? opening : trusted ? wider : narrower;

        const Mask<T> fell =
            progress.best_cost < progress.mark * T(rules_.descends ? tuning::closest_progress : tuning::root_progress);
        const Mask<T> was_held_back = trusted & (length > T(0.9) * radius) & (cost == progress.best_cost);
        progress.mark = fell ? progress.best_cost : progress.mark;
        progress.idle = fell ? V{} : was_held_back ? progress.idle : progress.idle + (rules_.is_secant ? T(0.5) : 1);
    }

    // Weighs the Jacobian, drops outputs that lie inside their interval, and sets the step's box.
    // Returns the sum of the squared entries.
    template <class State> V weigh(const State &state, const V *values, V *jacobian, bool units_from_box) const {
        const size_t n = model_.n;
        for (size_t i = 0; i < n; ++i) {
            step_.low[i] = state.low[i] - state.point[i], step_.high[i] = state.high[i] - state.point[i];
            unit_[i] = splat<T>(1);
            if (!units_from_box) continue;
            const V deviation = (state.high[i] - state.low[i]) * T(0.288675);
            unit_[i] = is_finite(deviation) & (deviation > 0) ? deviation : unit_[i];
            step_.low[i] /= unit_[i], step_.high[i] /= unit_[i];
        }
        V size{};
        for (size_t o = 0; o < model_.m && !poll_(n); ++o) {
            const V weight =
                (values[o] > state.aim_low[o]) & (values[o] < state.aim_high[o]) ? V{} : splat(model_.weights[o]);
            V *const row = jacobian + o * n;
            for (size_t i = 0; i < n; ++i) row[i] *= units_from_box ? weight * unit_[i] : weight;
            size += dot(row, row, n);
        }
        return size;
    }

    const Model &model_;
    const RootRules<T> &rules_;
    Step &step_;
    const Poll &poll_;
    V *const residual_, *const unit_;
};

}  // namespace fastinv::FASTINV_ISA
