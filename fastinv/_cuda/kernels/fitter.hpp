// One local fit in float64, with its errors: the core's `FitIteration` on its `NormalEquations`. A row whose fit fails
// the certificate is given up, for the CPU's method for stiff problems.
//
// A sampler needs only a point near the optimum, and none of its errors. So where the job can mark rows as
// `uncertified`, a fit may also end on a kink, or leave some combination of the inputs undetermined.
//
// With `curvatures`, it only writes J'J of the measurement at each point that is not NaN.

#include "../../_native/search/fit_iteration.hpp"
#include "damped_step.hpp"
#include "local_fit.hpp"

namespace fastinv::cuda {

struct Fitter : LocalFit {
    FitIteration::Progress progress;

    FASTINV_INLINE Next begin(const Job &job, long row) {
        this->row = row;
        if (job.curvatures && std::isnan(job.points[place(job) * N])) return Next::row;
        set_out(job, row);
        progress = {0};
        earlier_steps_ = 0;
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
        const bool is_for_sampler = job.uncertified && job.is_scaled;
        const bool is_stuck = !is_for_sampler && FitIteration::keeps_stumbling(progress);
        if (!outcome.is_finite) return Next::row;
        if (!outcome.has_converged && !is_stuck && progress.steps <= job.max_iter) return Next::pass;
        if (!(write_errors(job, root, outcome.held_back) && outcome.has_converged)) {
            if (outcome.has_converged && !progress.has_failed && !earlier_steps_) return go_on_undamped();
            if (!is_for_sampler) return Next::row;
            job.uncertified[row] = true;
            find_dependent_inputs(job, root, residual);
        }
        store_best(job);
#pragma unroll 1
        for (int p = 0; job.is_scaled && p < n_priors; ++p)
            job.prior_gains[row * n_priors + p] =
                score_prior(job, p, prior_values_of(job, row, p), best).slope / job.prior_lengths[p];
        job.fit_costs[row] = progress.chi2;
        job.steps[row] = earlier_steps_ + unsigned(progress.steps);
        job.status[row] = open;
        return Next::row;
    }

  private:
    // A fit that starts at its optimum ends before its damping has fallen, and so may miss the certificate.
    FASTINV_INLINE Next go_on_undamped() {
        constexpr T least_damping = 1e-6;
        earlier_steps_ = unsigned(progress.steps);
        progress = {0, 0, infinity, least_damping};
        copy(best, N, point);
        return Next::pass;
    }

    // Returns whether the fit is certified. Then only an input that changes no output is unseen.
    FASTINV_INLINE bool write_errors(const Job &job, T *root, double held_back) {
        const NormalEquations<T> kept(kept_, N);
        kept.invert(root);
        T *const covariance = job.covariances + long(row) * N * N, variances = 0;
        bool has_digits = true;
        FASTINV_OWN(i) FASTINV_OWN(j) if (j <= i) {
            const T own = dot(root + i * N, root + j * N, N), outer = own * (job.input_scale[i] * job.input_scale[j]);
            const bool is_unseen = i == j && !(own * kept.ridge(i) <= FitIteration::slightly_unseen);
            covariance[i * N + j] = covariance[j * N + i] = is_unseen ? infinity : outer;
            if (i == j) job.unseen[long(row) * N + i] = is_unseen;
            if (i != j || kept.at(i, i) == 0) continue;
            has_digits &= !is_unseen;
            variances += own;
        }
        return has_digits && variances > 0 && held_back * variances <= 1;
    }

    // They take no degree of freedom. An input adds nothing to those before it if its pivot is little more than the
    // ridge.
    FASTINV_INLINE void find_dependent_inputs(const Job &job, T *root, T *residual) {
        const NormalEquations<T> kept(kept_, N);
        FASTINV_OWN(i) if (!(low[i] < best[i] && best[i] < high[i])) take_out(kept, i);
        kept.factor(root, residual);
        FASTINV_OWN(i) job.unseen[long(row) * N + i] = root[i * N + i] * root[i * N + i] < 1e5 * kept.ridge(i);
    }

    T kept_[n_products];
    unsigned earlier_steps_;
};

}  // namespace fastinv::cuda
