// Normal stand-ins for one row: for its prior within its limits, and for its posterior about each of its optima.
#pragma once

#include "mixture.hpp"
#include "prior_mass.hpp"
#include "target.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Laplace {
  public:
    Laplace(Target<T> &target, const fastinv_sampling &asked, Arena &arena)
        : target_(target),
          asked_(asked),
          n_(target.n),
          stride_(target.most_dimensions),
          precision_(stride_, arena),
          scratch_(stride_, arena),
          curvatures_(arena.take<Uniform<double>>(FASTINV_MOST_MODES * stride_ * stride_)),
          pull_(arena.take<Uniform<double>>(stride_)),
          vector_(arena.take<Uniform<double>>(stride_)),
          form_(arena.take<Uniform<double>>(n_)),
          is_open_(arena.take<Uniform<bool>>(n_)),
          cells_(arena.take<Stored<T>>(PriorMass::n_cells / lanes<T>)) {}

    // Returns false if the posterior has no mass to speak of: an input has no bounds and no prior, and is not seen.
    FASTINV_CALLED bool find() {
        d_ = target_.d;
        for (size_t k = 0; k < asked_.n_optima; ++k) {
            target_.find_curvature(asked_.optima + k * n_, scratch_);
            for (size_t i = 0; i < d_; ++i) copy(scratch_[i], i + 1, curvature(k, i));
        }
        precision_.fill(d_, [](size_t, size_t) { return 0; });
        for (size_t j = 0; j < d_; ++j) pull_[j] = 0;
        add_inputs();
        add_constraints();
        return add_open_inputs();
    }

    // How far the posterior reaches along the narrowest coordinate, as a share of the optimum's size.
    double finest_detail() const {
        double steepest = 0, size = 1;
        for (size_t j = 0; j < d_; ++j) steepest = max(curvature(0, j)[j] + precision_[j][j], steepest);
        for (size_t i = 0; i < n_; ++i) size = max(size, __builtin_fabs(target_.origin[i]));
        return 1 / (size * __builtin_sqrt(steepest));
    }

    // It shrinks toward the best optimum, which keeps to every limit.
    FASTINV_CALLED void add_prior(Mixture<T> &mixture, double size) const {
        scratch_.fill(d_, [&](size_t i, size_t j) { return precision_[i][j]; });
        scratch_.invert(d_, ridge);
        for (size_t i = 0; i < d_; ++i) {
            vector_[i] = 0;
            for (size_t j = 0; j < d_; ++j) vector_[i] += size * scratch_.entry(i, j) * pull_[j];
        }
        scratch_.fill(d_, [&](size_t i, size_t j) { return size * size * scratch_[i][j]; });
        mixture.add(1, vector_, scratch_);
    }

    // With the measurement to this power. The optima share the weight equally.
    FASTINV_CALLED void add_optima(Mixture<T> &mixture, double weight, double power) const {
        for (size_t k = 0; k < asked_.n_optima; ++k) {
            invert_precision(k, power);
            for (size_t i = 0; i < n_; ++i)
                form_[i] = target_.standard(asked_.optima[k * n_ + i], i) - target_.origin[i];
            target_.find_slopes(form_, vector_);
            mixture.add(weight / asked_.n_optima, vector_, scratch_);
        }
    }

    // Of the prior within the bounds. It is infinite if the prior is improper, and NaN if it is no product.
    double log_prior_mass = 0;
    bool has_free_category = false;

  private:
    static constexpr double ridge = sizeof(T) == 4 ? 1e-7 : 1e-15;
    // In standardised units: a box that is as good as open; and the least deviation that stands in for one.
    static constexpr double widest = 1e15, open_deviation = 3;

    Uniform<double> *curvature(size_t k, size_t i) const { return curvatures_ + (k * stride_ + i) * stride_; }

    FASTINV_CALLED void invert_precision(size_t k, double power) const {
        scratch_.fill(d_, [&](size_t i, size_t j) { return power * curvature(k, i)[j] + precision_[i][j]; });
        scratch_.invert(d_, ridge);
    }

    template <class Item> void add(const Item *form, double middle, double deviation) const {
        target_.find_slopes(form, vector_);
        for (size_t i = 0; i < n_; ++i) middle -= form[i] * target_.origin[i];
        precision_.add_outer(d_, 1 / (deviation * deviation), vector_);
        for (size_t j = 0; j < d_; ++j) pull_[j] += vector_[j] * middle / (deviation * deviation);
    }

    const Uniform<double> *input_alone(size_t input) const {
        for (size_t i = 0; i < n_; ++i) form_[i] = i == input;
        return form_;
    }

    void add_inputs() {
        const size_t n_priors = target_.n_priors();
        log_prior_mass = 0;
        has_free_category = false;
        for (size_t i = 0; i < n_; ++i) {
            const double low = target_.low[i], high = target_.high[i];
            size_t own = n_priors;
            is_open_[i] = low < high && !(high - low < widest);
            for (size_t p = 0; p < n_priors; ++p) {
                if (target_.prior_form(p)[i]) is_open_[i] = false;
                if (asked_.prior_inputs[p] == i) own = p;
            }
            if (own < n_priors) {
                add_own_prior(i, own);
            } else if (low < high && high - low < widest) {
                add(input_alone(i), (low + high) / 2, (high - low) / __builtin_sqrt(12.0));
                log_prior_mass += __builtin_log(target_.is_category(i) ? target_.width_of_levels(i) : high - low);
                has_free_category |= target_.is_category(i);
            }
        }
        for (size_t p = 0; p < n_priors; ++p) {
            if (asked_.prior_inputs[p] < n_) continue;
            const PriorValues<Vec<T>> values = target_.prior_values(p);
            const double gain = first_lane(values.gain), shift = first_lane(values.shift);
            add(target_.prior_form(p), -shift / gain, 1 / gain);
            log_prior_mass = not_a_number;
        }
    }

    FASTINV_CALLED void add_own_prior(size_t i, size_t p) {
        const Prior<T> &prior = target_.prior(p);
        const PriorValues<Vec<T>> values = target_.prior_values(p);
        if (!(target_.low[i] < target_.high[i])) {
            log_prior_mass -=
                first_lane(prior(values.gain * T(target_.origin[i]) + values.shift, values.a, values.b).cost) / 2;
            return;
        }
        const PriorMass mass = prior_mass(prior, values, target_.low[i], target_.high[i], cells_);
        add(input_alone(i), mass.middle, mass.deviation);
        log_prior_mass += mass.log_mass;
    }

    void add_constraints() {
        target_.each_constraint([&](const T *form, double least, double most) {
            const double width = most - least;
            if (width > 0 && width < widest) add(form, least + width / 2, width / __builtin_sqrt(12.0));
            log_prior_mass = not_a_number;
        });
    }

    // Each gets several times the deviation that the measurement leaves it.
    bool add_open_inputs() {
        bool is_first = true;
        for (size_t i = 0; i < n_; ++i) {
            if (!is_open_[i]) continue;
            if (is_first) invert_precision(0, 1);
            is_first = false;
            target_.find_slopes(input_alone(i), vector_);
            double variance = 0;
            for (size_t k = 0; k < d_ * d_; ++k)
                variance += vector_[k / d_] * vector_[k % d_] * scratch_.entry(k / d_, k % d_);
            if (!(variance < widest * widest)) return false;
            add(form_, target_.origin[i], max(open_deviation, 8 * __builtin_sqrt(variance)));
            log_prior_mass = infinity;
        }
        return true;
    }

    Target<T> &target_;
    const fastinv_sampling &asked_;
    const size_t n_, stride_;
    const Symmetric precision_, scratch_;  // the first is the prior's
    Uniform<double> *const curvatures_, *const pull_, *const vector_,
                                                          *const form_;  // the pull is the precision times the mean
    Uniform<bool> *const is_open_;
    Stored<T> *const cells_;
    size_t d_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
