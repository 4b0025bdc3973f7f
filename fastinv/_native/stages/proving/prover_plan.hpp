// What the parts of the prover share.
#pragma once

#include "row_reader.hpp"

namespace fastinv::FASTINV_ISA::bounds {

struct ProverPlan {
    ProverPlan(const fastinv_goal &given, const fastinv_network_spec &network, const fastinv_prover_spec &spec)
        : goal(given),
          reader(goal, spec),
          graph(network, given.n_constraints, reader.constraints.begin()),
          weights(goal.n_values) {
        for (size_t o = 0; o < goal.n_values; ++o) {
            double squares = 0;
            for (size_t i = 0; o >= goal.m && i < goal.n; ++i) {
                const double weight = reader.constraints[(o - goal.m) * goal.n + i];
                squares += weight * weight;
            }
            weights[o] = o < goal.m ? spec.weights[o] : 1 / __builtin_sqrt(squares);
        }
    }

    // A leaf with no choices.
    fastinv_proved_box proved_box(int64_t parent, bool is_upper) const {
        fastinv_proved_box box{};
        box.parent = parent;
        box.is_upper = is_upper;
        box.split = box.draft = -1;
        box.bound = infinity;
        box.n_inputs = goal.n;
        box.n_directed = goal.n_values;
        return box;
    }

    const Goal goal;
    const RowReader reader;
    const BoundedGraph graph;
    const Array<double> weights;  // make the outputs and constraints comparable
};

// The one place where a row earns FASTINV_UNREACHABLE.
inline void conclude(const fastinv_batch &batch, size_t row) {
    batch.status[row] = FASTINV_UNREACHABLE;
    batch.trace[row].stage = FASTINV_BY_PROVER;
    batch.trace[row].stop = FASTINV_PROVED;
}

}  // namespace fastinv::FASTINV_ISA::bounds
