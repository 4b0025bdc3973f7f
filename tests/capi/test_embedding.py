"""Compiles the examples of examples/embedding, and compares each with Python."""

import importlib
import io
import os
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv._cli import main
from fastinv.capi import Plan

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples/embedding"
MODEL = Model.random((4, 16, 2), "relu", "identity")
Y = 1.2 * MODEL(MODEL.inputs(300).clip(-1, 1))
EXPECTED = fi.invert(MODEL.net, Y, bounds=(-1, 1))


@pytest.fixture(scope="module")
def built_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    with pytest.MonkeyPatch.context() as patch:
        # Optimising takes minutes, and must change no bit.
        patch.setenv("CXX", f"""sh -c 'exec {os.environ.get("CXX", "c++")} "$@" -O0' sh""")
        assert main(["library", "-o", str(folder)]) == 0
    return folder


def compile_program(source, library):
    flags = [f"-I{library}", f"-L{library}", f"-Wl,-rpath,{library}", "-lfastinv", "-lm"]
    subprocess.run([os.environ.get("CC", "cc"), "-std=c99", "-Wall", "-Werror", source, *flags], check=True)


def test_a_control_loop_in_c(built_library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inverter, now = fi.Inverter(MODEL.net, bounds=(-1, 1), step={0: 0.25}), np.zeros(4)
    inverter.export("model.plan")
    compile_program(EXAMPLES / "control.c", built_library)
    readings = np.column_stack([np.sort(Y[:30, 0]), np.linspace(-0.5, 0.5, 30)])
    printed = subprocess.check_output(["./a.out", "model.plan"], input="\n".join(map(str, readings.ravel())), text=True)
    for (least, measured), line in zip(readings, np.loadtxt(io.StringIO(printed)), strict=True):
        result = inverter({0: fi.at_least(least)}, near=now, fixed={3: measured})
        now = result.x if result.success else now
        assert np.array_equal(line, [result.status, *now])
    assert now.any()


def test_a_pendulum_in_c(built_library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    controller, plan = runpy.run_path(EXAMPLES.with_name("pendulum.py"))["pendulum_controller"](), None
    controller.export("pendulum.plan")
    compile_program(EXAMPLES / "pendulum.c", built_library)
    lines = np.loadtxt(io.StringIO(subprocess.check_output(["./a.out", "pendulum.plan"], text=True)))
    for status, *state, torque in lines:
        plan = controller(state, {"angle": 0}, start=plan)
        assert (status, torque) == (fi.Status.SOLVED, plan.u[0, 0])
    assert len(lines) == 100 and np.abs(lines[50:, 1]).max() < 0.01 and np.abs(lines[:, 2]).max() < 0.62


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it counts allocations through glibc")
def test_a_controller_never_allocates(built_library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fi.Controller(MODEL.net, 5, track={0: 1}, bounds=(-1, 1), limits={1: fi.at_least(9)}).export("model.plan")
    compile_program(Path(__file__).with_name("allocations.c"), built_library)
    when_opening, n_runs, when_running = map(int, subprocess.check_output(["./a.out", "model.plan"]).split())
    assert when_opening > 0 and n_runs == 2 and when_running == 0


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it counts allocations through glibc")
@pytest.mark.parametrize(
    ("options", "fit", "n_tasks"),
    [
        ({}, {"robust": True}, 4),
        ({}, {"noise": fi.relative(0.1, 0.1), "prior": {1: stats.laplace()}, "shared": [0]}, 4),
        ({"step": {1: 0.1}, "max_changes": 2, "constraints": [([1, 0, 1, 0], 0)]}, None, 3),
    ],
)
def test_a_run_never_allocates(built_library, tmp_path, monkeypatch, options, fit, n_tasks):
    monkeypatch.chdir(tmp_path)
    fi.Inverter(MODEL.net, bounds=(-1, 1), **options).export("model.plan", fit=fit)
    compile_program(Path(__file__).with_name("allocations.c"), built_library)
    when_opening, n_runs, when_running = map(int, subprocess.check_output(["./a.out", "model.plan"]).split())
    assert when_opening > 0 and n_runs == 2 * n_tasks and when_running == 0


def test_a_c_program_without_python(built_library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.net.save("model.npz")
    assert main(["export", "model.npz", "-o", "model.plan", *(f"--bound={i}=-1:1" for i in range(4))]) == 0
    compile_program(EXAMPLES / "invert.c", built_library)
    printed = subprocess.check_output(["./a.out", "model.plan"], input="\n".join(map(str, Y.ravel())), text=True)
    np.testing.assert_array_equal(np.loadtxt(io.StringIO(printed)), np.column_stack([EXPECTED.status, EXPECTED.x]))


def test_cimport(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "from_cython.pyx", tmp_path)
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "from_cython.pyx"]
    subprocess.run(build, cwd=tmp_path, check=True, env=os.environ | {"CFLAGS": "-O0"})
    monkeypatch.syspath_prepend(tmp_path)
    x, status = importlib.import_module("from_cython").invert(Plan(fi.Inverter(MODEL.net, bounds=(-1, 1))), Y)
    assert np.array_equal(x, EXPECTED.x) and np.array_equal(status, EXPECTED.status)
