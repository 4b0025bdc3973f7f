// A branch and bound on one row, with the call's memory and all threads that are free.
#pragma once

#include <algorithm>

#include "team.hpp"

namespace fastinv {

class TreeSearch : public fastinv_tree_search, protected Part {
  public:
    explicit TreeSearch(Call &call) : fastinv_tree_search{}, Part(call) {}

    // The boxes that one row may take.
    static size_t budget_for(const Call &call, const fastinv_prover &prover, bool has_cost) {
        // A unit of the budget is so many operations on vectors: a few milliseconds for a proof that may well fail, and
        // a hundred times that for a gap that the user has asked to close.
        constexpr double proof_unit = 3e6, gap_unit = 3e8;
        // By default a gap gets this share of its budget, which takes some seconds. And a proof is cheap if it takes
        // about as long as a row's searches.
        constexpr double default_gap_share = 0.04, cheap_work = 3e6;
        if (call.job.partial_run == FASTINV_CHEAP_PROOF) return size_t(cheap_work / prover.work_per_box());
        // Bounds ignore these limits, so where one binds, no budget closes the gap.
        const Safeguards &guards = call.settings.safeguards;
        const bool may_close = has_cost && call.settings.max_changes == Settings::unset && !guards.has_input_error() &&
                               !guards.is_within_data;
        const double units = double(call.settings.proof_budget), few = quick_boxes;
        const double unit = !may_close                 ? proof_unit
                            : call.settings.has_budget ? gap_unit
                                                       : default_gap_share * gap_unit;
        const double per_unit = std::max(1.0, unit / prover.work_per_box());
        const double growth = std::clamp(std::log(units / few) / std::log(full_units / few), 0.0, 1.0);
        return size_t(std::min(1e15, units * std::pow(per_unit, growth)));
    }

    // On the batch's first row.
    void run_tree(const fastinv_prover &prover, fastinv_batch batch) {
        spread = [](fastinv_tree_search *tree, size_t n_tasks, fastinv_task_body body, void *context, void *memory,
                    size_t size) {
            const TreeSearch &self = *static_cast<TreeSearch *>(tree);
            self.team_->run(n_tasks, body, context, memory, size, double(self.n_boxes) >= self.boxes_worth_a_thread_);
        };
        // Starting threads pays once a search has taken so many operations on vectors.
        constexpr double work_worth_a_thread = 1e6;
        boxes_worth_a_thread_ = work_worth_a_thread / prover.work_per_box();
        bound = -infinity;
        is_closed = false;
        batch.interrupt = call_.interrupt();
        Team team(call_);
        team_ = &team;
        if (void *const workspace = call_.hold(prover.search_size(budget, function)))
            prover.search(batch, 0, *this, workspace);
        call_.let_go();
    }

  private:
    Team *team_ = nullptr;
    double boxes_worth_a_thread_ = 0;
};

inline const fastinv_prover *prover_of(Call &call) {
    return static_cast<const fastinv_prover *>(call.plan.prover(call));
}

}  // namespace fastinv
