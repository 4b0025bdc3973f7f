// How the fits of rows depend on the inputs that their group shares.
//
// Split a row's normal equations into its own unknowns and the shared inputs: [A B; B' D], with the gradient [a; d].
// If the shared inputs move by t and the row follows its optimum, its own unknowns move by -A^-1 B t, and its cost has
// the curvature D - B' A^-1 B and the gradient d - B' A^-1 a. That is the Schur complement. Sweeping the matrix on each
// own unknown in turn leaves all three in place.
#include "fit_plan.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<double>;
constexpr size_t width = lanes<double>;

class Sweeps {
    struct Nothing {};
    using State = FitState<double, Nothing>;

  public:
    Sweeps(const FitPlan<double> &plan, const fastinv_batch &batch, Arena &arena)
        : plan_(plan),
          batch_(batch),
          likelihood_(plan.terms, batch.fit.is_bare, true, arena),
          n_(likelihood_.n),
          k_(likelihood_.n_unknowns),
          poll_(arena, likelihood_.m * k_ * k_),
          state_(arena, plan.model.body.columns, State::width(likelihood_, 0)),
          slopes_(arena, k_, likelihood_.m),
          evaluator_(plan.model, plan.model.body.columns, arena),
          scratch_(arena.take<V>(2 * likelihood_.m)),
          equations_(arena.take<V>(NormalEquations<double>::width(k_))),
          diagonal_(arena.take<V>(k_)),
          pivots_(arena.take<V>(k_ + 1)),
          interrupted_(arena.interrupted) {}

    void run() {
        for (size_t first = 0; first < batch_.n_rows && !interrupted_(); first += plan_.model.tile_rows()) {
            const size_t count = min(plan_.model.tile_rows(), batch_.n_rows - first);
            for (size_t at = 0; at < count; at += width) load(state_[at / width], first + at, min(width, count - at));
            evaluator_.evaluate(state_, count);
            for (size_t at = 0; at < count; at += width) {
                sweep({state_[at / width], likelihood_}, evaluator_.results[at / width]);
                store(first + at, min(width, count - at));
            }
        }
    }

  private:
    void load(V *column, size_t first, size_t count) const {
        const State fits(column, likelihood_);
        const auto row_of = [&](size_t lane) { return first + lane; };
        plan_.load(batch_, likelihood_, count, row_of, fits, scratch_);
        for (size_t i = 0; i < n_; ++i) fits.point[i] = plan_.standard(batch_.x0.values, n_, i, count, row_of);
        load_chosen(batch_.fit.shared, likelihood_.n_factors, count, row_of, fits.point + n_);
        plan_.set_out(likelihood_, fits, fits.point, firm_stiffness, true);
        // An active constraint holds to far more digits than this.
        for (size_t i = likelihood_.first_slack; i < k_; ++i)
            fits.point[i] = fits.point[i] < fits.low[i] + 1e-9    ? fits.low[i]
                            : fits.point[i] > fits.high[i] - 1e-9 ? fits.high[i]
                                                                  : fits.point[i];
    }

    V &at(size_t i, size_t j) const { return NormalEquations<double>(equations_, k_).at(max(i, j), min(i, j)); }

    void sweep(const State &fits, const V *values) const {
        likelihood_.find_residuals(fits, fits.point, values);
        likelihood_.multiply_out(fits, values, slopes_, {equations_, k_}, poll_);
        at(k_, k_) = V{};
        for (size_t i = 0; i < k_; ++i) diagonal_[i] = at(i, i);
        for (size_t p = 0; p < k_ && !poll_(k_ * k_); ++p) {
            if (p < n_ && plan_.is_shared[p]) continue;
            const Mask<double> is_inside = (fits.low[p] < fits.point[p]) & (fits.point[p] < fits.high[p]);
            const Mask<double> follows = (at(p, p) > NormalEquations<double>::ridge_for(diagonal_[p])) &
                                         (batch_.fit.ignores_bounds ? Mask<double>{} - 1 : is_inside);
            const V per_pivot = follows ? 1 / at(p, p) : V{};
            for (size_t i = 0; i <= k_; ++i) pivots_[i] = at(i, p);
            for (size_t i = 0; i <= k_; ++i)
                for (size_t j = 0; j <= i; ++j) at(i, j) -= pivots_[i] * pivots_[j] * per_pivot;
            for (size_t i = 0; i <= k_; ++i) at(i, p) = pivots_[i] * per_pivot;
        }
        // What is left of a shared input that the others can make up for is rounding.
        for (size_t p = 0; p < n_; ++p) {
            if (!plan_.is_shared[p]) continue;
            const Mask<double> is_seen = at(p, p) > NormalEquations<double>::ridge_for(diagonal_[p]);
            for (size_t i = 0; i <= k_; ++i)
                if (i == k_ || (i < n_ && plan_.is_shared[i])) at(i, p) = is_seen ? at(i, p) : V{};
        }
    }

    void store(size_t first, size_t count) const {
        for (size_t lane = 0; lane < count; ++lane) {
            double *out = batch_.fit.coupling + (first + lane) * (n_ + 1) * plan_.n_shared;
            for (size_t i = 0; i <= n_; ++i)
                for (size_t j = 0; j < n_; ++j)
                    if (plan_.is_shared[j]) *out++ = at(i < n_ ? i : k_, j)[lane];
        }
    }

    const FitPlan<double> &plan_;
    const fastinv_batch &batch_;
    const Likelihood<double> likelihood_;
    const size_t n_, k_;
    const Poll poll_;
    const Columns<double> state_, slopes_;
    Evaluator<double> evaluator_;
    V *const scratch_, *const equations_, *const diagonal_, *const pivots_;
    const Interrupt interrupted_;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const CouplingSpec &spec) {
    return new PlannedStage<FitPlan<double>, Sweeps>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
