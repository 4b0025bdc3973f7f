/* The boundary between fastinv's core and its clients.
 *
 * Handles are immutable once made, so any number of threads may share one. The functions that take
 * a workspace are single-threaded and never allocate; each concurrent call needs its own workspace,
 * of any alignment and content. Arrays are row-major, contiguous and aligned for their type.
 *
 * The Cython bridge is the only client so far: the symbols are not exported and may change.
 */
#ifndef FASTINV_H
#define FASTINV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    FASTINV_OK = 0,
    FASTINV_BAD_ARGUMENT = 1,
    FASTINV_NO_MEMORY = 2
} fastinv_error;

typedef enum { FASTINV_FLOAT32 = 0, FASTINV_FLOAT64 = 1 } fastinv_dtype;

typedef enum {
    FASTINV_SOLVED = 0,
    FASTINV_APPROXIMATE = 1,
    FASTINV_UNREACHABLE = 2,
    FASTINV_OUT_OF_DOMAIN = 3,
    FASTINV_INVALID = 4,
    FASTINV_UNVERIFIED = 5
} fastinv_status;

/* ---- Instruction paths ---- */

typedef struct fastinv_isa fastinv_isa;

/* The paths that this processor can run, fastest first; NULL past the last. */
const fastinv_isa *fastinv_isa_at(size_t index);
const char *fastinv_isa_name(const fastinv_isa *isa);

/* ---- Activations ---- */

typedef struct {
    int kind; /* an index for fastinv_activation_at */
    double parameters[2];
} fastinv_activation;

typedef struct {
    const char *name;
    const char *parameter_names[2]; /* NULL where unused */
    double defaults[2];
} fastinv_activation_info;

/* NULL past the last kind. */
const fastinv_activation_info *fastinv_activation_at(size_t kind);

/* The ends of the range, or FASTINV_BAD_ARGUMENT where the parameters are not allowed. */
fastinv_error fastinv_activation_range(const fastinv_activation *activation, double *low, double *high);

/* ---- Networks ---- */

typedef struct {
    size_t n_in, n_out;
    const double *weights; /* (n_out, n_in) */
    const double *bias;
    fastinv_activation activation;
} fastinv_layer;

/* user's value = offset + scale * network's value */
typedef struct {
    const double *offset, *scale;
} fastinv_scaling;

typedef struct {
    size_t n_layers;
    const fastinv_layer *layers;
    fastinv_scaling input, output;
} fastinv_network_spec;

typedef struct fastinv_network fastinv_network;
typedef enum { FASTINV_VALUES = 0, FASTINV_JACOBIANS = 1 } fastinv_quantity;

/* Packs a copy of the network for computing one quantity in one dtype. */
fastinv_error fastinv_network_create(const fastinv_isa *isa, const fastinv_network_spec *spec, fastinv_dtype dtype,
                                     fastinv_quantity quantity, fastinv_network **network);
void fastinv_network_free(fastinv_network *network);
size_t fastinv_network_workspace_size(const fastinv_network *network);

/* x is (n_rows, n_inputs); out is (n_rows, n_outputs), or (n_rows, n_outputs, n_inputs) for Jacobians. */
void fastinv_network_run(const fastinv_network *network, size_t n_rows, const void *x, void *out, void *workspace);

/* ---- Inversion ---- */

/* What every stage is held to. */
typedef struct {
    fastinv_dtype dtype;            /* of targets and x */
    const fastinv_network *network; /* float64 values; must outlive the stage */
    const double *tol;              /* one per output, in the user's units */
} fastinv_goal;

typedef struct {
    size_t n_rows;
    const void *targets; /* (n_rows, n_outputs) */
    void *x;             /* (n_rows, n_inputs) */
    uint8_t *status;     /* fastinv_status */
    double *residual;    /* NULL skips the check: the closed form then answers FASTINV_UNVERIFIED */
    int16_t *layer;      /* whose inverse activation's domain was left, or -1 */
} fastinv_batch;

/* One step of the closed form: undo `affine.activation`, then apply the weights and the bias. */
typedef struct {
    fastinv_layer affine;
    int layer; /* the network's layer that the activation belongs to */
} fastinv_inverse_step;

typedef struct fastinv_stage fastinv_stage;

/* The first step takes targets in the network's units; the last gives x in the user's. */
fastinv_error fastinv_closed_form_create(const fastinv_goal *goal, size_t n_steps, const fastinv_inverse_step *steps,
                                         fastinv_stage **stage);

void fastinv_stage_free(fastinv_stage *stage);
size_t fastinv_stage_workspace_size(const fastinv_stage *stage);
void fastinv_stage_run(const fastinv_stage *stage, const fastinv_batch *batch, void *workspace);

#ifdef __cplusplus
}
#endif

#endif
