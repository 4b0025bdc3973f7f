"""What a call needs beyond its targets and its result."""

import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest
from networks import PROBLEMS

# A fresh process for each figure. Writing 5 to clear_refs resets the peak, so setting up does not count.
PROGRAM = """
import re, sys
from pathlib import Path
import numpy as np
import fastinv as fi
from closed_form_peers import random_layers
from networks import PROBLEMS

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

name, n_rows = sys.argv[1], int(sys.argv[2])
if name in PROBLEMS:
    problem = PROBLEMS[name]()
    inverter = fi.Inverter(problem.network(), bounds=(problem.low, problem.high), threads=1)
    sample = problem.targets(2000, "float32")
else:
    net = fi.Network.from_arrays(*zip(*random_layers(tuple(map(int, name.split("-"))))))
    inverter = fi.Inverter(net, method="closed_form", threads=1)
    sample = net(0.15 * np.random.default_rng(1).standard_normal((2000, net.n_inputs), np.float32))
inverter(sample)
targets = np.resize(sample, (n_rows, sample.shape[1]))
# NaN rows fill the result's pages and make no search.
result = inverter(np.broadcast_to(np.float32("nan"), targets.shape))
Path("/proc/self/clear_refs").write_text("5")
before = megabytes("VmRSS")
inverter(targets, out=result)
print(megabytes("VmHWM") - before)
"""
CASES = {"16-16-4": 10**7, "784-256-10": 10**5, "arm_relu_64": 10**7, "arm_tanh_500": 10**5, "digits": 10**6}


def extra_megabytes(name, n_rows):
    command = [sys.executable, "-c", PROGRAM, name, str(n_rows)]
    # Freed blocks go back to the system at once, so that the planning's leftovers cannot hide the call's needs.
    environment = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "0", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("name", CASES)
def test_memory(benchmark, report, quick, name):
    n_rows = CASES[name] // (100 if quick else 1)
    small = extra_megabytes(name, n_rows // 10)
    large = benchmark.pedantic(extra_megabytes, args=(name, n_rows), rounds=1)
    row = {"network": name, "rows": f"{n_rows:,}", "all rows": f"{large:.1f}", "a tenth of them": f"{small:.1f}"}
    report("Memory", row | {"under 8 MB": "met" if large < 8 else "missed"})


COMMAND = """
import sys
from fastinv._cli import main
main(sys.argv[1:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("n_rows", [400_000, 4_000_000])
def test_streaming(benchmark, report, quick, tmp_path, n_rows):
    problem, n_rows = PROBLEMS["arm_relu_64"](), n_rows // (100 if quick else 1)
    problem.network().save(tmp_path / "model.npz")
    pyarrow.csv.write_csv(pa.table(list(problem.targets(n_rows, "float64").T), names=["x", "y"]), tmp_path / "in.csv")
    command, start = (
        [sys.executable, "-c", COMMAND, "invert", "model.npz", "in.csv", "-o", "out.csv"],
        time.perf_counter(),
    )
    peak = float(benchmark.pedantic(subprocess.check_output, (command,), {"cwd": tmp_path}, rounds=1))
    report(
        "Streaming",
        {"rows": f"{n_rows:,}", "seconds": f"{time.perf_counter() - start:.1f}", "peak MB": f"{peak / 1024:.0f}"},
    )
