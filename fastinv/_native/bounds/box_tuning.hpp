// Like tuning.hpp, for the work on one box of the branch and bound. None of these decides whether a proof holds.
#pragma once

#include <stddef.h>

namespace fastinv::tuning {

// ---- The tuner ----

constexpr int rounds_in_root = 60, rounds_in_box = 6;
// Polyak's step is multiplied by the first, and that by the second after each step that gained nothing.
constexpr double boldness = 1.5, caution = 0.7;
// No step is longer than this, which has halved after so many rounds.
constexpr double longest_step = 0.5, step_decay = 8;
constexpr double lean_rate = 1.5, multiplier_rate = 1.5, turning_rate = 2;
// A multiplier's interval counts as at least this many times as wide as its miss.
constexpr double misses_per_width = 8;
// The newest values have at least this share in the means.
constexpr double least_share = 0.5;
// An input goes all the way to its best end if that is worth the deficit over this many times the number of inputs.
constexpr double firmness = 30;

// ---- Splits. The scores are relative to that of a ReLU after the first layer. ----

constexpr double first_worth = 1.5, curve_worth = 0.1, indirect_worth = 1, step_worth = 1;
// An input's worth grows with the square of the layers past the second.
constexpr double input_worth = 0.12, depth_worth = 0.5;
// Gaps that cost less than this share of a box's deficit do not guide its split.
constexpr double trifling_slack = 0.01;
// With so few inputs free, only they are split.
constexpr double few_inputs = 3;
// A split that gains less than this share of its score makes the next more likely to be of an input.
constexpr double idle_split = 0.02;
// Each part of a curve's interval gets at least this share of it.
constexpr double least_part = 0.33;
// Up to this depth, backward bounds on hidden features cost more than they gain, and trials of splits pay.
constexpr size_t shallow_depth = 2;
// The boxes that get a trial, over the root of those that were split; and what a trial still counts after the next.
constexpr double trial_rate = 4, trial_memory = 0.97;
// A half counts as having gained this share of its sibling's gain. An input's split is owed this share of its score.
constexpr double sibling_gain = 0.05, deferred_gain = 0.15;

// ---- Answers ----

// Each open box also tries so many random points of the whole box. This share of their inputs lies on each face.
constexpr size_t samples_per_box = 4;
constexpr double share_on_face = 0.12;
// A proof is given up if its pace needs more doublings than are left, plus a share of this over the root of its boxes.
constexpr double early_patience = 10;
// If an output with a range has been idle, it goes on until only so many doublings are left.
constexpr double doublings_after_idling = 4;

// ---- Leans and cuts ----

// A ReLU's first lean is this times the share by which its interval's middle lies off its kink.
constexpr double first_lean = 12;
// A split makes a cut unless its form stays on its side over this share of its swing.
constexpr size_t most_cuts = 32;
constexpr double weakest_cut = 0.4123;
// Hildreth's method starts this many radii out, on average, and overshoots by this factor.
constexpr double cut_reach = 1.5, cut_step = 1.5;
constexpr int cut_sweeps = 2;

}  // namespace fastinv::tuning
