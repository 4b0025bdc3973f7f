// Levenberg-Marquardt for the fits that least_squares.hpp cannot certify: those with odd units, with weights that span
// many decades, with inputs that nearly or wholly depend on each other, or with an optimum on a kink. It works lane by
// lane, and differs from that method in these ways:
//
// - Each unknown is measured by the longest that its column of the Jacobian has been (Moré), so units do not matter.
// - The Jacobian is factored by a pivoted QR, and the bounds are handled by an exact active-set method.
// - Under a huge weight, the good points form a thin and curved valley, which every straight step leaves. So a step
//   that fails is first followed by a few more, which lead back to the valley's floor (a second-order correction).
// - A step that fails across a kink is cut short on it, and later steps keep to it. Once they gain no more, all
//   kinks are let go, and the fit ends only if it then gains nothing either.
// - A search has converged when an undamped step promises nothing. Where the linear model is of no use, it also ends
//   when steps that promise next to nothing fail, both in Moré's measure and in that of the inputs' own sizes.
#pragma once

#include "../linalg/bounded_step.hpp"
#include "../linalg/qr_covariance.hpp"
#include "fit_iteration.hpp"
#include "held_kinks.hpp"

namespace fastinv::FASTINV_ISA {

class StiffLeastSquares {
    using V = Vec<double>;
    using Lanes = Mask<double>;

  public:
    struct Progress {
        V job, steps{}, chi2 = splat(infinity);
        V damping{}, predicted{}, curvature{};  // as in FitIteration
        V tolerance{};                          // the least gain that counts
        V corrections{}, excess{};        // since the last step from `best`; and by how much the last trial was worse
        V is_last_step{}, n_tries{};      // those are the steps that were no corrections
        V n_kinks{}, crossed_at{};        // the share of the last step that lay before a new kink
        V released_at = splat(infinity);  // chi-square when kinks were last let go
        V stalled_at = splat(infinity);   // and when tiny steps last failed
        V to_beat = splat(infinity);      // the cost of the row's best fit so far
        V measures_by_size{};             // whether lengths are relative to the inputs' own sizes
    };
    // It keeps the longest length of each column, the network's values, the last step from there, and the kinks.
    using State = FitState<double, Progress>;

    static size_t kept_width(const Likelihood<double> &likelihood) {
        const size_t n = likelihood.n;
        return 2 * likelihood.n_unknowns + likelihood.m * (1 + n) + HeldKinks::most(n) * n;
    }

    StiffLeastSquares(const Likelihood<double> &likelihood, uint32_t max_iter, Arena &arena)
        : likelihood_(likelihood),
          n_(likelihood.n),
          k_(likelihood.n_unknowns),
          n_values_(likelihood.m * (1 + n_)),
          n_rows_(likelihood.n_residuals),
          max_iter_(max_iter),
          poll_(arena, n_rows_ * k_ * min(n_rows_, k_)),
          model_(n_rows_ + HeldKinks::most(n_), k_, arena),
          step_(min(n_rows_ + HeldKinks::most(n_), k_), k_, arena),
          kinks_(likelihood, arena),
          covariance_(min(n_rows_, k_), k_, arena),
          residuals_(likelihood.residuals),
          roundings_(arena.take<V>(n_rows_)),
          lengths_(arena.take<V>(k_)),
          scales_(arena.take<double>(k_)) {}

    // As for LeastSquares.
    Lanes operator()(const State &fits, size_t count, const V *values) {
        Lanes stops = Lanes{} - 1;
        const Weighed trial = weigh(fits, fits.point, values);
        const Lanes is_sound = find_lengths(fits, values) & is_finite(trial.chi2);
        for (size_t lane = 0; lane < count && !poll_(0); ++lane)
            stops[lane] = advance(fits, lane, values, trial.chi2[lane], is_sound[lane]);
        return poll_.has_happened() ? Lanes{} - 1 : stops;
    }

    // At a lane's best point. Returns false if it was interrupted. The next two give the errors, until the next step.
    bool find_errors(const State &fits, size_t lane) {
        fits.progress.n_kinks[lane] = 0;
        likelihood_.find_residuals(fits, fits.best, kept_values(fits));
        find_lengths(fits, kept_values(fits));
        for (size_t i = 0; i < k_; ++i) scales_[i] = lengths_[i][lane] ? lengths_[i][lane] : 1;
        linearise(fits, lane, fits.best, kept_values(fits));
        covariance_.find(model_);
        is_fitted_ = step_.independent_unknowns(model_);
        return !poll_.has_happened();
    }

