"""Targets that are ranges, or that leave outputs free."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._graph._heads import gives_probability, link_of, own_output_count, with_probabilities
from .._graph._network import Network, formulas_of, output_labels
from .._support._arrays import FLOAT32, FLOAT64, Array, DType, Floats, numbers, working_dtype
from .._support._frame_kinds import frame_of
from .._support._names import column_index, listing
from ._target_table import output_rows


@dataclass(frozen=True, eq=False)
class Range:
    """Ends that are None are open."""

    least: Any
    most: Any


@dataclass(frozen=True, eq=False)
class Probability:
    classes: Any
    wanted: Range
    logits: bool = False


def at_least(values: ArrayLike) -> Range:
    """Outputs no smaller than `values`, which are shaped like targets or are one number. -inf leaves one free.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> fi.invert(net, fi.at_least(5), near=[0, 0]).x.round(3)
    array([1., 2.])
    """
    return Range(values, None)


def at_most(values: ArrayLike) -> Range:
    """Outputs no larger than `values`, which are shaped like targets or are one number. inf leaves one free.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> fi.invert(net, fi.at_most(-5), near=[0, 0]).x.round(3)
    array([-1., -2.])
    """
    return Range(None, values)


def between(lower: ArrayLike, upper: ArrayLike) -> Range:
    """Outputs within these ends. Where the two are equal, the output is met within tol.

    >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
    >>> fi.invert(net, fi.between(5, 6), near=[0, 0]).y.round(3)
    array([5.])
    """
    return Range(lower, upper)


def probability(
    k: Any, *, at_least: ArrayLike | None = None, at_most: ArrayLike | None = None, logits: bool = False
) -> Probability:
    """A range for the probability of class `k`: a position or a name. These may each hold one value per row.

    `logits` says that the network ends in logits or in a log-softmax. A lone logit is that of class 1. The call's
    `tol`, `residual` and any class to maximise are then probabilities, and `y` still holds the network's outputs.

    >>> net = fi.Network.from_arrays([[[1]]], activations="sigmoid")
    >>> fi.invert(net, fi.probability(1, at_least=0.9), near=[0]).x.round(2)
    array([2.2])
    """
    if at_least is None and at_most is None:
        raise TypeError("give the probability that is wanted: at_least=, at_most= or both")
    return Probability(k, Range(at_least, at_most), bool(logits))


def ends_of(wanted: Any) -> tuple[Any, Any]:
    """A plain value is both ends."""
    if not isinstance(wanted, Range):
        return wanted, wanted
    return -np.inf if wanted.least is None else wanted.least, np.inf if wanted.most is None else wanted.most


class _Part(NamedTuple):
    """Each array is a vector that all rows share, or has a row for each."""

    outputs: Array
    least: Array
    most: Array


@dataclass(frozen=True, eq=False)
class Ranges:
    """Kept as they were given, and spread over all outputs only a chunk at a time."""

    parts: list[_Part]
    n_outputs: int
    dtype: DType
    logits_from: Network | None = None  # the user's network, if these are ranges for its probabilities
    exact: frozenset[int] = frozenset()  # the outputs that were given a value, and not a range

    @property
    def row_counts(self) -> list[int]:
        return [len(array) for part in self.parts for array in part if array.ndim == 2]

    def __getitem__(self, chosen: Any) -> "Ranges":
        return replace(self, parts=[_Part(*(a if a.ndim == 1 else a[chosen] for a in part)) for part in self.parts])

    def ends(self, n_rows: int) -> tuple[Floats, Floats]:
        least, most = (np.full((n_rows, self.n_outputs), end) for end in (-np.inf, np.inf))
        for part in self.parts:
            rows = slice(None) if part.outputs.ndim == 1 else np.arange(n_rows)[:, None]
            least[rows, part.outputs], most[rows, part.outputs] = part.least, part.most
        return least, most


def column_of(values: Any, what: str) -> Array:
    """One number as shape (1,), or one per row as shape (n, 1)."""
    array = numbers(values, what)
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise ValueError(f"{what} has shape {array.shape}; give one number, or one for each row")
    return array.reshape(-1, 1) if array.ndim else array.reshape(1)


def target_rows(values: Any, network: Network) -> tuple[Array, bool]:
    """A value for every output in each row, and whether the user gave one vector."""
    try:
        return output_rows(values, network, "targets")
    except ValueError as error:
        if not (formulas := formulas_of(network)):
            raise
        advice = f"The formulas are outputs too ({listing(formulas)}); to leave some outputs free, pass a dict"
        raise ValueError(f"{error}. {advice}") from None


def _all_outputs(values: Any, network: Network) -> Array:
    if not (frame_of(values) or isinstance(values, Mapping | np.void)) and np.ndim(values) == 0:
        return np.broadcast_to(numbers(values, "targets"), network.n_outputs)
    rows, single = target_rows(values, network)
    return rows[0] if single else rows


def _class_index(key: Any, names: tuple[str, ...] | None, count: int) -> int:
    if not isinstance(key, str) and str(key) in (names or ()) and (names or ()).index(str(key)) != key:
        raise ValueError(f"class {key} is a name of one class and the position of another; give names as text")
    return column_index(key, names, count, "probability", "y")


def _probability(target: Probability, network: Network) -> _Part:
    least, most = (column_of(end, "the probability") for end in ends_of(target.wanted))
    for end in (least, most):
        if end.ndim == 1 and np.isfinite(end[0]) and not 0 <= end[0] <= 1:
            raise ValueError(f"a probability lies from 0 to 1, but {end[0]} was asked for")
    given, is_binary = np.asarray(target.classes), own_output_count(network) == 1
    keys, places = np.unique(given.astype(int) if given.dtype == bool else given, return_inverse=True)
    names = None if is_binary else network.output_names
    found = np.array(
        [_class_index(key, names, 2 if is_binary else network.n_outputs) for key in keys.tolist()], np.intp
    )
    for output in [0] if is_binary else found:
        if not gives_probability(network, output):
            raise ValueError(
                f"output {output_labels(network)[output]!r} ends in {link_of(network, output)}, "
                "so it gives no probabilities; if the model gives logits, say so with logits=True, or with --logits"
            )
    outputs = column_of(found[places].reshape(given.shape), "the class")
    if not is_binary:
        return _Part(outputs, least, most)
    # A single output is the probability of class 1.
    return _Part(np.zeros(1, np.intp), np.where(outputs, least, 1 - most), np.where(outputs, most, 1 - least))


def asks_for_logits(targets: object) -> bool:
    return isinstance(targets, Probability) and targets.logits


def are_ranges(targets: object) -> bool:
    return targets is None or isinstance(targets, Range | Probability | Mapping)


def parse_ranges(targets: Any, network: Network) -> Ranges:
    names, width, exact = network.output_names, network.n_outputs, frozenset[int]()
    if isinstance(targets, Probability):
        parts = [_probability(targets, with_probabilities(network) if targets.logits else network)]
    elif isinstance(targets, Range):
        parts = [_Part(np.arange(width), *(_all_outputs(end, network) for end in ends_of(targets)))]
    else:
        wanted = {
            column_index(key, names, width, "targets", "y"): (key, value) for key, value in (targets or {}).items()
        }
        if len(wanted) < len(targets or {}):
            raise ValueError("targets: one output is given twice")
        exact = frozenset(output for output, (_, value) in wanted.items() if not isinstance(value, Range))
        parts = [
            _Part(np.array([output]), *(column_of(end, f"the target of {key!r}") for end in ends_of(value)))
            for output, (key, value) in wanted.items()
        ]
    for outputs, least, most in parts:
        if least.ndim == most.ndim == 1 and (crossed := least > most).any():
            k = int(crossed.argmax())
            label = names[outputs.flat[k]] if names else int(outputs.flat[k])
            raise ValueError(f"output {label!r} cannot be at least {least[k]} and at most {most[k]}")
    # A plain number has no dtype of its own.
    arrays = [end for part in parts for end in part[1:] if end.ndim == 2 or end.dtype.char in "fe"]
    is_float32 = arrays and all(working_dtype(array) == FLOAT32 for array in arrays)
    logits_from = network if asks_for_logits(targets) else None
    return Ranges(parts, width, FLOAT32 if is_float32 else FLOAT64, logits_from, exact)


def points_of(targets: Any, ranges: Ranges) -> Array | None:
    """A dict with a value for every output means what an array does, and so gets the same answers."""
    if not isinstance(targets, Mapping) or len(set(ranges.row_counts)) > 1:
        return None
    if len(targets) < ranges.n_outputs or any(isinstance(value, Range) for value in targets.values()):
        return None
    exact = ranges.ends(max(ranges.row_counts, default=1))[0]
    points = exact.astype(ranges.dtype)
    return points if np.array_equal(points, exact, equal_nan=True) else None
