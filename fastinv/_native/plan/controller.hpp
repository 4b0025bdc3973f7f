// A controller and all that it borrows. fastinv/_planning/_control.py writes its fields.
#pragma once

#include "factory.hpp"
#include "tagged_fields.hpp"

namespace fastinv {

class ControlPlan {
  public:
    // `judge` gives float64 values, and must outlive the plan. It throws Malformed or std::bad_alloc.
    ControlPlan(TaggedFields tagged, const fastinv_network &judge);

    ControllerSpec spec{};
    double time_limit;
    OwnedNetwork slopes;
    std::unique_ptr<fastinv_controller> controller;

  private:
    void read_places(TaggedFields &tagged);
    void read_values(TaggedFields &tagged);

    std::vector<size_t> controls_, known_, extras_, tracked_;
    std::vector<Values> arrays_;
};

}  // namespace fastinv
