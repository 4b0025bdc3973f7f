"""Learns a pendulum from its own runs, and holds it upright against the true equations.

The angle is from upright, so the plant is unstable. The program also writes pendulum.plan, with which
embedding/pendulum.c does the same from C.
"""

import time
import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastinv as fi

HORIZON, TOP_SPEED = 40, 0.6


def true_step(state, torque):
    angle, speed = state.T
    for _ in range(10):
        speed = speed + 0.005 * (10 * np.sin(angle) - 0.1 * speed + 8 * torque)
        angle = angle + 0.005 * speed
    return np.stack([angle, speed], axis=-1)


def learnt_step():
    """From 400 runs of 5 steps with random torques. A network learns a change of state better than the state."""
    random, inputs, changes = np.random.default_rng(0), [], []
    states = random.uniform([-0.6, -0.8], [0.6, 0.8], (400, 2))
    for torques in random.uniform(-1, 1, (5, 400)):
        inputs.append(np.column_stack([states, torques]))
        changes.append(true_step(states, torques) - states)
        states = states + changes[-1]
    mlp = MLPRegressor(hidden_layer_sizes=(16, 16), activation="tanh", solver="lbfgs", max_iter=400, random_state=0)
    model = TransformedTargetRegressor(make_pipeline(StandardScaler(), mlp), transformer=StandardScaler())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(np.vstack(inputs), np.vstack(changes))
    return fi.load(model, data=np.vstack(inputs)).with_names(inputs=["angle", "speed", "torque"])


def pendulum_controller():
    return fi.Controller(
        learnt_step(),
        horizon=HORIZON,
        predicts="change",
        track={"angle": 1.0},
        move_cost=0.09,
        bounds={"torque": (-1, 1)},
        limits={"speed": fi.between(-TOP_SPEED, TOP_SPEED)},
    )


def main():
    controller = pendulum_controller()
    controller.export("pendulum.plan")
    # Upright first, and then leaning. The controller sees each change a horizon ahead.
    references = np.where(np.arange(150 + HORIZON) < 80, 0.0, -0.3)
    states, plan, seconds = [np.array([0.5, 0.0])], None, []
    for k in range(150):
        began = time.perf_counter()
        plan = controller(states[-1], {"angle": references[k : k + HORIZON]}, start=plan)
        seconds.append(time.perf_counter() - began)
        assert plan.success
        states.append(true_step(states[-1], plan.u[0, 0]))
    angle, speed = np.transpose(states)
    print(plan)
    print(f"The angle is {angle[50]:.4f} after 50 steps, and {angle[-1]:.4f} at the end.")
    print(f"The top speed was {np.abs(speed).max():.3f}. A step took {1e6 * np.median(seconds):.0f} microseconds.")
    assert abs(angle[50]) < 0.01 and abs(angle[-1] + 0.3) < 0.01 and np.abs(speed).max() < TOP_SPEED + 0.02


if __name__ == "__main__":
    main()
