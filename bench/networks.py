"""The networks that the solver is measured on: some trained here, once, and some published by others."""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import fastinv as fi
from fastinv._cli import _model
from fastinv._graph._layers import Scaling
from fastinv._graph._network import layers_of, require_chain
from fastinv._planning._domain import domain_of
from fastinv._planning._standardise import standard_layers
from fastinv._problem._box import parse_bounds
from fastinv._problem._noise import followed_by

CACHE = Path(__file__).parents[1] / "build/bench-networks"
PUBLISHED = Path(__file__).parents[2] / "shared/networks"
EMULATORS = PUBLISHED.with_name("emulators")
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

    def inputs(self, n_rows: int) -> Any:
        return np.clip(self.draw_inputs(np.random.default_rng(1), n_rows), self.low, self.high)

    def targets(self, n_rows: int, dtype: str) -> Any:
        """Outputs of unseen inputs in the box, so each is reachable."""
        return self.network()(self.inputs(n_rows)).astype(dtype)


def read_layers(path: Path) -> tuple[list[Any], list[Any], list[str]]:
    with np.load(path) as saved:
        names = saved["activations"].tolist()
        return *([saved[f"{part}{k}"].astype(float) for k in range(len(names))] for part in "Wb"), names


def train(model: Any, x: Any, y: Any, n_steps: int, rate: float) -> Any:
    """Whole numbers in `y` are classes."""
    import torch

    are_classes = y.dtype.kind == "i"
    loss = torch.nn.CrossEntropyLoss() if are_classes else torch.nn.MSELoss()
    x, y = torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=None if are_classes else torch.float32)
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, n_steps)
    for _ in range(n_steps):
        batch = torch.randint(len(x), (128,))
        optimiser.zero_grad()
        loss(model(x[batch]), y[batch]).backward()
        optimiser.step()
        schedule.step()
    return model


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
        train(model, x, y, *((1500, 1e-3) if max(sizes) > 100 else (4000, 1e-2)))
        arrays = {f"W{k}": layer.weight.detach().numpy() for k, layer in enumerate(dense)}
        arrays |= {f"b{k}": layer.bias.detach().numpy() for k, layer in enumerate(dense)}
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(path, activations=[hidden] * (len(dense) - 1) + [last], **arrays)
    return read_layers(path)


def arm_tip(x: Any) -> Any:
    """A planar arm with links 0.5, 0.5 and 1 on a vertical rail: from its height and angles to its tip."""
    angles, links = np.cumsum(x[:, 1:], axis=1), [0.5, 0.5, 1]
    return np.column_stack([np.cos(angles) @ links, x[:, 0] + np.sin(angles) @ links])


def arm(hidden: str, widths: list[int]) -> Problem:
    def draw(random: np.random.Generator, n_rows: int) -> Any:
        return random.normal(0, ARM_DEVIATIONS, (n_rows, 4))

    x = draw(np.random.default_rng(0), 20_000)
    layers = trained(f"arm_{hidden}_{widths[0]}", [4, *widths, 2], hidden, "identity", x, arm_tip(x))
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


def needs_repair() -> Problem:
    """Its hidden units are driven hard, so that the shortest hidden vector mostly lies outside their range."""
    random = np.random.default_rng(0)
    weights, endless = [random.normal(0, 0.25, (32, 64)), random.normal(0, 0.18, (8, 32))], np.full(64, np.inf)
    layers = weights, [np.zeros(32), np.zeros(8)], ["tanh", "identity"]
    return Problem(
        *layers,
        -endless,
        endless,
        random.normal(size=(2000, 64)),
        lambda random, n_rows: random.normal(size=(n_rows, 64)),
    )


def true_spectra(u: Any) -> Any:
    """Two peaks on a slope. The five inputs, from -1 to 1, set their places, a width, a height and the slope."""
    place, other_place, width, height, slope = u.T[:, :, None]
    channel = np.linspace(0, 1, 100)
    first = np.exp(-(((channel - 0.3 - 0.1 * place) / (0.1 + 0.03 * width)) ** 2))
    return (
        first
        + (0.8 + 0.3 * height) * np.exp(-(((channel - 0.7 - 0.1 * other_place) / 0.1) ** 2))
        + 0.2 * slope * channel
    )


