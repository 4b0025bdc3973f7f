#include "few_changes.hpp"

#include "chooser.hpp"

namespace fastinv {
namespace {

// Searches for another answer that may find none.
constexpr size_t most_failures = 3;

}  // namespace

FewChanges::FewChanges(Call &call, Chooser &chooser, size_t capacity, Arena &arena)
    : call_(call),
      settings_(call.settings),
      chooser_(chooser),
      n_(settings_.n),
      capacity_(settings_.max_changes == Settings::unset || call.job.errand ? 0 : capacity),
      enumerator_(call, capacity_ > 0, arena),
      selection_(call, capacity_, arena),
      found_(settings_, capacity_, arena),
      low_(arena.take<double>(capacity_ * n_)),
      high_(arena.take<double>(capacity_ * n_)),
      n_failures_(arena.take<uint8_t>(capacity_)) {}

void FewChanges::choose(const Problem &problem, size_t starts, const Answers &picks, size_t count) {
    problem_ = problem, picks_ = &picks, count_ = count;
    const size_t n_picks = problem.n_rows * count;
    for (size_t k = 0; k < n_picks; ++k) picks.clear(k, FASTINV_STALLED), picks.is_cut_short[k] = false;
    const bool has_effort = call_.effort >= FASTINV_USUAL;
    if (has_effort && settings_.enumerates_changes()) enumerate();

    size_t n_left = 0;
    for (size_t row = 0; row < problem.n_rows; ++row)
        if (!picks.is_solved(row * count)) selection_.rows[n_left++] = row;
    if (n_left) search(selection_.of(problem, n_left), starts, true);

    if (has_effort && !settings_.enumerates_changes()) {
        if (count > 1) search_for_others();
        if (settings_.objective != Objective::callback) enumerate();
    }
    for (size_t first = 0; first < n_picks; first += count) {
        uint8_t *const marks = picks.is_cut_short + first;
        std::fill_n(marks, count, !has_effort || call_.lacked_time() || std::count(marks, marks + count, true));
    }
}

void FewChanges::enumerate() {
    for (size_t row = 0; row < problem_.n_rows && !call_.should_stop(); ++row) {
        Shortlist list = shortlist(row);
        const bool had_none = !list.size();
        if (had_none && list.picks.status[0] != FASTINV_APPROXIMATE) continue;
        // Branch and bound is local, and could do worse with three changes than this does with two.
        if (!had_none && count_ == 1 && settings_.max_changes > 3) continue;
        const bool is_complete = enumerator_.enumerate(Origin(call_, problem_, row), list);
        for (size_t k = 0; k < list.size() && !is_complete; ++k)
            if (had_none) list.picks.trace[k].stop = FASTINV_MAX_ITER;
    }
}

void FewChanges::search(const Problem &part, size_t starts, bool is_first) {
    chooser_.search(part, starts, found_);
    for (size_t slot = 0; slot < part.n_rows && !call_.error; ++slot) {
        const size_t row = selection_.rows[slot];
        Shortlist list = shortlist(row);
        const size_t size = list.size();
        const bool is_cut_short = found_.is_cut_short[slot] || list.picks.is_cut_short[0];
        if (found_.is_solved(slot)) {
            enumerator_.trimmer().trim(Origin(call_, problem_, row), found_, slot);
            list.offer(found_, slot);
        } else if (is_first) {
            list.picks.hold_only(count_, found_, slot);
        }
        list.picks.is_cut_short[0] = is_cut_short;
        n_failures_[row] = is_first ? 0 : n_failures_[row] + (list.size() <= size);
    }
}

void FewChanges::search_for_others() {
    while (!call_.should_stop()) {
        size_t n_rows = 0;
        for (size_t row = 0; row < problem_.n_rows; ++row)
            if (const Shortlist list = shortlist(row);
                list.size() && !list.is_full() && n_failures_[row] < most_failures && bar_changes(row, n_rows))
                selection_.rows[n_rows++] = row;
        if (!n_rows) return;
        Problem bare = problem_;
        bare.low = bare.high = {};
        Problem part = selection_.of(bare, n_rows);
        part.low = {low_, n_}, part.high = {high_, n_};
        search(part, 1, false);
    }
}

// An answer's smallest change is the cheapest to do without. After a failure, the next larger one is barred.
bool FewChanges::bar_changes(size_t row, size_t slot) const {
    const Origin origin(call_, problem_, row);
    const Shortlist list = shortlist(row);
    double *const low = low_ + slot * n_, *const high = high_ + slot * n_;
    std::copy_n(origin.low, n_, low), std::copy_n(origin.high, n_, high);
    for (size_t k = 0; k < list.size(); ++k) {
        const double *const x = list.picks.point(k);
        bool is_barred = false;
        for (size_t i = 0; i < n_; ++i) is_barred |= x[i] != origin.near[i] && (x[i] < low[i] || x[i] > high[i]);
        if (is_barred) continue;
        std::pair<double, size_t> barred(-1, n_);
        for (size_t turn = 0; turn <= n_failures_[row]; ++turn) {
            std::pair<double, size_t> next(infinity, n_);
            for (size_t i = 0; i < n_; ++i) {
                const std::pair size(std::abs(settings_.move(i, x[i], origin.near[i])) * settings_.gains[i], i);
                if (x[i] != origin.near[i] && !origin.must_change(i) && size > barred) next = std::min(next, size);
            }
            if (next.second < n_) barred = next;
        }
        if (barred.second == n_) return false;
        low[barred.second] = high[barred.second] = origin.near[barred.second];
    }
    return true;
}

Shortlist FewChanges::shortlist(size_t row) const {
    return {call_, row_of(problem_.near, row), picks_->from(row * count_), count_};
}

}  // namespace fastinv
