// Weighted least squares within bounds, with its errors: the method of search/least_squares.hpp on normal equations,
// and the report of driver/fit_report.cpp. A fit that is not plainly good stays open, for the CPU's further starts; and
// so does one that fails that method's certificate, for the CPU's method for stiff problems.

namespace fastinv::cuda {

struct Fitter : Search {
    FASTINV_INLINE Next begin(const Job &job, long row) {
        if (!load_box(job, row) || !load_measurement(job, row)) return Next::row;
        find_nearest(job, measured_);
        attempt = all_steps = fell_at_ = 0, stored_chi2_ = infinity, is_accepted_ = false;
        return restart(job, row);
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        apply_heads(true);
        const bool is_sound = multiply_out();
        const double gain = chi2_ - trial_[N][N];
        const bool moves = !steps_ || (gain > 0 && is_sound);
        if (moves) copy<N>(point, best), chi2_ = trial_[N][N], factor();
        if (steps_) adapt(gain, moves);
        const bool is_converged = take_step();
        ++steps_, ++all_steps;
        if (!is_converged && is_finite(chi2_ + foreseen_) && steps_ <= job.max_iter) return Next::pass;

        if (chi2_ < (1 - 1e-4) * stored_chi2_) {
            invert_root();
            if (!is_certified()) return Next::row;
            report(job, row, is_converged), stored_chi2_ = chi2_, fell_at_ = attempt;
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
            is_valid &= counts || (job.skips_nan && y != y), n_channels_ += counts;
            weights_[o] = counts ? job.output_scale[o] / sqrt(deviation * deviation + job.noise_floor[o]) : 0;
            measured_[o] = counts ? inner_output(job, y, o) : job.typical_outputs[o];
        }
        return is_valid && n_channels_;
    }

    FASTINV_INLINE Next restart(const Job &job, long row) {
        steps_ = 0, chi2_ = infinity, damping_ = 0.01, has_failed_ = has_met_nan_ = false;
        return start(job, row);
    }

    // The lower triangle of [J r]' [J r], and whether it is finite. An input that is held has no column.
    FASTINV_INLINE bool multiply_out() {
        for (int i = 0; i <= N; ++i) fill<N + 1>(0, trial_[i]);
        for (int o = 0; o < M; ++o) {
            T line[N + 1];
            for (int i = 0; i < N; ++i) line[i] = low[i] < high[i] ? weights_[o] * jacobian[o * N + i] : 0;
            line[N] = weights_[o] * (values[o] - measured_[o]);
            for (int i = 0; i <= N; ++i)
                for (int j = 0; j <= i; ++j) trial_[i][j] = fma(line[i], line[j], trial_[i][j]);
        }
        T total = 0;
        for (int i = 0; i <= N; ++i) total += trial_[i][i];
        return is_finite(total);
    }

    FASTINV_INLINE T ridge(int i) const { return tuning::fit_ridge * curvatures_[i] + 1e-100; }

    // Upper triangular `root_` and `residual_`, with the same products as J and r.
    FASTINV_INLINE void factor() {
        for (int k = 0; k < N; ++k) {
            curvatures_[k] = trial_[k][k];
            for (int j = 0; j <= N; ++j) {
                T entry = j < k ? 0 : trial_[j][k];
                for (int l = 0; j >= k && l < k; ++l)
                    entry = fma(-root_[l * N + k], j < N ? root_[l * N + j] : residual_[l], entry);
                if (j == k) entry = sqrt(max(entry, T(0)) + ridge(k));
                (j < N ? root_[k * N + j] : residual_[k]) = j > k ? entry / root_[k * N + k] : entry;
            }
        }
    }

    FASTINV_INLINE void adapt(double gain, bool moves) {
        has_met_nan_ |= gain != gain;
        if (!(moves && gain > tuning::poor_gain * foreseen_))
            damping_ = max(bend_ / chi2_, tuning::fit_stiffening * damping_), has_failed_ = true;
        else if (gain >= tuning::good_gain * foreseen_)
            damping_ /= tuning::fit_easing;
    }

