// One local least-squares fit of every row, in float64. All rows take the quick method, and those whose end it cannot
// certify go on with the one for stiff problems. Each row decides that for itself, so its batch does not matter.
#include "../search/lane_loop.hpp"
#include "../search/least_squares.hpp"
#include "../search/stiff_least_squares.hpp"
#include "fit_plan.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<double>;
using Lanes = Mask<double>;
constexpr size_t width = lanes<double>;

// Marks a row for the second method. No fit ends with it.
constexpr fastinv_stop uncertified = FASTINV_ROUNDING;

// What both methods need to be the policy of a lane loop.
template <class Method> class Fits {
  public:
    bool prepare(size_t) const { return true; }
    Lanes advance(size_t first, size_t count, const V *values) { return method_(column(first), count, values); }

  protected:
    using State = typename Method::State;

    Fits(const FitPlan<double> &plan, const fastinv_batch &batch, bool has_constraints, Arena &arena)
        : plan_(plan),
          model_(plan.model),
          rows_(plan.goal, batch),
          likelihood_(plan.terms, batch.fit.is_bare, has_constraints, arena),
          n_(model_.n),
          n_kept_(Method::kept_width(likelihood_)),
          capacity_(LaneLoop<double>::capacity(model_, batch.n_rows,
                                               2 * State::width(likelihood_, n_kept_) * sizeof(double))),
          loop_(model_, capacity_, State::width(likelihood_, n_kept_), arena),
          method_(likelihood_, batch.search->max_iter, arena),
          scratch_(arena.take<V>(2 * model_.m)) {}

    State column(size_t first) const { return {loop_.state[first / width], likelihood_}; }

    // From the inputs `x`, and the shared errors that the state's point holds.
    template <class RowOf> void set_out(size_t first, size_t count, const RowOf &row_of, fastinv_per_row x) const {
        const State fits = column(first);
        plan_.load(rows_.batch, likelihood_, count, row_of, fits, scratch_);
        for (size_t i = 0; i < n_; ++i) fits.point[i] = plan_.standard(x.values, x.stride, i, count, row_of);
        plan_.set_out(likelihood_, fits, fits.point, exact_stiffness);
        copy(fits.point, likelihood_.n_unknowns, fits.best);
        fits.progress = {lane_numbers<double>() + double(first)};
    }

    double *x(size_t row) const { return static_cast<double *>(rows_.batch.x) + row * n_; }

    void hand_in(const State &fits, size_t lane, size_t row, uint8_t stop) const {
        const fastinv_batch &batch = rows_.batch;
        plan_.store_inputs(rows_, row, fits, fits.best, lane, x(row));
        store_lane(fits.best + n_, lane, likelihood_.n_factors, batch.fit.shared + row * likelihood_.n_factors);
        for (size_t p = 0; p < likelihood_.n_priors; ++p)
            batch.fit.prior_gains[row * likelihood_.n_priors + p] =
                likelihood_.prior_gain(p)[lane] / plan_.lengths[plan_.terms.n_constraints + p];
        batch.distance[row] = fits.progress.chi2[lane];
        batch.trace[row] = {batch.trace[row].steps + uint32_t(fits.progress.steps[lane]), FASTINV_BY_SOLVER, stop, 0};
    }

    const FitPlan<double> &plan_;
    const Model<double> &model_;
    const Rows rows_;
    const Likelihood<double> likelihood_;
    const size_t n_, n_kept_, capacity_;
    LaneLoop<double> loop_;
    Method method_;
    V *const scratch_;
};

// It knows nothing of constraints. A row that breaks one starts again with the other method.
class QuickFits : public Fits<LeastSquares> {
  public:
    QuickFits(const FitPlan<double> &plan, const fastinv_batch &batch, Arena &arena)
        : Fits(plan, batch, false, arena),
          finals_(arena, capacity_ / width, n_kept_),
          variance_(arena.take<V>(n_)),
          unseen_(arena.take<V>(n_)),
          covariance_(arena.take<V>(batch.fit.covariance ? n_ * n_ : 0)) {}

