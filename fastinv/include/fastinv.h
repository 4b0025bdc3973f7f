/* fastinv's C interface. It runs a plan that fastinv exported, and needs no Python.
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

#define FASTINV_API_VERSION 3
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
    FASTINV_BAD_ISA = 6,
    FASTINV_NOT_PLANNED = 7,
    FASTINV_SMALL_WORKSPACE = 8,
    FASTINV_STOPPED = 9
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
/* The miss allowed on each output; where that follows the target, the largest. */
FASTINV_API const double *fastinv_plan_tol(const fastinv_plan *plan);
/* In bytes, for any number of rows, and any of the next three functions. */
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

/* ---- Everything that Python can ask, from version 2 on ---- */

typedef enum {
    FASTINV_INVERT = 0,
    FASTINV_SEVERAL = 1,
    FASTINV_FOLLOW = 2,
    FASTINV_FIT = 3,
    FASTINV_POSTERIOR = 4 /* it takes what a fit takes, from a plan for fits without shared inputs */
} fastinv_task;

/* The shares of a posterior that lie below its quantiles; the most inputs that it may leave free; and its most draws.
 */
#define FASTINV_QUANTILES {0.005, 0.025, 0.05, 0.1, 0.16, 0.25, 0.5, 0.75, 0.84, 0.9, 0.95, 0.975, 0.995}
enum { FASTINV_N_QUANTILES = 13, FASTINV_MOST_SAMPLED = 64, FASTINV_MOST_DRAWS = 100000 };

typedef enum {
    FASTINV_BY_CLOSED_FORM = 0,
    FASTINV_BY_REPAIR = 1,
    FASTINV_BY_SOLVER = 2,
    FASTINV_BY_PROVER = 3,
    FASTINV_BY_NONE = 4
} fastinv_answered_by;

typedef enum {
    FASTINV_MET = 0,
    FASTINV_STALLED = 1,
    FASTINV_MAX_ITER = 2,
    FASTINV_ROUNDING = 3, /* the search believed the point within tol, and the check did not */
    FASTINV_PROVED = 4,
    FASTINV_NO_SEARCH = 5,
    FASTINV_CONVERGED = 6, /* no point nearby costs less */
    FASTINV_UNBOUNDED = 7, /* the cost kept falling as the inputs ran off */
    FASTINV_TIME_LIMIT = 8,
    FASTINV_UNPROVED = 9 /* the ranges hold at the answer, and were not proved for all of the input error */
} fastinv_stop;

typedef enum {
    FASTINV_FIT_GOOD = 0,
    FASTINV_FIT_UNTESTED = 1,
    FASTINV_FIT_POOR = 2,
    FASTINV_FIT_NOT_CONVERGED = 3,
    FASTINV_FIT_INVALID = 4,
    FASTINV_FIT_AMBIGUOUS = 5 /* a success, as the first two are */
} fastinv_verdict;

/* How the work on a row went. */
typedef struct {
    uint32_t steps;
    uint8_t stage;   /* fastinv_answered_by */
    uint8_t stop;    /* fastinv_stop */
    uint16_t broken; /* 1 + the constraint that made the row FASTINV_INVALID, or 0 */
} fastinv_trace;

/* `stride` is 0 where all rows share the values, and else a row's width. NULL leaves them out. */
typedef struct {
    const double *values;
    size_t stride;
} fastinv_per_row;

/* Zero a request and an answer, set each `size` to its sizeof, and fill in what you need. Later versions add fields
 * at the end. Costs, constraints, steps and a fit's noise and priors belong to the plan. */
typedef struct {
    size_t size;
    size_t task; /* fastinv_task */
    size_t n_rows;
    const void *targets; /* (n_rows, n_outputs). A fit's measurements and x are float64 in every plan. */
    /* Both, in place of `targets`. An infinite end is open, and equal ends are met within tol. */
    fastinv_per_row least, most;
    fastinv_per_row low, high; /* both or neither; they replace the plan's bounds */
    fastinv_per_row x0, near;
    /* These inputs are held, in place of the plan's: at `fixed`, of width n_fixed, or else at `near` or `x0`. */
    size_t n_fixed;
    const size_t *fixed_inputs;
    fastinv_per_row fixed;
    double time_limit; /* in seconds; 0 leaves it to the plan. A limit needs the answer's `trace`. */

    /* FASTINV_SEVERAL: the answer has `count` rows for each of these. So has that of a fit, where 0 stands for 1.
     * For a posterior, it is the number of draws. */
    size_t count;
    double apart;
    /* FASTINV_FOLLOW: path k ends before row path_ends[k]. With none, all rows are one path. For a fit with shared
     * inputs, these are its groups. */
    size_t n_paths;
    const size_t *path_ends;
    /* FASTINV_FIT: standard deviations that replace the plan's. */
    fastinv_per_row noise;

    /* For a plan with a function as its cost. It fills the costs and gradients of n_points inputs. */
    int (*cost)(void *context, size_t n_points, const double *x, double *costs, double *gradients);
    /* If not NULL, it is asked about every 50 ms. Either function ends the call by returning other than 0. */
    int (*should_stop)(void *context);
    void *context;

    /* FASTINV_FIT: four numbers for each of the plan's priors, which replace its own. See docs/embedding.md. */
    fastinv_per_row prior;
} fastinv_request;

