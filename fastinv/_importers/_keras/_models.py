"""Follows a model's config from its inputs to its outputs."""

import warnings
from typing import Any

from numpy.typing import ArrayLike

from ..._graph import _symbolic as sym
from ..._graph._network import Network, levels_of
from .._arguments import Slot, require_categories
from ._activations import ACTIVATIONS
from ._attention_layers import ATTENTION_LAYERS
from ._calls import Reference, arguments, decoded, leaves, references, resolved
from ._core_layers import CORE_LAYERS
from ._layer import KerasLayer, Origin, dtype_of
from ._operations import is_operation, operation
from ._recurrent_layers import RECURRENT_LAYERS
from ._spatial_layers import SPATIAL_LAYERS
from ._stored import Entry, Stored, is_keras_own, is_model, layers_of, name_of
from ._tensorflow import TENSORFLOW_LAYERS
from ._wiring import ancestors, calls_meant, is_left_out, paired, require_own_calls

_STEPS = ACTIVATIONS | CORE_LAYERS | ATTENTION_LAYERS | SPATIAL_LAYERS | RECURRENT_LAYERS | TENSORFLOW_LAYERS
_MOST_CALLS = 100_000


def _place(layer: Stored) -> str:
    return f"layer {layer.name!r} ({layer.kind})"


def _require_known(layer: Stored) -> None:
    if not is_keras_own(layer.entry) or layer.kind == "Lambda":
        raise ValueError(f"{_place(layer)} is not supported: it is custom code, which is never run")
    if not (
        layer.kind in _STEPS or layer.kind == "TimeDistributed" or is_model(layer.entry) or is_operation(layer.entry)
    ):
        raise ValueError(f"{_place(layer)} is not supported: fastinv does not know this layer")


def require_known_layers(model: Stored) -> None:
    layers_of(model.entry)
    for layer in model.walk():
        if layer.role in ("layers", "layer"):
            _require_known(layer)


def _input_shape(entry: Entry) -> tuple[int, ...]:
    config = entry["config"]
    if is_model(entry):
        stated = config.get("build_input_shape") if isinstance(config, dict) else None
        shape = stated if stated and None not in stated[1:] else _input_shape(layers_of(entry)[0])
    else:
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        shape = decoded(shape or (entry.get("build_config") or {}).get("input_shape"))
    if not shape or None in shape[1:]:
        raise ValueError(f"layer {name_of(entry)!r} has no fixed input shape; give keras.Input every size")
    return 1, *shape[1:]


def _holds_integers(entry: Entry) -> bool:
    return entry["class_name"] == "InputLayer" and "int" in dtype_of(entry["config"])


