// What is known of each feature over a box of inputs, and how an operation passes that on. Each lane holds one box.
//
// Going forward, a feature gets an interval, and a form: centre + slopes . t +- error, for the box's coordinates t in
// [-1, 1]^n. Each narrows the other's successors. An operation that is not linear also gets a plane below it and one
// above it, which hold on those intervals.
//
// Going backward, a sum of features with coefficients is bounded from above: each operation hands its coefficients to
// its sources along the plane that their sign asks for, and adds that plane's offset to the total.
//
// A sum may start from any features, and any interval may be narrowed before its readers are enclosed. Each feature
// that a map reads has a slot for both: limits, which a split or a larger box gave it, and a multiplier. That is a
// coefficient on its distance from an end of its interval, and is what makes a split count for the earlier nodes.
//
// Every bound allows for rounding, and holds wherever all functions are within their domains. A bound that is not
// finite is unknown, whatever its sign: a sum may overflow on its way to a total of the other sign.
//
// fastinv/_proofs takes the slopes that are chosen here, finds the best offsets for them, and allows for half as much
// rounding. So its bounds are at least as tight, and it needs to know nothing of how the slopes were chosen.
#pragma once

#include "../simd/columns.hpp"
#include "../simd/poll.hpp"
#include "box_tuning.hpp"
#include "recorder.hpp"

namespace fastinv::FASTINV_ISA::bounds {

using V = Vec<double>;
using Lanes = Mask<double>;
constexpr size_t width = lanes<double>;
constexpr double epsilon = Format<double>::epsilon;

FASTINV_INLINE V lower_bound(V value) { return is_finite(value) ? value : splat(-infinity); }
FASTINV_INLINE V upper_bound(V value) { return is_finite(value) ? value : splat(infinity); }

// Zero times infinity is zero here.
FASTINV_INLINE V times(V factor, V value) { return factor == 0 ? V{} : factor * value; }
FASTINV_INLINE V most_of(V factor, V low, V high) { return times(factor, factor > 0 ? high : low); }
FASTINV_INLINE V finite_or_zero(V value) { return is_finite(value) ? value : V{}; }

// A lean at an end of its range cannot be pulled further.
FASTINV_INLINE V unless_blocked(V pull, V lean) { return (abs(lean) >= 1) & (pull * lean > 0) ? V{} : pull; }

enum class Effort {
    intervals,  // no planes
    planes,     // parallel ones
    tuned       // planes that can lean
};

// How much room the rules of a graph need.
struct Layout {
    size_t n_hints() const { return n_leans + n_slots; }

    size_t n_features = 0, n_notes = 0, n_leans = 0, n_slots = 0, n_scratch = 0, n_choices = 0;
    size_t work = 0;  // of one pass, in operations on vectors
    double rounding;  // of any sum here, relative to the sum of its terms' sizes
};

// The coefficients of this many sums can go backward at once.
constexpr size_t most_sums = 6;

struct FeatureBounds {
    FeatureBounds(const Layout &layout, const double *influence, Effort effort, size_t n_slopes, Arena &arena)
        : effort(effort),
          n_slopes(n_slopes),
          rounding(layout.rounding),
          influence(influence),
          poll(arena, (5 + n_slopes) * layout.work),
          // An odd stride spreads the columns over the cache's sets.
          linear(arena, 2 + n_slopes, layout.n_features | 1),
          spread(arena, 3, layout.n_features | 1),
          coefficients(arena, effort == Effort::tuned ? most_sums : 1, layout.n_features | 1),
          middle(linear[0]),
          centre(linear[1]),
          radius(spread[0]),
          error(spread[1]),
          size(spread[2]),
          low(arena.take<V>(layout.n_features)),
          high(arena.take<V>(layout.n_features)),
          swing(arena.take<V>(layout.n_features)),
          gaps(arena.take<V>(layout.n_features)),
          values(arena.take<V>(if_tuned(layout.n_features))),
          means(arena.take<V>(if_tuned(layout.n_features))),
          notes(arena.take<V>(layout.n_notes)),
          leans(arena.take<V>(if_tuned(layout.n_hints()))),
          multipliers(leans + layout.n_leans),
          pulls(arena.take<V>(if_tuned(layout.n_hints()))),
          limits(arena.take<V>(if_tuned(2 * layout.n_slots))),
          scratch(arena.take<V>(layout.n_scratch)) {}

    V *slopes(size_t input) const { return linear[2 + input]; }
    size_t if_tuned(size_t count) const { return effort == Effort::tuned ? count : 0; }

    const Effort effort;
    const size_t n_slopes;  // the number of inputs, or 0 where that is too dear
    const double rounding;
    const double *const influence;  // positive for the features that some output depends on
    const Poll poll;

    // A matrix takes `linear` to the next node's, and its magnitudes take `spread`.
    const Columns<double> linear, spread, coefficients;
    V *const middle, *const centre, *const radius, *const error, *const size;
    V *const low, *const high;
    V *const swing;                 // the sum of the slopes' sizes
    V *const gaps;                  // of a map's feature: half the distance between its planes
    V *const values, *const means;  // where that bound is attained, and a mean over several bounds
    V *const notes;
    V *const leans, *const multipliers, *const pulls;  // the first two are the hints, and each has a pull
    V *const limits;                                   // for each slot, a lower and an upper one
    V *const scratch;
    Recorder recorder;
    Lanes is_outside{};  // no point of the box is within every domain and all limits
};

FASTINV_INLINE V most_in_intervals(const FeatureBounds &bounds, size_t sum, size_t first, size_t count) {
    V total{}, size{};
    for (size_t f = first; f < first + count; ++f) {
        const V term = most_of(bounds.coefficients[sum][f], bounds.low[f], bounds.high[f]);
        total += term, size += abs(term);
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

    // Gives its features an interval and a form. An infinite error stands for no form.
    virtual void enclose(FeatureBounds &bounds) const = 0;
    // For the first `n_sums` columns of coefficients.
    virtual void pull_back(FeatureBounds &bounds, size_t n_sums, V *totals) const = 0;
    // Ends the first sum here, with what is known of the features themselves.
    virtual void cut_off(FeatureBounds &bounds, V &total) const { total += most_in_intervals(bounds, 0, first, size); }
    // Follows the planes that the first sum took.
    virtual void replay(FeatureBounds &bounds) const = 0;
    // Pulls its leans towards what suits the means. Returns how much lower a step of 1 should make the first sum's
    // bound.
    virtual V pull(FeatureBounds &) const { return V{}; }
    // After its leans have changed.
    virtual void lean(FeatureBounds &) const {}
    // Adds what its planes' gaps cost the first sum to `slack`, and each input's part in that to `shares`.
    virtual void blame(const FeatureBounds &, V &, V *) const {}
    // Writes down the slopes of its forms; or those of the planes in use, as `below` and the kind after it.
    virtual void record_forms(const FeatureBounds &) const {}
    virtual void record_planes(const FeatureBounds &, Choice) const {}
    // Adds to its sources' influence, for each of its features that has any.
    virtual void add_influence(double *influence) const = 0;

    const size_t size;
    size_t work, n_notes = 0, n_leans = 0, n_scratch = 0, n_terms = 0, n_choices = 0;
    double floor = -infinity, ceiling = infinity;  // of its features, whatever the box
    size_t first = 0, first_note = 0, first_lean = 0, first_choice = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
