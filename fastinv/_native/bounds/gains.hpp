// One noise symbol's gains, as a matrix takes and gives them.
#pragma once

#include "../simd/memory.hpp"

namespace fastinv::FASTINV_ISA::bounds {

struct Gains {
    // Calls visit(feature less `first`, gain) for those that lie in a span.
    template <class Visitor> FASTINV_INLINE void each_in(size_t first, size_t size, const Visitor &visit) const {
        const Gains own = *this;  // which the visitor's stores cannot alias
        for (size_t k = 0; k < own.count; ++k)
            if (own.features[k] - first < size) visit(own.features[k] - first, own.values[k]);
    }

    // Without a branch, since about half of all gains meet a ReLU that is off. It needs room for one more.
    FASTINV_INLINE void push_unless_zero(size_t feature, double gain) {
        features[count] = uint32_t(feature);
        values[count] = gain;
        count += gain != 0;
    }

    uint32_t *features;
    double *values;
    size_t count;
};

// A value for every place, and a list of the places in use (a sparse accumulator).
class SparseSums {
  public:
    SparseSums(size_t size, Arena &arena)
        : values(arena.take<double>(size)),
          size_(size),
          places_(arena.take<uint32_t>(size + 1)),
          is_listed_(arena.take<uint32_t>(size)) {}

    // For fresh memory.
    void clear() {
        for (size_t place = count_ = 0; place < size_; ++place) values[place] = is_listed_[place] = 0;
    }

    FASTINV_INLINE void add(size_t place, double value) {
        places_[count_] = uint32_t(place);
        count_ += !is_listed_[place];
        is_listed_[place] = true;
        values[place] += value;
    }

    // For many additions: `body` gets a copy, whose count stays in a register.
    template <class Body> FASTINV_INLINE void add_many(const Body &body) {
        SparseSums own = *this;
        body(own);
        count_ = own.count_;
    }

    // Calls visit(place, sum), and leaves it empty.
    template <class Visitor> FASTINV_INLINE void drain(const Visitor &visit) {
        const SparseSums own = *this;
        for (size_t k = 0; k < own.count_; ++k) {
            const size_t place = own.places_[k];
            visit(place, own.values[place]);
            own.values[place] = own.is_listed_[place] = 0;
        }
        count_ = 0;
    }

    double *const values;

  private:
    const size_t size_;
    uint32_t *const places_, *const is_listed_;
    size_t count_ = 0;
};

struct GainSums {
    SparseSums of_features;
    SparseSums sources, places;  // for a stencil
    size_t work = 0;             // in operations on vectors
};

}  // namespace fastinv::FASTINV_ISA::bounds
