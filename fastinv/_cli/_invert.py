"""`fastinv invert`: the inputs that give each row of a table."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._api._follow import follow_with
from .._api._inverter import Inverter, engine_of
from .._api._result import Result, outcome_of, result_columns
from .._api._several import APART, invert_several
from .._api._summary import Summary
from .._problem._status import Stop
from .._runtime._progress import Progress
from .._support._watch import Watch
from . import _model, _parser, _stream, _wishes
from ._exit import Exit
from ._figures import figure_writer
from ._tables import Block, Output


def register(commands: Any) -> None:
    about = "find the inputs that give each row of a table of targets"
    parser = _parser.add_command(
        commands, "invert", run, about, "model.onnx wanted.csv -o inputs.csv --data training.csv"
    )
    _model.add_arguments(parser)
    arrays = ".npz for x, status, residual and tol; .npy for x alone, with NaN in each row that is not solved"
    _stream.add_arguments(parser, "targets", arrays, is_optional=True)
    about = "draw the answers (of a long table, one block) to this .png, .svg or .pdf file"
    parser.add_argument("--plot", type=Path, metavar="FILE", help=about)
    _wishes.add_arguments(parser)
    _parser.add_inversion(parser, "for the whole table")
    _parser.add_device(parser)


def run(arguments: argparse.Namespace) -> Exit:
    watch = Watch.allowing(arguments.time_limit)
    model, summary, failures = _model.load_model(arguments), Summary(), list[bool]()
    wishes = _wishes.Wishes(arguments, model.network)
    options = _parser.given(arguments, *_parser.INVERSION, "threads", "device")
    inverter = Inverter(model.network, bounds=model.bounds, **options, **_wishes.choices(arguments, model.network))
    engine, drawn, lines = engine_of(inverter), list[Result](), arguments.several or 1

    def answer(block: Block, progress: Progress | None, own: Watch) -> Output:
        engine.progress = progress or False
        targets, per_row = wishes.of(block)
        if arguments.several:
            result = invert_several(engine, targets, arguments.several, APART, own, **per_row)
        elif arguments.follow:
            result = follow_with(engine, targets, None, own, **per_row)
            arguments.x0 = next(iter(result.x[result.success][::-1]), arguments.x0)
        else:
            result = inverter(targets, time_limit=max(0, own.seconds_left), **per_row)
        summary.add(outcome := outcome_of(result))
        if not drawn or (arguments.plot and len(drawn[0]) < len(result)):
            drawn[:] = [result]
        is_done = result.success & (result.stop != Stop.UNBOUNDED.value)
        failures.append(not (is_done[:, 0] if arguments.several else is_done).all())
        arrays = {name: getattr(result, name) for name in ("x", "status", "residual")}
        arrays |= {} if outcome.answers.cost is None else {"cost": result.cost, "stop": result.stop}
        arrays |= {} if outcome.answers.bound is None else {"bound": result.bound}
        stated = {name: np.full(len(result), value) for name, value in wishes.stated.items()}
        return Output(
            block.repeated(lines), partial(result_columns, result, stated), arrays, is_done, {"tol": result.tol}
        )

    with figure_writer(arguments.plot, [*model.files, arguments.table]) as draw:
        account = _stream.stream(
            arguments, model, wishes.wanted, answer, lines, watch, wishes.inputs, finish=lambda: draw(drawn[0].plot)
        )
    account.close(arguments, summary.lines(as_flags=True), summary.fields())
    return Exit.SOME_ROWS_FAILED if any(failures) else Exit.DONE
