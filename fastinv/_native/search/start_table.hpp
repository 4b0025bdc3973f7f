// Starting points with their values and Jacobians, in a k-d tree over the values.
#pragma once

#include "model.hpp"

namespace fastinv::FASTINV_ISA {

constexpr size_t leaf_size = 16, most_keys = 16;

template <class T> class StartTable final : public fastinv_table {
  public:
    StartTable(const fastinv_model &spec, size_t n_points, const double *points, const fastinv_layer &keys,
               bool with_jacobians, fastinv_interrupt *interrupt);

    // The point, then what Evaluator gives for it.
    const T *entry(size_t index) const { return &entries_[index * entry_width]; }
    // Its place among the points that were given.
    uint32_t origin(size_t index) const { return origins_[index]; }

    // For each lane of `values`, the nearest entry of the leaf that it falls into.
    void nearest(Vec<T> *values, uint32_t *entries) const;
    // The `count` leaves that lie nearest to lane 0 of `values`, nearest first. Returns how many exist.
    size_t nearest_leaves(Vec<T> *values, size_t count, uint32_t *leaves) const;

    static constexpr size_t most_leaves = 64;
    const size_t n_leaves, entry_width;
    const bool has_jacobians;

  private:
    struct Node {
        float split;
        uint32_t key;
    };
    struct Keyed {
        float key;
        uint32_t point;
    };

    void split(size_t node, Keyed *first, size_t count, const float *keys, Interrupt interrupted);

    const Dense<T> to_keys_;
    const size_t n_keys_;
    Array<Node> nodes_;  // node k has children 2k and 2k + 1; leaf k is node n_leaves + k
    Array<float> keys_;  // (leaf, key, entry)
    Array<T> entries_;
    Array<uint32_t> origins_;
};

fastinv_table *make_table(const fastinv_model &, size_t n_points, const double *, const fastinv_layer &keys,
                          bool with_jacobians, fastinv_interrupt *interrupt);

}  // namespace fastinv::FASTINV_ISA
