// How a search hands in points: each is checked, and kept if it is the row's best so far.
#pragma once

#include "judge.hpp"

namespace fastinv::FASTINV_ISA {

class Ledger {
  public:
    Ledger(const Goal &goal, size_t capacity, Arena &arena)
        : goal_(goal),
          judge_(goal, arena),
          x_(arena.take<double>(capacity * goal.n)),
          targets_(arena.take<double>(capacity * goal.n_values)),
          uppers_(arena.take<double>(capacity * goal.n_values)),
          residual_(arena.take<double>(capacity)),
          distance_(arena.take<double>(capacity)),
          status_(arena.take<uint8_t>(capacity)) {}

    double *point(size_t slot) const { return x_ + slot * goal_.n; }

    // Checks the points in the first `count` slots; row_of(slot) is whose they are.
    template <class RowOf> void check(const Rows &rows, size_t count, const RowOf &row_of) {
        const size_t width = goal_.n_values;
        const bool has_ends = rows.have_ranges || width > goal_.m;
        for (size_t slot = 0; slot < count; ++slot) {
            const size_t row = row_of(slot);
            rows.confine(row, point(slot));
            for (size_t o = 0; o < width; ++o)
                targets_[slot * width + o] = has_ends ? rows.least(row, o) : rows.target(row, o);
            for (size_t o = 0; has_ends && o < width; ++o) uppers_[slot * width + o] = rows.most(row, o);
        }
        judge_.check(x_, targets_, count, status_, residual_, distance_, has_ends ? uppers_ : nullptr);
    }

    bool is_solved(size_t slot) const { return status_[slot] == FASTINV_SOLVED; }

    // Returns whether the point was kept.
    bool offer(const Rows &rows, size_t slot, size_t row, fastinv_answered_by stage, fastinv_stop stop) const {
        const fastinv_batch &batch = rows.batch;
        const bool solved = is_solved(slot);
        if (!solved && !(distance_[slot] < batch.distance[row])) return false;
        for (size_t i = 0; i < goal_.n; ++i) rows.set_x(row, i, point(slot)[i]);
        batch.residual[row] = residual_[slot];
        batch.distance[row] = distance_[slot];
        if (solved) batch.status[row] = FASTINV_SOLVED;
        if (batch.status[row] != FASTINV_UNREACHABLE) {
            batch.trace[row].stage = stage;
            batch.trace[row].stop = solved ? FASTINV_MET : stop;
        }
        return true;
    }

  private:
    const Goal &goal_;
    Judge judge_;
    double *x_, *targets_, *uppers_, *residual_, *distance_;
    uint8_t *status_;
};

}  // namespace fastinv::FASTINV_ISA
