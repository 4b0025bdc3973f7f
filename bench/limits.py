"""What this machine can do at most, with the vectors that fastinv is using."""

import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastinv._kernels import INSTRUCTION_PATH

_FLAGS = {"avx512": ["-DWIDTH=64", "-mavx512f"], "avx2": ["-DWIDTH=32", "-mavx2", "-mfma"], "portable": ["-DWIDTH=16"]}


@dataclass
class Limits:
    """A second: float32 multiply-adds, bytes written, and bytes of new pages that the system clears."""

    multiply_adds: float
    bandwidth: float
    fresh_pages: float

    def share(self, seconds: float, multiply_adds: float, n_bytes: float) -> str:
        """A float64 multiply-add counts as two."""
        needs = {"FMA": multiply_adds / self.multiply_adds, "memory": n_bytes / self.bandwidth}
        limit = max(needs, key=needs.__getitem__)
        return f"{needs[limit] / seconds:.0%} of {limit}"

    def row(self) -> dict[str, str]:
        return {
            "float32 multiply-adds, G/s": f"{self.multiply_adds / 1e9:.1f}",
            "writing memory, GB/s": f"{self.bandwidth / 1e9:.1f}",
            "touching new pages on one thread, GB/s": f"{self.fresh_pages / 1e9:.1f}",
        }


def measure_limits(folder: Path, threads: int) -> Limits:
    source, program = Path(__file__).with_suffix(".c"), folder / "limits"
    subprocess.run(["cc", "-O2", "-ffp-contract=fast", *_FLAGS[INSTRUCTION_PATH], source, "-o", program], check=True)
    runs = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in range(threads)]
    totals = np.sum([list(map(float, run.communicate()[0].split())) for run in runs], axis=0)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        np.empty(2**28, np.uint8)[::4096] = 1
        times.append(time.perf_counter() - start)
    return Limits(*totals, 2**28 / min(times))
