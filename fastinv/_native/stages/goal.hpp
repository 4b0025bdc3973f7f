// What a row asks for: its target and its box.
#pragma once

#include "../graph/network.hpp"

namespace fastinv::FASTINV_ISA {

struct Goal {
    explicit Goal(const fastinv_goal &goal)
        : network(*static_cast<const Network<double> *>(goal.network)),
          n(network.n_inputs),
          m(network.n_outputs),
          is_float32(goal.dtype == FASTINV_FLOAT32),
          n_values(m + goal.n_constraints),
          tol(goal.tol, n_values),
          per_tol(n_values),
          inner_tol(n_values),
          low(goal.low, n),
          high(goal.high, n),
          constraints(goal.n_constraints, n, goal.matrix, n, 1, nullptr),
          least(goal.least, goal.n_constraints),
          most(goal.most, goal.n_constraints),
          tol_grows(goal.growth.share),
          tol_share(goal.growth.share, tol_grows * n_values),
          tol_origin(goal.growth.origin, tol_grows * n_values),
          widest_tol(goal.growth.widest, tol_grows * n_values) {
        for (size_t o = 0; o < n_values; ++o) {
            per_tol[o] = 1 / tol[o];
            inner_tol[o] = inner_length(tol[o], o);
        }
        for (size_t i = 0; i < n; ++i) is_bounded = is_bounded || low[i] > -infinity || high[i] < infinity;
    }

    double inner_length(double length, size_t o) const {
        return o < m ? length / __builtin_fabs(network.output.scale[o]) : length;
    }

    // Where tol grows. See fastinv_growth for the size.
    double tol_at(double size, size_t o) const { return clamp(tol_share[o] * size, tol[o], widest_tol[o]); }
    Vec<double> tol_at(Vec<double> size, size_t o) const {
        return clip(tol_share[o] * size, splat(tol[o]), splat(widest_tol[o]));
    }

    const Network<double> &network;
    const size_t n, m;
    const bool is_float32;
    const size_t n_values;                        // the outputs, then the constraints
    const Array<double> tol, per_tol, inner_tol;  // inner: in the network's own units
    const Array<double> low, high;
    const Dense<double> constraints;
    const Array<double> least, most;
    const bool tol_grows;
    const Array<double> tol_share, tol_origin, widest_tol;
    bool is_bounded = false;
};

// The float32 nearest to `value` in [low, high], or the nearest of all where that holds none.
inline float round_inward(double value, double low, double high) {
    const float nearest = float(value);
    if (!(nearest < low || nearest > high)) return nearest;
    const float inward = __builtin_nextafterf(nearest, nearest < low ? infinity : -infinity);
    return inward < low || inward > high ? nearest : inward;
}

// Lane k is row row_of(k).
template <class Source, class RowOf>
void load_chosen(const Source *rows, size_t width, size_t count, const RowOf &row_of, Vec<double> *column) {
    const size_t first = row_of(0);
    bool are_adjacent = true;
    for (size_t lane = 1; lane < count; ++lane) are_adjacent &= row_of(lane) == first + lane;
    if (are_adjacent) return load_column<double>(rows + first * width, count, width, column);
    for (size_t f = 0; f < width; ++f)
        column[f] = fill_lanes<double>(count, [&](size_t lane) { return rows[row_of(lane) * width + f]; });
}

inline bool sets_out_from_best(const fastinv_search &search) {
    return search.start == FASTINV_FROM_NEAR_MISS || search.start == FASTINV_FROM_BEST;
}

class Rows {
  public:
    Rows(const Goal &goal, const fastinv_batch &batch)
        : goal(goal),
          batch(batch),
          have_own_boxes(batch.low.values),
          have_ranges(!batch.targets),
          low_(have_own_boxes ? batch.low : fastinv_per_row{goal.low.begin(), 0}),
          high_(have_own_boxes ? batch.high : fastinv_per_row{goal.high.begin(), 0}) {}

