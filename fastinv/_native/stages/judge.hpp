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
        : goal_(goal),
          pass_(goal.network, arena),
          least_(arena.take<Vec<double>>(goal.n_values)),
          most_(arena.take<Vec<double>>(goal.n_values)),
          inputs_(arena.take<Vec<double>>(goal.n)),
          sums_(arena.take<Vec<double>>(goal.constraints.n_out)) {}

    // Gives each row FASTINV_SOLVED or FASTINV_APPROXIMATE, and its outputs' largest miss.
    // With `uppers`, the targets are lower ends, and both cover the constraints too.
    template <class T>
    void check(const T *x, const T *targets, size_t n_rows, uint8_t *status, double *residual,
               double *distance = nullptr, const T *uppers = nullptr) {
        const size_t n = goal_.n, m = goal_.m, width = uppers ? goal_.n_values : m, tile = goal_.network.tile_rows();
        for (size_t first = 0; first < n_rows; first += tile) {
            const size_t end = min(first + tile, n_rows);
            const Columns<double> outputs = pass_.values(x + first * n, end - first);
            for (size_t row = first, c = 0; row < end; row += lanes<double>, ++c) {
                load_column<double>(targets + row * width, end - row, width, least_);
                if (uppers) load_column<double>(uppers + row * width, end - row, width, most_);
                if (width > m) {
                    load_column<double>(x + row * n, end - row, n, inputs_);
                    goal_.constraints.apply({inputs_, 0}, lanes<double>, {sums_, 0});
                }
                Mask<double> met = pass_.has_finite_inputs(c);
                Vec<double> worst = met ? Vec<double>{} : splat(infinity), squares = worst;
                for (size_t o = 0; o < width; ++o) {
                    const Vec<double> value = o < m ? outputs[c][o] : sums_[o - m],
                                      most = uppers ? most_[o] : least_[o];
                    const Vec<double> miss = min(abs(value - clip(value, least_[o], most)), splat(infinity));
                    met &= miss <= (least_[o] == most ? splat(goal_.tol[o]) : Vec<double>{});
                    if (o < m) worst = max(worst, miss);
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
    Vec<double> *least_, *most_, *inputs_, *sums_;
};

}  // namespace fastinv::FASTINV_ISA
