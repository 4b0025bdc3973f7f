// A network, chain or graph, as a list of rules, with the linear constraints as further outputs.
#pragma once

#include "lowering.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// Up to this depth, backward bounds on hidden features cost more than they gain, and strong branching pays.
constexpr size_t shallow_depth = 2;
// Affine forms tighten intervals, but take a pass and a column of memory for each input. They are given up past so many
// inputs, or so many inputs times features.
constexpr size_t most_slopes = 256, most_slope_vectors = 1 << 21;

class BoundedGraph {
  public:
    // The constraints' matrix takes the network's own inputs.
    BoundedGraph(const fastinv_network_spec &network, size_t n_constraints, const double *constraints);

    // The bounds are on what a link takes: a feature less a shift. For a softmax that is the log-sum-exp, which leaves
    // the logarithms of the probabilities. Otherwise it is a feature that is always zero.
    struct Output {
        size_t feature, shift;
        fastinv_activation link;
        bool ends_head;
    };

    const Layout &layout() const { return lowering_.layout; }
    size_t n_rules() const { return lowering_.n_rules; }
    const Rule &rule(size_t k) const { return lowering_.rule(k); }
    size_t n_maps() const { return lowering_.n_maps; }
    const SplittableMap &map(size_t k) const { return lowering_.maps[k]; }
    // The layers up to and with its last map.
    size_t depth() const {
        size_t most = 0;
        for (size_t k = 0; k < n_maps(); ++k) most = max(most, map(k).depth + 1);
        return most;
    }
    bool is_deep() const { return depth() > shallow_depth; }
    size_t n_slopes() const { return n <= most_slopes && n * layout().n_features <= most_slope_vectors ? n : 0; }

    const size_t n;
    Array<Output> outputs;
    Array<double> influence;  // of each feature: the sizes of the weights that read it
    // For each rule, the first whose noise symbols it passes on; and the first that it or any later one needs.
    Array<size_t> first_read, first_needed;
    Array<size_t> dense_cost;  // for each rule: about what a symbol of its own costs in the dense blocks behind it
    // Backward bounds on hidden features save many boxes on deep networks, but their work grows with the square of the
    // network's size. Where they would cost too much, forms get noise symbols.
    bool has_backward_bounds, has_symbols;

    // The outputs are `bias + weights . features`, for the features that their own nodes read. Empty if too large.
    struct LastStep {
        Array<size_t> features;
        Array<double> weights, bias;
    } last_step;

  private:
    void add_chain(const fastinv_network_spec &network);
    void add_graph(const fastinv_graph &graph);
    void add_head(size_t first_output, size_t source, size_t size, const fastinv_activation &link);
    void note_affine();
    void find_last_step();
    void plan_symbols();

    Lowering lowering_;
    Array<const AffineRule *> affines_;
    size_t n_affines_ = 0, zero_ = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
