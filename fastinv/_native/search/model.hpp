// The solver's view of a network: values and Jacobians in the head's space. New kinds of layer
// belong behind this; the step, its acceptance and the starts know nothing of layers.
#pragma once

#include "../kernels/network.hpp"
#include "head.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> struct Model {
    explicit Model(const fastinv_model &spec)
        : chain(static_cast<const Network<T> *>(spec.network)->chain),
          n(chain.n_inputs),
          m(chain.n_outputs),
          head(chain.layers.back().activation, m, n, spec.after_activation),
          units(spec.units.offset, spec.units.scale, n),
          weights(spec.weights, m),
          units_are_guessed(spec.units_are_guessed) {}

    size_t tile_rows() const { return chain.columns * lanes<T>; }

    const Chain<T> &chain;
    const size_t n, m;
    const Head<T> head;
    const Scaling<double> units;
    const Array<T> weights;
    const bool units_are_guessed;
};

template <class T> class Evaluator {
  public:
    Evaluator(const Model<T> &model, Arena &arena)
        : results(arena, model.chain.columns, model.m * (1 + model.n)),
          model_(model),
          pass_(model.chain, arena),
          scratch_(arena.take<Vec<T>>(model.head.scratch_width())) {}

    void evaluate(Columns<T> points, size_t n_rows, bool with_jacobians = true) {
        const size_t n_columns = ceil_div(n_rows, lanes<T>), m = model_.m;
        const Columns<T> sums = pass_.evaluate(points, n_rows);
        for (size_t c = 0; c < n_columns; ++c) copy(sums[c], m, results[c]);
        if (with_jacobians) pass_.differentiate(n_rows, results.from_feature(m));
        for (size_t c = 0; c < n_columns; ++c)
            model_.head.transform(results[c], with_jacobians ? results[c] + m : nullptr, scratch_);
    }

    // m values, then the Jacobian.
    const Columns<T> results;

  private:
    const Model<T> &model_;
    typename Chain<T>::Pass pass_;
    Vec<T> *const scratch_;
};

}  // namespace fastinv::FASTINV_ISA
