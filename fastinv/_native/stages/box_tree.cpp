// Proves rows unreachable by a tree of boxes that they share. A row goes down it level by level, and keeps the boxes
// whose zonotopes it cannot separate from its target. The boxes of a level fill the lanes.
//
// The plan keeps the tree of its own box. Rows with another box share a tree for as long as they follow each other.
#include "proving/box_tree.hpp"

#include "../bounds/zonotope_separator.hpp"
#include "../prover.hpp"
#include "makers.hpp"
#include "proving/output_cells.hpp"

namespace fastinv::FASTINV_ISA::bounds {
namespace {

// The plan keeps so many bytes of boxes. Past that, each row bounds its deepest boxes again.
constexpr size_t kept_bytes = 64 << 20;
// A row tests at most so many bytes of boxes, for which the workspace has room. More prove nearer misses, and are lost
// on a row that is reachable after all.
constexpr size_t row_bytes = 4 << 20;
// A small network needs few, and should need little memory.
constexpr size_t boxes_per_feature = 256;

struct TreePlan : ProverPlan {
    TreePlan(const fastinv_goal &given, const BoxTreeSpec &spec)
        : ProverPlan(given, spec.network, spec.scales),
          memory_(allocate()),
          pool(memory_, memory_ ? kept_bytes : 0),
          cells(*this) {}
    TreePlan(const TreePlan &) = delete;
    ~TreePlan() { ::operator delete(memory_); }

  private:
    // It is left untouched, so that only the boxes in use take memory.
    char *allocate() const {
        size_t n_free = 0;
        for (size_t i = 0; i < goal.n; ++i) n_free += goal.low[i] < goal.high[i];
        if (n_free > few_free_inputs) return nullptr;
        return static_cast<char *>(::operator new(kept_bytes + BoxPool::padding, std::nothrow));
    }

    char *const memory_;

  public:
    mutable BoxPool pool;
    mutable TreeBox top{};
    const OutputCells cells;
};

class TreeWalk {
  public:
    TreeWalk(const TreePlan &plan, const fastinv_batch &batch, Arena &arena)
        : plan_(plan),
          rows_(plan.goal, batch),
          n_(plan.goal.n),
          box_bytes_(TreeBox::bytes(plan.graph)),
          budget_(
              min(min(batch.proof_budget, row_bytes / box_bytes_), boxes_per_feature * plan.graph.layout().n_features)),
          row_(plan.graph, arena),
          bounder_(plan, row_, arena),
          separator_(row_, arena),
          zonotopes_(plan.graph, arena),
          plans_root_(arena.take<V>(2 * n_)),
          own_root_(arena.take<V>(2 * n_)),
          visits_(arena.take<Visit>(budget_ + 1)),
          own_pool_(arena.take<char>(2 * budget_ * box_bytes_ + BoxPool::padding), 2 * budget_ * box_bytes_) {}

    void run() {
        const size_t first_row[width] = {};
        const fastinv_batch plain{};
        plan_.reader.read_boxes(Rows(plan_.goal, plain), first_row, row_, false);
        copy(row_.low, 2 * n_, plans_root_);
        for (size_t row = 0; row < rows_.batch.n_rows; ++row) {
            // A row that lacks only digits is most likely reachable, and would take the whole budget.
            if (!rows_.is_open(row) || rows_.batch.trace[row].stop == FASTINV_ROUNDING) continue;
            if (rows_.interrupted()) return;
            size_t own[width];
            for (size_t &each : own) each = row;
            // The prover's first look rules out a target that some link never gives.
            if (any(plan_.reader.read_targets(rows_, own, row_))) continue;
            plan_.reader.read_boxes(rows_, own, row_, false);
            if (!has_few_free_inputs()) continue;
            if (!is_in_empty_cell(row)) {
                plan_.reader.read_targets(rows_, own, row_);
                if (!closes(top_of_row())) continue;
            }
            conclude(rows_.batch, row);
        }
    }

  private:
    struct Visit {
        TreeBox *box;    // NULL once it is closed
        int64_t number;  // in the proof: its parent's, until it has been tested
    };

    bool has_few_free_inputs() const {
        size_t count = 0;
        for (size_t i = 0; i < n_; ++i) {
            const double low = row_.low[i][0], high = row_.high[i][0];
            if (!(plan_.graph.influence[i] > 0)) continue;
            if (!(high - low < infinity)) return false;
            // A fixed input has only its margins for rounding.
            count += high - low > 16 * epsilon * __builtin_fabs(low);
        }
        return count <= few_free_inputs;
    }

    // It may leave the cell in place of the row's targets. A row whose proof is wanted has no distance, and so no cell.
    bool is_in_empty_cell(size_t row) {
        const uint64_t key = has_root(plans_root_) ? plan_.cells.widen(row_, rows_.batch.distance[row]) : 0;
        if (!key) return false;
        if (const OutputCells::Verdict known = plan_.cells.verdict(key)) return known == OutputCells::empty;
        const bool is_empty = closes(top_of_row());
        if (!rows_.interrupted()) plan_.cells.keep(key, is_empty ? OutputCells::empty : OutputCells::open);
        return is_empty;
    }

    bool has_root(const V *ends) const { return !__builtin_memcmp(ends, row_.low, 2 * n_ * sizeof(V)); }

    // Also makes room for all that the row may add.
    TreeBox &top_of_row() {
        const bool is_plans = has_root(plans_root_);
        if (own_pool_.room() < budget_ * box_bytes_ || !(is_plans || (own_top_.halves() && has_root(own_root_)))) {
            own_pool_.clear();
            own_top_ = {};
            copy(row_.low, 2 * n_, own_root_);
        }
        return is_plans ? plan_.top : own_top_;
    }

