"""How the rate depends on the size of the batch."""

import closed_form_peers as peers
import numpy as np
import pytest
from networks import PROBLEMS
from timing import race

import fastinv as fi


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_rows", [1, 10, 100, 10**3, 10**4, 10**5, 10**6, 10**7])
def test_batches(benchmark, report, quick, n_rows, dtype):
    if quick and n_rows > 1000:
        pytest.skip("too long for a quick run")
    layers, arm = peers.random_layers((16, 16, 4)), PROBLEMS["arm_tanh_64"]()
    net, backward = fi.Network.from_arrays(*zip(*layers, strict=True)), peers.prepared(layers, dtype)[0]
    y = np.resize(net(0.15 * np.random.default_rng(1).standard_normal((10_000, 16))).astype(dtype), (n_rows, 4))
    tips, answers = np.resize(arm.targets(min(n_rows, 10**5), dtype), (n_rows, 2)), {}
    direct, solver = fi.Inverter(net, method="closed_form", verify=False), fi.Inverter(arm.network())
    # Enough calls for a turn to outlast the cold caches at its start.
    calls = {"closed form": 1 + 10**5 // (n_rows + 50), "solver": 1 + 10**4 // (n_rows + 50)}
    calls["NumPy"] = calls["closed form"]
    contenders = {
        "closed form": lambda: [len(direct(y).x) for _ in range(calls["closed form"])],
        "NumPy": lambda: [len(peers.numpy_formula(backward, y)) for _ in range(calls["NumPy"])],
    }
    solver(tips[:1000])
    solve = {"solver": lambda: [answers.update(last=solver(tips)) for _ in range(calls["solver"])]}
    best = race(benchmark, contenders | solve, rounds=1 if quick else 5 if n_rows < 10**7 else 3, warm=2)
    rates = {name: f"{n_rows * calls[name] / seconds / 1e6:.3g}" for name, seconds in best.items()}
    row = {"rows": f"{n_rows:,}", "dtype": dtype} | rates
    report("Batch sizes", row | {"solved": f"{answers['last'].success.mean():.2%}"})
