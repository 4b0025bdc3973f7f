// Starts for the closest point to a target that is out of reach.
//
// That point lies on the boundary of what the network reaches, which random inputs seldom come near. So the plan keeps
// the closest points of simulated targets. Those with the nearest outputs mostly lie in one valley of the distance, so
// they are grouped by their inputs, and each group offers only its nearest.
#pragma once

#include <algorithm>

#include "model.hpp"
#include "root_state.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class BoundaryStarts {
    using V = Vec<T>;

  public:
    // `boundary` may be null, if nothing is asked.
    BoundaryStarts(const Model<T> &model, const fastinv_boundary *boundary, Arena &arena)
        : model_(model), boundary_(boundary), offers_(arena.take<Offer>(boundary ? boundary->n_groups : 0)) {}

    // `row` holds one row in every lane. Writes `count` entries, nearest first, repeating them if there are too few.
    void rank(const RootState<T> &row, size_t count, uint32_t *ranked) const {
        const size_t n_groups = boundary_->n_groups, m = model_.m;
        for (size_t first = 0; first < n_groups; first += lanes<T>) {
            V least = splat<T>(infinity), nearest{};
            for (size_t k = 0; k < boundary_->group_size; ++k) {
                V squares{};
                for (size_t o = 0; o < m; ++o) {
                    const V value = FASTINV_ISA::load<T>(boundary_->values + (k * m + o) * n_groups + first);
                    const V miss = (value - clip(value, row.aim_low[o], row.aim_high[o])) * model_.weights[o];
                    squares = fma(miss, miss, squares);
                }
                nearest = squares < least ? splat(T(int(k))) : nearest;
                least = min(squares, least);
            }
            for (size_t lane = 0; lane < lanes<T>; ++lane)
                offers_[first + lane] = {least[lane], uint32_t(size_t(nearest[lane]) * n_groups + first + lane)};
        }
        const size_t kept = min(count, n_groups);
        std::partial_sort(offers_, offers_ + kept, offers_ + n_groups,
                          [](const Offer &a, const Offer &b) { return a.squares < b.squares; });
        for (size_t k = 0; k < count; ++k) ranked[k] = offers_[k % kept].entry;
    }

    // One entry for each lane.
    void load(const uint32_t *entries, V *points) const {
        for (size_t lane = 0; lane < lanes<T>; ++lane)
            load_lane(boundary_->points + entries[lane] * model_.n, model_.n, points, lane);
    }

  private:
    struct Offer {
        T squares;
        uint32_t entry;
    };

    const Model<T> &model_;
    const fastinv_boundary *const boundary_;
    Offer *const offers_;
};

}  // namespace fastinv::FASTINV_ISA
