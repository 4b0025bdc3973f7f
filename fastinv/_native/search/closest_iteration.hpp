// One iteration toward the closest point to a target that is out of reach, for a column of attempts.
//
// Half the cost |r|^2 has the Hessian J'J + S, where S is the sum of each residual times its own Hessian. Gauss-Newton
// leaves S out, which is right only near a root. Here S is all the curvature along the boundary of what the network
// reaches, and at a ReLU's kink it is infinite. So a structured secant method learns it, as in NL2SOL: over a step s,
// S s is about (J_after - J_before)' r. The update is BFGS, which also finds its way along kinks. A step that is
// refused has taught it where one lies, and the next one sets out from the best point again.
//
// The GPU compiles this file too, with a number for a vector and a bool for a mask.
#pragma once

#include "../linalg/box_cholesky.hpp"
#include "root_state.hpp"
#include "trust_region.hpp"

namespace fastinv::FASTINV_ISA {

template <class T, class Model> class ClosestIteration {
    using V = Vec<T>;
    using Stops = decltype(Mask<T>{} + 0);
    using Progress = typename RootState<T>::Progress;

  public:
    // An attempt keeps its best point's values and Jacobian, and S. Beyond this, S costs more than it saves.
    static constexpr bool suits(size_t m, size_t n) { return n <= 32 && m * n <= 4096; }
    static constexpr size_t width(size_t m, size_t n) { return 1 + m * (1 + n) + n * n; }
    // The vectors that it takes from an arena.
    static constexpr size_t scratch_width(size_t n) { return BoxCholesky<T>::width(n) + n * (n + 5); }

    // The cost to beat, which the caller sets for each attempt. One that falls too slowly for that is given up.
    static V &rival(V *memory) { return *memory; }
    static V *best_values(V *memory) { return memory + 1; }

    // An attempt ends once it gains less than the share `precision` of its cost. Without one, this takes no memory.
    FASTINV_INLINE ClosestIteration(const Model &model, double precision, uint32_t patience, bool has_box_units,
                                    Arena &arena)
        : model_(model),
          m_(model.m),
          n_(precision ? model.n : 0),
          precision_(T(precision)),
          patience_(T(patience)),
          has_box_units_(has_box_units),
          step_(n_, arena),
          hessian_(arena.take<V>(n_ * n_)),
          gradient_(arena.take<V>(n_)),
          move_(arena.take<V>(n_)),
          met_(arena.take<V>(n_)),
          expected_(arena.take<V>(n_)),
          per_unit_(arena.take<V>(n_)) {}

    // As RootIteration. `memory` is the attempt's own.
    template <class State>
    Stops operator()(State &state, Mask<T> is_used, const V *values, const V *jacobian, V *memory) const {
        Progress &progress = state.progress;
        V *const at_best = best_values(memory), *const curvature = at_best + m_ * (1 + n_);
        V cost{}, overshoot = splat<T>(-infinity);
        for (size_t o = 0; o < m_; ++o) {
            const V miss = miss_of(state, values, o), residual = miss * model_.weights[o];
            overshoot = max(abs(miss) - state.slack[o], overshoot);
            cost = fma(residual, residual, cost);
        }
        cost = min(cost, splat<T>(infinity));
        const Mask<T> is_met = (overshoot <= 0) & is_finite(cost), is_best = is_met | (cost < progress.best_cost);
        for (size_t i = 0; i < n_; ++i)
            per_unit_[i] = has_box_units_ ? 1 / unit_of_box<T>(state.low[i], state.high[i]) : splat<T>(1);

        // All attempts of a round begin in the same sweep, so the first lane speaks for all.
        if (*reinterpret_cast<const T *>(&progress.steps) == 0) {
            begin(progress, cost, curvature);
            copy(values, m_, at_best);
            copy(jacobian, m_ * n_, at_best + m_);
        } else {
            learn(state, cost, is_best, values, jacobian, at_best, curvature);
            assign(is_best, values, m_, at_best);
            assign(is_best, jacobian, m_ * n_, at_best + m_);
        }
        assign(is_best, state.point, n_, state.best);
        progress.best_cost = min(cost, progress.best_cost);
        const V worthwhile =
            max(precision_ * progress.best_cost, least_share_of_gap * (progress.best_cost - rival(memory)));
        const Mask<T> fell = progress.best_cost < progress.mark - worthwhile;
        progress.mark = fell ? progress.best_cost : progress.mark;
        progress.idle = fell ? V{} : progress.idle + 1;

        const Mask<T> none{}, has_stalled = (progress.idle >= patience_) | !is_finite(progress.best_cost);
        const Stops stop = is_met                                  ? none + int(FASTINV_ROUNDING)
                           : has_stalled                           ? none + int(FASTINV_STALLED)
                           : progress.steps >= progress.most_steps ? none + int(FASTINV_MAX_ITER)
                                                                   : none - 1;
        const Mask<T> goes_on = (stop < 0) & is_used;
        if (!any(goes_on)) return stop;
        const V gain = take_step(state, goes_on, at_best, curvature);
        const Mask<T> is_over = goes_on & !(abs(gain) > least_promise * worthwhile);
        progress.steps += goes_on & !is_over ? splat<T>(1) : V{};
        return is_over ? none + int(FASTINV_STALLED) : stop;
    }

  private:
    // A step is idle unless it closes this share of the gap to the rival. More gives up sooner on a slow, deep valley.
    static constexpr T least_share_of_gap = 0.2;
    // A step is not even tried if its model promises less than this share of a worthwhile gain.
    static constexpr T least_promise = 0.3;

    template <class State> V miss_of(const State &state, const V *values, size_t o) const {
        return values[o] - clip(values[o], state.aim_low[o], state.aim_high[o]);
    }

    // S begins as the damping of Levenberg-Marquardt that keeps a step within the radius.
    void begin(const Progress &progress, V cost, V *curvature) const {
        const V damping = cost / (4 * progress.radius * progress.radius);
        for (size_t i = 0; i < n_; ++i)
            for (size_t j = 0; j < n_; ++j)
                curvature[i * n_ + j] = i == j ? damping * per_unit_[i] * per_unit_[i] : V{};
    }

    // Updates S and the radius from the step that led to `values`.
    template <class State>
    void learn(State &state, V cost, Mask<T> is_best, const V *values, const V *jacobian, const V *at_best,
               V *curvature) const {
        Progress &progress = state.progress;
        for (size_t i = 0; i < n_; ++i) {
            move_[i] = state.point[i] - state.best[i];
            met_[i] = V{};
        }
        for (size_t o = 0; o < m_; ++o) {
            const V miss = is_best ? miss_of(state, values, o) : miss_of(state, at_best, o);
            const V pull = miss * (model_.weights[o] * model_.weights[o]);
            for (size_t i = 0, at = o * n_; i < n_; ++i, ++at)
                met_[i] = fma(pull, jacobian[at] - at_best[m_ + at], met_[i]);
        }
        for (size_t i = 0; i < n_; ++i) expected_[i] = dot(curvature + i * n_, move_, n_);
        const V met = dot(met_, move_, n_), whole = dot(expected_, move_, n_);
        const Mask<T> teaches = is_finite(cost) & is_finite(met) & (whole > T(1e-30));

        // S shrinks with the cost, as a damping would, so that the last steps to a root are Gauss-Newton steps.
        const V size = is_best & teaches ? cost / progress.best_cost : splat<T>(1), expected = size * whole;
        // Powell's damping keeps S positive: a step leaves at least this share of its own curvature.
        constexpr T kept = 0.2;
        const V blend = met < kept * expected ? (1 - kept) * expected / (expected - met) : splat<T>(1);
        const V per_met = 1 / sqrt(max(met, kept * expected)), per_expected = sqrt(size / whole);
        const Mask<T> updates = teaches & is_finite(per_met);
        for (size_t i = 0; i < n_; ++i) {
            met_[i] = updates ? fma(blend, met_[i], (1 - blend) * size * expected_[i]) * per_met : V{};
            expected_[i] = updates ? expected_[i] * per_expected : V{};
        }
        for (size_t i = 0; i < n_; ++i)
            for (size_t j = 0; j < n_; ++j) {
                V &entry = curvature[i * n_ + j];
                entry = fma(met_[i], met_[j], fma(-expected_[i], expected_[j], size * entry));
            }

        // After a refused step that has added curvature, the model itself holds the next one back.
        const V growth = is_best ? splat<T>(3) : updates & (met > expected) ? splat<T>(0.5) : splat<T>(0.25);
        progress.radius = max(growth * progress.last_length, is_best ? progress.radius : V{});
    }

    // Moves the point on from the best one. Returns the fall in cost that the model predicts.
    template <class State> V take_step(State &state, Mask<T> wanted, const V *at_best, const V *curvature) const {
        for (size_t i = 0; i < n_; ++i) {
            copy(curvature + i * n_, i + 1, hessian_ + i * n_);
            gradient_[i] = V{};
            step_.low[i] = state.low[i] - state.best[i];
            step_.high[i] = state.high[i] - state.best[i];
        }
        for (size_t o = 0; o < m_; ++o) {
            const Mask<T> is_inside = (at_best[o] > state.aim_low[o]) & (at_best[o] < state.aim_high[o]);
            const V weight = is_inside ? V{} : splat(model_.weights[o] * model_.weights[o]);
            const V *const slopes = at_best + m_ + o * n_;
            add_multiple(weight * miss_of(state, at_best, o), slopes, n_, gradient_);
            for (size_t i = 0; i < n_; ++i) add_multiple(weight * slopes[i], slopes, i + 1, hessian_ + i * n_);
        }
        step_.solve(hessian_, gradient_, TrustRegion::exact_rounds, wanted);

        V squares{}, bend{};
        for (size_t i = 0; i < n_; ++i) {
            const V change = step_.change[i], *const row = hessian_ + i * n_;
            squares = fma(change * per_unit_[i], change * per_unit_[i], squares);
            bend = fma(change, fma(row[i], change, 2 * dot(row, step_.change, i)), bend);
        }
        Progress &progress = state.progress;
        const V length = sqrt(squares), share = min(progress.radius / length, splat<T>(1));
        for (size_t i = 0; i < n_; ++i) {
            // A step to a bound must end on it exactly, or the next one would not see that it is there.
            const V whole = share < 1 ? splat<T>(not_a_number) : step_.change[i];
            const V onward = clip(fma(step_.change[i], share, state.best[i]), state.low[i], state.high[i]);
            state.point[i] = whole <= step_.low[i] ? state.low[i] : whole >= step_.high[i] ? state.high[i] : onward;
        }
        progress.last_length = share * length;
        return -share * fma(share, bend, 2 * dot(gradient_, step_.change, n_));
    }

    const Model &model_;
    const size_t m_, n_;
    const T precision_, patience_;
    const bool has_box_units_;
    const BoxCholesky<T> step_;
    V *const hessian_, *const gradient_, *const move_, *const met_, *const expected_, *const per_unit_;
};

}  // namespace fastinv::FASTINV_ISA
