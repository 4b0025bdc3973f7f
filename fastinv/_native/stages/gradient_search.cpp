// The searches that need no Jacobian: for roots and closest points, for the least cost, and for a point on the steps.
//
// They run in float32, and go on in float64 only for the last digits. All of a row's runs go to their end before any
// is handed in, so it cannot matter how many rows ran at once.
#include <optional>

#include "../search/preconditioner.hpp"
#include "gradient_runs.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

struct GradientPlan : SearchPlan<float> {
    GradientPlan(const fastinv_goal &given, const GradientSpec &spec) : SearchPlan(given, spec) {
        if (spec.fine_model) fine_model.emplace(*spec.fine_model);
        if (spec.cost) cost.emplace(*spec.cost, model.n);
        if (!Preconditioner::suits(model, spec.most_preconditioned)) return;
        const Array<double> inverse = Preconditioner::find(model, goal.low.begin(), goal.high.begin(), spec.interrupt);
        if (!inverse.size()) return;
        preconditioner = Dense<float>(model.n, model.n, inverse.begin(), model.n, 1, nullptr);
        if (fine_model) fine_preconditioner = Dense<double>(model.n, model.n, inverse.begin(), model.n, 1, nullptr);
    }

    std::optional<Model<double>> fine_model;
    std::optional<Cost> cost;
    Dense<float> preconditioner;
    Dense<double> fine_preconditioner;
};

class GradientSearch {
  public:
    GradientSearch(const GradientPlan &plan, const fastinv_batch &batch, Arena &arena)
        : model_(plan.model),
          search_(*batch.search),
          batch_(batch),
          rows_(plan.goal, batch),
          has_cost_(plan.cost),
          n_(model_.n),
          block_(
              min(batch.n_rows, max<size_t>(1, pool_tiles * GradientEvaluator<float>::tile_rows(model_) / at_once()))),
          capacity_(ceil_div(max<size_t>(block_, 1) * at_once(), lanes<float>) * lanes<float>),
          candidates_(plan.goal, capacity_, arena),
          jobs_(arena.take<GradientJob>(capacity_)),
          stops_(arena.take<fastinv_stop>(capacity_)),
          open_(arena.take<size_t>(block_)),
          rough_(model_, plan.preconditioner, has_cost_ ? &*plan.cost : nullptr, rows_, candidates_, capacity_, arena) {
        if (plan.fine_model)
            fine_.emplace(*plan.fine_model, plan.fine_preconditioner, has_cost_ ? &*plan.cost : nullptr, rows_,
                          candidates_, capacity_, arena);
    }

    void run() {
        for (size_t row = 0; row < batch_.n_rows && !rows_.interrupted();) {
            for (n_open_ = 0; row < batch_.n_rows && n_open_ < block_; ++row)
                if (wants(row)) open_[n_open_++] = row;
            if (n_open_) search_.steps ? dive() : has_cost_ ? descend() : solve();
        }
    }

  private:
    // More tiles in a pool keep the lanes full for longer, and take more memory.
    static constexpr size_t pool_tiles = 4;
    // A row's attempts that run side by side. More fill a lone row's lanes, and are wasted once one has solved it.
    static constexpr uint32_t most_at_once = 8;

    uint32_t at_once() const { return min(search_.n_attempts, most_at_once); }

    bool wants(size_t row) const {
        if (search_.steps) return batch_.status[row] != FASTINV_INVALID;
        return has_cost_ ? batch_.status[row] == FASTINV_SOLVED : rows_.suits(search_, row);
    }

    // Attempt a of the kth open row gets slot a * n_open_ + k. Returns the number of jobs.
    template <class Start> size_t set_out(size_t n_attempts, const Start &start) const {
        for (size_t slot = 0; slot < n_attempts * n_open_; ++slot) {
            const size_t row = open_[slot % n_open_];
            jobs_[slot] = {row};
            for (size_t i = 0; i < n_; ++i) {
                const double x = clamp<double>(start(row, slot / n_open_, i), rows_.low(row)[i], rows_.high(row)[i]);
                candidates_.point(slot)[i] = __builtin_isfinite(x) ? x : draw(row, 0, i);
            }
        }
        return n_attempts * n_open_;
    }

    // From each row's point, and from others that scatter about it.
    size_t set_out_around() const {
        // In deviations. Among many inputs, near starts already end in different valleys, and mostly in deeper ones.
        static constexpr double reach[] = {0.5, 0.5, 0.5, 1.5};
        return set_out(at_once(), [&](size_t row, size_t a, size_t i) {
            const double x = __builtin_isfinite(rows_.x(row, i)) ? rows_.x(row, i) : draw(row, 0, i);
            return a ? x + reach[a % 4] * model_.units.scale[i] * (2 * uniform(search_.seed, a, i) - 1) : x;
        });
    }

    // The first is the centre.
    double draw(size_t row, size_t number, size_t i) const {
        const double low = rows_.low(row)[i], high = rows_.high(row)[i];
        const double u = random_start(search_.seed, number, i, model_.standard(low, i), model_.standard(high, i),
                                      rows_.have_own_boxes && model_.units_are_guessed);
        return clamp(model_.units.offset[i] + model_.units.scale[i] * u, low, high);
    }

