// A fit's noise and priors, from the job. Errors that the outputs share are left to the CPU.

#include "../../_native/search/prior.hpp"
#include "task.hpp"

namespace fastinv::cuda {

constexpr bool has_law = law != FASTINV_NORMAL_NOISE;

FASTINV_INLINE NoiseLaw<T> law_of(const Job &job) {
    return {fastinv_noise_law(law), M, job.law_share, job.law_floor, job.law_variance};
}

// One output of a row, in the user's units. One that is left out has the weight 0.
struct Channel {
    double measured, weight;

    FASTINV_INLINE Channel(const Job &job, long row, int o, int n_outputs = M)
        : measured(job.measured[row * n_outputs + o]), weight(job.channel_weights[row * job.weight_stride + o]) {
        if (!(is_finite(measured) && weight > 0)) measured = job.output_offset[o], weight = 0;
    }

    // In the network's units, as if the noise were normal.
    FASTINV_INLINE double normal_weight(const Job &job, int o) const {
        return !weight ? 0 : weight * job.output_scale[o] * (has_law ? law_of(job).usual_slope(T(measured), o) : 1);
    }

    // The term of a network's value, whose slope is by that value.
    FASTINV_INLINE Scored<T> score(const Job &job, T value, int o) const {
        const double scale = job.output_scale[o], offset = job.output_offset[o];
        if constexpr (!has_law) {
            const T residual = weight * fma(double(value), scale, offset - measured);
            return {residual * residual, residual, T(weight * scale)};
        }
        const Scored<T> own = law_of(job)(fma(value, T(scale), T(offset)), T(measured), o);
        return weight ? Scored<T>{own.cost, own.residual, own.slope * T(scale)} : Scored<T>{};
    }
};

FASTINV_INLINE PriorValues<T> prior_values_of(const Job &job, long row, int p) {
    const double loc = job.prior_values(row, 4 * p), scale = job.prior_values(row, 4 * p + 1);
    return {T(job.prior_lengths[p] / scale), T((job.prior_centres[p] - loc) / scale),
            T(job.prior_values(row, 4 * p + 2)), T(job.prior_values(row, 4 * p + 3)), 1};
}

// The term of a prior at a standardised point, whose slope is by the prior's form.
FASTINV_INLINE Scored<T> score_prior(const Job &job, int p, const PriorValues<T> &own, const T *point) {
    T value = 0;
    FASTINV_OWN(i) value = fma(job.prior_forms[p * N + i], point[i], value);
    const Scored<T> term = Prior<T>(job.priors[p])(fma(own.gain, value, own.shift), own.a, own.b);
    return {term.cost, term.residual, term.slope * own.gain};
}

}  // namespace fastinv::cuda
