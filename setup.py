"""Builds the bridge and the core, with the core's kernels compiled once per instruction path."""

import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("fastinv/_native")
# What the bridge includes.
HEADERS = sorted(map(str, [*Path("fastinv").rglob("*.h"), NATIVE / "driver/proof_log.hpp"]))

compile_jobs = runpy.run_path("fastinv/_build.py")["compile_jobs"]


class BuildWithCore(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if ext.name == "fastinv._kernels":
            jobs = compile_jobs(NATIVE, self.compiler.compiler_so_cxx)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                ext.extra_objects = list(pool.map(lambda job: self.compile_core(*job), jobs))
            ext.depends += ext.extra_objects
        super().build_extension(ext)

    def compile_core(self, source: Path, folder: str, flags: list[str]) -> str:
        output_dir = os.path.join(self.build_temp, folder)
        (name,) = self.compiler.object_filenames([str(source)], output_dir=output_dir)
        target, command = Path(name), " ".join([*self.compiler.compiler_so_cxx, *flags])
        if self.force or not is_current(target, command):
            target.parent.mkdir(parents=True, exist_ok=True)
            self.compiler.compile(
                [str(source)], output_dir, include_dirs=["fastinv/include"], extra_postargs=[*flags, "-MMD"]
            )
            target.with_suffix(".command").write_text(command)
        return name


def is_current(target: Path, command: str) -> bool:
    """Whether the same command made the object, after the last change to each file that the compiler read for it."""
    try:
        _, *read = target.with_suffix(".d").read_text().replace("\\\n", " ").split()
        is_fresh = max(map(os.path.getmtime, read)) <= target.stat().st_mtime
        return is_fresh and target.with_suffix(".command").read_text() == command
    except FileNotFoundError:
        return False


def bridge(name: str) -> Extension:
    return Extension(
        f"fastinv.{name}",
        [f"fastinv/{name}.pyx"],
        include_dirs=["fastinv", "fastinv/include", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=["-O2", "-g1"],
        depends=list(HEADERS),
        language="c++",
    )


setup(
    ext_modules=cythonize([bridge("_kernels"), bridge("_lapack"), bridge("capi")], build_dir="build", language_level=3),
    cmdclass={"build_ext": BuildWithCore},
)
