"""Which parts of the arguments of `fit` and `invert` may differ by pixel."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._graph._network import Network, input_labels, output_labels
from .._problem._target_table import named_inputs
from .._problem._targets import Probability, Range
from .._support._containers import is_xarray
from .._support._frame_kinds import frame_of
from .._support._frames import by_name
from .._support._images._gather import FOLLOWING, gather
from .._support._images._pixels import Pixels
from .._support._images._tree import Built, Leaf, Side, as_tuple, built_dict, by_column

_SCALARS = frozenset((int, float, str, np.float32, np.float64))


def _widened(width: int, end: Any) -> Any:
    """An end with one number for each pixel holds for all the outputs."""
    return np.broadcast_to(end, (len(end), width)) if type(end) is np.ndarray and end.shape[1:] == (1,) else end


def _ends(wanted: Any, what: str) -> Any:
    if isinstance(wanted, Range):
        return Built(Range, [Leaf(wanted.least, what), Leaf(wanted.most, what)])
    return Leaf(wanted, what)


def _targets(targets: Any, what: str, network: Network, outputs: Side) -> Any:
    if isinstance(targets, Probability):
        return Built(Probability, [Leaf(targets.classes, what), _ends(targets.wanted, what), targets.logits])
    if isinstance(targets, Mapping) and not is_xarray(targets):
        return built_dict({key: _ends(wanted, f"{what}[{key!r}]") for key, wanted in targets.items()})
    table = Leaf(targets, what, outputs, lambda label: bool(named_inputs([label], network)))
    if isinstance(targets, Range):
        ends = [replace(table, value=end) for end in (targets.least, targets.most)]
        return Built(Range, [Built(partial(_widened, outputs.width), [end]) for end in ends])
    return table


def _bounds(bounds: Any, inputs: Side) -> Any:
    if type(bounds) in (tuple, list) and len(bounds) == 2:
        return Built(as_tuple, [by_column(end, "bounds", inputs) for end in bounds])
    if not isinstance(bounds, Mapping) or is_xarray(bounds):
        return bounds
    # A category's are a list of levels.
    pairs = {key: ends for key, ends in bounds.items() if type(ends) in (tuple, list) and len(ends) == 2}
    parts = {key: Built(as_tuple, [Leaf(end, f"bounds[{key!r}]") for end in ends]) for key, ends in pairs.items()}
    return built_dict({**bounds, **parts})


def _noise(outputs: Side, noise: Any) -> Any:
    """For a batch of no rows, any deviation will do once the labels have been checked."""
    if not any(np.shape(own)[:1] == (0,) for own in (noise.values() if type(noise) is dict else [noise])):
        return noise
    by_name(noise, outputs.names, outputs.width, "noise", letters="yx")
    return 1.0


def _frozen(distribution: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> Any:
    return distribution(*args, **kwds)


def _prior(prior: Any, what: str) -> Any:
    if not all(hasattr(prior, name) for name in ("dist", "args", "kwds")):
        return prior
    args = Built(as_tuple, [Leaf(value, what) for value in prior.args])
    return Built(partial(_frozen, prior.dist), [args, by_column(dict(prior.kwds), what, None)])


def _tree(name: str, value: Any, network: Network, inputs: Side, outputs: Side) -> Any:
    match name:
        case "targets" | "measurements":
            return _targets(value, name, network, outputs)
        case "x0" | "near":
            return by_column(value, name, inputs)
        case "noise":
            return Built(partial(_noise, outputs), [by_column(value, name, outputs)])
        case "bounds":
            return _bounds(value, inputs)
        case "fixed" if (
            isinstance(value, Mapping) or is_xarray(value) or frame_of(value) or hasattr(type(value), "columns")
        ):
            return by_column(value, name, inputs)
        case "groups":
            return Leaf(value, name)
        case "prior" if isinstance(value, Mapping):
            return built_dict({key: _prior(own, f"prior[{key!r}]") for key, own in value.items()})
    return value


def _is_rows(targets: Any) -> bool:
    """A quick look. If it is true, the call is flat whatever its other arguments are."""
    if type(targets) is Range:
        ends = targets.least, targets.most
        return any(map(_is_rows, ends)) and all(_is_rows(end) or _is_flat(end) for end in ends)
    return type(targets) is np.ndarray and targets.ndim == 2 and targets.dtype.names is None


def _is_flat(value: Any) -> bool:
    """A quick look, for control loops. If it is true, nothing within has labels or more than one axis of rows."""
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.ndim < 2)
    if kind is dict:
        return all(map(_is_flat, value.values()))
    if kind is Range:
        return _is_flat(value.least) and _is_flat(value.most)
    if kind is tuple:
        return all(type(end) not in (tuple, list) and _is_flat(end) for end in value)
    return value is None or kind in _SCALARS or (kind is list and _SCALARS.issuperset(map(type, value)))


def gathered(network: Network, **arguments: Any) -> Pixels | None:
    """None for a flat call: one whose rows are in memory, along one axis, and not xarray's.

    The targets or measurements come first. Arguments that cannot differ by pixel are passed on as they are.
    """
    if _is_rows(next(iter(arguments.values()))):
        return None
    if all(value is None or name in FOLLOWING or _is_flat(value) for name, value in arguments.items()):
        return None
    inputs = Side("input", network.input_names, input_labels(network))
    outputs = Side("output", network.output_names, output_labels(network))
    return gather({name: _tree(name, value, network, inputs, outputs) for name, value in arguments.items()})
