/* fastinv's C interface. It runs a plan that `fastinv export` or `Inverter.export` wrote, and needs no Python.
 *
 * A plan is immutable, so any number of threads may share one. The functions that take a workspace are
 * single-threaded and never allocate; each concurrent call needs its own workspace, of any alignment and content.
 * Arrays are row-major, contiguous and aligned for their type, and outputs must not overlap inputs. `void *` arrays
 * hold the plan's dtype. Later versions add functions and change none.
 */
#ifndef FASTINV_H
#define FASTINV_H

#include <stddef.h>
#include <stdint.h>

#define FASTINV_API_VERSION 1
#define FASTINV_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    FASTINV_OK = 0,
    FASTINV_BAD_ARGUMENT = 1,
    FASTINV_NO_MEMORY = 2,
    FASTINV_CANNOT_READ = 3,
    FASTINV_DAMAGED_PLAN = 4,
    FASTINV_NEWER_PLAN = 5,
    FASTINV_BAD_ISA = 6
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

typedef struct fastinv_plan fastinv_plan;

/* The library's FASTINV_API_VERSION, which must be at least the header's. */
FASTINV_API int fastinv_api_version(void);
FASTINV_API const char *fastinv_error_text(fastinv_error error);

/* From a file, or from its bytes, which are not kept. After an error, *plan is NULL. */
FASTINV_API fastinv_error fastinv_plan_open(const char *path, fastinv_plan **plan);
FASTINV_API fastinv_error fastinv_plan_read(const void *bytes, size_t size, fastinv_plan **plan);
FASTINV_API void fastinv_plan_free(fastinv_plan *plan);

FASTINV_API size_t fastinv_plan_inputs(const fastinv_plan *plan);
FASTINV_API size_t fastinv_plan_outputs(const fastinv_plan *plan);
FASTINV_API fastinv_dtype fastinv_plan_dtype(const fastinv_plan *plan);
/* The miss allowed on each output. */
FASTINV_API const double *fastinv_plan_tol(const fastinv_plan *plan);
/* In bytes, for any function and any number of rows. */
FASTINV_API size_t fastinv_plan_workspace_size(const fastinv_plan *plan);

FASTINV_API fastinv_error fastinv_forward(const fastinv_plan *plan, size_t n_rows, const void *x, void *y,
                                          void *workspace);

/* The closed form alone. With no `residual`, it is not checked, and rows with an image are FASTINV_UNVERIFIED. */
FASTINV_API fastinv_error fastinv_closed_form(const fastinv_plan *plan, size_t n_rows, const void *targets, void *x,
                                              uint8_t *status, double *residual, void *workspace);

/* What the exported inverter does. `x0` is NULL, or a start for each row. `low` and `high` are both NULL, or bounds for
 * each row that replace the plan's. `residual` may be NULL. */
FASTINV_API fastinv_error fastinv_invert(const fastinv_plan *plan, size_t n_rows, const void *targets, const double *x0,
                                         const double *low, const double *high, void *x, uint8_t *status,
                                         double *residual, void *workspace);

#ifdef __cplusplus
}
#endif

#endif
