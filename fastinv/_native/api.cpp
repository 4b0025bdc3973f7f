// The C functions: check arguments, then hand over to an instruction path.
#include <cstring>
#include <new>

#include "interface.hpp"
#include "plan/network_fields.hpp"
#include "prover.hpp"

fastinv_network::fastinv_network() = default;
fastinv_network::~fastinv_network() = default;
fastinv_stage::fastinv_stage() = default;
fastinv_stage::~fastinv_stage() = default;
bool fastinv_stage::copy_charts(const fastinv_charts &, fastinv_interrupt *) const { return false; }
fastinv_prover::fastinv_prover() = default;
fastinv_prover::~fastinv_prover() = default;
fastinv_table::fastinv_table() = default;
fastinv_table::~fastinv_table() = default;

namespace {

bool is_dtype(fastinv_dtype dtype) { return dtype == FASTINV_FLOAT32 || dtype == FASTINV_FLOAT64; }

// Extends a chain of layers whose output so far has `width` values.
bool follows(const fastinv_layer &layer, size_t &width) {
    fastinv_shape shape;
    const bool fits = layer.n_in == width && width > 0 && layer.n_out > 0 && layer.weights && layer.bias;
    width = layer.n_out;
    return fits && fastinv_activation_shape(&layer.activation, &shape) == FASTINV_OK && shape.fits_chain;
}

bool is_chain(size_t n_layers, const fastinv_layer *layers) {
    if (!n_layers || !layers) return false;
    size_t width = layers[0].n_in;
    for (size_t k = 0; k < n_layers; ++k) {
        if (!follows(layers[k], width)) return false;
        const char *name = fastinv_activation_at(layers[k].activation.kind)->name;
        if (k + 1 < n_layers && std::strcmp(name, "softmax") == 0) return false;
    }
    return true;
}

bool is_network(const fastinv_network_spec *spec) {
    return spec && is_chain(spec->n_layers, spec->layers) && spec->input.offset && spec->input.scale &&
           spec->output.offset && spec->output.scale;
}

bool is_goal(const fastinv_goal *goal) {
    return goal && is_dtype(goal->dtype) && goal->tol && goal->low && goal->high && goal->network &&
           goal->network->dtype == FASTINV_FLOAT64 && goal->network->quantity == FASTINV_VALUES &&
           (!goal->n_constraints || (goal->matrix && goal->least && goal->most));
}

bool is_table(const fastinv_model &model, size_t n_points, const double *points, const fastinv_layer *keys) {
    return points && n_points >= 16 && n_points <= 1 << 24 && !(n_points & (n_points - 1)) && is_chain(1, keys) &&
           keys->n_in == model.network->n_outputs + model.constraints.n_out && keys->n_out <= 16;
}

bool leads_to_inputs(const fastinv_goal &goal, size_t width, size_t n_steps, const fastinv_inverse_step *steps) {
    if (!n_steps || !steps) return false;
    for (size_t k = 0; k < n_steps; ++k)
        if (!follows(steps[k].affine, width)) return false;
    return width == goal.network->n_inputs;
}

bool leads_to_outputs(const fastinv_goal &goal, size_t n_layers, const fastinv_layer *layers) {
    return is_chain(n_layers, layers) && layers[n_layers - 1].n_out == goal.network->n_outputs;
}

bool is_model(const fastinv_model *model) {
    return model && model->network && model->network->quantity == FASTINV_JACOBIANS && model->units.offset &&
           model->units.scale && model->weights && model->centre &&
           (!model->constraints.n_out ||
            (is_chain(1, &model->constraints) && model->constraints.n_in == model->network->n_inputs));
}

bool is_model_of(const fastinv_goal *goal, const fastinv_model *model) {
    return is_goal(goal) && is_model(model) && model->network->isa == goal->network->isa &&
           model->network->n_inputs == goal->network->n_inputs &&
           model->network->n_outputs == goal->network->n_outputs && model->constraints.n_out == goal->n_constraints;
}

template <class Handle, class Make> fastinv_error create(bool valid, Handle **handle, Make make) {
    if (!valid || !handle) return FASTINV_BAD_ARGUMENT;
    try {
        *handle = make();
        return FASTINV_OK;
    } catch (const std::bad_alloc &) {
        return FASTINV_NO_MEMORY;
    } catch (const fastinv::Malformed &) {
        return FASTINV_BAD_ARGUMENT;
    }
}

fastinv_network *pack(const fastinv_isa *isa, const fastinv_network_spec &spec, fastinv_dtype dtype,
                      fastinv_quantity quantity) {
    fastinv_network *const made = isa->make_network(spec, dtype, quantity);
    made->isa = isa;
    made->dtype = dtype;
    return made;
}

// The portable path, wherever it was built, so that a plan does not depend on the processor.
const fastinv_isa &narrowest_path() {
    size_t last = 0;
    while (fastinv_isa_at(last + 1)) ++last;
    return *fastinv_isa_at(last);
}

}  // namespace

