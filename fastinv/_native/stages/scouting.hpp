// Looks for the valleys of a cost with many scouts for each row, so that only the best need a careful descent.
//
// A wave of scouts sets out from around the best point so far. They race by successive halving: after every few steps,
// only the most promising go on. Waves follow each other until the leaders of one agree.
#pragma once

#include "../search/lane_loop.hpp"
#include "../search/scout.hpp"
#include "goal.hpp"

namespace fastinv::FASTINV_ISA {

// What all rows share.
struct ScoutingPlan {
    ScoutingPlan(const fastinv_model &spec, const Cost &cost, uint64_t seed);

    static constexpr size_t n_draws = 512;

    const Model<float> model;
    const Cost &cost;
    const Array<float> unit;
    // (n_draws, n): points of the unit cube, and directions of length 1.
    const Array<float> shares, directions;
};

// A point that met the target, to float32's precision. It is standardised.
struct Lead {
    float *point;
    float cost, pace;
};

struct Findings {
    static constexpr size_t most_leads = 4;

    bool is_trusted() const { return n_lost <= tuning::most_lost * n_finalists; }

    size_t row, n_leads;
    Lead leads[most_leads];  // cheapest first, and apart from each other
    float first_cost;        // of the solution that the row came with
    float scale;             // of differences in cost
    uint32_t steps, n_drawn, n_finalists, n_lost, idle_waves;
};

class Scouting {
  public:
    Scouting(const ScoutingPlan &plan, size_t n_rows, Arena &arena);

    // For up to `capacity` solved rows, whose `findings` have their `row` set.
    void explore(const Rows &rows, Findings *findings, size_t count);
    // Where a lead's input lies, in the terms of a float64 search with these ends and this `near`.
    static double refined(float value, double low, double high, double near);

    const size_t capacity;

    // For the lane loop.
    bool begin(size_t first, size_t count, Columns<float>);
    bool prepare(size_t) { return ++sweeps_, true; }
    Mask<float> advance(size_t first, size_t count, const Vec<float> *values);
    void retire(size_t first, unsigned stopped, Mask<float>);

  private:
    using Record = ScoutState<float>;
    struct Job {
        uint32_t scout, place;
    };

    Record record(size_t scout, size_t place) const;
    void load_rows(const Rows &rows, size_t first, size_t count);
    void set_scales(const Rows &rows, size_t place);
    void race(const Rows &rows, const tuning::Wave &wave, const uint32_t *places, size_t count);
    void place_scout(const Record &scout, Findings &found, size_t number) const;
    void draw_around(const Record &scout, const float *centre, float share_of_reach, size_t draw) const;
    void draw_in_box(const Record &scout, const float *best, bool is_corner, size_t draw) const;
    void draw_crossover(const Record &scout, const float *best, size_t draw) const;
    void draw_on_edge(const Record &scout, const float *best, size_t draw) const;
    void rank(uint32_t *scouts, size_t count) const;
    bool is_settled(const tuning::Wave &wave, size_t place, const uint32_t *ranking) const;
    void offer(const Record &scout, Findings &found) const;

    const ScoutingPlan &plan_;
    const size_t m_, n_, own_width_, row_width_, n_scouts_;
    LaneLoop<float> loop_;
    Scout scout_;
    float *const scouts_, *const rows_, *const lead_points_;
    Job *const jobs_;
    Mask<float> *const keys_;
    uint32_t *const ranking_, *const open_;
    Findings *findings_ = nullptr;
    size_t wave_ = 0, sweeps_ = 0, most_sweeps_ = 0, sweeps_to_return_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
