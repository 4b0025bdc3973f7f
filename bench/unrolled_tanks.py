"""Two tanks over 30 steps, with `x + net(x, u)` unrolled into one network: a deep graph whose weights are shared.

Its inputs are the levels at the start and the 30 settings of the pump.
"""

import numpy as np
import torch
from control_plants import tanks_step
from torch import nn

import fastinv as fi

STEPS = 30
PUMP = [f"pump{k}" for k in range(STEPS)]
UPPER, LOWER = ([f"{tank}{k + 1}" for k in range(STEPS)] for tank in ("upper", "lower"))


def trained_step(steps=1000):
    """From the two levels and the pump to the change in the levels."""
    torch.manual_seed(0)
    step = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2))
    given = np.random.default_rng(0).uniform([0.1, 0.1, 0], [1.5, 1.5, 1], (1000, 3))
    x, y = torch.tensor(given).float(), torch.tensor(tanks_step(given[:, :2], given[:, 2:]) - given[:, :2]).float()
    optimiser = torch.optim.LBFGS(
        step.parameters(), max_iter=steps, history_size=20, tolerance_grad=0, line_search_fn="strong_wolfe"
    )

    def loss():
        optimiser.zero_grad()
        (value := nn.functional.mse_loss(step(x), y, reduction="sum")).backward()
        return value

    optimiser.step(loss)
    return step.eval()


class Unrolled(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        levels, history = x[:, :2], []
        for k in range(STEPS):
            levels = levels + self.step(torch.cat([levels, x[:, 2 + k : 3 + k]], dim=1))
            history.append(levels)
        return torch.stack(history, dim=2).flatten(1)


def unrolled_network(step):
    data = np.random.default_rng(0).uniform(0, 1, (500, 2 + STEPS))
    net = fi.load(Unrolled(step), data=data)
    return net.with_names(inputs=["upper0", "lower0", *PUMP], outputs=UPPER + LOWER)
