// One row's posterior, up to a factor, as a density of the coordinates that its bounds and equalities leave free.
//
// The standardised inputs are x = optimum + basis * u. A category is a number that rounds to its level. Errors that the
// outputs share are integrated out, which is exact under normal noise and Laplace's approximation under the other laws.
// So is a noise of unknown size, under Jeffreys' prior: chi-square then becomes its logarithm, times the channels.
#pragma once

#include "../fit_plan.hpp"
#include "particles.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Target {
    using V = Vec<T>;
    struct Nothing {};
    using State = FitState<T, Nothing>;

  public:
    Target(const FitPlan<T> &plan, const fastinv_batch &batch, Arena &arena)
        : plan(plan),
          likelihood(plan.terms, false, false, arena),
          n(likelihood.n),
          most_dimensions(min<size_t>(n, FASTINV_MOST_SAMPLED)),
          rows(plan.goal, batch),
          fits(arena.take<V>(State::width(likelihood, 0)), likelihood),
          origin(arena.take<double>(n)),
          basis(arena.take<double>((n + plan.terms.n_constraints + 1) * n)),
          low(arena.take<double>(n)),
          high(arena.take<double>(n)),
          asked_(*batch.sampling),
          m_(likelihood.m),
          n_factors_(likelihood.n_factors),
          points_(arena, plan.model.body.columns, likelihood.n_unknowns),
          slopes_(arena, likelihood.n_unknowns, m_),
          evaluator_(plan.model, plan.model.body.columns, arena),
          equations_(arena.take<V>(NormalEquations<T>::width(likelihood.n_unknowns))),
          x_(arena.take<V>(n)),
          as_normal_(arena.take<V>(n_factors_ ? 2 * m_ : 0)),
          scratch_(arena.take<Vec<double>>(2 * m_)),
          error_gains_(arena.take<T>(n_factors_ * m_)),
          waiting_(arena.take<size_t>(plan.model.tile_rows())),
          errors_(n_factors_, arena),
          poll_(arena, m_ * likelihood.n_unknowns * likelihood.n_unknowns),
          interrupted_(arena.interrupted) {}

    // Returns false if there are too many free inputs.
    bool load() {
        plan.load(rows.batch, likelihood, 1, [](size_t) { return size_t(0); }, fits, scratch_);
        for (size_t i = 0; i < n; ++i) {
            const double margin = is_category(i) && rows.low(0)[i] < rows.high(0)[i] ? 0.5 : 0;
            low[i] = standard(rows.low(0)[i] - margin, i);
            high[i] = standard(rows.high(0)[i] + margin, i);
            origin[i] = standard(asked_.optima[i], i);
            // A category has no slope.
            if (is_category(i)) fits.high[i] = fits.low[i];
        }
        n_channels_ = 0;
        for (size_t o = 0; o < m_; ++o) n_channels_ += fits.weights[o][0] > 0;
        find_basis();
        if (n_factors_) plan_errors();
        return d <= most_dimensions;
    }

    bool is_category(size_t i) const { return asked_.level_starts[i] < asked_.level_starts[i + 1]; }
    bool allows(size_t i, double level) const { return asked_.allowed_levels[asked_.level_starts[i] + size_t(level)]; }
    bool is_equality(size_t c) const { return !(plan.least[c] < plan.most[c]); }
    double standard(double x, size_t i) const { return (x - plan.model.units.offset[i]) / plan.model.units.scale[i]; }

    // In standardised units, of those that the row may take.
    double width_of_levels(size_t i) const {
        double count = 0;
        for (double level = rows.low(0)[i]; level <= rows.high(0)[i]; ++level) count += allows(i, level);
        return count / plan.model.units.scale[i];
    }

    size_t n_priors() const { return plan.terms.n_priors; }
    const Prior<T> &prior(size_t p) const { return plan.terms.priors[p]; }
    const T *prior_form(size_t p) const { return &plan.terms.forms[(plan.terms.n_constraints + p) * n]; }
    PriorValues<V> prior_values(size_t p) const { return fits.priors[p]; }

    template <class Visit> void each_constraint(const Visit &visit) const {
        for (size_t c = 0; c < plan.terms.n_constraints; ++c)
            visit(&plan.terms.forms[c * n], plan.least[c], plan.most[c]);
    }

    // In the user's units, and within the row's bounds.
    double input(double x, size_t i) const {
        const double own = plan.model.units.offset[i] + plan.model.units.scale[i] * x;
        return clamp(is_category(i) ? __builtin_floor(own + 0.5) : own, rows.low(0)[i], rows.high(0)[i]);
    }

    // Of a linear function of the standardised inputs.
    template <class Item> void find_slopes(const Item *form, double *slopes) const {
        for (size_t j = 0; j < d; ++j) {
            slopes[j] = 0;
            for (size_t i = 0; i < n; ++i) slopes[j] += basis[j * n + i] * form[i];
        }
    }

    // Fills the particles' log_target. With `is_prior`, the measurement is left out.
    void evaluate(const Particles<T> &particles, size_t count, bool is_prior) {
        size_t n_waiting = 0;
        for (size_t c = 0; c < count / lanes<T> && !interrupted_.has_happened(); ++c) {
            const Mask<T> is_inside = place(particles.point(c));
            const V log_prior = likelihood.find_prior_residuals(fits, x_) / -2;
            const Mask<T> counts = is_inside & is_finite(log_prior);
            particles[c][particles.log_target] = counts ? log_prior : splat(never<T>);
            // Only the points inside go through the network.
            each_lane(is_prior ? 0 : lane_bits(counts), [&](size_t lane) {
                T *const slot = reinterpret_cast<T *>(points_[n_waiting / lanes<T>]) + n_waiting % lanes<T>;
                for (size_t i = 0; i < n; ++i) slot[i * lanes<T>] = x_[i][lane];
                waiting_[n_waiting++] = c * lanes<T> + lane;
                if (n_waiting == plan.model.tile_rows()) add_measurement(particles, n_waiting);
            });
        }
        if (n_waiting) add_measurement(particles, n_waiting);
    }

    // The Gauss-Newton curvature of the measurement's half cost, at an optimum in the user's units.
    void find_curvature(const double *optimum, const Symmetric &curvature) {
        const size_t k = likelihood.n_unknowns;
        for (size_t i = 0; i < k; ++i) points_[0][i] = splat(i < n ? T(standard(optimum[i], i)) : T(0));
        evaluator_.evaluate(points_, 1);
        for (size_t p = 0; p < likelihood.n_priors; ++p) fits.priors[p].share = V{};
        const NormalEquations<T> equations(equations_, k);
        likelihood.find_residuals(fits, points_[0], evaluator_.results[0]);
        likelihood.multiply_out(fits, evaluator_.results[0], slopes_, equations, poll_);
        for (size_t p = 0; p < likelihood.n_priors; ++p) fits.priors[p].share = splat(T(1));
        for (size_t p = k; p-- > n;)
            for (size_t i = 0; i < p; ++i)
                for (size_t j = 0; j <= i; ++j)
                    equations.at(i, j) -= equations.at(p, i) * equations.at(p, j) / equations.at(p, p);
        double *const product = basis + d * n;
        for (size_t a = 0; a < d; ++a) {
            for (size_t i = 0; i < n; ++i) product[i] = 0;
            for (size_t j = 0; j < n; ++j)
                for (size_t i = 0; basis[a * n + j] && i < n; ++i) {
                    const double entry = equations.at(max(i, j), min(i, j))[0];
                    product[i] += __builtin_isfinite(entry) ? entry * basis[a * n + j] : 0;
                }
            for (size_t b = 0; b <= a; ++b) curvature[a][b] = inner(product, basis + b * n);
        }
    }

    double blur() const {
        double squares = 0;
        for (size_t o = 0; o < m_; ++o) {
            V weight;
            const double measured = likelihood.as_normal(fits, o, weight)[0];
            const double size = weight[0] * (__builtin_fabs(measured) + 1 / plan.model.weights[o]);
            squares += size * size;
        }
        return blur_of<T>(squares);
    }

    const FitPlan<T> &plan;
    const Likelihood<T> likelihood;
    const size_t n, most_dimensions;
    const Rows rows;
    const State fits;
    double *const origin, *const basis;  // the second has a row for each coordinate, and they are orthonormal
    double *const low, *const high;
    size_t d = 0, n_passes = 0;
    double log_error_volume = 0;  // what integrating the shared errors out adds to the evidence

  private:
    double inner(const double *a, const double *b) const {
        double sum = 0;
        for (size_t i = 0; i < n; ++i) sum += a[i] * b[i];
        return sum;
    }

    // Gram-Schmidt on the equalities and then on the free inputs. What the second adds is the basis.
    void find_basis() {
        size_t count = 0;
        const auto add = [&](const auto &value_of) {
            double *const own = basis + count * n;
            for (size_t i = 0; i < n; ++i) own[i] = low[i] < high[i] ? value_of(i) : 0;
            const double length = __builtin_sqrt(inner(own, own));
            for (size_t k = 0; k < 2 * count; ++k)
                if (const double along = inner(own, basis + k % count * n))
                    for (size_t i = 0; i < n; ++i) own[i] -= along * basis[k % count * n + i];
            const double left = __builtin_sqrt(inner(own, own));
            for (size_t i = 0; i < n; ++i) own[i] /= left;
            count += left > 1e-9 * length;
        };
        for (size_t c = 0; c < plan.terms.n_constraints; ++c)
            if (is_equality(c)) add([&](size_t i) { return plan.terms.forms[c * n + i]; });
        const size_t n_equalities = count;
        for (size_t free = 0; free < n && count <= n_equalities + most_dimensions; ++free)
            if (low[free] < high[free]) add([&](size_t i) { return i == free; });
        d = count - n_equalities;
        for (size_t k = 0; k < d * n; ++k) basis[k] = basis[n_equalities * n + k];
    }

    // With G the weighted factors and r the weighted misses, the likeliest errors are -(I + G'G)^-1 G' r.
    void plan_errors() {
        V *const measured = as_normal_, *const weights = as_normal_ + m_;
        for (size_t o = 0; o < m_; ++o) measured[o] = likelihood.as_normal(fits, o, weights[o]);
        const auto weighted = [&](size_t o, size_t f) {
            return double(weights[o][0]) * plan.terms.factors[o * n_factors_ + f];
        };
        const auto fill = [&] {
            errors_.fill(n_factors_, [&](size_t f, size_t g) {
                double sum = f == g;
                for (size_t o = 0; o < m_; ++o) sum += weighted(o, f) * weighted(o, g);
                return sum;
            });
        };
        fill();
        errors_.factor(n_factors_, 0);
        log_error_volume = 0;
        for (size_t f = 0; f < n_factors_; ++f) log_error_volume -= __builtin_log(errors_[f][f]);
        fill();
        errors_.invert(n_factors_, 0);
        for (size_t f = 0; f < n_factors_; ++f)
            for (size_t o = 0; o < m_; ++o) {
                double sum = 0;
                for (size_t g = 0; g < n_factors_; ++g) sum -= errors_.entry(f, g) * weighted(o, g);
                error_gains_[f * m_ + o] = T(sum * weights[o][0]);
            }
    }

    // Fills x_, and returns where it keeps to every limit.
    Mask<T> place(const V *u) const {
        Mask<T> is_inside = Mask<T>{} - 1;
        for (size_t i = 0; i < n; ++i) {
            V x = splat(T(origin[i]));
            for (size_t j = 0; j < d; ++j)
                if (basis[j * n + i]) x = fma(splat(T(basis[j * n + i])), u[j], x);
            if (low[i] < high[i]) is_inside &= (T(low[i]) <= x) & (x <= T(high[i]));
            each_lane(is_category(i) ? lane_bits(is_inside) : 0, [&](size_t lane) {
                const double level = input(x[lane], i);
                is_inside[lane] = -allows(i, level);
                x[lane] = T(standard(level, i));
            });
            x_[i] = x;
        }
        for (size_t c = 0; c < plan.terms.n_constraints; ++c) {
            V value{};
            for (size_t i = 0; i < n; ++i) value = fma(splat(plan.terms.forms[c * n + i]), x_[i], value);
            if (!is_equality(c)) is_inside &= (T(plan.least[c]) <= value) & (value <= T(plan.most[c]));
        }
        return is_inside;
    }

    void add_measurement(const Particles<T> &particles, size_t &count) {
        for (size_t k = count; k % lanes<T>; ++k)
            for (size_t i = 0; i < n; ++i) points_[k / lanes<T>][i][k % lanes<T>] = points_[0][i][0];
        if (!interrupted_()) evaluator_.evaluate(points_, count, false);
        for (size_t first = 0; first < count && !interrupted_.has_happened(); first += lanes<T>) {
            V *const point = points_[first / lanes<T>];
            const V *const values = evaluator_.results[first / lanes<T>];
            for (size_t f = 0; f < n_factors_; ++f) {
                V error{};
                for (size_t o = 0; o < m_; ++o)
                    error = fma(splat(error_gains_[f * m_ + o]), values[o] - as_normal_[o], error);
                point[n + f] = error;
            }
            V cost = likelihood.find_measurement_cost(fits, point, values);
            if (asked_.has_unknown_noise) cost = cost_of_unknown_noise(cost, T(n_channels_));
            for (size_t lane = 0; lane < min(lanes<T>, count - first); ++lane) {
                T &own = particles.at(waiting_[first + lane], particles.log_target);
                own = cost[lane] < -never<T> ? own - cost[lane] / 2 : never<T>;
            }
        }
        n_passes += count;
        count = 0;
    }

    const fastinv_sampling &asked_;
    const size_t m_, n_factors_;
    const Columns<T> points_, slopes_;
    Evaluator<T> evaluator_;
    V *const equations_, *const x_, *const as_normal_;
    Vec<double> *const scratch_;
    T *const error_gains_;
    size_t *const waiting_;  // the particle that each of the points stands for
    const Symmetric errors_;
    const Poll poll_;
    const Interrupt interrupted_;
    size_t n_channels_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