/* Arrays with an entry for each row, named as in Python. `x` and `status` are needed; the others may be NULL. */
typedef struct {
    size_t size;
    void *x;
    uint8_t *status; /* fastinv_status, or for a fit fastinv_verdict */
    fastinv_trace *trace;
    double *residual, *cost;

    /* FASTINV_FIT */
    double *x_std, *chi2, *dof, *p_value, *noise, *covariance;
    uint8_t *on_bound, *identifiable, *spikes;

    double *bound; /* only for a plan with a gap */

    /* FASTINV_FIT: for each input, how far below and above x the optima lie that fit about as well. */
    double *below, *above;

    /* FASTINV_POSTERIOR: `x` is the most probable point, and `x_std` the posterior's deviation. The fit's test is in
     * `chi2`, `dof`, `p_value`, `noise` and `spikes`. A row has (FASTINV_N_QUANTILES, n_inputs) quantiles, and
     * (count, n_inputs) draws. */
    double *mean, *quantiles, *draws, *ess, *log_evidence;
} fastinv_answer;

/* In bytes, for requests like this one with no more rows or paths. Only whether a pointer is NULL matters. 0 if it is
 * invalid.
 */
FASTINV_API size_t fastinv_run_workspace_size(const fastinv_plan *plan, const fastinv_request *request,
                                              const fastinv_answer *answer);

/* After an error, the answer's arrays hold nothing of use. */
FASTINV_API fastinv_error fastinv_run(const fastinv_plan *plan, const fastinv_request *request,
                                      const fastinv_answer *answer, void *workspace, size_t workspace_size);

/* ---- Steering a process, from version 3 on. It takes a plan from `Controller.export`, in float64. ---- */

/* The most steps, and the most states and controls together. */
enum { FASTINV_LONGEST_HORIZON = 100000, FASTINV_MOST_STEERED = 1024 };

/* Zero it and set its `size`, as for a request. A row is one state, with all that goes with it. */
typedef struct {
    size_t size;
    size_t n_rows;
    size_t n_states, horizon; /* they must be the plan's */
    const double *state;      /* (n_rows, n_states) */
    /* A row is (horizon, tracked outputs), and (horizon, known inputs), each in the order in which they were named. */
    fastinv_per_row references, known;
    fastinv_per_row previous; /* the controls that act now; by default the first of `start_u` */
    /* The last answer's `u` and `y`, which are shifted by one step here. They may be this answer's arrays. */
    fastinv_per_row start_u, start_y;
    double time_limit;                 /* in seconds, for all rows; 0 leaves it to the plan */
    int (*should_stop)(void *context); /* as in a request */
    void *context;
} fastinv_control_request;

/* `cost` and `trace` may be NULL. */
typedef struct {
    size_t size;
    double *u, *y;   /* (n_rows, horizon, controls) and (n_rows, horizon, n_outputs) */
    uint8_t *status; /* FASTINV_SOLVED, FASTINV_APPROXIMATE or FASTINV_INVALID */
    double *cost;
    fastinv_trace *trace; /* its `stop` is FASTINV_CONVERGED at a local minimum */
} fastinv_control_answer;

/* In bytes, for no more rows. 0 if the plan has no controller. */
FASTINV_API size_t fastinv_control_workspace_size(const fastinv_plan *plan, size_t n_rows);

FASTINV_API fastinv_error fastinv_control(const fastinv_plan *plan, const fastinv_control_request *request,
                                          const fastinv_control_answer *answer, void *workspace, size_t workspace_size);

#ifdef __cplusplus
}
#endif

#endif
