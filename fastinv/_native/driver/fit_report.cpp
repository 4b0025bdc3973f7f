#include "fit_report.hpp"

#include "posteriors.hpp"

namespace fastinv {
namespace {

template <class Item, class Value> void fill_row(Item *array, size_t row, size_t width, Value value) {
    if (array) std::fill_n(array + row * width, width, value);
}

// For a row that no fit has reached: x0 within the bounds, and the fixed inputs.
void write_start(const Call &call, size_t target) {
    const fastinv_request &request = call.request;
    const Settings &settings = call.settings;
    double *const x = static_cast<double *>(call.job.answer.x) + target * call.answers_per_row() * settings.n;
    const double *const low = row_or(request.low, target, settings.low);
    const double *const high = row_or(request.high, target, settings.high);
    for (size_t i = 0; request.x0.values && i < settings.n; ++i)
        x[i] = std::min(std::max(row_of(request.x0, target)[i], low[i]), high[i]);
    call.write_fixed_inputs(target, x);
}

void blank_slot(const Call &call, size_t slot, fastinv_verdict verdict, fastinv_stop stop) {
    const fastinv_answer &answer = call.job.answer;
    const size_t n = call.settings.n;
    for (double *array : {static_cast<double *>(answer.x), answer.x_std}) fill_row(array, slot, n, not_a_number);
    for (double *array : {answer.below, answer.above}) fill_row(array, slot, n, 0);
    for (double *array : {answer.chi2, answer.dof, answer.p_value, answer.noise, answer.cost})
        fill_row(array, slot, 1, not_a_number);
    for (uint8_t *array : {answer.on_bound, answer.identifiable}) fill_row(array, slot, n, false);
    fill_row(answer.covariance, slot, n * n, not_a_number);
    fill_row(answer.spikes, slot, call.settings.m, false);
    fill_row(answer.trace, slot, 1, fastinv_trace{0, FASTINV_BY_NONE, uint8_t(stop), 0});
    answer.status[slot] = verdict;
}

}  // namespace

void FitReport::write_blank(const Call &call, size_t target, fastinv_verdict verdict, fastinv_stop stop) {
    for (size_t k = 0, count = call.answers_per_row(); k < count; ++k)
        blank_slot(call, target * count + k, verdict, stop);
    if (call.request.task == FASTINV_POSTERIOR) Posteriors::write_blank(call, target);
    if (stop == FASTINV_TIME_LIMIT) write_start(call, target);
}

void FitReport::mark_rows(const Call &call) {
    for (size_t row = 0; row < call.request.n_rows; ++row)
        write_blank(call, row, FASTINV_FIT_NOT_CONVERGED, FASTINV_TIME_LIMIT);
}

void FitReport::write(size_t row, size_t target, double estimate, double scale) const {
    const fastinv_answer &answer = call_.job.answer;
    const bool is_cut_short = search_.ending(row) != FitSearch::finished, is_tested = std::isnan(estimate);
    // Only the categories' levels can leave a row with nothing to fit.
    if (!optima_.count(row) && !is_cut_short) return write_blank(call_, target, FASTINV_FIT_INVALID, FASTINV_NO_SEARCH);
    if (!optima_.count(row) || (is_cut_short && std::isnan(fits_.x[optima_.at(row, 0) * n_])))
        return write_blank(call_, target, FASTINV_FIT_NOT_CONVERGED, FASTINV_TIME_LIMIT);
    bool has_rivals = false;
    for (size_t rank = 1; rank < optima_.count(row); ++rank) has_rivals |= optima_.is_rival(row, rank);

    for (size_t rank = 0, slot = target * call_.answers_per_row(); rank < call_.answers_per_row(); ++rank, ++slot) {
        if (rank >= optima_.count(row)) {
            blank_slot(call_, slot, FASTINV_FIT_NOT_CONVERGED, is_cut_short ? FASTINV_TIME_LIMIT : FASTINV_NO_SEARCH);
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
            fastinv_trace{search_.steps(row), own.stage, is_cut_short ? uint8_t(FASTINV_TIME_LIMIT) : own.stop, 0});
    }
}

fastinv_verdict FitReport::verdict(size_t row, size_t rank, bool is_tested, bool has_rivals) const {
    const size_t fit = optima_.at(row, rank);
    const bool was_searched = search_.ending(row) != FitSearch::lacks_planned_starts;
    if (!(was_searched && fits_.has_converged(fit) && (is_tested || !underflows(row))))
        return FASTINV_FIT_NOT_CONVERGED;
    if ((is_tested && fits_.tests[fit].chance < poor_chance) || (rank && optima_.excess(row, rank) > about_as_good))
        return FASTINV_FIT_POOR;
    return has_rivals ? FASTINV_FIT_AMBIGUOUS : is_tested ? FASTINV_FIT_GOOD : FASTINV_FIT_UNTESTED;
}

void FitReport::write_errors(size_t row, size_t rank, size_t slot, double scale, bool has_rivals) const {
    const fastinv_answer &answer = call_.job.answer;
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

double FitReport::error(size_t row, size_t fit, size_t i, double scale) const {
    return is_held(row, i) ? 0 : is_unseen(fit, i) ? infinity : scale * std::sqrt(fits_.variance[fit * n_ + i]);
}

double FitReport::spread(size_t row, size_t i) const {
    const double in_box = is_held(row, i) ? infinity : deviation_per_width * (high(row, i) - low(row, i));
    return noise_.units_are_guessed ? in_box : std::min(in_box, settings_.scale[i]);
}

bool FitReport::underflows(size_t row) const {
    const double *const measured = reinterpret_cast<const double *>(problem_.target(row));
    double largest = 0;
    for (size_t o = 0; o < m_; ++o) largest = std::max(largest, std::abs(measured[o]));
    return largest > 0 && largest < 1e-145;
}

}  // namespace fastinv
