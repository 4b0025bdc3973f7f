// The search for each row's best optimum and its rivals, in waves of starts.
//
// The explorer takes a wave's starts to near their optima in float32. Those that end cheaply, and not at an optimum
// that is known, are then fitted in float64, the cheapest first. Every row gets the starts that the plan's rehearsal
// asked for. It gets more while its fit is doubtful, or while the later starts still bring news.
#pragma once

#include "local_fit.hpp"
#include "optima.hpp"
#include "selection.hpp"

namespace fastinv {

class FitSearch : Part {
  public:
    enum Ending : uint8_t { finished, lacks_extra_starts, lacks_planned_starts };

    FitSearch(Call &call, const Noise &noise, size_t capacity, Arena &arena);

    // Fills `optima`, which refer to the problem. With `is_local`, x0 is the only start.
    void run(const Problem &problem, bool is_scaled, bool is_local = false);
    // For each row, with x0. It is 0 if there was no time to find out.
    size_t planned_starts() const;
    size_t stage_bytes() const;

    Ending ending(size_t row) const { return rows_[row].ending; }
    uint32_t steps(size_t row) const { return rows_[row].steps; }

    Optima optima;
    const LocalFitter fitter;

  private:
    static constexpr size_t wave = 16;

    struct Row {
        uint32_t steps, last_news;  // the number of the start that brought it, from 1
        double least_rough_cost;
        Ending ending;
    };

    size_t wanted_starts(size_t row, size_t planned) const;
    // Calls work(part) with each choice of levels, for those of the first `count` open rows that allow it.
    template <class Work> void with_each_assignment(const Problem &problem, size_t count, const Work &work) const;
    bool next_assignment(bool is_first) const;
    // These take a part whose rows part_ lists.
    void explore(Problem part, fastinv_start start, size_t first_attempt, size_t n_attempts, size_t n_done) const;
    void polish(const Problem &part, size_t n_attempts, size_t n_done) const;
    void keep_found(size_t k, size_t row, size_t start) const;
    bool is_promising(size_t row, double rough_cost, double blur) const;
    const Projection *projection() const;

    const Noise &noise_;
    const size_t capacity_;
    const Selection part_, chosen_;
    const Fits found_;
    Row *const rows_;
    size_t *const open_, *const attempts_;
    double *const low_, *const high_, *const levels_;  // the last holds each category's level, its least and its most
    double *const masked_, *const keys_, *const ends_, *const costs_, *const blurs_, *const starts_, *const to_beat_;
    fastinv_trace *const trace_;
    uint32_t *const tried_;  // a bit for each attempt of the wave
    bool is_scaled_ = true, is_masked_ = false;
};

}  // namespace fastinv
