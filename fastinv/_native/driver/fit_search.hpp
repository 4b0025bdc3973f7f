// The search for each row's best optimum and its rivals: it runs the stages that fit_waves.hpp asks for.
#pragma once

#include "fit_waves.hpp"
#include "local_fit.hpp"
#include "selection.hpp"

namespace fastinv {

class FitSearch : Part, public FitWaves {
  public:
    FitSearch(Call &call, const Noise &noise, const FitModel &model, size_t capacity, Arena &arena);

    // Fills `optima`, which refer to the problem. With `is_local`, x0 is the only start.
    void run(const Problem &problem, bool is_scaled, bool is_local = false);
    // For each row, with x0. It is 0 if there was no time to find out.
    size_t planned_starts() const;
    size_t stage_bytes() const;

    const LocalFitter fitter;

  private:
    // Calls work(part) with each choice of levels, for those of the first `count` open rows that allow it.
    template <class Work> void with_each_assignment(const Problem &problem, size_t count, const Work &work) const;
    bool next_assignment(bool is_first) const;
    // These take a part whose rows part_ lists.
    void explore(Problem part, fastinv_start start, size_t first_attempt, size_t n_attempts, size_t n_done) const;
    void polish(const Problem &part, size_t n_attempts, size_t n_done) const;
    Ends ends_of(size_t k, size_t count) const {
        return {count, ends_ + k * count * n_, costs_ + k * count, blurs_[k]};
    }
    const Projection *projection() const;

    const Noise &noise_;
    const size_t capacity_;
    const Selection part_, chosen_;
    const Fits found_;
    size_t *const open_, *const attempts_;
    double *const low_, *const high_, *const levels_;  // the last holds each category's level, its least and its most
    double *const masked_, *const keys_, *const ends_, *const costs_, *const blurs_, *const starts_, *const to_beat_;
    fastinv_trace *const trace_;
    uint32_t *const tried_;  // a bit for each attempt of the wave
    bool is_scaled_ = true, is_masked_ = false;
};

}  // namespace fastinv
