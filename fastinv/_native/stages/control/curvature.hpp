// What Gauss-Newton leaves out: the network's own curvature, weighted by the multipliers. It matters far from the
// references, and at kinks, which a search would otherwise cross back and forth.
//
// It is learnt for each step of the horizon, from how the Jacobian changed over a trial, by symmetric rank-one updates.
// Only updates that add curvature are made, so every program stays convex.
#pragma once

#include "program.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class Curvature {
  public:
    Curvature(Program<V> &program, Arena &arena)
        : multipliers(arena, program.design.horizon, program.design.n_outputs()),
          program_(program),
          design_(program.design),
          learnt_(program.riccati.curvature),
          moves_(arena, design_.horizon, design_.n),
          errors_(arena, design_.horizon, design_.n) {}

    void forget() { program_.riccati.has_curvature = false; }

    void read_multipliers() {
        for (size_t k = 0; k < design_.horizon; ++k)
            for (size_t o = 0; o < multipliers.width; ++o) multipliers[k][o] = program_.riccati.multiplier(k, o);
    }

    V along_change() const {
        V sum{};
        const size_t n = design_.n;
        const Steps<V> &change = program_.riccati.change;
        for (size_t k = 0; program_.riccati.has_curvature && k < design_.horizon; ++k) {
            const auto move = [&](size_t i) {
                return i >= design_.n_states ? change[k][i] : k ? change[k - 1][i] : V{};
            };
            for (size_t a = 0; a < n; ++a)
                for (size_t i = 0; i < n; ++i) sum += move(a) * learnt_[k][a * n + i] * move(i);
        }
        return sum;
    }

    // Learns from the way to a trial. `expected` is the program's whole curvature along that way, its damping's
    // included. The result is the true one over it.
    V learn(Which<V> chosen, const Trajectory<V> &trial, V expected, V of_damping) {
        // Gauss-Newton alone is quicker while it is nearly right. What was learnt shrinks when it is too much.
        constexpr double too_little = 1.2, too_much = 0.9, least_share = 0.2;
        V error{}, own{};
        compare(trial, error, own);
        const V ratio = 1.0 + (error - of_damping) / expected;
        const Which<V> lacks = chosen & (ratio > too_little), exceeds = chosen & (ratio < too_much) & (own > 0.0);
        if (any(lacks)) add(lacks);
        const V share = exceeds ? clip((own + error) / own, all<V>(least_share), all<V>(1)) : all<V>(1);
        for (size_t i = 0; any(exceeds) && i < learnt_.size; ++i) learnt_.data[i] *= share;
        return ratio;
    }

    const Steps<V> multipliers;

  private:
    // The change in the Lagrangian's gradient, less what was known of it; and both along the way.
    void compare(const Trajectory<V> &trial, V &error, V &own) const {
        const Trajectory<V> &path = program_.path;
        const size_t n = design_.n;
        for (size_t k = 0; k < design_.horizon; ++k) {
            V *const s = moves_[k], *const r = errors_[k], sum{};
            for (size_t i = 0; i < n; ++i) {
                const size_t step = i < design_.n_states ? k - 1 : k;
                s[i] = step > k ? V{} : trial.values[step][i] - path.values[step][i];
            }
            for (size_t a = 0; a < n; ++a) {
                V known{}, found{};
                for (size_t i = 0; program_.riccati.has_curvature && i < n; ++i) known += learnt_[k][a * n + i] * s[i];
                for (size_t o = 0; o < multipliers.width; ++o)
                    found += multipliers[k][o] * (trial.jacobians[k][o * n + a] - path.jacobians[k][o * n + a]);
                // The first state is given.
                r[a] = k || a >= design_.n_states ? found - known : V{};
                sum += r[a] * s[a];
                own += known * s[a];
            }
            error += sum;
        }
    }

    void add(Which<V> chosen) {
        // An error that lies nearly across the way would give far too much curvature. This is the least cosine.
        constexpr double alignment = 0.07;
        if (!program_.riccati.has_curvature) learnt_.clear();
        program_.riccati.has_curvature = true;
        const size_t n = design_.n;
        for (size_t k = 0; k < design_.horizon; ++k) {
            const V *const s = moves_[k], *const r = errors_[k];
            V along{}, ss{}, rr{};
            for (size_t i = 0; i < n; ++i) {
                along += r[i] * s[i];
                ss += square(s[i] * design_.per_scale[i]);
                rr += square(r[i] * design_.scale(i));
            }
            const Which<V> learns = chosen & (along > 0.0) & is_finite(ss * rr);
            if (!any(learns)) continue;
            const V gain = along / max(square(along), square(alignment) * ss * rr);
            for (size_t a = 0; a < n; ++a)
                for (size_t i = 0; i < n; ++i)
                    learnt_[k][a * n + i] += learns & is_finite(gain) ? r[a] * r[i] * gain : V{};
        }
    }

    Program<V> &program_;
    const Design &design_;
    const Steps<V> &learnt_, moves_, errors_;
};

}  // namespace fastinv::FASTINV_ISA::control
