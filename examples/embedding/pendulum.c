/* Holds a pendulum upright:  pendulum pendulum.plan
 * ../pendulum.py writes the plan. Each line that this prints has the status, the state and the torque of one step.
 * Once the loop has begun, nothing is allocated. */
#include <fastinv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { HORIZON = 40, N_STATES = 2, N_STEPS = 100 };

static void true_step(double state[N_STATES], double torque) {
    for (int k = 0; k < 10; ++k) {
        state[1] += 0.005 * (10 * sin(state[0]) - 0.1 * state[1] + 8 * torque);
        state[0] += 0.005 * state[1];
    }
}

int main(int argc, char **argv) {
    fastinv_plan *plan;
    fastinv_error error = fastinv_plan_open(argc == 2 ? argv[1] : NULL, &plan);
    if (error) {
        fprintf(stderr, "%s\n", fastinv_error_text(error));
        return 2;
    }
    const size_t size = fastinv_control_workspace_size(plan, 1);
    void *const workspace = malloc(size);

    static double state[N_STATES] = {0.5, 0}, upright[HORIZON], u[HORIZON], y[HORIZON * N_STATES];
    uint8_t status;
    fastinv_control_request request = {.size = sizeof request,
                                       .n_rows = 1,
                                       .n_states = N_STATES,
                                       .horizon = HORIZON,
                                       .state = state,
                                       .references = {upright, 0}};
    const fastinv_control_answer answer = {.size = sizeof answer, .u = u, .y = y, .status = &status};

    for (int k = 0; k < N_STEPS && !(error = fastinv_control(plan, &request, &answer, workspace, size)); ++k) {
        printf("%d %.17g %.17g %.17g\n", status, state[0], state[1], u[0]);
        true_step(state, u[0]);
        /* From now on, each plan starts from the one before it. */
        request.start_u.values = u;
        request.start_y.values = y;
    }
    if (error) fprintf(stderr, "%s\n", fastinv_error_text(error));
    free(workspace);
    fastinv_plan_free(plan);
    return error ? 2 : 0;
}
