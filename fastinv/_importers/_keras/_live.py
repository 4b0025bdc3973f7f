"""Live models, which are compared with their own predictions."""

import json
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._graph._agreement import require_agreement
from ..._graph._network import Network
from ..._support._arrays import Array
from .._arguments import split_rows
from ._calls import decoded, leaves, resolved
from ._layer import Origin
from ._models import from_config, input_shapes, input_structure
from ._stored import Stored, is_model

_PRECISIONS = {"float64": 2.0**-52, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def _find_arrays(stored: Stored, layer: Any) -> None:
    by_name = {inner.name: inner for inner in layer.layers} if is_model(stored.entry) else {}
    held: set[int] = set()
    for part in stored.parts:
        if part.role == "layers":
            inner = by_name.get(part.name)
        else:
            inner = getattr(layer, part.role, getattr(layer, f"_{part.role}", None))
        if inner is not None and hasattr(inner, "weights"):
            _find_arrays(part, inner)
            held.update(map(id, inner.weights))
    stored.read = lambda: [
        array for weight, array in zip(layer.weights, layer.get_weights(), strict=True) if id(weight) not in held
    ]


def _precision(layer: Any) -> float:
    parts = getattr(layer, "layers", None) or ([layer.layer] if hasattr(layer, "layer") else [])
    return max(map(_precision, parts), default=_PRECISIONS.get(str(layer.compute_dtype), 2.0**-23))


def _in_order(y: Any, structure: Any) -> list[Any]:
    """Predictions may come back with a dict's keys sorted."""
    if isinstance(y, dict) and isinstance(structure, dict):
        return [leaf for key in structure for leaf in _in_order(y[key], structure[key])]
    if isinstance(y, list | tuple) and isinstance(structure, list):
        return [leaf for pair in zip(y, structure, strict=True) for leaf in _in_order(*pair)]
    return list(leaves(y))


def from_keras(model: Any, package: str, data: ArrayLike | None) -> Network:
    if not hasattr(model, "to_json") or not model.built:
        raise ValueError("it is not a built model; put it in a Sequential that begins with keras.Input")
    try:
        config = json.loads(model.to_json())
    except (NotImplementedError, TypeError) as error:
        raise ValueError(f"it holds custom code without a config ({' '.join(str(error).split())[:100]})") from None
    version = str(sys.modules[package].__version__) if package == "keras" else "2.14"
    _find_arrays(stored := Stored.of(config), model)
    network = from_config(stored, Origin.of(version, config.get("backend", "")), data)
    shapes, structure = input_shapes(config), input_structure(config)

    def predict(x: Array) -> Array:
        parts = dict(zip(shapes, split_rows(x, [shape[1:] for shape in shapes.values()]), strict=True))
        given = resolved(structure, lambda end: parts[end.layer])
        y = model.predict_on_batch(given[0] if isinstance(given, list) and len(given) == 1 else given)
        return np.hstack(
            [np.reshape(part, (len(x), -1)) for part in _in_order(y, decoded(config["config"].get("output_layers")))]
        )

    require_agreement(network, predict, _precision(model), "its prediction")
    return network
