// The cost of a column of fits, which is -2 log of the likelihood and the prior, and its linear model.
//
// A measurement y is f(x) + F z + e. The noise e is independent in each output. The errors z, which the outputs share,
// are standard normal, and are fitted as further unknowns, so any covariance combines with any weights. The unknowns
// are x, z and a slack s for each constraint. The residuals are, in this order:
//
// - weights * (f(x) + F z - y), where the weights are one over the deviations; or those of noise_law.hpp, times
// weights;
// - z itself;
// - a huge stiffness times (a x - s) for each constraint, whose ends are then bounds on s like any others;
// - one for each prior.
#pragma once

#include "../linalg/normal_equations.hpp"
#include "../simd/poll.hpp"
#include "prior.hpp"

namespace fastinv::FASTINV_ISA {

// What all rows share. A form is a linear function of the standardised inputs: each constraint has one, then each
// prior.
template <class T> struct LikelihoodTerms {
    size_t m, n, n_factors, n_constraints, n_priors;
    fastinv_noise_law law;
    Array<T> factors;                 // F, with the shape (m, n_factors)
    Array<T> offset, scale;           // of the outputs, from the network's units to the user's
    Array<T> share, floor, variance;  // as in fastinv_fit_spec
    Array<T> forms;                   // each of unit length
    Array<Prior<T>> priors;
};

// One row in each lane. Normal noise is in the network's units. A channel that is left out has the weight 0.
template <class T> struct Measurements {
    Vec<T> *const low, *const high;  // of the unknowns
    Vec<T> *const measured, *const weights, *const stiffness;
    PriorValues<Vec<T>> *const priors;
};

// The `values` of a point are the network's m outputs there, followed by their Jacobian.
template <class T> class Likelihood {
    using V = Vec<T>;
    using Rows = Measurements<T>;

  public:
    // A bare one has no shared errors and no priors, which need to know the noise's size.
    Likelihood(const LikelihoodTerms<T> &terms, bool is_bare, bool has_constraints, Arena &arena)
        : m(terms.m),
          n(terms.n),
          n_factors(is_bare ? 0 : terms.n_factors),
          n_constraints(has_constraints * terms.n_constraints),
          n_priors(is_bare ? 0 : terms.n_priors),
          first_slack(n + n_factors),
          n_unknowns(first_slack + n_constraints),
          first_square(terms.law == FASTINV_NORMAL_NOISE ? 0 : m),
          first_prior(m + n_factors + n_constraints),
          n_residuals(first_prior + n_priors),
          residuals(arena.take<V>(n_residuals)),
          terms_(terms),
          gains_(arena.take<V>(n_residuals)) {}

    // Fills `residuals`, and sets the point that the slopes are taken at. The cost is what it returns, plus the squares
    // of the residuals from `first_square` up to `first_prior`.
    V find_residuals(const Rows &rows, const V *point, const V *values) const {
        return find_measurement_residuals(rows, point, values) + find_prior_residuals(rows, point);
    }

    // Returns the priors' cost.
    V find_prior_residuals(const Rows &rows, const V *point) const {
        V cost{};
        for (size_t p = 0, o = first_prior; p < n_priors; ++p, ++o) {
            const PriorValues<V> &own = rows.priors[p];
            const Scored<V> term = terms_.priors[p](fma(own.gain, form_at(o, point), own.shift), own.a, own.b);
            cost += keep(o, term, sqrt(own.share), own.gain);
        }
        return cost;
    }

    V find_measurement_cost(const Rows &rows, const V *point, const V *values) const {
        const V rest = find_measurement_residuals(rows, point, values);
        return rest + dot(residuals + first_square, residuals + first_square, first_prior - first_square);
    }

    V find_cost(const Rows &rows, const V *point, const V *values) const {
        return find_measurement_cost(rows, point, values) + find_prior_residuals(rows, point);
    }

    // Of residual o by unknown i. An input that is held has no slope, and so takes no part in the others' errors.
    FASTINV_INLINE V slope(const Rows &rows, const V *values, size_t o, size_t i) const {
        if (o >= m && o < m + n_factors) return splat(T(o - m + n == i));
        if (i >= n && i < first_slack) return o < m ? output_gains(rows)[o] * factor(o, i) : V{};
        const V own = i >= n  ? o + n == m + i ? -gains_[o] : V{}
                      : o < m ? output_gains(rows)[o] * values[m + o * n + i]
                              : gains_[o] * form(o)[i];
        return rows.low[i] < rows.high[i] ? own : V{};
    }

    // Fills all but the squares of the residuals. `columns` is room for the outputs' slopes by each unknown.
    void multiply_out(const Rows &rows, const V *values, Columns<T> columns, NormalEquations<T> equations,
                      const Poll &poll) const {
        const size_t k = n_unknowns;
        for (size_t i = 0; i < first_slack && !poll(m); ++i) find_slopes(rows, values, i, columns[i]);
        for (size_t i = 0; i <= k && !poll(i * m); ++i)
            for (size_t j = 0; j <= i && j < k; ++j) {
                const bool has_outputs = j < first_slack && (i < first_slack || i == k);
                equations.at(i, j) = has_outputs ? dot(i < k ? columns[i] : residuals, columns[j], m) : V{};
            }
        for (size_t i = n; i < first_slack; ++i) {
            equations.at(i, i) += 1;
            equations.at(k, i) += residuals[i - n + m];
        }
        for (size_t o = m + n_factors; o < n_residuals; ++o)
            for (size_t i = 0; i < k; ++i) {
                if (i < n ? !form(o)[i] : o + n != m + i) continue;
                const V own = slope(rows, values, o, i);
                for (size_t j = 0; j <= i; ++j) equations.at(i, j) += own * slope(rows, values, o, j);
                equations.at(k, i) += own * residuals[o];
            }
    }

    // The gradient of half the cost, in two parts: its slopes by the outputs, and all that bypasses the network.
    void pull_back(const Rows &rows, V *adjoints, V *gradient) const {
        for (size_t o = 0; o < m; ++o) adjoints[o] = output_gains(rows)[o] * residuals[o];
        for (size_t i = 0; i < n_unknowns; ++i) {
            gradient[i] = V{};
            for (size_t o = i >= n && i < first_slack ? 0 : m; o < n_residuals; ++o)
                gradient[i] = fma(slope(rows, nullptr, o, i), residuals[o], gradient[i]);
        }
    }

    // The size of the terms that cancel in residual o. Its rounding is in proportion to that.
    V size_of_terms(const Rows &rows, const V *point, const V *values, size_t o) const {
        if (o >= first_prior || (o >= m && o < m + n_factors)) return V{};
        V size = o >= m ? V{} : abs(first_square ? rows.measured[o] / terms_.scale[o] : rows.measured[o]);
        for (size_t i = 0; i < (o < m ? first_slack : n); ++i)
            size += abs((o >= m ? splat(form(o)[i]) : i < n ? values[m + o * n + i] : factor(o, i)) * point[i]);
        return abs(o < m ? output_gains(rows)[o] : gains_[o]) * size;
    }

    // A measurement and its weight, as if its noise were normal.
    V as_normal(const Rows &rows, size_t o, V &weight) const {
        weight = rows.weights[o];
        if (!first_square) return rows.measured[o];
        weight *= law().usual_slope(rows.measured[o], o) * terms_.scale[o];
        return (rows.measured[o] - terms_.offset[o]) / terms_.scale[o];
    }

    // The value of the form of residual o.
    V form_at(size_t o, const V *point) const {
        V sum{};
        for (size_t i = 0; i < n; ++i)
            if (form(o)[i]) sum = fma(splat(form(o)[i]), point[i], sum);
        return sum;
    }
    V prior_gain(size_t p) const { return gains_[first_prior + p]; }

    const size_t m, n, n_factors, n_constraints, n_priors, first_slack, n_unknowns;
    const size_t first_square, first_prior, n_residuals;
    V *const residuals;

  private:
    V find_measurement_residuals(const Rows &rows, const V *point, const V *values) const {
        V cost{};
        for (size_t o = 0, end = m; o < end; ++o)
            residuals[o] = first_square ? values[o] : values[o] - rows.measured[o];
        for (size_t i = n; i < first_slack; ++i)
            for (size_t o = 0; o < m; ++o) residuals[o] = fma(factor(o, i), point[i], residuals[o]);
        for (size_t o = first_square, end = m; o < end; ++o) residuals[o] *= rows.weights[o];
        for (size_t o = 0; o < first_square; ++o)
            cost +=
                keep(o, law()(fma(residuals[o], splat(terms_.scale[o]), splat(terms_.offset[o])), rows.measured[o], o),
                     rows.weights[o], splat(terms_.scale[o]));
        copy(point + n, n_factors, residuals + m);
        for (size_t c = 0, o = m + n_factors; c < n_constraints; ++c, ++o)
            residuals[o] = (gains_[o] = rows.stiffness[c]) * (form_at(o, point) - point[first_slack + c]);
        return cost;
    }

    V factor(size_t o, size_t i) const { return splat(terms_.factors[o * n_factors + i - n]); }
    const T *form(size_t o) const {
        return &terms_.forms[(o < first_prior ? o - m - n_factors : o - first_prior + terms_.n_constraints) * n];
    }
    const V *output_gains(const Rows &rows) const { return first_square ? gains_ : rows.weights; }

    NoiseLaw<T> law() const {
        return {terms_.law, m, terms_.share.begin(), terms_.floor.begin(), terms_.variance.begin()};
    }

    // As residual o, whose argument changes by `gain`. Returns its cost.
    V keep(size_t o, const Scored<V> &term, V weight, V gain) const {
        residuals[o] = weight > 0 ? weight * term.residual : V{};
        gains_[o] = weight > 0 ? weight * term.slope * gain : V{};
        return weight > 0 ? weight * weight * term.cost : V{};
    }

    FASTINV_INLINE void find_slopes(const Rows &rows, const V *values, size_t i, V *slopes) const {
        const V *const gains = output_gains(rows), *const jacobian = values + m;
        const Mask<T> is_free = rows.low[i] < rows.high[i];
        for (size_t o = 0, end = i < n ? m : 0, stride = n; o < end; ++o)
            slopes[o] = is_free ? gains[o] * jacobian[o * stride + i] : V{};
        for (size_t o = 0; i >= n && o < m; ++o) slopes[o] = gains[o] * factor(o, i);
    }

    const LikelihoodTerms<T> &terms_;
    V *const gains_;  // of each residual, by its output or its form
};

// A column of fits in a lane loop. `Progress` is a struct of vectors.
template <class T, class Progress> struct FitState : Measurements<T> {
    using V = Vec<T>;

    static size_t width(const Likelihood<T> &own, size_t n_kept) {
        const size_t structs = own.n_priors * sizeof(PriorValues<V>) + sizeof(Progress);
        return 4 * own.n_unknowns + 2 * own.m + own.n_constraints + structs / sizeof(V) + n_kept;
    }

    FitState(V *column, const Likelihood<T> &own) : FitState(column, own, column + 4 * own.n_unknowns) {}

    V *const point, *const best;
    Progress &progress;
    V *const kept;  // the linear model at `best`

  private:
    FitState(V *column, const Likelihood<T> &own, V *data)
        : Measurements<T>{column + 2 * own.n_unknowns,
                          column + 3 * own.n_unknowns,
                          data,
                          data + own.m,
                          data + 2 * own.m,
                          reinterpret_cast<PriorValues<V> *>(data + 2 * own.m + own.n_constraints)},
          point(column),
          best(column + own.n_unknowns),
          progress(*reinterpret_cast<Progress *>(this->priors + own.n_priors)),
          kept(reinterpret_cast<V *>(&progress + 1)) {}
};

}  // namespace fastinv::FASTINV_ISA
