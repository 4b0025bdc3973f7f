// Runs of L-BFGS in one dtype, with one run in each lane. Job k starts from the point in slot k of the candidates, and
// leaves its end there.
#pragma once

#include "../search/cost.hpp"
#include "../search/dive.hpp"
#include "../search/gradient_evaluator.hpp"
#include "../search/lagrangian.hpp"
#include "../search/lane_loop.hpp"
#include "../search/momentum.hpp"
#include "aims.hpp"
#include "candidates.hpp"

namespace fastinv::FASTINV_ISA {

struct GradientJob {
    size_t row;
    double stride = 0;  // of an opening by momentum, in deviations
    uint32_t steps = 0;
    // Without a cost, FASTINV_ROUNDING means that only the judge, or else float64, can tell more.
    fastinv_stop stop = FASTINV_TIME_LIMIT;
    double first_cost = infinity, cost = infinity;
    double squares = infinity;  // of its misses; zero if it meets the aims
};

template <class T> class GradientRuns {
    using V = Vec<T>;
    using Lanes = Mask<T>;
    using State = LagrangianState<T>;

  public:
    // The preconditioner may be empty, and the cost null.
    GradientRuns(const Model<T> &model, const Dense<T> &preconditioner, const Cost *cost, const Rows &rows,
                 const Candidates &slots, size_t capacity, Arena &arena)
        : model_(model),
          cost_(cost),
          rows_(rows),
          slots_(slots),
          m_(model.m),
          n_(model.n),
          loop_(model, capacity, State::width(m_, n_), arena),
          lbfgs_(n_, preconditioner.n_in ? &preconditioner : nullptr, arena),
          lagrangian_(model),
          dive_(model, arena),
          scratch_(arena.take<V>(n_)),
          asked_(arena.take<double>(cost ? lanes<T> * (2 * n_ + 1) : 0)) {}

    // Unless it `lowers_cost`, a run only meets the aims, and notes the cost where it ends.
    void run(GradientJob *jobs, size_t n_jobs, const fastinv_search &search, bool lowers_cost = false) {
        jobs_ = jobs;
        search_ = &search;
        lowers_cost_ = lowers_cost;
        n_sweeps_ = 0;
        const bool is_rough_extreme =
            lowers_cost && cost_->kind == FASTINV_COST_OUTPUT && cost_->surface != FASTINV_SMOOTH;
        const bool explores = search.n_attempts > 1 && !search.steps && search.max_iter > Momentum<T>::n_steps;
        n_opening_ = is_rough_extreme && explores ? Momentum<T>::n_steps : 0;
        loop_.run(n_jobs, *this);
    }

    bool begin(size_t first, size_t count, V *) {
        const State state = column(first);
        const auto row_of = [&](size_t lane) { return jobs_[first + lane].row; };
        load_aims(model_, rows_, count, row_of, T(search_->dead_zone), state);
        load_box(model_, rows_, count, row_of, state.low, state.high);
        for (size_t i = 0; i < n_; ++i) {
            state.point[i] =
                fill_lanes<T>(count, [&](size_t k) { return model_.standard(slots_.point(first + k)[i], i); });
            if (cost_) state.near[i] = fill_lanes<T>(count, [&](size_t k) { return near(row_of(k), i); });
        }
        for (size_t o = 0; o < m_; ++o) state.shift[o] = state.values[o] = V{};
        lbfgs_.begin(state);
        state.own = {lane_numbers<T>() + T(int(first)),
                     fill_lanes<T>(count, [&](size_t k) { return jobs_[first + k].stride; })};
        return false;
    }

    bool prepare(size_t) { return ++n_sweeps_; }

    void weigh(size_t first, size_t count, const V *values, V *adjoints) const {
        const State state = column(first);
        lagrangian_.weigh(state, values, adjoints);
        if (!cost_) return;
        const V cost = find_cost(state, count, values), floor = splat(T(cost_->floor));
        state.own.trial_cost = max(floor, cost);
        if (lowers_cost_ && n_sweeps_ == 1) weigh_cost(state);
        if (cost_->kind == FASTINV_COST_OUTPUT)
            adjoints[cost_->output] += cost > floor ? T(cost_->sign) * state.own.weight : V{};
    }

    Lanes advance(size_t first, size_t count, V *values) const {
        const State state = column(first);
        typename State::Progress &own = state.own;
        const bool is_opening = n_sweeps_ <= n_opening_;
        const size_t sweep = is_opening ? 0 : n_sweeps_ - 1 - n_opening_;
        V *const gradient = values + m_;
        if (lowers_cost_) add_multiple(own.weight, state.cost_gradient, n_, gradient);
        const V value = own.squares / 2 + (lowers_cost_ ? own.weight * own.trial_cost : V{});
        const Lanes is_met = lowers_cost_ || search_->steps ? Lanes{} : lagrangian_.meets_aims(state, values);
        // A point of the opening is kept at any value, and so is its end.
        if (!sweep) state.progress.value = splat<T>(infinity);
        const Lanes moves = lbfgs_.accept(state, sweep, value, gradient, is_met);
        assign(moves, values, m_, state.values);
        own.cost = moves ? own.trial_cost : own.cost;
        if (is_opening) {
            Momentum<T>::step(state, n_, n_sweeps_ - 1);
            return stop(goes_on);
        }
        if (!any(~is_met & first_lanes<T>(count))) return stop(FASTINV_ROUNDING);
        const V slope = lbfgs_.propose(state, sweep, count, lowers_cost_ ? splat<T>(infinity) : value);
        const Lanes stops = search_->steps ? end_of_dive(state, count)
                            : lowers_cost_ ? end_of_descent(state, slope)
                            : is_met       ? stop(FASTINV_ROUNDING)
                                           : end_of_squares(state, slope);
        return (stops < 0) & (Lanes{} - (n_sweeps_ > search_->max_iter)) ? stop(FASTINV_MAX_ITER) : stops;
    }

    void retire(size_t first, unsigned stopped, Lanes stops) const {
        if (!stopped) return;
        const State state = column(first);
        const V squares = lagrangian_.meets_aims(state, state.values) ? V{} : lagrangian_.squared_misses(state);
        each_lane(stopped, [&](size_t lane) {
            const size_t slot = size_t(state.own.job[lane]);
            GradientJob &job = jobs_[slot];
            job.steps += uint32_t(max<size_t>(n_sweeps_, 1) - 1);
            job.stop = fastinv_stop(stops[lane]);
            if (!(state.own.cost[lane] < infinity)) return;
            job.cost = state.own.cost[lane];
            job.squares = squares[lane];
            if (lowers_cost_) job.first_cost = state.own.first_cost[lane];
            for (size_t i = 0; i < n_; ++i) {
                // An input that did not move, or ends on `near` or on a bound, comes back bit for bit.
                double &x = slots_.point(slot)[i];
                const T u = state.base[i][lane];
                if (u != model_.standard(x, i))
                    x = cost_ && u == near(job.row, i) ? rows_.near(job.row, i) : user(u, job.row, i);
            }
        });
    }

  private:
    static Lanes stop(int reason) { return Lanes{} + reason; }
    static constexpr int goes_on = -1;

    State column(size_t first) const { return {loop_.state[first / lanes<T>], m_, n_}; }
    T near(size_t row, size_t i) const { return model_.standard(rows_.near(row, i), i); }

    double user(T u, size_t row, size_t i) const {
        const double low = rows_.low(row)[i], high = rows_.high(row)[i];
        return clamp(model_.to_user(u, model_.standard(low, i), model_.standard(high, i), i), low, high);
    }

    // At the state's point. Fills the part of its gradient that does not pass through the network.
    V find_cost(const State &state, size_t count, const V *values) const {
        V *const gradient = state.cost_gradient;
        if (cost_->kind == FASTINV_COST_CALLBACK) return ask_caller(state, count);
        if (cost_->kind == FASTINV_COST_OUTPUT) {
            for (size_t i = 0; i < n_; ++i) gradient[i] = V{};
            return T(cost_->sign) * values[cost_->output];
        }
        return cost_->evaluate<V>(state.point, state.near, values, nullptr, gradient, scratch_);
    }

    V ask_caller(const State &state, size_t count) const {
        double *const gradients = asked_ + lanes<T> * n_, *const costs = gradients + lanes<T> * n_;
        for (size_t lane = 0; lane < count; ++lane)
            for (size_t i = 0, row = jobs_[size_t(state.own.job[lane])].row; i < n_; ++i)
                asked_[lane * n_ + i] = user(state.point[i][lane], row, i);
        // A failure stops the run, whose loop then keeps nothing of this sweep.
        if (rows_.batch.cost(rows_.batch.context, count, asked_, costs, gradients)) return V{};
        load_column<T>(gradients, count, n_, state.cost_gradient);
        for (size_t i = 0; i < n_; ++i) state.cost_gradient[i] *= T(model_.units.scale[i]);
        return fill_lanes<T>(count, [&](size_t lane) { return costs[lane]; });
    }

    // A weighted value has slopes of about length 1. Against those, the cost gets a small curvature: its own, or that
    // which would stop it one deviation away in each input.
    void weigh_cost(const State &state) const {
        // More keeps the first rounds better conditioned, and lets them stray further from the aims.
        constexpr T distance_curvature = 0.03, other_curvature = 0.02;
        typename State::Progress &own = state.own;
        V slope = sqrt(dot(state.cost_gradient, state.cost_gradient, n_));
        if (cost_->kind == FASTINV_COST_OUTPUT) slope = splat(1 / model_.weights[cost_->output]);
        double curvature = 0;
        for (const double each : cost_->curvature) curvature += each / double(n_);
        own.weight = cost_->is_distance() ? splat(T(distance_curvature / curvature))
                                          : other_curvature * T(__builtin_sqrt(n_)) / (slope > 0 ? slope : splat<T>(1));
        own.slope = own.weight * slope;
        own.first_cost = own.trial_cost;
    }

    // A search that `descends` goes on to the closest point. Another ends unfinished as soon as it slows down.
    Lanes end_of_squares(const State &state, V slope) const {
        const V least_gain = T(search_->precision) * state.progress.value;
        const Lanes ends = Lbfgs<T>::has_stalled(state, least_gain, search_->patience) | ~(slope > 0);
        if (!any(ends)) return stop(goes_on);
        const Lanes reason = lagrangian_.is_at_rounding(state)
                                 ? stop(FASTINV_ROUNDING)
                                 : stop(search_->descends ? FASTINV_STALLED : FASTINV_MAX_ITER);
        return ends ? reason : stop(goes_on);
    }

    Lanes end_of_descent(const State &state, V slope) const {
        // A round ends after so many steps at most. Longer ones refine points that the next shifts will move anyway.
        constexpr T most_round_steps = 60;
        // A smooth cost goes on to this share of the usual gain, where its slope mostly shows a minimum.
        // After an opening by momentum little is left to gain, and it takes so many times the usual to go on.
        constexpr T smooth_share = 0.01, after_opening = 10;
        typename State::Progress &own = state.own;
        if (cost_->is_distance()) own.slope = own.weight * sqrt(dot(state.cost_gradient, state.cost_gradient, n_));
        const V scale =
            cost_->is_distance() ? own.weight * own.cost : own.weight * abs(own.first_cost - own.cost) + own.slope;
        const V negligible = T(search_->precision) * scale;
        const V least_gain = (cost_->surface == FASTINV_SMOOTH ? smooth_share
                              : n_opening_                     ? after_opening
                                                               : 1) *
                             negligible;
        const Lanes is_level = slope <= T(Cost::least_slope) * own.slope;
        // Without curvature, even a slight slope leads on to a bound.
        const Lanes is_at_rest = is_level & (state.progress.is_curved | (slope == 0));
        const Lanes is_settled = Lbfgs<T>::has_stalled(state, least_gain, search_->patience) | is_at_rest;
        own.round_steps += own.squares > 0 ? splat<T>(1) : V{};
        const Lanes is_long = own.round_steps > T(search_->patience);
        const Lanes ends_round = is_settled | (own.round_steps >= most_round_steps);
        const Lanes is_done =
            any(ends_round)
                ? is_settled & ~(lagrangian_.end_round(state, ends_round, is_settled & is_long) > negligible)
                : Lanes{};
        return cost_->is_far_away(state.base, state.low, state.high) ? stop(FASTINV_UNBOUNDED)
               : is_done ? (is_level ? stop(FASTINV_CONVERGED) : stop(FASTINV_STALLED))
                         : stop(goes_on);
    }

    Lanes end_of_dive(const State &state, size_t count) const {
        Lanes stops = stop(goes_on);
        if (n_sweeps_ % Dive<T>::round_steps) return stops;
        if (lowers_cost_) lagrangian_.end_round(state, first_lanes<T>(count), first_lanes<T>(count));
        for (size_t lane = 0; lane < count; ++lane)
            if (!dive_.hold_nearest(state, lane, search_->steps)) stops[lane] = FASTINV_STALLED;
        return stops;
    }

    const Model<T> &model_;
    const Cost *const cost_;
    const Rows &rows_;
    const Candidates &slots_;
    const size_t m_, n_;
    LaneLoop<T, GradientEvaluator<T>> loop_;
    const Lbfgs<T> lbfgs_;
    const Lagrangian<T> lagrangian_;
    const Dive<T> dive_;
    V *const scratch_;
    double *const asked_;  // points for the caller's cost, then its gradients and its values
    GradientJob *jobs_;
    const fastinv_search *search_;
    bool lowers_cost_;
    size_t n_sweeps_, n_opening_;
};

}  // namespace fastinv::FASTINV_ISA