const fastinv_activation_info *fastinv_activation_at(size_t kind) { return narrowest_path().activation_at(kind); }

fastinv_error fastinv_activation_shape(const fastinv_activation *activation, fastinv_shape *shape) {
    const bool valid = activation && shape && fastinv_activation_at(activation->kind) &&
                       narrowest_path().activation_shape(*activation, *shape);
    return valid ? FASTINV_OK : FASTINV_BAD_ARGUMENT;
}

fastinv_error fastinv_network_create(const fastinv_isa *isa, const fastinv_network_spec *spec, fastinv_dtype dtype,
                                     fastinv_quantity quantity, fastinv_network **network) {
    return create(isa && is_dtype(dtype) && is_network(spec), network,
                  [&] { return pack(isa, *spec, dtype, quantity); });
}

fastinv_error fastinv_network_read(const fastinv_isa *isa, size_t n_fields, const fastinv_field *fields,
                                   fastinv_dtype dtype, fastinv_quantity quantity, fastinv_network **network) {
    return create(isa && is_dtype(dtype) && fields, network,
                  [&] { return pack(isa, fastinv::NetworkDescription(fields, n_fields).spec, dtype, quantity); });
}

void fastinv_network_free(fastinv_network *network) { delete network; }

size_t fastinv_network_inputs(const fastinv_network *network) { return network->n_inputs; }

size_t fastinv_network_outputs(const fastinv_network *network) { return network->n_outputs; }

size_t fastinv_network_workspace_size(const fastinv_network *network) { return network->workspace_size; }

void fastinv_network_run(const fastinv_network *network, size_t n_rows, const void *x, void *out, void *workspace) {
    network->run(n_rows, x, out, workspace);
}

size_t fastinv_sweep_workspace_size(const fastinv_network *network) { return network->sweep_size(); }

void fastinv_sweep_run(const fastinv_network *network, const fastinv_sweep *sweep, void *workspace) {
    network->sweep(*sweep, workspace);
}

fastinv_error fastinv_closed_form_create(const fastinv_goal *goal, size_t n_steps, const fastinv_inverse_step *steps,
                                         fastinv_stage **stage) {
    return create(
        is_goal(goal) && !goal->n_constraints && leads_to_inputs(*goal, goal->network->n_outputs, n_steps, steps),
        stage, [&] { return goal->network->isa->make_closed_form(*goal, n_steps, steps); });
}

fastinv_error fastinv_screen_create(const fastinv_goal *goal, int after_closed_form, fastinv_stage **stage) {
    return create(is_goal(goal), stage, [&] { return goal->network->isa->make_screen(*goal, after_closed_form); });
}

fastinv_error fastinv_repair_create(const fastinv_goal *goal, size_t n_layers, const fastinv_layer *layers,
                                    size_t n_steps, const fastinv_inverse_step *steps, fastinv_stage **stage) {
    const bool valid = is_goal(goal) && leads_to_outputs(*goal, n_layers, layers) &&
                       leads_to_inputs(*goal, layers[0].n_in, n_steps, steps);
    return create(valid, stage,
                  [&] { return goal->network->isa->make_repair(*goal, n_layers, layers, n_steps, steps); });
}

