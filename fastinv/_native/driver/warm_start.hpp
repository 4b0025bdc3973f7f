// A control loop asks for one plain target at a time, from the answer before. Its first attempt nearly always solves
// it, in less time than it takes to set up all that an inversion may need.
#pragma once

#include "schedule.hpp"

namespace fastinv {

// Whether an inversion would do nothing before that attempt, and nothing after it has succeeded.
inline bool is_lone_warm_start(const Call &call) {
    const fastinv_request &request = call.request;
    const Settings &settings = call.settings;
    return request.n_rows == 1 && request.task == FASTINV_INVERT && request.targets && request.x0.values &&
           !call.has_cost(request.near.values) && !call.job.partial_run && !call.job.answer.cost && !call.is_timed() &&
           !call.n_fixed && !settings.is_discrete() && !settings.n_constraints() && !settings.safeguards.any() &&
           settings.least_change.empty() && settings.jacobians == Jacobians::always && !call.job.only_proves;
}

// If this fails, the inversion begins again.
inline bool solve_warm_start(Call &call) {
    const fastinv_answer &answer = call.job.answer;
    double residual, distance;
    fastinv_trace trace;
    int16_t layer;
    fastinv_batch batch{1, call.request.targets, {}, {}, call.request.low, call.request.high};
    batch.x0 = call.request.x0;
    batch.x = answer.x;
    batch.status = answer.status;
    batch.residual = answer.residual ? answer.residual : &residual;
    batch.trace = answer.trace ? answer.trace : &trace;
    batch.layer = call.job.layer ? call.job.layer : &layer;
    batch.distance = call.job.distance ? call.job.distance : &distance;
    Schedule(call, batch).run(Strategy::Search::warm_start);
    return *answer.status == FASTINV_SOLVED;
}

}  // namespace fastinv
