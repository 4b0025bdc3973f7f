// The constants that were chosen by measurement. None decides a verdict: they trade speed against the share solved.
// Those for lowering a cost are in search/descent_tuning.hpp.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace fastinv::tuning {

// ---- A graph's tile. These change no bit. ----

constexpr size_t cached_bytes = 500'000, most_tile_bytes = 64'000'000;
// The closed form of a large network inverts so many tiles before it checks them.
constexpr size_t tiles_per_check = 8;

// ---- A graph's Jacobian ----

// What a direction costs alone, over its cost beside others; and the most heads times nodes to weigh that for.
constexpr double lone_direction_cost = 2;
constexpr size_t most_branch_visits = 1 << 24;

// ---- The lane loop. These change no bit. ----

constexpr size_t pool_jobs = 2048, pool_bytes = 1'000'000;
// Jobs times weights. Checking a whole pool then takes a few milliseconds, which a time limit can afford.
constexpr size_t pool_weights = 100'000'000;
// A call back to Python pays only for many rows at once.
constexpr size_t callback_jobs = 4096, callback_bytes = 6'000'000;
// With few rows left, attempts run ahead to fill this many columns.
constexpr size_t columns_ahead = 32;
constexpr size_t most_ranked = 512, ranked_at_once = 1 << 17;

// ---- Every search ----

// Stands for an infinite slope, as of a square root at zero. The step that it gives reaches a finite one.
constexpr double steepest = 1e4;

// ---- The driver. Work is in float32 multiply-adds, of which a core does about 5e10 a second. ----

// Rows in a block: enough for the few hard ones to fill the solver's lanes. These change no bit.
constexpr size_t block_rows = 4096, block_values = 1 << 20, fewest_block_rows = 16;
// A forward pass over a block is not interrupted. Its work, with a time limit and without.
constexpr double timed_block_work = 1e8, block_work = 4e9;
constexpr size_t weights_per_look = 2'000'000;
constexpr double seconds_between_asks = 0.05;

// Attempts on a row: those that solve nearly all, then in all, on a network that proves easy or hard.
constexpr uint32_t early_attempts = 4, easy_attempts = 25, hard_attempts = 400;
// A few boxes settle the targets that are far out. The second figure costs about as much as the easy attempts do.
constexpr size_t few_proof_boxes = 4, some_proof_boxes = 32;
// Stored Jacobians save each row one evaluation and change no bit, so this few rows are not worth their cost.
constexpr size_t few_rows = 16;
// Random starts for the closest point, and how many must end within this share of the least squared distance.
constexpr uint32_t closest_attempts = 32, closest_quorum = 5;
constexpr double same_distance = 4e-3;
// An output's extreme is the closest point to a target this many times its typical radius out.
constexpr double radii_past_extreme = 8;
// Coming closest in float64 is tried early within this distance for each output; the last try aims this share of tol.
constexpr double near_miss = 25, dead_zone = 0.98;

// Further starts for a cost, by round. The extreme of an output has many local optima, and is asked for few rows.
constexpr size_t start_rounds[] = {1, 2, 4}, extreme_starts = 16;
// Scouts take problems of up to so many outputs and constraints, and entries of their Jacobian.
constexpr size_t most_scouted_values = 128, most_scouted_slopes = 1 << 14;
// A search this quick shows that the solutions are nearly flat on the scale of the move.
constexpr uint32_t quick_steps = 14;
// Shares of a cost, or of its spread: within which two are the same, and which a waiting box must promise to save.
constexpr double same_cost = 2e-3, branch_gap = 1e-3;
// Several inverses are picked from so many starts, and so many more for each that is wanted.
constexpr size_t several_starts = 16, starts_per_inverse = 8;

// Boxes for a row that has an answer, and for one that has none. Each input to settle adds a few.
constexpr size_t few_branches = 48, many_branches = 1000, branches_per_input = 4, waiting_branches = 64;
constexpr size_t branch_values = 1 << 21;
// With more inputs than this off their steps, a dive settles an eighth of them at once.
constexpr size_t settled_singly = 32;

// An L1 distance is lowered in so many orthants, while each saves this share. A smaller share of it is no real change.
constexpr size_t most_orthants = 24;
constexpr double orthant_progress = 1e-5, trace_share = 1e-4;
// Scanning one or two changes. Points on each side of an input: alone, beside a level, and beside another input.
constexpr size_t scanned_alone = 16, scanned_with_level = 8, scanned_in_pairs = 4;
// Points for one row: of single changes, and of pairs, which between these limits get so much work.
constexpr double single_points = 4096, fewest_pair_points = 1 << 14, most_pair_points = 1 << 17, pair_work = 2e9;
// Between a scan's points an output may pass their range by this share of it. An open side is scanned so many spreads.
constexpr double unseen_share = 0.25, open_reach = 4;
// Local searches: those that wait for their turn, and those that run side by side.
constexpr size_t waiting_leads = 1024, leads_at_once = 16;
// The share of its cost that a further change must save.
constexpr double worth_a_change = 1e-4;