fastinv_error fastinv_table_create(const fastinv_model *model, size_t n_points, const double *points,
                                   const fastinv_layer *keys, int with_jacobians, fastinv_interrupt *interrupt,
                                   fastinv_table **table) {
    const bool valid = is_model(model) && is_table(*model, n_points, points, keys);
    return create(valid, table, [&] {
        return model->network->isa->make_table(*model, n_points, points, *keys, with_jacobians, interrupt);
    });
}

fastinv_error fastinv_guesser_create(const fastinv_goal *goal, const fastinv_model *model, const fastinv_atlas *atlas,
                                     fastinv_interrupt *interrupt, fastinv_stage **stage) {
    const bool valid = is_model_of(goal, model) && !goal->n_constraints && model->network->dtype == goal->dtype &&
                       atlas && is_chain(1, &atlas->keys) && atlas->keys.n_in == goal->network->n_outputs &&
                       atlas->keys.n_out <= FASTINV_MOST_KEYS && atlas->degree && atlas->n_seeds;
    return create(valid, stage, [&] { return goal->network->isa->make_guesser(*goal, *model, *atlas, interrupt); });
}

fastinv_error fastinv_solver_create(const fastinv_goal *goal, const fastinv_model *model, fastinv_stage **stage) {
    return create(is_model_of(goal, model), stage, [&] { return goal->network->isa->make_solver(*goal, *model); });
}

fastinv_error fastinv_shaped_solver_create(const fastinv_goal *goal, const fastinv_model *model,
                                           const fastinv_data_shape *shape, fastinv_interrupt *interrupt,
                                           fastinv_stage **stage) {
    const bool valid =
        is_model_of(goal, model) && shape && is_table(*model, shape->n_points, shape->points, shape->keys);
    return create(valid, stage,
                  [&] { return goal->network->isa->make_shaped_solver(*goal, *model, *shape, interrupt); });
}

fastinv_error fastinv_descent_create(const fastinv_goal *goal, const fastinv_model *model, const fastinv_cost *cost,
                                     fastinv_stage **stage) {
    const bool valid = is_model_of(goal, model) && model->network->dtype == FASTINV_FLOAT64 && cost && cost->weights &&
                       (!cost->n_rows || cost->rows) && cost->output < goal->network->n_outputs &&
                       (!cost->rough_model ||
                        (is_model_of(goal, cost->rough_model) && cost->rough_model->network->dtype == FASTINV_FLOAT32));
    return create(valid, stage, [&] { return goal->network->isa->make_descent(*goal, *model, *cost); });
}

fastinv_error fastinv_fitter_create(const fastinv_goal *goal, const fastinv_model *model, const fastinv_fit_spec *spec,
                                    fastinv_stage **stage) {
    const bool valid = is_model_of(goal, model) && goal->dtype == FASTINV_FLOAT64 && !goal->n_constraints &&
                       model->network->dtype == FASTINV_FLOAT64 && model->after_activation && spec &&
                       (!spec->n_factors || spec->factors);
    return create(valid, stage, [&] { return goal->network->isa->make_fitter(*goal, *model, *spec); });
}

fastinv_error fastinv_prover_create(const fastinv_goal *goal, const fastinv_network_spec *chain,
                                    const fastinv_prover_spec *spec, fastinv_stage **stage) {
    const bool valid = is_goal(goal) && spec && spec->weights && chain && !chain->graph.n_heads &&
                       leads_to_outputs(*goal, chain->n_layers, chain->layers) &&
                       chain->layers[0].n_in == goal->network->n_inputs;
    return create(valid, stage, [&] { return goal->network->isa->make_prover(*goal, *chain, *spec); });
}

fastinv_error fastinv_prover_read(const fastinv_goal *goal, size_t n_fields, const fastinv_field *fields,
                                  const fastinv_prover_spec *spec, fastinv_stage **stage) {
    return create(is_goal(goal) && spec && spec->weights && fields, stage, [&] {
        const fastinv::NetworkDescription network(fields, n_fields);
        fastinv::require(network.n_inputs == goal->network->n_inputs && network.n_outputs == goal->network->n_outputs);
        fastinv::require(network.has_bounds);
        return goal->network->isa->make_prover(*goal, network.spec, *spec);
    });
}
