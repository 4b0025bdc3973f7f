// What the plan, the driver and the Cython bridge see of the kernels, which are built once per instruction path.
#pragma once

#include "stage_specs.hpp"

// The destructors live in api.cpp: an inline one would be emitted by every path, and the linker
// could then hand AVX-512 code to a processor without it.
struct fastinv_network {
    virtual ~fastinv_network();
    // x is (n_rows, n_inputs); out is (n_rows, n_outputs), or (n_rows, n_outputs, n_inputs) for Jacobians.
    virtual void run(size_t n_rows, const void *x, void *out, void *workspace) const = 0;
    virtual size_t sweep_size() const = 0;
    virtual void sweep(const fastinv_sweep &sweep, void *workspace) const = 0;

    const fastinv_isa *isa;
    fastinv_dtype dtype;
    fastinv_quantity quantity;
    size_t n_inputs, n_outputs, workspace_size;

  protected:
    fastinv_network();
};

struct fastinv_stage {
    virtual ~fastinv_stage();
    // It does not shrink as rows, attempts or arrays are added, so the largest batch measures all others.
    virtual size_t workspace_size(const fastinv_batch &batch) const = 0;
    virtual void run(const fastinv_batch &batch, void *workspace) const = 0;
    // Builds and copies all of its local inverses. False if it has none of that shape, or was interrupted. It may
    // throw.
    virtual bool copy_local_inverses(const fastinv_local_inverses &inverses, fastinv_interrupt *interrupt) const;

  protected:
    fastinv_stage();
};

struct fastinv_table {
    virtual ~fastinv_table();

    const fastinv_network *network;

  protected:
    fastinv_table();
};

struct fastinv_controller {
    virtual ~fastinv_controller();
    // How many of the rows that are left it takes next.
    virtual size_t states_at_once(size_t n_rows) const = 0;
    virtual size_t workspace_size(size_t n_rows) const = 0;
    // After an interrupt, it still writes plans.
    virtual void run(const fastinv_control_request &request, const fastinv_control_answer &answer, size_t first,
                     size_t count, void *workspace, fastinv_interrupt *interrupt) const = 0;

  protected:
    fastinv_controller();
};

// Of at least one finite row.
struct fastinv_row_tree {
    virtual ~fastinv_row_tree();
    // From each point to the nearest row, or to any that is within `enough`. Points that `are_rows` do not count as
    // their own neighbours. It may throw.
    virtual void measure(size_t n_points, const double *points, bool are_rows, double enough,
                         double *distances) const = 0;

  protected:
    fastinv_row_tree();
};

// The makers throw std::bad_alloc and trust their arguments.
struct fastinv_isa {
    const char *name;
    const fastinv_activation_info *(*activation_at)(size_t kind);
    bool (*activation_shape)(const fastinv_activation &, fastinv_shape &);
    fastinv_network *(*make_network)(const fastinv_network_spec &, fastinv_dtype, fastinv_quantity);
    fastinv_table *(*make_table)(const fastinv_model &, size_t n_points, const double *, const fastinv_layer &keys,
                                 bool with_jacobians, fastinv_interrupt *);
    fastinv_controller *(*make_controller)(const fastinv::ControllerSpec &);
    fastinv_row_tree *(*make_row_tree)(size_t n_rows, size_t width, const double *rows);
    fastinv::StageMakers stage_makers;
};

namespace fastinv {
namespace portable {
extern const fastinv_isa isa;
}
namespace avx2 {
extern const fastinv_isa isa;
}
namespace avx512 {
extern const fastinv_isa isa;
}
}  // namespace fastinv