    void check(size_t n_jobs) {
        candidates_.check(rows_, n_jobs, [&](size_t slot) { return jobs_[slot].row; });
        for (size_t slot = 0; slot < n_jobs; ++slot) batch_.trace[jobs_[slot].row].steps += jobs_[slot].steps;
    }

    template <class Keeps> void keep_open(const Keeps &keeps) {
        size_t kept = 0;
        for (size_t k = 0; k < n_open_; ++k)
            if (batch_.status[open_[k]] != FASTINV_SOLVED && keeps(k)) open_[kept++] = open_[k];
        n_open_ = kept;
    }

    bool resumes() const { return sets_out_from_best(search_); }

    template <class Runs> void attempt(Runs &runs, uint32_t first, uint32_t count) {
        const size_t n_jobs = set_out(count, [&](size_t row, size_t a, size_t i) {
            if (search_.start == FASTINV_FROM_ANYWHERE) return draw(row, search_.first_attempt + first + a, i);
            return resumes() ? rows_.x(row, i) : rows_.x0(row, i);
        });
        runs.run(jobs_, n_jobs, search_);
        check(n_jobs);
        for (size_t slot = 0; slot < n_jobs; ++slot) {
            const GradientJob &job = jobs_[slot];
            if (batch_.status[job.row] == FASTINV_SOLVED) continue;
            candidates_.offer(rows_, slot, job.row, FASTINV_BY_SOLVER, job.stop);
            // A search that set out from the best point has the last word on why that is the best.
            if (resumes() && rows_.is_open(job.row)) batch_.trace[job.row].stop = job.stop;
        }
    }

    void solve() {
        for (uint32_t done = 0; n_open_ && done < search_.n_attempts && !rows_.interrupted(); done += at_once()) {
            attempt(rough_, done, min(at_once(), search_.n_attempts - done));
            keep_open([&](size_t k) { return !resumes() || jobs_[k].stop == FASTINV_ROUNDING; });
        }
        if (n_open_ && resumes() && fine_ && !rows_.interrupted()) attempt(*fine_, 0, 1);
    }

    // The runs end near the aims, and go on without the cost until they meet them. The cheapest that the judge passes
    // replaces the row's solution, unless that costs less.
    void descend() {
        const size_t n_runs = set_out_around();
        // Long first steps suit an extreme at a corner, and short ones a peak near the start.
        static constexpr double strides[most_at_once] = {5, 2, 5, 0.5, 5, 5, 2, 5};
        for (size_t slot = 0; slot < n_runs; ++slot) jobs_[slot].stride = strides[slot / n_open_];
        rough_.run(jobs_, n_runs, search_, true);
        for (size_t slot = 0; slot < n_runs; ++slot) stops_[slot] = jobs_[slot].stop;
        rough_.run(jobs_, n_runs, search_);
        fine_->run(jobs_, n_runs, search_);
        check(n_runs);
        for (size_t k = 0; k < n_open_; ++k) {
            fastinv_trace &trace = batch_.trace[open_[k]];
            trace.stop = candidates_.is_solved(k) || stops_[k] == FASTINV_UNBOUNDED ? stops_[k] : FASTINV_ROUNDING;
            double least = jobs_[k].first_cost;
            for (size_t slot = k; slot < n_runs; slot += n_open_) {
                if (!(candidates_.is_solved(slot) && jobs_[slot].cost < least)) continue;
                least = jobs_[slot].cost;
                candidates_.offer(rows_, slot, open_[k], fastinv_answered_by(trace.stage), FASTINV_MET);
                trace.stop = stops_[slot];
            }
        }
    }

    // Leaves each row at the end that misses least, or else costs least. The driver rounds it exactly, and judges it.
    void dive() {
        const size_t n_jobs = set_out_around();
        rough_.run(jobs_, n_jobs, search_, has_cost_);
        for (size_t k = 0; k < n_open_; ++k) {
            size_t best = k;
            for (size_t slot = k; slot < n_jobs; slot += n_open_) {
                const GradientJob &job = jobs_[slot], &rival = jobs_[best];
                if (job.squares != rival.squares ? job.squares < rival.squares : job.cost < rival.cost) best = slot;
                batch_.trace[job.row].steps += job.steps;
            }
            rows_.set_row(open_[k], candidates_.point(best).lane, lanes<double>);
        }
    }

    const Model<float> &model_;
    const fastinv_search &search_;
    const fastinv_batch &batch_;
    const Rows rows_;
    const bool has_cost_;
    const size_t n_, block_, capacity_;  // rows at once, and their slots
    Candidates candidates_;
    GradientJob *const jobs_;
    fastinv_stop *const stops_;
    size_t *const open_;
    size_t n_open_ = 0;
    GradientRuns<float> rough_;
    std::optional<GradientRuns<double>> fine_;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const GradientSpec &spec) {
    return new PlannedStage<GradientPlan, GradientSearch>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
