// The root iteration on lanes, with its memory.
#pragma once

#include "../linalg/damped_step.hpp"
#include "model.hpp"
#include "root_iteration.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class RootFinder {
    using V = Vec<T>;

  public:
    RootFinder(const Model<T> &model, const fastinv_search &search, Arena &arena)
        : step(model.m, model.n, arena),
          model_(model),
          rules_(model.m, model.n, search.start == FASTINV_FROM_NEAREST),
          poll_(arena, model.m * model.n),
          residual_(arena.take<V>(model.m)),
          unit_(arena.take<V>(model.n)) {
        rules_.patience = search.patience;
        rules_.descends = search.descends;
        rules_.predicts = search.predicts;
    }

    // The first `count` lanes are in use. `values` are followed by their Jacobian.
    Mask<T> operator()(const RootState<T> &state, size_t count, V *values, bool units_from_box) {
        rules_.is_secant = is_secant;
        const RootIteration iterate(model_, rules_, step, poll_, residual_, unit_);
        return iterate(state, first_lanes<T>(count), values, values + model_.m, units_from_box);
    }

    DampedStep<T> step;
    bool is_secant = false;  // whether the Jacobians that it is given are only updates

  private:
    const Model<T> &model_;
    RootRules<T> rules_;
    const Poll poll_;
    V *const residual_, *const unit_;
};

}  // namespace fastinv::FASTINV_ISA
