#include "global_search.hpp"

#include <numeric>

#include "schedule.hpp"

namespace fastinv {
namespace {

// The most further descents, in rounds that double: where there is no multistart, and where each solution lies alone,
// so that a start finds one or none. An extreme has many local optima and is asked for few rows, so it gets one round.
// More starts miss fewer valleys, and each takes as long as the first.
constexpr size_t further_starts = 7, isolated_starts = 63, extreme_starts = 15;

size_t lanes_for(const Call &call, size_t capacity, size_t n_starts) {
    if (!n_starts) return 0;
    return std::max(capacity, call.block_rows(capacity * n_starts, 12 * call.settings.n + 3 * call.settings.m, 1));
}

}  // namespace

size_t GlobalSearch::most_starts(const Call &call) {
    const Objective objective = call.objective(call.has_near());
    if (objective == Objective::none) return 0;
    if (call.settings.starts != Settings::unset) return call.settings.starts - 1;
    return objective == Objective::extreme ? extreme_starts : (further_starts + 1) / 2;
}

GlobalSearch::GlobalSearch(Call &call, size_t capacity, size_t n_starts, Arena &arena)
    : Part(call),
      n_lanes_(lanes_for(call, capacity, n_starts)),
      local_search_(call, std::max(capacity, n_lanes_), arena),
      selection_(call, n_lanes_, arena),
      others_(settings_, n_lanes_, arena),
      starts_(arena.take<double>(n_lanes_ * n_)),
      open_rows_(arena.take<size_t>(n_lanes_ ? capacity : 0)),
      is_open_(arena.take<uint8_t>(n_lanes_ ? capacity : 0)) {
    const Strategy &strategy = call.strategy();
    if (!strategy.has(Method::round_to_steps) && !strategy.has(Method::limit_changes)) return;
    const size_t n_branched = call.request.task == FASTINV_SEVERAL ? std::max(capacity, n_lanes_) : capacity;
    brancher_.emplace(call, local_search_, n_branched, arena);
    if (strategy.has(Method::choose_levels)) {
        levels_.emplace(call, *this, capacity, arena);
        held_.emplace(n_, n_lanes_, arena);
    }
    if (strategy.has(Method::limit_changes)) few_changes_.emplace(call, *this, capacity, arena);
}

void GlobalSearch::choose(const Problem &problem, size_t starts, const Answers &answers) {
    if (few_changes_) return few_changes_->choose(problem, starts, answers, 1);
    search(problem, starts, answers);
}

void GlobalSearch::search(const Problem &problem, size_t starts, const Answers &answers) {
    if (levels_ && levels_->has_choice(problem)) return levels_->choose(problem, starts, answers);
    const bool has_cost = call_.has_cost(problem.near.values);
    Problem first = problem;
    // The table's start would be any solution, and so in any valley of the cost.
    if (has_cost && !problem.x0.values) {
        first.x0 = {settings_.centre.data(), 0};
        first.may_leave_branch = true;
    }
    if (is_narrowed_by_steps_alone(problem)) first.low = first.high = {};
    local_search_.find(
        first, starts != 1 && call_.effort >= FASTINV_USUAL ? LocalSearch::How::exploring : LocalSearch::How::whole,
        answers);
    if (has_cost && starts != 1) search_again(problem, starts, answers);
    if (brancher_) brancher_->branch(problem, answers);
    if (!call_.lacked_time() || !(has_cost || settings_.is_discrete())) return;
    std::fill_n(answers.is_cut_short, problem.n_rows, true);
}

// Then the search begins as it would without steps, and so ends no further off than that answer rounded.
bool GlobalSearch::is_narrowed_by_steps_alone(const Problem &problem) const {
    if (!settings_.has_grid() || settings_.has_choices() || settings_.safeguards.any()) return false;
    if (call_.has_near() || call_.n_fixed || call_.request.low.values) return false;
    // Constraints may contradict the narrower box alone.
    if (settings_.n_constraints()) return false;
    // A box that holds no step makes its rows invalid.
    return std::equal(problem.low.values, problem.low.values + n_, problem.high.values, std::less_equal());
}

// Unless told how many starts to use, stops when a row's least cost has been reached twice.
void GlobalSearch::search_again(const Problem &problem, size_t starts, const Answers &best) {
    const Objective objective = call_.objective(true);
    const bool is_distance = objective == Objective::distance, is_told = starts != Settings::unset;
    const Pricing *const pricing = call_.plan.built_pricing();
    const bool has_multistart = pricing && pricing->has_multistart;
    const size_t n_rows = problem.n_rows;
    for (size_t row = 0; row < n_rows; ++row)
        is_open_[row] =
            best.is_solved(row) && best.trace[row].stop != FASTINV_UNBOUNDED && !(is_distance && !best.cost[row]);
    if (is_distance && !is_told) {
        if (problem.targets && call_.effort >= FASTINV_EARLY) search_from_closed_form(problem, best);
        // A search within so many steps shows that the solutions are nearly flat on the scale of the move. A higher
        // limit spares more rows their further starts, and misses more valleys.
        constexpr uint32_t quick_steps = 14;
        for (size_t row = 0; !has_multistart && row < n_rows; ++row)
            is_open_[row] &= best.trace[row].steps > quick_steps;
    }
    if (call_.effort < FASTINV_USUAL) {
        // With more effort the multistart comes first, and an unbounded row ends at another point.
        for (size_t row = 0; row < n_rows; ++row)
            best.is_cut_short[row] |= is_open_[row] || best.trace[row].stop == FASTINV_UNBOUNDED;
        return;
    }

    // The multistart moves along the solutions, so it is of little use where each solution lies alone. It also seldom
    // lands in a far one of the balls around the data.
    const bool lie_apart = (problem.targets && m_ >= n_) || settings_.safeguards.is_within_data;
    if (!is_told && (settings_.descends_by_gradients || (has_multistart && !lie_apart))) return;

    // Two costs are the same within this share. A larger one ends sooner, and overlooks larger savings.
    constexpr double same_cost = 2e-3;
    const bool is_one_round = is_told || objective == Objective::extreme;
    const size_t total = is_one_round ? most_starts(call_) : has_multistart ? isolated_starts : further_starts;
    for (size_t n_used = 0, round = is_one_round ? total : 1; n_used < total; n_used += round, round *= 2) {
        const size_t n_open = list_open(n_rows, open_rows_);
        const SpreadStarts *const spread = n_open ? call_.plan.starts(call_, total, !is_distance) : nullptr;
        if (!spread) return;
        const auto compare = [&](size_t, size_t place, const Answers &other, size_t slot) {
            const size_t row = open_rows_[place];
            const double saving = other.is_solved(slot) ? best.cost[row] - other.cost[slot] : -infinity;
            const double same = same_cost * (is_distance ? std::abs(best.cost[row]) : spread->cost_spread);
            is_open_[row] = saving > same || (is_open_[row] && saving < -same);
            best.improve(row, other, slot);
        };
        from_each(problem, open_rows_, n_open, &spread->points[n_used * n_], round, LocalSearch::How::from_x0, false,
                  compare);
    }
}

// From the closed form, the first step lands on the best point of the first layer's null space.
void GlobalSearch::search_from_closed_form(Problem problem, const Answers &best) {
    const size_t count = list_open(problem.n_rows, selection_.rows);
    if (!count || !Schedule::uses_closed_form(call_)) return;
    problem.x0 = {};
    local_search_.find(selection_.of(problem, count), LocalSearch::How::whole, others_);
    for (size_t k = 0; k < count; ++k) best.improve(selection_.rows[k], others_, k);
}

size_t GlobalSearch::list_open(size_t n_rows, size_t *rows) const {
    size_t count = 0;
    for (size_t row = 0; row < n_rows; ++row)
        if (is_open_[row]) rows[count++] = row;
    return count;
}

// Clipping would put most starts on the same corner of a row's own small box, so they wrap around it.
void GlobalSearch::place_start(const Problem &problem, size_t slot, const double *point) const {
    double *const start = starts_ + slot * n_;
    std::copy_n(point, n_, start);
    for (size_t i = 0; problem.low.values && i < n_; ++i) {
        const double low = row_of(problem.low, selection_.rows[slot])[i],
                     high = row_of(problem.high, selection_.rows[slot])[i];
        if (!(start[i] < low || start[i] > high)) continue;
        const double past = std::fmod(start[i] - low, high - low),
                     wrapped = low + (past < 0 ? past + (high - low) : past);
        if (std::isfinite(wrapped)) start[i] = wrapped;
    }
}

}  // namespace fastinv
