"""Draws the README's picture: python tools/draw_overview.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastinv as fi

random = np.random.default_rng(3)
weights, biases = [random.normal(size=(12, 2)), random.normal(size=(2, 12))], [random.normal(size=12), None]
net = fi.Network.from_arrays(weights, biases, ["tanh", "identity"])
reached = net(random.uniform(-1, 1, (20_000, 2)))
ends = np.linspace(reached.min(axis=0) - 0.3, reached.max(axis=0) + 0.3, 36)
targets = np.stack(np.meshgrid(*ends.T), axis=-1).reshape(-1, 2)
result = fi.invert(net, targets, bounds=(-1, 1))
colours = (targets - ends[0]) / (ends[-1] - ends[0]) @ [[0.9, 0, -0.7], [0, 0.7, 0]] + [0.05, 0.1, 0.8]

figure = Figure((9, 3.8), layout="constrained")
wanted, found = figure.subplots(1, 2)
wanted.scatter(*targets[result.success].T, c=colours[result.success], s=16, label="solved")
wanted.scatter(
    *targets[result.status == fi.Status.UNREACHABLE].T, c="0.7", s=9, marker="x", lw=0.8, label="proved unreachable"
)
wanted.legend(loc="lower center", ncols=2, bbox_to_anchor=(0.5, -0.2), frameon=False)
wanted.set_title("The outputs that you want")
found.scatter(*result.x[result.success].T, c=colours[result.success], s=16)
found.plot([-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1], "k--", linewidth=0.8)
found.set_title("The inputs that give them, within your bounds")
figure.savefig(Path(__file__).parents[1] / "docs/overview.png", dpi=90)
