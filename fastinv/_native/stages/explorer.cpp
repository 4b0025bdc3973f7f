// Several starts for each fit, each taken to near its optimum in float32.
#include <optional>

#include "../search/draws.hpp"
#include "../search/gradient_fit.hpp"
#include "../search/lane_loop.hpp"
#include "../search/rough_least_squares.hpp"
#include "fit_plan.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<float>;
constexpr size_t width = lanes<float>;

struct ExplorerPlan : FitPlan<float> {
    ExplorerPlan(const fastinv_goal &goal, const ExplorerSpec &spec)
        : FitPlan(goal, spec, spec.is_projected),
          draws(model, spec.points, spec.n_points, n_draws(spec), n_keys(spec), spec.interrupt) {}

    // A projection's first outputs spread most. A costly network can afford to compare more of them.
    size_t n_keys(const ExplorerSpec &spec) const {
        return spec.is_projected ? min(model.m, model.n + (model.body.n_products > 100'000 ? 9 : 3)) : model.m;
    }

    // So many take about a third as long to look through as a step takes.
    size_t n_draws(const ExplorerSpec &spec) const {
        const size_t affordable = max<size_t>(model.body.n_products * (1 + min(model.n, model.m)) / 6, 8192);
        size_t count = Draws::n_cells;
        while (2 * count <= spec.n_points && (count < 256 || 2 * count * n_keys(spec) <= affordable)) count *= 2;
        return count;
    }

    const Draws draws;
};

// A job is one attempt of one row.
template <class Method> class RoughFits {
    using State = typename Method::State;
    static constexpr bool by_gradients = std::is_same_v<Method, GradientFit>;

    using Loop = LaneLoop<float, typename Method::Evaluation>;

  public:
    RoughFits(const ExplorerPlan &plan, const fastinv_batch &batch, Arena &arena)
        : plan_(plan),
          batch_(batch),
          rows_(plan.goal, batch),
          likelihood_(plan.terms, batch.fit.is_bare, true, arena),
          n_(likelihood_.n),
          n_attempts_(batch.search->n_attempts),
          descends_(by_gradients || likelihood_.n_unknowns <= most_unknowns),
          state_width_(State::width(likelihood_, descends_ ? Method::kept_width(likelihood_) : 0)),
          capacity_(Loop::capacity(plan.model, batch.n_rows * n_attempts_, 2 * state_width_ * sizeof(float))),
          first_(arena.take<V>(state_width_)),
          as_normal_(arena.take<V>(2 * likelihood_.m)),
          scratch_(arena.take<Vec<double>>(2 * likelihood_.m)),
          interrupted_(arena.interrupted) {
        if (!descends_) return;
        loop_.emplace(plan.model, capacity_, state_width_, arena);
        method_.emplace(likelihood_, batch.search->max_iter, arena);
    }

    void run() {
        for (size_t row = 0; row < batch_.n_rows && !interrupted_(); row += width)
            choose_starts(row, min(width, batch_.n_rows - row));
        const size_t n_jobs = descends_ ? batch_.n_rows * n_attempts_ : 0;
        for (block_ = 0; block_ < n_jobs && !interrupted_.has_happened(); block_ += capacity_)
            loop_->run(min(capacity_, n_jobs - block_), *this);
    }

    bool begin(size_t first, size_t count, V *) {
        const State fits = column(first);
        const auto job_of = [job = block_ + first](size_t lane) { return job + lane; };
        uint32_t rows[width];
        for (size_t lane = 0; lane < count; ++lane) rows[lane] = uint32_t(job_of(lane)) / uint32_t(n_attempts_);
        load(count, [&](size_t lane) { return rows[lane]; }, fits);
        for (size_t i = 0; i < likelihood_.first_slack; ++i)
            fits.point[i] = i < n_ ? plan_.standard(x(0), n_, i, count, job_of) : V{};
        plan_.set_out(likelihood_, fits, fits.point, soft_stiffness);
        copy(fits.point, likelihood_.n_unknowns, fits.best);
        fits.progress = {lane_numbers<float>() + float(first),
                         fill_lanes<float>(count, [&](size_t lane) { return batch_.residual[rows[lane]]; })};
        return false;
    }

    bool prepare(size_t) const { return true; }
    void weigh(size_t first, size_t, const V *values, V *adjoints) const {
        method_->weigh(column(first), values, adjoints);
    }
    Mask<float> advance(size_t first, size_t count, const V *values) {
        return (*method_)(column(first), count, values);
    }

    void retire(size_t first, unsigned stopped, Mask<float>) const {
        const State fits = column(first);
        each_lane(stopped, [&](size_t lane) {
            const size_t job = block_ + size_t(fits.progress.job[lane]), row = job / n_attempts_;
            plan_.store_inputs(rows_, row, fits, fits.best, lane, x(job));
            batch_.distance[job] = fits.progress.cost[lane];
            batch_.trace[row].steps += uint32_t(fits.progress.steps[lane]);
        });
    }

  private:
    // With more, the normal equations no longer suit float32, and the starts are handed in as they are.
    static constexpr size_t most_unknowns = 48;

    State column(size_t first) const { return {loop_->state[first / width], likelihood_}; }
    double *x(size_t job) const { return static_cast<double *>(batch_.x) + job * n_; }

    template <class RowOf> void load(size_t count, const RowOf &row_of, const State &fits) const {
        plan_.load(batch_, likelihood_, count, row_of, fits, scratch_);
        if (plan_.is_projected || likelihood_.first_square || batch_.fit.is_bare) return;
        const Array<float> &per_spread = plan_.model.weights;
        const V most =
            RoughIteration::strongest_signal(likelihood_.m, [&](size_t o) { return fits.weights[o] / per_spread[o]; });
        for (size_t o = 0; o < likelihood_.m; ++o) fits.weights[o] = min(fits.weights[o], most * per_spread[o]);
    }

    void choose_starts(size_t first, size_t count) const {
        const State fits(first_, likelihood_);
        load(count, [&](size_t lane) { return first + lane; }, fits);
        V *const measured = as_normal_, *const weights = as_normal_ + likelihood_.m, squares{};
        for (size_t o = 0; o < likelihood_.m; ++o) {
            measured[o] = likelihood_.as_normal(fits, o, weights[o]);
            const V size = weights[o] * (abs(measured[o]) + 1 / plan_.model.weights[o]);
            squares = fma(size, size, squares);
        }
        const size_t begin = batch_.search->first_attempt, end = begin + n_attempts_;
        for (size_t lane = 0, row = first; lane < count; ++lane, ++row) {
            const float *starts[Draws::n_cells];
            const auto channel_of = [&](size_t o) { return FitStarts::Channel{measured[o][lane], weights[o][lane]}; };
            plan_.draws.starts().choose(channel_of, min(end, Draws::n_cells), starts);
            batch_.residual[row] = RoughIteration::rounding * __builtin_sqrtf(squares[lane]);
            for (size_t attempt = begin, job = row * n_attempts_; attempt < end; ++attempt, ++job) {
                for (size_t i = 0; i < n_; ++i) x(job)[i] = place(starts[attempt % Draws::n_cells][i], row, attempt, i);
                batch_.distance[job] = not_a_number;
            }
        }
    }

    double place(double drawn, size_t row, size_t attempt, size_t i) const {
        if (batch_.search->start == FASTINV_FROM_X0) return rows_.x0(row, i);
        const Scaling<double> &units = plan_.model.units;
        return FitStarts::place(drawn, units.offset[i], units.scale[i], rows_.low(row)[i], rows_.high(row)[i],
                                batch_.search->seed, attempt, i);
    }

    const ExplorerPlan &plan_;
    const fastinv_batch &batch_;
    const Rows rows_;
    const Likelihood<float> likelihood_;
    const size_t n_, n_attempts_;
    const bool descends_;
    const size_t state_width_, capacity_;
    V *const first_, *const as_normal_;
    Vec<double> *const scratch_;
    const Interrupt interrupted_;
    std::optional<Loop> loop_;
    std::optional<Method> method_;
    size_t block_ = 0;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const ExplorerSpec &spec) {
    if (spec.by_gradients) return new PlannedStage<ExplorerPlan, RoughFits<GradientFit>>(goal, spec);
    return new PlannedStage<ExplorerPlan, RoughFits<RoughLeastSquares>>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
