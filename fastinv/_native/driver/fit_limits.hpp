// The limits that decide whether a fit starts again and what its report says, on the CPU and on the GPU.
#pragma once

namespace fastinv {

// A channel that misses by more deviations than this is a spike.
constexpr double spike = 4;
// A fit is poor below this chance, or with a larger share of spikes.
constexpr double poor_chance = 1e-3, most_spikes = 0.25;
// Another optimum fits about as well if it costs at most this much more. The wrong one of two is better by more in one
// fit of 700, at worst.
constexpr double about_as_good = 9;
constexpr double deviations_for_95 = 1.959963984540054;
// A fit gets a few starts below the first chance of its chi-square, and many below the second. Higher ones
// find more of the best optima, and start again on more fits that were right.
constexpr double doubtful_chance = 10 * poor_chance, very_doubtful_chance = poor_chance / 10;
// With unknown noise, a fit gets more starts if its residual is past this share of the outputs' spread.
constexpr double nearly_exact = 1e-3;
// Of a uniform distribution, over its width.
constexpr double deviation_per_width = 0.28867513459481287;

}  // namespace fastinv
