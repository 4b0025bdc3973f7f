// Depth-first bisection of the inputs. It decides the rows that a few boxes prove unreachable, which is most of them.
//
// Each lane takes one row. It first tries the whole box with intervals, and then walks down its own tree of halves.
#pragma once

#include "../../bounds/separator.hpp"
#include "../../bounds/splitter.hpp"
#include "../../bounds/whole_box.hpp"
#include "prover_plan.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class Bisection {
  public:
    Bisection(const ProverPlan &plan, size_t budget, Arena &arena)
        : plan_(plan),
          budget_(budget),
          n_(plan.goal.n),
          roots_(plan.graph, arena),
          boxes_(plan.graph, arena),
          whole_(plan.graph, roots_, arena),
          enclosure_(plan.graph, Effort::planes, arena),
          separator_(enclosure_, boxes_, plan.weights.begin(), arena),
          shares_(arena.take<V>(n_)),
          enclosed_(arena.take<V>(2 * n_)),
          walks_(arena.take<Walk>(width)),
          recorded_(arena.take<double>(2 * n_ + boxes_.m)) {}

    void prove(const Rows &rows) {
        unsigned walking = 0;
        while (!rows.interrupted()) {
            for (size_t lane = 0; lane < width; ++lane)
                if (!(walking >> lane & 1) && next_walk(rows, lane, walking)) walking |= 1u << lane;
            enclosure_.features.recorder = Recorder(rows.batch.proof, 0, walking);
            if (!walking || !enclosure_.enclose(boxes_.low, boxes_.high, walking)) return;
            const Lanes refuted = separator_.separate(lanes_in(walking));
            if (walking & ~lane_bits(refuted)) choose_inputs();
            if (enclosure_.features.poll.has_happened()) return;
            each_lane(walking, [&](size_t lane) {
                if (!(refuted[lane] ? leave_box(rows, lane) : enter_half(rows, lane))) walking &= ~(1u << lane);
            });
        }
    }

  private:
    // A walk is given up if closing a box would take more halvings than this, which spares rows with many inputs a vain
    // walk. Up to this many inputs, that never happens.
    static constexpr double most_halvings = 12.01;

    struct Halving {
        size_t input;
        double low, high;  // before it
        bool in_upper;     // the lower half goes first
        int64_t number;    // in the proof
    };

    struct Walk {
        size_t row, depth, n_boxes;
        Halving path[quick_boxes];
    };

    // ---- Whole boxes, a column of rows at a time ----

    bool next_walk(const Rows &rows, size_t lane, unsigned walking) {
        while (!waiting_)
            if (rows.interrupted() || !try_whole_boxes(rows)) return false;
        const size_t source = __builtin_ctz(waiting_);
        waiting_ &= waiting_ - 1;
        boxes_.copy_lane(roots_, source, lane, !walking);
        walks_[lane].row = root_rows_[source];
        walks_[lane].depth = walks_[lane].n_boxes = 0;
        return true;
    }

    // Returns false when no rows are left, or if it was interrupted.
    bool try_whole_boxes(const Rows &rows) {
        size_t count = 0;
        for (; next_row_ < rows.batch.n_rows && count < width; ++next_row_)
            if (rows.is_open(next_row_)) root_rows_[count++] = next_row_;
        if (!count) return false;
        for (size_t lane = count; lane < width; ++lane) root_rows_[lane] = root_rows_[0];
        unsigned open = (1u << count) - 1;
        const auto rule_out = [&](Lanes proved) {
            each_lane(lane_bits(proved) & open, [&](size_t lane) {
                record(rows, nullptr, roots_, whole_.direction, lane, true);
                conclude(rows.batch, root_rows_[lane]);
            });
            open &= ~lane_bits(proved);
        };

        for (size_t o = 0; o < roots_.m; ++o) whole_.direction[o] = V{};
        const Lanes is_out_of_range = plan_.reader.read_targets(rows, root_rows_, roots_);
        plan_.reader.read_boxes(rows, root_rows_, roots_, true);
        rule_out(is_out_of_range);
        // A box that rows share needs enclosing once.
        if (!is_enclosed_ || __builtin_memcmp(enclosed_, roots_.low, 2 * n_ * sizeof(V))) {
            if (!whole_.enclosure.enclose(roots_.low, roots_.high)) return false;
            copy(roots_.low, 2 * n_, enclosed_);
            is_enclosed_ = true;
        }
        rule_out(whole_.by_one_output());
        rule_out(whole_.by_last_step(lanes_in(open)));
        waiting_ = budget_ ? open : 0;
        return true;
    }

    // ---- Halved boxes, a row in each lane ----

    void choose_inputs() {
        const InputChoice choice(enclosure_, boxes_, shares_);
        // Halving removes about that input's part of the slack.
        const V to_remove = max(min(separator_.deficit / choice.slack, splat(1.0)), V{});
        chosen_ = choice.input;
        is_worth_halving_ = (choice.part > 0) & (to_remove <= most_halvings * choice.part);
    }

    // Each of these returns whether the walk goes on.
    bool leave_box(const Rows &rows, size_t lane) {
        Walk &walk = walks_[lane];
        record(rows, &walk, boxes_, separator_.direction, lane, true);
        for (; walk.depth; --walk.depth) {
            Halving &split = walk.path[walk.depth - 1];
            if (!split.in_upper) {
                split.in_upper = true;
                go_to(split, lane);
                return ++walk.n_boxes < budget_;
            }
            boxes_.low[split.input][lane] = split.low;
            boxes_.high[split.input][lane] = split.high;
        }
        conclude(rows.batch, walk.row);
        return false;
    }

    bool enter_half(const Rows &rows, size_t lane) {
        Walk &walk = walks_[lane];
        if (!is_worth_halving_[lane] || is_one_point(rows, walk.row)) return false;
        const size_t input = size_t(chosen_[lane]);
        const int64_t number = record(rows, &walk, boxes_, separator_.direction, lane, false);
        walk.path[walk.depth] = {input, boxes_.low[input][lane], boxes_.high[input][lane], false, number};
        go_to(walk.path[walk.depth++], lane);
        return ++walk.n_boxes < budget_;
    }

    // Only the margins for rounding would be left to halve.
    bool is_one_point(const Rows &rows, size_t row) const {
        for (size_t i = 0; i < n_; ++i)
            if (rows.low(row)[i] < rows.high(row)[i]) return false;
        return true;
    }

    void go_to(const Halving &split, size_t lane) {
        const double middle = (split.low + split.high) / 2;
        boxes_.low[split.input][lane] = split.in_upper ? middle : split.low;
        boxes_.high[split.input][lane] = split.in_upper ? split.high : middle;
    }

    // Returns the box's number.
    int64_t record(const Rows &rows, const Walk *walk, const Question &box, const V *direction, size_t lane,
                   bool is_closed) const {
        if (!rows.batch.proof) return 0;
        const Halving *const last = walk && walk->depth ? walk->path + walk->depth - 1 : nullptr;
        fastinv_proved_box proved = plan_.proved_box(last ? last->number : -1, last && last->in_upper);
        store_lane(box.low, lane, 2 * n_, recorded_);
        store_lane(direction, lane, box.m, recorded_ + 2 * n_);
        proved.whole = proved.shrunk = recorded_;
        proved.direction = recorded_ + 2 * n_;
        proved.has_slopes = walk && plan_.graph.n_slopes();
        if (walk) proved.draft = int64_t(lane);
        if (last) {
            proved.split = int64_t(last->input);
            proved.point = (last->low + last->high) / 2;
        }
        if (!is_closed) proved.bound = -infinity;
        return int64_t(rows.batch.proof->add(rows.batch.proof, &proved));
    }

    const ProverPlan &plan_;
    const size_t budget_, n_;
    const Question roots_, boxes_;
    WholeBox whole_;
    Enclosure enclosure_;
    Separator separator_;
    V *const shares_, *const enclosed_;  // the second: the boxes that `whole_` last enclosed
    Walk *const walks_;
    double *const recorded_;
    V chosen_{};
    Lanes is_worth_halving_{};
    size_t root_rows_[width], next_row_ = 0;
    unsigned waiting_ = 0;
    bool is_enclosed_ = false;
};

}  // namespace fastinv::FASTINV_ISA::bounds
