// What a request is resolved into: its stages in order, each with the rows that it takes and its budget.
//
// A strategy is plain data, and takes no memory from the heap. Schedule runs its search stages and measures their
// workspace, Pipeline and LocalSearch build a part only for a stage that it lists, and explain.cpp prints it.
#pragma once

#include <algorithm>
#include <array>

#include "../plan/plan.hpp"
#include "job.h"
#include "problem.hpp"

namespace fastinv {

class Call;

enum class Method {
    // The search for a point that meets the target, which Schedule runs.
    only_closed_form,
    closed_form,
    closed_form_along_data,
    screen,
    repair,
    guess,
    rule_out,      // by the proofs that rows share
    bisect_reach,  // for a nearer proof of that kind
    solve_along_data,
    solve,
    solve_by_gradients,
    walk_box_tree,
    prove,
    prove_for_all_rows,
    // The layers around the search. Most of them run it again, on problems of their own.
    build_box,
    add_hidden_outputs,
    limit_changes,
    choose_levels,
    presolve,
    descend,
    back_off,
    multistart,
    dive,
    round_to_steps,
    pick_several,
    branch_and_bound,
    guarantee
};

inline bool is_search(Method method) { return method < Method::build_box; }

// What a strategy cannot know: the first three differ between the batches of a call, and the plan learns the others
// when it is first asked. They are tested in this order, so that nothing is planned for a stage that a batch skips
// anyway.
enum Fact : unsigned {
    has_x0 = 1 << 0,
    has_own_box = 1 << 1,
    has_few_free_inputs = 1 << 2,  // or each row has a box of its own, and so may have
    data_steers = 1 << 3,          // the search keeps to the shape of the training data
    data_has_relations = 1 << 4,   // and that includes linear equations
    data_has_span = 1 << 5,        // and it is worth stepping only in the directions in which the data varies
    x0_outweighs_data = 1 << 6,    // there is an x0, and no relation is a reason to move away from it
    closed_form_helps = 1 << 7,
    is_hard_network = 1 << 8,  // the early attempts often fail on the network's own outputs
    knows_boundary = 1 << 9
};

struct Stage {
    enum class Rows { all, unsolved, near_misses, unsolved_or_unreachable, solved };
    // A distance that the plan learns. A search takes the rows within it, and a proof those beyond it.
    enum class Limit { none, reach_of_data, restart_threshold, provable_distance, hopeful_distance };

    Stage &when(unsigned facts) {
        needs |= facts;
        return *this;
    }
    Stage &unless(unsigned facts) {
        excludes |= facts;
        return *this;
    }
    // Of its attempts, for a row that has had `n_made`.
    uint32_t n_counted(uint32_t n_made) const {
        return std::min(search.n_attempts, last_attempt - std::min(last_attempt, n_made));
    }
    bool needs_table() const {
        return method == Method::solve && (search.start == FASTINV_FROM_NEAREST || search.start == FASTINV_FROM_RANKED);
    }

    const char *name;
    Method method;
    Rows rows;
    fastinv_effort effort;     // the least at which it runs
    unsigned needs, excludes;  // facts
    bool may_skip_check;       // for a closed form
    bool may_set_aside;        // for `rule_out`; see shared_proofs.hpp
    // Its attempts count towards a row's total up to this number, and a stage with ranked starts makes no more. Each
    // attempt that counts adds `max_iter` steps to what the row may spend on going on from its best point.
    uint32_t last_attempt;
    size_t boxes;  // for the prover
    SolverKind solver;
    TableKind table;
    Limit limit;
    fastinv_search search;
};

inline uint32_t steps_of(const Settings &settings, uint32_t n_attempts) {
    return uint32_t(std::min<uint64_t>(uint64_t(n_attempts) * settings.max_iter, UINT32_MAX));
}

// A step by gradients costs so much less than one by a Jacobian that a start gets this many for each of `max_iter`.
inline uint32_t gradient_steps(const Settings &settings) { return steps_of(settings, 10); }

// For the descent by gradients, and for a dive. Both run their starts side by side.
fastinv_search descent_search(const Settings &settings, bool explores);
fastinv_search dive_search(const Settings &settings);

class Strategy {
  public:
    // The short searches that the layers run, beside the request's own.
    enum class Search {
        from_x0,           // one attempt, for when another answer is at hand or others will follow
        warm_start,        // only the attempt with which a request that has an x0 would begin
        early,             // the few attempts that solve nearly every row, and no proof
        early_or_closest,  // the same, and then the closest point of each row that is left
        decide,            // a short search, a proof, and only then a long search
        closest_point,
        closest_from_x0  // the closest point in that valley
    };

    explicit Strategy(const Call &call);
    Strategy(const Call &call, Search search);

    const Stage *begin() const { return stages_.data(); }
    const Stage *end() const { return stages_.data() + size_; }
    bool has(Method method) const { return methods_ >> unsigned(method) & 1; }

  private:
    class Writer;

    std::array<Stage, 60> stages_;  // room for the longest list
    size_t size_ = 0;
    uint32_t methods_ = 0;
};

}  // namespace fastinv
