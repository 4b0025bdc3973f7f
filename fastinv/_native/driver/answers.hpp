// The answers of some rows, while they are still being compared with others.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "call.hpp"

namespace fastinv {

struct Answers {
    Answers(const Settings &settings, size_t capacity, Arena &arena, bool has_x = true)
        : n(settings.n),
          x_bytes(n * settings.item_size()),
          x(arena.take<char>(has_x * capacity * x_bytes)),
          status(arena.take<uint8_t>(capacity)),
          is_cut_short(arena.take<uint8_t>(capacity)),
          residual(arena.take<double>(capacity)),
          distance(arena.take<double>(capacity)),
          cost(arena.take<double>(capacity)),
          bound(arena.take<double>(settings.has_gap() * capacity)),
          trace(arena.take<fastinv_trace>(capacity)),
          layer(arena.take<int16_t>(capacity)) {}

    Answers from(size_t first) const {
        Answers rest = *this;
        rest.x += first * x_bytes;
        rest.status += first;
        rest.is_cut_short += first;
        rest.residual += first;
        rest.distance += first;
        rest.cost += first;
        rest.bound += first;
        rest.trace += first;
        rest.layer += first;
        return rest;
    }

    // The caller's arrays from row `first` on, and these where the caller has none.
    Answers of_caller(const fastinv_job &job, size_t first) const {
        Answers own = *this;
        const auto prefer = [=](auto *given, auto *&array) { array = given ? given + first : array; };
        own.x = static_cast<char *>(job.answer.x) + first * x_bytes;
        own.status = job.answer.status + first;
        prefer(job.answer.residual, own.residual);
        prefer(job.answer.cost, own.cost);
        prefer(job.answer.bound, own.bound);
        prefer(job.answer.trace, own.trace);
        prefer(job.layer, own.layer);
        prefer(job.distance, own.distance);
        return own;
    }

    // Has the stages write their answers to `batch` here.
    void receive(fastinv_batch &batch) const {
        batch.x = x;
        batch.status = status;
        batch.residual = residual;
        batch.layer = layer;
        batch.trace = trace;
        batch.distance = distance;
    }

    bool is_float32() const { return x_bytes < n * sizeof(double); }
    bool is_solved(size_t row) const { return status[row] == FASTINV_SOLVED; }
    // Whether it has a closest point.
    bool is_missed(size_t row) const {
        return (status[row] == FASTINV_APPROXIMATE || status[row] == FASTINV_UNREACHABLE) && distance[row] < infinity;
    }
    // Only for float64.
    double *point(size_t row) const { return reinterpret_cast<double *>(x) + row * n; }
    double input(size_t row, size_t i) const {
        return is_float32() ? reinterpret_cast<const float *>(x)[row * n + i] : point(row)[i];
    }

    // Writes a row's point in float64, and returns where.
    double *read(size_t row, double *inputs) const {
        is_float32() ? std::copy_n(reinterpret_cast<const float *>(x) + row * n, n, inputs)
                     : std::copy_n(point(row), n, inputs);
        return inputs;
    }

    void copy(size_t row, const Answers &other, size_t source) const {
        std::memcpy(x + row * x_bytes, other.x + source * x_bytes, x_bytes);
        status[row] = other.status[source];
        is_cut_short[row] = other.is_cut_short[source];
        residual[row] = other.residual[source];
        distance[row] = other.distance[source];
        cost[row] = other.cost[source];
        trace[row] = other.trace[source];
        layer[row] = other.layer[source];
    }

    void clear(size_t row, fastinv_stop stop) const {
        if (is_float32())
            std::fill_n(reinterpret_cast<float *>(x) + row * n, n, float(not_a_number));
        else
            std::fill_n(point(row), n, not_a_number);
        status[row] = FASTINV_APPROXIMATE;
        residual[row] = cost[row] = not_a_number;
        distance[row] = infinity;
        trace[row] = {0, FASTINV_BY_NONE, uint8_t(stop), 0};
        layer[row] = -1;
    }

    void mark_unsolved(size_t row, fastinv_stop stop) const {
        status[row] = FASTINV_APPROXIMATE;
        trace[row].stop = stop;
    }

    void copy_verdict(size_t row, const Answers &other, size_t source) const {
        status[row] = other.status[source];
        trace[row] = other.trace[source];
    }

    // Fills a row's `count` places. Only the first has a point; the others share a verdict that is not "solved".
    void hold_only(size_t count, const Answers &other, size_t source) const {
        copy(0, other, source);
        for (size_t k = 1; k < count; ++k) {
            clear(k, FASTINV_STALLED);
            is_cut_short[k] = is_cut_short[0];
            if (!is_solved(0)) copy_verdict(k, *this, 0);
        }
    }

    bool is_beaten_by(size_t row, const Answers &other, size_t source) const {
        return other.is_solved(source) &&
               (!is_solved(row) || other.cost[source] < cost[row] - 1e-9 * std::abs(cost[row]));
    }

    // The row pays for the other answer's steps, and lacks any effort that it lacked.
    void charge(size_t row, const Answers &other, size_t source) const {
        trace[row].steps += other.trace[source].steps;
        is_cut_short[row] |= other.is_cut_short[source];
    }

    // Takes the other answer, and keeps what the row was charged.
    void adopt(size_t row, const Answers &other, size_t source) const {
        const uint32_t steps = trace[row].steps;
        const bool lacks_effort = is_cut_short[row];
        copy(row, other, source);
        trace[row].steps = steps;
        is_cut_short[row] = lacks_effort;
    }

    // Takes the other answer if it is allowed, solved and cheaper. The row pays for it in any case.
    void improve(size_t row, const Answers &other, size_t source, bool is_allowed = true) const {
        charge(row, other, source);
        if (is_allowed && is_beaten_by(row, other, source)) adopt(row, other, source);
    }

    size_t n, x_bytes;
    char *x;
    uint8_t *status;
    uint8_t *is_cut_short;  // more effort could change the answer
    double *residual, *distance;
    double *cost;   // signed so that less is better; zero where there is none
    double *bound;  // signed alike, and only with a gap. It is the row's, so copying an answer leaves it.
    fastinv_trace *trace;
    int16_t *layer;
};

}  // namespace fastinv
