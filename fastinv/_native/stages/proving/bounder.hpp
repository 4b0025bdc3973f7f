// The bounding step of the branch and bound, for a column of one row's boxes. Each box starts from its parent's limits,
// alphas and betas. One that stays open is shrunk to where its own bound leaves room for an answer.
#pragma once

#include "../../bounds/optimiser.hpp"
#include "../../bounds/separator.hpp"
#include "box.hpp"
#include "prover_plan.hpp"
#include "sampler.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// More rounds of the optimiser save boxes, and make each dearer. Only the root has no parent to start from.
constexpr int rounds_in_root = 60, rounds_in_box = 6;

class Bounder {
  public:
    Bounder(const ProverPlan &plan, const fastinv_tree_search &tree, Arena &arena)
        : plan_(plan),
          tree_(tree),
          arrays_(plan.graph),
          units_(plan.goal.network.input),
          n_(arrays_.n),
          m_(arrays_.m),
          question_(plan.graph, arena),
          enclosure_(plan.graph, Effort::optimised, arena),
          features_(enclosure_.features),
          separator_(enclosure_, question_, plan.weights.begin(), arena),
          cost_(tree, units_, question_, arena),
          optimiser_(enclosure_, question_, cost_, plan.weights.begin(), arena),
          splitter_(enclosure_, question_, cost_, units_, tree, arena),
          sampler_(plan.goal, arena),
          candidate_(arena.take<V>(n_)),
          n_cut_(features_.n_slopes ? n_ + 1 : 0) {
        if (tree.function && tree.function->kind == fastinv_cost_function::output)
            optimiser_.minimise_output(tree.function->index, sign_of_level(*tree.function, plan.goal));
    }

    // Without noise symbols.
    static double work_per_box(const BoundedGraph &graph) {
        return double(graph.layout().work) * double(min(graph.n, most_slopes) + 3 * rounds_in_box) / width;
    }

    static double sign_of_level(const fastinv_cost_function &cost, const Goal &goal) {
        return goal.network.output.scale[cost.index] < 0 ? -cost.sign : cost.sign;
    }

    // A box closes if its floor passes `cutoff`. For the root, `whole` gets the ends that it started with.
    // A proof's choices go to the drafts from `first_draft` on.
    void bound(const Rows &rows, size_t row, const Half *halves, size_t count, double cutoff, double *whole,
               size_t first_draft) {
        features_.recorder = Recorder(rows.batch.proof, first_draft, (1u << count) - 1);
        const bool is_root = !halves[0].parent, has_cost = tree_.function;
        size_t own[width];
        for (size_t &each : own) each = row;
        Lanes is_empty = plan_.reader.read_targets(rows, own, question_);
        is_root ? start_root(rows, own, whole) : load_boxes(halves, count);
        is_empty |= keep_to_steps();
        if (!enclosure_.enclose(question_.low, question_.high, (1u << count) - 1)) return;
        is_root ? start_parameters() : load_parameters(halves, count);
        enclosure_.apply_alphas();
        cost_.prepare(optimiser_.point);

        const Lanes used = first_lanes<double>(count);
        // With one end and no cost, the direction is given.
        const bool aims = count_ends() > !has_cost;
        for (size_t o = 0; o < m_; ++o) separator_.direction[o] = V{};
        is_empty |= features_.is_outside;
        is_empty |= aims ? separator_.separate(used & ~is_empty)
                         : question_.separate_one_output(enclosure_, separator_.direction);
        const Lanes wanted = used & ~is_empty;
        const bool compares = aims && !has_cost && any(wanted);
        const V aimed = separator_.deficit / optimiser_.length(separator_.direction);
        // The separator's direction replaces the parent's if it is better, or if the parent's left an output idle: the
        // excess of such a direction may come near to zero and never pass it.
        const Lanes is_stale =
            fill_lanes<double>(count, [&](size_t k) { return !is_root && halves[k].parent->has_idle_output; }) > 0;
        const Lanes is_worse =
            compares ? ~(optimiser_.excess() / optimiser_.length(optimiser_.direction) <= aimed) : Lanes{};
        adopt_aim(compares ? is_empty | ((aimed == aimed) & (is_stale | is_worse)) : is_empty);

        const double goal = has_cost ? -cutoff : 0;
        const int rounds = is_root ? rounds_in_root : rounds_in_box;
        const V excess = any(wanted) ? optimiser_.optimise(wanted, goal, has_cost, aims, rounds) : V{};
        enclosure_.record_parameters();
        const V own_floor = has_cost ? -excess : -excess / optimiser_.length(optimiser_.direction);
        const V floor = is_empty ? splat(infinity) : max(own_floor, splat(-infinity));
        const Lanes is_open = wanted & ~(excess < goal);
        const Lanes is_spent = any(is_open) ? is_open & shrink(excess - goal, cutoff) : Lanes{};
        const V miss =
            any(is_open) && !has_cost ? sampler_.improve(rows, row, halves, count, whole, candidate_) : splat(infinity);
        const Lanes has_idle_output = aims ? optimiser_.weigh_idle_outputs(excess - goal, is_open) : Lanes{};
        if (any(is_open)) splitter_.choose(excess - goal);
        if (features_.poll.has_happened()) return;

        for (size_t lane = 0; lane < count; ++lane) {
            const Box *const parent = halves[lane].parent;
            Box &box = *halves[lane].box;
            box.own_floor = is_spent[lane] ? max(floor[lane], cutoff) : floor[lane];
            box.floor = parent ? max(parent->floor, box.own_floor) : box.own_floor;
            box.is_closed = !is_open[lane] || is_spent[lane];
            box.has_cost = has_cost && !is_empty[lane];
            box.splits = enclosure_.cuts.splits[lane];
            box.depth = parent ? parent->depth + 1 : 0;
            const bool is_last = box.is_closed || box.depth >= most_depth;
            for (size_t kind = 0; kind < Split::n_kinds; ++kind)
                box.offers[kind] = is_last ? Split{Split::none, 0, 0} : splitter_.of(lane, kind);
            box.miss = miss[lane];
            box.symbol_work = enclosure_.symbol_work(lane);
            box.has_idle_output = has_idle_output[lane];
            if (!box.is_closed || rows.batch.proof) store(&box, lane);
        }
    }

