// A chain of dense layers on columns: its values and its Jacobian. Both stop before the last
// activation, which each caller treats in its own way.
#pragma once

#include "../simd/poll.hpp"
#include "activate.hpp"
#include "dense.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Chain {
  public:
    struct Layer {
        Dense<T> dense, transposed;
        fastinv_activation activation;
        size_t first_slope;
    };

    // One with no layers is empty, and its pass takes no memory.
    Chain(size_t n_layers, const fastinv_layer *specs, bool differentiable, bool pulls_back = false);

    class Pass {
      public:
        Pass(const Chain &chain, Arena &arena);

        // Leaves `in` as it is. The result lasts until the next call of either function.
        Columns<T> evaluate(Columns<T> in, size_t n_rows, size_t first_layer = 0);
        // At the points last evaluated. Entry (o, i) is feature o * n_inputs + i. Unlike `evaluate`, it gives up
        // when it is interrupted.
        void differentiate(size_t n_rows, Columns<T> jacobian);

      private:
        bool is_lone(size_t n_rows) const { return n_rows == 1 && !chain_.spreads_directions_; }
        Columns<T> evaluate_lone(const Vec<T> *in, size_t first_layer);
        void differentiate_lone(size_t first, size_t count, Vec<T> *jacobian);
        void differentiate_columns(size_t first, size_t count, size_t n_rows, Columns<T> jacobian);
        void differentiate_row(size_t first, size_t count, size_t row, Vec<T> *jacobian);

        const Chain &chain_;
        const Poll poll_;
        Columns<T> front_, back_, slopes_;
    };

    Array<Layer> layers;
    size_t n_inputs = 0, n_outputs = 0, n_weights = 0, widest = 0;
    size_t columns = 0;  // the most that a pass takes at once

  private:
    // A direction meets product 0, the slopes of hidden layer 0, product 1, and so on.
    const Dense<T> &product(size_t k) const {
        return reverse_ ? layers[layers.size() - 1 - k].transposed : layers[k].dense;
    }
    const Layer &hidden(size_t k) const { return layers[reverse_ ? layers.size() - 2 - k : k]; }

    size_t n_slopes_ = 0, directions_ = 1;
    bool reverse_ = false, spreads_directions_ = false;
};

}  // namespace fastinv::FASTINV_ISA
