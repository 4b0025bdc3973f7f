#include "quest.hpp"

#include <algorithm>

namespace fastinv {

size_t Quest::budget_for(const Call &call, const fastinv_prover &prover, bool has_price) {
    // Bounds ignore these limits, so where one binds, no budget closes the gap.
    const Safeguards &guards = call.settings.safeguards;
    const bool is_near_data = std::any_of(guards.hidden.begin(), guards.hidden.end(), [](const HiddenOutput &output) {
        return output.ends && output.ends->second < infinity;
    });
    const bool may_close =
        has_price && call.settings.max_changes == Settings::unset && !guards.has_input_error() && !is_near_data;
    const double units = double(call.settings.proof_budget), few = tuning::quick_boxes;
    const double per_unit = std::max(1.0, (may_close ? tuning::gap_unit : tuning::proof_unit) / prover.work_per_box());
    const double growth = std::clamp(std::log(units / few) / std::log(tuning::full_units / few), 0.0, 1.0);
    return size_t(std::min(1e15, units * std::pow(per_unit, growth)));
}

void Quest::pursue(const fastinv_prover &prover, fastinv_batch batch) {
    spread = [](fastinv_quest *quest, size_t n_tasks, fastinv_task_body body, void *context, void *memory,
                size_t size) {
        const Quest &self = *static_cast<Quest *>(quest);
        self.team_->run(n_tasks, body, context, memory, size, double(self.n_boxes) >= self.boxes_worth_a_thread_);
    };
    boxes_worth_a_thread_ = tuning::work_worth_a_thread / prover.work_per_box();
    bound = -infinity, is_closed = false, batch.interrupt = call_.interrupt();
    Team team(call_);
    team_ = &team;
    if (void *const workspace = call_.hold(prover.search_size(budget, price)))
        prover.search(batch, 0, *this, workspace);
    call_.let_go();
}

}  // namespace fastinv
