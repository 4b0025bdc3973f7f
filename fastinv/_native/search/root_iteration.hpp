// One iteration of the solver: Levenberg-Marquardt in a trust region, for a column of attempts.
//
// The residual r is each value's weighted distance from its aim, the cost is |r|^2, and J is the Jacobian of r. A step
// d minimises |r + J d|^2 + damping |d|^2 within the box, and is then cut to the region's radius. The damping is a
// multiple of cost / radius^2. It vanishes with the residual, so the last steps are Gauss-Newton steps and converge
// quadratically. It does not depend on the size of the Jacobian, so saturated units need no special case.
//
// A search for a root keeps its uphill steps. On a ReLU network the cost has narrow, bent valleys. A descent method
// crawls along them, while short Gauss-Newton steps cut across and arrive. A search for the closest point `descends`.
//
// `Step` solves for d, and says how long it is: see linalg/damped_step.hpp and shaped_step.hpp.
//
// The GPU compiles this file too, with a number for a vector and a bool for a mask. Its threads may each hold a share
// of the inputs, so every sum over the inputs is a `dot`.
#pragma once

#include "root_state.hpp"
#include "trust_region.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> struct RootRules {
    // For a search of the whole box, with m values and n inputs.
    FASTINV_INLINE void suit(size_t m, size_t n, bool is_from_nearest) {
        is_careful = is_from_nearest && m >= 4 && n >= 2 * m;
        passes_saved = T(min(m, n));
    }

    uint32_t patience = 0;  // this and the next two are as in fastinv_search
    bool descends = false;
    Mask<T> predicts{};
    T passes_saved = 1;          // by a last step that is not evaluated: one for each direction of the Jacobian
    bool is_careful = false;     // whether inputs are so many that bold steps would only run into their bounds
    bool has_box_units = false;  // whether each input is measured by the width of its row's box
    bool is_broyden = false;     // whether the Jacobians are Broyden's updates
};

