// The quick method for a column of fits: Levenberg-Marquardt on the normal equations, and the errors of their optima.
//
// fit_iteration.hpp has the rules and the certificate. The linear model is kept as J'J and J'r, or as J and r
// themselves if the unknowns are many. A row that fails the certificate goes on in stiff_least_squares.hpp. So does one
// that crawls, as it would along a kink.
#pragma once

#include "../linalg/covariance.hpp"
#include "../linalg/damped_step.hpp"
#include "../linalg/normal_equations.hpp"
#include "fit_iteration.hpp"
#include "likelihood.hpp"

namespace fastinv::FASTINV_ISA {

class LeastSquares {
    using V = Vec<double>;
    using Lanes = Mask<double>;
    using Equations = NormalEquations<double>;

  public:
    using Progress = FitIteration::Progress;
    using State = FitState<double, Progress>;

    static size_t kept_width(const Likelihood<double> &likelihood) {
        const size_t k = likelihood.n_unknowns;
        return model_start + (keeps_jacobian(likelihood) ? likelihood.n_residuals * (1 + k) : Equations::width(k));
    }

    LeastSquares(const Likelihood<double> &likelihood, uint32_t max_iter, Arena &arena)
        : likelihood_(likelihood),
          m_(likelihood.m),
          n_(likelihood.n),
          k_(likelihood.n_unknowns),
          keeps_jacobian_(keeps_jacobian(likelihood)),
          n_rows_(keeps_jacobian_ ? likelihood.n_residuals : k_),
          max_iter_(max_iter),
          poll_(arena, m_ * k_ * min(m_, k_)),
          step_(n_rows_, k_, arena),
          covariance_(keeps_jacobian_ * n_rows_, keeps_jacobian_ * k_, arena),
          columns_(arena, keeps_jacobian_ ? 0 : k_, m_),
          trial_(arena.take<V>(keeps_jacobian_ ? 0 : Equations::width(k_))),
          root_(arena.take<V>(keeps_jacobian_ ? 0 : k_ * k_)),
          residual_(arena.take<V>(k_)) {}

    // `values` are the model's at the state's point, and the first `count` lanes are in use.
    // Returns each lane's fastinv_stop, or -1 where it goes on.
    Lanes operator()(const State &fits, size_t count, const V *values) {
        const V cost = likelihood_.find_cost(fits, fits.point, values);
        const Lanes is_sound = keeps_jacobian_ ? has_finite_slopes(fits, values) : multiply_out(fits, values, cost);
        if (poll_.has_happened()) return Lanes{} - 1;
        V *const model = fits.kept + model_start;
        const Lanes moves = FitIteration::accept(fits, k_, cost, is_sound);
        if (keeps_jacobian_) {
            keep_jacobian(fits, values, moves, model);
            return take_step(fits, model + n_rows_, model, first_lanes<double>(count));
        }
        assign(moves, trial_, Equations::width(k_), model);
        Equations(model, k_).factor(root_, residual_);
        return take_step(fits, root_, residual_, first_lanes<double>(count));
    }

    struct Certificate {
        Lanes is_optimal;   // if the search converged: the point and its errors can be trusted
        Lanes is_balanced;  // the Jacobian is well conditioned as it stands
        Lanes is_cut;       // an interrupt has left no errors
    };

    // From what a search has kept, in standardised inputs. `unseen` is each input's share in directions that change no
    // output; where that is more than slight, the variance is infinite. `covariance` is (n, n), or null.
    Certificate find_errors(V *kept, Lanes wanted, V *variance, V *unseen, V *covariance) {
        V *const model = kept + model_start;
        Lanes is_cut{};
        if (!keeps_jacobian_) invert_equations(model, variance, unseen, covariance);
        each_lane(keeps_jacobian_ ? lane_bits(wanted) : 0, [&](size_t lane) {
            if (!poll_(0) && covariance_.find(lane, model + n_rows_, n_, variance, unseen, covariance)) return;
            is_cut[lane] = -poll_.has_happened();
            for (size_t i = 0; i < n_; ++i) {
                variance[i][lane] = infinity;
                unseen[i][lane] = 1;
            }
        });

        V curvatures{}, variances{};
        Lanes has_digits = Lanes{} - 1;
        for (size_t i = 0; i < n_; ++i) {
            const V own = curvature(model, i);
            const Lanes is_seen = unseen[i] <= FitIteration::slightly_unseen;
            has_digits &= is_seen | (own == 0);
            curvatures += own;
            variances += own == 0 ? V{} : variance[i];
            variance[i] = is_seen ? variance[i] : splat(infinity);
        }
        return {has_digits & (kept[held_back] * variances <= 1), has_digits & (curvatures * variances <= worst_balance),
                is_cut};
    }

