// Where the attempts of a multistart begin. Nothing here may depend on a row's place in its batch.
#pragma once

#include <algorithm>

#include "../linalg/damped_step.hpp"
#include "random_start.hpp"
#include "root_state.hpp"
#include "start_table.hpp"

namespace fastinv::FASTINV_ISA {

// Orders a table's entries by the length of the Gauss-Newton step from each to the target.
//
// Where the network folds its box many times, entries with near outputs mostly lie on other folds,
// whose linear models pass the target far away. The step's length tells them apart; the outputs do not.
template <class T> class Ranker {
    using V = Vec<T>;

  public:
    Ranker(const Model<T> &model, const StartTable<T> *table, size_t n_ranked, Arena &arena)
        : model_(model),
          table_(table),
          n_ranked_(n_ranked),
          n_leaves_(table ? clamp<size_t>(n_ranked / 2, 2, min(table->n_leaves, StartTable<T>::most_leaves)) : 0),
          entries_(arena.take<V>(table ? max(table->entry_width, model.m) : 0)),
          scored_(arena.take<Scored>(n_leaves_ * leaf_size)) {}

    // `row` holds one row in every lane. Writes n_ranked entries, repeating them if there are too few.
    void rank(const RootState<T> &row, DampedStep<T> &step, uint32_t *ranked) {
        uint32_t leaves[StartTable<T>::most_leaves];
        model_.typical_point(row.aim_low, row.aim_high, entries_);
        const size_t count = table_->nearest_leaves(entries_, n_leaves_, leaves) * leaf_size;
        for (size_t k = 0; k < count; k += lanes<T>) {
            const size_t first = leaves[k / leaf_size] * leaf_size + k % leaf_size;
            load_column<T>(table_->entry(first), lanes<T>, table_->entry_width, entries_);
            const V scores = min(score(row, step), splat<T>(1e38));
            for (size_t lane = 0; lane < lanes<T>; ++lane)
                scored_[k + lane] = {float(scores[lane]), uint32_t(first + lane)};
        }
        const size_t kept = min(n_ranked_, count);
        const auto is_better = [](const Scored &a, const Scored &b) { return a.score < b.score; };
        std::nth_element(scored_, scored_ + kept - 1, scored_ + count, is_better);
        std::sort(scored_, scored_ + kept, is_better);
        for (size_t k = 0; k < n_ranked_; ++k) ranked[k] = scored_[k % kept].entry;
    }

  private:
    struct Scored {
        float score;
        uint32_t entry;
    };

    V score(const RootState<T> &row, DampedStep<T> &step) const {
        const size_t m = model_.m, n = model_.n;
        V *const shift = entries_, *const residual = entries_ + n, *const jacobian = residual + m;
        for (size_t i = 0; i < n; ++i) shift[i] = clip(shift[i], row.low[i], row.high[i]) - shift[i];
        for (size_t o = 0; o < m; ++o) {
            const V value = table_->has_jacobians ? residual[o] + dot(jacobian + o * n, shift, n) : residual[o];
            residual[o] = (value - clip(value, row.aim_low[o], row.aim_high[o])) * model_.weights[o];
            for (size_t i = 0; table_->has_jacobians && i < n; ++i) jacobian[o * n + i] *= model_.weights[o];
        }
        const V outside = dot(shift, shift, n);
        if (!table_->has_jacobians) return outside + dot(residual, residual, m);
        return outside + step.least_cost(jacobian, residual,
                                         fma(dot(jacobian, jacobian, m * n), splat<T>(1e-7), splat<T>(1e-20)));
    }

    const Model<T> &model_;
    const StartTable<T> *const table_;
    const size_t n_ranked_, n_leaves_;
    V *const entries_;
    Scored *const scored_;
};

}  // namespace fastinv::FASTINV_ISA
