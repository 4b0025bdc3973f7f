// What a controller is asked.
//
// Each step of the horizon has *values*: the next state, the controls, the other outputs that matter, and the moves of
// the controls, in that order. The cost is a weighted sum of their squared distances to references, and each may have
// ends. Those of controls and moves always hold. Those of outputs are limits, which may be impossible, so breaking one
// has a high price and is not forbidden (an exact penalty). All stay in the user's units.
#pragma once

#include "../../graph/network.hpp"
#include "lanes.hpp"

namespace fastinv::FASTINV_ISA::control {

// What all calls share.
struct Design {
    explicit Design(const ControllerSpec &spec)
        : judge(*static_cast<const Network<double> *>(spec.judge)),
          slopes(*static_cast<const Network<double> *>(spec.slopes)),
          horizon(spec.horizon),
          n_states(spec.n_states),
          n_controls(spec.n_controls),
          n(n_states + n_controls),
          first_move(n + spec.n_extras),
          n_values(first_move + n_controls),
          spec(spec),
          per_scale(n_values),
          bounded(n_values) {
        for (size_t i = 0; i < n_values; ++i) {
            per_scale[i] = 1 / spec.scales[i];
            unit += max(spec.weights[i], spec.last_weights[i]) * square(spec.scales[i]);
            bool has_end = false;
            for (size_t k = 0; k < horizon; ++k) has_end |= is_finite(low(k, i)) || is_finite(high(k, i));
            if (has_end) bounded[n_bounded++] = i;
        }
        if (!unit) unit = 1;
    }

    bool is_output(size_t value) const { return value < n_states || (value >= n && value < first_move); }
    // Outputs are numbered with the states first, and then the extras.
    size_t n_outputs() const { return first_move - n_controls; }
    size_t value_of(size_t output) const { return output < n_states ? output : output + n_controls; }
    size_t network_output(size_t output) const { return output < n_states ? output : spec.extras[output - n_states]; }
    size_t network_input(size_t i) const { return i < n_states ? i : spec.controls[i - n_states]; }
    double scale(size_t value) const { return spec.scales[value]; }
    double low(size_t step, size_t value) const { return spec.low[step * spec.ends_stride + value]; }
    double high(size_t step, size_t value) const { return spec.high[step * spec.ends_stride + value]; }

    // use(step, value, its place among the bounded ones), for each output that has ends.
    template <class Use> FASTINV_INLINE void each_limit(const Use &use) const {
        for (size_t b = 0; b < n_bounded; ++b)
            for (size_t k = 0, i = bounded[b], end = is_output(i) ? horizon : 0; k < end; ++k) use(k, i, b);
    }

