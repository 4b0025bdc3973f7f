#include "brancher.hpp"

#include <numeric>

#include "grid.hpp"

namespace fastinv {
namespace {

constexpr size_t n_waiting = tuning::waiting_branches;
// A column of rows takes no longer than one.
constexpr size_t fewest_rows = 8;
constexpr double branch_work = 1e8;

size_t rows_at_once(const Settings &settings, size_t wanted) {
    if (!settings.is_discrete()) return 0;
    return std::min(wanted, std::max(fewest_rows, tuning::branch_values / (4 * n_waiting * settings.n)));
}

// For a row with no answer. Among many inputs no number of boxes covers the choice of changes, so their work is
// limited.
size_t most_boxes(const Settings &settings) {
    if (settings.max_changes == Settings::unset) return tuning::many_branches;
    const double boxes = branch_work / settings.pass_work / (1 + std::min(settings.n, settings.m));
    return size_t(std::clamp<double>(boxes, tuning::few_branches, tuning::many_branches));
}

}  // namespace

Brancher::Boxes::Boxes(size_t n, size_t capacity, Arena &arena)
    : n_(n),
      first_{arena.take<double>(capacity * n), arena.take<double>(capacity * n), arena.take<double>(capacity * n),
             arena.take<uint8_t>(capacity * n)} {}

Brancher::Box Brancher::Boxes::operator[](size_t k) const {
    return {first_.low + k * n_, first_.high + k * n_, first_.start + k * n_, first_.is_released + k * n_};
}

Problem Brancher::Boxes::given_to(Problem problem) const {
    problem.low = {first_.low, n_}, problem.high = {first_.high, n_}, problem.x0 = {first_.start, n_};
    return problem;
}

Brancher::Brancher(Call &call, const Finder &finder, size_t capacity, Arena &arena)
    : call_(call),
      settings_(call.settings),
      finder_(finder),
      n_(settings_.n),
      capacity_(rows_at_once(settings_, capacity)),
      selection_(call, capacity_, arena),
      root_(settings_, capacity_, arena),
      found_(settings_, capacity_, arena),
      current_(n_, capacity_, arena),
      waiting_(n_, capacity_ * n_waiting, arena),
      child_(n_, capacity_ > 0, arena),
      floors_(arena.take<double>(capacity_ * n_waiting)),
      orders_(arena.take<double>(capacity_ * n_waiting)),
      is_complete_(arena.take<uint8_t>(capacity_)),
      inputs_(arena.take<size_t>(capacity_ ? n_ : 0)) {}

void Brancher::branch(const Problem &problem, const Answers &answers) {
    if (!capacity_) return;
    size_t n_stepped = 0;
    for (size_t i = 0; i < n_; ++i) n_stepped += settings_.is_stepped(i);
    const size_t n_changes = settings_.max_changes == Settings::unset ? 0 : std::min(settings_.max_changes, n_);
    depth_ = tuning::branches_per_input * (n_changes + std::min(n_stepped, 2 * tuning::settled_singly));
    for (size_t first = 0; first < problem.n_rows; first += capacity_)
        search(problem.slice(first, std::min(capacity_, problem.n_rows - first)), answers.from(first));
}

void Brancher::search(const Problem &problem, const Answers &best) {
    problem_ = problem;
    const size_t n_rows = problem.n_rows;
    std::fill_n(orders_, n_rows * n_waiting, infinity), std::fill_n(floors_, n_rows * n_waiting, infinity);
    std::fill_n(is_complete_, n_rows, true);
    for (size_t row = 0; row < n_rows; ++row) {
        root_.copy(row, best, row);
        const Box box = current_[row];
        std::copy_n(problem.low.values ? row_of(problem.low, row) : settings_.low.data(), n_, box.low);
        std::copy_n(problem.high.values ? row_of(problem.high, row) : settings_.high.data(), n_, box.high);
        // Inputs that cannot stay as they are use up a change from the start.
        for (size_t i = 0; i < n_; ++i) box.is_released[i] = allowed(row, i, near(row, i), box) != near(row, i);
    }
    round_all_at_once(best);

    size_t *const rows = selection_.rows, count = 0;
    for (size_t row = 0; row < n_rows; ++row)
        if (root_.is_solved(row)) split(row, root_, row, best, 0), rows[count++] = row;
    const size_t effort_rounds = call_.effort < FASTINV_USUAL ? 0 : tuning::few_branches + depth_;
    for (size_t round = 1; count && round < most_boxes(settings_) + depth_ && !call_.should_stop(); ++round) {
        size_t n_active = 0;
        for (size_t k = 0; k < count; ++k)
            if (const std::optional<Box> box = take(rows[k], best, round))
                copy(*box, current_[n_active]), rows[n_active++] = rows[k];
        count = n_active;
        if (call_.effort < FASTINV_FULL && round > effort_rounds) {
            for (size_t k = 0; k < count; ++k) best.is_cut_short[rows[k]] = true;
            break;
        }
        Problem bare = problem;
        bare.low = bare.high = bare.x0 = {};
        if (count) finder_.find(current_.given_to(selection_.of(bare, count)), Finder::How::early, found_);
        for (size_t k = 0; k < count; ++k) split(rows[k], found_, k, best, round);
    }

    if (call_.objective(problem.near.values) == Objective::none) return;
    for (size_t row = 0; row < n_rows; ++row) {
        const double *const orders = orders_ + row * n_waiting;
        const bool is_finished = is_complete_[row] && *std::min_element(orders, orders + n_waiting) == infinity;
        if (best.is_solved(row) && !is_finished) best.trace[row].stop = FASTINV_MAX_ITER;
    }
}

// Solves for the inputs that are left. If no box does better, this is the closest point.
void Brancher::round_all_at_once(const Answers &best) {
    // Nothing waits yet, so those places are free.
    for (size_t row = 0; row < problem_.n_rows; ++row) {
        const Box rounded = waiting_[row];
        copy(current_[row], rounded);
        for (size_t i = 0; i < n_; ++i) rounded.start[i] = allowed(row, i, root_.point(row)[i], rounded);
        if (settings_.max_changes != Settings::unset) hold_small_changes(row, rounded);
        for (size_t i = 0; i < n_; ++i)
            if (settings_.is_stepped(i)) rounded.low[i] = rounded.high[i] = rounded.start[i];
    }
    finder_.find(waiting_.given_to(problem_), Finder::How::early_or_closest, best);
    for (size_t row = 0; row < problem_.n_rows; ++row) {
        const uint8_t *const is_forced = current_[row].is_released, verdict = root_.status[row];
        if (best.status[row] == FASTINV_INVALID) best.clear(row, FASTINV_STALLED);
        best.trace[row].steps += root_.trace[row].steps, best.is_cut_short[row] |= root_.is_cut_short[row];
        if (best.is_solved(row) && size_t(std::count(is_forced, is_forced + n_, true)) > settings_.max_changes)
            best.status[row] = FASTINV_APPROXIMATE, best.trace[row].stop = FASTINV_STALLED;
        if (verdict == FASTINV_INVALID) best.copy(row, root_, row);
        if (verdict == FASTINV_UNREACHABLE) best.status[row] = verdict, best.trace[row] = root_.trace[row];
    }
}

void Brancher::hold_small_changes(size_t row, const Box &rounded) const {
    const auto size = [&](size_t i) {
        return rounded.is_released[i] ? infinity : std::fmax(change(row, i, root_.point(row)[i]), -1);
    };
    std::iota(inputs_, inputs_ + n_, 0);
    std::sort(inputs_, inputs_ + n_,
              [&](size_t a, size_t b) { return size(a) > size(b) || (size(a) == size(b) && a < b); });
    for (size_t rank = settings_.max_changes; rank < n_; ++rank)
        if (const size_t i = inputs_[rank]; !rounded.is_released[i])
            rounded.low[i] = rounded.high[i] = rounded.start[i] = near(row, i);
}

std::optional<Brancher::Box> Brancher::take(size_t row, const Answers &best, size_t round) {
    double *const orders = orders_ + row * n_waiting;
    const double cost = best.cost[row];
    const double ceiling = best.is_solved(row) ? cost - tuning::branch_gap * std::abs(cost) : infinity;
    for (size_t k = 0; k < n_waiting; ++k) orders[k] = floors_[row * n_waiting + k] >= ceiling ? infinity : orders[k];
    double *const next = std::min_element(orders, orders + n_waiting);
    if (!(*next < infinity) || (best.is_solved(row) && round > tuning::few_branches + depth_)) return {};
    *next = infinity;
    return waiting_[next - orders_];
}

void Brancher::split(size_t row, const Answers &found, size_t slot, const Answers &best, size_t round) {
    if (!found.is_solved(slot)) return best.improve(row, found, slot);
    const Box box = current_[slot];
    std::copy_n(found.point(slot), n_, box.start);
    size_t n_off = 0, n_changed = 0;
    for (size_t i = 0; i < n_; ++i)
        n_off += allowed(row, i, box.start[i], box) != box.start[i], n_changed += box.start[i] != near(row, i);
    const bool is_too_many = n_changed > settings_.max_changes;
    best.improve(row, found, slot, !is_too_many && !n_off);

    const bool has_cost = call_.objective(problem_.near.values) != Objective::none;
    const bool is_young = round <= tuning::few_branches;
    // With no cost to go by: at first the oldest box, which differs most from what has failed. Then the newest, so
    // that few wait.
    const double by_age = is_young ? double(round) : -double(round);
    const double later = has_cost && (is_young || best.is_solved(row)) ? found.cost[slot] : by_age;
    if (is_too_many)
        split_on_change(row, box, found.cost[slot], later);
    else if (n_off)
        split_on_step(row, box, found.cost[slot], later);
}

// The largest change either does not happen, or is one of those allowed.
void Brancher::split_on_change(size_t row, const Box &box, double floor, double later) const {
    const size_t n_released = std::count(box.is_released, box.is_released + n_, true);
    if (n_released >= settings_.max_changes || settings_.enumerates_changes()) return;
    const auto size = [&](size_t i) { return box.is_released[i] ? -1 : change(row, i, box.start[i]); };
    size_t picked = 0;
    for (size_t i = 1; i < n_; ++i) picked = size(i) > size(picked) ? i : picked;

    const Box child = child_[0];
    copy(box, child);
    child.low[picked] = child.high[picked] = near(row, picked);
    keep(row, floor, later);
    copy(box, child);
    child.is_released[picked] = true;
    for (size_t i = 0; n_released + 1 >= settings_.max_changes && i < n_; ++i)
        if (!child.is_released[i]) child.low[i] = child.high[i] = near(row, i);
    keep(row, floor, -infinity);
}

// Coarse steps first: fine ones can make up for them.
void Brancher::split_on_step(size_t row, const Box &box, double floor, double later) const {
    size_t n_off = 0;
    for (size_t i = 0; i < n_; ++i)
        if (settings_.is_stepped(i) && allowed(row, i, box.start[i], box) != box.start[i]) inputs_[n_off++] = i;
    if (!n_off) return;
    const auto size = [&](size_t i) { return std::fmax(Grid(call_, i, 0).step() / settings_.scale[i], 0); };
    const size_t n_settled = n_off > tuning::settled_singly ? n_off / 8 : 1;
    std::partial_sort(inputs_, inputs_ + n_settled, inputs_ + n_off,
                      [&](size_t a, size_t b) { return size(a) > size(b) || (size(a) == size(b) && a < b); });
    is_complete_[row] &= n_settled == 1;

    const size_t picked = inputs_[0];
    const double value = allowed(row, picked, box.start[picked], box);
    const Box child = child_[0];
    for (const int side : {-1, 1}) {
        copy(box, child);
        (side < 0 ? child.high : child.low)[picked] = allowed(row, picked, value, box, side);
        keep(row, floor, later);
    }
    copy(box, child);
    for (size_t k = 0; k < n_settled; ++k)
        child.low[inputs_[k]] = child.high[inputs_[k]] = allowed(row, inputs_[k], box.start[inputs_[k]], box);
    keep(row, floor, -infinity);
}

void Brancher::keep(size_t row, double floor, double order) const {
    const Box child = child_[0];
    for (size_t i = 0; i < n_; ++i)
        if (!(child.low[i] <= child.high[i])) return;
    const size_t place = std::max_element(orders_ + row * n_waiting, orders_ + (row + 1) * n_waiting) - orders_;
    is_complete_[row] &= orders_[place] == infinity;
    copy(child, waiting_[place]);
    floors_[place] = floor, orders_[place] = std::isnan(order) ? DBL_MAX : order;
}

void Brancher::copy(const Box &source, const Box &target) const {
    std::copy_n(source.low, n_, target.low), std::copy_n(source.high, n_, target.high);
    std::copy_n(source.start, n_, target.start), std::copy_n(source.is_released, n_, target.is_released);
}

double Brancher::near(size_t row, size_t i) const {
    return problem_.near.values ? row_of(problem_.near, row)[i] : not_a_number;
}

// The nearest value that the input may take in the box; or the one `moved` steps on, which may lie outside.
double Brancher::allowed(size_t row, size_t i, double x, const Box &box, int moved) const {
    if (settings_.is_stepped(i)) x = Grid(call_, i, near(row, i)).nearest(x, moved, box.low[i], box.high[i]);
    return moved ? x : std::min(std::max(x, box.low[i]), box.high[i]);
}

// Each change counts, even if its weight is zero.
double Brancher::change(size_t row, size_t i, double x) const {
    return std::abs(x - near(row, i)) * (settings_.gains[i] + 1e-100);
}

}  // namespace fastinv
