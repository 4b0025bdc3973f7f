// Spectral projected gradient: a rough search for a low cost, in float32, from a start that need not meet the target.
//
// Each step restores feasibility and goes downhill along the solutions. Its size is Barzilai and Borwein's s.s / s.y,
// where s is the last step and y the change in the Lagrangian's gradient. No step is undone, so a run passes over small
// dips. Where the last step crossed a kink, the piece before it is a wall that the next step slides along.
#pragma once

#include "../linalg/projected_step.hpp"
#include "cost.hpp"

namespace fastinv::FASTINV_ISA {

// What a run has learnt, then what its row asks for. `Item` is a vector in a column, and a float in a record.
template <class Item> struct SpectralState {
    struct Progress {
        Item job, steps, step_size;                  // at first, the size is the share of the reach that a step takes
        Item first_cost, best_cost, best_step_size;  // the last two, at a point that met the target
        Item best_merit;  // a point's merit is what it seems to cost once it meets the target
        Item has_ended;
    };
    struct Scales {
        Item reach, slope;  // how far a better point may lie, and how fast the cost typically changes
    };

    static size_t own_width(size_t m, size_t n) { return sizeof(Progress) / sizeof(Item) + 5 * n + 2 * m; }
    static size_t row_width(size_t m, size_t n) { return sizeof(Scales) / sizeof(Item) + 4 * n + 3 * m; }

    SpectralState(Item *own, Item *row, size_t m, size_t n) : m(m), n(n), point(own), solution(row) {}

    const size_t m, n;
    Item *const point;
    Item *const best = point + n;
    Item *const previous = best + n;
    Item *const last_gradient = previous + n;  // the Lagrangian's, at `previous`
    Item *const wall = last_gradient + n;      // the part of that which may jump
    Item *const multipliers = wall + n;
    Item *const step_multipliers = multipliers + m;  // those of the whole step, with its restoration
    Progress &progress = *reinterpret_cast<Progress *>(step_multipliers + m);

    Item *const solution;  // the one that the row came with
    Item *const near = solution + n;
    Item *const low = near + n, *const high = low + n;
    Item *const aim_low = high + n, *const aim_high = aim_low + m;
    Item *const slack = aim_high + m;
    Scales &scales = *reinterpret_cast<Scales *>(slack + m);
};

class SpectralGradient {
    using V = Vec<float>;
    using Lanes = Mask<float>;
    using State = SpectralState<V>;
    using Row = ProjectedStep::Row;

  public:
    // `weights` are one over the spreads of the m outputs.
    SpectralGradient(const Cost &cost, size_t m, const float *weights, Arena &arena)
        : cost_(cost),
          m_(m),
          n_(cost.n),
          unit_(cost.unit.begin()),
          weights_(weights),
          has_walls_(cost.surface != FASTINV_SMOOTH),
          // Among kinks, outputs mostly depend on each other only where units are dead, and a run should leave there.
          step_(m + 1, n_, unit_, !has_walls_, arena),
          outputs_(arena.take<size_t>(m)),
          gradient_(arena.take<V>(n_)),
          normal_(arena.take<V>(n_)),
          wall_(arena.take<V>(n_)) {}

    // Returns the lanes that can get no further. With `only_restores`, it heads straight for the solutions.
    Lanes operator()(const State &state, const V *values, bool only_restores) {
        State::Progress &progress = state.progress;
        const V cost = cost_.evaluate(state.point, state.near, values, values + m_, gradient_, normal_);
        const Lanes met = load_rows(state, values), is_first = progress.steps == 0;
        const V last_length = set_step_size(state, is_first);
        const V longest =
            state.scales.reach * longest_restoration / fma(progress.steps, splat(1 / steps_to_halve), splat(1.0f));
        step_.project(gradient_, longest, false);

        const V gap = sqrt(step_.squared_gap), share = gap / state.scales.reach, slope = sqrt(step_.squared_slope);
        const V penalty = state.scales.slope * gap * fma(share, splat(squared_gap_penalty), splat(gap_penalty));
        const Lanes is_inside = is_within_ends(), is_feasible = is_inside | (met & (share < feasible_gap));
        const V merit = is_inside ? cost : cost + step_.price + penalty;
        const Lanes is_best = is_feasible & (merit < progress.best_cost);
        if (any(is_best)) assign(is_best, state.point, n_, state.best);
        progress.first_cost = is_first ? cost : progress.first_cost;
        progress.best_cost = is_best ? merit : progress.best_cost;
        progress.best_step_size = is_best ? progress.step_size : progress.best_step_size;
        progress.best_merit = min(merit, progress.best_merit);

        const V most_length = is_first ? state.scales.reach : min(most_lengthening * last_length, state.scales.reach);
        progress.step_size = slope * progress.step_size > most_length ? most_length / slope : progress.step_size;
        const V downhill_share = is_inside ? splat(1.0f) : max(1 - share * (1 / far_off), V{});
        step(state, only_restores ? V{} : progress.step_size * downhill_share, longest);
        if (any(is_first)) keep_idle_inputs(state, is_first);
        progress.steps += 1;

        const V moved = dot(step_.change, gradient_, n_);
        const V enough = least_gain * state.scales.slope * state.scales.reach;
        const Lanes is_level = (abs(moved) < enough) & (progress.step_size * step_.squared_slope < enough);
        return (is_feasible & (only_restores ? Lanes{} - 1 : is_level)) | ~is_finite(moved + cost);
    }

