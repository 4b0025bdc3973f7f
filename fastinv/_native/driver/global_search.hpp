// The best inverse of each row: from several starts, and then on the steps or with few changes.
#pragma once

#include "brancher.hpp"
#include "few_changes.hpp"
#include "levels.hpp"

namespace fastinv {

class GlobalSearch : Part {
  public:
    // For problems of up to `capacity` rows, each of which may be tried from `n_starts` starts at once.
    GlobalSearch(Call &call, size_t capacity, size_t n_starts, Arena &arena);

    // `starts` may be Settings::unset.
    void choose(const Problem &problem, size_t starts, const Answers &answers);
    // The same, with no enumeration of changes.
    void search(const Problem &problem, size_t starts, const Answers &answers);
    FewChanges &few_changes() { return *few_changes_; }
    LevelSearch &levels() { return *levels_; }

    // Searches for each of `rows` from each of the points, as many at once as fit. For one row, the points come in
    // order to visit(point, place in `rows`, answers, slot).
    template <class Visit>
    void from_each(const Problem &problem, const size_t *rows, size_t n_rows, const double *points, size_t n_points,
                   LocalSearch::How how, bool branches, const Visit &visit) {
        for (size_t first = 0, total = n_rows * n_points; first < total && !call_.should_stop(); first += n_lanes_) {
            const size_t count = std::min(n_lanes_, total - first);
            for (size_t k = 0; k < count; ++k) {
                selection_.rows[k] = rows[(first + k) % n_rows];
                place_start(problem, k, points + (first + k) / n_rows * n_);
            }
            Problem part = selection_.of(problem, count);
            part.x0 = {starts_, n_};
            if (held_) part = hold_levels(call_, part, problem.near.values ? part.near : part.x0, *held_);
            local_search_.find(part, how, others_);
            if (branches && brancher_) brancher_->branch(part, others_);
            for (size_t k = 0; k < count; ++k) visit((first + k) / n_rows, (first + k) % n_rows, others_, k);
        }
    }

    // The most starts that `choose` tries at once.
    static size_t most_starts(const Call &call);
    size_t stage_bytes() const {
        return std::max({local_search_.stage_bytes(), levels_ ? levels_->stage_bytes() : 0,
                         few_changes_ ? few_changes_->stage_bytes() : 0});
    }

  private:
    bool is_narrowed_by_steps_alone(const Problem &problem) const;
    void search_again(const Problem &problem, size_t starts, const Answers &best);
    void search_from_closed_form(Problem problem, const Answers &best);
    size_t list_open(size_t n_rows, size_t *rows) const;
    void place_start(const Problem &problem, size_t slot, const double *point) const;

    const size_t n_lanes_;  // pairs of a row and a start
    const LocalSearch local_search_;
    std::optional<Brancher> brancher_;
    std::optional<LevelSearch> levels_;
    std::optional<Boxes> held_;  // for further starts, whose categories are held
    std::optional<FewChanges> few_changes_;
    const Selection selection_;
    const Answers others_;
    double *const starts_;
    size_t *const open_rows_;
    uint8_t *const is_open_;
};

}  // namespace fastinv
