// Runs a control request, for Python and for C alike.
#pragma once

#include "../plan/controller.hpp"

namespace fastinv {

fastinv_error steer(const ControlPlan &plan, const fastinv_control_request &request,
                    const fastinv_control_answer &answer, void *workspace, size_t size);

}  // namespace fastinv
