// Proofs that rows share. A target that asks too much of a single output lies in a half-space of the outputs, and one
// proof that the half-space is out of reach rules out every target in it.
//
// Each side of each output has a ladder of such half-spaces (see plan/extremes.hpp). A row looks up the last level that
// it lies beyond, and the first row to need a level decides it, by a search and a proof on that half-space alone.
#pragma once

#include "answers.hpp"

namespace fastinv {

// Whether the row gives both ends, or a value, for more than one output.
bool pins_several_outputs(const Settings &settings, const fastinv_batch &batch, size_t row);

class SharedProofs : Part {
  public:
    SharedProofs(Call &call, Arena &arena);

    // A status for the rows that no stage should take for now.
    static constexpr uint8_t set_aside = UINT8_MAX;

    // A row that it rules out, and that limits only that output, is left at the output's extreme, if that is kept, and
    // then has no distance. So is one that it may set aside, because a longer search than its own has failed on a
    // nearer target. Returns whether it set any aside.
    bool rule_out(const fastinv_batch &batch, bool may_set_aside) const;
    // For a lone row that no search has solved: whether it is now ruled out, or a nearer proof has been given up. The
    // row must limit only one output, unless the caller knows that it misses only one.
    bool decides_lone_row(const fastinv_batch &batch, bool misses_one_output = false) const;

  private:
    struct Excess {
        size_t side;
        double level;  // above 0 if it is past the typical values
    };

    Excess largest_excess(const Extremes &extremes, const fastinv_batch &batch, size_t row) const;
    bool is_in_shared_box(const fastinv_batch &batch, size_t row) const;
    bool has_shared_box(const fastinv_batch &batch, size_t row) const;
    // Whether the row asks for no more than its half-space does, as far as a proof can tell.
    bool limits_one_output(const fastinv_batch &batch, size_t row) const;
    Extremes::Verdict verdict(const Extremes &extremes, size_t side, double level, size_t halvings = 0) const;
    void take_shared_proof(const Extremes &extremes, size_t side, double level, const fastinv_batch &batch,
                           size_t row) const;
    // Leaves the verdict on a level in `answer_`.
    void decide(const Extremes &extremes, size_t side, double level, fastinv_proof *proof) const;
    const char *extreme_point(const Extremes &extremes, size_t side) const;
    // A batch of one row, which wants an output at `value` or beyond.
    fastinv_batch half_space(size_t side, double value) const;

    const Answers answer_;
    double *const least_, *const most_;
};

}  // namespace fastinv
