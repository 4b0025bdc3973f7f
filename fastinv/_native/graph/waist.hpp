// A network cut in two at a narrow layer that all paths pass, such as an autoencoder's code.
//
// The Jacobian is the product of the halves' Jacobians. Each of those takes a direction for each feature of the layer,
// where the whole network would take one for each input or output.
#pragma once

#include "chain.hpp"
#include "graph.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Waist {
    struct Half {
        explicit Half(const fastinv_network_spec &spec)
            : chain(spec.n_layers, spec.layers, true), graph(spec.n_layers ? fastinv_graph{} : spec.graph, true) {}
        size_t columns() const { return chain.columns + graph.columns; }

        const Chain<T> chain;  // one of the two is empty
        const Graph<T> graph;
    };

    struct HalfPass {
        HalfPass(const Half &half, Arena &arena) : chain(half.chain, arena), graph(half.graph, arena) {}

        typename Chain<T>::Pass chain;
        typename Graph<T>::Pass graph;
    };

  public:
    // It is empty unless a cut pays, and its pass then takes no memory.
    Waist(const fastinv_network_spec &spec, bool is_wanted);

    // As a chain's or a graph's.
    class Pass {
      public:
        Pass(const Waist &waist, Arena &arena);

        Columns<T> evaluate(Columns<T> in, size_t n_rows);
        void differentiate(size_t n_rows, Columns<T> jacobian, T for_infinity);

      private:
        void multiply_column(size_t column, Vec<T> *jacobian) const;
        void multiply_row(size_t row, Vec<T> *jacobian) const;

        const Waist &waist_;
        const Poll poll_;
        HalfPass front_, back_;
        const Columns<T> slopes_, of_front_, of_back_;
        Vec<T> *const lone_front_;  // one row's, with lanes across the inputs
    };

    size_t width() const { return cut_.width; }
    size_t columns() const { return min(front_.columns(), back_.columns()); }

  private:
    // After a layer of a chain, whose activation lies between the halves; or after a node of a graph.
    struct Cut {
        size_t place, width, n_inputs, n_outputs;
        bool is_chain;
        fastinv_activation activation;
    };

    static Cut best_cut(const fastinv_network_spec &spec);
    static Half front_of(fastinv_network_spec spec, const Cut &cut);
    static Half back_of(fastinv_network_spec spec, const Cut &cut);

    const Cut cut_;
    const Half front_, back_;
};

}  // namespace fastinv::FASTINV_ISA
