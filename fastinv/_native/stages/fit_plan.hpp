// What the stages of a fit share: the terms of the likelihood in a model's units, and the loading of rows.
#pragma once

#include "../search/likelihood.hpp"
#include "../search/model.hpp"
#include "goal.hpp"

namespace fastinv::FASTINV_ISA {

// A constraint's stiffness, over the slope of the other residuals. The exact one leaves a miss of 1e-14 of the distance
// that the constraint holds a fit back. The normal equations keep enough digits for the next, and float32 for the last.
constexpr double exact_stiffness = 1e7, firm_stiffness = 1e3, soft_stiffness = 3;

template <class T> class FitPlan {
    using V = Vec<T>;
    using Wide = Vec<double>;

  public:
    // The model gives the goal's outputs, or else a projection of them that has no scaling.
    FitPlan(const fastinv_goal &given, const FitterSpec &spec, bool is_projected = false)
        : FitPlan(given, spec.model, spec.noise, is_projected) {}

    FitPlan(const fastinv_goal &given, const fastinv_model &own, const fastinv_fit_spec &spec, bool is_projected)
        : goal(given),
          model(without_constraints(own)),
          terms{model.m, model.n, spec.n_factors, given.n_constraints, spec.n_priors, spec.law},
          is_shared(model.n),
          n_shared(spec.n_shared),
          lengths(given.n_constraints + spec.n_priors),
          centres(lengths.size()),
          least(given.n_constraints),
          most(given.n_constraints),
          is_projected(is_projected),
          is_of_shared_(lengths.size()) {
        const size_t m = model.m, n_laws = spec.law == FASTINV_NORMAL_NOISE ? 0 : m;
        for (size_t j = 0; j < n_shared; ++j) is_shared[spec.shared[j]] = true;
        terms.factors = Array<T>(spec.factors, m * spec.n_factors);
        terms.offset = Array<T>(goal.network.output.offset.begin(), n_laws);
        terms.scale = Array<T>(goal.network.output.scale.begin(), n_laws);
        terms.variance = Array<T>(spec.variance, n_laws);
        terms.share = Array<T>(spec.share, spec.law == FASTINV_RELATIVE_NOISE ? m : 0);
        terms.floor = Array<T>(spec.floor, terms.share.size());
        terms.forms = Array<T>(lengths.size() * model.n);
        terms.priors = Array<Prior<T>>(spec.n_priors);
        for (size_t c = 0; c < given.n_constraints; ++c) {
            add_form(c, given.matrix + c * model.n);
            // An inequality must hold exactly, so a fit aims just inside it.
            const double margin = min(given.tol[goal.m + c], given.most[c] - given.least[c]) / 2;
            least[c] = (given.least[c] + margin - centres[c]) / lengths[c];
            most[c] = (given.most[c] - margin - centres[c]) / lengths[c];
        }
        for (size_t p = 0; p < spec.n_priors; ++p) {
            add_form(given.n_constraints + p, spec.priors[p].form);
            terms.priors[p] = Prior<T>(spec.priors[p]);
        }
    }

    // Lane k is row row_of(k) of the batch. `scratch` holds 2 m vectors.
    template <class RowOf>
    void load(const fastinv_batch &batch, const Likelihood<T> &likelihood, size_t count, const RowOf &row_of,
              const Measurements<T> &fits, Wide *scratch) const {
        const Rows rows(goal, batch);
        for (size_t i = 0; i < model.n; ++i) {
            fits.low[i] = standard(rows.low(0), batch.low.stride, i, count, row_of);
            fits.high[i] = standard(rows.high(0), batch.high.stride, i, count, row_of);
        }
        for (size_t i = model.n; i < likelihood.first_slack; ++i) fits.low[i] = -(fits.high[i] = splat(T(infinity)));
        for (size_t first = 0; first < lanes<T>; first += lanes<double>) {
            const size_t used = first < count ? min(lanes<double>, count - first) : 1;
            load_outputs(batch, used, [&](size_t lane) { return row_of(first < count ? first + lane : 0); }, scratch);
            for (size_t o = 0; o < 2 * model.m; ++o)
                store_lanes(reinterpret_cast<T *>(fits.measured + o) + first, scratch[o], lanes<double>);
        }
        for (size_t p = 0, f = terms.n_constraints; p < likelihood.n_priors; ++p, ++f) {
            const auto each = [&](const auto &value_of) {
                return fill_lanes<T>(count, [&](size_t lane) {
                    return value_of(batch.fit.prior.values + row_of(lane) * batch.fit.prior.stride + 4 * p);
                });
            };
            const double *const shares = is_of_shared_[f] ? batch.fit.prior_share : nullptr;
            fits.priors[p] = {each([&](const double *own) { return lengths[f] / own[1]; }),
                              each([&](const double *own) { return (centres[f] - own[0]) / own[1]; }),
                              each([](const double *own) { return own[2]; }),
                              each([](const double *own) { return own[3]; }),
                              fill_lanes<T>(count, [&](size_t lane) { return shares ? shares[row_of(lane)] : 1; })};
        }
    }

    // Input i of some rows of inputs.
    template <class RowOf>
    V standard(const double *x, size_t stride, size_t i, size_t count, const RowOf &row_of) const {
        return fill_lanes<T>(stride ? count : 1,
                             [&](size_t lane) { return model.standard(x[row_of(lane) * stride + i], i); });
    }

    // Once the rows are loaded: moves the point's inputs into the box, and gives each constraint its slack. One that
    // has no input to move, or with `holds_shared` only shared ones, is left out.
    void set_out(const Likelihood<T> &likelihood, const Measurements<T> &fits, V *point, double stiffness,
                 bool holds_shared = false) const {
        for (size_t i = 0; i < likelihood.first_slack; ++i)
            point[i] = clip(is_finite(point[i]) ? point[i] : V{}, fits.low[i], fits.high[i]);
        if (!likelihood.n_constraints) return;
        V squares{}, weight;
        for (size_t o = 0; o < model.m; ++o) {
            likelihood.as_normal(fits, o, weight);
            squares += (weight / model.weights[o]) * (weight / model.weights[o]);
        }
        for (size_t p = 0; p < likelihood.n_priors; ++p) squares += fits.priors[p].gain * fits.priors[p].gain;
        for (size_t c = 0, s = likelihood.first_slack; c < likelihood.n_constraints; ++c, ++s) {
            Mask<T> can_move{};
            for (size_t i = 0; i < model.n; ++i)
                if (terms.forms[c * model.n + i] && !(holds_shared && is_shared[i]))
                    can_move |= fits.low[i] < fits.high[i];
            fits.stiffness[c] = can_move ? T(stiffness) * sqrt(squares) : V{};
            fits.low[s] = splat(T(least[c]));
            fits.high[s] = splat(T(most[c]));
            point[s] = clip(likelihood.form_at(s - model.n + model.m, point), fits.low[s], fits.high[s]);
        }
    }

    // One lane's inputs, in the user's units and within the row's box.
    void store_inputs(const Rows &rows, size_t row, const Measurements<T> &fits, const V *point, size_t lane,
                      double *x) const {
        for (size_t i = 0; i < model.n; ++i)
            x[i] = clamp(model.to_user(point[i][lane], fits.low[i][lane], fits.high[i][lane], i), rows.low(row)[i],
                         rows.high(row)[i]);
    }

    bool is_of_shared_inputs(size_t form) const { return is_of_shared_[form]; }

    const Goal goal;
    const Model<T> model;
    LikelihoodTerms<T> terms;
    const Array<bool> is_shared;
    const size_t n_shared;
    const Array<double> lengths, centres;  // in the user's units, a form's value is centre + length * form
    const Array<double> least, most;       // of the constraints' forms
    const bool is_projected;

  private:
    static fastinv_model without_constraints(fastinv_model own) {
        own.constraints.n_out = 0;
        return own;
    }

    void add_form(size_t f, const double *coefficients) {
        is_of_shared_[f] = true;
        for (size_t i = 0; i < model.n; ++i) {
            lengths[f] = __builtin_hypot(lengths[f], coefficients[i] * model.units.scale[i]);
            centres[f] += coefficients[i] * model.units.offset[i];
            is_of_shared_[f] &= is_shared[i] || !coefficients[i];
        }
        for (size_t i = 0; i < model.n; ++i)
            terms.forms[f * model.n + i] = T(coefficients[i] * model.units.scale[i] / lengths[f]);
    }

    // The measurements and then their weights. They are scaled in float64, where an offset does not swamp them.
    template <class RowOf>
    void load_outputs(const fastinv_batch &batch, size_t count, const RowOf &row_of, Wide *measured) const {
        const size_t m = model.m;
        const fastinv_per_row given = batch.fit.weights;
        const bool is_scaled = !is_projected && terms.law == FASTINV_NORMAL_NOISE;
        Wide *const weights = measured + m;
        load_chosen(static_cast<const double *>(batch.targets), m, count, row_of, measured);
        if (given.stride) load_chosen(given.values, m, count, row_of, weights);
        if (is_scaled) goal.network.output.to_network(measured);
        for (size_t o = 0; o < m; ++o) {
            const Wide weight = given.stride ? weights[o] : splat(given.values ? given.values[o] : 1);
            const Mask<double> counts = is_finite(measured[o]) & (weight > 0);
            weights[o] = counts ? weight * (is_scaled ? goal.network.output.scale[o] : 1) : Wide{};
            measured[o] = counts ? measured[o] : splat(double(model.centre[o]));
        }
    }

    const Array<bool> is_of_shared_;
};

}  // namespace fastinv::FASTINV_ISA
