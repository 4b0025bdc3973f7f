"""The public surface, as a list of facts about each thing in it. It is found through public names alone."""

import argparse
import contextlib
import ctypes
import enum
import inspect
import io
import json
import re
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import dask.array
import numpy as np

import fastinv as fi
from fastinv import capi

# A later release may drop a fact of this kind, and must not add one. It may add facts of any other kind, and drop none.
REQUIRES = "requires "


def broken(released, current):
    """What a program written against the surface `released` would miss in `current`."""
    faults = [f"{subject} is gone" for subject in released if subject not in current]
    for subject in released.keys() & current.keys():
        before, now = set(released[subject]), set(current[subject])
        faults += [f"{subject} lost: {fact}" for fact in before - now if not fact.startswith(REQUIRES)]
        faults += [f"{subject} now {fact}" for fact in now - before if fact.startswith(REQUIRES)]
    return sorted(faults)


def parameters(function):
    facts = []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append(parameter.kind.description)
            continue
        facts += [f"{name} at {place}"] * (parameter.kind != parameter.KEYWORD_ONLY)
        facts += [f"{name}="] * (parameter.kind != parameter.POSITIONAL_ONLY)
        facts.append(REQUIRES + name if parameter.default is parameter.empty else f"{name}={parameter.default!r}")
    return facts


def flags(parser):
    facts = []
    for place, action in enumerate(action for action in parser._actions if not action.option_strings):
        facts += [f"operand {place}", *[f"{REQUIRES}operand {place}"] * action.required]
    for action in parser._actions:
        for flag in action.option_strings:
            facts.append(flag if action.nargs == 0 else f"{flag} VALUE")
            facts += [f"{flag} {choice}" for choice in action.choices or ()] + [REQUIRES + flag] * action.required
    return facts


def _names():
    found = {"fastinv": list(fi.__all__), "fastinv.capi": list(capi.__all__), "capi.Plan()": parameters(capi.Plan)}
    for name in fi.__all__:
        value = getattr(fi, name)
        if isinstance(value, enum.EnumMeta):
            found[name] = [f"{key}={int(member)}" for key, member in value.__members__.items()]
        elif inspect.isroutine(value) or value is fi.Inverter:
            found[f"{name}()"] = parameters(value)
    return found


def _objects():
    net = fi.Network.from_arrays([[[1, 0.5], [-0.5, 1], [0.2, 0.3]], [[0.5, 0, 0.1], [0, 0.5, 0.2]]], None, "tanh")
    net = net.with_data([[-1, -1], [0, 1], [1, 0]])
    inverter, y = fi.Inverter(net), np.array([[0.1, 0.2], [0.9, 0.9]])
    result, fit = inverter(y, near=[0, 0]), fi.fit(net, y, noise=0.1)
    diagnosis, bound = fi.diagnose(net), fi.contraction_bound(net)
    objects = {
        "Network": net,
        "Inverter": inverter,
        "Result": result,
        "Proof": result.proof(1),
        "Fit": fit,
        "capi.Plan": capi.Plan(inverter),
        "lazy result": inverter(dask.array.from_array(y)),
        "diagnosis": diagnosis,
        "sweep": fi.contraction_sweep(net, 4, [1, 2]),
        "bound": bound,
        "orbits": fi.iterate(net, y),
    }
    found = {}
    for subject, value in objects.items():
        names = [name for name in dir(value) if not name.startswith("_") or name in ("__call__", "__len__")]
        members = {name: getattr(value, name) for name in names}
        methods = {name: member for name, member in members.items() if inspect.isroutine(member)}
        found[subject] = [name + "()" * (name in methods) for name in names]
        found |= {f"{subject}.{name}()": parameters(method) for name, method in methods.items()}
    tables = {
        "Result.to_frame": result.to_frame(),
        "Result.changes": result.changes(0)[0],
        "Fit.to_frame": fit.to_frame(),
        "diagnosis.layers": diagnosis.layers[0],
        "diagnosis.shares": diagnosis.shares,
        "bound.assumptions": bound.assumptions[0],
    }
    return found | {f"keys of {subject}": list(table) for subject, table in tables.items()}


def _commands():
    stop = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with stop as parse, mock.patch("sys.argv", ["fastinv"]), contextlib.suppress(SystemExit):
        runpy.run_module("fastinv", run_name="__main__")
    parser = parse.call_args.args[0]
    (commands,) = (action.choices for action in parser._actions if isinstance(action.choices, dict))
    return {"$ fastinv": flags(parser)} | {f"$ fastinv {name}": flags(own) for name, own in commands.items()}


def _command_outputs():
    """The columns of the tables that the commands write, and the keys of their summaries."""
    net = fi.Network.from_arrays([[[1, 0.5], [-0.5, 1], [0.2, 0.3]]], None, "tanh").with_data(
        [[-1, -1], [0, 1], [1, 0]]
    )
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        model, rows, table = (f"{folder}/{name}" for name in ("model.npz", "rows.npy", "table.csv"))
        net.save(model)
        np.save(rows, net(net.data))
        np.save(data := f"{folder}/data.npy", net.data)
        for command, more in {
            "invert": [rows, "-o", table, "--data", data],
            "fit": [rows, "-o", table, "--data", data, "--noise", "0.1"],
            "diagnose": [],
        }.items():
            words = ["fastinv", command, model, *more, "--json"]
            with (
                mock.patch("sys.argv", words),
                contextlib.redirect_stdout(io.StringIO()) as printed,
                contextlib.suppress(SystemExit),
            ):
                runpy.run_module("fastinv", run_name="__main__")
            found[f"keys of $ fastinv {command} --json"] = list(json.loads(printed.getvalue()))
            if more:
                header = Path(table).read_text().splitlines()[0]
                found[f"columns of $ fastinv {command}"] = header.replace('"', "").split(",")
    return found


def _declarations(pattern, text):
    return [" ".join(found.split()).replace("( ", "(").replace(", )", ")") for found in re.findall(pattern, text, re.S)]


def _c_interface():
    header = re.sub(r"/\*.*?\*/", "", Path(fi.get_include(), "fastinv.h").read_text(), flags=re.S)
    functions = _declarations(r"\nFASTINV_API (.*?);", header)
    found = {
        "fastinv.h": functions + _declarations(r"typedef struct \w+ \w+", header),
        "cimport": _declarations(r"\ncdef (.*?nogil)", pxd := Path(fi.__file__).with_name("capi.pxd").read_text())
        + _declarations(r"ctypedef \w+ \w+", pxd),
    }
    for members, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", header, re.S):
        found[name] = _declarations(r"\w+ = \d+", members)
    # Later releases add fields at the end, so each keeps its place.
    for members, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", header, re.S):
        found[name] = [f"{field} at {place}" for place, field in enumerate(_declarations(r"\w.*?(?=;)", members))]
    for kind in (capi.Request, capi.Answer, capi.PerRow):
        found[f"capi.{kind.__name__}"] = [f"{name} at {place}" for place, (name, _) in enumerate(kind._fields_)]
    for name in (re.search(r"(\w+)\(", function)[1] for function in functions):
        function = getattr(capi.library, name)
        # The name of ctypes.c_size_t depends on the platform.
        types = [
            "c_size_t" if kind is ctypes.c_size_t else kind.__name__ if kind else "void"
            for kind in (function.restype, *(function.argtypes or ()))
        ]
        found[f"capi.library.{name}"] = [f"{types[0]}({', '.join(types[1:])})"]
    return found


def surface():
    return _names() | _objects() | _commands() | _command_outputs() | _c_interface()
