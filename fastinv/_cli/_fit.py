"""`fastinv fit` and `fastinv posterior`: the inputs that explain each noisy measurement."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._api._fitting import Verdict
from .._api._fitting._engine import FitEngine
from .._api._fitting._fitted import add_fits, fit_columns
from .._api._fitting._summary import POSTERIOR_MEANINGS, FitSummary
from .._graph._network import Network, input_labels, output_labels
from .._kernels import MOST_DRAWS, QUANTILES
from .._problem._noise import Measurement
from .._problem._pose import AsRead
from .._problem._prior import parse_prior
from .._problem._status import is_success
from .._runtime._progress import Progress
from .._support._arrays import whole_number
from .._support._names import loose
from .._support._watch import Watch
from . import _keys, _measurement, _model, _parser, _stream, _wanted, _wishes
from ._exit import Exit
from ._priors import WrittenPrior, distributions
from ._tables import Block, Output, Reader

_TEST = ("verdict", "chi2", "dof", "p_value", "noise")
_FIT_ARRAYS = ("x", "x_std", *_TEST, "cost", "on_bound", "identifiable", "covariance")
_POSTERIOR_ARRAYS = ("mean", "std", "quantiles", "draws", "ess", "log_evidence", "x", *_TEST)
_DEFAULT_DRAWS = 200


def register(commands: Any) -> None:
    about = "fit the inputs, with their errors, to each row of a table of noisy measurements"
    parser = _parser.add_command(commands, "fit", run, about, "model.onnx spectra.csv -o fits.csv --noise 0.02")
    add = _add_common_arguments(parser, ".npz for every field; .npy for x alone, with NaN where a fit failed")
    _measurement.add_shared(add)
    add(
        "--groups", metavar="COLUMN", help="for --shared: rows with the same label here are a group (default: all rows)"
    )
    add("--keep", type=int, metavar="K", help="up to K distinct optima, the best first, on K lines for each row")
    add("--covariance", action="store_true", help="write the covariance of x too, to .npz")
    _parser.add_device(parser)

    about = "sample the posterior of the inputs for each row of a table of noisy measurements"
    example = "model.onnx spectra.csv -o posteriors.csv --noise 0.02"
    parser = _parser.add_command(commands, "posterior", run_posterior, about, example)
    arrays = ".npz for the draws too; .npy for the means alone, with NaN where a row failed"
    add = _add_common_arguments(parser, arrays, "have no posterior")
    add("--draws", type=int, metavar="N", help=f"the draws of each row to write to .npz (default: {_DEFAULT_DRAWS})")
    _parser.add_device(parser)
    parser.set_defaults(shared=None, groups=None, keep=None, covariance=None)


def _add_common_arguments(parser: argparse.ArgumentParser, arrays: str, cut_short: str = _parser.KEEP_BEST) -> Any:
    """Returns what adds further flags about the fit."""
    _model.add_arguments(parser)
    _stream.add_arguments(parser, "measurements", arrays)
    group = parser.add_argument_group("about the fit (without a noise, it is estimated from each row's residual)")
    kinds, add = _measurement.add_arguments(group, "numbers or columns"), group.add_argument
    about = "each output's deviation is in the column with its name and this end"
    kinds.add_argument("--noise-columns", metavar="SUFFIX", help=about)
    _wishes.add_constraint(add)
    add("--fixed", metavar="LIST", help="inputs that keep the table's values, even if it has a column for every input")
    about = "the exact number of starts after the first (default: as a rehearsal tells, and more for doubtful rows)"
    _parser.add_search(add, about, "for the whole table", cut_short)
    return add


class _Columns:
    """What a fit reads: the measurements, their deviations, the priors' parameters, and then the fixed inputs."""

    def __init__(
        self, arguments: argparse.Namespace, net: Network, priors: list[WrittenPrior], draws: int | None
    ) -> None:
        self._net, self._priors, inputs = net, priors, input_labels(net)
        self._noisy = [name + arguments.noise_columns for name in output_labels(net)] if arguments.noise_columns else []
        self._fixed = _keys.input_list(arguments.fixed, net, "--fixed")
        labels, read = [*output_labels(net), *self._noisy], {loose(name): name for p in priors for name in p.columns}
        taken = set(map(loose, [*labels, *(inputs[i] for i in self._fixed)]))
        labels += [name for key, name in read.items() if key not in taken]
        per_input = (arguments.keep or 1) * net.n_inputs if draws is None else len(QUANTILES) + draws
        wanted = _wanted.targets(net, labels, self._fixed, per_input * net.n_inputs)
        self.groups = None if arguments.groups is None else _parser.unquoted(arguments.groups)
        # Labels that are numbers must not be taken for a measurement.
        self.wanted = replace(wanted, others=[*wanted.others, *filter(None, [self.groups])])
        self.inputs = [i for i, name in enumerate(inputs) if i in self._fixed or loose(name) in read]

    def fixed(self, block: Block) -> dict[int, AsRead]:
        values = block.values.T[self.wanted.width - len(self._fixed) :]
        return dict(zip([*self._fixed, *block.held], map(AsRead, values), strict=True))

    def measurement(self, block: Block, how: Measurement) -> Measurement:
        """With the block's own deviations and priors in the place of their stand-ins."""
        if width := len(self._noisy):
            how = replace(how, noise=replace(how.noise, deviations=block.values[:, width : 2 * width]))
        if self._priors:
            places = {loose(label): k for k, label in enumerate(self.wanted.labels)}
            given = distributions(self._priors, lambda name: block.values[:, places[loose(name)]])
            own = {term.input: term for term in parse_prior(given, self._net, how.shared, len(block.values))}
            how = replace(how, prior=tuple(own.get(term.input, term) for term in how.prior))
        return how


