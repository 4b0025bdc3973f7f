// The network along a horizon. For one state, the steps fill the lanes of its Jacobian.
#pragma once

#include "problem.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class Dynamics {
  public:
    Dynamics(const Problem<V> &problem, Arena &arena)
        : problem_(problem), design_(problem.design), judge_(design_.judge, arena), slopes_(design_.slopes, arena) {}

    // From its states and controls, fills in the rest. The result is NaN where the network has no value or slope.
    V linearise(Trajectory<V> &path) {
        const size_t n_states = design_.n_states, n = design_.n, n_inputs = design_.slopes.n_inputs;
        const size_t tile = design_.slopes.tile_rows() / states_in<V>;
        V poison{};
        for (size_t first = 0; first < design_.horizon; first += tile) {
            const size_t count = min(tile, design_.horizon - first), n_rows = count * states_in<V>;
            for (size_t k = 0; k < ceil_div(count, per_column) * per_column; ++k) {
                V *const column = reinterpret_cast<V *>(slopes_.input(k / per_column)) + k % per_column;
                each_input(path.values, first + (k < count ? k : 0),
                           [&](size_t i, V x) { column[i * per_column] = x; });
            }
            const Columns<double> outputs = slopes_.evaluate(n_rows);
            for (size_t k = 0; k < count; ++k) {
                const V *const y = of_step(outputs, k), *const state = problem_.before(path.values, first + k);
                V *const values = path.values[first + k], *const gaps = path.gaps[first + k], own{};
                for (size_t i = 0; i < n_states; ++i) own += gaps[i] = next_state(y, state, i) - values[i];
                for (size_t i = n; i < design_.first_move; ++i)
                    own += values[i] = y[design_.spec.extras[i - n] * per_column];
                poison += own - own;
            }
            const Columns<double> jacobians = slopes_.differentiate(n_rows, steepest);
            for (size_t k = 0; k < count; ++k) {
                V *row = path.jacobians[first + k], own{};
                for (size_t o = 0; o < design_.n_outputs(); ++o, row += n) {
                    const V *const found = of_step(jacobians, k) + design_.network_output(o) * n_inputs * per_column;
                    for (size_t i = 0; i < n; ++i) own += row[i] = found[design_.network_input(i) * per_column];
                    if (design_.spec.gives_change && o < n_states) row[o] += 1.0;
                }
                poison += own - own;
            }
        }
        return poison;
    }

    // One step after another, as the network itself computes them. choose(step) sets the controls among the values.
    template <class Choose> void roll_out(const Steps<V> &values, const Steps<V> &outputs, const Choose &choose) {
        for (size_t k = 0; k < design_.horizon; ++k) {
            choose(k);
            each_input(values, k, [&](size_t i, V x) { judge_.input(0)[i] = x - Vec<double>{}; });
            const V *const y = of_step(judge_.evaluate(states_in<V>), 0), *const state = problem_.before(values, k);
            for (size_t o = 0; o < outputs.width; ++o)
                outputs[k][o] = o < design_.n_states ? next_state(y, state, o) : y[o * per_column];
            for (size_t o = 0; o < design_.n_outputs(); ++o)
                values[k][design_.value_of(o)] = outputs[k][design_.network_output(o)];
        }
    }

  private:
    // The steps that share a column, which is also how far apart a step's features lie.
    static constexpr size_t per_column = lanes<double> / states_in<V>;
    // This stands for an infinite slope, as of a square root at zero. A larger one gives too short a step away from it.
    static constexpr double steepest = 1e4;

    static const V *of_step(Columns<double> columns, size_t step) {
        return reinterpret_cast<const V *>(columns[step / per_column]) + step % per_column;
    }

    V next_state(const V *y, const V *state, size_t i) const {
        return design_.spec.gives_change ? state[i] + y[i * per_column] : y[i * per_column];
    }

    template <class Use> FASTINV_INLINE void each_input(const Steps<V> &values, size_t step, const Use &use) const {
        const V *const state = problem_.before(values, step);
        for (size_t i = 0; i < design_.n_states; ++i) use(i, state[i]);
        for (size_t i = design_.n_states; i < design_.n; ++i) use(design_.network_input(i), values[step][i]);
        for (size_t i = 0; i < design_.spec.n_known; ++i) use(design_.spec.known[i], problem_.known[step][i]);
    }

    const Problem<V> &problem_;
    const Design &design_;
    Network<double>::Pass judge_, slopes_;
};

}  // namespace fastinv::FASTINV_ISA::control
