// Random starts, which depend on the seed and their number alone. The GPU compiles this file too.
#pragma once

#include "../simd/simd.hpp"

namespace fastinv::FASTINV_ISA {

// A number in (0, 1) that depends on its arguments alone: the SplitMix64 finaliser.
inline double uniform(uint64_t seed, uint64_t attempt, uint64_t index) {
    uint64_t state = seed;
    const uint64_t words[] = {attempt, index};
    for (const uint64_t word : words) {
        state += (word + 1) * 0x9e3779b97f4a7c15;
        state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
        state = (state ^ state >> 27) * 0x94d049bb133111eb;
        state ^= state >> 31;
    }
    return ((state >> 11) + 0.5) * 0x1p-53;
}

// One input of the `draw`th random start. The first is the centre. Of the others, some stay near it,
// because a uniform point in many dimensions saturates the units, and some are corners, where extremes lie.
inline double random_start(uint64_t seed, size_t draw, size_t i, double low, double high, bool centre_on_box) {
    const bool is_finite = high - low < infinity;
    const double centre = is_finite && centre_on_box ? (low + high) / 2 : clamp(0.0, low, high),
                 share = uniform(seed, draw, i);
    // The draws take turns at these shares of their distance from the centre. The box then clips them.
    constexpr double near_centre = 0.3, past_corner = 30, reach[] = {1, 1, near_centre, past_corner};
    if (draw == 0) return centre;
    const double away = is_finite ? low + share * (high - low) - centre : __builtin_log(share / (1 - share));
    return centre + away * (is_finite ? reach[draw % 4] : min(reach[draw % 4], 4.0));
}

}  // namespace fastinv::FASTINV_ISA
