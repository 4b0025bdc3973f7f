// Weighted least squares within bounds, with its errors: the core's `FitIteration` on its `NormalEquations`, and the
// report of driver/fit_report.hpp. A fit that is not plainly good stays open, for the CPU's further starts. So does one
// that fails the certificate, for the CPU's method for stiff problems.

namespace fastinv::cuda {

struct Fitter : Search {
    FitIteration::Progress progress;

    FASTINV_INLINE Next begin(const Job &job, long row) {
        if (!load_box(job, row) || !load_measurement(job, row)) return Next::row;
        find_nearest(job, measured_);
        attempt = all_steps = fell_at_ = 0;
        stored_chi2_ = infinity;
        is_accepted_ = false;
        return restart(job, row);
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        apply_heads(true);
        const NormalEquations<T> trial(trial_, N);
        const bool is_sound = multiply_out(trial);
        if (FitIteration::accept(*this, N, trial.squares(), is_sound)) {
            for (int i = 0; i < N; ++i) curvatures_[i] = trial.at(i, i);
            trial.factor(root_, residual_);
        }
        FitIteration::solve(*this, N, step_, root_, residual_, true);
        const T predicted = dot<N>(residual_, residual_) - dot<N>(step_.remaining, step_.remaining);
        const FitIteration::Outcome outcome = FitIteration::take_step(*this, N, step_, predicted);
        ++all_steps;
        if (!outcome.has_converged && outcome.is_finite && progress.steps <= job.max_iter) return Next::pass;

        if (progress.chi2 < (1 - 1e-4) * stored_chi2_) {
            trial.invert(root_);
            if (!is_certified(outcome.held_back)) return Next::row;
            report(job, row, outcome.has_converged);
            stored_chi2_ = progress.chi2;
            fell_at_ = attempt;
        }
        const bool is_young = attempt < fell_at_ + 2;
        if ((!is_accepted_ || is_doubtful_) && is_young && attempt < job.n_attempts) return restart(job, row);
        if (!is_accepted_) return Next::row;
        job.status[row] = job.deviations.data ? Verdict::GOOD : Verdict::UNTESTED;
        job.trace[row] = {all_steps, Stage::SOLVER, Stop::CONVERGED, 0};
        return Next::row;
    }

  private:
    FASTINV_INLINE bool load_measurement(const Job &job, long row) {
        bool is_valid = true;
        n_channels_ = 0;
        for (int o = 0; o < M; ++o) {
            double y = job.whitening ? 0 : job.least(row, o);
            for (int k = 0; job.whitening && k < M; ++k) y = fma(job.whitening[o * M + k], job.least(row, k), y);
            const double deviation = job.deviations.data ? job.deviations(row, o) : 1;
            const bool counts = is_finite(y) && deviation > 0 && deviation < infinity;
            is_valid &= counts || (job.skips_nan && y != y);
            n_channels_ += counts;
            weights_[o] = counts ? job.output_scale[o] / sqrt(deviation * deviation + job.noise_floor[o]) : 0;
            measured_[o] = counts ? inner_output(job, y, o) : job.typical_outputs[o];
        }
        return is_valid && n_channels_;
    }

    FASTINV_INLINE Next restart(const Job &job, long row) {
        progress = {0};
        return start(job, row);
    }

    // Returns whether the products are finite. An input that is held has no column.
    FASTINV_INLINE bool multiply_out(const NormalEquations<T> &trial) {
        for (int k = 0; k < n_products; ++k) trial_[k] = 0;
        for (int o = 0; o < M; ++o) {
            T line[N + 1];
            for (int i = 0; i < N; ++i) line[i] = low[i] < high[i] ? weights_[o] * jacobian[o * N + i] : 0;
            line[N] = weights_[o] * (values[o] - measured_[o]);
            for (int i = 0; i <= N; ++i)
                for (int j = 0; j <= i; ++j) trial.at(i, j) = fma(line[i], line[j], trial.at(i, j));
        }
        T total = 0;
        for (int i = 0; i <= N; ++i) total += trial.at(i, i);
        return is_finite(total);
    }

    FASTINV_INLINE T product(int i, int j) const { return dot<N>(root_ + i * N, root_ + j * N); }

    // Once `root_` is inverted. In a certified fit, only an input that changes no output is unseen.
    FASTINV_INLINE bool is_certified(double held_back) const {
        double variances = 0;
        for (int i = 0; i < N; ++i) {
            if (curvatures_[i] == 0) continue;
            if (!(product(i, i) * NormalEquations<T>::ridge_for(curvatures_[i]) <= FitIteration::slightly_unseen))
                return false;
            variances += product(i, i);
        }
        return variances > 0 && held_back * variances <= 1;
    }

    FASTINV_INLINE void report(const Job &job, long row, bool is_converged) {
        store_best(job, row);
        const auto is_unseen = [&](int i) { return curvatures_[i] == 0; };
        const auto is_held = [&](int i) { return job.low(row, i) == job.high(row, i); };
        double n_fitted = 0;
        for (int i = 0; i < N; ++i) {
            const double x = job.x[row * N + i];
            const bool is_on_bound = (x == job.low(row, i) || x == job.high(row, i)) && !is_held(i);
            job.on_bound[row * N + i] = is_on_bound;
            n_fitted += !is_on_bound && !is_unseen(i);
        }
        const bool is_tested = job.deviations.data;
        const double chi2 = progress.chi2, dof = max(n_channels_ - n_fitted, 0.0);
        const double scale = is_tested ? 1 : dof > 0 ? sqrt(chi2 / dof) : infinity;
        for (int i = 0; i < N; ++i) {
            const double unit = scale * job.input_scale[i];
            const double error = is_held(i) ? 0 : is_unseen(i) ? infinity : abs(unit) * sqrt(product(i, i));
            const double in_box = is_held(i) ? infinity : deviation_per_width * (job.high(row, i) - job.low(row, i));
            job.x_std[row * N + i] = error;
            job.identifiable[row * N + i] = error < min(in_box, job.input_spread[i]);
            for (int j = 0; job.covariance && j < N; ++j)
                job.covariance[(row * N + i) * N + j] = i == j                     ? error * error
                                                        : is_held(i) || is_held(j) ? 0
                                                        : is_unseen(i) || is_unseen(j)
                                                            ? not_a_number
                                                            : unit * scale * job.input_scale[j] * product(i, j);
        }
        const double chance = is_tested ? chi_square_survival(chi2, size_t(max(dof, 1.0))) : not_a_number;
        job.chi2[row] = chi2 > 0 ? chi2 / (scale * scale) : 0;
        job.dof[row] = dof;
        job.p_value[row] = chance;
        job.noise[row] = is_tested ? not_a_number : scale;
        is_accepted_ = is_converged && !(chance < poor_chance);
        is_doubtful_ = is_tested ? chance < doubtful_chance : chi2 > nearly_exact * nearly_exact * job.output_spread;
    }

    static constexpr int n_products = (N + 1) * (N + 2) / 2;

    DampedStep<N> step_;
    T measured_[M], weights_[M], trial_[n_products], root_[N * N], residual_[N], curvatures_[N], stored_chi2_;
    int n_channels_, fell_at_;
    bool is_accepted_, is_doubtful_;
};

}  // namespace fastinv::cuda
