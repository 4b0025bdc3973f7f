"""The closed form against NumPy, PyTorch and JAX; and its threads."""

import os

import closed_form_peers as peers
import numpy as np
import pytest
from timing import against, race

import fastinv as fi

# Layer sizes: (rows in the batch, target ratio)
CASES = {
    (16, 16, 4): (1_000_000, 5),
    (64, 32, 8): (500_000, 3.5),
    (256, 128, 64, 16): (100_000, 1.8),
    (784, 256, 10): (30_000, 1.3),
}
LIBRARIES = {"NumPy": peers.with_numpy, "PyTorch": peers.with_torch, "JAX": peers.with_jax}

each_dtype = pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.headline), "float64"])


def label(sizes):
    return "-".join(map(str, sizes))


each_network = pytest.mark.parametrize("sizes", CASES, ids=label)


def problem(sizes, dtype, quick):
    """Targets are small enough to stay in the domain: NaN would slow some peers."""
    layers = peers.random_layers(sizes)
    net = fi.Network.from_arrays(*zip(*layers, strict=True))
    x = np.random.default_rng(1).standard_normal((CASES[sizes][0] // (100 if quick else 1), sizes[0]), np.float32)
    return layers, net, net(0.15 * x).astype(dtype)


def rate(rows, seconds):
    return f"{rows / seconds / 1e6:.3g}"


@each_dtype
@each_network
def test_unchecked(benchmark, report, limits, quick, sizes, dtype):
    layers, net, y = problem(sizes, dtype, quick)
    inverter = fi.Inverter(net, method="closed_form", verify=False)
    kept = inverter(y)
    others = {name: make(layers, y, checked=False) for name, make in LIBRARIES.items()}
    others["NumPy, tiled"] = peers.with_numpy_tiles(layers, y)
    for run in others.values():
        np.testing.assert_allclose(kept.x[:5000], np.asarray(run())[:5000], atol=1e4 * np.finfo(dtype).eps)

    contenders = {"fastinv": lambda: inverter(y), "with out=": lambda: inverter(y, out=kept), **others}
    best = race(benchmark, contenders, rounds=1 if quick else 5, warm=2)
    ratio = min(best[name] for name in LIBRARIES) / best["fastinv"]
    rates = {name: rate(len(y), seconds) for name, seconds in best.items()}
    row = {
        "network": label(sizes),
        "dtype": dtype,
        **rates,
        "ratio": against(ratio, CASES[sizes][1]),
        "limit": limits.share(
            best["with out="], len(y) * sum(w.size for w, _ in layers) * y.itemsize / 4, y.nbytes + kept.x.nbytes
        ),
    }
    report("Closed form", row)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@each_network
def test_checked(benchmark, report, quick, sizes, dtype):
    layers, net, y = problem(sizes, dtype, quick)
    inverter = fi.Inverter(net, method="closed_form")
    assert inverter(y).success.all()
    others = {name: make(layers, y, checked=True) for name, make in LIBRARIES.items()}
    others["NumPy, float64 check"] = peers.with_float64_check(layers, y)
    best = race(benchmark, {"fastinv": lambda: inverter(y), **others}, rounds=1 if quick else 5)
    rates = {name: rate(len(y), seconds) for name, seconds in best.items()}
    ratio = min(best[name] for name in others) / best["fastinv"]
    report(
        "Closed form, checked",
        {"network": label(sizes), "dtype": dtype, **rates, "ratio": against(ratio, 1)},
    )
    if dtype == "float32":
        ours = best["fastinv"] / len(y)
        row = {
            "network": label(sizes),
            "over a float64 check": f"{best['NumPy, float64 check'] / best['fastinv']:.1f}x",
        }
        report("Closed forms", row, {"fastinv": ours, "the fastest library": ratio * ours})


@each_network
def test_two_threads(benchmark, report, request, quick, sizes):
    if len(request.config.all_cpus) < 2:
        pytest.skip("needs two CPUs")
    _, net, y = problem(sizes, "float32", quick)
    one, two = (fi.Inverter(net, method="closed_form", verify=False, threads=threads) for threads in (1, 2))
    kept, before = one(y), os.sched_getaffinity(0)
    os.sched_setaffinity(0, request.config.all_cpus)
    try:
        best = race(
            benchmark, {"two": lambda: two(y, out=kept), "one": lambda: one(y, out=kept)}, rounds=1 if quick else 15
        )
    finally:
        os.sched_setaffinity(0, before)
    ratio = best["one"] / best["two"]
    report(
        "Two threads over one",
        {"network": label(sizes), "two threads over one, with out=": against(ratio, 1.7)},
    )
