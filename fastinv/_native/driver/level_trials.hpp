// Solves rows with their categories held. Each lane is a row and an assignment: one level for each category.
#pragma once

#include "brancher.hpp"

namespace fastinv {

// Of those that the row's box and the plan allow.
double nearest_level(const Settings &settings, const Problem &problem, size_t row, size_t i, double wanted);

// Boxes in which every category is held.
class HeldLevels {
  public:
    HeldLevels(const Settings &settings, size_t capacity, Arena &arena);

    // Gives each row the allowed levels that are nearest to its point's. An empty box stays empty.
    Problem nearest_to(const fastinv_per_row &points, Problem problem) const;

  private:
    const Settings &settings_;
    double *const low_, *const high_;
};

class LevelTrials {
  public:
    // A row's lanes in one round. It is fixed, so that what the row tries does not depend on its batch.
    static constexpr size_t per_round = 32;

    LevelTrials(Call &call, size_t n_lanes, Arena &arena);

    size_t &row(size_t lane) const { return selection_.rows[lane]; }
    double *assignment(size_t lane) const { return assignments_ + lane * settings_.categories.inputs.size(); }
    void move(size_t lane, size_t to) const;

    // The first `count` lanes.
    Problem held(const Problem &whole, size_t count) const;
    // One local search each, into `found`: from x0, or else from the row's answer in `best`.
    void solve(const Problem &whole, const Answers &best, size_t count, Finder::How how, bool branches);
    // For these lanes' rows with their categories free, so that the levels blend.
    void solve_blended(const Problem &whole, size_t count) const;
    // Whether there are steps on numbers, or a limit on changes.
    bool needs_branching() const;
    size_t stage_bytes() const { return n_lanes_ ? finder_.stage_bytes() : 0; }

  private:
    Call &call_;
    const Settings &settings_;
    const size_t n_lanes_;
    const Finder finder_;
    Brancher brancher_;
    const Selection selection_;
    const HeldLevels held_;
    double *const assignments_, *const points_;

  public:
    const Answers found;
};

}  // namespace fastinv
