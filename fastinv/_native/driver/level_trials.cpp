#include "level_trials.hpp"

namespace fastinv {

HeldLevels::HeldLevels(const Settings &settings, size_t capacity, Arena &arena)
    : settings_(settings),
      low_(arena.take<double>(settings.has_categories() * capacity * settings.n)),
      high_(arena.take<double>(settings.has_categories() * capacity * settings.n)) {}

double nearest_level(const Settings &settings, const Problem &problem, size_t row, size_t i, double wanted) {
    const double inside = std::fmin(std::fmax(wanted, row_of(problem.low, row)[i]), row_of(problem.high, row)[i]);
    return settings.categories.nearest_allowed(i, inside);
}

Problem HeldLevels::nearest_to(const fastinv_per_row &points, Problem problem) const {
    if (!settings_.has_categories()) return problem;
    const size_t n = settings_.n;
    for (size_t row = 0; row < problem.n_rows; ++row) {
        double *const low = low_ + row * n, *const high = high_ + row * n;
        std::copy_n(row_of(problem.low, row), n, low), std::copy_n(row_of(problem.high, row), n, high);
        for (const size_t i : settings_.categories.inputs)
            if (low[i] < high[i]) low[i] = high[i] = nearest_level(settings_, problem, row, i, row_of(points, row)[i]);
    }
    problem.low = {low_, n}, problem.high = {high_, n};
    return problem;
}

LevelTrials::LevelTrials(Call &call, size_t n_lanes, Arena &arena)
    : call_(call),
      settings_(call.settings),
      n_lanes_(n_lanes),
      finder_(call, n_lanes, arena),
      brancher_(call, finder_, n_lanes && needs_branching() ? n_lanes : 0, arena),
      selection_(call, n_lanes, arena),
      held_(settings_, n_lanes, arena),
      assignments_(arena.take<double>(n_lanes * settings_.categories.inputs.size())),
      points_(arena.take<double>(n_lanes * settings_.n)),
      found(settings_, n_lanes, arena) {}

bool LevelTrials::needs_branching() const {
    bool has_step = false;
    for (size_t i = 0; i < settings_.n; ++i) has_step |= settings_.is_stepped(i) && !settings_.is_categorical(i);
    return has_step || settings_.max_changes != Settings::unset;
}

void LevelTrials::move(size_t lane, size_t to) const {
    std::memmove(assignment(to), assignment(lane), settings_.categories.inputs.size() * sizeof(double));
    row(to) = row(lane);
}

Problem LevelTrials::held(const Problem &whole, size_t count) const {
    const std::vector<size_t> &inputs = settings_.categories.inputs;
    for (size_t lane = 0; lane < count; ++lane)
        for (size_t k = 0; k < inputs.size(); ++k) points_[lane * settings_.n + inputs[k]] = assignment(lane)[k];
    return held_.nearest_to({points_, settings_.n}, selection_.of(whole, count));
}

void LevelTrials::solve(const Problem &whole, const Answers &best, size_t count, Finder::How how, bool branches) {
    const size_t n = settings_.n;
    Problem part = held(whole, count);
    // With no cost, the search finds its own starts along the data, whose centre may lie far from it.
    const Shape *const shape =
        call_.objective(whole.near.values) == Objective::none ? call_.plan.shape(call_) : nullptr;
    const bool needs_starts = !whole.x0.values && !(shape && shape->spec.n_points);
    for (size_t lane = 0; needs_starts && lane < count; ++lane)
        std::copy_n(best.is_solved(row(lane)) ? best.point(row(lane)) : settings_.centre.data(), n, points_ + lane * n);
    if (needs_starts) part.x0 = {points_, n};
    finder_.find(part, how, found);
    if (branches) brancher_.branch(part, found);
}

void LevelTrials::solve_blended(const Problem &whole, size_t count) const {
    finder_.find(selection_.of(whole, count), Finder::How::whole, found);
}

}  // namespace fastinv
