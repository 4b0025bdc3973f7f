// Collects a graph's rules. All features are numbered in one run, the inputs first, and each `add` returns its first.
#pragma once

#include <utility>

#include "../graph/shared_weights.hpp"
#include "operations/affine.hpp"
#include "operations/map.hpp"
#include "operations/rectifier.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// A map whose sources have slots. Its depth is the most operations that are not linear on any path to it.
struct SplittableMap {
    const Rule *rule;
    fastinv_activation function;
    Outline outline;
    size_t source, first_slot, index, depth, work_before;
};

class Lowering {
  public:
    // No operation takes more rules, or more matrices of its own.
    static constexpr size_t most_steps = 8;

    Lowering(size_t n_inputs, size_t n_operations, size_t n_matrices)
        : maps(2 * n_operations), rules_(most_steps * n_operations), store_(most_steps * n_operations + n_matrices) {
        layout.n_features = n_terms_ = n_inputs;
    }
    ~Lowering() {
        for (size_t k = 0; k < n_rules; ++k) delete rules_[k];
    }

    const Rule &rule(size_t k) const { return *rules_[k]; }
    Rule &last() { return *rules_[n_rules - 1]; }

    template <class Kind, class... Arguments> size_t add(Arguments &&...arguments) {
        Rule *const rule = new Kind(static_cast<Arguments &&>(arguments)...);
        rules_[n_rules++] = rule;
        rule->first = layout.n_features;
        rule->first_note = layout.n_notes;
        rule->first_alpha = layout.n_alphas;
        layout.n_features += rule->size;
        layout.n_notes += rule->n_notes;
        layout.n_alphas += rule->n_alphas;
        rule->first_choice = layout.n_choices;
        layout.n_choices += rule->n_choices;
        layout.n_scratch = max(layout.n_scratch, rule->n_scratch);
        layout.n_places = max(layout.n_places, rule->n_places);
        layout.work += rule->work;
        n_terms_ += rule->size + rule->n_terms;
        layout.rounding = 4 * epsilon * double(n_terms_ + 16);
        n_forward_terms_ = max(n_forward_terms_, rule->n_forward_terms);
        layout.forward_rounding = 4 * epsilon * double(n_forward_terms_ + 16);
        return rule->first;
    }

    size_t add_map(size_t source, size_t size, const fastinv_activation &function, size_t depth) {
        const size_t index = n_rules, work = layout.work;
        const bool is_rectifier = is<Relu>(function) && function.parameters[0] == infinity;
        const size_t first = is_rectifier ? add<RectifierRule>(size, source) : add<MapRule>(size, source, function);
        maps[n_maps++] = {&last(), function, Outline(function), source, layout.n_slots, index, depth, work};
        layout.n_slots += size;
        return first;
    }

    // `source` is the first feature of the block's span.
    BoundedBlock block(const fastinv_block &block, size_t source, bool may_be_shared = false) {
        if (block.kind == FASTINV_DIAGONAL || block.kind == FASTINV_SPARSE) return {block, source, nullptr};
        // Weights that do not last may leave their address to others.
        const size_t serial = may_be_shared ? 0 : ++n_unshared_;
        return {block, source,
                &store_.get({block.weights, {block.n_out, block.n_in, serial}}, [&] { return Matrices::of(block); })};
    }

    size_t add_dense(size_t source, size_t n_out, size_t n_in, const double *weights, const double *bias) {
        const fastinv_block dense{FASTINV_DENSE, {0, 0, n_in}, 0, n_out, n_in, weights, 1, nullptr, nullptr};
        return add_affine({bias, n_out}, block(dense, source));
    }

    // In these three, `size` features fall into runs of `group`.

    size_t add_means(size_t source, size_t size, size_t group, double addend) {
        return add_affine(filled(size / group, addend), by_group(source, size / group, 1, group, 1 / double(group)));
    }

    size_t add_repeats(size_t of_groups, size_t size, size_t group) {
        return add_affine(filled(size, 0), by_group(of_groups, size / group, group, 1, 1));
    }

    size_t add_less(size_t source, size_t of_groups, size_t size, size_t group) {
        const Array<double> ones = filled(size, 1);
        const fastinv_block same{FASTINV_DIAGONAL, {0, 0, size}, 0, size, size, ones.begin(), 1, nullptr, nullptr};
        return add_affine(filled(size, 0), block(same, source), by_group(of_groups, size / group, group, 1, -1));
    }

    Layout layout;
    const Array<SplittableMap> maps;
    size_t n_rules = 0, n_maps = 0;

  private:
    template <class... Blocks> size_t add_affine(Array<double> bias, Blocks... given) {
        Array<BoundedBlock> blocks(sizeof...(given));
        size_t k = 0;
        for (BoundedBlock *each : {&given...}) blocks[k++] = std::move(*each);
        return add<AffineRule>(Bias(std::move(bias)), std::move(blocks));
    }

    static Array<double> filled(size_t size, double value) {
        Array<double> values(size);
        for (double &item : values) item = value;
        return values;
    }

    // A matrix of equal weights, applied to one run after another.
    BoundedBlock by_group(size_t source, size_t n_groups, size_t n_out, size_t n_in, double weight) {
        const Array<int32_t> places(n_groups * n_out * n_in);
        for (size_t k = 0; k < places.size(); ++k) places[k] = int32_t(k);
        const Array<double> weights = filled(n_out * n_in, weight);
        const int32_t *const all = places.begin();
        const fastinv_span span{0, 0, n_groups * n_in};
        return block({FASTINV_STENCIL, span, 0, n_out, n_in, weights.begin(), n_groups, all, all}, source);
    }

    const Array<Rule *> rules_;
    PackedArrays<Matrices> store_;
    size_t n_terms_, n_forward_terms_ = 0, n_unshared_ = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
