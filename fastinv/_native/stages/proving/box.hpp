// A box of the branch and bound: what it found, and what its halves start from.
#pragma once

#include "../../bounds/splitter.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// Its arrays follow it in memory.
struct Box {
    bool can_split() const { return offers[0].exists() || offers[1].exists() || offers[2].exists(); }

    // No answer in it has a lower level. With no cost, it is minus how far the box is from being ruled out.
    double floor;
    double own_floor;  // by its own bound, and not by that of a larger box
    double miss;       // of its candidate: zero for an answer
    Split offers[Split::n_kinds];
    SplitList splits;
    int64_t number;  // in the proof
    size_t depth, symbol_work;
    bool is_closed, has_cost;
    bool has_idle_output;  // which may leave its range, but has no part in the bound
};

class BoxArrays {
  public:
    explicit BoxArrays(const BoundedGraph &graph)
        : n(graph.n),
          m(graph.outputs.size()),
          n_limits(2 * graph.layout().n_slots),
          n_parameters(graph.layout().n_parameters()) {}

    size_t bytes() const {
        return ceil_div(sizeof(Box) + (5 * n + m + 1) * sizeof(double) + (n_limits + n_parameters) * sizeof(float),
                        cache_line) *
               cache_line;
    }

    double *ends(Box *box) const { return reinterpret_cast<double *>(box + 1); }  // lower, then upper
    double *direction(Box *box) const { return ends(box) + 2 * n; }               // then the optimiser's point
    double *candidate(Box *box) const { return direction(box) + m + n; }          // in the user's units
    double *cut(Box *box) const { return candidate(box) + n; }
    float *limits(Box *box) const { return reinterpret_cast<float *>(cut(box) + n + 1); }
    float *parameters(Box *box) const { return limits(box) + n_limits; }

    const size_t n, m, n_limits, n_parameters;
};

// A box to bound. The root has no parent.
struct Half {
    const Split &split() const { return parent->offers[kind]; }

    Box *parent, *box;
    size_t kind;
    bool is_upper;
    size_t serial;  // in the search
};

}  // namespace fastinv::FASTINV_ISA::bounds
