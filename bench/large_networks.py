"""Networks with many inputs or many weights, trained here, once, on data that is made up from a seed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from networks import CACHE, train
from scipy.ndimage import gaussian_filter
from torch import nn

SIDE, PIXELS, LATENT = 32, 20, 512


def _trained(name: str, make: Callable[[], Any], data: Callable[[], Any], n_steps: int, rate: float) -> Any:
    torch.manual_seed(0)
    model, path = make(), CACHE / f"{name}.pt"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.save(train(model, *data(), n_steps, rate).state_dict(), path)
    model.load_state_dict(torch.load(path))
    return model.eval().requires_grad_(False)


def pictures(n_rows: int, seed: int) -> Any:
    """Patches with soft edges on a finer texture, in shades from 0 to 1."""
    noise = np.random.default_rng(seed).normal(size=(2, n_rows, SIDE, SIDE))
    coarse, fine = (gaussian_filter(each, (0, width, width)) for each, width in zip(noise, (2.5, 0.8), strict=True))
    return (1 / (1 + np.exp(-1.5 * np.tanh(15 * coarse) - 1.5 * fine))).reshape(n_rows, -1)


def _dense_autoencoder() -> Any:
    encoder = nn.Sequential(nn.Linear(SIDE**2, LATENT), nn.Tanh())
    decoder = nn.Sequential(nn.Linear(LATENT, 1024), nn.SiLU(), nn.Linear(1024, SIDE**2), nn.Sigmoid())
    return nn.Sequential(encoder, decoder)


def _convolutional_autoencoder() -> Any:
    down = nn.Conv2d(1, 8, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(8, 8, 4, 2, 1), nn.Tanh()
    up = nn.ConvTranspose2d(8, 32, 4, 2, 1), nn.LeakyReLU(0.2), nn.ConvTranspose2d(32, 8, 4, 2, 1), nn.LeakyReLU(0.2)
    encoder = nn.Sequential(nn.Unflatten(1, (1, SIDE, SIDE)), *down, nn.Flatten())
    decoder = nn.Sequential(nn.Unflatten(1, (8, 8, 8)), *up, nn.Conv2d(8, 1, 3, 1, 1), nn.Flatten(), nn.Sigmoid())
    return nn.Sequential(encoder, decoder)


def autoencoder(kind: str) -> Any:
    """Its two halves. The codes lie between -1 and 1."""
    make, rate = {"dense": (_dense_autoencoder, 1e-3), "convolutional": (_convolutional_autoencoder, 1e-2)}[kind]
    return _trained(f"autoencoder_{kind}", make, lambda: (pictures(8000, 0),) * 2, 600, rate)


def lines(u: Any) -> Any:
    """Four lines on a slope, in 2,000 channels. The 14 inputs, from -1 to 1, set their shapes and the slope."""
    channel, u = np.linspace(0, 1, 2000), u.T[:, :, None]
    peaks = (
        (1 + 0.5 * u[k]) / (1 + ((channel - 0.2 * (k + 1) - 0.06 * u[4 + k]) / (0.04 + 0.015 * u[8 + k])) ** 2)
        for k in range(4)
    )
    return sum(peaks) + 0.2 * u[12] + 0.3 * u[13] * channel


def surrogate() -> Any:
    """14-1024-1024-1024-2000, with 4.2 million weights."""

    def make() -> Any:
        hidden = [part for width in (14, 1024, 1024) for part in (nn.Linear(width, 1024), nn.SiLU())]
        return nn.Sequential(*hidden, nn.Linear(1024, 2000))

    def data() -> Any:
        u = np.random.default_rng(0).uniform(-1, 1, (8000, 14))
        return u, lines(u)

    return _trained("surrogate", make, data, 400, 2e-3)


def masks(n_rows: int, seed: int) -> Any:
    """Binary patterns of 20 by 20 pixels, with features of many sizes."""
    random = np.random.default_rng(seed)
    fields = np.array(
        [gaussian_filter(random.normal(size=(PIXELS, PIXELS)), random.uniform(0.5, 2.5)) for _ in range(n_rows)]
    ).reshape(n_rows, -1)
    return (fields > fields.std(axis=1, keepdims=True) * random.uniform(-0.7, 0.7, (n_rows, 1))).astype(float)


def response(x: Any) -> Any:
    """32 resonances. Each answers to the filled area and to the edges, in a smooth weighting of its own."""
    images = x.reshape(-1, PIXELS, PIXELS)
    edges = sum(np.abs(images - np.roll(images, 1, axis)) for axis in (1, 2))
    weights = gaussian_filter(np.random.default_rng(0).normal(size=(2, 32, PIXELS, PIXELS)), (0, 1, 3, 3))
    sums = np.einsum("knij,koij->no", np.array([images - 0.5, edges - 0.5]), weights)
    return np.sin(sums / 3) + sums / 6


def pixel_network(activation: str) -> Any:
    """From 400 pixels to `response`, through three convolutions."""

    def make() -> Any:
        unit = {"relu": nn.ReLU, "gelu": nn.GELU}[activation]
        layers = nn.Conv2d(1, 16, 3, 1, 1), nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 2, 1)
        features = [part for layer in layers for part in (layer, unit())]
        head = nn.Flatten(), nn.Linear(800, 128), unit(), nn.Linear(128, 32)
        return nn.Sequential(nn.Unflatten(1, (1, PIXELS, PIXELS)), *features, *head)

    def data() -> Any:
        x = masks(8000, 0)
        return x, response(x)

    return _trained(f"pixels_{activation}", make, data, 600, 5e-3)
