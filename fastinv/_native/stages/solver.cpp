// The solver: a multistart of the root iteration, within each row's box.
//
// A round gives each open row of a block one or more attempts, and runs them all to their end. A row's attempts are
// then handed in by their number, up to the first that solves it, so it cannot matter how many ran at once.
#include "../search/boundary_starts.hpp"
#include "../search/closest_iteration.hpp"
#include "../search/starts.hpp"
#include "attempts.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

// With few rows left, attempts run ahead to fill so many columns. More keep lanes busy, but are more often wasted.
constexpr size_t columns_ahead = 32;
// The starts that are ranked for one row, and for a block. Past the first, starts are random. The second bounds memory.
constexpr size_t most_ranked = 512, ranked_at_once = 1 << 17;
// Descents run in heats of so many, and each has to beat the best of the earlier heats. More fill a lone row's lanes.
constexpr uint32_t heat = 4;
// Two attempts agree if their squared distances differ by at most this share. Less makes a quorum surer, and slower.
constexpr double same_distance = 4e-3;

template <class T> class SolverRun : public Attempts<T, SolverRun<T>> {
    using V = Vec<T>;
    using Base = Attempts<T, SolverRun>;
    using Closest = ClosestIteration<T, Model<T>>;
    using Base::model_, Base::search_, Base::rows_, Base::n_, Base::capacity_, Base::candidates_, Base::rules_;

  public:
    SolverRun(const SearchPlan<T> &plan, const fastinv_batch &batch, Arena &arena)
        : Base(plan, batch, max(batch.n_rows, min(batch.n_rows * batch.search->n_attempts, jobs_ahead)),
               precision_of(plan, batch) ? Closest::width(plan.model.m, plan.model.n) : 0, arena),
          precision_(precision_of(plan, batch)),
          table_(static_cast<const StartTable<T> *>(search_.table)),
          n_ranked_(ranks_starts() ? min<size_t>(search_.n_attempts, most_ranked) : 0),
          step_(model_.m, n_, arena),
          closest_(model_, precision_, search_.patience, rows_.have_own_boxes && model_.units_are_guessed, arena),
          ranker_(model_, n_ranked_ ? table_ : nullptr, n_ranked_, arena),
          boundary_(model_, search_.boundary, arena),
          open_(arena.take<Job>(capacity_)),
          jobs_(arena.take<Job>(capacity_)),
          ranked_(arena.take<uint32_t>(min(capacity_ * n_ranked_, ranked_at_once))),
          n_agreed_(arena.take<uint32_t>(capacity_)) {
        rules_.predicts = Mask<T>{} - bool(search_.predicts);
        rules_.suit(model_.m, n_, search_.start == FASTINV_FROM_NEAREST);
        rules_.has_box_units = rows_.have_own_boxes && model_.units_are_guessed;
    }

    void run() {
        this->load_goals_box();
        const size_t most_open = n_ranked_ ? min(capacity_, ranked_at_once / n_ranked_) : capacity_;
        for (size_t row = 0; row < rows_.batch.n_rows && !rows_.interrupted();) {
            uint32_t n_open = 0;
            for (; (row = next_unsolved(row)) < rows_.batch.n_rows && n_open < most_open; ++row) {
                if (!rows_.suits(search_, row)) continue;
                open_[n_open] = {row, 0, n_open, 0, FASTINV_STALLED, infinity};
                ++n_open;
            }
            solve_block(n_open);
        }
    }

    bool begin(size_t first, size_t count, V *results) {
        const Job *const jobs = jobs_ + first;
        const RootState<T> state = this->load_jobs(first, jobs, count);
        if (precision_) {
            const double per_tol = model_.weights[0] * rows_.goal.inner_tol[0];
            closest_.rival(this->extra(first)) =
                fill_lanes<T>(count, [&](size_t lane) { return jobs[lane].rival * per_tol * per_tol; });
        }
        if (ranks_starts()) return start_from_ranked(jobs, count, state, results);
        if (search_.start == FASTINV_FROM_NEAREST) {
            uint32_t entries[lanes<T>];
            model_.typical_point(state.aim_low, state.aim_high, results);
            table_->nearest(results, entries);
            return this->start_from(*table_, entries, state, results);
        }
        if (resumes())
            state.progress.most_steps = fill_lanes<T>(count, [&](size_t lane) {
                const uint32_t taken = min(search_.most_steps, rows_.batch.trace[jobs[lane].row].steps);
                return min(search_.max_iter, search_.most_steps - taken);
            });
        for (size_t i = 0; i < n_; ++i)
            state.point[i] = fill_lanes<T>(count, [&](size_t lane) {
                if (search_.start == FASTINV_FROM_ANYWHERE) return draw(state, lane, jobs[lane].attempt, i);
                const double given = resumes() ? rows_.x(jobs[lane].row, i) : rows_.x0(jobs[lane].row, i);
                const T start = clamp<T>(model_.standard(given, i), state.low[i][lane], state.high[i][lane]);
                return __builtin_isfinite(start) ? start : draw(state, lane, 0, i);
            });
        this->clip_start(state);
        return false;
    }

    Mask<T> advance(size_t first, size_t count, V *values) {
        const RootState<T> state = this->column(first);
        if (precision_) return closest_(state, first_lanes<T>(count), values, values + model_.m, this->extra(first));
        return this->iterate(state, count, values, step_);
    }

    void retire(size_t first, unsigned stopped, Mask<T> stops) {
        const RootState<T> state = this->column(first);
        this->note_answers(state);
        each_lane(stopped, [&](size_t lane) {
            const size_t job = size_t(int(state.progress.job[lane]));
            jobs_[job].steps = uint32_t(state.progress.steps[lane]);
            jobs_[job].stop = fastinv_stop(stops[lane]);
            this->write_candidate(state, lane, jobs_[job].row, job);
        });
    }

  private:
    struct Job {
        size_t row;
        uint32_t attempt, place;  // place: the row's, in the block
        uint32_t steps;
        fastinv_stop stop;
        double rival;  // the distance to beat
    };

    static constexpr size_t jobs_ahead = columns_ahead * lanes<T>;

    static double precision_of(const SearchPlan<T> &plan, const fastinv_batch &batch) {
        return Closest::suits(plan.model.m, plan.model.n) ? batch.search->precision : 0;
    }

    bool resumes() const { return sets_out_from_best(search_); }

    bool ranks_starts() const { return search_.start == FASTINV_FROM_RANKED || search_.start == FASTINV_FROM_BOUNDARY; }

    // Most rows are solved before they get here, so this skips eight at a time.
    size_t next_unsolved(size_t row) const {
        static_assert(FASTINV_SOLVED == 0);
        for (uint64_t eight; row + 8 <= rows_.batch.n_rows; row += 8) {
            __builtin_memcpy(&eight, rows_.batch.status + row, 8);
            if (eight) break;
        }
        return row;
    }

    bool is_decided(const Job &job) const {
        return rows_.batch.status[job.row] == FASTINV_SOLVED ||
               (search_.quorum && n_agreed_[job.place] >= search_.quorum);
    }

    void solve_block(size_t n_open) {
        for (size_t k = 0; search_.quorum && k < n_open; ++k) n_agreed_[k] = 0;
        for (size_t k = 0; n_ranked_ && k < n_open; ++k) {
            if (k % lanes<T> == 0 && rows_.interrupted()) return;
            const RootState<T> row = this->load_jobs(0, &open_[k], 1);
            uint32_t *const ranked = ranked_ + k * n_ranked_;
            search_.boundary ? boundary_.rank(row, n_ranked_, ranked) : ranker_.rank(row, step_, ranked);
        }
        for (uint32_t done = 0; n_open && done < search_.n_attempts && !rows_.interrupted();) {
            // A round at most doubles a row's attempts, which bounds the waste of running ahead.
            const size_t useful = max<size_t>(1, min(capacity_, jobs_ahead) / n_open);
            uint32_t each = uint32_t(min<size_t>(min<size_t>(useful, 1 + done), search_.n_attempts - done));
            if (precision_ && !resumes()) {
                each = uint32_t(min<size_t>(useful, min(heat - done % heat, search_.n_attempts - done)));
                for (size_t k = 0; done % heat == 0 && k < n_open; ++k)
                    open_[k].rival = rows_.batch.distance[open_[k].row];
            }
            for (size_t k = 0; k < n_open; ++k)
                for (uint32_t a = 0; a < each; ++a) (jobs_[k * each + a] = open_[k]).attempt = done + a;
            hand_in(this->run_round(n_open * each));
            done += each;
            size_t kept = 0;
            for (size_t k = 0; done < search_.n_attempts && k < n_open; ++k)
                if (!is_decided(open_[k])) open_[kept++] = open_[k];
            n_open = kept;
        }
    }

    void hand_in(size_t n_jobs) {
        candidates_.check(rows_, n_jobs, [&](size_t job) { return jobs_[job].row; });
        for (size_t job = 0; job < n_jobs; ++job) {
            const Job &done = jobs_[job];
            if (is_decided(done)) continue;
            if (search_.quorum) {
                const double gain = 1 - candidates_.distance(job) / rows_.batch.distance[done.row];
                n_agreed_[done.place] = gain > same_distance ? 1 : n_agreed_[done.place] + (gain > -same_distance);
            }
            fastinv_trace &trace = rows_.batch.trace[done.row];
            trace.steps += done.steps;
            // A search that set out from the best point has the last word on why that is the best.
            if (!candidates_.offer(rows_, job, done.row, FASTINV_BY_SOLVER, done.stop) && resumes() && done.steps &&
                rows_.is_open(done.row))
                trace.stop = done.stop;
        }
    }

    T draw(const RootState<T> &state, size_t lane, size_t number, size_t i) const {
        return T(random_start(search_.seed, number, i, state.low[i][lane], state.high[i][lane], rules_.has_box_units));
    }

    bool start_from_ranked(const Job *jobs, size_t count, const RootState<T> &state, V *results) const {
        // The table was not drawn from a row's own box, so there every other start is random.
        const uint32_t period = rows_.have_own_boxes ? 2 : search_.random_every;
        uint32_t entries[lanes<T>] = {};
        unsigned random_lanes = 0;
        for (size_t lane = 0; lane < count; ++lane) {
            const uint32_t attempt = jobs[lane].attempt, rank = attempt - attempt / period;
            if (attempt % period == period - 1 || rank >= n_ranked_)
                random_lanes |= 1u << lane;
            else
                entries[lane] = ranked_[jobs[lane].place * n_ranked_ + rank];
        }
        if (search_.boundary) {
            boundary_.load(entries, state.point);
        } else {
            const bool is_evaluated = this->start_from(*table_, entries, state, results);
            if (!random_lanes) return is_evaluated;
        }
        each_lane(random_lanes, [&](size_t lane) {
            const size_t earlier = jobs[lane].attempt / period, number = earlier ? search_.first_attempt + earlier : 0;
            for (size_t i = 0; i < n_; ++i) state.point[i][lane] = draw(state, lane, number, i);
        });
        this->clip_start(state);
        return false;
    }

    const double precision_;
    const StartTable<T> *const table_;
    const size_t n_ranked_;
    DampedStep<T> step_;
    const Closest closest_;
    Ranker<T> ranker_;
    const BoundaryStarts<T> boundary_;
    Job *const open_, *const jobs_;
    uint32_t *const ranked_, *const n_agreed_;
};

template <class T> using Solver = PlannedStage<SearchPlan<T>, SolverRun<T>>;

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const SolverSpec &spec) {
    if (spec.model.network->dtype == FASTINV_FLOAT32) return new Solver<float>(goal, spec);
    return new Solver<double>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
