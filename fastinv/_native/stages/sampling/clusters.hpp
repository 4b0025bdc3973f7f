// Fits a mixture to particles of equal weight. Clusters are halved in turn, across a gap or else across their longest
// axis, and then trade their members as in expectation-maximisation with hard assignments.
#pragma once

#include "mixture.hpp"
#include "particles.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Clusters {
    using V = Vec<T>;

  public:
    static constexpr size_t most = 32;

    Clusters(size_t capacity, size_t most_dimensions, Arena &arena)
        : stride_(most_dimensions),
          labels_(arena.take<Stored<T>>(capacity / lanes<T>)),
          members_(arena.take<Stored<T>>(capacity / lanes<T>)),
          means_(arena.take<Uniform<double>>((most + 1) * stride_)),
          scatters_(arena.take<Uniform<double>>((most + 1) * stride_ * stride_)),
          axis_(arena.take<Uniform<double>>(2 * stride_)),
          pooled_(stride_, arena),
          scratch_(stride_, arena) {}

    // The parts' weights add up to 1. One of them spans all the particles.
    FASTINV_CALLED void fit(const Particles<T> &particles, size_t count, size_t d, Mixture<T> &mixture) {
        particles_ = &particles;
        count_ = count;
        d_ = d;
        for (size_t c = 0; c < count / lanes<T>; ++c) labels_[c] = V{};
        measure(most, 0);
        size_t n_clusters = 1;
        for (; 2 * n_clusters <= most && 2 * n_clusters * members_per_dimension * (d + 1) <= count; n_clusters *= 2)
            for (size_t k = 0; k < n_clusters; ++k) halve(k, k + n_clusters);
        for (size_t round = 0;; ++round) {
            n_clusters = fill(n_clusters, mixture);
            if (round == n_rounds || n_clusters == 1) break;
            for (size_t c = 0; c < count / lanes<T>; ++c) {
                mixture.log_density(particles.point(c));
                labels_[c] = mixture.likeliest_part();
            }
        }
        scratch_.fill(d, [&](size_t i, size_t j) { return scatter(most, i, j) / count; });
        mixture.add(whole_weight, mean(most), scratch_);
    }

  private:
    static constexpr size_t members_per_dimension = 8, n_rounds = 1;
    // A proposal that is too narrow traps the particles in its tails, so each covariance is widened.
    static constexpr double whole_weight = 0.1, widening = 1.3;
    // The share of a variance that lies between the two sides of its mean is 0.64 for a normal, and 0.75 for a uniform.
    static constexpr double gap_share = 0.82;

    Uniform<double> *mean(size_t k) const { return means_ + k * stride_; }
    Uniform<double> &scatter(size_t k, size_t i, size_t j) const {
        return scatters_[(k * stride_ + max(i, j)) * stride_ + min(i, j)];
    }
    V is_member(size_t c, size_t label) const { return labels_[c] == T(label) ? splat(T(1)) : V{}; }

    FASTINV_CALLED void measure(size_t k, size_t label) {
        for (size_t c = 0; c < count_ / lanes<T>; ++c) members_[c] = is_member(c, label);
        sizes_[k] = particles_->moments(count_, d_, [&](size_t c) -> V { return members_[c]; }, mean(k), scratch_);
        for (size_t i = 0; i < d_; ++i)
            for (size_t j = 0; j <= i; ++j) scatter(k, i, j) = scratch_[i][j];
    }

    FASTINV_CALLED void halve(size_t k, size_t other) {
        measure(k, k);
        size_t gapped = d_;
        double clearest = gap_share;
        for (size_t i = 0; i < d_; ++i) {
            V n_above{}, sum{};
            for (size_t c = 0; c < count_ / lanes<T>; ++c) {
                const V past = particles_->point(c)[i] - T(mean(k)[i]), counts = past > 0 ? members_[c] : V{};
                n_above += counts;
                sum = fma(counts, past, sum);
            }
            const double above = total_of(n_above), excess = total_of(sum);
            const double share = excess * excess * sizes_[k] / (above * (sizes_[k] - above) * scatter(k, i, i));
            if (share > clearest && share < 1.01) gapped = i, clearest = share;
        }
        for (size_t i = 0; i < d_; ++i) axis_[i] = i == gapped;
        if (gapped == d_) find_longest_axis(k);
        for (size_t c = 0; c < count_ / lanes<T>; ++c) {
            V height{};
            for (size_t i = 0; i < d_; ++i) height += T(axis_[i]) * (particles_->point(c)[i] - T(mean(k)[i]));
            labels_[c] = (members_[c] > 0) & (height > 0) ? splat(T(other)) : labels_[c];
        }
    }

    // By power iteration, with each coordinate in units of its spread over all the particles.
    void find_longest_axis(size_t k) const {
        Uniform<double> *const next = axis_ + stride_;
        for (size_t i = 0; i < d_; ++i) axis_[i] = 1 / ((1 + 0.3 * i) * __builtin_sqrt(scatter(most, i, i) + 1e-60));
        for (size_t round = 0; round < 6; ++round) {
            double largest = 1e-300;
            for (size_t i = 0; i < d_; ++i) {
                next[i] = 0;
                for (size_t j = 0; j < d_; ++j) next[i] += scatter(k, i, j) * axis_[j] / (scatter(most, i, i) + 1e-60);
                largest = max(largest, __builtin_fabs(next[i]));
            }
            for (size_t i = 0; i < d_; ++i) axis_[i] = next[i] / largest;
        }
    }

    // Returns how many clusters have members. A small one borrows from the others' covariance.
    FASTINV_CALLED size_t fill(size_t n_labels, Mixture<T> &mixture) {
        size_t n_clusters = 0;
        for (size_t label = 0; label < n_labels; ++label) {
            measure(n_clusters, label);
            n_clusters += sizes_[n_clusters] > 0;
        }
        pooled_.fill(d_, [&](size_t i, size_t j) {
            double sum = 1e-6 * scatter(most, i, j);
            for (size_t k = 0; k < n_clusters; ++k) sum += scatter(k, i, j);
            return sum / count_;
        });
        mixture.clear(d_);
        for (size_t k = 0; k < n_clusters; ++k) {
            const double borrowed = 2.0 * d_ * d_ / (sizes_[k] + d_);
            scratch_.fill(d_, [&](size_t i, size_t j) {
                return widening * (scatter(k, i, j) + borrowed * pooled_[i][j]) / (sizes_[k] + borrowed);
            });
            mixture.add((1 - whole_weight) * sizes_[k] / count_, mean(k), scratch_);
        }
        return n_clusters;
    }

    const size_t stride_;
    Stored<T> *const labels_, *const members_;
    Uniform<double> *const means_, *const scatters_,
                                       *const axis_;  // the last mean and scatter are those of all the particles
    const Symmetric pooled_, scratch_;
    double sizes_[most + 1] = {};
    const Particles<T> *particles_ = nullptr;
    size_t count_ = 0, d_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