    // Returns whether any row is uncertified.
    bool fit() {
        const size_t n_rows = rows_.batch.n_rows;
        for (size_t row = 0; row < n_rows; ++row) {
            rows_.batch.distance[row] = infinity;
            rows_.batch.trace[row] = {0, FASTINV_BY_NONE, FASTINV_TIME_LIMIT, 0};
        }
        bool has_uncertified = false;
        for (size_t c = 0; c < plan_.terms.n_constraints; ++c) has_uncertified |= plan_.least[c] == plan_.most[c];
        if (has_uncertified) {
            for (size_t row = 0; row < n_rows; ++row) start_again(row);
            return true;
        }
        for (block_ = 0; block_ < n_rows; block_ += capacity_) {
            const size_t count = loop_.run(min(capacity_, n_rows - block_), *this);
            for (size_t at = 0; at < count; at += width)
                has_uncertified |= conclude(finals_[at / width], block_ + at, min(width, count - at));
        }
        return has_uncertified;
    }

    bool begin(size_t first, size_t count, V *) {
        for (size_t i = n_; i < likelihood_.first_slack; ++i) column(first).point[i] = V{};
        set_out(first, count, [row = block_ + first](size_t lane) { return row + lane; }, rows_.batch.x0);
        return false;
    }

    void retire(size_t first, unsigned stopped, Lanes stops) const {
        const State fits = column(first);
        each_lane(stopped, [&](size_t lane) {
            const size_t job = size_t(fits.progress.job[lane]);
            hand_in(fits, lane, block_ + job, uint8_t(stops[lane]));
            for (size_t f = 0; f < n_kept_; ++f) finals_[job / width][f][job % width] = fits.kept[f][lane];
        });
    }

  private:
    bool keeps_constraints(size_t row) const {
        for (size_t c = 0; c < plan_.terms.n_constraints; ++c) {
            double value = 0;
            for (size_t i = 0; i < n_; ++i) value += plan_.terms.forms[c * n_ + i] * model_.standard(x(row)[i], i);
            if (!(plan_.least[c] <= value && value <= plan_.most[c])) return false;
        }
        return true;
    }

    void start_again(size_t row) const {
        const fastinv_batch &batch = rows_.batch;
        for (size_t i = 0; i < n_; ++i) x(row)[i] = batch.x0.values[row * batch.x0.stride + i];
        clear(batch.fit.shared + row * likelihood_.n_factors, likelihood_.n_factors);
        batch.trace[row].stop = uncertified;
    }

    // Writes the errors of a column, and marks its uncertified rows. Returns whether it has any.
    bool conclude(V *kept, size_t row, size_t count) {
        const fastinv_fit &fit = rows_.batch.fit;
        const double *const scale = model_.units.scale.begin();
        const LeastSquares::Certificate found = method_.find_errors(kept, first_lanes<double>(count), variance_,
                                                                    unseen_, fit.covariance ? covariance_ : nullptr);
        for (size_t i = 0; i < n_; ++i) {
            variance_[i] *= scale[i] * scale[i];
            for (size_t j = 0; fit.covariance && j < n_; ++j) covariance_[i * n_ + j] *= scale[i] * scale[j];
        }
        store_column(variance_, count, n_, fit.variance + row * n_);
        store_column(unseen_, count, n_, fit.unseen + row * n_);
        if (fit.covariance) store_column(covariance_, count, n_ * n_, fit.covariance + row * n_ * n_);

        bool has_uncertified = false;
        for (size_t lane = 0; lane < count; ++lane) {
            uint8_t &stop = rows_.batch.trace[row + lane].stop;
            if (found.is_cut[lane]) stop = FASTINV_TIME_LIMIT;
            const bool stands = stop == FASTINV_CONVERGED  ? found.is_optimal[lane]
                                : stop == FASTINV_MAX_ITER ? found.is_balanced[lane]
                                                           : stop == FASTINV_TIME_LIMIT;
            if (!stands && rows_.batch.distance[row + lane] < infinity) stop = uncertified;
            if (stop != FASTINV_TIME_LIMIT && !keeps_constraints(row + lane)) start_again(row + lane);
            has_uncertified |= stop == uncertified;
        }
        return has_uncertified;
    }

