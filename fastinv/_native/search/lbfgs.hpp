// Projected L-BFGS within a box, for a column of searches. It needs only values and gradients.
//
// An input is held if it lies on a bound that its gradient pushes it against. On the others, the step is -H g. H is the
// inverse curvature that BFGS builds from scale * P and the last few pairs (s, y) of a step and the change in the
// gradient along it. P is the preconditioner, or else the identity, and scale = s'y / y'Py for the newest pair. The
// pairs are cut down to the inputs that are free now, so H stays positive as the held ones change.
//
// There is no line search, since that would leave the other lanes idle. Each sweep evaluates one trial, which becomes
// the base if its value is lower. One that fails halves the next step, and its pair still corrects H.
#pragma once

#include "../graph/dense.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Lbfgs {
    using V = Vec<T>;

  public:
    struct Progress {
        V value = splat<T>(infinity);  // at the base. Where this is infinite, the next trial is kept at any value.
        V share = splat<T>(1), scale{};
        Mask<T> is_curved{};     // along the last step
        V mark = value, idle{};  // `idle` steps have passed since the value fell clearly below `mark`
    };

    // Of `memory`.
    static size_t width(size_t n) { return sizeof(Progress) / sizeof(V) + (1 + 2 * n_pairs) * n; }

    struct State {
        V *const point, *const base, *const low, *const high, *const memory;
        Progress &progress = *reinterpret_cast<Progress *>(memory);
        V *const gradient = memory + sizeof(Progress) / sizeof(V);  // at the base; the pairs follow it
    };

    // The preconditioner may be null.
    Lbfgs(size_t n, const Dense<T> *preconditioner, Arena &arena)
        : n_(n),
          preconditioner_(preconditioner),
          free_(arena.take<V>(n)),
          work_(arena, 2, n),
          preconditioned_(preconditioner ? Columns<T>(arena, 2, n) : work_) {}

    // From the state's point.
    void begin(const State &state) const {
        state.progress = {};
        for (size_t i = 0; i < n_; ++i) {
            state.base[i] = state.point[i] = clip(state.point[i], state.low[i], state.high[i]);
            state.gradient[i] = V{};
        }
    }

    // Takes the value and the gradient at the state's point. Returns the lanes in which that becomes the base, as it
    // does at any value where it `is_wanted`. All lanes begin with sweep 0.
    Mask<T> accept(const State &state, size_t sweep, V value, const V *gradient, Mask<T> is_wanted = Mask<T>{}) const {
        Progress &progress = state.progress;
        const Mask<T> is_sound = is_finite(value) & all_finite(gradient, n_);
        const Mask<T> moves = is_wanted | (is_sound & (value < progress.value));
        const Mask<T> is_pair = is_sound & is_finite(progress.value);
        V *const s = pair(state, sweep), *const y = s + n_;
        for (size_t i = 0; i < n_; ++i) {
            s[i] = is_pair ? state.point[i] - state.base[i] : V{};
            y[i] = is_pair ? gradient[i] - state.gradient[i] : V{};
            state.base[i] = moves ? state.point[i] : state.base[i];
            state.gradient[i] = moves ? gradient[i] : state.gradient[i];
        }
        progress.share = moves ? min(2 * progress.share, splat<T>(1)) : progress.share / 2;
        progress.scale *= moves & is_pair ? splat(growth) : splat<T>(1);
        progress.value = moves ? value : progress.value;
        return moves;
    }

    // Sets the next trial, and returns the length of the gradient in the free inputs. The first step is that which
    // would gain `first_gain` on a parabola. The first `count` lanes are in use.
    V propose(const State &state, size_t sweep, size_t count, V first_gain) const {
        Progress &progress = state.progress;
        V *const q = work_[0], *const newest = pair(state, sweep), *const change = work_[1];
        for (size_t i = 0; i < n_; ++i) {
            const V g = state.gradient[i], room = g > 0 ? state.base[i] - state.low[i] : state.high[i] - state.base[i];
            free_[i] = room > 0 ? splat<T>(1) : V{};
            q[i] = free_[i] * g;
            change[i] = free_[i] * newest[n_ + i];
        }
        const V slope = sqrt(dot(q, q, n_));
        const size_t n_known = min(sweep, n_pairs);
        V per_curvature[n_pairs], along[n_pairs];
        for (size_t age = 0; age < n_known; ++age) {
            const V *const s = pair(state, sweep - age), *const y = s + n_;
            const V curvature = free_dot(s, y);
            per_curvature[age] = curvature > Format<T>::smallest ? 1 / curvature : V{};
            along[age] = per_curvature[age] * dot(s, q, n_);
            for (size_t i = 0; i < n_; ++i) q[i] = fma(-along[age] * free_[i], y[i], q[i]);
        }

        precondition(count);
        V *const step = preconditioned_[0];
        const V learnt = dot(newest, change, n_) / dot(change, preconditioned_[1], n_);
        const V longest = longest_step * sqrt(max(dot(state.base, state.base, n_), splat(T(n_))));
        const V most = longest / sqrt(free_dot(step, step));
        const V guessed = progress.scale > 0 ? progress.scale : 2 * first_gain / dot(q, step, n_);
        progress.is_curved = (learnt > 0) & is_finite(learnt);
        const V scale = progress.is_curved ? learnt : min(guessed, most);
        progress.scale = is_finite(scale) ? scale : V{};
        for (size_t i = 0; i < n_; ++i) step[i] *= progress.scale * free_[i];
        for (size_t age = n_known; age-- > 0;) {
            const V *const s = pair(state, sweep - age), *const y = s + n_;
            const V factor = along[age] - per_curvature[age] * dot(y, step, n_);
            for (size_t i = 0; i < n_; ++i) step[i] = fma(factor * free_[i], s[i], step[i]);
        }

        const V length = sqrt(dot(step, step, n_)), share = -progress.share * min(longest / length, splat<T>(1));
        const Mask<T> has_step = is_finite(length);
        for (size_t i = 0; i < n_; ++i)
            state.point[i] = clip(fma(share, has_step ? step[i] : V{}, state.base[i]), state.low[i], state.high[i]);
        return slope;
    }

    // Counts a step. Returns the lanes whose value has not fallen by `least_gain` in `patience` of them.
    static Mask<T> has_stalled(const State &state, V least_gain, uint32_t patience) {
        Progress &progress = state.progress;
        const Mask<T> fell = progress.value < progress.mark - least_gain;
        progress.mark = fell ? progress.value : progress.mark;
        progress.idle = fell ? V{} : progress.idle + 1;
        return progress.idle >= T(patience);
    }

  private:
    // More pairs save a few steps on an ill-conditioned network, and each costs six operations for every input.
    static constexpr size_t n_pairs = 8;
    // In deviations of each input, or in its own size if it lies far out. Longer steps reach a corner sooner, and
    // saturate more units.
    static constexpr T longest_step = 1;
    // Of the scale, after a good step that showed no curvature. More crosses a flat stretch sooner, and overshoots it.
    static constexpr T growth = 3;

    V *pair(const State &state, size_t sweep) const { return state.gradient + (1 + 2 * (sweep % n_pairs)) * n_; }

    V free_dot(const V *a, const V *b) const {
        V sums[2] = {};
        for (size_t i = 0; i + 1 < n_; i += 2)
            for (size_t k = 0; k < 2; ++k) sums[k] = fma(a[i + k] * free_[i + k], b[i + k], sums[k]);
        return sums[0] + sums[1] + (n_ % 2 ? a[n_ - 1] * free_[n_ - 1] * b[n_ - 1] : V{});
    }

    // Both columns in one pass over the matrix, unless so few lanes are in use that they have a quicker way.
    void precondition(size_t count) const {
        if (!preconditioner_) return;
        if (4 * count > lanes<T>) return preconditioner_->apply(work_, 2 * lanes<T>, preconditioned_);
        for (size_t c = 0; c < 2; ++c) preconditioner_->apply({work_[c], n_}, count, {preconditioned_[c], n_});
    }

    const size_t n_;
    const Dense<T> *const preconditioner_;
    V *const free_;
    const Columns<T> work_, preconditioned_;
};

}  // namespace fastinv::FASTINV_ISA
