/* latency PLAN TARGETS closed_form|warm_start
 * Prints the median and 99th percentile of one call, in nanoseconds, and the share of rows that were answered.
 * TARGETS holds raw rows. A warm start is the answer before. The clock's own time is measured and taken off. */
#include <fastinv.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { most_rows = 1 << 16 };
static double times[most_rows], idle[most_rows];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e9 * (time.tv_sec % 1000000) + time.tv_nsec;
}

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    fastinv_plan *plan;
    FILE *file = argc == 4 ? fopen(argv[2], "rb") : NULL;
    if (!file || fastinv_plan_open(argv[1], &plan)) return 2;
    const size_t n = fastinv_plan_inputs(plan), item = fastinv_plan_dtype(plan) == FASTINV_FLOAT32 ? 4 : 8;
    const size_t row_bytes = fastinv_plan_outputs(plan) * item;
    char *targets = malloc(most_rows * row_bytes);
    void *x = malloc(n * item), *workspace = malloc(fastinv_plan_workspace_size(plan));
    double *start = calloc(n, sizeof *start), answered = 0;
    const size_t n_rows = fread(targets, row_bytes, most_rows, file);
    for (size_t row = 0; row < n_rows; ++row) {
        uint8_t status;
        const double first = now(), before = now();
        if (argv[3][0] == 'c')
            fastinv_closed_form(plan, 1, targets + row * row_bytes, x, &status, NULL, workspace);
        else
            fastinv_invert(plan, 1, targets + row * row_bytes, start, NULL, NULL, x, &status, NULL, workspace);
        times[row] = now() - before, idle[row] = before - first;
        answered += status == FASTINV_SOLVED || status == FASTINV_UNVERIFIED;
        for (size_t i = 0; i < n; ++i) start[i] = item == 4 ? ((float *)x)[i] : ((double *)x)[i];
    }
    qsort(times, n_rows, sizeof *times, rising), qsort(idle, n_rows, sizeof *idle, rising);
    printf("%g %g %g\n", times[n_rows / 2] - idle[n_rows / 2], times[n_rows * 99 / 100] - idle[n_rows / 2],
           answered / n_rows);
}
