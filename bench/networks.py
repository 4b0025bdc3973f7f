"""The networks that the solver is measured on: some trained here, once, and some published by others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import fastinv as fi

CACHE = Path(__file__).parents[1] / "build/bench-networks"
PUBLISHED = Path(__file__).parents[2] / "shared/networks"
ARM_DEVIATIONS = np.array([0.25, 0.5, 0.5, 0.5])


@dataclass
class Problem:
    weights: list[Any]
    biases: list[Any]
    activations: list[str]
    low: Any
    high: Any
    data: Any
    draw_inputs: Callable[[np.random.Generator, int], Any]

    def network(self) -> fi.Network:
        net = fi.Network.from_arrays(self.weights, self.biases, self.activations)
        return net if self.data is None else net.with_data(self.data)

    def targets(self, n_rows: int, dtype: str) -> Any:
        """Outputs of unseen inputs in the box, so each is reachable."""
        x = np.clip(self.draw_inputs(np.random.default_rng(1), n_rows), self.low, self.high)
        return self.network()(x).astype(dtype)


def read_layers(path: Path) -> tuple[list[Any], list[Any], list[str]]:
    with np.load(path) as saved:
        names = saved["activations"].tolist()
        return *([saved[f"{part}{k}"].astype(float) for k in range(len(names))] for part in "Wb"), names


def trained(
    name: str, sizes: list[int], hidden: str, last: str, x: Any, y: Any
) -> tuple[list[Any], list[Any], list[str]]:
    path = CACHE / f"{name}.npz"
    if not path.exists():
        import torch

        torch.manual_seed(0)
        dense = [torch.nn.Linear(*pair) for pair in pairwise(sizes)]
        activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[hidden]
        model = torch.nn.Sequential(*[part for layer in dense for part in (layer, activation())][:-1])
        loss = torch.nn.CrossEntropyLoss() if last == "softmax" else torch.nn.MSELoss()
        x, y = torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=None if last == "softmax" else torch.float32)
        optimiser, n_steps = torch.optim.Adam(model.parameters()), 1500 if max(sizes) > 100 else 4000
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3 if max(sizes) > 100 else 1e-2, n_steps)
        for _ in range(n_steps):
            batch = torch.randint(len(x), (128,))
            optimiser.zero_grad()
            loss(model(x[batch]), y[batch]).backward()
            optimiser.step()
            schedule.step()
        arrays = {f"W{k}": layer.weight.detach().numpy() for k, layer in enumerate(dense)}
        arrays |= {f"b{k}": layer.bias.detach().numpy() for k, layer in enumerate(dense)}
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(path, activations=[hidden] * (len(dense) - 1) + [last], **arrays)
    return read_layers(path)


def arm(hidden: str, widths: list[int]) -> Problem:
    """A planar arm with links 0.5, 0.5 and 1 on a vertical rail: from its height and angles to its tip."""

    def draw(random: np.random.Generator, n_rows: int) -> Any:
        return random.normal(0, ARM_DEVIATIONS, (n_rows, 4))

    x = draw(np.random.default_rng(0), 20_000)
    angles, links = np.cumsum(x[:, 1:], axis=1), [0.5, 0.5, 1]
    tip = np.column_stack([np.cos(angles) @ links, x[:, 0] + np.sin(angles) @ links])
    layers = trained(f"arm_{hidden}_{widths[0]}", [4, *widths, 2], hidden, "identity", x, tip)
    return Problem(*layers, x.min(axis=0), x.max(axis=0), x, draw)


def digits() -> Problem:
    """Class probabilities of the UCI handwritten digits (Alpaydin and Kaynak), from scikit-learn's copy."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    x, unseen = images[:1400] / 16, images[1400:] / 16

    def draw(random: np.random.Generator, n_rows: int) -> Any:
        return unseen[random.integers(len(unseen), size=n_rows)] + random.normal(0, 0.1, (n_rows, 64))

    return Problem(
        *trained("digits", [64, 32, 10], "tanh", "softmax", x, labels[:1400]), np.zeros(64), np.ones(64), x, draw
    )


def diabetes(hidden: str) -> Problem:
    """Disease progression from ten measurements (Efron, Hastie, Johnstone and Tibshirani), from scikit-learn's copy."""
    from sklearn.datasets import load_diabetes

    x, y = (np.asarray((part - part.mean(axis=0)) / part.std(axis=0)) for part in load_diabetes(return_X_y=True))
    # Noisy copies keep the network from learning 442 patients by heart.
    noisy = np.tile(x, (50, 1)) + np.random.default_rng(0).normal(0, 0.5, (50 * len(x), 10))
    layers = trained(f"diabetes_{hidden}", [10, 32, 32, 1], hidden, "identity", noisy, np.tile(y, 50)[:, None])

    def draw(random: np.random.Generator, n_rows: int) -> Any:
        return x[random.integers(len(x), size=n_rows)] + random.normal(0, 0.1, (n_rows, 10))

    return Problem(*layers, x.min(axis=0), x.max(axis=0), x, draw)


def published(name: str) -> Problem:
    with np.load(PUBLISHED / f"{name}.ref.npz") as reference:
        low, high = reference["lo"].astype(float), reference["hi"].astype(float)
    layers = read_layers(PUBLISHED / f"{name}.weights.npz")
    return Problem(*layers, low, high, None, lambda random, n_rows: random.uniform(low, high, (n_rows, len(low))))


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "arm_tanh_64": partial(arm, "tanh", [64] * 2),
    "arm_relu_64": partial(arm, "relu", [64] * 2),
    "arm_tanh_500": partial(arm, "tanh", [500] * 4),
    "arm_relu_500": partial(arm, "relu", [500] * 4),
    "digits": digits,
    "diabetes_tanh": partial(diabetes, "tanh"),
    "diabetes_relu": partial(diabetes, "relu"),
}
for _path in sorted(PUBLISHED.glob("*.weights.npz")):
    PROBLEMS[_path.name.split(".")[0]] = partial(published, _path.name.split(".")[0])
