// What the C functions see of the kernels, which are built once per instruction path.
#pragma once

#include "fastinv.h"

// The destructors live in api.cpp: an inline one would be emitted by every path, and the linker
// could then hand AVX-512 code to a processor without it.
struct fastinv_network {
    virtual ~fastinv_network();
    virtual void run(size_t n_rows, const void *x, void *out, void *workspace) const = 0;

    const fastinv_isa *isa;
    fastinv_dtype dtype;
    fastinv_quantity quantity;
    size_t n_inputs, n_outputs, workspace_size;

  protected:
    fastinv_network();
};

struct fastinv_stage {
    virtual ~fastinv_stage();
    virtual void run(const fastinv_batch &batch, void *workspace) const = 0;

    size_t workspace_size;

  protected:
    fastinv_stage();
};

// The makers throw std::bad_alloc and trust their arguments.
struct fastinv_isa {
    const char *name;
    const fastinv_activation_info *(*activation_at)(size_t kind);
    bool (*activation_range)(const fastinv_activation &, double &low, double &high);
    fastinv_network *(*make_network)(const fastinv_network_spec &, fastinv_dtype, fastinv_quantity);
    fastinv_stage *(*make_closed_form)(const fastinv_goal &, size_t n_steps, const fastinv_inverse_step *);
};

namespace fastinv {
namespace portable { extern const fastinv_isa isa; }
namespace avx2 { extern const fastinv_isa isa; }
namespace avx512 { extern const fastinv_isa isa; }
}  // namespace fastinv
