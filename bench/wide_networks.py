"""Large networks of which a question needs little, each with the same function as one would write it by hand.

The first three have the shapes of networks in VNN-COMP 2024.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import fastinv as fi

Layers = tuple[list[Any], list[Any], list[str]]


def random_layers(sizes: list[int], activations: list[str], seed: int) -> Layers:
    random = np.random.default_rng(seed)
    weights = [random.normal(0, (2 / n) ** 0.5, (m, n)) for n, m in pairwise(sizes)]
    return weights, [random.normal(0, 0.1, m) for m in sizes[1:]], activations


def conditioned(layers: Layers, held: Any) -> tuple[Any, Any, Any, Any]:
    """A network with bounds that hold its last inputs; and the same without those inputs."""
    weights, biases, activations = layers
    n_free = weights[0].shape[1] - len(held)
    first, bias = weights[0][:, :n_free], biases[0] + weights[0][:, n_free:] @ held
    by_hand = fi.Network.from_arrays([first, *weights[1:]], [bias, *biases[1:]], activations)
    bounds = np.append(-np.ones(n_free), held), np.append(np.ones(n_free), held)
    return fi.Network.from_arrays(weights, biases, activations), bounds, by_hand, (-1, 1)


def perturbed_image(seed: int, steps: int = 400) -> tuple[Any, Any, Any, Any]:
    """Eight inputs shift and shade a given image of a digit, which is then classified. Both parts are trained."""
    import torch
    from sklearn.datasets import load_digits
    from torch import nn

    torch.manual_seed(seed)
    pixels, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    images = nn.functional.interpolate(pixels.float().view(-1, 1, 8, 8) / 16, 28, mode="bilinear")[:, 0]
    shades = nn.functional.interpolate(torch.randn(1, 6, 3, 3) / 10, 28, mode="bilinear").expand(
        len(images), -1, -1, -1
    )
    modes = torch.cat([torch.stack(torch.gradient(images, dim=(1, 2)), 1), shades], 1).flatten(2)
    change = nn.Sequential(nn.Linear(792, 200), nn.ReLU(), nn.Linear(200, 784), nn.Sigmoid())
    classify = nn.Sequential(nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10))
    model, images = nn.Sequential(*change, *classify), images.flatten(1)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        rows, z = torch.randint(len(images), (64,)), torch.randn(64, 8)
        changed = (images[rows] + (z[:, None] @ modes[rows])[:, 0]).clamp(0, 1)
        loss = nn.functional.binary_cross_entropy(change(torch.cat([z, images[rows]], 1)), changed)
        optimiser.zero_grad()
        (loss + nn.functional.cross_entropy(classify(changed), labels[rows])).backward()
        optimiser.step()
    weights, biases = (
        [getattr(layer, name).detach().double().numpy() for layer in model[::2]] for name in ("weight", "bias")
    )
    return conditioned(
        (weights, biases, ["relu", "sigmoid", "relu", "relu", "identity"]), images[seed].double().numpy()
    )


def generator_and_discriminator(seed: int, channels: int = 128) -> fi.Network:
    """From a condition and four inputs of noise to an image of 32 by 32, and back to the condition."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    layers: list[nn.Module] = [nn.Linear(5, 4 * channels), nn.Unflatten(1, (channels, 2, 2))]
    for n, m in pairwise([channels, channels, channels // 2, channels // 4]):
        layers += [nn.ConvTranspose2d(n, m, 4, 2), nn.BatchNorm2d(m, momentum=1), nn.ReLU()]
    layers += [nn.ConvTranspose2d(channels // 4, 1, 3)]
    for n, m in pairwise([1, channels // 8, channels // 4, channels // 2, channels]):
        layers += [nn.Conv2d(n, m, 3, 2, 1), nn.BatchNorm2d(m, momentum=1), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * channels, 1))
    model(torch.randn(64, 5))
    return fi.load(model.eval(), example=torch.zeros(1, 5))


def _lattice_parts(size: int, seed: int) -> tuple[Any, Any, Any]:
    random = np.random.default_rng(seed)
    chosen = np.where(random.random((size, size)) < 0.3, np.arange(size), random.integers(size, size=(size, 1)))
    return random.normal(size=(size, 2)), random.normal(size=size), chosen


def _halvings(n_groups: int, size: int) -> Any:
    """The pairs that each round of a tournament compares, within each group."""
    while size > 1:
        left = np.arange(0, size, 2)
        starts = size * np.arange(n_groups)[:, None]
        yield (starts + left).ravel(), (starts + np.minimum(left + 1, size - 1)).ravel()
        size = len(left)


def lattice_layers(size: int, seed: int) -> Layers:
    """The largest of `size` minima of `size` linear functions of two inputs. A comparison takes four ReLUs."""
    slopes, offsets, chosen = _lattice_parts(size, seed)
    weights, activations = [slopes, np.eye(size)[chosen.ravel()]], ["identity", "identity"]
    for sign, n_groups in [(-1, size), (1, 1)]:
        for left, right in _halvings(n_groups, size):
            terms = np.zeros((len(left), 4, len(weights[-1])), np.float32)
            terms[np.arange(len(left)), :, left] += [1, -1, 1, -1]
            terms[np.arange(len(left)), :, right] += [1, -1, -1, 1]
            halves = np.array([0.5, -0.5, sign / 2, sign / 2], np.float32)
            weights += [terms.reshape(4 * len(left), -1), np.kron(np.eye(len(left), dtype=np.float32), halves)]
            activations += ["relu", "identity"]
    return (
        [w.astype(np.float32) for w in weights],
        [offsets.astype(np.float32), *[None] * (len(weights) - 1)],
        activations,
    )


def lattice_by_hand(size: int, seed: int) -> fi.Network:
    """The same ReLUs, with no weight that is zero."""
    slopes, offsets, chosen = _lattice_parts(size, seed)

    def lattice(values: Any) -> Any:
        values = values[chosen.ravel()]
        for sign, n_groups in [(-1, size), (1, 1)]:
            for left, right in _halvings(n_groups, size):
                terms = np.stack([values[left], values[right]], axis=1) @ np.array([[1, -1, 1, -1], [1, -1, -1, 1.0]])
                values = np.maximum(terms, 0) @ np.array([0.5, -0.5, sign / 2, sign / 2])
        return values

    planes = fi.Network.from_arrays([slopes.astype(np.float32)], [offsets.astype(np.float32)], "identity")
    return planes.then(lattice)


def save_as_onnx(layers: Layers, path: Any) -> None:
    """With a product and a sum for each layer, as Keras's models are exported."""
    nodes, constants, value = [], [], "x"
    for k, (weights, bias, activation) in enumerate(zip(*layers, strict=True)):
        arrays = {f"w{k}": weights.T, f"b{k}": np.zeros(len(weights)) if bias is None else bias}
        constants += [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
        steps = [("MatMul", [f"w{k}"]), ("Add", [f"b{k}"])] + [(activation.title(), [])] * (activation != "identity")
        for operation, operands in steps:
            nodes.append(helper.make_node(operation, [value, *operands], [value := f"{operation}{k}"]))
    sizes = {"x": layers[0][0].shape[1], value: len(layers[0][-1])}
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", n])] for name, n in sizes.items()]
    graph = helper.make_graph(nodes, "layers", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