class _LayerFollower:
    def __init__(self, origin: Origin, x: sym.Tensor) -> None:
        self._origin, self._trace, self._n_calls = origin, x.trace, 0
        self.coarse: dict[str, str] = {}  # the layers that compute in less than float32

    def call(self, stored: Stored, args: list[Any], kwargs: dict[str, Any], training: bool) -> Any:
        self._n_calls += 1
        if self._n_calls > _MOST_CALLS:
            raise ValueError(f"it calls more layers than the limit of {_MOST_CALLS:,}")
        _require_known(stored)
        training = training or bool(kwargs.get("training"))
        kwargs = {key: v for key, v in kwargs.items() if key != "training" and not is_left_out(key, v)}
        args = args or ([kwargs.pop("inputs")] if "inputs" in kwargs else [])
        if is_model(stored.entry) and not kwargs:
            return self.model(stored, args[0], training)
        self._trace.place = _place(stored)
        if stored.kind == "TimeDistributed" and not kwargs and isinstance(x := args[0], sym.Tensor):
            y = self.call(stored.parts[0], [x.reshape(-1, *x.shape[2:])], {}, training)
            if isinstance(y, sym.Tensor):
                return y.reshape(*x.shape[:2], *y.shape[1:])
        try:
            return self._layer(stored, args, kwargs, training)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"{_place(stored)} is not supported: {error}") from None

    def _layer(self, stored: Stored, args: list[Any], kwargs: dict[str, Any], training: bool) -> Any:
        entry, kind = stored.entry, stored.kind
        if is_operation(entry):
            return operation(kind, decoded(entry["config"]), *args, **kwargs)
        if "_from_" in (dtype := dtype_of(entry["config"])):
            raise ValueError(f"it is quantised ({dtype}); load the model from before quantisation")
        if masks := [key for key in kwargs if key.endswith("mask") and key != "use_causal_mask"]:
            raise ValueError(f"it is called with a {masks[0]}")
        if kind not in _STEPS:
            raise ValueError("it takes or gives more than one tensor")
        if dtype not in ("float32", "float64") and kind != "CategoryEncoding" and not _holds_integers(entry):
            self.coarse[stored.name] = dtype
        return KerasLayer(stored, self._origin, training).run(_STEPS[kind], *args, **kwargs)

    def _outputs(self, model: Stored) -> Any:
        """Among a model's outputs, and only there, Keras 3 counts a nested Functional's calls from 1."""
        late = {part.name for part in model.parts if part.kind == "Functional" and self._origin.version >= (3,)}
        outputs = decoded(model.entry["config"]["output_layers"])
        return resolved(outputs, lambda end: end._replace(call=end.call - (end.layer in late)))

    def model(self, model: Stored, given: Any, training: bool) -> Any:
        if model.kind == "Sequential":
            for part in model.parts:
                given = self.call(part, [given], {}, training)
            return given
        require_own_calls(model)
        inputs, outputs = decoded(model.entry["config"]["input_layers"]), self._outputs(model)
        values = {(end.layer, 0): [value] for end, value in paired(inputs, given)}
        for part in model.parts:
            if part.kind == "InputLayer":
                self.call(part, [None], {}, training)
        calls = {
            (part.name, number): (part, arguments(call))
            for part in model.parts
            for number, call in enumerate(part.entry["inbound_nodes"])
        }
        n_calls = {part.name: len(part.entry["inbound_nodes"]) for part in model.parts}
        meant = calls_meant(n_calls, references([outputs, *(call for _, call in calls.values())]))
        for end in references(outputs) if self._origin.version >= (3,) else ():
            # Keras 3's first releases also counted calls from other models, though not among the outputs.
            if n_calls[end.layer] > 1 and meant[end[:2]] != end[:2]:
                raise ValueError(f"the calls of layer {end.layer!r} cannot be told apart")
        sources = {key: [meant[source[:2]] for source in references(call)] for key, (_, call) in calls.items()}

        def look_up(reference: Reference) -> Any:
            return values[meant[reference[:2]]][reference.output]

        # Keras 2 also lists the layers that only a loss or a metric needs.
        needed = ancestors([meant[end[:2]] for end in references(outputs)], sources)
        waiting = [key for key in calls if key in needed]
        # A layer that is called twice is listed once, so one pass may not reach every call.
        while waiting:
            for key in waiting:
                if all(source in values for source in sources[key]):
                    part, call = calls[key]
                    result = self.call(part, *resolved(call, look_up), training)  # type: ignore[call-arg]
                    values[key] = list(leaves(result, sorts=True))
            left = [key for key in waiting if key not in values]
            if len(left) == len(waiting):
                raise ValueError(f"layer {left[0][0]!r} takes a value that no layer gives")
            waiting = left
        result = resolved(outputs, look_up)
        return result[0] if isinstance(result, list) and len(result) == 1 else result


def _output_names(model: Entry, outputs: Any) -> list[str]:
    if isinstance(outputs, dict) and len(outputs) == len(list(leaves(outputs))):
        return list(outputs)
    ends = [] if model["class_name"] == "Sequential" else references(decoded(model["config"]["output_layers"]))
    names = [end.layer for end in ends] or [f"y{k}" for k, _ in enumerate(leaves(outputs))]
    return [f"{name}:{names[:k].count(name)}" if names.count(name) > 1 else name for k, name in enumerate(names)]


def input_structure(model: Entry) -> Any:
    """The Reference of each input tensor, nested as the model takes them."""
    if model["class_name"] == "Sequential":
        return Reference("input", 0, 0)
    return decoded(model["config"]["input_layers"])


def input_shapes(model: Entry) -> dict[str, tuple[int, ...]]:
    entries = {"input": model} if model["class_name"] == "Sequential" else {name_of(e): e for e in layers_of(model)}
    return {end.layer: _input_shape(entries[end.layer]) for end in references(input_structure(model))}


def from_config(stored: Stored, origin: Origin, data: ArrayLike | None) -> Network:
    layers = layers_of(model := stored.entry)
    shapes = input_shapes(model)
    inputs = dict(zip(shapes, sym.inputs(list(shapes.values())), strict=True))
    follower = _LayerFollower(origin, next(iter(inputs.values())))
    given = resolved(input_structure(model), lambda end: inputs[end.layer])
    outputs = follower.model(stored, given, training=False)
    network = sym.network_of(tensors := list(leaves(outputs)))
    whole = {name_of(entry) for entry in layers if _holds_integers(entry)}
    is_whole = {name: name in whole or (model["class_name"] == "Sequential" and bool(whole)) for name in shapes}
    require_categories(
        [Slot(name, shape, "int32" * is_whole[name]) for name, shape in shapes.items()], levels_of(network)
    )
    if follower.coarse:
        name, dtype = next(iter(follower.coarse.items()))
        warnings.warn(
            f"layer {name!r} computes in {dtype}, whose rounding fastinv does not copy; "
            "the model's own predictions will differ from the network's by that much",
            stacklevel=2,
        )
    return sym.named_inputs(network, inputs, data).with_names(
        outputs=sym.names_of(_output_names(model, outputs), tensors)
    )
