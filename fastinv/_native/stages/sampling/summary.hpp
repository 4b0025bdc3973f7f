// From weighted particles to a row's means, deviations, quantiles and draws, in the user's units.
#pragma once

#include <algorithm>

#include "importance.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Summary {
  public:
    Summary(const Target<T> &target, size_t capacity, size_t n_draws, Arena &arena)
        : target_(target),
          n_(target.n),
          n_draws_(n_draws),
          values_(arena.take<double>(capacity)),
          sorted_(arena.take<Weighted>(capacity)),
          ends_(arena.take<uint32_t>(capacity + 1)),
          sources_(arena.take<uint32_t>(n_draws)) {}

    void write(const Particles<T> &particles, const Sample &sample, Random<T> &random,
               const fastinv_sampling &out) const {
        // They come out shuffled, so any part of them is a sample too.
        particles.resample(sample.count, n_draws_, random, [&](size_t k, size_t source) {
            const size_t other = size_t(double(first_lane(random.uniform())) * (k + 1));
            sources_[k] = sources_[other];
            sources_[other] = uint32_t(source);
        });
        for (size_t i = 0; i < n_; ++i) {
            const Moments own = find_values(particles, sample.count, i);
            if (out.mean) out.mean[i] = own.mean;
            if (out.deviation) out.deviation[i] = own.deviation;
            for (size_t k = 0; k < n_draws_; ++k) out.draws[k * n_ + i] = values_[sources_[k]];
            if (out.quantiles) write_quantiles(sort(particles, sample.count, own), sample, own.total, i, out.quantiles);
        }
    }

  private:
    struct Weighted {
        double value, weight;
    };
    struct Moments {
        double total, mean, deviation, least, most;
    };

    Moments find_values(const Particles<T> &particles, size_t count, size_t i) const {
        for (size_t k = 0; k < count; ++k) values_[k] = target_.origin[i];
        for (size_t j = 0; j < target_.d; ++j)
            if (const double slope = target_.basis[j * n_ + i])
                for (size_t c = 0; c < count / lanes<T>; ++c)
                    for (size_t lane = 0; lane < lanes<T>; ++lane)
                        values_[c * lanes<T> + lane] += slope * particles.point(c)[j][lane];
        const double centre = target_.input(target_.origin[i], i);
        double total = 0, sum = 0, squares = 0, least = infinity, most = -infinity;
        for (size_t k = 0; k < count; ++k) {
            const double weight = particles.at(k, particles.weight);
            if (!weight) continue;
            const double value = values_[k] = target_.input(values_[k], i);
            total += weight;
            sum += weight * (value - centre);
            squares += weight * (value - centre) * (value - centre);
            least = min(value, least);
            most = max(value, most);
        }
        return {total, centre + sum / total, __builtin_sqrt(max(squares - sum * sum / total, 0.0) / total), least,
                most};
    }

    // Those that have weight, first into as many even buckets as there are particles. Returns their number.
    size_t sort(const Particles<T> &particles, size_t count, const Moments &own) const {
        const double gain = own.most - own.least < infinity ? (count - 1) / (own.most - own.least + 1e-300) : 0;
        const auto bucket = [&](size_t k) { return size_t(clamp((values_[k] - own.least) * gain, 0.0, count - 1.0)); };
        for (size_t b = 0; b <= count; ++b) ends_[b] = 0;
        for (size_t k = 0; k < count; ++k)
            if (particles.at(k, particles.weight)) ++ends_[bucket(k) + 1];
        uint32_t fullest = 0;
        for (size_t b = 0; b < count; ++b) {
            fullest = max(fullest, ends_[b + 1]);
            ends_[b + 1] += ends_[b];
        }
        for (size_t k = 0; k < count; ++k)
            if (const double weight = particles.at(k, particles.weight))
                sorted_[ends_[bucket(k)]++] = {values_[k], weight};
        const size_t n_sorted = ends_[count];
        if (fullest > 64)
            std::sort(sorted_, sorted_ + n_sorted,
                      [](const Weighted &a, const Weighted &b) { return a.value < b.value; });
        for (size_t k = 1; k < n_sorted; ++k)
            for (size_t at = k; at && sorted_[at].value < sorted_[at - 1].value; --at)
                exchange(sorted_[at], sorted_[at - 1]);
        return n_sorted;
    }

    void write_quantiles(size_t count, const Sample &sample, double total, size_t i, double *quantiles) const {
        double middle = sorted_[0].weight / 2;
        for (size_t q = 0, k = 0; q < FASTINV_N_QUANTILES; ++q) {
            const double wanted = total * quantile_place(q, sample);
            const auto gap = [&] { return (sorted_[k].weight + sorted_[k + 1].weight) / 2; };
            for (; k + 1 < count && middle + gap() < wanted; ++k) middle += gap();
            const double share = k + 1 < count ? max(wanted - middle, 0.0) / gap() : 0;
            const double below = sorted_[k].value, above = sorted_[min(k + 1, count - 1)].value;
            quantiles[q * n_ + i] = !target_.is_category(i) ? min(below + share * (above - below), above)
                                    : share < 0.5           ? below
                                                            : above;
        }
    }

    const Target<T> &target_;
    const size_t n_, n_draws_;
    double *const values_;
    Weighted *const sorted_;
    uint32_t *const ends_, *const sources_;
};

}  // namespace fastinv::FASTINV_ISA
