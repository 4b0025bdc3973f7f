// A fit's starts, from among draws from the prior whose outputs are known. The GPU compiles this file too.
//
// The inputs are split into cells of equally many draws, and each cell offers the draw that lies nearest to the
// measurement. So the starts are good and lie apart, where the nearest draws of all would crowd into one valley.
#pragma once

#include <algorithm>

#include "../simd/warp.hpp"
#include "random_start.hpp"

namespace fastinv::FASTINV_ISA {

struct FitStarts {
    using V = Vec<float>;
    static constexpr size_t n_cells = 64;

    // Of a measurement, as if its noise were normal.
    struct Channel {
        float measured, weight;
    };

    size_t n, n_keys, per_cell;
    const float *points;  // (entry, cell, input)
    const V *keys;        // (entry, key, cell)

    // The first `count` starts for one row, at most one of each cell. They take turns: the nearest to the measurement
    // that is left, and one that also lies far from the earlier ones.
    template <class ChannelOf> void choose(const ChannelOf &channel_of, size_t count, const float **starts) const {
        Offer offers[n_cells];
        find_offers(channel_of, offers);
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

    // Input i of a start, in the user's units. Once every cell has had its turn, the starts scatter about the draws.
    // Those outside the row's own box scatter over it, since they would otherwise all meet in its corners.
    static double place(double drawn, double offset, double scale, double low, double high, uint64_t seed,
                        size_t attempt, size_t i) {
        const auto share = [&] { return uniform(seed, attempt, i); };
        const double own = offset + scale * (attempt < n_cells ? drawn : drawn + 2 * share() - 1);
        const double inside = clamp(own, low, high), beyond = __builtin_fabs(own - inside);
        if (!attempt || beyond < 1e-6 * scale) return inside;
        const double reach = min(high - low, beyond + 3 * scale) * share();
        return own < low ? low + reach : high - reach;
    }

  private:
    static constexpr size_t n_vectors = n_cells / lanes<float>;

    struct Offer {
        float distance;
        const float *point;
    };

    template <class ChannelOf> void find_offers(const ChannelOf &channel_of, Offer *offers) const {
        V least[n_vectors], entries[n_vectors] = {};
        for (V &own : least) own = splat(Format<float>::largest);
        const V *key = keys;
        for (size_t entry = 0; entry < per_cell; ++entry) {
            V squares[n_vectors] = {};
            for (size_t o = 0; o < n_keys; ++o, key += n_vectors) {
                const Channel own = channel_of(o);
                const V weight = splat(own.weight), wanted = splat(own.measured);
                FASTINV_UNROLLED
                for (size_t v = 0; v < n_vectors; ++v) {
                    const V miss = (key[v] - wanted) * weight;
                    squares[v] = fma(miss, miss, squares[v]);
                }
            }
            FASTINV_UNROLLED
            for (size_t v = 0; v < n_vectors; ++v) {
                entries[v] = squares[v] < least[v] ? splat(float(entry)) : entries[v];
                least[v] = min(squares[v], least[v]);
            }
        }
        for (size_t cell = 0; cell < n_cells; ++cell) {
            const size_t v = cell / lanes<float>, at = cell % lanes<float>;
            offers[cell] = {lane_of(least[v], at), &points[(uint32_t(lane_of(entries[v], at)) * n_cells + cell) * n]};
        }
    }

    float squared_distance(const float *a, const float *b) const {
        float sum = 0;
        for (size_t i = 0; i < n; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
        return sum;
    }
};

}  // namespace fastinv::FASTINV_ISA