template <class T, class Model, class Step, class Poll> class RootIteration {
    using V = Vec<T>;
    using Stops = decltype(Mask<T>{} + 0);
    using Progress = typename RootState<T>::Progress;

  public:
    // `residual` and `unit` are scratch, for each value and each input.
    RootIteration(const Model &model, const RootRules<T> &rules, Step &step, const Poll &poll, V *residual, V *unit)
        : model_(model), rules_(rules), step_(step), poll_(poll), residual_(residual), unit_(unit) {}

    // Takes the values and the Jacobian at the state's point, and moves that point. Returns each lane's fastinv_stop,
    // or -1 where it goes on. A lane that stops has its answer in `best`. FASTINV_ROUNDING means that the answer should
    // meet the target, which only the judge can confirm.
    template <class State>
    FASTINV_INLINE Stops operator()(State &state, Mask<T> is_used, const V *values, V *jacobian) const {
        Progress &progress = state.progress;
        V cost{}, overshoot = splat<T>(-infinity);
        for (size_t o = 0; o < model_.m; ++o) {
            const V miss = values[o] - clip(values[o], state.aim_low[o], state.aim_high[o]);
            overshoot = max(abs(miss) - state.slack[o], overshoot);
            residual_[o] = miss * model_.weights[o];
            cost = fma(residual_[o], residual_[o], cost);
        }
        cost = min(cost, splat<T>(infinity));
        Mask<T> is_met = (overshoot <= 0) & is_finite(cost);
        if (any(is_met)) is_met &= state.is_admissible();
        const Mask<T> is_best = is_met | (cost < progress.best_cost);
        const Mask<T> backtracks = rules_.descends ? !is_best : !is_finite(cost);
        for (size_t i = 0; i < model_.n; ++i) state.best[i] = is_best ? state.point[i] : state.best[i];
        progress.best_cost = min(cost, progress.best_cost);
        adapt_radius(progress, cost);

        const Mask<T> none{}, has_stalled = (progress.idle >= T(rules_.patience)) | !is_finite(progress.best_cost);
        Stops stop = is_met                                  ? none + int(FASTINV_ROUNDING)
                     : has_stalled                           ? none + int(FASTINV_STALLED)
                     : progress.steps >= progress.most_steps ? none + int(FASTINV_MAX_ITER)
                                                             : none - 1;
        const Mask<T> goes_on = (stop < 0) & is_used;
        if (!any(goes_on)) return stop;

        const V size = weigh(state, values, jacobian);
        // While the cost halves at each step, no weak direction is in the way.
        const Mask<T> is_hasty = rules_.descends ? none : (progress.steps == 0) | (2 * cost <= progress.last_cost);
        step_.solve(jacobian, residual_, damping(progress, cost, size),
                    rules_.descends ? TrustRegion::exact_rounds : TrustRegion::quick_rounds, goes_on, is_hasty);
        if (poll_.has_happened()) return stop;

        const V full_length = step_.length(), share = min(progress.radius / full_length, splat<T>(1));
        const V length = full_length * share, error = likely_error(progress, cost, length);
        stop = (stop < 0) & !backtracks & !(length > 0) ? none + int(FASTINV_STALLED) : stop;
        progress.steps += stop < 0 ? splat<T>(1) : V{};

        // A step that should end within tol is handed in at once, since the judge evaluates that point anyway.
        Mask<T> is_last = rules_.predicts & !backtracks & (stop < 0);
        V predicted{};
        for (size_t o = 0; o < model_.m; ++o) {
            const V left = fma(share, step_.remaining[o] - residual_[o], residual_[o]);
            is_last &= abs(left) + error <= state.slack[o] * model_.weights[o];
            predicted = fma(left, left, predicted);
        }
        move(state, share, backtracks);
        if (any(is_last)) is_last &= state.is_admissible();
        for (size_t i = 0; i < model_.n; ++i) state.best[i] = is_last ? state.point[i] : state.best[i];

        // The model's cost is a parabola along the step, with its lowest point near the step's end.
        const V shorter_gain = (progress.last_cost - progress.predicted_cost) * (backtrack * (2 - backtrack));
        progress.predicted_cost = backtracks ? progress.last_cost - shorter_gain : predicted;
        progress.last_cost = backtracks ? progress.last_cost : cost;
        progress.last_length = backtracks ? progress.last_length * backtrack : length;
        return is_last ? none + int(FASTINV_ROUNDING) : stop;
    }

  private:
    // A step that is refused is tried again at this share of its length. Less recovers sooner, and then gains less.
    static constexpr T backtrack = 0.25;

    // `size` is the sum of the Jacobian's squared entries.
    FASTINV_INLINE V damping(const Progress &progress, V cost, V size) const {
        // These multiply cost / radius^2. The first crosses a valley in fewer steps. The second keeps a step within the
        // radius by itself, which a descent needs.
        constexpr T bold = 0.02, careful = 0.25;
        // An attempt that is below this cost after so many steps is held back along a very weak direction, and loses
        // nearly all its damping. Sooner, that would throw it off a root that it was about to reach.
        constexpr T tiny_cost = 1e-8, many_steps = 7;
        const Mask<T> crawls = (progress.steps >= many_steps) & (progress.best_cost < tiny_cost);
        const V factor = rules_.descends ? splat(T(careful))
                         : crawls        ? splat(bold * tiny_cost)
                                         : splat(T(rules_.is_careful ? careful : bold));
        constexpr T rounding = 4 * Format<T>::epsilon * Format<T>::epsilon;
        return max(factor * cost / (progress.radius * progress.radius) + rounding * size, splat<T>(1e-30));
    }

    // Of the linear model, at the end of the next step. It grows with the square of the step's length.
    FASTINV_INLINE V likely_error(const Progress &progress, V cost, V length) const {
        // The curvature is guessed for the first step, and later measured on the last one and given a margin. Larger
        // values hand in fewer points that fail, and evaluate more that would have passed.
        constexpr T usual_curvature = 0.15, margin = 2;
        const V last_error = abs(sqrt(cost) - sqrt(progress.predicted_cost)), growth = length / progress.last_length;
        return progress.steps > 0 ? margin / rules_.passes_saved * last_error * growth * growth
                                  : usual_curvature * length * length;
    }

    // Sets the radius by the last step's gain ratio, and counts idle steps.
    FASTINV_INLINE void adapt_radius(Progress &progress, V cost) const {
        // Faster growth reaches a far root sooner, and overshoots a near one. A search for a root shrinks its region
        // gently, because short steps would keep it in its valley.
        constexpr T growth = 3, gentle_shrinking = 0.85;
        const V predicted = progress.last_cost - progress.predicted_cost;
        const V ratio = (progress.last_cost - cost) / predicted, radius = progress.radius;
        V first = radius, wider, narrower;
        if (rules_.descends) {
            // At this radius, the damping alone would halve the last step.
            const V halving = progress.last_length * sqrt(progress.last_cost / (8 * predicted));
            wider = growth * radius;
            narrower = ratio > T(TrustRegion::poor_ratio) ? radius : min(halving, radius / 2);
        } else {
            // A target that is more than four spreads away needs a first step that is longer in proportion.
            first *= max(sqrt(cost / T(16 * model_.m)), splat<T>(1));
            wider = max(growth * progress.last_length, radius);
            narrower = ratio > 0 ? radius : gentle_shrinking * min(growth * progress.last_length, radius);
        }
        progress.radius = progress.steps == 0 ? first : ratio > T(TrustRegion::good_ratio) ? wider : narrower;

        // A step is idle unless the best cost falls below this share of its mark. A search for a root gives up early
        // in favour of another start, while a descent must go on to the last digits of the distance.
        constexpr T root_progress = 0.7, descent_progress = 0.9999;
        const Mask<T> fell = progress.best_cost < progress.mark * T(rules_.descends ? descent_progress : root_progress);
        progress.mark = fell ? progress.best_cost : progress.mark;
        progress.idle = fell ? V{} : progress.idle + (rules_.is_broyden ? T(0.5) : 1);
    }

    // Weighs the Jacobian, drops outputs that lie inside their interval, and sets the step's box.
    // Returns the sum of the squared entries.
    template <class State> V weigh(const State &state, const V *values, V *jacobian) const {
        const size_t n = model_.n;
        const bool has_box_units = rules_.has_box_units;
        for (size_t i = 0; i < n; ++i) {
            step_.low[i] = state.low[i] - state.point[i];
            step_.high[i] = state.high[i] - state.point[i];
            unit_[i] = splat<T>(1);
            if (!has_box_units) continue;
            unit_[i] = unit_of_box<T>(state.low[i], state.high[i]);
            step_.low[i] /= unit_[i];
            step_.high[i] /= unit_[i];
        }
        V size{};
        for (size_t o = 0; o < model_.m && !poll_(n); ++o) {
            const V weight =
                (values[o] > state.aim_low[o]) & (values[o] < state.aim_high[o]) ? V{} : splat(model_.weights[o]);
            V *const row = jacobian + o * n;
            for (size_t i = 0; i < n; ++i) row[i] *= has_box_units ? weight * unit_[i] : weight;
            size += dot(row, row, n);
        }
        return size;
    }

    // Takes this share of the step, or else goes back toward the best point.
    template <class State> FASTINV_INLINE void move(State &state, V share, Mask<T> backtracks) const {
        for (size_t i = 0; i < model_.n; ++i) {
            const V onward = fma(step_.change[i] * share, unit_[i], state.point[i]);
            const V back = fma(state.point[i] - state.best[i], splat<T>(backtrack), state.best[i]);
            // A step to a bound must end on it exactly, or the next one would not see that it is there.
            const V whole = share < 1 ? splat<T>(not_a_number) : step_.change[i];
            const V next = whole <= step_.low[i] ? state.low[i] : whole >= step_.high[i] ? state.high[i] : onward;
            state.point[i] = clip(backtracks ? back : next, state.low[i], state.high[i]);
        }
    }

    const Model &model_;
    const RootRules<T> &rules_;
    Step &step_;
    const Poll &poll_;
    V *const residual_, *const unit_;
};

}  // namespace fastinv::FASTINV_ISA
