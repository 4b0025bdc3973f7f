// The distinct optima of each row of a block, the best first.
//
// Let d be how much more an optimum costs than the best, and z the most deviations by which any input differs. On the
// best one's own bowl, z^2 <= d. So another is its rival if d is small and z^2 > 1 + d: it fits about as well, and the
// errors of the best do not account for it.
#pragma once

#include <numeric>

#include "fits.hpp"

namespace fastinv {

class Optima {
  public:
    // Besides those that are asked for, there is room for the rivals that lie furthest out in each input.
    static size_t slots_for(const FitModel &model) { return model.n_asked + std::min<size_t>(2 * model.n, 14) + 1; }

    Optima(const FitModel &model, size_t capacity, Arena &arena)
        : fits(model, slots_for(model) * capacity, arena),
          model_(model),
          n_(model.n),
          capacity_(capacity),
          n_slots_(slots_for(model)),
          n_asked_(model.n_asked),
          order_(arena.take<uint16_t>(capacity * n_slots_)),
          counts_(arena.take<uint16_t>(capacity)),
          largest_(arena.take<double>(capacity)) {}

    void clear(size_t row) const {
        largest_[row] = counts_[row] = 0;
        std::iota(order_ + row * n_slots_, order_ + (row + 1) * n_slots_, 0);
        for (size_t o = 0; !rows.is_scaled && o < model_.m; ++o)
            largest_[row] = std::max(largest_[row], std::abs(rows[row].measured[o]));
    }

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

    // Whether a measurement is so tiny that, with no noise to divide by, its misses have no squares to compare.
    bool underflows(size_t row) const { return largest_[row] > 0 && largest_[row] < 1e-145; }

    const Fits fits;
    FitBlock rows{};

  private:
    double unit_at(size_t row, size_t fit) const;
    // The square of z for one input, or for all. `is_for_list` also tells apart points that differ much within errors.
    double apart_in(size_t row, size_t fit, const double *x, size_t i, bool is_for_list) const;
    double apart(size_t row, size_t fit, const double *x, bool is_for_list) const;
    bool is_better(size_t row, size_t fit, size_t other) const;
    bool lies_furthest_out(size_t row, size_t rank) const;
    void remove(size_t row, size_t rank) const;

