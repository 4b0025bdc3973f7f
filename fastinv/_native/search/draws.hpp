// Draws from the prior with their outputs, from which a fit takes its starts.
//
// The inputs are split into cells of equally many draws, and each cell offers the draw that lies nearest to the
// measurement. So the starts are good and lie apart, where the nearest draws of all would crowd into one valley.
#pragma once

#include <algorithm>

#include "model.hpp"

namespace fastinv::FASTINV_ISA {

class Draws {
    using V = Vec<float>;

  public:
    static constexpr size_t n_cells = 64;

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

    // The first `count` starts for one lane, at most one of each cell. They take turns: the nearest to the measurement
    // that is left, and one that also lies far from the earlier ones.
    void choose(const V *measured, const V *weights, size_t lane, size_t count, const float **starts) const {
        Offer offers[n_cells];
        find_offers(measured, weights, lane, offers);
        const auto is_nearer = [](const Offer &a, const Offer &b) {
            return a.distance < b.distance || (a.distance == b.distance && a.point < b.point);
        };
        if (count == 1) {
            starts[0] = std::min_element(offers, offers + n_cells, is_nearer)->point;
            return;
        }
        std::sort(offers, offers + n_cells, is_nearer);
        float apart[n_cells];
        for (float &own : apart) own = Format<float>::largest;
        for (size_t turn = 0; turn < count; ++turn) {
            const auto merit = [&](size_t rank) {
                return (turn % 2 || apart[rank] < 0 ? apart[rank] : 1) / float(rank + 2);
            };
            size_t chosen = 0;
            for (size_t rank = 1; rank < n_cells; ++rank)
                if (merit(rank) > merit(chosen)) chosen = rank;
            starts[turn] = offers[chosen].point;
            for (size_t rank = 0; rank < n_cells; ++rank)
                apart[rank] = min(squared_distance(offers[rank].point, starts[turn]), apart[rank]);
            apart[chosen] = -1;
        }
    }

    const size_t n_keys;

  private:
    static constexpr size_t n_vectors = n_cells / lanes<float>;

    struct Keyed {
        double key;
        const double *point;
    };
    struct Offer {
        float distance;
        const float *point;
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

    void find_offers(const V *measured, const V *weights, size_t lane, Offer *offers) const {
        V least[n_vectors], entries[n_vectors] = {};
        for (V &own : least) own = splat(Format<float>::largest);
        const V *keys = keys_.begin();
        for (size_t entry = 0; entry < per_cell_; ++entry) {
            V squares[n_vectors] = {};
            for (size_t o = 0; o < n_keys; ++o, keys += n_vectors) {
                const V weight = splat(weights[o][lane]), wanted = splat(measured[o][lane]);
#pragma GCC unroll 16
                for (size_t v = 0; v < n_vectors; ++v) {
                    const V miss = (keys[v] - wanted) * weight;
                    squares[v] = fma(miss, miss, squares[v]);
                }
            }
#pragma GCC unroll 16
            for (size_t v = 0; v < n_vectors; ++v) {
                entries[v] = squares[v] < least[v] ? splat(float(entry)) : entries[v];
                least[v] = min(squares[v], least[v]);
            }
        }
        for (size_t cell = 0; cell < n_cells; ++cell) {
            const size_t v = cell / lanes<float>, at = cell % lanes<float>;
            offers[cell] = {least[v][at], &points_[(uint32_t(entries[v][at]) * n_cells + cell) * n_]};
        }
    }

    float squared_distance(const float *a, const float *b) const {
        float sum = 0;
        for (size_t i = 0; i < n_; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
        return sum;
    }

    const size_t n_, per_cell_;
    const Array<float> points_;  // (entry, cell, input)
    const Array<V> keys_;        // (entry, key, cell)
};

}  // namespace fastinv::FASTINV_ISA
