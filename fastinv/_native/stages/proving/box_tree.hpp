// A tree of boxes that rows share. Each box keeps a zonotope that holds all of its outputs, and the input at whose
// middle it is halved. Its halves are bounded when a row first needs them.
//
// What a box holds depends on the root alone. So it cannot matter which row or thread adds it, or whether there was
// room to keep it.
#pragma once

#include "../../bounds/splitter.hpp"
#include "../../bounds/zonotope.hpp"
#include "prover_plan.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// Its zonotope follows it in memory, and an upper half follows the lower one.
struct TreeBox {
    static constexpr uint32_t whole = UINT32_MAX;

    static size_t bytes(const BoundedGraph &graph) { return sizeof(TreeBox) + Zonotopes::size(graph) * sizeof(double); }

    double *zonotope() { return reinterpret_cast<double *>(this + 1); }
    TreeBox *halves() const { return __atomic_load_n(&lower_half, __ATOMIC_ACQUIRE); }
    // Threads may race to add the same halves. All have the same bits, so the last may as well replace the first.
    void adopt(TreeBox *halves) { __atomic_store_n(&lower_half, halves, __ATOMIC_RELEASE); }
    // A tree hangs from an empty box, whose only half is the root.
    bool is_top() const { return !parent; }

    TreeBox *lower_half, *parent;
    uint32_t input;  // to halve, or `whole`
    bool is_upper;
    bool is_outside;  // of some function's domain, and so without any outputs
};

// Room for boxes, which threads may take at once.
class BoxPool {
  public:
    // Loading a column of zonotopes reads so many bytes past the last.
    static constexpr size_t padding = vector_bytes;

    BoxPool(char *memory, size_t size) : memory_(memory), size_(size) {}

    // NULL once it is full.
    TreeBox *take(size_t bytes) {
        if (__atomic_load_n(&used_, __ATOMIC_RELAXED) > size_) return nullptr;
        const size_t end = __atomic_add_fetch(&used_, bytes, __ATOMIC_RELAXED);
        return end <= size_ ? reinterpret_cast<TreeBox *>(memory_ + end - bytes) : nullptr;
    }
    bool holds(const TreeBox *box) const { return uintptr_t(box) - uintptr_t(memory_) < size_; }
    // These two are for a pool that one thread has to itself.
    size_t room() const { return size_ - used_; }
    void clear() { used_ = 0; }

  private:
    char *const memory_;
    const size_t size_;
    size_t used_ = 0;
};

// Bounds up to a column of boxes at a time.
class TreeBounder {
  public:
    // Every lane of `root` holds the root's ends.
    TreeBounder(const ProverPlan &plan, const Question &root, Arena &arena)
        : plan_(plan),
          root_(root),
          n_(root.n),
          boxes_(plan.graph, arena),
          enclosure_(plan.graph, Effort::planes, arena),
          zonotopes_(plan.graph, arena),
          shares_(arena.take<V>(n_)),
          sizes_(arena.take<V>(plan.graph.layout().n_features)),
          recorded_(arena.take<double>(2 * n_ + root.m)) {}

    // The boxes must know their parents. Returns false if it was interrupted.
    bool bound(TreeBox *const *boxes, size_t count) {
        enclosure_.features.recorder = Recorder();
        if (!enclose(boxes, count)) return false;
        zonotopes_.find(enclosure_, plan_.weights.begin(), sizes_);
        const InputChoice choice(enclosure_, boxes_, shares_);
        if (enclosure_.features.poll.has_happened()) return false;
        for (size_t lane = 0; lane < count; ++lane) {
            const size_t i = size_t(choice.input[lane]);
            const double span = boxes_.high[i][lane] - boxes_.low[i][lane];
            const bool is_wide = choice.part[lane] > 0 && span > least_span * (root_.high[i][0] - root_.low[i][0]);
            store_lane(zonotopes_.numbers, lane, Zonotopes::size(plan_.graph), boxes[lane]->zonotope());
            boxes[lane]->input = is_wide ? uint32_t(i) : TreeBox::whole;
            boxes[lane]->is_outside = enclosure_.features.is_outside[lane];
        }
        return true;
    }

    // Adds the `chosen` boxes to a proof. Each of their `numbers` there turns from its parent's into its own.
    void record(fastinv_proof *proof, TreeBox *const *boxes, unsigned chosen, unsigned closed, const V *direction,
                int64_t *numbers) {
        enclosure_.features.recorder = Recorder(proof, 0, chosen);
        if (!chosen || !enclose(boxes, width)) return;
        each_lane(chosen, [&](size_t lane) {
            const TreeBox &box = *boxes[lane];
            fastinv_proved_box proved = plan_.proved_box(numbers[lane], box.is_upper);
            store_lane(boxes_.low, lane, 2 * n_, recorded_);
            for (size_t o = 0; o < root_.m; ++o)
                recorded_[2 * n_ + o] = closed >> lane & 1 && !box.is_outside ? direction[o][lane] : 0;
            proved.whole = proved.shrunk = recorded_;
            proved.direction = recorded_ + 2 * n_;
            proved.has_slopes = plan_.graph.n_slopes();
            proved.draft = int64_t(lane);
            if (!box.parent->is_top()) {
                proved.split = box.parent->input;
                proved.point = recorded_[(box.is_upper ? 0 : n_) + box.parent->input];
            }
            if (!(closed >> lane & 1)) proved.bound = -infinity;
            numbers[lane] = int64_t(proof->add(proof, &proved));
        });
    }

  private:
    // A box that is still open at this share of the root's width most likely holds an answer.
    static constexpr double least_span = 1e-6;

    bool enclose(TreeBox *const *boxes, size_t count) {
        copy(root_.low, 2 * n_, boxes_.low);
        for (size_t lane = 0; lane < width; ++lane) narrow_to(*boxes[min(lane, count - 1)], lane);
        return enclosure_.enclose(boxes_.low, boxes_.high, (1u << count) - 1);
    }

    void narrow_to(const TreeBox &box, size_t lane) const {
        if (box.parent->is_top()) return;
        narrow_to(*box.parent, lane);
        V &low = boxes_.low[box.parent->input], &high = boxes_.high[box.parent->input];
        const double middle = low[lane] / 2 + high[lane] / 2;
        if (box.is_upper)
            low[lane] = middle;
        else
            high[lane] = middle;
    }

    const ProverPlan &plan_;
    const Question &root_;
    const size_t n_;
    const Question boxes_;
    Enclosure enclosure_;
    const Zonotopes zonotopes_;
    V *const shares_, *const sizes_;
    double *const recorded_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
