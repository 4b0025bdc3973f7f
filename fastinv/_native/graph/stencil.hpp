// One matrix applied at many places of a column, and never expanded.
//
// A register block holds a few outputs at a few places. Places go in fixed groups, one column at a time, so the order
// of the sums in a feature does not depend on the batch.
#pragma once

#include "sparse.hpp"

namespace fastinv::FASTINV_ISA {

// The register block for a matrix with this many rows. Its spare outputs and places use position -1.
struct StencilBlock {
    explicit StencilBlock(size_t n_out);
    size_t outputs, places;
};

template <class T> struct Stencil {
    // Entry (o, i) is weights[o * out_step + i * in_step].
    static Array<T> pack_weights(size_t n_out, size_t n_in, const double *weights, size_t out_step, size_t in_step);
    // From (n_places, width) positions, to byte offsets with `width` padded to `padded`, a group of places at a time.
    static Array<int32_t> pack_positions(const int32_t *positions, size_t n_places, size_t width, size_t padded,
                                         size_t group);

    // Each column of both has a spare vector before it, which is overwritten.
    void add(Columns<T> in, size_t n_columns, Columns<T> out) const;

    size_t n_out, n_in, n_places;
    const T *weights;
    const int32_t *reads, *writes;
    const Sparse<T> *sparse = nullptr;  // in place of all the above, where the weights differ by place
};

}  // namespace fastinv::FASTINV_ISA
