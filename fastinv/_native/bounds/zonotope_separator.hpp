// Looks for a direction that separates one target from each of a column of zonotopes. It finds one wherever there is
// one, since each miss costs a whole subtree of boxes. Only the last inequality has to be sound.
#pragma once

#include "../linalg/box_newton.hpp"
#include "question.hpp"
#include "zonotope.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class ZonotopeSeparator {
  public:
    struct Outcome {
        Lanes is_separated, is_unsure;
    };

    // Every lane of `question` holds the target.
    ZonotopeSeparator(const Question &question, Arena &arena)
        : direction(arena.take<V>(question.m)),
          question_(question),
          n_(question.n),
          m_(question.m),
          trust_(arena.take<V>(m_)),
          point_(arena.take<V>(m_)),
          place_(arena.take<V>(n_)),
          newton_(m_, n_, arena) {}

    // Quick, and sure of most lanes.
    Outcome glance(Zonotopes boxes) const { return m_ == 2 ? Outcome{by_edges(boxes), Lanes{}} : by_descent(boxes); }

    // Returns the lanes that it separates.
    Lanes decide(Zonotopes boxes, Lanes wanted) {
        for (size_t o = 0; o < m_; ++o) {
            // An open end counts only as far as the zonotope reaches.
            V reach = boxes.error(o);
            for (size_t i = 0; i < n_; ++i) reach += abs(boxes.slopes(o)[i]);
            const V low = question_.wanted_low[o] - boxes.centre(o), high = question_.wanted_high[o] - boxes.centre(o);
            const V from = max(low, min(high, V{}) - reach), to = min(high, max(low, V{}) + reach);
            newton_.z[o] = (from + to) / 2;
            newton_.width[o] = (to - from) / 2 + boxes.error(o);
            wanted &= is_finite(newton_.width[o]);
        }
        wanted &= newton_.solve([&](size_t o, size_t i) { return boxes.slopes(o)[i]; }, wanted).separated;
        for (size_t o = 0; o < m_; ++o) direction[o] = question_.admissible(newton_.direction[o], o);
        return wanted & separates(boxes);
    }

    V *const direction;

  private:
    // Two polygons that do not meet are separated by an edge of one of them.
    Lanes by_edges(Zonotopes boxes) const {
        const V *const slopes[] = {boxes.slopes(0), boxes.slopes(1)};
        V from[2], to[2], chosen[2] = {};
        for (size_t o = 0; o < 2; ++o) {
            from[o] = max(question_.wanted_low[o] - boxes.centre(o) - boxes.error(o), splat(-1e100));
            to[o] = min(question_.wanted_high[o] - boxes.centre(o) + boxes.error(o), splat(1e100));
        }
        const auto try_normal = [&](V a, V b) {
            V reach{};
            for (size_t i = 0; i < n_; ++i) reach += abs(fma(a, slopes[0][i], b * slopes[1][i]));
            const Lanes is_beyond = min(a * from[0], a * to[0]) + min(b * from[1], b * to[1]) > reach;
            const Lanes is_behind = max(a * from[0], a * to[0]) + max(b * from[1], b * to[1]) < -reach;
            chosen[0] = is_beyond ? a : is_behind ? -a : chosen[0];
            chosen[1] = is_beyond ? b : is_behind ? -b : chosen[1];
        };
        for (size_t i = 0; i < n_; ++i) try_normal(slopes[1][i], -slopes[0][i]);
        try_normal(splat(1.0), V{});
        try_normal(V{}, splat(1.0));
        copy(chosen, 2, direction);
        return separates(boxes);
    }

    // Coordinate descent goes toward the zonotope's nearest point, and the direction leads from there to the target.
    Outcome by_descent(Zonotopes boxes) const {
        for (size_t o = 0; o < m_; ++o) {
            trust_[o] = 1 / fma(boxes.error(o), boxes.error(o), splat(1e-200));
            point_[o] = boxes.centre(o);
        }
        for (size_t i = 0; i < n_; ++i) place_[i] = V{};
        // More leave fewer lanes for `decide`, which takes as long as some ten of them.
        constexpr int n_sweeps = 2;
        for (int sweep = 0; sweep < n_sweeps; ++sweep)
            for (size_t i = 0; i < n_; ++i) descend(boxes, i);
        Lanes is_apart{};
        for (size_t o = 0; o < m_; ++o) {
            direction[o] = -miss(o) * trust_[o];
            is_apart |= abs(miss(o)) > boxes.error(o);
        }
        const Lanes is_separated = separates(boxes);
        return {is_separated, is_apart & ~is_separated};
    }

    V miss(size_t o) const { return point_[o] - clip(point_[o], question_.wanted_low[o], question_.wanted_high[o]); }

    void descend(Zonotopes boxes, size_t i) const {
        V slope{}, curvature = splat(1e-300);
        for (size_t o = 0; o < m_; ++o) {
            const V entry = boxes.slopes(o)[i], weighted = entry * trust_[o];
            slope = fma(weighted, miss(o), slope);
            curvature = fma(weighted, entry, curvature);
        }
        const V next = clip(fma(slope, -1 / curvature, place_[i]), splat(-1.0), splat(1.0)), move = next - place_[i];
        place_[i] = next;
        for (size_t o = 0; o < m_; ++o) point_[o] = fma(boxes.slopes(o)[i], move, point_[o]);
    }

    // The errors include a margin for the rounding of this.
    Lanes separates(Zonotopes boxes) const {
        V most{};
        for (size_t o = 0; o < m_; ++o)
            most += fma(direction[o], boxes.centre(o), times(abs(direction[o]), boxes.error(o)));
        for (size_t i = 0; i < n_; ++i) {
            V along{};
            for (size_t o = 0; o < m_; ++o) along = fma(direction[o], boxes.slopes(o)[i], along);
            most += abs(along);
        }
        // Products that underflow lose more than their share.
        return upper_bound(most) + 1e-290 < question_.least(direction);
    }

    const Question &question_;
    const size_t n_, m_;
    V *const trust_, *const point_, *const place_;
    BoxNewton<double> newton_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
