// The distinct optima of each row of a block, the best first.
//
// Let d be how much more an optimum costs than the best, and z the most deviations by which any input differs. On the
// best one's own bowl, z^2 <= d. So another is its rival if d is small and z^2 > 1 + d: it fits about as well, and the
// errors of the best do not account for it.
#pragma once

#include "fits.hpp"

namespace fastinv {

class Optima : Part {
  public:
    // Besides those that are asked for, there is room for the rivals that lie furthest out in each input.
    static size_t slots_for(const Call &call) {
        return call.answers_per_row() + std::min<size_t>(2 * call.settings.n, 14) + 1;
    }

    Optima(Call &call, const Noise &noise, size_t capacity, Arena &arena);

    void clear(const Problem &problem, bool is_scaled);
    size_t count(size_t row) const { return counts_[row]; }
    // Its place among the fits.
    size_t at(size_t row, size_t rank) const { return order_[row * n_slots_ + rank] * capacity_ + row; }

    // Returns whether it is news: a clearly better fit, a rival, or one more of those that are asked for.
    bool add(size_t row, const Fits &found, size_t k) const;
    // Whether a rough search that ended at `x` has only found one of them again.
    bool knows(size_t row, const double *x, double rough_cost) const;

    // Below which a fit would be one of those that are asked for.
    double cost_to_beat(size_t row) const {
        const bool has_all = count(row) >= n_asked_ && fits.has_converged(at(row, n_asked_ - 1));
        return has_all ? fits.cost[at(row, n_asked_ - 1)] : infinity;
    }

    // The variance that a weight of 1 stands for, going by the best fit.
    double unit(size_t row) const { return unit_at(row, at(row, 0)); }
    // How much more than the best it costs.
    double excess(size_t row, size_t rank) const;
    bool is_rival(size_t row, size_t rank) const;
    // Whether a rival is one by this input alone.
    bool differs_in(size_t row, size_t rank, size_t i) const;

    const Fits fits;

  private:
    double unit_at(size_t row, size_t fit) const;
    // The square of z for one input, or for all. `is_for_list` also tells apart points that differ much within errors.
    double apart_in(size_t row, size_t fit, const double *x, size_t i, bool is_for_list) const;
    double apart(size_t row, size_t fit, const double *x, bool is_for_list) const;
    bool is_better(size_t row, size_t fit, size_t other) const;
    bool lies_furthest_out(size_t row, size_t rank) const;
    void remove(size_t row, size_t rank) const;

    const size_t capacity_, n_slots_, n_asked_;
    uint16_t *const order_, *const counts_;  // a row's unused slots follow the others
    const Problem *problem_ = nullptr;
    bool is_scaled_ = true;
};

}  // namespace fastinv
