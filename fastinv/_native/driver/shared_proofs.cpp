#include "shared_proofs.hpp"

#include <algorithm>

#include "schedule.hpp"

namespace fastinv {

bool pins_several_outputs(const Settings &settings, const fastinv_batch &batch, size_t row) {
    size_t n_pinned = 0;
    for (size_t o = 0; o < settings.m_asked(); ++o) {
        const auto [least, most] = ends_of(settings, batch, row, o);
        n_pinned += most - least < infinity;
    }
    return n_pinned > 1;
}

SharedProofs::SharedProofs(Call &call, Arena &arena)
    : Part(call), answer_(settings_, 1, arena), least_(arena.take<double>(m_)), most_(arena.take<double>(m_)) {}

bool SharedProofs::rule_out(const fastinv_batch &batch, bool may_set_aside) const {
    // A row's own constraints may be wider than the plan's.
    const Extremes *const extremes = batch.sum_least.values ? nullptr : call_.plan.extremes(call_);
    for (size_t row = 0; extremes && row < batch.n_rows && !call_.has_stopped(); ++row) {
        if (batch.status[row] != FASTINV_APPROXIMATE) continue;
        auto [side, level] = largest_excess(*extremes, batch, row);
        // By default, rows that pin several outputs use only one level in so many. Noisy ones would pay for them all.
        // The furthest is among them, since a target in the wrong units lies beyond it.
        constexpr size_t stride = 16;
        static_assert(Extremes::n_levels % stride == 0);
        if (!settings_.has_budget && pins_several_outputs(settings_, batch, row)) level -= std::fmod(level + 1, stride);
        if (level < 1 || !is_in_shared_box(batch, row)) continue;
        const bool ends_at_extreme = limits_one_output(batch, row);
        const Extremes::Verdict nearer = verdict(*extremes, side, std::floor(level));
        const bool is_in_vain = may_set_aside && nearer == Extremes::given_up && ends_at_extreme;
        if (nearer == Extremes::unreachable)
            take_shared_proof(*extremes, side, std::floor(level), batch, row);
        else if (is_in_vain && extreme_point(*extremes, side))
            batch.status[row] = set_aside;
        else
            continue;
        if (batch.distance[row] < infinity) continue;
        const char *const point = ends_at_extreme ? extreme_point(*extremes, side) : nullptr;
        if (!point) answer_.clear(0, FASTINV_PROVED);
        std::memcpy(static_cast<char *>(batch.x) + row * answer_.x_bytes, point ? point : answer_.x, answer_.x_bytes);
    }
    return std::memchr(batch.status, set_aside, batch.n_rows);
}

// Bisects for the level where proofs begin, until it knows on which side of it the row lies.
bool SharedProofs::decides_lone_row(const fastinv_batch &batch, bool misses_one_output) const {
    const bool is_half_space = misses_one_output ? has_shared_box(batch, 0) : limits_one_output(batch, 0);
    if (batch.sum_least.values || !is_half_space) return false;
    const Extremes *const extremes = call_.plan.extremes(call_);
    const auto [side, level] = extremes ? largest_excess(*extremes, batch, 0) : Excess{};
    if (level <= 0 || level >= Extremes::n_levels - 1) return false;
    double near = std::floor(level), far = near + 1;
    Extremes::Verdict at_near = verdict(*extremes, side, near);
    if (at_near == Extremes::unreachable) {
        take_shared_proof(*extremes, side, near, batch, 0);
        return true;
    }
    if (const Extremes::Verdict at_far = verdict(*extremes, side, far); at_far != Extremes::unreachable)
        return at_far != Extremes::reached;
    for (size_t halvings = 1; halvings <= Extremes::n_halvings && near <= level; ++halvings) {
        const double middle = (near + far) / 2;
        const Extremes::Verdict there = verdict(*extremes, side, middle, halvings);
        if (there == Extremes::unknown) return true;
        if (there != Extremes::unreachable) {
            near = middle;
            at_near = there;
        } else if ((far = middle) <= level) {
            take_shared_proof(*extremes, side, far, batch, 0);
            return true;
        }
    }
    return at_near == Extremes::given_up;
}

// Only the verdict was kept, so a row whose proof is wanted repeats the search that led to it.
void SharedProofs::take_shared_proof(const Extremes &extremes, size_t side, double level, const fastinv_batch &batch,
                                     size_t row) const {
    if (batch.proof) decide(extremes, side, level, batch.proof);
    batch.status[row] = FASTINV_UNREACHABLE;
    batch.trace[row].stage = FASTINV_BY_PROVER;
    batch.trace[row].stop = FASTINV_PROVED;
}

void SharedProofs::decide(const Extremes &extremes, size_t side, double level, fastinv_proof *proof) const {
    fastinv_batch batch = half_space(side, extremes.value(side, std::pow(Extremes::level_ratio, level)));
    batch.proof = proof;
    Schedule(call_, batch).run(Strategy::Search::decide);
}

SharedProofs::Excess SharedProofs::largest_excess(const Extremes &extremes, const fastinv_batch &batch,
                                                  size_t row) const {
    const Values &tol = widest_tol(settings_);
    size_t side = 0;
    double radii = 1;
    for (size_t o = 0; o < m_; ++o) {
        const auto [least, most] = ends_of(settings_, batch, row, o);
        const double above = least - extremes.middle[o], below = extremes.middle[o] - most;
        // The subtractions round, and so does the level's own value.
        const double beyond = std::max(above, below) - tol[o] - 1e-14 * std::abs(extremes.middle[o]);
        if (beyond > radii * extremes.radius[o]) {
            side = 2 * o + (below > above);
            radii = beyond / extremes.radius[o];
        }
    }
    // The level lies a little short of the target, whatever the logarithm's rounding.
    const double level = radii > 1 ? std::log(radii) / std::log(Extremes::level_ratio) - 1e-3 : 0;
    return {side, std::min(level, Extremes::n_levels - 1.0)};
}

bool SharedProofs::is_in_shared_box(const fastinv_batch &batch, size_t row) const {
    for (size_t i = 0; batch.low.values && i < n_; ++i)
        if (row_of(batch.low, row)[i] < settings_.low[i] || row_of(batch.high, row)[i] > settings_.high[i])
            return false;
    return true;
}

// A row with `near` has a box of its own, which is mostly the plan's.
bool SharedProofs::has_shared_box(const fastinv_batch &batch, size_t row) const {
    if (settings_.has_grid()) return false;
    return !batch.low.values || (std::equal(settings_.low.begin(), settings_.low.end(), row_of(batch.low, row)) &&
                                 std::equal(settings_.high.begin(), settings_.high.end(), row_of(batch.high, row)));
}

bool SharedProofs::limits_one_output(const fastinv_batch &batch, size_t row) const {
    size_t n_limited = batch.targets ? m_ : 0;
    for (size_t o = 0; !batch.targets && o < m_; ++o)
        n_limited += row_of(batch.least, row)[o] > -infinity || row_of(batch.most, row)[o] < infinity;
    return n_limited == 1 && has_shared_box(batch, row);
}

// Unknown only if time ran out.
Extremes::Verdict SharedProofs::verdict(const Extremes &extremes, size_t side, double level, size_t halvings) const {
    if (const Extremes::Verdict known = extremes.verdict(side, size_t(level), halvings)) return known;
    decide(extremes, side, level, nullptr);
    if (call_.lacked_time()) return Extremes::unknown;
    const Extremes::Verdict found = answer_.status[0] == FASTINV_UNREACHABLE ? Extremes::unreachable
                                    : answer_.is_solved(0)                   ? Extremes::reached
                                                                             : Extremes::given_up;
    extremes.keep_verdict(side, size_t(level), halvings, found);
    return found;
}

const char *SharedProofs::extreme_point(const Extremes &extremes, size_t side) const {
    // An output's extreme is the closest point to a target this many times its typical radius out. A nearer target
    // might be reached, and a further one leaves the search fewer digits.
    constexpr double radii_past_extreme = 8;
    if (!extremes.keeps_points()) return nullptr;
    if (const char *known = extremes.point(side)) return known;
    Schedule(call_, half_space(side, extremes.value(side, radii_past_extreme))).run(Strategy::Search::closest_point);
    if (call_.lacked_time() || !(answer_.distance[0] < infinity)) return nullptr;
    extremes.keep_point(side, answer_.x);
    return answer_.x;
}

fastinv_batch SharedProofs::half_space(size_t side, double value) const {
    std::fill_n(least_, m_, -infinity);
    std::fill_n(most_, m_, infinity);
    // Indexing the conditional itself is miscompiled by GCC's undefined-behaviour sanitizer.
    double *const ends = side % 2 ? most_ : least_;
    ends[side / 2] = value;
    fastinv_batch batch{1, nullptr, {least_, 0}, {most_, 0}};
    answer_.receive(batch);
    return batch;
}

}  // namespace fastinv
