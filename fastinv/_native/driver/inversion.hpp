// Runs a request for one inverse of each row, or for several, a block of rows at a time.
#pragma once

#include "certifier.hpp"
#include "guarantor.hpp"
#include "settler.hpp"
#include "several.hpp"

namespace fastinv {

class Inversion {
  public:
    Inversion(Call &call, Arena &arena);

    void run();
    size_t stage_bytes() const {
        return std::max(chooser_.stage_bytes(), guarantor_.stage_bytes()) + certifier_.held_bytes();
    }

  private:
    void answer(const Problem &problem, const Answers &answers);
    void run_timed();
    // Marks every row as cut short, at its start if it has one.
    void mark_rows();
    void keep_if_better(size_t row, const Answers &found) const;
    // The caller's answers for one row of the request.
    Answers held(size_t row) const;

    Call &call_;
    const bool is_several_;
    const size_t count_, capacity_;  // answers for each row, and rows in a block
    const Settler settler_;
    Chooser chooser_;
    Several several_;
    Certifier certifier_;
    Guarantor guarantor_;
    const Selection unfinished_;
    const Answers found_, stand_ins_;  // the second, for arrays that the caller left out
};

// The driver minimises, and the caller sees an output that was maximised with its own sign.
void sign_costs(Call &call, double *costs, size_t count);

}  // namespace fastinv
