// Writes down what the prover chose in each box, so that a check needs none of its heuristics.
//
// Only slopes, multipliers and weights are recorded, and never a bound: any values of them give true bounds, which
// fastinv/_proofs works out for itself. Its _choices.py reads them.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA::bounds {

enum class Choice : size_t {
    // For each source of each feature: the slope of its affine form; of the planes below and above it while hidden
    // features were bounded; and of those in the final bound. The last four are left out where they equal the first.
    form,
    first_below,
    first_above,
    last_below,
    last_above,
    // For each slot.
    beta,
    is_tightened,
    // For each feature, at its first choice. And once for a box with noise symbols: the choice up to which it kept
    // them.
    has_symbol,
    symbols_reached,
    // For each end of each slot, a cut's weight. This kind is for the parent's cut; the code of a split is added to the
    // next one.
    cut_weight
};

class Recorder {
    using V = Vec<double>;

  public:
    Recorder() = default;
    // Lane k writes to the draft `first_draft + k`, which starts empty.
    Recorder(fastinv_proof *proof, size_t first_draft, unsigned used)
        : proof_(proof), first_draft_(first_draft), used_(proof ? used : 0) {
        each_lane(used_, [&](size_t lane) { proof_->clear(proof_, first_draft_ + lane); });
    }

    bool is_on() const { return used_; }

    void note(Choice kind, size_t place, V values, Mask<double> which) const {
        each_lane(used_ & lane_bits(which), [&](size_t lane) { note(lane, size_t(kind), place, values[lane]); });
    }

    void note(size_t lane, size_t kind, size_t place, double value) const {
        if (used_ >> lane & 1) proof_->choose(proof_, first_draft_ + lane, kind, place, value);
    }

  private:
    fastinv_proof *proof_ = nullptr;
    size_t first_draft_ = 0;
    unsigned used_ = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