constexpr size_t fit_tables = 9;
// Chances of so large a chi-square, below which a fit gets two more starts, and all of them.
constexpr double doubtful_chance = 1e-2, very_doubtful_chance = 1e-4;
// With unknown noise, a residual past this share of the outputs' spread is doubtful.
constexpr double nearly_exact = 1e-3;

// ---- An input error. None of these decides a verdict. Shares are of what the error costs a side of a range. ----

// A side with less than this to spare gets a closer look.
constexpr double near_its_end = 0.25;
// What a back-off leaves to spare for the proof: with a cost, and where nothing is lost by more.
constexpr double backoff_to_spare = 0.01, free_backoff_to_spare = 0.1;
// Rounds of back-offs: before the share begins to double, and in all. So many searches may fail on the way.
constexpr int patient_backoffs = 4;
constexpr size_t most_backoffs = 12, most_backoff_failures = 4, backoff_starts = 16;
// The share of a range's width that its two back-offs may take.
constexpr double most_narrowing = 0.98;
// A side that was not proved is narrowed by this share, and then by so many times more in each of so many rounds.
constexpr double first_proof_backoff = 0.02, proof_backoff_growth = 2.5;
constexpr int most_proof_retries = 7;
constexpr size_t doubts_at_once = 256;

// ---- The prover. These decide which proofs are found, and never whether one holds. ----

// Up to this many boxes, each row walks in a lane of its own. With more, its boxes are tuned and fill all lanes.
constexpr size_t quick_boxes = some_proof_boxes;
// The memory for boxes that wait, which grows with the budget; and how many have room whatever their size.
constexpr size_t least_frontier_bytes = 4 << 20, most_frontier_bytes = 256 << 20, fewest_boxes = 32;
constexpr size_t frontier_bytes_per_box = 64, frontier_boxes_per_feature = 100;
// The room that is kept for going depth first, and the depth at which a box is given up.
constexpr size_t diving_room = 8192, most_depth = 500;
// Boxes to split in a round, which grow with those spent.
constexpr size_t fewest_splits = 16, most_splits = 256;
// So many points seed the solver, each time that the boxes have doubled, within these limits.
constexpr size_t n_seeds = 16, first_seeding = 48, longest_unseeded = 16384;
// A proof's pace is watched from so many boxes on, or this share of its budget.
constexpr size_t first_forecast = 32, unwatched_share = 4096;
// From this budget on, a unit of it is so many operations on vectors; below, it shrinks towards one box.
constexpr double full_units = 1000, proof_unit = 3e6, gap_unit = 3e8;
// A proof that rows share gets the budget of so many.
constexpr size_t shared_budgets = 2;
constexpr double work_worth_a_thread = 1e6;
// Under a time limit, a row may take this many equal shares of the time that is left.
constexpr double time_shares = 1.5;
// A walk is given up if closing a box would take more halvings than this. So many inputs never cause that.
constexpr double most_halvings = 12.01;
// Forms have no slopes past this many inputs, or this many times features.
constexpr size_t most_slopes = 256, most_slope_vectors = 1 << 21;
// The most work that one box may spend on backward bounds for hidden features.
constexpr double most_tightening = 1 << 24;
// The box of features that the last step takes is tried where its matrix is this small, or no larger than the network.
constexpr size_t small_last_step = 1 << 16;
// In units of an output's spread, a narrower range is aimed at like a point.
constexpr double narrow_target = 1e-2;
// In the same units, no output's error counts as less.
constexpr double least_error = 1e-3;
constexpr int aiming_rounds = 3;
// From this size on, an interval is summed end by end.
constexpr double vast_feature = 1e9;

// Planes give way to the interval when they are this many times its width apart.
constexpr double widest_planes = 1.001;
// A plane first leans only if that gains this share of its gap.
constexpr double gain_to_lean = 0.0123;
// A hidden feature gets backward bounds if its form's error is this share of its interval's width.
constexpr double loose_error = 0.0234;
// A group's form gives way to the set that it lies in when its squared error is this share of the squared radius.
constexpr double loosest_form = 0.345;
// A corner sets a line's slope only from this share of the interval on.
constexpr double nearest_corner = 0.00123;
// Two tangents' meeting place is trusted if they part by this share of the values.
constexpr double least_bend = 1.23e-6;
// The next tangent is taken there, but at least this share of the way from either.
constexpr double nearest_tangent = 0.0123;

// ---- First guesses. Lengths in the keys are in halves of a cell's width. ----

// In deviations of the keys: what counts against a seed for a Jacobian of the usual weakness, and for each standard
// unit from the centre.
constexpr double weak_seed = 1, far_seed = 0.125;
// An anchor is sought for so many steps, or until it is this near to its cell's centre. A further one is given up.
constexpr int anchor_steps = 6;
constexpr double anchor_miss = 1, furthest_anchor = 4;
// An input on a bound moves this much less readily than a free one.
constexpr double bound_mobility = 1e-2;
constexpr double chart_ridge = 1e-4;
// A chart's guesses go straight to the check if its error is below this share of tol; past this length, it is not used.
constexpr double close_error = 0.7, useless_error = 0.1;
// A secant step should leave this share of the miss for each unit of the chart's error, and must leave at most this.
constexpr double contraction_per_error = 2, secant_progress = 0.7;
constexpr int secant_steps = 5;
// This changes no bit.
constexpr size_t pool_guesses = 1024;

