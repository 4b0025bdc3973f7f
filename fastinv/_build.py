"""How the core is compiled. setup.py reads this file by itself, so it imports nothing from the package."""

from pathlib import Path

# These come after the user's flags, which would otherwise drop -O3 or change the rounding.
_FLAGS = ["-std=c++17", "-O3", "-g1", "-fvisibility=hidden", "-fno-fast-math", "-ffp-contract=off"]
_FLAGS += ["-fno-math-errno", "-fno-strict-aliasing", "-Wno-bitwise-conditional-parentheses"]
_AVX2 = ["-mavx2", "-mfma"]
_X86_PATHS = {"avx2": _AVX2, "avx512": [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]}


def compile_jobs(native: Path, machine: str) -> list[tuple[Path, str, list[str]]]:
    """Each source with a folder for its object, and its flags. The kernels are built once per instruction path."""
    jobs = [(source, "common", _FLAGS) for source in sorted(native.glob("*.cpp"))]
    paths: dict[str, list[str]] = {"portable": [], **(_X86_PATHS if "x86_64" in machine else {})}
    for name, flags in paths.items():
        jobs += [
            (source, name, [*_FLAGS, f"-DFASTINV_ISA={name}", *flags]) for source in sorted(native.glob("*/*.cpp"))
        ]
    return jobs
