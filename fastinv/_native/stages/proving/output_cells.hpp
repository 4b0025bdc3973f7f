// Cells of the outputs whose proofs have been tried. One proof of a cell serves every target in it.
//
// A row's cell is the largest, of a grid whose sides are powers of two, that cannot hold its closest point. So the row
// alone picks it, and its verdict depends on the plan alone: it cannot matter which row was the first, or whether the
// verdict was kept.
#pragma once

#include "prover_plan.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class OutputCells {
  public:
    enum Verdict { unknown, open, empty };

    explicit OutputCells(const ProverPlan &plan) : goal_(plan.goal), table_(suit(plan) ? size_t(1) << table_bits : 0) {}

    // Widens the targets of `row` to their cell, and returns its key; or 0 if they have none.
    uint64_t widen(const Question &row, double distance) const {
        const double longest = __builtin_sqrt(distance / double(row.m)) * largest_share;
        if (!table_.size() || !(longest >= least_side && longest < 0x1p60)) return 0;
        const int level = __builtin_ilogb(longest);
        uint64_t key = uint64_t(level);
        double ends[most_outputs][2];
        for (size_t o = 0; o < row.m; ++o) {
            const double side = __builtin_ldexp(goal_.inner_tol[o], level);
            const double low = row.wanted_low[o][0], high = row.wanted_high[o][0];
            const double place = __builtin_floor((low / 2 + high / 2) / side), half = 1 << (place_bits - 1);
            ends[o][0] = (place - overlap) * side;
            ends[o][1] = (place + 1 + overlap) * side;
            if (!(__builtin_fabs(place) < half && ends[o][0] <= low && high <= ends[o][1])) return 0;
            key = key << place_bits | uint64_t(place + half);
        }
        for (size_t o = 0; o < row.m; ++o) {
            row.wanted_low[o] = splat(ends[o][0]);
            row.wanted_high[o] = splat(ends[o][1]);
        }
        return key;
    }

    Verdict verdict(uint64_t key) const {
        const uint64_t entry = __atomic_load_n(&slot(key), __ATOMIC_RELAXED);
        return entry >> 2 == key ? Verdict(entry & 3) : unknown;
    }
    void keep(uint64_t key, Verdict verdict) const {
        __atomic_store_n(&slot(key), key << 2 | verdict, __ATOMIC_RELAXED);
    }

  private:
    // With more outputs, rows too seldom share a cell to pay for its longer proof.
    static constexpr size_t most_outputs = 2;
    static constexpr int place_bits = 26, table_bits = 16;
    // A cell's diagonal is at most this share of the distance. Larger cells serve more rows, and take more boxes.
    static constexpr double largest_share = 0.8;
    // Cells overlap by this share of their side, which leaves room for tol from the least side on, in tols.
    static constexpr double overlap = 1.0 / 32, least_side = 64;

    // Distances are those of the outputs, and the prover's ends lie before any link.
    static bool suit(const ProverPlan &plan) {
        if (plan.goal.n_values != plan.goal.m || plan.goal.m > most_outputs) return false;
        for (size_t o = 0; o < plan.goal.m; ++o)
            if (!is<Identity>(plan.graph.outputs[o].link)) return false;
        return true;
    }

    // Fibonacci hashing. A key that meets another replaces it.
    uint64_t &slot(uint64_t key) const { return table_[key * 0x9e3779b97f4a7c15 >> (64 - table_bits)]; }

    const Goal &goal_;
    const Array<uint64_t> table_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
