// Branch and bound on one row, in rounds. A round splits some boxes and bounds their halves, a column at a time.
//
// What a round holds depends only on the rounds before it, so threads may take its columns in any order. Between
// rounds the search pauses for the driver, which looks for better answers from the most promising boxes.
#pragma once

#include "frontier.hpp"
#include "levels.hpp"
#include "pseudo_costs.hpp"
#include "seeds.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class BranchAndBound {
  public:
    BranchAndBound(const ProverPlan &plan, fastinv_quest &quest, Arena &arena)
        : plan_(plan),
          quest_(quest),
          arrays_(plan.graph),
          levels_(plan, quest.price),
          frontier_(quest.budget / 2 + 4 * tuning::most_splits, frontier_bytes(), arrays_.bytes(), arena),
          pseudo_costs_(plan.graph),
          seeds_(arrays_.n, arena),
          halves_(arena.take<Half>(2 * tuning::most_splits)),
          whole_(arena.take<double>(2 * arrays_.n)),
          bounder_size_(Arena::size_of<Bounder>(plan, quest)),
          bounder_memory_(arena.take<char>(bounder_size_)) {}

    void search(const Rows &rows, size_t row) {
        rows_ = &rows, row_ = row;
        quest_.n_boxes = 0, quest_.is_closed = false, quest_.bound = bound_at(-infinity);
        if (quest_.budget) halves_[n_halves_++] = {nullptr, frontier_.make(), 0, false, 0};
        for (update_cutoff(); n_halves_ && bound_halves(); split_boxes()) {
            const bool seeds_now = quest_.n_boxes >= next_seeding_;
            take_in(seeds_now);
            if (report() || (is_stuck_ && !quest_.price) || is_hopeless()) break;
            if ((seeds_now || has_answer()) && !seed()) return;
        }
        if (rows.interrupted() || !quest_.n_boxes || report()) return;
        if (!quest_.price) seed();
    }

  private:
    // A bound gains only while the lowest floors go first. A proof needs that order only to forecast its end.
    size_t frontier_bytes() const {
        if (quest_.price) return tuning::most_frontier_bytes;
        const size_t wanted = max(quest_.budget * tuning::frontier_bytes_per_box, tuning::least_frontier_bytes);
        // A small network's budget is vast in boxes, and a C program has to provide this memory.
        const size_t enough = tuning::frontier_boxes_per_feature * plan_.graph.layout().n_features * arrays_.bytes();
        return min(min(wanted, enough), tuning::most_frontier_bytes);
    }

    // A little is kept back from the gap, so that rounding never makes it seem open.
    double bound_at(double level) const {
        if (!quest_.price) return level > 0 ? infinity : -infinity;
        const double cost = levels_.cost_of(level) - 1e-4 * quest_.gap;
        return quest_.price->near ? max(cost, 0.0) : cost;
    }

    void update_cutoff() { cutoff_ = quest_.price ? levels_.level_of(quest_.cost - 0.999 * quest_.gap) : 0; }

    static void bound_column(void *context, size_t column, void *workspace, fastinv_interrupt *interrupt) {
        const BranchAndBound &self = *static_cast<const BranchAndBound *>(context);
        Arena arena(workspace, interrupt);
        const size_t first = column * width, count = min(width, self.n_halves_ - first);
        Bounder(self.plan_, self.quest_, arena)
            .bound(*self.rows_, self.row_, self.halves_ + first, count, self.cutoff_, self.whole_, first);
    }

    // Returns false if it was interrupted.
    bool bound_halves() {
        const size_t n_columns = ceil_div(n_halves_, width);
        if (quest_.spread)
            quest_.spread(&quest_, n_columns, bound_column, this, bounder_memory_, bounder_size_);
        else
            for (size_t column = 0; column < n_columns && !rows_->interrupted(); ++column)
                bound_column(this, column, bounder_memory_, rows_->batch.interrupt);
        quest_.n_boxes += n_halves_;
        return !rows_->interrupted();
    }

    void take_in(bool seeds_now) {
        const Half *const last = halves_ + n_halves_;
        for (const Half *half = halves_; half < last && (seeds_now || !quest_.price); ++half)
            if (Box *const box = half->box; !box->is_closed)
                seeds_.offer(arrays_.candidate(box), quest_.price ? box->floor : box->miss);
        if (!halves_->parent) return keep(*halves_);
        for (const Half *first = halves_, *end = first; first < last; first = end) {
            while (end < last && end->parent == first->parent) end += 2;
            const Half *const best = pseudo_costs_.judge(first, end, cutoff_);
            for (const Half *half = first; half < end; ++half)
                half->kind == best->kind ? keep(*half) : frontier_.release(half->box);
            frontier_.release(first->parent);
        }
    }

    void keep(const Half &half) {
        ++n_kept_;
        if (rows_->batch.proof) record(half);
        if (!half.box->can_split()) return retire(half.box);
        // What it lost by shrinking lies above this cutoff.
        if (quest_.price) least_retired_ = min(least_retired_, cutoff_);
        frontier_.push(half.box);
    }

    void retire(Box *box) {
        is_stuck_ |= !box->is_closed;
        if (quest_.price) least_retired_ = min(least_retired_, box->floor);
        frontier_.release(box);
    }

    // The lower half of a box comes first.
    void split_boxes() {
        size_t count = clamp(quest_.n_boxes / 16, tuning::fewest_splits, tuning::most_splits);
        count = min(min(count, frontier_.most_splits()), (quest_.budget - quest_.n_boxes) / 2);
        count -= count > width / 2 ? count % (width / 2) : 0;
        for (n_halves_ = 0; !frontier_.is_empty() && n_halves_ < 2 * count;) {
            Box *const box = frontier_.pop();
            if (quest_.price && box->floor > cutoff_) {
                box->is_closed = true, retire(box);
                continue;
            }
            const bool has_room = n_halves_ + 2 * Split::n_kinds <= 2 * count;
            const bool is_trial = has_room && pseudo_costs_.grants_trial(*box, cutoff_);
            for (size_t kind = 0, best = pseudo_costs_.best_kind(*box); kind < Split::n_kinds; ++kind)
                for (size_t side = 0; side < 2 && (is_trial ? box->offers[kind].exists() : kind == best); ++side)
                    halves_[n_halves_] = {box, frontier_.make(), kind, bool(side), quest_.n_boxes + n_halves_},
                    ++n_halves_;
        }
    }

    // Returns whether it has done enough.
    bool report() {
        const double floor = min(frontier_.least_floor(), least_retired_);
        quest_.is_closed = frontier_.is_empty() && !is_stuck_;
        quest_.bound = bound_at(quest_.price ? floor : quest_.is_closed ? infinity : -infinity);
        return quest_.is_closed || quest_.bound >= quest_.enough;
    }

    bool has_answer() const { return !quest_.price && seeds_.count && seeds_.merits[0] == 0 && !was_misled_; }

    bool seed() {
        const bool is_sure = has_answer();
        const bool goes_on =
            !quest_.seed || !seeds_.count ? !is_sure : quest_.seed(&quest_, seeds_.count, seeds_.points, is_sure);
        was_misled_ |= is_sure, seeds_.count = 0;
        next_seeding_ = quest_.n_boxes + clamp(quest_.n_boxes, tuning::first_seeding, tuning::longest_unseeded);
        update_cutoff();
        return goes_on && !rows_->interrupted();
    }

    // The worst box's deficit falls by about the same with each doubling of the boxes, once there are many.
    bool is_hopeless() {
        if (!quest_.may_give_up || quest_.n_boxes < next_forecast_ || frontier_.is_diving() || frontier_.is_empty())
            return false;
        const double deficit = -frontier_.least_floor(), pace = (deficits_[0] - deficit) / 2;
        const double doublings_left = __builtin_log2(double(quest_.budget) / double(quest_.n_boxes));
        const bool has_pace = n_forecasts_++ >= 2;
        deficits_[0] = deficits_[1], deficits_[1] = deficit, next_forecast_ *= 2;
        // If none had closed, half of the boxes would be waiting.
        const bool closes_few = 3 * frontier_.size() > n_kept_;
        const double patience = 1 + tuning::early_patience / __builtin_sqrt(double(quest_.n_boxes));
        // The deficit stays level until splits have tightened an idle output enough to take part.
        has_idled_ |= rows_->have_ranges && frontier_.lowest().has_idle_output;
        if (has_idled_ && doublings_left > tuning::doublings_after_idling) return false;
        return has_pace && closes_few && !(deficit <= pace * doublings_left * patience);
    }

    void record(const Half &half) const {
        Box *const box = half.box;
        fastinv_proved_box proved = plan_.proved_box(half.parent ? half.parent->number : -1, half.is_upper);
        Arena unused;
        proved.has_slopes = Bounder(plan_, quest_, unused).has_slopes();
        static_assert(2 * tuning::most_splits <= FASTINV_MOST_DRAFTS);
        proved.draft = &half - halves_;
        if (half.parent) proved.split = int64_t(half.split().place), proved.point = half.split().point;
        proved.is_priced = box->is_priced;
        proved.bound = bound_at(quest_.price ? box->own_floor : box->is_closed);
        proved.whole = whole_, proved.shrunk = arrays_.ends(box);
        proved.direction = arrays_.direction(box), proved.anchor = proved.direction + arrays_.m;
        if (proved.has_slopes && !box->is_closed) proved.cut = arrays_.cut(box);
        box->number = int64_t(rows_->batch.proof->add(rows_->batch.proof, &proved));
    }

    const ProverPlan &plan_;
    fastinv_quest &quest_;
    const BoxArrays arrays_;
    const CostLevels levels_;
    Frontier frontier_;
    PseudoCosts pseudo_costs_;
    Seeds seeds_;
    Half *const halves_;
    double *const whole_;
    const size_t bounder_size_;
    char *const bounder_memory_;

    const Rows *rows_ = nullptr;
    size_t row_ = 0, n_halves_ = 0, n_kept_ = 0;
    size_t next_seeding_ = tuning::first_seeding, n_forecasts_ = 0;
    size_t next_forecast_ = max(tuning::first_forecast, quest_.budget / tuning::unwatched_share);
    double cutoff_ = 0, least_retired_ = infinity, deficits_[2] = {};
    bool is_stuck_ = false;  // an open box could not be split
    bool has_idled_ = false;
    bool was_misled_ = false;  // the driver asks more of an answer than the network and the constraints do
};

}  // namespace fastinv::FASTINV_ISA::bounds
