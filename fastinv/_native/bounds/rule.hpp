// Bound propagation with affine forms (zonotopes) and CROWN. Each lane holds one box of inputs, and each operation of
// the network is a Rule that passes bounds on.
//
// Going forward, a feature gets an interval and an affine form, centre + slopes . t +- error, where t in [-1, 1]^n are
// the coordinates of the box. The form narrows the interval. An operation that is not linear also gets a plane below it
// and one above it, which hold on its sources' intervals. A parameter alpha tilts each plane, as in alpha-CROWN.
//
// Going backward (CROWN), a weighted sum of features is bounded from above. Each operation hands its coefficients to
// its sources along the plane that their sign asks for, and adds that plane's offset to the total.
//
// A map is a function of single features, such as an activation. Each feature that it reads has a slot, which holds
// limits from a split or from a larger box, and a Lagrange multiplier beta for those limits, as in beta-CROWN. The
// beta is what makes a split count for the earlier nodes.
//
// Every bound has a margin for rounding, and holds wherever all functions are within their domains. A bound that is
// not finite is unknown, whatever its sign: a sum may overflow on its way to a total of the other sign.
//
// fastinv/_proofs takes the slopes that are chosen here, finds the best offsets for them, and allows for half as much
// rounding. So its bounds are at least as tight, and it needs to know nothing of how the slopes were chosen.
#pragma once

#include "../simd/columns.hpp"
#include "../simd/poll.hpp"
#include "gains.hpp"
#include "recorder.hpp"

namespace fastinv::FASTINV_ISA::bounds {

using V = Vec<double>;
using Lanes = Mask<double>;
constexpr size_t width = lanes<double>;
constexpr double epsilon = Format<double>::epsilon;

FASTINV_INLINE V lower_bound(V value) { return is_finite(value) ? value : splat(-infinity); }
FASTINV_INLINE V upper_bound(V value) { return is_finite(value) ? value : splat(infinity); }

inline Lanes lanes_in(unsigned set) {
    return fill_lanes<double>(width, [&](size_t lane) { return set >> lane & 1; }) > 0;
}

// Zero times infinity is zero here.
FASTINV_INLINE V times(V factor, V value) { return factor == 0 ? V{} : factor * value; }
FASTINV_INLINE V most_of(V factor, V low, V high) { return times(factor, factor > 0 ? high : low); }
FASTINV_INLINE V finite_or_zero(V value) { return is_finite(value) ? value : V{}; }

// An alpha lies in [-1, 1], and cannot move past an end.
FASTINV_INLINE V unless_blocked(V move, V alpha) { return (abs(alpha) >= 1) & (move * alpha > 0) ? V{} : move; }

enum class Effort {
    intervals,  // no planes
    planes,     // parallel planes
    optimised   // planes with alphas, and slots with betas
};

// How much room the rules of a graph need.
struct Layout {
    size_t n_parameters() const { return n_alphas + n_slots; }

    size_t n_features = 0, n_notes = 0, n_alphas = 0, n_slots = 0, n_scratch = 0, n_choices = 0, n_places = 0;
    size_t work = 0;              // of one pass, in operations on vectors
    double rounding;              // of any sum here, relative to the sum of its terms' sizes
    double forward_rounding = 0;  // the same, of the sums that give one feature
};

// The coefficients of this many sums can go backward at once.
constexpr size_t most_sums = 6;

struct FeatureBounds {
    FeatureBounds(const Layout &layout, const double *influence, Effort effort, size_t n_slopes, bool has_symbols,
                  Arena &arena)
        : effort(effort),
          n_slopes(n_slopes),
          n_spreads(3 + has_symbols),
          rounding(layout.rounding),
          forward_rounding(layout.forward_rounding),
          influence(influence),
          poll(arena, (5 + n_slopes) * layout.work),
          // An odd stride spreads the columns over the cache's sets.
          linear(arena, 2 + n_slopes, layout.n_features | 1),
          spread(arena, n_spreads, layout.n_features | 1),
          coefficients(arena, effort == Effort::intervals ? 1 : most_sums, layout.n_features | 1),
          middle(linear[0]),
          centre(linear[1]),
          radius(spread[0]),
          error(spread[1]),
          size(spread[2]),
          rest(has_symbols ? spread[3] : nullptr),
          low(arena.take<V>(layout.n_features)),
          high(arena.take<V>(layout.n_features)),
          swing(arena.take<V>(layout.n_features)),
          gaps(arena.take<V>(layout.n_features)),
          values(arena.take<V>(if_optimised(layout.n_features))),
          means(arena.take<V>(if_optimised(layout.n_features))),
          notes(arena.take<V>(layout.n_notes)),
          alphas(arena.take<V>(if_optimised(layout.n_parameters()))),
          betas(alphas + layout.n_alphas),
          moves(arena.take<V>(if_optimised(layout.n_parameters()))),
          limits(arena.take<V>(if_optimised(2 * layout.n_slots))),
          scratch(arena.take<V>(layout.n_scratch)) {}

