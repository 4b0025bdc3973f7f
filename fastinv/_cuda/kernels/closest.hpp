// The closest point of a row that the solver has missed. Each item is one descent, by the core's `ClosestIteration`.
//
// Rough descents run side by side, in heats: `place_starts` gives each its start among the `candidates`, the descent
// leaves its end there, and `pick_closest` moves the best of them to the row's x. A last descent, which has no
// candidates, goes on from x and decides who gets the row next.

#include "../../_native/search/closest_iteration.hpp"
#include "../../_native/search/random_start.hpp"
#include "aims.hpp"
#include "search.hpp"

namespace fastinv::cuda {

struct Closest : Search {
    T aim_low[M], aim_high[M], slack[M];
    RootState<T>::Progress progress;

    FASTINV_INLINE Next begin(const Job &job, long row) {
        const unsigned slot = item % unsigned(job.n_listed);
        if (job.candidates && is_settled(job, slot)) return Next::row;
        Head<T>::Aim aims[M];
        if (!load_box(job, row) || !find_aims(job, row, aims, true, T(job.dead_zone))) return Next::row;
        FASTINV_OUTPUTS(o) {
            aim_low[o] = aims[o].low;
            aim_high[o] = aims[o].high;
            slack[o] = aims[o].slack;
        }
        const long left = max(job.most_steps - long(job.trace[row].steps), 0l);
        progress = {0, T(min(job.max_iter, left / (job.n_items / job.n_listed))), T(job.radius)};
        Iteration::rival(memory_) = job.candidates ? job.rivals[slot] : T(infinity);
        const T *const start = job.candidates ? job.candidates + long(item) * N : job.x + row * N;
        return start_at(job, [&](int i) { return start[i]; });
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        apply_heads(true);
        T pieces[Iteration::scratch_width(N)];
        Arena arena{pieces};
        const Model model{job.output_weights};
        const Iteration iteration(model, job.precision, job.patience, job.has_box_units, arena);
        // The compiler decides this. A wrong width then leaves rows to the CPU, and overwrites nothing.
        if (arena.taken != sizeof pieces) return Next::row;
        const int stop = iteration(*this, true, values, jacobian, memory_);
        if (stop < 0) return Next::pass;
        if (!job.candidates) return conclude(job, row, stop);
        job.steps[item] = uint32_t(progress.steps);
        job.costs[item] = stop == Stop::ROUNDING ? 0 : progress.best_cost;
        store_best(job, row, job.candidates + long(item) * N);
        return Next::row;
    }

    // Whether the row needs no further starts.
    static FASTINV_INLINE bool is_settled(const Job &job, long slot) {
        return job.rivals[slot] == 0 || job.n_agreed[slot] >= job.quorum;
    }

  private:
    struct Model {
        static constexpr size_t m = M, n = N;
        const T *weights;
    };
    using Iteration = ClosestIteration<T, Model>;
    static_assert(n_sharers == 1 && Iteration::suits(M, N));

    // A row that misses by no more than rounding may explain goes to the judge, and stays open if that refuses it. So
    // does one whose squares are so small that another point may lie within tol, which bounds only the largest miss.
    // A descent with a dead zone looks for that point, and leaves x alone if there is none.
    FASTINV_INLINE Next conclude(const Job &job, long row, int stop) {
        if (!is_finite(progress.best_cost)) return Next::row;
        bool is_near = true;
        T room = 0;
        FASTINV_OUTPUTS(o) {
            const T value = Iteration::best_values(memory_)[o], weighed = slack[o] * job.output_weights[o];
            is_near &= abs(value - clip(value, aim_low[o], aim_high[o])) <= slack[o] + job.rounding[o];
            room += is_finite(weighed) ? weighed * weighed : 0;
        }
        const uint32_t steps = job.trace[row].steps + uint32_t(progress.steps);
        job.trace[row].steps = steps;
        if (is_near || !job.dead_zone) {
            store_best(job, row);
            job.trace[row] = {steps, Stage::SOLVER, uint8_t(stop), 0};
        }
        // An aim's slack is a little less than its tol.
        job.status[row] = is_near || (!job.dead_zone && progress.best_cost <= 2 * room) ? handed_in : missed;
        return Next::row;
    }

