#include "schedule.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tree_search.hpp"

namespace fastinv {
namespace {

size_t shared_proof_budget(const Call &call, const fastinv_prover &prover) {
    // A proof that all rows share gets the budget of so many. More would prove nearer levels, and delay the first row.
    constexpr size_t shared_budgets = 2;
    return shared_budgets * TreeSearch::budget_for(call, prover, false);
}

// Short of this, even the few rows that one box proves before the provable distance are rare. Where the plan's trial
// found no such distance, it is that of a miss by an output's typical radius.
double hopeful_distance(Call &call) {
    // Of the squares. Less proves a few more rows, and spends a box on many.
    constexpr double share = 1.0 / 64;
    const double provable = Schedule::provable_distance(call);
    const Extremes *const extremes = provable ? call.plan.extremes(call) : nullptr;
    if (!extremes) return 0;
    double least = share * provable;
    for (size_t o = 0; o < call.settings.m; ++o)
        least = std::min(least, std::pow(extremes->radius[o] / call.settings.tol[o], 2));
    return least;
}

}  // namespace

bool Schedule::run(const Strategy &strategy, const SharedProofs *shared_proofs) {
    bool is_complete = true;
    for (const Stage &stage : strategy) {
        if (!is_search(stage.method)) continue;
        const bool takes_unreachable = stage.rows == Stage::Rows::unsolved_or_unreachable;
        if (takes_unreachable && std::exchange(has_set_aside_, false))
            std::replace(batch_.status, batch_.status + batch_.n_rows, SharedProofs::set_aside,
                         uint8_t(FASTINV_APPROXIMATE));
        // Until the screen has run, no row has a status.
        has_unsolved_ = stage.rows == Stage::Rows::all || has_rows(FASTINV_APPROXIMATE);
        if (!has_unsolved_ && !has_set_aside_ && !has_rows(FASTINV_UNREACHABLE)) break;
        is_complete &= stage.effort <= call_.effort;
        if (stage.effort > call_.effort || !hold(stage.needs, stage.excludes)) continue;

        // The count must not depend on which other rows are left.
        const uint32_t n_new_attempts = stage.n_counted(n_attempts_);
        if (has_unsolved_ || takes_unreachable) run(stage, n_new_attempts, shared_proofs);
        n_attempts_ += n_new_attempts;
    }
    return is_complete;
}

void Schedule::run(const Stage &stage, uint32_t n_new_attempts, const SharedProofs *shared_proofs) {
    switch (stage.method) {
        case Method::only_closed_form:
        case Method::closed_form:
        case Method::closed_form_along_data:
            return run_closed_form(stage);
        case Method::screen:
            batch_.search = &stage.search;
            call_.run_in_place(kernel_of(stage), batch_);
            batch_.search = nullptr;
            return;
        case Method::rule_out:
            has_set_aside_ = shared_proofs->rule_out(batch_, stage.may_set_aside && call_.effort == FASTINV_FULL);
            return;
        case Method::bisect_reach:
            shared_proofs->decides_lone_row(batch_, true);
            return;
        case Method::solve_along_data:
        case Method::solve:
        case Method::solve_by_gradients:
            return run_solver(stage, n_new_attempts);
        case Method::prove_for_all_rows:
            return prove_for_all_rows();
        case Method::walk_box_tree:
        case Method::prove:
            return run_prover(stage);
        default:
            if (stage.method != Method::repair || has_closed_form_) call_.run_in_place(kernel_of(stage), batch_);
    }
}

// The rows that are too close for the stage's limit sit it out.
void Schedule::run_prover(const Stage &stage) {
    constexpr uint8_t too_close = SharedProofs::set_aside - 1;
    const double limit = stage.limit == Stage::Limit::provable_distance  ? provable_distance(call_)
                         : stage.limit == Stage::Limit::hopeful_distance ? hopeful_distance(call_)
                                                                         : 0;
    const double least = std::max(stage.method == Method::walk_box_tree ? doubtful_distance(call_) : 0, limit);
    for (size_t row = 0; least && row < batch_.n_rows; ++row)
        if (batch_.status[row] == FASTINV_APPROXIMATE && batch_.distance[row] < least) batch_.status[row] = too_close;
    batch_.proof_budget = boxes_of(stage);
    call_.run_in_place(kernel_of(stage), batch_);
    if (least) std::replace(batch_.status, batch_.status + batch_.n_rows, too_close, uint8_t(FASTINV_APPROXIMATE));
}

double Schedule::doubtful_distance(Call &call) {
    const Settings &settings = call.settings;
    const bool is_by_default = settings.restarts == Settings::unset && settings.proof_budget <= full_units;
    if (!is_by_default || !call.request.targets || call.job.partial_run || settings.has_grid()) return 0;
    const bool *const is_hard = call.plan.is_hard(call);
    const double *const restart_threshold = is_hard && *is_hard ? call.plan.restart_threshold(call) : nullptr;
    return restart_threshold ? *restart_threshold : 0;
}

double Schedule::provable_distance(Call &call) {
    const Settings &settings = call.settings;
    if (!is_thrifty(call) || settings.has_choices() || settings.safeguards.any() || settings.m < 2) return 0;
    const double *const distance = call.plan.provable_distance(call);
    return distance ? *distance : infinity;
}

void Schedule::run_closed_form(const Stage &stage) {
    const bool is_alone = stage.method == Method::only_closed_form;
    const fastinv_stage *const kernel = kernel_of(stage);
    batch_.is_unchecked = stage.may_skip_check &&
                          (is_alone || (!batch_.low.values && !batch_.near.values && plan_.shortcut(call_)->is_exact));
    call_.run_in_place(kernel, batch_);
    has_closed_form_ = kernel && !call_.error;
    if (!is_alone) return;
    if (!has_closed_form_) return call_.run_in_place(plan_.screen(false), batch_);
    // The screen would take away the verdicts on the rows that failed, so this writes what it would.
    for (size_t row = 0; row < batch_.n_rows; ++row) {
        const uint8_t status = batch_.status[row];
        batch_.trace[row] = {0, uint8_t(status == FASTINV_INVALID ? FASTINV_BY_NONE : FASTINV_BY_CLOSED_FORM),
                             uint8_t(status == FASTINV_SOLVED ? FASTINV_MET : FASTINV_NO_SEARCH), 0};
        batch_.distance[row] = 0;
        if (batch_.is_unchecked) batch_.residual[row] = not_a_number;
    }
}

void Schedule::run_solver(const Stage &stage, uint32_t n_new_attempts) {
    fastinv_search search = stage.search;
    search.n_attempts = attempts_of(stage, n_new_attempts);
    if (search.start == FASTINV_FROM_RANKED) search.first_attempt = n_attempts_;
    if (search.start == FASTINV_FROM_BOUNDARY) search.boundary = &plan_.boundary(call_)->spec;
    if (!search.most_steps && (search.start == FASTINV_FROM_NEAR_MISS || search.start == FASTINV_FROM_BEST))
        search.most_steps = steps_of(plan_.settings, n_attempts_ + n_new_attempts);
    if (!search.n_attempts || !search.max_iter) return;
    if (stage.limit == Stage::Limit::reach_of_data) search.within = steering_shape()->spec.reach;
    if (stage.limit == Stage::Limit::restart_threshold) {
        const double *const threshold = plan_.restart_threshold(call_);
        if (!threshold) return;
        search.within = *threshold;
    }
    if (stage.needs_table() && !(search.table = table_of(stage))) return;
    batch_.search = &search;
    call_.run_in_place(kernel_of(stage), batch_);
    batch_.search = nullptr;
}

uint32_t Schedule::attempts_of(const Stage &stage, uint32_t n_counted) const {
    if (stage.search.start == FASTINV_FROM_BOUNDARY) return plan_.boundary(call_)->n_attempts;
    return stage.search.start == FASTINV_FROM_RANKED ? n_counted : stage.search.n_attempts;
}

size_t Schedule::boxes_of(const Stage &stage) const {
    // A box of the tree takes about this much less work than one of the branch and bound.
    constexpr size_t cheaper = 4;
    const fastinv_prover *const prover = stage.method == Method::walk_box_tree ? prover_of(call_) : nullptr;
    return prover ? cheaper * TreeSearch::budget_for(call_, *prover, false) : stage.boxes;
}

void Schedule::prove_for_all_rows() {
    const fastinv_prover *const prover = prover_of(call_);
    if (!prover) return;
    TreeSearch tree_search(call_);
    tree_search.budget = shared_proof_budget(call_, *prover);
    tree_search.may_give_up = true;
    tree_search.cost = tree_search.enough = infinity;
    tree_search.run_tree(*prover, batch_);
}

const fastinv_stage *Schedule::kernel_of(const Stage &stage) const {
    switch (stage.method) {
        case Method::only_closed_form:
        case Method::closed_form:
            return plan_.closed_form(call_);
        case Method::closed_form_along_data:
            return plan_.shaped_closed_form(call_);
        case Method::screen:
            return plan_.screen(has_closed_form_);
        case Method::repair:
            return plan_.repair(call_);
        case Method::guess:
            return plan_.first_guess(call_);
        case Method::solve_along_data:
            return plan_.shaped_solver(call_);
        case Method::solve:
        case Method::solve_by_gradients:
            return plan_.solver(call_, stage.solver);
        case Method::walk_box_tree:
            return plan_.box_tree(call_);
        default:
            return plan_.prover(call_);
    }
}

const fastinv_table *Schedule::table_of(const Stage &stage) const {
    // Stored Jacobians save each row one evaluation and change no bit, so this few rows are not worth their cost.
    constexpr size_t few_rows = 16;
    if (stage.search.start == FASTINV_FROM_NEAREST && batch_.n_rows <= few_rows) return plan_.any_small_table(call_);
    const fastinv_table *const table = plan_.table(call_, stage.table);
    return table || stage.table == small_table ? table : plan_.table(call_, small_table);
}

size_t Schedule::workspace_size(const Strategy &strategy) const {
    size_t most = 0;
    for (const Stage &stage : strategy) {
        if (stage.method == Method::pick_several)
            most = std::max(most, workspace_size(Strategy(call_, Strategy::Search::closest_from_x0)));
        // A stage that the plan never runs may be missing from its file. One that depends on the batch may run on some.
        if (!is_search(stage.method) || !hold(stage.needs & ~(has_x0 | has_own_box | is_hard_network), 0)) continue;
        if (stage.method == Method::rule_out || stage.method == Method::bisect_reach) {
            for (const auto search : {Strategy::Search::decide, Strategy::Search::closest_point})
                most = std::max(most, workspace_size(Strategy(call_, search)));
            continue;
        }
        fastinv_search search = stage.search;
        fastinv_batch batch = batch_;
        batch.search = &search;
        batch.proof_budget = boxes_of(stage);
        if (search.start == FASTINV_FROM_BOUNDARY) search.boundary = &plan_.boundary(call_)->spec;
        search.n_attempts = attempts_of(stage, search.n_attempts);
        if (stage.needs_table()) search.table = table_of(stage);
        const fastinv_stage *const kernel = kernel_of(stage);
        if (!kernel || call_.error) continue;
        const fastinv_prover *const prover = stage.method == Method::prove_for_all_rows ? prover_of(call_) : nullptr;
        most = std::max(most, prover ? prover->search_size(shared_proof_budget(call_, *prover), false)
                                     : kernel->workspace_size(batch));
    }
    return most;
}

bool Schedule::would_run(const Stage &stage) const {
    const bool may_be_missing = stage.method == Method::closed_form_along_data || stage.method == Method::repair ||
                                stage.method == Method::guess;
    return hold(stage.needs, stage.excludes) && (!may_be_missing || kernel_of(stage));
}

bool Schedule::has_rows(fastinv_status status) const {
    return !call_.has_stopped() && std::memchr(batch_.status, status, batch_.n_rows);
}

bool Schedule::hold(unsigned needs, unsigned excludes) const {
    for (unsigned left = needs | excludes; left; left &= left - 1) {
        const Fact lowest = Fact(left & -left);
        if (holds(lowest) != bool(needs & lowest)) return false;
    }
    return true;
}

bool Schedule::holds(Fact fact) const {
    if (fact == has_x0) return batch_.x0.values;
    if (fact == has_own_box) return batch_.low.values;
    if (fact == has_few_free_inputs) return batch_.low.values || plan_.settings.n_free_inputs() <= few_free_inputs;
    if (fact == knows_boundary) {
        const Boundary *const boundary = plan_.boundary(call_);
        return boundary && boundary->n_attempts;
    }
    // Planning is not worth its time for a stage that has no rows.
    if (!has_unsolved_) return false;
    if (fact == closed_form_helps) return uses_closed_form(call_);
    if (fact == is_hard_network) {
        const bool *const is_hard = plan_.is_hard(call_);
        return is_hard && *is_hard;
    }
    const Shape *const shape = steering_shape();
    if (!shape) return false;
    if (fact == data_has_relations) return shape->spec.n_relations;
    if (fact == data_has_span) return shape->spec.begins_in_span;
    return fact == data_steers || (batch_.x0.values && !shape->spec.n_relations);
}

const Shape *Schedule::steering_shape() const {
    if (call_.has_cost(call_.request.near.values)) return nullptr;
    if (batch_.near.values && call_.request.task != FASTINV_FOLLOW) return nullptr;
    const Shape *const shape = plan_.shape(call_);
    if (!shape || !shape->spec.n_points || (batch_.near.values && !shape->steers_paths)) return nullptr;
    return shape->steers_points || !batch_.targets ? shape : nullptr;
}

bool Schedule::uses_closed_form(Call &call) {
    const Shortcut *const shortcut = call.plan.shortcut(call);
    return shortcut && shortcut->helps;
}

}  // namespace fastinv
