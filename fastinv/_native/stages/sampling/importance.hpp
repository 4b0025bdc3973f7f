// Importance sampling from Student's t about the best optimum, for a posterior that is nearly normal.
//
// An effective size says nothing of what the draws never reached. So it counts only if most draws within the limits are
// effective and none stands out, which a curved or heavy-tailed posterior does not allow.
#pragma once

#include "laplace.hpp"

namespace fastinv::FASTINV_ISA {

// What a sampler leaves in its particles.
struct Sample {
    size_t count;  // 0 if it has none
    double effective_size, log_mass;
    bool is_trusted;
};

// Of n independent draws, a further one lies below the k-th with the chance k / (n + 1). So they are placed there.
inline double quantile_place(size_t q, const Sample &sample) {
    constexpr double shares[FASTINV_N_QUANTILES] = FASTINV_QUANTILES;
    return shares[q] + (shares[q] - 0.5) / max(sample.effective_size, 1.0);
}

template <class T> class ImportanceSampler {
  public:
    ImportanceSampler(Target<T> &target, const Laplace<T> &laplace, Random<T> &random, Arena &arena)
        : target_(target),
          laplace_(laplace),
          random_(random),
          proposal_(FASTINV_MOST_MODES, target.most_dimensions, arena),
          mean_(arena.take<Uniform<double>>(target.most_dimensions)),
          scatter_(target.most_dimensions, arena),
          interrupted_(arena.interrupted) {}

    // In rounds of `size` draws, until they are worth most of one round.
    FASTINV_CALLED Sample run(const Particles<T> &particles, size_t size, size_t capacity) {
        proposal_.clear(target_.d);
        laplace_.add_optima(proposal_, 1, 1);
        bool is_adapted = false;
        for (size_t count = size, n_inside = 0; count <= capacity; count += size) {
            n_inside += draw(particles.from(count - size), size);
            if (interrupted_.has_happened()) break;
            const Weighing found = particles.weigh(count, 1);
            if (found.effective_size > least_share * n_inside && found.largest * n_inside < most_weight * count) {
                if (found.effective_size > wanted_share * size)
                    return {count, found.effective_size, found.log_mean, true};
                continue;
            }
            // A bound that holds the optimum back, or a skewed prior, shifts the mass without bending it.
            if (is_adapted || found.effective_size < adaptable_share * n_inside ||
                found.effective_size < 4 * (target_.d + 4))
                break;
            const auto weight_of = [&](size_t c) -> Vec<T> { return particles[c][particles.weight]; };
            const double total = particles.moments(count, target_.d, weight_of, mean_, scatter_);
            scatter_.fill(target_.d, [&](size_t i, size_t j) { return scatter_[i][j] / total; });
            proposal_.clear(target_.d);
            proposal_.add(1, mean_, scatter_);
            is_adapted = true;
            count = n_inside = 0;
        }
        return {};
    }

  private:
    static constexpr double least_share = 0.55, adaptable_share = 0.2, wanted_share = 0.72;
    static constexpr double most_weight = 8;  // over the mean of those within the limits

    // Returns how many lie within the limits.
    size_t draw(const Particles<T> &particles, size_t count) const {
        for (size_t c = 0; c < count / lanes<T>; ++c) {
            proposal_.draw(random_, particles.point(c));
            particles[c][particles.log_start] = proposal_.log_density(particles.point(c));
        }
        const size_t before = target_.n_passes;
        target_.evaluate(particles, count, false);
        return target_.n_passes - before;
    }

    Target<T> &target_;
    const Laplace<T> &laplace_;
    Random<T> &random_;
    Mixture<T> proposal_;
    Uniform<double> *const mean_;
    const Symmetric scatter_;
    const Interrupt interrupted_;
};

}  // namespace fastinv::FASTINV_ISA
