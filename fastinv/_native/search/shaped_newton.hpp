// One Newton iteration along the data, for a column of attempts: judge the point just evaluated, then step or stop.
//
// The solver's own search takes over from a row that fails here, so an attempt gives up early.
#pragma once

#include "../tuning.hpp"
#include "model.hpp"
#include "shaped_step.hpp"

namespace fastinv::FASTINV_ISA {

// Every field is a vector, so moving an attempt is moving a lane.
template <class T> struct ShapedState {
    using V = Vec<T>;

    struct Progress {
        V job, patch, steps;
        V is_as_given;  // 1 while the point is an x0 that need not keep the relations
        V predicts;     // 1 if a step that should land within tol is handed in unseen
        V mark, idle;   // `idle` steps since the cost fell well below `mark`
        V last_cost, foreseen_cost, last_length, radius;
        V reach;  // the length that the attempt may still travel
    };

    static size_t width(size_t m, size_t n, bool own_box) {
        return sizeof(Progress) / sizeof(V) + 3 * m + (own_box ? 3 : 1) * n;
    }

    // `shared_box` is null where each attempt has its own.
    ShapedState(V *column, size_t m, size_t n, V *shared_box)
        : point(column),
          aim_low(point + n),
          aim_high(aim_low + m),
          slack(aim_high + m),
          progress(*reinterpret_cast<Progress *>(slack + m)),
          low(shared_box ? shared_box : reinterpret_cast<V *>(&progress + 1)),
          high(low + n) {}

    V *const point, *const aim_low, *const aim_high, *const slack;
    Progress &progress;
    V *const low, *const high;
};

template <class T> class ShapedNewton {
    using V = Vec<T>;
    using Progress = typename ShapedState<T>::Progress;

  public:
    // How an attempt ended: at a point that meets the aim, at one that should, or at none.
    static constexpr int met = FASTINV_MET, landed = FASTINV_ROUNDING, failed = FASTINV_STALLED;

    ShapedNewton(const Model<T> &model, const DataShape<T> &shape, const fastinv_search &search, Arena &arena)
        : model_(model),
          shape_(shape),
          search_(search),
          step_(shape, model.m, search.in_span, arena),
          residual_(arena.take<V>(model.m)) {}

    // Returns how each lane's attempt ended, or -1 where it goes on. The first `count` lanes are in use.
    Mask<T> operator()(const ShapedState<T> &state, size_t count, V *values) {
        const size_t m = model_.m, n = model_.n;
        Progress &progress = state.progress;
        V *const jacobian = values + m;

        V cost{}, overshoot = splat<T>(-infinity);
        for (size_t o = 0; o < m; ++o) {
            const V miss = values[o] - clip(values[o], state.aim_low[o], state.aim_high[o]);
            overshoot = max(abs(miss) - state.slack[o], overshoot);
            residual_[o] = miss * model_.weights[o];
            cost = fma(residual_[o], residual_[o], cost);
        }
        Mask<T> is_met = (overshoot <= 0) & is_finite(cost);
        if (any(is_met)) is_met &= (progress.is_as_given > 0) | shape_.keeps_relations(state.point);
        const V surprise = abs(sqrt(cost) - sqrt(progress.foreseen_cost));
        adapt(progress, cost);
        const Mask<T> none{}, gives_up = (progress.steps >= T(search_.max_iter)) |
                                         (progress.idle >= T(search_.patience)) | ~is_finite(cost);
        const Mask<T> stop = is_met ? none + met : gives_up ? none + failed : none - 1;
        const Mask<T> goes_on = (stop < 0) & first_lanes<T>(count);
        if (!any(goes_on)) return stop;

        const V size = weigh(state, values, jacobian);
        constexpr T noise = 4 * Format<T>::epsilon * Format<T>::epsilon;
        const V damping = T(tuning::root_caution) * cost / (progress.radius * progress.radius) + noise * size;
        step_.use_patches(progress.patch), step_.begin_at(state.point, state.low, state.high);
        const V full_length = step_.solve(jacobian, residual_, size, max(damping, splat<T>(1e-20)), goes_on);
        const V share = full_length > progress.radius ? progress.radius / full_length : splat<T>(1);
        const V length = full_length * share, growth = length / progress.last_length;

        // The linear model errs by the square of the step.
        const V error = progress.steps > 0 ? T(tuning::landing_margin) * surprise * growth * growth
                                           : T(tuning::usual_bend) * length * length;
        Mask<T> lands = goes_on & (progress.predicts > 0);
        V foreseen{};
        for (size_t o = 0; o < m; ++o) {
            const V left = fma(share, dot(jacobian + o * n, step_.change, n), residual_[o]);
            lands &= abs(left) + error <= state.slack[o] * model_.weights[o];
            foreseen = fma(left, left, foreseen);
        }
        for (size_t i = 0; i < n; ++i) {
            // A step to a bound must end on it exactly, or the next one would not see that it is there.
            const V move = step_.change[i] * share, onward = clip(state.point[i] + move, state.low[i], state.high[i]);
            const V next = move <= step_.low[i] ? state.low[i] : move >= step_.high[i] ? state.high[i] : onward;
            state.point[i] = goes_on ? next : state.point[i];
        }
        if (any(lands)) lands &= shape_.keeps_relations(state.point);
        progress.steps += goes_on ? splat<T>(1) : V{};
        progress.is_as_given = V{}, progress.reach -= length;
        progress.last_cost = cost, progress.foreseen_cost = foreseen, progress.last_length = length;
        const Mask<T> is_lost = goes_on & ~((progress.reach >= 0) & (length > 0));
        return is_lost ? none + failed : lands ? none + landed : stop;
    }

    bool is_secant = false;  // whether the Jacobians that it is given are only updates

  private:
    // Sets the radius by how much of the foreseen gain came true, and counts idle steps.
    void adapt(Progress &progress, V cost) const {
        const V gain = (progress.last_cost - cost) / (progress.last_cost - progress.foreseen_cost);
        const V radius = progress.radius, length = progress.last_length;
        const Mask<T> is_trusted = gain > T(tuning::good_gain), was_held_back = is_trusted & (length > radius / 2);
        const V adapted = is_trusted ? max(T(tuning::radius_growth) * length, radius) : gain > 0 ? radius : length / 2;
        // A step that only restored the relations says nothing of the model.
        progress.radius = (progress.steps > 0) & (progress.foreseen_cost < progress.last_cost) ? adapted : radius;
        const Mask<T> fell = cost < progress.mark * T(tuning::root_progress);
        progress.mark = fell ? cost : progress.mark;
        progress.idle = fell ? V{} : was_held_back ? progress.idle : progress.idle + (is_secant ? T(0.5) : 1);
    }

    // Weighs the Jacobian, and drops outputs that lie inside their interval. Returns the sum of the squared entries.
    V weigh(const ShapedState<T> &state, const V *values, V *jacobian) const {
        V size{};
        for (size_t o = 0, n = model_.n; o < model_.m; ++o) {
            const Mask<T> is_inside = (values[o] > state.aim_low[o]) & (values[o] < state.aim_high[o]);
            const V weight = is_inside ? V{} : splat(model_.weights[o]);
            V *const row = jacobian + o * n;
            for (size_t i = 0; i < n; ++i) row[i] *= weight;
            size += dot(row, row, n);
        }
        return size;
    }

    const Model<T> &model_;
    const DataShape<T> &shape_;
    const fastinv_search &search_;
    ShapedStep<T> step_;
    V *const residual_;
};

}  // namespace fastinv::FASTINV_ISA
