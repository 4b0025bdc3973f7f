"""Steers the level of the lower of two tanks, through a network that has learnt one step.

A pump fills the upper tank, which drains into the lower one, which drains away, both by Torricelli's law. A tap on the
lower tank follows a timetable, so the controller knows of it in advance. It needs PyTorch.
"""

import numpy as np
import torch
from torch import nn

import fastinv as fi

HORIZON, N_STEPS, BRIM = 30, 120, 0.9


def true_step(levels, pump, tap):
    for _ in range(10):
        outflows = 0.02 * np.sqrt(np.maximum(levels, 0))
        levels = levels - outflows + np.stack([0.03 * pump, outflows[..., 0] - 0.005 * tap], axis=-1)
    return levels


def learnt_step():
    """From the two levels, the pump and the tap to the change in the levels."""
    torch.manual_seed(0)
    step = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2))
    given = np.random.default_rng(0).uniform([0.1, 0.1, 0, 0], [1.2, 1.2, 1, 1], (1000, 4))
    changes = true_step(given[:, :2], given[:, 2], given[:, 3]) - given[:, :2]
    x, y = torch.tensor(given).float(), torch.tensor(changes).float()
    optimiser = torch.optim.LBFGS(step.parameters(), max_iter=1000, tolerance_grad=0, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (value := nn.functional.mse_loss(step(x), y, reduction="sum")).backward()
        return value

    optimiser.step(loss)
    return fi.load(step.eval(), data=given).with_names(inputs=["upper", "lower", "pump", "tap"])


def main():
    torch.set_num_threads(1)
    controller = fi.Controller(
        learnt_step(),
        horizon=HORIZON,
        predicts="change",
        known=["tap"],
        track={"lower": 1.0},
        move_cost=0.05,
        bounds={"pump": (0, 1)},
        move_bounds=0.2,
        limits={"upper": fi.at_most(BRIM)},
    )
    print(controller)
    steps = np.arange(N_STEPS + HORIZON)
    setpoints, taps = np.where(steps < 60, 0.75, 0.45), np.where((steps >= 85) & (steps < 100), 1.0, 0.0)
    levels, pumps, plan = [np.array([0.2, 0.2])], [0.0], None
    for k in range(N_STEPS):
        ahead = slice(k, k + HORIZON)
        plan = controller(
            levels[-1], {"lower": setpoints[ahead]}, known={"tap": taps[ahead]}, previous=pumps[-1], start=plan
        )
        assert plan.success
        pumps.append(plan.u[0, 0])
        levels.append(true_step(levels[-1], pumps[-1], taps[k]))
    upper, lower = np.transpose(levels[1:])
    print("Every tenth setting of the pump:", np.round(pumps[1::10], 2))
    print("The true level of the lower tank:", lower[::10].round(2))
    print(f"The upper tank peaks at {upper.max():.3f}.")
    errors = np.abs(lower - setpoints[:N_STEPS])
    assert errors[30:50].max() < 0.01 and errors[80:].max() < 0.05
    assert upper.max() < BRIM + 0.01 and np.abs(np.diff(pumps)).max() <= 0.2


if __name__ == "__main__":
    main()
