// The public functions that run a plan.
#include "plan.hpp"

#include <algorithm>

namespace {

// Enough for the few hard rows to fill the solver's lanes.
constexpr size_t block_rows = 4096;

struct Notes {
    double distance[block_rows], residual[block_rows];
    fastinv_trace trace[block_rows];
    int16_t layer[block_rows];
};

bool is_settled(uint8_t status) { return status != FASTINV_APPROXIMATE && status != FASTINV_UNREACHABLE; }

fastinv_error run(const fastinv_plan *plan, size_t order, size_t n_rows, const void *targets, const double *x0,
                  const double *low, const double *high, void *x, uint8_t *status, double *residual, void *workspace) {
    if (!plan || !workspace || !low != !high || (n_rows && !(targets && x && status))) return FASTINV_BAD_ARGUMENT;
    Notes &notes = *reinterpret_cast<Notes *>((uintptr_t(workspace) + alignof(Notes) - 1) & -alignof(Notes));
    const size_t n = plan->judge->n_inputs, item = plan->forward->dtype == FASTINV_FLOAT32 ? 4 : 8;
    const std::vector<const fastinv_stage *> &stages = plan->orders[order];
    for (size_t first = 0; first < n_rows; first += block_rows) {
        const auto per_row = [&](const double *rows) { return fastinv_per_row{rows ? rows + first * n : nullptr, n}; };
        fastinv_batch batch{};
        batch.n_rows = std::min(block_rows, n_rows - first);
        batch.targets = static_cast<const char *>(targets) + first * plan->judge->n_outputs * item;
        batch.x0 = per_row(x0), batch.low = per_row(low), batch.high = per_row(high);
        batch.x = static_cast<char *>(x) + first * n * item;
        batch.status = status + first, batch.residual = residual ? residual + first : notes.residual;
        batch.layer = notes.layer, batch.trace = notes.trace, batch.distance = notes.distance;
        // An unchecked closed form writes no residual.
        if (residual) std::fill_n(batch.residual, batch.n_rows, __builtin_nan(""));
        for (size_t k = 0; k < stages.size(); ++k) {
            if (k >= 2 && std::all_of(batch.status, batch.status + batch.n_rows, is_settled)) break;
            stages[k]->run(batch, &notes + 1);
        }
    }
    return FASTINV_OK;
}

}  // namespace

int fastinv_api_version(void) { return FASTINV_API_VERSION; }

const char *fastinv_error_text(fastinv_error error) {
    switch (error) {
        case FASTINV_OK:
            return "no error";
        case FASTINV_BAD_ARGUMENT:
            return "an argument is missing, or the plan cannot take it";
        case FASTINV_NO_MEMORY:
            return "out of memory";
        case FASTINV_CANNOT_READ:
            return "the file cannot be read";
        case FASTINV_DAMAGED_PLAN:
            return "the file is damaged, cut short or not a plan";
        case FASTINV_NEWER_PLAN:
            return "the plan is from a newer fastinv; upgrade the library";
        case FASTINV_BAD_ISA:
            return "FASTINV_ISA names an instruction path that this processor cannot run";
    }
    return "unknown error";
}

void fastinv_plan_free(fastinv_plan *plan) { delete plan; }
size_t fastinv_plan_inputs(const fastinv_plan *plan) { return plan->judge->n_inputs; }
size_t fastinv_plan_outputs(const fastinv_plan *plan) { return plan->judge->n_outputs; }
fastinv_dtype fastinv_plan_dtype(const fastinv_plan *plan) { return plan->forward->dtype; }
const double *fastinv_plan_tol(const fastinv_plan *plan) { return plan->tol.data(); }

size_t fastinv_plan_workspace_size(const fastinv_plan *plan) {
    return alignof(Notes) + sizeof(Notes) + std::max(plan->stage_workspace_size, plan->forward->workspace_size);
}

fastinv_error fastinv_forward(const fastinv_plan *plan, size_t n_rows, const void *x, void *y, void *workspace) {
    if (!plan || !workspace || (n_rows && !(x && y))) return FASTINV_BAD_ARGUMENT;
    plan->forward->run(n_rows, x, y, workspace);
    return FASTINV_OK;
}

fastinv_error fastinv_closed_form(const fastinv_plan *plan, size_t n_rows, const void *targets, void *x,
                                  uint8_t *status, double *residual, void *workspace) {
    const size_t order = residual ? fastinv_plan::checked_closed_form : fastinv_plan::unchecked_closed_form;
    return run(plan, order, n_rows, targets, nullptr, nullptr, nullptr, x, status, residual, workspace);
}

fastinv_error fastinv_invert(const fastinv_plan *plan, size_t n_rows, const void *targets, const double *x0,
                             const double *low, const double *high, void *x, uint8_t *status, double *residual,
                             void *workspace) {
    return run(plan, (x0 ? 1 : 0) + (low ? 2 : 0), n_rows, targets, x0, low, high, x, status, residual, workspace);
}
