// The seeds, anchors and bases of charts that lie along the training data. chart_maker.hpp does the rest.
#pragma once

#include "atlas.hpp"
#include "shaped_step.hpp"

namespace fastinv::FASTINV_ISA {

// Keeps a step finite where a Jacobian with this sum of squares loses rank.
template <class V, class T = Element<V>> V least_damping(V size) { return fma(size, splat<T>(1e-12), splat<T>(1e-20)); }

// Right inverses of the keys' Jacobian that are shortest in the data's local covariance.
template <class T> class ShapedBasis {
    using V = Vec<T>;

  public:
    ShapedBasis(const DataShape<T> &shape, size_t d, bool in_span, Arena &arena)
        : step(shape, d, in_span, arena), n_(shape.n), d_(d), z_(arena, d, step.width()) {}

    // Fills d vectors of `basis`, with the mobility that `step` has.
    void find(const V *jacobian, V *basis) {
        const V size = dot(jacobian, jacobian, d_ * n_);
        step.begin_unbounded();
        for (size_t k = 0; k < d_; ++k) {
            V residual[FASTINV_MOST_KEYS] = {};
            residual[k] = splat<T>(-1);
            step.solve(jacobian, residual, size, least_damping(size), Mask<T>{} - 1);
            copy(step.change, n_, basis + k * n_), copy(step.z(), step.width(), z_[k]);
        }
    }

    // The same, but an input that would leave the box within the cell moves less.
    void find_within(const V *jacobian, const V *anchor, const T *low, const T *high, V *basis) {
        // Less mobility for one input asks more of the others, which may then leave the box in their turn.
        constexpr int rounds = 3;
        step.begin_at(anchor, low, high), find(jacobian, basis);
        for (int round = 0; round < rounds; ++round) {
            Mask<T> is_changed{};
            for (size_t i = 0; i < n_; ++i) {
                V extent{};
                for (size_t k = 0; k < d_; ++k) extent += T(1 + tuning::anchor_miss) * abs(basis[k * n_ + i]);
                const V room = max(min(anchor[i] - low[i], high[i] - anchor[i]), V{});
                step.mobility[i] = extent > room ? step.mobility[i] * room / extent : step.mobility[i];
                is_changed |= extent > room;
            }
            if (!any(is_changed)) return;
            find(jacobian, basis);
        }
    }

    // Of two vectors of the last basis, in the inverse of the covariance.
    V product(size_t k, size_t l) const { return dot(z_[k], z_[l], step.width()); }

    ShapedStep<T> step;

  private:
    const size_t n_, d_;
    const Columns<T> z_;
};

}  // namespace fastinv::FASTINV_ISA
