#include "optima.hpp"

#include <numeric>

namespace fastinv {

Optima::Optima(Call &call, const Noise &noise, size_t capacity, Arena &arena)
    : Part(call),
      fits(call, noise, slots_for(call) * capacity, arena),
      capacity_(capacity),
      n_slots_(slots_for(call)),
      n_asked_(call.answers_per_row()),
      order_(arena.take<uint16_t>(capacity * n_slots_)),
      counts_(arena.take<uint16_t>(capacity)) {}

void Optima::clear(const Problem &problem, bool is_scaled) {
    problem_ = &problem;
    is_scaled_ = is_scaled;
    std::fill_n(counts_, problem.n_rows, 0);
    for (size_t row = 0; row < problem.n_rows; ++row)
        std::iota(order_ + row * n_slots_, order_ + (row + 1) * n_slots_, 0);
}

double Optima::unit_at(size_t row, size_t fit) const {
    if (is_scaled_) return 1;
    // Exact fits differ by their rounding.
    const double *const measured = reinterpret_cast<const double *>(problem_->target(row));
    double largest = 0;
    for (size_t o = 0; o < m_; ++o) largest = std::max(largest, std::abs(measured[o]));
    return std::max(fits.tests[fit].score / std::max(fits.tests[fit].dof, 1.0), 1e-24 * largest * largest + 1e-300);
}

double Optima::excess(size_t row, size_t rank) const {
    return (fits.tests[at(row, rank)].score - fits.tests[at(row, 0)].score) / unit(row);
}

double Optima::apart_in(size_t row, size_t fit, const double *x, size_t i, bool is_for_list) const {
    const double own = fits.x[fit * n_ + i], gap = std::abs(x[i] - own);
    if (gap <= 1e-10 * (std::abs(own) + settings_.scale[i])) return 0;
    if (settings_.is_categorical(i)) return infinity;
    const double width = row_of(problem_->high, row)[i] - row_of(problem_->low, row)[i];
    const double much = is_for_list ? 0.25 * std::min(settings_.scale[i], deviation_per_width * width) : infinity;
    return gap * gap / std::min(much * much, unit_at(row, fit) * fits.variance[fit * n_ + i]);
}

double Optima::apart(size_t row, size_t fit, const double *x, bool is_for_list) const {
    double most = 0;
    for (size_t i = 0; i < n_; ++i) most = std::max(most, apart_in(row, fit, x, i, is_for_list));
    return most;
}

bool Optima::differs_in(size_t row, size_t rank, size_t i) const {
    return apart_in(row, at(row, 0), fits.x + at(row, rank) * n_, i, false) > 1 + std::max(excess(row, rank), 0.0);
}

bool Optima::is_rival(size_t row, size_t rank) const {
    const double more = excess(row, rank);
    return more <= about_as_good &&
           apart(row, at(row, 0), fits.x + at(row, rank) * n_, false) > 1 + std::max(more, 0.0);
}

// Of two that are equal the earlier stays ahead, and one that has converged beats one that is a little cheaper.
bool Optima::is_better(size_t row, size_t fit, size_t other) const {
    const double own = fits.tests[fit].score, others = fits.tests[other].score;
    if (!(own < infinity && others < infinity)) return own < others;
    const double gain = (others - own) / unit_at(row, own < others ? fit : other), size = is_scaled_ ? own : 0;
    if (fits.has_converged(fit) == fits.has_converged(other)) return gain > 1e-6 + 1e-9 * size;
    return gain > (fits.has_converged(fit) ? -1 : 1) * (0.1 + 1e-4 * size);
}

bool Optima::add(size_t row, const Fits &found, size_t k) const {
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
void Optima::remove(size_t row, size_t rank) const {
    uint16_t *const order = order_ + row * n_slots_;
    std::rotate(order + rank, order + rank + 1, order + n_slots_);
    --counts_[row];
}

bool Optima::lies_furthest_out(size_t row, size_t rank) const {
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

bool Optima::knows(size_t row, const double *x, double rough_cost) const {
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