    // In standardised inputs. Infinite, if other inputs can make up for either.
    double covariance(size_t i, size_t j) const {
        return covariance_.is_seen(i) && covariance_.is_seen(j) ? covariance_(i, j) / scales_[i] / scales_[j]
                                                                : infinity;
    }
    bool takes_a_degree_of_freedom(size_t i) const { return is_fitted_[i]; }

  private:
    // A stall confirms the one before it if no more than so many tolerances were gained between them.
    static constexpr double idle_tolerances = 1e4;
    // A fit that is not the best ends once steps promise this share of what it lacks. On kinks, the rest takes longest.
    static constexpr double idle_share = 0.003;
    // Each correction about squares the distance from a valley's floor, so this many reach the last digit.
    static constexpr int most_corrections = 6;
    // A residual's rounding, over the size of its terms.
    static constexpr double rounding_share = 4 * Format<double>::epsilon;
    // Of a kink's row, against columns of length 1.
    static constexpr double kink_weight = 1e8;
    static constexpr int goes_on = -1;

    struct Weighed {
        V chi2, rounding;
    };

    V *kept_values(const State &fits) const { return fits.kept + k_; }
    V *last_step(const State &fits) const { return fits.kept + k_ + n_values_; }
    V *normals(const State &fits) const { return fits.kept + 2 * k_ + n_values_; }

    // Fills residuals_. One that is all rounding counts as zero if it would drown the others, as where the noise that
    // was stated is finer than float64.
    Weighed weigh(const State &fits, const V *point, const V *values) const {
        V chi2 = likelihood_.find_residuals(fits, point, values), real{}, blur{};
        for (size_t o = 0; o < n_rows_; ++o) {
            roundings_[o] = rounding_share * likelihood_.size_of_terms(fits, point, values, o);
            real += abs(residuals_[o]) > roundings_[o] ? residuals_[o] * residuals_[o] : V{};
        }
        for (size_t o = 0; o < n_rows_; ++o) {
            const V size = abs(residuals_[o]), rounding = roundings_[o];
            const Lanes is_lost = (size <= rounding) & (rounding * rounding * double(n_rows_) > real);
            const V doubt = is_lost ? V{} : rounding * min(size + rounding, 2 * size);
            residuals_[o] = is_lost ? V{} : residuals_[o];
            if (o >= likelihood_.first_square && o < likelihood_.first_prior)
                chi2 = fma(residuals_[o], residuals_[o], chi2);
            blur = fma(doubt, doubt, blur);
        }
        return {chi2, sqrt(blur)};
    }

    // Of the Jacobian's columns. Returns whether they are finite.
    Lanes find_lengths(const State &fits, const V *values) const {
        for (size_t i = 0; i < k_; ++i) lengths_[i] = V{};
        for (size_t o = 0; o < n_rows_; ++o)
            for (size_t i = 0; i < k_; ++i) {
                const V slope = likelihood_.slope(fits, values, o, i);
                lengths_[i] = fma(slope, slope, lengths_[i]);
            }
        for (size_t i = 0; i < k_; ++i) lengths_[i] = sqrt(lengths_[i]);
        return all_finite(lengths_, k_);
    }

    // Factors the linear model at `point`, in unknowns that are multiplied by scales_. Returns chi-square's rounding.
    double linearise(const State &fits, size_t lane, const V *point, const V *values) {
        const double rounding = weigh(fits, point, values).rounding[lane];
        for (size_t i = 0; i < k_; ++i) {
            step_.low[i] = (fits.low[i][lane] - point[i][lane]) * scales_[i];
            step_.high[i] = (fits.high[i][lane] - point[i][lane]) * scales_[i];
        }
        for (size_t o = 0; o < n_rows_; ++o) {
            for (size_t i = 0; i < k_; ++i) model_.set(o, i, likelihood_.slope(fits, values, o, i)[lane] / scales_[i]);
            model_.right_side()[o] = residuals_[o][lane];
        }
        const size_t n_kinks = size_t(fits.progress.n_kinks[lane]);
        for (size_t c = 0; c < n_kinks; ++c) {
            const auto normal = [&](size_t i) { return i < n_ ? normals(fits)[c * n_ + i][lane] / scales_[i] : 0; };
            double largest = 0;
            for (size_t i = 0; i < n_; ++i) largest = max(largest, __builtin_fabs(normal(i)));
            for (size_t i = 0; i < k_; ++i) model_.set(n_rows_ + c, i, kink_weight * normal(i) / largest);
            model_.right_side()[n_rows_ + c] = 0;
        }
        model_.factor(n_rows_ + n_kinks, [](size_t) { return true; });
        return rounding;
    }