    // Whether the fit has converged.
    FASTINV_INLINE bool take_step() {
        for (int i = 0; i < N; ++i) step_.low[i] = low[i] - best[i], step_.high[i] = high[i] - best[i];
        const double damping = damping_ * chi2_;
        step_.solve(root_, residual_, damping + 1e-200, tuning::fit_rounds);
        const double square = dot<N>(step_.change, step_.change);
        foreseen_ = dot<N>(residual_, residual_) - dot<N>(step_.remaining, step_.remaining);
        bend_ = abs(foreseen_) / square;
        bool is_last_digits = true;
        for (int i = 0; i < N; ++i) {
            const T change = step_.change[i];
            point[i] = change <= step_.low[i] ? low[i] : change >= step_.high[i] ? high[i] : best[i] + change;
            is_last_digits &= abs(change) <= tuning::last_digits * abs(best[i]);
        }
        // A small step ends the search only if the damping is not what made it small, or has proved to be needed.
        const bool is_trusted = has_failed_ || damping * square <= tuning::harmless_damping * foreseen_;
        const bool is_level = abs(foreseen_) <= tuning::least_fit_promise * chi2_;
        const bool is_done = (is_level && is_trusted) || square <= tuning::least_fit_step;
        const bool takes_last_step =
            is_done && foreseen_ > 0 && square < tuning::longest_unchecked_step && !has_met_nan_;
        const double negligible =
            (has_failed_ ? tuning::negligible_bent_gain : tuning::negligible_gain) * chi2_ + 1e-300;
        const bool is_spent = is_level && (takes_last_step || foreseen_ <= negligible);
        held_back_ = is_spent ? damping * damping * square / negligible : is_last_digits ? damping : infinity;
        if (takes_last_step) copy<N>(point, best), chi2_ = max(chi2_ - foreseen_, 0.0);
        return is_done && is_finite(chi2_ + square);
    }

    // Turns `root_` into its inverse. The product of its rows i and j is then their covariance.
    FASTINV_INLINE void invert_root() {
        for (int i = N - 1; i >= 0; --i) {
            const T per_pivot = 1 / root_[i * N + i];
            for (int j = N - 1; j > i; --j) {
                T sum = 0;
                for (int l = i + 1; l <= j; ++l) sum = fma(root_[i * N + l], root_[l * N + j], sum);
                root_[i * N + j] = -sum * per_pivot;
            }
            root_[i * N + i] = per_pivot;
        }
    }

    FASTINV_INLINE T product(int i, int j) const { return dot<N>(root_ + i * N, root_ + j * N); }

    // After `invert_root`. In a certified fit, only an input that changes no output is unseen.
    FASTINV_INLINE bool is_certified() const {
        double variances = 0;
        for (int i = 0; i < N; ++i) {
            if (curvatures_[i] == 0) continue;
            if (!(product(i, i) * ridge(i) <= tuning::slightly_unseen)) return false;
            variances += product(i, i);
        }
        return variances > 0 && held_back_ * variances <= 1;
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
        const double dof = max(n_channels_ - n_fitted, 0.0);
        const double scale = is_tested ? 1 : dof > 0 ? sqrt(chi2_ / dof) : infinity;
        for (int i = 0; i < N; ++i) {
            const double unit = scale * job.input_scale[i];
            const double error = is_held(i) ? 0 : is_unseen(i) ? infinity : abs(unit) * sqrt(product(i, i));
            const double in_box = is_held(i) ? infinity : deviation_per_width * (job.high(row, i) - job.low(row, i));
            job.x_std[row * N + i] = error, job.identifiable[row * N + i] = error < min(in_box, job.input_spread[i]);
            for (int j = 0; job.covariance && j < N; ++j)
                job.covariance[(row * N + i) * N + j] = i == j                     ? error * error
                                                        : is_held(i) || is_held(j) ? 0
                                                        : is_unseen(i) || is_unseen(j)
                                                            ? not_a_number
                                                            : unit * scale * job.input_scale[j] * product(i, j);
        }
        const double chance = is_tested ? chi_square_survival(chi2_, size_t(max(dof, 1.0))) : not_a_number;
        job.chi2[row] = chi2_ > 0 ? chi2_ / (scale * scale) : 0, job.dof[row] = dof;
        job.p_value[row] = chance, job.noise[row] = is_tested ? not_a_number : scale;
        is_accepted_ = is_converged && !(chance < poor_chance);
        is_doubtful_ = is_tested ? chance < tuning::doubtful_chance
                                 : chi2_ > tuning::nearly_exact * tuning::nearly_exact * job.output_spread;
    }

    DampedStep<N> step_;
    T measured_[M], weights_[M], trial_[N + 1][N + 1], root_[N * N], residual_[N], curvatures_[N];
    T stored_chi2_, chi2_, damping_, foreseen_, bend_;  // the damping is relative to chi-square
    T held_back_;  // times the sum of the variances, the gain that is left over the gain that is negligible
    int n_channels_, steps_, fell_at_;
    bool has_failed_, has_met_nan_, is_accepted_, is_doubtful_;
};

}  // namespace fastinv::cuda