  private:
    // Lengths here are shares of the row's reach. The first restoration is at most this long, and that limit has halved
    // after so many steps. Longer ones arrive sooner, or leap to and fro where the outputs flatten.
    static constexpr float longest_restoration = 0.7f, steps_to_halve = 10;
    // From this far off the solutions, a run only restores feasibility. With more, it slides down the wrong surface.
    static constexpr float far_off = 0.25f;
    // A point that meets the target counts from this near the solutions. Less takes further steps, for a truer cost.
    static constexpr float feasible_gap = 2e-3f;
    // A merit is raised by these multiples of the gap and of its square, in the cost's scale. More drops runs that are
    // still on their way, and less keeps those that will never arrive.
    static constexpr float gap_penalty = 0.4f, squared_gap_penalty = 3;
    // A step is at most so many times as long as the last. More crosses plateaus sooner, and overshoots valleys.
    static constexpr float most_lengthening = 3;
    // A run ends when a step gains less than this share of the cost's scale. Less ranks the runs better, in more steps.
    static constexpr float least_gain = 3e-5f;

    // Takes the outputs that have an end in some lane. Returns the lanes in which all are met.
    Lanes load_rows(const State &state, const V *values) {
        Lanes met = Lanes{} - 1;
        n_outputs_ = step_.n_rows = 0;
        for (size_t o = 0; o < m_; ++o) {
            const Lanes has_end = is_finite(state.aim_low[o]) | is_finite(state.aim_high[o]);
            if (!any(has_end)) continue;
            outputs_[n_outputs_++] = o;
            const V value = has_end ? values[o] : V{};
            Row &row =
                step_.append(values + m_ + o * n_, state.aim_low[o] - value, state.aim_high[o] - value, weights_[o]);
            const V broken = ProjectedStep::side_of(V{}, row), last = state.step_multipliers[o];
            const V held = last > 0 ? splat(1.0f) : last < 0 ? splat(-1.0f) : V{};
            row.side = row.least == row.most ? splat(1.0f) : broken != 0 ? broken : held;
            met &= (row.least <= state.slack[o]) & (row.most >= -state.slack[o]);
        }
        combine(state.step_multipliers, normal_);
        for (size_t i = 0; i < n_; ++i) {
            step_.low[i] = state.low[i] - state.point[i];
            step_.high[i] = state.high[i] - state.point[i];
            const V room = fma(state.progress.step_size, gradient_[i], normal_[i]) > 0 ? -step_.low[i] : step_.high[i];
            const Lanes is_free = (room > 0) | ((state.progress.steps == 0) & (state.low[i] < state.high[i]));
            step_.free[i] = is_free ? splat(unit_[i]) : V{};
            step_.change[i] = V{};
        }
        return met;
    }

    Lanes is_within_ends() const {
        Lanes is_inside = Lanes{} - 1;
        for (size_t k = 0; k < n_outputs_; ++k) is_inside &= (step_.rows[k].least <= 0) & (step_.rows[k].most >= 0);
        return is_inside;
    }

    // The sum of the outputs' slopes, each times its factor.
    void combine(const V *factors, V *sum) const {
        for (size_t i = 0; i < n_; ++i) sum[i] = V{};
        for (size_t k = 0; k < n_outputs_; ++k) {
            const V factor = factors[outputs_[k]], *const slopes = step_.rows[k].slopes;
            for (size_t i = 0; i < n_; ++i) sum[i] = factor != 0 ? fma(factor, slopes[i], sum[i]) : sum[i];
        }
    }

    // Returns the last step's length.
    V set_step_size(const State &state, Lanes is_first) const {
        // One step changes the size by at most this share. More adapts sooner, and is misled more by a kink.
        constexpr float most_change = 0.5f;
        // A distance has a natural step size of 1, so its first is no share of the reach, but so many times that.
        constexpr float first_toward_near = 3;
        combine(state.multipliers, normal_);
        V squares{}, curvature{}, steepness = splat(1e-30f);
        for (size_t i = 0; i < n_; ++i) {
            const V moved = state.point[i] - state.previous[i], scaled = moved * (1 / unit_[i]);
            squares = fma(scaled, scaled, squares);
            curvature = fma(moved, gradient_[i] + normal_[i] - state.last_gradient[i], curvature);
            steepness = fma(gradient_[i], gradient_[i], steepness);
        }
        V &step_size = state.progress.step_size;
        const V most = (1 + most_change) * step_size, first = step_size;
        step_size = curvature > 0 ? clip(squares / curvature, (1 - most_change) * step_size, most) : most;
        if (cost_.is_distance())
            step_size = is_first ? first_toward_near * first : min(step_size, splat(1.0f));
        else if (any(is_first))
            step_size = is_first ? first * state.scales.reach / sqrt(steepness) : step_size;
        return sqrt(squares);
    }