    const FitModel &model_;
    const size_t n_, capacity_, n_slots_, n_asked_;
    uint16_t *const order_, *const counts_;  // a row's unused slots follow the others
    double *const largest_;                  // of a measurement whose noise is unknown
};

inline double Optima::unit_at(size_t row, size_t fit) const {
    if (rows.is_scaled) return 1;
    // Exact fits differ by their rounding.
    const double largest = largest_[row];
    return std::max(fits.tests[fit].score / std::max(fits.tests[fit].dof, 1.0), 1e-24 * largest * largest + 1e-300);
}

inline double Optima::excess(size_t row, size_t rank) const {
    return (fits.tests[at(row, rank)].score - fits.tests[at(row, 0)].score) / unit(row);
}

inline double Optima::apart_in(size_t row, size_t fit, const double *x, size_t i, bool is_for_list) const {
    const double own = fits.x[fit * n_ + i], gap = std::abs(x[i] - own);
    if (gap <= 1e-10 * (std::abs(own) + model_.scale[i])) return 0;
    if (model_.is_categorical(i)) return infinity;
    const double width = rows[row].high[i] - rows[row].low[i];
    const double much = is_for_list ? 0.25 * std::min(model_.scale[i], deviation_per_width * width) : infinity;
    return gap * gap / std::min(much * much, unit_at(row, fit) * fits.variance[fit * n_ + i]);
}

inline double Optima::apart(size_t row, size_t fit, const double *x, bool is_for_list) const {
    double most = 0;
    for (size_t i = 0; i < n_; ++i) most = std::max(most, apart_in(row, fit, x, i, is_for_list));
    return most;
}

inline bool Optima::differs_in(size_t row, size_t rank, size_t i) const {
    return apart_in(row, at(row, 0), fits.x + at(row, rank) * n_, i, false) > 1 + std::max(excess(row, rank), 0.0);
}

inline bool Optima::is_rival(size_t row, size_t rank) const {
    const double more = excess(row, rank);
    return more <= about_as_good &&
           apart(row, at(row, 0), fits.x + at(row, rank) * n_, false) > 1 + std::max(more, 0.0);
}

// Of two that are equal the earlier stays ahead, and one that has converged beats one that is a little cheaper.
inline bool Optima::is_better(size_t row, size_t fit, size_t other) const {
    const double own = fits.tests[fit].score, others = fits.tests[other].score;
    if (!(own < infinity && others < infinity)) return own < others;
    const double gain = (others - own) / unit_at(row, own < others ? fit : other), size = rows.is_scaled ? own : 0;
    if (fits.has_converged(fit) == fits.has_converged(other)) return gain > 1e-6 + 1e-9 * size;
    return gain > (fits.has_converged(fit) ? -1 : 1) * (0.1 + 1e-4 * size);
}

inline bool Optima::add(size_t row, const Fits &found, size_t k) const {
    uint16_t *const order = order_ + row * n_slots_;
    const size_t fit = at(row, count(row));
    fits.copy(fit, found, k);
    if (!count(row)) return ++counts_[row];
    if (!(fits.tests[fit].score < infinity)) return false;

    const bool is_gain = fits.tests[at(row, 0)].score - fits.tests[fit].score > unit_at(row, fit);
    bool is_new = true;
    for (size_t rank = 0; rank < count(row); ++rank) {
        const size_t other = at(row, rank);
        const bool wins = is_better(row, fit, other);
        if (apart(row, wins ? fit : other, fits.x + (wins ? other : fit) * n_, n_asked_ > 1) > 1) continue;
        fits.tests[fit].rough_cost = fits.tests[other].rough_cost =
            std::fmin(fits.tests[fit].rough_cost, fits.tests[other].rough_cost);
        if (!wins) return false;
        remove(row, rank--);
        is_new = false;
    }
    size_t rank = 0;
    while (rank < count(row) && !is_better(row, fit, at(row, rank))) ++rank;
    std::rotate(order + rank, order + count(row), order + count(row) + 1);
    ++counts_[row];
    const bool is_news = is_gain || (is_new && (rank < n_asked_ || is_rival(row, rank)));
    if (count(row) < n_slots_) return is_news;
    size_t least_needed = n_slots_ - 1;
    while (least_needed > n_asked_ && lies_furthest_out(row, least_needed)) --least_needed;
    remove(row, least_needed);
    return is_news;
}

// Its slot goes to the very end, so that the first unused one stays so.
inline void Optima::remove(size_t row, size_t rank) const {
    uint16_t *const order = order_ + row * n_slots_;
    std::rotate(order + rank, order + rank + 1, order + n_slots_);
    --counts_[row];
}

inline bool Optima::lies_furthest_out(size_t row, size_t rank) const {
    if (!is_rival(row, rank)) return false;
    for (size_t i = 0; i < n_; ++i) {
        bool is_least = true, is_most = true;
        for (size_t other = 0; other < count(row); ++other) {
            if (other == rank || excess(row, other) > about_as_good) continue;
            is_least &= fits.x[at(row, rank) * n_ + i] < fits.x[at(row, other) * n_ + i];
            is_most &= fits.x[at(row, rank) * n_ + i] > fits.x[at(row, other) * n_ + i];
        }
        if (is_least || is_most) return true;
    }
    return false;
}

inline bool Optima::knows(size_t row, const double *x, double rough_cost) const {
    for (size_t rank = 0; rank < count(row); ++rank) {
        const size_t fit = at(row, rank);
        if (!fits.has_converged(fit)) continue;
        double &least = fits.tests[fit].rough_cost;
        if (std::isnan(least) && apart(row, fit, x, true) <= 1) least = rough_cost;
        // The rough search bends what is pinned. If the fit then came out far worse, another try may fare better.
        if (fits.tests[fit].chance < very_doubtful_chance && fits.tests[fit].score > 4 * rough_cost) continue;
        // A rough search may stall on the wall of a bowl. One that ends clearly lower has found something else.
        const double more = (rough_cost - least) / unit_at(row, fit);
        if (more >= -0.1 && apart(row, fit, x, n_asked_ > 1) <= 1 + (n_asked_ > 1 ? 0 : std::max(more, 0.0)))
            return true;
    }
    return false;
}

}  // namespace fastinv
