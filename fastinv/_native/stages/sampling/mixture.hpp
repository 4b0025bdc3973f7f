// A mixture of multivariate Student's t, from which a sampler proposes.
//
// A part is a normal whose covariance is scaled by nu / chi-square(nu). A step from x first draws the part and the
// scale that x may have come from. It then mixes x with a new draw of that normal (preconditioned Crank-Nicolson). Such
// a step leaves the mixture as it is, so Metropolis accepts it by the ratio of the target to the mixture, whatever its
// size.
#pragma once

#include "random.hpp"
#include "symmetric.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Mixture {
    using V = Vec<T>;

  public:
    Mixture(size_t most_parts, size_t most_dimensions, Arena &arena)
        : stride_(most_dimensions * (most_dimensions + 2)),
          parts_(arena.take<Part>(most_parts)),
          values_(arena.take<Uniform<T>>(most_parts * stride_)),
          logs_(arena.take<Stored<T>>(most_parts)),
          squares_(arena.take<Stored<T>>(most_parts)),
          scratch_(arena.take<Stored<T>>(most_dimensions)) {}

    FASTINV_CALLED void clear(size_t d) {
        const bool is_resized = d != d_;
        d_ = d;
        if (is_resized)
            log_gammas_ = __builtin_log(__builtin_tgamma(0.5 * (degrees() + d)) / __builtin_tgamma(0.5 * degrees()));
        n_parts_ = 0;
        total_ = 0;
    }

    // It overwrites the covariance.
    FASTINV_CALLED void add(double weight, const Uniform<double> *mean, const Symmetric &covariance) {
        Uniform<T> *const own = values_ + n_parts_ * stride_;
        double log_height = __builtin_log(weight) - 0.5 * d_ * __builtin_log(3.141592653589793 * degrees());
        covariance.factor(d_, 1e-14);
        for (size_t i = 0, at = 0; i < d_; ++i) {
            own[i] = T(mean[i]);
            log_height -= __builtin_log(covariance[i][i]);
            for (size_t j = 0; j <= i; ++j) own[d_ + at++] = T(covariance[i][j]);
        }
        covariance.invert_factor(d_);
        for (size_t i = 0, at = d_ + triangle(); i < d_; ++i)
            for (size_t j = 0; j <= i; ++j) own[at++] = T(covariance[i][j]);
        log_height += log_gammas_;
        parts_[n_parts_].weights_so_far = total_ += weight;
        parts_[n_parts_++].log_height = T(log_height);
    }

    // It also notes each part's share, for the next two.
    FASTINV_CALLED V log_density(const Stored<T> *x) const {
        V most = splat(-Format<T>::largest), sum{};
        for (size_t k = 0; k < n_parts_; ++k) {
            const Uniform<T> *const mean = values_ + k * stride_, *inverse = mean + d_ + triangle();
            V squares{};
            for (size_t i = 0; i < d_; ++i) {
                V z{};
                scratch_[i] = x[i] - mean[i];
                for (size_t j = 0; j <= i; ++j) z = fma(splat<T>(*inverse++), scratch_[j], z);
                squares = fma(z, z, squares);
            }
            squares_[k] = squares = min(squares, splat(Format<T>::largest));
            logs_[k] = parts_[k].log_height - T(0.5 * (degrees() + d_)) * log(1 + squares * T(1.0 / degrees()));
            most = max(logs_[k], most);
        }
        if (n_parts_ == 1) return most - T(__builtin_log(total_));
        for (size_t k = 0; k < n_parts_; ++k) logs_[k] = sum += exp(max(logs_[k] - most, splat(T(-60))));
        return most + log(sum * T(1 / total_));
    }

    V likeliest_part() const {
        V part{}, most = logs_[0];
        for (size_t k = 1; k < n_parts_; ++k) {
            part = logs_[k] - logs_[k - 1] > most ? splat(T(k)) : part;
            most = max(logs_[k] - logs_[k - 1], most);
        }
        return part;
    }

    // From the point of the last log_density. A size of 1 forgets all of it but its part and its scale.
    FASTINV_CALLED void step(Random<T> &random, const Stored<T> *from, T size, Stored<T> *x) const {
        const V chosen = random.uniform() * logs_[n_parts_ - 1];
        V part{}, squares = squares_[0];
        for (size_t k = 1; k < n_parts_; ++k) {
            part = chosen > logs_[k - 1] ? splat(T(k)) : part;
            squares = chosen > logs_[k - 1] ? squares_[k] : squares;
        }
        const V scale = size * sqrt((T(degrees()) + squares) / random.chi_square(degrees() + d_));
        place(random, part, scale, from, T(__builtin_sqrt(1 - double(size) * size)), x);
    }

    FASTINV_CALLED void draw(Random<T> &random, Stored<T> *x) const {
        const V chosen = n_parts_ > 1 ? random.uniform() * T(total_) : V{};
        V part{};
        for (size_t k = 1; k < n_parts_; ++k) part = chosen > T(parts_[k - 1].weights_so_far) ? splat(T(k)) : part;
        place(random, part, sqrt(T(degrees()) / random.chi_square(degrees())), nullptr, 0, x);
    }

  private:
    struct Part {
        Uniform<double> weights_so_far;
        Uniform<T> log_height;
    };

    // In any dimension, a normal then keeps about four fifths of such draws. Fewer would cover heavier tails.
    size_t degrees() const { return d_ + 4; }
    size_t triangle() const { return d_ * (d_ + 1) / 2; }

    FASTINV_CALLED void place(Random<T> &random, V part, V scale, const Stored<T> *from, T kept, Stored<T> *x) const {
        random.normals(scratch_, d_);
        for (size_t k = 0; k < n_parts_; ++k) {
            const Mask<T> is_own = part == T(k);
            const Uniform<T> *const mean = values_ + k * stride_, *root = mean + d_;
            for (size_t i = 0; any(is_own) && i < d_; ++i) {
                V sum{};
                for (size_t j = 0; j <= i; ++j) sum = fma(splat<T>(*root++), scratch_[j], sum);
                const V centre = from ? mean[i] + kept * (from[i] - mean[i]) : splat<T>(mean[i]);
                x[i] = is_own ? fma(scale, sum, centre) : x[i];
            }
        }
    }

    const size_t stride_;
    Part *const parts_;
    Uniform<T> *const values_;  // of each part: its mean, the root of its covariance, and the inverse of that
    Stored<T> *const logs_;     // and then the running sums of the parts' densities
    Stored<T> *const squares_, *const scratch_;
    size_t d_ = 0, n_parts_ = 0;
    double total_ = 0, log_gammas_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