    const Columns<double> finals_;
    V *const variance_, *const unseen_, *const covariance_;
    size_t block_ = 0;
};

// Goes on from the points of the uncertified rows.
class StiffFits : public Fits<StiffLeastSquares> {
  public:
    StiffFits(const FitPlan<double> &plan, const fastinv_batch &batch, Arena &arena)
        : Fits(plan, batch, true, arena), jobs_(arena.take<size_t>(capacity_)) {}

    void fit() {
        for (size_t row = 0; row < rows_.batch.n_rows;) {
            size_t count = 0;
            for (; row < rows_.batch.n_rows && count < capacity_; ++row) {
                uint8_t &stop = rows_.batch.trace[row].stop;
                if (stop != uncertified) continue;
                jobs_[count++] = row;
                stop = FASTINV_TIME_LIMIT;
            }
            loop_.run(count, *this);
        }
    }

    bool begin(size_t first, size_t count, V *) {
        const auto row_of = [&](size_t lane) { return jobs_[first + lane]; };
        load_chosen(rows_.batch.fit.shared, likelihood_.n_factors, count, row_of, column(first).point + n_);
        set_out(first, count, row_of, {x(0), n_});
        if (const double *const costs = rows_.batch.fit.to_beat)
            column(first).progress.to_beat =
                fill_lanes<double>(count, [&](size_t lane) { return costs[row_of(lane)]; });
        return false;
    }

    void retire(size_t first, unsigned stopped, Lanes stops) {
        const State fits = column(first);
        each_lane(stopped & lane_bits(fits.progress.steps > 0), [&](size_t lane) {
            const size_t row = jobs_[size_t(fits.progress.job[lane])];
            const bool has_errors = stops[lane] != FASTINV_TIME_LIMIT && method_.find_errors(fits, lane);
            hand_in(fits, lane, row, uint8_t(has_errors ? stops[lane] : int(FASTINV_TIME_LIMIT)));
            if (has_errors) write_errors(row);
        });
    }

  private:
    void write_errors(size_t row) const {
        const fastinv_fit &fit = rows_.batch.fit;
        const auto covariance = [&, scale = model_.units.scale.begin()](size_t i, size_t j) {
            return method_.covariance(i, j) * (scale[i] * scale[j]);
        };
        for (size_t i = 0; i < n_; ++i) {
            fit.variance[row * n_ + i] = covariance(i, i);
            fit.unseen[row * n_ + i] = !method_.takes_a_degree_of_freedom(i);
            for (size_t j = 0; fit.covariance && j <= i; ++j)
                fit.covariance[(row * n_ + i) * n_ + j] = fit.covariance[(row * n_ + j) * n_ + i] = covariance(i, j);
        }
    }

    size_t *const jobs_;  // their rows
};

class Fitter final : public fastinv_stage {
  public:
    Fitter(const fastinv_goal &goal, const FitterSpec &spec) : plan_(goal, spec) {}

    size_t workspace_size(const fastinv_batch &batch) const override {
        return max(Arena::size_of<QuickFits>(plan_, batch), Arena::size_of<StiffFits>(plan_, batch));
    }

    void run(const fastinv_batch &batch, void *workspace) const override {
        Arena first(workspace, batch.interrupt), second(workspace, batch.interrupt);
        if (QuickFits(plan_, batch, first).fit()) StiffFits(plan_, batch, second).fit();
    }

  private:
    const FitPlan<double> plan_;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const FitterSpec &spec) {
    return new Fitter(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
