// A set that contains every output of a graph over a box of inputs, rounding included. rule.hpp has the method.
//
// It answers one question: how large can direction . z be, where z is what the outputs' links take?
// If it is interrupted, `enclose` returns false and leaves garbage, and the bounds are infinite.
#pragma once

#include "bounded_graph.hpp"
#include "cuts.hpp"
#include "symbols.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class Enclosure {
  public:
    Enclosure(const BoundedGraph &graph, Effort effort, Arena &arena);

    // With Effort::optimised, it also keeps to the limits and the cuts. Only the `used` lanes get noise symbols.
    bool enclose(const V *input_low, const V *input_high, unsigned used = 0);
    // For a proof, once the alphas and the betas are final. `enclose` records its own choices.
    void record_parameters() const;

    // Carries the direction back through all planes.
    V most(const V *direction);
    // The same for `count` outputs at once. Sum 2 k bounds output `first` + k, and the next sum its negative.
    void most_of_outputs(size_t first, size_t count, V *totals);
    // The same with the betas, but it leaves the inputs' coefficients for the caller to bound.
    V most_before_inputs(const V *direction);
    // Only through the affine nodes at the end. This needs no planes.
    V most_by_intervals(const V *direction);

    // These do for all rules what Rule describes. The first needs the inputs' values.
    void replay();
    V find_moves();
    void apply_alphas();
    // After `most`: returns how much of its bound is due to the planes' gaps, and gives each input's part in that.
    V attribute_gaps(V *shares) const;

    // Of output o. The interval is sound; the rest serves to find directions.
    V low(size_t o) const { return -shifted(-features.low[output(o).feature], -features.high[output(o).shift]); }
    V high(size_t o) const { return shifted(features.high[output(o).feature], features.low[output(o).shift]); }
    V centre(size_t o) const { return of_output(features.centre, o); }
    V slope(size_t o, size_t i) const { return of_output(features.slopes(i), o); }
    V mean(size_t o) const { return of_output(features.means, o); }
    V radius(size_t o) const { return features.radius[output(o).feature] + features.radius[output(o).shift]; }
    V error(size_t o) const { return features.error[output(o).feature] + shift_error(o); }
    V shift_error(size_t o) const { return features.error[output(o).shift]; }

    size_t symbol_work(size_t lane) const { return symbols_.work(lane); }

    const BoundedGraph &graph;
    FeatureBounds features;
    Cuts cuts;
    // Whether the sources of maps after the first get backward bounds of their own.
    const bool tightens;

  private:
    const BoundedGraph::Output &output(size_t o) const { return graph.outputs[o]; }
    V of_output(const V *values, size_t o) const { return values[output(o).feature] - values[output(o).shift]; }
    static V shifted(V value, V shift) { return upper_bound(value - shift + 2 * epsilon * abs(value - shift)); }

    void narrow_by_forms(size_t first, size_t count, double floor, double ceiling);
    void narrow(size_t feature, V low, V high);
    void keep_to_limits(const SplittableMap &map);
    void tighten(const SplittableMap &map);
    V seed(const V *direction);
    void clear(size_t n_sums, size_t n_features);
    void pull_back(size_t n_rules, size_t n_sums, V *totals);

    NoiseSymbols symbols_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
