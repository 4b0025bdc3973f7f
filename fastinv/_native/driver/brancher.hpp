// Nonlinear branch and bound, which puts inputs on their steps and limits how many of them change.
//
// A node is a box. A local search in it, which ignores steps and `max_changes`, gives a relaxed answer, whose cost
// bounds that of every answer in the box if the problem is convex. A relaxed answer that breaks a rule is cut off by
// splitting its box. The row dives into the most promising child, and keeps the others open for later. Networks are not
// convex, so the method proves nothing, and an answer counts only if it was checked as it stands.
//
// Each round solves one node for every row, so the rows fill the lanes.
#pragma once

#include "local_search.hpp"
#include "selection.hpp"

namespace fastinv {

// Among many inputs no number of local searches covers the choice of changes, so a row gets only so many long shots.
inline double affordable_searches(const Settings &settings) {
    // It counts one Jacobian for each search. More finds rarer answers, and delays each row that has none.
    constexpr double work = 1e8;
    return work / settings.pass_work / (1 + std::min(settings.n, settings.m));
}

class Brancher : Part {
  public:
    Brancher(Call &call, const LocalSearch &local_search, size_t capacity, Arena &arena);

    // Turns answers that ignore `step` and `max_changes` into ones that keep to them.
    void branch(const Problem &problem, const Answers &answers);

  private:
    struct Node {
        Boxes box;
        uint8_t *is_released;  // for each input, whether it counts as changed

        void assign(const Node &other) const;
    };

    void search(const Problem &problem, const Answers &best);
    void round_all_at_once(const Problem &problem, const Answers &best) const;
    // Of the `count` nodes that were just solved and split.
    void round_dead_ends(const Problem &problem, size_t count, const Answers &best) const;
    void try_neighbours(const Problem &problem, const Answers &best) const;
    // Solves in the first `count` current boxes, for the rows of `rounded_`. Returns how many rows came closer.
    size_t try_rounded(const Problem &problem, size_t count, const Answers &best) const;
    bool has_hope(const RowView &view, double distance, size_t round) const;
    // Moves the row's next open node to current(slot). Returns whether there was one.
    bool take_next(size_t row, size_t slot, const Answers &best, size_t round) const;
    // `view` shows current(slot), and `found` has its relaxed answer.
    void split(const RowView &view, size_t row, const Answers &found, size_t slot, const Answers &best, size_t round);
    void split_on_change(const RowView &view, size_t row, const Node &parent, double bound, double order) const;
    void split_on_step(const RowView &view, size_t row, const Node &parent, double bound, double order, size_t n_off);
    // Opens a copy of the parent, for the caller to narrow. Nodes are taken in rising order.
    Node add_child(size_t row, const Node &parent, double bound, double order) const;

    Node node(size_t k) const { return {boxes_[k], are_released_ + k * n_}; }
    Node current(size_t slot) const { return node(slot); }
    Node open(size_t place) const { return node(capacity_ + place); }

    const LocalSearch &local_search_;
    const size_t capacity_, dive_rounds_;
    const Selection selection_, rounded_;
    const Answers root_, found_;
    const Boxes boxes_;
    uint8_t *const are_released_;
    double *const bounds_, *const orders_;  // of the open nodes; an empty place has an infinite order
    uint8_t *const is_complete_;            // no part of the row's box was given up
    size_t *const inputs_;
};

}  // namespace fastinv
