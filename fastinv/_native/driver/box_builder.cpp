#include "box_builder.hpp"

#include "grid.hpp"

namespace fastinv {
namespace {

// NaN in either stays, and makes the row invalid.
double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double smaller(double a, double b) { return a < b || std::isnan(a) ? a : b; }

// near + change; or its neighbour towards `inward`, where rounding would let x - near pass the limit.
double moved(double near, double change, double inward) {
    const double end = near + change;
    return (inward > change ? end - near < change : inward < change && end - near > change)
               ? std::nextafter(end, inward > change ? infinity : -infinity)
               : end;
}

}  // namespace

BoxBuilder::BoxBuilder(Call &call, size_t capacity, Arena &arena)
    : Part(call),
      may_stay_(call.request.near.values || !settings_.least_change.empty() ||
                settings_.max_changes != Settings::unset) {
    if (call.strategy().has(Method::add_hidden_outputs)) range_copier_.emplace(settings_, capacity, arena);
    if (!call.strategy().has(Method::build_box)) return;
    low_ = arena.take<double>(capacity * n_);
    high_ = arena.take<double>(capacity * n_);
    if (settings_.max_changes != Settings::unset) near_ = arena.take<double>(capacity * n_);
}

Problem BoxBuilder::build(Problem problem) const {
    Problem whole = problem;
    if (!problem.low.values) {
        whole.low = {settings_.low.data(), 0};
        whole.high = {settings_.high.data(), 0};
        if (!settings_.stated_low.empty()) {
            whole.stated_low = {settings_.stated_low.data(), 0};
            whole.stated_high = {settings_.stated_high.data(), 0};
        }
    }
    const bool follows_near = whole.near.values && (whole.stated_low.values || !settings_.least_change.empty());
    if (!whole.stated_low.values) {
        whole.stated_low = whole.low;
        whole.stated_high = whole.high;
    }
    if (whole.near.values && settings_.max_changes != Settings::unset)
        problem.near = whole.near = near_within_bounds(whole);

    if (low_ && (follows_near || settings_.has_grid() || call_.n_fixed)) {
        const bool is_by_row = whole.low.stride || whole.high.stride || whole.stated_low.stride ||
                               whole.stated_high.stride || whole.near.stride || whole.fixed.stride ||
                               (settings_.has_categories() && whole.x0.stride);
        for (size_t row = 0; row < (is_by_row ? problem.n_rows : 1); ++row)
            build_row(whole, row, low_ + row * n_, high_ + row * n_);
        problem.low = {low_, is_by_row * n_};
        problem.high = {high_, is_by_row * n_};
    }
    problem.stated_low = problem.stated_high = problem.fixed = {};
    if (!problem.x0.values) problem.x0 = problem.near;
    return range_copier_ ? range_copier_->with_hidden_outputs(problem) : problem;
}

fastinv_per_row BoxBuilder::near_within_bounds(const Problem &problem) const {
    for (size_t row = 0; row < problem.n_rows; ++row)
        for (size_t i = 0; i < n_; ++i) {
            const double given = row_of(problem.near, row)[i];
            const double inside =
                smaller(larger(given, row_of(problem.stated_low, row)[i]), row_of(problem.stated_high, row)[i]);
            near_[row * n_ + i] =
                is_within_rounding(given, call_.job.near_is_float32, inside, settings_.scale[i]) ? inside : given;
        }
    // A fixed value may itself lie that little outside, and is kept as it is.
    for (size_t k = 0; k < call_.n_fixed; ++k)
        for (size_t row = 0, i = call_.fixed_inputs[k]; row < problem.n_rows; ++row) {
            const double held = row_of(problem.fixed, row)[call_.fixes_at_a_point ? i : k];
            const double given = row_of(problem.near, row)[i];
            if (is_within_rounding(given, call_.job.near_is_float32, held) ||
                is_within_rounding(held, has_float32_fixed(call_, i), given))
                near_[row * n_ + i] = held;
        }
    return {near_, n_};
}

BoxBuilder::Limits BoxBuilder::limits(const Problem &problem, size_t row, size_t i) const {
    const Limits stated{row_of(problem.stated_low, row)[i], row_of(problem.stated_high, row)[i]};
    if (!problem.near.values || settings_.least_change.empty()) return stated;
    const double near = row_of(problem.near, row)[i], least = settings_.least_change[i],
                 most = settings_.most_change[i];
    return {larger(stated.floor, moved(near, least, most)), smaller(stated.ceiling, moved(near, most, least))};
}

void BoxBuilder::build_row(const Problem &problem, size_t row, double *low, double *high) const {
    for (size_t i = 0; i < n_; ++i) {
        const auto [floor, ceiling] = limits(problem, row, i);
        const double near = problem.near.values ? row_of(problem.near, row)[i] : not_a_number;
        low[i] = larger(row_of(problem.low, row)[i], floor);
        high[i] = smaller(row_of(problem.high, row)[i], ceiling);
        // Where only the data's range says otherwise, an input may stay as it is, or move as little as it must.
        const double closest = may_stay_ ? smaller(larger(near, floor), ceiling) : not_a_number;
        if (closest < low[i]) low[i] = larger(closest, floor);
        if (closest > high[i]) high[i] = closest;
        if (settings_.is_stepped(i)) Grid(call_, i, near).narrow(low[i], high[i]);
    }
    for (size_t k = 0; k < call_.n_fixed; ++k) {
        const size_t i = call_.fixed_inputs[k];
        const auto [floor, ceiling] = limits(problem, row, i);
        const double held = row_of(problem.fixed, row)[call_.fixes_at_a_point ? i : k];
        low[i] = larger(held, floor);
        high[i] = smaller(held, ceiling);
        const bool is_outside = floor <= ceiling && (held < floor || held > ceiling);
        if (is_outside &&
            is_within_rounding(held, has_float32_fixed(call_, i), held < floor ? floor : ceiling, settings_.scale[i]))
            low[i] = high[i] = held;
        if (settings_.is_categorical(i) && !settings_.allows(i, held)) low[i] = not_a_number;
    }
    // An unknown label arrives as NaN.
    for (const size_t i : settings_.categories.inputs)
        if ((problem.near.values && !settings_.categories.is_level(i, row_of(problem.near, row)[i])) ||
            (problem.x0.values && std::isnan(row_of(problem.x0, row)[i])))
            low[i] = not_a_number;
}

}  // namespace fastinv
