"""Large networks against Adam and L-BFGS in PyTorch, and Gauss-Newton with conjugate gradients in JAX.

Each peer runs until its result is as good as fastinv's, and the quickest of them is timed.
"""

import time
from functools import cache, partial
from itertools import islice

import large_networks as large
import numpy as np
import pytest
import torch
from large_peers import adam_with_penalty, by_gradients, gauss_newton, lbfgs, quickest
from timing import against, race

import fastinv as fi

TARGET, TOL = 3, 1e-4
# A peer is given up after so many times fastinv's time. A cost counts as equal within this share.
PATIENCE, SAME = 6, 2e-3


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


@cache
def loaded(name):
    """The model, its network, and some inputs that it was not trained on."""
    if name == "surrogate":
        model, x = large.surrogate(), tensor(np.random.default_rng(1).uniform(-0.9, 0.9, (48, 14)))
    elif name.endswith("decoder"):
        encoder, model = large.autoencoder(name.split()[0])
        x = encoder(tensor(large.pictures(48, 1)))
    else:
        model, x = large.pixel_network(name), tensor(large.masks(48, 1))
    return model, fi.load(model, example=x[:1]), x


@cache
def compiled(name):
    return gauss_newton(loaded(name)[0], (-1, 1))


def compare(benchmark, report, row, ours, peers, is_enough):
    began = time.process_time()
    ours()
    found = quickest(peers, is_enough, PATIENCE * (time.process_time() - began))
    contenders = {"fastinv": ours}
    if found:
        contenders["peer"] = lambda: list(islice(peers[found[0]](), found[1]))
    best = race(benchmark, contenders, rounds=2, warm=0)
    ratio = against(best["peer"] / best["fastinv"], TARGET) if found else f"over {against(PATIENCE, TARGET)}"
    row |= {"ms": f"{1e3 * best['fastinv']:,.0f}", "quickest peer": found[0] if found else "none", "ratio": ratio}
    report("Large networks", row)


@pytest.mark.parametrize("n_rows", [1, 16])
@pytest.mark.parametrize("kind", ["root", "closest"])
@pytest.mark.parametrize("name", ["dense decoder", "convolutional decoder", "surrogate"])
def test_targets(benchmark, report, quick, name, kind, n_rows):
    if quick and (n_rows > 1 or name != "dense decoder"):
        pytest.skip("one network shows that it runs")
    model, net, x = loaded(name)
    y, start, box = model(x[:n_rows]), 0 * x[:n_rows], (-1, 1)
    if kind == "closest":
        y = tensor(large.lines(x.numpy()) if name == "surrogate" else large.pictures(48, 1))[:n_rows]
    # The closed form holds on the dense decoder, and would leave the search nothing to do.
    inverter = fi.Inverter(net, bounds=box, tol=TOL, threads=1, method="iterative")
    result, in_jax = inverter(y.numpy()), compiled(name)

    def loss(x):
        return ((model(x) - y) ** 2).sum(dim=1)

    least = loss(tensor(result.x)).mean()

    def is_enough(x):
        if kind == "closest":
            return loss(x).mean() <= (1 + SAME) * least
        return ((model(x) - y).abs().amax(dim=1) <= TOL).sum() >= result.success.sum()

    next(in_jax(y, start, 1))  # compiles it
    peers = {"L-BFGS": partial(lbfgs, loss, start, box, False)} | by_gradients(loss, start, box, 0.05)
    peers |= {f"Gauss-Newton, {k} CG": partial(in_jax, y, start, k) for k in (10, 40)}
    shown = f"{result.success.mean():.0%} solved" if kind == "root" else f"squares {least:.3g}"
    row = {"network": name, "call": kind, "rows": n_rows, "result": shown}
    compare(benchmark, report, row, lambda: inverter(y.numpy()), peers, is_enough)


def scattered(n_rows, width):
    return 0.5 + width * (torch.rand(n_rows, large.PIXELS**2, generator=torch.Generator().manual_seed(0)) - 0.5)


@pytest.mark.parametrize("output", [0, 12, 24])
@pytest.mark.parametrize("name", ["relu", "gelu"])
def test_largest_output(benchmark, report, quick, name, output):
    if quick and (output or name != "relu"):
        pytest.skip("one output shows that it runs")
    model, net, _ = loaded(name)
    inverter = fi.Inverter(net, bounds=(0, 1), maximize=output, threads=1)
    most = float(inverter(None).cost)
    peers = {
        f"{label}, from {n_starts}": peer
        for n_starts in (8, 1)
        for label, peer in by_gradients(lambda x: -model(x)[:, output], scattered(n_starts, 0.5), (0, 1), 0.3).items()
    }
    row = {"network": f"400 pixels, {name}", "call": f"maximize={output}", "rows": 1, "result": f"{most:.4g}"}
    compare(
        benchmark,
        report,
        row,
        lambda: inverter(None),
        peers,
        lambda x: model(x)[:, output].max() >= most - SAME * abs(most),
    )


@pytest.mark.parametrize("name", ["relu", "gelu"])
def test_binary_pixels(benchmark, report, quick, name):
    model, net, x = loaded(name)
    y, variance = model(x[: 1 if quick else 8]), model(x).var(dim=0).sum()
    inverter = fi.Inverter(net, bounds=(0, 1), step=1, tol=TOL, threads=1)

    def loss(x):
        return ((model(x) - y.repeat(len(x) // len(y), 1)) ** 2).sum(dim=1) / variance

    least = loss(tensor(inverter(y.numpy()).x)).mean()
    peers = {
        f"Adam with a penalty, {n_steps} steps from {n_starts}": partial(
            adam_with_penalty, loss, scattered(n_starts * len(y), 0.2), n_steps
        )
        for n_starts, n_steps in [(1, 100), (1, 300), (4, 100), (1, 1000), (4, 300)]
    }
    row = {
        "network": f"400 pixels, {name}",
        "call": "step=1",
        "rows": len(y),
        "result": f"relative squares {least:.2g}",
    }

    def is_enough(x):
        return loss(x).view(-1, len(y)).amin(dim=0).mean() <= least

    compare(benchmark, report, row, lambda: inverter(y.numpy()), peers, is_enough)
