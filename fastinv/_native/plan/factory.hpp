// Makes networks, tables and stages on an instruction path. Each maker throws Malformed or std::bad_alloc.
#pragma once

#include <memory>

#include "../interface.hpp"
#include "fields.hpp"

namespace fastinv {

using OwnedNetwork = std::unique_ptr<fastinv_network>;
using OwnedStage = std::unique_ptr<fastinv_stage>;

constexpr size_t most_table_values = 1 << 24;

inline bool is_softmax(const fastinv_activation &activation) {
    return std::strcmp(fastinv_activation_at(activation.kind)->name, "softmax") == 0;
}

// Extends a chain of layers whose output so far has `width` values.
inline bool follows(const fastinv_layer &layer, size_t &width) {
    fastinv_shape shape;
    const bool fits = layer.n_in == width && width > 0 && layer.n_out > 0;
    width = layer.n_out;
    return fits && fastinv_activation_shape(layer.activation, shape) && shape.fits_chain;
}

inline bool is_chain(size_t n_layers, const fastinv_layer *layers) {
    if (!n_layers) return false;
    size_t width = layers[0].n_in;
    for (size_t k = 0; k < n_layers; ++k)
        if (!follows(layers[k], width) || (k + 1 < n_layers && is_softmax(layers[k].activation))) return false;
    return true;
}

inline bool leads_to_inputs(const fastinv_goal &goal, size_t width, size_t n_steps, const fastinv_inverse_step *steps) {
    for (size_t k = 0; k < n_steps; ++k)
        if (!follows(steps[k].affine, width)) return false;
    return n_steps && width == goal.network->n_inputs;
}

inline bool leads_to_outputs(const fastinv_goal &goal, size_t n_layers, const fastinv_layer *layers) {
    return is_chain(n_layers, layers) && layers[n_layers - 1].n_out == goal.network->n_outputs;
}

inline bool is_model(const fastinv_model &model) { return !model.constraints.n_out || is_chain(1, &model.constraints); }

inline bool is_table(const fastinv_model &model, size_t n_points, const fastinv_layer &keys) {
    return is_model(model) && n_points >= 16 && n_points <= 1 << 24 && !(n_points & (n_points - 1)) &&
           is_chain(1, &keys) && keys.n_in == model.network->n_outputs + model.constraints.n_out && keys.n_out <= 16;
}

inline bool suits(const ClosedFormSpec &spec, const fastinv_goal &goal) {
    return !goal.n_constraints && leads_to_inputs(goal, goal.network->n_outputs, spec.n_steps, spec.steps);
}

inline bool suits(const ScreenSpec &, const fastinv_goal &) { return true; }

inline bool suits(const RepairSpec &spec, const fastinv_goal &goal) {
    return leads_to_outputs(goal, spec.n_layers, spec.layers) &&
           leads_to_inputs(goal, spec.layers[0].n_in, spec.n_steps, spec.steps);
}

inline bool suits(const FirstGuessSpec &spec, const fastinv_goal &goal) {
    return !goal.n_constraints && is_chain(1, &spec.grid.keys) && spec.grid.keys.n_in == goal.network->n_outputs;
}

inline bool suits(const SolverSpec &spec, const fastinv_goal &) { return is_model(spec.model); }

inline bool suits(const ShapedSolverSpec &spec, const fastinv_goal &) {
    return is_table(spec.model, spec.shape.n_points, *spec.shape.keys);
}

inline bool suits(const DescentSpec &spec, const fastinv_goal &) { return is_model(spec.model); }

inline bool suits(const GradientSpec &spec, const fastinv_goal &) {
    return is_model(spec.model) && spec.model.network->quantity == FASTINV_GRADIENTS;
}

inline bool suits(const FitterSpec &spec, const fastinv_goal &goal) {
    return goal.dtype == FASTINV_FLOAT64 && spec.model.after_activation;
}

inline bool suits(const ExplorerSpec &spec, const fastinv_goal &goal) {
    const bool is_plain = !spec.noise.n_factors && spec.noise.law == FASTINV_NORMAL_NOISE;
    return suits(static_cast<const FitterSpec &>(spec), goal) && spec.n_points >= 64 &&
           (is_plain || !spec.is_projected) &&
           (!spec.by_gradients || spec.model.network->quantity == FASTINV_GRADIENTS);
}

// A graph was checked as it was read.
inline bool suits(const ProverSpec &spec, const fastinv_goal &goal) {
    return !spec.network.n_layers || (leads_to_outputs(goal, spec.network.n_layers, spec.network.layers) &&
                                      spec.network.layers[0].n_in == goal.network->n_inputs);
}

inline OwnedNetwork make_network(const fastinv_isa &isa, const fastinv_network_spec &spec, fastinv_dtype dtype,
                                 fastinv_quantity quantity) {
    require(!spec.n_layers || is_chain(spec.n_layers, spec.layers));
    OwnedNetwork made(isa.make_network(spec, dtype, quantity));
    made->isa = &isa;
    made->dtype = dtype;
    return made;
}

// `points` are standardised, and number 16 times a power of two. `keys` maps a residual's operand to at most 16
// coordinates in which distance is meaningful. After an interrupt, the table is of no use.
inline std::unique_ptr<fastinv_table> make_table(const fastinv_model &model, size_t n_points, const double *points,
                                                 const fastinv_layer &keys, bool with_jacobians,
                                                 fastinv_interrupt *interrupt) {
    require(is_table(model, n_points, keys));
    return std::unique_ptr<fastinv_table>(
        model.network->isa->make_table(model, n_points, points, keys, with_jacobians, interrupt));
}

template <class Spec> OwnedStage make_stage(const fastinv_goal &goal, const Spec &spec) {
    require(suits(spec, goal));
    const StageMaker<Spec> &maker = goal.network->isa->stage_makers;
    return OwnedStage(maker.make(goal, spec));
}

}  // namespace fastinv
