// How a stage is made from its spec.
#pragma once

#include "../interface.hpp"
#include "../simd/memory.hpp"

namespace fastinv::FASTINV_ISA {

// Each stage's file defines this for its own spec.
template <class Spec> fastinv_stage *make_stage(const fastinv_goal &goal, const Spec &spec);

fastinv_controller *make_controller(const ControllerSpec &spec);
fastinv_row_tree *make_row_tree(size_t n_rows, size_t width, const double *rows);

// The usual stage: its `Plan` is what all batches share, and a `Run` in the workspace works on one of them.
template <class Plan, class Run> struct PlannedStage : fastinv_stage {
    template <class Spec> PlannedStage(const fastinv_goal &goal, const Spec &spec) : plan(goal, spec) {}

    size_t workspace_size(const fastinv_batch &batch) const final { return Arena::size_of<Run>(plan, batch); }

    void run(const fastinv_batch &batch, void *workspace) const final {
        Arena arena(workspace, batch.interrupt);
        Run(plan, batch, arena).run();
    }

    const Plan plan;
};

}  // namespace fastinv::FASTINV_ISA