    void choose_scales(const State &fits, size_t lane) const {
        const bool is_by_size = fits.progress.measures_by_size[lane];
        for (size_t i = 0; i < k_; ++i) {
            const double longest = fits.kept[i][lane], size = max(1.0, __builtin_fabs(fits.best[i][lane]));
            scales_[i] = is_by_size || !longest ? 1 / size : longest;
        }
    }

    void move(const State &fits, size_t lane, const V *from) const {
        for (size_t i = 0; i < k_; ++i) {
            const double change = step_.change[i], low = fits.low[i][lane], high = fits.high[i][lane];
            fits.point[i][lane] = change <= step_.low[i]    ? low
                                  : change >= step_.high[i] ? high
                                                            : clamp(from[i][lane] + change / scales_[i], low, high);
        }
    }

    void keep(const State &fits, size_t lane, const V *values, double chi2) const {
        for (size_t i = 0; i < k_; ++i) {
            fits.best[i][lane] = fits.point[i][lane];
            fits.kept[i][lane] = max(fits.progress.steps[lane] ? fits.kept[i][lane] : 0, lengths_[i][lane]);
        }
        for (size_t f = 0; f < n_values_; ++f) kept_values(fits)[f][lane] = values[f][lane];
        fits.progress.chi2[lane] = chi2;
    }

    // Judges the trial point, whose chi-square is given, and chooses the next.
    int advance(const State &fits, size_t lane, const V *values, double chi2, bool is_sound) {
        Progress &progress = fits.progress;
        const bool is_first = progress.steps[lane] == 0, is_last = progress.is_last_step[lane];
        const double gain = progress.chi2[lane] - chi2, tolerance = progress.tolerance[lane];
        const bool moves = is_sound && gain > (is_last ? -tolerance : 0);
        if (moves || is_first) keep(fits, lane, values, chi2);
        progress.steps[lane] += 1;
        if (is_first && !is_sound) return FASTINV_STALLED;
        if (is_last && !(moves && gain > FitIteration::easing * tolerance)) return release_or_end(fits, lane);
        if (!moves && is_sound) {
            if (!progress.corrections[lane]) look_for_kink(fits, lane, values);
            if (correct(fits, lane, values, chi2)) return goes_on;
        }
        if (progress.n_tries[lane] >= max_iter_) return FASTINV_MAX_ITER;
        if (!moves && progress.crossed_at[lane] >= 0) return hold_kink(fits, lane);

        const bool stalls = !moves && progress.predicted[lane] <= FitIteration::easing * tolerance;
        if (stalls) {
            if (!has_gained(progress, lane, progress.stalled_at)) return release_or_end(fits, lane);
            progress.measures_by_size[lane] = !progress.measures_by_size[lane];
        } else if (!is_first) {
            progress.damping[lane] =
                FitIteration::next_damping<double>(progress.damping[lane], moves ? gain / progress.predicted[lane] : 0,
                                                   progress.curvature[lane] / progress.chi2[lane]);
        }
        return take_step(fits, lane, stalls);
    }

    // Since chi-square was `mark`, which it sets anew.
    static bool has_gained(const Progress &progress, size_t lane, V &mark) {
        const double gain = mark[lane] - progress.chi2[lane];
        mark[lane] = progress.chi2[lane];
        return gain > idle_tolerances * progress.tolerance[lane];
    }

    int release_or_end(const State &fits, size_t lane) {
        Progress &progress = fits.progress;
        if (!progress.n_kinks[lane] || !has_gained(progress, lane, progress.released_at)) return FASTINV_CONVERGED;
        // A long step would also cross other kinks, and its failure would prove nothing.
        progress.n_kinks[lane] = 0;
        return take_step(fits, lane, true);
    }

