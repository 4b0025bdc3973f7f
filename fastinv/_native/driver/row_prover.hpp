// Gives the rows that the local searches leave open to the prover's branch and bound, one at a time: those with no
// answer, and with a gap, those whose answer may not be the best.
#pragma once

#include "local_search.hpp"
#include "selection.hpp"
#include "tree_search.hpp"

namespace fastinv {

class RowProver : private TreeSearch {
  public:
    RowProver(Call &call, Arena &arena);

    // Each row has `spacing` answers, of which the first counts. With a gap, it fills `answers.bound`.
    void certify(const Problem &problem, const Answers &answers, size_t spacing = 1);
    // Once the answers are final, tells in each one's stop whether it is within the gap of its bound.
    void judge_gaps(const Answers &answers, size_t count) const;
    // What it takes of the call's memory, beside a stage.
    size_t held_bytes() const;

  private:
    bool needs_work(const Answers &answers, size_t slot) const;
    bool is_long_shot(const RowView &view) const;
    bool misses_one_output() const;
    void decide(const fastinv_prover &prover);
    void close_gap(const fastinv_prover &prover);
    void search(const fastinv_prover &prover, const fastinv_cost_function *function);
    fastinv_batch row_at_hand() const;

    bool search_from(size_t n_points, const double *points, bool has_answer);

    const LocalSearch local_search_;
    std::optional<Presolver> presolver_;
    const SharedProofs shared_proofs_;
    const Selection selection_;
    const Answers found_;
    const Boxes boxes_;
    double *const point_, *const outputs_, *const steps_;
    uint8_t *const categorical_;

    // Of the row at hand.
    Problem problem_;
    std::optional<Answers> best_;
};

}  // namespace fastinv
