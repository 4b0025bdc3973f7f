"""`fastinv fit`: the inputs that best explain each noisy measurement."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._api._fitting import Verdict
from .._api._fitting._engine import FitEngine
from .._api._fitting._result import add_fits, fit_columns
from .._api._fitting._summary import FitSummary
from .._graph._network import output_labels
from .._problem._pose import AsRead
from .._problem._status import is_success
from .._runtime._progress import Progress
from .._support._watch import Watch
from . import _keys, _model, _parser, _stream, _wanted
from ._exit import Exit
from ._tables import Block, Output

_ARRAYS = ("x", "x_std", "verdict", "chi2", "dof", "p_value", "noise", "on_bound", "identifiable", "covariance")


def register(commands: Any) -> None:
    about = "fit the inputs, with their errors, to each row of a table of noisy measurements"
    parser = _parser.add_command(commands, "fit", run, about, "model.onnx spectra.csv -o fits.csv --noise 0.02")
    _model.add_arguments(parser)
    _stream.add_arguments(parser, "measurements", ".npz for every field; .npy for x alone, with NaN where a fit failed")
    group = parser.add_argument_group("about the fit (without a noise, it is estimated from each row's residual)")
    about = "each output's deviation is in the column with its name and this end"
    add_noise_arguments(group).add_argument("--noise-columns", metavar="SUFFIX", help=about)
    add = group.add_argument
    add("--covariance", action="store_true", help="write the covariance of x too, to .npz")
    add("--fixed", metavar="LIST", help="inputs that keep the table's values, even if it has a column for every input")
    _parser.add_search(add, "16", "for the whole table")
    _parser.add_device(parser)


def add_noise_arguments(group: Any) -> Any:
    """Returns the group of the flags that exclude each other."""
    kinds = group.add_mutually_exclusive_group()
    add = kinds.add_argument
    add("--noise", type=_parser.numbers, metavar="LIST", help="the standard deviation: one number, or one per output")
    add("--noise-covariance", type=Path, metavar="TABLE", help="a covariance, with a row and a column per output")
    add = group.add_argument
    add("--validation", type=Path, metavar="TABLE", help="unseen inputs and their true outputs: adds the model's error")
    add("--skip-nan", action="store_true", help="leave out empty cells, instead of their rows")
    add("--robust", action="store_true", help="find spikes, and leave them out")
    return kinds


def noise_options(arguments: argparse.Namespace, model: _model.LoadedModel) -> dict[str, Any]:
    net, options = model.network, _parser.given(arguments, "noise", "skip_nan", "robust")
    model.files = [*model.files, arguments.noise_covariance, arguments.validation]
    if arguments.noise_covariance:
        options["noise"] = model.read_covariance(arguments.noise_covariance, _wanted.outputs(net))
    if arguments.validation:
        both = model.read_whole(arguments.validation, _wanted.inputs_and_outputs(net))
        options["validation"] = both[:, : net.n_inputs], both[:, net.n_inputs :]
    return options


def run(arguments: argparse.Namespace) -> Exit:
    watch, model = Watch.allowing(arguments.time_limit), _model.load_model(arguments)
    net, width = model.network, model.network.n_outputs
    if arguments.covariance and arguments.output.suffix.lower() != ".npz":
        raise ValueError("a covariance does not fit a table; write to .npz")
    noisy = [name + arguments.noise_columns for name in output_labels(net)] if arguments.noise_columns else []
    fixed = _keys.input_list(arguments.fixed, net, "--fixed")
    options = _parser.given(arguments, "covariance", "max_iter", "restarts", "seed", "threads", "device")
    # A stand-in with two rows says that the noise differs by row.
    options |= noise_options(arguments, model) | ({"noise": np.ones((2, 1))} if noisy else {})
    fitter = FitEngine(net, None, bounds=model.bounds, **options)
    summary = FitSummary()

    def answer(block: Block, progress: Progress | None, own: Watch) -> Output:
        fitter.engine.progress = progress or False
        y, deviations, values = np.split(block.values, [width, width + len(noisy)], axis=1)
        held = dict(zip([*fixed, *block.held], map(AsRead, values.T), strict=True))
        how = fitter.measurement
        found = fitter(
            y, own, replace(how, noise=replace(how.noise, deviations=deviations)) if noisy else how, fixed=held
        )
        add_fits(summary, found)
        for row in [row for row, note in block.notes.items() if found.success[row] and note.endswith("is empty")]:
            del block.notes[row]
        arrays = {name: values for name in _ARRAYS if (values := getattr(found, name)) is not None}
        return Output(block, partial(fit_columns, found), arrays, found.success)

    wanted = _wanted.targets(net, [*output_labels(net), *noisy], fixed, net.n_inputs**2)
    account = _stream.stream(arguments, model, wanted, answer, watch=watch, inputs=fixed)
    counts = {verdict.name: int(summary.verdicts[verdict]) for verdict in Verdict}
    account.close(arguments, summary.lines(fitter.measurement.has_validation), {"verdicts": counts})
    return (
        Exit.DONE
        if summary.verdicts[is_success(np.arange(len(Verdict)))].sum() == account.n_rows
        else Exit.SOME_ROWS_FAILED
    )
