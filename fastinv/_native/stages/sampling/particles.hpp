// Points of one row's posterior, a lane each, with their weights.
#pragma once

#include "random.hpp"
#include "symmetric.hpp"

namespace fastinv::FASTINV_ISA {

// It stands for the logarithm of 0, and can be subtracted from itself.
template <class T> constexpr T never = -Format<T>::largest / 8;

// Under Jeffreys' prior, from chi-square at the estimated noise.
template <class V, class T> FASTINV_INLINE V cost_of_unknown_noise(V chi2, T n_channels) {
    return n_channels * log(chi2 / n_channels + Format<T>::smallest);
}

// A typical change of a cost by the rounding of the outputs, from the squares of their weighted sizes.
template <class T> double blur_of(double squares) { return 8 * Format<T>::epsilon * __builtin_sqrt(squares); }

struct Weighing {
    double log_mean, effective_size, largest;  // the last is in units of the mean
};

template <class T> class Particles {
    using V = Vec<T>;

  public:
    // A column holds these, and then the coordinates.
    enum Feature { log_target, log_start, weight, first_coordinate };

    Particles(size_t capacity, size_t most_dimensions, Arena &arena)
        : Particles(arena.take<Stored<T>>(capacity / lanes<T> * (first_coordinate + most_dimensions)),
                    first_coordinate + most_dimensions) {}

    // From a particle on, which begins a column.
    Particles from(size_t first) const { return {(*this)[first / lanes<T>], stride_}; }
    Stored<T> *operator[](size_t column) const { return columns_ + column * stride_; }
    Stored<T> *point(size_t column) const { return (*this)[column] + first_coordinate; }
    Uniform<T> &at(size_t k, size_t feature) const {
        return reinterpret_cast<Uniform<T> *>((*this)[k / lanes<T>] + feature)[k % lanes<T>];
    }

    void copy_one(size_t k, const Particles &other, size_t source, size_t d) const {
        for (size_t f = 0; f < first_coordinate + d; ++f) at(k, f) = other.at(source, f);
    }

    void copy_all(const Particles &other, size_t count, size_t d) const {
        for (size_t c = 0; c < count / lanes<T>; ++c) copy(other[c], first_coordinate + d, (*this)[c]);
    }

    // By the ratio of the target to the start, to this power.
    FASTINV_CALLED Weighing weigh(size_t count, double power) const {
        V most = splat(never<T>), sum{}, squares{};
        const auto log_ratio = [&](size_t c) { return (*this)[c][log_target] - (*this)[c][log_start]; };
        for (size_t c = 0; c < count / lanes<T>; ++c) most = max(log_ratio(c), most);
        const T top = largest_of(most);
        for (size_t c = 0; c < count / lanes<T>; ++c) {
            const V own = exp(max(T(power) * (log_ratio(c) - top), splat(T(-40))));
            const V kept = (*this)[c][weight] = (*this)[c][log_target] > never<T> ? own : V{};
            sum += kept;
            squares = fma(kept, kept, squares);
        }
        const double total = total_of(sum);
        return {power * top + __builtin_log(total / count), total > 0 ? total * total / total_of(squares) : 0,
                count / total};
    }

    // Systematic resampling: calls take(k, source) for each of `n_taken`, in the order of the sources.
    template <class Take> void resample(size_t count, size_t n_taken, Random<T> &random, const Take &take) const {
        sync_lanes();
        double total = 0;
        for (size_t k = 0; k < count; ++k) total += at(k, weight);
        const double offset = first_lane(random.uniform());
        double reached = at(0, weight);
        for (size_t k = 0, source = 0; k < n_taken; ++k) {
            while (reached <= (k + offset) * total / n_taken && source + 1 < count) reached += at(++source, weight);
            take(k, source);
        }
        sync_lanes();
    }

    // Under the weights that weight_of(column) gives. Returns their sum, and leaves sums of products in `scatter`.
    template <class WeightOf>
    FASTINV_CALLED double moments(size_t count, size_t d, const WeightOf &weight_of, Uniform<double> *mean,
                                  const Symmetric &scatter) const {
        const size_t n_columns = count / lanes<T>;
        V sum{};
        for (size_t c = 0; c < n_columns; ++c) sum += weight_of(c);
        const double total = total_of(sum);
        for (size_t i = 0; i < d; ++i) {
            sum = V{};
            for (size_t c = 0; c < n_columns; ++c) sum = fma(weight_of(c), point(c)[i], sum);
            mean[i] = total > 0 ? total_of(sum) / total : 0;
            for (size_t j = 0; j <= i; ++j) {
                const T first = T(mean[i]), second = T(mean[j]);
                sum = V{};
                for (size_t c = 0; c < n_columns; ++c)
                    sum = fma(weight_of(c) * (point(c)[i] - first), point(c)[j] - second, sum);
                scatter[i][j] = total_of(sum);
            }
        }
        return total;
    }

  private:
    Particles(Stored<T> *columns, size_t stride) : columns_(columns), stride_(stride) {}

    Stored<T> *const columns_;
    const size_t stride_;
};

}  // namespace fastinv::FASTINV_ISA
