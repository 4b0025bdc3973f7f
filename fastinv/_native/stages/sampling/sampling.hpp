// The posterior of one row, whose draws fill the lanes. It tries importance sampling, then tempering, and then
// tempering with more particles.
//
// The GPU compiles this folder too, with a warp for a vector and its own `Target` and `Summary`. See simd/warp.hpp.
#pragma once

#include "summary.hpp"
#include "tempering.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Sampling {
  public:
    Sampling(Target<T> &target, fastinv_sampling &asked, Arena &arena)
        : asked_(asked),
          size_(max(fewest_particles, ceil_div(5 * asked_.n_draws, 2 * 32) * 32)),
          capacity_(max(more_particles * fewest_particles, 2 * size_)),
          target_(target),
          laplace_(target_, asked_, arena),
          particles_(capacity_, target_.most_dimensions, arena),
          importance_(target_, laplace_, random_, arena),
          tempering_(target_, laplace_, random_, capacity_, arena),
          summary_(target_, capacity_, asked_.n_draws, arena),
          interrupted_(arena.interrupted) {}

    // Returns false if the row needs tempering, and must do without.
    bool run(bool may_temper = true) {
        asked_.outcome = FASTINV_NOT_SAMPLED;
        if (!target_.load()) return true;
        const bool is_proper = laplace_.find();
        if (sizeof(T) == 4 && !(is_proper && target_.blur() < most_blur && laplace_.finest_detail() > finest_detail)) {
            asked_.outcome = FASTINV_NEEDS_FLOAT64;
            return true;
        }
        if (!is_proper) return true;
        random_.restart(asked_.key);
        Sample sample{};
        if (!target_.d || (asked_.may_be_easy && !laplace_.has_free_category))
            sample = importance_.run(particles_, easy_size(), capacity_);
        if (!sample.is_trusted && !may_temper) return false;
        if (!sample.is_trusted) sample = tempering_.run(particles_, size_, false);
        if (!sample.is_trusted && asked_.is_worth_effort) sample = tempering_.run(particles_, capacity_, false);
        asked_.n_passes = target_.n_passes;
        if (!sample.count || interrupted_.has_happened()) return true;
        summary_.write(particles_, sample, random_, asked_);
        asked_.effective_size = sample.effective_size;
        asked_.log_evidence = sample.log_mass + target_.log_error_volume - log_prior_mass();
        asked_.outcome = sample.is_trusted ? FASTINV_TRUSTED : FASTINV_DOUBTED;
        return true;
    }

  private:
    // With two and a half particles for each draw, no draw need be repeated.
    static constexpr size_t fewest_particles = 512, more_particles = 4;
    // Past these, float32's rounding would show in the cost, or in the inputs.
    static constexpr double most_blur = 0.02, finest_detail = 1e-5;

    // Nearly equal weights repeat no draw from fewer.
    size_t easy_size() const { return ceil_div(7 * max<size_t>(asked_.n_draws, 200), 5 * 32) * 32; }

    double log_prior_mass() {
        if (!__builtin_isnan(laplace_.log_prior_mass))
            return laplace_.log_prior_mass < infinity ? laplace_.log_prior_mass : not_a_number;
        if (!target_.d) return log_prior_at_point();
        const Sample prior = tempering_.run(particles_, fewest_particles, true);
        return prior.is_trusted ? prior.log_mass : not_a_number;
    }

    // Where nothing is free, the prior's mass is its value.
    double log_prior_at_point() {
        target_.evaluate(particles_, lanes<T>, true);
        return first_lane(Vec<T>(particles_[0][particles_.log_target]));
    }

    fastinv_sampling &asked_;
    const size_t size_, capacity_;
    Random<T> random_;
    Target<T> &target_;
    Laplace<T> laplace_;
    const Particles<T> particles_;
    ImportanceSampler<T> importance_;
    Tempering<T> tempering_;
    const Summary<T> summary_;
    const Interrupt interrupted_;
};

}  // namespace fastinv::FASTINV_ISA