    V *slopes(size_t input) const { return linear[2 + input]; }
    size_t if_optimised(size_t count) const { return effort == Effort::optimised ? count : 0; }

    const Effort effort;
    const size_t n_slopes;  // of an affine form: the number of inputs, or 0 where that is too dear
    const size_t n_spreads;
    const double rounding, forward_rounding;
    const double *const influence;  // positive for the features that some output depends on
    const Poll poll;

    // A matrix takes `linear` to the next node's, and its magnitudes take `spread`.
    const Columns<double> linear, spread, coefficients;
    V *const middle, *const centre, *const radius, *const error, *const size;
    V *const rest;  // with noise symbols: the part of the error that they do not stand for
    V *const low, *const high;
    V *const swing;                               // the sum of the slopes' sizes
    V *const gaps;                                // of a map's feature: half the distance between its planes
    V *const values, *const means;                // where the last bound is attained, and a running mean of that
    V *const notes;                               // what each rule keeps for the way back
    V *const alphas, *const betas, *const moves;  // the first two are one array of parameters, and each has a move
    V *const limits;                              // for each slot, a lower and an upper one
    V *const scratch;
    Recorder recorder;
    Lanes is_outside{};  // no point of the box is within every domain and all limits
};

FASTINV_INLINE V most_in_intervals(const FeatureBounds &bounds, size_t sum, size_t first, size_t count) {
    V total{}, size{};
    for (size_t f = first; f < first + count; ++f) {
        const V term = most_of(bounds.coefficients[sum][f], bounds.low[f], bounds.high[f]);
        total += term;
        size += abs(term);
    }
    return total + bounds.rounding * size;
}

// Shares a cost among the inputs, as they move one feature.
FASTINV_INLINE void share_out(const FeatureBounds &bounds, size_t feature, V cost, V *shares) {
    const V rate = finite_or_zero(min(cost, splat(1e100)) / bounds.swing[feature]);
    for (size_t i = 0; i < bounds.n_slopes; ++i) shares[i] = fma(rate, abs(bounds.slopes(i)[feature]), shares[i]);
}

class Rule {
  public:
    explicit Rule(size_t size) : size(size), work(size) {}
    virtual ~Rule() = default;

    // Gives its features an interval and an affine form. An infinite error stands for no form.
    virtual void enclose(FeatureBounds &bounds) const = 0;
    // For the first `n_sums` columns of coefficients.
    virtual void pull_back(FeatureBounds &bounds, size_t n_sums, V *totals) const = 0;
    // Ends the first sum here, with what is known of the features themselves.
    virtual void cut_off(FeatureBounds &bounds, V &total) const { total += most_in_intervals(bounds, 0, first, size); }
    // Computes `values` forward, along the planes that the first sum took.
    virtual void replay(FeatureBounds &bounds) const = 0;
    // Sets its alphas' moves to the subgradient at the means. Returns what a step of 1 should gain in the first sum.
    virtual V find_moves(FeatureBounds &) const { return V{}; }
    // After its alphas have changed.
    virtual void apply_alphas(FeatureBounds &) const {}
    // Adds what its planes' gaps cost the first sum to `slack`, and each input's part in that to `shares`.
    virtual void attribute_gaps(const FeatureBounds &, V &, V *) const {}
    // Writes down the slopes of its forms; or those of the planes in use, as `below` and the kind after it.
    virtual void record_forms(const FeatureBounds &) const {}
    virtual void record_planes(const FeatureBounds &, Choice) const {}
    // These four are for symbols.hpp. The first gives `rest`; and `gaps`, if it has them, which come on top of that.
    virtual void pass_rest(FeatureBounds &bounds) const { copy(bounds.error + first, size, bounds.rest + first); }
    // If each feature's form is a sum over one or two sources: their number, first features, and factors in one lane.
    virtual size_t list_factors(const FeatureBounds &, size_t, size_t *, double *) const { return 0; }
    // Otherwise it adds up a symbol's gains on its features.
    virtual void pass_symbol(const FeatureBounds &, const Gains &, GainSums &) const {}
    // The first feature from `least` on whose symbols it passes, or its own.
    virtual size_t first_source(size_t) const { return first; }
    // Adds to its sources' influence, for each of its features that has any.
    virtual void add_influence(double *influence) const = 0;

    const size_t size;
    size_t work, n_notes = 0, n_alphas = 0, n_scratch = 0, n_terms = 0, n_forward_terms = 0, n_choices = 0,
                 n_places = 0;
    size_t dense_weights = 0, dense_outputs = 0;  // of its dense blocks
    bool has_gaps = false;
    double floor = -infinity, ceiling = infinity;  // of its features, whatever the box
    size_t first = 0, first_note = 0, first_alpha = 0, first_choice = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
