// A network's values, and the product of its transposed Jacobian with one vector for each row: J'w, in a single pass
// backward. No Jacobian is formed, so a tile is as wide as one of values alone. The body must be packed for this.
#pragma once

#include "body.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Pullback {
  public:
    // The most that it takes at once.
    static size_t columns(const Body<T> &body);

    Pullback(const Body<T> &body, size_t n_columns, Arena &arena);

    // Both stop before the links. The result of either lasts until the next call of either.
    Columns<T> evaluate(Columns<T> in, size_t n_rows);
    // At the points last evaluated. `for_infinity` replaces a graph's infinite slopes.
    Columns<T> pull_back(Columns<T> adjoints, size_t n_rows, T for_infinity);

  private:
    Columns<T> through_layer(const Dense<T> &dense, Columns<T> in, size_t n_rows);

    const Chain<T> &chain_;
    const Graph<T> &graph_;
    const bool is_chain_;
    const Columns<T> tape_;  // a chain's holds its slopes
    Columns<T> front_, back_;
    const NodeColumns<T> values_;
    Derivatives<T> adjoints_;  // in the same memory
};

}  // namespace fastinv::FASTINV_ISA
