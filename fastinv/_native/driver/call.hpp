// One run of a job against a plan: its clock, its callbacks, its error, and the memory that its stages take in turn.
#pragma once

#include "stop_asker.hpp"
#include "strategy.hpp"

namespace fastinv {

// Rows in a block. More let the few hard ones fill the solver's lanes, and take more memory. It changes no bit.
constexpr size_t usual_block_rows = 4096;

double seconds_now();

inline bool fits(const fastinv_per_row &rows, size_t width) {
    return !rows.stride || (rows.values && rows.stride == width);
}

class Call final : public Source, private fastinv_interrupt {
  public:
    Call(const Plan &plan, const fastinv_job &job);
    ~Call();

    // It is resolved when first asked for, which a lone warm start never does.
    const Strategy &strategy() const { return strategy_ ? *strategy_ : strategy_.emplace(*this); }

    // Without this, the call allocates.
    void lend(void *memory, size_t size) {
        memory_ = memory;
        memory_size_ = size;
        owns_memory_ = false;
    }

    // Memory that stays as it is while stages run, until it is let go. NULL if there is none to be had.
    void *hold(size_t size);
    void let_go();

    std::optional<Fields> section(Section section, size_t index) override;
    void fail(fastinv_error error) override;
    fastinv_interrupt *interrupt() override { return this; }

    // A stage that is NULL could not be planned, and is left out.
    void run(const fastinv_stage *stage, fastinv_batch batch) { run_in_place(stage, batch); }
    // The same, but it leaves the call's callbacks in the batch. A copy would show in the time of a lone row.
    void run_in_place(const fastinv_stage *stage, fastinv_batch &batch);
    void forward(const fastinv_network &network, size_t n_rows, const double *x, double *y);
    bool ask_cost(size_t n_points, const double *x, double *costs, double *gradients);

    bool has_stopped() const { return has_happened; }
    bool should_stop() { return has_happened || look(this); }
    // Whether work may have been left out since the last stop was lifted.
    bool lacked_time() const { return has_happened || has_postponed_; }
    bool is_timed() const { return time_limit_ < infinity; }
    double seconds_left() const { return deadline_ - seconds_now(); }
    // Until the next call of this, stops after so many seconds, or else at the deadline. It lifts an earlier such stop.
    void allow(double seconds);
    // Until the next call of `allow`, for the little that must be done even past the deadline.
    void allow_overtime() {
        stops_at_ = infinity;
        has_happened = error;
    }

    // On a path, each row but the first stays near the answer before it.
    bool has_near() const { return request.near.values || request.task == FASTINV_FOLLOW; }
    bool is_fit() const { return request.task >= FASTINV_FIT; }
    size_t answers_per_row() const {
        const bool has_several = request.task == FASTINV_SEVERAL || (request.task == FASTINV_FIT && request.count);
        return has_several ? request.count : 1;
    }
    Objective objective(bool has_near) const {
        return settings.objective == Objective::none && has_near ? Objective::distance : settings.objective;
    }
    bool has_cost(bool has_near) const { return objective(has_near) != Objective::none; }
    // Rows in a block, where each takes so many values, and so many forward passes that cannot be interrupted.
    size_t block_rows(size_t n_rows, size_t values_per_row, size_t passes_per_row) const;
    Problem problem() const;
    // Into the inputs `x` of a row of the request.
    template <class Item> void write_fixed_inputs(size_t row, Item *x) const {
        const fastinv_per_row fixed = n_fixed ? problem().fixed : fastinv_per_row{};
        for (size_t k = 0; k < n_fixed; ++k)
            x[fixed_inputs[k]] = Item(row_of(fixed, row)[fixes_at_a_point ? fixed_inputs[k] : k]);
    }

    const Plan &plan;
    const Settings &settings;
    const fastinv_job &job;
    const fastinv_request &request;
    const size_t n_fixed;
    const size_t *const fixed_inputs;
    // Whether a problem's `fixed` has a value for every input, and not only for those that are held.
    const bool fixes_at_a_point;
    fastinv_effort effort = FASTINV_FULL;
    fastinv_error error = FASTINV_OK;

  private:
    static int look_at_clock(fastinv_interrupt *self);
    void *memory(size_t size);

    const double time_limit_;
    double deadline_ = infinity, stops_at_ = infinity;
    StopAsker asker_{request};
    bool has_postponed_ = false, owns_memory_ = true;
    void *memory_ = nullptr, *held_ = nullptr;
    size_t memory_size_ = 0, held_size_ = 0;
    mutable std::optional<Strategy> strategy_;
};

// A part of the driver, which lasts as long as the call that it works for.
class Part {
  protected:
    explicit Part(Call &call) : call_(call), settings_(call.settings), n_(settings_.n), m_(settings_.m) {}

    Call &call_;
    const Settings &settings_;
    const size_t n_, m_;  // the network's inputs and outputs
};

}  // namespace fastinv