    T memory_[Iteration::width(M, N)];
};

// The plan's starts on the boundary, as in search/boundary_starts.hpp: each group offers its nearest entry.
class BoundaryOffers {
  public:
    FASTINV_INLINE void find(const Job &job, long row) {
        Head<T>::Aim aims[M];
        find_aims(job, row, aims, true);
        for (int group = 0; group < n_groups; ++group) {
            T least = infinity;
            int nearest = 0;
            for (int k = 0; k < job.group_size; ++k) {
                T squares = 0;
                FASTINV_OUTPUTS(o) {
                    const T value = job.boundary_values[(k * M + o) * n_groups + group];
                    const T miss = (value - clip(value, aims[o].low, aims[o].high)) * job.output_weights[o];
                    squares = fma(miss, miss, squares);
                }
                nearest = squares < least ? k : nearest;
                least = min(squares, least);
            }
            squares_[group] = least;
            entries_[group] = nearest * n_groups + group;
        }
    }

    // The nearest that has not been taken.
    FASTINV_INLINE int take() {
        int nearest = 0;
        for (int group = 1; group < n_groups; ++group) nearest = squares_[group] < squares_[nearest] ? group : nearest;
        squares_[nearest] = infinity;
        return entries_[nearest];
    }

  private:
    T squares_[n_groups];
    int entries_[n_groups];
};

template <class Visit> FASTINV_INLINE void each_unsettled(const Job &job, Visit visit) {
    each_item(job.n_listed, [&](long slot) {
        if (!Closest::is_settled(job, slot)) visit(slot, job.row_of(slot));
    });
}

// The first turns go on from the solver's first attempt, and from the best of its later ones. Then come `n_on_boundary`
// of the plan's starts, and the others are random.
FASTINV_KERNEL place_starts(const Job job) {
    each_unsettled(job, [&](long slot, long row) {
        const long first_random = n_resumed + job.n_on_boundary;
        BoundaryOffers offers;
        if (job.n_on_boundary && job.first_turn < first_random) {
            offers.find(job, row);
            for (long turn = n_resumed; turn < job.first_turn; ++turn) offers.take();
        }
        for (long item = slot, turn = job.first_turn; item < job.n_items; item += job.n_listed, ++turn) {
            job.costs[item] = infinity;
            job.steps[item] = 0;
            T *const start = job.candidates + item * N;
            if (turn < n_resumed) {
                copy((turn && is_finite(job.nearest_costs[row]) ? job.nearest : job.x) + row * N, N, start);
                continue;
            }
            const T *const entry = turn < first_random ? job.boundary_points + offers.take() * N : nullptr;
            for (int i = 0; i < N; ++i) {
                const auto end = [&](const Matrix &ends) { return inner_input(job, ends(row, i), i); };
                const double drawn = entry ? entry[i]
                                           : random_start(job.seed, turn - first_random, i, end(job.low), end(job.high),
                                                          job.has_box_units);
                start[i] = fma(drawn, job.input_scale[i], job.input_offset[i]);
            }
        }
    });
}

FASTINV_KERNEL pick_closest(const Job job) {
    each_unsettled(job, [&](long slot, long row) {
        for (long item = slot; item < job.n_items; item += job.n_listed) {
            const T gain = 1 - job.costs[item] / job.rivals[slot], same = job.same_distance;
            job.n_agreed[slot] = gain > same ? 1 : job.n_agreed[slot] + (gain > -same);
            job.trace[row].steps += job.steps[item];
            if (!(job.costs[item] < job.rivals[slot])) continue;
            job.rivals[slot] = job.costs[item];
            copy(job.candidates + item * N, N, job.x + row * N);
            job.residual[row] = not_a_number;
        }
    });
}

}  // namespace fastinv::cuda
