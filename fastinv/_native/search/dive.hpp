// Relax and round, by diving: where inputs are too many to branch on, they are put on their steps a share at a time.
//
// After each round of a few steps, the inputs that lie nearest to a step are held there. Those that are still free
// then make up for that rounding. Their number falls by the same factor each time, so that the last roundings, for
// which the fewest inputs are left to make up, are the smallest.
#pragma once

#include <algorithm>

#include "lbfgs.hpp"
#include "model.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Dive {
  public:
    // More steps in a round, and more inputs that stay free after it, end closer and take longer.
    static constexpr size_t round_steps = 4;
    static constexpr double staying_share = 0.8;

    Dive(const Model<T> &model, Arena &arena) : model_(model), roundings_(arena.take<Rounding>(model.n)) {}

    // Holds more of one lane's inputs, and makes that its next trial. Returns false if all were held already.
    // `steps` has one for each input in the user's units, or zero.
    bool hold_nearest(const typename Lbfgs<T>::State &state, size_t lane, const double *steps) const {
        size_t count = 0;
        for (size_t i = 0; i < model_.n; ++i) {
            state.point[i][lane] = state.base[i][lane];
            if (!steps[i] || !(state.low[i][lane] < state.high[i][lane])) continue;
            const double place = (model_.units.offset[i] + model_.units.scale[i] * state.base[i][lane]) / steps[i];
            const double nearest = __builtin_rint(place);
            roundings_[count++] = {float(__builtin_fabs(place - nearest)), i, model_.standard(nearest * steps[i], i)};
        }
        if (!count) return false;
        Rounding *const end = roundings_ + count - size_t(staying_share * double(count));
        // Ties, as among inputs on their bounds, are broken in an order that scatters over the inputs.
        const auto order = [](const Rounding &own) { return uint32_t(own.input) * 0x9e3779b9u; };
        std::nth_element(roundings_, end - 1, roundings_ + count, [&](const Rounding &a, const Rounding &b) {
            return a.size != b.size ? a.size < b.size : order(a) < order(b);
        });
        for (const Rounding *own = roundings_; own < end; ++own) {
            const size_t i = own->input;
            const T held = clamp<T>(own->value, state.low[i][lane], state.high[i][lane]);
            state.point[i][lane] = state.low[i][lane] = state.high[i][lane] = held;
        }
        state.progress.value[lane] = T(infinity);
        return true;
    }

  private:
    struct Rounding {
        float size;  // in steps
        size_t input;
        T value;
    };

    const Model<T> &model_;
    Rounding *const roundings_;
};

}  // namespace fastinv::FASTINV_ISA