    // The open boxes of one level lie from `first` to `end` of the visits, and their halves follow them.
    bool closes(TreeBox &top) {
        visits_[0] = {&top, -1};
        for (size_t first = 0, end = 1, n_tested = 0; first < end;) {
            const size_t n_halves = first ? 2 * (end - first) : 1;
            if ((n_tested += n_halves) > budget_ || rows_.interrupted() || !list_halves(first, end)) return false;
            first = end;
            test(visits_ + first, n_halves);
            for (const Visit *visit = visits_ + first; visit < visits_ + first + n_halves; ++visit) {
                if (!visit->box) continue;
                if (visit->box->input == TreeBox::whole) return false;
                visits_[end++] = *visit;
            }
        }
        return true;
    }

    // Bounds those that are new. Returns false if it was interrupted.
    bool list_halves(size_t first, size_t end) {
        const size_t count = first ? 2 : 1;
        Visit *next = visits_ + end;
        TreeBox *fresh[width];
        size_t n_fresh = 0;
        for (const Visit *visit = visits_ + first; visit < visits_ + end; ++visit) {
            TreeBox *const known = visit->box->halves(), *const lower = known ? known : make_room(visit->box, count);
            for (size_t side = 0; side < count; ++side) {
                TreeBox *const half = reinterpret_cast<TreeBox *>(reinterpret_cast<char *>(lower) + side * box_bytes_);
                *next++ = {half, visit->number};
                for (size_t at = 0; at < box_bytes_; at += cache_line)
                    __builtin_prefetch(reinterpret_cast<char *>(half) + at);
                if (!known) *(fresh[n_fresh++] = half) = {nullptr, visit->box, TreeBox::whole, bool(side), false};
            }
            if (n_fresh < width && (!n_fresh || visit + 1 < visits_ + end)) continue;
            if (!bounder_.bound(fresh, n_fresh)) return false;
            for (; n_fresh; --n_fresh) keep(fresh[n_fresh - 1]);
        }
        return true;
    }

    TreeBox *make_room(const TreeBox *parent, size_t count) {
        TreeBox *const kept = belongs_to_plan(parent) ? plan_.pool.take(count * box_bytes_) : nullptr;
        return kept ? kept : own_pool_.take(count * box_bytes_);
    }

    // The plan outlasts the workspace, and so must not point into it.
    void keep(TreeBox *box) const {
        if (!box->is_upper && belongs_to_plan(box) == belongs_to_plan(box->parent)) box->parent->adopt(box);
    }

    bool belongs_to_plan(const TreeBox *box) const { return box == &plan_.top || plan_.pool.holds(box); }

    // Those that a glance leaves unsure wait until they fill a column.
    void test(Visit *visits, size_t count) {
        Visit *column[width], *unsure[width];
        size_t n_unsure = 0;
        const auto decide = [&] {
            load(unsure, n_unsure);
            const Lanes used = first_lanes<double>(n_unsure);
            hand_in(unsure, lane_bits(used), lane_bits(separator_.decide(zonotopes_, used)));
            n_unsure = 0;
        };
        for (size_t first = 0; first < count; first += width) {
            const size_t n_used = min(width, count - first);
            unsigned closed = 0;
            for (size_t lane = 0; lane < n_used; ++lane)
                closed |= unsigned((column[lane] = visits + first + lane)->box->is_outside) << lane;
            load(column, n_used);
            const ZonotopeSeparator::Outcome outcome = separator_.glance(zonotopes_);
            const unsigned used = (1u << n_used) - 1, waiting = lane_bits(outcome.is_unsure) & used & ~closed;
            hand_in(column, used & ~waiting, closed | lane_bits(outcome.is_separated));
            each_lane(waiting, [&](size_t lane) {
                unsure[n_unsure++] = column[lane];
                if (n_unsure == width) decide();
            });
        }
        if (n_unsure) decide();
    }

    void load(Visit *const *visits, size_t count) {
        const double *numbers[width];
        for (size_t lane = 0; lane < width; ++lane)
            numbers[lane] = (loaded_[lane] = visits[min(lane, count - 1)]->box)->zonotope();
        gather_column(numbers, Zonotopes::size(plan_.graph), zonotopes_.numbers);
    }

    // Of the column that was last loaded.
    void hand_in(Visit *const *visits, unsigned tested, unsigned closed) {
        if (fastinv_proof *const proof = rows_.batch.proof) {
            int64_t numbers[width];
            each_lane(tested, [&](size_t lane) { numbers[lane] = visits[lane]->number; });
            bounder_.record(proof, loaded_, tested, closed, separator_.direction, numbers);
            each_lane(tested, [&](size_t lane) { visits[lane]->number = numbers[lane]; });
        }
        each_lane(tested & closed, [&](size_t lane) { visits[lane]->box = nullptr; });
    }

    const TreePlan &plan_;
    const Rows rows_;
    const size_t n_, box_bytes_, budget_;
    const Question row_;
    TreeBounder bounder_;
    ZonotopeSeparator separator_;
    const Zonotopes zonotopes_;
    V *const plans_root_, *const own_root_;
    Visit *const visits_;
    BoxPool own_pool_;
    TreeBox own_top_{}, *loaded_[width];
};

}  // namespace
}  // namespace fastinv::FASTINV_ISA::bounds

namespace fastinv::FASTINV_ISA {

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const BoxTreeSpec &spec) {
    return new PlannedStage<bounds::TreePlan, bounds::TreeWalk>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
