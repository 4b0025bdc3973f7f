// What a fit says of itself: its errors, which take in the rivals of its optimum, and its verdict.
#pragma once

#include "fit_waves.hpp"

namespace fastinv {

template <class Item, class Value> void fill_row(Item *array, size_t row, size_t width, Value value) {
    if (array) std::fill_n(array + row * width, width, value);
}

inline void blank_fit(const fastinv_answer &answer, size_t n, size_t m, size_t slot, fastinv_verdict verdict,
                      fastinv_stop stop) {
    fill_row(static_cast<double *>(answer.x), slot, n, not_a_number);
    fill_row(answer.x_std, slot, n, not_a_number);
    fill_row(answer.below, slot, n, 0);
    fill_row(answer.above, slot, n, 0);
    fill_row(answer.chi2, slot, 1, not_a_number);
    fill_row(answer.dof, slot, 1, not_a_number);
    fill_row(answer.p_value, slot, 1, not_a_number);
    fill_row(answer.noise, slot, 1, not_a_number);
    fill_row(answer.cost, slot, 1, not_a_number);
    fill_row(answer.on_bound, slot, n, false);
    fill_row(answer.identifiable, slot, n, false);
    fill_row(answer.covariance, slot, n * n, not_a_number);
    fill_row(answer.spikes, slot, m, false);
    fill_row(answer.trace, slot, 1, fastinv_trace{0, FASTINV_BY_NONE, uint8_t(stop), 0});
    answer.status[slot] = verdict;
}

class FitReport {
  public:
    FitReport(const FitModel &model, const FitBlock &rows, const FitWaves &waves, const fastinv_answer &answer)
        : waves(waves),
          answer(answer),
          model_(model),
          n_(model.n),
          m_(model.m),
          rows_(rows),
          optima_(waves.optima),
          fits_(optima_.fits) {}

    // Of a row that has an optimum, into row `target` of the answer. `estimate` is the noise that was estimated, or
    // NaN; errors grow by `scale`.
    void write(size_t row, size_t target, double estimate, double scale) const;

    const FitWaves &waves;
    const fastinv_answer &answer;

  private:
    void write_errors(size_t row, size_t rank, size_t slot, double scale, bool has_rivals) const;
    fastinv_verdict verdict(size_t row, size_t rank, bool is_tested, bool has_rivals) const;

    double low(size_t row, size_t i) const { return rows_[row].low[i]; }
    double high(size_t row, size_t i) const { return rows_[row].high[i]; }
    bool is_held(size_t row, size_t i) const { return low(row, i) == high(row, i) || model_.is_categorical(i); }
    bool is_unseen(size_t fit, size_t i) const { return !(fits_.variance[fit * n_ + i] < infinity); }
    double error(size_t row, size_t fit, size_t i, double scale) const;
    // Of an input in the data or the row's box, whichever is less. Infinite if neither tells.
    double spread(size_t row, size_t i) const;

