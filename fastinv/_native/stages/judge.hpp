// The one place where an answer earns FASTINV_SOLVED.
//
// The check always runs in float64, on the very numbers that the caller gets. A float32 check would
// need a rounding margin, and a rigorous one exceeds the default tol from about 64 inputs on.
#pragma once

#include "goal.hpp"

namespace fastinv::FASTINV_ISA {

class Judge {
  public:
    Judge(const Goal &goal, Arena &arena)
        : goal_(goal), pass_(goal.network, arena), wanted_(arena.take<Vec<double>>(goal.network.n_outputs)) {}

    // Gives each row FASTINV_SOLVED or FASTINV_APPROXIMATE, and its largest miss.
    template <class T>
    void check(const T *x, const T *targets, size_t n_rows, uint8_t *status, double *residual,
               double *distance = nullptr) {
        const size_t n = goal_.network.n_inputs, m = goal_.network.n_outputs, tile = goal_.network.tile_rows();
        for (size_t first = 0; first < n_rows; first += tile) {
            const size_t end = min(first + tile, n_rows);
            const Columns<double> outputs = pass_.values(x + first * n, end - first);
            for (size_t row = first, c = 0; row < end; row += lanes<double>, ++c) {
                load_column<double>(targets + row * m, end - row, m, wanted_);
                Mask<double> met = pass_.has_finite_inputs(c);
                Vec<double> worst = met ? Vec<double>{} : splat(infinity), squares = worst;
                for (size_t o = 0; o < m; ++o) {
                    const Vec<double> miss = min(abs(outputs[c][o] - wanted_[o]), splat(infinity));
                    met &= miss <= goal_.tol[o];
                    worst = max(worst, miss);
                    squares = fma(miss * goal_.per_tol[o], miss * goal_.per_tol[o], squares);
                }
                if (distance) store_lanes(distance + row, min(squares, splat(Format<double>::largest)), end - row);
                store_lanes(residual + row, worst, end - row);
                store_lanes(status + row,
                            met ? Mask<double>{} + int(FASTINV_SOLVED) : Mask<double>{} + int(FASTINV_APPROXIMATE),
                            end - row);
            }
        }
    }

  private:
    const Goal &goal_;
    Network<double>::Pass pass_;
    Vec<double> *wanted_;
};

}  // namespace fastinv::FASTINV_ISA