def spectra() -> Problem:
    def draw(random: np.random.Generator, n_rows: int) -> Any:
        return random.uniform(-1, 1, (n_rows, 5))

    x = draw(np.random.default_rng(0), 20_000)
    return Problem(
        *trained("spectra", [5, 64, 64, 100], "tanh", "identity", x, true_spectra(x)), -np.ones(5), np.ones(5), x, draw
    )


def plant(n_inputs: int, n_outputs: int, hidden: str) -> Problem:
    """Learns outputs that saturate and interact, as a process's do: each is a sum of products of two tanh ridges."""

    def draw(random: np.random.Generator, n_rows: int) -> Any:
        return random.uniform(-1, 1, (n_rows, n_inputs))

    random = np.random.default_rng([n_inputs, n_outputs])
    x, ridges = draw(random, 20_000), random.normal(0, 1.5 / n_inputs**0.5, (2, n_inputs, 4 * n_outputs))
    products = np.tanh(x @ ridges + random.normal(0, 0.7, (2, 1, 4 * n_outputs))).prod(axis=0)
    y = products @ random.normal(0, 1 / n_outputs**0.5, (4 * n_outputs, n_outputs))
    layers = trained(f"plant_{n_inputs}_{n_outputs}_{hidden}", [n_inputs, 64, 64, n_outputs], hidden, "identity", x, y)
    return Problem(*layers, -np.ones(n_inputs), np.ones(n_inputs), None, draw)


def your_model(words: list[str]) -> Problem:
    """From a file and the command line's flags about the model. The scalings are folded into the layers."""
    parser = argparse.ArgumentParser(prog="./dev bench --model")
    _model.add_arguments(parser)
    model = _model.load_model(parser.parse_args(words))
    net, n_inputs = model.network, model.network.n_inputs
    require_chain(net, "the comparison")
    box = domain_of(net, model.bounds and parse_bounds(model.bounds, net, None)).box
    if net.data is None and not np.isfinite(box.high - box.low).all():
        raise ValueError("the comparison needs inputs to make its targets from: give --data, or a --bound for each")
    whole = net if layers_of(net)[-1].activation.name == "softmax" else followed_by(net, np.eye(net.n_outputs))
    layers = standard_layers(whole, Scaling(np.zeros(n_inputs), np.ones(n_inputs)))

    def draw(random: np.random.Generator, n_rows: int) -> Any:
        if net.data is None:
            return random.uniform(box.low, box.high, (n_rows, n_inputs))
        first, second = random.choice(net.data, (2, n_rows))
        return first + 0.3 * (second - first)

    parts = [
        [layer.weights for layer in layers],
        [layer.bias for layer in layers],
        [layer.activation.spec for layer in layers],
    ]
    return Problem(*parts, box.low, box.high, net.data, draw)


def global_signal() -> fi.Network:
    """21cmVAE, an emulator of the global 21-cm signal (Bye and others). Its inputs run from -1 to 1."""
    return fi.load(EMULATORS / "21cm_emulator.h5").then(fi.load(EMULATORS / "21cm_decoder.h5"))


def in_unit_box(net: fi.Network, low: Any, high: Any) -> Problem:
    """The chain as plain layers, whose inputs run from -1 to 1 over this box."""
    layers = standard_layers(followed_by(net, np.eye(net.n_outputs)), Scaling((low + high) / 2, (high - low) / 2))
    parts = zip(*((layer.weights, layer.bias, layer.activation.name) for layer in layers), strict=True)
    ones = np.ones(len(low))
    return Problem(*parts, -ones, ones, None, lambda random, n_rows: random.uniform(-1, 1, (n_rows, len(ones))))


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
    "repair": needs_repair,
    "diabetes_tanh": partial(diabetes, "tanh"),
    "diabetes_relu": partial(diabetes, "relu"),
}
PLANTS = {
    f"plant_{n}_{m}_{hidden}": partial(plant, n, m, hidden)
    for n, m, hidden in [(8, 3, "relu"), (8, 6, "tanh"), (12, 5, "tanh"), (16, 4, "tanh"), (16, 8, "relu")]
}
for _path in sorted(PUBLISHED.glob("*.weights.npz")):
    PROBLEMS[_path.name.split(".")[0]] = partial(published, _path.name.split(".")[0])
if "BENCH_MODEL" in os.environ:
    PROBLEMS["your_model"] = partial(your_model, json.loads(os.environ["BENCH_MODEL"]))