    const FitModel &model_;
    const size_t n_, m_;
    const FitBlock rows_;
    const Optima &optima_;
    const Fits &fits_;
};

inline void FitReport::write(size_t row, size_t target, double estimate, double scale) const {
    const bool is_cut_short = waves.rows[row].ending != FitWaves::finished, is_tested = std::isnan(estimate);
    bool has_rivals = false;
    for (size_t rank = 1; rank < optima_.count(row); ++rank) has_rivals |= optima_.is_rival(row, rank);

    for (size_t rank = 0, slot = target * model_.n_asked; rank < model_.n_asked; ++rank, ++slot) {
        if (rank >= optima_.count(row)) {
            blank_fit(answer, n_, m_, slot, FASTINV_FIT_NOT_CONVERGED,
                      is_cut_short ? FASTINV_TIME_LIMIT : FASTINV_NO_SEARCH);
            continue;
        }
        const size_t fit = optima_.at(row, rank);
        const Fits::Test &test = fits_.tests[fit];
        std::copy_n(fits_.x + fit * n_, n_, static_cast<double *>(answer.x) + slot * n_);
        write_errors(row, rank, slot, scale, has_rivals && !rank);
        fill_row(answer.spikes, slot, m_, false);
        if (answer.spikes)
            std::copy_n(fits_.spikes + fit * fits_.spike_width, fits_.spike_width, answer.spikes + slot * m_);
        answer.status[slot] = verdict(row, rank, is_tested, has_rivals);
        fill_row(answer.chi2, slot, 1, test.chi2 > 0 ? test.chi2 / (scale * scale) : 0);
        fill_row(answer.cost, slot, 1, fits_.cost[fit] ? fits_.cost[fit] / (scale * scale) : 0);
        fill_row(answer.dof, slot, 1, test.dof);
        fill_row(answer.p_value, slot, 1, is_tested ? test.chance : not_a_number);
        fill_row(answer.noise, slot, 1, estimate);
        const fastinv_trace &own = fits_.trace[fit];
        fill_row(
            answer.trace, slot, 1,
            fastinv_trace{waves.rows[row].steps, own.stage, is_cut_short ? uint8_t(FASTINV_TIME_LIMIT) : own.stop, 0});
    }
}

inline fastinv_verdict FitReport::verdict(size_t row, size_t rank, bool is_tested, bool has_rivals) const {
    const size_t fit = optima_.at(row, rank);
    const bool was_searched = waves.rows[row].ending != FitWaves::lacks_planned_starts;
    if (!(was_searched && fits_.has_converged(fit) && (is_tested || !optima_.underflows(row))))
        return FASTINV_FIT_NOT_CONVERGED;
    if ((is_tested && fits_.tests[fit].chance < poor_chance) || (rank && optima_.excess(row, rank) > about_as_good))
        return FASTINV_FIT_POOR;
    return has_rivals ? FASTINV_FIT_AMBIGUOUS : is_tested ? FASTINV_FIT_GOOD : FASTINV_FIT_UNTESTED;
}

inline void FitReport::write_errors(size_t row, size_t rank, size_t slot, double scale, bool has_rivals) const {
    const size_t fit = optima_.at(row, rank);
    for (size_t i = 0, at = slot * n_; i < n_; ++i, ++at) {
        const double x = fits_.x[fit * n_ + i];
        double own = error(row, fit, i, scale), below = 0, above = 0;
        bool is_agreed = true;
        for (size_t other = 1; has_rivals && other < optima_.count(row); ++other) {
            if (!optima_.is_rival(row, other)) continue;
            const double gap = fits_.x[optima_.at(row, other) * n_ + i] - x;
            own = std::max(own, error(row, optima_.at(row, other), i, scale));
            below = std::max(below, -gap);
            above = std::max(above, gap);
            is_agreed &= !optima_.differs_in(row, other, i);
        }
        const double x_std = own + std::max(below, above) / deviations_for_95;
        fill_row(answer.x_std, at, 1, x_std);
        fill_row(answer.below, at, 1, below);
        fill_row(answer.above, at, 1, above);
        fill_row(answer.identifiable, at, 1, is_agreed && x_std < spread(row, i));
        fill_row(answer.on_bound, at, 1, (x == low(row, i) || x == high(row, i)) && !is_held(row, i));
        for (size_t j = 0; answer.covariance && j < n_; ++j)
            answer.covariance[at * n_ + j] = i == j                               ? x_std * x_std
                                             : is_held(row, i) || is_held(row, j) ? 0
                                             : is_unseen(fit, i) || is_unseen(fit, j)
                                                 ? not_a_number
                                                 : scale * scale * fits_.covariance[(fit * n_ + i) * n_ + j];
    }
}

inline double FitReport::error(size_t row, size_t fit, size_t i, double scale) const {
    return is_held(row, i) ? 0 : is_unseen(fit, i) ? infinity : scale * std::sqrt(fits_.variance[fit * n_ + i]);
}

inline double FitReport::spread(size_t row, size_t i) const {
    const double in_box = is_held(row, i) ? infinity : deviation_per_width * (high(row, i) - low(row, i));
    return model_.units_are_guessed ? in_box : std::min(in_box, model_.scale[i]);
}

}  // namespace fastinv
