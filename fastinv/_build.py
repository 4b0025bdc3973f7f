"""How the core is compiled. setup.py reads this file by itself, so it imports nothing from the package."""

import os
import subprocess
from itertools import pairwise
from pathlib import Path

# These come after the user's flags, which would otherwise drop -O3 or change the rounding.
_FLAGS = ["-std=c++17", "-O3", "-g1", "-fvisibility=hidden", "-fno-fast-math", "-ffp-contract=off"]
_FLAGS += ["-fno-math-errno", "-fno-strict-aliasing", "-Wno-bitwise-conditional-parentheses"]
# These folders hold no vector code.
_BUILT_ONCE = ("driver", "plan")
_AVX2 = ["-mavx2", "-mfma"]
_X86_PATHS = {"avx2": _AVX2, "avx512": [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]}


def _macros(command: list[str]) -> list[bytes]:
    asked = [*command, "-x", "c++", "-dM", "-E", "-"]
    done = subprocess.run(asked, input=b"", stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise OSError(f"{command[0]} failed; the core needs GCC or Clang with C++17")
    return done.stdout.split()


def _targets_x86(command: list[str]) -> bool:
    return b"__x86_64__" in _macros(command)


def _x86_paths(compiler: list[str]) -> dict[str, list[str]]:
    """The compiler's macros decide: a platform's name has many spellings, and knows nothing of the flags."""
    before = ["", *compiler]
    architectures = dict.fromkeys(word for flag, word in pairwise(before) if flag == "-arch")
    if len(architectures) < 2:
        return _X86_PATHS if _targets_x86(compiler) else {}
    # Apple's Clang preprocesses for one architecture at a time, and gives flags to one through -Xarch.
    rest = [word for flag, word in pairwise(before) if "-arch" not in (flag, word)]
    x86 = [name for name in architectures if _targets_x86([*rest, "-arch", name])]
    return {
        path: [word for name in x86 for flag in flags for word in (f"-Xarch_{name}", flag)]
        for path, flags in _X86_PATHS.items()
        if x86
    }


def _paths(compiler: list[str]) -> dict[str, list[str]]:
    """All that the target has. With FASTINV_PATHS=host, only the best that this machine can run."""
    paths = {"portable": [], **_x86_paths(compiler)}
    if os.environ.get("FASTINV_PATHS") != "host" or len(paths) == 1:
        return paths
    # Only a question: nothing is compiled with this flag.
    macros = _macros([*compiler, "-march=native"])

    def runs_here(name: str) -> bool:
        return all(f"__{flag.removeprefix('-m').upper()}__".encode() in macros for flag in _X86_PATHS.get(name, []))

    best = [*filter(runs_here, paths)][-1]
    return {best: paths[best]}


def compile_jobs(native: Path, compiler: list[str]) -> list[tuple[Path, str, list[str]]]:
    """Each source with a folder for its object, and its flags. The kernels are built once per instruction path.

    `compiler` is the command that will compile them, with the user's flags.
    """
    paths, dispatch = _paths(compiler), native / "dispatch.cpp"
    sources = sorted(set(native.rglob("*.cpp")) - {dispatch})
    shared = [source for source in sources if source.parent == native or source.parent.name in _BUILT_ONCE]
    jobs = [
        (source, name, [*_FLAGS, f"-DFASTINV_ISA={name}", *flags])
        for name, flags in paths.items()
        for source in sources
        if source not in shared
    ]
    # Each of the driver's files would spend most of its time on the same headers, so they make one unit.
    *others, last = driver = [source for source in shared if source.parent.name == "driver"]
    jobs.insert(0, (last, "common", [*_FLAGS, *(word for source in others for word in ("-include", str(source)))]))
    jobs += [(source, "common", _FLAGS) for source in shared if source not in driver]
    return [*jobs, (dispatch, "common", [*_FLAGS, *(f"-DFASTINV_HAS_{name.upper()}" for name in paths)])]