def _writes_npz(arguments: argparse.Namespace) -> bool:
    return bool(arguments.output.suffix.lower() == ".npz")


def run_posterior(arguments: argparse.Namespace) -> Exit:
    draws = _DEFAULT_DRAWS * _writes_npz(arguments) if arguments.draws is None else arguments.draws
    if whole_number(draws, "--draws", 0, MOST_DRAWS) and not _writes_npz(arguments):
        raise ValueError("draws do not fit a table; write to .npz, or leave out --draws")
    return run(arguments, draws)


def run(arguments: argparse.Namespace, draws: int | None = None) -> Exit:
    """With `draws`, it gives posteriors in place of fits."""
    watch, model = Watch.allowing(arguments.time_limit), _model.load_model(arguments)
    net, lines = model.network, arguments.keep or 1
    if arguments.covariance and not _writes_npz(arguments):
        raise ValueError("a covariance does not fit a table; write to .npz")
    if arguments.groups is not None and arguments.shared is None:
        raise ValueError("--groups tells which rows have the shared inputs in common; name those with --shared")
    options, priors = _measurement.options(arguments, model)
    options |= _parser.given(arguments, "covariance", "keep", "max_iter", "restarts", "seed", "threads", "device")
    # A stand-in with two rows says that the noise differs by row.
    options |= {"noise": np.ones((2, 1))} if arguments.noise_columns else {}
    fitter = FitEngine(net, None, bounds=model.bounds, constraints=_wishes.constraints(arguments, net), **options)
    columns = _Columns(arguments, net, priors, draws)
    names, summary = (
        (_FIT_ARRAYS, FitSummary()) if draws is None else (_POSTERIOR_ARRAYS, FitSummary(POSTERIOR_MEANINGS))
    )

    def regroup(reader: Reader) -> Reader:
        if arguments.shared is None:
            return reader
        from ._tables._groups import GroupReader

        return GroupReader(reader, columns.groups)

    def answer(block: Block, progress: Progress | None, own: Watch) -> Output:
        fitter.engine.progress = progress or False
        y, how = block.values[:, : net.n_outputs], columns.measurement(block, fitter.measurement)
        found = fitter(y, own, how, fixed=columns.fixed(block), groups=block.groups, draws=draws)
        add_fits(summary, found)
        is_fitted = found.success.reshape(-1, lines)[:, 0]
        for row in [row for row, note in block.notes.items() if is_fitted[row] and note.endswith("is empty")]:
            del block.notes[row]
        arrays = {name: values for name in names if (values := getattr(found, name)) is not None}
        return Output(block.repeated(lines), partial(fit_columns, found), arrays, found.success)

    account = _stream.stream(arguments, model, columns.wanted, answer, lines, watch, columns.inputs, regroup=regroup)
    counts = {verdict.name: int(summary.verdicts[verdict]) for verdict in Verdict}
    account.close(arguments, summary.lines(fitter.measurement.has_validation), {"verdicts": counts})
    n_failed = summary.verdicts[~is_success(np.arange(len(Verdict)))].sum()
    return Exit.SOME_ROWS_FAILED if n_failed else Exit.DONE
