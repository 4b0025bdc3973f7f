"""Compiles the examples of examples/embedding, and compares each with Python."""

import importlib
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import Model

import fastinv as fi
from fastinv._cli import main
from fastinv.capi import Plan

EXAMPLES = Path(__file__).parents[1] / "examples/embedding"
MODEL = Model.random((4, 16, 2), "relu", "identity")
Y = 1.2 * MODEL(MODEL.inputs(300).clip(-1, 1))
EXPECTED = fi.invert(MODEL.net, Y, bounds=(-1, 1))


@pytest.fixture(scope="module")
def built_library(request):
    """Kept from one instruction path's run to the next, until a source changes."""
    folder = request.config.cache.mkdir("library")
    changed = max(
        path.stat().st_mtime for path in Path(fi.get_include()).parent.rglob("*.[ch]*") if path.suffix[1] in "ch"
    )
    if not (folder / "fastinv.h").exists() or (folder / "fastinv.h").stat().st_mtime < changed:
        assert main(["library", "-o", str(folder)]) == 0
    return folder


def test_a_c_program_without_python(built_library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.net.save("model.npz")
    assert main(["export", "model.npz", "-o", "model.plan", *(f"--bound={i}=-1:1" for i in range(4))]) == 0
    flags = [f"-I{built_library}", f"-L{built_library}", f"-Wl,-rpath,{built_library}", "-lfastinv"]
    subprocess.run(
        [os.environ.get("CC", "cc"), "-std=c99", "-Wall", "-Werror", EXAMPLES / "invert.c", *flags], check=True
    )
    printed = subprocess.check_output(["./a.out", "model.plan"], input="\n".join(map(str, Y.ravel())), text=True)
    np.testing.assert_array_equal(np.loadtxt(io.StringIO(printed)), np.column_stack([EXPECTED.status, EXPECTED.x]))


def test_cimport(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "from_cython.pyx", tmp_path)
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "from_cython.pyx"]
    subprocess.run(build, cwd=tmp_path, check=True, env=os.environ | {"CFLAGS": "-O0"})
    monkeypatch.syspath_prepend(tmp_path)
    x, status = importlib.import_module("from_cython").invert(Plan(fi.Inverter(MODEL.net, bounds=(-1, 1))), Y)
    assert np.array_equal(x, EXPECTED.x) and np.array_equal(status, EXPECTED.status)