    const Network<double> &judge, &slopes;
    const size_t horizon, n_states, n_controls, n, first_move, n_values;
    const ControllerSpec spec;
    double unit = 0;  // the cost of a step that is off by one scale in every value
    const Array<double> per_scale;
    const Array<size_t> bounded;
    size_t n_bounded = 0;
};

// Spare lanes repeat the first row.
template <class V> V read(const fastinv_per_row &rows, size_t first, size_t count, size_t place) {
    V found = all<V>(rows.values ? rows.values[first * rows.stride + place] : not_a_number);
    for (size_t lane = 1; rows.stride && lane < count; ++lane)
        lane_of(found, lane) = rows.values[(first + lane) * rows.stride + place];
    return found;
}

template <class V> struct Score {
    void take(Which<V> chosen, const Score &other) {
        cost = chosen ? other.cost : cost;
        violation = chosen ? other.violation : violation;
    }

    V cost;
    V violation;  // the sum of what the limits are broken by, in scales
};

// The rows of a request that are worked on together.
template <class V> class Problem {
  public:
    // The search aims so many scales inside a limit, so that rounding and the last step's curvature do not break it.
    // More costs as much of the optimum. A limit whose ends are equal is met within this.
    static constexpr double margin = 1e-6;

    Problem(const Design &design, Arena &arena)
        : design(design),
          origin(arena.take<V>(design.n)),
          known(arena, design.horizon, design.spec.n_known),
          weight(arena, design.horizon, design.n_values),
          reference(arena, design.horizon, design.n_values),
          low(arena, design.horizon, design.n_values),
          high(arena, design.horizon, design.n_values) {}

    void load(const fastinv_control_request &request, size_t first, size_t count) {
        const ControllerSpec &spec = design.spec;
        has_state = V{} == V{};
        for (size_t i = 0; i < design.n_states; ++i) {
            origin[i] = read<V>({request.state, design.n_states}, first, count, i);
            has_state &= is_finite(origin[i]);
        }
        is_valid = has_state;
        for (size_t place = 0; place < known.size; ++place)
            is_valid &= is_finite(known.data[place] = read<V>(request.known, first, count, place));
        for (size_t k = 0; k < design.horizon; ++k) {
            const double *const weights = k + 1 < design.horizon ? spec.weights : spec.last_weights;
            for (size_t i = 0; i < design.n_values; ++i) {
                weight[k][i] = all<V>(weights[i]);
                reference[k][i] = V{};
                low[k][i] = all<V>(design.low(k, i));
                high[k][i] = all<V>(design.high(k, i));
            }
            for (size_t t = 0; t < spec.n_tracked; ++t) {
                const V wanted = read<V>(request.references, first, count, k * spec.n_tracked + t);
                const Which<V> is_free = wanted != wanted;
                is_valid &= is_free | is_finite(wanted);
                reference[k][spec.tracked[t]] = is_free ? V{} : wanted;
                weight[k][spec.tracked[t]] = is_free ? V{} : weight[k][spec.tracked[t]];
            }
        }
        const fastinv_per_row previous = request.previous.values ? request.previous : request.start_u;
        can_move = has_state;
        for (size_t j = 0; j < design.n_controls; ++j) load_previous(j, read<V>(previous, first, count, j));
    }

    void aim_inside(Which<V> chosen, double scales) {
        design.each_limit([&](size_t k, size_t i, size_t) {
            const double least = design.low(k, i), most = design.high(k, i);
            const double inset = min(scales * design.scale(i), (most - least) / 2);
            low[k][i] = chosen ? all<V>(least + inset) : low[k][i];
            high[k][i] = chosen ? all<V>(most - inset) : high[k][i];
        });
    }

    // The state that a step starts from, and then the controls before it.
    const V *before(const Steps<V> &values, size_t step) const { return step ? values[step - 1] : origin; }

    // Puts the nearest control that keeps to its bounds, and its move, among a step's values.
    FASTINV_INLINE void set_control(const Steps<V> &values, size_t step, size_t j, V wanted) const {
        const size_t i = design.n_states + j, move = design.first_move + j;
        const V last = before(values, step)[i], least = low[step][i], most = high[step][i];
        const V fall = low[step][move], rise = high[step][move];
        V lowest = last + fall, highest = last + rise;
        lowest = lowest - last < fall ? lowest + (abs(last) - fall) * Format<double>::epsilon : lowest;
        highest = highest - last > rise ? highest - (abs(last) + rise) * Format<double>::epsilon : highest;
        // A control that is held at a bound is returned as that bound.
        const double close = 1e-8 * design.scale(i);
        wanted = wanted <= least + close ? least : wanted >= most - close ? most : is_finite(wanted) ? wanted : last;
        values[step][i] = clip(clip(wanted, lowest, highest), least, most);
        values[step][move] = values[step][i] - last;
    }

    V cost(const Steps<V> &values) const {
        V sum{};
        for (size_t k = 0; k < design.horizon; ++k) {
            V own{};
            for (size_t i = 0; i < design.n_values; ++i) own += weight[k][i] * square(values[k][i] - reference[k][i]);
            sum += own;
        }
        return sum;
    }

    // Both are NaN unless all values are finite.
    Score<V> score(const Steps<V> &values) const {
        const V own = cost(values);
        V violation = own - own;
        design.each_limit([&](size_t k, size_t i, size_t) {
            const double least = design.low(k, i), most = design.high(k, i);
            const double tol = least == most ? margin * design.scale(i) : 0;
            violation += excess(values[k][i], all<V>(least - tol), all<V>(most + tol)) * design.per_scale[i];
        });
        return {own, violation};
    }

    // Of a cost, over one scale of a value.
    V typical_slope(V cost) const { return sqrt(design.unit * cost / double(design.horizon)) + 1e-3 * design.unit; }

    const Design &design;
    V *const origin;
    const Steps<V> known, weight, reference, low, high;
    Which<V> has_state{}, is_valid{};
    Which<V> can_move{};  // from the previous controls into their bounds, in one step

  private:
    // Without one, the first move is free. From too far outside the bounds, it is as short as they allow.
    void load_previous(size_t j, V previous) {
        const size_t i = design.n_states + j, move = design.first_move + j;
        const Which<V> is_known = is_finite(previous);
        const V last = origin[i] = is_known ? previous : all<V>(design.spec.resting[j]);
        const V up = low[0][i] - last, down = high[0][i] - last;
        can_move &= (!is_known) | ((up <= high[0][move]) & (down >= low[0][move]));
        weight[0][move] = is_known ? weight[0][move] : V{};
        low[0][move] = is_known ? min(low[0][move], down) : all<V>(-infinity);
        high[0][move] = is_known ? max(high[0][move], up) : all<V>(infinity);
    }
};

// A guess at the whole horizon. In multiple shooting, the states are unknowns too, so each may lie a *gap* short of
// what the network gives for it.
template <class V> struct Trajectory {
    Trajectory(const Design &design, Arena &arena)
        : values(arena, design.horizon, design.n_values),
          gaps(arena, design.horizon, design.n_states),
          jacobians(arena, design.horizon, design.n_outputs() * design.n) {}

    void take(Which<V> chosen, Trajectory &other) {
        values.take(chosen, other.values);
        gaps.take(chosen, other.gaps);
        jacobians.take(chosen, other.jacobians);
    }

    Steps<V> values, gaps;
    Steps<V> jacobians;  // of a step's outputs, by the state that it starts from and by its controls
};

}  // namespace fastinv::FASTINV_ISA::control
