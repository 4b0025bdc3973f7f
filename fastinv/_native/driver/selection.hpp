// Copies chosen rows of a problem side by side, as the stages want them.
#pragma once

#include <cstring>

#include "row_view.hpp"

namespace fastinv {

class Selection {
  public:
    Selection(const Call &call, size_t capacity, Arena &arena) : rows(arena.take<size_t>(capacity)) {
        if (!capacity) return;
        // Besides what the request has by row, there is what the driver may add.
        Problem widest = call.problem();
        widest.low.stride = widest.high.stride = widest.x0.stride = widest.near.stride = call.settings.n;
        if (call.settings.safeguards.any()) widest.least.stride = widest.most.stride = call.settings.m;
        widest.noise.stride = call.is_fit() ? call.settings.m : 0;
        widest.prior_share.stride = call.is_fit();
        targets_ = arena.take<char>(widest.targets ? capacity * widest.target_bytes : 0);
        for (size_t k = 0; k < Problem::n_arrays; ++k)
            arrays_[k] = arena.take<double>(capacity * (widest.*Problem::arrays[k]).stride);
    }

    // Takes the first `count` of `rows`.
    Problem of(const Problem &whole, size_t count) const {
        Problem part = whole;
        part.n_rows = count;
        if (whole.targets) part.targets = copied(whole.targets, whole.target_bytes, count, targets_);
        for (size_t k = 0; k < Problem::n_arrays; ++k) {
            fastinv_per_row &array = part.*Problem::arrays[k];
            if (array.stride) array.values = copied(array.values, array.stride * sizeof(double), count, arrays_[k]);
        }
        return part;
    }

    // The same, in other boxes and from their starts.
    Problem of(Problem whole, size_t count, const Boxes &boxes) const {
        whole.low = whole.high = whole.x0 = {};
        return boxes.given_to(of(whole, count));
    }

    size_t *const rows;

  private:
    template <class Item> const Item *copied(const void *source, size_t bytes, size_t count, Item *target) const {
        for (size_t k = 0; k < count; ++k)
            std::memcpy(reinterpret_cast<char *>(target) + k * bytes,
                        static_cast<const char *>(source) + rows[k] * bytes, bytes);
        return target;
    }

    char *targets_ = nullptr;
    double *arrays_[Problem::n_arrays] = {};
};

}  // namespace fastinv
