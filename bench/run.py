"""Runs every benchmark and writes docs/performance.md, or compares on one model of yours."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import report

from fastinv._kernels import instruction_paths

ROOT = Path(__file__).parents[1]
AVX2 = {
    "FASTINV_ISA": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def run_pass(tables: Path, arguments: list[str], environment: dict[str, str]) -> report.Tables:
    # These would hold NumPy to older instructions.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "FASTINV_"))}
    command = [
        Path(sys.executable).with_name("pytest"),
        ROOT / "bench",
        "-q",
        "--benchmark-quiet",
        f"--tables={tables}",
    ]
    subprocess.run([*command, *arguments], env=inherited | environment, check=True)
    return json.loads(tables.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small batches; the page goes to build/ instead")
    parser.add_argument(
        "--model", nargs=argparse.REMAINDER, help="a file, then any flags about the model, such as --data"
    )
    given, folder = parser.parse_args(), ROOT / "build"
    folder.mkdir(exist_ok=True)
    quick = ["--quick"] * given.quick
    if given.model:
        tables = run_pass(folder / "own.json", [*quick, "-k", "your_model"], {"BENCH_MODEL": json.dumps(given.model)})
        print(*(f"\n{title}\n\n{report.markdown(rows)}" for title, rows in tables.items()), sep="\n")
        return
    passes, n_cpus = {"": run_pass(folder / "one.json", quick, {})}, len(os.sched_getaffinity(0))
    if n_cpus > 1:
        passes[f"{n_cpus} threads"] = run_pass(
            folder / "all.json", [*quick, "-m", "headline", f"--threads={n_cpus}"], {}
        )
    if instruction_paths()[0] == "avx512":
        passes["AVX2"] = run_pass(folder / "avx2.json", [*quick, "-m", "headline"], AVX2)
    print("wrote", report.write(passes, folder if given.quick else ROOT / "docs"))


if __name__ == "__main__":
    main()
