#include "parts.hpp"

#include <algorithm>

namespace fastinv {

constexpr size_t most_grid_values = 1 << 24, most_degree = 10;

fastinv_inverse_grid read_inverse_grid(Fields &fields, const Settings &settings) {
    fastinv_inverse_grid grid{};
    grid.keys = read_layer(fields);
    fields.number();  // the deviation of the keys, which no search reads
    grid.max_iter = settings.max_iter;
    grid.reach = fields.count(0, most_grid_values);
    grid.degree = fields.count(1, most_degree);
    const size_t n_keys = grid.keys.n_out;
    require(n_keys <= FASTINV_MOST_KEYS);
    size_t n_terms = 1;
    for (size_t k = 1; k <= n_keys; ++k) n_terms = n_terms * (grid.degree + k) / k;
    require(!grid.reach || std::pow(2 * grid.reach + 1, n_keys) * (n_terms + settings.n) <= most_grid_values);
    grid.n_nodes = fields.count(n_terms + 1, 8 * n_terms);
    grid.nodes = fields.array(grid.n_nodes * n_keys);
    grid.n_seeds = fields.count(1, 1 << 16);
    grid.seeds = fields.array(grid.n_seeds * settings.n);
    return grid;
}

OwnedModel::OwnedModel(Fields &fields, const Settings &settings, const fastinv_network &network) : model{} {
    const size_t n_sums = settings.n_constraints();
    require(network.n_inputs == settings.n && network.n_outputs == settings.m);
    model.network = &network;
    model.units = {settings.centre.data(), settings.scale.data()};
    model.units_are_guessed = fields.flag();
    model.after_activation = fields.flag();
    fields.copy_to(arrays);
    model.weights = fields.array(settings.m + n_sums);
    model.centre = fields.array(settings.m + n_sums);
    model.constraints = read_layer(fields);
    require(model.constraints.n_out == n_sums && model.constraints.n_in == settings.n);
}

bool Pricing::allows_multistart(const Settings &settings) {
    // Past so many outputs and constraints, or entries of their Jacobian, its many runs take longer than they save.
    constexpr size_t most_values = 128, most_slopes = 1 << 14;
    const size_t n_values = settings.tol.size();
    return settings.starts != 1 && settings.objective != Objective::callback && !settings.is_l1 &&
           n_values <= most_values && n_values * settings.n <= most_slopes;
}

Pricing::Pricing(Fields &fields, const Settings &settings, const fastinv_goal &goal, const fastinv_model &model,
                 const fastinv_model *rough_model) {
    const size_t n = settings.n;
    fastinv_cost cost{};
    const Objective objective = settings.objective == Objective::none ? Objective::distance : settings.objective;
    cost.kind = fastinv_cost_kind(int(objective) - int(Objective::distance));
    if (objective == Objective::distance && settings.is_l1) cost.kind = FASTINV_COST_L1;
    cost.surface = fastinv_surface(fields.count(FASTINV_SMOOTH, FASTINV_FOLDED));
    cost.seed = settings.seed;
    cost.weights = fields.array(n);
    cost.n_rows = fields.count(0, n);
    cost.rows = fields.array(cost.n_rows * n);
    output = cost.output = fields.count(0, settings.m - 1);
    cost.sign = fields.number();
    cost.floor = fields.number();
    cost.max_iter = settings.max_iter;
    has_multistart = (cost.rough_model = cost.n_rows ? nullptr : rough_model);
    descent = settings.descends_by_gradients ? make_stage(goal, GradientSpec{*rough_model, &model, &cost})
                                             : make_stage(goal, DescentSpec{model, cost});
    if (objective == Objective::linear) prices = fields.values(n);
    if (objective == Objective::extreme) sign = fields.number();
    if (objective == Objective::distance && fields.flag()) whitening = fields.values(n * n);
}

Boundary::Boundary(Fields &fields, const Settings &settings) : n_attempts(uint32_t(fields.count(0, 1024))) {
    if (!n_attempts) return;
    spec.n_groups = fields.count(16, 256);
    spec.group_size = fields.count(1, 1024);
    require(spec.n_groups % 16 == 0);
    const auto read = [&](std::vector<float> &into, size_t width) {
        const size_t size = spec.n_groups * spec.group_size * width;
        const double *const first = fields.array(size);
        into.assign(first, first + size);
        return into.data();
    };
    spec.points = read(points, settings.n);
    spec.values = read(values, settings.tol.size());
}

Shape::Shape(Fields &fields, const Settings &settings) {
    constexpr size_t most_points = 1 << 12, most_rank = 64;
    const size_t n = settings.n;
    if (!(spec.n_points = fields.count(0, most_points))) return;
    steers_points = fields.flag();
    steers_paths = fields.flag();
    spec.reach = fields.number();
    fields.copy_to(arrays);
    spec.points = fields.array(spec.n_points * n);
    spec.patches = fields.array(spec.n_points);
    spec.remoteness = fields.array(spec.n_points);
    spec.n_patches = fields.count(1, spec.n_points);
    spec.rank = fields.count(1, most_rank);
    require(std::all_of(spec.patches, spec.patches + spec.n_points,
                        [&](double p) { return p >= 0 && p < spec.n_patches; }));
    spec.factors = fields.array(spec.n_patches * (1 + spec.rank * n));
    spec.n_relations = fields.count(0, n);
    spec.relations = fields.array(spec.n_relations * n);
    spec.levels = fields.array(spec.n_relations);
    spec.slacks = fields.array(spec.n_relations);
    spec.begins_in_span = fields.flag();
    spec.with_jacobians = fields.flag();
    require(!spec.with_jacobians || spec.n_points * n * settings.m <= most_grid_values);
    keys = read_layer(fields);
    spec.keys = &keys;
}

bool Shape::keeps_relations(const double *x, const Settings &settings) const {
    // The search met the slack in standardised inputs, which were then rounded to the user's.
    const double rounding = settings.dtype == FASTINV_FLOAT32 ? 0x1p-22 : 0x1p-51;
    for (size_t k = 0, n = settings.n; k < spec.n_relations; ++k) {
        double miss = -spec.levels[k], allowed = 2 * spec.slacks[k];
        for (size_t i = 0; i < n; ++i) {
            const double weight = spec.relations[k * n + i] / settings.scale[i];
            miss += weight * (x[i] - settings.centre[i]);
            allowed += rounding * std::abs(weight * x[i]);
        }
        if (!(std::abs(miss) <= allowed)) return false;
    }
    return true;
}

TrainingSample::TrainingSample(Fields &fields, const Settings &settings) : count(fields.count(0, most)) {
    if (!count) return;
    const size_t n_values = settings.m + settings.n_constraints();
    inputs = fields.values(settings.n * count);
    values = fields.values(n_values * count);
    weights = fields.values(n_values);
}

}  // namespace fastinv
