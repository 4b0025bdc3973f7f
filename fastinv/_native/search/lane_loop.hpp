// The loop that the solver, the descent and the fitter share: evaluate, advance, retire.
//
// Each lane holds one job. A sweep takes every job one step; after it, jobs from the end fill the lanes that came free.
// What a step is belongs to the policy, which has:
//
//   bool begin(first, count, results)    starts one column; true if `results` already holds its first evaluation
//   bool prepare(n_active)               before each sweep; false ends the search
//   Mask advance(first, count, values)   steps one column, and gives each lane a fastinv_stop, or -1 to go on
//   void retire(first, lanes, stops)     takes the answers of these lanes of one column
//   void weigh(first, count, values, adjoints)   only with a GradientEvaluator, which asks for this
#pragma once

#include "model.hpp"

namespace fastinv::FASTINV_ISA {

template <class T, class Evaluation = Evaluator<T>> class LaneLoop {
  public:
    // A job's state is `width` values, which begin with its point.
    LaneLoop(const Model<T> &model, size_t capacity, size_t width, Arena &arena)
        : state(arena, capacity / lanes<T>, width),
          tile_(min(Evaluation::tile_rows(model), capacity)),
          interrupted_(arena.interrupted),
          evaluator_(model, tile_ / lanes<T>, arena),
          stopped_(arena.take<unsigned>(capacity / lanes<T>)) {}

    // Whole tiles, or the columns that `n_jobs` need. No bit depends on it. A larger pool keeps the lanes full for
    // longer, until it falls out of the cache.
    static constexpr size_t pool_jobs = 2048, pool_bytes = 1'000'000;
    static size_t capacity(const Model<T> &model, size_t n_jobs, size_t job_bytes, size_t most_jobs = pool_jobs,
                           size_t most_bytes = pool_bytes) {
        // A pool is checked without a pause. So many products take a few milliseconds, which a time limit can afford.
        constexpr size_t most_products = 100'000'000;
        most_jobs = min(most_jobs, min(most_bytes / job_bytes, most_products / model.body.n_products));
        const size_t tile = Evaluation::tile_rows(model);
        return min(tile * max<size_t>(1, most_jobs / tile), ceil_div(max<size_t>(n_jobs, 1), lanes<T>) * lanes<T>);
    }

    // Returns how many jobs were retired. That is fewer than `n_jobs` only if it was interrupted before they began.
    template <class Policy> size_t run(size_t n_jobs, Policy &policy) {
        size_t n_begun = 0;
        for (size_t n_active = n_jobs; n_active; n_active = refill(n_active)) {
            for (size_t first = 0; first < n_active; first += tile_) {
                const size_t count = min(tile_, n_active - first);
                bool is_evaluated = false;
                if (n_begun < n_jobs && !interrupted_()) {
                    is_evaluated = true;
                    for (size_t at = 0; at < count; at += lanes<T>)
                        is_evaluated &=
                            policy.begin(first + at, min(lanes<T>, count - at), evaluator_.results[at / lanes<T>]);
                    n_begun += count;
                }
                const bool goes_on = !interrupted_() && (first || policy.prepare(n_active));
                if (goes_on && !is_evaluated) evaluate(first, count, policy);
                // A long evaluation gives up half-way.
                if (!goes_on || interrupted_.has_happened()) {
                    abandon(first, min(n_active, n_begun), policy);
                    return n_begun;
                }
                for (size_t at = first; at < first + count; at += lanes<T>) {
                    const size_t used = min(lanes<T>, n_active - at);
                    const Mask<T> stops = policy.advance(at, used, evaluator_.results[(at - first) / lanes<T>]);
                    if ((stopped_[at / lanes<T>] = lane_bits(stops >= 0) & ((1u << used) - 1)))
                        policy.retire(at, stopped_[at / lanes<T>], stops);
                }
            }
        }
        return n_jobs;
    }

    Columns<T> state;
    bool differentiates = true;  // the policy may change this before each sweep

  private:
    template <class Policy> void evaluate(size_t first, size_t count, Policy &policy) {
        const Columns<T> points{state[first / lanes<T>], state.stride};
        if constexpr (std::is_same_v<Evaluation, Evaluator<T>>)
            evaluator_.evaluate(points, count, differentiates);
        else
            evaluator_.evaluate(points, count, [&](size_t at, const Vec<T> *values, Vec<T> *adjoints) {
                policy.weigh(first + at, min(lanes<T>, count - at), values, adjoints);
            });
    }

    // Every job that still runs hands in the best that it has. This sweep has reached `next`.
    template <class Policy> void abandon(size_t next, size_t n_active, Policy &policy) const {
        for (size_t at = 0; at < n_active; at += lanes<T>) {
            const unsigned used = (1u << min(lanes<T>, n_active - at)) - 1;
            policy.retire(at, at < next ? used & ~stopped_[at / lanes<T>] : used, Mask<T>{} + int(FASTINV_TIME_LIMIT));
        }
    }

    // Returns how many jobs still run.
    size_t refill(size_t n_active) {
        const auto has_stopped = [&](size_t k) { return stopped_[k / lanes<T>] >> k % lanes<T> & 1; };
        for (size_t c = 0; c * lanes<T> < n_active; ++c)
            each_lane(stopped_[c], [&](size_t lane) {
                const size_t hole = c * lanes<T> + lane;
                while (n_active > hole && has_stopped(n_active - 1)) --n_active;
                if (n_active <= hole) return;
                --n_active;
                const T *const source = reinterpret_cast<const T *>(state[n_active / lanes<T>]) + n_active % lanes<T>;
                T *const target = reinterpret_cast<T *>(state[c]) + lane;
                for (size_t f = 0, end = state.stride * lanes<T>; f < end; f += lanes<T>) target[f] = source[f];
            });
        return n_active;
    }

    const size_t tile_;
    const Interrupt interrupted_;
    Evaluation evaluator_;
    unsigned *const stopped_;
};

}  // namespace fastinv::FASTINV_ISA
