"""A call should cost at most 3 times what it does once fixed inputs and zero weights are removed by hand; and networks
that are wide, but have few free inputs, should get their proofs."""

import os
import pickle
import subprocess
import sys
import time
from functools import cache

import numpy as np
import pytest
import wide_networks as wide
from timing import against, race

import fastinv as fi

# No constant was tuned on these.
SEED = 7
MOST_RATIO, PROOF_SECONDS = 3, 10
# Below this, a figure tells of the allocator.
LEAST_MEGABYTES = 2.0

PEAK = """
import pickle, re, sys, numpy as np, fastinv as fi
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
net, y, options = pickle.load(sys.stdin.buffer)
fi.invert(fi.Network.from_arrays([np.eye(2)]), [0.1, 0.2], bounds=(-1, 1))
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
fi.invert(net, y, **options)
print(megabytes("VmHWM") - before)
"""


def peak_megabytes(net, y, options):
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "0"}
    given = pickle.dumps((net, y, options))
    return max(
        float(subprocess.check_output([sys.executable, "-c", PEAK], input=given, env=environment)), LEAST_MEGABYTES
    )


def within(ratio):
    return f"{ratio:.2f}x ({MOST_RATIO}x {'met' if ratio <= MOST_RATIO else 'missed'})"


@cache
def lattice(size):
    return fi.Network.from_arrays(*wide.lattice_layers(size, SEED)), (-2, 2), wide.lattice_by_hand(size, SEED), (-2, 2)


@cache
def pair(name, quick):
    """A network and its bounds, and the same by hand."""
    if name == "changed image":
        return wide.perturbed_image(SEED, 20 if quick else 400)
    if name == "lattice":
        return lattice(24 if quick else 56)
    sizes, n_free = {"1,500 settings": ([1500, 96, 96, 5], 8), "half fixed": ([300, 256, 256, 10], 150)}[name]
    held = np.random.default_rng(SEED).uniform(-1, 1, sizes[0] - n_free)
    return wide.conditioned(wide.random_layers(sizes, ["tanh", "tanh", "identity"], SEED), held)


@pytest.mark.parametrize("name", ["changed image", "1,500 settings", "half fixed", "lattice"])
@pytest.mark.parametrize("call", ["invert", "maximize", "fit"])
def test_against_removal_by_hand(benchmark, report, quick, name, call):
    if call == "fit" and name != "changed image":
        pytest.skip("it has fewer outputs than free inputs")
    net, bounds, by_hand, own_bounds = pair(name, quick)
    y = by_hand(
        np.random.default_rng(1).uniform(*own_bounds, (16 if quick or call == "fit" else 256, by_hand.n_inputs))
    )
    function, targets, options = {
        "invert": (fi.invert, y, {"proof_budget": 0}),
        "maximize": (fi.invert, None, {"maximize": 0}),
        "fit": (fi.fit, y, {"noise": 0.01}),
    }[call]
    sides = {"fastinv": (net, options | {"bounds": bounds}), "by hand": (by_hand, options | {"bounds": own_bounds})}
    found = {}
    runs = {
        who: lambda who=who: found.update({who: function(sides[who][0], targets, **sides[who][1])}) for who in sides
    }
    best = race(benchmark, runs, rounds=1 if quick else 3)
    assert np.mean(found["fastinv"].success) >= np.mean(found["by hand"].success) - 0.02
    row = {"network": name, "call": call} | {f"{who}, ms": f"{1e3 * best[who]:,.1f}" for who in sides}
    row |= {"time": within(best["fastinv"] / best["by hand"]), "memory": ""}
    if call == "invert" and sys.platform == "linux":
        ours, theirs = (peak_megabytes(each, y, own) for each, own in sides.values())
        row["memory"] = f"{ours:.0f} MB, {within(ours / theirs)}"
    report("Fixed inputs and zero weights", row)


def test_loading_zero_weights(benchmark, report, quick, tmp_path):
    size = 24 if quick else 56
    wide.save_as_onnx(layers := wide.lattice_layers(size, SEED), path := tmp_path / "lattice.onnx")
    runs = {
        "ONNX file": lambda: fi.load(path),
        "arrays": lambda: fi.Network.from_arrays(*layers),
        "by hand": lambda: wide.lattice_by_hand(size, SEED),
    }
    best = race(benchmark, runs, rounds=1, warm=0)
    for source in ("ONNX file", "arrays"):
        row = {"source": source, "weights": f"{sum(each.size for each in layers[0]):,}", "s": f"{best[source]:.2f}"}
        report("Loading zero weights", row | {"time": within(best[source] / best["by hand"])})


@pytest.mark.parametrize("sizes", [(300, 256, 8, 256, 300), (64, 128, 128, 4, 128, 128, 64)], ids=str)
def test_jacobians_through_a_narrow_layer(benchmark, report, sizes):
    """By hand, they are the product of the two halves' Jacobians."""
    layers, cut = wide.random_layers([*sizes], ["tanh"] * (len(sizes) - 1), SEED), len(sizes) // 2
    net, front, back = (fi.Network.from_arrays(*(each[part] for each in layers)) for part in np.s_[:, :cut, cut:])
    x = np.random.default_rng(1).uniform(-1, 1, (128, sizes[0])).astype(np.float32)
    runs = {"fastinv": lambda: net.jacobian(x), "by hand": lambda: back.jacobian(front(x)) @ front.jacobian(x)}
    best = race(benchmark, runs, rounds=3)
    row = {"network": "-".join(map(str, sizes)), "ms": f"{1e3 * best['fastinv']:.1f}"}
    report("Jacobians through a narrow layer", row | {"time": within(best["fastinv"] / best["by hand"])})


@pytest.mark.parametrize("name", ["changed image", "generator and discriminator", "lattice"])
def test_proofs_with_few_free_inputs(benchmark, report, quick, name):
    """That the first output stays within three tenths of its range above its largest value."""
    random = np.random.default_rng(SEED)
    if name == "generator and discriminator":
        net, centre = wide.generator_and_discriminator(SEED, 16 if quick else 128), random.normal(size=5)
        bounds = tuple(centre + np.outer([-0.01, 0.01], [0, 1, 1, 1, 1]))
    else:
        net, bounds, _, _ = pair(name, quick)
    low, high = np.broadcast_to(np.reshape(bounds, (2, -1)), (2, net.n_inputs))
    x = low + (high - low) * random.uniform(-0.5, 1.5, (128, net.n_inputs)).clip(0, 1)
    y = net(x)[:, 0]
    top = max(y.max(), fi.invert(net, maximize=0, bounds=bounds, x0=x[y.argmax()], starts=1).cost)
    wanted, start = {0: fi.at_least(top + 0.3 * (top - y.min()))}, time.process_time()
    options = {"bounds": bounds, "proof_budget": 10**6, "time_limit": 1 if quick else 2 * PROOF_SECONDS}
    result = benchmark.pedantic(fi.invert, args=(net, wanted), kwargs=options, rounds=1)
    seconds, is_decided = time.process_time() - start, result.status != fi.Status.APPROXIMATE
    row = {"network": name, "verdict": result.status.name, "s": f"{seconds:.1f}"}
    report(
        "Proofs on wide networks", row | {f"within {PROOF_SECONDS} s": against(is_decided * PROOF_SECONDS / seconds, 1)}
    )