    const double *low(size_t row) const { return low_.values + row * low_.stride; }
    const double *high(size_t row) const { return high_.values + row * high_.stride; }
    bool are_bounded() const { return have_own_boxes || goal.is_bounded; }
    bool is_open(size_t row) const { return batch.status[row] == FASTINV_APPROXIMATE; }
    bool interrupted() const { return Interrupt(batch.interrupt)(); }

    double target(size_t row, size_t o) const { return read(batch.targets, row * goal.m + o); }

    // The ends wanted of an output or a constraint.
    double least(size_t row, size_t o) const {
        return o < goal.m ? end(batch.least, row, o) : sum_end(batch.sum_least, goal.least, row, o - goal.m);
    }
    double most(size_t row, size_t o) const {
        return o < goal.m ? end(batch.most, row, o) : sum_end(batch.sum_most, goal.most, row, o - goal.m);
    }
    double inner_least(size_t row, size_t o) const { return inner(flips(o) ? most(row, o) : least(row, o), o); }
    double inner_most(size_t row, size_t o) const { return inner(flips(o) ? least(row, o) : most(row, o), o); }

    // The tol that a search works to, in the network's units. For an output it is also the judge's.
    double inner_tol(size_t row, size_t o) const {
        if (!goal.tol_grows) return goal.inner_tol[o];
        if (o < goal.m) return goal.inner_length(grown_tol(row, o), o);
        if (least(row, o) == most(row, o)) return goal.tol[o];
        // A far target has far inputs, whose rounding an inequality must leave room for.
        return min(goal.tol[o] * coarseness(row, false), goal.widest_tol[o]);
    }

    bool have_margin() const { return have_ranges && batch.margin.base; }

    // At an end of an output's range. Both are in the network's units.
    double inner_margin(double end, size_t o) const {
        if (!__builtin_isfinite(end)) return 0;
        return goal.inner_length(batch.margin.base[o], o) +
               batch.margin.share[o] * __builtin_fabs(end - inner(batch.margin.origin[o], o));
    }

    // How many times the goal's tol a search may leave this row from its target, and yet be about to solve it.
    double coarseness(size_t row, bool with_margin) const {
        double largest = 1;
        for (size_t o = 0; (goal.tol_grows || with_margin) && o < goal.m; ++o) {
            double times = goal.tol_grows ? grown_tol(row, o) * goal.per_tol[o] : 1;
            if (with_margin && least(row, o) != most(row, o))
                times +=
                    max(inner_margin(inner_least(row, o), o), inner_margin(inner_most(row, o), o)) / goal.inner_tol[o];
            largest = max(largest, times);
        }
        return largest;
    }

    // See fastinv_start for the rows that each kind of start takes.
    bool suits(const fastinv_search &search, size_t row) const {
        if (search.start == FASTINV_FROM_ANYWHERE && batch.trace[row].steps > search.most_steps) return false;
        if (search.start >= FASTINV_FROM_ANYWHERE && batch.status[row] == FASTINV_UNREACHABLE)
            return batch.distance[row] < infinity || __builtin_isnan(x(row, 0));
        if (!is_open(row))
            return search.start == FASTINV_FROM_BEST && batch.status[row] == FASTINV_UNREACHABLE &&
                   batch.distance[row] <= search.within;
        if (batch.distance[row] <= search.within) return true;
        const uint8_t stop = batch.trace[row].stop;
        const double times = coarseness(row, have_margin());
        return batch.distance[row] <= search.within * times * times ||
               (search.start == FASTINV_FROM_NEAR_MISS &&
                (stop == FASTINV_ROUNDING || (search.takes_unfinished && stop == FASTINV_MAX_ITER)));
    }

    double x(size_t row, size_t i) const { return read(batch.x, row * goal.n + i); }
    // NaN if the call has none.
    double x0(size_t row, size_t i) const { return value_or_nan(batch.x0, row, i); }
    double near(size_t row, size_t i) const { return value_or_nan(batch.near, row, i); }

