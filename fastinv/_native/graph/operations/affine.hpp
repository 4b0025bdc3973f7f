// A bias plus dense, diagonal, stencil and sparse blocks. It is its own derivative, so it needs no tape.
//
// Few passes touch its features: a skip connection is already in the slot, and the first dense block brings the bias.
#pragma once

#include "../shared_weights.hpp"
#include "operation.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class AffineOperation final : public Operation<T> {
    using V = Vec<T>;

  public:
    AffineOperation(size_t index, const fastinv_node &node, const Slots &slots, SharedWeights<T> &shared,
                    bool is_reverse)
        : Operation<T>(index, node, 0), bias_(ceil_div(node.size, lanes<T>)) {
        for (size_t i = 0; i < node.size; ++i) bias_[i / lanes<T>][i % lanes<T>] = T(node.bias[i]);
        const fastinv_block *const skip = slots[index].is_inherited ? skip_connection(node, slots) : nullptr;
        if (skip) skipped_ = skip->source;
        terms_ = Array<Term>(node.n_blocks - (skip != nullptr));
        Term *term = terms_.begin();
        for (const fastinv_block *block = node.blocks; block < node.blocks + node.n_blocks; ++block) {
            if (block == skip) continue;
            const size_t size = block->reads ? node.size : block->n_out;
            *term = {block->source,
                     {index, block->first, size},
                     shared.pack(*block, false),
                     shared.pack(*block, is_reverse)};
            if (!is_led_ && size == node.size && (term->weights.dense || (term->weights.gains && !skip))) {
                exchange(*term, terms_[0]);
                is_led_ = true;
            }
            ++term;
        }
    }

    void evaluate(const NodeColumns<T> &values, size_t n_rows, Columns<T>) const override {
        const size_t n_columns = ceil_div(n_rows, lanes<T>), size = this->own.size;
        const T *const bias = reinterpret_cast<const T *>(bias_.begin());
        for (size_t c = 0; !is_led_ && c < n_columns; ++c) {
            V *const out = values[this->own][c];
            if (skipped_.size)
                for (size_t i = 0; i < size; ++i) out[i] += bias[i];
            else
                for (size_t i = 0; i < size; ++i) out[i] = splat(bias[i]);
        }
        for (const Term &term : terms_) {
            const Columns<T> in = values[term.source], out = values[term.target];
            const bool leads = is_led_ && &term == terms_.begin();
            const PackedBlock<T> &weights = term.weights;
            if (weights.dense)
                weights.dense->apply(in, n_rows, out, leads ? bias_.begin() : weights.dense->own_bias(),
                                     !leads || skipped_.size);
            else if (weights.gains)
                for (size_t c = 0; c < n_columns; ++c)
                    add_diagonal(weights.gains, in[c], term.source.size, leads ? bias : nullptr, out[c]);
            else
                weights.stencil.add(in, n_columns, out);
        }
    }

    void carry(Derivatives<T> &derivatives, Columns<T>) const override {
        if (skipped_.size && !derivatives.are_adjoints) derivatives.inherit(skipped_.node, this->own.node);
        for (const Term &term : terms_) add(derivatives, term);
        if (skipped_.size && derivatives.are_adjoints) derivatives.inherit(this->own.node, skipped_.node);
    }

  private:
    struct Term {
        fastinv_span source, target;
        PackedBlock<T> weights, of_derivatives;
    };

    // To the bias if there is one, or else to `out`.
    static void add_diagonal(const T *gains, const V *in, size_t size, const T *bias, V *out) {
        if (bias)
            for (size_t i = 0; i < size; ++i) out[i] = fma(splat(gains[i]), in[i], splat(bias[i]));
        else
            for (size_t i = 0; i < size; ++i) out[i] = fma(splat(gains[i]), in[i], out[i]);
    }

    static void add(Derivatives<T> &derivatives, const Term &term) {
        const auto from = derivatives.upstream(term.source, term.target),
                   to = derivatives.downstream(term.source, term.target);
        const PackedBlock<T> &weights = derivatives.are_adjoints ? term.of_derivatives : term.weights;
        const fastinv_span part = derivatives.live(from);
        if (!part.size) return;
        if (weights.dense) {
            weights.dense->apply_to_part(derivatives[part], part.start - from.start, part.size, derivatives.n_columns,
                                         derivatives[to], derivatives.receive(to, to));
        } else if (const T *const gains = weights.gains) {
            derivatives.add_scaled(from, to,
                                   [=](size_t) { return [=](V value, size_t i) { return value * gains[i]; }; });
        } else {
            derivatives.receive_sum(to);
            weights.stencil.add(derivatives[from], derivatives.n_columns, derivatives[to]);
        }
    }

    const Array<V> bias_;  // with features for lanes
    Array<Term> terms_;
    fastinv_span skipped_{};
    bool is_led_ = false;  // by a term that covers every feature, and brings the bias
};

}  // namespace fastinv::FASTINV_ISA