    void step(const State &state, V step_size, V longest) {
        // Each further projection keeps better to the bounds that the step has met, for the work of another.
        constexpr int projection_rounds = 3;
        Lanes is_revised = step_.take(step_size);
        if (has_walls_) is_revised |= add_wall(state, step_size);
        for (int round = 1; round < projection_rounds && any(is_revised); ++round) {
            step_.project(gradient_, longest, true);
            is_revised = step_.take(step_size);
        }

        note_multipliers(state, step_size);
        if (has_walls_) jumping_part(state, step_size, state.wall);
        combine(state.multipliers, state.last_gradient);
        for (size_t i = 0; i < n_; ++i) {
            const V change = step_.change[i];
            state.last_gradient[i] += gradient_[i];
            state.previous[i] = state.point[i];
            state.point[i] = change <= step_.low[i]    ? state.low[i]
                             : change >= step_.high[i] ? state.high[i]
                                                       : state.point[i] + change;
        }
    }

    void note_multipliers(const State &state, V step_size) const {
        for (size_t k = 0; k < n_outputs_; ++k) {
            const Row &row = step_.rows[k];
            const V multiplier = ProjectedStep::scaled_multiplier(row, step_size);
            const Lanes holds = (row.least == row.most) | (multiplier * row.side > 0);
            state.multipliers[outputs_[k]] = holds ? row.resisting : V{};
            state.step_multipliers[outputs_[k]] = holds ? multiplier : V{};
        }
    }

    // The part of the Lagrangian's gradient that may jump at a kink.
    void jumping_part(const State &state, V step_size, V *part) const {
        combine(state.step_multipliers, part);
        if (cost_.kind != FASTINV_COST_OUTPUT) return;
        for (size_t i = 0; i < n_; ++i) part[i] = step_size > 0 ? part[i] / step_size + gradient_[i] : part[i];
    }

    // Returns the lanes whose step would cross back over a kink.
    Lanes add_wall(const State &state, V step_size) {
        // Normals whose cosine is below this lie on either side of a kink. More would make walls of gentle bends.
        constexpr float kink_cosine = 0.95f;
        V agreement = splat(cost_.kind == FASTINV_COST_OUTPUT ? 1e30f : 0.0f);
        for (size_t k = 0; k < n_outputs_; ++k)
            agreement = fma(ProjectedStep::scaled_multiplier(step_.rows[k], step_size),
                            state.step_multipliers[outputs_[k]], agreement);
        note_multipliers(state, step_size);
        jumping_part(state, step_size, normal_);
        V old_size{}, new_size{}, product{};
        for (size_t i = 0; i < n_; ++i) {
            const V old = state.wall[i] * unit_[i], now = normal_[i] * unit_[i];
            old_size = fma(old, old, old_size);
            new_size = fma(now, now, new_size);
            product = fma(old, now, product);
            wall_[i] = cost_.kind == FASTINV_COST_OUTPUT ? (step_size > 0 ? state.wall[i] - gradient_[i] : V{})
                                                         : state.wall[i];
        }
        const Lanes is_kink = (agreement > 0) & (product < kink_cosine * sqrt(old_size) * sqrt(new_size));
        const Lanes blocks = is_kink & (dot(wall_, step_.change, n_) > 0) & is_finite(dot(wall_, wall_, n_));
        if (!any(blocks)) return blocks;
        for (size_t i = 0; i < n_; ++i) wall_[i] = blocks ? wall_[i] : V{};
        step_.append(wall_, splat(-float(infinity)), V{}, 0).side = blocks ? splat(1.0f) : V{};
        return blocks;
    }

    // An input that nothing depends on should not show a change.
    void keep_idle_inputs(const State &state, Lanes is_first) const {
        for (size_t i = 0; i < n_; ++i) {
            Lanes is_idle = is_first & (cost_.is_distance() ? Lanes{} - 1 : gradient_[i] == 0);
            for (size_t k = 0; k < n_outputs_ && any(is_idle); ++k) {
                const Row &row = step_.rows[k];
                is_idle &= (row.slopes[i] == 0) | ~(is_finite(row.least) | is_finite(row.most));
            }
            const V kept = cost_.is_distance() ? clip(state.near[i], state.low[i], state.high[i]) : state.solution[i];
            state.point[i] = is_idle ? kept : state.point[i];
        }
    }

    const Cost &cost_;
    const size_t m_, n_;
    const float *const unit_, *const weights_;
    const bool has_walls_;
    ProjectedStep step_;
    size_t *const outputs_;  // that the step's rows belong to
    V *const gradient_, *const normal_, *const wall_;
    size_t n_outputs_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
