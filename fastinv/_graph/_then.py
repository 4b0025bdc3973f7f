"""What may follow a network: another network, or a function that is followed into one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._support._arrays import Array, Floats, frozen, numbers, require_finite
from .._support._names import find_columns, listing, loose
from . import _symbolic as sym
from ._agreement import require_agreement
from ._composition import composed
from ._elementwise import is_elementwise
from ._layers import Scaling
from ._network import Network, graph_of, has_inferred_names, input_labels, members_of, with_inferred_names


def _matched(first: Network, second: Network) -> Array:
    """For each of the second's inputs, the place of the first's output."""
    if first.n_outputs != second.n_inputs:
        raise ValueError(
            f"the first network gives {first.n_outputs} outputs, but the second takes {second.n_inputs} inputs"
        )
    given, taken = first.output_names or (), second.input_names or ()
    ours, theirs = list(map(loose, given)), list(map(loose, taken))
    if ours and sorted(ours) == sorted(theirs):
        return np.array(find_columns(given, taken, "the first network's outputs"))
    if any(name in theirs and name != other for name, other in zip(ours, theirs, strict=False)):
        raise ValueError(
            f"cannot match the outputs {listing(given)} with the inputs {listing(taken)}: only some names agree, and "
            "not in their places; rename one side with with_names"
        )
    return np.arange(first.n_outputs)


def _after_network(first: Network, second: Network) -> Network:
    if second.categories:
        raise ValueError(
            f"the second network has the categories {listing(second.categories)}, which no output can stand for"
        )
    if members_of(first) and members_of(second):
        raise ValueError(
            "both networks are ensembles, so it is unclear which members go together; join each pair with then, "
            "and give the list to fastinv.load"
        )
    return composed(first, second, _matched(first, second))


def _labels(values: Mapping[Any, Any], is_lone: Callable[[Any], bool]) -> list[str]:
    return [
        str(name) if is_lone(value) else f"{name}[{k}]" for name, value in values.items() for k in range(np.size(value))
    ]


def _typical(name: str, value: Any) -> Floats:
    what = f"the typical value of {name!r}"
    typical = np.array(numbers(value, what), np.float64)
    if not typical.size:
        raise ValueError(f"{what} is empty")
    require_finite(np.atleast_1d(typical), what)
    return typical


def _input_names(first: Network, typical: Mapping[str, Floats]) -> list[str]:
    old, new = input_labels(first), _labels(typical, lambda value: not value.ndim)
    if clashes := [name for name in new if loose(name) in set(map(loose, old))]:
        raise ValueError(f"the network has an input named {clashes[0]!r} already; give the new one another name")
    return old + new


def _parts(result: Any) -> list[Any]:
    """Of what the function returned. They may differ in shape."""
    if result is None:
        raise ValueError("it returns nothing")
    return list(
        result.values() if isinstance(result, Mapping) else result if type(result) in (list, tuple) else [result]
    )


def _network_of(function: Callable[..., Any], first: Network, typical: Mapping[str, Floats]) -> Network:
    """Its inputs are the first's outputs, and then the new ones."""
    y, *others = map(sym.TracedArray, sym.inputs([(first.n_outputs,), *(value.shape for value in typical.values())]))
    result = function(y, **dict(zip(typical, others, strict=True)))
    outputs = list(map(sym.traced_value, _parts(result)))
    # As a chain, a mere scaling would gain a square matrix.
    net = sym.network_of(outputs, may_chain=False)
    if isinstance(result, Mapping):
        return net.with_names(outputs=_labels(dict(zip(result, outputs, strict=True)), lambda value: value.size == 1))
    keeps_names = first.output_names and is_elementwise(graph_of(net), first.n_outputs)
    return net.with_names(outputs=first.output_names) if keeps_names else net


def _require_agreement(net: Network, first: Network, function: Callable[..., Any], shapes: Mapping[str, Any]) -> None:
    ends = np.cumsum([first.n_inputs, *(np.prod(shape, dtype=int) for shape in shapes.values())])

    def predict(x: Floats) -> Floats:
        # A row that has no value in the first network is not the function's to answer for.
        found, y = net(x), first(x[:, : first.n_inputs])
        for k in np.flatnonzero(np.isfinite(y).all(axis=1)):
            values = zip(shapes, np.split(x[k].copy(), ends)[1:], strict=False)
            result = function(y[k], **{name: value.reshape(shapes[name])[()] for name, value in values})
            found[k] = np.concatenate([np.ravel(each) for each in _parts(result)])
        return found

    require_agreement(net, predict, float(np.finfo(np.float64).eps), "the function")


def _reason(error: Exception) -> str:
    # NumPy hides why it could not store a value.
    cause = error.__cause__ if isinstance(error, ValueError) and error.__cause__ else error
    if type(cause) is ValueError:
        return str(cause)
    # Most ufuncs fail on the array of objects that np.array makes.
    advice = "; join values with np.stack in place of np.array" if "ufunc" in str(cause) else ""
    return f"it raised {type(cause).__name__}: {cause}{advice}"


def _after_function(first: Network, function: Callable[..., Any], inputs: Mapping[str, Any]) -> Network:
    typical = {name: _typical(name, value) for name, value in inputs.items()}
    names, centres = _input_names(first, typical), np.concatenate([[], *map(np.ravel, typical.values())])
    units = Scaling(frozen(centres), frozen(np.where(centres == 0, 1, np.abs(centres)))) if typical else None
    try:
        net = composed(first, _network_of(function, first, typical), np.arange(first.n_outputs), units)
        _require_agreement(net, first, function, {name: value.shape for name, value in typical.items()})
    except MemoryError:
        raise
    except Exception as error:  # the user's own code may raise anything
        raise ValueError(f"cannot follow the function: {_reason(error)}") from error
    if not typical:
        return net
    return with_inferred_names(net, names) if has_inferred_names(first) else net.with_names(inputs=names)


def followed_by(first: Network, step: object, inputs: Mapping[str, Any]) -> Network:
    if isinstance(step, Network):
        if inputs:
            raise TypeError(f"only a function takes new inputs such as {next(iter(inputs))!r}, and not a network")
        return _after_network(first, step)
    if not callable(step):
        raise TypeError(
            f"then takes a network or a function, not {type(step).__name__}; open a model with fastinv.load"
        )
    return _after_function(first, step, inputs)
