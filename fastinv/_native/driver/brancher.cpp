#include "brancher.hpp"

#include <numeric>

namespace fastinv {
namespace {

// Nodes for a row that has an answer, and for one that has none. More find cheaper or rarer answers, and take longer.
constexpr size_t few_nodes = 48, many_nodes = 1000;
// A row keeps about as many nodes open as it will solve, and drops the least promising.
constexpr size_t most_open = few_nodes;
// A dive fixes one in so many of the inputs that are off their steps, and at least one. Fewer at once leave more
// inputs to make up for the rounding, and take more rounds.
constexpr size_t dive_divisor = 16;
// The rounds that each discrete choice adds, so that a row has room for a few whole dives.
constexpr size_t rounds_per_choice = 4;

size_t rows_at_once(const Call &call, size_t wanted) {
    // A column of rows takes no longer than one, so this many are worth their memory.
    constexpr size_t fewest_rows = 8;
    return std::min(wanted, std::max(fewest_rows, call.block_rows(wanted, 3 * most_open * call.settings.n, 0)));
}

size_t dive_rounds(const Settings &settings) {
    size_t n_stepped = 0;
    for (size_t i = 0; i < settings.n; ++i) n_stepped += settings.is_stepped(i);
    const size_t n_changes = settings.max_changes == Settings::unset ? 0 : std::min(settings.max_changes, settings.n);
    return rounds_per_choice * (n_changes + std::min(n_stepped, few_nodes));
}

size_t most_nodes(const Settings &settings) {
    if (settings.max_changes == Settings::unset) return many_nodes;
    return size_t(std::clamp<double>(affordable_searches(settings), few_nodes, many_nodes));
}

// Each change counts, even if its weight is zero.
double size_of_change(const RowView &view, size_t i, double x) {
    return std::abs(x - view.near[i]) * (view.settings.gains[i] + 1e-100);
}

void hold_rounded(const RowView &view, const double *x, const Boxes &box) {
    box.assign(view.low, view.high, x);
    for (size_t i = 0; i < box.n; ++i) {
        box.start[i] = view.allowed(i, x[i]);
        if (view.settings.is_stepped(i)) box.hold(i, box.start[i]);
    }
}

// Puts the `n_first` largest inputs first, in order. A size of NaN counts as the least.
template <class Size> void sort_largest(size_t *inputs, size_t n_first, size_t count, const Size &size) {
    const auto key = [&](size_t i) { return std::pair(-std::fmax(size(i), -1), i); };
    std::partial_sort(inputs, inputs + n_first, inputs + count, [&](size_t a, size_t b) { return key(a) < key(b); });
}

}  // namespace

void Brancher::Node::assign(const Node &other) const {
    box.assign(other.box.low, other.box.high, other.box.start);
    std::copy_n(other.is_released, box.n, is_released);
}

Brancher::Brancher(Call &call, const LocalSearch &local_search, size_t capacity, Arena &arena)
    : Part(call),
      local_search_(local_search),
      capacity_(rows_at_once(call, capacity)),
      dive_rounds_(dive_rounds(settings_)),
      selection_(call, capacity_, arena),
      rounded_(call, capacity_, arena),
      root_(settings_, capacity_, arena),
      found_(settings_, capacity_, arena),
      boxes_(n_, capacity_ * (1 + most_open), arena),
      are_released_(arena.take<uint8_t>(capacity_ * (1 + most_open) * n_)),
      bounds_(arena.take<double>(capacity_ * most_open)),
      orders_(arena.take<double>(capacity_ * most_open)),
      is_complete_(arena.take<uint8_t>(capacity_)),
      inputs_(arena.take<size_t>(n_)) {}

void Brancher::branch(const Problem &problem, const Answers &answers) {
    for (size_t first = 0; first < problem.n_rows; first += capacity_)
        search(problem.block(first, capacity_), answers.from(first));
}

void Brancher::search(const Problem &problem, const Answers &best) {
    const size_t n_rows = problem.n_rows;
    for (double *const values : {bounds_, orders_}) std::fill_n(values, n_rows * most_open, infinity);
    std::fill_n(is_complete_, n_rows, true);
    for (size_t row = 0; row < n_rows; ++row) {
        const RowView view(call_, problem, row);
        root_.copy(row, best, row);
        current(row).box.assign(view.low, view.high, root_.point(row));
        // Inputs that cannot stay as they are use up a change from the start.
        for (size_t i = 0; i < n_; ++i) current(row).is_released[i] = view.must_change(i);
    }
    if (settings_.dives && call_.effort >= FASTINV_EARLY) local_search_.dive(problem, root_);
    round_all_at_once(problem, best);
    if (settings_.dives) {
        for (size_t row = 0; row < n_rows; ++row) {
            best.is_cut_short[row] |= call_.effort < FASTINV_EARLY;
            // No dive shows that its cost is the least.
            if (best.is_solved(row) && call_.has_cost(problem.near.values)) best.trace[row].stop = FASTINV_STALLED;
        }
        return;
    }

    size_t *const rows = selection_.rows;
    size_t count = 0;
    for (size_t row = 0; row < n_rows; ++row) {
        if (!root_.is_solved(row)) continue;
        split(RowView(call_, problem, row), row, root_, row, best, 0);
        rows[count++] = row;
    }
    const size_t effort_rounds = call_.effort < FASTINV_USUAL ? 0 : few_nodes + dive_rounds_;
    for (size_t round = 1; round < most_nodes(settings_) + dive_rounds_ && !call_.should_stop(); ++round) {
        const size_t n_before = std::exchange(count, 0);
        for (size_t k = 0; k < n_before; ++k)
            if (has_hope(RowView(call_, problem, rows[k]), best.distance[rows[k]], round) &&
                take_next(rows[k], count, best, round))
                rows[count++] = rows[k];
        if (!count || (call_.effort < FASTINV_FULL && round > effort_rounds)) {
            for (size_t k = 0; k < count; ++k) best.is_cut_short[rows[k]] = true;
            break;
        }
        const Problem nodes = selection_.of(problem, count, boxes_);
        local_search_.find(nodes, LocalSearch::How::early, found_);
        for (size_t k = 0; k < count; ++k) split(RowView(call_, nodes, k), rows[k], found_, k, best, round);
        round_dead_ends(problem, count, best);
    }

    try_neighbours(problem, best);

    if (!call_.has_cost(problem.near.values)) return;
    for (size_t row = 0; row < n_rows; ++row) {
        const double *const orders = orders_ + row * most_open;
        const bool is_finished = is_complete_[row] && *std::min_element(orders, orders + most_open) == infinity;
        if (best.is_solved(row) && !is_finished) best.trace[row].stop = FASTINV_MAX_ITER;
    }
}

// Rounds the relaxed answer, undoes all but its largest changes, and solves for the inputs that are left. If no node
// does better, this is the closest point. No node is open yet, so their places are free.
void Brancher::round_all_at_once(const Problem &problem, const Answers &best) const {
    for (size_t row = 0; row < problem.n_rows; ++row) {
        const RowView view(call_, problem, row);
        const Boxes rounded = open(row).box;
        const double *const x = root_.point(row);
        const uint8_t *const is_forced = current(row).is_released;
        hold_rounded(view, x, rounded);
        if (settings_.max_changes >= n_) continue;
        std::iota(inputs_, inputs_ + n_, 0);
        sort_largest(inputs_, settings_.max_changes, n_,
                     [&](size_t i) { return is_forced[i] ? infinity : size_of_change(view, i, x[i]); });
        for (size_t rank = settings_.max_changes; rank < n_; ++rank)
            if (const size_t i = inputs_[rank]; !is_forced[i]) rounded.hold(i, view.near[i]);
    }
    local_search_.find(open(0).box.given_to(problem), LocalSearch::How::early_or_closest, best);
    for (size_t row = 0; row < problem.n_rows; ++row) {
        const uint8_t *const is_forced = current(row).is_released;
        if (best.status[row] == FASTINV_INVALID) best.clear(row, FASTINV_STALLED);
        best.charge(row, root_, row);
        if (best.is_solved(row) && size_t(std::count(is_forced, is_forced + n_, true)) > settings_.max_changes)
            best.mark_unsolved(row, FASTINV_STALLED);
        if (root_.status[row] == FASTINV_INVALID) best.copy(row, root_, row);
        if (root_.status[row] == FASTINV_UNREACHABLE) best.copy_verdict(row, root_, row);
    }
}

// A node with no answer ends a dive. Its point lies near the answers, so that rounded it may be the closest.
void Brancher::round_dead_ends(const Problem &problem, size_t count, const Answers &best) const {
    size_t n_ends = 0;
    for (size_t k = 0; k < count && !settings_.has_choices(); ++k) {
        const size_t row = selection_.rows[k];
        if (best.is_solved(row) || found_.status[k] != FASTINV_APPROXIMATE) continue;
        if (!(found_.distance[k] < best.distance[row])) continue;
        hold_rounded(RowView(call_, problem, row), found_.point(k), current(n_ends).box);
        rounded_.rows[n_ends++] = row;
    }
    try_rounded(problem, n_ends, best);
}

// Moves one input of each missed row by one step at a time, while that comes closer.
void Brancher::try_neighbours(const Problem &problem, const Answers &best) const {
    // Each further sweep gains less. With many inputs, the dives have done better than single steps can.
    constexpr size_t most_sweeps = 4, most_inputs = 32;
    if (!problem.targets || settings_.has_choices() || n_ > most_inputs) return;
    for (size_t sweep = 0, n_closer = 1; sweep < most_sweeps && n_closer; ++sweep) {
        n_closer = 0;
        for (size_t move = 0, i = 0; move < 2 * n_ && !call_.should_stop(); i = ++move / 2) {
            size_t count = 0;
            for (size_t row = 0; settings_.is_stepped(i) && row < problem.n_rows; ++row) {
                if (!best.is_missed(row)) continue;
                const RowView view(call_, problem, row);
                const Boxes box = current(count).box;
                hold_rounded(view, best.point(row), box);
                box.hold(i, view.grid(i).nearest(box.start[i], move % 2 ? 1 : -1, view.low[i], view.high[i]));
                if (view.low[i] <= box.start[i] && box.start[i] <= view.high[i]) rounded_.rows[count++] = row;
            }
            n_closer += try_rounded(problem, count, best);
        }
    }
}

size_t Brancher::try_rounded(const Problem &problem, size_t count, const Answers &best) const {
    if (count) local_search_.find(rounded_.of(problem, count, boxes_), LocalSearch::How::from_x0, found_);
    size_t n_closer = 0;
    for (size_t k = 0; k < count; ++k) {
        const size_t row = rounded_.rows[k];
        const bool is_closer = found_.status[k] == FASTINV_APPROXIMATE && found_.distance[k] < best.distance[row];
        if (!is_closer && !found_.is_solved(k)) continue;
        // Why the row was missed is as before.
        if (is_closer) found_.copy_verdict(k, best, row);
        best.adopt(row, found_, k);
        ++n_closer;
    }
    return n_closer;
}

// The least miss falls as a root of the number of points tried, which tells how many more it would take to meet tol.
bool Brancher::has_hope(const RowView &view, double distance, size_t round) const {
    // A row goes on if that is at most so many times its budget.
    constexpr double luck = 10;
    const size_t excess = round > few_nodes + dive_rounds_ ? view.pinned_between_steps() : 0;
    return !excess || double(round) * std::pow(distance, double(excess) / 2) <= luck * many_nodes;
}

bool Brancher::take_next(size_t row, size_t slot, const Answers &best, size_t round) const {
    double *const orders = orders_ + row * most_open;
    const double ceiling = best.is_solved(row) ? best.cost[row] - optimality_gap * std::abs(best.cost[row]) : infinity;
    for (size_t k = 0; k < most_open; ++k) orders[k] = bounds_[row * most_open + k] >= ceiling ? infinity : orders[k];
    double *const next = std::min_element(orders, orders + most_open);
    if (!(*next < infinity) || (best.is_solved(row) && round > few_nodes + dive_rounds_)) return false;
    *next = infinity;
    current(slot).assign(open(next - orders_));
    return true;
}

void Brancher::split(const RowView &view, size_t row, const Answers &found, size_t slot, const Answers &best,
                     size_t round) {
    if (!found.is_solved(slot)) return best.improve(row, found, slot);
    const double *const x = found.point(slot);
    size_t n_off = 0, n_changed = 0;
    for (size_t i = 0; i < n_; ++i) {
        if (settings_.is_stepped(i) && view.allowed(i, x[i]) != x[i]) inputs_[n_off++] = i;
        n_changed += x[i] != view.near_or_nan(i);
    }
    const bool has_too_many = n_changed > settings_.max_changes;
    best.improve(row, found, slot, !has_too_many && !n_off);

    // The search is best first. With no cost to go by, or no answer for long, it is depth first, so that few nodes
    // wait.
    const double bound = found.cost[slot];
    const double order =
        call_.has_cost(view.near) && (round <= few_nodes || best.is_solved(row)) ? bound : -double(round);
    std::copy_n(x, n_, current(slot).box.start);
    if (has_too_many)
        split_on_change(view, row, current(slot), bound, order);
    else if (n_off)
        split_on_step(view, row, current(slot), bound, order, n_off);
}

// The largest change either does not happen, or is one of those allowed. The dive takes the second child.
void Brancher::split_on_change(const RowView &view, size_t row, const Node &parent, double bound, double order) const {
    const size_t n_released = std::count(parent.is_released, parent.is_released + n_, true);
    if (n_released >= settings_.max_changes || settings_.enumerates_changes()) return;
    const auto size = [&](size_t i) {
        return parent.is_released[i] ? -1 : size_of_change(view, i, parent.box.start[i]);
    };
    size_t picked = 0;
    for (size_t i = 1; i < n_; ++i) picked = size(i) > size(picked) ? i : picked;

    add_child(row, parent, bound, order).box.hold(picked, view.near[picked]);
    const Node child = add_child(row, parent, bound, -infinity);
    child.is_released[picked] = true;
    for (size_t i = 0; n_released + 1 == settings_.max_changes && i < n_; ++i)
        if (!child.is_released[i]) child.box.hold(i, view.near[i]);
}

// An input lies below its nearest step, above it or on it, and the dive takes the last. The first `n_off` of `inputs_`
// are off their steps. Coarse steps go first, since fine ones can make up for them.
void Brancher::split_on_step(const RowView &view, size_t row, const Node &parent, double bound, double order,
                             size_t n_off) {
    const size_t n_fixed = std::max<size_t>(1, n_off / dive_divisor);
    sort_largest(inputs_, n_fixed, n_off, [&](size_t i) { return view.grid(i).step() / settings_.scale[i]; });
    is_complete_[row] &= n_fixed == 1;

    const auto rounded = [&](size_t i) { return view.allowed(i, parent.box.start[i]); };
    const size_t picked = inputs_[0];
    const double low = view.low[picked], high = view.high[picked];
    if (const double below = view.grid(picked).nearest(rounded(picked), -1, low, high); low <= below)
        add_child(row, parent, bound, order).box.high[picked] = below;
    if (const double above = view.grid(picked).nearest(rounded(picked), 1, low, high); above <= high)
        add_child(row, parent, bound, order).box.low[picked] = above;
    const Node child = add_child(row, parent, bound, -infinity);
    for (size_t k = 0; k < n_fixed; ++k) child.box.hold(inputs_[k], rounded(inputs_[k]));
}

Brancher::Node Brancher::add_child(size_t row, const Node &parent, double bound, double order) const {
    const size_t place = std::max_element(orders_ + row * most_open, orders_ + (row + 1) * most_open) - orders_;
    is_complete_[row] &= orders_[place] == infinity;
    bounds_[place] = bound;
    orders_[place] = std::isnan(order) ? DBL_MAX : order;
    open(place).assign(parent);
    return open(place);
}

}  // namespace fastinv
