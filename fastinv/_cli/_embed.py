"""`fastinv export` and `fastinv library`: a plan, and the library that runs it, for programs without Python."""

import argparse
import os
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .._api._inverter import Inverter
from .._build import compile_jobs
from .._config import get_include
from .._support._atomic import atomic_write, require_no_input
from .._support._threads import usable_cpus
from . import _keys, _measurement, _model, _parser, _wishes
from ._exit import Exit


def register(commands: Any) -> None:
    about = "write a prepared plan, for the C interface"
    parser = _parser.add_command(commands, "export", export, about, "model.onnx -o model.plan --data training.csv")
    _model.add_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the plan's file")
    about = "of the arrays that the plan takes (default: %(default)s)"
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64", help=about)
    about = "which inverse (ranges, near, paths and the number of inverses come with each request)"
    _wishes.add_choices(parser.add_argument_group(about).add_argument, "inputs that keep their values in near or x0")
    group = parser.add_argument_group("for a plan that also fits (each of these implies --fit)")
    group.add_argument("--fit", action="store_true", help="with a noise that each request gives, or else is estimated")
    _measurement.add_arguments(group, "numbers")
    _measurement.add_shared(group.add_argument)
    _parser.add_inversion(parser, "for each request", "the most starts, and for a fit the exact number,")

    about = "compile the core as a shared library, with $CXX and $CXXFLAGS, and copy its header beside it"
    parser = _parser.add_command(commands, "library", build_library, about, "-o build")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="made if it is missing")


def export(arguments: argparse.Namespace) -> Exit:
    model = _model.load_model(arguments)
    net, (how, by_row) = model.network, _measurement.options(arguments, model)
    if by_row:
        raise ValueError(
            f"--prior: {by_row[0].columns[0]!r} is not a number, and a plan has no columns; "
            "give typical numbers, which a request may replace for each row"
        )
    require_no_input(arguments.output, model.files)
    options = _parser.given(arguments, *_parser.INVERSION, "time_limit") | _wishes.choices(arguments, net)
    fixed = _keys.input_list(arguments.fixed, net, "--fixed")
    fits = arguments.fit or any(value is not False for value in how.values())
    inverter = Inverter(net, bounds=model.bounds, fixed=fixed or None, **options)
    inverter.export(arguments.output, arguments.dtype, fit=how if fits else None)
    print(f"wrote {arguments.output}, for {model.network} in {arguments.dtype}", *model.remarks, sep="\n")
    return Exit.DONE


def _command() -> list[str]:
    return shlex.split(f"{os.environ.get('CXX', 'c++')} {os.environ.get('CXXFLAGS', '')}")


def _compiler(*arguments: object) -> str:
    command = _command()
    done = subprocess.run([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise OSError(f"{command[0]} failed; the core needs GCC or Clang with C++17")
    return done.stdout


def build_library(arguments: argparse.Namespace) -> Exit:
    machine, include = _compiler("-dumpmachine"), Path(get_include())
    name = "libfastinv.dylib" if "apple" in machine else "libfastinv.so"
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(usable_cpus()) as pool:

        def compile_one(source: Path, path: str, flags: list[str]) -> Path:
            made = Path(folder, f"{path}-{source.parent.name}-{source.stem}.o")
            _compiler("-c", "-fPIC", f"-I{include}", *flags, source, "-o", made)
            return made

        objects = list(pool.map(lambda job: compile_one(*job), compile_jobs(include.with_name("_native"), _command())))
        own_name = f"-Wl,-install_name,@rpath/{name}" if "apple" in machine else f"-Wl,-soname,{name}"
        _compiler("-shared", "-Wl,-S", own_name, *objects, "-o", Path(folder, name))
        for source in (Path(folder, name), include / "fastinv.h"):
            with source.open("rb") as built, atomic_write(arguments.output / source.name) as file:
                shutil.copyfileobj(built, file)
    print(f"wrote {name} and fastinv.h to {arguments.output}")
    return Exit.DONE
