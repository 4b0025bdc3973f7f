#include "orthants.hpp"

#include <cfloat>

#include "rounding.hpp"
#include "schedule.hpp"

namespace fastinv {

Orthants::Orthants(Call &call, size_t capacity, Arena &arena)
    : call_(call),
      settings_(call.settings),
      n_(settings_.n),
      low_(arena.take<double>(capacity * n_)),
      high_(arena.take<double>(capacity * n_)),
      origins_(arena.take<double>(capacity * n_)),
      costs_(arena.take<double>(capacity)),
      statuses_(arena.take<uint8_t>(capacity)),
      stops_(arena.take<uint8_t>(capacity)),
      cleaned_(settings_, capacity, arena) {}

void Orthants::descend(const fastinv_stage *descent, const fastinv_batch &batch, const Answers &answers) const {
    fastinv_batch part = batch;
    part.low = {low_, n_}, part.high = {high_, n_}, part.near = {origins_, n_}, part.status = statuses_;
    std::copy_n(answers.status, batch.n_rows, statuses_);
    for (size_t round = 0; !call_.has_stopped(); ++round) {
        size_t n_left = 0;
        for (size_t row = 0; row < batch.n_rows; ++row) {
            if (statuses_[row] != FASTINV_SOLVED) continue;
            const bool goes_on = choose_sides(batch, answers, row, round), may = round < tuning::most_orthants;
            if (goes_on && !may) answers.trace[row].stop = FASTINV_MAX_ITER;
            goes_on &&may ? ++n_left : statuses_[row] = FASTINV_APPROXIMATE;
        }
        if (!n_left) return remove_traces(batch, answers);
        call_.run(descent, part);
    }
}

bool Orthants::choose_sides(const fastinv_batch &batch, const Answers &answers, size_t row, size_t round) const {
    const bool is_first = !round;
    const double *const low = batch.low.values ? row_of(batch.low, row) : settings_.low.data();
    const double *const high = batch.high.values ? row_of(batch.high, row) : settings_.high.data();
    const double cost = distance(answers, row, row_of(batch.near, row));
    const bool has_gained = is_first || cost < (1 - tuning::orthant_progress) * costs_[row];
    costs_[row] = cost;
    bool has_turned = false;
    for (size_t i = 0, at = row * n_; i < n_; ++i, ++at) {
        const double x = answers.input(row, i), near = home(batch, row, i);
        const bool has_sides = low[i] < near && near < high[i];
        const bool turns = has_sides && !is_first && is_trace(row, i, x, near);
        const bool rises = turns ? origins_[at] > near : has_sides ? x >= near : near <= low[i];
        low_[at] = has_sides && rises ? near : low[i], high_[at] = has_sides && !rises ? near : high[i];
        origins_[at] = near + (rises ? -1e-12 : 1e-12) * (settings_.scale[i] + std::abs(near));
        has_turned |= turns;
    }
    // A descent that gained nothing only confirms the one before.
    uint8_t &stop = answers.trace[row].stop;
    stops_[row] = stop = !cost ? FASTINV_CONVERGED : has_gained || round == 1 ? stop : stops_[row];
    return cost > 0 && has_gained && (is_first || has_turned);
}

// A descent's last correction is spread over all inputs. Here those that really changed make it alone.
void Orthants::remove_traces(fastinv_batch batch, const Answers &answers) const {
    size_t n_rows = 0;
    for (size_t row = 0; row < batch.n_rows; ++row)
        answers.is_solved(row) && hold_traces(batch, answers, row) ? ++n_rows : low_[row * n_] = not_a_number;
    if (!n_rows) return;
    batch.low = {low_, n_}, batch.high = {high_, n_}, batch.x0 = {origins_, n_};
    batch.x = cleaned_.x, batch.status = cleaned_.status, batch.residual = cleaned_.residual;
    batch.layer = cleaned_.layer, batch.trace = cleaned_.trace, batch.distance = cleaned_.distance;
    Schedule(call_, batch).from_x0();
    for (size_t row = 0; row < batch.n_rows; ++row) {
        if (!cleaned_.is_solved(row)) continue;
        if (distance(cleaned_, row, row_of(batch.near, row)) > (1 + tuning::branch_gap) * costs_[row]) continue;
        std::memcpy(answers.from(row).x, cleaned_.from(row).x, answers.x_bytes);
        answers.residual[row] = cleaned_.residual[row], answers.distance[row] = cleaned_.distance[row];
    }
}

bool Orthants::hold_traces(const fastinv_batch &batch, const Answers &answers, size_t row) const {
    bool has_trace = false;
    for (size_t i = 0, at = row * n_; i < n_; ++i, ++at) {
        const double x = origins_[at] = answers.input(row, i), near = home(batch, row, i);
        if (near < low_[at] || near > high_[at] || !is_trace(row, i, x, near)) continue;
        low_[at] = high_[at] = origins_[at] = near;
        has_trace |= x != near;
    }
    return has_trace;
}

double Orthants::home(const fastinv_batch &batch, size_t row, size_t i) const {
    const double *const low = batch.low.values ? row_of(batch.low, row) : settings_.low.data();
    const double *const high = batch.high.values ? row_of(batch.high, row) : settings_.high.data();
    return as_answer(settings_, row_of(batch.near, row)[i], low[i], high[i]);
}

double Orthants::distance(const Answers &answers, size_t row, const double *near) const {
    double sum = 0;
    for (size_t i = 0; i < n_; ++i)
        sum += std::abs(settings_.move(i, answers.input(row, i), near[i])) * settings_.gains[i];
    return sum;
}

bool Orthants::is_trace(size_t row, size_t i, double x, double near) const {
    const double rounding = settings_.dtype == FASTINV_FLOAT32 ? FLT_EPSILON * std::abs(near) : 0;
    return (std::abs(x - near) - rounding) * settings_.gains[i] <= tuning::trace_share * costs_[row];
}

}  // namespace fastinv
