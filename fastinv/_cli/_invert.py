"""`fastinv invert`: the inputs that give each row of a table."""

import argparse
from typing import Any

from .._inverter import Inverter
from .._options import METHODS
from .._progress import Progress
from .._status import Status
from .._summary import Summary
from . import _model, _parser, _stream
from ._exit import Exit
from ._tables import Block, Output, Wanted

_PASSED_ON = ("method", "tol", "max_iter", "restarts", "proof_budget", "seed", "threads")


def register(commands: Any) -> None:
    about = "find the inputs that give each row of a table of targets"
    parser = _parser.add_command(commands, "invert", about, "model.onnx wanted.csv -o inputs.csv --data training.csv")
    _model.add_arguments(parser)
    arrays = ".npz for x, status, residual and tol; .npy for x alone, with NaN in each row that is not solved"
    _stream.add_arguments(parser, "targets", arrays)
    add = parser.add_argument_group("about the search").add_argument
    add("--tol", type=_parser.numbers, metavar="LIST", help="the miss allowed: one number, or one per output")
    add("--method", choices=METHODS, help="default: auto")
    add("--max-iter", type=int, metavar="N", help="the most steps from one start (default: 100)")
    add("--restarts", type=int, metavar="N", help="the most starts after the first (default: as the network needs)")
    add("--proof-budget", type=int, metavar="N", help="the most boxes for proving a row unreachable (default: 1000)")
    add("--seed", type=int, metavar="N", help="picks the starting points (default: 0)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Exit:
    model, summary = _model.load_model(arguments), Summary()
    net = model.network
    options = {name: getattr(arguments, name) for name in _PASSED_ON if getattr(arguments, name) is not None}
    inverter = Inverter(net, bounds=model.bounds, **options)

    def answer(block: Block, progress: Progress | None) -> Output:
        inverter._progress = progress or False
        result = inverter(block.values)
        summary.add(result)
        arrays = {name: getattr(result, name) for name in ("x", "status", "residual")}
        return Output(block, result._columns, arrays, result.success, {"tol": result.tol})

    account = _stream.stream(arguments, model, Wanted(net.n_outputs, net.output_names, "outputs", net.n_inputs), answer)
    account.close(arguments, summary.lines(as_flags=True), summary.fields())
    return Exit.DONE if summary.statuses[Status.SOLVED] == account.n_rows else Exit.SOME_ROWS_FAILED