  private:
    // A box is given up at this depth, which keeps a point that no bound can decide from taking the whole budget.
    static constexpr size_t most_depth = 500;

    // A float32 that is no larger.
    static V rounded_down(V value) {
        const V nearest = in_float32(value),
                lower = nearest <= value ? nearest : in_float32(value - 0x1p-23 * abs(value));
        return lower <= value ? lower : splat(-0x1p-100);
    }

    size_t count_ends() const {
        size_t count = 0;
        for (size_t o = 0; o < m_; ++o)
            count += (question_.wanted_low[o][0] > -infinity) + (question_.wanted_high[o][0] < infinity);
        return count;
    }

    void start_root(const Rows &rows, const size_t *own, double *whole) {
        plan_.reader.read_boxes(rows, own, question_, !tree_.function && !tree_.steps);
        store_lane(question_.low, 0, 2 * n_, whole);
        for (size_t k = 0; k < arrays_.n_limits; ++k) features_.limits[k] = splat(k % 2 ? infinity : -infinity);
        for (size_t k = 0; k < n_cut_; ++k) enclosure_.cuts.given[k] = V{};
        for (SplitList &splits : enclosure_.cuts.splits) splits.count = 0;
    }

    void start_parameters() {
        const size_t n_alphas = plan_.graph.layout().n_alphas;
        for (size_t k = 0; k < arrays_.n_parameters; ++k)
            features_.alphas[k] = k < n_alphas ? in_float32(features_.alphas[k]) : V{};
        for (size_t o = 0; o < m_; ++o) {
            const V centre = enclosure_.centre(o), weight = splat(tree_.function ? 0 : plan_.weights[o]);
            const Lanes is_low = centre - question_.wanted_low[o] < question_.wanted_high[o] - centre;
            optimiser_.direction[o] = question_.admissible(is_low ? weight : -weight, o);
        }
        for (size_t i = 0; i < n_; ++i)
            optimiser_.point[i] =
                clip(finite_or_zero((question_.low[i] + question_.high[i]) / 2), question_.low[i], question_.high[i]);
    }

    // Spare lanes repeat the first.
    void load_boxes(const Half *halves, size_t count) {
        for (size_t lane = 0; lane < width; ++lane) {
            const Half &half = halves[lane < count ? lane : 0];
            load_lane(arrays_.ends(half.parent), 2 * n_, question_.low, lane);
            load_lane(arrays_.limits(half.parent), arrays_.n_limits, features_.limits, lane);
            const size_t place = half.split().place;
            V &end = place >= n_     ? features_.limits[2 * (place - n_) + !half.is_upper]
                     : half.is_upper ? question_.low[place]
                                     : question_.high[place];
            end[lane] = half.split().point;
            load_lane(arrays_.cut(half.parent), n_cut_, enclosure_.cuts.given, lane);
            enclosure_.cuts.splits[lane] = half.parent->splits;
            if (place >= n_) enclosure_.cuts.splits[lane].add(place - n_, half.is_upper);
        }
    }

