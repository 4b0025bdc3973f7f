#include "controller.hpp"

#include <algorithm>

#include "parts.hpp"

namespace fastinv {
namespace {

std::vector<size_t> read_indices(Fields &fields, size_t least, size_t end) {
    std::vector<size_t> found;
    while (!fields.is_done()) found.push_back(fields.count(least, end - 1));
    return found;
}

}  // namespace

ControlPlan::ControlPlan(TaggedFields tagged, const fastinv_network &judge) {
    slopes = read_network(tagged["network"], judge.isa, FASTINV_FLOAT64, FASTINV_JACOBIANS);
    require(slopes->n_inputs == judge.n_inputs && slopes->n_outputs == judge.n_outputs);
    spec.judge = &judge;
    spec.slopes = slopes.get();
    spec.horizon = tagged["horizon"].count(1, FASTINV_LONGEST_HORIZON);
    spec.max_iter = tagged["max_iter"].count(1, INT32_MAX);
    spec.gives_change = tagged["gives_change"].flag();
    spec.has_kinks = tagged["has_kinks"].flag();
    time_limit = tagged["time_limit"].number();
    require(time_limit > 0);
    read_places(tagged);
    read_values(tagged);
    require(tagged.are_all_read());
    controller.reset(judge.isa->make_controller(spec));
}

void ControlPlan::read_places(TaggedFields &tagged) {
    spec.n_states = tagged["n_states"].count(1, std::min(slopes->n_inputs - 1, slopes->n_outputs));
    controls_ = read_indices(tagged["controls"], spec.n_states, slopes->n_inputs);
    known_ = read_indices(tagged["known"], spec.n_states, slopes->n_inputs);
    extras_ = read_indices(tagged["extras"], spec.n_states, slopes->n_outputs);
    tracked_ = read_indices(tagged["tracked"], 0, spec.n_states + controls_.size() + extras_.size());
    std::vector<bool> is_given(slopes->n_inputs);
    for (const auto *inputs : {&controls_, &known_})
        for (const size_t i : *inputs) is_given[i] = true;
    const size_t n_given = std::count(is_given.begin(), is_given.end(), true);
    require(!controls_.empty() && n_given == controls_.size() + known_.size() &&
            n_given + spec.n_states == slopes->n_inputs);
    require(spec.n_states + controls_.size() <= FASTINV_MOST_STEERED && extras_.size() <= slopes->n_outputs);
    spec.n_controls = controls_.size();
    spec.n_known = known_.size();
    spec.n_extras = extras_.size();
    spec.n_tracked = tracked_.size();
    spec.controls = controls_.data();
    spec.known = known_.data();
    spec.extras = extras_.data();
    spec.tracked = tracked_.data();
}

void ControlPlan::read_values(TaggedFields &tagged) {
    const size_t width = spec.n_states + 2 * spec.n_controls + spec.n_extras;
    Fields &values = tagged["values"], &ends = tagged["ends"];
    values.copy_to(arrays_);
    ends.copy_to(arrays_);
    spec.scales = values.finite(width);
    spec.weights = values.finite(width);
    spec.last_weights = values.finite(width);
    spec.resting = values.finite(spec.n_controls);
    for (size_t i = 0; i < width; ++i) require(spec.scales[i] > 0 && spec.weights[i] >= 0 && spec.last_weights[i] >= 0);
    spec.ends_stride = ends.flag() ? width : 0;
    const size_t size = spec.ends_stride ? spec.horizon * width : width;
    spec.low = ends.array(size);
    spec.high = ends.array(size);
    for (size_t i = 0; i < size; ++i)
        require(spec.low[i] <= spec.high[i] && spec.low[i] < INFINITY && spec.high[i] > -INFINITY);
}

}  // namespace fastinv
