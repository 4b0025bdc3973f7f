// Draws from the prior with their outputs, in the cells that fit_starts.hpp looks through.
#pragma once

#include <algorithm>

#include "fit_starts.hpp"
#include "model.hpp"

namespace fastinv::FASTINV_ISA {

class Draws {
    using V = Vec<float>;

  public:
    static constexpr size_t n_cells = FitStarts::n_cells;

    // Takes `count` of the standardised points, evenly, which is a power of two and at least one for each cell. It
    // compares the first `n_keys` outputs. After an interrupt, it is of no use.
    Draws(const Model<float> &model, const double *points, size_t n_points, size_t count, size_t n_keys,
          fastinv_interrupt *interrupt)
        : n_keys(n_keys),
          n_(model.n),
          per_cell_(count / n_cells),
          points_(count * n_),
          keys_(per_cell_ * n_keys * n_vectors) {
        const Array<Keyed> order(count);
        for (size_t k = 0; k < count; ++k) order[k].point = points + k * n_points / count * n_;
        split(order.begin(), count);
        for (size_t k = 0; k < count; ++k)
            for (size_t i = 0; i < n_; ++i)
                points_[(k % per_cell_ * n_cells + k / per_cell_) * n_ + i] = float(order[k].point[i]);

        const Array<char> workspace(Arena::size_of<Scratch>(model));
        Arena arena(workspace.begin(), interrupt);
        Scratch scratch(model, arena);
        for (size_t first = 0; first < count && !arena.interrupted(); first += model.tile_rows()) {
            const size_t n_rows = min(model.tile_rows(), count - first);
            load_columns<float>(&points_[first * n_], n_rows, n_, scratch.points);
            scratch.evaluator.evaluate(scratch.points, n_rows, false);
            for (size_t c = 0, v = first / lanes<float>; c < n_rows / lanes<float>; ++c, ++v)
                for (size_t o = 0; o < n_keys; ++o)
                    keys_[(v / n_vectors * n_keys + o) * n_vectors + v % n_vectors] = scratch.evaluator.results[c][o];
        }
    }

    FitStarts starts() const { return {n_, n_keys, per_cell_, points_.begin(), keys_.begin()}; }

    const size_t n_keys;

  private:
    static constexpr size_t n_vectors = n_cells / lanes<float>;

    struct Keyed {
        double key;
        const double *point;
    };
    struct Scratch {
        Scratch(const Model<float> &model, Arena &arena)
            : evaluator(model, model.body.columns, arena), points(arena, model.body.columns, model.n) {}

        Evaluator<float> evaluator;
        Columns<float> points;
    };

    // At the median of the input that spreads most, as in a k-d tree.
    void split(Keyed *first, size_t count) const {
        if (count == per_cell_) return;
        size_t widest = 0;
        double most = -1;
        for (size_t i = 0; i < n_; ++i) {
            double spread = 0;
            for (size_t k = 0; k < min<size_t>(count / 2, 64); ++k)
                spread += __builtin_fabs(first[k].point[i] - first[count - 1 - k].point[i]);
            if (spread > most) widest = i;
            most = max(spread, most);
        }
        // A file may hold NaN, which has no order.
        for (size_t k = 0; k < count; ++k) first[k].key = max(first[k].point[widest], -infinity);
        std::nth_element(first, first + count / 2, first + count,
                         [](const Keyed &a, const Keyed &b) { return a.key < b.key; });
        split(first, count / 2);
        split(first + count / 2, count / 2);
    }

    const size_t n_, per_cell_;
    const Array<float> points_;
    const Array<V> keys_;
};

}  // namespace fastinv::FASTINV_ISA
