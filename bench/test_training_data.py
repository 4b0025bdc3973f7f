"""What the training data does for answers, what that costs, and how much of it leaves with answers and files."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn import datasets
from timing import race

import fastinv as fi


def _sheet(random):
    t = random.uniform(-1.5, 1.5, (4000, 2))
    return np.sin(t @ random.normal(size=(2, 12)) + random.normal(size=12)) + random.normal(0, 0.02, (4000, 12))


def _clusters(random):
    own, stretches = random.integers(6, size=4000), random.normal(size=(6, 2, 8))
    along = np.einsum("rk,rki->ri", random.normal(size=(4000, 2)), stretches[own])
    return random.normal(0, 4, (6, 8))[own] + along + random.normal(0, 0.1, (4000, 8))


SETS = {
    "normal, 30 inputs": lambda random: np.cumsum(random.normal(size=(4000, 30)), axis=1),
    "a bent sheet, 12 inputs": _sheet,
    "clusters, 8 inputs": _clusters,
    "a mixture, 6 inputs": lambda random: 100 * random.dirichlet(np.ones(6), 4000),
    "diabetes, 10 inputs": lambda random: random.permutation(datasets.load_diabetes().data),
}


def _network(data, widths, random):
    """It has the data's scales and no data."""
    weights = [
        random.normal(size=(after, before)) / before**0.5 for before, after in pairwise([data.shape[1], *widths])
    ]
    net = fi.Network.from_arrays(weights, None, ["tanh"] * (len(widths) - 1) + ["identity"])
    return net.with_scaling(input_offset=data.mean(axis=0), input_scale=data.std(axis=0))


@pytest.mark.parametrize("widths", [(4, 1), (64, 64, 2), (64, 64, 4)], ids=str)
@pytest.mark.parametrize("name", SETS)
def test_staying_near(benchmark, report, quick, name, widths):
    if quick and widths != (4, 1):
        pytest.skip("too long for a quick run")
    random = np.random.default_rng(0)
    fresh, data = np.split(rows := SETS[name](random), [len(rows) // 5])
    bare, box = _network(data, widths, random), (data.min(axis=0), data.max(axis=0))
    net, y = bare.with_data(data), bare(fresh.clip(*box)).astype(np.float32)
    steered, plain, many = fi.Inverter(net), fi.Inverter(bare, bounds=box), np.resize(y, (20_000, widths[-1]))
    best = race(benchmark, {"data": lambda: steered(many), "box": lambda: plain(many)}, rounds=1 if quick else 3)

    # An x0 that meets its target comes back, with its distance.
    results = {"far": steered(y), "far, with only the box": steered(y, x0=plain(y).x)}
    row = {"data": name, "layers": "-".join(map(str, widths))}
    row |= {label: f"{np.mean(each.data_distance > each.data_spacing):.0%}" for label, each in results.items()}
    report("Staying near the data", row | {"time, over that with only the box": f"{best['data'] / best['box']:.2f}"})


@pytest.mark.parametrize("shape", [(20, 4), (2000, 4), (2_000_000, 10), (2000, 2000)], ids=str)
def test_rows_that_leave(benchmark, report, quick, tmp_path, shape):
    if quick and np.prod(shape) > 10**4:
        pytest.skip("too long for a quick run")
    random = np.random.default_rng(0)
    data = random.lognormal(0, 0.5, shape)
    bare = _network(data, (16, 1), random)
    floor = fi.at_least(np.median(bare(data[:1000])))
    first_calls = {
        "data": lambda: fi.invert(bare.with_data(data), floor),
        "none": lambda: fi.invert(bare.with_names(), floor),
    }
    best = race(benchmark, first_calls, rounds=1 if quick else 3)

    net = bare.with_data(data)
    net.save(tmp_path / "net.npz")
    fi.Inverter(net, restarts=3).export(tmp_path / "plan")
    with np.load(tmp_path / "net.npz") as archive:
        saved = np.concatenate([archive[member].ravel() for member in archive])
    planned, inner = np.fromfile(tmp_path / "plan", "<f8", offset=32), np.sort(data[:, 0])[1:-1]
    row = {"rows by inputs": f"{shape[0]:,} by {shape[1]:,}"}
    row["answers that are rows"] = f"{np.count_nonzero(fi.several(net, floor, 20).data_distance < 1e-3)} of 20"
    row |= {
        f"an input's values in the {kind}": np.isin(inner, held).sum().item()
        for kind, held in (("file", saved), ("plan", planned))
    }
    report("Training rows that leave", row | {f"first call, {name} (ms)": f"{1e3 * best[name]:.3g}" for name in best})
