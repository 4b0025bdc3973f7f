/* The driver's boundary with the Cython bridge: a request of fastinv.h, and what only Python adds to it. */
#ifndef FASTINV_JOB_H
#define FASTINV_JOB_H

#include "../core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Partial runs: the shorter strategies that planning, reports and proofs ask for. */
typedef enum {
    FASTINV_WHOLE_TASK = 0,
    FASTINV_ONLY_CLOSED_FORM = 1, /* checked if there is a residual */
    FASTINV_UP_TO_REPAIR = 2,
    FASTINV_EARLY_ATTEMPTS = 3,
    FASTINV_EASY_ATTEMPTS = 4,
    FASTINV_ONLY_PROOF = 5,
    FASTINV_SHARED_PROOF = 6,  /* that of the level which the row lies beyond; see shared_proofs.hpp */
    FASTINV_ROUGH_DESCENT = 7, /* toward the closest point, from x0 */
    FASTINV_CHEAP_PROOF = 8,   /* with a budget that a large batch could afford for each row */
    FASTINV_PROOF_IF_FEW = 9,  /* a whole proof if few inputs are free, and else none */
    FASTINV_WIDE_PROOF = 10    /* in the box as it is before steps narrow it */
} fastinv_partial_run;

/* Under a time limit, all rows get each effort before any gets the next. A row that an effort finishes has the bits
 * that it would have with no limit; the others start again, and keep the better answer. */
typedef enum {
    FASTINV_NO_EFFORT = 0, /* marks every row as cut short */
    FASTINV_GLANCE = 1,    /* one attempt */
    FASTINV_EARLY = 2,     /* the early attempts, and one descent */
    FASTINV_USUAL = 3,     /* all but the long searches and proofs */
    FASTINV_FULL = 4
} fastinv_effort;

typedef enum { FASTINV_PLANNED = 0, FASTINV_POSTPONED = 1, FASTINV_PLANNER_FAILED = 2 } fastinv_planning;

typedef struct {
    fastinv_request request;
    fastinv_answer answer;
    fastinv_per_row stated_low, stated_high; /* the ends of `low` and `high` that are not just the data's */
    /* Whether `near`, and each fixed value, came as float32. Their rounding is then excused. The second may be NULL. */
    int near_is_float32;
    const uint8_t *fixed_are_float32;
    fastinv_partial_run partial_run;
    int only_proves; /* for rows that were searched elsewhere, each with its closest point as `x0` */
    fastinv_effort first_effort, last_effort;
    size_t block_rows; /* 0 for the usual number */
    size_t fit_starts; /* for a rehearsal, in place of the number that the plan would find by one; or 0 */
    /* Each may be NULL. */
    const fastinv_local_inverses *inverses; /* asks for the plan's local inverses, in place of any rows */
    int16_t *layer;
    double *distance;
    size_t *n_done;                     /* counts the rows of paths */
    fastinv_proof *proof, *bound_proof; /* that the row is unreachable; and that no answer beats the next */
    double bound_to_prove;
    /* Asks for the stages in words, in place of any answers. */
    void (*explain)(void *context, const char *stage, const char *rows, const char *budget, const char *file);
    size_t (*count_threads)(void *context); /* that one hard row may use */
    /* Supplies a section of the plan, or postpones one that would take too long. */
    fastinv_planning (*planner)(void *context, int section, size_t index, const fastinv_field **fields, size_t *count);
} fastinv_job;

typedef struct fastinv_lazy_plan fastinv_lazy_plan;

/* `judge` must outlive the plan. */
fastinv_error fastinv_lazy_plan_create(const fastinv_network *judge, const fastinv_field *settings, size_t count,
                                       fastinv_lazy_plan **plan);
void fastinv_lazy_plan_free(fastinv_lazy_plan *plan);

/* As fastinv_run, but it allocates what it needs. */
fastinv_error fastinv_job_run(const fastinv_lazy_plan *plan, const fastinv_job *job);

typedef struct fastinv_control_plan fastinv_control_plan;

/* `sizes` gets the horizon, and the numbers of states, controls, outputs, tracked outputs and known inputs. */
fastinv_error fastinv_control_plan_create(const fastinv_network *judge, const fastinv_field *fields, size_t count,
                                          fastinv_control_plan **plan, size_t sizes[6]);
void fastinv_control_plan_free(fastinv_control_plan *plan);

/* As fastinv_control, but it allocates its workspace. */
fastinv_error fastinv_control_plan_run(const fastinv_control_plan *plan, const fastinv_control_request *request,
                                       const fastinv_control_answer *answer);

#ifdef __cplusplus
}
#endif

#endif