    // Input i becomes values[i * step].
    void set_row(size_t row, const double *values, size_t step) const {
        const auto write = [=, n = goal.n](auto *x) {
            for (size_t i = 0; i < n; ++i) x[row * n + i] = values[i * step];
        };
        goal.is_float32 ? write(static_cast<float *>(batch.x)) : write(static_cast<double *>(batch.x));
    }

    template <class RowOf> void load_targets(size_t count, const RowOf &row_of, Vec<double> *column) const {
        const size_t m = goal.m;
        goal.is_float32 ? load_chosen(static_cast<const float *>(batch.targets), m, count, row_of, column)
                        : load_chosen(static_cast<const double *>(batch.targets), m, count, row_of, column);
    }

    static bool holds_a_number(double low, double high) {
        return (low <= high) & (low < infinity) & (high > -infinity);
    }

    // A quick test of the whole batch. If it fails, ask about each row.
    bool are_surely_valid() const {
        if (have_own_boxes || have_ranges || batch.near.values) return false;
        const auto are_finite = [count = batch.n_rows * goal.m](const auto *values) {
            unsigned has_other = 0;
            for (size_t k = 0; k < count; ++k) has_other |= values[k] - values[k] != 0;
            return !has_other;
        };
        return goal.is_float32 ? are_finite(static_cast<const float *>(batch.targets))
                               : are_finite(static_cast<const double *>(batch.targets));
    }

    bool is_valid(size_t row) const {
        bool valid = has_box(row);
        for (size_t o = 0; o < goal.m; ++o)
            valid &= have_ranges ? holds_a_number(least(row, o), most(row, o)) : __builtin_isfinite(target(row, o));
        for (size_t i = 0; batch.near.values && i < goal.n; ++i) valid &= __builtin_isfinite(near(row, i));
        return valid;
    }

    bool has_box(size_t row) const {
        bool valid = true;
        for (size_t i = 0; have_own_boxes && i < goal.n; ++i) valid &= holds_a_number(low(row)[i], high(row)[i]);
        return valid;
    }

    // Moves a point into the row's box and onto numbers that the caller's dtype holds. NaN stays.
    template <class T> void confine(size_t row, T *point) const {
        const double *const lows = low(row), *const highs = high(row);
        for (size_t i = 0; i < goal.n; ++i) {
            const double inside = clamp<double>(point[i], lows[i], highs[i]);
            point[i] = goal.is_float32 ? T(round_inward(inside, lows[i], highs[i])) : T(inside);
        }
    }

    void mark_invalid(size_t row) const {
        batch.status[row] = FASTINV_INVALID;
        batch.layer[row] = -1;
        set_row(row, &not_a_number, 0);
    }

    const Goal &goal;
    const fastinv_batch &batch;
    const bool have_own_boxes, have_ranges;

  private:
    static double value_or_nan(const fastinv_per_row &given, size_t row, size_t i) {
        return given.values ? given.values[row * given.stride + i] : not_a_number;
    }
    double end(const fastinv_per_row &ends, size_t row, size_t o) const {
        return have_ranges ? ends.values[row * ends.stride + o] : target(row, o);
    }
    static double sum_end(const fastinv_per_row &own, const Array<double> &shared, size_t row, size_t k) {
        return own.values ? own.values[row * own.stride + k] : shared[k];
    }
    double grown_tol(size_t row, size_t o) const {
        const double origin = goal.tol_origin[o];
        return goal.tol_at(__builtin_fabs(clamp(origin, least(row, o), most(row, o)) - origin), o);
    }
    bool flips(size_t o) const { return have_ranges && o < goal.m && goal.network.output.scale[o] < 0; }
    double inner(double y, size_t o) const {
        return o < goal.m ? (y - goal.network.output.offset[o]) * goal.network.output.reciprocal[o] : y;
    }

    double read(const void *array, size_t index) const {
        return goal.is_float32 ? static_cast<const float *>(array)[index] : static_cast<const double *>(array)[index];
    }

    const fastinv_per_row low_, high_;
};

}  // namespace fastinv::FASTINV_ISA
