// Collects a proof for Python: a row of numbers for each box, and those of its hints that are not zero.
#pragma once

#include <new>
#include <vector>

#include "../core.h"

namespace fastinv {

struct ProofLog : fastinv_proof {
    ProofLog() : fastinv_proof{add_box} {}

    // Each row holds the parent, is_upper, the parent's split, its point, the cutoff, the bound, is_priced and where
    // its hints end; then the shrunk box, the direction and the anchor.
    std::vector<double> rows, whole;
    std::vector<int32_t> places;
    std::vector<float> hints;
    size_t n_boxes = 0, n_hints = 0;
    bool has_slopes = false, is_tuned = false, tightens = false, lacks_memory = false;

  private:
    static size_t add_box(fastinv_proof *self, const fastinv_proved_box *box) {
        ProofLog &log = *static_cast<ProofLog *>(self);
        try {
            if (box->parent < 0) log.start(*box);
            if (!log.lacks_memory) log.append(*box);
        } catch (const std::bad_alloc &) {
            log.lacks_memory = true;
        }
        return log.n_boxes++;
    }

    void start(const fastinv_proved_box &root) {
        rows.clear(), places.clear(), hints.clear(), whole.assign(root.whole, root.whole + 2 * root.n_inputs);
        n_boxes = 0, n_hints = root.n_hints;
        has_slopes = root.has_slopes, is_tuned = root.is_tuned, tightens = root.tightens;
    }

    void append(const fastinv_proved_box &box) {
        for (size_t k = 0; k < box.n_hints; ++k)
            if (box.hints[k] != 0) places.push_back(int32_t(k)), hints.push_back(box.hints[k]);
        rows.insert(rows.end(), {double(box.parent), double(box.is_upper), double(box.split), box.point, box.cutoff,
                                 box.bound, double(box.is_priced), double(hints.size())});
        rows.insert(rows.end(), box.shrunk, box.shrunk + 2 * box.n_inputs);
        rows.insert(rows.end(), box.direction, box.direction + box.n_directed);
        rows.insert(rows.end(), box.anchor, box.anchor + box.n_inputs);
    }
};

}  // namespace fastinv
