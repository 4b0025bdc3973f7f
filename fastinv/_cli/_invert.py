"""`fastinv invert`: inverts a file of targets, a block at a time."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .._arrays import as_rows
from .._importers import load
from .._inverter import Inverter
from .._options import METHODS
from .._status import Status
from .._summary import UNBOUNDED, Summary
from ._exit import EXIT_CODES, Exit
from ._npy import open_array, result_writer

_VALUES_PER_BLOCK = 2**21


def register(commands: Any) -> None:
    about = "find the inputs that give each row of a file of targets"
    parser = commands.add_parser("invert", help=about, description=about, epilog=EXIT_CODES)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a network written by Network.save")
    parser.add_argument("targets", type=Path, metavar="TARGETS", help="a .npy array with one row per target")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help=".npz for x, status, residual and tol; .npy for x alone, with NaN in each row that is not solved",
    )
    parser.add_argument("--method", choices=METHODS, default="auto")
    parser.add_argument("--tol", type=float, nargs="+", help="the miss allowed: one number, or one per output")
    parser.add_argument("--threads", type=int, help="the most threads to use (default: every usable CPU)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Exit:
    net = load(arguments.model)
    targets, _ = as_rows(open_array(arguments.targets), net.n_outputs, str(arguments.targets), "outputs")
    for source in (arguments.model, arguments.targets):
        if arguments.output.exists() and arguments.output.samefile(source):
            raise ValueError(f"the output would replace {source}; choose another name")
    inverter = Inverter(net, method=arguments.method, tol=arguments.tol, threads=arguments.threads)
    summary = Summary()
    block = max(1, _VALUES_PER_BLOCK // max(net.n_inputs, net.n_outputs))
    with result_writer(arguments.output) as write:
        for start in range(0, max(1, len(targets)), block):
            result = inverter(targets[start : start + block])
            result._add_to(summary)
            write(result)
    lines = summary.lines() + [UNBOUNDED] * result._is_unbounded()
    print(f"{len(targets):,} targets, written to {arguments.output}", *lines, sep="\n  ", file=sys.stderr)
    return Exit.DONE if summary.statuses[Status.SOLVED] == len(targets) else Exit.SOME_ROWS_FAILED
