#include "levels.hpp"

#include "near_data.hpp"

namespace fastinv {
namespace {

// A row tries so many assignments in a round, and in all so many besides a few for each level.
constexpr size_t per_round = LevelTrials::per_round, usual_budget = 256, full_budget = 1024, sweeps = 4;
// Finalists for a row with no answer, for a distance, and for other costs, which have more local optima.
constexpr size_t unsolved_finalists = 2, near_finalists = 3, most_finalists = 12;
// An assignment is no finalist if its distance is this many times the best.
constexpr double hopeless_ratio = 1.25;
constexpr size_t most_rows = 64;

size_t rows_at_once(const Call &call, size_t wanted) {
    const Settings &settings = call.settings;
    if (!settings.has_categories() || !wanted || call.job.errand) return 0;
    const size_t lanes = call.block_rows(std::min(wanted, most_rows) * per_round, 12 * settings.n + 3 * settings.m, 1);
    return std::max<size_t>(1, lanes / per_round);
}

}  // namespace

LevelSearch::LevelSearch(Call &call, Chooser &chooser, size_t capacity, Arena &arena)
    : call_(call),
      settings_(call.settings),
      chooser_(chooser),
      n_categories_(settings_.categories.inputs.size()),
      budget_(full_budget + sweeps * settings_.categories.total_levels),
      capacity_(rows_at_once(call, capacity)),
      trials_(call, capacity_ * per_round, arena),
      found_(trials_.found),
      neighbourhood_(settings_, capacity_, budget_, arena),
      rows_(arena.take<Row>(capacity_)),
      finalists_(arena.take<double>(capacity_ * most_finalists * n_categories_)),
      ranks_(arena.take<Rank>(capacity_ * most_finalists)),
      best_(found_) {}

bool LevelSearch::has_choice(const Problem &problem) const {
    for (size_t row = 0; capacity_ && row < problem.n_rows; ++row)
        if (has_choice(problem, row)) return true;
    return false;
}

// A row with an empty box has none, and is left to be marked invalid.
bool LevelSearch::has_choice(const Problem &problem, size_t row) const {
    const double *const low = row_of(problem.low, row), *const high = row_of(problem.high, row);
    bool is_free = false, has_room = true;
    for (const size_t i : settings_.categories.inputs) is_free |= low[i] < high[i], has_room &= low[i] <= high[i];
    return is_free && has_room;
}

void LevelSearch::choose(const Problem &problem, size_t starts, const Answers &answers) {
    objective_ = call_.objective(problem.near.values), starts_ = starts;
    const size_t budgets[] = {1, 1, per_round, usual_budget, budget_}, budget = budgets[call_.effort];
    for (size_t first = 0; first < problem.n_rows; first += capacity_) {
        problem_ = problem.slice(first, std::min(capacity_, problem.n_rows - first)), best_ = answers.from(first);
        begin();
        screen(std::min(budget, 2 * settings_.categories.total_levels));
        prove_unsolved();
        screen(budget);
        finish();
        for (size_t row = 0; row < problem_.n_rows; ++row)
            best_.is_cut_short[row] |= (rows_[row].is_open && budget < budget_) || call_.lacked_time();
    }
}

double *LevelSearch::finalist(size_t row, size_t place) const {
    return finalists_ + (row * most_finalists + place) * n_categories_;
}

// The first assignment is the nearest to `near`, or else to the start, or with no cost to where the data meets the
// row. With a cost it gets the whole search at once, so no answer is worse than with the categories fixed.
void LevelSearch::begin() {
    const fastinv_per_row &point = problem_.near.values ? problem_.near : problem_.x0;
    size_t count = 0;
    for (size_t row = 0; row < problem_.n_rows; ++row) {
        const bool is_free = has_choice(problem_, row);
        rows_[row] = {is_free, is_free, 0, 0};
        best_.clear(row, FASTINV_STALLED), best_.is_cut_short[row] = false;
        const bool follows_data = is_free && !point.values && objective_ == Objective::none;
        const StandIn typical = follows_data ? nearest_stand_in(call_, problem_, row) : StandIn{};
        for (size_t k = 0; k < n_categories_; ++k) {
            const size_t i = settings_.categories.inputs[k];
            const double usual = typical.inputs ? typical[i] : settings_.centre[i];
            const double wanted = point.values ? row_of(point, row)[i] : usual;
            finalist(row, 0)[k] = trials_.assignment(count)[k] = nearest_level(settings_, problem_, row, i, wanted);
        }
        if (is_free) neighbourhood_.forget(row);
        // It is not proposed if it has too many changes, and then neither is any other.
        if (is_free && objective_ != Objective::none) propose(row, 1, count);
        // With no time left, this is the only look that the start gets.
        const bool is_last_look = call_.has_stopped() && problem_.x0.values;
        if (!is_free || objective_ != Objective::none || is_last_look) trials_.row(count++) = row;
    }
    search_lanes(count);
    for (size_t lane = 0; lane < count; ++lane) rank(lane, true), take(lane, true);
}

// A row with no answer yet also learns how close each assignment comes, which steers it.
void LevelSearch::screen(size_t budget) {
    for (bool goes_on = true; std::exchange(goes_on, false);)
        for (const bool are_solved : {true, false}) {
            size_t count = 0;
            for (size_t row = 0; row < problem_.n_rows && !call_.should_stop(); ++row)
                if (rows_[row].is_open && rows_[row].n_tried < budget && best_.is_solved(row) == are_solved)
                    count += propose(row, std::min(per_round, budget_ - rows_[row].n_tried), count);
            if (!count) continue;
            screen_lanes(count, are_solved ? Finder::How::early : Finder::How::early_or_closest), goes_on = true;
        }
}

size_t LevelSearch::propose(size_t row, size_t most, size_t first_lane) {
    const bool is_solved = best_.is_solved(row), has_cost = objective_ != Objective::none;
    const double ceiling = is_solved && objective_ == Objective::distance ? best_.cost[row] : infinity;
    const double *const near = problem_.near.values ? row_of(problem_.near, row) : nullptr;
    const Neighbourhood::Around around{finalist(row, 0), row_of(problem_.low, row), row_of(problem_.high, row), near,
                                       ceiling};
    const bool is_done = is_solved && (!has_cost || best_.trace[row].stop == FASTINV_UNBOUNDED);
    const size_t count = is_done ? 0 : neighbourhood_.propose(row, around, most, trials_.assignment(first_lane));
    rows_[row].n_tried += count, rows_[row].is_open = count;
    std::fill_n(&trials_.row(first_lane), count, row);
    return count;
}

void LevelSearch::screen_lanes(size_t count, Finder::How how) {
    trials_.solve(problem_, best_, count, how, false);
    if (trials_.needs_branching()) {
        // Only what beats the best without steps and the limit on changes can do so with them.
        size_t n_kept = 0;
        for (size_t lane = 0; lane < count; ++lane)
            if (best_.is_beaten_by(trials_.row(lane), found_, lane))
                trials_.move(lane, n_kept++);
            else
                take(lane, !rank(lane, false) && !found_.is_solved(lane));
        if ((count = n_kept)) trials_.solve(problem_, best_, count, how, true);
    }
    for (size_t lane = 0; lane < count; ++lane) take(lane, !rank(lane, false));
}

void LevelSearch::search_lanes(size_t count) {
    if (count) chooser_.search(trials_.held(problem_, count), starts_, found_);
    for (size_t lane = 0; lane < count; ++lane) {
        // Such a proof is for one assignment.
        if (!rows_[trials_.row(lane)].has_choice || found_.status[lane] != FASTINV_UNREACHABLE) continue;
        found_.status[lane] = FASTINV_APPROXIMATE;
        found_.trace[lane].stage = FASTINV_BY_SOLVER, found_.trace[lane].stop = FASTINV_STALLED;
    }
}

size_t LevelSearch::rank(size_t lane, bool is_searched) {
    const size_t row = trials_.row(lane);
    const bool is_solved = found_.is_solved(lane);
    const Rank own{!is_solved, std::fmin(is_solved ? found_.cost[lane] : found_.distance[lane], infinity), is_searched};
    Rank *const ranks = ranks_ + row * most_finalists;
    size_t &count = rows_[row].n_finalists;
    const size_t place = std::upper_bound(ranks, ranks + count, own) - ranks;
    if (place == most_finalists) return place;
    count = std::min(count + 1, most_finalists);
    std::copy_backward(ranks + place, ranks + count - 1, ranks + count), ranks[place] = own;
    std::copy_backward(finalist(row, place), finalist(row, count - 1), finalist(row, count));
    std::copy_n(trials_.assignment(lane), n_categories_, finalist(row, place));
    return place;
}

void LevelSearch::take(size_t lane, bool is_closest) {
    const size_t row = trials_.row(lane);
    is_closest && !best_.is_solved(row) ? best_.replace(row, found_, lane) : best_.improve(row, found_, lane);
    rows_[row].is_open &= best_.status[row] != FASTINV_INVALID;
}

// A proof for the whole box, in which the levels blend, holds for every assignment.
void LevelSearch::prove_unsolved() {
    size_t count = 0;
    for (size_t row = 0; row < problem_.n_rows; ++row)
        if (rows_[row].has_choice && best_.status[row] == FASTINV_APPROXIMATE) trials_.row(count++) = row;
    if (!count || call_.should_stop()) return;
    trials_.solve_blended(problem_, count);
    for (size_t lane = 0; lane < count; ++lane) {
        const size_t row = trials_.row(lane);
        best_.improve(row, found_, lane, false);
        if (found_.status[lane] != FASTINV_UNREACHABLE) continue;
        best_.status[row] = FASTINV_UNREACHABLE, rows_[row].is_open = false;
        best_.trace[row].stage = FASTINV_BY_PROVER, best_.trace[row].stop = FASTINV_PROVED;
    }
}

bool LevelSearch::is_finalist(size_t row, size_t place) const {
    const Rank &own = ranks_[row * most_finalists + place];
    if (place >= rows_[row].n_finalists || own.is_searched) return false;
    if (!best_.is_solved(row)) return best_.status[row] == FASTINV_APPROXIMATE && place < unsolved_finalists;
    if (objective_ == Objective::none || own.is_unsolved) return false;
    return objective_ != Objective::distance ||
           (place < near_finalists && own.value < hopeless_ratio * best_.cost[row]);
}

void LevelSearch::finish() {
    for (size_t place = 0; place < most_finalists && !call_.should_stop(); ++place) {
        size_t count = 0;
        for (size_t row = 0; row < problem_.n_rows; ++row) {
            if (!is_finalist(row, place)) continue;
            std::copy_n(finalist(row, place), n_categories_, trials_.assignment(count));
            trials_.row(count++) = row;
        }
        search_lanes(count);
        for (size_t lane = 0; lane < count; ++lane)
            take(lane,
                 found_.status[lane] == FASTINV_INVALID || found_.distance[lane] <= best_.distance[trials_.row(lane)]);
    }
}

void judge_levels(const Settings &settings, const Answers &answers, size_t count) {
    for (const size_t i : settings.categories.inputs)
        for (size_t row = 0; row < count; ++row)
            if (answers.is_solved(row) && !settings.allows(i, answers.point(row)[i]))
                answers.status[row] = FASTINV_APPROXIMATE, answers.trace[row].stop = FASTINV_ROUNDING;
}

}  // namespace fastinv
