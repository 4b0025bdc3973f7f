"""Turns `--prior` into SciPy's distributions, whose parameters may come from the columns of a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._graph._network import input_labels, levels_of
from .._support._arrays import Array
from .._support._names import made_unique
from . import _keys, _parser, _wanted
from ._calls import WrittenCall, written_call
from ._model import LoadedModel
from ._tables import Wanted

_FLAG, _JOINT = "--prior", "multivariate_normal"


@dataclass(frozen=True)
class WrittenPrior:
    inputs: tuple[int, ...]
    family: Any
    parameters: dict[str, Any]  # text is the name of a column

    @property
    def columns(self) -> list[str]:
        return [value for value in self.parameters.values() if isinstance(value, str)]


def distributions(priors: Sequence[WrittenPrior], column: Callable[[str], Array]) -> dict[tuple[int, ...], Any]:
    """As `fit` takes them."""
    return {
        prior.inputs: prior.family(
            **{key: column(v) if isinstance(v, str) else v for key, v in prior.parameters.items()}
        )
        for prior in priors
    }


def _joint_parameters(call: WrittenCall, inputs: list[int], model: LoadedModel) -> dict[str, Any]:
    path, net = Path(_parser.unquoted(call.bound(["table"], [], _FLAG)["table"])), model.network
    labels = [input_labels(net)[i] for i in inputs]
    labels += made_unique(["mean"], labels, "_")
    by_position = () if net.input_names else labels[:-1]
    wanted = Wanted(labels, "covariances and means", by_position, _wanted.inferred_names(net, inputs))
    table = model.read_covariance(path, wanted, len(inputs), "inputs")
    model.files.append(path)
    mean, covariance = table[:, -1], table[:, :-1]
    sizes = np.sqrt(np.abs(np.diag(covariance)))
    # SciPy would read one triangle, and ignore the other.
    if np.any(np.abs(covariance - covariance.T) > 1e-6 * np.outer(sizes, sizes)):
        raise ValueError(f"{path}: the covariance is not symmetric")
    if not sizes.all() or np.linalg.eigvalsh(covariance / np.outer(sizes, sizes))[0] <= 0:
        raise ValueError(f"{path}: the covariance is not positive definite")
    # SciPy takes inputs of very different sizes for a singular covariance.
    return {"mean": mean, "cov": covariance, "allow_singular": True}


def _prior(text: str, model: LoadedModel) -> WrittenPrior:
    from scipy import stats

    net = model.network
    if text.lstrip().startswith(f"{_JOINT}("):
        inputs, call = [i for i in range(net.n_inputs) if i not in levels_of(net)], written_call(text)
    else:
        names, *rest = _keys.split(text, "=", input_labels(net))
        call = written_call("=".join(rest))
        inputs = _keys.input_list(names, net, _FLAG) if call else []
    if not call:
        raise ValueError(f"{_FLAG}: {text!r} is not NAME=DISTRIBUTION(...), as in 'depth=norm(3,1)'")
    if len(set(inputs)) < len(inputs):
        raise ValueError(f"{_FLAG}: {text!r} names an input twice")
    family = vars(stats).get(call.name.removeprefix("scipy.").removeprefix("stats."))
    if family is stats.multivariate_normal:
        return WrittenPrior(tuple(inputs), family, _joint_parameters(call, inputs, model))
    if not isinstance(family, stats.rv_continuous):
        raise ValueError(f"{_FLAG}: {call.name!r} is no continuous distribution of scipy.stats, such as norm or beta")
    texts = call.bound((family.shapes or "").replace(",", " ").split(), ["loc", "scale"], _FLAG)
    return WrittenPrior(tuple(inputs), family, {key: _parser.number_or_column(text) for key, text in texts.items()})


def read_priors(texts: Sequence[str], model: LoadedModel) -> list[WrittenPrior]:
    priors = [_prior(text, model) for text in texts]
    if len({prior.inputs for prior in priors}) < len(priors):
        raise ValueError(f"give each input one {_FLAG}")
    return priors
