// The model's values, and the gradient of any function of them, at the price of two passes over the weights.
#pragma once

#include "../graph/pullback.hpp"
#include "model.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class GradientEvaluator {
  public:
    static size_t tile_rows(const Model<T> &model) { return Pullback<T>::columns(model.body) * lanes<T>; }

    // For up to `n_columns`, which are at most a tile.
    GradientEvaluator(const Model<T> &model, size_t n_columns, Arena &arena)
        : results(arena, n_columns, model.m + model.n),
          model_(model),
          pass_(model.body, n_columns, arena),
          adjoints_(arena, n_columns, model.m),
          slopes_(arena.take<Vec<T>>(model.n_outputs)) {}

    // weigh(first row, values, adjoints) gives the function's slope by each value of one column.
    template <class Weigh> void evaluate(Columns<T> points, size_t n_rows, const Weigh &weigh) {
        const size_t n_columns = ceil_div(n_rows, lanes<T>), m = model_.m, n = model_.n, n_outputs = model_.n_outputs;
        const Columns<T> sums = pass_.evaluate(points, n_rows);
        if (m > n_outputs) model_.constraints.apply(points, n_rows, results.from_feature(n_outputs));
        for (size_t c = 0; c < n_columns; ++c) {
            copy(sums[c], n_outputs, results[c]);
            for (const Link &link : model_.body.links)
                model_.head_of(link.first).transform(results[c] + link.first, nullptr, slopes_ + link.first);
            weigh(c * lanes<T>, results[c], adjoints_[c]);
            for (const Link &link : model_.body.links)
                model_.head_of(link.first)
                    .pull_back(results[c] + link.first, slopes_ + link.first, adjoints_[c] + link.first);
        }
        const Columns<T> gradients = pass_.pull_back(adjoints_, n_rows, Evaluator<T>::steepest);
        for (size_t c = 0; c < n_columns; ++c) {
            Vec<T> *const gradient = results[c] + m;
            copy(gradients[c], n, gradient);
            for (size_t o = n_outputs; o < m; ++o)
                for (size_t i = 0; i < n; ++i)
                    gradient[i] += model_.constraints.weight(o - n_outputs, i) * adjoints_[c][o];
        }
    }

    // m values, then the gradient.
    const Columns<T> results;

  private:
    const Model<T> &model_;
    Pullback<T> pass_;
    const Columns<T> adjoints_;
    Vec<T> *const slopes_;  // of the links
};

}  // namespace fastinv::FASTINV_ISA
