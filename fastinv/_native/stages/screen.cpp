// Opens a batch's rows for the searching stages.
#include "goal.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

class Screen final : public fastinv_stage {
  public:
    Screen(const fastinv_goal &goal, bool after_closed_form) : goal_(goal), after_closed_form_(after_closed_form) {
        workspace_size = 1;
    }

    void run(const fastinv_batch &given, void *) const override {
        const fastinv_batch batch = given;
        const Rows rows(goal_, batch);
        for (size_t row = 0; row < batch.n_rows; ++row) {
            batch.layer[row] = -1;
            if (after_closed_form_ && batch.status[row] == FASTINV_SOLVED) {
                batch.trace[row] = {0, FASTINV_BY_CLOSED_FORM, FASTINV_MET};
            } else if (after_closed_form_ && batch.status[row] == FASTINV_UNVERIFIED) {
                batch.trace[row] = {0, FASTINV_BY_CLOSED_FORM, FASTINV_NO_SEARCH};
                batch.residual[row] = not_a_number;
            } else {
                batch.trace[row] = {0, FASTINV_BY_NONE, FASTINV_NO_SEARCH};
                batch.status[row] = FASTINV_APPROXIMATE;
                batch.residual[row] = not_a_number;
                batch.distance[row] = infinity;
                if (!rows.is_valid(row)) rows.mark_invalid(row);
            }
        }
    }

  private:
    const Goal goal_;
    const bool after_closed_form_;
};

}  // namespace

fastinv_stage *make_screen(const fastinv_goal &goal, bool after_closed_form) {
    return new Screen(goal, after_closed_form);
}

}  // namespace fastinv::FASTINV_ISA
