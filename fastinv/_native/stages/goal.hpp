// What a row asks for: its target and its box.
#pragma once

#include "../kernels/network.hpp"

namespace fastinv::FASTINV_ISA {

struct Goal {
    explicit Goal(const fastinv_goal &goal)
        : network(*static_cast<const Network<double> *>(goal.network)),
          n(network.n_inputs),
          m(network.n_outputs),
          is_float32(goal.dtype == FASTINV_FLOAT32),
          tol(goal.tol, m),
          per_tol(m),
          inner_tol(m),
          low(goal.low, n),
          high(goal.high, n) {
        for (size_t o = 0; o < m; ++o) {
            per_tol[o] = 1 / tol[o];
            inner_tol[o] = tol[o] / __builtin_fabs(network.output.scale[o]);
        }
        for (size_t i = 0; i < n; ++i) is_bounded = is_bounded || low[i] > -infinity || high[i] < infinity;
    }

    const Network<double> &network;
    const size_t n, m;
    const bool is_float32;
    const Array<double> tol, per_tol, inner_tol;  // inner: in the network's own units
    const Array<double> low, high;
    bool is_bounded = false;
};

// The float32 nearest to `value` in [low, high], or the nearest of all where that holds none.
inline float round_inward(double value, double low, double high) {
    const float nearest = float(value);
    if (!(nearest < low || nearest > high)) return nearest;
    const float inward = __builtin_nextafterf(nearest, nearest < low ? infinity : -infinity);
    return inward < low || inward > high ? nearest : inward;
}

class Rows {
  public:
    Rows(const Goal &goal, const fastinv_batch &batch)
        : goal(goal),
          batch(batch),
          have_own_boxes(batch.low.values),
          low_(have_own_boxes ? batch.low : fastinv_per_row{goal.low.begin(), 0}),
          high_(have_own_boxes ? batch.high : fastinv_per_row{goal.high.begin(), 0}) {}

    const double *low(size_t row) const { return low_.values + row * low_.stride; }
    const double *high(size_t row) const { return high_.values + row * high_.stride; }
    bool are_bounded() const { return have_own_boxes || goal.is_bounded; }
    bool is_open(size_t row) const { return batch.status[row] == FASTINV_APPROXIMATE; }
    bool interrupted() const { return batch.interrupted && batch.interrupted(batch.context); }

    double target(size_t row, size_t o) const { return read(batch.targets, row * goal.m + o); }
    double inner_target(size_t row, size_t o) const {
        return (target(row, o) - goal.network.output.offset[o]) * goal.network.output.reciprocal[o];
    }
    double x(size_t row, size_t i) const { return read(batch.x, row * goal.n + i); }

    void set_x(size_t row, size_t i, double value) const {
        if (goal.is_float32)
            static_cast<float *>(batch.x)[row * goal.n + i] = float(value);
        else
            static_cast<double *>(batch.x)[row * goal.n + i] = value;
    }

    bool has_box(size_t row) const {
        bool valid = true;
        for (size_t i = 0; have_own_boxes && i < goal.n; ++i)
            valid &= (low(row)[i] <= high(row)[i]) & (low(row)[i] < infinity) & (high(row)[i] > -infinity);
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
        for (size_t i = 0; i < goal.n; ++i) set_x(row, i, not_a_number);
    }

    const Goal &goal;
    const fastinv_batch &batch;
    const bool have_own_boxes;

  private:
    double read(const void *array, size_t index) const {
        return goal.is_float32 ? static_cast<const float *>(array)[index] : static_cast<const double *>(array)[index];
    }

    const fastinv_per_row low_, high_;
};

}  // namespace fastinv::FASTINV_ISA
