// Lowers an L1 distance, which has a kink wherever an input is unchanged, one orthant at a time.
//
// On one side of `near` in every input the distance is linear, and the kinks are bounds. Inputs that a descent leaves
// on theirs are given the other side for the next one, until that gains nothing. They come back as they were, bit for
// bit.
#pragma once

#include "answers.hpp"

namespace fastinv {

class Orthants {
  public:
    Orthants(Call &call, size_t capacity, Arena &arena);

    // `answers` are the batch's.
    void descend(const fastinv_stage *descent, const fastinv_batch &batch, const Answers &answers) const;

  private:
    // These return whether the row has another descent, or a trace of a change, left.
    bool choose_sides(const fastinv_batch &batch, const Answers &answers, size_t row, size_t round) const;
    bool hold_traces(const fastinv_batch &batch, const Answers &answers, size_t row) const;
    void remove_traces(fastinv_batch batch, const Answers &answers) const;

    // `near`, as an answer can hold it.
    double home(const fastinv_batch &batch, size_t row, size_t i) const;
    double distance(const Answers &answers, size_t row, const double *near) const;
    bool is_trace(size_t row, size_t i, double x, double near) const;

    Call &call_;
    const Settings &settings_;
    const size_t n_;
    double *const low_, *const high_;
    double *const origins_;  // just outside the orthant, so that the distance has the right slope on its faces
    double *const costs_;
    uint8_t *const statuses_;  // solved, for the rows that go on
    uint8_t *const stops_;
    const Answers cleaned_;
};

}  // namespace fastinv
