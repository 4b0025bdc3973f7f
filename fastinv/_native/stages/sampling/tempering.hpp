// Sequential Monte Carlo, from a wide start q to the posterior p, through the densities q^(1 - b) p^b.
//
// Each stage raises b as far as the weights allow, resamples, and then moves the particles until they have partly
// forgotten where they were. The particles form two halves that are resampled apart. Each half moves by a mixture that
// was fitted to the other, with a further part at each of the fit's optima: by new draws, which cross between modes,
// and by short steps, which follow a ridge. The mass comes from bridge sampling between the last particles and those
// draws.
//
// The sample is trusted if the particles did forget, the halves agree, and that mass agrees with the stages' own.
#pragma once

#include "clusters.hpp"
#include "importance.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Tempering {
    using V = Vec<T>;
    using Cloud = Particles<T>;

  public:
    Tempering(Target<T> &target, const Laplace<T> &laplace, Random<T> &random, size_t capacity, Arena &arena)
        : target_(target),
          laplace_(laplace),
          random_(random),
          start_(1, target.most_dimensions, arena),
          mixtures_{{most_parts, target.most_dimensions, arena}, {most_parts, target.most_dimensions, arena}},
          clusters_(capacity / 2, target.most_dimensions, arena),
          proposed_(capacity, target.most_dimensions, arena),
          arrived_(capacity, target.most_dimensions, arena),
          interrupted_(arena.interrupted) {}

    // With `is_prior`, of the prior alone.
    FASTINV_CALLED Sample run(const Cloud &particles, size_t count, bool is_prior) {
        particles_ = &particles;
        count_ = count;
        is_prior_ = is_prior;
        d_ = target_.d;
        power_ = 0;
        step_size_ = 0.7;
        if (!set_out()) return {};
        double memory = 1;
        for (size_t stage = 0; power_ < 1; ++stage) {
            if (stage == most_stages || interrupted_.has_happened()) return {};
            raise_power();
            memory = move();
        }
        if (interrupted_.has_happened()) return {};
        for (size_t c = 0; c < count / lanes<T>; ++c) particles[c][Cloud::weight] = splat(T(1));
        const double size = lasting_share * count * (1 - max(memory, 0.0)) / (1 + max(memory, 0.0)),
                     bridge = __builtin_log(from_draws_ / from_particles_);
        const bool is_trusted =
            memory < trusted_memory && disagreement() < most_disagreement && __builtin_fabs(bridge) < widest_bridge;
        return {count, size, log_mass_ + bridge, is_trusted};
    }

  private:
    static constexpr size_t most_parts = Clusters<T>::most + 1 + FASTINV_MOST_MODES, most_stages = 200;
    // The effective share of the particles that a stage leaves.
    static constexpr double kept_share = 0.6;
    // A stage ends once the particles' correlation with where they arrived is this low, or after so many sweeps.
    static constexpr double stage_memory = 0.5, last_memory = 0.2, trusted_memory = 0.4;
    static constexpr size_t stage_sweeps = 12, last_sweeps = 200, sweeps_per_fit = 4;
    // After so many of the last sweeps, a slow row makes do with more memory, and so with a smaller effective size.
    static constexpr size_t patient_sweeps = 40;
    static constexpr double slow_memory = 0.33;
    // Of the halves' means, in standard errors; and of the two masses, in their logarithm.
    static constexpr double most_disagreement = 4.5, widest_bridge = 2;
    // Where more of the new draws are accepted, short steps are not needed.
    static constexpr double good_draws = 0.2, good_steps = 0.3;
    // What the stages lost, the last moves do not all bring back. Runs with other seeds agree as this share predicts.
    static constexpr double lasting_share = 0.75;
    static constexpr double optima_weight = 0.05;

    size_t half() const { return count_ / 2; }

    // Draws from the start within the limits. It shrinks until enough of them lie there.
    FASTINV_CALLED bool set_out() {
        constexpr size_t most_rounds = 48, most_halvings = 24;
        for (size_t halving = 0; halving < most_halvings; ++halving) {
            start_.clear(d_);
            laplace_.add_prior(start_, 1.0 / (1 << halving));
            size_t n_kept = 0, n_drawn = 0;
            for (size_t round = 0; round < most_rounds && n_kept * most_rounds >= round * count_ / 2 && !interrupted_();
                 ++round) {
                for (size_t c = 0; c < count_ / lanes<T>; ++c) {
                    start_.draw(random_, proposed_.point(c));
                    proposed_[c][Cloud::log_start] = start_.log_density(proposed_.point(c));
                }
                target_.evaluate(proposed_, count_, true);
                sync_lanes();
                for (size_t k = 0; k < count_ && n_kept < count_; ++k, ++n_drawn)
                    if (proposed_.at(k, Cloud::log_target) > never<T>) particles_->copy_one(n_kept++, proposed_, k, d_);
                sync_lanes();
                if (n_kept < count_) continue;
                log_mass_ = __builtin_log(double(n_kept) / n_drawn);
                target_.evaluate(*particles_, count_, is_prior_);
                return particles_->weigh(half(), 0).effective_size > 1 &&
                       particles_->from(half()).weigh(half(), 0).effective_size > 1;
            }
        }
        return false;
    }

    void raise_power() {
        // Points at which the network has no value count for nothing at any power.
        const double wanted = kept_share * particles_->weigh(count_, 0).effective_size;
        double rise = 1 - power_;
        if (particles_->weigh(count_, rise).effective_size < wanted) {
            double low = __builtin_log(max(power_ * 1e-3, 1e-30)), high = __builtin_log(rise);
            while (high - low > 0.05) {
                const double middle = (low + high) / 2;
                (particles_->weigh(count_, __builtin_exp(middle)).effective_size < wanted ? high : low) = middle;
            }
            rise = min(rise, __builtin_exp(low));
        }
        power_ = rise == 1 - power_ ? 1 : power_ + rise;
        log_mass_ += particles_->weigh(count_, rise).log_mean;
        for (size_t first = 0; first < count_; first += half()) {
            const Cloud own = particles_->from(first);
            own.weigh(half(), rise);
            own.resample(half(), half(), random_,
                         [&](size_t k, size_t source) { arrived_.copy_one(first + k, own, source, d_); });
        }
        particles_->copy_all(arrived_, count_, d_);
    }

    // Returns the correlation that is left.
    FASTINV_CALLED double move() {
        const bool is_last = power_ == 1;
        double memory = 1, draws_accepted = 0;
        from_draws_ = from_particles_ = 0;
        for (size_t sweep = 0; sweep < (is_last ? last_sweeps : stage_sweeps) && !interrupted_(); ++sweep) {
            for (size_t own = 0; sweep % sweeps_per_fit == 0 && own < 2; ++own) {
                clusters_.fit(particles_->from((1 - own) * half()), half(), d_, mixtures_[own]);
                if (!is_prior_) laplace_.add_optima(mixtures_[own], optima_weight, power_);
            }
            const bool is_new = sweep % sweeps_per_fit == 0, draws = is_new || draws_accepted > good_draws;
            const double accepted = (sweep_half(0, draws, is_new) + sweep_half(1, draws, is_new)) / count_;
            if (draws)
                draws_accepted = accepted;
            else
                step_size_ = clamp(step_size_ * __builtin_exp(2 * (accepted - good_steps)), 1e-4, 1.0);
            memory = correlation(is_last);
            const bool is_slow = sweep >= patient_sweeps;
            if (memory < (!is_last ? stage_memory : is_slow ? slow_memory : last_memory)) break;
        }
        return memory;
    }

    V log_tempered(const Stored<T> *column) const {
        return column[Cloud::log_start] + T(power_) * (column[Cloud::log_target] - column[Cloud::log_start]);
    }

    // One Metropolis move of each particle. Returns how many were accepted. Meanwhile, a weight is the mixture's
    // density.
    FASTINV_CALLED double sweep_half(size_t own, bool draws, bool is_new_mixture) {
        const Cloud particles = particles_->from(own * half());
        const Mixture<T> &mixture = mixtures_[own];
        for (size_t c = 0; c < half() / lanes<T>; ++c) {
            if (is_new_mixture || !draws) particles[c][Cloud::weight] = mixture.log_density(particles.point(c));
            if (draws)
                mixture.draw(random_, proposed_.point(c));
            else
                mixture.step(random_, particles.point(c), T(step_size_), proposed_.point(c));
            proposed_[c][Cloud::weight] = mixture.log_density(proposed_.point(c));
            proposed_[c][Cloud::log_start] = start_.log_density(proposed_.point(c));
        }
        target_.evaluate(proposed_, half(), is_prior_);
        V n_accepted{}, from_draws{}, from_particles{}, slope;
        for (size_t c = 0; c < half() / lanes<T> && !interrupted_.has_happened(); ++c) {
            const V before = log_tempered(particles[c]) - particles[c][Cloud::weight];
            const V after = log_tempered(proposed_[c]) - proposed_[c][Cloud::weight];
            const Mask<T> counts = (proposed_[c][Cloud::log_target] > never<T>)&is_finite(after);
            const Mask<T> moves = counts & (log(random_.uniform()) < after - before);
            assign(moves, proposed_[c], Cloud::first_coordinate + d_, particles[c]);
            n_accepted += moves ? splat(T(1)) : V{};
            from_draws += counts ? sigmoid(after - T(log_mass_), slope) : V{};
            from_particles += sigmoid(T(log_mass_) - before, slope);
        }
        from_draws_ += draws * total_of(from_draws);
        from_particles_ += draws * total_of(from_particles);
        return total_of(n_accepted);
    }

    struct Spread {
        double mean, variance;
    };

    FASTINV_CALLED Spread spread_of(const Cloud &particles, size_t count, size_t feature) const {
        V sum{}, squares{};
        for (size_t c = 0; c < count / lanes<T>; ++c) sum += particles[c][feature];
        const double mean = total_of(sum) / count;
        for (size_t c = 0; c < count / lanes<T>; ++c)
            squares += (particles[c][feature] - T(mean)) * (particles[c][feature] - T(mean));
        return {mean, total_of(squares) / count};
    }

    // The coordinates, and then the density, which shows what lies across a thin ridge.
    size_t feature(size_t j) const { return j < d_ ? Cloud::first_coordinate + j : size_t(Cloud::log_target); }

    // The largest over the features, or else their mean.
    double correlation(bool is_largest) const {
        double largest = 0, sum = 0;
        for (size_t j = 0; j <= d_; ++j) {
            const Spread now = spread_of(*particles_, count_, feature(j)),
                         then = spread_of(arrived_, count_, feature(j));
            V products{};
            for (size_t c = 0; c < count_ / lanes<T>; ++c)
                products += ((*particles_)[c][feature(j)] - T(now.mean)) * (arrived_[c][feature(j)] - T(then.mean));
            const double scale = __builtin_sqrt(now.variance * then.variance),
                         own = total_of(products) / count_ / scale;
            // A flat density has nothing to forget, and particles that all sit on one point have not begun to.
            const double kept = j == d_ && !(scale > 1e-6) ? 0 : scale > 0 ? own : 1;
            largest = max(kept, largest);
            sum += kept;
        }
        return is_largest ? largest : sum / (d_ + 1);
    }

    double disagreement() const {
        double most = 0;
        for (size_t j = 0; j <= d_; ++j) {
            const Spread first = spread_of(*particles_, half(), feature(j)),
                         second = spread_of(particles_->from(half()), half(), feature(j));
            const double error = __builtin_sqrt((first.variance + second.variance + (j == d_) * 1e-6) / half());
            most = max(__builtin_fabs(first.mean - second.mean) / error, most);
        }
        return most;
    }

    Target<T> &target_;
    const Laplace<T> &laplace_;
    Random<T> &random_;
    Mixture<T> start_, mixtures_[2];
    Clusters<T> clusters_;
    const Cloud proposed_, arrived_;
    const Interrupt interrupted_;
    const Cloud *particles_ = nullptr;
    size_t count_ = 0, d_ = 0;
    bool is_prior_ = false;
    double power_ = 0, step_size_ = 0, log_mass_ = 0, from_draws_ = 0, from_particles_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