    void load_parameters(const Half *halves, size_t count) {
        for (size_t lane = 0; lane < width; ++lane) {
            Box *const parent = halves[lane < count ? lane : 0].parent;
            load_lane(arrays_.direction(parent), m_ + n_, optimiser_.direction, lane);
            load_lane(arrays_.parameters(parent), arrays_.n_parameters, features_.alphas, lane);
        }
        if (tree_.function) return;
        const V scale = finite_or_zero(1 / optimiser_.length(optimiser_.direction));
        for (size_t o = 0; o < m_; ++o) optimiser_.direction[o] *= scale;
        for (size_t k = 0; k < arrays_.n_limits / 2; ++k)
            features_.betas[k] = finite_or_zero(in_float32(features_.betas[k] * scale));
    }

    void adopt_aim(Lanes which) {
        if (!any(which)) return;
        assign(which, separator_.direction, m_, optimiser_.direction);
        for (size_t k = 0; k < arrays_.n_limits / 2; ++k) features_.betas[k] = which ? V{} : features_.betas[k];
    }

    // Moves the ends in to the outermost multiples, with room for values that stand for one. Returns the empty lanes.
    Lanes keep_to_steps() const {
        Lanes is_empty{};
        for (size_t i = 0; i < n_; ++i) {
            V &low = question_.low[i], &high = question_.high[i];
            const double step = tree_.steps ? tree_.steps[i] * __builtin_fabs(units_.reciprocal[i]) : 0;
            const double zero = -units_.offset[i] * units_.reciprocal[i];
            const auto first_from = [&](double end, double origin) {
                const double count = (end - origin) / step;
                const double room = min(1e-3, 2e-7 * (1 + __builtin_fabs(count))) +
                                    1e-14 * (__builtin_fabs(end) + __builtin_fabs(origin)) / step;
                return max(origin + (__builtin_ceil(count - room) - room) * step, end);
            };
            for (size_t lane = 0; step > 0 && lane < width; ++lane) {
                const bool has_levels = tree_.is_categorical[i];
                low[lane] = has_levels ? tree_.next_level(&tree_, i, low[lane] - 1e-6, 1) : first_from(low[lane], zero);
                high[lane] =
                    has_levels ? tree_.next_level(&tree_, i, high[lane] + 1e-6, -1) : -first_from(-high[lane], -zero);
            }
            is_empty |= low > high;
            high = max(low, high);
        }
        return is_empty;
    }

    // Also picks candidates, and leaves the limits for the halves. Returns the lanes where nothing is left.
    Lanes shrink(V deficit, double cutoff) {
        for (size_t i = 0; i < n_; ++i) {
            candidate_[i] = fma(splat(units_.scale[i]), features_.means[i], splat(units_.offset[i]));
            if (!cost_.is_whitened()) optimiser_.point[i] = features_.means[i];
        }
        if (n_cut_) cost_.cut(features_.coefficients[0], deficit, enclosure_.cuts.given);
        cost_.shrink(deficit, question_.low, question_.high);
        cost_.confine(cutoff, question_.low, question_.high);
        const Lanes is_spent = keep_to_steps();
        for (size_t k = 0; k < plan_.graph.n_maps(); ++k) {
            const SplittableMap &map = plan_.graph.map(k);
            V *const limits = features_.limits + 2 * map.first_slot;
            for (size_t j = 0; j < map.rule->size; ++j) {
                limits[2 * j] = rounded_down(features_.low[map.source + j]);
                limits[2 * j + 1] = -rounded_down(-features_.high[map.source + j]);
            }
        }
        return is_spent;
    }

    void store(Box *box, size_t lane) const {
        store_lane(question_.low, lane, 2 * n_, arrays_.ends(box));
        store_lane(optimiser_.direction, lane, m_ + n_, arrays_.direction(box));
        if (box->is_closed) return;
        store_lane(features_.alphas, lane, arrays_.n_parameters, arrays_.parameters(box));
        store_lane(candidate_, lane, n_, arrays_.candidate(box));
        store_lane(enclosure_.cuts.given, lane, n_cut_, arrays_.cut(box));
        store_lane(features_.limits, lane, arrays_.n_limits, arrays_.limits(box));
    }

    const ProverPlan &plan_;
    const fastinv_tree_search &tree_;
    const BoxArrays arrays_;
    const Scaling<double> &units_;
    const size_t n_, m_;
    const Question question_;
    Enclosure enclosure_;
    FeatureBounds &features_;
    Separator separator_;
    CostBound cost_;
    Optimiser optimiser_;
    Splitter splitter_;
    Sampler sampler_;
    V *const candidate_;
    const size_t n_cut_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
