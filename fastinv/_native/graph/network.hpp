// A network in its user's units.
#pragma once

#include "../interface.hpp"
#include "body.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> struct Scaling {
    Array<T> offset, scale, reciprocal;

    template <class Source>
    Scaling(const Source *offsets, const Source *scales, size_t width)
        : offset(offsets, width), scale(scales, width), reciprocal(width) {
        for (size_t i = 0; i < width; ++i) {
            reciprocal[i] = T(1 / scales[i]);
            changes_nothing = changes_nothing && offsets[i] == 0 && scales[i] == 1;
        }
    }

    void to_network(Vec<T> *column) const {
        for (size_t i = 0; !changes_nothing && i < offset.size(); ++i)
            column[i] = (column[i] - offset[i]) * reciprocal[i];
    }

    void to_user(Vec<T> *column) const {
        for (size_t i = 0; !changes_nothing && i < offset.size(); ++i)
            column[i] = fma(column[i], splat(scale[i]), splat(offset[i]));
    }

  private:
    bool changes_nothing = true;
};

template <class T> class Network final : public fastinv_network {
  public:
    Network(const fastinv_network_spec &spec, fastinv_quantity quantity);
    void run(size_t n_rows, const void *x, void *out, void *workspace) const override;
    size_t sweep_size() const override;
    void sweep(const fastinv_sweep &sweep, void *workspace) const override;

    class Pass {
      public:
        Pass(const Network &network, Arena &arena);

        // Takes up to tile_rows() rows. The result lasts until the next call.
        template <class Source> Columns<T> values(const Source *x, size_t n_rows) {
            load_columns<T>(x, n_rows, network_.n_inputs, inputs_);
            return evaluate(n_rows);
        }
        // The same, for rows that the caller has put into input(0), input(1), ... It overwrites those.
        Columns<T> evaluate(size_t n_rows);
        Vec<T> *input(size_t column) const { return inputs_[column]; }
        // At the rows last evaluated. Entry (o, i) is feature o * n_inputs + i.
        Columns<T> differentiate(size_t n_rows, T for_infinity = infinity);
        Columns<T> jacobians(const T *x, size_t n_rows) {
            values(x, n_rows);
            return differentiate(n_rows);
        }

        Mask<T> has_finite_inputs(size_t column) const { return all_finite(inputs_[column], network_.n_inputs); }

      private:
        const Network &network_;
        typename Body<T>::Pass pass_;
        Columns<T> inputs_, slopes_, jacobian_;
    };

    size_t tile_rows() const { return body.columns * lanes<T>; }

    const Body<T> body;
    const Scaling<T> input, output;
};

fastinv_network *make_network(const fastinv_network_spec &spec, fastinv_dtype dtype, fastinv_quantity quantity);

}  // namespace fastinv::FASTINV_ISA
