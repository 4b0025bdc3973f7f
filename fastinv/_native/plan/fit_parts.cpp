#include "fit_parts.hpp"

#include <algorithm>

namespace fastinv {

Noise::Noise(Fields &fields, const Settings &settings, const fastinv_goal &goal, const fastinv_model &model)
    : units_are_guessed(model.units_are_guessed) {
    const size_t m = settings.m;
    // The terms that files of version 2 lack come first, after a number that is no flag.
    if (Fields(fields).number() == -1) {
        fields.number();
        read_terms(TaggedFields(fields.next(fields.count(0, INT32_MAX))), settings);
    }
    has_validation = fields.flag();
    skips_nan = fields.flag();
    is_robust = fields.flag();
    spread = fields.number();
    if (fields.flag()) deviations = fields.values(m);
    floor = fields.values(m);
    n_factors = fields.count(0, 2 * m);
    factors = fields.values(m * n_factors);
    inner_factors = fields.values(m * n_factors);
    if (fields.flag()) whitening = read_network(fields, goal.network->isa, FASTINV_FLOAT64, FASTINV_VALUES);
    require(!whitening || (whitening->n_inputs == m && whitening->n_outputs == m));
    if (!whitening) log_whitening_gain = 0;
    for (size_t i = 0; i < settings.n; ++i) {
        for (size_t level = 0; level < settings.n_levels(i); ++level)
            allowed_levels.push_back(settings.allows(i, level));
        level_starts.push_back(allowed_levels.size());
    }

    const FitterSpec own{model, spec()};
    fitter = make_stage(goal, own);
    if (shared.empty()) return;
    coupling = make_stage(goal, CouplingSpec{own});
    shared_step = make_stage(goal, SharedStepSpec{own});
}

void Noise::read_terms(TaggedFields tagged, const Settings &settings) {
    constexpr size_t most_knots = 1 << 16;
    const size_t n = settings.n;
    law = fastinv_noise_law(tagged["law"].count(FASTINV_NORMAL_NOISE, FASTINV_RELATIVE_NOISE));
    if (law == FASTINV_RELATIVE_NOISE) {
        relative_share = tagged["relative"].values(settings.m);
        relative_floor = tagged["relative"].values(settings.m);
    }
    if (Fields *const gain = tagged.find("log_whitening_gain")) log_whitening_gain = gain->number();
    for (Fields &own = tagged["shared"]; !own.is_done();) {
        shared.push_back(own.count(shared.empty() ? 0 : shared.back() + 1, n - 1));
        require(!settings.is_categorical(shared.back()));
    }
    Fields &own = tagged["priors"];
    own.copy_to(arrays_);
    while (!own.is_done()) {
        require(priors.size() < n);
        fastinv_prior &prior = priors.emplace_back();
        prior.family = fastinv_prior_family(own.count(FASTINV_NORMAL, FASTINV_TABULATED));
        prior.form = own.finite(n);
        const double *const one = std::find(prior.form, prior.form + n, 1.0);
        const bool is_alone = one != prior.form + n && size_t(std::count(prior.form, prior.form + n, 0.0)) == n - 1;
        prior_inputs.push_back(is_alone ? one - prior.form : no_input);
        for (const double value : own.values(4)) prior_values.push_back(value);
        if (prior.family != FASTINV_TABULATED) continue;
        prior.n_knots = own.count(2, most_knots);
        prior.knots = own.finite(4 * prior.n_knots);
    }
    require(tagged.are_all_read());
}

fastinv_fit_spec Noise::spec() const {
    return {n_factors,    inner_factors.data(), law,           relative_share.data(), relative_floor.data(),
            floor.data(), priors.size(),        priors.data(), shared.size(),         shared.data()};
}

Projection::Projection(Fields &fields, const Settings &settings, const fastinv_isa *isa)
    : width(fields.count(0, settings.m)) {
    if (!width) return;
    blur = fields.number();
    Fields first = fields.next(fields.count(0, INT32_MAX));
    of_outputs = read_network(first, isa, FASTINV_FLOAT64, FASTINV_VALUES);
    model.weights = arrays_.emplace_back(fields.values(width)).data();
    model.centre = arrays_.emplace_back(width).data();
    network_ = read_network(fields, isa, FASTINV_FLOAT32, FASTINV_JACOBIANS);
    require(of_outputs->n_inputs == settings.m && of_outputs->n_outputs == width);
    require(network_->n_inputs == settings.n && network_->n_outputs == width);
    model.network = network_.get();
    model.units = {settings.centre.data(), settings.scale.data()};
    model.after_activation = true;
    model.constraints.n_in = settings.n;
}

}  // namespace fastinv
