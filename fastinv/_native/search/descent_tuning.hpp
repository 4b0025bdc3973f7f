// The constants for lowering a cost, which were chosen by measurement. None decides a verdict.
#pragma once

#include "../tuning.hpp"

namespace fastinv::tuning {

// ---- The descent on a cost ----

constexpr double far_away = 1e6;  // in standardised units
// A step is idle unless the cost fell by this share of its scale. A lost point counts as several.
constexpr double descent_progress = 1e-4, idle_when_lost = 3;
// After so many idle steps the test of convergence is relaxed; the search ends; and so does the way back.
constexpr double idle_at_kink = 5, most_idle = 20, most_idle_on_way_back = 26;
// The share of the cost's scale that a step must promise: at first, after idle steps, and among kinks.
constexpr double least_promise = 1e-8, least_promise_when_slow = 1e-5, least_promise_at_kink = 3e-6;
// The share of the cost's typical slope that may be left at a minimum.
constexpr double least_slope = 3e-3;
constexpr double steps_for_way_back = 4;
// A way back is trusted if it is at most this share of the step. Longer ones drift where the outputs flatten.
constexpr double short_way = 0.05;
constexpr double cliff_slope = 1e3;  // in spreads of an output, for one of an input
// It may leave this share of its move in each output, and must shrink as it is walked. From within tol, it is short.
constexpr double way_back_miss = 0.25, way_back_shrink = 0.9, longest_squared_way_within_tol = 1e-4;
// The curvature met over that expected: above these, a direction is added, and a failed step needs no stiffening.
constexpr double curvature_to_add = 1.1, curvature_that_explains = 1.5;
// The most that one step relaxes the curvature, and what a failed step and a failed program multiply it by.
constexpr double least_curvature_ratio = 0.25, stiffening = 3, stiffening_on_reset = 4;
constexpr size_t curvature_directions = 6;
// Facets have many shallow minima, which a first step of so many strides passes over.
constexpr double first_strides_on_facets = 30;

// ---- The bundle method ----

// There are two more cuts than inputs, up to this many.
constexpr size_t most_cuts = 10;
// A cut is lowered by at most this share of its rise over its distance.
constexpr double most_downshift = 0.02;
// The lift's give, over that of the steepest cut; and the cuts' softness, over the lift's give.
constexpr double lift_give = 30, cut_softness = 1e-9;
// Shares of the foreseen gain: that a step must make to ease the next, and that a new cut must take to explain a
// failure.
constexpr double gain_to_ease = 0.6, cut_that_explains = 0.2;
// What those two multiply the proximal term by, and what each step of the way back does.
constexpr double easing = 0.25, stiffening_at_cut = 1.1, stiffening_on_way_back = 100;
// A miss is charged this share more than its price. A step may end at most this share of its length off the solutions.
constexpr double surcharge = 0.2, widest_miss = 0.5;
// The first step from a lead is at this many times its scout's pace, and at most this share of a stride.
constexpr double pace_from_lead = 8, stride_from_lead = 0.25;

// ---- Scouts. Lengths are shares of the row's reach. ----

// So many scouts take so many steps in each round. No wave follows if `quorum` of them reached the least cost, or if
// `patience` waves in a row have not lowered it. `pace` scales their first steps.
struct Wave {
    static constexpr size_t n_rounds = 3;
    size_t scouts[n_rounds], steps[n_rounds], quorum, patience;
    float pace = 1;
};
constexpr Wave smooth_waves[] = {{{4, 3, 3}, {3, 3, 10}, 3, 2},
                                 {{12, 6, 3}, {3, 3, 10}, 2, 3},
                                 {{16, 8, 4}, {4, 4, 12}, 2, 3},
                                 {{32, 12, 6}, {4, 6, 16}, 1, 1}};
constexpr Wave kinked_waves[] = {{{16, 8, 4}, {4, 4, 8}, 3, 2},   {{16, 8, 4}, {4, 4, 8}, 3, 3},
                                 {{32, 16, 8}, {4, 4, 12}, 4, 3}, {{48, 24, 8}, {4, 6, 16}, 4, 3},
                                 {{48, 24, 8}, {4, 6, 16}, 4, 2}, {{48, 24, 8}, {4, 6, 16}, 1, 1}};
// Folds hide narrow valleys, on which few scouts agree and which long first steps pass over.
constexpr Wave folded_waves[] = {{{16, 8, 4}, {4, 4, 8}, 6, 4},   {{16, 8, 4}, {4, 4, 8}, 6, 5, 0.2f},
                                 {{32, 16, 8}, {4, 4, 12}, 8, 5}, {{48, 24, 8}, {4, 6, 16}, 8, 5, 0.2f},
                                 {{48, 24, 8}, {4, 6, 16}, 8, 4}, {{48, 24, 8}, {4, 6, 16}, 8, 4, 0.2f},
                                 {{48, 24, 8}, {4, 6, 16}, 8, 4}, {{48, 24, 8}, {4, 6, 16}, 1, 1}};
// Prices have optima all over the box's edges, and no ball to search in.
constexpr Wave priced_waves[] = {{{8, 6, 5}, {2, 2, 10}, 5, 2},
                                 {{32, 16, 6}, {3, 4, 12}, 5, 3},
                                 {{48, 24, 8}, {4, 6, 16}, 5, 3},
                                 {{48, 24, 8}, {4, 6, 16}, 1, 1}};
// The extreme of an output may be a narrow peak that only a start close by will climb, or lie far along a ridge.
constexpr Wave extreme_waves[] = {{{64, 32, 16}, {3, 5, 12}, 16, 2},
                                  {{1024, 64, 16}, {1, 8, 16}, 16, 3},
                                  {{128, 64, 16}, {8, 12, 24}, 12, 4},
                                  {{512, 64, 16}, {1, 12, 24}, 12, 4},
                                  {{128, 64, 16}, {8, 12, 24}, 1, 1}};
// Many scouts may agree on a plateau beside such a peak.
constexpr Wave wide_wave{{1024, 128, 16}, {2, 8, 24}, 64, 9, 0.1f}, long_wave{{256, 64, 16}, {8, 16, 32}, 64, 9};
constexpr Wave folded_extreme_waves[] = {long_wave, wide_wave, long_wave, wide_wave, long_wave, wide_wave,
                                         long_wave, wide_wave, long_wave, wide_wave, long_wave};
constexpr size_t pool_scouts = 1024, scout_steps_for_way_back = 4;
// Every so many scouts, one searches around the best point, within this radius; and one is not put on an edge.
constexpr size_t local_scout_period = 3, inner_scout_period = 4;
constexpr float local_radius = 0.6f;
// On folds, every so many scouts, one keeps this share of the best point's inputs and draws the others anew.
constexpr size_t crossover_period = 6;
constexpr float kept_inputs = 0.6f;
// Around `near`, starts lie no deeper in the ball than this.
constexpr float deepest_start = 0.6f;
// The first steps of successive scouts. Toward `near`, they are this many times as long.
constexpr float first_paces[] = {0.1f, 0.3f, 0.15f, 0.05f}, pace_toward_near = 3;
// The most that one step slows and quickens the pace, and lengthens the step.
constexpr float most_slowing = 0.5f, most_quickening = 1.5f, most_lengthening = 3;
// The longest way back, at the first step; and the steps after which it has halved.
constexpr float longest_way_back = 0.7f, steps_to_halve_way = 10;
// From this far off the solutions, a scout only goes back. From this near, and this share of a spread, it has landed.
constexpr float far_off = 0.25f, landed_gap = 2e-3f, landed_miss = 1e-4f;
// What a point's promise is discounted by, in units of the cost's scale: times its gap, and times the square.
constexpr float doubt = 0.4f, doubt_of_square = 3;
// Normals whose cosine is below this lie on either side of a kink.
constexpr float kink_cosine = 0.95f;
constexpr int projection_rounds = 3;
// Shares of the cost's scale: that a scout's step must gain, within which scouts agree, and that a lead must promise.
constexpr float least_scout_gain = 3e-5f, same_scouted_cost = 3e-3f, least_lead_gain = 1e-4f;
// If over this share of a row's finalists never landed, its scouts are not trusted, as among cliffs and plateaus.
constexpr double most_lost = 0.25;
constexpr float same_lead = 0.05f;
// A lead may gain this many times as much in its descent as another of its row has.
constexpr double hope_of_lead = 2;

}  // namespace fastinv::tuning
