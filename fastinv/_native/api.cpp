// The C functions: check arguments, then hand over to an instruction path.
#include <cstring>
#include <new>

#include "interface.hpp"

fastinv_network::fastinv_network() = default;
fastinv_network::~fastinv_network() = default;
fastinv_stage::fastinv_stage() = default;
fastinv_stage::~fastinv_stage() = default;

namespace {

bool is_dtype(fastinv_dtype dtype) { return dtype == FASTINV_FLOAT32 || dtype == FASTINV_FLOAT64; }

// Extends a chain of layers whose output so far has `width` values.
bool follows(const fastinv_layer &layer, size_t &width) {
    double low, high;
    const bool fits = layer.n_in == width && width > 0 && layer.n_out > 0 && layer.weights && layer.bias;
    width = layer.n_out;
    return fits && fastinv_activation_range(&layer.activation, &low, &high) == FASTINV_OK;
}

bool is_network(const fastinv_network_spec *spec) {
    if (!spec || !spec->n_layers || !spec->layers) return false;
    size_t width = spec->layers[0].n_in;
    for (size_t k = 0; k < spec->n_layers; ++k) {
        if (!follows(spec->layers[k], width)) return false;
        const char *name = fastinv_activation_at(spec->layers[k].activation.kind)->name;
        if (k + 1 < spec->n_layers && std::strcmp(name, "softmax") == 0) return false;
    }
    return spec->input.offset && spec->input.scale && spec->output.offset && spec->output.scale;
}

bool is_goal(const fastinv_goal *goal) {
    return goal && is_dtype(goal->dtype) && goal->tol && goal->network && goal->network->dtype == FASTINV_FLOAT64 &&
           goal->network->quantity == FASTINV_VALUES;
}

bool leads_to_inputs(const fastinv_goal &goal, size_t n_steps, const fastinv_inverse_step *steps) {
    if (!n_steps || !steps) return false;
    size_t width = goal.network->n_outputs;
    for (size_t k = 0; k < n_steps; ++k)
        if (!follows(steps[k].affine, width)) return false;
    return width == goal.network->n_inputs;
}

template <class Handle, class Make> fastinv_error create(bool valid, Handle **handle, Make make) {
    if (!valid || !handle) return FASTINV_BAD_ARGUMENT;
    try {
        *handle = make();
        return FASTINV_OK;
    } catch (const std::bad_alloc &) {
        return FASTINV_NO_MEMORY;
    }
}

}  // namespace

const fastinv_activation_info *fastinv_activation_at(size_t kind) { return fastinv::portable::isa.activation_at(kind); }

fastinv_error fastinv_activation_range(const fastinv_activation *activation, double *low, double *high) {
    const bool valid = activation && low && high && fastinv_activation_at(activation->kind) &&
                       fastinv::portable::isa.activation_range(*activation, *low, *high);
    return valid ? FASTINV_OK : FASTINV_BAD_ARGUMENT;
}

fastinv_error fastinv_network_create(const fastinv_isa *isa, const fastinv_network_spec *spec, fastinv_dtype dtype,
                                     fastinv_quantity quantity, fastinv_network **network) {
    return create(isa && is_dtype(dtype) && is_network(spec), network, [&] {
        fastinv_network *made = isa->make_network(*spec, dtype, quantity);
        made->isa = isa;
        made->dtype = dtype;
        return made;
    });
}

void fastinv_network_free(fastinv_network *network) { delete network; }

size_t fastinv_network_workspace_size(const fastinv_network *network) { return network->workspace_size; }

void fastinv_network_run(const fastinv_network *network, size_t n_rows, const void *x, void *out, void *workspace) {
    network->run(n_rows, x, out, workspace);
}

fastinv_error fastinv_closed_form_create(const fastinv_goal *goal, size_t n_steps, const fastinv_inverse_step *steps,
                                         fastinv_stage **stage) {
    return create(is_goal(goal) && leads_to_inputs(*goal, n_steps, steps), stage,
                  [&] { return goal->network->isa->make_closed_form(*goal, n_steps, steps); });
}

void fastinv_stage_free(fastinv_stage *stage) { delete stage; }

size_t fastinv_stage_workspace_size(const fastinv_stage *stage) { return stage->workspace_size; }

void fastinv_stage_run(const fastinv_stage *stage, const fastinv_batch *batch, void *workspace) {
    stage->run(*batch, workspace);
}
