"""The flags that `fit`, `posterior` and `export` share: the noise, the priors and the shared inputs."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from .._problem._noise import relative
from . import _keys, _parser, _wanted
from ._calls import written_call
from ._model import LoadedModel
from ._priors import WrittenPrior, distributions, read_priors


def _noise(text: str) -> Any:
    if text.strip().lower() == "poisson":
        return "poisson"
    call = written_call(text)
    if call and call.name == "relative":
        try:
            texts = call.bound(["share"], ["floor"], repr(text))
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return relative(**{key: _parser.numbers(value.strip("[]")) for key, value in texts.items()})
    try:
        return _parser.numbers(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, nor poisson or relative(SHARE,FLOOR)") from None


def add_arguments(group: Any, parameters: str) -> Any:
    """Returns the group of the flags that exclude each other. `parameters` says what those of a prior may be."""
    kinds = group.add_mutually_exclusive_group()
    add = kinds.add_argument
    about = "the standard deviation: one number, or one per output; poisson, for counts; or 'relative(SHARE,FLOOR)'"
    add("--noise", type=_noise, metavar="LIST", help=about)
    add("--noise-covariance", type=Path, metavar="TABLE", help="a covariance, with a row and a column per output")
    add = group.add_argument
    add("--validation", type=Path, metavar="TABLE", help="unseen inputs and their true outputs: adds the model's error")
    add("--skip-nan", action="store_true", help="leave out empty cells, instead of their rows")
    add("--robust", action="store_true", help="find spikes, and leave them out")
    about = (
        f"a distribution of scipy.stats, such as 'a=norm(3,1)', with {parameters} as its parameters; or "
        "'a,b=multivariate_normal(TABLE)', with a covariance and a column named mean; repeat it for more"
    )
    add("--prior", action="append", default=[], metavar="NAME=DISTRIBUTION", help=about)
    return kinds


def add_shared(add: Any) -> None:
    add("--shared", metavar="LIST", help="inputs that the rows of a group have in common")


def options(arguments: argparse.Namespace, model: LoadedModel) -> tuple[dict[str, Any], list[WrittenPrior]]:
    """Also returns the priors that read columns. In the options, two rows of ones stand in for each such column."""
    net, found = model.network, _parser.given(arguments, "noise", "skip_nan", "robust")
    model.files = [*model.files, arguments.noise_covariance, arguments.validation]
    if arguments.noise_covariance:
        found["noise"] = model.read_covariance(
            arguments.noise_covariance, _wanted.outputs(net), net.n_outputs, "outputs"
        )
    if arguments.validation:
        both = model.read_whole(arguments.validation, _wanted.inputs_and_outputs(net))
        found["validation"] = both[:, : net.n_inputs], both[:, net.n_inputs :]
    if arguments.shared is not None:
        found["shared"] = _keys.input_list(arguments.shared, net, "--shared")
    if priors := read_priors(arguments.prior, model):
        found["prior"] = distributions(priors, lambda _: np.ones(2))
    return found, [prior for prior in priors if prior.columns]