    void look_for_kink(const State &fits, size_t lane, const V *values) const {
        choose_scales(fits, lane);
        fits.progress.crossed_at[lane] = kinks_.find(fits, lane, {fits.best, fits.point, kept_values(fits), values},
                                                     scales_, normals(fits), size_t(fits.progress.n_kinks[lane]));
    }

    // Goes as far as the kink that the last step crossed, unless it is there already.
    int hold_kink(const State &fits, size_t lane) {
        Progress &progress = fits.progress;
        const double share = progress.crossed_at[lane];
        progress.n_kinks[lane] += 1;
        progress.predicted[lane] *= share;
        if (progress.predicted[lane] <= FitIteration::easing * progress.tolerance[lane])
            return take_step(fits, lane, false);
        for (size_t i = 0; i < k_; ++i)
            fits.point[i][lane] =
                clamp(fits.best[i][lane] + (last_step(fits)[i][lane] *= share), fits.low[i][lane], fits.high[i][lane]);
        progress.corrections[lane] = 0;
        progress.crossed_at[lane] = not_a_number;
        return goes_on;
    }

    // Goes on from a trial that failed, if that promises to undo most of the harm. The damping follows the trial's
    // chi-square, and so leaves free only the steep directions across a valley.
    bool correct(const State &fits, size_t lane, const V *values, double chi2) {
        Progress &progress = fits.progress;
        const double best = progress.chi2[lane], excess = chi2 - best, done = progress.corrections[lane];
        if (done >= most_corrections || (done && !(excess < progress.excess[lane] / 4))) return false;
        choose_scales(fits, lane);
        linearise(fits, lane, fits.point, values);
        // Beyond a kink, the step failed for no fault of its length.
        const bool is_past_kink = progress.crossed_at[lane] >= 0;
        const double damping = is_past_kink ? progress.damping[lane] * best
                                            : max(progress.damping[lane], progress.curvature[lane] / best) * chi2;
        if (!(step_.solve(model_, damping) > (is_past_kink ? 0.999 : 0.75) * excess)) return false;
        move(fits, lane, fits.point);
        progress.corrections[lane] += 1;
        progress.excess[lane] = excess;
        return true;
    }

    // With `is_shortest`, takes the shortest step that still promises a gain that counts.
    int take_step(const State &fits, size_t lane, bool is_shortest) {
        Progress &progress = fits.progress;
        choose_scales(fits, lane);
        const double chi2 = progress.chi2[lane], rounding = linearise(fits, lane, fits.best, kept_values(fits));
        const double tolerance =
            max(max(FitIteration::negligible_gain * chi2, rounding), idle_share * (chi2 - progress.to_beat[lane]));
        double damping = progress.damping[lane] * chi2;
        if (is_shortest && model_.rank) {
            const double steepest = model_.columns[model_.pivots[0]][0];
            damping = 2 * double(k_) * steepest * steepest / FitIteration::negligible_gain;
        }
        damping = min(damping, 1e300);
        double predicted = step_.solve(model_, damping);
        const bool is_last = !(predicted > tolerance) && !((damping ? step_.solve(model_, 0) : 0) > tolerance);
        // The damping alone must not make a step worthless.
        while (!is_last && !(predicted > tolerance) && damping && !poll_.has_happened())
            predicted = step_.solve(model_, damping /= FitIteration::easing);
        move(fits, lane, fits.best);
        progress.damping[lane] = damping ? damping / chi2 : 0;
        progress.tolerance[lane] = tolerance;
        progress.predicted[lane] = predicted;
        progress.curvature[lane] = predicted / inner(step_.change, step_.change, k_);
        progress.is_last_step[lane] = is_last;
        progress.corrections[lane] = 0;
        progress.n_tries[lane] += 1;
        progress.crossed_at[lane] = not_a_number;
        for (size_t i = 0; i < k_; ++i) last_step(fits)[i][lane] = fits.point[i][lane] - fits.best[i][lane];
        return goes_on;
    }

    const Likelihood<double> &likelihood_;
    const size_t n_, k_, n_values_, n_rows_;
    const uint32_t max_iter_;
    const Poll poll_;
    PivotedQr model_;
    BoundedStep step_;
    const HeldKinks kinks_;
    QrCovariance covariance_;
    V *const residuals_, *const roundings_, *const lengths_;
    double *const scales_;
    const bool *is_fitted_ = nullptr;
};

}  // namespace fastinv::FASTINV_ISA
