// A prior as a term of the cost: -2 log of its density, less about its least value.
//
// It is a function of t = (x - loc) / scale and of two shapes, a and b, as in SciPy. Its support is part of the row's
// box. Where it does not curve upward, its linear model borrows a curvature that keeps the steps short.
#pragma once

#include "../simd/warp.hpp"
#include "noise_law.hpp"

namespace fastinv::FASTINV_ISA {

// Of a row's prior. It is a function of t = gain * form + shift, and its cost counts `share` times.
template <class V> struct PriorValues {
    V gain, shift, a, b, share;
};

template <class T> class Prior {
    using V = Vec<T>;

  public:
    Prior() = default;
    explicit Prior(const fastinv_prior &spec) : family_(spec.family), knots_(spec.knots, 4 * spec.n_knots) {}

    Scored<V> operator()(V t, V a, V b) const {
        const Taylor own = expand(t, a, b);
        const V slope = sqrt(own.curvature > 0 ? own.curvature : own.slope * own.slope / 16);
        return {own.cost, slope > 0 ? own.slope / slope : V{}, slope};
    }

  private:
    // The derivatives are those of half the cost.
    struct Taylor {
        V cost, slope, curvature;
    };

    // Nearer to the end of a support than this, a density counts as it is there. A step onto the end then costs a
    // finite amount, and each later one doubles the distance.
    static constexpr T edge = 1e-9;

    // Of the density t^k, which is taken to be greatest at `mode`.
    static Taylor power(V t, V k, V mode) {
        t = max(splat(edge), t);
        return {-2 * k * log(t / (k > 0 ? mode : splat(edge))), -k / t, k / (t * t)};
    }

    Taylor expand(V t, V a, V b) const {
        const V one = splat(T(1));
        switch (family_) {
            case FASTINV_NORMAL:
                return {t * t, t, one};
            case FASTINV_LOGNORMAL: {
                t = max(splat(T(1e-15)), t);
                const V z = log(t) / a + a, gain = 1 / (a * t);
                return {z * z, z * gain, gain * gain};
            }
            case FASTINV_GAMMA: {
                const Taylor rise = power(t, a - 1, a - 1);
                return {rise.cost + 2 * (t - max(a - 1, V{})), rise.slope + 1, rise.curvature};
            }
            case FASTINV_BETA: {
                const V total = max(a - 1, V{}) + max(b - 1, V{});
                const Taylor rise = power(t, a - 1, (a - 1) / total), fall = power(1 - t, b - 1, (b - 1) / total);
                return {rise.cost + fall.cost, rise.slope - fall.slope, rise.curvature + fall.curvature};
            }
            case FASTINV_STUDENT: {
                const V weight = (a + 1) / (a + t * t);
                return {(a + 1) * log1p(t * t / a), weight * t, weight};
            }
            case FASTINV_LOGUNIFORM:
                t = max(a, t);
                return {2 * log(t / a), 1 / t, V{}};
            default:
                return look_up(t);
        }
    }

    // The slope is linear between the knots, and the cost is its integral.
    Taylor look_up(V t) const {
        Taylor found{};
        for (size_t lane = 0; lane < lanes<T> / n_lane_threads; ++lane) {
            const T at = lane_of(t, lane);
            size_t first = 0, last = knots_.size() / 4 - 1;
            while (last - first > 1) (at < knots_[(first + last) / 2 * 4] ? last : first) = (first + last) / 2;
            const double *const knot = &knots_[4 * first], *const next = knot + 4;
            const double past = at - knot[0], inside = clamp(past, 0.0, next[0] - knot[0]);
            const double share = inside / (next[0] - knot[0]), slope = knot[2] + share * (next[2] - knot[2]);
            set_lane(found.cost, lane, knot[1] + inside * (knot[2] + slope) + 2 * (past - inside) * slope);
            set_lane(found.slope, lane, slope);
            set_lane(found.curvature, lane, knot[3] + share * (next[3] - knot[3]));
        }
        return found;
    }

    fastinv_prior_family family_{};
    Array<double> knots_;
};

}  // namespace fastinv::FASTINV_ISA
