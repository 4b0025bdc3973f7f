// One local fit in float64, with its errors: the core's `FitIteration` on its `NormalEquations`. A row whose fit fails
// the certificate is given up, for the CPU's method for stiff problems.
//
// With `curvatures`, it only writes J'J of the measurement at each point that is not NaN.

namespace fastinv::cuda {

struct Fitter : LocalFit {
    FitIteration::Progress progress;

    FASTINV_INLINE Next begin(const Job &job, long row) {
        this->row = row;
        if (job.curvatures && std::isnan(job.points[place(job) * N])) return Next::row;
        set_out(job, row);
        progress = {0};
        job.status[row] = given_up;
        return Next::pass;
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        if (job.curvatures) {
            FASTINV_ALL(k, n_products) job.curvatures[place(job) * n_products + k] = products[k];
            job.status[row] = open;
            return Next::row;
        }
        const bool is_sound = complete(job);
        const bool moves = FitIteration::accept(*this, N, products[n_products - 1], is_sound);
        assign(moves, products, n_products, kept_);
        T root[N * N], residual[N];
        NormalEquations<T>(kept_, N).factor(root, residual);
        DampedStep<N> step;
        FitIteration::solve(*this, N, step, root, residual, true);
        const T predicted = dot(residual, residual, N) - dot(step.remaining, step.remaining, N);
        const FitIteration::Outcome outcome = FitIteration::take_step(*this, N, step, predicted);
        const bool is_stuck = !job.takes_kinks && FitIteration::keeps_stumbling(progress);
        if (!outcome.has_converged)
            return outcome.is_finite && !is_stuck && progress.steps <= job.max_iter ? Next::pass : Next::row;
        if (!write_errors(job, root, outcome.held_back)) return Next::row;
        store_best(job);
#pragma unroll 1
        for (int p = 0; job.is_scaled && p < n_priors; ++p)
            job.prior_gains[row * n_priors + p] =
                score_prior(job, p, prior_values_of(job, row, p), best).slope / job.prior_lengths[p];
        job.fit_costs[row] = progress.chi2;
        job.steps[row] = unsigned(progress.steps);
        job.status[row] = open;
        return Next::row;
    }

  private:
    // Returns whether the fit is certified. Then only an input that changes no output is unseen.
    FASTINV_INLINE bool write_errors(const Job &job, T *root, double held_back) {
        const NormalEquations<T> kept(kept_, N);
        kept.invert(root);
        T *const covariance = job.covariances + long(row) * N * N, variances = 0;
        bool has_digits = true;
        FASTINV_OWN(i) FASTINV_OWN(j) if (j <= i) {
            const T own = dot(root + i * N, root + j * N, N), outer = own * (job.input_scale[i] * job.input_scale[j]);
            const bool is_unseen = i == j && kept.at(i, i) == 0;
            covariance[i * N + j] = covariance[j * N + i] = is_unseen ? infinity : outer;
            if (i != j || is_unseen) continue;
            has_digits &= own * kept.ridge(i) <= FitIteration::slightly_unseen;
            variances += own;
        }
        const bool is_on_kink = job.takes_kinks && progress.has_failed > 0;
        return has_digits && variances > 0 && (held_back * variances <= 1 || is_on_kink);
    }

    T kept_[n_products];
};

}  // namespace fastinv::cuda
