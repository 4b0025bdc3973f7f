#include "bounded_graph.hpp"

#include "operations/maximum.hpp"
#include "operations/norm.hpp"
#include "operations/softmax.hpp"

namespace fastinv::FASTINV_ISA::bounds {
namespace {

size_t count_operations(const fastinv_network_spec &network) {
    return 2 + network.n_layers + network.graph.n_nodes + network.graph.n_heads;
}

// One box may spend so many operations on backward bounds.
constexpr double most_tightening = 1 << 24;

bool can_afford_tightening(const BoundedGraph &graph) {
    double work = 0;
    for (size_t k = 0; k < graph.n_maps(); ++k)
        if (graph.map(k).depth) work += 2 * double(graph.map(k).rule->size) * double(graph.map(k).work_before);
    return work <= most_tightening;
}

bool is_constant(const fastinv_graph &graph, size_t node) {
    return node && graph.nodes[node - 1].operation == FASTINV_AFFINE && !graph.nodes[node - 1].n_blocks;
}

}  // namespace

BoundedGraph::BoundedGraph(const fastinv_network_spec &network, size_t n_constraints, const double *constraints)
    : n(network.n_layers ? network.layers[0].n_in : network.graph.n_inputs),
      outputs((network.n_layers ? network.layers[network.n_layers - 1].n_out : count_outputs(network.graph)) +
              n_constraints),
      lowering_(n, count_operations(network),
                count_blocks(network.graph, FASTINV_DENSE) + count_blocks(network.graph, FASTINV_STENCIL)),
      affines_(count_operations(network)) {
    zero_ = lowering_.add<AffineRule>(Bias(Array<double>(1)), Array<BoundedBlock>());
    network.n_layers ? add_chain(network) : add_graph(network.graph);
    if (n_constraints) {
        const size_t sums = lowering_.add_dense(0, n_constraints, n, constraints, Array<double>(n_constraints).begin());
        note_affine();
        add_head(outputs.size() - n_constraints, sums, n_constraints, plain<Identity>);
    }
    influence = Array<double>(layout().n_features);
    for (const Output &output : outputs) influence[output.feature] = influence[output.shift] = 1;
    for (size_t k = n_rules() - (n_constraints > 0); k--;) rule(k).add_influence(influence.begin());
    // The constraints' weights are in any units, and halving does nothing for them. They only make an input count.
    for (size_t k = 0; k < n_constraints * n; ++k)
        if (constraints[k] != 0) influence[k % n] = max(influence[k % n], 1e-100);
    find_last_step();
    has_backward_bounds = is_deep() && can_afford_tightening(*this);
    has_symbols = is_deep() && !has_backward_bounds && n_slopes();
    if (has_symbols) plan_symbols();
}

void BoundedGraph::add_chain(const fastinv_network_spec &network) {
    for (size_t k = 0, source = 0, depth = 0; k < network.n_layers; ++k) {
        const fastinv_layer &layer = network.layers[k];
        source = lowering_.add_dense(source, layer.n_out, layer.n_in, layer.weights, layer.bias);
        note_affine();
        const bool is_last = k + 1 == network.n_layers, is_link = is_last && shape_of(layer.activation).is_link;
        if (!is_link && !is<Identity>(layer.activation))
            source = lowering_.add_map(source, layer.n_out, layer.activation, depth++);
        if (is_last) add_head(0, source, layer.n_out, is_link ? layer.activation : plain<Identity>);
    }
}

void BoundedGraph::add_graph(const fastinv_graph &graph) {
    const Array<size_t> firsts(1 + graph.n_nodes), depths(1 + graph.n_nodes);
    // A constant node gets features only if something needs them. Dense blocks do not.
    const auto first_of = [&](const fastinv_span &span) {
        if (!firsts[span.node] && is_constant(graph, span.node)) {
            const fastinv_node &node = graph.nodes[span.node - 1];
            firsts[span.node] = lowering_.add<AffineRule>(Bias({node.bias, node.size}), Array<BoundedBlock>());
            note_affine();
        }
        return firsts[span.node] + span.start;
    };
    const auto folds = [&](const fastinv_block &block) {
        return block.kind == FASTINV_DENSE && is_constant(graph, block.source.node);
    };
    for (size_t k = 1; k <= graph.n_nodes; ++k) {
        const fastinv_node &node = graph.nodes[k - 1];
        const auto read = [&](const fastinv_span &span) {
            depths[k] = max(depths[k], depths[span.node]);
            return first_of(span);
        };
        if (is_constant(graph, k)) continue;
        if (node.operation == FASTINV_AFFINE) {
            Bias bias({node.bias, node.size});
            size_t count = 0;
            for (size_t b = 0; b < node.n_blocks; ++b) count += !folds(node.blocks[b]);
            Array<BoundedBlock> blocks(count);
            BoundedBlock *next = blocks.begin();
            for (const fastinv_block *block = node.blocks; block < node.blocks + node.n_blocks; ++block)
                if (folds(*block))
                    bias.fold(*block, graph.nodes[block->source.node - 1].bias + block->source.start);
                else
                    *next++ = lowering_.block(*block, read(block->source), true);
            firsts[k] = lowering_.add<AffineRule>(std::move(bias), std::move(blocks));
            note_affine();
            continue;
        }
        const size_t source = firsts[k] = read(node.source);
        if (node.operation == FASTINV_MAP && is<Identity>(node.function)) continue;
        switch (node.operation) {
            case FASTINV_MAP:
                firsts[k] = lowering_.add_map(source, node.size, node.function, depths[k]);
                break;
            case FASTINV_PRODUCT:
                firsts[k] = lowering_.add<ProductRule>(node.size, source, read(node.other));
                break;
            case FASTINV_MAXIMUM: {
                const size_t other = read(node.other);
                firsts[k] = add_maximum(lowering_, source, other, node.size, depths[k]);
                break;
            }
            case FASTINV_NORM:
                firsts[k] = add_norm(lowering_, node, source, depths[k]);
                break;
            default:
                firsts[k] = add_softmax(lowering_, node, source);
        }
        ++depths[k];
    }
    for (size_t k = 0, first_output = 0; k < graph.n_heads; first_output += graph.heads[k++].source.size) {
        const fastinv_span &span = graph.heads[k].source;
        add_head(first_output, first_of(span), span.size, graph.heads[k].link);
    }
}

void BoundedGraph::add_head(size_t first_output, size_t source, size_t size, const fastinv_activation &link) {
    const size_t shift = is<Softmax>(link) ? lowering_.add<LogSumExpRule>(size_t(1), source, size) : zero_;
    for (size_t j = 0; j < size; ++j) outputs[first_output + j] = {source + j, shift, link, j + 1 == size};
}

void BoundedGraph::note_affine() { affines_[n_affines_++] = static_cast<const AffineRule *>(&lowering_.last()); }

void BoundedGraph::plan_symbols() {
    const Array<uint32_t> rule_of(layout().n_features);
    first_read = Array<size_t>(n_rules());
    first_needed = Array<size_t>(n_rules());
    for (size_t k = 0; k < n_rules(); ++k) {
        for (size_t j = 0; j < rule(k).size; ++j) rule_of[rule(k).first + j] = uint32_t(k);
        first_read[k] = rule_of[rule(k).first_source(n)];
    }
    for (size_t k = n_rules(), least = k; k--;) first_needed[k] = least = min(least, first_read[k]);
    // In operations on vectors: each gain that a matrix gives takes so many, and so many weights take one.
    constexpr size_t per_gain = 8, weights_at_once = 8;
    dense_cost = Array<size_t>(n_rules());
    // The first matrix meets only one gain.
    for (size_t k = n_rules(), cost = 0, of_next = 0; k--;) {
        dense_cost[k] = cost;
        if (!rule(k).dense_outputs) continue;
        cost += per_gain * rule(k).dense_outputs + of_next;
        of_next = rule(k).dense_weights / weights_at_once;
    }
}

void BoundedGraph::find_last_step() {
    const size_t m = outputs.size();
    // Both count from 1. Should a feature be several outputs, the others keep it as it is.
    const Array<size_t> output_of(layout().n_features), column_of(layout().n_features);
    for (size_t o = 0; o < m; ++o) output_of[outputs[o].feature] = o + 1;
    const auto each_entry = [&](const auto &visit) {
        const Array<bool> is_expanded(m);
        for (size_t k = 0; k < n_affines_; ++k) {
            const AffineRule &affine = *affines_[k];
            const size_t *const own = &output_of[affine.first];
            bool has_output = false;
            for (size_t j = 0; j < affine.size; ++j)
                if (own[j]) {
                    has_output = is_expanded[own[j] - 1] = true;
                    last_step.bias[own[j] - 1] = affine.bias(j);
                }
            if (!has_output) continue;
            affine.each_weight(Poll(Arena(), 0), [&](size_t j, size_t source, double weight) {
                if (own[j]) visit(own[j] - 1, source, weight);
            });
        }
        for (size_t o = 0; o < m; ++o) {
            if (!is_expanded[o]) visit(o, outputs[o].feature, 1);
            if (outputs[o].shift != zero_) visit(o, outputs[o].shift, -1);
        }
    };
    last_step.bias = Array<double>(m);
    size_t count = 0;
    each_entry([&](size_t, size_t feature, double) {
        column_of[feature] = column_of[feature] ? column_of[feature] : ++count;
    });
    // A dense matrix for a sparse last step could dwarf the network. Up to this size its memory does not matter.
    constexpr size_t small_last_step = 1 << 16;
    if (m * count > max(2 * layout().work, small_last_step)) return;
    last_step.features = Array<size_t>(count);
    last_step.weights = Array<double>(m * count);
    each_entry([&](size_t o, size_t feature, double weight) {
        last_step.features[column_of[feature] - 1] = feature;
        last_step.weights[o * count + column_of[feature] - 1] += weight;
    });
}

}  // namespace fastinv::FASTINV_ISA::bounds
