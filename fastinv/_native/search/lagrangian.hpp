// What a search by gradients minimises, for a column of rows, and when it ends.
//
// The function is weight * cost + |r|^2 / 2, where r is the weighted distance of (values + shift) from the aims. With
// no weight and no shift, that is least squares, for a root or a closest point. With a cost it is the augmented
// Lagrangian, times the weight, and the shifts are the multipliers in the values' units. They are held for a round of
// steps. Then each becomes its own value's distance, and the weight falls unless they changed much less than before.
#pragma once

#include "lbfgs.hpp"
#include "model.hpp"

namespace fastinv::FASTINV_ISA {

// Every field is a vector, so moving a search is moving a lane.
template <class T> struct LagrangianState : Lbfgs<T>::State {
    using V = Vec<T>;

    struct Progress {
        V job;
        V stride, gradient_squares{};  // for momentum.hpp: its first step in each input, and a sum over its steps
        V weight{}, slope{};           // the cost's weight, and the typical length of its weighted gradient
        V squares{}, trial_cost{};     // at the point last evaluated
        V cost = splat<T>(infinity), first_cost = cost;     // at the base, and at the start
        V round_steps{}, last_change = splat<T>(infinity);  // the second is that of the shifts, squared
    };

    static size_t width(size_t m, size_t n) {
        return 7 * n + Lbfgs<T>::width(n) + 5 * m + sizeof(Progress) / sizeof(V);
    }

    LagrangianState(V *column, size_t m, size_t n)
        : Lbfgs<T>::State{column, column + n, column + 2 * n, column + 3 * n, column + 7 * n},
          near(column + 4 * n),
          cost_gradient(near + n),
          velocity(near + 2 * n),
          aim_low(this->memory + Lbfgs<T>::width(n)),
          aim_high(aim_low + m),
          slack(aim_high + m),
          shift(slack + m),
          values(shift + m),
          own(*reinterpret_cast<Progress *>(values + m)) {}

    V *const near, *const cost_gradient;  // the second is at the point last evaluated
    V *const velocity;
    V *const aim_low, *const aim_high, *const slack, *const shift;
    V *const values;  // at the base
    Progress &own;
};

template <class T> class Lagrangian {
    using V = Vec<T>;
    using State = LagrangianState<T>;

  public:
    explicit Lagrangian(const Model<T> &model) : m_(model.m), n_(model.n), weights_(model.weights.begin()) {}

    // Gives the slopes of |r|^2 / 2 by the values.
    void weigh(const State &state, const V *values, V *adjoints) const {
        V squares{};
        for (size_t o = 0; o < m_; ++o) {
            const V residual = weights_[o] * distance(state, values[o] + state.shift[o], o);
            squares = fma(residual, residual, squares);
            adjoints[o] = weights_[o] * residual;
        }
        state.own.squares = squares;
    }

    Mask<T> meets_aims(const State &state, const V *values) const {
        Mask<T> met = Mask<T>{} - 1;
        for (size_t o = 0; o < m_; ++o) met &= abs(distance(state, values[o], o)) <= state.slack[o];
        return met;
    }

    // Of the base's weighted misses, with no shift.
    V squared_misses(const State &state) const {
        return sum_squares([&](size_t o) { return distance(state, state.values[o], o); });
    }

    // Whether what is left of the squares may be the rounding of the values.
    Mask<T> is_at_rounding(const State &state) const {
        // A network's rounding is at most about so many times its dtype's. More sends more misses on to float64.
        constexpr T rounding = 1000 * Format<T>::epsilon;
        const V size = sum_squares([&](size_t o) { return state.values[o]; });
        return ~is_finite(state.progress.value) | (state.progress.value <= rounding * rounding * size);
    }

    // In the `chosen` lanes, whose next trial is their base again. Returns about how far the weighted cost there is
    // from that of a point that meets the aims. Only a round that reached its minimum shows that the weight is too
    // high.
    V end_round(const State &state, Mask<T> chosen, Mask<T> may_lighten) const {
        // The weight falls by the first factor, unless the shifts' squared change fell by the second. A lighter cost
        // needs fewer rounds, and makes each one worse conditioned.
        constexpr T lightening = 0.5, quick_fall = 0.25;
        typename State::Progress &own = state.own;
        V change{}, error{};
        for (size_t o = 0; o < m_; ++o) {
            const V next = distance(state, state.values[o] + state.shift[o], o);
            const V moved = weights_[o] * (next - state.shift[o]);
            change = fma(moved, moved, change);
            error = fma(weights_[o] * next, moved, error);
            state.shift[o] = chosen ? next : state.shift[o];
        }
        const V factor = may_lighten & (change > quick_fall * own.last_change) ? splat(lightening) : splat<T>(1);
        for (size_t o = 0; o < m_; ++o) state.shift[o] *= factor;
        own.weight *= factor;
        own.slope *= factor;
        own.last_change = chosen ? change : own.last_change;
        own.round_steps = chosen ? V{} : own.round_steps;
        state.progress.mark = chosen ? splat<T>(infinity) : state.progress.mark;
        state.progress.value = chosen ? splat<T>(infinity) : state.progress.value;
        assign(chosen, state.base, n_, state.point);
        return abs(error) + change;
    }

  private:
    static V distance(const State &state, V value, size_t o) {
        return value - clip(value, state.aim_low[o], state.aim_high[o]);
    }

    template <class Term> V sum_squares(const Term &term) const {
        V squares{};
        for (size_t o = 0; o < m_; ++o) squares = fma(weights_[o] * term(o), weights_[o] * term(o), squares);
        return squares;
    }

    const size_t m_, n_;
    const T *const weights_;
};

}  // namespace fastinv::FASTINV_ISA
