// A graph on columns: its values and its Jacobian. Both stop before the heads' links, as a chain's do.
#pragma once

#include "../simd/poll.hpp"
#include "operations/operation.hpp"
#include "shared_weights.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Graph {
  public:
    // One with no heads is empty, and its pass takes no memory.
    Graph(const fastinv_graph &spec, bool differentiable, bool pulls_back = false);

    class Pass {
      public:
        Pass(const Graph &graph, Arena &arena);

        // Leaves `in` as it is. The result lasts until the next evaluation.
        Columns<T> evaluate(Columns<T> in, size_t n_rows);
        // At the points last evaluated. Entry (o, i) is feature o * n_inputs + i. A point with an output that is NaN
        // gets NaN throughout. `for_infinity` replaces each node's infinite slopes. It gives up when it is interrupted.
        void differentiate(size_t n_rows, Columns<T> jacobian, T for_infinity);

      private:
        void by_columns(size_t n_columns, Columns<T> jacobian);
        void by_lanes(size_t row, Columns<T> jacobian);
        template <class Seed, class Take>
        void propagate(size_t first, size_t count, Columns<T> tape, const Seed &seed, const Take &take);

        const Graph &graph_;
        const Poll poll_;
        const NodeColumns<T> values_;
        Derivatives<T> derivatives_;  // in the same memory
        const Columns<T> outputs_, tape_, lone_tape_;
    };

    const size_t n_inputs, n_outputs;
    size_t n_products = 0;  // in one pass, with an elementwise feature counted as one
    size_t columns = 0;     // the most that a pass takes at once

  private:
    template <class> friend class Pullback;

    struct Step {
        Operation<T> *operation;
        size_t first_on_tape;
        ~Step() { delete operation; }
    };

    void evaluate(Columns<T> in, size_t n_rows, const NodeColumns<T> &values, Columns<T> tape, Columns<T> out) const;
    void choose_tile(const fastinv_graph &spec, bool differentiable);

    const bool has_branches_, reverse_;
    const size_t n_directions_;
    const Slots slots_;
    SharedWeights<T> weights_;
    const Array<Step> steps_;
    // Directions start from the features of the first and end on those of the second.
    Array<fastinv_span> inputs_, heads_;
    size_t tape_width_ = 0, capacity_ = 0;  // in columns of derivatives
};

}  // namespace fastinv::FASTINV_ISA