  private:
    // A search keeps this value of its last step's outcome, and then its linear model.
    static constexpr size_t held_back = 0, model_start = 1;
    // The slower method takes over after so many steps, if the condition number of J'J is past this.
    static constexpr double patient_steps = 20, worst_balance = 1e5;

    // With more unknowns than this and than residuals, the Jacobian is smaller to keep than the normal equations.
    static constexpr size_t few_unknowns = 24;

    static bool keeps_jacobian(const Likelihood<double> &likelihood) {
        const size_t k = likelihood.n_unknowns;
        return k > max(likelihood.n_residuals, few_unknowns) || is_large(likelihood.n_residuals, k);
    }

    Lanes has_finite_slopes(const State &fits, const V *values) const {
        V size{};
        for (size_t o = 0; o < m_ && !poll_(n_); ++o)
            for (size_t i = 0; i < n_; ++i) size += abs(likelihood_.slope(fits, values, o, i));
        return is_finite(size * size);
    }

    // The model is the residuals, then their Jacobian.
    void keep_jacobian(const State &fits, const V *values, Lanes moves, V *model) const {
        for (size_t o = 0; any(moves) && o < n_rows_ && !poll_(k_); ++o) {
            V *const row = model + n_rows_ + o * k_;
            model[o] = moves ? likelihood_.residuals[o] : model[o];
            for (size_t i = 0; i < k_; ++i) row[i] = moves ? likelihood_.slope(fits, values, o, i) : row[i];
        }
    }

    // Fills trial_, and returns whether it is finite.
    Lanes multiply_out(const State &fits, const V *values, V cost) const {
        likelihood_.multiply_out(fits, values, columns_, {trial_, k_}, poll_);
        Equations(trial_, k_).squares() = cost;
        return all_finite(trial_, Equations::width(k_));
    }

    // Entry (i, i) of J'J.
    V curvature(V *model, size_t i) const {
        if (!keeps_jacobian_) return Equations(model, k_).at(i, i);
        const V *const slopes = model + n_rows_ + i;
        V sum{};
        for (size_t o = 0; o < n_rows_; ++o) sum = fma(slopes[o * k_], slopes[o * k_], sum);
        return sum;
    }

    void invert_equations(V *model, V *variance, V *unseen, V *covariance) const {
        const Equations equations(model, k_);
        equations.factor(root_, residual_);
        equations.invert(root_);
        for (size_t i = 0; i < n_; ++i) {
            for (size_t j = 0; covariance && j <= i; ++j)
                covariance[i * n_ + j] = covariance[j * n_ + i] = dot(root_ + i * k_, root_ + j * k_, k_);
            variance[i] = dot(root_ + i * k_, root_ + i * k_, k_);
            unseen[i] = variance[i] * equations.ridge(i);
        }
    }

    // `jacobian` and `residual` are the kept model, or have its products.
    Lanes take_step(const State &fits, const V *jacobian, const V *residual, Lanes is_used) {
        FitIteration::solve(fits, k_, step_, jacobian, residual, is_used);
        if (poll_.has_happened()) return Lanes{} - 1;
        const V predicted = dot(residual, residual, n_rows_) - dot(step_.remaining, step_.remaining, n_rows_);
        const FitIteration::Outcome outcome = FitIteration::take_step(fits, k_, step_, predicted);
        fits.kept[held_back] = outcome.held_back;
        const Lanes none{};
        return ~outcome.is_finite                        ? none + int(FASTINV_STALLED)
               : outcome.has_converged                   ? none + int(FASTINV_CONVERGED)
               : fits.progress.steps > double(max_iter_) ? none + int(FASTINV_MAX_ITER)
               : is_crawling(fits)                       ? none + int(FASTINV_STALLED)
                                                         : none - 1;
    }

    // Whether a search keeps stumbling, or has taken long while its pivots show that the Jacobian is ill conditioned.
    Lanes is_crawling(const State &fits) const {
        const Lanes stumbles = FitIteration::keeps_stumbling(fits.progress);
        const Lanes is_slow = fits.progress.steps >= patient_steps;
        if (keeps_jacobian_ || !any(is_slow)) return stumbles;
        V least = splat(infinity), most{};
        for (size_t i = 0; i < n_; ++i) {
            const V own = curvature(fits.kept + model_start, i), pivot = root_[i * k_ + i];
            least = own > 0 ? min(least, pivot * pivot) : least;
            most = max(most, own);
        }
        return stumbles | (is_slow & (most > worst_balance * least));
    }

    const Likelihood<double> &likelihood_;
    const size_t m_, n_, k_;
    const bool keeps_jacobian_;
    const size_t n_rows_;  // of the model that a step is taken on
    const uint32_t max_iter_;
    const Poll poll_;
    DampedStep<double> step_;
    Covariance covariance_;
    const Columns<double> columns_;
    V *const trial_, *const root_, *const residual_;
};

}  // namespace fastinv::FASTINV_ISA
