#include "control.hpp"

#include "call.hpp"

namespace fastinv {
namespace {

// Gives each group of rows its share of the time that is left. It is asked once an iteration, and says to stop where
// one more, and the roll-outs after it, would not fit.
class ControlClock final : public fastinv_interrupt {
  public:
    ControlClock(const fastinv_control_request &request, double seconds)
        : fastinv_interrupt{look_at_clock, false},
          asker_(request),
          is_read_(seconds < infinity || asker_.can_ask()),
          looked_at_(is_read_ ? seconds_now() : 0),
          deadline_(looked_at_ + seconds) {
        asker_.says_stop(looked_at_);  // starts its wait
    }

    void begin(double share) {
        has_happened = false;
        if (deadline_ < infinity) looked_at_ = seconds_now();
        stops_at_ = looked_at_ + share * (deadline_ - looked_at_);
    }

    bool was_stopped = false;

  private:
    static int look_at_clock(fastinv_interrupt *self) {
        ControlClock &clock = *static_cast<ControlClock *>(self);
        if (!clock.is_read_) return false;
        const double time = seconds_now(), iteration = time - std::exchange(clock.looked_at_, time);
        clock.was_stopped |= clock.asker_.says_stop(time);
        return clock.has_happened = clock.was_stopped || time + 2 * iteration >= clock.stops_at_;
    }

    StopAsker asker_;
    const bool is_read_;
    double looked_at_, stops_at_ = infinity;
    const double deadline_;
};

bool is_valid(const ControllerSpec &spec, const fastinv_control_request &request,
              const fastinv_control_answer &answer) {
    const size_t horizon = spec.horizon;
    bool valid = request.n_states == spec.n_states && request.horizon == horizon && request.time_limit >= 0;
    valid &= request.state && answer.u && answer.y && answer.status;
    valid &= (request.references.values || !spec.n_tracked) && (request.known.values || !spec.n_known);
    valid &= fits(request.references, horizon * spec.n_tracked) && fits(request.known, horizon * spec.n_known);
    valid &= fits(request.previous, spec.n_controls) && fits(request.start_u, horizon * spec.n_controls);
    return valid && fits(request.start_y, horizon * spec.judge->n_outputs) &&
           (request.start_u.values || !request.start_y.values);
}

}  // namespace

fastinv_error steer(const ControlPlan &plan, const fastinv_control_request &request,
                    const fastinv_control_answer &answer, void *workspace, size_t size) {
    const fastinv_controller &controller = *plan.controller;
    if (!request.n_rows) return FASTINV_OK;
    if (!workspace || !is_valid(plan.spec, request, answer)) return FASTINV_BAD_ARGUMENT;
    if (size < controller.workspace_size(request.n_rows)) return FASTINV_SMALL_WORKSPACE;
    ControlClock clock(request, request.time_limit ? request.time_limit : plan.time_limit);
    for (size_t first = 0, count; first < request.n_rows && !clock.was_stopped; first += count) {
        const size_t left = request.n_rows - first;
        count = controller.states_at_once(left);
        clock.begin(double(count) / double(left));
        controller.run(request, answer, first, count, workspace, &clock);
    }
    return clock.was_stopped ? FASTINV_STOPPED : FASTINV_OK;
}

}  // namespace fastinv

struct fastinv_control_plan : fastinv::ControlPlan {
    using ControlPlan::ControlPlan;
};

fastinv_error fastinv_control_plan_create(const fastinv_network *judge, const fastinv_field *fields, size_t count,
                                          fastinv_control_plan **plan, size_t sizes[6]) {
    return fastinv::error_of([&] {
        const fastinv::ControllerSpec &spec = (*plan = new fastinv_control_plan({fields, count}, *judge))->spec;
        const auto own = {spec.horizon,          spec.n_states,  spec.n_controls,
                          spec.judge->n_outputs, spec.n_tracked, spec.n_known};
        std::copy(own.begin(), own.end(), sizes);
    });
}

void fastinv_control_plan_free(fastinv_control_plan *plan) { delete plan; }

fastinv_error fastinv_control_plan_run(const fastinv_control_plan *plan, const fastinv_control_request *request,
                                       const fastinv_control_answer *answer) {
    const size_t size = plan->controller->workspace_size(request->n_rows);
    const std::unique_ptr<void, void (*)(void *)> workspace(std::malloc(size), std::free);
    return workspace ? fastinv::steer(*plan, *request, *answer, workspace.get(), size) : FASTINV_NO_MEMORY;
}
