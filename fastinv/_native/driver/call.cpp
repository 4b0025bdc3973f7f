#include "call.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

namespace fastinv {

Call::Call(const Plan &plan, const fastinv_job &job)
    : fastinv_interrupt{look_at_clock, false},
      plan(plan),
      settings(plan.settings),
      job(job),
      request(job.request),
      n_fixed(request.fixed_inputs ? request.n_fixed : settings.fixed_inputs.size()),
      fixed_inputs(request.fixed_inputs ? request.fixed_inputs : settings.fixed_inputs.data()),
      fixes_at_a_point(n_fixed && !request.fixed.values && (request.fixed_inputs || settings.fixed.empty())),
      time_limit_(request.time_limit ? request.time_limit : settings.time_limit) {
    if (is_timed()) stops_at_ = deadline_ = seconds_now() + time_limit_;
}

Call::~Call() {
    if (!owns_memory_) return;
    std::free(memory_);
    std::free(held_);
}

double seconds_now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int Call::look_at_clock(fastinv_interrupt *self) {
    Call &call = *static_cast<Call *>(self);
    if (!call.is_timed() && !call.asker_.can_ask()) return call.has_happened;
    const double time = seconds_now();
    if (call.asker_.says_stop(time)) call.fail(FASTINV_STOPPED);
    return call.has_happened |= time >= call.stops_at_;
}

void Call::allow(double seconds) {
    const double time = seconds_now();
    stops_at_ = std::min(deadline_, time + seconds);
    has_happened = error || time >= deadline_;
    has_postponed_ = false;
}

void Call::fail(fastinv_error cause) {
    error = error ? error : cause;
    has_happened = true;
}

std::optional<Fields> Call::section(Section section, size_t index) {
    if (!job.planner) fail(FASTINV_NOT_PLANNED);
    if (should_stop()) return {};
    const fastinv_field *fields;
    size_t count;
    const fastinv_planning outcome = job.planner(request.context, int(section), index, &fields, &count);
    if (outcome == FASTINV_PLANNER_FAILED) fail(FASTINV_STOPPED);
    has_postponed_ |= outcome == FASTINV_POSTPONED;
    if (outcome != FASTINV_PLANNED || should_stop()) return {};
    return Fields(fields, count);
}

void *Call::memory(size_t size) {
    if (size > memory_size_ && owns_memory_) {
        std::free(memory_);
        memory_ = std::malloc(size);
        memory_size_ = memory_ ? size : 0;
    }
    if (size <= memory_size_) return memory_;
    fail(owns_memory_ ? FASTINV_NO_MEMORY : FASTINV_SMALL_WORKSPACE);
    return nullptr;
}

void *Call::hold(size_t size) {
    if (!owns_memory_) {
        if (size > memory_size_) {
            fail(FASTINV_SMALL_WORKSPACE);
            return nullptr;
        }
        held_size_ = size;
        memory_size_ -= size;
        return static_cast<char *>(memory_) + memory_size_;
    }
    if (size > held_size_) {
        std::free(held_);
        held_ = std::malloc(size);
        held_size_ = held_ ? size : 0;
    }
    if (!held_) fail(FASTINV_NO_MEMORY);
    return held_;
}

void Call::let_go() {
    if (!owns_memory_) memory_size_ += std::exchange(held_size_, 0);
}

void Call::run_in_place(const fastinv_stage *stage, fastinv_batch &batch) {
    if (!stage) return;
    batch.interrupt = this;
    batch.context = this;
    batch.cost = [](void *call, size_t n_points, const double *x, double *costs, double *gradients) {
        return int(!static_cast<Call *>(call)->ask_cost(n_points, x, costs, gradients));
    };
    const size_t size = stage->workspace_size(batch);
    void *const workspace = size ? memory(size) : nullptr;
    if (workspace || !size) stage->run(batch, workspace);
}

void Call::forward(const fastinv_network &network, size_t n_rows, const double *x, double *y) {
    if (void *const workspace = memory(network.workspace_size)) network.run(n_rows, x, y, workspace);
}

bool Call::ask_cost(size_t n_points, const double *x, double *costs, double *gradients) {
    if (!error && request.cost(request.context, n_points, x, costs, gradients)) fail(FASTINV_STOPPED);
    return !error;
}

size_t Call::block_rows(size_t n_rows, size_t values_per_row, size_t passes_per_row) const {
    // Wide rows get smaller blocks, to bound the memory, at the price of emptier lanes. None of these changes a bit.
    constexpr size_t block_values = 1 << 20, rows_in_a_vector = 16;
    // The multiply-adds of the passes that nothing interrupts, of which a core does about 5e10 a second. More let a
    // call overrun its time limit, or Ctrl-C, by longer.
    constexpr double timed_work = 1e8, untimed_work = 4e9;
    double most = std::min(job.block_rows ? job.block_rows : usual_block_rows, block_values / values_per_row);
    if (passes_per_row) {
        const double work = is_timed() ? timed_work : untimed_work;
        most = std::min(most, std::max<double>(rows_in_a_vector, work / settings.pass_work / passes_per_row));
    }
    return std::max<size_t>(1, std::min(n_rows, size_t(most)));
}

Problem Call::problem() const {
    const size_t target_bytes = settings.m_asked() * settings.item_size();
    Problem problem{request.n_rows, target_bytes,  request.targets, request.least,   request.most,
                    request.low,    request.high,  job.stated_low,  job.stated_high, request.x0,
                    request.near,   request.fixed, request.noise,   request.prior};
    if (fixes_at_a_point)
        problem.fixed = request.near.values ? request.near : request.x0;
    else if (!n_fixed || !request.fixed.values)
        problem.fixed = {n_fixed ? settings.fixed.data() : nullptr, 0};
    return problem;
}

}  // namespace fastinv