// ---- The root finder ----

// The damping is this times cost / radius^2: looking for a root, coming closest, and crawling near a root.
constexpr double root_caution = 0.02, closest_caution = 0.25, crawling_caution = 2e-10;
constexpr double crawling_cost = 1e-8;
constexpr int slow_steps = 7, steps_to_judge_pace = 3;
// Looking for a root, a step is undone only if the cost grew this many times.
constexpr double worst_climb = 1e6;
// The shares of the foreseen gain above which the model is trusted, and below which it is poor.
constexpr double good_gain = 0.75, poor_gain = 0.25;
constexpr double radius_growth = 3, radius_shrink = 0.85, retreat_share = 0.25;
// A step is idle unless the best cost fell below this share of its mark.
constexpr double root_progress = 0.7, closest_progress = 0.9999;
// How often a step is solved again after bounds have stopped some inputs.
constexpr int root_rounds = 2, closest_rounds = 8;
// The caution of a first attempt from the table, where inputs are plenty and bold steps only run into their bounds.
constexpr double wide_caution = 0.25;
// A step is handed in unseen if so many times its likely error is within tol. The second is for costly Jacobians.
constexpr double landing_margin = 2, bold_landing_margin = 0.5;
constexpr size_t costly_directions = 4;
// Until a step has shown otherwise, the linear model is taken to err by this share of a step's squared length.
constexpr double usual_bend = 0.15;
// A first attempt's early steps take turns at true and secant Jacobians, if a true one takes at least so many
// directions, and each of those so many products for an entry.
constexpr size_t secant_sweeps = 10, secant_directions = 3, products_per_entry = 50;

// ---- The fitter, on the CPU and on the GPU. search/least_squares.hpp explains its certificate. ----

// Of each unknown's own curvature, so that a direction which the data do not see has a huge variance and no NaN.
constexpr double fit_ridge = 1e-12;
constexpr double fit_easing = 16, fit_stiffening = 4;
constexpr int fit_rounds = 8;
// A fit ends when a step promises this share of chi-square, if the damping took at most this share of the promise.
constexpr double least_fit_promise = 1e-7, harmless_damping = 0.05;
// Squared lengths: of a step that ends a fit whatever it promises, and of a last step that is taken unchecked.
constexpr double least_fit_step = 1e-22, longest_unchecked_step = 1e-4;
// Stricter values of the rest send more rows to the slower method. The ridge may take this share of a variance.
constexpr double slightly_unseen = 1e-6;
// What may be left to gain, as a share of chi-square: where all steps went as foreseen, and where some did not.
constexpr double negligible_gain = 1e-9, negligible_bent_gain = 1e-6;
// The share of each input that an exact fit's last step may be.
constexpr double last_digits = 1e-7;

// ---- Large problems ----

// In operations on vectors: from 10 microseconds in the cache to a millisecond on fresh pages.
constexpr size_t work_between_polls = 1 << 15;
// From this smaller side on, and this product of it with both sides, a matrix is factored lane by lane.
constexpr size_t least_large_side = 32, least_large_work = 1 << 22;
// A Jacobian with more entries takes one column of rows at a time, and spreads a few rows' directions over the lanes.
constexpr size_t large_jacobian = 4096;
// Spreading the directions also pays in a chain with more weights than this.
constexpr size_t many_weights = 100'000;
// Shares of a column's squared length: what rounding may add in a Cholesky factor, and what does not count as rank.
constexpr double blur = 1e-13, negligible_share = 1e-12, negligible_in_float32 = 1.5e-11;
// A pivot has at least this share of what the best one has left.
constexpr double least_pivot = 0.02;
// A quadratic program is solved in the dual up to as many constraints as inputs, within these limits.
constexpr size_t least_dual_rows = 32, most_dual_rows = 64, most_dual_curvatures = 96;
// The weights of constraints in the primal, over the cost's stiffness.
constexpr double first_penalty = 30, penalty_growth = 30, last_penalty = 1e9;
// Of the equations' row space, rows with a smaller squared length give way to the others.
constexpr double weak_equation = 1e-6;
// The squared miss that is allowed, over the squared lengths of the step and of the gradient.
constexpr double primal_error = 1e-14, primal_noise = 1e-26;
constexpr int most_primal_rounds = 12, most_primal_steps = 200, most_line_trials = 40;
// A line search ends at this share of its first slope.
constexpr double level_slope = 1e-3;
// With more rows than this and than columns, reach within a box is decided by penalties.
constexpr size_t most_box_rows = 128;
constexpr double first_pull = 1e-3, pull_decay = 1e-3, last_pull = 1e-9;
constexpr int most_pulls = 6;
// As a share of a row's size, this far outside counts as on the edge.
constexpr double past_the_edge = 1e-10;

}  // namespace fastinv::tuning
