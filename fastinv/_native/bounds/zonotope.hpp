// The outputs of a column of boxes as zonotopes, which serve every target: centre + slopes t +- error, t in [-1, 1]^n.
//
// A backward bound on each side of each output gives the zonotope. Its errors are several times smaller than those of
// the affine forms, since the gaps of an early layer partly cancel in the later ones. The backward bound on a weighted
// sum of outputs is never above that sum of their bounds. So a direction that separates a target from the zonotope
// also passes the check of a proof, which takes that direction backward along the same planes.
#pragma once

#include "enclosure.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class Zonotopes {
  public:
    static size_t size(const BoundedGraph &graph) { return graph.outputs.size() * (2 + graph.n); }

    Zonotopes(const BoundedGraph &graph, Arena &arena) : numbers(arena.take<V>(size(graph))), n_(graph.n) {}

    V &centre(size_t o) const { return numbers[o * (2 + n_)]; }
    V &error(size_t o) const { return numbers[o * (2 + n_) + 1]; }
    V *slopes(size_t o) const { return numbers + o * (2 + n_) + 2; }

    // Of the boxes that were just enclosed. It leaves each feature's part in all outputs as its coefficient in the
    // first sum, by which splits are chosen. `weights` make the outputs comparable, and `parts` is scratch for that.
    void find(Enclosure &enclosure, const double *weights, V *parts) const {
        const FeatureBounds &features = enclosure.features;
        const size_t m = enclosure.graph.outputs.size(), n_features = enclosure.graph.layout().n_features;
        for (size_t f = 0; f < n_features; ++f) parts[f] = V{};
        V totals[most_sums];
        for (size_t o = 0; o < m; ++o) {
            const size_t sum = 2 * o % most_sums;
            if (!sum) enclosure.most_of_outputs(o, min(most_sums / 2, m - o), totals);
            enclose_output(o, features, sum, totals[sum], -totals[sum + 1]);
            for (size_t f = 0; f < n_features; ++f)
                parts[f] = fma(abs(features.coefficients[sum][f]), splat(weights[o]), parts[f]);
        }
        copy(parts, n_features, features.coefficients[0]);
    }

    V *const numbers;

  private:
    // The output lies below a plane that rises to `most`, whose slopes are those of `sum`, and above one that falls to
    // `least`. Where the two are not parallel, their difference adds to the error.
    void enclose_output(size_t o, const FeatureBounds &features, size_t sum, V most, V least) const {
        V swing{}, other_swing{}, skew{};
        for (size_t i = 0; i < n_; ++i) {
            const V slope = slopes(o)[i] = finite_or_zero(features.coefficients[sum][i] * features.radius[i]);
            const V other = finite_or_zero(features.coefficients[sum + 1][i] * features.radius[i]);
            swing += abs(slope);
            other_swing += abs(other);
            skew += abs(slope + other);
        }
        const V top = most - swing, bottom = least + other_swing - skew;
        const V margin = 4 * features.rounding * (abs(most) + abs(least) + swing + other_swing);
        centre(o) = finite_or_zero((top + bottom) / 2);
        error(o) = upper_bound(abs(top - bottom) / 2 + margin);
    }

    const size_t n_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
