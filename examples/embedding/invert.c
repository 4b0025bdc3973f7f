/* Inverts float64 targets with no Python in the process:  invert PLAN < targets.txt
 * For each row it prints the status, and then the inputs. */
#include <fastinv.h>
#include <stdio.h>
#include <stdlib.h>

static int read_row(double *values, size_t count) {
    for (size_t k = 0; k < count; ++k)
        if (scanf("%lf", &values[k]) != 1) return 0;
    return 1;
}

int main(int argc, char **argv) {
    fastinv_plan *plan;
    fastinv_error error = fastinv_plan_open(argc == 2 ? argv[1] : NULL, &plan);
    if (error || fastinv_plan_dtype(plan) != FASTINV_FLOAT64) {
        fprintf(stderr, "%s\n", error ? fastinv_error_text(error) : "this program needs a float64 plan");
        fastinv_plan_free(plan);
        return 2;
    }
    const size_t n_inputs = fastinv_plan_inputs(plan), n_outputs = fastinv_plan_outputs(plan);
    double *target = malloc(n_outputs * sizeof *target), *x = malloc(n_inputs * sizeof *x);
    void *workspace = malloc(fastinv_plan_workspace_size(plan));

    while (!error && target && read_row(target, n_outputs)) {
        uint8_t status;
        if ((error = fastinv_invert(plan, 1, target, NULL, NULL, NULL, x, &status, NULL, workspace))) break;
        printf("%d", status);
        for (size_t i = 0; i < n_inputs; ++i) printf(" %.17g", x[i]);
        printf("\n");
    }
    free(workspace), free(x), free(target);
    fastinv_plan_free(plan);
    return error ? 2 : 0;
}
