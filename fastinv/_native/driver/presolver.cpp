#include "presolver.hpp"

#include <utility>

#include "rounding.hpp"

namespace fastinv {
namespace {

// Of the size of its terms: how nearly an answer meets an equality, in float32 and in float64.
constexpr double coarse_equality = 1e-6, fine_equality = 1e-10;

// One end of a sum's reach.
struct SumEnd {
    void add(double weight, double x, bool is_held) {
        sum += weight * x, size += std::abs(weight * x), ++n_terms;
        if (!is_held) return;
        has_float32 |= may_be_rounded_float32(x);
        has_float64 |= !may_be_rounded_float32(x) && x != std::floor(x);
    }

    bool is_coarse() const { return has_float32 && !has_float64; }
    double rounding() const { return (n_terms + 1) * DBL_EPSILON * size; }

    double allowed_miss(bool is_equality, double typical_size) const {
        const double typed = rounding() + is_coarse() * FLT_EPSILON * size;
        const double solved = (is_coarse() ? coarse_equality : fine_equality) * std::max(size, typical_size);
        return typed + is_equality * solved;
    }

    double sum = 0, size = 0, n_terms = 0;
    bool has_float32 = false, has_float64 = false;
};

}  // namespace

Presolver::Presolver(const Settings &settings, size_t capacity, Arena &arena)
    : settings_(settings),
      n_(settings.n),
      n_sums_(settings.n_constraints()),
      low_(arena.take<double>(n_sums_ ? capacity * n_ : 0)),
      high_(arena.take<double>(n_sums_ ? capacity * n_ : 0)),
      least_(arena.take<double>(capacity * n_sums_)),
      most_(arena.take<double>(capacity * n_sums_)),
      broken_(arena.take<uint16_t>(n_sums_ ? capacity : 0)) {}

void Presolver::presolve(fastinv_batch &batch, bool rejects) const {
    if (!n_sums_) return;
    const bool has_box = batch.low.values, is_by_row = batch.low.stride || batch.high.stride;
    bool has_changed = false;
    for (size_t row = 0; row < (is_by_row ? batch.n_rows : 1); ++row) {
        std::copy_n(has_box ? row_of(batch.low, row) : settings_.low.data(), n_, low_ + row * n_);
        std::copy_n(has_box ? row_of(batch.high, row) : settings_.high.data(), n_, high_ + row * n_);
        has_changed |= presolve_row(row, rejects);
    }
    if (!is_by_row) std::fill_n(broken_ + 1, batch.n_rows - 1, broken_[0]);
    if (!has_changed) return;
    batch.low = {low_, is_by_row * n_}, batch.high = {high_, is_by_row * n_};
    batch.sum_least = {least_, is_by_row * n_sums_}, batch.sum_most = {most_, is_by_row * n_sums_};
}

void Presolver::name_broken(const fastinv_batch &batch) const {
    for (size_t row = 0; n_sums_ && row < batch.n_rows; ++row) batch.trace[row].broken = broken_[row];
}

bool Presolver::presolve_row(size_t row, bool rejects) const {
    double *const low = low_ + row * n_, *const high = high_ + row * n_;
    double *const least = least_ + row * n_sums_, *const most = most_ + row * n_sums_;
    std::copy_n(settings_.least.data(), n_sums_, least), std::copy_n(settings_.most.data(), n_sums_, most);
    broken_[row] = 0;
    for (size_t i = 0; i < n_; ++i)
        if (!(low[i] <= high[i])) return false;
    bool has_changed = false;
    // Holding inputs for one constraint can take another's room.
    for (bool goes_on = true; std::exchange(goes_on, false);)
        for (size_t k = 0; k < n_sums_; ++k) {
            const Fit fit = least[k] == -infinity && most[k] == infinity ? Fit::loose : compare(k, low, high);
            if (fit == Fit::broken && rejects) {
                low[0] = not_a_number, broken_[row] = uint16_t(std::min<size_t>(k + 1, UINT16_MAX));
                return true;
            }
            if (fit == Fit::loose || fit == Fit::broken) continue;
            hold_at_corner(k, fit == Fit::forcing_up, low, high);
            least[k] = -infinity, most[k] = infinity;
            has_changed = goes_on = true;
        }
    return has_changed;
}

Presolver::Fit Presolver::compare(size_t k, const double *low, const double *high) const {
    SumEnd bottom, top;
    for (size_t i = 0; i < n_; ++i)
        if (const double weight = settings_.matrix[k * n_ + i]) {
            bottom.add(weight, weight > 0 ? low[i] : high[i], low[i] == high[i]);
            top.add(weight, weight > 0 ? high[i] : low[i], low[i] == high[i]);
        }
    const double least = settings_.least[k], most = settings_.most[k], size = settings_.sum_sizes[k];
    const double short_by = least - top.sum, over_by = bottom.sum - most;
    if (std::isfinite(short_by) && short_by >= -top.rounding())
        return short_by <= top.allowed_miss(least == most, size) ? Fit::forcing_up : Fit::broken;
    if (std::isfinite(over_by) && over_by >= -bottom.rounding())
        return over_by <= bottom.allowed_miss(least == most, size) ? Fit::forcing_down : Fit::broken;
    return Fit::loose;
}

void Presolver::hold_at_corner(size_t k, bool is_top, double *low, double *high) const {
    for (size_t i = 0; i < n_; ++i) {
        const double weight = settings_.matrix[k * n_ + i];
        if (!weight) continue;
        const bool is_high = (weight > 0) == is_top;
        double end = is_high ? high[i] : low[i];
        // Bounds hold exactly, so float32 takes the nearest value inside.
        if (settings_.dtype == FASTINV_FLOAT32 && std::abs(end) <= FLT_MAX) {
            float inside = float(end);
            if (inside < low[i] || inside > high[i]) inside = std::nextafter(inside, is_high ? -FLT_MAX : FLT_MAX);
            if (low[i] <= inside && inside <= high[i]) end = inside;
        }
        low[i] = high[i] = end;
    }
}

}  // namespace fastinv
