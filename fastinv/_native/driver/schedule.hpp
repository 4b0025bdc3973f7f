// Takes a batch through the search stages of a strategy.
#pragma once

#include "shared_proofs.hpp"

namespace fastinv {

class Schedule {
  public:
    Schedule(Call &call, const fastinv_batch &batch) : call_(call), plan_(call.plan), batch_(batch) {}

    // Runs the stages that the call's effort allows, and returns whether no row lacks any of the others. Only a
    // request's own strategy needs `shared_proofs`.
    bool run(const Strategy &strategy, const SharedProofs *shared_proofs = nullptr);
    void run(Strategy::Search search) { run(Strategy(call_, search)); }

    // The most that any of its search stages takes, for batches no larger than this one.
    size_t workspace_size(const Strategy &strategy) const;
    // Whether the stage would run on this batch, if a row were left for it.
    bool would_run(const Stage &stage) const;

    // How many it makes, if `n_counted` of them count towards a row's total.
    uint32_t attempts_of(const Stage &stage, uint32_t n_counted) const;

    // The data's shape, if it steers this batch. It does so on a path too, whose cost the user did not ask for.
    const Shape *steering_shape() const;
    static bool uses_closed_form(Call &call);
    // Where reachable points are often missed, a row that ends closer than this is most likely one of those, and a
    // proof would fail at great cost.
    static double doubtful_distance(Call &call);
    // From which on proofs close, for rows that pin several outputs in the plan's box. Zero unless `is_thrifty`.
    static double provable_distance(Call &call);
    // Whether proofs are tried only where they pay.
    static bool is_thrifty(const Call &call) {
        return !call.settings.has_budget && !call.settings.has_gap() && !call.job.partial_run;
    }

  private:
    bool has_rows(fastinv_status status) const;
    bool holds(Fact fact) const;
    bool hold(unsigned needs, unsigned excludes) const;
    // NULL if the plan has none, or had no time to make it.
    const fastinv_stage *kernel_of(const Stage &stage) const;
    const fastinv_table *table_of(const Stage &stage) const;
    size_t boxes_of(const Stage &stage) const;

    void run(const Stage &stage, uint32_t n_new_attempts, const SharedProofs *shared_proofs);
    void run_prover(const Stage &stage);
    void run_closed_form(const Stage &stage);
    void run_solver(const Stage &stage, uint32_t n_new_attempts);
    void prove_for_all_rows();

    Call &call_;
    const Plan &plan_;
    fastinv_batch batch_;
    uint32_t n_attempts_ = 0;  // that a row has had, if it is still unsolved
    bool has_unsolved_ = true, has_set_aside_ = false, has_closed_form_ = false;
};

}  // namespace fastinv
