// Opens a batch's rows for the searching stages. If none is to follow, or no time is left for them, it has each row's
// start judged.
#include "candidates.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

template <class Item> void fill(Item *items, size_t count, Item value) {
    for (size_t k = 0; k < count; ++k) items[k] = value;
}

void open(const fastinv_batch &batch, size_t first, size_t count) {
    fill(batch.trace + first, count, fastinv_trace{0, FASTINV_BY_NONE, FASTINV_NO_SEARCH});
    fill(batch.status + first, count, uint8_t(FASTINV_APPROXIMATE));
    fill(batch.residual + first, count, not_a_number);
    fill(batch.distance + first, count, infinity);
}

bool keeps_starts(const fastinv_batch &batch) { return batch.search && batch.search->keeps_x0; }

bool judges_starts(const fastinv_batch &batch) {
    return batch.x0.values && (keeps_starts(batch) || Interrupt(batch.interrupt).has_happened());
}

void judge_starts(const Rows &rows, Candidates &candidates) {
    const fastinv_stop stop = keeps_starts(rows.batch) ? FASTINV_STALLED : FASTINV_TIME_LIMIT;
    for (size_t row = 0; row < rows.batch.n_rows;) {
        size_t taken[lanes<double>], count = 0;
        for (; row < rows.batch.n_rows && count < lanes<double>; ++row) {
            bool is_point = rows.is_open(row);
            for (size_t i = 0; is_point && i < rows.goal.n; ++i) {
                const double low = rows.low(row)[i], high = rows.high(row)[i];
                const double start = low == high ? low : clamp(rows.x0(row, i), low, high);
                candidates.point(count)[i] = start;
                is_point = __builtin_isfinite(start);
            }
            if (is_point) taken[count++] = row;
        }
        candidates.check(rows, count, [&](size_t slot) { return taken[slot]; });
        for (size_t slot = 0; slot < count; ++slot) candidates.offer(rows, slot, taken[slot], FASTINV_BY_SOLVER, stop);
    }
}

class Screen final : public fastinv_stage {
  public:
    Screen(const fastinv_goal &goal, bool after_closed_form) : goal_(goal), after_closed_form_(after_closed_form) {}

    // The solver's holds as many candidates, so no caller needs to measure this.
    size_t workspace_size(const fastinv_batch &batch) const override {
        return judges_starts(batch) ? Arena::size_of<Candidates>(goal_, lanes<double>) : 0;
    }

    void run(const fastinv_batch &batch, void *workspace) const override {
        const Rows rows(goal_, batch);
        fill(batch.layer, batch.n_rows, int16_t(-1));
        if (!after_closed_form_) open(batch, 0, batch.n_rows);
        for (size_t row = 0; after_closed_form_ && row < batch.n_rows; ++row) {
            if (batch.status[row] == FASTINV_SOLVED) {
                batch.trace[row] = {0, FASTINV_BY_CLOSED_FORM, FASTINV_MET};
            } else if (batch.status[row] == FASTINV_UNVERIFIED) {
                batch.trace[row] = {0, FASTINV_BY_CLOSED_FORM, FASTINV_NO_SEARCH};
                batch.residual[row] = not_a_number;
            } else {
                open(batch, row, 1);
            }
        }
        for (size_t row = 0, end = rows.are_surely_valid() ? 0 : batch.n_rows; row < end; ++row)
            if (rows.is_open(row) && !rows.is_valid(row)) rows.mark_invalid(row);
        if (!judges_starts(batch)) return;
        Arena arena(workspace);
        Candidates candidates(goal_, lanes<double>, arena);
        judge_starts(rows, candidates);
    }

  private:
    const Goal goal_;
    const bool after_closed_form_;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const ScreenSpec &spec) {
    return new Screen(goal, spec.after_closed_form);
}

}  // namespace fastinv::FASTINV_ISA
