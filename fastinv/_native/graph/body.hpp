// A network without its units: a chain or a graph, and the links that turn its sums into outputs.
#pragma once

#include "waist.hpp"

namespace fastinv::FASTINV_ISA {

// A head's function, and its stretch of the outputs. A chain has one.
struct Link {
    fastinv_activation function;
    size_t first, size;
};

template <class T> struct Body {
    Body(const fastinv_network_spec &spec, bool differentiable, bool pulls_back)
        : is_chain(spec.n_layers),
          chain(spec.n_layers, spec.layers, differentiable, pulls_back),
          graph(is_chain ? fastinv_graph{} : spec.graph, differentiable, pulls_back),
          n_inputs(is_chain ? chain.n_inputs : graph.n_inputs),
          n_outputs(is_chain ? chain.n_outputs : graph.n_outputs),
          n_products(is_chain ? chain.n_weights : graph.n_products),
          waist(spec, differentiable),
          columns(min(is_chain ? chain.columns : graph.columns, waist.width() ? waist.columns() : SIZE_MAX)),
          links(is_chain ? 1 : spec.graph.n_heads) {
        if (is_chain) links[0] = {chain.layers.back().activation, 0, n_outputs};
        for (size_t h = 0, first = 0; !is_chain && h < links.size(); first += links[h++].size)
            links[h] = {spec.graph.heads[h].link, first, spec.graph.heads[h].source.size};
    }

    // Both functions stop before the links, which each caller treats in its own way.
    class Pass {
      public:
        Pass(const Body &body, Arena &arena)
            : is_chain_(body.is_chain),
              has_waist_(body.waist.width()),
              chain_(body.chain, arena),
              graph_(body.graph, arena),
              waist_(body.waist, arena) {}

        // Leaves `in` as it is. The result lasts until the next call of either function.
        Columns<T> evaluate(Columns<T> in, size_t n_rows) {
            if (has_waist_) return waist_.evaluate(in, n_rows);
            return is_chain_ ? chain_.evaluate(in, n_rows) : graph_.evaluate(in, n_rows);
        }

        // At the points last evaluated. Entry (o, i) is feature o * n_inputs + i.
        void differentiate(size_t n_rows, Columns<T> jacobian, T for_infinity = infinity) {
            if (has_waist_) return waist_.differentiate(n_rows, jacobian, for_infinity);
            is_chain_ ? chain_.differentiate(n_rows, jacobian) : graph_.differentiate(n_rows, jacobian, for_infinity);
        }

      private:
        const bool is_chain_, has_waist_;
        typename Chain<T>::Pass chain_;
        typename Graph<T>::Pass graph_;
        typename Waist<T>::Pass waist_;
    };

    // From one column's sums to its outputs.
    void apply_links(Vec<T> *values) const {
        for (const Link &link : links)
            if (!is<Identity>(link.function)) activate<T>(link.function, values + link.first, link.size);
    }

    const bool is_chain;
    const Chain<T> chain;  // one of the two is empty
    const Graph<T> graph;
    const size_t n_inputs, n_outputs, n_products;
    const Waist<T> waist;
    const size_t columns;  // the most that a pass takes at once
    const Array<Link> links;
};

}  // namespace fastinv::FASTINV_ISA
