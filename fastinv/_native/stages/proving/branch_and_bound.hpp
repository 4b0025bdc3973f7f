// Branch and bound on one row, in rounds. A round splits some boxes and bounds their halves, a column at a time.
//
// What a round holds depends only on the rounds before it, so threads may take its columns in any order. Between
// rounds the search pauses for the driver, which looks for better answers from the most promising boxes.
#pragma once

#include "frontier.hpp"
#include "levels.hpp"
#include "pseudo_costs.hpp"
#include "starts.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class BranchAndBound {
  public:
    BranchAndBound(const ProverPlan &plan, fastinv_tree_search &tree, Arena &arena)
        : plan_(plan),
          tree_(tree),
          arrays_(plan.graph),
          levels_(plan, tree.function),
          frontier_(tree.budget / 2 + 4 * most_splits, frontier_bytes(), arrays_.bytes(), arena),
          pseudo_costs_(plan.graph),
          starts_(arrays_.n, arena),
          halves_(arena.take<Half>(2 * most_splits)),
          whole_(arena.take<double>(2 * arrays_.n)),
          bounder_size_(Arena::size_of<Bounder>(plan, tree)),
          bounder_memory_(arena.take<char>(bounder_size_)) {}

    void search(const Rows &rows, size_t row) {
        rows_ = &rows;
        row_ = row;
        tree_.n_boxes = 0;
        tree_.is_closed = false;
        tree_.bound = bound_at(-infinity);
        if (tree_.budget) halves_[n_halves_++] = {nullptr, frontier_.make(), 0, false, 0};
        for (update_cutoff(); n_halves_ && bound_halves(); split_boxes()) {
            const bool solves_now = tree_.n_boxes >= next_solve_;
            take_in(solves_now);
            if (report() || (is_stuck_ && !tree_.function) || is_hopeless()) break;
            if ((solves_now || has_answer()) && !run_solver()) return;
        }
        if (rows.interrupted() || !tree_.n_boxes || report()) return;
        if (!tree_.function) run_solver();
    }

  private:
    // Memory for the boxes that wait keeps the search best-first for longer. A proof gets so many bytes for each box of
    // its budget, within these limits, and no more than so many boxes for each feature of the network.
    static constexpr size_t least_frontier_bytes = 4 << 20, most_frontier_bytes = 256 << 20;
    static constexpr size_t frontier_bytes_per_box = 64, frontier_boxes_per_feature = 100;
    // The solver runs each time that the boxes have doubled, with so many boxes between two runs. It takes time from a
    // proof, but finds an answer sooner.
    static constexpr size_t fewest_between_solves = 48, most_between_solves = 16384;
    // Giving up early saves a budget, and may lose a proof. The pace is ignored until one part in `unwatched_share` of
    // the budget is spent. A young search gets `early_patience` over the root of its boxes as a further share of time.
    // One that had an idle output goes on until only `doublings_after_idling` are left.
    static constexpr size_t unwatched_share = 4096;
    static constexpr double early_patience = 10, doublings_after_idling = 4;

    // A bound gains only while the lowest floors go first. A proof needs that order only to forecast its end.
    size_t frontier_bytes() const {
        if (tree_.function) return most_frontier_bytes;
        const size_t wanted = max(tree_.budget * frontier_bytes_per_box, least_frontier_bytes);
        // A small network's budget is vast in boxes, and a C program has to provide this memory.
        const size_t enough = frontier_boxes_per_feature * plan_.graph.layout().n_features * arrays_.bytes();
        return min(min(wanted, enough), most_frontier_bytes);
    }

    // A little is kept back from the gap, so that rounding never makes it seem open.
    double bound_at(double level) const {
        if (!tree_.function) return level > 0 ? infinity : -infinity;
        const double cost = levels_.cost_of(level) - 1e-4 * tree_.gap;
        return tree_.function->near ? max(cost, 0.0) : cost;
    }

    void update_cutoff() { cutoff_ = tree_.function ? levels_.level_of(tree_.cost - 0.999 * tree_.gap) : 0; }

    static void bound_column(void *context, size_t column, void *workspace, fastinv_interrupt *interrupt) {
        const BranchAndBound &self = *static_cast<const BranchAndBound *>(context);
        Arena arena(workspace, interrupt);
        const size_t first = column * width, count = min(width, self.n_halves_ - first);
        Bounder(self.plan_, self.tree_, arena)
            .bound(*self.rows_, self.row_, self.halves_ + first, count, self.cutoff_, self.whole_, first);
    }

    // Returns false if it was interrupted.
    bool bound_halves() {
        const size_t n_columns = ceil_div(n_halves_, width);
        if (tree_.spread)
            tree_.spread(&tree_, n_columns, bound_column, this, bounder_memory_, bounder_size_);
        else
            for (size_t column = 0; column < n_columns && !rows_->interrupted(); ++column)
                bound_column(this, column, bounder_memory_, rows_->batch.interrupt);
        tree_.n_boxes += n_halves_;
        return !rows_->interrupted();
    }

    void take_in(bool solves_now) {
        const Half *const last = halves_ + n_halves_;
        for (const Half *half = halves_; half < last; ++half) symbol_work_ += double(half->box->symbol_work);
        for (const Half *half = halves_; half < last && (solves_now || !tree_.function); ++half)
            if (Box *const box = half->box; !box->is_closed)
                starts_.offer(arrays_.candidate(box), tree_.function ? box->floor : box->miss);
        if (!halves_->parent) return keep(*halves_);
        for (const Half *first = halves_, *end = first; first < last; first = end) {
            while (end < last && end->parent == first->parent) end += 2;
            const Half *const best = pseudo_costs_.learn_from(first, end, cutoff_);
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
        if (tree_.function) least_retired_ = min(least_retired_, cutoff_);
        frontier_.push(half.box);
    }

    void retire(Box *box) {
        is_stuck_ |= !box->is_closed;
        if (tree_.function) least_retired_ = min(least_retired_, box->floor);
        frontier_.release(box);
    }

    // Of the budget. Noise symbols count as the further boxes that their work would have paid for.
    size_t spent() const {
        return min(tree_.budget, tree_.n_boxes + size_t(symbol_work_ / Bounder::work_per_box(plan_.graph)));
    }

    // Fills the next round with halves, the lower one of a box first.
    void split_boxes() {
        size_t count = clamp(tree_.n_boxes / 16, fewest_splits, most_splits);
        count = min(min(count, frontier_.room_for_splits()), (tree_.budget - spent()) / 2);
        count -= count > width / 2 ? count % (width / 2) : 0;
        for (n_halves_ = 0; !frontier_.is_empty() && n_halves_ < 2 * count;) {
            Box *const box = frontier_.pop();
            if (tree_.function && box->floor > cutoff_) {
                box->is_closed = true;
                retire(box);
                continue;
            }
            const bool has_room = n_halves_ + 2 * Split::n_kinds <= 2 * count;
            const bool is_trial = has_room && pseudo_costs_.grants_trial(*box, cutoff_);
            for (size_t kind = 0, best = pseudo_costs_.best_kind(*box); kind < Split::n_kinds; ++kind)
                if (is_trial ? box->offers[kind].exists() : kind == best)
                    for (size_t side = 0; side < 2; ++side, ++n_halves_)
                        halves_[n_halves_] = {box, frontier_.make(), kind, bool(side), tree_.n_boxes + n_halves_};
        }
    }

    // Returns whether it has done enough.
    bool report() {
        const double floor = min(frontier_.least_floor(), least_retired_);
        tree_.is_closed = frontier_.is_empty() && !is_stuck_;
        tree_.bound = bound_at(tree_.function ? floor : tree_.is_closed ? infinity : -infinity);
        return tree_.is_closed || tree_.bound >= tree_.enough;
    }

    bool has_answer() const { return !tree_.function && starts_.count && starts_.merits[0] == 0 && !was_misled_; }

    bool run_solver() {
        const bool is_sure = has_answer();
        const bool goes_on = !tree_.solve_from || !starts_.count
                                 ? !is_sure
                                 : tree_.solve_from(&tree_, starts_.count, starts_.points, is_sure);
        was_misled_ |= is_sure;
        starts_.count = 0;
        next_solve_ = tree_.n_boxes + clamp(tree_.n_boxes, fewest_between_solves, most_between_solves);
        update_cutoff();
        return goes_on && !rows_->interrupted();
    }

    // The worst box's deficit falls by about the same with each doubling of the boxes, once there are many.
    bool is_hopeless() {
        if (!tree_.may_give_up || tree_.n_boxes < next_forecast_ || frontier_.is_diving() || frontier_.is_empty())
            return false;
        const double deficit = -frontier_.least_floor(), pace = (deficits_[0] - deficit) / 2;
        const double doublings_left = __builtin_log2(double(tree_.budget) / double(spent()));
        const bool has_pace = n_forecasts_++ >= 2;
        deficits_[0] = deficits_[1];
        deficits_[1] = deficit;
        next_forecast_ *= 2;
        // If none had closed, half of the boxes would be waiting.
        const bool closes_few = 3 * frontier_.size() > n_kept_;
        const double patience = 1 + early_patience / __builtin_sqrt(double(tree_.n_boxes));
        // The deficit stays level until splits have tightened an idle output enough to take part.
        has_idled_ |= rows_->have_ranges && frontier_.lowest().has_idle_output;
        if (has_idled_ && doublings_left > doublings_after_idling) return false;
        return has_pace && closes_few && !(deficit <= pace * doublings_left * patience);
    }

    void record(const Half &half) const {
        Box *const box = half.box;
        fastinv_proved_box proved = plan_.proved_box(half.parent ? half.parent->number : -1, half.is_upper);
        proved.has_slopes = plan_.graph.n_slopes() > 0;
        proved.draft = &half - halves_;
        if (half.parent) {
            proved.split = int64_t(half.split().place);
            proved.point = half.split().point;
        }
        proved.has_cost = box->has_cost;
        proved.bound = bound_at(tree_.function ? box->own_floor : box->is_closed);
        proved.whole = whole_;
        proved.shrunk = arrays_.ends(box);
        proved.direction = arrays_.direction(box);
        proved.anchor = proved.direction + arrays_.m;
        if (proved.has_slopes && !box->is_closed) proved.cut = arrays_.cut(box);
        box->number = int64_t(rows_->batch.proof->add(rows_->batch.proof, &proved));
    }

    const ProverPlan &plan_;
    fastinv_tree_search &tree_;
    const BoxArrays arrays_;
    const CostLevels levels_;
    Frontier frontier_;
    PseudoCosts pseudo_costs_;
    Starts starts_;
    Half *const halves_;
    double *const whole_;
    const size_t bounder_size_;
    char *const bounder_memory_;

    const Rows *rows_ = nullptr;
    size_t row_ = 0, n_halves_ = 0, n_kept_ = 0;
    size_t next_solve_ = fewest_between_solves, n_forecasts_ = 0;
    size_t next_forecast_ = max(quick_boxes, tree_.budget / unwatched_share);
    double symbol_work_ = 0, cutoff_ = 0, least_retired_ = infinity, deficits_[2] = {};
    bool is_stuck_ = false;  // an open box could not be split
    bool has_idled_ = false;
    bool was_misled_ = false;  // the driver asks more of an answer than the network and the constraints do
};

}  // namespace fastinv::FASTINV_ISA::bounds
