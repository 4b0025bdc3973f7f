// The bounded solver. Each item is one attempt on one row, by the core's `RootIteration`.
//
// Turn 0 starts from x0 or the table. Like the CPU's first attempt, it hands in a step that should land within tol
// unseen, and turn 1 goes on from there if the judge refused that. Later turns start from the table.
// A launch runs several of those turns side by side. `pick` then takes the first that succeeded, as if they had run in
// order, so an attempt may stop once an earlier one has won.

#include "../../_native/search/root_iteration.hpp"
#include "aims.hpp"
#include "damped_step.hpp"
#include "search.hpp"

namespace fastinv::cuda {

struct Solver : Search {
    T aim_low[M], aim_high[M], slack[M];
    RootState<T>::Progress progress;

    FASTINV_INLINE bool is_admissible() const { return true; }

    FASTINV_INLINE Next begin(const Job &job, long row) {
        const int turn = turn_of(job);
        if (turn == 0) {
            job.residual[row] = not_a_number;
            job.trace[row] = {0, Stage::SOLVER, Stop::STALLED, 0};
        }
        if (is_beaten(job) || (turn == 1 && job.trace[row].stop != Stop::ROUNDING)) return Next::row;
        Head<T>::Aim aims[M];
        if (!load_box(job, row) || !find_aims(job, row, aims)) {
            job.status[row] = given_up;
            return Next::row;
        }
        FASTINV_OUTPUTS(o) {
            aim_low[o] = aims[o].low;
            aim_high[o] = aims[o].high;
            slack[o] = aims[o].slack;
            values[o] = clip(job.typical_outputs[o], aim_low[o], aim_high[o]);
        }
        progress = {0, T(job.max_iter), T(turn < 2 ? 2 : job.radius)};
        if (turn == 1) return start_at(job, [&](int i) { return job.x[row * N + i]; });
        find_nearest(job, values);
        attempt = 0;
        return turn ? start_from_table(job, turn - 2) : start(job, row);
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        const bool is_used = (n_sharers == 1 || !is_idle) && !is_beaten(job);
        if (!any(is_used)) return Next::row;
        apply_heads(false);
        const bool is_first = job.first_turn == 0;
        RootRules<T> rules{uint32_t(job.patience)};
        rules.predicts = is_first;
        rules.suit(M, N, is_first && !job.inputs.data);
        const Model model{job.output_weights};
        const Unpolled poll;
        T residual[M], unit[Own];
        const int stop = RootIteration(model, rules, step_, poll, residual, unit)(*this, is_used, values, jacobian);
        if (!is_used) return Next::row;
        if (stop < 0) return Next::pass;

        if (is_first) {
            store_best(job, row);
            job.status[row] = handed_in;
            job.trace[row] = {uint32_t(progress.steps), Stage::SOLVER, uint8_t(stop), 0};
            return Next::row;
        }
        job.steps[item] = uint32_t(progress.steps);
        job.costs[item] = progress.best_cost;
        if (stop == Stop::ROUNDING || job.nearest) store_best(job, row, job.candidates + item * N);
        if (stop == Stop::ROUNDING) atomicMin(job.winners + item % unsigned(job.n_listed), turn_of(job));
        return Next::row;
    }

  private:
    struct Model {
        static constexpr size_t m = M, n = Own;
        const T *weights;
    };

    struct Unpolled {
        FASTINV_INLINE bool operator()(size_t) const { return false; }
        FASTINV_INLINE bool has_happened() const { return false; }
    };

    FASTINV_INLINE unsigned turn_of(const Job &job) const {
        return job.first_turn ? job.first_turn + item / unsigned(job.n_listed) : 0;
    }

    FASTINV_INLINE bool is_beaten(const Job &job) const {
        const volatile unsigned *const winners = job.winners;
        return job.first_turn && any_sharer(winners[item % unsigned(job.n_listed)] < turn_of(job));
    }

    DampedStep<M> step_;
};

// After a launch of later turns, for each listed row. One that came nowhere near its target gets no more of them.
FASTINV_KERNEL pick(const Job job) {
    each_item(job.n_listed, [&](long slot) {
        const long row = job.row_of(slot), winner = slot + (job.winners[slot] - job.first_turn) * job.n_listed;
        uint32_t steps = job.trace[row].steps;
        T least = infinity;
        for (long item = slot; item <= min(winner, job.n_items - 1); item += job.n_listed) {
            steps += job.steps[item];
            least = min(job.costs[item], least);
            if (!job.nearest || !(job.costs[item] < job.nearest_costs[row])) continue;
            job.nearest_costs[row] = job.costs[item];
            for (int i = 0; i < N; ++i) job.nearest[row * N + i] = job.candidates[item * N + i];
        }
        job.trace[row].steps = steps;
        if (winner >= job.n_items) {
            if (least > job.restart_threshold) job.status[row] = given_up;
            return;
        }
        for (int i = 0; i < N; ++i) job.x[row * N + i] = job.candidates[winner * N + i];
        job.status[row] = handed_in;
    });
}

}  // namespace fastinv::cuda
