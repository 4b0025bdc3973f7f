/* Runs each task on the plan that the argument names, and prints how often the runs allocated. It needs glibc. */
#include <fastinv.h>
#include <stdio.h>

void *__libc_malloc(size_t), *__libc_memalign(size_t, size_t), *__libc_calloc(size_t, size_t);
static size_t n_allocations;
void *malloc(size_t size) { return ++n_allocations, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return ++n_allocations, __libc_calloc(count, size); }
void *aligned_alloc(size_t alignment, size_t size) { return ++n_allocations, __libc_memalign(alignment, size); }

int main(int argc, char **argv) {
    static double targets[] = {0.1, 0.2, 50, -50, 0.3, -0.1}, near[4], x[3 * 2 * 4];
    static uint8_t status[6];
    static fastinv_trace trace[6];
    fastinv_plan *plan;
    if (argc != 2 || fastinv_plan_open(argv[1], &plan)) return 1;
    const size_t when_opening = n_allocations;
    size_t when_running = 0, n_runs = 0;
    for (size_t k = 0; k < 8; ++k) {
        fastinv_request request = {.size = sizeof request, .task = k / 2, .n_rows = 3, .targets = targets, .count = 1};
        request.near.values = request.task == FASTINV_FIT ? NULL : near, request.time_limit = k % 2 * 100;
        if (request.task == FASTINV_SEVERAL) request.count = 2, request.apart = 0.1;
        const fastinv_answer answer = {.size = sizeof answer, .x = x, .status = status, .trace = trace};
        const size_t size = fastinv_run_workspace_size(plan, &request, &answer);
        void *const workspace = malloc(size + 1);
        const size_t before = n_allocations;
        n_runs += fastinv_run(plan, &request, &answer, workspace, size) == FASTINV_OK;
        when_running += n_allocations - before;
    }
    for (size_t n_rows = 1; n_rows < 10; n_rows += 8) {
        static double state[9 * 2], u[9 * 5 * 2], y[9 * 5 * 2];
        static uint8_t statuses[9];
        const fastinv_control_request request = {sizeof request, n_rows, 2, 5, state, {targets, 0}, .time_limit = 100};
        const fastinv_control_answer answer = {sizeof answer, u, y, statuses};
        const size_t size = fastinv_control_workspace_size(plan, n_rows);
        void *const workspace = malloc(size + 1);
        const size_t before = n_allocations;
        n_runs += fastinv_control(plan, &request, &answer, workspace, size) == FASTINV_OK;
        when_running += n_allocations - before;
    }
    printf("%zu %zu %zu\n", when_opening, n_runs, when_running);
    return 0;
}
