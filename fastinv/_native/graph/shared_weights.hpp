// A graph's packed weights. An array that many blocks hold is packed once.
#pragma once

#include "dense.hpp"
#include "slots.hpp"
#include "stencil.hpp"

namespace fastinv::FASTINV_ISA {

// One kind of the three.
template <class T> struct PackedBlock {
    const Dense<T> *dense;
    const T *gains;
    Stencil<T> stencil;
};

// Items made from arrays, by the array's address and the sizes that it is read with. It holds `capacity` at most.
template <class Item> class PackedArrays {
  public:
    struct Key {
        const void *array;
        size_t sizes[4];
    };

    explicit PackedArrays(size_t capacity) : entries_(2 * capacity) {}

    template <class Make> const Item &get(const Key &key, const Make &make) {
        size_t k = (uintptr_t(key.array) * uint64_t(0x9e3779b97f4a7c15) >> 32) % entries_.size();
        while (entries_[k].key.array && __builtin_memcmp(&entries_[k].key, &key, sizeof key))
            k = (k + 1) % entries_.size();
        if (!entries_[k].key.array) entries_[k] = {key, make()};
        return entries_[k].item;
    }

  private:
    struct Entry {
        Key key;
        Item item;
    };
    Array<Entry> entries_;
};

template <class T> class SharedWeights {
  public:
    explicit SharedWeights(const fastinv_graph &graph)
        : matrices_(2 * count_blocks(graph, FASTINV_DENSE)),
          scalars_(count_blocks(graph, FASTINV_DIAGONAL) + 2 * count_blocks(graph, FASTINV_STENCIL)),
          positions_(4 * count_blocks(graph, FASTINV_STENCIL)),
          sparse_(2 * count_blocks(graph, FASTINV_SPARSE)) {}

    PackedBlock<T> pack(const fastinv_block &block, bool transposes) {
        const size_t m = block.n_out, n = block.n_in;
        if (block.kind == FASTINV_DENSE)
            return {transposes ? &matrix(n, m, block.weights, 1, n) : &matrix(m, n, block.weights, n, 1)};
        if (block.kind == FASTINV_DIAGONAL)
            return {nullptr, scalars_.get({block.weights, {n}}, [&] { return Array<T>(block.weights, n); }).begin()};
        if (block.kind == FASTINV_SPARSE) {
            const int32_t *const from = transposes ? block.writes : block.reads, *const to = transposes ? block.reads
                                                                                                        : block.writes;
            PackedBlock<T> packed{};
            packed.stencil.sparse = &sparse_.get({block.weights, {block.n_places, uintptr_t(from), uintptr_t(to)}},
                                                 [&] { return Sparse<T>(block.n_places, block.weights, from, to); });
            return packed;
        }
        return {nullptr, nullptr,
                transposes ? stencil(n, m, block, 1, n, block.writes, block.reads)
                           : stencil(m, n, block, n, 1, block.reads, block.writes)};
    }

  private:
    const Dense<T> &matrix(size_t m, size_t n, const double *weights, size_t out_step, size_t in_step) {
        return matrices_.get({weights, {m, n, out_step, in_step}},
                             [&] { return Dense<T>(m, n, weights, out_step, in_step, nullptr); });
    }

    Stencil<T> stencil(size_t m, size_t n, const fastinv_block &block, size_t out_step, size_t in_step,
                       const int32_t *reads, const int32_t *writes) {
        const StencilBlock shape(m);
        const auto offsets = [&](const int32_t *positions, size_t width, size_t padded) {
            const auto make = [&] {
                return Stencil<T>::pack_positions(positions, block.n_places, width, padded, shape.places);
            };
            return positions_.get({positions, {block.n_places, width, padded, shape.places}}, make).begin();
        };
        const auto make = [&] { return Stencil<T>::pack_weights(m, n, block.weights, out_step, in_step); };
        return {m,
                n,
                block.n_places,
                scalars_.get({block.weights, {m, n, out_step, in_step}}, make).begin(),
                offsets(reads, n, n),
                offsets(writes, m, ceil_div(m, shape.outputs) * shape.outputs)};
    }

    PackedArrays<Dense<T>> matrices_;
    PackedArrays<Array<T>> scalars_;
    PackedArrays<Array<int32_t>> positions_;
    PackedArrays<Sparse<T>> sparse_;
};

}  // namespace fastinv::FASTINV_ISA
