// The limits that decide what a fit's report says, on the CPU and on the GPU.
#pragma once

namespace fastinv {

// A fit is poor below this chance, or with a larger share of spikes.
constexpr double poor_chance = 1e-3, most_spikes = 0.25;
// Of a uniform distribution, over its width.
constexpr double deviation_per_width = 0.28867513459481287;

}  // namespace fastinv
