"""One target at a time, from a C program."""

import subprocess
import timeit
from pathlib import Path

import closed_form_peers as peers
import numpy as np
import pytest
from networks import ARM_DEVIATIONS, PROBLEMS
from timing import against

import fastinv as fi
from fastinv import _kernels
from fastinv._cli import main

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(scope="module")
def timed(request):
    folder = request.config.cache.mkdir("latency")
    if (
        not (folder / "fastinv.h").exists()
        or (folder / "fastinv.h").stat().st_mtime < Path(_kernels.__file__).stat().st_mtime
    ):
        assert main(["library", "-o", str(folder)]) == 0
    flags = [f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lfastinv", "-o", folder / "latency"]
    subprocess.run(["cc", "-O2", Path(__file__).with_name("latency.c"), *flags], check=True)

    def run(inverter, y, job):
        inverter.export(folder / "plan", y.dtype)
        y.tofile(folder / "targets")
        median, tail, share = map(
            float, subprocess.check_output(["./latency", "plan", "targets", job], cwd=folder).split()
        )
        return median, {
            "dtype": str(y.dtype),
            "median, ns": f"{median:,.0f}",
            "99th percentile": f"{tail:,.0f}",
            "answered": f"{share:.1%}",
        }

    return run


@each_dtype
def test_closed_form(benchmark, report, timed, dtype):
    layers = peers.random_layers((16, 16, 4))
    net = fi.Network.from_arrays(*zip(*layers, strict=True))
    y, backward = (
        net(0.15 * np.random.default_rng(1).standard_normal((50_000, 16))).astype(dtype),
        peers.prepared(layers, dtype)[0],
    )
    median, row = benchmark.pedantic(timed, (fi.Inverter(net, method="closed_form"), y, "closed_form"), rounds=1)
    target = y[0]
    theirs = 1e9 * np.median(timeit.repeat(lambda: peers.numpy_formula(backward, target), number=100, repeat=200)) / 100
    report(
        "Latency from C",
        {"call": "closed form, 16-16-4", **row, "NumPy, ns": f"{theirs:,.0f}", "ratio": against(theirs / median, 20)},
    )


@each_dtype
@pytest.mark.parametrize("name", ["arm_tanh_64", "arm_relu_64"])
def test_warm_start(benchmark, report, timed, name, dtype):
    problem = PROBLEMS[name]()
    y = problem.network()(ARM_DEVIATIONS * np.sin(np.arange(20_000)[:, None] * [0.010, 0.013, 0.017, 0.023])).astype(
        dtype
    )
    median, row = benchmark.pedantic(timed, (fi.Inverter(problem.network()), y, "warm_start"), rounds=1)
    verdict = "met" if median <= 3000 else "missed"
    row["median, ns"] += f" (3,000 {verdict})"
    report("Latency from C", {"call": f"warm start, {name}", **row})
